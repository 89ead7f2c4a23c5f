//! `pullback.Prior`.

use std::sync::Arc;

use pullback::Map;
use pullback::distribution::{Law, Prior};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyMapping, PySequence, PyString, PyTuple};

use super::law::PyLaw;
use super::scipy;
use crate::arguments::text;
use crate::error::{check_room, to_python, wrong_type};
use crate::map::PyMap;

/// The room that a law takes while a prior is made, in numbers.
const LAW_NUMBERS: usize = 48;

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
            check_room("laws", laws.len()?.saturating_mul(2 * LAW_NUMBERS))?;
            let copy = PyDict::new(laws.py());
            copy.update(mapping)?;
            let named = copy.iter().map(|(key, value)| {
                let name = text("each key of laws", &key)?;
                let law = law(&format!("laws['{name}']"), &value)?;
                Ok((name, law))
            });
            (Prior::named(named.collect::<PyResult<Vec<_>>>()?), copy.into_any())
        } else if laws.cast::<PySequence>().is_ok() && !laws.is_instance_of::<PyString>() {
            check_room("laws", laws.len()?.saturating_mul(LAW_NUMBERS))?;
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

pub fn listed(entries: impl ExactSizeIterator<Item = String>) -> String {
    let rest = (entries.len() > SHOWN).then(|| format!("... {} more", entries.len() - SHOWN));
    entries.take(SHOWN).chain(rest).collect::<Vec<_>>().join(", ")
}
