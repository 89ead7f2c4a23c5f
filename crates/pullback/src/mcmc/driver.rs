//! Runs a kernel on a problem and keeps the draws.

use super::run::Run;
use super::{Callback, ChainOptions, MCMCResult, Plan, RunState, Start, Stopped, TransitionKernel};
use crate::estimate::{Draws, NAME_NUMBERS};
use crate::model::{Problem, Target};
use crate::run::{Error, Monitor, Result, check, check_room, numbers_in, seed_or_fresh};

const MAX_CHAINS: usize = 1 << 20;
const DEFAULT_BURN_IN: usize = 1000;

/// Several chains, stepped together so that the model gets their candidates in one batch.
///
/// Each chain has its own random streams and tuning, so its draws depend on neither the number of
/// threads nor the number of chains. Only a pooled proposal, a tempering ladder and the subspace
/// that DILI learns are shared.
pub struct MultiChainMCMC<'a, K> {
    pub(super) problem: Problem<'a>,
    pub(super) kernel: &'a K,
    pub(super) chains: usize,
    pub(super) options: ChainOptions,
    pub(super) callback: Option<(usize, &'a Callback<'a>)>,
    pub(super) keeps_points: bool,
    /// If the tails are to be probed at the end, the lag-1 correlation of the proposals.
    pub(crate) probes_after: Option<f64>,
    /// The name under which the caller knows `num_samples`.
    pub(super) length_name: &'static str,
}

/// One chain. It has the methods of a [`MultiChainMCMC`].
pub struct SingleChainMCMC<'a, K>(MultiChainMCMC<'a, K>);

impl<'a, K: TransitionKernel> SingleChainMCMC<'a, K> {
    /// Checks the options, and that the kernel suits the problem.
    pub fn new(problem: &Problem<'a>, kernel: &'a K, options: ChainOptions) -> Result<Self> {
        MultiChainMCMC::new(problem, kernel, 1, options).map(Self)
    }
}

