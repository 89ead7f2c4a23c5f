//! Transition kernels: steps that leave the target invariant.

mod metropolis;

pub use metropolis::{MHKernel, MHState};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::estimate::WeightSummary;
use crate::model::{States, Target};
use crate::run::Result;

/// The run that a kernel is about to serve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    /// The number of coordinates.
    pub dim: usize,
    /// The number of chains.
    pub chains: usize,
    /// The steps of each chain, burn-in included.
    pub steps: usize,
    /// The seed of every random stream.
    pub seed: u64,
}

/// Where in a run one step falls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// Whether it is part of burn-in, when the kernel may tune itself.
    pub adapt: bool,
    /// The steps still to take, this one included. A kernel evaluates no further ahead.
    pub remaining: usize,
}

/// A Markov transition that leaves the target invariant, applied to a block of chains at once.
///
/// The kernel holds only parameters, so one kernel can serve any number of runs.
pub trait TransitionKernel {
    /// All that changes during a run, apart from the chains' points: random streams, tuning and
    /// candidates evaluated ahead.
    type State: Clone + Serialize + DeserializeOwned;

    /// The state before the first step.
    fn begin(&self, plan: &Plan) -> Result<Self::State>;

    /// Takes one step of every chain, and notes in `accepted` which of them moved.
    fn step(
        &self,
        state: &mut Self::State,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()>;

    /// Whether it needs N(0, I) as the base measure. The driver then pulls an inference problem
    /// back through its prior.
    fn uses_reference(&self) -> bool {
        false
    }

    /// Whether it has anything to tune during burn-in, on a problem with `dim` coordinates.
    fn needs_tuning(&self, _dim: usize) -> bool {
        false
    }

    /// The importance weights of its candidates so far, if they are independent draws.
    fn candidate_weights(&self, _state: &Self::State) -> Option<WeightSummary> {
        None
    }
}
