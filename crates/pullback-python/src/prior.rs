//! `pullback.Prior` and `pullback.Gaussian`.

use std::sync::Arc;

use pullback::Map;
use pullback::distribution::{Gaussian, Law, Prior};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyMapping, PySequence, PyString, PyTuple};

use crate::array::{self, Array, Input};
use crate::error::{invalid, to_python, wrong_type};
use crate::law::PyLaw;
use crate::map::PyMap;
use crate::{job, scipy};

/// A repr lists at most this many variables.
const SHOWN: usize = 12;

/// Independent variables, each with its own law. As a Map, x_i = F_i^-1(Phi(r_i)).
///
/// `laws` is a dict from names to laws, or a list. A law is one of pullback's, such as
/// `Normal(0, 1)`, or a frozen continuous one from scipy.stats.
#[pyclass(name = "Prior", module = "pullback", extends = PyMap, frozen)]
pub struct PyPrior {
    prior: Arc<Prior>,
    /// A private copy of the argument, for pickling.
    laws: Py<PyAny>,
}

impl PyPrior {
    pub fn wrap(py: Python<'_>, prior: Prior) -> PyResult<PyClassInitializer<Self>> {
        let laws = prior.laws().iter().map(|law| PyLaw::wrap(py, law.clone()));
        let laws = laws.collect::<PyResult<Vec<_>>>()?;
        let laws = match prior.names() {
            Some(names) => names.iter().zip(laws).into_py_dict(py)?.into_any(),
            None => PyList::new(py, laws)?.into_any(),
        };
        Ok(PyMap::extended(prior, |prior| Self { prior, laws: laws.unbind() }))
    }
}

#[pymethods]
impl PyPrior {
    #[new]
    fn new(laws: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let (prior, copy) = if let Ok(mapping) = laws.cast::<PyMapping>() {
            let copy = PyDict::new(laws.py());
            copy.update(mapping)?;
            let named = copy.iter().map(|(key, value)| {
                let name: String =
                    key.extract().map_err(|_| wrong_type("each key of laws", "a str", &key))?;
                let law = law(&format!("laws['{name}']"), &value)?;
                Ok((name, law))
            });
            (Prior::named(named.collect::<PyResult<Vec<_>>>()?), copy.into_any())
        } else if laws.cast::<PySequence>().is_ok() && !laws.is_instance_of::<PyString>() {
            let copy = laws.cast::<PySequence>()?.to_list()?;
            let each = copy.iter().enumerate().map(|(i, value)| law(&format!("laws[{i}]"), &value));
            (Prior::new(each.collect::<PyResult<Vec<_>>>()?), copy.into_any())
        } else {
            return Err(wrong_type("laws", "a dict or a list of laws", laws));
        };
        Ok(PyMap::extended(prior.map_err(to_python)?, |prior| Self { prior, laws: copy.unbind() }))
    }

    /// The laws as they were given, in a new dict or list.
    #[getter]
    fn laws<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.laws.bind(py).call_method0("copy")
    }

    /// By its laws, so that those from SciPy are pickled too.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Self>(), (self.laws(py)?,)).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        let names = self.prior.names();
        let entries = self.prior.laws().iter().enumerate().map(|(i, law)| match names {
            Some(names) => format!("{:?}: {law}", names[i]),
            None => law.to_string(),
        });
        let entries = listed(entries);
        if names.is_some() {
            format!("Prior({{{entries}}})")
        } else {
            format!("Prior([{entries}])")
        }
    }
}

fn law(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Law> {
    if let Ok(law) = value.cast::<PyLaw>() {
        return Ok(law.get().law.clone());
    }
    let expected = "a one-dimensional law, such as Normal(0, 1) or a frozen scipy.stats one";
    scipy::law(name, value)?.ok_or_else(|| wrong_type(name, expected, value))
}

fn listed(entries: impl ExactSizeIterator<Item = String>) -> String {
    let rest = (entries.len() > SHOWN).then(|| format!("... {} more", entries.len() - SHOWN));
    entries.take(SHOWN).chain(rest).collect::<Vec<_>>().join(", ")
}

/// A multivariate normal law. As a Map, x = mean + L r with L lower triangular.
///
/// Give `covariance` or its inverse, `precision`; with neither, the covariance is the identity.
/// Either is a (d, d) matrix, the d entries of a diagonal one, or one number for all of those.
/// A scalar `mean` serves every variable.
#[pyclass(name = "Gaussian", module = "pullback", extends = PyMap, frozen)]
pub struct PyGaussian {
    pub gaussian: Arc<Gaussian>,
}

#[pymethods]
impl PyGaussian {
    #[new]
    #[pyo3(signature = (mean, covariance = None, *, precision = None))]
    fn new(
        mean: &Bound<'_, PyAny>,
        covariance: Option<&Bound<'_, PyAny>>,
        precision: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let py = mean.py();
        let (name, spread) = match (covariance, precision) {
            (Some(_), Some(_)) => {
                return Err(PyTypeError::new_err("give covariance or precision, not both"));
            }
            (Some(covariance), None) => ("covariance", covariance.clone()),
            (None, Some(precision)) => ("precision", precision.clone()),
            (None, None) => ("covariance", 1f64.into_pyobject(py)?.into_any()),
        };
        let (mean, spread) = (Input::new("mean", mean)?, Input::new(name, &spread)?);
        let dim = match *mean.shape() {
            [] => spread.shape().first().copied().unwrap_or(1),
            [dim] => dim,
            _ => return Err(mean.wrong_shape("(d,) or ()")),
        };
        if spread.shape().len() > 2 || spread.shape().iter().any(|&side| side != dim) {
            return Err(spread.wrong_shape(&format!("({dim}, {dim}), ({dim},) or ()")));
        }
        let each_variable =
            |values: Vec<f64>| values.into_iter().cycle().take(dim).collect::<Vec<_>>();
        let (mean, values) = (each_variable(mean.to_vec()?), spread.to_vec()?);
        let is_precision = precision.is_some();
        let gaussian = if spread.shape().len() == 2 {
            let build =
                if is_precision { Gaussian::from_precision } else { Gaussian::from_covariance };
            job::run(py, None, false, |_| build(&mean, &values))?
        } else if let Some(value) =
            values.iter().find(|value| !(**value > 0.0 && value.is_finite()))
        {
            return Err(invalid(name, format!("must be positive and finite, but holds {value}")));
        } else {
            let sd = |value: f64| if is_precision { value.sqrt().recip() } else { value.sqrt() };
            let sds = each_variable(values.into_iter().map(sd).collect());
            Gaussian::diagonal(&mean, &sds).map_err(to_python)?
        };
        Ok(PyMap::extended(gaussian, |gaussian| Self { gaussian }))
    }

    /// The mean, shape (d,).
    #[getter]
    fn mean<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.gaussian.mean(), &[self.gaussian.dim()])
    }

    /// The covariance, shape (d, d).
    #[getter]
    fn covariance<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        let covariance = job::run(py, None, false, |_| self.gaussian.covariance())?;
        array::moved(py, covariance, &[self.gaussian.dim(); 2])
    }

    fn __repr__(&self) -> String {
        let mean = listed(self.gaussian.mean().iter().map(|value| format!("{value:?}")));
        let kind = if self.gaussian.is_product() { "diagonal" } else { "dense" };
        format!("<pullback.Gaussian with mean [{mean}] and a {kind} covariance>")
    }
}
