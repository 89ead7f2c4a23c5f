//! The extension module of the `pullback` Python package. It only converts between the languages.
//!
//! All work runs with the GIL released (see `job::run`), and whatever calls back into Python takes
//! it for that call alone. So no thread waits for another while it holds the GIL.
//!
//! A folder wraps the module of the same name in the library.

use pyo3::prelude::*;

mod arguments;
mod array;
mod call;
mod command;
mod distribution;
mod error;
mod estimate;
mod field;
mod inference;
mod job;
mod keywords;
mod map;
mod mcmc;
mod model;
mod multilevel;
mod outcome;
mod pickle;
mod run_options;
mod store;
mod tensor;
mod umbridge;
mod views;
mod workers;

#[pymodule]
fn _pullback(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("instruction_set", pullback::math::instruction_set().map_err(error::to_python)?)?;
    module.add("PullbackWarning", module.py().get_type::<error::PullbackWarning>())?;
    tensor::add_classes(module)?;
    map::add_classes(module)?;
    distribution::add_classes(module)?;
    model::add_classes(module)?;
    estimate::add_classes(module)?;
    store::add_classes(module)?;
    mcmc::add_classes(module)?;
    multilevel::add_classes(module)?;
    inference::add_classes(module)?;
    views::add_classes(module)?;
    workers::add_classes(module)?;
    module.add_class::<field::PyKarhunenLoeve>()?;
    module.add_class::<field::PyLowRankLaplace>()?;
    module.add_class::<umbridge::PyUMBridgeModel>()?;
    module.add_class::<umbridge::PyUMBridgeServer>()?;
    module.add_function(wrap_pyfunction!(command::command, module)?)?;
    // The list of public names belongs to the package.
    module.delattr("__all__")
}
