//! `pullback.MultiChainMCMC` and `pullback.SingleChainMCMC`.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard};

use pullback::mcmc::{
    ChainOptions, Kernel, KernelState, MultiChainMCMC, RunState, Snapshot, Start,
};
use pullback::model::Problem;
use pullback::run::locked;
use pullback::{MCMCResult, Monitor, SampleEstimator, Stopped, StoredRun};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::kernel::PyKernel;
use super::problem::PyProblem;
use super::report::PySnapshot;
use super::result::PyMCMCResult;
use crate::arguments::{self, callable, chain_count, count, natural, optional};
use crate::array::starts;
use crate::error::{invalid, stop_with, to_python};
use crate::keywords::Keywords;
use crate::outcome::Outcome;
use crate::run_options::RunOptions;

/// Runs `kernel` on `problem` in several chains, whose candidates go to the model in one batch.
///
/// `num_samples` counts the draws kept from each chain, after `burn_in` steps and one in every
/// `thin`. Step sizes are tuned during burn-in, which by default is 1000 steps if there is anything
/// to tune or no start is given, and else 0. With `keep="qoi"` the problem's quantity of interest
/// is kept in place of each point, and all estimates and diagnostics are of that.
///
/// The run ends sooner once every coordinate has the effective sample size `ess` and the chains
/// agree, after `max_evaluations`, after `max_seconds`, or when `callback` returns True. That
/// gets a Snapshot after every `callback_every` steps.
///
/// `on_error="reject"` takes a point where the model raises to have zero density. A `seed` gives
/// the same draws for any number of `threads`. `verbose` prints progress on stderr.
///
/// `workers` is a number of processes to evaluate the model in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
#[pyclass(name = "MultiChainMCMC", module = "pullback", subclass, frozen)]
pub struct PyMultiChainMCMC {
    pub(super) problem: Py<PyProblem>,
    kernel: Kernel,
    chains: usize,
    options: ChainOptions,
    keeps_points: bool,
    callback: Option<(usize, Py<PyAny>)>,
    pub(super) run: RunOptions,
    /// With a store, the last run that returned.
    pub(super) last_stored: Mutex<Option<StoredRun>>,
    /// Where the last run ended, and what it returned.
    last: Mutex<Option<(RunState<KernelState>, Arc<MCMCResult>)>>,
}

/// A MultiChainMCMC with one chain.
#[pyclass(name = "SingleChainMCMC", module = "pullback", extends = PyMultiChainMCMC, frozen)]
pub struct PySingleChainMCMC;

#[pymethods]
impl PySingleChainMCMC {
    #[new]
    #[pyo3(
        signature = (problem, kernel, num_samples, **keywords),
        text_signature = "(problem, kernel, num_samples, *, burn_in=None, thin=1, keep='points', \
            ess=None, max_evaluations=None, max_seconds=None, callback=None, callback_every=None, \
            on_error='raise', seed=None, threads=None, workers=None, executor=None, store=None, \
            verbose=True)"
    )]
    fn new<'py>(
        problem: &Bound<'py, PyAny>,
        kernel: &Bound<'py, PyAny>,
        num_samples: &Bound<'py, PyAny>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let keywords = Keywords::new("SingleChainMCMC", keywords)?;
        let base = PyMultiChainMCMC::from_arguments(problem, kernel, num_samples, 1, keywords)?;
        Ok(PyClassInitializer::from(base).add_subclass(Self))
    }
}

