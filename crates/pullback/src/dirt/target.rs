//! The user's model, seen from the first guess's reference coordinates.

use std::sync::Arc;
use std::time::Instant;

use crate::approximate::Polynomial;
use crate::map::{Composition, Direction, Layer, Map, Subspace, apply, through_layers};
use crate::math::normal;

pub use crate::model::Extra;
use crate::model::{Evaluator, Tally};
use crate::run::{
    Error, Monitor, Purpose, Result, Stream, check_room, fill_normal, for_each, numbers_in, stream,
    zeros,
};

/// Points in one parallel task of [`transport`].
const TASK_POINTS: usize = 256;
/// With a deadline, the clock is read after about this many evaluations.
const TIMED_POINTS: usize = 128;

/// What a model's log density is that of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Covers {
    /// The whole target.
    Posterior,
    /// The target over the first guess.
    Likelihood,
}

/// A cap on the work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cap {
    Evaluations,
    Time,
}

/// The target π pulled back through the first guess Q, whose density is q.
pub struct Target<'a> {
    /// Q, with any layers that the build has settled on.
    pub base: Composition,
    /// If given, a point is its coordinates within this, and the rest is drawn from `complement`.
    pub subspace: Option<Arc<Subspace>>,
    complement: Stream,
    /// Where the rest is held when it is not drawn. Empty stands for zero.
    pub anchor: Vec<f64>,
    evaluator: Evaluator<'a>,
    pub(super) covers: Covers,
    pub monitor: &'a dyn Monitor,
    pub budget: u64,
    pub deadline: Option<Instant>,
    /// The cap behind the last error, which is then a stop and not a failure.
    pub reached: Option<Cap>,
    /// What to add to ℓ, if the model stands in for a finer one.
    pub correction: Option<Polynomial>,
}

/// Points in the user's coordinates, with ℓ and −log q at each.
pub struct Evaluated {
    pub xs: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
    pub prior_potentials: Vec<f64>,
    pub extras: Vec<f64>,
}

impl<'a> Target<'a> {
    pub fn new(
        evaluator: Evaluator<'a>,
        covers: Covers,
        first_guess: Arc<dyn Map>,
        monitor: &'a dyn Monitor,
    ) -> Self {
        let base = Composition::new(first_guess, Vec::new());
        let (subspace, complement) = (None, stream(0, Purpose::Construction, 0));
        let (budget, deadline, reached) = (u64::MAX, None, None);
        Self {
            base,
            subspace,
            complement,
            anchor: Vec::new(),
            evaluator,
            covers,
            monitor,
            budget,
            deadline,
            reached,
            correction: None,
        }
    }

    pub fn dim(&self) -> usize {
        self.subspace.as_ref().map_or(self.base.dim(), |subspace| subspace.dim())
    }

    pub fn reduce_to(&mut self, subspace: Subspace, complement: Stream) {
        (self.subspace, self.complement) = (Some(Arc::new(subspace)), complement);
    }

    /// The coordinates within the subspace, for points of the full space.
    pub fn project(&self, us: &[f64]) -> Vec<f64> {
        Subspace::project_on(self.subspace.as_deref(), us)
    }

    /// The points in the full space. Outside the subspace they are random, or else at the anchor.
    pub fn lift(&mut self, points: &[f64], at_random: bool) -> Vec<f64> {
        let Some(subspace) = &self.subspace else { return points.to_vec() };
        let mut us = vec![0.0; points.len() / subspace.dim() * subspace.full_dim];
        if at_random {
            fill_normal(&mut self.complement, &mut us);
        } else {
            us.iter_mut().zip(self.anchor.iter().cycle()).for_each(|(u, held)| *u = *held);
        }
        subspace.replace(&mut us, points);
        us
    }

    /// What the model offers. A potential's residuals would not be those of ℓ.
    pub fn extra(&self) -> Extra {
        match self.evaluator.model() {
            model if model.has_gradient() => Extra::Gradient,
            model if model.residual_count() > 0 && self.covers == Covers::Likelihood => {
                Extra::Residuals
            }
            _ => Extra::Nothing,
        }
    }

    pub fn tally(&self) -> &Tally {
        &self.evaluator.tally
    }

    /// Counts a call that was made to the model, or to its derivative, by another way.
    pub fn count_call(&mut self) {
        self.evaluator.tally.evaluations += 1;
    }

    /// The most points that the budget allows in one more batch.
    pub fn affordable(&self) -> u64 {
        self.budget.saturating_sub(self.tally().evaluations) / self.evaluator.most_tries()
    }

