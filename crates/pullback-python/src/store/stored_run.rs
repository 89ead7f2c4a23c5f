//! `pullback.load` and `pullback.StoredRun`.

use std::path::PathBuf;
use std::sync::OnceLock;

use pullback::multilevel::MultilevelResult;
use pullback::store::{Storable, StoredTable, Verdict};
use pullback::{ImportanceResult, MCMCResult, MonteCarloResult, RareEventResult, StoredRun};
use pyo3::exceptions::{PyAttributeError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyType};

use super::location;
use crate::arguments::count;
use crate::array::{self, Array};
use crate::error::invalid;
use crate::estimate::summary::PySummary;
use crate::job;
use crate::map::saved;
use crate::mcmc::result::PyMCMCResult;
use crate::outcome::Outcome;

/// Opens the store at `path`, whether its run has finished, has stopped or still goes on.
///
/// No draw is read yet, so the store may be larger than memory. After a kill, it also brings the
/// Zarr metadata up to date.
#[pyfunction]
pub fn load<'py>(path: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, path) = (path.py(), location("path", path)?);
    job::run(py, None, false, |_| StoredRun::load(path))?.into_python(py)
}

/// A store as it was when it was loaded.
///
/// `summary()`, `converged`, `warnings` and `column()` read a few columns at a time. `result()` reads
/// all draws into memory, and so does any other attribute of that result, such as `draws` or
/// `plot()`, which can be used here directly.
#[pyclass(name = "StoredRun", module = "pullback", frozen)]
pub struct PyStoredRun {
    run: StoredRun,
    verdict: OnceLock<Verdict>,
    result: OnceLock<Py<PyAny>>,
}

impl Outcome for StoredRun {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let run = PyStoredRun { run: self, verdict: OnceLock::new(), result: OnceLock::new() };
        Ok(Bound::new(py, run)?.into_any())
    }
}

impl PyStoredRun {
    fn verdict(&self, py: Python<'_>) -> PyResult<&Verdict> {
        if let Some(verdict) = self.verdict.get() {
            return Ok(verdict);
        }
        let verdict = job::run(py, None, false, |monitor| self.run.verdict(monitor))?;
        Ok(self.verdict.get_or_init(|| verdict))
    }

    fn restored<'py, T: Storable + Outcome>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let result = job::run(py, None, false, |_| T::restore(&self.run))?;
        result.map(|result| result.into_python(py)).transpose()
    }

    fn read_result<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if let Some(chains) = self.restored::<MCMCResult>(py)? {
            self.map(py)?.map_or(Ok(()), |map| PyMCMCResult::set_map(&chains, &map))?;
            return Ok(Some(chains));
        }
        let readers = [
            Self::restored::<ImportanceResult>,
            Self::restored::<MonteCarloResult>,
            Self::restored::<RareEventResult>,
            Self::restored::<MultilevelResult>,
            Self::map,
        ];
        readers.iter().find_map(|read| read(self, py).transpose()).transpose()
    }

    fn lacks(&self, what: &str) -> PyErr {
        let (path, status) = (self.run.path().display(), self.run.status().name());
        PyRuntimeError::new_err(format!("store '{path}', whose run is {status}, holds no {what}"))
    }
}

#[pymethods]
impl PyStoredRun {
    /// The store's directory.
    #[getter]
    fn path(&self) -> PathBuf {
        self.run.path().into()
    }

    /// "running", "stopped" (the same call would go on) or "finished".
    #[getter]
    fn status(&self) -> &'static str {
        self.run.status().name()
    }

    /// The name of the method that made it.
    #[getter]
    fn method(&self) -> &str {
        self.run.settings().method()
    }

    /// The settings that a call must repeat, as text.
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.run.settings().values().iter().cloned().into_py_dict(py)
    }

    /// The seed of the run.
    #[getter]
    fn seed(&self) -> u64 {
        self.run.seed()
    }

    /// The evaluations behind the result so far.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.run.evaluations()
    }

    /// The coordinates' names; none before the first checkpoint.
    #[getter]
    fn names(&self) -> Vec<String> {
        self.run.draws().map_or(Vec::new(), |draws| draws.names().into())
    }

    /// The shape of `draws`, which are not read for it.
    #[getter]
    fn shape(&self) -> (usize, usize, usize) {
        let shape = |draws: StoredTable| (draws.chains(), draws.chain_len(), draws.names().len());
        self.run.draws().map_or((0, 0, 0), shape)
    }

    /// Whether the run has converged, as its result would say.
    #[getter]
    fn converged(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.verdict(py)?.converged)
    }

    /// The warnings of its result.
    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.verdict(py)?.warnings.clone())
    }

    /// The map that the run built, or None if there is none or it holds Python code.
    #[getter]
    fn map<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let map = job::run(py, None, false, |_| self.run.map())?;
        map.map(|map| saved::into_python(py, map)).transpose()
    }

    /// A table of estimates and diagnostics, with the warnings under it.
    fn summary(&self, py: Python<'_>) -> PyResult<PySummary> {
        Ok(PySummary(self.verdict(py)?.summary.clone()))
    }

    /// The draws of one coordinate, given by its name or index, with shape (chain, draw).
    fn column<'py>(&self, coordinate: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let (py, draws) = (coordinate.py(), self.run.draws().ok_or_else(|| self.lacks("draws"))?);
        let at = match coordinate.cast::<PyString>() {
            Ok(name) => draws.names().iter().position(|own| name == own.as_str()),
            Err(_) => Some(count("coordinate", coordinate)?).filter(|&at| at < draws.names().len()),
        };
        let at = at.ok_or_else(|| {
            invalid("coordinate", format!("must be one of names, or its index, not {coordinate:?}"))
        })?;
        let column = job::run(py, None, false, |_| draws.columns(at..at + 1))?;
        array::copied(py, column.values(), &[draws.chains(), draws.chain_len()])
    }

    /// What the call returned, or as much of it as there is, in memory.
    fn result(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        if let Some(result) = self.result.get() {
            return Ok(result);
        }
        let result = self
            .read_result(py)?
            .ok_or_else(|| self.lacks("result that can be read without its call"))?;
        Ok(self.result.get_or_init(|| result.unbind()))
    }

    fn __getattr__(&self, py: Python<'_>, name: &str) -> PyResult<Py<PyAny>> {
        // Neither a misspelling nor a notebook's probe for a private name may read the draws.
        let members = py.import("pullback._pullback")?.dict().values();
        let has_it = |member: Bound<'_, PyAny>| {
            member.is_instance_of::<PyType>() && member.hasattr(name).unwrap_or(false)
        };
        if name.starts_with('_') || !members.iter().any(has_it) {
            return Err(PyAttributeError::new_err(format!("StoredRun has no attribute '{name}'")));
        }
        self.result(py)?.getattr(py, name)
    }

    fn __repr__(&self) -> String {
        let (method, status, shape) = (self.method(), self.status(), self.shape());
        format!(
            "<pullback.StoredRun of {method} at {:?}, {status}, shape={shape:?}>",
            self.run.path()
        )
    }
}
