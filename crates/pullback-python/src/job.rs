//! Runs the library without the GIL, with progress on stderr and an ear for Ctrl-C.

use std::cell::Cell;
use std::time::{Duration, Instant};

use pullback::{Monitor, Progress, with_threads};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::error::{stop_with, to_python};

/// Taking the GIL from a busy Python thread costs 5 ms, so signals are looked for only this often.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// Does `work` on this thread with the GIL released, and lets it use `threads` threads.
///
/// The GIL is released even when the model is a Python function. Taking it back for each call is
/// cheap, whereas holding it would deadlock with workers that evaluate a law written in Python.
pub fn run<T: Send>(
    py: Python<'_>,
    threads: Option<usize>,
    verbose: bool,
    work: impl FnOnce(&dyn Monitor) -> pullback::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let console =
            Console { verbose, last_check: Cell::new(Instant::now()), interrupt: Cell::new(None) };
        let outcome = with_threads(threads, || work(&console))?;
        console.interrupt.take().map_or(outcome, |interrupt| Err(stop_with(interrupt)))
    })
    .map_err(to_python)
}

struct Console {
    verbose: bool,
    last_check: Cell<Instant>,
    /// A Ctrl-C that arrived while printing, which `report` has no way to return.
    interrupt: Cell<Option<PyErr>>,
}

impl Monitor for Console {
    fn report(&self, progress: &Progress) {
        if self.verbose {
            Python::attach(|py| match print_to_stderr(py, &format!("{progress}\n")) {
                Err(error) if !error.is_instance_of::<PyException>(py) => {
                    self.interrupt.set(Some(error));
                }
                // A closed or missing stderr is no reason to lose a run.
                _ => {}
            });
        }
    }

    fn check(&self) -> pullback::Result<()> {
        if let Some(interrupt) = self.interrupt.take() {
            return Err(stop_with(interrupt));
        }
        let now = Instant::now();
        if now - self.last_check.get() < SIGNAL_INTERVAL {
            return Ok(());
        }
        self.last_check.set(now);
        Python::attach(|py| py.check_signals()).map_err(stop_with)
    }
}

/// Goes through `sys.stderr`, which notebooks and test runners replace.
fn print_to_stderr(py: Python<'_>, text: &str) -> PyResult<()> {
    let stderr = py.import("sys")?.getattr("stderr")?;
    stderr.call_method1("write", (text,))?;
    stderr.call_method0("flush").map(drop)
}
