//! The library's errors and warnings as Python's.

use pullback::Error;
use pullback::store::OutOfTime;
use pyo3::exceptions::{
    PyException, PyOSError, PyRuntimeError, PyTimeoutError, PyTypeError, PyUserWarning,
    PyValueError,
};
use pyo3::prelude::*;

pyo3::create_exception!(
    pullback,
    PullbackWarning,
    PyUserWarning,
    "A reason to doubt a result, such as NaN from the model or chains that have not converged."
);

/// The exception for `error`. One that began in Python is raised again as itself.
pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::InvalidArgument { .. } => PyValueError::new_err(error.to_string()),
        Error::Model { source, point, batch } => match source.downcast::<PyErr>() {
            Ok(exception) => with_call_noted(*exception, &point, batch),
            Err(source) => {
                PyRuntimeError::new_err(Error::Model { source, point, batch }.to_string())
            }
        },
        _ if OutOfTime::caused(&error) => PyTimeoutError::new_err(OutOfTime.to_string()),
        Error::Interrupted(source) => match source.downcast::<PyErr>() {
            Ok(exception) => *exception,
            Err(source) => PyRuntimeError::new_err(Error::Interrupted(source).to_string()),
        },
        // Given its number, OSError makes the matching subclass, such as FileNotFoundError.
        Error::File { path, source } => match source.raw_os_error().filter(|_| cfg!(unix)) {
            Some(number) => {
                let text = source.to_string().replace(&format!(" (os error {number})"), "");
                PyOSError::new_err((number, text, path.into_os_string()))
            }
            None => {
                std::io::Error::new(source.kind(), Error::file(path, source).to_string()).into()
            }
        },
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

fn with_call_noted(exception: PyErr, point: &[f64], batch: usize) -> PyErr {
    let note = match batch {
        1 => format!("The model was given the point {point:?}."),
        _ => format!("The model was given a batch of {batch} points that begins with {point:?}."),
    };
    // The user's exception matters more than a failure to annotate it.
    let _ = Python::attach(|py| exception.add_note(py, note));
    exception
}

/// Carries an exception through the library. It stops the run, whatever `on_error` says.
pub fn stop_with(exception: PyErr) -> Error {
    Error::Interrupted(Box::new(exception))
}

/// Carries an exception from the user's model. Ctrl-C and `sys.exit` are not the model's failure.
pub fn from_model(py: Python<'_>, exception: PyErr) -> Error {
    if exception.is_instance_of::<PyException>(py) {
        Error::model(exception)
    } else {
        stop_with(exception)
    }
}

/// A `ValueError` for the argument `name`; `reason` continues the sentence.
pub fn invalid(name: &str, reason: impl Into<String>) -> PyErr {
    to_python(Error::invalid(name, reason))
}

/// A `TypeError` saying that `name` must be `expected`, and what `value` is instead.
pub fn wrong_type(name: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(found) => PyTypeError::new_err(format!("{name} must be {expected}, not {found}")),
        Err(error) => error,
    }
}

/// Refuses the argument `name` unless so many more `numbers` fit in memory.
pub fn check_room(name: &str, numbers: usize) -> PyResult<()> {
    pullback::run::check_room(name, numbers as f64).map_err(to_python)
}

/// Issues each message as a `PullbackWarning` that points at the caller's line.
pub fn warn(py: Python<'_>, messages: impl IntoIterator<Item = impl AsRef<str>>) -> PyResult<()> {
    for message in messages {
        let category = py.get_type::<PullbackWarning>();
        py.import("warnings")?.call_method1("warn", (message.as_ref(), category))?;
    }
    Ok(())
}
