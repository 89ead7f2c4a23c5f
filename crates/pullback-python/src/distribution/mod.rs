//! Laws, priors and Gaussians.

pub mod gaussian;
mod law;
mod operator;
pub mod prior;
mod scipy;

use pyo3::prelude::*;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    law::add_classes(module)?;
    module.add_class::<gaussian::PyGaussian>()?;
    module.add_class::<prior::PyPrior>()
}
