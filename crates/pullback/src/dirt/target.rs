//! The user's model, seen from the first guess's reference coordinates.

use std::sync::Arc;
use std::time::Instant;

use crate::map::{Composition, Direction, Layer, Map, apply, through_layers};
use crate::math::normal;
use crate::model::{Evaluator, Tally};
use crate::run::{Error, Monitor, Result, for_each, zeros};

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
    evaluator: Evaluator<'a>,
    covers: Covers,
    pub monitor: &'a dyn Monitor,
    pub budget: u64,
    pub deadline: Option<Instant>,
    /// The cap behind the last error, which is then a stop and not a failure.
    pub reached: Option<Cap>,
}

/// Points in the user's coordinates, with ℓ and −log q at each.
pub struct Evaluated {
    pub xs: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
    pub prior_potentials: Vec<f64>,
}

impl<'a> Target<'a> {
    pub fn new(
        evaluator: Evaluator<'a>,
        covers: Covers,
        first_guess: Arc<dyn Map>,
        monitor: &'a dyn Monitor,
    ) -> Self {
        let base = Composition { first_guess, layers: Vec::new(), warnings: Vec::new() };
        Self { base, evaluator, covers, monitor, budget: u64::MAX, deadline: None, reached: None }
    }

    pub fn dim(&self) -> usize {
        self.base.dim()
    }

    pub fn tally(&self) -> &Tally {
        &self.evaluator.tally
    }

    /// Fails unless `count` more evaluations fit in the budget, and there is time left.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let needed = self.tally().evaluations.saturating_add(count as u64);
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

    /// The cap that ended `outcome`, if one did. Other errors are passed on.
    pub fn cap_behind(&self, outcome: Result<()>) -> Result<Option<Cap>> {
        match outcome {
            Err(_) if self.reached.is_some() => Ok(self.reached),
            outcome => outcome.map(|()| None),
        }
    }

    /// ℓ(u) = log π(Q u) − log q(Q u), the log-likelihood if Q is the prior. It is finite or −∞.
    pub fn log_likelihoods(&mut self, us: &[f64]) -> Result<Vec<f64>> {
        Ok(self.evaluate(us)?.log_likelihoods)
    }

    /// Writes ℓ(u) + log ρ(u), the log density of u.
    pub fn log_densities(&mut self, us: &[f64], values: &mut [f64]) -> Result<()> {
        let points = us.chunks_exact(self.dim());
        for ((value, likelihood), u) in values.iter_mut().zip(self.log_likelihoods(us)?).zip(points)
        {
            *value = likelihood + normal::log_density(u);
        }
        Ok(())
    }

    pub fn evaluate(&mut self, us: &[f64]) -> Result<Evaluated> {
        let (dim, count) = (self.dim(), us.len() / self.dim());
        self.reserve(count)?;
        let mut xs = zeros("prior", &[us.len()])?;
        let (mut potentials, mut values) = (vec![0.0; count], vec![0.0; count]);
        let (images, own) = (Some(&mut xs[..]), Some(&mut potentials[..]));
        apply(&self.base, Direction::Forward, Some(us), images, own, self.monitor)?;
        let batches = if self.deadline.is_some() { (count / TIMED_POINTS).max(1) } else { 1 };
        for batch in 0..batches {
            let (from, to) = (count * batch / batches, count * (batch + 1) / batches);
            if batch > 0 {
                self.reserve(0)?;
            }
            self.call_model(&xs[from * dim..to * dim], &mut values[from..to])?;
            self.monitor.check()?;
        }
        for (value, potential) in values.iter_mut().zip(&potentials) {
            let sum = *value + if self.covers == Covers::Posterior { *potential } else { 0.0 };
            *value = if sum.is_finite() { sum } else { f64::NEG_INFINITY };
        }
        Ok(Evaluated { xs, log_likelihoods: values, prior_potentials: potentials })
    }

    /// A point that overflowed has zero density, and is not shown to the model.
    fn call_model(&mut self, xs: &[f64], values: &mut [f64]) -> Result<()> {
        let is_finite = |x: &[f64]| x.iter().all(|x| x.is_finite());
        if is_finite(xs) {
            return self.evaluator.log_densities(xs, values);
        }
        let points = xs.chunks_exact(self.dim());
        let finite: Vec<f64> = points.clone().filter(|x| is_finite(x)).flatten().copied().collect();
        let mut found = vec![0.0; finite.len() / self.dim()];
        self.evaluator.log_densities(&finite, &mut found)?;
        values.fill(f64::NEG_INFINITY);
        let places = values.iter_mut().zip(points).filter(|(_, x)| is_finite(x));
        places.zip(found).for_each(|((value, _), found)| *value = found);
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
