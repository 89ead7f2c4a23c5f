//! The argument `store`, and `pullback.Store`.

mod stored_run;
mod termination;

use std::path::PathBuf;
use std::time::Duration;

use pullback::Store;
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub use self::termination::Termination;
use crate::arguments::{optional, real, seconds};
use crate::error::{invalid, wrong_type};

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyStore>()?;
    module.add_class::<stored_run::PyStoredRun>()?;
    module.add_function(wrap_pyfunction!(stored_run::load, module)?)
}

/// A directory that keeps a run, for the argument `store`. A plain path means `Store(path)`.
///
/// Draws go to it as Zarr, with a journal of the model's evaluations. The same call again goes on
/// from wherever the run stopped or was killed, and gives the draws of an uninterrupted run. Once it
/// has finished, that call returns its result. A call with other settings or another model is
/// refused.
///
/// - `checkpoint_seconds`: the time between checkpoints. By default 2, or as long as keeps their
///   cost below 1%. Evaluations are kept as they finish, whatever it is.
/// - `max_seconds`: after this long the call raises TimeoutError, and the next call goes on.
/// - `tolerance`: the relative change in a stored point's value beyond which the model counts as
///   another; 1e-8 by default. Infinity skips the check, for a noisy model.
#[pyclass(name = "Store", module = "pullback", frozen)]
pub struct PyStore(Store);

#[pymethods]
impl PyStore {
    #[new]
    #[pyo3(signature = (path, *, checkpoint_seconds = None, max_seconds = None, tolerance = None))]
    fn new<'py>(
        path: &Bound<'py, PyAny>,
        checkpoint_seconds: Option<&Bound<'py, PyAny>>,
        max_seconds: Option<&Bound<'py, PyAny>>,
        tolerance: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let default = Store::new(location("path", path)?);
        Ok(Self(Store {
            checkpoint_interval: optional("checkpoint_seconds", checkpoint_seconds, seconds)?,
            max_time: optional("max_seconds", max_seconds, seconds)?,
            tolerance: optional("tolerance", tolerance, real)?.unwrap_or(default.tolerance),
            ..default
        }))
    }

    /// The directory, as an absolute path.
    #[getter]
    fn path(&self) -> PathBuf {
        self.0.path.clone()
    }

    fn __fspath__(&self) -> &std::ffi::OsStr {
        self.0.path.as_os_str()
    }

    fn __getnewargs_ex__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<((PathBuf,), Bound<'py, PyDict>)> {
        let (named, in_seconds) = (PyDict::new(py), |time: Duration| time.as_secs_f64());
        named.set_item("checkpoint_seconds", self.0.checkpoint_interval.map(in_seconds))?;
        named.set_item("max_seconds", self.0.max_time.map(in_seconds))?;
        named.set_item("tolerance", self.0.tolerance)?;
        Ok(((self.path(),), named))
    }

    fn __repr__(&self) -> String {
        format!("<pullback.Store at {:?}>", self.0.path)
    }
}

/// `store`: None, a path or a Store.
pub fn argument(value: &Bound<'_, PyAny>) -> PyResult<Option<Store>> {
    match value.cast::<PyStore>() {
        Ok(store) => Ok(Some(store.get().0.clone())),
        Err(_) if value.is_none() => Ok(None),
        Err(_) => Ok(Some(Store::new(location("store", value)?))),
    }
}

/// An absolute path, with `~` expanded: otherwise a directory of that name would be made.
fn location(name: &str, value: &Bound<'_, PyAny>) -> PyResult<PathBuf> {
    let path: PathBuf = value.extract().map_err(|_| wrong_type(name, "a path", value))?;
    if path.to_string_lossy().contains("://") {
        return Err(invalid(name, format!("must be a directory on this machine, not {path:?}")));
    }
    let expanded = value.py().import("os.path")?.call_method1("expanduser", (path.as_os_str(),))?;
    std::path::absolute(expanded.extract::<PathBuf>()?)
        .map_err(|error| invalid(name, format!("is no path: {error}")))
}
