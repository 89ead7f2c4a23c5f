//! The [`Model`] trait, and plain functions as models.

use super::Workers;
use crate::run::{BoxedError, Error, Result, with_scratch};

/// A function with one scalar output, evaluated in batches.
///
/// Any `Fn(&[f64]) -> f64` of one point is a model, and runs on all threads. Wrap a function of a
/// whole batch, or one that can fail, in [`Batched`], and one with a gradient in [`WithGradient`].
pub trait Model: Send + Sync {
    /// Writes one value for each point. `points` holds them one after another and is never empty.
    ///
    /// Report the model's own failure with [`Error::model`].
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()>;

    /// Whether it implements [`evaluate_with_gradient`](Self::evaluate_with_gradient). If not,
    /// kernels that need a gradient take differences.
    fn has_gradient(&self) -> bool {
        false
    }

    /// Writes one value and one gradient for each point. Where a value is not finite, the gradient
    /// is not read.
    fn evaluate_with_gradient(
        &self,
        _points: &[f64],
        _values: &mut [f64],
        _gradients: &mut [f64],
    ) -> Result<()> {
        Err(Error::invalid("model", "has no gradient"))
    }

    /// Whether it implements [`hessian_action`](Self::hessian_action). If not, what needs a Hessian
    /// takes differences.
    fn has_hessian_action(&self) -> bool {
        false
    }

    /// Writes the Hessian of the value at one point, times `direction`. A symmetric approximation,
    /// such as Gauss and Newton's, will do.
    fn hessian_action(
        &self,
        _point: &[f64],
        _direction: &[f64],
        _action: &mut [f64],
    ) -> Result<()> {
        Err(Error::invalid("model", "has no Hessian action"))
    }

    /// The number of residuals, if the value is a constant less half the sum of their squares.
    fn residual_count(&self) -> usize {
        0
    }

    /// Writes one value and all residuals for each point. Where a value is not finite, the residuals
    /// are not read.
    fn evaluate_with_residuals(
        &self,
        _points: &[f64],
        _values: &mut [f64],
        _residuals: &mut [f64],
    ) -> Result<()> {
        Err(Error::invalid("model", "has no residuals"))
    }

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

    /// Its own workers, if it has any. Runs then evaluate through them alone, so a model that wraps
    /// another must pass them on, and one that has them need not be concurrent.
    fn workers(&self) -> Option<&dyn Workers> {
        None
    }
}

/// The coordinates of each point of a batch, which may be empty.
#[inline]
fn point_len(points: &[f64], values: &[f64]) -> Result<usize> {
    match points.len().checked_div(values.len()) {
        None if points.is_empty() => Ok(1),
        Some(dim @ 1..) if points.len() == dim * values.len() => Ok(dim),
        _ => Err(Error::invalid("points", "must hold one whole point for each value")),
    }
}

impl<F: Fn(&[f64]) -> f64 + Send + Sync> Model for F {
    #[inline]
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        if let [value] = values {
            *value = self(points);
            return Ok(());
        }
        for (point, value) in points.chunks_exact(point_len(points, values)?).zip(values) {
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

/// A model from a function of one point that writes its gradient and returns its value.
///
/// ```
/// let model = pullback::WithGradient(|x: &[f64], gradient: &mut [f64]| {
///     gradient[0] = -x[0];
///     -0.5 * x[0] * x[0]
/// });
/// ```
#[derive(Debug, Clone, Copy)]
pub struct WithGradient<F>(pub F)
where
    F: Fn(&[f64], &mut [f64]) -> f64 + Send + Sync;

impl<F: Fn(&[f64], &mut [f64]) -> f64 + Send + Sync> Model for WithGradient<F> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        with_scratch(points.len(), |unread| self.evaluate_with_gradient(points, values, unread))
    }

    fn has_gradient(&self) -> bool {
        true
    }

    #[inline]
    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        if let [value] = values {
            *value = (self.0)(points, gradients);
            return Ok(());
        }
        let dim = point_len(points, values)?;
        let rows = points.chunks_exact(dim).zip(gradients.chunks_exact_mut(dim));
        values.iter_mut().zip(rows).for_each(|(value, (x, slope))| *value = (self.0)(x, slope));
        Ok(())
    }

    fn is_concurrent(&self) -> bool {
        true
    }
}

/// A quantity of interest: a function of the parameters with any fixed number of outputs.
///
/// Any `Fn(&[f64]) -> Vec<f64>` of one point is one.
pub trait Quantity: Send + Sync {
    /// Appends the outputs at each point to `outputs`. `points` is never empty.
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()>;

    /// Whether several threads may call it at once.
    fn is_concurrent(&self) -> bool {
        false
    }

    /// Whether it gains nothing from a batch, as for a [`Model`].
    fn is_pointwise(&self) -> bool {
        false
    }

    /// Its own workers, as for a [`Model`].
    fn workers(&self) -> Option<&dyn Workers> {
        None
    }
}

impl<F: Fn(&[f64]) -> Vec<f64> + Send + Sync> Quantity for F {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()> {
        if dim == 0 {
            return Err(Error::invalid("dim", "must be at least 1"));
        }
        let mut width = None;
        for values in points.chunks_exact(dim).map(self) {
            check_quantity_width(*width.get_or_insert(values.len()), values.len())?;
            outputs.extend(values);
        }
        Ok(())
    }

    fn is_concurrent(&self) -> bool {
        true
    }
}

impl Quantity for &dyn Quantity {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()> {
        (**self).evaluate(points, dim, outputs)
    }

    fn is_concurrent(&self) -> bool {
        (**self).is_concurrent()
    }

    fn is_pointwise(&self) -> bool {
        (**self).is_pointwise()
    }

    fn workers(&self) -> Option<&dyn Workers> {
        (**self).workers()
    }
}

/// Refuses a quantity of interest that has no outputs, or not as many as it had `before`.
pub fn check_quantity_width(before: usize, now: usize) -> Result<()> {
    match now {
        0 => Err(Error::invalid("qoi", "must return at least one number")),
        _ if now == before => Ok(()),
        _ => Err(Error::invalid("qoi", format!("returned {before} numbers, and then {now}"))),
    }
}
