//! The extension module of the `pullback` Python package. It only converts between the languages.
//!
//! All work runs with the GIL released (see [`job`]), and whatever calls back into Python takes it
//! for that call alone. So no thread waits for another while it holds the GIL.

use pyo3::prelude::*;

mod arguments;
mod array;
mod error;
mod job;
mod map;
mod model;

#[pymodule]
fn _pullback(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PullbackWarning", module.py().get_type::<error::PullbackWarning>())?;
    module.add_class::<map::PyMap>()?;
    // The list of public names belongs to the package.
    module.delattr("__all__")
}
