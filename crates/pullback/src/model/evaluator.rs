//! The one place that calls a model: it counts, applies the failure policy and uses threads.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Extra, Model, Workers};
use crate::run::{Error, Result, for_each, thread_count};

/// A batch that was quicker than this is not worth waking threads for.
const WORTH_THREADS: Duration = Duration::from_micros(100);
/// Several tasks a thread even out points of unequal cost.
const TASKS_PER_THREAD: usize = 8;
/// Reading the clock costs as much as a cheap batch, so this many go by between two timings.
const UNTIMED_BATCHES: u32 = 15;
const CHEAP_BATCH: Duration = Duration::from_micros(2);

/// What to do when the model returns an error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnError {
    /// Stop the run with that error.
    #[default]
    Raise,
    /// Count it like a NaN: the point has zero density.
    Reject,
}

/// What a model's value means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Returns {
    /// A log density or log-likelihood.
    LogDensity,
    /// A negative log density.
    Potential,
}

/// What has been asked of a model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Every point given to the model.
    pub evaluations: u64,
    /// Points that gave NaN or a rejected error, and were taken to have zero density.
    pub failures: u64,
    /// The first such point.
    pub first_failure: Option<Vec<f64>>,
}

impl Tally {
    /// Adds the counts of `later`.
    pub fn absorb(&mut self, later: Tally) {
        self.evaluations += later.evaluations;
        self.failures += later.failures;
        self.first_failure = self.first_failure.take().or(later.first_failure);
    }

    /// A warning about the failures, if there were any.
    pub fn warning(&self) -> Option<String> {
        self.warning_of("model", "have zero density")
    }

    /// The same for a model called `name`, whose failed points were taken to `meaning`.
    pub(crate) fn warning_of(&self, name: &str, meaning: &str) -> Option<String> {
        self.first_failure.as_ref().map(|point| {
            format!(
                "the {name} gave NaN or failed at {} of {} points, first at {point:?}; they were taken to {meaning}",
                self.failures, self.evaluations
            )
        })
    }
}

/// Turns a model's values into log densities that are finite or −∞.
pub struct Evaluator<'a> {
    model: &'a dyn Model,
    /// The model's workers, and what to ask them for when there is room beside the values.
    workers: Option<(&'a dyn Workers, Extra)>,
    returns: Returns,
    on_error: OnError,
    takes_any_value: bool,
    /// Decides only whether threads are used, which changes no result.
    last_cost_per_point: Duration,
    /// Cheap batches left before one is timed again.
    untimed: u32,
    /// The counts so far.
    pub tally: Tally,
}

impl<'a> Evaluator<'a> {
    /// An evaluator with an empty tally.
    pub fn new(model: &'a dyn Model, returns: Returns, on_error: OnError) -> Self {
        Self {
            model,
            workers: model.workers().map(|workers| (workers, Extra::Gradient)),
            returns,
            on_error,
            takes_any_value: false,
            last_cost_per_point: WORTH_THREADS,
            untimed: 0,
            tally: Tally::default(),
        }
    }

    /// For a model that is no density. NaN is counted but stays, and +∞ is a value like any other.
    pub(crate) fn of_any_value(self) -> Self {
        Self { takes_any_value: true, ..self }
    }

    /// Writes the log density of each point. NaN becomes −∞ and is counted; +∞ is an error.
    #[inline]
    pub fn log_densities(&mut self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.log_densities_and_gradients(points, values, &mut [])
    }

    /// The same, and the gradient of each log density unless `gradients` is empty.
    #[inline]
    pub fn log_densities_and_gradients(
        &mut self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        self.call_model(points, values, gradients)?;
        if self.returns == Returns::Potential {
            values.iter_mut().for_each(|value| *value = -*value);
            gradients.iter_mut().for_each(|slope| *slope = -*slope);
        }
        if values.iter().fold(true, |usable, &value| usable & (value < f64::INFINITY)) {
            return Ok(());
        }
        self.settle_unusable(points, values)
    }

    /// Writes what the model itself returns, and counts the points.
    #[inline]
    pub(crate) fn call_model(
        &mut self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        self.tally.evaluations += values.len() as u64;
        let batch = Batch { points, values, gradients };
        match batch.values.len() {
            0 => {}
            _ if self.workers.is_some() => self.call_workers(batch)?,
            count if count > 1 && self.model.is_concurrent() => self.call_on_threads(batch)?,
            count if count > 1 && self.model.is_pointwise() => {
                call_singly(self.model, self.on_error, batch)?
            }
            _ => self.tally.evaluations += call(self.model, self.on_error, batch)?,
        }
        Ok(())
    }

