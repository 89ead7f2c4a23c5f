//! The Langevin proposal that is defined on function space.

use super::langevin::BEST_RATE;
use super::{Features, Feedback, Proposal, positive};
use crate::field::{Eigenpairs, add_scaled};
use crate::math::sums::sum_over;
use crate::mcmc::tuning::{self, StepSize};
use crate::model::Site;
use crate::run::{Result, Stream, fill_normal, with_scratch};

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
        Ok(Self { root: StepSize(Some(positive("step_size", step_size)?.sqrt())) })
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

    /// r′ = r + (1 − ρ) K ∇log π(r) + β K^½ ξ, where K = (I + `informed`)⁻¹.
    pub(in crate::mcmc) fn propose_within(
        &self,
        informed: &Eigenpairs,
        tuning: &[f64],
        from: Site,
        candidate: &mut [f64],
        stream: &mut Stream,
    ) {
        let (drift, _, beta) = self.coefficients(tuning);
        candidate.copy_from_slice(from.gradient());
        informed.shrink(candidate);
        with_scratch(candidate.len(), |noise| {
            fill_normal(stream, noise);
            candidate.iter_mut().zip(noise).for_each(|(y, xi)| *y = drift * *y + beta * *xi);
        });
        informed.shrink(candidate);
        add_scaled(candidate, 1.0, from.position());
    }

    /// Hastings's correction for that proposal, with densities with respect to N(0, I).
    pub(in crate::mcmc) fn correct_within(
        &self,
        informed: &Eigenpairs,
        tuning: &[f64],
        from: Site,
        to: Site,
    ) -> f64 {
        let (drift, rest, _) = self.coefficients(tuning);
        // The prior's terms grow with the dimension, so they cancel coordinate by coordinate.
        let rows = [from.position(), to.position(), from.gradient(), to.gradient()];
        let whole = sum_over(rows, |[x, y, g, h]| {
            (g + h) * (x - y + 0.5 * drift * (g - h)) + 0.5 * rest * (x - y) * (x + y)
        });
        let [before, after] = [from, to].map(|site| informed.explained_square(site.gradient()));
        (whole + 0.5 * drift * (after - before)) / rest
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
        self.propose_within(&Eigenpairs::none(candidate.len()), tuning, from, candidate, stream);
        Ok(())
    }

    fn log_density_at(&self, tuning: &[f64], from: Site, to: &[f64]) -> Result<f64> {
        let (drift, _, beta) = self.coefficients(tuning);
        let term = |[x, y, g]: [f64; 3]| y * y - ((y - x - drift * g) / beta).powi(2);
        Ok(0.5 * sum_over([from.position(), to, from.gradient()], term))
    }

    fn log_correction(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        Ok(self.correct_within(&Eigenpairs::none(from.position().len()), tuning, from, to))
    }

    fn uses_reference(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { uses_gradient: true, has_density: true, ..Features::default() }
    }

    fn initial_tuning(&self, _dim: usize) -> Vec<f64> {
        self.root.begin(0.5)
    }

    fn adapt(&self, tuning: &mut [f64], _: &[f64], feedback: Feedback) {
        if self.root.0.is_none() {
            tuning::adapt(tuning, feedback, BEST_RATE, LARGEST_ROOT);
        }
    }

    fn step_size(&self, tuning: &[f64]) -> Option<f64> {
        Some(self.root.get(tuning).powi(2))
    }
}
