//! The library's transition kernels.

use pullback::field::Eigenpairs;
use pullback::mcmc::{
    DILIKernel, DRKernel, GMHKernel, GibbsKernel, HMCKernel, Hamiltonian, Kernel, MHKernel,
    NUTSKernel, ParallelTempering, SMMALAKernel,
};
use pyo3::PyClass;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::nesting::depth_of;
use super::proposal::PyProposal;
use crate::arguments::{count, each, flag, optional, real};
use crate::array::{self, Input};
use crate::call::{Call, NewArguments, call};
use crate::error::{invalid, to_python, wrong_type};
use crate::field::truncation;

const DEFAULT_STAGES: usize = 2;
const DEFAULT_SHRINK: f64 = 0.2;
const DEFAULT_TEMPERATURES: usize = 12;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyKernel>()?;
    module.add_class::<PyMHKernel>()?;
    module.add_class::<PyDRKernel>()?;
    module.add_class::<PyGMHKernel>()?;
    module.add_class::<PyDILIKernel>()?;
    module.add_class::<PySMMALAKernel>()?;
    module.add_class::<PyGibbsKernel>()?;
    module.add_class::<PyHMCKernel>()?;
    module.add_class::<PyNUTSKernel>()?;
    module.add_class::<PyParallelTempering>()
}

/// A step that leaves the target invariant. It holds only parameters, so it can serve any number
/// of runs.
#[pyclass(name = "TransitionKernel", module = "pullback", subclass, frozen)]
pub struct PyKernel {
    kernel: Kernel,
    call: Call,
    pub(super) depth: usize,
}

impl PyKernel {
    /// The kernel inside the argument `name`.
    pub fn from_argument(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Kernel> {
        match value.cast::<Self>() {
            Ok(kernel) => Ok(kernel.get().kernel.clone()),
            Err(_) => {
                Err(wrong_type(name, "a TransitionKernel, such as MHKernel(proposal)", value))
            }
        }
    }

    /// An object of the subclass `class`.
    pub fn extended<C: PyClass<BaseType = Self>>(
        class: C,
        kernel: pullback::Result<impl Into<Kernel>>,
        call: Call,
    ) -> PyResult<PyClassInitializer<C>> {
        let kernel = kernel.map_err(to_python)?.into();
        Ok(PyClassInitializer::from(Self { kernel, depth: depth_of(&call)?, call })
            .add_subclass(class))
    }
}

#[pymethods]
impl PyKernel {
    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<NewArguments<'py>> {
        self.call.new_arguments(py)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.get().call.repr(this)
    }
}

/// Metropolis-Hastings: accepts x' with probability min(1, pi(x') q(x | x') / (pi(x) q(x' | x))).
#[pyclass(name = "MHKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyMHKernel;

#[pymethods]
impl PyMHKernel {
    #[new]
    fn new(proposal: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let kernel = MHKernel::shared(PyProposal::from_argument("proposal", proposal)?);
        PyKernel::extended(Self, Ok(kernel), call!(proposal.py(); proposal))
    }
}

/// Delayed rejection: after a rejection, it tries again from the same point.
///
/// `proposals` is a list with one proposal for each stage. Or it is one proposal, which serves
/// `stages` stages (2 by default) with its displacement multiplied by `shrink` (0.2) after each.
/// `DRKernel(AMProposal())` is DRAM.
#[pyclass(name = "DRKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyDRKernel;

#[pymethods]
impl PyDRKernel {
    #[new]
    #[pyo3(signature = (proposals, *, stages = None, shrink = None))]
    fn new<'py>(
        proposals: &Bound<'py, PyAny>,
        stages: Option<&Bound<'py, PyAny>>,
        shrink: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let kernel = if proposals.is_instance_of::<PyProposal>() {
            DRKernel::shrinking(
                PyProposal::from_argument("proposals", proposals)?,
                optional("stages", stages, count)?.unwrap_or(DEFAULT_STAGES),
                optional("shrink", shrink, real)?.unwrap_or(DEFAULT_SHRINK),
            )
        } else if stages.or(shrink).is_some() {
            return Err(invalid("stages and shrink", "are for one proposal, not for a list"));
        } else {
            DRKernel::new(each("proposals", proposals, PyProposal::from_argument)?)
        };
        PyKernel::extended(Self, kernel, call!(proposals.py(); proposals, stages, shrink))
    }
}

/// Generalised Metropolis-Hastings: evaluates `num_proposals` candidates in one batch, and then
/// takes `num_accepted` steps among them, by default as many.
#[pyclass(name = "GMHKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyGMHKernel;

