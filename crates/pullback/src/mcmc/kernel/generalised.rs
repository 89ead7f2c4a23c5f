//! Generalised Metropolis–Hastings: many candidates in one batch.

use std::sync::Arc;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::proposer::{Attempts, Proposer, ProposerState, acceptance};
use super::{Plan, Step, TransitionKernel};
use crate::mcmc::{Feedback, KernelReport, Proposal};
use crate::model::{Problem, States, Target};
use crate::run::{Purpose, Result, Stream, check, zeros};

const MAX_CANDIDATES: usize = 1 << 20;

/// Evaluates P candidates at once, and moves among them (Tjelmeland 2004; Calderhead 2014).
///
/// It draws a centre z from q(· | y₀), where y₀ is the present point, and then y₁, …, y_P from
/// q(· | z). Given all of them, the chain is at yᵢ with probability ∝ π(yᵢ) q(z | yᵢ) / q(yᵢ | z).
/// Each of the next M steps proposes one of the other points in that proportion, and accepts it by
/// the Metropolis rule (Liu 1996). During burn-in, and inside another kernel, M is 1.
#[derive(Debug, Clone)]
pub struct GMHKernel {
    proposer: Proposer,
    candidates: usize,
    steps_per_batch: usize,
}

/// What a [`GMHKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GMHState {
    proposer: ProposerState,
    decisions: Vec<Stream>,
    attempts: Attempts,
    /// Each chain's y₀, and its z.
    origins: States,
    centres: States,
    /// y₁ of every chain, then y₂, and so on.
    candidates: States,
    /// For each chain, the running sums of its P + 1 weights.
    sums: Vec<f64>,
    /// Which of its points each chain is at.
    places: Vec<usize>,
    steps_left: usize,
}

impl GMHKernel {
    /// The kernel with P = `candidates`, and M = `steps_per_batch`.
    pub fn new(
        proposal: Arc<dyn Proposal>,
        candidates: usize,
        steps_per_batch: usize,
    ) -> Result<Self> {
        check::within("num_proposals", candidates, 1..=MAX_CANDIDATES)?;
        check::within("num_accepted", steps_per_batch, 1..=MAX_CANDIDATES)?;
        Ok(Self { proposer: Proposer::new(proposal), candidates, steps_per_batch })
    }

    fn draw_batch(&self, state: &mut GMHState, chains: &States, target: &mut Target) -> Result<()> {
        let (dim, count, proposer) = (chains.dim(), chains.len(), &self.proposer);
        proposer.prepare(&mut state.proposer, chains)?;
        for (chain, centre) in state.centres.reset(count)?.chunks_exact_mut(dim).enumerate() {
            proposer.propose(&mut state.proposer, chain, chains.site(chain), centre)?;
        }
        // The centres' densities are never used, but a gradient needs an evaluation.
        if proposer.features.uses_gradient {
            target.evaluate(&mut state.centres)?;
        } else {
            target.surround(&mut state.centres)?;
        }
        let room = state.candidates.reset(self.candidates * count)?;
        for (candidate, chain) in room.chunks_exact_mut(dim).zip((0..count).cycle()) {
            proposer.propose(&mut state.proposer, chain, state.centres.site(chain), candidate)?;
        }
        target.evaluate(&mut state.candidates)?;

        for (chain, weights) in state.sums.chunks_exact_mut(self.candidates + 1).enumerate() {
            let (tuning, centre) = (state.proposer.tuning(chain), state.centres.site(chain));
            let others = (0..self.candidates).map(|at| state.candidates.site(at * count + chain));
            for (weight, site) in
                weights.iter_mut().zip([chains.site(chain)].into_iter().chain(others))
            {
                *weight = proposer.log_target(site.densities());
                if weight.is_finite() {
                    *weight += proposer.proposal.log_correction(tuning, centre, site)?;
                }
            }
            let largest = weights.iter().copied().fold(f64::MIN, f64::max);
            let mut sum = 0.0;
            for weight in weights {
                sum += acceptance(*weight - largest);
                *weight = sum;
            }
        }
        state.places.fill(0);
        Ok(())
    }
}

