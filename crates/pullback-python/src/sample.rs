//! `pullback.sample` and the map that it returns.

use std::sync::Arc;
use std::time::Duration;

use pullback::dirt::MixtureMap;
use pullback::{DirtOptions, OnError, SampleOptions, SampleResult, Store};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyTuple};

use crate::arguments::{self, count, each, flag, optional, real, seconds};
use crate::dirt::PyDirt;
use crate::error::invalid;
use crate::map::PyMap;
use crate::mcmc_result::PyMCMCResult;
use crate::model::PyModel;
use crate::outcome::{self, Outcome};
use crate::store::{self, Termination};
use crate::workers::Pool;
use crate::{basis, job};

/// Draws from the posterior, prior times exp(log_likelihood), in as few evaluations as it can.
///
/// It builds a transport map, freezes it, and draws exactly through it until every coordinate has
/// `ess` effective draws. The result holds the draws, `log_evidence` with its error, the `map`, and
/// the verdict `converged`. Any reason to doubt it is issued as a `PullbackWarning`.
///
/// `log_likelihood` takes one point of shape (d,), or an (n, d) batch if `vectorized`. It may
/// return -inf for zero density. `gradient` is its gradient, or True if it returns the pair; none
/// is needed. A `GaussianLikelihood` of a forward model serves too. `prior` is a Prior, a Gaussian or any other Map.
///
/// With a list of log-likelihoods, from the cheapest to the finest, it builds the map on the first,
/// corrects it with a few evaluations of the others, and is exact for the last.
///
/// `max_evaluations` (by default a million, or 100 `ess`) and `max_seconds` end the run early, as
/// `stopped_by` then says; building gets half of each. `on_error="reject"` takes a point where the
/// model raises to have zero density. Otherwise the exception reaches you, with any draws so far as
/// its `partial_result`. A `seed` gives the same draws for any number of `threads`.
///
/// `workers` is a number of processes to evaluate the model in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
/// `max_seconds` then limits this call alone, and changes no draw.
#[pyfunction]
#[pyo3(
    signature = (
        log_likelihood, prior, *, ess = SampleOptions::default().ess, gradient = None,
        vectorized = false, max_evaluations = None, max_seconds = None, on_error = OnError::Raise,
        seed = None, threads = None, workers = None, executor = None, store = None, verbose = true
    ),
    text_signature = "(log_likelihood, prior, *, ess=1000, gradient=None, vectorized=False, \
        max_evaluations=None, max_seconds=None, on_error='raise', seed=None, threads=None, \
        workers=None, executor=None, store=None, verbose=True)"
)]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn sample<'py>(
    log_likelihood: &Bound<'py, PyAny>,
    prior: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = effective_size)] ess: usize,
    gradient: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = Bound::is_truthy)] vectorized: bool,
    max_evaluations: Option<&Bound<'py, PyAny>>,
    max_seconds: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = arguments::on_error)] on_error: OnError,
    #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
    #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    workers: Option<&Bound<'py, PyAny>>,
    executor: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = store::argument)] store: Option<Store>,
    #[pyo3(from_py_with = Bound::is_truthy)] verbose: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let models = levels(log_likelihood, gradient, vectorized)?;
    let map = PyMap::from_argument("prior", prior)?;
    let options = SampleOptions {
        ess,
        max_evaluations: optional("max_evaluations", max_evaluations, count)?.map(|n| n as u64),
        // Infinity is no limit at all.
        max_time: optional("max_seconds", max_seconds, seconds)?.filter(|&t| t < Duration::MAX),
        on_error,
        seed,
    };
    let pool = Pool::start(workers, executor, on_error)?;
    let models = models.into_iter().map(|model| pool.model(model)).collect::<PyResult<Vec<_>>>()?;
    let models: Vec<_> = models.iter().map(|model| &**model).collect();
    let warnings = |result: &SampleResult| result.warnings();
    let _termination = Termination::watch(prior.py(), &store)?;
    outcome::run(prior.py(), threads, verbose, warnings, |monitor| match &store {
        Some(store) => pullback::sample_levels_stored(store, &models, map, &options, monitor),
        None => pullback::sample_levels(&models, map, &options, monitor),
    })
}