#[pymethods]
impl PyGMHKernel {
    #[new]
    #[pyo3(signature = (proposal, num_proposals, num_accepted = None))]
    fn new<'py>(
        proposal: &Bound<'py, PyAny>,
        num_proposals: &Bound<'py, PyAny>,
        num_accepted: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let candidates = count("num_proposals", num_proposals)?;
        let steps = optional("num_accepted", num_accepted, count)?.unwrap_or(candidates);
        let kernel =
            GMHKernel::new(PyProposal::from_argument("proposal", proposal)?, candidates, steps);
        PyKernel::extended(
            Self,
            kernel,
            call!(proposal.py(); proposal, num_proposals, num_accepted),
        )
    }
}

/// Dimension-independent, likelihood-informed MCMC: infinite-dimensional MALA whose steps are
/// scaled to the posterior in the few directions that the data inform.
///
/// During burn-in the chains learn at most `max_rank` (100) directions, in which the data's
/// precision is over `threshold` (0.1) times the prior's. Or they are fixed as `subspace`, a pair
/// (eigenvalues, eigenvectors) such as a LowRankLaplace has. If `step_size` is left out, it is tuned.
///
/// With `momentum`, short steps keep their direction. Without, the kernel is reversible.
#[pyclass(name = "DILIKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyDILIKernel;

#[pymethods]
impl PyDILIKernel {
    #[new]
    #[pyo3(signature = (step_size = None, *, subspace = None, threshold = None, max_rank = None, momentum = true))]
    fn new<'py>(
        py: Python<'py>,
        step_size: Option<&Bound<'py, PyAny>>,
        subspace: Option<&Bound<'py, PyAny>>,
        threshold: Option<&Bound<'py, PyAny>>,
        max_rank: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = momentum)] momentum: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let mut kernel = match optional("subspace", subspace, eigenpairs)? {
            Some(_) if threshold.or(max_rank).is_some() => {
                return Err(invalid("threshold and max_rank", "have no use beside a subspace"));
            }
            Some(pairs) => DILIKernel::fixed(pairs),
            None => DILIKernel::truncated(truncation(threshold, max_rank)?),
        };
        if let Some(step) = optional("step_size", step_size, real)? {
            kernel = kernel.and_then(|kernel| kernel.with_step_size(step));
        }
        if !momentum {
            kernel = kernel.map(DILIKernel::without_momentum);
        }
        let momentum = (!momentum).then_some(false);
        PyKernel::extended(
            Self,
            kernel,
            call!(py; step_size, subspace, threshold, max_rank, momentum),
        )
    }
}

fn momentum(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    flag("momentum", value)
}

/// Simplified manifold MALA: a Langevin step that is scaled by the Hessian where the chain is.
///
/// It measures the Hessian at every candidate, and so suits a posterior whose scale changes from
/// place to place. The arguments are as for a DILIKernel.
#[pyclass(name = "SMMALAKernel", module = "pullback", extends = PyKernel, frozen)]
struct PySMMALAKernel;

#[pymethods]
impl PySMMALAKernel {
    #[new]
    #[pyo3(signature = (step_size = None, *, threshold = None, max_rank = None))]
    fn new<'py>(
        py: Python<'py>,
        step_size: Option<&Bound<'py, PyAny>>,
        threshold: Option<&Bound<'py, PyAny>>,
        max_rank: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let mut kernel = SMMALAKernel::truncated(truncation(threshold, max_rank)?);
        if let Some(step) = optional("step_size", step_size, real)? {
            kernel = kernel.and_then(|kernel| kernel.with_step_size(step));
        }
        PyKernel::extended(Self, kernel, call!(py; step_size, threshold, max_rank))
    }
}

fn eigenpairs(name: &str, pair: &Bound<'_, PyAny>) -> PyResult<Eigenpairs> {
    let Ok([values, vectors]) = pair.extract::<[Bound<'_, PyAny>; 2]>() else {
        return Err(wrong_type(name, "a pair (eigenvalues, eigenvectors)", pair));
    };
    let values = array::vector("eigenvalues", &values)?;
    let vectors = Input::new("eigenvectors", &vectors)?;
    match *vectors.shape() {
        [rank, dim] if rank == values.len() => {
            Eigenpairs::new(dim, &values, &vectors.to_vec()?).map_err(to_python)
        }
        _ => Err(vectors.wrong_shape(&format!("({}, d)", values.len()))),
    }
}

/// Metropolis-in-Gibbs: one step moves each block in turn, given the rest.
///
/// `blocks` is a list of pairs (coordinates, kernel), where the coordinates are a list of indices.
/// Blocks may overlap, and together they must hold every coordinate. On a pullback they are blocks
/// of reference coordinates. Each kernel has its own tuning.
#[pyclass(name = "GibbsKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyGibbsKernel;

#[pymethods]
impl PyGibbsKernel {
    #[new]
    fn new(blocks: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let kernel = GibbsKernel::new(each("blocks", blocks, block)?);
        PyKernel::extended(Self, kernel, call!(blocks.py(); blocks))
    }
}

