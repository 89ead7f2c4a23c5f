//! Proposals and kernels written in Python.

use std::fmt;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use pullback::mcmc::{CustomKernel, Features, LogDensity, Proposal};
use pullback::model::Problem;
use pullback::model::Site;
use pullback::run::{Stream, locked};
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rand::RngExt;

use super::kernel::PyKernel;
use super::proposal::PyProposal;
use crate::arguments::{callable, flag, optional, real};
use crate::array::{self, Array, Input};
use crate::call::call;
use crate::error::{invalid, stop_with, to_python};

/// A proposal from `propose(x, rng)`, which returns a candidate and draws from nothing but the
/// NumPy generator `rng`.
///
/// `log_density(x, y)` is log q(y | x), up to a constant. Leave it out only if the proposal is
/// symmetric. A DRKernel needs it in every stage but the last.
#[pyclass(name = "CustomProposal", module = "pullback", extends = PyProposal, frozen)]
pub struct PyCustomProposal;

#[pymethods]
impl PyCustomProposal {
    #[new]
    #[pyo3(signature = (propose, log_density = None))]
    fn new<'py>(
        propose: &Bound<'py, PyAny>,
        log_density: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let proposal = Functions {
            propose: callable("propose", propose)?,
            log_density: optional("log_density", log_density, callable)?,
            generators: Generators::default(),
        };
        PyProposal::extended(Self, Ok(proposal), call!(propose.py(); propose, log_density))
    }
}

struct Functions {
    propose: Py<PyAny>,
    log_density: Option<Py<PyAny>>,
    generators: Generators,
}

impl Proposal for Functions {
    fn propose(
        &self,
        _: &[f64],
        position: &[f64],
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> pullback::Result<()> {
        Python::attach(|py| {
            let returned = self
                .generators
                .lend(py, stream, |rng| self.propose.bind(py).call1((point(py, position)?, rng)))?;
            candidate.copy_from_slice(&read_position("propose", &returned, position.len())?);
            Ok(())
        })
        .map_err(stop_with)
    }

    fn log_density(&self, _: &[f64], from: &[f64], to: &[f64]) -> pullback::Result<f64> {
        let Some(function) = &self.log_density else { return Ok(0.0) };
        Python::attach(|py| {
            let returned = function.bind(py).call1((point(py, from)?, point(py, to)?))?;
            match real("the result of the proposal's log_density", &returned)? {
                value if value < f64::INFINITY => Ok(value),
                value => Err(invalid(
                    "the proposal's log_density",
                    format!("must be finite or -inf, but is {value} from {from:?} to {to:?}"),
                )),
            }
        })
        .map_err(stop_with)
    }

    fn check(&self, problem: &Problem, _: usize) -> pullback::Result<()> {
        problem.refuse_implied_map("CustomProposal")
    }

    fn features(&self) -> Features {
        Features { has_density: self.log_density.is_some(), ..Features::default() }
    }
}

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CustomProposal")
    }
}

/// A kernel from `step(x, log_density, rng)`, which returns one chain's next position. It must
/// leave exp(log_density) invariant, and draw from nothing but the NumPy generator `rng`.
///
/// `log_density` takes one position, and costs nothing at x or at the position last asked for. In a
/// GibbsKernel, x is the block; `pass_point=True` adds a fourth argument with all coordinates.
#[pyclass(name = "CustomKernel", module = "pullback", extends = PyKernel, frozen)]
pub struct PyCustomKernel;

#[pymethods]
impl PyCustomKernel {
    #[new]
    #[pyo3(signature = (step, *, pass_point = false))]
    fn new(
        step: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = pass_point)] pass_point: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (function, generators) = (callable("step", step)?, Generators::default());
        let transition = move |site: Site, log_density: &mut LogDensity, stream: &mut Stream| {
            Python::attach(|py| {
                let (function, x) = (function.bind(py), point(py, site.position())?);
                let returned = generators.lend(py, stream, |rng| {
                    LentDensity::lend(py, log_density, |log_density| match pass_point {
                        false => function.call1((x, log_density, rng)),
                        true => {
                            function.call1((x, log_density, rng, point(py, site.whole_position())?))
                        }
                    })
                })?;
                read_position("step", &returned, site.position().len())
            })
            .map_err(stop_with)
        };
        let kernel = CustomKernel::new(transition);
        PyKernel::extended(Self, Ok(kernel), call!(step.py(); step, pass_point))
    }
}

