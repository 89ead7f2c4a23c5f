//! The keyword arguments that every long run ends with: `on_error`, `seed`, `threads`, `workers`,
//! `executor`, `store` and `verbose`.

use pullback::{Monitor, OnError, Stopped, Store};
use pyo3::prelude::*;

use crate::error::wrong_type;
use crate::keywords::Keywords;
use crate::outcome::{self, Outcome};
use crate::store::{self, Termination};
use crate::workers::{Placement, Pool};
use crate::{arguments, job};

pub struct RunOptions {
    pub on_error: OnError,
    pub seed: Option<u64>,
    pub threads: Option<usize>,
    pub placement: Placement,
    pub store: Option<Store>,
    pub verbose: bool,
}

impl RunOptions {
    /// Reads them, and refuses any other argument.
    pub fn new(mut keywords: Keywords) -> PyResult<Self> {
        let [workers, executor] = keywords.optional(["workers", "executor"])?;
        let options = Self {
            on_error: keywords.read("on_error", arguments::on_error)?.unwrap_or_default(),
            seed: keywords.read("seed", arguments::seed)?.flatten(),
            threads: keywords.read("threads", arguments::threads)?.flatten(),
            placement: Placement::new(workers.as_ref(), executor.as_ref())?,
            store: keywords.read("store", store::argument)?.flatten(),
            verbose: keywords.read("verbose", verbose)?.unwrap_or(true),
        };
        keywords.finish().map(|()| options)
    }

    /// Starts the workers of one run.
    pub fn pool(&self) -> PyResult<Pool> {
        self.placement.start(self.on_error)
    }

    /// Builds something, as [`job::run`] does.
    pub fn build<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&dyn Monitor) -> pullback::Result<T> + Send,
    ) -> PyResult<T> {
        let _termination = Termination::watch(py, &self.store)?;
        job::run(py, self.threads, self.verbose, work)
    }

    /// Runs a sampler, as [`outcome::run`] does.
    pub fn sample<'py, T: Outcome>(
        &self,
        py: Python<'py>,
        warnings: impl FnOnce(&T) -> Vec<String> + Send,
        work: impl FnOnce(&dyn Monitor) -> Result<T, Stopped<T>> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _termination = Termination::watch(py, &self.store)?;
        outcome::run(py, self.threads, self.verbose, warnings, work)
    }
}

/// `verbose`: anything that is true or false.
fn verbose(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    value.is_truthy().map_err(|_| wrong_type("verbose", "True or False", value))
}
