//! `pullback.MultilevelMCMC`.

use pullback::mcmc::MHKernel;
use pullback::model::Problem;
use pullback::multilevel::{MultilevelMCMC, MultilevelOptions, MultilevelResult};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::levels::Layout;
use crate::arguments::{chain_count, count, optional};
use crate::array;
use crate::error::{to_python, wrong_type};
use crate::keywords::Keywords;
use crate::map::PyMap;
use crate::mcmc::kernel::PyKernel;
use crate::mcmc::problem::PyProblem;
use crate::mcmc::proposal::heavy_tailed;
use crate::run_options::RunOptions;

/// The posterior mean of a quantity of interest on the finest level, as the mean on the coarsest
/// plus corrections from coupled chains. Each chain is exact, so no setting biases the sum.
///
/// `levels` holds problems from the coarsest to the finest: a list, or for a multi-index estimate
/// nested lists or a dict with tuples for keys. `kernel` is an MHKernel, or a Map that was built on
/// a coarse level. It, `costs` and `burn_in` are given once or for each level.
///
/// `costs` are those of an evaluation; without them, the levels are timed. Each term runs `chains`
/// copies of its chains, and by default burn-in goes on until they mix. `subchain` is the number of
/// steps on the coarsest level that make one candidate, or 0; by default it is chosen in burn-in.
///
/// A level with fewer parameters has the leading ones of a finer level, or else those that
/// `restrict(x, level)` gives, which must be linear. The rest is as for a MultiChainMCMC.
#[pyclass(name = "MultilevelMCMC", module = "pullback", frozen)]
pub struct PyMultilevelMCMC {
    layout: Layout,
    problems: Vec<Py<PyProblem>>,
    kernels: Vec<MHKernel>,
    options: MultilevelOptions,
    run: RunOptions,
}

#[pymethods]
impl PyMultilevelMCMC {
    #[new]
    #[pyo3(
        signature = (
            levels, kernel, *, costs = None, chains = 4, burn_in = None, subchain = None,
            restrict = None, **keywords
        ),
        text_signature = "(levels, kernel, *, costs=None, chains=4, burn_in=None, subchain=None, \
            restrict=None, on_error='raise', seed=None, threads=None, workers=None, executor=None, \
            store=None, verbose=True)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new<'py>(
        levels: &Bound<'py, PyAny>,
        kernel: &Bound<'py, PyAny>,
        costs: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = chain_count)] chains: usize,
        burn_in: Option<&Bound<'py, PyAny>>,
        subchain: Option<&Bound<'py, PyAny>>,
        restrict: Option<&Bound<'py, PyAny>>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let run = RunOptions::new(Keywords::new("MultilevelMCMC", keywords)?)?;
        let (layout, problems) = Layout::new(levels, restrict, PyProblem::from_argument)?;
        let options = MultilevelOptions {
            costs: layout.costs(costs)?,
            chains: Some(chains),
            burn_in: optional("burn_in", burn_in, |name, steps| {
                layout.for_each(name, steps, count)
            })?,
            subchain: optional("subchain", subchain, count)?,
            on_error: run.on_error,
            seed: run.seed,
        };
        let kernels = layout.for_each("kernel", kernel, metropolis)?;

        let this = Self { layout, problems, kernels, options, run };
        let problems = this.problems.iter().map(|problem| problem.get().problem());
        this.with_sampler(problems, |_| Ok(())).map_err(to_python)?;
        Ok(this)
    }

    /// Draws until the standard error is at most `tolerance`, which is a number or one for each
    /// entry of the quantity, or until about `max_cost` is spent. Or it takes `num_samples` draws
    /// from each chain, given once or for each level.
    ///
    /// `x0` has the parameters of any level; by default the chains start at draws from the prior.
    /// An exception reaches you with the estimate so far, or None, as its `partial_result`.
    #[pyo3(signature = (x0 = None, *, tolerance = None, num_samples = None, max_cost = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        x0: Option<&Bound<'py, PyAny>>,
        tolerance: Option<&Bound<'py, PyAny>>,
        num_samples: Option<&Bound<'py, PyAny>>,
        max_cost: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (x0, goal) = (
            optional("x0", x0, array::vector)?,
            self.layout.goal([tolerance, num_samples, max_cost])?,
        );
        let pool = self.run.pool()?;
        let placed: Vec<_> =
            self.problems.iter().map(|problem| problem.get().on(&pool)).collect::<PyResult<_>>()?;
        self.run.sample(py, MultilevelResult::warnings, |monitor| {
            let problems = placed.iter().map(|placed| placed.problem());
            self.with_sampler(problems, |sampler| match &self.run.store {
                Some(store) => sampler.run_stored(store, x0.as_deref(), &goal, monitor),
                None => sampler.run(x0.as_deref(), &goal, monitor),
            })
        })
    }

    fn __repr__(&self) -> String {
        format!("<pullback.MultilevelMCMC with {} levels>", self.problems.len())
    }
}

impl PyMultilevelMCMC {
    fn with_sampler<'a, T, E: From<pullback::Error>>(
        &self,
        problems: impl Iterator<Item = pullback::Result<Problem<'a>>>,
        work: impl FnOnce(&MultilevelMCMC) -> Result<T, E>,
    ) -> Result<T, E> {
        self.layout.with_hierarchy(problems.collect::<pullback::Result<Vec<_>>>()?, |hierarchy| {
            work(&MultilevelMCMC::new(hierarchy, &self.kernels, self.options.clone())?)
        })
    }
}

fn metropolis(name: &str, value: &Bound<'_, PyAny>) -> PyResult<MHKernel> {
    if value.is_instance_of::<PyMap>() {
        return heavy_tailed(name, value, None).map(MHKernel::new);
    }
    let kernel =
        PyKernel::from_argument(name, value).ok().and_then(|any| any.as_metropolis().cloned());
    kernel
        .ok_or_else(|| wrong_type(name, "an MHKernel or a Map, whose chains can be coupled", value))
}
