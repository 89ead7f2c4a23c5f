//! The [`Model`] trait, and plain functions as models.

use crate::run::{BoxedError, Error, Result};

/// A function with one scalar output, evaluated in batches.
///
/// Any `Fn(&[f64]) -> f64` of one point is a model, and runs on all threads. Wrap a function of a
/// whole batch, or one that can fail, in [`Batched`].
pub trait Model: Send + Sync {
    /// Writes one value for each point. `points` holds them one after another and is never empty.
    ///
    /// Report the model's own failure with [`Error::model`].
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()>;

    /// Whether several threads may call it at once. If not, only the thread that started the run
    /// calls it, with whole batches.
    fn is_concurrent(&self) -> bool {
        false
    }

    /// Whether it gains nothing from a batch. It is then given one point a call, so that a failure
    /// names its point and no point is evaluated twice.
    fn is_pointwise(&self) -> bool {
        false
    }
}

impl<F: Fn(&[f64]) -> f64 + Send + Sync> Model for F {
    #[inline]
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        if let [value] = values {
            *value = self(points);
            return Ok(());
        }
        for (point, value) in points.chunks_exact(points.len() / values.len()).zip(values) {
            *value = self(point);
        }
        Ok(())
    }

    fn is_concurrent(&self) -> bool {
        true
    }
}

/// A model from a function that takes a whole batch and writes one value for each point.
#[derive(Debug, Clone, Copy)]
pub struct Batched<F>(pub F)
where
    F: Fn(&[f64], &mut [f64]) -> Result<(), BoxedError> + Send + Sync;

impl<F> Model for Batched<F>
where
    F: Fn(&[f64], &mut [f64]) -> Result<(), BoxedError> + Send + Sync,
{
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        (self.0)(points, values).map_err(Error::model)
    }
}
