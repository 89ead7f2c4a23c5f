//! Transition kernels: steps that leave the target invariant.

mod any;
mod custom;
mod delayed_acceptance;
mod delayed_rejection;
mod dili;
mod generalised;
mod gibbs;
mod hamiltonian;
mod leap;
mod manifold;
mod metropolis;
mod proposer;
mod tempering;

pub use any::{Kernel, KernelState};
pub use custom::{CustomKernel, CustomState, LogDensity};
pub use delayed_acceptance::{CoarseModel, DAKernel, DAState};
pub use delayed_rejection::{DRKernel, DRState};
pub use dili::{DILIKernel, DILIState};
pub use generalised::{GMHKernel, GMHState};
pub use gibbs::{GibbsKernel, GibbsState};
pub use hamiltonian::{HMCKernel, Hamiltonian, HamiltonianState, NUTSKernel};
pub use manifold::{SMMALAKernel, SMMALAState};
pub use metropolis::{MHKernel, MHState};
pub(crate) use proposer::{Attempts, Proposer, ProposerState, accepts, feedback};
pub use tempering::{ParallelTempering, TemperingState};

use rand::RngExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::KernelReport;
use crate::estimate::WeightSummary;
use crate::model::{Problem, States, Target};
use crate::run::{Purpose, Result, Stream, stream};

/// The run that a kernel is about to serve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The number of coordinates.
    pub dim: usize,
    /// The number of chains.
    pub chains: usize,
    /// The steps of each chain, burn-in included.
    pub steps: usize,
    /// The steps of burn-in.
    pub burn_in: usize,
    /// The number of distinct targets. Chain i has target i mod `targets`; only tempering has more
    /// than one.
    pub targets: usize,
    /// The seed of every random stream.
    pub seed: u64,
}

impl Plan {
    /// A random stream for each chain.
    pub fn streams(&self, purpose: Purpose) -> Vec<Stream> {
        (0..self.chains as u64).map(|chain| stream(self.seed, purpose, chain)).collect()
    }

    /// The numbers that `count` evaluated points of each chain take, with what evaluating them needs.
    pub fn points(&self, count: usize) -> f64 {
        count as f64 * self.chains as f64 * (4.5 * self.dim as f64 + 32.0)
    }

    /// The plan for part `index` of a kernel, which gets random streams of its own.
    pub fn nested(&self, index: usize) -> Plan {
        Plan { seed: stream(self.seed, Purpose::Nested, index as u64).random(), ..*self }
    }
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

    /// Refuses a problem on which it cannot move `dim` coordinates.
    fn check(&self, _problem: &Problem, _dim: usize) -> Result<()> {
        Ok(())
    }

    /// About the most numbers that it holds during a run. One that has no room for them is refused
    /// before it begins.
    fn footprint(&self, plan: &Plan) -> f64 {
        plan.points(1)
    }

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

    /// Whether it reads [`States::gradient`].
    fn uses_gradient(&self) -> bool {
        false
    }

    /// Whether, after burn-in, each step is in detailed balance with the target. Delayed acceptance
    /// needs that of its subchains.
    fn is_reversible(&self) -> bool {
        false
    }

    /// Whether its next step needs no evaluation, because it has evaluated ahead.
    fn is_ahead(&self, _state: &Self::State) -> bool {
        false
    }

    /// Adds what it has to say about the steps after burn-in.
    fn report(&self, _state: &Self::State, _report: &mut KernelReport) {}

    /// Whether it has anything to tune during burn-in, on a problem with `dim` coordinates.
    fn needs_tuning(&self, _dim: usize) -> bool {
        false
    }

    /// The importance weights of its candidates so far, if they are independent draws.
    fn candidate_weights(&self, _state: &Self::State) -> Option<WeightSummary> {
        None
    }
}
