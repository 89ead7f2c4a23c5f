//! `workers=` and `executor=`: a model or a quantity that is evaluated in other processes.
//!
//! The package `pullback._workers` moves the points. A worker makes the same [`PyModel`] or
//! [`PyFunction`] from the same arguments, so it checks and converts just as this process would.

mod callee;

use std::sync::Arc;

use pullback::model::{Extra, Finished, Quantity, Workers};
use pullback::{Error, Model, OnError};
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyTuple};

pub use self::callee::add_classes;
use crate::array::{self, Input};
use crate::error::stop_with;
use crate::model::PyModel;
use crate::model::quantity::PyFunction;

/// An [`Extra`] travels as its place here.
const EXTRAS: [Extra; 3] = [Extra::Nothing, Extra::Gradient, Extra::Residuals];

type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// The arguments `workers` and `executor`, checked.
pub struct Placement(Option<Py<PyAny>>);

impl Placement {
    pub fn new<'py>(workers: Argument<'_, 'py>, executor: Argument<'_, 'py>) -> PyResult<Self> {
        let Some(given) = workers.or(executor) else { return Ok(Self(None)) };
        let settings = given.py().import("pullback._workers.settings")?;
        Ok(Self(Some(settings.call_method1("from_arguments", (workers, executor))?.unbind())))
    }

    /// The workers for one run.
    pub fn start(&self, on_error: OnError) -> PyResult<Pool> {
        let Some(settings) = &self.0 else { return Ok(Pool(None)) };
        Python::attach(|py| {
            let arguments = (settings, on_error == OnError::Reject);
            let session =
                py.import("pullback._workers.dispatch")?.call_method1("Session", arguments)?;
            Ok(Pool(Some(Arc::new(Session(session.unbind())))))
        })
    }
}

/// The workers of one run, if it has any. They last until the pool and its models are dropped.
pub struct Pool(Option<Arc<Session>>);

struct Session(Py<PyAny>);

impl Drop for Session {
    fn drop(&mut self) {
        Python::attach(|py| {
            if let Err(error) = self.0.call_method0(py, "close") {
                error.write_unraisable(py, None);
            }
        });
    }
}

impl Pool {
    /// The workers that the arguments `workers` and `executor` ask for.
    pub fn start<'py>(
        workers: Argument<'_, 'py>,
        executor: Argument<'_, 'py>,
        on_error: OnError,
    ) -> PyResult<Self> {
        Placement::new(workers, executor)?.start(on_error)
    }

    pub fn has_workers(&self) -> bool {
        self.0.is_some()
    }

    /// `model` on the workers, or as it is if there are none.
    pub fn model(&self, model: impl Into<Arc<PyModel>>) -> PyResult<Arc<dyn Model>> {
        let local = model.into();
        let Some(session) = &self.0 else { return Ok(local) };
        Python::attach(|py| {
            let takes_batches = !local.is_pointwise() && !local.is_concurrent();
            let remote = Remote::new(session, local.arguments(py)?, takes_batches)?;
            Ok(Arc::new(RemoteModel { remote, local }) as _)
        })
    }

    /// `function` on the workers, or as it is if there are none.
    pub fn quantity(&self, function: impl Into<Arc<PyFunction>>) -> PyResult<Arc<dyn Quantity>> {
        let function = function.into();
        let Some(session) = &self.0 else { return Ok(function) };
        Python::attach(|py| {
            let remote = Remote::new(session, function.arguments(py)?, function.is_vectorized())?;
            Ok(Arc::new(remote) as _)
        })
    }
}

/// A function that has been sent to the workers.
struct Remote {
    job: Py<PyAny>,
    _session: Arc<Session>,
}

/// The rows of one call of the model, or its failure.
struct Call {
    start: usize,
    count: usize,
    rows: Result<Vec<f64>, PyErr>,
}

