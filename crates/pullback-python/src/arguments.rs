//! Scalar arguments, with errors that name them.
//!
//! The functions that take no name fit `#[pyo3(from_py_with = ...)]`.

use std::time::Duration;

use pullback::{OnError, Subset};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyString, PyTuple};

use crate::error::{check_room, invalid, wrong_type};

/// A Python or NumPy integer that is not negative.
pub fn natural(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    // A bool is an int to Python, but here it is a misplaced flag.
    if value.is_instance_of::<PyBool>() {
        return Err(wrong_type(name, "an integer", value));
    }
    value.extract().map_err(|error: PyErr| {
        if error.is_instance_of::<PyTypeError>(value.py()) {
            wrong_type(name, "an integer", value)
        } else if value.lt(0).unwrap_or(false) {
            invalid(name, format!("must not be negative, but is {value}"))
        } else {
            invalid(name, "is too large: it must be below 2**64")
        }
    })
}

/// The same, as a size.
pub fn count(name: &str, value: &Bound<'_, PyAny>) -> PyResult<usize> {
    usize::try_from(natural(name, value)?).map_err(|_| invalid(name, "is too large"))
}

/// A real number. Its range is for the library to check.
pub fn real(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    value.extract().map_err(|error: PyErr| {
        if error.is_instance_of::<PyTypeError>(value.py()) {
            wrong_type(name, "a real number", value)
        } else {
            invalid(name, format!("cannot be converted to a float: {error}"))
        }
    })
}

/// True or False.
pub fn flag(name: &str, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    value.extract().map_err(|_| wrong_type(name, "True or False", value))
}

/// A string.
pub fn text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(name, "a str", value))?;
    text.extract().map_err(|error| invalid(name, format!("is not valid Unicode: {error}")))
}

/// Anything that can be called.
pub fn callable(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    if !value.is_callable() {
        return Err(wrong_type(name, "callable", value));
    }
    Ok(value.clone().unbind())
}

/// Reads each entry of a list, or of anything else with a length, with `read`.
pub fn each<'py, T>(
    name: &str,
    value: &Bound<'py, PyAny>,
    read: impl Fn(&str, &Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let entries = value.len().and_then(|len| Ok((len, value.try_iter()?)));
    let (len, entries) = entries.map_err(|_| wrong_type(name, "a list", value))?;
    // The list grows by doubling, and its entries may own a few numbers more.
    check_room(name, len.saturating_mul(size_of::<T>() / 4 + 4))?;
    let read = |(at, entry): (usize, PyResult<_>)| {
        value.py().check_signals()?;
        read(&format!("{name}[{at}]"), &entry?)
    };
    entries.enumerate().map(read).collect()
}

/// Reads a list as [`each`] does, and a single value as a list of one.
pub fn one_or_each<'py, T>(
    name: &str,
    value: &Bound<'py, PyAny>,
    read: impl Fn(&str, &Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    if value.len().is_err() || value.is_callable() || value.is_instance_of::<PyString>() {
        return Ok(vec![read(name, value)?]);
    }
    each(name, value, read)
}

/// Whether it is a list or a tuple.
pub fn is_list(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

/// Reads the argument `name` with `read`, unless it is None.
pub fn optional<'py, T>(
    name: &'static str,
    value: Option<&Bound<'py, PyAny>>,
    read: impl FnOnce(&'static str, &Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    value.map(|value| read(name, value)).transpose()
}

/// The value that goes with one of several strings.
pub fn choice<T: Copy>(name: &str, value: &Bound<'_, PyAny>, choices: &[(&str, T)]) -> PyResult<T> {
    let expected =
        || choices.iter().map(|(word, _)| format!("'{word}'")).collect::<Vec<_>>().join(" or ");
    let given = value.cast::<PyString>().map_err(|_| wrong_type(name, &expected(), value))?;
    let given = given.to_string_lossy();
    match choices.iter().find(|(word, _)| *word == given) {
        Some(&(_, chosen)) => Ok(chosen),
        None => Err(invalid(name, format!("must be {}, not '{given}'", expected()))),
    }
}

/// `seed`: None, or an integer from 0 to 2⁶⁴ − 1.
pub fn seed(value: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
    (!value.is_none()).then(|| natural("seed", value)).transpose()
}

/// `threads`: None for one a core, or a count.
pub fn threads(value: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    (!value.is_none()).then(|| count("threads", value)).transpose()
}

/// `vectorized`: True or False.
pub fn vectorized(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    flag("vectorized", value)
}

/// `quasi`: True or False.
pub fn quasi(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    flag("quasi", value)
}

/// `dt`: a real number.
pub fn time_step(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    real("dt", value)
}

/// `chains`: a count.
pub fn chain_count(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    count("chains", value)
}

/// `subset`: "first" or "last".
pub fn subset(value: &Bound<'_, PyAny>) -> PyResult<Subset> {
    choice("subset", value, &[("first", Subset::First), ("last", Subset::Last)])
}

/// `on_error`: "raise" or "reject".
pub fn on_error(value: &Bound<'_, PyAny>) -> PyResult<OnError> {
    choice("on_error", value, &[("raise", OnError::Raise), ("reject", OnError::Reject)])
}

/// A positive length of time.
pub fn seconds(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    match real(name, value)? {
        time if time > 0.0 => Ok(Duration::try_from_secs_f64(time).unwrap_or(Duration::MAX)),
        time => Err(invalid(name, format!("must be a positive number of seconds, not {time}"))),
    }
}
