//! A Python function as a [`Model`].

use std::sync::Arc;

use pullback::Model;
use pullback::model::Workers;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyTuple};

use super::c_function::CFunction;
use super::gaussian_likelihood::PyGaussianLikelihood;
use super::piece::PyPiece;
use crate::arguments::callable;
use crate::array::{self, Input, shape_text};
use crate::error::{from_model, invalid, stop_with, to_python, wrong_type};

/// A function with one real value a point.
///
/// Only the thread that began the run calls it, unless it is a C function or a graph of built-in
/// pieces.
pub struct PyModel {
    name: &'static str,
    function: Py<PyAny>,
    /// What to call in place of `function`, which keeps it alive.
    compiled: Option<CFunction>,
    /// What to call in place of `function`, if that is a piece or a Gaussian likelihood.
    native: Option<Arc<dyn Model>>,
    gradient: Gradient,
    vectorized: bool,
}

enum Gradient {
    Unknown,
    /// The function returns (value, gradient).
    Paired,
    Separate(Py<PyAny>),
}

impl PyModel {
    /// Wraps the argument `name`: a function of an (n, d) batch if `vectorized`, else of a (d,)
    /// point. A C function always takes a point.
    pub fn new(name: &'static str, value: &Bound<'_, PyAny>, vectorized: bool) -> PyResult<Self> {
        let (function, compiled) = (callable(name, value)?, CFunction::find(name, value)?);
        let native: Option<Arc<dyn Model>> = if let Ok(piece) = value.cast::<PyPiece>() {
            piece.get().0.check_scalar(name).map_err(to_python)?;
            Some(Arc::new(piece.get().0.clone()))
        } else {
            value.cast::<PyGaussianLikelihood>().ok().map(|own| own.get().model.clone())
        };
        Ok(Self { name, function, compiled, native, gradient: Gradient::Unknown, vectorized })
    }

    /// Wraps the argument `potential`, which always takes a batch.
    pub fn potential(function: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new("potential", function, true)
    }

    /// Adds the argument `gradient`: a function, or whether the model returns one with its value.
    pub fn with_gradient(self, value: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let Some(value) = value else { return Ok(self) };
        let gradient = match value.extract::<bool>() {
            Ok(false) => return Ok(self),
            Ok(true) if self.has_gradient() || self.native.is_some() => return Ok(self),
            Ok(true) => Gradient::Paired,
            Err(_) if value.is_callable() => Gradient::Separate(value.clone().unbind()),
            Err(_) => return Err(wrong_type("gradient", "a function or True", value)),
        };
        if self.compiled.is_some() || CFunction::find("gradient", value)?.is_some() {
            let reason = "must, in C, come from the model itself, as double f(int dim, double *x, \
                double *gradient)";
            return Err(invalid("gradient", reason));
        }
        Ok(Self { gradient, native: None, ..self })
    }

    fn native(&self) -> pullback::Result<&dyn Model> {
        self.native
            .as_deref()
            .ok_or_else(|| pullback::Error::invalid(self.name, "is a plain function"))
    }

