//! `pullback.rare_event` and its result.

use pullback::{Model, RareEventOptions, RareEventResult, rare_event_stored};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::arguments::{natural, optional, real};
use crate::error::invalid;
use crate::estimate::estimator::PySampleEstimator;
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::map::mixture::PyMixtureMap;
use crate::model::PyModel;
use crate::outcome::Outcome;
use crate::pickle::{reduce_with_map, restore, restore_map};
use crate::run_options::RunOptions;

/// The probability that `response` exceeds `threshold`, however small, with its standard error.
///
/// It is under `prior`, which is any Map, or under the posterior if `log_likelihood` is given. Both
/// functions take one point of shape (d,), or an (n, d) batch if `vectorized`. `gradient` is that of
/// `response`, or True if that returns the pair; none is needed. The response may be inf, which is in
/// the event. NaN is outside it, with a warning.
///
/// The run ends when the standard error is `relative_error` times the probability, or after
/// `max_evaluations` of the two functions together. Any reason to doubt the result is issued as a
/// `PullbackWarning`. The other arguments are as for `sample`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
#[pyfunction]
#[pyo3(
    signature = (
        response, threshold, prior, *, log_likelihood = None,
        relative_error = RareEventOptions::default().relative_error, gradient = None,
        vectorized = false, max_evaluations = None, **keywords
    ),
    text_signature = "(response, threshold, prior, *, log_likelihood=None, relative_error=0.02, \
        gradient=None, vectorized=False, max_evaluations=None, on_error='raise', seed=None, \
        threads=None, workers=None, executor=None, store=None, verbose=True)"
)]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn rare_event<'py>(
    response: &Bound<'py, PyAny>,
    threshold: &Bound<'py, PyAny>,
    prior: &Bound<'py, PyAny>,
    log_likelihood: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = tolerance)] relative_error: f64,
    gradient: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = Bound::is_truthy)] vectorized: bool,
    max_evaluations: Option<&Bound<'py, PyAny>>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let run = RunOptions::new(Keywords::new("rare_event", keywords)?)?;
    let response = PyModel::new("response", response, vectorized)?.with_gradient(gradient)?;
    let log_likelihood = log_likelihood
        .map(|model| PyModel::new("log_likelihood", model, vectorized))
        .transpose()?;
    if gradient.is_some() && log_likelihood.as_ref().is_some_and(|model| !model.has_gradient()) {
        let reason =
            "has no use unless log_likelihood has one too: give that as a Piece with a gradient";
        return Err(invalid("gradient", reason));
    }
    let (threshold, map) = (real("threshold", threshold)?, PyMap::from_argument("prior", prior)?);
    let max_evaluations = optional("max_evaluations", max_evaluations, natural)?;
    let RunOptions { on_error, seed, .. } = run;
    let options = RareEventOptions { relative_error, max_evaluations, on_error, seed };
    let pool = run.pool()?;
    let response = pool.model(response)?;
    let log_likelihood = log_likelihood.map(|model| pool.model(model)).transpose()?;
    let (response, likelihood) = (&*response, log_likelihood.as_deref());
    run.sample(prior.py(), RareEventResult::warnings, |monitor| match &run.store {
        Some(store) => {
            rare_event_stored(store, response, threshold, map, likelihood, &options, monitor)
        }
        None => pullback::rare_event(response, threshold, map, likelihood, &options, monitor),
    })
}

fn tolerance(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    real("relative_error", value)
}

/// The probability of an event, with its error and the draws that fell in it.
#[pyclass(name = "RareEventResult", module = "pullback", frozen)]
pub struct PyRareEventResult {
    result: RareEventResult,
    /// The map that the draws came through.
    #[pyo3(get)]
    map: Option<Py<PyAny>>,
}

impl Outcome for RareEventResult {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let map = self.map().map(|map| Py::new(py, PyMixtureMap::wrap(map.clone()))).transpose()?;
        Ok(Bound::new(py, PyRareEventResult { result: self, map: map.map(Py::into_any) })?
            .into_any())
    }
}

#[pymethods]
impl PyRareEventResult {
    /// The estimate.
    #[getter]
    fn probability(&self) -> f64 {
        self.result.probability()
    }

    /// The standard error of `probability`.
    #[getter]
    fn standard_error(&self) -> f64 {
        self.result.standard_error()
    }

    /// The standard error over the probability.
    #[getter]
    fn relative_error(&self) -> f64 {
        self.result.relative_error()
    }

    /// Weighted draws of the parameters, given the event: how it comes about.
    #[getter]
    fn given_event(&self) -> PySampleEstimator {
        PySampleEstimator::from_samples(self.result.given_event().clone())
    }

    /// Whether the error is what was asked, the weights have no heavy tail, and nothing suggests that
    /// a part of the event was missed.
    #[getter]
    fn converged(&self) -> bool {
        self.result.converged()
    }

    /// Failed evaluations, then each reason why the run has not converged, and what to do.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.result.warnings()
    }

    /// Every point given to the response, and every point given to the likelihood.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.result.evaluations()
    }

    /// The seed that repeats the run.
    #[getter]
    fn seed(&self) -> u64 {
        self.result.seed()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.result)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        reduce_with_map(this, &this.get().result, this.get().map.as_ref())
    }

    #[staticmethod]
    fn _restore(state: &[u8], map: Option<&Bound<'_, PyBytes>>) -> PyResult<Self> {
        Ok(Self { result: restore(state)?, map: restore_map(map)?.map(Bound::unbind) })
    }
}