fn pass_point(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    flag("pass_point", value)
}

fn point<'py>(py: Python<'py>, position: &[f64]) -> PyResult<Array<'py>> {
    array::copied(py, position, &[position.len()])
}

/// The position that the function `name` returned. With one coordinate it may be a plain number.
fn read_position(name: &'static str, value: &Bound<'_, PyAny>, dim: usize) -> PyResult<Vec<f64>> {
    let returned = Input::returned_by(name, value)?;
    let is_number = dim == 1 && returned.shape().is_empty();
    let position = if is_number { returned.to_vec() } else { returned.returned_as(&[dim]) }?;
    if position.iter().all(|value| value.is_finite()) {
        return Ok(position);
    }
    Err(invalid(name, format!("must return finite numbers, not {position:?}")))
}

/// Idle NumPy generators. Each is seeded from the chain's stream before every use, so the chain's
/// state stays plain data; making a new one each time would cost ten times as much.
#[derive(Default)]
struct Generators(Mutex<Vec<Py<PyAny>>>);

impl Generators {
    fn lend<'py, T>(
        &self,
        py: Python<'py>,
        stream: &mut Stream,
        work: impl FnOnce(&Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<T> {
        let idle = || locked(&self.0);
        let kept = idle().pop();
        let rng = match kept {
            Some(rng) => rng.into_bound(py),
            None => {
                let random = py.import("numpy.random")?;
                random.call_method1("Generator", (random.call_method0("PCG64")?,))?
            }
        };
        let (words, state) = (PyDict::new(py), PyDict::new(py));
        words.set_item(intern!(py, "state"), stream.random::<u128>())?;
        words.set_item(intern!(py, "inc"), stream.random::<u128>() | 1)?;
        state.set_item(intern!(py, "bit_generator"), intern!(py, "PCG64"))?;
        state.set_item(intern!(py, "state"), words)?;
        state.set_item(intern!(py, "has_uint32"), 0)?;
        state.set_item(intern!(py, "uinteger"), 0)?;
        rng.getattr(intern!(py, "bit_generator"))?.setattr(intern!(py, "state"), state)?;
        let outcome = work(&rng);
        idle().push(rng.unbind());
        outcome
    }
}

/// The target's log density, while a custom kernel takes its step.
#[pyclass(name = "LogDensity", module = "pullback", frozen)]
struct LentDensity {
    /// Empty while the density is being evaluated, and once the step is over.
    loan: Mutex<Option<Loan>>,
    thread: ThreadId,
}

struct Loan(*mut LogDensity<'static>);

// SAFETY: `LentDensity` follows the pointer on the lending thread alone.
unsafe impl Send for Loan {}

impl LentDensity {
    fn lend<'py, T>(
        py: Python<'py>,
        log_density: &mut LogDensity,
        work: impl FnOnce(&Bound<'py, Self>) -> PyResult<T>,
    ) -> PyResult<T> {
        struct Recall<'py>(Bound<'py, LentDensity>);
        impl Drop for Recall<'_> {
            fn drop(&mut self) {
                self.0.get().swap(None);
            }
        }
        // SAFETY: only the lifetime changes, and `Recall` ends the loan before the borrow ends.
        let pointer = unsafe {
            std::mem::transmute::<*mut LogDensity<'_>, *mut LogDensity<'static>>(log_density)
        };
        let lent = Self { loan: Mutex::new(Some(Loan(pointer))), thread: thread::current().id() };
        work(&Recall(Bound::new(py, lent)?).0)
    }

    fn swap(&self, loan: Option<Loan>) -> Option<Loan> {
        std::mem::replace(&mut locked(&self.loan), loan)
    }
}

#[pymethods]
impl LentDensity {
    fn __call__(&self, position: &Bound<'_, PyAny>) -> PyResult<f64> {
        let numbers = Input::new("position", position)?.to_vec()?;
        let loan = (thread::current().id() == self.thread).then(|| self.swap(None)).flatten();
        let loan = loan.ok_or_else(|| {
            PyRuntimeError::new_err("log_density works only within its own step, on that thread")
        })?;
        let value = position.py().detach(move || {
            // SAFETY: the lender is further up this thread's stack, and no other call has the loan.
            let value = unsafe { (*loan.0)(&numbers) };
            self.swap(Some(loan));
            value
        });
        value.map_err(to_python)
    }
}
