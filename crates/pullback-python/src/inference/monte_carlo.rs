//! `pullback.run_monte_carlo` and its result.

use std::sync::Arc;

use pullback::{MonteCarloOptions, MonteCarloResult, Points, SampleEstimator};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{count, optional, quasi, vectorized};
use crate::array::{self, Array};
use crate::error::invalid;
use crate::estimate::estimator::PySampleEstimator;
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::model::quantity::PyFunction;
use crate::outcome::Outcome;
use crate::pickle::{Reduced, reduce, restore};
use crate::run_options::RunOptions;

/// Evaluates `qoi` at `n` draws from `prior`, which is any Map, and estimates its distribution.
///
/// `qoi` takes one point, or an (m, d) batch if `vectorized`. Its value is a number or an array.
///
/// `quasi=True` takes scrambled Sobol points, which for a smooth function give a much smaller
/// error. That error is found from independent `replicates`: by default 16 to 31 of them, each a
/// power of two long. `n` is rounded down to fit.
///
/// An exception reaches you with the values so far as its `partial_result`. Any reason to doubt
/// the result is issued as a `PullbackWarning`.
///
/// `workers` is a number of processes to evaluate the model in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
#[pyfunction]
#[pyo3(
    signature = (qoi, prior, n, *, quasi = false, replicates = None, vectorized = false, **keywords),
    text_signature = "(qoi, prior, n, *, quasi=False, replicates=None, vectorized=False, \
        seed=None, threads=None, workers=None, executor=None, store=None, verbose=True)"
)]
pub fn run_monte_carlo<'py>(
    qoi: &Bound<'py, PyAny>,
    prior: &Bound<'py, PyAny>,
    n: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = quasi)] quasi: bool,
    replicates: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = vectorized)] vectorized: bool,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let run = RunOptions::new(Keywords::new("run_monte_carlo", keywords)?.without(&["on_error"])?)?;
    let map = PyMap::from_argument("prior", prior)?;
    let qoi = PyFunction::new("qoi", qoi, vectorized)?;
    let (n, options) =
        (count("n", n)?, MonteCarloOptions { points: points(quasi, replicates)?, seed: run.seed });
    let qoi = run.pool()?.quantity(qoi)?;
    run.sample(prior.py(), MonteCarloResult::warnings, |monitor| match &run.store {
        Some(store) => pullback::run_monte_carlo_stored(store, &*qoi, &*map, n, &options, monitor),
        None => pullback::run_monte_carlo(&*qoi, &*map, n, &options, monitor),
    })
}

/// The points that `quasi` and `replicates` ask for.
pub fn points(quasi: bool, replicates: Option<&Bound<'_, PyAny>>) -> PyResult<Points> {
    match optional("replicates", replicates, count)? {
        replicates if quasi => Ok(Points::Sobol { replicates }),
        None => Ok(Points::Random),
        Some(_) => Err(invalid("replicates", "has no use without quasi=True")),
    }
}

/// A quantity of interest at draws from a map. `draws`, `names` and every estimate are of the
/// quantity's values, flattened; `xs` holds the points.
#[pyclass(name = "MonteCarloResult", module = "pullback", extends = PySampleEstimator, frozen)]
pub struct PyMonteCarloResult(Arc<MonteCarloResult>);

impl Outcome for MonteCarloResult {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        PySampleEstimator::extended(py, self, PyMonteCarloResult).map(Bound::into_any)
    }
}

#[pymethods]
impl PyMonteCarloResult {
    /// The points at which the quantity was evaluated, shape (n, d).
    #[getter]
    fn xs<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        array::view_of_rows(this, |own| own.0.xs())
    }

    /// The quantity at each row of `xs`, shape (n, k).
    #[getter]
    fn qois<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        array::view_of_rows(this, |own| own.0.draws())
    }

    /// The map's warnings, then any reason to doubt a mean or its standard error.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// The number of points at which the quantity was evaluated.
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
        restore::<MonteCarloResult>(state)?.into_python(py)
    }
}
