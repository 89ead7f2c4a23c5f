//! Models that share a batch among workers of their own: processes, a cluster or servers.

use super::{Model, OnError, check_quantity_width};
use crate::run::{Error, Result};

/// What a model can give besides its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    /// The value alone.
    Nothing,
    /// The gradient.
    Gradient,
    /// The residuals.
    Residuals,
}

impl Extra {
    /// How many numbers go with each value of `model`, at points of `dim` numbers.
    pub(crate) fn width(self, model: &dyn Model, dim: usize) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Gradient => dim,
            Self::Residuals => model.residual_count(),
        }
    }
}

/// Receives the index of a point in its batch, and its row or its failure.
///
/// A model's row is its value and then the [`Extra`]. A quantity's row is its outputs.
pub type Finished<'a> = dyn FnMut(usize, Result<&[f64]>) -> Result<()> + 'a;

impl dyn Model + '_ {
    /// Makes `rows` hold the row of each point, as [`Workers`] report them.
    #[inline]
    pub fn write_rows(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        rows: &mut Vec<f64>,
    ) -> Result<()> {
        let width = extra.width(self, dim);
        let count = points.len() / dim;
        rows.resize(count * (1 + width), 0.0);
        let (values, extras) = rows.split_at_mut(count);
        match extra {
            Extra::Nothing => self.evaluate(points, values),
            Extra::Gradient => self.evaluate_with_gradient(points, values, extras),
            Extra::Residuals => self.evaluate_with_residuals(points, values, extras),
        }?;
        if count > 1 && width > 0 {
            let pairs = values.iter().zip(extras.chunks_exact(width));
            *rows =
                pairs.flat_map(|(value, more)| [value].into_iter().chain(more)).copied().collect();
        }
        Ok(())
    }
}

/// The methods by which a [`Model`] or a [`Quantity`](super::Quantity) asks to be called just as
/// the one in its field `inner` is. It must implement [`Workers`] by way of the workers of that.
macro_rules! called_like {
    ($inner:ident) => {
        fn is_concurrent(&self) -> bool {
            self.$inner.is_concurrent()
        }

        fn is_pointwise(&self) -> bool {
            self.$inner.is_pointwise()
        }

        fn workers(&self) -> Option<&dyn $crate::model::Workers> {
            self.$inner.workers().and(Some(self))
        }
    };
}
pub(crate) use called_like;

/// Evaluates many points at once, and reports each as soon as it is done.
///
/// A [`Model`] or [`Quantity`](super::Quantity) that has workers is given whole
/// batches through them. A failure then costs only its own point, and a wrapper, such as a
/// journal, sees each result while the rest of the batch still runs.
pub trait Workers: Send + Sync {
    /// Calls `finished` once for each point, in any order, on the calling thread.
    ///
    /// The model's own failure at a point goes to `finished`, made by [`Error::model`]. If
    /// `finished` returns an error, the other points are given up and that error is returned.
    fn evaluate_each(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> Result<()>;
}

impl dyn Workers + '_ {
    /// Writes a model's value and `extra` for each point. A rejected failure gives NaN.
    pub fn fill(
        &self,
        points: &[f64],
        values: &mut [f64],
        (extra, extras): (Extra, &mut [f64]),
        on_error: OnError,
    ) -> Result<()> {
        let (dim, width) = (points.len() / values.len(), extras.len() / values.len());
        self.each_once(points, dim, extra, &mut |index, row| {
            match row {
                Ok([value, rest @ ..]) if rest.len() == width => {
                    values[index] = *value;
                    extras[index * width..][..width].copy_from_slice(rest);
                }
                Ok(row) => {
                    let (expected, found) = (1 + width, row.len());
                    let reason = format!("must give {expected} numbers for a point, not {found}");
                    return Err(Error::invalid("model", reason));
                }
                Err(Error::Model { .. }) if on_error == OnError::Reject => values[index] = f64::NAN,
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }

    /// Appends a quantity's outputs at each point. After a failure, only the leading points that
    /// had finished are appended.
    pub fn append(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()> {
        let (mut rows, mut width) = (vec![None; points.len() / dim], None);
        let outcome = self.each_once(points, dim, Extra::Nothing, &mut |index, row| {
            let row = row?;
            check_quantity_width(*width.get_or_insert(row.len()), row.len())?;
            rows[index] = Some(row.to_vec());
            Ok(())
        });
        outputs.extend(rows.into_iter().map_while(|row| row).flatten());
        outcome
    }

    /// `evaluate_each`, held to its promise, and with each failure told its point.
    fn each_once(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        let mut is_done = vec![false; points.len() / dim];
        let broken = || Error::invalid("workers", "must report each point exactly once");
        self.evaluate_each(points, dim, extra, &mut |index, row| {
            *is_done.get_mut(index).filter(|is_done| !**is_done).ok_or_else(broken)? = true;
            let located = |error| match error {
                Error::Model { source, batch, .. } => {
                    let point = points[index * dim..][..dim].to_vec();
                    Error::Model { source, point, batch: batch.max(1) }
                }
                error => error,
            };
            finished(index, row.map_err(located))
        })?;
        if is_done.contains(&false) { Err(broken()) } else { Ok(()) }
    }
}
