//! Non-reversible parallel tempering.

mod evidence;
mod schedule;

use serde::{Deserialize, Serialize};

use self::evidence::SteppingStones;
use self::schedule::Schedule;
use super::proposer::{acceptance, accepts};
use super::{Kernel, Plan, Step, TransitionKernel};
use crate::mcmc::{KernelReport, Ladder};
use crate::model::{Problem, States, Target};
use crate::run::{Error, Purpose, Result, Stream, fill_normal};

const MAX_TEMPERATURES: usize = 4096;
/// With fewer, the shares of separated modes and the evidence are not to be trusted.
const MIN_ROUND_TRIPS: u64 = 20;

/// Runs a kernel on base × likelihood^β for a ladder of β, and lets neighbours swap their states
/// with probability min(1, exp((βⱼ − βᵢ)(ℓᵢ − ℓⱼ))). The draws are those at β = 1.
///
/// Even and odd pairs take turns, so that states sweep up and down the ladder and do not diffuse
/// (Syed, Bouchard-Côté, Deligiannidis and Doucet 2022). At β = 0 each step is a fresh draw from the
/// base: the prior, or on a pullback the map. The evidence then comes from stepping stones (Xie et
/// al. 2011). Each of the driver's chains has its own states at all temperatures, which go to the
/// model in one batch.
#[derive(Debug, Clone)]
pub struct ParallelTempering<K = Kernel> {
    kernel: K,
    betas: Vec<f64>,
    is_adaptive: bool,
}

/// What a [`ParallelTempering`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TemperingState<S> {
    kernel: S,
    schedule: Schedule,
    stones: SteppingStones,
    streams: Vec<Stream>,
    /// For each chain, its state at each β above 0.
    rungs: States,
    /// For each chain, its draw at β = 0.
    draws: States,
    /// Room for two states while they swap.
    spare: States,
    /// For each state in `rungs`, whether it has been at the hot end since it was last at β = 1.
    rising: Vec<bool>,
    moved: Vec<bool>,
    round_trips: u64,
    steps: usize,
}

impl<K> ParallelTempering<K> {
    /// A ladder of `temperatures` from β = 0 to 1. Burn-in spaces it so that all swaps are equally
    /// likely.
    pub fn new(kernel: K, temperatures: usize) -> Result<Self> {
        check_size("temperatures", temperatures)?;
        let power = |at: usize| (at as f64 / (temperatures - 1) as f64).powi(4);
        Ok(Self { kernel, betas: (0..temperatures).map(power).collect(), is_adaptive: true })
    }

    /// The fixed ladder `betas`, which must rise to 1. Unless it begins at 0 there is no evidence.
    pub fn with_betas(kernel: K, betas: Vec<f64>) -> Result<Self> {
        check_size("betas", betas.len())?;
        if betas[0] >= 0.0 && betas.is_sorted_by(|a, b| a < b) && betas.last() == Some(&1.0) {
            return Ok(Self { kernel, betas, is_adaptive: false });
        }
        Err(Error::invalid("betas", format!("must rise from 0 or more to 1, not {betas:?}")))
    }

    /// The number of temperatures that draw from the base: 0 or 1.
    fn base_count(&self) -> usize {
        usize::from(self.betas[0] == 0.0)
    }

    fn rung_count(&self) -> usize {
        self.betas.len() - self.base_count()
    }
}

fn check_size(name: &str, count: usize) -> Result<()> {
    if (2..=MAX_TEMPERATURES).contains(&count) {
        return Ok(());
    }
    let reason = format!("must give from 2 to {MAX_TEMPERATURES} temperatures, not {count}");
    Err(Error::invalid(name, reason))
}

impl<K: TransitionKernel> ParallelTempering<K> {
    /// Moves the state at every temperature.
    fn explore(
        &self,
        state: &mut TemperingState<K::State>,
        chains: &States,
        target: &mut Target,
        step: Step,
    ) -> Result<()> {
        let (dim, count, rungs) = (chains.dim(), chains.len(), self.rung_count());
        target.tempered(&state.schedule.betas()[self.base_count()..], |target| {
            if state.rungs.is_empty() {
                for (at, start) in state.rungs.reset(count * rungs)?.chunks_mut(dim).enumerate() {
                    start.copy_from_slice(chains.position(at / rungs));
                }
                target.evaluate(&mut state.rungs)?;
                state.spare = state.rungs.clone();
            }
            self.kernel.step(&mut state.kernel, &mut state.rungs, target, step, &mut state.moved)
        })?;
        if self.base_count() == 1 {
            for (draw, stream) in state.draws.reset(count)?.chunks_mut(dim).zip(&mut state.streams)
            {
                fill_normal(stream, draw);
            }
            target.tempered(&[1.0], |target| target.evaluate_draws(&mut state.draws))?;
        }
        Ok(())
    }

