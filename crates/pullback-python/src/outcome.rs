//! Runs a sampler and hands its result to Python, whether or not it finished.

use pullback::{Monitor, Stopped};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{invalid, warn};
use crate::job;

/// A sampler's result, which has a Python class.
pub trait Outcome: Send {
    /// The Python object.
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>>;
}

/// Does `work` as [`job::run`] does, and issues what `warnings` finds as `PullbackWarning`s.
///
/// Any exception, a warning turned into one included, gets the draws so far as `partial_result`.
/// For chains, `warnings` is `MCMCResult::warnings` or the quicker `MCMCResult::run_warnings`.
pub fn run<T: Outcome>(
    py: Python<'_>,
    threads: Option<usize>,
    verbose: bool,
    warnings: impl FnOnce(&T) -> Vec<String> + Send,
    work: impl FnOnce(&dyn Monitor) -> Result<T, Stopped<T>> + Send,
) -> PyResult<Bound<'_, PyAny>> {
    let mut kept = None;
    let status = job::run(py, threads, verbose, |monitor| match work(monitor) {
        Ok(result) => Ok(warnings(kept.insert(result))),
        Err(Stopped { error, partial }) => {
            kept = partial.map(|result| *result);
            Err(error)
        }
    });
    let result = match kept {
        Some(result) => result.into_python(py)?,
        None => py.None().into_bound(py),
    };
    match status.and_then(|messages| warn(py, messages)).and_then(|()| py.check_signals()) {
        Ok(()) => Ok(result),
        Err(exception) => {
            // The exception matters more than a failure to attach something to it.
            let _ = exception.value(py).setattr("partial_result", result);
            Err(exception)
        }
    }
}

/// What `__reduce__` returns: the class's `_restore` method, and its argument.
pub type Reduced<'py> = (Bound<'py, PyAny>, (Bound<'py, PyBytes>,));

/// Pickles `this` as `state`. MessagePack keeps every bit, and the fields' names.
pub fn reduce<'py>(this: &Bound<'py, PyAny>, state: &impl Serialize) -> PyResult<Reduced<'py>> {
    let bytes = rmp_serde::to_vec_named(state)
        .map_err(|error| invalid("the result", format!("cannot be pickled: {error}")))?;
    Ok((this.get_type().getattr("_restore")?, (PyBytes::new(this.py(), &bytes),)))
}

/// The same with a second argument: the pickle of `map`, or None. A map that cannot be pickled must not
/// cost the user the draws.
pub fn reduce_with_map<'py>(
    this: &Bound<'py, PyAny>,
    state: &impl Serialize,
    map: Option<&Py<PyAny>>,
) -> PyResult<Bound<'py, PyTuple>> {
    let (py, (restore, (state,))) = (this.py(), reduce(this, state)?);
    let map = match py.import("pickle")?.call_method1("dumps", (map,)) {
        Err(error) if error.is_instance_of::<pyo3::exceptions::PyException>(py) => None,
        pickled => Some(pickled?),
    };
    (restore, (state, map)).into_pyobject(py)
}

/// Reads that second argument.
pub fn restore_map<'py>(map: Option<&Bound<'py, PyBytes>>) -> PyResult<Option<Bound<'py, PyAny>>> {
    map.map(|map| map.py().import("pickle")?.call_method1("loads", (map,))).transpose()
}

/// Reads what [`reduce`] wrote.
pub fn restore<T: DeserializeOwned>(state: &[u8]) -> PyResult<T> {
    rmp_serde::from_slice(state).map_err(|error| {
        invalid("the pickle", format!("is damaged, or from another version of pullback: {error}"))
    })
}
