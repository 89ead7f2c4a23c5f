//! Bases and functional tensor trains.

pub mod basis;
mod ftt;

use pyo3::prelude::*;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    basis::add_classes(module)?;
    module.add_class::<ftt::PyFtt>()
}
