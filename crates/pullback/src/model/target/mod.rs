//! Evaluates a problem during one run.

mod curvature;
mod gradient;
mod nesting;
mod stand_in;

use std::time::{Duration, Instant};

use self::nesting::Focus;

pub(crate) use self::stand_in::Notes;
use self::stand_in::StandIn;
use super::states::resize;
use super::{Densities, Evaluator, OnError, Problem, States, Tally};
use crate::map::{Direction, Map, apply};
use crate::math::normal;
use crate::run::{Monitor, Pacer, Result, thread_count};

/// Up to this many points go through a map on the calling thread.
const SMALL_BATCH: usize = 256;
/// A concurrent model gets a large batch in slices of about this length, so that it can be stopped.
const SLICE_TIME: Duration = Duration::from_millis(100);

/// A problem being evaluated: it holds the counts and the buffers of one run.
pub struct Target<'a> {
    problem: Problem<'a>,
    prior: Option<&'a dyn Map>,
    evaluator: Evaluator<'a>,
    monitor: &'a dyn Monitor,
    /// Points in the next slice. It changes no result, since concurrent models go point by point.
    slice: usize,
    log_map: Vec<f64>,
    log_prior: Vec<f64>,
    values: Vec<f64>,
    scratch: Vec<f64>,
    pacer: Pacer,
    uses_gradient: bool,
    /// Whether the model is to be asked for its own gradient.
    asks_gradient: bool,
    model_gradients: Vec<f64>,
    base_gradients: Vec<f64>,
    unusable_gradients: u64,
    /// The first `depth` are in force, from the outermost inwards.
    focuses: Vec<Focus>,
    depth: usize,
    /// The chains' inverse temperatures; empty without tempering.
    betas: Vec<f64>,
    stand_in: Option<Box<StandIn<'a>>>,
}

impl<'a> Target<'a> {
    /// A target with nothing evaluated yet. `monitor` is checked during large batches.
    pub fn new(problem: &Problem<'a>, on_error: OnError, monitor: &'a dyn Monitor) -> Self {
        Self {
            problem: *problem,
            prior: problem.uncancelled_prior(),
            evaluator: Evaluator::new(problem.model, problem.returns, on_error),
            monitor,
            slice: 2 * thread_count(),
            log_map: Vec::new(),
            log_prior: Vec::new(),
            values: Vec::new(),
            scratch: Vec::new(),
            pacer: Pacer::new(),
            uses_gradient: false,
            asks_gradient: false,
            model_gradients: Vec::new(),
            base_gradients: Vec::new(),
            unusable_gradients: 0,
            focuses: Vec::new(),
            depth: 0,
            betas: Vec::new(),
            stand_in: None,
        }
    }

    /// The same target, but if `wanted` it also finds the gradient at every state.
    pub fn with_gradients(self, wanted: bool) -> Self {
        let asks_gradient = wanted && self.problem.model.has_gradient();
        Self { uses_gradient: wanted, asks_gradient, ..self }
    }

    /// How many gradients were not finite at a point of positive density, and were taken as zero.
    pub fn unusable_gradients(&self) -> u64 {
        self.unusable_gradients
    }

    /// Lets the run be cancelled. A kernel calls it between the evaluations of a long step.
    #[inline]
    pub fn check_monitor(&mut self) -> Result<()> {
        if self.pacer.tick() { self.monitor.check() } else { Ok(()) }
    }

