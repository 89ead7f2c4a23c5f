//! The Langevin proposal that is defined on function space.

use super::langevin::BEST_RATE;
use super::{Features, Feedback, Proposal};
use crate::math::sums::sum_over;
use crate::mcmc::tuning::{self, StepSize};
use crate::model::Site;
use crate::run::{Result, Stream, check, fill_normal};

/// At h = 4, ρ is zero.
const LARGEST_ROOT: f64 = 2.0;

/// Infinite-dimensional MALA: r′ = ρ r + (1 − ρ) ∇log L(r) + β ξ, with ξ ~ N(0, I),
/// ρ = (4 − h) / (4 + h) and ρ² + β² = 1 (Beskos, Girolami, Lan, Farrell and Stuart 2017,
/// J. Comput. Phys. 335).
///
/// Like [pCN](super::CrankNicolsonProposal) it moves in the reference coordinates of the map or else
/// the prior, and its step size h need not shrink as a mesh is refined.
#[derive(Debug, Clone)]
pub struct InfMALAProposal {
    /// √h.
    root: StepSize,
}

impl InfMALAProposal {
    /// The proposal with the fixed step size h.
    pub fn new(step_size: f64) -> Result<Self> {
        Ok(Self { root: StepSize(Some(check::positive("step_size", step_size)?.sqrt())) })
    }

    /// The proposal for which each chain tunes h during burn-in, up to 4.
    pub fn tuned() -> Self {
        Self { root: StepSize(None) }
    }

    /// 1 − ρ, 1 + ρ and β.
    #[inline]
    fn coefficients(&self, tuning: &[f64]) -> (f64, f64, f64) {
        let root = self.root.get(tuning);
        let share = (4.0 + root * root).recip();
        (2.0 * (root * root * share), 8.0 * share, 4.0 * root * share)
    }

    /// √h.
    #[inline]
    pub(in crate::mcmc) fn root(&self, tuning: &[f64]) -> f64 {
        self.root.get(tuning)
    }

    /// Learns from a step of burn-in, aiming at the acceptance `rate`.
    pub(in crate::mcmc) fn tune(&self, tuning: &mut [f64], feedback: Feedback, rate: f64) {
        if self.root.0.is_none() {
            tuning::adapt(tuning, feedback, rate, LARGEST_ROOT);
        }
    }
}

impl Proposal for InfMALAProposal {
    fn propose_at(
        &self,
        tuning: &[f64],
        from: Site,
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        let (drift, _, beta) = self.coefficients(tuning);
        fill_normal(stream, candidate);
        for (y, (x, g)) in candidate.iter_mut().zip(from.position().iter().zip(from.gradient())) {
            *y = drift * g + beta * *y + x;
        }
        Ok(())
    }

    fn log_density_at(&self, tuning: &[f64], from: Site, to: &[f64]) -> Result<f64> {
        let (drift, _, beta) = self.coefficients(tuning);
        let term = |[x, y, g]: [f64; 3]| y * y - ((y - x - drift * g) / beta).powi(2);
        Ok(0.5 * sum_over([from.position(), to, from.gradient()], term))
    }

    fn log_correction(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        let (drift, rest, _) = self.coefficients(tuning);
        // The prior's terms grow with the dimension, so they cancel coordinate by coordinate.
        let rows = [from.position(), to.position(), from.gradient(), to.gradient()];
        let whole = sum_over(rows, |[x, y, g, h]| {
            (g + h) * (x - y + 0.5 * drift * (g - h)) + 0.5 * rest * (x - y) * (x + y)
        });
        Ok(whole / rest)
    }

    fn uses_reference(&self) -> bool {
        true
    }

    fn has_gaussian_noise(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { uses_gradient: true, has_density: true, ..Features::default() }
    }

    fn initial_tuning(&self, _dim: usize) -> Vec<f64> {
        self.root.begin(0.5)
    }

    fn adapt(&self, tuning: &mut [f64], _: &[f64], feedback: Feedback) {
        self.tune(tuning, feedback, BEST_RATE);
    }

    fn step_size(&self, tuning: &[f64]) -> Option<f64> {
        Some(self.root.get(tuning).powi(2))
    }
}
