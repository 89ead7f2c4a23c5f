//! The arguments that an object was made from, which serve as its `repr` and its pickle.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

/// What `__getnewargs_ex__` returns.
pub type NewArguments<'py> = ((), Bound<'py, PyDict>);

/// Keyword arguments, without those that were left out.
pub struct Call(Py<PyDict>);

/// The [`Call`] that has these variables as its arguments.
macro_rules! call {
    ($py:expr; $($name:ident),*) => {
        $crate::call::Call::new(
            $py,
            &[$((stringify!($name), pyo3::IntoPyObjectExt::into_bound_py_any($name, $py)?)),*],
        )?
    };
}
pub(crate) use call;

impl Call {
    pub fn new<'py>(py: Python<'py>, arguments: &[(&str, Bound<'py, PyAny>)]) -> PyResult<Self> {
        let given = PyDict::new(py);
        for (name, value) in arguments.iter().filter(|(_, value)| !value.is_none()) {
            // The caller may go on to change a list or an array.
            let is_mutable =
                value.is_instance_of::<PyList>() || value.is_instance_of::<numpy::PyUntypedArray>();
            let kept = if is_mutable { value.call_method0("copy")? } else { value.clone() };
            given.set_item(name, kept)?;
        }
        Ok(Self(given.unbind()))
    }

    pub fn new_arguments<'py>(&self, py: Python<'py>) -> PyResult<NewArguments<'py>> {
        Ok(((), self.0.bind(py).copy()?))
    }

    /// The call that made `this`, as Python source.
    pub fn repr(&self, this: &Bound<'_, PyAny>) -> PyResult<String> {
        let each = self.0.bind(this.py()).iter();
        let each = each.map(|(name, value)| Ok(format!("{name}={}", value.repr()?)));
        Ok(format!(
            "{}({})",
            this.get_type().name()?,
            each.collect::<PyResult<Vec<_>>>()?.join(", ")
        ))
    }
}
