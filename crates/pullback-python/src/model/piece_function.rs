//! A Python function of several arrays, as one of a piece's functions of flat vectors.

use pullback::{Error, Result};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{callable, is_list};
use crate::array::{self, Input, shape_text};
use crate::error::{from_model, stop_with};

pub struct PieceFunction {
    name: &'static str,
    function: Py<PyAny>,
    /// The sizes of the arrays that each flat argument is cut into.
    takes: Vec<Vec<usize>>,
    returns: Vec<usize>,
}

impl PieceFunction {
    pub fn new(
        name: &'static str,
        function: &Bound<'_, PyAny>,
        takes: &[&[usize]],
        returns: &[usize],
    ) -> PyResult<Self> {
        let takes = takes.iter().map(|sizes| sizes.to_vec()).collect();
        Ok(Self { name, function: callable(name, function)?, takes, returns: returns.to_vec() })
    }

    /// The returned arrays, end to end.
    pub fn call(&self, arguments: &[&[f64]]) -> Result<Vec<f64>> {
        Python::attach(|py| {
            let (returned, count) = (self.invoke(py, arguments)?, self.returns.len());
            if let [size] = self.returns[..] {
                return self.read(&returned, &[size]);
            }
            let parts = is_list(&returned)
                .then(|| returned.extract::<Vec<Bound<'_, PyAny>>>().ok())
                .flatten();
            let parts = parts.filter(|parts| parts.len() == count).ok_or_else(|| {
                Error::invalid(self.name, format!("must return a tuple of {count} arrays"))
            })?;
            let parts =
                parts.iter().zip(&self.returns).map(|(part, &size)| self.read(part, &[size]));
            Ok(parts.collect::<Result<Vec<_>>>()?.concat())
        })
    }

    /// The one returned matrix, with a column for each number of `x`.
    pub fn call_for_matrix(&self, x: &[f64]) -> Result<Vec<f64>> {
        let shape = [self.returns.iter().sum(), x.len()];
        Python::attach(|py| self.read(&self.invoke(py, &[x])?, &shape))
    }

    fn invoke<'py>(&self, py: Python<'py>, arguments: &[&[f64]]) -> Result<Bound<'py, PyAny>> {
        py.check_signals().map_err(stop_with)?;
        let mut arrays = Vec::new();
        for (values, sizes) in arguments.iter().zip(&self.takes) {
            let mut start = 0;
            for &size in sizes {
                arrays
                    .push(array::copied(py, &values[start..][..size], &[size]).map_err(stop_with)?);
                start += size;
            }
        }
        let arrays = PyTuple::new(py, arrays).map_err(stop_with)?;
        self.function.bind(py).call1(arrays).map_err(|error| from_model(py, error))
    }

    /// Axes of length 1 may be left out.
    fn read(&self, returned: &Bound<'_, PyAny>, shape: &[usize]) -> Result<Vec<f64>> {
        let returned = Input::returned_by(self.name, returned).map_err(stop_with)?;
        let is_long = |len: &&usize| **len != 1;
        if !returned.shape().iter().filter(is_long).eq(shape.iter().filter(is_long)) {
            let (expected, found) = (shape_text(shape), shape_text(returned.shape()));
            let reason = format!("must return shape {expected}, not {found}");
            return Err(Error::invalid(self.name, reason));
        }
        returned.to_vec().map_err(stop_with)
    }
}
