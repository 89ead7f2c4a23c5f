//! Runs a kernel on a problem and keeps the draws.

use std::time::{Duration, Instant};

use super::recorder::Recorder;
use super::start::{redraw, start_stream};
use super::{MCMCResult, Plan, Start, Step, Stopped, TransitionKernel};
use crate::model::{OnError, Problem, States, Target};
use crate::run::{Error, Monitor, Progress, Result, seed_or_fresh};

const MAX_CHAINS: usize = 1 << 20;
const DEFAULT_BURN_IN: usize = 1000;
/// The steps in which a chain has to leave [`Start::ReferenceMean`].
const PROBATION: usize = 20;

/// How long to run, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChainOptions {
    /// The draws kept from each chain, after burn-in and thinning. The start is not one of them.
    pub num_samples: usize,
    /// The steps dropped at the beginning, during which step sizes are tuned.
    ///
    /// `None` means 1000 if the kernel has something to tune or no start is given, and else 0.
    pub burn_in: Option<usize>,
    /// The steps taken for each draw that is kept.
    pub thin: usize,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
    /// What to do when the model returns an error.
    pub on_error: OnError,
}

impl ChainOptions {
    /// `num_samples` draws for each chain, with no thinning and defaults for the rest.
    pub fn new(num_samples: usize) -> Self {
        Self { num_samples, burn_in: None, thin: 1, seed: None, on_error: OnError::Raise }
    }
}

/// Several chains, stepped together so that the model gets their candidates in one batch.
///
/// Each chain has its own random streams and tuning, so its draws depend on neither the number of
/// threads nor the number of chains.
pub struct MultiChainMCMC<'a, K> {
    problem: Problem<'a>,
    kernel: &'a K,
    chains: usize,
    options: ChainOptions,
    /// The name under which the caller knows `num_samples`.
    length_name: &'static str,
}

/// One chain.
pub struct SingleChainMCMC<'a, K>(MultiChainMCMC<'a, K>);

impl<'a, K: TransitionKernel> SingleChainMCMC<'a, K> {
    /// Checks the options, and that the kernel suits the problem.
    pub fn new(problem: &Problem<'a>, kernel: &'a K, options: ChainOptions) -> Result<Self> {
        MultiChainMCMC::new(problem, kernel, 1, options).map(Self)
    }

    /// Runs the chain from `start`. If it fails, the error holds the draws so far.
    pub fn run(&self, start: &Start, monitor: &dyn Monitor) -> Result<MCMCResult, Stopped> {
        self.0.run(start, monitor)
    }
}

impl<'a, K: TransitionKernel> MultiChainMCMC<'a, K> {
    /// Checks the options, and that the kernel suits the problem.
    pub fn new(
        problem: &Problem<'a>,
        kernel: &'a K,
        chains: usize,
        options: ChainOptions,
    ) -> Result<Self> {
        Self::with_length_name("num_samples", problem, kernel, chains, options)
    }

    pub(crate) fn with_length_name(
        length_name: &'static str,
        problem: &Problem<'a>,
        kernel: &'a K,
        chains: usize,
        options: ChainOptions,
    ) -> Result<Self> {
        for (name, count) in [(length_name, options.num_samples), ("thin", options.thin)] {
            if count == 0 {
                return Err(Error::invalid(name, "must be at least 1"));
            }
        }
        if !(1..=MAX_CHAINS).contains(&chains) {
            let reason = format!("must be from 1 to {MAX_CHAINS}, not {chains}");
            return Err(Error::invalid("chains", reason));
        }
        let problem = match problem.in_reference_coordinates() {
            _ if !kernel.uses_reference() => *problem,
            Some(pulled_back) => pulled_back,
            None => {
                return Err(Error::invalid(
                    "problem",
                    "has no prior for this kernel to move about: use an InferenceProblem, or pull the problem back through a map",
                ));
            }
        };
        Ok(Self { problem, kernel, chains, options, length_name })
    }