    /// Fails unless `count` more evaluations fit in the budget, and there is time left.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let needed =
            self.tally().evaluations.saturating_add(count as u64 * self.evaluator.most_tries());
        let late = self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        self.reached = late.then_some(Cap::Time);
        if needed > self.budget {
            self.reached = Some(Cap::Evaluations);
            let reason = format!("must be at least {needed} for the build to start");
            return Err(Error::invalid("max_evaluations", reason));
        }
        if late {
            return Err(Error::invalid("max_seconds", "is too short for the first evaluations"));
        }
        Ok(())
    }

    /// Does `work` with `count` evaluations of the budget out of its reach.
    pub fn holding_back<T>(&mut self, count: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let budget = self.budget;
        self.budget = budget.saturating_sub(count);
        let outcome = work(self);
        self.budget = budget;
        outcome
    }

    /// `outcome`, or else what `capped` makes of the cap that ended it. Other errors are passed on.
    pub fn unless_capped<T>(
        &mut self,
        outcome: Result<T>,
        capped: impl FnOnce(Cap) -> T,
    ) -> Result<T> {
        outcome.or_else(|error| self.reached.take().map(capped).ok_or(error))
    }

    /// The cap that ended `outcome`, if one did.
    pub fn cap_behind(&mut self, outcome: Result<()>) -> Result<Option<Cap>> {
        self.unless_capped(outcome.map(|()| None), Some)
    }

    /// ℓ(u) = log π(Q u) − log q(Q u), the log-likelihood if Q is the prior. It is finite or −∞.
    pub fn log_likelihoods(&mut self, us: &[f64]) -> Result<Vec<f64>> {
        let lifted = self.lift(us, true);
        let mut values = self.evaluate_with(&lifted, Extra::Nothing)?.log_likelihoods;
        self.correct(us, &mut values, 1.0).map(|()| values)
    }

    /// Adds `sign` times the correction, if there is one, to the finite `values` at `us`.
    pub fn correct(&self, us: &[f64], values: &mut [f64], sign: f64) -> Result<()> {
        let Some(correction) = &self.correction else { return Ok(()) };
        for (u, value) in us.chunks_exact(self.dim()).zip(values).filter(|pair| pair.1.is_finite())
        {
            *value += sign * correction.value_and_overshoot(u)?.0;
        }
        Ok(())
    }

    /// Writes ℓ(u) + log ρ(u), the log density of u. It is no random function, even in a subspace.
    pub fn log_densities(&mut self, us: &[f64], values: &mut [f64]) -> Result<()> {
        let (points, lifted) = (us.chunks_exact(self.dim()), self.lift(us, false));
        let likelihoods = self.evaluate_with(&lifted, Extra::Nothing)?.log_likelihoods;
        for ((value, likelihood), u) in values.iter_mut().zip(likelihoods).zip(points) {
            *value = likelihood + normal::log_density(u);
        }
        self.correct(us, values, 1.0)
    }

    /// Evaluates points of the full space.
    pub fn evaluate_with(&mut self, us: &[f64], extra: Extra) -> Result<Evaluated> {
        let (dim, count) = (self.base.dim(), us.len() / self.base.dim());
        let width = extra.width(self.evaluator.model(), dim);
        self.reserve(count)?;
        // The model and the caller make copies of both.
        let name = if width > dim { "data" } else { "prior" };
        check_room(name, numbers_in(&[3, count, dim + width]))?;
        let mut extras = zeros("data", &[count, width])?;
        let mut xs = zeros("prior", &[us.len()])?;
        let (mut potentials, mut values) = (vec![0.0; count], vec![0.0; count]);
        let (images, own) = (Some(&mut xs[..]), Some(&mut potentials[..]));
        if !us.iter().all(|u| u.is_finite()) {
            let advice = "check the model's values and gradient for numbers near 1e308";
            return Err(Error::Failed(format!("a step of the search overflowed: {advice}")));
        }
        apply(&self.base, Direction::Forward, Some(us), images, own, self.monitor)?;
        let batches = if self.deadline.is_some() { (count / TIMED_POINTS).max(1) } else { 1 };
        for batch in 0..batches {
            let (from, to) = (count * batch / batches, count * (batch + 1) / batches);
            if batch > 0 {
                self.reserve(0)?;
            }
            let extras = (extra, &mut extras[from * width..to * width]);
            self.call_model(&xs[from * dim..to * dim], &mut values[from..to], extras)?;
            self.monitor.check()?;
        }
        for (value, potential) in values.iter_mut().zip(&potentials) {
            let sum = *value + if self.covers == Covers::Posterior { *potential } else { 0.0 };
            *value = if sum.is_finite() { sum } else { f64::NEG_INFINITY };
        }
        Ok(Evaluated { xs, log_likelihoods: values, prior_potentials: potentials, extras })
    }

    /// A point that overflowed has zero density, and is not shown to the model.
    fn call_model(
        &mut self,
        xs: &[f64],
        values: &mut [f64],
        (extra, extras): (Extra, &mut [f64]),
    ) -> Result<()> {
        let (dim, width) = (self.base.dim(), extras.len() / values.len().max(1));
        let is_finite = |x: &[f64]| x.iter().all(|x| x.is_finite());
        if is_finite(xs) {
            return match extra {
                Extra::Residuals => self.evaluator.log_densities_and_residuals(xs, values, extras),
                _ => self.evaluator.log_densities_and_gradients(xs, values, extras),
            };
        }
        values.fill(f64::NEG_INFINITY);
        let places: Vec<usize> =
            (0..values.len()).filter(|i| is_finite(&xs[i * dim..][..dim])).collect();
        let finite: Vec<f64> = places.iter().flat_map(|i| &xs[i * dim..][..dim]).copied().collect();
        let (mut found, mut more) = (vec![0.0; places.len()], vec![0.0; places.len() * width]);
        self.call_model(&finite, &mut found, (extra, &mut more))?;
        for (at, i) in places.into_iter().enumerate() {
            values[i] = found[at];
            extras[i * width..][..width].copy_from_slice(&more[at * width..][..width]);
        }
        Ok(())
    }
}

/// Sends points through `layers` on all threads, and returns the images and log p/ρ.
pub fn transport(
    layers: &[Layer],
    direction: Direction,
    points: &[f64],
    dim: usize,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let (mut images, mut log_ratios) = (points.to_vec(), vec![0.0; points.len() / dim]);
    if !layers.is_empty() {
        let tasks = images.chunks_mut(TASK_POINTS * dim).zip(log_ratios.chunks_mut(TASK_POINTS));
        for_each(tasks, |(points, log_ratios)| {
            through_layers(layers, direction, points, log_ratios)
        })?;
    }
    Ok((images, log_ratios))
}