fn weight(sums: &[f64], index: usize) -> f64 {
    sums[index] - if index == 0 { 0.0 } else { sums[index - 1] }
}

/// Liu's move from `place` among points whose weights have the running sums `sums`.
fn next_place(sums: &[f64], place: usize, stream: &mut Stream) -> usize {
    let (total, own) = (sums[sums.len() - 1], weight(sums, place));
    let mut level = stream.random::<f64>() * (total - own);
    if level >= sums[place] - own {
        level += own;
    }
    let other = sums.partition_point(|&sum| sum <= level);
    let uniform = stream.random::<f64>();
    let moves = other < sums.len() && uniform * (total - weight(sums, other)) < total - own;
    if moves { other } else { place }
}

/// What the proposal is tuned on. The chance of a move alone would make steps too long, and that of
/// one candidate too short, so this is their geometric mean.
fn feedback(sums: &[f64]) -> Feedback {
    let (total, own) = (sums[sums.len() - 1], sums[0]);
    let others = || (1..sums.len()).map(|at| weight(sums, at)).filter(|&weight| weight > 0.0);
    let any: f64 = others().map(|weight| weight / (total - weight.min(own))).sum();
    let one: f64 = others().map(|weight| weight / weight.max(own)).sum();
    let count = (sums.len() - 1) as f64;
    Feedback::new((any * one / count).sqrt(), ((total - own) / (count * own)).ln())
}

impl TransitionKernel for GMHKernel {
    type State = GMHState;

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        self.proposer.proposal.check(problem, dim)
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        plan.points(self.candidates + 2) + self.proposer.footprint(plan)
    }

    fn begin(&self, plan: &Plan) -> Result<GMHState> {
        Ok(GMHState {
            proposer: self.proposer.begin(plan)?,
            decisions: plan.streams(Purpose::Acceptance),
            attempts: Attempts::default(),
            origins: States::new(plan.dim),
            centres: States::new(plan.dim),
            candidates: States::new(plan.dim),
            sums: zeros("num_proposals", &[plan.chains, self.candidates + 1])?,
            places: vec![0; plan.chains],
            steps_left: 0,
        })
    }

    fn step(
        &self,
        state: &mut GMHState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        let is_fresh = state.steps_left == 0;
        if is_fresh {
            self.draw_batch(state, chains, target)?;
            let is_single = step.adapt || target.is_nested();
            state.steps_left = if is_single { 1 } else { self.steps_per_batch };
            if state.steps_left > 1 {
                state.origins.clone_from(chains);
            }
        }
        state.steps_left -= 1;
        let count = chains.len();
        for (chain, sums) in state.sums.chunks_exact(self.candidates + 1).enumerate() {
            let place = next_place(sums, state.places[chain], &mut state.decisions[chain]);
            accepted[chain] = place != std::mem::replace(&mut state.places[chain], place);
            match place {
                _ if !accepted[chain] => {}
                0 => chains.replace(chain, &state.origins, chain),
                _ => chains.replace(chain, &state.candidates, (place - 1) * count + chain),
            }
            state.attempts.count(step, accepted[chain]);
            if is_fresh && self.proposer.adapts(step) {
                self.proposer.adapt(&mut state.proposer, step, chain, chains, || feedback(sums));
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

    fn needs_tuning(&self, dim: usize) -> bool {
        self.proposer.proposal.needs_tuning(dim)
    }

    fn is_ahead(&self, state: &GMHState) -> bool {
        state.steps_left > 0
    }

    fn report(&self, state: &GMHState, report: &mut KernelReport) {
        report.parts.push(self.proposer.info(&state.proposer, "GMH".into(), state.attempts));
        report.doubts.extend(self.proposer.proposal.warnings());
    }
}
