//! Delayed rejection.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::proposer::{Attempts, Proposer, ProposerState, accepts, feedback};
use super::{Plan, Step, TransitionKernel};
use crate::math::normal;
use crate::mcmc::{KernelReport, Proposal};
use crate::model::{Problem, Site, States, Target};
use crate::run::{Error, Purpose, Result, Stream, check, with_scratch};

const MAX_STAGES: usize = 64;

/// After a rejection, tries the next of several proposals from the same point (Mira 2001).
///
/// With y₀ = x, stage k accepts yₖ with probability αₖ(y₀, …, yₖ) = min(1, F(yₖ, …, y₀) / F(y₀, …, yₖ)),
/// where F(y₀, …, yₖ) = π(y₀) qₖ(yₖ | y₀) ∏ₛ₌₁…ₖ₋₁ qₛ(yₛ | y₀) (1 − αₛ(y₀, …, yₛ)). Parts of these
/// products are kept, so k stages cost O(k²) and not O(2ᵏ). With an
/// [`AMProposal`](crate::mcmc::AMProposal) this is DRAM (Haario, Laine, Mira and Saksman 2006).
#[derive(Debug, Clone)]
pub struct DRKernel {
    /// One for each stage, or one for all.
    proposers: Vec<Proposer>,
    /// For each stage, the factor on the displacement.
    scales: Vec<f64>,
}

/// What a [`DRKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DRState {
    proposers: Vec<ProposerState>,
    decisions: Vec<Stream>,
    /// One for each stage.
    attempts: Vec<Attempts>,
    /// For each stage, the candidates of the chains that reached it.
    candidates: Vec<States>,
    /// For each chain, one for each stage.
    paths: Vec<Waypoint>,
    /// The chains that have not accepted yet.
    active: Vec<usize>,
}

/// What is known about the moves from one point yᵢ of a path, after stage k. Entry i is for yᵢ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Waypoint {
    /// Where yᵢ₊₁ is among its stage's candidates.
    next_index: usize,
    /// log F(yₖ, …, yᵢ) − log F(yᵢ, …, yₖ).
    log_ratio: f64,
    /// The log of the product of q (1 − α) over yᵢ₊₁, …, yₖ₋₁.
    log_rejections: f64,
    /// The log ratio at stage i + 1, if the chain reached it.
    stage_log_ratio: Option<f64>,
}

impl DRKernel {
    /// One stage for each proposal. Each tunes itself on its own stage.
    pub fn new(proposals: Vec<Arc<dyn Proposal>>) -> Result<Self> {
        let scales = vec![1.0; check_stages("proposals", proposals.len())?];
        Self::checked(proposals, scales)
    }

    /// One proposal, whose displacement is multiplied by `shrink` after each rejection.
    ///
    /// It tunes itself on the first stage.
    pub fn shrinking(proposal: Arc<dyn Proposal>, stages: usize, shrink: f64) -> Result<Self> {
        let shrink = check::positive("shrink", shrink)?;
        let stages = 0..check_stages("stages", stages)? as i32;
        let scales = stages.map(|stage| check::positive("shrink", shrink.powi(stage)));
        Self::checked(vec![proposal], scales.collect::<Result<_>>()?)
    }

    fn checked(proposals: Vec<Arc<dyn Proposal>>, scales: Vec<f64>) -> Result<Self> {
        let proposers: Vec<_> = proposals.into_iter().map(Proposer::new).collect();
        if proposers.iter().take(scales.len() - 1).any(|stage| !stage.features.has_density) {
            return Err(Error::invalid(
                "proposals",
                "must have a log density in every stage but the last: in delayed rejection, being symmetric is not enough",
            ));
        }
        Ok(Self { proposers, scales })
    }

    /// Which proposer serves a stage, counted from 0.
    #[inline]
    fn source(&self, stage: usize) -> usize {
        stage.min(self.proposers.len() - 1)
    }