/// One model, or a list of them with a list of gradients or one flag for all.
fn levels<'py>(
    functions: &Bound<'py, PyAny>,
    gradient: Option<&Bound<'py, PyAny>>,
    vectorized: bool,
) -> PyResult<Vec<PyModel>> {
    let model = |function: &Bound<'py, PyAny>, gradient: Option<&Bound<'py, PyAny>>| {
        PyModel::new("log_likelihood", function, vectorized)?.with_gradient(gradient)
    };
    if !(functions.is_instance_of::<PyList>() || functions.is_instance_of::<PyTuple>()) {
        return Ok(vec![model(functions, gradient)?]);
    }
    let all = |name, list| each(name, list, |_, entry| Ok(entry.clone()));
    let functions = all("log_likelihood", functions)?;
    let gradients = match gradient {
        Some(list) if !list.is_instance_of::<PyBool>() => {
            all("gradient", list)?.into_iter().map(Some).collect()
        }
        flag => vec![flag.cloned(); functions.len()],
    };
    if gradients.len() != functions.len() {
        return Err(invalid("gradient", "must have an entry, or None, for each log_likelihood"));
    }
    let pairs = functions.iter().zip(&gradients);
    pairs
        .map(|(function, slope)| model(function, slope.as_ref().filter(|slope| !slope.is_none())))
        .collect()
}

fn effective_size(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    count("ess", value)
}

impl Outcome for SampleResult {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let result = self.chains.into_python(py)?;
        let map = Bound::new(py, PyMixtureMap::wrap(self.map))?;
        PyMCMCResult::set_map(&result, &map)?;
        Ok(result)
    }
}

/// The Map that `sample` proposes from: a mixture of triangular maps, with guards on its tails.
///
/// It draws, evaluates its density and drives `run_irt_pcn`. It has no inverse and no marginals;
/// `to_dirt()` gives a map that has both.
#[pyclass(name = "MixtureMap", module = "pullback", extends = PyMap, frozen)]
pub struct PyMixtureMap {
    mixture: Arc<MixtureMap>,
}

impl PyMixtureMap {
    pub fn wrap(mixture: MixtureMap) -> PyClassInitializer<Self> {
        PyMap::extended(mixture, |mixture| Self { mixture })
    }
}

#[pymethods]
impl PyMixtureMap {
    /// The number of triangular maps.
    #[getter]
    fn components(&self) -> usize {
        self.mixture.components()
    }

    /// The number of directions that it acts on. In the others it is the prior.
    #[getter]
    fn informed_dim(&self) -> usize {
        self.mixture.informed_dim()
    }

    /// One DIRT that imitates this map, rotated if `informed_dim` < `dim`. It calls no model, and the
    /// distances in its report are to this map. The settings are those of `DIRT`.
    #[pyo3(signature = (*, basis = None, rank = None, tolerance = None, rotate = None, seed = None, threads = None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn to_dirt<'py>(
        &self,
        py: Python<'py>,
        basis: Option<&Bound<'py, PyAny>>,
        rank: Option<&Bound<'py, PyAny>>,
        tolerance: Option<&Bound<'py, PyAny>>,
        rotate: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyDirt>> {
        let options = DirtOptions {
            bases: optional("basis", basis, basis::from_argument)?,
            rank: optional("rank", rank, count)?,
            tolerance: optional("tolerance", tolerance, real)?,
            rotate: optional("rotate", rotate, flag)?.unwrap_or(false),
            seed,
            ..Default::default()
        };
        let dirt = job::run(py, threads, false, |monitor| self.mixture.to_dirt(&options, monitor))?;
        Bound::new(py, PyDirt::built(py, dirt)?)
    }
}
