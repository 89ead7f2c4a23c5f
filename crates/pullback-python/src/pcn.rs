//! `pullback.run_irt_pcn` and `pullback.run_cirt_pcn`.

use pullback::{MCMCResult, OnError, PcnOptions, Store, Subset};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::arguments::{self, count, optional, real};
use crate::array::Input;
use crate::conditional::{Ys, one_y};
use crate::error::invalid;
use crate::map::PyMap;
use crate::mcmc_result::PyMCMCResult;
use crate::model::PyModel;
use crate::store::{self, Termination};
use crate::workers::Pool;
use crate::{job, outcome};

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
        chains = 1, on_error = OnError::Raise, seed = None, threads = None, workers = None,
        executor = None, store = None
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
    #[pyo3(from_py_with = arguments::on_error)] on_error: OnError,
    #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
    #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    workers: Option<&Bound<'py, PyAny>>,
    executor: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = store::argument)] store: Option<Store>,
) -> PyResult<Bound<'py, PyAny>> {
    let (potential, map) = (PyModel::potential(potential)?, PyMap::from_argument("dirt", dirt)?);
    let (n, r0) = (count("n", n)?, optional("r0", r0, rows)?);
    let options = PcnOptions { dt, r0, subset, seed, chains, on_error };
    let potential = Pool::start(workers, executor, on_error)?.model(potential)?;
    let _termination = Termination::watch(dirt.py(), &store)?;
    let result =
        outcome::run(dirt.py(), threads, verbose, MCMCResult::warnings, |monitor| match &store {
            Some(store) => {
                pullback::run_irt_pcn_stored(store, &*potential, &*map, n, &options, monitor)
            }
            None => pullback::run_irt_pcn(&*potential, &*map, n, &options, monitor),
        })?;
    PyMCMCResult::set_map(&result, dirt)?;
    Ok(result)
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
        chains = 1, on_error = OnError::Raise, seed = None, threads = None, workers = None,
        executor = None, store = None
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
    #[pyo3(from_py_with = arguments::on_error)] on_error: OnError,
    #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
    #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    workers: Option<&Bound<'py, PyAny>>,
    executor: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = store::argument)] store: Option<Store>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, joint) = (dirt.py(), PyMap::from_argument("dirt", dirt)?);
    let run = |potential: &Bound<'py, PyAny>, y: &[f64], seed| {
        let map = job::run(py, threads, false, |_| joint.condition(y, subset))?;
        let map = Bound::new(py, PyMap { map })?;
        run_irt_pcn(
            potential,
            &map,
            n,
            dt,
            r0,
            subset,
            verbose,
            chains,
            on_error,
            seed,
            threads,
            workers,
            executor,
            store.clone(),
        )
    };
    if !(potential.is_instance_of::<PyList>() || potential.is_instance_of::<PyTuple>()) {
        return run(potential, &one_y(y)?, seed);
    }
    if store.is_some() {
        return Err(invalid("store", "keeps one run, so it cannot go with a list of potentials"));
    }
    let (ys, count, results) = (Ys::new("y", y, subset)?, potential.len()?, PyList::empty(py));
    if ys.rows().len() != count {
        return Err(invalid("y", format!("must have a row for each of the {count} potentials")));
    }
    for ((potential, y), row) in potential.try_iter()?.zip(ys.rows()).zip(0..) {
        results.append(run(&potential?, y, seed.map(|seed| seed.wrapping_add(row)))?)?;
    }
    Ok(results.into_any())
}

/// `dt`: a real number.
pub fn time_step(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    real("dt", value)
}

/// `chains`: a count.
pub fn chain_count(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    count("chains", value)
}

/// Starting points: one of shape (k,), or a row for each chain.
pub fn rows(name: &'static str, value: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<f64>>> {
    let input = Input::new(name, value)?;
    match *input.shape() {
        [k] | [_, k] if k > 0 => Ok(input.to_vec()?.chunks(k).map(<[f64]>::to_vec).collect()),
        _ => Err(input.wrong_shape("(k,), (1, k) or (chains, k)")),
    }
}