    /// The log density of a stage's proposal with respect to Lebesgue measure, up to a constant.
    fn log_density(&self, state: &DRState, at: Move, from: Site, to: Site) -> Result<f64> {
        let (source, scale) = (self.source(at.stage), self.scales[at.stage]);
        let (proposer, tuning) =
            (&self.proposers[source], state.proposers[source].tuning(at.chain));
        let unscaled = |to: &[f64]| {
            let measure = if proposer.uses_reference { normal::log_density(to) } else { 0.0 };
            Ok(proposer.proposal.log_density_at(tuning, from, to)? + measure)
        };
        if scale == 1.0 {
            return unscaled(to.position());
        }
        with_scratch(to.position().len(), |point| {
            point.copy_from_slice(to.position());
            rescale(from.position(), scale.recip(), point);
            unscaled(point)
        })
    }

    /// The ordinary Metropolis–Hastings log ratio of a stage.
    #[inline]
    fn log_ratio(&self, state: &DRState, at: Move, from: Site, to: Site) -> Result<f64> {
        let source = self.source(at.stage);
        let proposer = &self.proposers[source];
        if self.scales[at.stage] == 1.0 || proposer.features.is_random_walk {
            return proposer.log_ratio(state.proposers[source].tuning(at.chain), from, to);
        }
        let rise = to.densities().log_target() - from.densities().log_target();
        if !rise.is_finite() {
            return Ok(rise);
        }
        Ok(rise + self.log_density(state, at, to, from)? - self.log_density(state, at, from, to)?)
    }

    /// log q(to | from) (1 − α), for a move with the given log ratio.
    #[inline]
    fn log_rejection(
        &self,
        state: &DRState,
        at: Move,
        [from, to]: [Site; 2],
        log_ratio: f64,
    ) -> Result<f64> {
        if log_ratio >= 0.0 || !from.densities().is_positive() {
            return Ok(f64::NEG_INFINITY);
        }
        // NaN comes from two flows that are both zero, where any finite value serves.
        let log_refusal = if log_ratio.is_nan() { 0.0 } else { (-log_ratio.exp_m1()).ln() };
        Ok(self.log_density(state, at, from, to)? + log_refusal)
    }

    /// Adds a stage's candidate to a chain's path, and returns its log acceptance ratio.
    #[inline]
    fn extend_path(&self, state: &mut DRState, chains: &States, at: Move) -> Result<f64> {
        let (first, newest) = (at.chain * self.scales.len(), at.stage + 1);
        let mut log_returns = 0.0;
        for i in (0..newest).rev() {
            let site = |i: usize| match i.checked_sub(1) {
                None => chains.site(at.chain),
                Some(stage) => state.candidates[stage].site(state.paths[first + stage].next_index),
            };
            let mut own = state.paths[first + i];
            if i == at.stage {
                own.log_rejections = 0.0;
            } else {
                let earlier = Move { stage: at.stage - i - 1, ..at };
                let back = -state.paths[first + i + 1].log_ratio;
                log_returns +=
                    self.log_rejection(state, earlier, [site(newest), site(i + 1)], back)?;
                // The last stage's products are not needed again once the way back is closed.
                if log_returns == f64::NEG_INFINITY && newest == self.scales.len() {
                    return Ok(log_returns);
                }
                own.log_rejections +=
                    self.log_rejection(state, earlier, [site(i), site(at.stage)], own.log_ratio)?;
            }
            let direct = Move { stage: at.stage - i, ..at };
            own.log_ratio = self.log_ratio(state, direct, site(i), site(newest))?
                + (log_returns - own.log_rejections);
            state.paths[first + i] = own;
        }
        Ok(state.paths[first].log_ratio)
    }
}

/// A stage, counted from 0, of one chain.
#[derive(Clone, Copy)]
struct Move {
    chain: usize,
    stage: usize,
}

/// Multiplies the displacement of `point` from `origin` by `scale`.
#[inline]
fn rescale(origin: &[f64], scale: f64, point: &mut [f64]) {
    point.iter_mut().zip(origin).for_each(|(y, x)| *y = x + scale * (*y - x));
}

