//! One stage of a run: the loop over steps, and the rules that end it.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::keeper::Keeper;
use super::probe::{Probe, probe_tails};
use super::recorder::Recorder;
use super::start::{redraw, start_stream};
use super::{
    KernelReport, MCMCResult, MultiChainMCMC, Plan, Snapshot, Step, Stopped, StoppedBy,
    TransitionKernel,
};
use crate::estimate::{Diagnostics, Draws, MIN_ESS, QuantityDiagnostics, diagnose, rhat_limit};
use crate::model::{States, Tally, Target};
use crate::run::{Monitor, Pacer, Progress, Result};

/// The steps in which a chain has to leave [`Start::ReferenceMean`](super::Start::ReferenceMean).
const PROBATION: usize = 20;
/// A run that may stop early begins with room for this many draws of each chain.
const FIRST_ROOM: usize = 200;

/// All that is needed to continue a run, apart from the model and the kernel. It is plain data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunState<S> {
    pub(super) plan: Plan,
    kernel: S,
    pub(super) chains: States,
    /// The steps taken, burn-in included.
    steps: usize,
    /// For each chain, the accepted steps since burn-in ended, or until then since the start.
    moves: Vec<u64>,
    on_probation: bool,
    tally: Tally,
    unusable_gradients: u64,
}

impl<S> RunState<S> {
    pub(super) fn new(
        plan: Plan,
        kernel: S,
        chains: States,
        target: &Target,
        on_probation: bool,
    ) -> Self {
        let (tally, unusable_gradients) = (target.tally().clone(), target.unusable_gradients());
        let moves = vec![0; plan.chains];
        Self { plan, kernel, chains, steps: 0, moves, on_probation, tally, unusable_gradients }
    }

    /// Where the chains are.
    pub fn chains(&self) -> &States {
        &self.chains
    }

    /// The steps taken by each chain, burn-in included.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Takes in the counts of a stage.
    fn absorb(&mut self, target: &Target) {
        self.tally.absorb(target.tally().clone());
        self.unusable_gradients += target.unusable_gradients();
    }

    fn acceptance_rate(&self) -> f64 {
        let burn_in = if self.steps > self.plan.burn_in { self.plan.burn_in } else { 0 };
        let attempts = (self.steps - burn_in) as f64 * self.plan.chains as f64;
        self.moves.iter().sum::<u64>() as f64 / attempts
    }
}

/// What one call of `advance` is to do, and how far its rule on the effective sample size has got.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stage {
    /// The step at which the last draw is kept.
    last_step: usize,
    /// The evaluations of earlier stages.
    evaluations_before: u64,
    /// The draws of each chain at which to look next.
    pub goal: usize,
    /// The least effective sample size, when it was last looked at.
    ess: f64,
}

impl Stage {
    /// `num_samples` draws after the `kept` that there are.
    pub fn new<K: TransitionKernel>(
        sampler: &MultiChainMCMC<K>,
        state: &RunState<K::State>,
        kept: usize,
        num_samples: usize,
    ) -> Result<Self> {
        let options = &sampler.options;
        let dropped = last_kept(state, options.thin);
        let room = if options.may_stop_early() { num_samples.min(FIRST_ROOM) } else { num_samples };
        Ok(Self {
            last_step: options.count_steps(sampler.length_name, dropped, num_samples)?,
            // The first stage pays for the starts.
            evaluations_before: if state.steps == 0 { 0 } else { state.tally.evaluations },
            goal: kept.saturating_add(room),
            ess: 0.0,
        })
    }
}

pub(super) struct Run<'r, 'a, K: TransitionKernel> {
    sampler: &'r MultiChainMCMC<'a, K>,
    state: &'r mut RunState<K::State>,
    target: Target<'r>,
    recorder: Recorder<'r>,
    monitor: &'r dyn Monitor,
    stage: Stage,
    /// Where the draws go, if not to memory.
    keeper: Option<Keeper<'r, K::State>>,
    probe: Probe,
}

