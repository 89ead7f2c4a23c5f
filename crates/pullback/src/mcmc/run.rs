//! One stage of a run: the loop over steps, and the rules that end it.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::recorder::Recorder;
use super::start::{redraw, start_stream};
use super::{
    KernelReport, MCMCResult, MultiChainMCMC, Plan, Snapshot, Step, Stopped, StoppedBy,
    TransitionKernel,
};
use crate::estimate::{MIN_ESS, diagnose, rhat_limit};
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
    chains: States,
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

    fn acceptance_rate(&self) -> f64 {
        let burn_in = if self.steps > self.plan.burn_in { self.plan.burn_in } else { 0 };
        let attempts = (self.steps - burn_in) as f64 * self.plan.chains as f64;
        self.moves.iter().sum::<u64>() as f64 / attempts
    }
}

pub(super) struct Run<'r, 'a, K: TransitionKernel> {
    sampler: &'r MultiChainMCMC<'a, K>,
    state: &'r mut RunState<K::State>,
    target: Target<'r>,
    recorder: Recorder<'r>,
    monitor: &'r dyn Monitor,
    /// The step at which the last draw is kept.
    last_step: usize,
    /// The least effective sample size, when it was last looked at.
    ess: f64,
}

impl<'r, 'a, K: TransitionKernel> Run<'r, 'a, K> {
    pub fn new(
        sampler: &'r MultiChainMCMC<'a, K>,
        state: &'r mut RunState<K::State>,
        earlier: Option<&MCMCResult>,
        num_samples: usize,
        monitor: &'r dyn Monitor,
    ) -> Result<Self> {
        let options = &sampler.options;
        let last_step = options.count_steps(
            sampler.length_name,
            last_kept(state, options.thin),
            num_samples,
        )?;
        let room = if options.may_stop_early() { num_samples.min(FIRST_ROOM) } else { num_samples };
        let qoi = sampler.problem.qoi();
        let recorder = Recorder::new(sampler.length_name, &state.chains, qoi, earlier, room)?;
        let target = sampler.target(monitor);
        Ok(Self { sampler, state, target, recorder, monitor, last_step, ess: 0.0 })
    }

    pub fn complete(mut self) -> Result<MCMCResult, Stopped> {
        match self.take_steps() {
            Ok(reason) => Ok(self.finish(reason)),
            Err(error) => {
                Err(Stopped { error, partial: Some(Box::new(self.finish(StoppedBy::Error))) })
            }
        }
    }

    fn take_steps(&mut self) -> Result<StoppedBy> {
        let (kernel, options) = (self.sampler.kernel, self.sampler.options);
        let (Plan { chains, burn_in, .. }, total) = (self.state.plan, self.last_step);
        let (began, mut pacer, mut accepted) = (Instant::now(), Pacer::new(), vec![false; chains]);
        // The first stage pays for the starts.
        let spent = if self.state.steps == 0 { self.state.tally.evaluations } else { 0 };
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
            }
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
        Ok(())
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
        let mut growth = 1.0;
        if let Some(wanted) = self.sampler.options.ess {
            let columns = diagnose(&self.recorder.copy_draws());
            self.ess = columns.iter().fold(f64::INFINITY, |least, column| least.min(column.ess()));
            let limit = rhat_limit(columns.len());
            if self.ess >= wanted as f64 && columns.iter().all(|column| column.rhat < limit) {
                return Ok(true);
            }
            growth = (1.05 * wanted as f64 / self.ess - 1.0).clamp(0.1, 1.0);
        }
        let left = (self.last_step - self.state.steps) / self.sampler.options.thin;
        if left > 0 {
            self.recorder.reserve(left.min((growth * self.recorder.kept() as f64) as usize + 1))?;
            if left > self.recorder.kept() {
                self.report_progress(self.last_step);
            }
        }
        Ok(false)
    }

    fn finish(self, stopped_by: StoppedBy) -> MCMCResult {
        let (problem, kernel, state) = (&self.sampler.problem, self.sampler.kernel, self.state);
        state.tally.absorb(self.target.tally().clone());
        state.unusable_gradients += self.target.unusable_gradients();
        let (draws, potentials, qois) = self.recorder.finish(problem.names());

        let mut report = KernelReport::default();
        kernel.report(&state.kernel, &mut report);
        let limit = stopped_by.name();
        if state.unusable_gradients > 0 {
            report.warnings.push(format!(
                "the gradient was not finite at {} points of positive density, and was taken as zero",
                state.unusable_gradients
            ));
        }
        if draws.is_empty() && stopped_by != StoppedBy::Error {
            report.warnings.push(format!("{limit} ended the run before any draw was kept"));
        }
        if let Some(wanted) = self.sampler.options.ess.filter(|_| stopped_by != StoppedBy::Ess) {
            report.doubts.push(format!(
                "{limit} ended the run before the chains agreed with an effective sample size of {wanted}; at the last look it was {:.0}",
                self.ess
            ));
        }
        MCMCResult {
            draws,
            potentials,
            qois,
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
        }
    }
}

/// The last step at which a draw was due, or else the last of burn-in.
fn last_kept<S>(state: &RunState<S>, thin: usize) -> usize {
    let burn_in = state.plan.burn_in;
    burn_in + state.steps.saturating_sub(burn_in) / thin * thin
}
