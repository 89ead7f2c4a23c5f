//! The samplers that run through a map, and their results.

mod importance;
mod independence;
mod monte_carlo;
mod pcn;
mod rare;
mod sample;

use pyo3::prelude::*;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sample::sample, module)?)?;
    module.add_function(wrap_pyfunction!(pcn::run_irt_pcn, module)?)?;
    module.add_function(wrap_pyfunction!(pcn::run_cirt_pcn, module)?)?;
    module.add_function(wrap_pyfunction!(importance::run_importance_sampling, module)?)?;
    module.add_class::<importance::PyImportanceResult>()?;
    module.add_function(wrap_pyfunction!(independence::run_independence_sampler, module)?)?;
    module.add_function(wrap_pyfunction!(monte_carlo::run_monte_carlo, module)?)?;
    module.add_class::<monte_carlo::PyMonteCarloResult>()?;
    module.add_function(wrap_pyfunction!(rare::rare_event, module)?)?;
    module.add_class::<rare::PyRareEventResult>()
}
