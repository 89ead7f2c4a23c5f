//! Pickles of what the library can write as bytes.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple, PyType};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::invalid;

/// What `__reduce__` returns: the class's `_restore` method, and its argument.
pub type Reduced<'py> = (Bound<'py, PyAny>, (Bound<'py, PyBytes>,));

/// Pickles `this` as `state`. MessagePack keeps every bit, and the fields' names.
pub fn reduce<'py>(this: &Bound<'py, PyAny>, state: &impl Serialize) -> PyResult<Reduced<'py>> {
    let bytes = rmp_serde::to_vec_named(state)
        .map_err(|error| invalid("the result", format!("cannot be pickled: {error}")))?;
    reduce_to_bytes(&this.get_type(), &bytes)
}

/// Pickles an object that the `_restore` method of `class` makes from `bytes`.
pub fn reduce_to_bytes<'py>(class: &Bound<'py, PyType>, bytes: &[u8]) -> PyResult<Reduced<'py>> {
    Ok((class.getattr("_restore")?, (PyBytes::new(class.py(), bytes),)))
}

/// [`reduce`] with a second argument: the pickle of `map`, or None. A map that cannot be pickled
/// must not cost the user the draws.
pub fn reduce_with_map<'py>(
    this: &Bound<'py, PyAny>,
    state: &impl Serialize,
    map: Option<&Py<PyAny>>,
) -> PyResult<Bound<'py, PyTuple>> {
    let (py, (restore, (state,))) = (this.py(), reduce(this, state)?);
    let map = match py.import("pickle")?.call_method1("dumps", (map,)) {
        Err(error) if error.is_instance_of::<pyo3::exceptions::PyException>(py) => None,
        pickled => Some(pickled?),
    };
    (restore, (state, map)).into_pyobject(py)
}

/// Reads that second argument.
pub fn restore_map<'py>(map: Option<&Bound<'py, PyBytes>>) -> PyResult<Option<Bound<'py, PyAny>>> {
    map.map(|map| map.py().import("pickle")?.call_method1("loads", (map,))).transpose()
}

/// Reads what [`reduce`] wrote.
pub fn restore<T: DeserializeOwned>(state: &[u8]) -> PyResult<T> {
    rmp_serde::from_slice(state).map_err(|error| {
        invalid("the pickle", format!("is damaged, or from another version of pullback: {error}"))
    })
}
