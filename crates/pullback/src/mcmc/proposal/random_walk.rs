//! The Gaussian random walk.

use super::Proposal;
use crate::mcmc::tuning;
use crate::run::{Error, Result, Stream, fill_normal};

/// The random walk x′ = x + σ ξ, with ξ ~ N(0, I) (Metropolis et al. 1953).
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MHProposal {
    sd: Option<f64>,
}

impl MHProposal {
    /// A walk with the fixed variance σ².
    pub fn new(variance: f64) -> Result<Self> {
        if !(variance > 0.0 && variance.is_finite()) {
            return Err(Error::invalid(
                "variance",
                format!("must be positive and finite, not {variance}"),
            ));
        }
        Ok(Self { sd: Some(variance.sqrt()) })
    }

    /// A walk for which each chain tunes σ during burn-in, starting from 2.38 / √d.
    pub fn tuned() -> Self {
        Self { sd: None }
    }
}

impl Proposal for MHProposal {
    fn propose(
        &self,
        tuning: &[f64],
        position: &[f64],
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        let sd = self.sd.unwrap_or_else(|| tuning::step(tuning));
        fill_normal(stream, candidate);
        candidate.iter_mut().zip(position).for_each(|(noise, x)| *noise = x + sd * *noise);
        Ok(())
    }

    fn initial_tuning(&self, dim: usize) -> Vec<f64> {
        if self.sd.is_some() { Vec::new() } else { tuning::begin(2.38 / (dim as f64).sqrt()) }
    }

    fn adapt(&self, tuning: &mut [f64], position: &[f64], acceptance: f64) {
        if self.sd.is_none() {
            tuning::adapt(tuning, acceptance, position.len(), f64::INFINITY);
        }
    }
}
