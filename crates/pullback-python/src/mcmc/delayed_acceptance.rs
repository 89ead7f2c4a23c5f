//! `pullback.DAKernel` and `pullback.Surrogate`.

use std::sync::Arc;

use pullback::Model;
use pullback::approximate::Surrogate;
use pullback::mcmc::{CoarseModel, DAKernel};
use pyo3::prelude::*;

use super::kernel::PyKernel;
use super::problem::PyProblem;
use crate::arguments::{count, flag, one_or_each, optional};
use crate::array::{self, Input};
use crate::call::call;
use crate::error::to_python;
use crate::job;
use crate::model::PyModel;
use crate::pickle::{Reduced, reduce, restore};

/// Delayed acceptance: `kernel` runs on a cheap model, and each finer one judges where it ends.
/// The draws are exact for the sampler's problem, however poor the cheap models are.
///
/// `coarse` is one level or a list from the cheapest up. A level is a function that stands in for
/// the problem's, a Surrogate, or a problem, whose parameters may be the leading few. Without
/// `coarse`, burn-in fits a Surrogate to its own evaluations.
///
/// A subchain has `subchain` steps (10), given once or for each coarse level. If all levels are
/// GaussianLikelihoods, burn-in learns their errors, unless `error_model` is False. One step in
/// `direct_every` (10; 0 for none) skips the coarse levels.
#[pyclass(name = "DAKernel", module = "pullback", extends = PyKernel, frozen)]
pub struct PyDAKernel;

#[pymethods]
impl PyDAKernel {
    #[new]
    #[pyo3(signature = (kernel, coarse = None, *, subchain = None, error_model = None, direct_every = None))]
    fn new<'py>(
        kernel: &Bound<'py, PyAny>,
        coarse: Option<&Bound<'py, PyAny>>,
        subchain: Option<&Bound<'py, PyAny>>,
        error_model: Option<&Bound<'py, PyAny>>,
        direct_every: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let inner = PyKernel::from_argument("kernel", kernel)?;
        let mut built = match optional("coarse", coarse, |name, all| one_or_each(name, all, level))?
        {
            Some(levels) => DAKernel::new(inner, levels),
            None => DAKernel::with_surrogate(inner),
        };
        if let Some(lengths) =
            optional("subchain", subchain, |name, all| one_or_each(name, all, count))?
        {
            built = built.and_then(|kernel| kernel.with_subchains(&lengths));
        }
        if let Some(every) = optional("direct_every", direct_every, count)? {
            built = built.and_then(|kernel| kernel.with_direct_steps((every > 0).then_some(every)));
        }
        if let Some(wanted) = optional("error_model", error_model, flag)? {
            built = built.map(|kernel| kernel.with_error_model(wanted));
        }
        PyKernel::extended(
            Self,
            built,
            call!(kernel.py(); kernel, coarse, subchain, error_model, direct_every),
        )
    }
}

fn level(_: &str, value: &Bound<'_, PyAny>) -> PyResult<CoarseModel> {
    if let Ok(problem) = value.cast::<PyProblem>() {
        return Ok(problem.get().as_coarse());
    }
    let (model, dim): (Arc<dyn Model>, _) = match value.cast::<PySurrogate>() {
        Ok(surrogate) => (surrogate.get().0.clone(), Some(surrogate.get().0.dim())),
        Err(_) => (Arc::new(PyModel::new("coarse", value, false)?), None),
    };
    Ok(CoarseModel { model, dim, is_likelihood: None })
}

/// A cheap imitation of a log density or log-likelihood that has `values` at the rows of `xs`.
///
/// It is a polynomial that falls off beyond those points. Give it to a DAKernel as a coarse level,
/// or call it on a point or a batch. Values of -inf or NaN are left out.
#[pyclass(name = "Surrogate", module = "pullback", frozen)]
pub struct PySurrogate(Arc<Surrogate>);

#[pymethods]
impl PySurrogate {
    #[new]
    fn new(xs: &Bound<'_, PyAny>, values: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (input, values) = (Input::new("xs", xs)?, array::vector("values", values)?);
        let &[_, dim @ (1..)] = input.shape() else { return Err(input.wrong_shape("(n, d)")) };
        let points = input.to_vec()?;
        job::run(xs.py(), None, false, |_| {
            Ok(Self(Arc::new(Surrogate::fit(&points, dim, &values)?)))
        })
    }

    /// The root mean square error at high points that were left out of the fit in turn.
    #[getter]
    fn error(&self) -> f64 {
        self.0.error()
    }

    fn __call__<'py>(&self, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (input, dim) = (Input::new("x", x)?, self.0.dim());
        let Some(rows @ ([] | [_])) = input.shape().strip_suffix(&[dim]) else {
            return Err(input.wrong_shape(&format!("({dim},) or (n, {dim})")));
        };
        let mut values = vec![0.0; rows.iter().product()];
        self.0.evaluate(&input.to_vec()?, &mut values).map_err(to_python)?;
        array::moved(x.py(), values, rows)?.get_item(())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Reduced<'py>> {
        reduce(this, &*this.get().0)
    }

    #[staticmethod]
    fn _restore(state: &[u8]) -> PyResult<Self> {
        restore(state).map(Self)
    }
}
