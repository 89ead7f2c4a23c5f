//! `pullback.sample`.

use std::time::Duration;

use pullback::{SampleOptions, SampleResult};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};

use crate::arguments::{count, each, is_list, natural, optional, seconds};
use crate::error::invalid;
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::map::mixture::PyMixtureMap;
use crate::mcmc::result::PyMCMCResult;
use crate::model::PyModel;
use crate::outcome::Outcome;
use crate::run_options::RunOptions;

/// Draws from the posterior, prior times exp(log_likelihood), in as few evaluations as it can.
///
/// It builds a transport map, freezes it, and draws exactly through it until every coordinate has
/// `ess` effective draws. The result holds the draws, `log_evidence` with its error, the `map`, and
/// the verdict `converged`. Any reason to doubt it is issued as a `PullbackWarning`.
///
/// `log_likelihood` takes one point of shape (d,), or an (n, d) batch if `vectorized`. It may
/// return -inf for zero density. `gradient` is its gradient, or True if it returns the pair; none
/// is needed. A `GaussianLikelihood` of a forward model serves too. `prior` is a Prior, a Gaussian
/// or any other Map.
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
        vectorized = false, max_evaluations = None, max_seconds = None, **keywords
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
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let run = RunOptions::new(Keywords::new("sample", keywords)?)?;
    let models = levels(log_likelihood, gradient, vectorized)?;
    let map = PyMap::from_argument("prior", prior)?;
    let options = SampleOptions {
        ess,
        max_evaluations: optional("max_evaluations", max_evaluations, natural)?,
        // Infinity is no limit at all.
        max_time: optional("max_seconds", max_seconds, seconds)?.filter(|&t| t < Duration::MAX),
        on_error: run.on_error,
        seed: run.seed,
    };
    let pool = run.pool()?;
    let models = models.into_iter().map(|model| pool.model(model)).collect::<PyResult<Vec<_>>>()?;
    let models: Vec<_> = models.iter().map(|model| &**model).collect();
    let warnings = |result: &SampleResult| result.warnings();
    run.sample(prior.py(), warnings, |monitor| match &run.store {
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
    if !is_list(functions) {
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
