//! A level's target, in the coordinates of a term that may have more of them.

use std::time::Duration;

use super::record::timed;
use super::restriction::Restriction;
use crate::math::sums::dot;
use crate::model::{OnError, Problem, States, Target};
use crate::run::{Monitor, Result};

/// A level as one term sees it.
///
/// If it has fewer parameters, its target is π(A x) times a density for the part of x that A does
/// not see. Whatever that is, A x has the level's own law.
#[derive(Clone)]
pub(super) struct Level<'a> {
    /// Its place in the hierarchy.
    pub place: usize,
    pub problem: Problem<'a>,
    pub restriction: Option<Restriction>,
    /// Whether that density is flat. Otherwise it is N(0, I).
    pub is_flat: bool,
}

/// A level being evaluated.
pub(super) struct LevelTarget<'t> {
    pub level: &'t Level<'t>,
    pub target: Target<'t>,
    /// The last states evaluated, in the level's own coordinates, if those are fewer.
    own: States,
    unseen: Vec<f64>,
    /// The time spent, if it is measured.
    pub clock: Option<Duration>,
}

impl<'a> Level<'a> {
    pub fn target<'t>(
        &'t self,
        (on_error, uses_gradient, is_timed): (OnError, bool, bool),
        monitor: &'t dyn Monitor,
    ) -> LevelTarget<'t> {
        LevelTarget {
            level: self,
            target: Target::new(&self.problem, on_error, monitor).with_gradients(uses_gradient),
            own: States::new(self.problem.dim()),
            unseen: Vec::new(),
            clock: is_timed.then_some(Duration::ZERO),
        }
    }

    /// Writes a position of the term at which the level is at `own`.
    pub fn lift(&self, own: &[f64], position: &mut [f64]) {
        match &self.restriction {
            None => position.copy_from_slice(own),
            Some(restriction) => restriction.lift(own, position),
        }
    }
}

impl LevelTarget<'_> {
    /// Evaluates the positions written through [`States::reset`].
    #[inline]
    pub fn evaluate(&mut self, states: &mut States) -> Result<()> {
        match &self.level.restriction {
            None => timed(self.clock.as_mut(), || self.target.evaluate(states)),
            Some(restriction) => self.evaluate_restricted(restriction, states),
        }
    }

    /// The level's own parameters at one of `states`, which it has just evaluated.
    #[inline]
    pub fn point<'s>(&'s self, states: &'s States, index: usize) -> &'s [f64] {
        if self.level.restriction.is_some() { self.own.point(index) } else { states.point(index) }
    }

    fn evaluate_restricted(
        &mut self,
        restriction: &Restriction,
        states: &mut States,
    ) -> Result<()> {
        let (positions, densities, gradients) = states.evaluation_mut();
        let positions = positions.chunks_exact(restriction.fine);
        let room = self.own.reset(positions.len())?.chunks_exact_mut(restriction.coarse);
        positions.clone().zip(room).for_each(|(fine, coarse)| restriction.apply(fine, coarse));
        timed(self.clock.as_mut(), || self.target.evaluate(&mut self.own))?;
        self.own.densities().clone_into(densities);
        gradients.clear();
        for (at, position) in positions.enumerate() {
            position.clone_into(&mut self.unseen);
            restriction.keep_unseen(&mut self.unseen);
            if !self.level.is_flat {
                densities[at].log_base -= 0.5 * dot(&self.unseen, &self.unseen);
            }
            if !self.own.gradient(at).is_empty() {
                gradients.extend(self.unseen.iter().map(|value| -value));
                restriction
                    .add_transposed(self.own.gradient(at), &mut gradients[at * restriction.fine..]);
            }
        }
        Ok(())
    }
}
