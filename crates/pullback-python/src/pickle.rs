//! Pickles of what the library can write as bytes.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple, PyType};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{check_room, invalid};

/// Begins a state that has a checksum. No MessagePack does, so older states are told apart.
const MARK: u8 = 0xC1;
/// The mark and the checksum.
const HEAD_LEN: usize = 9;

/// What `__reduce__` returns: the class's `_restore` method, and its argument.
pub type Reduced<'py> = (Bound<'py, PyAny>, (Bound<'py, PyBytes>,));

/// Pickles `this` as `state`. MessagePack keeps every bit, and the fields' names.
pub fn reduce<'py>(this: &Bound<'py, PyAny>, state: &impl Serialize) -> PyResult<Reduced<'py>> {
    let mut bytes = pullback::run::pack(vec![MARK; HEAD_LEN], state)
        .map_err(|cause| invalid("the result", format!("cannot be pickled: {cause}")))?;
    let sum = xxh3_64(&bytes[HEAD_LEN..]);
    bytes[1..HEAD_LEN].copy_from_slice(&sum.to_le_bytes());
    reduce_to_bytes(&this.get_type(), &bytes)
}

/// Pickles an object that the `_restore` method of `class` makes from `bytes`.
pub fn reduce_to_bytes<'py>(class: &Bound<'py, PyType>, bytes: &[u8]) -> PyResult<Reduced<'py>> {
    check_room("the pickle", bytes.len() / 8)?;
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
    let state = match state.split_first_chunk::<HEAD_LEN>() {
        Some(([MARK, sum @ ..], rest)) if *sum == xxh3_64(rest).to_le_bytes() => rest,
        Some(([MARK, ..], _)) => {
            return Err(invalid("the pickle", "is damaged: its checksum does not match"));
        }
        _ => state,
    };
    // Its lists grow by doubling.
    check_room("the pickle", 3 * state.len() / 8)?;
    rmp_serde::from_slice(state).map_err(|error| {
        invalid("the pickle", format!("is damaged, or from another version of pullback: {error}"))
    })
}
