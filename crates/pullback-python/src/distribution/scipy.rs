//! Laws from scipy.stats, which is never imported here: whoever holds such a law has done that.

use std::fmt;
use std::sync::Arc;

use pullback::Error;
use pullback::distribution::{CustomLaw, Law};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::arguments::real;
use crate::array::{self, Input};
use crate::error::{from_model, invalid, to_python};

/// The law in the argument `name`, or None if it is not one of scipy's.
pub fn law(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Law>> {
    let modules = value.py().import("sys")?.getattr("modules")?;
    let stats = modules.call_method1("get", ("scipy.stats",))?;
    if stats.is_none() {
        return Ok(None);
    }
    let refuse = |reason: &str| Err(PyTypeError::new_err(format!("{name} {reason}")));
    let family = value.getattr_opt("dist")?.unwrap_or_else(|| value.clone());
    // Objects like scipy.stats.Normal() have no public base class to test for.
    let is_object = value.hasattr("iccdf")? && !value.is_instance_of::<pyo3::types::PyType>();
    let bases = value.get_type().mro().to_string();
    if family.is_instance(&stats.getattr("rv_discrete")?)? || bases.contains("DiscreteDistribution")
    {
        return refuse("is discrete, but a prior needs a continuous law");
    }
    if is_object {
        let text = value.str()?.to_string();
        return custom(name, value, text, ["icdf", "iccdf", "cdf", "ccdf"]).map(Some);
    }
    if !family.is_instance(&stats.getattr("rv_continuous")?)? {
        return Ok(None);
    }
    if family.is(value) {
        return refuse("is not frozen: call it with its parameters, as in scipy.stats.norm(0, 1)");
    }

    let Parameters { shapes, loc, scale } = Parameters::of(name, value, &family)?;
    let family_name = family.getattr("name")?.str()?.to_string();
    let shapes_text: String = shapes.iter().map(|shape| format!("{shape:?}, ")).collect();
    let text = format!("{family_name}({shapes_text}loc={loc:?}, scale={scale:?})");
    // A subclass may keep the name and change the law.
    let is_stock = (stats.getattr_opt(&family_name)?)
        .is_some_and(|stock| stock.get_type().is(family.get_type()));
    match is_stock.then(|| native(&family_name, &shapes, loc, scale)).flatten() {
        Some(law) => law.map_err(|error| invalid(name, format!("is {text}, but {error}"))),
        None => custom(name, value, text, ["ppf", "isf", "cdf", "sf"]),
    }
    .map(Some)
}

struct Parameters {
    shapes: Vec<f64>,
    loc: f64,
    scale: f64,
}

impl Parameters {
    /// A frozen law's arguments: its shapes, then loc and scale, each by position or by keyword.
    fn of(name: &str, frozen: &Bound<'_, PyAny>, family: &Bound<'_, PyAny>) -> PyResult<Self> {
        let shapes = family.getattr("shapes")?.extract::<Option<String>>()?.unwrap_or_default();
        let shapes: Vec<&str> = shapes.split([',', ' ']).filter(|key| !key.is_empty()).collect();
        let positional: Vec<Bound<'_, PyAny>> = frozen.getattr("args")?.extract()?;
        let keywords = frozen.getattr("kwds")?.cast_into::<PyDict>()?;
        let get = |position: usize, key: &str, default: f64| {
            let given = keywords.get_item(key)?.or_else(|| positional.get(position).cloned());
            given.map_or(Ok(default), |value| real(&format!("{key} of {name}"), &value))
        };
        Ok(Self {
            loc: get(shapes.len(), "loc", 0.0)?,
            scale: get(shapes.len() + 1, "scale", 1.0)?,
            shapes: (0..shapes.len())
                .map(|i| get(i, shapes[i], f64::NAN))
                .collect::<PyResult<_>>()?,
        })
    }
}

fn native(family: &str, shapes: &[f64], loc: f64, scale: f64) -> Option<pullback::Result<Law>> {
    if !(scale > 0.0 && scale.is_finite()) {
        return Some(Err(Error::invalid("scale", "must be positive and finite")));
    }
    let (law, shift, scale) = match (family, shapes) {
        ("norm", []) | ("t", [f64::INFINITY]) => (Law::normal(loc, scale), 0.0, 1.0),
        ("truncnorm", &[a, b]) => {
            (Law::truncated_normal(loc, scale, loc + scale * a, loc + scale * b), 0.0, 1.0)
        }
        ("uniform", []) => (Law::uniform(loc, loc + scale), 0.0, 1.0),
        ("t", &[df]) => (Law::student_t(df, loc, scale), 0.0, 1.0),
        ("cauchy", []) => (Law::cauchy(loc, scale), 0.0, 1.0),
        ("laplace", []) => (Law::laplace(loc, scale), 0.0, 1.0),
        ("halfnorm", []) => (Law::half_normal(scale), loc, 1.0),
        ("halfcauchy", []) => (Law::half_cauchy(scale), loc, 1.0),
        ("lognorm", &[sigma]) => (Law::log_normal(scale.ln(), sigma), loc, 1.0),
        ("expon", []) => (Law::exponential(scale.recip()), loc, 1.0),
        ("gamma" | "erlang", &[shape]) => (Law::gamma(shape, scale.recip()), loc, 1.0),
        ("chi2", &[df]) => (Law::gamma(0.5 * df, 0.5 / scale), loc, 1.0),
        ("invgamma", &[shape]) => (Law::inverse_gamma(shape, scale), loc, 1.0),
        ("loguniform" | "reciprocal", &[a, b]) => (Law::log_uniform(a, b), loc, scale),
        ("beta", &[a, b]) => (Law::beta(a, b), loc, scale),
        _ => return None,
    };
    Some(law.and_then(|law| law.shifted_and_scaled(shift, scale)))
}

fn custom(
    name: &str,
    value: &Bound<'_, PyAny>,
    text: String,
    methods: [&'static str; 4],
) -> PyResult<Law> {
    let py = value.py();
    let (lower, upper): (Bound<'_, PyAny>, Bound<'_, PyAny>) =
        value.call_method0("support")?.extract()?;
    let each_end = format!("each end of the support of {name}");
    let support = (real(&each_end, &lower)?, real(&each_end, &upper)?);
    if support.0.is_nan() || support.1.is_nan() {
        return Err(invalid(name, format!("is {text}, whose parameters scipy rejects")));
    }
    let [lower_quantile, upper_quantile, cdf, survival] = methods;
    let (law, quantiles) = (value.clone().unbind(), [lower_quantile, upper_quantile]);
    let law = Arc::new(ScipyLaw { law, text, support, quantiles, cdf, survival });
    // The law is tried until it breaks down, so its complaints about that are expected.
    let warnings = py.import("warnings")?;
    within(&warnings.call_method0("catch_warnings")?, || {
        warnings.call_method1("simplefilter", ("ignore",))?;
        Law::custom(law).map_err(to_python)
    })
}

/// Python's `with` statement, for a context that suppresses no exception.
fn within<T>(context: &Bound<'_, PyAny>, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    context.call_method0("__enter__")?;
    let outcome = work();
    let py = context.py();
    context.call_method1("__exit__", (py.None(), py.None(), py.None()))?;
    outcome
}

/// A law that is evaluated by its own methods.
struct ScipyLaw {
    law: Py<PyAny>,
    text: String,
    support: (f64, f64),
    quantiles: [&'static str; 2],
    cdf: &'static str,
    survival: &'static str,
}

impl ScipyLaw {
    fn call(&self, method: &'static str, values: &[f64]) -> pullback::Result<Vec<f64>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        Python::attach(|py| {
            self.call_attached(py, method, values).map_err(|error| from_model(py, error))
        })
    }

    fn call_attached(
        &self,
        py: Python<'_>,
        method: &'static str,
        values: &[f64],
    ) -> PyResult<Vec<f64>> {
        let argument = array::copied(py, values, &[values.len()])?;
        // Underflow and log(0) are routine in the tails.
        let quiet = [("all", "ignore")].into_py_dict(py)?;
        let quiet = py.import("numpy")?.call_method("errstate", (), Some(&quiet))?;
        let result = within(&quiet, || self.law.bind(py).call_method1(method, (argument,)))?;
        let result = Input::returned_by(method, &result)?;
        if result.shape() != [values.len()] {
            return Err(invalid(
                &self.text,
                format!("must return one number a point from {method}"),
            ));
        }
        result.to_vec()
    }

    /// Replaces `values[i]` by `method(arguments[i])` wherever `chosen[i]` holds.
    fn replace(
        &self,
        method: &'static str,
        chosen: &[bool],
        arguments: &[f64],
        values: &mut [f64],
    ) -> pullback::Result<()> {
        let indices: Vec<usize> = (0..chosen.len()).filter(|&i| chosen[i]).collect();
        let arguments: Vec<f64> = indices.iter().map(|&i| arguments[i]).collect();
        indices
            .iter()
            .zip(self.call(method, &arguments)?)
            .for_each(|(&i, value)| values[i] = value);
        Ok(())
    }
}

impl CustomLaw for ScipyLaw {
    fn support(&self) -> (f64, f64) {
        self.support
    }

    fn quantiles(&self, values: &mut [f64]) -> pullback::Result<()> {
        let tails: Vec<f64> = values.iter().map(|tail| tail.abs()).collect();
        let below: Vec<bool> = values.iter().map(|tail| tail.is_sign_negative()).collect();
        let above: Vec<bool> = below.iter().map(|below| !below).collect();
        self.replace(self.quantiles[0], &below, &tails, values)?;
        self.replace(self.quantiles[1], &above, &tails, values)
    }

    fn signed_tails(&self, values: &mut [f64]) -> pullback::Result<()> {
        let mut tails = self.call(self.cdf, values)?;
        let above: Vec<bool> = tails.iter().map(|&probability| probability > 0.5).collect();
        self.replace(self.survival, &above, values, &mut tails)?;
        for ((value, tail), above) in values.iter_mut().zip(tails).zip(above) {
            *value = if above { tail.abs() } else { -tail.abs() };
        }
        Ok(())
    }

    fn log_densities(&self, values: &mut [f64]) -> pullback::Result<()> {
        values.copy_from_slice(&self.call("logpdf", values)?);
        Ok(())
    }
}

impl fmt::Debug for ScipyLaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
