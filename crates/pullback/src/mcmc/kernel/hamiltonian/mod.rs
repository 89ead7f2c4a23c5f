//! Hamiltonian Monte Carlo, with a fixed number of steps or the no-U-turn rule.

mod metric;
mod trajectory;

use pulp::{Simd, WithSimd};
use serde::{Deserialize, Serialize};

use self::metric::{Metric, Windows};
use self::trajectory::{Outcome, Trajectory};
use super::{Plan, Step, TransitionKernel};
use crate::math::dispatch::arch;
use crate::mcmc::tuning::{self, StepSize};
use crate::mcmc::{Feedback, KernelInfo, KernelReport};
use crate::model::{States, Target};
use crate::run::{Purpose, Result, check};

const MAX_DEPTH: usize = 20;
/// A trajectory that is cut short costs only efficiency, so a few are not worth a warning.
const HARMLESS_CAPPED_SHARE: f64 = 0.01;

/// Follows Hamilton's equations by leapfrog steps, for [`HMCKernel`] or [`NUTSKernel`].
///
/// Unless a step size is given, burn-in tunes it and a diagonal metric. For a dense metric, pull
/// the problem back through a Gaussian.
#[derive(Debug, Clone)]
pub struct Hamiltonian<const NO_U_TURN: bool> {
    step_size: StepSize,
    /// The number of leapfrog steps, or the most doublings.
    length: usize,
    target_acceptance: f64,
}

/// Takes a fixed number of leapfrog steps, and accepts their end by the Metropolis rule (Duane et
/// al. 1987; Neal 2011). A tuned step size is multiplied by a uniform draw from (1/2, 1), so that
/// no trajectory keeps returning to its start.
pub type HMCKernel = Hamiltonian<false>;

/// Doubles a trajectory until it turns back, and draws from all of its points (Hoffman and Gelman
/// 2014; Betancourt 2017). Chains that are still going share each batch of evaluations.
pub type NUTSKernel = Hamiltonian<true>;

/// What an [`HMCKernel`] or [`NUTSKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HamiltonianState {
    particles: Vec<Particle>,
    windows: Windows,
    /// The newest point of each unfinished trajectory.
    candidates: States,
    /// For each chain, the point drawn from its newest subtree.
    picks: States,
    active: Vec<usize>,
    /// Totals over the trajectories after burn-in.
    trajectories: u64,
    acceptance: f64,
    divergences: u64,
    capped: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Particle {
    tuning: Vec<f64>,
    metric: Metric,
    trajectory: Trajectory,
}

impl HMCKernel {
    /// The kernel that takes `num_steps` leapfrog steps.
    pub fn new(num_steps: usize) -> Result<Self> {
        Ok(Self::of_length(check::within("num_steps", num_steps, 1..=1 << MAX_DEPTH)?))
    }
}

impl NUTSKernel {
    /// The kernel that doubles a trajectory at most 10 times.
    pub fn new() -> Self {
        Self::of_length(10)
    }

    /// Doubles a trajectory at most `max_depth` times.
    pub fn with_max_depth(self, max_depth: usize) -> Result<Self> {
        Ok(Self { length: check::within("max_depth", max_depth, 1..=MAX_DEPTH)?, ..self })
    }
}

impl Default for NUTSKernel {
    fn default() -> Self {
        Self::new()
    }
}

impl<const NO_U_TURN: bool> Hamiltonian<NO_U_TURN> {
    const NAME: &str = if NO_U_TURN { "NUTS" } else { "HMC" };

    fn of_length(length: usize) -> Self {
        Self { step_size: StepSize(None), length, target_acceptance: 0.8 }
    }

    /// Fixes the step size, and the metric as the identity.
    pub fn with_step_size(self, step_size: f64) -> Result<Self> {
        Ok(Self { step_size: StepSize(Some(check::positive("step_size", step_size)?)), ..self })
    }

    /// Tunes the step size towards this mean acceptance probability, in place of 0.8.
    pub fn with_target_acceptance(self, rate: f64) -> Result<Self> {
        Ok(Self { target_acceptance: check::between_0_and_1("target_acceptance", rate)?, ..self })
    }

    fn adapt(&self, state: &mut HamiltonianState, chains: &States) {
        let ends_window = state.windows.count_step();
        for (chain, Particle { tuning, metric, trajectory }) in
            state.particles.iter_mut().enumerate()
        {
            // At zero density, as on a coarse level, a step of any size fails.
            if !chains.densities()[chain].is_positive() {
                continue;
            }
            self.step_size.adapt(
                tuning,
                Feedback::new(trajectory.acceptance(), 0.0),
                self.target_acceptance,
            );
            metric.observe(chains.site(chain));
            if let Some(shrinkage) = ends_window.then(|| metric.refresh()).flatten() {
                // Too long a step is mended by short trajectories, and too short a one by long ones.
                let step = tuning::step(tuning);
                tuning::restart(tuning, (step * shrinkage).min(step.max(1.0)), 1.0);
            }
        }
    }
}

/// Takes leapfrog steps until every trajectory has ended, with the best instruction set.
struct Integration<'s, 't, const NO_U_TURN: bool> {
    state: &'s mut HamiltonianState,
    chains: &'s mut States,
    target: &'s mut Target<'t>,
    /// The number of leapfrog steps, or the most doublings.
    length: usize,
}

