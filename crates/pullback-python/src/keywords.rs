//! Keyword arguments that are read one by one, so that several functions can share their reading.
//!
//! A function that takes them states its whole signature as its `text_signature`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The `**keywords` of a call that have not been read yet.
pub struct Keywords<'py> {
    callee: &'static str,
    unread: Option<Bound<'py, PyDict>>,
}

impl<'py> Keywords<'py> {
    pub fn new(callee: &'static str, given: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        Ok(Self { callee, unread: given.map(PyDictMethods::copy).transpose()? })
    }

    /// Reads the argument `name` with `read`, if it was given.
    pub fn read<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Option<T>> {
        let Some(unread) = &self.unread else { return Ok(None) };
        let Some(value) = unread.get_item(name)? else { return Ok(None) };
        unread.del_item(name)?;
        read(&value).map(Some)
    }

    /// The arguments `names`, each unless it was left out or is None.
    pub fn optional<const N: usize>(
        &mut self,
        names: [&str; N],
    ) -> PyResult<[Option<Bound<'py, PyAny>>; N]> {
        let mut values = [const { None }; N];
        for (value, name) in values.iter_mut().zip(names) {
            *value = self.read(name, |value| Ok(value.clone()))?.filter(|value| !value.is_none());
        }
        Ok(values)
    }

    /// Refuses the arguments `names`, which the callee does not have.
    pub fn without(mut self, names: &[&str]) -> PyResult<Self> {
        for name in names {
            if self.read(name, |_| Ok(()))?.is_some() {
                return Err(self.unexpected(name));
            }
        }
        Ok(self)
    }

    /// Refuses any argument that is left.
    pub fn finish(self) -> PyResult<()> {
        let first = self.unread.iter().flatten().next();
        first.map_or(Ok(()), |(name, _)| Err(self.unexpected(&name.to_string())))
    }

    fn unexpected(&self, name: &str) -> PyErr {
        let callee = self.callee;
        PyTypeError::new_err(format!("{callee}() got an unexpected keyword argument '{name}'"))
    }
}
