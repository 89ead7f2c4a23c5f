//! The Gaussian random walk.

use std::sync::Arc;

use super::{Features, Feedback, Proposal, check_size};
use crate::distribution::Gaussian;
use crate::math::sums::sum_over;
use crate::mcmc::tuning::{self, StepSize};
use crate::model::{Problem, Site};
use crate::run::{Result, Stream, check, fill_normal, with_scratch};

/// The random walk x′ = x + σ L ξ, with ξ ~ N(0, I) (Metropolis et al. 1953). By default L = I.
#[derive(Debug, Clone)]
pub struct MHProposal {
    sd: StepSize,
    shape: Option<Arc<Gaussian>>,
}

impl MHProposal {
    /// A walk with the fixed variance σ².
    pub fn new(variance: f64) -> Result<Self> {
        Ok(Self { sd: StepSize(Some(check::positive("variance", variance)?.sqrt())), shape: None })
    }

    /// A walk for which each chain tunes σ during burn-in, starting from 2.38 / √d.
    pub fn tuned() -> Self {
        Self { sd: StepSize(None), shape: None }
    }

    /// The same walk, with L Lᵀ the covariance of `shape`. Its mean is not used.
    pub fn with_covariance(self, shape: Arc<Gaussian>) -> Self {
        Self { shape: Some(shape), ..self }
    }
}

impl Proposal for MHProposal {
    #[inline]
    fn propose(
        &self,
        tuning: &[f64],
        position: &[f64],
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        fill_normal(stream, candidate);
        displace(position, self.sd.get(tuning), self.shape.as_deref(), candidate);
        Ok(())
    }

    fn log_density(&self, tuning: &[f64], from: &[f64], to: &[f64]) -> Result<f64> {
        let square = match &self.shape {
            None => sum_over([from, to], |[x, y]| (y - x) * (y - x)),
            Some(shape) => whitened_square(shape, from, to, |_| {}),
        };
        Ok(-0.5 * square / self.sd.get(tuning).powi(2))
    }

    fn log_correction(&self, _: &[f64], _: Site, _: Site) -> Result<f64> {
        Ok(0.0)
    }

    fn check(&self, _: &Problem, dim: usize) -> Result<()> {
        check_size("covariance", self.shape.as_deref(), dim)
    }

    fn has_gaussian_noise(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { has_density: true, is_random_walk: true, ..Features::default() }
    }

    fn initial_tuning(&self, dim: usize) -> Vec<f64> {
        self.sd.begin(tuning::walk_scale(dim))
    }

    fn adapt(&self, tuning: &mut [f64], position: &[f64], feedback: Feedback) {
        self.sd.adapt(tuning, feedback, tuning::walk_rate(position.len()));
    }

    fn step_size(&self, tuning: &[f64]) -> Option<f64> {
        Some(self.sd.get(tuning))
    }
}

/// Replaces ξ by `origin` + `sd` L ξ, where L is the factor of `shape` or else I.
#[inline]
pub(super) fn displace(origin: &[f64], sd: f64, shape: Option<&Gaussian>, noise: &mut [f64]) {
    match shape {
        None => noise.iter_mut().zip(origin).for_each(|(noise, x)| *noise = x + sd * *noise),
        Some(shape) => {
            noise.iter_mut().for_each(|noise| *noise *= sd);
            shape.factor().multiply_add(origin, noise);
        }
    }
}

/// |v|², where v is L⁻¹ (`to` − `from`) after `adjust` has been applied to it.
pub(super) fn whitened_square(
    shape: &Gaussian,
    from: &[f64],
    to: &[f64],
    adjust: impl FnOnce(&mut [f64]),
) -> f64 {
    with_scratch(to.len(), |white| {
        white.copy_from_slice(to);
        shape.factor().subtract_solve(from, white);
        adjust(white);
        sum_over([white], |[value]| value * value)
    })
}
