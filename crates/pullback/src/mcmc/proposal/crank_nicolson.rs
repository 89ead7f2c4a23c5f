//! The preconditioned Crank–Nicolson proposal.

use super::Proposal;
use crate::mcmc::tuning;
use crate::run::{Error, Result, Stream, fill_normal};

/// r′ = ρ r + β ξ, with ξ ~ N(0, I) and ρ² + β² = 1 (Cotter, Roberts, Stuart and White 2013).
///
/// It leaves N(0, I) invariant, so acceptance depends on the likelihood alone. On a pullback, r is
/// the map's reference coordinate. On an inference problem it is the prior's: for a Gaussian prior
/// N(m, C) this is x′ = m + ρ (x − m) + β C^½ ξ, and any other prior is left invariant in the same
/// way. A problem with neither map nor prior is refused.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CrankNicolsonProposal {
    /// ρ and β. Both are kept, because either loses its digits when found from the other near 1.
    fixed: Option<(f64, f64)>,
}

impl CrankNicolsonProposal {
    /// The proposal with correlation ρ in (−1, 1). At 0, candidates are independent.
    pub fn new(correlation: f64) -> Result<Self> {
        if correlation.abs() < 1.0 {
            return Ok(Self { fixed: Some((correlation, complement(correlation))) });
        }
        Err(Error::invalid("correlation", format!("must be between -1 and 1, not {correlation}")))
    }

    /// The proposal with step size β in (0, 1], so that ρ = √(1 − β²).
    pub fn from_beta(beta: f64) -> Result<Self> {
        if beta > 0.0 && beta <= 1.0 {
            return Ok(Self { fixed: Some((complement(beta), beta)) });
        }
        Err(Error::invalid("beta", format!("must be above 0 and at most 1, not {beta}")))
    }

    /// The proposal with time step `dt`, so that ρ = (2 − dt) / (2 + dt).
    pub fn from_dt(dt: f64) -> Result<Self> {
        if dt > 0.0 && dt.is_finite() {
            let beta = 4.0 * (dt / 2.0).sqrt() / (2.0 + dt);
            return Ok(Self { fixed: Some(((2.0 - dt) / (2.0 + dt), beta)) });
        }
        Err(Error::invalid("dt", format!("must be positive and finite, not {dt}")))
    }

    /// The proposal for which each chain tunes β during burn-in, starting from 1/2.
    pub fn tuned() -> Self {
        Self { fixed: None }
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
        let (correlation, beta) =
            self.fixed.unwrap_or_else(|| (complement(tuning::step(tuning)), tuning::step(tuning)));
        fill_normal(stream, candidate);
        for (noise, r) in candidate.iter_mut().zip(position) {
            *noise = correlation * r + beta * *noise;
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        true
    }

    fn ignores_state(&self) -> bool {
        self.fixed.is_some_and(|(correlation, _)| correlation == 0.0)
    }

    fn initial_tuning(&self, _dim: usize) -> Vec<f64> {
        if self.fixed.is_some() { Vec::new() } else { tuning::begin(0.5) }
    }

    fn adapt(&self, tuning: &mut [f64], position: &[f64], acceptance: f64) {
        if self.fixed.is_none() {
            tuning::adapt(tuning, acceptance, position.len(), 1.0);
        }
    }
}