#[pymethods]
impl PyMultiChainMCMC {
    #[new]
    #[pyo3(
        signature = (problem, kernel, num_samples, *, chains = 4, **keywords),
        text_signature = "(problem, kernel, num_samples, *, chains=4, burn_in=None, thin=1, \
            keep='points', ess=None, max_evaluations=None, max_seconds=None, callback=None, \
            callback_every=None, on_error='raise', seed=None, threads=None, workers=None, \
            executor=None, store=None, verbose=True)"
    )]
    fn new<'py>(
        problem: &Bound<'py, PyAny>,
        kernel: &Bound<'py, PyAny>,
        num_samples: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = chain_count)] chains: usize,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let keywords = Keywords::new("MultiChainMCMC", keywords)?;
        Self::from_arguments(problem, kernel, num_samples, chains, keywords)
    }

    /// Runs new chains from `x0`: one point, or a row for each chain, in the user's
    /// coordinates.
    ///
    /// By default each chain starts at its own draw from the map, or else the prior, or else
    /// N(0, I). An exception reaches you with the draws so far as its `partial_result`.
    #[pyo3(signature = (x0 = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        x0: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let start = optional("x0", x0, starts)?.map_or(Start::Drawn, Start::At);
        if self.run.store.is_some() {
            return self.stored_stage(py, self.options, Some(start));
        }
        self.advance(py, self.options, None, |sampler, monitor| sampler.begin(&start, monitor))
    }

    /// Like `run`, but the draws stay in the `store`, so they may exceed memory. It returns a
    /// StoredRun.
    #[pyo3(signature = (x0 = None))]
    fn stream<'py>(
        &self,
        py: Python<'py>,
        x0: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let start = optional("x0", x0, starts)?.map_or(Start::Drawn, Start::At);
        self.stream_stage(py, self.options, Some(start))
    }

    /// Continues the last run, even an interrupted one, for `num_samples` more draws of each
    /// chain, or until it meets one of the limits given here. The result holds all its draws.
    ///
    /// With a `store`, an interrupted call is continued by making it again.
    #[pyo3(signature = (num_samples, *, ess = None, max_evaluations = None, max_seconds = None))]
    fn extend<'py>(
        &self,
        num_samples: &Bound<'py, PyAny>,
        ess: Option<&Bound<'py, PyAny>>,
        max_evaluations: Option<&Bound<'py, PyAny>>,
        max_seconds: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = self.extension(limits(num_samples, ess, max_evaluations, max_seconds)?);

        if self.run.store.is_some() {
            return self.stored_stage(num_samples.py(), options, None);
        }
        let (state, earlier) = self.last().clone().ok_or_else(|| {
            PyRuntimeError::new_err("there is no run to extend: call run() first")
        })?;
        self.advance(num_samples.py(), options, Some(&earlier), |_, _| Ok(state))
    }

    /// Like `extend`, but the draws stay in the `store`. It returns a StoredRun.
    #[pyo3(signature = (num_samples, *, ess = None, max_evaluations = None, max_seconds = None))]
    fn extend_stream<'py>(
        &self,
        num_samples: &Bound<'py, PyAny>,
        ess: Option<&Bound<'py, PyAny>>,
        max_evaluations: Option<&Bound<'py, PyAny>>,
        max_seconds: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = self.extension(limits(num_samples, ess, max_evaluations, max_seconds)?);
        self.stream_stage(num_samples.py(), options, None)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let (class, own) = (this.get_type().name()?, this.get());
        let (chains, draws) = (own.chains, own.options.num_samples);
        Ok(format!("<pullback.{class} with chains={chains}, num_samples={draws}>"))
    }
}

type Sampler<'a> = MultiChainMCMC<'a, Kernel>;