    /// The log-likelihood and the residuals at each point.
    pub fn log_densities_and_residuals(
        &mut self,
        points: &[f64],
        values: &mut [f64],
        residuals: &mut [f64],
    ) -> Result<()> {
        let model = ResidualsForGradient(self.model);
        let mut evaluator = Evaluator::new(&model, self.returns, self.on_error);
        evaluator.workers = self.workers.map(|(workers, _)| (workers, Extra::Residuals));
        let outcome = evaluator.log_densities_and_gradients(points, values, residuals);
        self.tally.absorb(evaluator.tally);
        outcome
    }

    /// The model's Hessian action, which counts as one evaluation. A rejected error makes it NaN.
    pub fn hessian_action(
        &mut self,
        point: &[f64],
        direction: &[f64],
        action: &mut [f64],
    ) -> Result<()> {
        self.tally.evaluations += 1;
        match self.model.hessian_action(point, direction, action) {
            Ok(()) if self.returns == Returns::Potential => {
                action.iter_mut().for_each(|entry| *entry = -*entry);
            }
            Ok(()) => {}
            Err(error) => {
                let batch = Batch { points: point, values: &mut [0.0], gradients: &mut [] };
                recover(error, self.model, self.on_error, batch)?;
                action.fill(f64::NAN);
            }
        }
        Ok(())
    }

    /// How often a point may be given to the model: a batch that fails is tried again singly.
    pub fn most_tries(&self) -> u64 {
        let model = self.model;
        let is_spread = self.workers.is_some();
        let is_single = is_spread || model.is_concurrent() || model.is_pointwise();
        if self.on_error == OnError::Reject && !is_single { 2 } else { 1 }
    }

    /// What it does when the model returns an error.
    pub(super) fn on_error(&self) -> OnError {
        self.on_error
    }

    /// The model.
    pub fn model(&self) -> &'a dyn Model {
        self.model
    }

    #[inline(never)]
    fn call_workers(&self, Batch { points, values, gradients }: Batch) -> Result<()> {
        self.workers.map_or(Ok(()), |(workers, extra)| {
            let extra = if gradients.is_empty() { Extra::Nothing } else { extra };
            workers.fill(points, values, (extra, gradients), self.on_error)
        })
    }

    fn call_on_threads(&mut self, batch: Batch) -> Result<()> {
        let (model, on_error, count) = (self.model, self.on_error, batch.values.len());
        let expected = self.last_cost_per_point.saturating_mul(count as u32);
        if expected < CHEAP_BATCH && self.untimed > 0 {
            self.untimed -= 1;
            return call_singly(model, on_error, batch);
        }
        let threads = if expected < WORTH_THREADS { 1 } else { thread_count() };
        let task_points =
            if threads == 1 { count } else { count.div_ceil(threads * TASKS_PER_THREAD) };
        let start = Instant::now();
        for_each(batch.split(task_points), |task| call_singly(model, on_error, task))?;
        self.last_cost_per_point = start.elapsed().div_f64(count as f64 / threads as f64);
        self.untimed = UNTIMED_BATCHES;
        Ok(())
    }

    #[cold]
    fn settle_unusable(&mut self, points: &[f64], values: &mut [f64]) -> Result<()> {
        for (point, value) in points.chunks_exact(points.len() / values.len()).zip(values) {
            if value.is_nan() {
                *value = if self.takes_any_value { f64::NAN } else { f64::NEG_INFINITY };
                self.tally.failures += 1;
                self.tally.first_failure.get_or_insert_with(|| point.to_vec());
            } else if *value == f64::INFINITY && !self.takes_any_value {
                let returned = match self.returns {
                    Returns::LogDensity => "the log density is +inf",
                    Returns::Potential => "the potential is -inf",
                };
                return Err(Error::Failed(format!(
                    "{returned} at {point:?}: a density cannot be infinite"
                )));
            }
        }
        Ok(())
    }
}

/// Lets residuals take the path that gradients do.
struct ResidualsForGradient<'a>(&'a dyn Model);

