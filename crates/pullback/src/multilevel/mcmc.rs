//! Multilevel and multi-index Markov chain Monte Carlo.

use std::sync::Arc;

use super::chains::{Chains, Member, Stepper};
use super::coupling::Coupling;
use super::driver::{Driver, Memory, check_draws};
use super::hierarchy::label;
use super::level::{Level, LevelTarget};
use super::options::for_each_level;
use super::record::Record;
use super::restriction::Restriction;
use super::settling::SettlingChains;
use super::{Goal, Hierarchy, MultilevelOptions, MultilevelResult};
use crate::estimate::numbered;
use crate::mcmc::{MHKernel, Plan, Start, Stopped, TransitionKernel, posed_for};
use crate::model::{Problem, States};
use crate::run::{Error, Monitor, Result, check, check_room, seed_or_fresh};

const DEFAULT_CHAINS: usize = 4;
const MAX_CHAINS: usize = 1 << 16;
/// Subchains pay only if the coarsest level's autocorrelation time is longer than this.
const SLOW: f64 = 12.0;
/// In this many such times, coupled subchains mostly meet.
const TIMES_A_SUBCHAIN: f64 = 1.5;
const LONGEST_SUBCHAIN: f64 = 5000.0;

/// The posterior mean of a quantity of interest on the finest level, as a telescoping sum.
///
/// Each term has a chain for each of its corners, which is exact for its own level. They are coupled
/// by shared or maximally coupled candidates and one shared uniform (Madrigal-Cianci, Nobile and
/// Tempone 2023), so their difference is small, and no setting can bias the sum.
///
/// If the kernel mixes slowly, a candidate is the end of a subchain on the coarsest level, taken by
/// delayed acceptance. Each fine evaluation then makes a nearly independent draw. A kernel with a
/// [`HeavyTailedProposal`](crate::mcmc::HeavyTailedProposal) from a coarse map does so directly.
pub struct MultilevelMCMC<'a> {
    pub(super) hierarchy: &'a Hierarchy<'a, Problem<'a>>,
    pub(super) kernels: Vec<MHKernel>,
    pub(super) options: MultilevelOptions,
}

/// The same estimator, on a hierarchy with several axes.
pub type MultiIndexMCMC<'a> = MultilevelMCMC<'a>;

impl<'a> MultilevelMCMC<'a> {
    /// Checks the levels, the options and the `kernels`: one for all terms, or one for each. A term
    /// moves the parameters of its finest level. Without quantities of interest, they are estimated.
    pub fn new(
        hierarchy: &'a Hierarchy<'a, Problem<'a>>,
        kernels: &[MHKernel],
        options: MultilevelOptions,
    ) -> Result<Self> {
        let problems = hierarchy.entries();
        hierarchy.check_sizes(Problem::dim)?;
        options.check(problems.len())?;
        check::within("chains", options.chains.unwrap_or(1), 1..=MAX_CHAINS)?;
        let has_qoi = problems[0].qoi().is_some();
        let is_odd = |other: &Problem| {
            other.qoi().is_some() != has_qoi || !has_qoi && other.dim() != problems[0].dim()
        };
        if let Some(odd) = problems.iter().position(is_odd) {
            let lacking = label(&hierarchy.indices()[if has_qoi { odd } else { 0 }]);
            return Err(Error::invalid(
                "qoi",
                format!(
                    "is missing on level {lacking}: every level needs one, unless none has one and all have the same parameters"
                ),
            ));
        }
        let kernels = for_each_level("kernel", kernels, problems.len())?;
        for (level, kernel) in kernels.iter().enumerate() {
            if !kernel.is_reversible() {
                return Err(Error::invalid("kernel", "must adapt during burn-in only"));
            }
            for other in hierarchy.corners(level).iter().map(|corner| corner.level).chain([0]) {
                kernel.check(&posed_for(kernel, &problems[other])?, problems[level].dim())?;
            }
        }
        Ok(Self { hierarchy, kernels, options })
    }