    /// What a worker makes the same model from.
    pub fn arguments<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let gradient = match &self.gradient {
            Gradient::Unknown => py.None(),
            Gradient::Paired => true.into_py_any(py)?,
            Gradient::Separate(function) => function.clone_ref(py),
        };
        (self.name, &self.function, gradient, self.vectorized, true).into_pyobject(py)
    }

    /// Writes the values, and the gradients too unless that slice is empty.
    fn call_all(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> pullback::Result<()> {
        let dim = points.len() / values.len();
        Python::attach(|py| {
            if self.vectorized {
                return self.call(py, points, &[values.len(), dim], values, gradients);
            }
            let mut gradients = gradients.chunks_mut(dim);
            points.chunks_exact(dim).zip(values.chunks_mut(1)).try_for_each(|(point, value)| {
                self.call(py, point, &[dim], value, gradients.next().unwrap_or_default())
            })
        })
    }

    fn call(
        &self,
        py: Python<'_>,
        points: &[f64],
        shape: &[usize],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> pullback::Result<()> {
        let returned = call_with(self.function.bind(py), points, shape)?;
        if let Gradient::Paired = self.gradient {
            return self.read_pair(&returned, shape, values, gradients).map_err(stop_with);
        }
        self.read(&returned, shape, values).map_err(stop_with)?;
        match &self.gradient {
            Gradient::Separate(function) if !gradients.is_empty() => {
                call_gradient(function.bind(py), points, shape, values, gradients)
            }
            _ => Ok(()),
        }
    }

    fn read_pair(
        &self,
        returned: &Bound<'_, PyAny>,
        given: &[usize],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> PyResult<()> {
        let Some(pair) = returned.cast::<PyTuple>().ok().filter(|pair| pair.len() == 2) else {
            let name = format!("with gradient=True, the result of {}", self.name);
            return Err(wrong_type(&name, "a pair (value, gradient)", returned));
        };
        self.read(&pair.get_item(0)?, given, values)?;
        if gradients.is_empty() || !values.iter().any(|value| value.is_finite()) {
            return Ok(());
        }
        read_gradients(&pair.get_item(1)?, given, gradients)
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
        copy_into(&returned, values)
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

pub fn call_with<'py>(
    function: &Bound<'py, PyAny>,
    points: &[f64],
    shape: &[usize],
) -> pullback::Result<Bound<'py, PyAny>> {
    let py = function.py();
    // Compiled functions never look for Ctrl-C themselves.
    py.check_signals().map_err(stop_with)?;
    let argument = array::copied(py, points, shape).map_err(stop_with)?;
    function.call1((argument,)).map_err(|error| from_model(py, error))
}

/// Asks for the gradient only where the value is finite, since elsewhere it may not exist.
fn call_gradient(
    function: &Bound<'_, PyAny>,
    points: &[f64],
    shape: &[usize],
    values: &[f64],
    gradients: &mut [f64],
) -> pullback::Result<()> {
    let call = |points: &[f64], shape: &[usize], gradients: &mut [f64]| {
        read_gradients(&call_with(function, points, shape)?, shape, gradients).map_err(stop_with)
    };
    if values.iter().all(|value| value.is_finite()) {
        return call(points, shape, gradients);
    }
    let dim = points.len() / values.len();
    let rows: Vec<usize> = (0..values.len()).filter(|&row| values[row].is_finite()).collect();
    if !rows.is_empty() {
        let inside: Vec<f64> =
            rows.iter().flat_map(|row| &points[row * dim..][..dim]).copied().collect();
        call(&inside, &[rows.len(), dim], &mut gradients[..inside.len()])?;
    }
    for (at, row) in rows.into_iter().enumerate().rev() {
        gradients.copy_within(at * dim..(at + 1) * dim, row * dim);
    }
    Ok(())
}

fn read_gradients(returned: &Bound<'_, PyAny>, given: &[usize], into: &mut [f64]) -> PyResult<()> {
    let returned = Input::returned_by("gradient", returned)?;
    // With one variable, its axis may be left out.
    if returned.shape() == given || given.split_last() == Some((&1, returned.shape())) {
        return copy_into(&returned, into);
    }
    let (given, found) = (shape_text(given), shape_text(returned.shape()));
    Err(invalid("gradient", format!("must have the shape of its argument, {given}, not {found}")))
}

fn copy_into(returned: &Input<'_>, into: &mut [f64]) -> PyResult<()> {
    match returned.as_slice() {
        Some(numbers) => into.copy_from_slice(numbers),
        None => into.copy_from_slice(returned.to_output()?.as_mut_slice()),
    }
    Ok(())
}

impl Model for PyModel {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> pullback::Result<()> {
        match (&self.compiled, &self.native) {
            (Some(compiled), _) => compiled.evaluate(points, values),
            (_, Some(native)) => native.evaluate(points, values),
            _ => self.call_all(points, values, &mut []),
        }
    }

    fn has_gradient(&self) -> bool {
        !matches!(self.gradient, Gradient::Unknown)
            || self.compiled.is_some_and(|compiled| compiled.has_gradient())
            || self.native.as_deref().is_some_and(Model::has_gradient)
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> pullback::Result<()> {
        match (&self.compiled, &self.native) {
            (Some(compiled), _) => compiled.evaluate_with_gradient(points, values, gradients),
            (_, Some(native)) => native.evaluate_with_gradient(points, values, gradients),
            _ => self.call_all(points, values, gradients),
        }
    }

    fn has_hessian_action(&self) -> bool {
        self.native.as_deref().is_some_and(Model::has_hessian_action)
    }

    fn hessian_action(
        &self,
        x: &[f64],
        direction: &[f64],
        action: &mut [f64],
    ) -> pullback::Result<()> {
        self.native()?.hessian_action(x, direction, action)
    }

    fn residual_count(&self) -> usize {
        self.native.as_deref().map_or(0, Model::residual_count)
    }

    fn evaluate_with_residuals(
        &self,
        points: &[f64],
        values: &mut [f64],
        residuals: &mut [f64],
    ) -> pullback::Result<()> {
        self.native()?.evaluate_with_residuals(points, values, residuals)
    }

    fn is_concurrent(&self) -> bool {
        self.compiled.is_some() || self.native.as_deref().is_some_and(Model::is_concurrent)
    }

    fn is_pointwise(&self) -> bool {
        self.native.as_deref().map_or(!self.vectorized, Model::is_pointwise)
    }

    fn workers(&self) -> Option<&dyn Workers> {
        self.native.as_deref().and_then(Model::workers)
    }
}