    /// Runs the chains from `start`. If they fail, the error holds the draws so far.
    pub fn run(&self, start: &Start, monitor: &dyn Monitor) -> Result<MCMCResult, Stopped> {
        let (dim, chains, options) = (self.problem.dim(), self.chains, &self.options);
        let unsettled = *start == Start::Drawn || self.kernel.needs_tuning(dim);
        let burn_in = options.burn_in.unwrap_or(if unsettled { DEFAULT_BURN_IN } else { 0 });
        let too_many = |name| Error::invalid(name, "is too large: the steps cannot be counted");
        let steps =
            options.num_samples.checked_mul(options.thin).ok_or_else(|| too_many("thin"))?;
        let recorder = Recorder::new(self.length_name, chains, options.num_samples, dim)?;
        let steps = steps.checked_add(burn_in).ok_or_else(|| too_many("burn_in"))?;
        let plan = Plan { dim, chains, steps, seed: seed_or_fresh(options.seed) };

        let mut target = Target::new(&self.problem, options.on_error, monitor);
        let mut run = Run {
            kernel: self.kernel,
            kernel_state: self.kernel.begin(&plan)?,
            states: start.states(&mut target, chains, plan.seed)?,
            target,
            recorder,
            plan,
        };
        let outcome = run.advance(burn_in, options.thin, *start == Start::ReferenceMean, monitor);
        let result = run.finish();
        match outcome {
            Ok(()) => Ok(result),
            Err(error) => Err(Stopped { error, partial: Some(Box::new(result)) }),
        }
    }
}

/// A run in progress.
struct Run<'a, K: TransitionKernel> {
    kernel: &'a K,
    kernel_state: K::State,
    states: States,
    target: Target<'a>,
    recorder: Recorder,
    plan: Plan,
}

impl<K: TransitionKernel> Run<'_, K> {
    fn advance(
        &mut self,
        burn_in: usize,
        thin: usize,
        mut on_probation: bool,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let total = self.plan.steps;
        let mut accepted = vec![false; self.plan.chains];
        let mut pacer = Pacer::new();
        let (mut done, mut next_kept, mut next_report) = (0, burn_in + thin, total.div_ceil(10));
        while done < total {
            if on_probation && done == PROBATION {
                on_probation = false;
                let stream = &mut start_stream(self.plan.seed, 0);
                redraw(&mut self.states, 0, &mut self.target, stream)?;
                self.recorder.clear();
                (done, next_kept) = (0, burn_in + thin);
            }
            if done == burn_in {
                self.recorder.clear();
            }
            let step = Step { adapt: done < burn_in, remaining: total - done };
            let (state, target) = (&mut self.kernel_state, &mut self.target);
            self.kernel.step(state, &mut self.states, target, step, &mut accepted)?;
            self.recorder.count(&accepted);
            on_probation &= !accepted[0];
            done += 1;
            if done == next_kept {
                self.recorder.keep(&self.states);
                next_kept = next_kept.saturating_add(thin);
            }
            if done == next_report {
                let acceptance_rate = Some(self.recorder.acceptance_rate());
                monitor.report(&Progress::Sampling { done, total, acceptance_rate });
                next_report = total.min(done.saturating_add(total.div_ceil(10)));
            }
            pacer.tick(monitor)?;
        }
        Ok(())
    }

    fn finish(self) -> MCMCResult {
        let problem = self.target.problem();
        let acceptance_rate = self.recorder.acceptance_rate();
        let unmoved_chains = self.recorder.moves.iter().filter(|&&moves| moves == 0).count();
        let (draws, potentials) = self.recorder.finish(problem.names());
        MCMCResult {
            draws,
            potentials,
            acceptance_rate,
            unmoved_chains,
            tally: self.target.tally().clone(),
            seed: self.plan.seed,
            weights: self.kernel.candidate_weights(&self.kernel_state),
            map_warnings: problem.map().map_or(Vec::new(), |map| map.warnings().to_vec()),
            diagnostics: Default::default(),
        }
    }
}

/// Checks the monitor after every slow step, but only now and then while steps take nanoseconds.
struct Pacer {
    stride: u32,
    countdown: u32,
    last_check: Instant,
}

impl Pacer {
    const MAX_STRIDE: u32 = 32;
    const QUICK: Duration = Duration::from_micros(100);

    fn new() -> Self {
        Self { stride: 1, countdown: 1, last_check: Instant::now() }
    }

    #[inline]
    fn tick(&mut self, monitor: &dyn Monitor) -> Result<()> {
        self.countdown -= 1;
        if self.countdown > 0 {
            return Ok(());
        }
        let now = Instant::now();
        let quick = now - self.last_check < Self::QUICK;
        self.stride = if quick { Self::MAX_STRIDE.min(2 * self.stride) } else { 1 };
        (self.countdown, self.last_check) = (self.stride, now);
        monitor.check()
    }
}
