//! The extension module of the `pullback` Python package. It only converts between the languages.
//!
//! All work runs with the GIL released (see `job::run`), and whatever calls back into Python takes
//! it for that call alone. So no thread waits for another while it holds the GIL.

use pyo3::prelude::*;

mod arguments;
mod array;
mod basis;
mod build_report;
mod c_function;
mod command;
mod conditional;
mod custom_map;
mod debias;
mod diagnostics;
mod dirt;
mod error;
mod estimator;
mod field;
mod ftt;
mod function;
mod gaussian;
mod gaussian_likelihood;
mod importance;
mod job;
mod joint_map;
mod law;
mod map;
mod mcmc;
mod mcmc_result;
mod model;
mod monte_carlo;
mod multilevel;
mod outcome;
mod pcn;
mod piece;
mod piece_function;
mod piece_recipe;
mod prior;
mod rare;
mod sample;
mod saved;
mod scipy;
mod store;
mod summary;
mod umbridge;
mod views;
mod workers;

#[pymodule]
fn _pullback(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PullbackWarning", module.py().get_type::<error::PullbackWarning>())?;
    module.add_class::<map::PyMap>()?;
    basis::add_classes(module)?;
    module.add_class::<ftt::PyFtt>()?;
    module.add_class::<build_report::PyBuildReport>()?;
    module.add_class::<build_report::PyLayerReport>()?;
    module.add_class::<dirt::PyDirt>()?;
    module.add_class::<joint_map::PyJointMap>()?;
    module.add_class::<custom_map::PyCustomMap>()?;
    module.add_class::<summary::PySummary>()?;
    module.add_class::<estimator::PySampleEstimator>()?;
    module.add_class::<mcmc_result::PyMCMCResult>()?;
    module.add_class::<importance::PyImportanceResult>()?;
    module.add_class::<gaussian_likelihood::PyGaussianLikelihood>()?;
    module.add_class::<sample::PyMixtureMap>()?;
    module.add_function(wrap_pyfunction!(sample::sample, module)?)?;
    module.add_function(wrap_pyfunction!(pcn::run_irt_pcn, module)?)?;
    module.add_function(wrap_pyfunction!(pcn::run_cirt_pcn, module)?)?;
    module.add_function(wrap_pyfunction!(importance::run_importance_sampling, module)?)?;
    module.add_class::<monte_carlo::PyMonteCarloResult>()?;
    module.add_function(wrap_pyfunction!(monte_carlo::run_monte_carlo, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::ess, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::rhat, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::mpsrf, module)?)?;
    module.add_function(wrap_pyfunction!(diagnostics::pareto_k, module)?)?;
    module.add_class::<field::PyKarhunenLoeve>()?;
    module.add_class::<field::PyLowRankLaplace>()?;
    module.add_class::<piece::PyPiece>()?;
    module.add_class::<piece::PyGraph>()?;
    module.add_function(wrap_pyfunction!(rare::rare_event, module)?)?;
    module.add_class::<rare::PyRareEventResult>()?;
    module.add_function(wrap_pyfunction!(debias::run_independence_sampler, module)?)?;
    module.add_class::<debias::PyDivergences>()?;
    module.add_class::<umbridge::PyUMBridgeModel>()?;
    module.add_class::<umbridge::PyUMBridgeServer>()?;
    module.add_function(wrap_pyfunction!(command::command, module)?)?;
    law::add_classes(module)?;
    mcmc::add_classes(module)?;
    multilevel::add_classes(module)?;
    store::add_classes(module)?;
    views::add_classes(module)?;
    workers::add_classes(module)?;
    module.add_class::<prior::PyPrior>()?;
    module.add_class::<gaussian::PyGaussian>()?;
    // The list of public names belongs to the package.
    module.delattr("__all__")
}
