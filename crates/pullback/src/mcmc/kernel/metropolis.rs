//! The Metropolis–Hastings kernel.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::proposer::{Attempts, Proposer, ProposerState, accepts, feedback};
use super::{Plan, Step, TransitionKernel};
use crate::estimate::{WeightSummary, WeightTally};
use crate::mcmc::{KernelReport, Proposal};
use crate::model::{Problem, Site, States, Target, next_batch_len};
use crate::run::{Purpose, Result, Stream};

/// Accepts a candidate x′ with probability min(1, π(x′) q(x | x′) / (π(x) q(x′ | x))).
///
/// The candidates of all chains go to the model in one batch. If the proposal ignores the state,
/// so do those of many steps. See Hastings (1970), Biometrika 57.
#[derive(Debug, Clone)]
pub struct MHKernel {
    pub(crate) proposer: Proposer,
    ignores_state: bool,
}

/// What an [`MHKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MHState {
    proposer: ProposerState,
    decisions: Vec<Stream>,
    attempts: Attempts,
    log_ratios: Vec<f64>,
    /// A candidate for each chain, for one step or several; the first `used` are spent.
    candidates: States,
    used: usize,
    weights: WeightTally,
}

impl MHKernel {
    /// The kernel for a proposal.
    pub fn new(proposal: impl Proposal + 'static) -> Self {
        Self::shared(Arc::new(proposal))
    }

    /// The kernel for a proposal whose type is chosen at run time.
    pub fn shared(proposal: Arc<dyn Proposal>) -> Self {
        Self { ignores_state: proposal.ignores_state(), proposer: Proposer::new(proposal) }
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
        let steps = if self.ignores_state && !target.is_nested() {
            next_batch_len(state.candidates.len(), dim).div_ceil(count).min(remaining).max(1)
        } else {
            1
        };
        state.used = 0;
        let mut room = state.candidates.reset(steps * count)?;
        self.proposer.prepare(&mut state.proposer, chains)?;
        for _ in 0..steps {
            for chain in 0..count {
                let candidate;
                (candidate, room) = room.split_at_mut(dim);
                self.proposer.propose(&mut state.proposer, chain, chains.site(chain), candidate)?;
            }
        }
        target.evaluate(&mut state.candidates)
    }

    /// log π(to) / q(to), for a proposal that ignores the state.
    #[inline]
    fn log_weight(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        match self.proposer.log_target(to.densities()) {
            f64::NEG_INFINITY => Ok(f64::NEG_INFINITY),
            log => Ok(log - self.proposer.proposal.log_density_at(tuning, from, to.position())?),
        }
    }
}

impl TransitionKernel for MHKernel {
    type State = MHState;

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        self.proposer.proposal.check(problem, dim)
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        let ahead = next_batch_len(usize::MAX / 2, plan.dim).div_ceil(plan.chains);
        let steps = if self.ignores_state { ahead.min(plan.steps).max(1) } else { 1 };
        plan.points(steps) + self.proposer.footprint(plan)
    }

    fn begin(&self, plan: &Plan) -> Result<MHState> {
        Ok(MHState {
            proposer: self.proposer.begin(plan)?,
            decisions: plan.streams(Purpose::Acceptance),
            attempts: Attempts::default(),
            log_ratios: vec![0.0; plan.chains],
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
        if !self.is_ahead(state) {
            self.refill(state, chains, target, step.remaining)?;
        }
        let first = state.used;
        state.used += accepted.len();
        for (chain, accepted) in accepted.iter_mut().enumerate() {
            let (from, to) = (chains.site(chain), state.candidates.site(first + chain));
            let tuning = state.proposer.tuning(chain);
            let log_ratio = if self.ignores_state {
                let log_weight = self.log_weight(tuning, from, to)?;
                state.weights.add(log_weight);
                log_weight - self.log_weight(tuning, to, from)?
            } else {
                self.proposer.log_ratio(tuning, from, to)?
            };
            state.log_ratios[chain] = log_ratio;
            *accepted = accepts(log_ratio, &mut state.decisions[chain]);
            if *accepted {
                chains.replace(chain, &state.candidates, first + chain);
            }
            state.attempts.count(step, *accepted);
        }
        if self.proposer.adapts(step) {
            for (chain, &log_ratio) in state.log_ratios.iter().enumerate() {
                self.proposer
                    .adapt(&mut state.proposer, step, chain, chains, || feedback(log_ratio));
            }
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        self.proposer.uses_reference
    }

    fn uses_gradient(&self) -> bool {
        self.proposer.features.uses_gradient
    }

    fn is_reversible(&self) -> bool {
        !self.proposer.features.keeps_adapting
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        self.proposer.proposal.needs_tuning(dim)
    }

    #[inline]
    fn is_ahead(&self, state: &MHState) -> bool {
        state.used < state.candidates.len()
    }

    fn report(&self, state: &MHState, report: &mut KernelReport) {
        report.parts.push(self.proposer.info(&state.proposer, "MH".into(), state.attempts));
        report.doubts.extend(self.proposer.proposal.warnings());
    }

    fn candidate_weights(&self, state: &MHState) -> Option<WeightSummary> {
        state.weights.summary().ok()
    }
}
