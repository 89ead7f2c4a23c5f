//! One step of delayed acceptance, down through the levels and up again.

use serde::{Deserialize, Serialize};

use super::learning::ErrorModel;
use crate::mcmc::{Attempts, Kernel, KernelState, Plan, Step, TransitionKernel, accepts};
use crate::model::{States, Target};
use crate::run::{Purpose, Result, Stream};

/// A coarse level, with the decisions that the next level takes on its subchains.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Rung {
    /// Where the chains are, evaluated at this level.
    pub chains: States,
    /// This level's chains and those of each coarser one, as they were when the subchain began.
    saved: Vec<States>,
    /// The chains whose subchain has moved, and its ends evaluated at the next level.
    active: Vec<usize>,
    candidates: States,
    decisions: Vec<Stream>,
    /// Those of subchains that moved.
    pub attempts: Attempts,
    moved: Vec<bool>,
}

impl Rung {
    pub fn new(level: usize, plan: &Plan) -> Self {
        let empty = States::new(plan.dim);
        Self {
            chains: empty.clone(),
            saved: vec![empty.clone(); level + 1],
            active: Vec::new(),
            candidates: empty,
            decisions: plan.streams(Purpose::Acceptance),
            attempts: Attempts::default(),
            moved: vec![false; plan.chains],
        }
    }
}

/// What all levels share during a step.
pub(super) struct Descent<'s> {
    pub kernel: &'s Kernel,
    pub state: &'s mut KernelState,
    pub lengths: &'s [usize],
    pub step: Step,
    /// Given while it is learning.
    pub errors: Option<&'s mut ErrorModel>,
}

impl Descent<'_> {
    /// Moves `chains` on `target`, through the coarser levels `rungs`, whose chains are at the
    /// same positions before and after.
    pub fn step(
        &mut self,
        (chains, target): (&mut States, &mut Target),
        (rungs, targets): (&mut [Rung], &mut [Target]),
        accepted: &mut [bool],
    ) -> Result<()> {
        let ([lower @ .., rung], [coarser @ .., coarse]) = (rungs, targets) else { return Ok(()) };
        let level = lower.len();
        let all = lower.iter().map(|lower| &lower.chains).chain([&rung.chains]);
        rung.saved.iter_mut().zip(all).for_each(|(saved, now)| copy(saved, now));
        for remaining in (1..=self.lengths[level]).rev() {
            if level == 0 {
                let step = Step { remaining, ..self.step };
                self.kernel.step(self.state, &mut rung.chains, coarse, step, &mut rung.moved)?;
            } else {
                self.step((&mut rung.chains, coarse), (lower, coarser), &mut rung.moved)?;
            }
            coarse.check_monitor()?;
        }

        accepted.fill(false);
        rung.active.clear();
        rung.active.extend(
            (0..chains.len()).filter(|&at| rung.chains.position(at) != chains.position(at)),
        );
        if rung.active.is_empty() {
            return Ok(());
        }
        let dim = chains.dim();
        for (room, &at) in
            rung.candidates.reset_for(&rung.active)?.chunks_exact_mut(dim).zip(&rung.active)
        {
            room.copy_from_slice(rung.chains.position(at));
        }
        self.evaluate(level, &mut rung.candidates, target, coarse)?;

        // All levels have the same base measure, so it cancels.
        let log = |states: &States, at: usize| states.densities()[at].log_likelihood;
        for (place, &at) in rung.active.iter().enumerate() {
            let coarse_rise = log(&rung.chains, at) - log(&rung.saved[level], at);
            let log_ratio = log(&rung.candidates, place) - log(chains, at) - coarse_rise;
            accepted[at] = accepts(log_ratio, &mut rung.decisions[at]);
            rung.attempts.count(self.step, accepted[at]);
            if accepted[at] {
                chains.replace(at, &rung.candidates, place);
            } else {
                let all = lower.iter_mut().map(|lower| &mut lower.chains).chain([&mut rung.chains]);
                all.zip(&rung.saved).for_each(|(now, saved)| now.replace(at, saved, at));
            }
        }
        Ok(())
    }

    /// Evaluates the ends of the subchains of `level`, and shows the error model both residuals.
    fn evaluate(
        &mut self,
        level: usize,
        candidates: &mut States,
        target: &mut Target,
        coarse: &mut Target,
    ) -> Result<()> {
        let Some(errors) = &mut self.errors else { return target.evaluate(candidates) };
        let fine = target.noting(true, |target| target.evaluate(candidates))?;
        let sizes = (candidates.dim(), target.problem().model().residual_count());
        errors.observe(level, &coarse.residuals_at(&fine.points)?, &fine, sizes);
        Ok(())
    }
}

/// Makes `to` equal to `from`, in place once it has the room.
#[inline]
fn copy(to: &mut States, from: &States) {
    if to.len() == from.len() {
        (0..from.len()).for_each(|at| to.replace(at, from, at));
    } else {
        to.clone_from(from);
    }
}
