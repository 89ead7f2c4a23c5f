//! The `pullback` command, for the package's script.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command with `arguments`, and returns its exit code.
#[pyfunction]
#[pyo3(name = "_command")]
pub fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| pullback_cli::main(arguments))
}
