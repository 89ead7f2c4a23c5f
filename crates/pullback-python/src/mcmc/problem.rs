//! `pullback.SamplingProblem`, `pullback.InferenceProblem` and their pullbacks.

use std::sync::Arc;

use pullback::mcmc::CoarseModel;
use pullback::model::{Problem, Quantity};
use pullback::{InferenceProblem, Map, Model, SamplingProblem};
use pyo3::prelude::*;

use crate::arguments::{count, optional, vectorized};
use crate::call::{Call, NewArguments, call};
use crate::error::{to_python, wrong_type};
use crate::map::PyMap;
use crate::model::PyModel;
use crate::model::quantity::PyFunction;
use crate::workers::Pool;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyProblem>()?;
    module.add_class::<PySamplingProblem>()?;
    module.add_class::<PyInferenceProblem>()?;
    module.add_class::<PyPulledBackProblem>()
}

/// What is to be sampled: a SamplingProblem, an InferenceProblem, or a pullback of either.
#[pyclass(name = "Problem", module = "pullback", subclass, frozen)]
pub struct PyProblem {
    parts: Arc<Parts>,
    map: Option<Py<PyMap>>,
    call: Call,
}

struct Parts {
    model: Arc<PyModel>,
    dim: usize,
    prior: Option<Arc<dyn Map>>,
    qoi: Option<Arc<PyFunction>>,
}

/// A problem whose model and quantity of interest are where one run evaluates them.
pub struct Placed<'a> {
    of: &'a PyProblem,
    pub model: Arc<dyn Model>,
    pub qoi: Option<Arc<dyn Quantity>>,
}

impl Placed<'_> {
    /// The library's problem, which borrows from this one.
    pub fn problem(&self) -> pullback::Result<Problem<'_>> {
        self.of.problem_with(&*self.model, self.qoi.as_deref())
    }
}

impl PyProblem {
    fn new(
        model: PyModel,
        (dim, prior): (usize, Option<Arc<dyn Map>>),
        qoi: Option<&Bound<'_, PyAny>>,
        vectorized: bool,
        call: Call,
    ) -> PyResult<PyClassInitializer<Self>> {
        let qoi = optional("qoi", qoi, |name, qoi| PyFunction::new(name, qoi, vectorized))?;
        let (model, qoi) = (Arc::new(model), qoi.map(Arc::new));
        let this = Self { parts: Arc::new(Parts { model, dim, prior, qoi }), map: None, call };
        this.problem().map_err(to_python)?;
        Ok(this.into())
    }

    /// The library's problem, which borrows from this one.
    pub fn problem(&self) -> pullback::Result<Problem<'_>> {
        self.problem_with(&*self.parts.model, self.parts.qoi.as_deref().map(|qoi| qoi as _))
    }

    /// The problem inside the argument `name`.
    pub fn from_argument(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        match value.cast::<Self>() {
            Ok(problem) => Ok(problem.clone().unbind()),
            Err(_) => Err(wrong_type(name, "a SamplingProblem or an InferenceProblem", value)),
        }
    }

    /// Its model, to stand in for that of a finer problem.
    pub fn as_coarse(&self) -> CoarseModel {
        let Parts { model, dim, prior, .. } = &*self.parts;
        CoarseModel { model: model.clone(), dim: Some(*dim), is_likelihood: Some(prior.is_some()) }
    }

    /// The same problem on the workers of `pool`.
    pub fn on(&self, pool: &Pool) -> PyResult<Placed<'_>> {
        let model = pool.model(self.parts.model.clone())?;
        let qoi = self.parts.qoi.clone().map(|qoi| pool.quantity(qoi)).transpose()?;
        Ok(Placed { of: self, model, qoi })
    }

    fn problem_with<'a>(
        &'a self,
        model: &'a dyn Model,
        qoi: Option<&'a dyn Quantity>,
    ) -> pullback::Result<Problem<'a>> {
        let Parts { dim, prior, .. } = &*self.parts;
        let problem = match prior {
            Some(prior) => *InferenceProblem::new(model, &**prior),
            None => *SamplingProblem::new(model, *dim)?,
        };
        let problem = qoi.map_or(problem, |qoi| problem.with_qoi(qoi));
        self.map.as_ref().map_or(Ok(problem), |map| problem.pullback(&*map.get().map))
    }
}