impl<const NO_U_TURN: bool> WithSimd for Integration<'_, '_, NO_U_TURN> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Result<()> {
        let Self { state, chains, target, length } = self;
        let HamiltonianState { particles, candidates, picks, active, .. } = state;
        let dim = chains.dim();
        while !active.is_empty() {
            let room = candidates.reset_for(active)?;
            for (index, &chain) in active.iter().enumerate() {
                let Particle { metric, trajectory, .. } = &mut particles[chain];
                trajectory.drift(metric.variances(), &mut room[index * dim..][..dim]);
            }
            target.evaluate(candidates)?;
            target.check_monitor()?;
            let mut kept = 0;
            for index in 0..active.len() {
                let chain = active[index];
                let Particle { metric, trajectory, .. } = &mut particles[chain];
                let log_weight = trajectory.kick(metric.variances(), candidates.site(index));
                let moves = if NO_U_TURN {
                    trajectory.grow_tree(log_weight, length)
                } else {
                    trajectory.grow_line(log_weight, length)
                };
                if moves.picks_newest {
                    picks.replace(chain, candidates, index);
                }
                if moves.goes_to_pick {
                    chains.replace(chain, picks, chain);
                }
                active[kept] = chain;
                kept += usize::from(trajectory.outcome.is_none());
            }
            active.truncate(kept);
        }
        Ok(())
    }
}

impl<const NO_U_TURN: bool> TransitionKernel for Hamiltonian<NO_U_TURN> {
    type State = HamiltonianState;

    fn footprint(&self, plan: &Plan) -> f64 {
        // A tree saves two phases for each doubling.
        plan.points(4 + if NO_U_TURN { self.length } else { 0 })
    }

    fn begin(&self, plan: &Plan) -> Result<HamiltonianState> {
        let particle = |stream| {
            Ok(Particle {
                tuning: self.step_size.begin((plan.dim as f64).powf(-0.25)),
                metric: Metric::new(plan.dim)?,
                trajectory: Trajectory::new(plan.dim, stream)?,
            })
        };
        let streams = plan.streams(Purpose::Proposal);
        Ok(HamiltonianState {
            particles: streams.into_iter().map(particle).collect::<Result<_>>()?,
            windows: Windows::new(plan.burn_in),
            candidates: States::new(plan.dim),
            picks: States::new(plan.dim),
            active: Vec::new(),
            trajectories: 0,
            acceptance: 0.0,
            divergences: 0,
            capped: 0,
        })
    }

    fn step(
        &self,
        state: &mut HamiltonianState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        let is_tuned = self.step_size.0.is_none();
        if state.picks.is_empty() {
            state.picks = chains.clone();
            for (chain, particle) in state.particles.iter_mut().enumerate() {
                if is_tuned && step.adapt {
                    particle.metric.guess(chains.gradient(chain));
                }
            }
        }
        for (chain, Particle { tuning, metric, trajectory }) in
            state.particles.iter_mut().enumerate()
        {
            let (step_size, jitters) = (self.step_size.get(tuning), is_tuned && !NO_U_TURN);
            trajectory.launch(chains.site(chain), metric, step_size, jitters);
        }
        state.active.clear();
        state.active.extend(0..chains.len());
        let is_learning = NO_U_TURN && is_tuned && step.adapt;
        let length =
            if is_learning { self.length.min(state.windows.max_depth()) } else { self.length };
        arch().dispatch(Integration::<NO_U_TURN> { state, chains, target, length })?;
        for (accepted, Particle { trajectory, .. }) in accepted.iter_mut().zip(&state.particles) {
            *accepted = trajectory.has_moved;
            if !step.adapt {
                state.trajectories += 1;
                state.acceptance += trajectory.acceptance();
                state.divergences += u64::from(trajectory.outcome == Some(Outcome::Diverged));
                state.capped += u64::from(trajectory.outcome == Some(Outcome::Capped));
            }
        }
        if is_tuned && step.adapt {
            self.adapt(state, chains);
        }
        Ok(())
    }

    fn uses_gradient(&self) -> bool {
        true
    }

    fn is_reversible(&self) -> bool {
        true
    }

    fn needs_tuning(&self, _: usize) -> bool {
        self.step_size.0.is_none()
    }

    fn report(&self, state: &HamiltonianState, report: &mut KernelReport) {
        let &HamiltonianState { trajectories, divergences, capped, .. } = state;
        report.parts.push(KernelInfo {
            name: Self::NAME.into(),
            acceptance_rate: state.acceptance / trajectories as f64,
            step_sizes: state.particles.iter().map(|own| self.step_size.get(&own.tuning)).collect(),
            divergences,
        });
        if divergences > 0 {
            report.doubts.push(format!(
                "{divergences} of {trajectories} trajectories diverged, so a narrow part of the target may have been missed: raise target_acceptance, or reparametrise"
            ));
        }
        if capped as f64 > HARMLESS_CAPPED_SHARE * trajectories as f64 {
            report.warnings.push(format!(
                "{capped} of {trajectories} trajectories were cut short by max_depth = {}: check the gradient, raise max_depth, or pull the problem back through a map",
                self.length
            ));
        }
    }
}
