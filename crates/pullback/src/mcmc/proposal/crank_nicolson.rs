//! The preconditioned Crank–Nicolson proposal.

use std::sync::Arc;

use super::random_walk::{displace, whitened_square};
use super::{Features, Feedback, Proposal, check_size};
use crate::distribution::Gaussian;
use crate::math::normal::LOG_SQRT_2PI;
use crate::math::sums::sum_over;
use crate::mcmc::tuning;
use crate::model::{Problem, Site};
use crate::run::{Error, Result, Stream, check, fill_normal};

/// r′ = ρ r + β ξ, with ξ ~ N(0, I) and ρ² + β² = 1 (Cotter, Roberts, Stuart and White 2013).
///
/// It leaves N(0, I) invariant, so acceptance depends on the likelihood alone. On a pullback, r is
/// the map's reference coordinate. On an inference problem it is the prior's: for a Gaussian prior
/// N(m, C) this is x′ = m + ρ (x − m) + β C^½ ξ, and any other prior is left invariant in the same
/// way. A problem with neither map nor prior is refused, unless the proposal is given a
/// Gaussian to move [`about`](Self::about).
#[derive(Debug, Clone)]
pub struct CrankNicolsonProposal {
    /// ρ and β. Both are kept, because either loses its digits when found from the other near 1.
    fixed: Option<(f64, f64)>,
    gaussian: Option<Arc<Gaussian>>,
}

impl CrankNicolsonProposal {
    /// The proposal with correlation ρ in (−1, 1). At 0, candidates are independent.
    pub fn new(correlation: f64) -> Result<Self> {
        if correlation.abs() < 1.0 {
            return Ok(Self {
                fixed: Some((correlation, complement(correlation))),
                gaussian: None,
            });
        }
        Err(Error::invalid("correlation", format!("must be between -1 and 1, not {correlation}")))
    }

    /// The proposal with step size β in (0, 1], so that ρ = √(1 − β²).
    pub fn from_beta(beta: f64) -> Result<Self> {
        if beta > 0.0 && beta <= 1.0 {
            return Ok(Self { fixed: Some((complement(beta), beta)), gaussian: None });
        }
        Err(Error::invalid("beta", format!("must be above 0 and at most 1, not {beta}")))
    }

    /// The proposal with time step `dt`, so that ρ = (2 − dt) / (2 + dt).
    pub fn from_dt(dt: f64) -> Result<Self> {
        check::positive("dt", dt)?;
        let beta = 4.0 * (dt / 2.0).sqrt() / (2.0 + dt);
        Ok(Self { fixed: Some(((2.0 - dt) / (2.0 + dt), beta)), gaussian: None })
    }

    /// The proposal for which each chain tunes β during burn-in, starting from 1/2.
    pub fn tuned() -> Self {
        Self { fixed: None, gaussian: None }
    }

    /// The same proposal about `gaussian`, such as a Laplace fit, in place of the prior.
    pub fn about(self, gaussian: Arc<Gaussian>) -> Self {
        Self { gaussian: Some(gaussian), ..self }
    }

    /// ρ and β.
    #[inline]
    fn coefficients(&self, tuning: &[f64]) -> (f64, f64) {
        self.fixed.unwrap_or_else(|| (complement(tuning::step(tuning)), tuning::step(tuning)))
    }
}

/// √(1 − x²).
fn complement(x: f64) -> f64 {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

impl Proposal for CrankNicolsonProposal {
    fn propose(
        &self,
        tuning: &[f64],
        position: &[f64],
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        let (correlation, beta) = self.coefficients(tuning);
        fill_normal(stream, candidate);
        let Some(gaussian) = &self.gaussian else {
            for (noise, r) in candidate.iter_mut().zip(position) {
                *noise = correlation * r + beta * *noise;
            }
            return Ok(());
        };
        displace(gaussian.mean(), beta, Some(gaussian), candidate);
        for (value, (x, mean)) in candidate.iter_mut().zip(position.iter().zip(gaussian.mean())) {
            *value += correlation * (x - mean);
        }
        Ok(())
    }

    fn log_density(&self, tuning: &[f64], from: &[f64], to: &[f64]) -> Result<f64> {
        let (rho, beta) = self.coefficients(tuning);
        let Some(gaussian) = &self.gaussian else {
            if rho == 0.0 {
                return Ok(0.0);
            }
            let term = |[x, y]: [f64; 2]| y * y - ((y - rho * x) / beta).powi(2);
            return Ok(0.5 * sum_over([from, to], term));
        };
        let centre = from.iter().zip(gaussian.mean()).map(|(x, mean)| mean + rho * (x - mean));
        let square = whitened_square(gaussian, &centre.collect::<Vec<_>>(), to, |_| {});
        Ok(-0.5 * square / (beta * beta) - gaussian.log_det() - to.len() as f64 * LOG_SQRT_2PI)
    }

    /// The proposal is reversible with respect to its Gaussian.
    fn log_correction(&self, _: &[f64], from: Site, to: Site) -> Result<f64> {
        Ok(self.gaussian.as_ref().map_or(0.0, |gaussian| {
            if gaussian.factor().is_diagonal() {
                let (mean, scales) = (gaussian.mean(), gaussian.factor().reciprocals());
                let rise = |[x, y, m, s]: [f64; 4]| ((y - x) * s) * ((y - m + (x - m)) * s);
                return 0.5 * sum_over([from.position(), to.position(), mean, scales], rise);
            }
            let square =
                |site: Site| whitened_square(gaussian, gaussian.mean(), site.position(), |_| {});
            0.5 * (square(to) - square(from))
        }))
    }

    fn check(&self, _: &Problem, dim: usize) -> Result<()> {
        check_size("gaussian", self.gaussian.as_deref(), dim)
    }

    fn uses_reference(&self) -> bool {
        self.gaussian.is_none()
    }

    fn has_gaussian_noise(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { has_density: true, ..Features::default() }
    }

    fn step_size(&self, tuning: &[f64]) -> Option<f64> {
        Some(self.coefficients(tuning).1)
    }

    fn ignores_state(&self) -> bool {
        self.fixed.is_some_and(|(correlation, _)| correlation == 0.0)
    }

    fn initial_tuning(&self, _dim: usize) -> Vec<f64> {
        if self.fixed.is_some() { Vec::new() } else { tuning::begin(0.5) }
    }

    fn adapt(&self, tuning: &mut [f64], position: &[f64], feedback: Feedback) {
        if self.fixed.is_none() {
            tuning::adapt(tuning, feedback, tuning::walk_rate(position.len()), 1.0);
        }
    }
}
