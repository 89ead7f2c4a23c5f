//! Multilevel and multi-index estimators.

mod levels;
mod mcmc;
mod monte_carlo;
mod result;

use pyo3::prelude::*;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<mcmc::PyMultilevelMCMC>()?;
    module.add_class::<monte_carlo::PyMultilevelMonteCarlo>()?;
    module.add_class::<result::PyMultilevelResult>()
}
