//! A Python function as a [`Model`].

use pullback::Model;
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use crate::array::{self, Input, shape_text};
use crate::error::{from_model, invalid, stop_with, wrong_type};

/// A Python function with one real value a point. Only the thread that began the run calls it.
pub struct PyModel {
    name: &'static str,
    function: Py<PyAny>,
    vectorized: bool,
}

impl PyModel {
    /// Wraps the argument `name`: a function of an (n, d) batch if `vectorized`, else of a (d,) point.
    pub fn new(
        name: &'static str,
        function: &Bound<'_, PyAny>,
        vectorized: bool,
    ) -> PyResult<Self> {
        if !function.is_callable() {
            return Err(wrong_type(name, "callable", function));
        }
        Ok(Self { name, function: function.clone().unbind(), vectorized })
    }

    /// Wraps the argument `potential`, which always takes a batch.
    pub fn potential(function: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new("potential", function, true)
    }

    fn call(
        &self,
        py: Python<'_>,
        points: &[f64],
        shape: &[usize],
        values: &mut [f64],
    ) -> pullback::Result<()> {
        // Compiled functions never look for Ctrl-C themselves.
        py.check_signals().map_err(stop_with)?;
        let argument = array::copied(py, points, shape).map_err(stop_with)?;
        let returned =
            self.function.bind(py).call1((argument,)).map_err(|error| from_model(py, error))?;
        self.read(&returned, shape, values).map_err(stop_with)
    }

    fn read(
        &self,
        returned: &Bound<'_, PyAny>,
        given: &[usize],
        values: &mut [f64],
    ) -> PyResult<()> {
        let count = values.len();
        if let ([value], Ok(number)) = (&mut *values, returned.cast::<PyFloat>()) {
            *value = number.value();
            return Ok(());
        }
        let returned = Input::returned_by(self.name, returned)?;
        let fits = match *returned.shape() {
            [] => count == 1,
            [rows] | [rows, 1] => rows == count,
            _ => false,
        };
        if !fits {
            return Err(self.wrong_shape(given, returned.shape()));
        }
        match returned.as_slice() {
            Some(numbers) => values.copy_from_slice(numbers),
            None => values.copy_from_slice(returned.to_output()?.as_mut_slice()),
        }
        Ok(())
    }

    #[cold]
    fn wrong_shape(&self, given: &[usize], returned: &[usize]) -> PyErr {
        let expected = if self.vectorized {
            format!("shape {} for a batch", shape_text(&given[..1]))
        } else {
            "one number for a point".into()
        };
        let (given, returned) = (shape_text(given), shape_text(returned));
        invalid(
            self.name,
            format!("must return {expected} of shape {given}, but returned shape {returned}"),
        )
    }
}

impl Model for PyModel {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> pullback::Result<()> {
        let dim = points.len() / values.len();
        Python::attach(|py| {
            if self.vectorized {
                return self.call(py, points, &[values.len(), dim], values);
            }
            let mut calls = points.chunks_exact(dim).zip(values.chunks_mut(1));
            calls.try_for_each(|(point, value)| self.call(py, point, &[dim], value))
        })
    }

    fn is_pointwise(&self) -> bool {
        !self.vectorized
    }
}
