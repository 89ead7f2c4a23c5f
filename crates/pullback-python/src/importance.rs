//! `pullback.run_importance_sampling` and its result.

use std::sync::Arc;

use pullback::{ImportanceOptions, ImportanceResult, OnError, Store};
use pyo3::prelude::*;

use crate::arguments::{self, count};
use crate::array::Array;
use crate::estimator::{PySampleEstimator, view};
use crate::map::PyMap;
use crate::model::PyModel;
use crate::monte_carlo::{points, quasi};
use crate::outcome::{self, Outcome, Reduced, reduce, restore};
use crate::store::{self, Termination};
use crate::workers::Pool;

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
        potential, dirt, n, *, quasi = false, replicates = None, on_error = OnError::Raise,
        seed = None, threads = None, workers = None, executor = None, store = None, verbose = true
    ),
    text_signature = "(potential, dirt, n, *, quasi=False, replicates=None, on_error='raise', \
        seed=None, threads=None, workers=None, executor=None, store=None, verbose=True)"
)]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn run_importance_sampling<'py>(
    potential: &Bound<'py, PyAny>,
    dirt: &Bound<'py, PyAny>,
    n: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = quasi)] quasi: bool,
    replicates: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = arguments::on_error)] on_error: OnError,
    #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
    #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    workers: Option<&Bound<'py, PyAny>>,
    executor: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = store::argument)] store: Option<Store>,
    #[pyo3(from_py_with = Bound::is_truthy)] verbose: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (potential, map) = (PyModel::potential(potential)?, PyMap::from_argument("dirt", dirt)?);
    let (n, options) =
        (count("n", n)?, ImportanceOptions { points: points(quasi, replicates)?, seed, on_error });
    let potential = Pool::start(workers, executor, on_error)?.model(potential)?;
    let _termination = Termination::watch(dirt.py(), &store)?;
    outcome::run(dirt.py(), threads, verbose, ImportanceResult::warnings, |monitor| match &store {
        Some(store) => pullback::run_importance_sampling_stored(
            store,
            &*potential,
            &*map,
            n,
            &options,
            monitor,
        ),
        None => pullback::run_importance_sampling(&*potential, &*map, n, &options, monitor),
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
        let potentials = this.get().0.potentials();
        // SAFETY: the result is behind an `Arc` that the frozen object holds.
        unsafe { view(this, potentials, &[potentials.len()]) }
    }

    /// log w for each row of `xs`, not normalised, shape (n,).
    #[getter]
    fn log_weights<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        let log_weights = this.get().0.log_weights();
        // SAFETY: the result is behind an `Arc` that the frozen object holds.
        unsafe { view(this, log_weights, &[log_weights.len()]) }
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
