//! `pullback.Map`, and the maps that are built or that a user writes.

mod base;
mod batches;
mod build_report;
pub mod conditional;
mod custom;
mod dirt;
mod joint;
pub mod mixture;
pub mod saved;

use pyo3::prelude::*;

pub use self::base::PyMap;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<base::PyMap>()?;
    module.add_class::<build_report::PyBuildReport>()?;
    module.add_class::<build_report::PyLayerReport>()?;
    module.add_class::<custom::PyCustomMap>()?;
    module.add_class::<dirt::PyDirt>()?;
    module.add_class::<joint::PyJointMap>()?;
    module.add_class::<mixture::PyMixtureMap>()
}
