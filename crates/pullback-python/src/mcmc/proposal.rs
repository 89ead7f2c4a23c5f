//! The library's proposals.

use std::sync::Arc;

use pullback::distribution::Gaussian;
use pullback::mcmc::{
    AMProposal, CrankNicolsonProposal, HeavyTailedProposal, IndependenceProposal, InfMALAProposal,
    InverseGammaProposal, MALAProposal, MHProposal, MixtureProposal, Proposal,
};
use pyo3::PyClass;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::nesting::depth_of;
use crate::arguments::{count, each, flag, optional, real};
use crate::array::{self, Input};
use crate::call::{Call, NewArguments, call};
use crate::distribution::gaussian::PyGaussian;
use crate::error::{check_room, to_python, wrong_type};
use crate::map::PyMap;
use crate::model::quantity::PyFunction;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyProposal>()?;
    module.add_class::<PyMHProposal>()?;
    module.add_class::<PyAMProposal>()?;
    module.add_class::<PyMALAProposal>()?;
    module.add_class::<PyCrankNicolsonProposal>()?;
    module.add_class::<PyInfMALAProposal>()?;
    module.add_class::<PyIndependenceProposal>()?;
    module.add_class::<PyHeavyTailedProposal>()?;
    module.add_class::<PyMixtureProposal>()?;
    module.add_class::<PyInverseGammaProposal>()
}

/// Where a chain might go next. It holds only parameters, so it can serve any number of runs.
#[pyclass(name = "Proposal", module = "pullback", subclass, frozen)]
pub struct PyProposal {
    proposal: Arc<dyn Proposal>,
    call: Call,
    pub(super) depth: usize,
}

impl PyProposal {
    /// The proposal inside the argument `name`.
    pub fn from_argument(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Arc<dyn Proposal>> {
        match value.cast::<Self>() {
            Ok(proposal) => Ok(proposal.get().proposal.clone()),
            Err(_) => Err(wrong_type(name, "a Proposal, such as MHProposal()", value)),
        }
    }

    /// An object of the subclass `class`.
    pub fn extended<C: PyClass<BaseType = Self>>(
        class: C,
        proposal: pullback::Result<impl Proposal + 'static>,
        call: Call,
    ) -> PyResult<PyClassInitializer<C>> {
        let proposal = Arc::new(proposal.map_err(to_python)?);
        Ok(PyClassInitializer::from(Self { proposal, depth: depth_of(&call)?, call })
            .add_subclass(class))
    }
}

#[pymethods]
impl PyProposal {
    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<NewArguments<'py>> {
        self.call.new_arguments(py)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.get().call.repr(this)
    }
}

/// A Gaussian, or one that has the given matrix or diagonal as its covariance.
fn shape(name: &'static str, value: &Bound<'_, PyAny>) -> PyResult<Arc<Gaussian>> {
    if value.is_instance_of::<PyGaussian>() {
        return PyGaussian::from_argument(name, value);
    }
    let input = Input::new(name, value)?;
    if !matches!(*input.shape(), [(1..)] | [(1..), (1..)]) {
        return Err(input.wrong_shape("(d, d) or (d,)"));
    }
    check_room(name, input.shape()[0])?;
    PyGaussian::from_argument(name, &value.py().get_type::<PyGaussian>().call1((0.0, value))?)
}

/// The random walk x' ~ N(x, variance x covariance).
///
/// If `variance` is left out, each chain tunes it during burn-in. `covariance` is a matrix, its
/// diagonal, or a Gaussian; by default it is the identity.
#[pyclass(name = "MHProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyMHProposal;

#[pymethods]
impl PyMHProposal {
    #[new]
    #[pyo3(signature = (variance = None, *, covariance = None))]
    fn new<'py>(
        py: Python<'py>,
        variance: Option<&Bound<'py, PyAny>>,
        covariance: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let mut walk =
            optional("variance", variance, real)?.map_or(Ok(MHProposal::tuned()), MHProposal::new);
        if let Some(shape) = optional("covariance", covariance, shape)? {
            walk = walk.map(|walk| walk.with_covariance(shape));
        }
        PyProposal::extended(Self, walk, call!(py; variance, covariance))
    }
}

