//! A Python function of the draws, whose value may be an array of any one shape.

use std::sync::OnceLock;

use pullback::model::Quantity;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyTuple};

use crate::arguments::callable;
use crate::array::{self, Input, shape_text};
use crate::error::{invalid, stop_with, to_python};
use crate::job;

/// It learns the shape of its values from the first call.
pub struct PyFunction {
    name: &'static str,
    function: Py<PyAny>,
    vectorized: bool,
    shape: OnceLock<Vec<usize>>,
}

impl PyFunction {
    /// Wraps the argument `name`: a function of an (n, d) batch if `vectorized`, else of a point.
    pub fn new(
        name: &'static str,
        function: &Bound<'_, PyAny>,
        vectorized: bool,
    ) -> PyResult<Self> {
        Ok(Self { name, function: callable(name, function)?, vectorized, shape: OnceLock::new() })
    }

    /// The shape of the value at one point.
    pub fn shape(&self) -> &[usize] {
        self.shape.get().map_or(&[], Vec::as_slice)
    }

    /// Whether it takes a batch.
    pub fn is_vectorized(&self) -> bool {
        self.vectorized
    }

    /// What a worker makes the same function from.
    pub fn arguments<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (self.name, &self.function, py.None(), self.vectorized, false).into_pyobject(py)
    }

    fn call(
        &self,
        py: Python<'_>,
        points: &[f64],
        given: &[usize],
        values: &mut Vec<f64>,
    ) -> PyResult<()> {
        py.check_signals()?;
        let returned = self.function.bind(py).call1((array::copied(py, points, given)?,));
        let returned = returned.map_err(|error| {
            let batch = points.len() / given[given.len() - 1];
            to_python(pullback::Error::model(error).in_call(points, batch))
        })?;
        if let (Some([]), [_], Ok(number)) =
            (self.shape.get().map(Vec::as_slice), given, returned.cast::<PyFloat>())
        {
            values.push(number.value());
            return Ok(());
        }
        let returned = Input::returned_by(self.name, &returned)?;
        let rows = &given[..given.len() - 1];
        let found = || shape_text(returned.shape());
        let reason = match returned.shape().strip_prefix(rows) {
            None => {
                format!("must return a row for each of {} points, not shape {}", given[0], found())
            }
            Some(shape) if shape.contains(&0) => {
                format!("must return numbers, not shape {}", found())
            }
            Some(shape) if self.shape.get_or_init(|| shape.to_vec()) != shape => {
                let (first, later) = (shape_text(self.shape()), shape_text(shape));
                format!("must keep to one shape at every point, but gave {first} and then {later}")
            }
            Some(_) => {
                values.extend_from_slice(&returned.to_slice()?);
                return Ok(());
            }
        };
        Err(invalid(self.name, reason))
    }
}

impl Quantity for PyFunction {
    fn evaluate(&self, points: &[f64], dim: usize, values: &mut Vec<f64>) -> pullback::Result<()> {
        Python::attach(|py| match self.vectorized {
            true => self.call(py, points, &[points.len() / dim, dim], values),
            false => points.chunks_exact(dim).try_for_each(|x| self.call(py, x, &[dim], values)),
        })
        .map_err(stop_with)
    }

    fn is_pointwise(&self) -> bool {
        !self.vectorized
    }
}

/// Does `work` with the argument `function`. Also returns the shape that it gave its values.
pub fn lend<T: Send>(
    function: &Bound<'_, PyAny>,
    vectorized: bool,
    work: impl FnOnce(&PyFunction) -> pullback::Result<T> + Send,
) -> PyResult<(T, Vec<usize>)> {
    let wrapped = PyFunction::new("function", function, vectorized)?;
    Ok((job::run(function.py(), None, false, |_| work(&wrapped))?, wrapped.shape().to_vec()))
}
