//! How a piece was made, which serves as its pickle.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::{Call, NewArguments};

/// A static method of `Piece`, or else the piece's own class, and its arguments.
pub struct Recipe(pub Option<&'static str>, pub Call);

/// The [`Recipe`] that has these variables as the arguments of a static method or of the class.
macro_rules! recipe {
    ($method:expr; $first:ident $(, $rest:ident)*) => {
        $crate::model::piece_recipe::Recipe($method, $crate::call::call!($first.py(); $first $(, $rest)*))
    };
}
pub(crate) use recipe;

/// What `__reduce__` returns. A subclass without a recipe gives its own `__getnewargs_ex__`.
pub fn reduce<'py>(
    this: &Bound<'py, PyAny>,
    recipe: Option<&Recipe>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
    let (py, class) = (this.py(), this.get_type().into_any());
    let (maker, ((), arguments)): (_, NewArguments) = match recipe {
        Some(Recipe(Some(method), call)) => (class.getattr(*method)?, call.new_arguments(py)?),
        Some(Recipe(None, call)) => (class, call.new_arguments(py)?),
        None => (class, ((), this.call_method0("__getnewargs_ex__")?.get_item(1)?.cast_into()?)),
    };
    let make = py.import("functools")?.call_method("partial", (maker,), Some(&arguments))?;
    Ok((make, PyTuple::empty(py)))
}