    /// Offers swaps to every other pair of one chain's temperatures, and keeps count for all pairs.
    fn communicate(&self, state: &mut TemperingState<K::State>, chain: usize, step: Step) {
        let first = chain * self.rung_count();
        let rung = |level: usize| level.checked_sub(self.base_count()).map(|own| first + own);
        let log_likelihood = |state: &TemperingState<K::State>, level| match rung(level) {
            Some(at) => state.rungs.untempered_log_likelihood(at),
            None => state.draws.untempered_log_likelihood(chain),
        };
        let log_ratio = |state: &TemperingState<K::State>, pair| {
            state.schedule.gap(pair)
                * (log_likelihood(state, pair) - log_likelihood(state, pair + 1))
        };
        for pair in 0..self.betas.len() - 1 {
            let lower = log_likelihood(state, pair);
            // No spacing helps a draw of zero likelihood, so the ladder does not learn from it.
            if lower.is_finite() || !step.adapt {
                state.schedule.observe(pair, acceptance(log_ratio(state, pair)));
            }
            if !step.adapt {
                state.stones.add(chain, pair, state.schedule.gap(pair) * lower);
            }
        }
        for pair in (state.steps % 2..self.betas.len() - 1).step_by(2) {
            let upper = first + pair + 1 - self.base_count();
            if !accepts(log_ratio(state, pair), &mut state.streams[chain]) {
                continue;
            }
            if let Some(lower) = rung(pair) {
                [lower, upper].into_iter().for_each(|at| state.spare.replace(at, &state.rungs, at));
                state.rungs.replace(lower, &state.spare, upper);
                state.rungs.replace(upper, &state.spare, lower);
                state.rungs.temper(lower, state.schedule.betas()[pair]);
                state.rising.swap(lower, upper);
            } else {
                state.rungs.replace(upper, &state.draws, chain);
                state.rising[upper] = true;
            }
            state.rungs.temper(upper, state.schedule.betas()[pair + 1]);
            state.moved[upper] = true;
        }
        state.rising[first] |= self.base_count() == 0;
        let arrived = std::mem::take(&mut state.rising[first + self.rung_count() - 1]);
        state.round_trips += u64::from(arrived && !step.adapt);
    }
}

impl<K: TransitionKernel> TransitionKernel for ParallelTempering<K> {
    type State = TemperingState<K::State>;

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        if self.base_count() == 1 && !problem.has_proper_base() {
            return Err(Error::invalid(
                "problem",
                "has no prior to draw from at beta = 0: use an InferenceProblem, pull the problem back through a map, or give betas that begin above 0",
            ));
        }
        self.kernel.check(problem, dim)
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        let (targets, chains) = (self.rung_count(), plan.chains * self.rung_count());
        plan.points(targets + 3) + self.kernel.footprint(&Plan { chains, targets, ..*plan })
    }

    fn begin(&self, plan: &Plan) -> Result<Self::State> {
        let (targets, chains) = (self.rung_count(), plan.chains * self.rung_count());
        Ok(TemperingState {
            kernel: self.kernel.begin(&Plan { chains, targets, ..plan.nested(0) })?,
            schedule: Schedule::new(self.betas.clone(), self.is_adaptive, plan.burn_in),
            stones: SteppingStones::new(self.betas.len() - 1, plan.chains),
            streams: plan.streams(Purpose::Acceptance),
            rungs: States::new(plan.dim),
            draws: States::new(plan.dim),
            spare: States::new(plan.dim),
            rising: vec![false; chains],
            moved: vec![false; chains],
            round_trips: 0,
            steps: 0,
        })
    }

    fn step(
        &self,
        state: &mut Self::State,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        if target.is_nested() {
            return Err(Error::invalid("ParallelTempering", "cannot be inside another kernel"));
        }
        self.explore(state, chains, target, step)?;
        for (chain, accepted) in accepted.iter_mut().enumerate() {
            self.communicate(state, chain, step);
            let coldest = (chain + 1) * self.rung_count() - 1;
            chains.replace(chain, &state.rungs, coldest);
            *accepted = state.moved[coldest];
        }
        state.steps += 1;
        if !step.adapt {
            state.stones.end_step();
        } else if state.schedule.end_step(state.steps) {
            let betas = state.schedule.betas()[self.base_count()..].iter().cycle();
            (0..state.rungs.len()).zip(betas).for_each(|(at, &beta)| state.rungs.temper(at, beta));
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        self.kernel.uses_reference()
    }

    fn uses_gradient(&self) -> bool {
        self.kernel.uses_gradient()
    }

    /// The hot states, which all begin where the cold one does, always need a burn-in.
    fn needs_tuning(&self, _: usize) -> bool {
        true
    }

    fn report(&self, state: &Self::State, report: &mut KernelReport) {
        self.kernel.report(&state.kernel, report);
        let (betas, round_trips) = (state.schedule.betas().to_vec(), state.round_trips);
        report.ladder = Some(Ladder { betas, swap_rates: state.schedule.rates(), round_trips });
        report.evidence = state.stones.estimate().filter(|_| self.base_count() == 1);
        if round_trips < MIN_ROUND_TRIPS {
            report.doubts.push(format!(
                "only {round_trips} states went from the hottest temperature to the coldest, so modes may be missed or misweighted: run longer, or add temperatures"
            ));
        }
    }
}
