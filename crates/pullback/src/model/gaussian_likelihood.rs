//! The likelihood of data that are a forward model's output plus Gaussian noise.

use super::{Extra, Finished, Model, Quantity, Workers, called_like};
use crate::distribution::Gaussian;
use crate::map::Map;
use crate::run::{Error, Result};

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

    /// Writes the value and the residuals that go with each row of `outputs`.
    fn compare(&self, outputs: &[f64], values: &mut [f64], residuals: &mut [f64]) -> Result<()> {
        let size = self.residual_count();
        if outputs.len() != residuals.len() {
            let found = outputs.len() / values.len();
            return Err(Error::invalid(
                "forward",
                format!("must return {size} numbers for each point, as data has, not {found}"),
            ));
        }
        residuals.copy_from_slice(outputs);
        self.observed.inverse(residuals, Some(values))?;
        for (value, outputs) in values.iter_mut().zip(outputs.chunks_exact(size)) {
            // Whitening can turn an overflow into NaN, but only the model's own NaN is a failure.
            let has_failed = outputs.iter().any(|output| output.is_nan());
            *value = if has_failed { f64::NAN } else { value.max(f64::NEG_INFINITY) };
        }
        Ok(())
    }
}

impl<F: Quantity> Model for GaussianLikelihood<F> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.evaluate_with_residuals(
            points,
            values,
            &mut vec![0.0; values.len() * self.residual_count()],
        )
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
        let mut outputs = Vec::with_capacity(residuals.len());
        self.forward.evaluate(points, points.len() / values.len(), &mut outputs)?;
        self.compare(&outputs, values, residuals)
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