impl<'r, 'a, K: TransitionKernel> Run<'r, 'a, K> {
    pub fn new(
        sampler: &'r MultiChainMCMC<'a, K>,
        state: &'r mut RunState<K::State>,
        earlier: Option<&MCMCResult>,
        num_samples: usize,
        monitor: &'r dyn Monitor,
    ) -> Result<Self> {
        let Stage { goal: room, .. } = Stage::new(sampler, state, 0, num_samples)?;
        let qoi = (sampler.problem.qoi(), sampler.keeps_points);
        let recorder = Recorder::new(sampler.length_name, &state.chains, qoi, earlier, room)?;
        let stage = Stage::new(sampler, state, recorder.kept(), num_samples)?;
        let target = sampler.target(monitor);
        Ok(Self {
            sampler,
            state,
            target,
            recorder,
            monitor,
            stage,
            keeper: None,
            probe: Probe::default(),
        })
    }

    /// A stage whose draws pass through `recorder` to `keeper`.
    pub fn stored(
        sampler: &'r MultiChainMCMC<'a, K>,
        (state, stage): (&'r mut RunState<K::State>, Stage),
        (recorder, keeper): (Recorder<'r>, Keeper<'r, K::State>),
        monitor: &'r dyn Monitor,
    ) -> Self {
        let target = sampler.target(monitor);
        Self {
            sampler,
            state,
            target,
            recorder,
            monitor,
            stage,
            keeper: Some(keeper),
            probe: Probe::default(),
        }
    }

    pub fn complete(mut self) -> Result<MCMCResult, Stopped> {
        match self.take_steps() {
            Ok(reason) => Ok(self.finish(reason)),
            Err(error) => {
                let partial = Some(Box::new(self.finish(StoppedBy::of(&error))));
                Err(Stopped { error, partial })
            }
        }
    }

    /// The draws of each chain so far.
    pub fn kept(&self) -> usize {
        self.recorder.kept()
    }

    /// Commits the draws so far. With them goes a checkpoint, unless a step was cut short.
    #[cold]
    pub fn save(&mut self, stopped_by: StoppedBy, is_between_steps: bool) -> Result<()> {
        if self.keeper.is_none() {
            return Ok(());
        }
        let mut state = self.state.clone();
        state.absorb(&self.target);
        let result = self.without_draws(&state, stopped_by);
        let state = is_between_steps.then_some(state);
        self.keeper
            .as_mut()
            .map_or(Ok(()), |keeper| keeper.save(&mut self.recorder, result, state, self.stage))
    }

    pub fn take_steps(&mut self) -> Result<StoppedBy> {
        let (kernel, options) = (self.sampler.kernel, self.sampler.options);
        let (Plan { chains, burn_in, .. }, total) = (self.state.plan, self.stage.last_step);
        let (began, mut pacer, mut accepted) = (Instant::now(), Pacer::new(), vec![false; chains]);
        let spent = self.state.tally.evaluations - self.stage.evaluations_before;
        let budget = options.max_evaluations.map(|most| most.saturating_sub(spent));
        let mut next_kept = last_kept(self.state, options.thin) + options.thin;
        let tenth = (total - self.state.steps).div_ceil(10);
        let mut next_report = self.state.steps + tenth;
        while self.state.steps < total {
            if self.state.on_probation && self.state.steps == PROBATION {
                self.start_again()?;
                next_kept = burn_in + options.thin;
            }
            let state = &mut *self.state;
            let mut step = Step { adapt: state.steps < burn_in, remaining: total - state.steps };
            if let Some(budget) = budget.filter(|_| !kernel.is_ahead(&state.kernel)) {
                let left = budget.saturating_sub(self.target.tally().evaluations) / chains as u64;
                if left == 0 {
                    return Ok(StoppedBy::MaxEvaluations);
                }
                step.remaining = step.remaining.min(left.try_into().unwrap_or(usize::MAX));
            }
            kernel.step(
                &mut state.kernel,
                &mut state.chains,
                &mut self.target,
                step,
                &mut accepted,
            )?;
            if state.steps == burn_in {
                state.moves.fill(0);
            }
            state
                .moves
                .iter_mut()
                .zip(&accepted)
                .for_each(|(sum, &moved)| *sum += u64::from(moved));
            state.on_probation &= !accepted[0];
            state.steps += 1;

            let done = state.steps;
            if done == next_kept {
                self.recorder.keep(&state.chains)?;
                next_kept = next_kept.saturating_add(options.thin);
                if self.recorder.is_full() && self.has_enough_or_grows()? {
                    return Ok(StoppedBy::Ess);
                }
            }
            if done == next_report {
                self.report_progress(total);
                next_report = total.min(done.saturating_add(tenth));
            }
            if self.sampler.callback.is_some() && self.is_called_off()? {
                return Ok(StoppedBy::Callback);
            }
            if pacer.tick() {
                self.monitor.check()?;
                if done < total && options.max_time.is_some_and(|most| began.elapsed() >= most) {
                    return Ok(StoppedBy::MaxTime);
                }
                if self.keeper.as_ref().is_some_and(Keeper::is_due) {
                    self.save(StoppedBy::Unfinished, true)?;
                }
            }
        }
        if let Some(correlation) = self.sampler.probes_after {
            let (draws, square) = (self.recorder.kept() * chains, correlation * correlation);
            let time = (2.0 / self.state.acceptance_rate() - 1.0) * (1.0 + square) / (1.0 - square);
            let (problem, seed) = (&self.sampler.problem, self.state.plan.seed);
            self.probe = probe_tails(problem, (draws, draws as f64 / time), seed, self.monitor)?;
            self.state.tally.evaluations += self.probe.evaluations;
        }
        Ok(StoppedBy::NumSamples)
    }

    #[cold]
    fn start_again(&mut self) -> Result<()> {
        let state = &mut *self.state;
        redraw(&mut state.chains, 0, &mut self.target, &mut start_stream(state.plan.seed, 0))?;
        (state.on_probation, state.steps) = (false, 0);
        state.moves.fill(0);
        self.recorder.clear();
        self.keeper.iter_mut().for_each(Keeper::clear);
        self.save(StoppedBy::Unfinished, true)
    }

    #[cold]
    fn report_progress(&self, total: usize) {
        let acceptance_rate = Some(self.state.acceptance_rate());
        self.monitor.report(&Progress::Sampling { done: self.state.steps, total, acceptance_rate });
    }

    #[inline(never)]
    fn is_called_off(&self) -> Result<bool> {
        let (step, chains) = (self.state.steps, &self.state.chains);
        let due = self.sampler.callback.filter(|(every, _)| step.is_multiple_of(*every));
        let evaluations = self.state.tally.evaluations + self.target.tally().evaluations;
        let snapshot = Snapshot { step, draws: self.recorder.kept(), evaluations, chains };
        due.map_or(Ok(false), |(_, callback)| Ok(callback(&snapshot)?.is_break()))
    }

    /// Whether a full recorder meets the rule on the effective sample size. If not, it is given
    /// room for about as many draws as are still needed.
    #[cold]
    fn has_enough_or_grows(&mut self) -> Result<bool> {
        if let Some(keeper) = &mut self.keeper {
            keeper.spill(&mut self.recorder, self.stage.goal)?;
            if self.recorder.kept() < self.stage.goal {
                return Ok(false);
            }
        }
        let mut growth = 1.0;
        if let Some(wanted) = self.sampler.options.ess {
            let columns = match &self.keeper {
                Some(keeper) => keeper.diagnose()?,
                None => diagnose(&self.recorder.copy_draws()?),
            };
            let mut qois = QuantityDiagnostics::default();
            match (&self.keeper, self.recorder.widths()) {
                (_, [0, ..] | [.., 0]) => {}
                (Some(keeper), _) => keeper.diagnose_qois(&mut qois)?,
                (None, _) => qois.add(&self.recorder.copy_qois()?),
            }
            let all = columns.iter().chain(&qois.columns);
            self.stage.ess = all.fold(f64::INFINITY, |least, column| least.min(column.ess()));
            let agree = |columns: &[Diagnostics]| {
                columns.iter().all(|column| column.rhat < rhat_limit(columns.len()))
            };
            if self.stage.ess >= wanted as f64 && agree(&columns) && agree(&qois.columns) {
                return Ok(true);
            }
            growth = (1.05 * wanted as f64 / self.stage.ess - 1.0).clamp(0.1, 1.0);
        }
        let left = (self.stage.last_step - self.state.steps) / self.sampler.options.thin;
        if left > 0 {
            let more = left.min((growth * self.recorder.kept() as f64) as usize + 1);
            self.stage.goal = self.recorder.kept() + more;
            match &mut self.keeper {
                Some(keeper) => keeper.spill(&mut self.recorder, self.stage.goal)?,
                None => self.recorder.reserve(more)?,
            }
            if left > self.recorder.kept() {
                self.report_progress(self.stage.last_step);
            }
        }
        Ok(false)
    }

    fn finish(self, stopped_by: StoppedBy) -> MCMCResult {
        self.state.absorb(&self.target);
        let result = self.without_draws(self.state, stopped_by);
        let (draws, potentials, qois) = self.recorder.finish(self.sampler.problem.names());
        MCMCResult { draws, potentials, qois, ..result }
    }

    fn without_draws(&self, state: &RunState<K::State>, stopped_by: StoppedBy) -> MCMCResult {
        let (problem, kernel) = (&self.sampler.problem, self.sampler.kernel);
        let mut report = KernelReport::default();
        kernel.report(&state.kernel, &mut report);
        report.doubts.extend(self.probe.doubt.clone());
        let limit = stopped_by.name();
        if state.unusable_gradients > 0 {
            report.warnings.push(format!(
                "the gradient was not finite at {} points of positive density, and was taken as zero",
                state.unusable_gradients
            ));
        }
        let has_ended = stopped_by != StoppedBy::Unfinished;
        if self.recorder.kept() == 0 && has_ended && stopped_by != StoppedBy::Error {
            report.warnings.push(format!("{limit} ended the run before any draw was kept"));
        }
        if let Some(wanted) =
            self.sampler.options.ess.filter(|_| has_ended && stopped_by != StoppedBy::Ess)
        {
            report.doubts.push(format!(
                "{limit} ended the run before the chains agreed with an effective sample size of {wanted}; at the last look it was {:.0}",
                self.stage.ess
            ));
        }
        MCMCResult {
            draws: Draws::from_run(Vec::new(), state.plan.chains, problem.dim(), problem.names()),
            potentials: Vec::new(),
            qois: None,
            report,
            stopped_by,
            least_ess: self.sampler.options.ess.map_or(MIN_ESS, |asked| MIN_ESS.min(asked as f64)),
            acceptance_rate: state.acceptance_rate(),
            unmoved_chains: state.moves.iter().filter(|&&moves| moves == 0).count(),
            tally: state.tally.clone(),
            seed: state.plan.seed,
            weights: kernel.candidate_weights(&state.kernel),
            map_warnings: problem.map().map_or(Vec::new(), |map| map.warnings().to_vec()),
            diagnostics: Default::default(),
            qoi_diagnostics: Default::default(),
        }
    }
}

/// The last step at which a draw was due, or else the last of burn-in.
fn last_kept<S>(state: &RunState<S>, thin: usize) -> usize {
    let burn_in = state.plan.burn_in;
    burn_in + state.steps.saturating_sub(burn_in) / thin * thin
}