fn block(name: &str, pair: &Bound<'_, PyAny>) -> PyResult<(Vec<usize>, Kernel)> {
    let Ok([coordinates, kernel]) = pair.extract::<[Bound<'_, PyAny>; 2]>() else {
        return Err(wrong_type(name, "a pair (coordinates, kernel)", pair));
    };
    let coordinates = each(&format!("{name}[0]"), &coordinates, count)?;
    Ok((coordinates, PyKernel::from_argument(&format!("{name}[1]"), &kernel)?))
}

/// Hamiltonian Monte Carlo with `num_steps` leapfrog steps.
///
/// If `step_size` is left out, burn-in tunes it towards `target_acceptance` (0.8 by default), along
/// with a diagonal metric.
#[pyclass(name = "HMCKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyHMCKernel;

#[pymethods]
impl PyHMCKernel {
    #[new]
    #[pyo3(signature = (num_steps, step_size = None, *, target_acceptance = None))]
    fn new<'py>(
        num_steps: &Bound<'py, PyAny>,
        step_size: Option<&Bound<'py, PyAny>>,
        target_acceptance: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let kernel = HMCKernel::new(count("num_steps", num_steps)?).map_err(to_python)?;
        let call = call!(num_steps.py(); num_steps, step_size, target_acceptance);
        PyKernel::extended(Self, with_step(kernel, step_size, target_acceptance)?, call)
    }
}

/// The no-U-turn sampler, which doubles a trajectory at most `max_depth` times (10 by default).
///
/// If `step_size` is left out, burn-in tunes it towards `target_acceptance` (0.8 by default), along
/// with a diagonal metric.
#[pyclass(name = "NUTSKernel", module = "pullback", extends = PyKernel, frozen)]
struct PyNUTSKernel;

#[pymethods]
impl PyNUTSKernel {
    #[new]
    #[pyo3(signature = (step_size = None, *, max_depth = None, target_acceptance = None))]
    fn new<'py>(
        py: Python<'py>,
        step_size: Option<&Bound<'py, PyAny>>,
        max_depth: Option<&Bound<'py, PyAny>>,
        target_acceptance: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let mut kernel = NUTSKernel::new();
        if let Some(depth) = optional("max_depth", max_depth, count)? {
            kernel = kernel.with_max_depth(depth).map_err(to_python)?;
        }
        let call = call!(py; step_size, max_depth, target_acceptance);
        PyKernel::extended(Self, with_step(kernel, step_size, target_acceptance)?, call)
    }
}

fn with_step<'py, const NO_U_TURN: bool>(
    kernel: Hamiltonian<NO_U_TURN>,
    step_size: Option<&Bound<'py, PyAny>>,
    target_acceptance: Option<&Bound<'py, PyAny>>,
) -> PyResult<pullback::Result<Hamiltonian<NO_U_TURN>>> {
    let rate = optional("target_acceptance", target_acceptance, real)?;
    match (optional("step_size", step_size, real)?, rate) {
        (Some(_), Some(_)) => Err(invalid("target_acceptance", "has no use beside a step_size")),
        (Some(step), None) => Ok(kernel.with_step_size(step)),
        (None, Some(rate)) => Ok(kernel.with_target_acceptance(rate)),
        (None, None) => Ok(Ok(kernel)),
    }
}

/// Non-reversible parallel tempering: `kernel` runs on prior x likelihood^beta for a ladder of
/// betas, and neighbours swap their states. The draws are those at beta = 1.
///
/// The ladder has `temperatures` rungs (12 by default) from 0 to 1, which burn-in spaces so that
/// all swaps are equally likely; or it is fixed as `betas`. If it begins at 0, the problem needs a
/// prior or a map, and the result has the evidence.
#[pyclass(name = "ParallelTempering", module = "pullback", extends = PyKernel, frozen)]
struct PyParallelTempering;

#[pymethods]
impl PyParallelTempering {
    #[new]
    #[pyo3(signature = (kernel, temperatures = None, *, betas = None))]
    fn new<'py>(
        kernel: &Bound<'py, PyAny>,
        temperatures: Option<&Bound<'py, PyAny>>,
        betas: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let inner = PyKernel::from_argument("kernel", kernel)?;
        let rungs = optional("temperatures", temperatures, count)?;
        let tempering = match (rungs, optional("betas", betas, array::vector)?) {
            (Some(_), Some(_)) => {
                return Err(PyTypeError::new_err("give temperatures or betas, not both"));
            }
            (None, Some(betas)) => ParallelTempering::with_betas(inner, betas),
            (_, None) => ParallelTempering::new(inner, rungs.unwrap_or(DEFAULT_TEMPERATURES)),
        };
        PyKernel::extended(Self, tempering, call!(kernel.py(); kernel, temperatures, betas))
    }
}