impl Model for ResidualsForGradient<'_> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.0.evaluate(points, values)
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        out: &mut [f64],
    ) -> Result<()> {
        self.0.evaluate_with_residuals(points, values, out)
    }

    fn is_concurrent(&self) -> bool {
        self.0.is_concurrent()
    }

    fn is_pointwise(&self) -> bool {
        self.0.is_pointwise()
    }
}

/// Points and room for the model's answers. `gradients` is empty if they are not wanted.
struct Batch<'b> {
    points: &'b [f64],
    values: &'b mut [f64],
    gradients: &'b mut [f64],
}

impl<'b> Batch<'b> {
    /// Batches of at most `size` points.
    #[inline]
    fn split(self, size: usize) -> impl Iterator<Item = Batch<'b>> {
        let len = size * (self.points.len() / self.values.len());
        let width = (self.gradients.len() / self.values.len()).max(1);
        let mut gradients = self.gradients.chunks_mut(size * width);
        self.points.chunks(len).zip(self.values.chunks_mut(size)).map(move |(points, values)| {
            Batch { points, values, gradients: gradients.next().unwrap_or_default() }
        })
    }
}

/// Calls the model, and returns how many points had to be given to it again.
#[inline]
fn call(model: &dyn Model, on_error: OnError, batch: Batch) -> Result<u64> {
    let outcome = if batch.gradients.is_empty() {
        model.evaluate(batch.points, batch.values)
    } else {
        model.evaluate_with_gradient(batch.points, batch.values, batch.gradients)
    };
    match outcome {
        Ok(()) => Ok(0),
        Err(error) => recover(error, model, on_error, batch),
    }
}

/// One point a call: a failure then names its point, however the batch was split.
fn call_singly(model: &dyn Model, on_error: OnError, batch: Batch) -> Result<()> {
    batch.split(1).try_for_each(|single| call(model, on_error, single).map(drop))
}

#[cold]
fn recover(error: Error, model: &dyn Model, on_error: OnError, batch: Batch) -> Result<u64> {
    // One that names its call has come through an evaluator inside this model.
    let Error::Model { source, batch: 0, .. } = error else {
        return Err(error);
    };
    let count = batch.values.len();
    if on_error == OnError::Raise {
        let point = batch.points[..batch.points.len() / count].to_vec();
        return Err(Error::Model { source, point, batch: count });
    }
    if count == 1 {
        batch.values[0] = f64::NAN;
        return Ok(0);
    }
    // One bad point must not condemn its batch. Singly, no point is tried more than twice.
    call_singly(model, on_error, batch)?;
    Ok(count as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Batched;

    fn evaluate(model: &dyn Model, on_error: OnError, points: &[f64]) -> Result<(Vec<f64>, Tally)> {
        let mut evaluator = Evaluator::new(model, Returns::Potential, on_error);
        let mut values = vec![0.0; points.len()];
        evaluator.log_densities(points, &mut values)?;
        Ok((values, evaluator.tally))
    }

    #[test]
    fn nan_is_counted_zero_density_and_infinite_density_stops() {
        let log = |x: &[f64]| x[0].ln();
        let (values, tally) =
            evaluate(&log, OnError::Raise, &[1.0, -2.0, f64::INFINITY, -3.0]).unwrap();
        assert_eq!(values, [0.0, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY]);
        assert_eq!(tally, Tally { evaluations: 4, failures: 2, first_failure: Some(vec![-2.0]) });
        let error = evaluate(&log, OnError::Reject, &[1.0, 0.0]).unwrap_err();
        assert!(error.to_string().contains("-inf at [0.0]"), "{error}");
    }

    #[test]
    fn a_rejected_error_costs_only_its_own_point() {
        let model = Batched(|points: &[f64], values: &mut [f64]| {
            if points.contains(&2.0) {
                return Err("diverged".into());
            }
            values.copy_from_slice(points);
            Ok(())
        });
        let (values, tally) = evaluate(&model, OnError::Reject, &[1.0, 2.0, 3.0]).unwrap();
        assert_eq!(values, [-1.0, f64::NEG_INFINITY, -3.0]);
        assert_eq!(tally, Tally { evaluations: 6, failures: 1, first_failure: Some(vec![2.0]) });
        let error = evaluate(&model, OnError::Raise, &[2.0]).unwrap_err();
        assert_eq!(error.to_string(), "the model failed at [2.0]: diverged");
    }
}
