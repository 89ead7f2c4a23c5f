//! Runs a sampler and hands its result to Python, whether or not it finished.

use pullback::{Monitor, Stopped};
use pyo3::prelude::*;

use crate::error::warn;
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