fn check_stages(name: &str, stages: usize) -> Result<usize> {
    if (1..=MAX_STAGES).contains(&stages) {
        return Ok(stages);
    }
    Err(Error::invalid(name, format!("must make from 1 to {MAX_STAGES} stages, not {stages}")))
}

impl TransitionKernel for DRKernel {
    type State = DRState;

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        self.proposers.iter().try_for_each(|stage| stage.proposal.check(problem, dim))
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        let tunings = self.proposers.iter().map(|stage| stage.footprint(plan));
        plan.points(self.scales.len()) + tunings.sum::<f64>()
    }

    fn begin(&self, plan: &Plan) -> Result<DRState> {
        let stages = self.scales.len();
        let begin = |(index, stage): (usize, &Proposer)| stage.begin(&plan.nested(index));
        Ok(DRState {
            proposers: self.proposers.iter().enumerate().map(begin).collect::<Result<_>>()?,
            decisions: plan.streams(Purpose::Acceptance),
            attempts: vec![Attempts::default(); stages],
            candidates: vec![States::new(plan.dim); stages],
            paths: vec![Waypoint::default(); plan.chains * stages],
            active: Vec::new(),
        })
    }

    fn step(
        &self,
        state: &mut DRState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        let (dim, stages) = (chains.dim(), self.scales.len());
        for (proposer, own) in self.proposers.iter().zip(&mut state.proposers) {
            proposer.prepare(own, chains)?;
        }
        state.paths.iter_mut().for_each(|waypoint| waypoint.stage_log_ratio = None);
        state.active.clear();
        state.active.extend(0..chains.len());
        for (stage, &scale) in self.scales.iter().enumerate() {
            let source = self.source(stage);
            let room = state.candidates[stage].reset_for(&state.active)?;
            for (index, &chain) in state.active.iter().enumerate() {
                let (from, candidate) = (chains.site(chain), &mut room[index * dim..][..dim]);
                self.proposers[source].propose(
                    &mut state.proposers[source],
                    chain,
                    from,
                    candidate,
                )?;
                if scale != 1.0 {
                    rescale(from.position(), scale, candidate);
                }
            }
            target.evaluate(&mut state.candidates[stage])?;
            for index in 0..state.active.len() {
                let chain = state.active[index];
                state.paths[chain * stages + stage].next_index = index;
                let log_ratio = self.extend_path(state, chains, Move { chain, stage })?;
                state.paths[chain * stages + stage].stage_log_ratio = Some(log_ratio);
                accepted[chain] = accepts(log_ratio, &mut state.decisions[chain]);
                if accepted[chain] {
                    chains.replace(chain, &state.candidates[stage], index);
                }
                state.attempts[stage].count(step, accepted[chain]);
            }
            state.active.retain(|&chain| !accepted[chain]);
            if state.active.is_empty() {
                break;
            }
        }
        for (stage, proposer) in self.proposers.iter().enumerate() {
            for chain in (0..chains.len()).filter(|_| proposer.adapts(step)) {
                if let Some(log_ratio) = state.paths[chain * stages + stage].stage_log_ratio {
                    let own = &mut state.proposers[stage];
                    proposer.adapt(own, step, chain, chains, || feedback(log_ratio));
                }
            }
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        self.proposers.iter().any(|stage| stage.uses_reference)
    }

    fn uses_gradient(&self) -> bool {
        self.proposers.iter().any(|stage| stage.features.uses_gradient)
    }

    fn is_reversible(&self) -> bool {
        !self.proposers.iter().any(|stage| stage.features.keeps_adapting)
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        self.proposers.iter().any(|stage| stage.proposal.needs_tuning(dim))
    }

    fn report(&self, state: &DRState, report: &mut KernelReport) {
        for (stage, (&attempts, scale)) in state.attempts.iter().zip(&self.scales).enumerate() {
            let (source, name) = (self.source(stage), format!("DR stage {}", stage + 1));
            let mut info = self.proposers[source].info(&state.proposers[source], name, attempts);
            info.step_sizes.iter_mut().for_each(|step| *step *= scale);
            report.parts.push(info);
        }
    }
}
