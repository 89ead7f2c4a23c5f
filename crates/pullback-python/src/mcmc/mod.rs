//! MCMC by hand: problems, proposals, kernels and the drivers that run them.

mod custom;
mod delayed_acceptance;
pub mod kernel;
mod nesting;
pub mod problem;
pub mod proposal;
mod report;
pub mod result;
mod sampler;
mod stored;

use pyo3::prelude::*;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    problem::add_classes(module)?;
    proposal::add_classes(module)?;
    kernel::add_classes(module)?;
    module.add_class::<delayed_acceptance::PyDAKernel>()?;
    module.add_class::<delayed_acceptance::PySurrogate>()?;
    module.add_class::<custom::PyCustomProposal>()?;
    module.add_class::<custom::PyCustomKernel>()?;
    module.add_class::<sampler::PyMultiChainMCMC>()?;
    module.add_class::<sampler::PySingleChainMCMC>()?;
    module.add_class::<result::PyMCMCResult>()?;
    module.add_class::<report::PySnapshot>()?;
    module.add_class::<report::PyKernelInfo>()?;
    module.add_class::<report::PyLadder>()
}
