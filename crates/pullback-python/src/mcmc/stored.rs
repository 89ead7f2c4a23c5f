//! The runs of a MultiChainMCMC that has a store.

use pullback::mcmc::{ChainOptions, Start};
use pullback::run::locked;
use pullback::{MCMCResult, Monitor, Stopped, StoredRun};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::result::PyMCMCResult;
use super::sampler::PyMultiChainMCMC;
use crate::error::{invalid, to_python};
use crate::outcome::Outcome;

type Streamed = Result<StoredRun, Stopped<StoredRun>>;

impl PyMultiChainMCMC {
    /// Runs from `start`, or else extends the last run, and leaves the draws on disk.
    pub(super) fn stream_stage<'py>(
        &self,
        py: Python<'py>,
        options: ChainOptions,
        start: Option<Start>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.stage(
            py,
            options,
            start,
            |run: &StoredRun| run.run_warnings().into(),
            |streamed| streamed,
        )
    }

    /// The same, but the draws are then read.
    pub(super) fn stored_stage<'py>(
        &self,
        py: Python<'py>,
        options: ChainOptions,
        start: Option<Start>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let warnings = |result: &MCMCResult| Self::warnings(result, options);
        let problem = self.problem.get().problem().map_err(to_python)?;
        self.with_sampler(problem, options, |sampler| sampler.check_room(false))
            .map_err(to_python)?;
        let result = self.stage(py, options, start, warnings, MCMCResult::load)?;
        if let Some(map) = self.problem.get().map() {
            PyMCMCResult::set_map(&result, map.bind(py))?;
        }
        Ok(result)
    }

    fn stage<'py, T: Outcome>(
        &self,
        py: Python<'py>,
        options: ChainOptions,
        start: Option<Start>,
        warnings: impl FnOnce(&T) -> Vec<String> + Send,
        read: fn(Streamed) -> Result<T, Stopped<T>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let store = self
            .run
            .store
            .as_ref()
            .ok_or_else(|| invalid("store", "must be given to stream draws"))?;
        let last = || locked(&self.last_stored);
        let earlier = last().clone();
        if start.is_none() && earlier.is_none() {
            return Err(PyRuntimeError::new_err(
                "there is no run to extend: call run() first, until it returns",
            ));
        }
        let placed = self.problem.get().on(&self.run.pool()?)?;
        let stream = |monitor: &dyn Monitor| -> Streamed {
            self.with_sampler(placed.problem()?, options, |sampler| match (&start, &earlier) {
                (None, Some(earlier)) => sampler.extend_stream(store, earlier, monitor),
                _ => sampler.stream(store, start.as_ref().unwrap_or(&Start::Drawn), monitor),
            })
        };

        self.run.sample(py, warnings, |monitor| {
            read(stream(monitor).inspect(|run| *last() = Some(run.clone())))
        })
    }
}