impl PyMultiChainMCMC {
    fn from_arguments<'py>(
        problem: &Bound<'py, PyAny>,
        kernel: &Bound<'py, PyAny>,
        num_samples: &Bound<'py, PyAny>,
        chains: usize,
        mut keywords: Keywords<'py>,
    ) -> PyResult<Self> {
        let [burn_in, ess, evaluations, seconds, callback, every] = keywords.optional([
            "burn_in",
            "ess",
            "max_evaluations",
            "max_seconds",
            "callback",
            "callback_every",
        ])?;
        let thin = keywords.read("thin", |value| count("thin", value))?.unwrap_or(1);
        let keeps_points = keywords.read("keep", keeps_points)?.unwrap_or(true);
        let run = RunOptions::new(keywords)?;
        let limits = limits(num_samples, ess.as_ref(), evaluations.as_ref(), seconds.as_ref())?;
        let burn_in = optional("burn_in", burn_in.as_ref(), count)?;
        let sampler = Self {
            problem: PyProblem::from_argument("problem", problem)?,
            kernel: PyKernel::from_argument("kernel", kernel)?,
            chains,
            options: ChainOptions {
                burn_in,
                thin,
                seed: run.seed,
                on_error: run.on_error,
                ..limits
            },
            keeps_points,
            callback: callback_argument(callback.as_ref(), every.as_ref())?,
            run,
            last_stored: Mutex::new(None),
            last: Mutex::new(None),
        };
        let problem = sampler.problem.get().problem().map_err(to_python)?;
        sampler.with_sampler(problem, sampler.options, |_| Ok(())).map_err(to_python)?;
        Ok(sampler)
    }

    /// The options of an extension that has these limits.
    fn extension(&self, limits: ChainOptions) -> ChainOptions {
        ChainOptions { thin: self.options.thin, on_error: self.options.on_error, ..limits }
    }

    fn last(&self) -> MutexGuard<'_, Option<(RunState<KernelState>, Arc<MCMCResult>)>> {
        locked(&self.last)
    }

    /// A rule on the effective sample size has found the diagnostics already.
    pub(super) fn warnings(result: &MCMCResult, options: ChainOptions) -> Vec<String> {
        let has_diagnostics = options.ess.is_some() && result.check_room().is_ok();
        if has_diagnostics { result.warnings() } else { result.run_warnings() }
    }

    pub(super) fn with_sampler<T, E: From<pullback::Error>>(
        &self,
        problem: Problem,
        options: ChainOptions,
        work: impl FnOnce(&Sampler) -> Result<T, E>,
    ) -> Result<T, E> {
        let callback = self.callback.as_ref().map(|(every, function)| {
            (*every, move |snapshot: &Snapshot| call_back(function, snapshot))
        });
        let mut sampler = MultiChainMCMC::new(&problem, &self.kernel, self.chains, options)?;
        if let Some((every, callback)) = &callback {
            sampler.set_callback(*every, callback)?;
        }
        if !self.keeps_points {
            sampler.keep_only_qoi()?;
        }
        work(&sampler)
    }

    fn advance<'py>(
        &self,
        py: Python<'py>,
        options: ChainOptions,
        earlier: Option<&MCMCResult>,
        begin: impl FnOnce(&Sampler, &dyn Monitor) -> pullback::Result<RunState<KernelState>> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let warnings = |stage: &Stage| Self::warnings(&stage.result, options);
        let placed = self.problem.get().on(&self.run.pool()?)?;
        self.run.sample(py, warnings, |monitor| {
            self.with_sampler(placed.problem()?, options, |sampler| {
                let mut state = begin(sampler, monitor)?;
                let outcome = sampler.advance(&mut state, earlier, options.num_samples, monitor);
                match outcome {
                    Ok(result) => Ok(Stage { sampler: self, state, result }),
                    Err(Stopped { error, partial }) => {
                        let stage =
                            partial.map(|kept| Stage { sampler: self, state, result: *kept });
                        Err(Stopped { error, partial: stage.map(Box::new) })
                    }
                }
            })
        })
    }
}

/// A run so far. Its sampler keeps it, to be extended.
struct Stage<'a> {
    sampler: &'a PyMultiChainMCMC,
    state: RunState<KernelState>,
    result: MCMCResult,
}

impl Outcome for Stage<'_> {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let result = PyMCMCResult::new(py, self.result)?;
        *self.sampler.last() = Some((self.state, result.get().result.clone()));
        if let Some(map) = self.sampler.problem.get().map() {
            PyMCMCResult::set_map(&result, map.bind(py))?;
        }
        Ok(result.into_any())
    }
}

fn call_back(function: &Py<PyAny>, snapshot: &Snapshot) -> pullback::Result<ControlFlow<()>> {
    Python::attach(|py| {
        let returned = function.bind(py).call1((PySnapshot::new(py, snapshot)?,))?;
        // Only True stops a run, and not the count that `write` happens to return.
        let stops = returned.extract::<bool>().unwrap_or(false);
        Ok(if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })
    .map_err(stop_with)
}

fn callback_argument<'py>(
    callback: Option<&Bound<'py, PyAny>>,
    every: Option<&Bound<'py, PyAny>>,
) -> PyResult<Option<(usize, Py<PyAny>)>> {
    match (optional("callback", callback, callable)?, optional("callback_every", every, count)?) {
        (None, Some(_)) => Err(invalid("callback_every", "has no use without a callback")),
        (callback, every) => Ok(callback.map(|function| (every.unwrap_or(1), function))),
    }
}

/// The options that say when a run ends.
fn limits<'py>(
    num_samples: &Bound<'py, PyAny>,
    ess: Option<&Bound<'py, PyAny>>,
    max_evaluations: Option<&Bound<'py, PyAny>>,
    max_seconds: Option<&Bound<'py, PyAny>>,
) -> PyResult<ChainOptions> {
    Ok(ChainOptions {
        ess: optional("ess", ess, count)?,
        max_evaluations: optional("max_evaluations", max_evaluations, natural)?,
        max_time: optional("max_seconds", max_seconds, arguments::seconds)?,
        ..ChainOptions::new(count("num_samples", num_samples)?)
    })
}

fn keeps_points(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    arguments::choice("keep", value, &[("points", true), ("qoi", false)])
}
