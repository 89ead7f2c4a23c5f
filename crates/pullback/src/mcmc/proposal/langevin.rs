//! The Metropolis-adjusted Langevin proposal.

use std::sync::Arc;

use super::random_walk::{displace, whitened_square};
use super::{Features, Feedback, Proposal, check_size};
use crate::distribution::Gaussian;
use crate::math::sums::{add_scaled, sum_over};
use crate::mcmc::tuning::StepSize;
use crate::model::{Problem, Site};
use crate::run::{Result, Stream, check, fill_normal, with_scratch};

/// The best acceptance rate in high dimension (Roberts and Rosenthal 1998).
pub(super) const BEST_RATE: f64 = 0.574;

/// x′ = x + τ Σ ∇log π(x) + √(2τ) Σ^½ ξ, with ξ ~ N(0, I) (Roberts and Tweedie 1996).
///
/// By default Σ = I.
#[derive(Debug, Clone)]
pub struct MALAProposal {
    /// √(2τ).
    sd: StepSize,
    shape: Option<Arc<Gaussian>>,
}

impl MALAProposal {
    /// The proposal with the fixed step size τ.
    pub fn new(step_size: f64) -> Result<Self> {
        let sd = check::positive("step_size", step_size)?.sqrt() * std::f64::consts::SQRT_2;
        Ok(Self { sd: StepSize(Some(sd)), shape: None })
    }

    /// The proposal for which each chain tunes τ during burn-in.
    pub fn tuned() -> Self {
        Self { sd: StepSize(None), shape: None }
    }

    /// The same proposal, with Σ the covariance of `shape`. Its mean is not used.
    pub fn with_covariance(self, shape: Arc<Gaussian>) -> Self {
        Self { shape: Some(shape), ..self }
    }

    #[inline]
    fn tau(&self, tuning: &[f64]) -> f64 {
        0.5 * self.sd.get(tuning).powi(2)
    }

    /// Lends `work` the gradient in the coordinates where Σ is I.
    #[inline]
    fn with_white_gradient<T>(&self, site: Site, work: impl FnOnce(&[f64]) -> T) -> T {
        let Some(shape) = &self.shape else { return work(site.gradient()) };
        with_scratch(site.gradient().len(), |white| {
            white.copy_from_slice(site.gradient());
            shape.factor().multiply_transposed(white);
            work(white)
        })
    }
}

impl Proposal for MALAProposal {
    fn propose_at(
        &self,
        tuning: &[f64],
        from: Site,
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        let sd = self.sd.get(tuning);
        fill_normal(stream, candidate);
        self.with_white_gradient(from, |gradient| add_scaled(candidate, 0.5 * sd, gradient));
        displace(from.position(), sd, self.shape.as_deref(), candidate);
        Ok(())
    }

    fn log_density_at(&self, tuning: &[f64], from: Site, to: &[f64]) -> Result<f64> {
        let (tau, from_position) = (self.tau(tuning), from.position());
        let square = self.with_white_gradient(from, |gradient| match &self.shape {
            None => sum_over([from_position, to, gradient], |[x, y, g]| (y - x - tau * g).powi(2)),
            Some(shape) => {
                whitened_square(shape, from_position, to, |v| add_scaled(v, -tau, gradient))
            }
        });
        Ok(-0.25 * square / tau)
    }

    /// The squares of the displacement cancel, which leaves no triangular system to solve.
    fn log_correction(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        let rows = [from.position(), to.position(), from.gradient(), to.gradient()];
        let work = sum_over(rows, |[x, y, g, h]| (y - x) * (g + h));
        let [before, after] = [from, to]
            .map(|site| self.with_white_gradient(site, |white| sum_over([white], |[g]| g * g)));
        Ok(-0.5 * work - 0.25 * self.tau(tuning) * (after - before))
    }

    fn check(&self, _: &Problem, dim: usize) -> Result<()> {
        check_size("covariance", self.shape.as_deref(), dim)
    }

    fn has_gaussian_noise(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { uses_gradient: true, has_density: true, ..Features::default() }
    }

    fn initial_tuning(&self, dim: usize) -> Vec<f64> {
        self.sd.begin(1.65 * (dim as f64).powf(-1.0 / 6.0))
    }

    fn adapt(&self, tuning: &mut [f64], _: &[f64], feedback: Feedback) {
        self.sd.adapt(tuning, feedback, BEST_RATE);
    }

    fn step_size(&self, tuning: &[f64]) -> Option<f64> {
        Some(self.tau(tuning))
    }
}