/// Adaptive Metropolis: x' ~ N(x, scale x C), where C is learnt from the chain.
///
/// C begins as `initial_variance` x `covariance`, by default the identity. It learns during
/// burn-in, and `scale` is tuned too unless it is given. With `adapt_steps`, C is instead the
/// covariance of the whole history, refreshed that often until the run ends, and `scale` defaults
/// to 2.38^2 / d. `pooled=True` makes all chains learn one C together.
#[pyclass(name = "AMProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyAMProposal;

#[pymethods]
impl PyAMProposal {
    #[new]
    #[pyo3(signature = (
        initial_variance = None, *, covariance = None, scale = None, adapt_steps = None,
        pooled = false
    ))]
    fn new<'py>(
        py: Python<'py>,
        initial_variance: Option<&Bound<'py, PyAny>>,
        covariance: Option<&Bound<'py, PyAny>>,
        scale: Option<&Bound<'py, PyAny>>,
        adapt_steps: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = pooled)] pooled: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let mut walk = Ok(if pooled { AMProposal::new().pooled() } else { AMProposal::new() });
        if let Some(variance) = optional("initial_variance", initial_variance, real)? {
            walk = walk.and_then(|walk| walk.with_initial_variance(variance));
        }
        if let Some(shape) = optional("covariance", covariance, shape)? {
            walk = walk.map(|walk| walk.with_initial_covariance(shape));
        }
        if let Some(scale) = optional("scale", scale, real)? {
            walk = walk.and_then(|walk| walk.with_scale(scale));
        }
        if let Some(steps) = optional("adapt_steps", adapt_steps, count)? {
            walk = walk.and_then(|walk| walk.with_adapt_steps(steps));
        }
        let pooled = pooled.then_some(true);
        let call = call!(py; initial_variance, covariance, scale, adapt_steps, pooled);
        PyProposal::extended(Self, walk, call)
    }
}

fn pooled(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    flag("pooled", value)
}

/// The Langevin proposal x' ~ N(x + step_size C grad log pi(x), 2 step_size C).
///
/// If `step_size` is left out, each chain tunes it during burn-in. C is `covariance`: a matrix, its
/// diagonal, or a Gaussian; by default the identity.
#[pyclass(name = "MALAProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyMALAProposal;

#[pymethods]
impl PyMALAProposal {
    #[new]
    #[pyo3(signature = (step_size = None, *, covariance = None))]
    fn new<'py>(
        py: Python<'py>,
        step_size: Option<&Bound<'py, PyAny>>,
        covariance: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let given = optional("step_size", step_size, real)?;
        let mut proposal = given.map_or(Ok(MALAProposal::tuned()), MALAProposal::new);
        if let Some(shape) = optional("covariance", covariance, shape)? {
            proposal = proposal.map(|proposal| proposal.with_covariance(shape));
        }
        PyProposal::extended(Self, proposal, call!(py; step_size, covariance))
    }
}

/// The preconditioned Crank-Nicolson proposal r' = rho r + beta xi, with rho^2 + beta^2 = 1.
///
/// It moves about the map of a pullback, or else about the prior, whatever its law, so acceptance
/// depends on the likelihood alone. With `gaussian` it moves about that instead.
///
/// Give `beta` in (0, 1], or `dt`, for which rho = (2 - dt) / (2 + dt). With neither, each chain
/// tunes beta during burn-in.
#[pyclass(name = "CrankNicolsonProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyCrankNicolsonProposal;

#[pymethods]
impl PyCrankNicolsonProposal {
    #[new]
    #[pyo3(signature = (beta = None, *, dt = None, gaussian = None))]
    fn new<'py>(
        py: Python<'py>,
        beta: Option<&Bound<'py, PyAny>>,
        dt: Option<&Bound<'py, PyAny>>,
        gaussian: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let mut proposal = match (optional("beta", beta, real)?, optional("dt", dt, real)?) {
            (Some(_), Some(_)) => return Err(PyTypeError::new_err("give beta or dt, not both")),
            (Some(beta), None) => CrankNicolsonProposal::from_beta(beta),
            (None, Some(dt)) => CrankNicolsonProposal::from_dt(dt),
            (None, None) => Ok(CrankNicolsonProposal::tuned()),
        };
        if let Some(centre) = optional("gaussian", gaussian, PyGaussian::from_argument)? {
            proposal = proposal.map(|proposal| proposal.about(centre));
        }
        PyProposal::extended(Self, proposal, call!(py; beta, dt, gaussian))
    }
}

