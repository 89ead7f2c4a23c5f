//! A Python operator as the square root of a Gaussian's covariance.

use std::sync::Mutex;

use pullback::field::Factor;
use pullback::run::locked;
use pyo3::prelude::*;

use crate::array::{self, Input};
use crate::error::stop_with;

/// Python objects that act by `@`, each with its transpose.
#[derive(Debug)]
pub struct Operator {
    factor: [Py<PyAny>; 2],
    inverse: Option<[Py<PyAny>; 2]>,
    log_det: f64,
    /// A map may run on several threads, which a user's solver need not bear.
    turn: Mutex<()>,
}

impl Operator {
    pub fn new<'py>(
        factor: &Bound<'py, PyAny>,
        inverse: Option<&Bound<'py, PyAny>>,
        log_det: f64,
    ) -> PyResult<Self> {
        let with_transpose = |matrix: &Bound<'py, PyAny>| {
            PyResult::Ok([matrix.clone().unbind(), matrix.getattr("T")?.unbind()])
        };
        let (factor, inverse) = (with_transpose(factor)?, inverse.map(with_transpose).transpose()?);
        Ok(Self { factor, inverse, log_det, turn: Mutex::new(()) })
    }

    fn act(
        &self,
        is_inverse: bool,
        is_transposed: bool,
        vector: &mut [f64],
    ) -> pullback::Result<()> {
        let (name, pair) = match (is_inverse, &self.inverse) {
            (false, _) => ("factor", &self.factor),
            (true, Some(inverse)) => ("inverse_factor", inverse),
            (true, None) => return Err(pullback::Error::invalid("factor", "has no inverse")),
        };
        let _turn = locked(&self.turn);
        Python::attach(|py| {
            py.check_signals()?;
            let given = array::copied(py, vector, &[vector.len()])?;
            let image = pair[usize::from(is_transposed)].bind(py).matmul(given)?;
            let image = Input::returned_by(name, &image)?.returned_as(&[vector.len()]);
            image.map(|image| vector.copy_from_slice(&image))
        })
        .map_err(stop_with)
    }
}

impl Factor for Operator {
    fn multiply(&self, vector: &mut [f64]) -> pullback::Result<()> {
        self.act(false, false, vector)
    }

    fn multiply_transposed(&self, vector: &mut [f64]) -> pullback::Result<()> {
        self.act(false, true, vector)
    }

    fn log_det(&self) -> f64 {
        self.log_det
    }

    fn has_inverse(&self) -> bool {
        self.inverse.is_some()
    }

    fn solve(&self, vector: &mut [f64]) -> pullback::Result<()> {
        self.act(true, false, vector)
    }

    fn solve_transposed(&self, vector: &mut [f64]) -> pullback::Result<()> {
        self.act(true, true, vector)
    }
}
