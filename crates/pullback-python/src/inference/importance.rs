//! `pullback.run_importance_sampling` and its result.

use std::sync::Arc;

use pullback::{ImportanceOptions, ImportanceResult, run_importance_sampling_stored};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::monte_carlo::points;
use crate::arguments::{count, quasi};
use crate::array::{self, Array};
use crate::estimate::estimator::PySampleEstimator;
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::model::PyModel;
use crate::outcome::Outcome;
use crate::pickle::{Reduced, reduce, restore};
use crate::run_options::RunOptions;

/// Weights `n` draws from a map by w = exp(-potential) / p, for the map's density p.
///
/// `dirt` is any Map, and `potential` the whole negative log posterior: it takes an (m, d) array
/// and returns m values. The mean weight estimates the evidence without bias; other estimates are
/// self-normalised. `quasi` and `replicates` are as for `run_monte_carlo`, and failures and
/// warnings as for `run_irt_pcn`.
///
/// `workers` is a number of processes to evaluate the model in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
#[pyfunction]
#[pyo3(
    signature = (
        potential, dirt, n, *, quasi = false, replicates = None, **keywords
    ),
    text_signature = "(potential, dirt, n, *, quasi=False, replicates=None, on_error='raise', \
        seed=None, threads=None, workers=None, executor=None, store=None, verbose=True)"
)]
pub fn run_importance_sampling<'py>(
    potential: &Bound<'py, PyAny>,
    dirt: &Bound<'py, PyAny>,
    n: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = quasi)] quasi: bool,
    replicates: Option<&Bound<'py, PyAny>>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let run = RunOptions::new(Keywords::new("run_importance_sampling", keywords)?)?;
    let (potential, map) = (PyModel::potential(potential)?, PyMap::from_argument("dirt", dirt)?);
    let (n, points) = (count("n", n)?, points(quasi, replicates)?);
    let options = ImportanceOptions { points, seed: run.seed, on_error: run.on_error };
    let model = run.pool()?.model(potential)?;
    run.sample(dirt.py(), ImportanceResult::warnings, |monitor| match &run.store {
        Some(store) => run_importance_sampling_stored(store, &*model, &*map, n, &options, monitor),
        None => pullback::run_importance_sampling(&*model, &*map, n, &options, monitor),
    })
}

/// Draws from a map with their weights. Its estimates use the weights; `xs` alone follows the map.
#[pyclass(name = "ImportanceResult", module = "pullback", extends = PySampleEstimator, frozen)]
pub struct PyImportanceResult(Arc<ImportanceResult>);

impl Outcome for ImportanceResult {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        PySampleEstimator::extended(py, self, PyImportanceResult).map(Bound::into_any)
    }
}

#[pymethods]
impl PyImportanceResult {
    /// The potential at each row of `xs`, shape (n,).
    #[getter]
    fn potentials<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        array::view(this, |own| own.0.potentials())
    }

    /// log w for each row of `xs`, not normalised, shape (n,).
    #[getter]
    fn log_weights<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        array::view(this, |own| own.0.log_weights())
    }

    /// The logarithm of the mean weight, which estimates the log of the integral of exp(-potential).
    #[getter]
    fn log_evidence(&self) -> f64 {
        self.0.log_evidence()
    }

    /// The standard error of `log_evidence`.
    #[getter]
    fn log_evidence_error(&self) -> f64 {
        self.0.log_evidence_error()
    }

    /// The effective sample size of the weights, (sum w)^2 / sum w^2: one count.
    #[getter]
    fn ess(&self) -> f64 {
        self.0.ess()
    }

    /// The shape of the weights' upper tail. Above 0.7, averages settle too slowly to be trusted.
    #[getter]
    fn pareto_k(&self) -> f64 {
        self.0.pareto_k()
    }

    /// Whether `ess` is at least 400, the weights have no heavy tail, and the map has no warnings.
    #[getter]
    fn converged(&self) -> bool {
        self.0.converged()
    }

    /// Failed evaluations, then each reason why the run has not converged, and what to do.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// Every point given to the model.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.0.evaluations()
    }

    /// The seed that repeats the run.
    #[getter]
    fn seed(&self) -> u64 {
        self.0.seed()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Reduced<'py>> {
        reduce(this, &*this.get().0)
    }

    #[staticmethod]
    fn _restore<'py>(py: Python<'py>, state: &[u8]) -> PyResult<Bound<'py, PyAny>> {
        restore::<ImportanceResult>(state)?.into_python(py)
    }
}