impl Remote {
    fn new(
        session: &Arc<Session>,
        arguments: Bound<'_, PyTuple>,
        takes_batches: bool,
    ) -> PyResult<Self> {
        let job = session.0.call_method1(arguments.py(), "send", (arguments, takes_batches))?;
        Ok(Self { job, _session: session.clone() })
    }

    fn begin(&self, points: &[f64], dim: usize, extra: Extra) -> PyResult<Py<PyIterator>> {
        Python::attach(|py| {
            let points = array::copied(py, points, &[points.len() / dim, dim])?;
            let extra = EXTRAS.iter().position(|&known| known == extra);
            Ok(self.job.bind(py).call_method1("evaluate", (points, extra))?.try_iter()?.unbind())
        })
    }
}

/// Waits for the next call to finish. The GIL is not held in between, so workers keep being fed.
fn next_call(calls: &Py<PyIterator>) -> PyResult<Option<Call>> {
    Python::attach(|py| {
        let Some(item) = calls.bind(py).clone().next() else { return Ok(None) };
        let (start, outcome, count): (usize, Bound<'_, PyAny>, usize) = item?.extract()?;
        let rows = match outcome.is_instance_of::<PyBaseException>() {
            true => Err(PyErr::from_value(outcome)),
            false => Ok(Input::new("rows", &outcome)?.to_vec()?),
        };
        Ok(Some(Call { start, count, rows }))
    })
}

fn pass_on(calls: &Py<PyIterator>, finished: &mut Finished) -> pullback::Result<()> {
    while let Some(Call { start, count, rows }) = next_call(calls).map_err(stop_with)? {
        match rows {
            Ok(rows) => (start..)
                .zip(rows.chunks_exact(rows.len() / count))
                .try_for_each(|(index, row)| finished(index, Ok(row)))?,
            Err(exception) => {
                let source = Box::new(exception);
                finished(start, Err(Error::Model { source, point: Vec::new(), batch: count }))?;
            }
        }
    }
    Ok(())
}

impl Workers for Remote {
    fn evaluate_each(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> pullback::Result<()> {
        let calls = self.begin(points, dim, extra).map_err(stop_with)?;
        let outcome = pass_on(&calls, finished);
        // Closing cancels the tasks that are left.
        let closed = Python::attach(|py| calls.call_method0(py, "close").map(drop));
        outcome.and(closed.map_err(stop_with))
    }
}

impl Quantity for Remote {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> pullback::Result<()> {
        (self as &dyn Workers).append(points, dim, outputs)
    }

    fn workers(&self) -> Option<&dyn Workers> {
        Some(self)
    }
}

struct RemoteModel {
    remote: Remote,
    /// It says what the model offers, and takes the Hessian actions, which come one at a time.
    local: Arc<dyn Model>,
}

impl RemoteModel {
    fn fill(
        &self,
        points: &[f64],
        values: &mut [f64],
        extra: (Extra, &mut [f64]),
    ) -> pullback::Result<()> {
        (&self.remote as &dyn Workers).fill(points, values, extra, OnError::Raise)
    }
}

impl Model for RemoteModel {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> pullback::Result<()> {
        self.fill(points, values, (Extra::Nothing, &mut []))
    }

    fn has_gradient(&self) -> bool {
        self.local.has_gradient()
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> pullback::Result<()> {
        self.fill(points, values, (Extra::Gradient, gradients))
    }

    fn has_hessian_action(&self) -> bool {
        self.local.has_hessian_action()
    }

    fn hessian_action(&self, x: &[f64], v: &[f64], action: &mut [f64]) -> pullback::Result<()> {
        self.local.hessian_action(x, v, action)
    }

    fn residual_count(&self) -> usize {
        self.local.residual_count()
    }

    fn evaluate_with_residuals(
        &self,
        points: &[f64],
        values: &mut [f64],
        residuals: &mut [f64],
    ) -> pullback::Result<()> {
        self.fill(points, values, (Extra::Residuals, residuals))
    }

    fn workers(&self) -> Option<&dyn Workers> {
        Some(&self.remote)
    }
}
