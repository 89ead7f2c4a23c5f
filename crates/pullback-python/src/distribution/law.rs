//! `pullback.Law` and its named families.

use std::sync::Arc;

use pullback::distribution::{Law, Prior};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::real;
use crate::error::to_python;
use crate::map::PyMap;
use crate::pickle::{reduce, restore};

/// The base class of one-dimensional laws. Each is also a Map with dim 1: x = F^-1(Phi(r)).
#[pyclass(name = "Law", module = "pullback", extends = PyMap, subclass, frozen)]
pub struct PyLaw {
    pub law: Law,
    /// The constructor's arguments, for pickling. A law from a file has none.
    parameters: Vec<f64>,
}

impl PyLaw {
    /// An object of the base class.
    pub fn wrap(py: Python<'_>, law: Law) -> PyResult<Bound<'_, Self>> {
        Bound::new(py, Self::initializer(Ok(law), &[])?)
    }

    fn initializer(
        law: pullback::Result<Law>,
        parameters: &[f64],
    ) -> PyResult<PyClassInitializer<Self>> {
        let law = law.map_err(to_python)?;
        let map = Arc::new(Prior::new([law.clone()]).map_err(to_python)?);
        let parameters = parameters.to_vec();
        Ok(PyClassInitializer::from(PyMap { map }).add_subclass(Self { law, parameters }))
    }
}

#[pymethods]
impl PyLaw {
    /// The ends of the support, which may be infinite.
    #[getter]
    fn support(&self) -> (f64, f64) {
        self.law.support()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, Self { law, parameters }) = (this.py(), this.get());
        if parameters.is_empty() {
            return reduce(this, law)?.into_pyobject(py);
        }
        (this.get_type(), PyTuple::new(py, parameters)?).into_pyobject(py)
    }

    #[staticmethod]
    fn _restore<'py>(py: Python<'py>, state: &[u8]) -> PyResult<Bound<'py, Self>> {
        Self::wrap(py, restore(state)?)
    }

    fn __repr__(&self) -> String {
        self.law.to_string()
    }
}

/// Defines a class for each family whose parameters are all required, and `add_classes`.
macro_rules! families {
    ($($(#[$doc:meta])* $class:ident = $constructor:ident($($parameter:ident),*);)*) => {
        $(
            $(#[$doc])*
            #[pyclass(module = "pullback", extends = PyLaw, frozen)]
            struct $class;

            #[pymethods]
            impl $class {
                #[new]
                fn new($($parameter: &Bound<'_, PyAny>),*) -> PyResult<PyClassInitializer<Self>> {
                    $(let $parameter = real(stringify!($parameter), $parameter)?;)*
                    let law = Law::$constructor($($parameter),*);
                    Ok(PyLaw::initializer(law, &[$($parameter),*])?.add_subclass(Self))
                }
            }
        )*

        /// Adds `Law` and its subclasses to the module.
        pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
            module.add_class::<PyLaw>()?;
            $(module.add_class::<$class>()?;)*
            module.add_class::<TruncatedNormal>()
        }
    };
}

families! {
    /// The normal law with the given mean and standard deviation.
    Normal = normal(mean, sd);
    /// The law of |X| for X ~ Normal(0, scale).
    HalfNormal = half_normal(scale);
    /// The uniform law on [lower, upper].
    Uniform = uniform(lower, upper);
    /// Density proportional to 1/x on [lower, upper]. The bounds are those of x, not of log x.
    LogUniform = log_uniform(lower, upper);
    /// The law of exp(X) for X ~ Normal(mu, sigma).
    LogNormal = log_normal(mu, sigma);
    /// Density proportional to x^(shape - 1) exp(-rate x) for x > 0.
    Gamma = gamma(shape, rate);
    /// Density proportional to x^(-shape - 1) exp(-scale / x) for x > 0.
    InverseGamma = inverse_gamma(shape, scale);
    /// Density proportional to x^(alpha - 1) (1 - x)^(beta - 1) on [0, 1].
    Beta = beta(alpha, beta);
    /// Density proportional to exp(-rate x) for x >= 0.
    Exponential = exponential(rate);
    /// The law of loc + scale T, where T follows Student's law with `df` degrees of freedom.
    StudentT = student_t(df, loc, scale);
    /// Density proportional to 1 / (1 + ((x - loc) / scale)^2).
    Cauchy = cauchy(loc, scale);
    /// Density proportional to 1 / (1 + (x / scale)^2) for x >= 0.
    HalfCauchy = half_cauchy(scale);
    /// Density proportional to exp(-|x - loc| / scale).
    Laplace = laplace(loc, scale);
}

/// Normal(mean, sd) restricted to [lower, upper]. A bound that is left out is infinite.
///
/// The bounds are values of x, not numbers of deviations as in scipy.stats.truncnorm.
#[pyclass(module = "pullback", extends = PyLaw, frozen)]
struct TruncatedNormal;

#[pymethods]
impl TruncatedNormal {
    #[new]
    #[pyo3(signature = (mean, sd, lower = None, upper = None))]
    fn new(
        mean: &Bound<'_, PyAny>,
        sd: &Bound<'_, PyAny>,
        lower: Option<&Bound<'_, PyAny>>,
        upper: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (mean, sd) = (real("mean", mean)?, real("sd", sd)?);
        let lower = lower.map_or(Ok(f64::NEG_INFINITY), |lower| real("lower", lower))?;
        let upper = upper.map_or(Ok(f64::INFINITY), |upper| real("upper", upper))?;
        let law = Law::truncated_normal(mean, sd, lower, upper);
        Ok(PyLaw::initializer(law, &[mean, sd, lower, upper])?.add_subclass(Self))
    }
}
