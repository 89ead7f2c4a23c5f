//! The extension module of the `pullback` Python package. It only converts between the languages.
//!
//! All work runs with the GIL released (see `job::run`), and whatever calls back into Python takes
//! it for that call alone. So no thread waits for another while it holds the GIL.

use pyo3::prelude::*;

mod arguments;
mod array;
mod basis;
mod build_report;
mod dirt;
mod error;
mod job;
mod law;
mod map;
mod model;
mod prior;
mod scipy;

#[pymodule]
fn _pullback(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PullbackWarning", module.py().get_type::<error::PullbackWarning>())?;
    module.add_class::<map::PyMap>()?;
    module.add_class::<basis::PyLagrangeP>()?;
    module.add_class::<basis::PyLagrange1>()?;
    module.add_class::<build_report::PyBuildReport>()?;
    module.add_class::<build_report::PyLayerReport>()?;
    module.add_class::<dirt::PyDirt>()?;
    law::add_classes(module)?;
    module.add_class::<prior::PyPrior>()?;
    module.add_class::<prior::PyGaussian>()?;
    // The list of public names belongs to the package.
    module.delattr("__all__")
}
