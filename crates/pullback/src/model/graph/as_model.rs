//! A piece as a sampler calls it: on batches of points, as a [`Model`] or a [`Quantity`].

use super::Piece;
use super::ledger::Call;
use super::wiring::Wiring;
use crate::model::{Extra, Finished, Model, OnError, Quantity, Workers};
use crate::run::{Error, Overlap, Result, check};

/// Returns a scalar value, and writes what goes with it.
type Filler = fn(&Piece, &[f64], &mut [f64]) -> Result<f64>;

impl Piece {
    fn usable_overlap(&self) -> Option<&Overlap> {
        self.overlap.as_ref().filter(|_| self.is_concurrent)
    }

    fn check_batch(&self, points: &[f64], count: usize) -> Result<()> {
        match points.len().checked_div(count) {
            Some(dim) if dim == self.dim() && dim > 0 => Ok(()),
            dim => Err(Error::invalid(
                "the piece",
                format!("takes {} variables, but was given {}", self.dim(), dim.unwrap_or(0)),
            )),
        }
    }

    /// A scalar value and, where that is finite, its residuals.
    fn value_and_residuals(&self, x: &[f64], residuals: &mut [f64]) -> Result<f64> {
        let wiring = (self.wiring.as_deref().filter(|wiring| wiring.residual_count() > 0))
            .ok_or_else(|| Error::invalid("the piece", "has no residuals"))?;
        let tape = self.ledger.record(Call::Evaluate, || wiring.forward(x))?;
        let value = wiring.outputs_of(&tape)[0];
        if value.is_finite() {
            residuals.copy_from_slice(&wiring.residuals(&tape)?);
        }
        Ok(value)
    }

    /// A scalar value and, where that is finite, its gradient. A graph runs forward only once.
    fn value_and_gradient(&self, x: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let Some(wiring) = self.chain() else {
            let value = self.evaluate(x)?[0];
            if value.is_finite() {
                gradient.copy_from_slice(&self.gradient(x, &[1.0])?);
            }
            return Ok(value);
        };
        let tape = self.ledger.record(Call::Evaluate, || wiring.forward(x))?;
        let value = wiring.outputs_of(&tape)[0];
        if value.is_finite() {
            let backward = || wiring.backward(&tape, &[1.0]);
            gradient.copy_from_slice(&self.run(Call::Gradient, x.len(), backward)?);
        }
        Ok(value)
    }
}

impl Model for Piece {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.check_scalar("the piece")?;
        self.check_batch(points, values.len())?;
        if let Some(workers) = Model::workers(self) {
            return workers.fill(points, values, (Extra::Nothing, &mut []), OnError::Raise);
        }
        for (x, value) in points.chunks_exact(self.dim()).zip(values) {
            *value = self.evaluate(x)?[0];
        }
        Ok(())
    }

    /// Whether no part of it needs differences. Samplers take those themselves, and count them.
    fn has_gradient(&self) -> bool {
        match self.chain() {
            Some(wiring) => wiring.nodes.iter().all(|node| node.piece.has_gradient()),
            None => {
                self.input_sizes().is_empty()
                    || self.gradient.is_some()
                    || self.jacobian.is_some()
                    || self.apply_jacobian.is_some()
            }
        }
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        self.check_scalar("the piece")?;
        self.check_batch(points, values.len())?;
        if let Some(workers) = Model::workers(self) {
            return workers.fill(points, values, (Extra::Gradient, gradients), OnError::Raise);
        }
        let rows = points.chunks_exact(self.dim()).zip(gradients.chunks_exact_mut(self.dim()));
        for ((x, gradient), value) in rows.zip(values) {
            *value = self.value_and_gradient(x, gradient)?;
        }
        Ok(())
    }

    fn has_hessian_action(&self) -> bool {
        self.has_gauss_newton() || (self.has_hessian() && self.has_first_derivatives())
    }

    /// The Hessian itself if every part supplies it, and otherwise Gauss and Newton's.
    fn hessian_action(&self, point: &[f64], direction: &[f64], action: &mut [f64]) -> Result<()> {
        self.check_scalar("the piece")?;
        check::len("action", action, self.dim())?;
        let is_approximate = !self.has_hessian() && self.has_gauss_newton();
        let apply = if is_approximate { Self::apply_gauss_newton } else { Self::apply_hessian };
        apply(self, point, direction, &[1.0]).map(|found| action.copy_from_slice(&found))
    }

    fn residual_count(&self) -> usize {
        self.wiring.as_deref().map_or(0, Wiring::residual_count)
    }

    fn evaluate_with_residuals(
        &self,
        points: &[f64],
        values: &mut [f64],
        residuals: &mut [f64],
    ) -> Result<()> {
        self.check_batch(points, values.len())?;
        if let Some(workers) = Model::workers(self) {
            return workers.fill(points, values, (Extra::Residuals, residuals), OnError::Raise);
        }
        let rows = residuals.chunks_exact_mut(self.residual_count().max(1));
        for ((x, residuals), value) in points.chunks_exact(self.dim()).zip(rows).zip(values) {
            *value = self.value_and_residuals(x, residuals)?;
        }
        Ok(())
    }

    fn is_concurrent(&self) -> bool {
        self.is_concurrent && self.overlap.is_none()
    }

    fn is_pointwise(&self) -> bool {
        self.usable_overlap().is_none()
    }

    fn workers(&self) -> Option<&dyn Workers> {
        self.usable_overlap().and(Some(self))
    }
}

impl Quantity for Piece {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()> {
        self.check_batch(points, points.len() / dim.max(1))?;
        if let Some(workers) = Quantity::workers(self) {
            return workers.append(points, dim, outputs);
        }
        points
            .chunks_exact(self.dim())
            .try_for_each(|x| self.evaluate(x).map(|y| outputs.extend(y)))
    }

    fn is_concurrent(&self) -> bool {
        self.is_concurrent && self.overlap.is_none()
    }

    fn is_pointwise(&self) -> bool {
        self.usable_overlap().is_none()
    }

    fn workers(&self) -> Option<&dyn Workers> {
        self.usable_overlap().and(Some(self))
    }
}

impl Workers for Piece {
    fn evaluate_each(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        let count = points.len() / dim.max(1);
        self.check_batch(points, count)?;
        let row = |at: usize| {
            let x = &points[at * dim..][..dim];
            let (width, fill): (_, Filler) = match extra {
                Extra::Nothing => return self.evaluate(x),
                Extra::Gradient => (dim, Self::value_and_gradient),
                Extra::Residuals => (self.residual_count(), Self::value_and_residuals),
            };
            self.check_scalar("the piece")?;
            let mut row = vec![0.0; 1 + width];
            row[0] = fill(self, x, &mut row[1..])?;
            Ok(row)
        };
        let overlap = self.usable_overlap().ok_or(Error::invalid("the piece", "has no workers"))?;
        overlap.run(count, row, |at, row| match row {
            Ok(row) => finished(at, Ok(&row)),
            Err(failure @ Error::Model { .. }) => finished(at, Err(failure)),
            Err(error) => Err(error),
        })
    }
}