/// Infinite-dimensional MALA: r' = rho r + (1 - rho) grad log L(r) + beta xi, with
/// rho = (4 - step_size) / (4 + step_size) and rho^2 + beta^2 = 1.
///
/// Like pCN it moves about the map of a pullback, or else about the prior. If `step_size` is left
/// out, each chain tunes it during burn-in.
#[pyclass(name = "InfMALAProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyInfMALAProposal;

#[pymethods]
impl PyInfMALAProposal {
    #[new]
    #[pyo3(signature = (step_size = None))]
    fn new<'py>(
        py: Python<'py>,
        step_size: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let given = optional("step_size", step_size, real)?;
        let proposal = given.map_or(Ok(InfMALAProposal::tuned()), InfMALAProposal::new);
        PyProposal::extended(Self, proposal, call!(py; step_size))
    }
}

/// Candidates from `law`, which is any Map, wherever the chain is. The law must cover the target.
///
/// In an MHKernel they go to the model in large batches, and also give the evidence.
#[pyclass(name = "IndependenceProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyIndependenceProposal;

#[pymethods]
impl PyIndependenceProposal {
    #[new]
    fn new(law: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let proposal = IndependenceProposal::new(PyMap::from_argument("law", law)?);
        PyProposal::extended(Self, Ok(proposal), call!(law.py(); law))
    }
}

/// Independent candidates from `map`, except for a `share` (0.1) from a Student t law about it.
///
/// It makes a map that was built on a coarse model safe for a finer one. Variables beyond those of
/// the map are drawn from N(0, 1).
#[pyclass(name = "HeavyTailedProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyHeavyTailedProposal;

#[pymethods]
impl PyHeavyTailedProposal {
    #[new]
    #[pyo3(signature = (map, share = None))]
    fn new<'py>(
        map: &Bound<'py, PyAny>,
        share: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let proposal = heavy_tailed("map", map, optional("share", share, real)?)?;
        PyProposal::extended(Self, Ok(proposal), call!(map.py(); map, share))
    }
}

/// The proposal from the map that is the argument `name`.
pub fn heavy_tailed(
    name: &str,
    map: &Bound<'_, PyAny>,
    share: Option<f64>,
) -> PyResult<HeavyTailedProposal> {
    let (law, share) =
        (PyMap::from_argument(name, map)?, share.unwrap_or(HeavyTailedProposal::SHARE));
    crate::job::run(map.py(), None, false, |_| HeavyTailedProposal::new(law, share))
}

/// Each step uses one of `proposals`, chosen in proportion to `weights`, by default equally.
///
/// Each proposal tunes itself on its own steps.
#[pyclass(name = "MixtureProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyMixtureProposal;

#[pymethods]
impl PyMixtureProposal {
    #[new]
    #[pyo3(signature = (proposals, weights = None))]
    fn new<'py>(
        proposals: &Bound<'py, PyAny>,
        weights: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let components = each("proposals", proposals, PyProposal::from_argument)?;
        let shares = optional("weights", weights, array::vector)?;
        let mixture = MixtureProposal::new(components, shares.as_deref());
        PyProposal::extended(Self, mixture, call!(proposals.py(); proposals, weights))
    }
}

/// Draws a variance with the prior InverseGamma(shape, scale) from its conditional law, given
/// residuals that are independent and normal with that variance.
///
/// Use it in the block of a GibbsKernel that holds the variance. `residuals` takes the whole point,
/// with NaN in that block, and returns an array. For a block of several variances, residual i has
/// the one numbered `groups[i]`. If the model is not conjugate, the chain is still exact.
#[pyclass(name = "InverseGammaProposal", module = "pullback", extends = PyProposal, frozen)]
struct PyInverseGammaProposal;

#[pymethods]
impl PyInverseGammaProposal {
    #[new]
    #[pyo3(signature = (shape, scale, residuals, groups = None))]
    fn new<'py>(
        shape: &Bound<'py, PyAny>,
        scale: &Bound<'py, PyAny>,
        residuals: &Bound<'py, PyAny>,
        groups: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let function = Arc::new(PyFunction::new("residuals", residuals, false)?);
        let mut proposal =
            InverseGammaProposal::new(real("shape", shape)?, real("scale", scale)?, function);
        if let Some(groups) = optional("groups", groups, |name, groups| each(name, groups, count))?
        {
            proposal = proposal.map(|proposal| proposal.with_groups(groups));
        }
        PyProposal::extended(Self, proposal, call!(shape.py(); shape, scale, residuals, groups))
    }
}
