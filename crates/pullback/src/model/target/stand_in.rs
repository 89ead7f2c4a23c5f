//! Cheaper models in the place of a target's own, and notes of evaluations to mend them by.

use super::Target;
use crate::distribution::Gaussian;
use crate::map::Map;
use crate::model::Model;
use crate::run::Result;

/// What happens around the calls of a model, if anything does.
#[derive(Default)]
pub(super) struct StandIn<'a> {
    /// The model sees only this many leading coordinates.
    leading: Option<usize>,
    /// The law of the model's residuals, in place of N(0, I).
    residual_law: Option<&'a Gaussian>,
    notes: Option<Notes>,
    notes_residuals: bool,
    residuals: Vec<f64>,
}

/// Evaluations at which the density was positive.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub points: Vec<f64>,
    pub values: Vec<f64>,
    /// The model's own, if they were asked for.
    pub residuals: Vec<f64>,
}

impl<'a> Target<'a> {
    /// A target with the same prior and map, but the log density or log-likelihood `model`.
    ///
    /// The model is given the first `dim` coordinates. With a `residual_law`, the density of its
    /// residuals under that law replaces its value.
    pub(crate) fn with_stand_in<'s>(
        &self,
        (model, dim): (&'s dyn Model, usize),
        residual_law: Option<&'s Gaussian>,
        uses_gradient: bool,
    ) -> Target<'s>
    where
        'a: 's,
    {
        let problem = self.problem.with_log_density(model);
        let mut target = Target::new(&problem, self.evaluator.on_error(), self.monitor)
            .with_gradients(uses_gradient);
        let leading = (dim < problem.dim).then_some(dim);
        if leading.is_some() || residual_law.is_some() {
            target.asks_gradient = false;
            target.stand_in =
                Some(Box::new(StandIn { leading, residual_law, ..Default::default() }));
        }
        target
    }

    /// Does `work`, and returns notes of what it evaluated. It must use no gradients.
    pub(crate) fn noting(
        &mut self,
        with_residuals: bool,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Notes> {
        let was_plain = self.stand_in.is_none();
        let stand_in = self.stand_in.get_or_insert_default();
        (stand_in.notes, stand_in.notes_residuals) = (Some(Notes::default()), with_residuals);
        let outcome = work(self);
        let notes = self.stand_in.as_mut().and_then(|stand_in| stand_in.notes.take());
        self.stand_in.take_if(|_| was_plain);
        outcome.map(|()| notes.unwrap_or_default())
    }

    /// Notes with the model's residuals at `points`, which are in the user's coordinates.
    pub(crate) fn residuals_at(&mut self, points: &[f64]) -> Result<Notes> {
        let count = points.len() / self.problem.dim;
        self.values.resize(count, 0.0);
        self.noting(true, |this| this.call_stand_in(points, count))
    }

    #[inline(never)]
    pub(super) fn call_stand_in(&mut self, points: &[f64], count: usize) -> Result<()> {
        let Some(stand_in) = self.stand_in.as_deref_mut().filter(|_| count > 0) else {
            return Ok(());
        };
        let rows = points.chunks_exact(self.problem.dim);
        let cut: Option<Vec<f64>> =
            stand_in.leading.map(|dim| rows.clone().flat_map(|row| &row[..dim]).copied().collect());
        let given = cut.as_deref().unwrap_or(points);
        let needs_residuals =
            stand_in.residual_law.is_some() || stand_in.notes.is_some() && stand_in.notes_residuals;
        let width = if needs_residuals { self.problem.model.residual_count() } else { 0 };
        let residuals = &mut stand_in.residuals;
        residuals.resize(count * width, 0.0);
        match width {
            0 => self.evaluator.log_densities(given, &mut self.values)?,
            _ => self.evaluator.log_densities_and_residuals(given, &mut self.values, residuals)?,
        }
        if let Some(notes) = &mut stand_in.notes {
            for (at, point) in rows.enumerate().filter(|(at, _)| self.values[*at].is_finite()) {
                notes.points.extend(point);
                notes.values.push(self.values[at]);
                notes.residuals.extend(&residuals[at * width..][..width]);
            }
        }
        if let Some(law) = stand_in.residual_law {
            let mut values = vec![0.0; count];
            law.inverse(residuals, Some(&mut values))?;
            for (value, new) in
                self.values.iter_mut().zip(values).filter(|(old, _)| old.is_finite())
            {
                *value = new.max(f64::NEG_INFINITY);
            }
        }
        Ok(())
    }
}
