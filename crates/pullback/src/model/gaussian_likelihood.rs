//! The likelihood of data that are a forward model's output plus Gaussian noise.

use super::{Extra, Finished, Model, Quantity, Workers, called_like};
use crate::distribution::Gaussian;
use crate::map::Map;
use crate::run::{Error, Result, check_room, numbers_in, with_scratch};

/// Points whose residuals are found together when nobody wants them, so that they stay in the cache.
const BLOCK: usize = 32;
/// With long data, a batch is cut to about this many outputs, but to no fewer points than this.
const BATCH_OUTPUTS: usize = 1 << 23;
const LEAST_BATCH: usize = 128;

/// log N(data; forward(x), Γ), with its normalising constant.
///
/// It is a [`Model`] that also shows its residuals, from which [`sample`](crate::sample) gets a
/// Hessian in d evaluations and not d², as do the samplers for fields. For a forward model with
/// derivatives, see [`Piece::gaussian_likelihood`](super::graph::Piece::gaussian_likelihood).
///
/// ```
/// use pullback::distribution::Gaussian;
/// use pullback::model::GaussianLikelihood;
///
/// let forward = |x: &[f64]| vec![x[0] * x[1], x[0] + x[1]];
/// let likelihood = GaussianLikelihood::new(forward, Gaussian::diagonal(&[2.0, 3.1], &[0.1; 2])?);
/// # Ok::<(), pullback::Error>(())
/// ```
pub struct GaussianLikelihood<F> {
    forward: F,
    observed: Gaussian,
}

impl<F: Quantity> GaussianLikelihood<F> {
    /// `observed` has the data for its mean, and the noise's covariance.
    pub fn new(forward: F, observed: Gaussian) -> Self {
        Self { forward, observed }
    }

    fn outputs(&self, points: &[f64], count: usize) -> Result<Vec<f64>> {
        let mut outputs = Vec::with_capacity(count * self.residual_count());
        self.forward.evaluate(points, points.len() / count, &mut outputs)?;
        self.check(&outputs, count).map(|()| outputs)
    }

    fn check(&self, outputs: &[f64], count: usize) -> Result<()> {
        let size = self.residual_count();
        if outputs.len() == count * size {
            return Ok(());
        }
        let found = outputs.len() / count;
        let reason = format!("must return {size} numbers for each point, as data has, not {found}");
        Err(Error::invalid("forward", reason))
    }

    /// Writes the value and the residuals that go with each row of `outputs`.
    fn compare(&self, outputs: &[f64], values: &mut [f64], residuals: &mut [f64]) -> Result<()> {
        let size = self.residual_count();
        self.check(outputs, values.len())?;
        residuals.copy_from_slice(outputs);
        self.observed.inverse(residuals, Some(values))?;
        for (value, outputs) in values.iter_mut().zip(outputs.chunks_exact(size)) {
            // Whitening can turn an overflow into NaN, but only the model's own NaN is a failure.
            let has_failed = !value.is_finite() && outputs.iter().any(|output| output.is_nan());
            *value = if has_failed { f64::NAN } else { value.max(f64::NEG_INFINITY) };
        }
        Ok(())
    }
}

impl<F: Quantity> Model for GaussianLikelihood<F> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        let (size, dim) = (self.residual_count(), points.len() / values.len().max(1));
        let batch = (BATCH_OUTPUTS / size).max(LEAST_BATCH);
        check_room("data", numbers_in(&[4, batch.min(values.len()), size]))?;
        for (at, values) in values.chunks_mut(batch).enumerate() {
            let outputs =
                self.outputs(&points[at * batch * dim..][..values.len() * dim], values.len())?;
            for (outputs, values) in outputs.chunks(BLOCK * size).zip(values.chunks_mut(BLOCK)) {
                with_scratch(outputs.len(), |residuals| self.compare(outputs, values, residuals))?;
            }
        }
        Ok(())
    }

    fn residual_count(&self) -> usize {
        self.observed.dim()
    }

    fn evaluate_with_residuals(
        &self,
        points: &[f64],
        values: &mut [f64],
        residuals: &mut [f64],
    ) -> Result<()> {
        self.compare(&self.outputs(points, values.len())?, values, residuals)
    }

    called_like!(forward);
}

impl<F: Quantity> Workers for GaussianLikelihood<F> {
    fn evaluate_each(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        let workers = self.forward.workers().ok_or(Error::invalid("forward", "has no workers"))?;
        let mut row = vec![0.0; 1 + self.residual_count()];
        let width = if extra == Extra::Residuals { row.len() } else { 1 };
        workers.evaluate_each(points, dim, Extra::Nothing, &mut |index, outputs| {
            let (value, residuals) = row.split_at_mut(1);
            let outcome = outputs.and_then(|outputs| self.compare(outputs, value, residuals));
            finished(index, outcome.map(|()| &row[..width]))
        })
    }
}
