//! A C function, from numba's `cfunc` or from ctypes, as a [`Model`].

use std::ffi::c_int;

use pullback::{Error, Model, WithGradient};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The bit of a ctypes function's `_flags_` which says that it needs the GIL.
const NEEDS_GIL: u32 = 4;

type Plain = unsafe extern "C" fn(c_int, *const f64) -> f64;
type Differentiable = unsafe extern "C" fn(c_int, *const f64, *mut f64) -> f64;

/// `double f(int dim, double *x)`, as in SciPy's `LowLevelCallable`, or the same with a last
/// argument `double *gradient` that it fills.
#[derive(Clone, Copy)]
pub enum CFunction {
    Plain(Plain),
    WithGradient(Differentiable),
}

impl CFunction {
    /// The C function behind the argument `name`, if there is one. It is valid while `value` lives.
    pub fn find(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let py = value.py();
        // Whoever has a C function has imported ctypes, which some builds of Python lack.
        let Ok(ctypes) = py.import("sys")?.getattr("modules")?.get_item("ctypes") else {
            return Ok(None);
        };
        let is_numba = value.get_type().name()? == "CFunc";
        let function = if is_numba { value.getattr("ctypes")? } else { value.clone() };
        if !function.is_instance(&ctypes.getattr("_CFuncPtr")?)? {
            return Ok(None);
        }
        let refuse = |reason: &str| Err(PyTypeError::new_err(format!("{name} {reason}")));
        let double = ctypes.getattr("c_double")?;
        let (int, pointer) =
            (ctypes.getattr("c_int")?, ctypes.call_method1("POINTER", (&double,))?);
        let types: Vec<Bound<'_, PyAny>> =
            function.getattr("argtypes")?.extract().unwrap_or_default();
        let fits = (2..=3).contains(&types.len())
            && types.iter().zip([&int, &pointer, &pointer]).all(|(found, wanted)| found.is(wanted));
        if !fits || !function.getattr("restype")?.is(&double) {
            return refuse(
                "is a C function, so its declared signature must be double f(int dim, double *x), \
                or double f(int dim, double *x, double *gradient)",
            );
        }
        if function.getattr("_flags_")?.extract::<u32>()? & NEEDS_GIL != 0 {
            return refuse("needs the GIL: load it with ctypes.CDLL, or declare it with CFUNCTYPE");
        }
        if wraps_python(&function)? {
            return refuse("wraps a Python function and would hide its errors: pass that function");
        }
        let cast = ctypes.call_method1("cast", (&function, ctypes.getattr("c_void_p")?))?;
        let Some(address) = cast.getattr("value")?.extract::<Option<usize>>()? else {
            return refuse("is a null pointer");
        };
        // SAFETY: the address is not null, and ctypes declares it to have this signature.
        Ok(Some(unsafe {
            match types.len() {
                2 => Self::Plain(std::mem::transmute::<usize, Plain>(address)),
                _ => Self::WithGradient(std::mem::transmute::<usize, Differentiable>(address)),
            }
        }))
    }
}

fn wraps_python(function: &Bound<'_, PyAny>) -> PyResult<bool> {
    let Ok(kept) = function.getattr("_objects")?.cast_into::<PyDict>() else { return Ok(false) };
    Ok(kept
        .values()
        .iter()
        .any(|kept| kept.get_type().name().is_ok_and(|name| name == "CThunkObject")))
}

fn dim_of(points: &[f64], values: &[f64]) -> pullback::Result<c_int> {
    c_int::try_from(points.len() / values.len())
        .map_err(|_| Error::invalid("dim", "is too large for the int of a C function"))
}

impl Model for CFunction {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> pullback::Result<()> {
        let dim = dim_of(points, values)?;
        match *self {
            Self::Plain(function) => {
                // SAFETY: the function reads `dim` numbers, which each point has.
                let model = |x: &[f64]| unsafe { function(dim, x.as_ptr()) };
                model.evaluate(points, values)
            }
            Self::WithGradient(function) => as_model(function, dim).evaluate(points, values),
        }
    }

    fn has_gradient(&self) -> bool {
        matches!(self, Self::WithGradient(_))
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> pullback::Result<()> {
        let Self::WithGradient(function) = *self else {
            return Err(Error::invalid("model", "has no gradient"));
        };
        as_model(function, dim_of(points, values)?)
            .evaluate_with_gradient(points, values, gradients)
    }

    fn is_concurrent(&self) -> bool {
        true
    }
}

fn as_model(function: Differentiable, dim: c_int) -> impl Model {
    WithGradient(move |x: &[f64], gradient: &mut [f64]| {
        // The function may add up its gradient term by term.
        gradient.fill(0.0);
        // SAFETY: the function reads `dim` numbers and writes as many, which both slices have.
        unsafe { function(dim, x.as_ptr(), gradient.as_mut_ptr()) }
    })
}
