//! SIGTERM while a run has a store.

use pullback::Store;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyTuple};

const SIGTERM: i32 = 15;

/// While it lives, SIGTERM raises SystemExit, so that the run closes its store.
pub struct Termination<'py>(Option<Bound<'py, PyModule>>);

impl<'py> Termination<'py> {
    /// It does nothing without a store, off the main thread, or if the program handles SIGTERM.
    pub fn watch(py: Python<'py>, store: &Option<Store>) -> PyResult<Self> {
        if store.is_none() {
            return Ok(Self(None));
        }
        let (signal, threading) = (py.import("signal")?, py.import("threading")?);
        let is_main =
            threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?);
        if !is_main
            || signal.call_method1("getsignal", (SIGTERM,))?.ne(signal.getattr("SIG_DFL")?)?
        {
            return Ok(Self(None));
        }
        let owner = std::process::id();
        let handler = move |arguments: &Bound<'_, PyTuple>, _: Option<&Bound<'_, PyDict>>| {
            if std::process::id() != owner {
                // A forked worker inherits the handler, and must still end when it is told to.
                let signal = arguments.py().import("signal")?;
                restore_default(&signal)?;
                signal.call_method1("raise_signal", (SIGTERM,))?;
            }
            Err::<(), _>(PySystemExit::new_err(128 + SIGTERM))
        };
        signal.call_method1(
            "signal",
            (SIGTERM, PyCFunction::new_closure(py, None, None, handler)?),
        )?;
        Ok(Self(Some(signal)))
    }
}

fn restore_default(signal: &Bound<'_, PyModule>) -> PyResult<()> {
    signal.call_method1("signal", (SIGTERM, signal.getattr("SIG_DFL")?)).map(drop)
}

impl Drop for Termination<'_> {
    fn drop(&mut self) {
        if let Some(signal) = &self.0
            && let Err(error) = restore_default(signal)
        {
            error.write_unraisable(signal.py(), None);
        }
    }
}
