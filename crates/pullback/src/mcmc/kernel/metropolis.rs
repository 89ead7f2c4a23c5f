//! The Metropolis–Hastings kernel.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::Exp1;
use serde::{Deserialize, Serialize};

use super::{Plan, Step, TransitionKernel};
use crate::estimate::{WeightSummary, WeightTally};
use crate::mcmc::Proposal;
use crate::model::{Densities, States, Target, next_batch_len};
use crate::run::{Purpose, Result, Stream, stream};

/// Accepts a candidate x′ with probability min(1, π(x′) q(x | x′) / (π(x) q(x′ | x))).
///
/// The candidates of all chains go to the model in one batch. If the proposal ignores the state,
/// so do those of many steps. See Hastings (1970), Biometrika 57.
#[derive(Debug, Clone)]
pub struct MHKernel {
    proposal: Arc<dyn Proposal>,
    uses_reference: bool,
    ignores_state: bool,
}

/// What an [`MHKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MHState {
    chains: Vec<ChainState>,
    /// A candidate for each chain, for one step or several; the first `used` are spent.
    candidates: States,
    used: usize,
    weights: WeightTally,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ChainState {
    proposals: Stream,
    decisions: Stream,
    tuning: Vec<f64>,
}

impl MHKernel {
    /// The kernel for a proposal.
    pub fn new(proposal: impl Proposal + 'static) -> Self {
        Self::shared(Arc::new(proposal))
    }

    /// The kernel for a proposal whose type is chosen at run time.
    pub fn shared(proposal: Arc<dyn Proposal>) -> Self {
        let (uses_reference, ignores_state) = (proposal.uses_reference(), proposal.ignores_state());
        Self { proposal, uses_reference, ignores_state }
    }

    /// Draws and evaluates the candidates of the next step, or of as many as can be foreseen.
    #[inline]
    fn refill(
        &self,
        state: &mut MHState,
        chains: &States,
        target: &mut Target,
        remaining: usize,
    ) -> Result<()> {
        let (dim, count) = (chains.dim(), chains.len());
        let steps = if self.ignores_state {
            next_batch_len(state.candidates.len(), dim).div_ceil(count).min(remaining).max(1)
        } else {
            1
        };
        state.used = 0;
        let mut room = state.candidates.reset(steps * count)?;
        for _ in 0..steps {
            for (index, chain) in state.chains.iter_mut().enumerate() {
                let candidate;
                (candidate, room) = room.split_at_mut(dim);
                let position = chains.position(index);
                self.proposal.propose(&chain.tuning, position, candidate, &mut chain.proposals)?;
            }
        }
        target.evaluate(&mut state.candidates)
    }

    /// The target's log density with respect to the measure that the proposal's refers to.
    #[inline]
    fn log_target(&self, densities: &Densities) -> f64 {
        if self.uses_reference { densities.log_likelihood } else { densities.log_target() }
    }
}

impl TransitionKernel for MHKernel {
    type State = MHState;

    fn begin(&self, plan: &Plan) -> Result<MHState> {
        let chain = |index| ChainState {
            proposals: stream(plan.seed, Purpose::Proposal, index),
            decisions: stream(plan.seed, Purpose::Acceptance, index),
            tuning: self.proposal.initial_tuning(plan.dim),
        };
        Ok(MHState {
            chains: (0..plan.chains as u64).map(chain).collect(),
            candidates: States::new(plan.dim),
            used: 0,
            weights: WeightTally::new(plan.steps.saturating_mul(plan.chains)),
        })
    }

    #[inline]
    fn step(
        &self,
        state: &mut MHState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        if state.used == state.candidates.len() {
            self.refill(state, chains, target, step.remaining)?;
        }
        for (index, (chain, accepted)) in state.chains.iter_mut().zip(accepted).enumerate() {
            let (candidates, at) = (&state.candidates, state.used + index);
            let (from, to) = (chains.position(index), candidates.position(at));
            let mut log_weight = self.log_target(&candidates.densities()[at]);
            let mut log_ratio = f64::NEG_INFINITY;
            if log_weight > f64::NEG_INFINITY {
                log_weight -= self.proposal.log_density(&chain.tuning, from, to)?;
                let log_return = self.proposal.log_density(&chain.tuning, to, from)?;
                log_ratio = log_weight - (self.log_target(&chains.densities()[index]) - log_return);
            }
            if self.ignores_state {
                state.weights.add(log_weight);
            }
            *accepted = accepts(log_ratio, &mut chain.decisions);
            if *accepted {
                chains.replace(index, candidates, at);
            }
            if step.adapt {
                let acceptance = if log_ratio.is_nan() { 0.0 } else { log_ratio.min(0.0).exp() };
                self.proposal.adapt(&mut chain.tuning, chains.position(index), acceptance);
            }
        }
        state.used += chains.len();
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        self.uses_reference
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        !self.proposal.initial_tuning(dim).is_empty()
    }

    fn is_ahead(&self, state: &MHState) -> bool {
        state.used < state.candidates.len()
    }

    fn candidate_weights(&self, state: &MHState) -> Option<WeightSummary> {
        state.weights.summary().ok()
    }
}

/// The Metropolis decision. A log ratio of zero is accepted, and NaN is not.
#[inline]
fn accepts(log_ratio: f64, stream: &mut Stream) -> bool {
    // −log U is exponential, and is drawn without a logarithm.
    log_ratio + stream.sample::<f64, _>(Exp1) >= 0.0
}
