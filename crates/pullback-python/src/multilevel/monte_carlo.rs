//! `pullback.MultilevelMonteCarlo`.

use std::sync::Arc;

use pullback::Map;
use pullback::model::Quantity;
use pullback::multilevel::{
    ForwardModel, MultilevelMonteCarlo, MultilevelOptions, MultilevelResult,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::levels::Layout;
use crate::arguments::{callable, vectorized};
use crate::error::to_python;
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::model::quantity::PyFunction;
use crate::run_options::RunOptions;

/// The mean of a quantity of interest under `prior`, as the mean on the coarsest level plus the
/// mean differences between levels at the same draws.
///
/// `levels` holds the quantity as each level computes it, laid out as for a MultilevelMCMC. Each
/// takes one point, or an (n, d) batch if `vectorized`. `prior` is a Map, or one for each level.
/// `restrict` acts on draws from N(0, I), before they go through the priors.
#[pyclass(name = "MultilevelMonteCarlo", module = "pullback", frozen)]
pub struct PyMultilevelMonteCarlo {
    layout: Layout,
    qois: Vec<Arc<PyFunction>>,
    priors: Vec<Arc<dyn Map>>,
    options: MultilevelOptions,
    run: RunOptions,
}

#[pymethods]
impl PyMultilevelMonteCarlo {
    #[new]
    #[pyo3(
        signature = (levels, prior, *, costs = None, restrict = None, vectorized = false, **keywords),
        text_signature = "(levels, prior, *, costs=None, restrict=None, vectorized=False, \
            seed=None, threads=None, workers=None, executor=None, store=None, verbose=True)"
    )]
    fn new<'py>(
        levels: &Bound<'py, PyAny>,
        prior: &Bound<'py, PyAny>,
        costs: Option<&Bound<'py, PyAny>>,
        restrict: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let run = RunOptions::new(
            Keywords::new("MultilevelMonteCarlo", keywords)?.without(&["on_error"])?,
        )?;
        let (layout, qois) = Layout::new(levels, restrict, |name, qoi| {
            callable(name, qoi)?;
            PyFunction::new("qoi", qoi, vectorized).map(Arc::new)
        })?;
        let options =
            MultilevelOptions { costs: layout.costs(costs)?, seed: run.seed, ..Default::default() };
        let priors = layout.for_each("prior", prior, PyMap::from_argument)?;

        let this = Self { layout, qois, priors, options, run };
        this.with_sampler(this.qois.iter().map(|qoi| &**qoi as _), |_| Ok(()))
            .map_err(to_python)?;
        Ok(this)
    }

    /// Draws until the standard error is at most `tolerance`, which is a number or one for each
    /// entry of the quantity, or until about `max_cost` is spent. Or it takes `num_samples` draws,
    /// given once or for each level.
    #[pyo3(signature = (*, tolerance = None, num_samples = None, max_cost = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        tolerance: Option<&Bound<'py, PyAny>>,
        num_samples: Option<&Bound<'py, PyAny>>,
        max_cost: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let goal = self.layout.goal([tolerance, num_samples, max_cost])?;
        let pool = self.run.pool()?;
        let qois: Vec<_> =
            self.qois.iter().map(|qoi| pool.quantity(qoi.clone())).collect::<PyResult<_>>()?;
        self.run.sample(py, MultilevelResult::warnings, |monitor| {
            self.with_sampler(qois.iter().map(|qoi| &**qoi), |sampler| match &self.run.store {
                Some(store) => sampler.run_stored(store, &goal, monitor),
                None => sampler.run(&goal, monitor),
            })
        })
    }

    fn __repr__(&self) -> String {
        format!("<pullback.MultilevelMonteCarlo with {} levels>", self.qois.len())
    }
}

impl PyMultilevelMonteCarlo {
    fn with_sampler<'a, T, E: From<pullback::Error>>(
        &'a self,
        qois: impl Iterator<Item = &'a (dyn Quantity + 'static)>,
        work: impl FnOnce(&MultilevelMonteCarlo) -> Result<T, E>,
    ) -> Result<T, E> {
        let levels =
            qois.zip(&self.priors).map(|(qoi, prior)| ForwardModel { qoi, prior: &**prior });
        self.layout.with_hierarchy(levels, |hierarchy| {
            work(&MultilevelMonteCarlo::new(hierarchy, self.options.clone())?)
        })
    }
}
