//! Proposals: where a chain might go next.

mod crank_nicolson;
mod random_walk;

pub use crank_nicolson::CrankNicolsonProposal;
pub use random_walk::MHProposal;

use std::fmt::Debug;

use crate::run::{Result, Stream};

/// A law q(· | position) for a chain's next candidate.
///
/// A proposal holds only its parameters. What it learns is in `tuning`, plain numbers that the
/// kernel keeps for each chain. A symmetric proposal needs [`propose`](Self::propose) alone.
pub trait Proposal: Debug + Send + Sync {
    /// Draws a candidate, using no randomness but `stream`.
    fn propose(
        &self,
        tuning: &[f64],
        position: &[f64],
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()>;

    /// log q(to | from). Terms that are symmetric in the two points may be left out, unless the
    /// proposal [ignores the state](Self::ignores_state).
    fn log_density(&self, _tuning: &[f64], _from: &[f64], _to: &[f64]) -> Result<f64> {
        Ok(0.0)
    }

    /// Whether it works in reference coordinates, with its density taken with respect to N(0, I).
    /// The base measure then drops out of the acceptance ratio.
    fn uses_reference(&self) -> bool {
        false
    }

    /// Whether q depends on neither the position nor any tuning. Candidates are then evaluated
    /// ahead in large batches, and their weights estimate the evidence.
    fn ignores_state(&self) -> bool {
        false
    }

    /// A new chain's tuning numbers; none if there is nothing to tune.
    fn initial_tuning(&self, _dim: usize) -> Vec<f64> {
        Vec::new()
    }

    /// Learns from a step of burn-in, given where it ended and its acceptance probability.
    fn adapt(&self, _tuning: &mut [f64], _position: &[f64], _acceptance: f64) {}
}