impl<'a, K> std::ops::Deref for SingleChainMCMC<'a, K> {
    type Target = MultiChainMCMC<'a, K>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K> std::ops::DerefMut for SingleChainMCMC<'_, K> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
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
        options.check(length_name)?;
        check::within("chains", chains, 1..=MAX_CHAINS)?;
        let problem = posed_for(kernel, problem)?;
        kernel.check(&problem, problem.dim())?;
        Ok(Self {
            problem,
            kernel,
            chains,
            options,
            callback: None,
            keeps_points: true,
            probes_after: None,
            length_name,
        })
    }

    /// Has `callback` called after every `every` steps, burn-in included.
    pub fn set_callback(&mut self, every: usize, callback: &'a Callback<'a>) -> Result<()> {
        check::at_least_one("callback_every", every)?;
        self.callback = Some((every, callback));
        Ok(())
    }

    /// Has the quantity of interest kept in place of each point. It is then the result's draws, to
    /// which all estimates and diagnostics refer, and memory does not grow with dim × draws.
    pub fn keep_only_qoi(&mut self) -> Result<()> {
        if self.problem.qoi().is_none() {
            return Err(Error::invalid("problem", "has no qoi to keep"));
        }
        self.keeps_points = false;
        Ok(())
    }

    /// Runs the chains from `start`. If they fail, the error holds the draws so far.
    pub fn run(&self, start: &Start, monitor: &dyn Monitor) -> Result<MCMCResult, Stopped> {
        self.advance(&mut self.begin(start, monitor)?, None, self.options.num_samples, monitor)
    }

    /// Places the chains at `start`, for a run that [`advance`](Self::advance) takes in stages.
    pub fn begin(&self, start: &Start, monitor: &dyn Monitor) -> Result<RunState<K::State>> {
        self.check_room(false)?;
        self.place(self.plan(start)?, start, monitor)
    }

    /// Refuses a run whose chains and draws do not fit in memory, along with their diagnostics if
    /// `is_diagnosed`. Of a run that may stop early, only the chains are known beforehand.
    pub fn check_room(&self, is_diagnosed: bool) -> Result<()> {
        let (chains, plan) = (self.chains, self.plan(&Start::Drawn)?);
        let len = if self.options.may_stop_early() { 1 } else { self.options.num_samples };
        let width = if self.keeps_points { plan.dim } else { 1 };
        let diagnostics =
            if is_diagnosed { Draws::diagnostics_room(chains, len, width) } else { 0.0 };
        let draws = numbers_in(&[chains, len]) * (width as f64 + 1.0);
        check_room(self.length_name, self.checked_footprint(&plan)? + draws + diagnostics)
    }

    /// The numbers that the chains and their kernel hold, if there is room for them.
    pub(super) fn checked_footprint(&self, plan: &Plan) -> Result<f64> {
        let name = format!("the state of chains = {} at dim = {}", plan.chains, plan.dim);
        let own = plan.points(1) + 2.0 * NAME_NUMBERS * plan.dim as f64;
        // Even asking the kernel takes some room.
        check_room(&name, own)?;
        let gradients = if self.kernel.uses_gradient() { 2.0 } else { 1.0 };
        let all = own + gradients * self.kernel.footprint(plan);
        check_room(&format!("{name}, with this kernel,"), all).map(|()| all)
    }

    pub(super) fn plan(&self, start: &Start) -> Result<Plan> {
        let (dim, chains, options) = (self.problem.dim(), self.chains, &self.options);
        let unsettled = *start == Start::Drawn || self.kernel.needs_tuning(dim);
        let burn_in = options.burn_in.unwrap_or(if unsettled { DEFAULT_BURN_IN } else { 0 });
        let steps = options.count_steps(self.length_name, burn_in, options.num_samples)?;
        Ok(Plan { dim, chains, steps, burn_in, targets: 1, seed: seed_or_fresh(options.seed) })
    }

    pub(super) fn place(
        &self,
        plan: Plan,
        start: &Start,
        monitor: &dyn Monitor,
    ) -> Result<RunState<K::State>> {
        let kernel_state = self.kernel.begin(&plan)?;
        let mut target = self.target(monitor);
        let states = start.states(&mut target, plan.chains, plan.seed)?;
        Ok(RunState::new(plan, kernel_state, states, &target, *start == Start::ReferenceMean))
    }

    /// Takes `num_samples` more draws for each chain, after any burn-in that is left.
    ///
    /// The result holds the draws of `earlier`, which is what the last call returned, and then the
    /// new ones. Two stages give the same bits as one. The limits on evaluations and time count
    /// from the beginning of each stage.
    ///
    /// ```
    /// # use pullback::mcmc::{ChainOptions, MHKernel, MHProposal, MultiChainMCMC, Start};
    /// # use pullback::{SamplingProblem, Silent};
    /// # let log_density = |x: &[f64]| -0.5 * x[0] * x[0];
    /// # let problem = SamplingProblem::new(&log_density, 1)?;
    /// # let kernel = MHKernel::new(MHProposal::tuned());
    /// let sampler = MultiChainMCMC::new(&problem, &kernel, 4, ChainOptions::new(100))?;
    /// let mut state = sampler.begin(&Start::Drawn, &Silent)?;
    /// let first = sampler.advance(&mut state, None, 100, &Silent)?;
    /// let both = sampler.advance(&mut state, Some(&first), 50, &Silent)?;
    /// assert_eq!(both.xs().len(), 4 * 150);
    /// # Ok::<(), pullback::Error>(())
    /// ```
    pub fn advance(
        &self,
        state: &mut RunState<K::State>,
        earlier: Option<&MCMCResult>,
        num_samples: usize,
        monitor: &dyn Monitor,
    ) -> Result<MCMCResult, Stopped> {
        ChainOptions { num_samples, ..self.options }.check(self.length_name)?;
        if (state.plan.dim, state.plan.chains) != (self.problem.dim(), self.chains) {
            return Err(Error::invalid("state", "belongs to another sampler").into());
        }
        Run::new(self, state, earlier, num_samples, monitor)?.complete()
    }

    pub(super) fn target<'m>(&self, monitor: &'m dyn Monitor) -> Target<'m>
    where
        'a: 'm,
    {
        Target::new(&self.problem, self.options.on_error, monitor)
            .with_gradients(self.kernel.uses_gradient())
    }
}

/// `problem` in the coordinates that `kernel` moves in.
pub(crate) fn posed_for<'a>(
    kernel: &impl TransitionKernel,
    problem: &Problem<'a>,
) -> Result<Problem<'a>> {
    match problem.in_reference_coordinates() {
        _ if !kernel.uses_reference() => Ok(*problem),
        Some(pulled_back) => Ok(pulled_back),
        None => Err(Error::invalid(
            "problem",
            "has no prior for this kernel to move about: use an InferenceProblem, or pull the problem back through a map",
        )),
    }
}
