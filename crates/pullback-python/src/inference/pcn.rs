//! `pullback.run_irt_pcn` and `pullback.run_cirt_pcn`.

use pullback::{MCMCResult, PcnOptions, Subset};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::arguments::{self, chain_count, count, is_list, optional, time_step};
use crate::array::starts;
use crate::error::invalid;
use crate::job;
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::map::conditional::{Ys, one_y};
use crate::mcmc::result::PyMCMCResult;
use crate::model::PyModel;
use crate::run_options::RunOptions;

/// Takes `n` draws for each chain from exp(-potential), exactly, however rough the map is.
///
/// It runs pCN on the target pulled back through `dirt`, which is any Map: the proposal is
/// r' = (2 - dt) / (2 + dt) r + 2 sqrt(2 dt) / (2 + dt) xi with xi ~ N(0, I). At dt = 2 proposals
/// are independent, go to `potential` in large batches, and also give the evidence. Below 2 they
/// stay near the present point, and above 2 they are antithetic.
///
/// `potential` is the whole negative log posterior: it takes an (m, d) array and returns m values.
/// `r0` is the start in reference coordinates, of shape (k,), (1, k) or (chains, k); by default the
/// reference mean. With k < d the chains sample the first or last k variables, as `subset` says,
/// and `potential` is that marginal's.
///
/// `on_error="reject"` takes a point where `potential` raises to have zero density. Otherwise the
/// exception reaches you, with the draws so far as its `partial_result`. Any reason to doubt the
/// result is issued as a `PullbackWarning`.
///
/// `workers` is a number of processes to evaluate the model in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
#[pyfunction]
#[pyo3(
    signature = (
        potential, dirt, n, dt = 2.0, r0 = None, subset = Subset::First, verbose = true, *,
        chains = 1, **keywords
    ),
    text_signature = "(potential, dirt, n, dt=2.0, r0=None, subset='first', verbose=True, *, \
        chains=1, on_error='raise', seed=None, threads=None, workers=None, executor=None, \
        store=None)"
)]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn run_irt_pcn<'py>(
    potential: &Bound<'py, PyAny>,
    dirt: &Bound<'py, PyAny>,
    n: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = time_step)] dt: f64,
    r0: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = arguments::subset)] subset: Subset,
    #[pyo3(from_py_with = Bound::is_truthy)] verbose: bool,
    #[pyo3(from_py_with = chain_count)] chains: usize,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let run = RunOptions { verbose, ..RunOptions::new(Keywords::new("run_irt_pcn", keywords)?)? };
    let (n, r0) = (count("n", n)?, optional("r0", r0, starts)?);
    let options = PcnOptions { dt, r0, subset, seed: run.seed, chains, on_error: run.on_error };
    run_chains(potential, dirt, n, &options, &run)
}

/// `run_irt_pcn` through the conditional of `dirt` given `y`, of shape (k,) or (1, k).
///
/// `y` holds the first or last k variables, as `subset` says, and `potential` takes the others alone.
/// With a list of potentials and one row of `y` for each, it returns a list of results, whose seeds
/// count up from `seed`.
#[pyfunction]
#[pyo3(
    signature = (
        potential, dirt, y, n, dt = 2.0, r0 = None, subset = Subset::First, verbose = true, *,
        chains = 1, **keywords
    ),
    text_signature = "(potential, dirt, y, n, dt=2.0, r0=None, subset='first', verbose=True, *, \
        chains=1, on_error='raise', seed=None, threads=None, workers=None, executor=None, \
        store=None)"
)]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn run_cirt_pcn<'py>(
    potential: &Bound<'py, PyAny>,
    dirt: &Bound<'py, PyAny>,
    y: &Bound<'py, PyAny>,
    n: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = time_step)] dt: f64,
    r0: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = arguments::subset)] subset: Subset,
    #[pyo3(from_py_with = Bound::is_truthy)] verbose: bool,
    #[pyo3(from_py_with = chain_count)] chains: usize,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let run = RunOptions { verbose, ..RunOptions::new(Keywords::new("run_cirt_pcn", keywords)?)? };
    let (py, joint) = (dirt.py(), PyMap::from_argument("dirt", dirt)?);
    let (n, r0) = (count("n", n)?, optional("r0", r0, starts)?);
    let given = |potential: &Bound<'py, PyAny>, y: &[f64], seed| {
        let map = job::run(py, run.threads, false, |_| joint.condition(y, subset))?;
        let options =
            PcnOptions { dt, r0: r0.clone(), subset, seed, chains, on_error: run.on_error };
        run_chains(potential, Bound::new(py, PyMap { map })?.as_any(), n, &options, &run)
    };
    if !is_list(potential) {
        return given(potential, &one_y(y)?, run.seed);
    }
    if run.store.is_some() {
        return Err(invalid("store", "keeps one run, so it cannot go with a list of potentials"));
    }
    let (ys, count, results) = (Ys::new("y", y, subset)?, potential.len()?, PyList::empty(py));
    if ys.rows().len() != count {
        return Err(invalid("y", format!("must have a row for each of the {count} potentials")));
    }
    for ((potential, y), row) in potential.try_iter()?.zip(ys.rows()).zip(0..) {
        results.append(given(&potential?, y, run.seed.map(|seed| seed.wrapping_add(row)))?)?;
    }
    Ok(results.into_any())
}

fn run_chains<'py>(
    potential: &Bound<'py, PyAny>,
    dirt: &Bound<'py, PyAny>,
    n: usize,
    options: &PcnOptions,
    run: &RunOptions,
) -> PyResult<Bound<'py, PyAny>> {
    let (potential, map) = (PyModel::potential(potential)?, PyMap::from_argument("dirt", dirt)?);
    let model = run.pool()?.model(potential)?;
    let result = run.sample(dirt.py(), MCMCResult::warnings, |monitor| match &run.store {
        Some(store) => pullback::run_irt_pcn_stored(store, &*model, &*map, n, options, monitor),
        None => pullback::run_irt_pcn(&*model, &*map, n, options, monitor),
    })?;
    PyMCMCResult::set_map(&result, dirt)?;
    Ok(result)
}
