//! Estimates and diagnostics of draws.

mod diagnostics;
pub mod estimator;
pub mod summary;

use pyo3::prelude::*;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<estimator::PySampleEstimator>()?;
    module.add_class::<summary::PySummary>()?;
    module.add_class::<diagnostics::PyDivergences>()?;
    module.add_function(wrap_pyfunction!(diagnostics::ess, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::rhat, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::mpsrf, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::pareto_k, module)?)
}