#[pymethods]
impl PyProblem {
    /// The number of variables.
    #[getter]
    fn dim(&self) -> usize {
        self.parts.dim
    }

    /// The map that the problem has been pulled back through, or None.
    #[getter]
    pub fn map(&self) -> Option<&Py<PyMap>> {
        self.map.as_ref()
    }

    /// The same target in the reference coordinates of `map`, where any kernel can move.
    ///
    /// Starts and draws stay in the user's coordinates. Through the prior, no proposal leaves the
    /// prior's support; through a Gaussian, the kernel is preconditioned by its covariance.
    fn pullback<'py>(
        this: &Bound<'py, Self>,
        map: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyPulledBackProblem>> {
        Bound::new(this.py(), PyPulledBackProblem::new(this, map)?)
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<NewArguments<'py>> {
        self.call.new_arguments(py)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.get().call.repr(this)
    }
}

/// The target exp(log_density) in `dim` variables.
///
/// `log_density` takes one point, or an (n, dim) batch if `vectorized`; so do `gradient` and `qoi`.
/// It may also be a C function `double f(int dim, double *x)`, from numba's `cfunc` or ctypes,
/// which runs on all threads without the GIL. With a third argument `double *gradient` it fills
/// that too.
///
/// `gradient` is a function, or True if `log_density` returns the pair (value, gradient). Without
/// it, kernels that need one take differences. `qoi`, the quantity of interest, returns a number or
/// an array, and is evaluated at each draw that is kept.
#[pyclass(name = "SamplingProblem", module = "pullback", extends = PyProblem, frozen)]
struct PySamplingProblem;

#[pymethods]
impl PySamplingProblem {
    #[new]
    #[pyo3(signature = (log_density, dim, gradient = None, qoi = None, *, vectorized = false))]
    fn new<'py>(
        log_density: &Bound<'py, PyAny>,
        dim: &Bound<'py, PyAny>,
        gradient: Option<&Bound<'py, PyAny>>,
        qoi: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let model =
            PyModel::new("log_density", log_density, vectorized)?.with_gradient(gradient)?;
        let call = call!(dim.py(); log_density, dim, gradient, qoi, vectorized);
        let base = (count("dim", dim)?, None);
        Ok(PyProblem::new(model, base, qoi, vectorized, call)?.add_subclass(Self))
    }
}

/// The posterior exp(log_likelihood) x prior, where `prior` is any Map.
///
/// The likelihood is never evaluated where the prior has zero density. `gradient` is that of
/// `log_likelihood` alone. The other arguments are as for a SamplingProblem.
#[pyclass(name = "InferenceProblem", module = "pullback", extends = PyProblem, frozen)]
struct PyInferenceProblem;

#[pymethods]
impl PyInferenceProblem {
    #[new]
    #[pyo3(signature = (log_likelihood, prior, gradient = None, qoi = None, *, vectorized = false))]
    fn new<'py>(
        log_likelihood: &Bound<'py, PyAny>,
        prior: &Bound<'py, PyAny>,
        gradient: Option<&Bound<'py, PyAny>>,
        qoi: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let model =
            PyModel::new("log_likelihood", log_likelihood, vectorized)?.with_gradient(gradient)?;
        let call = call!(prior.py(); log_likelihood, prior, gradient, qoi, vectorized);
        let prior = PyMap::from_argument("prior", prior)?;
        let base = (prior.dim(), Some(prior));
        Ok(PyProblem::new(model, base, qoi, vectorized, call)?.add_subclass(Self))
    }
}

/// What `problem.pullback(map)` returns.
#[pyclass(name = "PulledBackProblem", module = "pullback", extends = PyProblem, frozen)]
struct PyPulledBackProblem;

#[pymethods]
impl PyPulledBackProblem {
    #[new]
    fn new<'py>(
        problem: &Bound<'py, PyProblem>,
        map: &Bound<'py, PyAny>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let through = PyMap::from_argument("map", map)?;
        problem.get().problem().and_then(|own| own.pullback(&*through)).map_err(to_python)?;
        let (parts, call) = (problem.get().parts.clone(), call!(map.py(); problem, map));
        let base = PyProblem { parts, map: Some(map.cast::<PyMap>()?.clone().unbind()), call };
        Ok(PyClassInitializer::from(base).add_subclass(Self))
    }
}
