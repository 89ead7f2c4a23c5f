//! `pullback.MCMCResult`.

use std::sync::{Arc, OnceLock};

use pullback::estimate::Samples;
use pullback::{MCMCResult, SampleEstimator};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::report::{PyKernelInfo, PyLadder};
use crate::array::{self, Array};
use crate::error::{check_room, to_python};
use crate::estimate::estimator::PySampleEstimator;
use crate::outcome::Outcome;
use crate::pickle::{reduce_with_map, restore, restore_map};

/// The draws of a run, in the user's coordinates, with their estimates and diagnostics.
///
/// Diagnostics are computed on first use. Print the result for a summary.
#[pyclass(name = "MCMCResult", module = "pullback", extends = PySampleEstimator, frozen)]
pub struct PyMCMCResult {
    pub result: Arc<MCMCResult>,
    map: OnceLock<Py<PyAny>>,
}

impl PyMCMCResult {
    /// The Python object for `result`.
    pub fn new(py: Python<'_>, result: MCMCResult) -> PyResult<Bound<'_, Self>> {
        PySampleEstimator::extended(py, result, |result| Self { result, map: OnceLock::new() })
    }

    /// Gives `result`, an `MCMCResult` without one, its `map`.
    pub fn set_map(result: &Bound<'_, PyAny>, map: &Bound<'_, PyAny>) -> PyResult<()> {
        result.cast::<Self>()?.get().map.get_or_init(|| map.clone().unbind());
        Ok(())
    }

    /// Does `work` that needs the diagnostics, if there is room for them.
    fn diagnosed<T: Send>(&self, py: Python<'_>, work: fn(&MCMCResult) -> T) -> PyResult<T> {
        py.detach(|| self.result.check_room().map(|()| work(&self.result))).map_err(to_python)
    }

    fn for_each_coordinate<'py>(
        &self,
        py: Python<'py>,
        diagnostic: fn(&MCMCResult) -> Vec<f64>,
    ) -> PyResult<Array<'py>> {
        array::moved(py, self.diagnosed(py, diagnostic)?, &[self.result.names().len()])
    }
}

impl Outcome for MCMCResult {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        PyMCMCResult::new(py, self).map(Bound::into_any)
    }
}

#[pymethods]
impl PyMCMCResult {
    /// -log pi(x) at each row of `xs`, with the prior included, shape (n,).
    #[getter]
    fn potentials<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        array::view(this, |own| own.result.potentials())
    }

    /// The quantity of interest at each row of `xs`, flattened to shape (n, k), or None.
    #[getter]
    fn qois<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Array<'py>>> {
        let view = |_| array::view_of_rows(this, |own| own.result.qois().expect("it has them"));
        this.get().result.qois().map(view).transpose()
    }

    /// Estimates of the quantity of interest, or None if the problem has none.
    #[getter]
    fn qoi(&self) -> PyResult<Option<PySampleEstimator>> {
        let Some(qois) = self.result.qois() else { return Ok(None) };
        check_room("qoi", qois.values().len())?;
        Ok(Some(PySampleEstimator::from_samples(Samples::chains(qois.clone()))))
    }

    /// What each simple kernel, block or stage did after burn-in, in the order that they act.
    #[getter]
    fn kernels(&self) -> Vec<PyKernelInfo> {
        self.result.report().parts.iter().cloned().map(PyKernelInfo).collect()
    }

    /// The temperatures after parallel tempering, and otherwise None.
    #[getter]
    fn ladder(&self) -> Option<PyLadder> {
        self.result.report().ladder.clone().map(PyLadder)
    }

    /// The name of the argument that ended the run, "error", or "unfinished" if it was loaded
    /// from a store whose run goes on or was killed.
    #[getter]
    fn stopped_by(&self) -> &'static str {
        self.result.stopped_by().name()
    }

    /// The share of steps after burn-in that were accepted.
    #[getter]
    fn acceptance_rate(&self) -> f64 {
        self.result.acceptance_rate()
    }

    /// The integrated autocorrelation time of each coordinate.
    #[getter]
    fn iacts<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.for_each_coordinate(py, MCMCResult::iacts)
    }

    /// The larger of the rank-normalised and folded R-hat, for each coordinate.
    #[getter]
    fn rhat<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.for_each_coordinate(py, MCMCResult::rhat)
    }

    /// Whether R-hat is below 1.01 (a little more with many coordinates) and the effective sample
    /// size at least 400 (or what was asked), the weights have no heavy tail, and neither the map nor
    /// the kernel has raised a doubt.
    #[getter]
    fn converged(&self, py: Python<'_>) -> PyResult<bool> {
        self.diagnosed(py, MCMCResult::converged)
    }

    /// Failed evaluations, then each reason why the run has not converged, and what to do.
    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.diagnosed(py, MCMCResult::warnings)
    }

    /// Every point given to the model, starts and burn-in included.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.result.evaluations()
    }

    /// The points given to each coarser model, if there were any, from the coarsest up.
    #[getter]
    fn coarse_evaluations(&self) -> Vec<u64> {
        self.result.report().coarse_evaluations.clone()
    }

    /// The seed that repeats the run.
    #[getter]
    fn seed(&self) -> u64 {
        self.result.seed()
    }

    /// The logarithm of the target's integral, or None if the sampler cannot estimate it.
    #[getter]
    fn log_evidence(&self) -> Option<f64> {
        self.result.log_evidence()
    }

    /// The standard error of `log_evidence`.
    #[getter]
    fn log_evidence_error(&self) -> Option<f64> {
        self.result.log_evidence_error()
    }

    /// The tail shape of the candidates' weights, or None unless they were independent draws.
    #[getter]
    fn pareto_k(&self) -> Option<f64> {
        self.result.pareto_k()
    }

    /// The map that the chains ran through, or None. A pickle keeps it if it can be pickled itself.
    #[getter]
    fn map(&self) -> Option<&Py<PyAny>> {
        self.map.get()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        reduce_with_map(this, &*this.get().result, this.get().map())
    }

    #[staticmethod]
    #[pyo3(signature = (state, map = None))]
    fn _restore<'py>(
        py: Python<'py>,
        state: &[u8],
        map: Option<&Bound<'py, PyBytes>>,
    ) -> PyResult<Bound<'py, Self>> {
        let result = Self::new(py, restore(state)?)?;
        if let Some(map) = restore_map(map)? {
            Self::set_map(&result, &map)?;
        }
        Ok(result)
    }
}