    /// The problem.
    pub fn problem(&self) -> &Problem<'a> {
        &self.problem
    }

    /// What has been asked of the model so far.
    pub fn tally(&self) -> &Tally {
        &self.evaluator.tally
    }

    /// Evaluates the positions written through [`States::reset`], in one batch.
    ///
    /// After an error none of them counts as evaluated, so an interrupted run can be continued.
    #[inline]
    pub fn evaluate(&mut self, states: &mut States) -> Result<()> {
        let outcome = if self.is_nested() {
            self.evaluate_nested(states, self.depth)
        } else {
            self.find_images(states).and_then(|()| self.complete(states))
        };
        outcome.inspect_err(|_| states.densities.clear())
    }

    #[inline]
    fn find_images(&mut self, states: &mut States) -> Result<()> {
        if let Some(map) = self.problem.map {
            resize(&mut states.images, states.count, states.dim)?;
            states.images.copy_from_slice(&states.positions);
            transport(
                map,
                Direction::Forward,
                &mut states.images,
                &mut self.log_map,
                self.monitor,
            )?;
        }
        Ok(())
    }

    #[inline]
    fn complete(&mut self, states: &mut States) -> Result<()> {
        self.find_densities(states)?;
        if self.uses_gradient { self.find_gradients(states) } else { Ok(()) }
    }

    /// Like [`evaluate`](Self::evaluate), for points written in the user's coordinates.
    pub fn evaluate_points(&mut self, states: &mut States) -> Result<()> {
        if let Some(map) = self.problem.map {
            states.images.clone_from(&states.positions);
            let positions = &mut states.positions;
            transport(map, Direction::Inverse, positions, &mut self.log_map, self.monitor)?;
        }
        self.complete(states)
    }

    /// Like [`evaluate`](Self::evaluate), for draws from N(0, I), which become draws from the map
    /// or else the prior.
    pub fn evaluate_draws(&mut self, states: &mut States) -> Result<()> {
        if let (None, Some(prior)) = (self.problem.map, self.prior) {
            let positions = &mut states.positions;
            transport(prior, Direction::Forward, positions, &mut self.log_prior, self.monitor)?;
        }
        self.evaluate(states)
    }

    #[inline]
    fn find_densities(&mut self, states: &mut States) -> Result<()> {
        let count = states.count;
        match self.prior {
            None => self.call_model(states.points(), count)?,
            Some(prior) => self.call_model_within(prior, states.points(), count)?,
        }
        states.densities.clear();
        for (index, &value) in self.values.iter().enumerate() {
            let log_prior = if self.prior.is_some() { self.log_prior[index] } else { 0.0 };
            let mut densities = Densities {
                log_likelihood: value,
                log_base: log_prior,
                potential: -(value + log_prior),
            };
            if self.problem.map.is_some() {
                densities.log_base = normal::log_density(states.position(index));
                if self.problem.prior.is_some() && self.prior.is_none() {
                    densities.potential -= self.log_map[index];
                } else {
                    let log_weight = value + log_prior - self.log_map[index];
                    // The map's density is zero or NaN only where its arithmetic has overflowed.
                    densities.log_likelihood =
                        if log_weight.is_finite() { log_weight } else { f64::NEG_INFINITY };
                }
            }
            states.densities.push(densities);
        }
        Ok(())
    }

    /// Calls the model on the points where the prior's density is positive; the rest get −∞.
    fn call_model_within(&mut self, prior: &dyn Map, points: &[f64], count: usize) -> Result<()> {
        let mut inside = std::mem::take(&mut self.scratch);
        self.log_prior.resize(count, 0.0);
        if is_for_threads(count, points) {
            let potentials = Some(&mut self.log_prior[..]);
            apply(prior, Direction::Inverse, Some(points), None, potentials, self.monitor)?;
            self.log_prior.iter_mut().for_each(|potential| *potential = -*potential);
        } else {
            prior.log_densities(points, &mut self.log_prior)?;
        }
        inside.clear();
        let mut kept = 0;
        for (point, log_prior) in points.chunks_exact(self.problem.dim).zip(&mut self.log_prior) {
            if log_prior.is_finite() {
                inside.extend_from_slice(point);
                kept += 1;
            } else {
                // A pole on the boundary is a single point, which a chain must not stick to.
                *log_prior = f64::NEG_INFINITY;
            }
        }
        self.call_model(&inside, kept)?;
        self.scratch = inside;
        self.values.resize(count, 0.0);
        let width = self.gradient_width();
        if width > 0 {
            self.model_gradients.resize(count * width, 0.0);
        }
        for index in (0..count).rev() {
            self.values[index] = if self.log_prior[index].is_finite() {
                kept -= 1;
                self.model_gradients.copy_within(kept * width..(kept + 1) * width, index * width);
                self.values[kept]
            } else {
                f64::NEG_INFINITY
            };
        }
        Ok(())
    }

    #[inline]
    fn call_model(&mut self, points: &[f64], count: usize) -> Result<()> {
        self.values.resize(count, 0.0);
        if self.stand_in.is_some() {
            return self.call_stand_in(points, count);
        }
        let width = self.gradient_width();
        if width > 0 {
            resize(&mut self.model_gradients, count, width)?;
        }
        if count <= self.slice || !self.problem.model.is_concurrent() {
            let gradients = &mut self.model_gradients[..count * width];
            return self.evaluator.log_densities_and_gradients(points, &mut self.values, gradients);
        }
        self.call_model_in_slices(points, count)
    }

    /// The numbers that the model returns for each point beside its value.
    #[inline]
    fn gradient_width(&self) -> usize {
        if self.asks_gradient { self.problem.dim } else { 0 }
    }

    fn call_model_in_slices(&mut self, points: &[f64], count: usize) -> Result<()> {
        let (dim, width, mut done) = (self.problem.dim, self.gradient_width(), 0);
        while done < count {
            let (start, end) = (Instant::now(), count.min(done + self.slice));
            self.evaluator.log_densities_and_gradients(
                &points[done * dim..end * dim],
                &mut self.values[done..end],
                &mut self.model_gradients[done * width..end * width],
            )?;
            if end - done == self.slice && start.elapsed() < SLICE_TIME {
                self.slice *= 2;
            }
            done = end;
            self.monitor.check()?;
        }
        Ok(())
    }
}

/// Whether to map `count` points by [`apply`]. It refuses points that are not finite, which here
/// merely have zero density.
#[inline]
fn is_for_threads(count: usize, points: &[f64]) -> bool {
    count > SMALL_BATCH && points.iter().all(|value| value.is_finite())
}

/// Maps `points` in place and writes log p(x) for each.
#[inline]
fn transport(
    map: &dyn Map,
    direction: Direction,
    points: &mut [f64],
    log_densities: &mut Vec<f64>,
    monitor: &dyn Monitor,
) -> Result<()> {
    log_densities.resize(points.len() / map.dim(), 0.0);
    if is_for_threads(log_densities.len(), points) {
        apply(map, direction, None, Some(points), Some(log_densities), monitor)?;
        log_densities.iter_mut().for_each(|potential| *potential = -*potential);
        return Ok(());
    }
    direction.through(map, points, Some(log_densities))
}

/// How many independent points to evaluate after a batch of `last`.
///
/// Batches double from 256 to 4096, so that a run that stops early loses at most about half of its
/// work. In high dimension they stay near 8 MB.
pub(crate) fn next_batch_len(last: usize, dim: usize) -> usize {
    (2 * last).clamp(256, 4096).min(((1 << 20) / dim).max(128))
}