    /// Draws until the goal is met. If it fails, the error holds the estimate so far.
    ///
    /// `x0` has the parameters of any one level. The coarsest chains start there, or else at draws
    /// from their prior, and the others start where those are after burn-in.
    pub fn run(
        &self,
        x0: Option<&[f64]>,
        goal: &Goal,
        monitor: &dyn Monitor,
    ) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        self.run_with(x0, goal, None, monitor)
    }

    pub(super) fn run_with(
        &self,
        x0: Option<&[f64]>,
        goal: &Goal,
        memory: Option<&Memory>,
        monitor: &dyn Monitor,
    ) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        let (problems, seed) = (self.hierarchy.entries(), seed_or_fresh(self.options.seed));
        goal.check(problems.len())?;
        if let Some(x0) = x0.filter(|x0| problems.iter().all(|problem| problem.dim() != x0.len())) {
            let sizes: Vec<usize> = problems.iter().map(Problem::dim).collect();
            let reason = format!("has {} coordinates, but the levels have {sizes:?}", x0.len());
            return Err(Error::invalid("x0", reason).into());
        }
        self.check_room(goal)?;
        let mut sources = vec![self.begin(0, None, (x0, seed), monitor)?];
        sources[0].settle(monitor)?;
        for level in 1..problems.len() {
            sources.push(self.begin(level, Some(&sources[0]), (x0, seed), monitor)?);
        }
        let is_concurrent = |problem: &Problem| {
            problem.model().is_concurrent() && problem.qoi().is_none_or(|qoi| qoi.is_concurrent())
        };
        let by_number = || numbered("x", problems[0].dim());
        let driver = Driver {
            sources,
            indices: self.hierarchy.indices(),
            names: problems[0]
                .qoi()
                .is_none()
                .then(|| problems[0].names().map_or_else(by_number, <[_]>::to_vec)),
            options: &self.options,
            seed,
            is_concurrent: problems.iter().all(is_concurrent),
            memory,
            monitor,
        };
        driver.run(goal)
    }

    /// Refuses, before burn-in, chains or a number of draws that cannot fit in memory.
    fn check_room(&self, goal: &Goal) -> Result<()> {
        let (problems, chains) =
            (self.hierarchy.entries(), self.options.chains.unwrap_or(DEFAULT_CHAINS));
        let corners = |level: usize| self.hierarchy.corners(level).len();
        let footprint = |(level, problem): (usize, &Problem)| {
            let plan =
                Plan { dim: problem.dim(), chains, steps: 0, burn_in: 0, targets: 1, seed: 0 };
            plan.points(4 * (corners(level) + 1)) + self.kernels[level].proposer.footprint(&plan)
        };
        check_room("chains, at this dimension,", problems.iter().enumerate().map(footprint).sum())?;
        let Goal::NumSamples(lens) = goal else { return Ok(()) };
        let lens = for_each_level("num_samples", lens, problems.len())?;
        // The width of a quantity of interest shows only later.
        let width = if problems[0].qoi().is_some() { 1 } else { problems[0].dim() };
        let counts = lens.iter().map(|&len| len as f64 * chains as f64);
        let numbers =
            counts.clone().enumerate().map(|(at, count)| count * (corners(at) * width) as f64);
        check_draws(numbers.sum(), counts.fold(0.0, f64::max))
    }

    /// The term of `level`, with its chains at their starts.
    fn begin(
        &self,
        level: usize,
        coarsest: Option<&SettlingChains>,
        (x0, seed): (Option<&[f64]>, u64),
        monitor: &dyn Monitor,
    ) -> Result<SettlingChains<'a>> {
        let (problems, corners, options) =
            (self.hierarchy.entries(), self.hierarchy.corners(level), &self.options);
        let (kernel, dim) = (&self.kernels[level], problems[level].dim());
        let (proposer, chains) = (&kernel.proposer, options.chains.unwrap_or(DEFAULT_CHAINS));
        let plan = Plan { dim, chains, steps: 0, burn_in: 0, targets: 1, seed }.nested(level);

        // A walk has no prior to draw the extra parameters from, so its subchains would lose them.
        let is_walk = proposer.features.is_random_walk && dim > problems[0].dim();
        let subchain = match coarsest.and_then(|coarsest| coarsest.time) {
            None => 0,
            Some(time)
                if time.is_finite()
                    && time > SLOW
                    && !is_walk
                    && !proposer.proposal.ignores_state() =>
            {
                options.subchain.unwrap_or((TIMES_A_SUBCHAIN * time).min(LONGEST_SUBCHAIN) as usize)
            }
            Some(_) => options.subchain.unwrap_or(0),
        };
        let seen = |place: usize| {
            let problem = posed_for(kernel, &problems[place])?;
            let restriction = self.hierarchy.restriction(dim, problem.dim(), place)?;
            let restriction = restriction
                .map(|rule| if problem.map().is_some() { rule.whitened() } else { rule });
            Ok(Level {
                place,
                problem,
                is_flat: is_walk && subchain == 0 && restriction.is_some(),
                restriction,
            })
        };
        let levels = corners
            .iter()
            .map(|corner| corner.level)
            .chain([0])
            .map(seen)
            .collect::<Result<Vec<_>>>()?;

        let mut coupling = Coupling::new(proposer, &plan)?;
        let is_alike = |other: &&Chains| {
            other.levels[0].problem.map().is_some() == levels[0].problem.map().is_some()
        };
        let coarsest = coarsest.map(|coarsest| &coarsest.chains).filter(is_alike);
        if let Some(coarsest) = coarsest.filter(|_| dim == problems[0].dim())
            && Arc::ptr_eq(&coarsest.coupling.proposer.proposal, &proposer.proposal)
        {
            coupling.state.inherit(&coarsest.coupling.state);
        }
        let record = Record {
            subchain,
            ..Record::new(corners, Some(chains), problems.len(), options.costs.is_none())
        };
        let maps = problems[level].map().map_or(&[][..], |map| map.warnings());
        let mut doubts = [maps, &proposer.proposal.warnings()].concat();
        doubts.dedup();
        let doubts = doubts.iter().map(|doubt| format!("goes through a map in doubt: {doubt}"));
        let record = Record { doubts: doubts.collect(), ..record };
        let mut chains = Chains::new(levels, options.on_error, coupling, record);
        // The coarsest chains know nothing of parameters that only x0 has.
        let prefers_x0 = dim > problems[0].dim() && x0.is_some_and(|x0| x0.len() >= dim);
        let ends = coarsest.filter(|_| !prefers_x0).map(|coarsest| &coarsest.members[0].chains);
        chains.with_stepper(monitor, |stepper| self.place(stepper, ends, x0, &plan))?;
        let burn_in = options.burn_in.as_ref().map(|steps| steps[level % steps.len()]);
        Ok(SettlingChains {
            chains,
            burn_in,
            may_go_direct: options.subchain.is_none(),
            time: None,
        })
    }

    /// Starts all corners together if it can: at the `ends` of the coarsest chains, or else where
    /// the first corner starts. A corner that has zero density there starts on its own.
    fn place(
        &self,
        stepper: &mut Stepper,
        ends: Option<&States>,
        x0: Option<&[f64]>,
        plan: &Plan,
    ) -> Result<()> {
        let [targets @ .., guide] = &mut *stepper.targets else { return Ok(()) };
        let mut shared = ends.map(|ends| lifted(ends, guide.level, plan)).transpose()?;
        for (target, series) in targets.iter_mut().zip(&mut stepper.record.series) {
            let mut chains = shared.clone().unwrap_or_default();
            if shared.is_some() {
                target.evaluate(&mut chains)?;
            }
            if shared.is_none() || !chains.densities().iter().all(|one| one.is_positive()) {
                chains = self.own_start(target, x0, plan)?;
            }
            if stepper.members.is_empty() {
                let mut first = States::new(plan.dim);
                first.reset(plan.chains)?.copy_from_slice(chains.positions());
                shared = Some(first);
            }
            let mut member = Member::new(chains, target);
            // One value shows the length of the quantity before any long work.
            member.look(1, series, target)?;
            stepper.members.push(member);
        }
        Ok(())
    }

    /// Chains at `x0` if that has enough coordinates, and else at the level's own draws.
    fn own_start(
        &self,
        target: &mut LevelTarget,
        x0: Option<&[f64]>,
        plan: &Plan,
    ) -> Result<States> {
        let (level, dim) = (target.level, target.level.problem.dim());
        let mut start = Start::Drawn;
        if let Some(x0) = x0.filter(|x0| x0.len() >= dim) {
            let mut own = x0[..dim].to_vec();
            let restriction = self.hierarchy.restriction(x0.len(), dim, level.place)?;
            restriction.iter().for_each(|rule: &Restriction| rule.apply(x0, &mut own));
            start = Start::At(vec![own]);
        }
        let name = label(&self.hierarchy.indices()[level.place]);
        let own =
            start.states(&mut target.target, plan.chains, plan.seed).map_err(
                |error| match error {
                    Error::Failed(reason) => Error::Failed(format!("on level {name}, {reason}")),
                    Error::InvalidArgument { name: argument, reason } if argument == "x0" => {
                        Error::invalid(argument, format!("{reason} on level {name}"))
                    }
                    error => error,
                },
            )?;
        if level.restriction.is_none() {
            return Ok(own);
        }
        let mut chains = lifted(&own, level, plan)?;
        target.evaluate(&mut chains)?;
        Ok(chains)
    }
}

/// Positions of the term, not yet evaluated, at which `level` has the states `own`.
fn lifted(own: &States, level: &Level, plan: &Plan) -> Result<States> {
    let mut states = States::new(plan.dim);
    for (at, position) in states.reset(plan.chains)?.chunks_exact_mut(plan.dim).enumerate() {
        level.lift(own.position(at), position);
    }
    Ok(states)
}
