//! A Python function as the forward model that predicts data.

use std::sync::{Arc, OnceLock};

use pullback::model::Quantity;
use pullback::model::graph::Piece;
use pyo3::prelude::*;

use super::scalar::call_with;
use crate::arguments::callable;
use crate::array::{Input, shape_text};
use crate::error::{invalid, stop_with};

/// The argument `forward`.
#[derive(Clone)]
pub struct Forward {
    function: Arc<Py<PyAny>>,
    /// The number of data. If it is not known, the first call tells.
    size: OnceLock<usize>,
    vectorized: bool,
}

impl Forward {
    /// A worker knows a forward model by this name.
    pub const NAME: &str = "forward";

    pub fn new(
        function: &Bound<'_, PyAny>,
        size: Option<usize>,
        vectorized: bool,
    ) -> PyResult<Self> {
        let size = size.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self { function: Arc::new(callable(Self::NAME, function)?), size, vectorized })
    }

    pub fn into_piece(self, dim: usize, size: usize) -> pullback::Result<Piece> {
        Piece::new(&[dim], &[size], move |x| {
            let mut outputs = Vec::new();
            self.evaluate(x, dim, &mut outputs).map(|()| outputs)
        })
    }

    fn call(
        &self,
        py: Python<'_>,
        points: &[f64],
        given: &[usize],
        outputs: &mut Vec<f64>,
    ) -> pullback::Result<()> {
        let returned = call_with(self.function.bind(py), points, given)?;
        let returned = Input::returned_by("forward", &returned).map_err(stop_with)?;
        let rows = &given[..given.len() - 1];
        let size =
            *self.size.get_or_init(|| returned.shape().get(rows.len()).copied().unwrap_or(1));
        let expected = [rows, &[size]].concat();
        // With one datum, its axis may be left out.
        if returned.shape() != expected && (size, returned.shape()) != (1, rows) {
            let (expected, found) = (shape_text(&expected), shape_text(returned.shape()));
            let reason = format!("must return shape {expected}, to match data, not {found}");
            return Err(stop_with(invalid("forward", reason)));
        }
        outputs.extend(returned.to_vec().map_err(stop_with)?);
        Ok(())
    }
}

impl Quantity for Forward {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> pullback::Result<()> {
        Python::attach(|py| match self.vectorized {
            true => self.call(py, points, &[points.len() / dim, dim], outputs),
            false => points.chunks_exact(dim).try_for_each(|x| self.call(py, x, &[dim], outputs)),
        })
    }

    fn is_pointwise(&self) -> bool {
        !self.vectorized
    }
}
