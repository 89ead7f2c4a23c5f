//! The user's potential, seen from the first guess's reference coordinates.

use std::sync::Arc;

use crate::map::{Composition, Direction, Layer, Map, apply, through_layers};
use crate::model::{Evaluator, Tally};
use crate::run::{Error, Monitor, Result, for_each, zeros};

/// Points in one parallel task of [`transport`].
const TASK_POINTS: usize = 256;

/// The target π pulled back through the first guess Q, whose density is q.
pub struct Target<'a> {
    /// Q, with any affine layers that the build has put beneath it.
    pub base: Composition,
    evaluator: Evaluator<'a>,
    monitor: &'a dyn Monitor,
    budget: u64,
    /// Whether the last error was the end of the budget, which is a stop and not a failure.
    pub exhausted: bool,
}

impl<'a> Target<'a> {
    pub fn new(
        evaluator: Evaluator<'a>,
        first_guess: Arc<dyn Map>,
        budget: Option<u64>,
        monitor: &'a dyn Monitor,
    ) -> Self {
        let base = Composition { first_guess, layers: Vec::new(), warnings: Vec::new() };
        Self { base, evaluator, monitor, budget: budget.unwrap_or(u64::MAX), exhausted: false }
    }

    pub fn dim(&self) -> usize {
        self.base.dim()
    }

    pub fn tally(&self) -> &Tally {
        &self.evaluator.tally
    }

    /// Fails unless `count` more evaluations fit in the budget.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let needed = self.tally().evaluations.saturating_add(count as u64);
        self.exhausted = needed > self.budget;
        if self.exhausted {
            return Err(Error::invalid(
                "max_evaluations",
                format!("must be at least {needed} for the build to start"),
            ));
        }
        Ok(())
    }

    /// ℓ(u) = log π(Q u) − log q(Q u), the log-likelihood if Q is the prior. It is finite or −∞.
    pub fn log_likelihoods(&mut self, us: &[f64]) -> Result<Vec<f64>> {
        let count = us.len() / self.dim();
        self.reserve(count)?;
        let mut xs = zeros("prior", &[us.len()])?;
        let (mut potentials, mut values) = (vec![0.0; count], vec![0.0; count]);
        apply(
            &self.base,
            Direction::Forward,
            Some(us),
            Some(&mut xs),
            Some(&mut potentials),
            self.monitor,
        )?;
        self.evaluator.log_densities(&xs, &mut values)?;
        self.monitor.check()?;
        for (value, potential) in values.iter_mut().zip(potentials) {
            *value =
                Some(*value + potential).filter(|sum| sum.is_finite()).unwrap_or(f64::NEG_INFINITY);
        }
        Ok(values)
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
