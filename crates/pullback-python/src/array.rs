//! Arrays in, of any real dtype and layout, and float64 arrays out.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use numpy::ndarray::ArrayViewD;
use numpy::npyffi::PY_ARRAY_API;
use numpy::prelude::*;
use numpy::{Element, PyArray1, PyArrayDyn, PyUntypedArray};
use pullback::estimate::Draws;
use pullback::run;
use pyo3::PyClass;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PySequence, PySlice, PyTuple, PyType};

use crate::arguments;
use crate::error::{check_room, invalid, to_python};

/// No argument has more than (chain, draw, d).
const MOST_AXES: usize = 3;

/// A float64 array of any shape.
pub type Array<'py> = Bound<'py, PyArrayDyn<f64>>;

/// An argument that holds real numbers, still in the user's dtype and layout.
pub struct Input<'py> {
    name: &'static str,
    array: Bound<'py, PyUntypedArray>,
}

impl<'py> Input<'py> {
    /// Takes whatever `numpy.asarray` does, unless it is ragged or not real.
    pub fn new(name: &'static str, value: &Bound<'py, PyAny>) -> PyResult<Self> {
        Ok(Self { name, array: real_array(&name, value)? })
    }

    /// The same for a value that the function `name` returned.
    pub fn returned_by(name: &'static str, value: &Bound<'py, PyAny>) -> PyResult<Self> {
        Ok(Self { name, array: real_array(&format_args!("the result of {name}"), value)? })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.array.shape()
    }

    /// The same numbers in another shape.
    pub fn reshape(&self, shape: &[usize]) -> PyResult<Self> {
        let array = self.array.call_method1("reshape", (shape,))?.cast_into()?;
        Ok(Self { name: self.name, array })
    }

    /// A view of part of the first axis.
    pub fn rows(&self, rows: Range<usize>) -> PyResult<Self> {
        let rows = PySlice::new(self.array.py(), rows.start as isize, rows.end as isize, 1);
        Ok(Self { name: self.name, array: self.array.get_item(rows)?.cast_into()? })
    }

    /// The numbers in C order, if they already lie so in memory as float64.
    pub fn as_slice(&self) -> Option<&[f64]> {
        as_slice(&self.array)
    }

    /// A float64 copy in C order, made without a temporary.
    pub fn to_output(&self) -> PyResult<Output<'py>> {
        let copy = Output::zeros(self.array.py(), self.name, self.shape())?;
        copy.0.set_item(self.array.py().Ellipsis(), &self.array)?;
        Ok(copy)
    }

    /// The numbers in C order.
    pub fn to_vec(&self) -> PyResult<Vec<f64>> {
        match self.as_slice() {
            Some(values) => check_room(self.name, values.len()).map(|()| values.to_vec()),
            None => {
                check_room(self.name, self.array.len().saturating_mul(2))?;
                Ok(self.to_output()?.as_mut_slice().to_vec())
            }
        }
    }

    /// The numbers in C order, copied only if they must be.
    pub fn to_slice(&self) -> PyResult<Cow<'_, [f64]>> {
        self.as_slice().map_or_else(|| self.to_vec().map(Cow::Owned), |all| Ok(Cow::Borrowed(all)))
    }

    /// The number of points of `dim` variables in it. A 1-D array is one point, or n if `dim` is 1.
    pub fn point_count(&self, dim: usize) -> Option<usize> {
        match *self.shape() {
            [count, columns] if columns == dim => Some(count),
            [count] if dim == 1 => Some(count),
            [columns] if columns == dim => Some(1),
            _ => None,
        }
    }

    /// The numbers that a function returned, which must have this shape.
    pub fn returned_as(&self, shape: &[usize]) -> PyResult<Vec<f64>> {
        if self.shape() == shape {
            return self.to_vec();
        }
        let (expected, found) = (shape_text(shape), shape_text(self.shape()));
        Err(invalid(self.name, format!("must return shape {expected}, not {found}")))
    }

    /// A `ValueError` saying that the shape must be `expected`.
    pub fn wrong_shape(&self, expected: &str) -> PyErr {
        invalid(self.name, format!("must have shape {expected}, not {}", shape_text(self.shape())))
    }
}

/// The numbers of a one-dimensional argument.
pub fn vector(name: &'static str, value: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    let input = Input::new(name, value)?;
    if input.shape().len() == 1 { input.to_vec() } else { Err(input.wrong_shape("(n,)")) }
}

/// The numbers of a vector, or a scalar as a vector of one.
pub fn flat(name: &'static str, value: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    let input = Input::new(name, value)?;
    if input.shape().len() <= 1 { input.to_vec() } else { Err(input.wrong_shape("(n,)")) }
}

/// Starting points: one of shape (k,), or a row for each chain.
pub fn starts(name: &'static str, value: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<f64>>> {
    let input = Input::new(name, value)?;
    match *input.shape() {
        [k] | [_, k] if k > 0 => {
            let points = input.to_vec()?;
            // Each row is a list of its own.
            check_room(name, points.len() + 8 * points.len() / k)?;
            Ok(points.chunks(k).map(<[f64]>::to_vec).collect())
        }
        _ => Err(input.wrong_shape("(k,), (1, k) or (chains, k)")),
    }
}

/// A new C-ordered float64 array that Python has not seen yet, so Rust may fill it without the GIL.
pub struct Output<'py>(Array<'py>);

impl<'py> Output<'py> {
    /// An array of zeros, or an error that blames `name` if it cannot be allocated.
    pub fn zeros(py: Python<'py>, name: &str, shape: &[usize]) -> PyResult<Self> {
        run::check_room(name, run::numbers_in(shape)).map_err(to_python)?;
        // SAFETY: NumPy only reads the lengths, which have the layout of `npy_intp`, and refuses
        // those that overflow it. It takes over the reference to the dtype, and returns a new
        // float64 array or null.
        let array = unsafe {
            let (axes, lengths) = (shape.len() as _, shape.as_ptr().cast_mut().cast());
            let dtype = f64::get_dtype(py).into_dtype_ptr();
            Bound::from_owned_ptr_or_err(
                py,
                PY_ARRAY_API.PyArray_Zeros(py, axes, lengths, dtype, 0),
            )
            .map(|array| array.cast_into_unchecked())
        };
        array.map(Self).map_err(|_| {
            let shape = shape_text(shape);
            invalid(name, format!("is too large: an array of shape {shape} does not fit in memory"))
        })
    }

    /// The numbers in C order.
    pub fn as_mut_slice(&mut self) -> &mut [f64] {
        // SAFETY: the array is contiguous and aligned, and this is the only reference to it.
        unsafe { std::slice::from_raw_parts_mut(self.0.data(), self.0.len()) }
    }

    /// Hands the array to Python.
    pub fn finish(self) -> Array<'py> {
        self.0
    }
}

/// A new array that holds a copy of `values`, which must fill `shape`.
pub fn copied<'py>(py: Python<'py>, values: &[f64], shape: &[usize]) -> PyResult<Array<'py>> {
    let mut array = Output::zeros(py, "the result", shape)?;
    array.as_mut_slice().copy_from_slice(values);
    Ok(array.finish())
}

/// An array that takes over the memory of `values`, which must fill `shape`.
pub fn moved<'py>(py: Python<'py>, values: Vec<f64>, shape: &[usize]) -> PyResult<Array<'py>> {
    PyArray1::from_vec(py, values).reshape(shape)
}

/// A read-only array over the numbers that `part` finds in `owner`, which must fill `shape`.
pub fn shaped_view<'py, C: PyClass<Frozen = True> + Sync>(
    owner: &Bound<'py, C>,
    part: impl Fn(&C) -> &[f64],
    shape: &[usize],
) -> PyResult<Array<'py>> {
    let values = ArrayViewD::from_shape(shape, part(owner.get())).expect("they fill the shape");
    // SAFETY: what is borrowed from a frozen object stays as it is while that lives, and the array
    // keeps it alive. NumPy will not make the array writable again, since `owner` offers no buffer.
    let array = unsafe { PyArrayDyn::borrow_from_array(&values, owner.clone().into_any()) };
    array.call_method1("setflags", (false,))?;
    Ok(array)
}

/// The same as a vector.
pub fn view<'py, C: PyClass<Frozen = True> + Sync>(
    owner: &Bound<'py, C>,
    part: impl Fn(&C) -> &[f64],
) -> PyResult<Array<'py>> {
    shaped_view(owner, &part, &[part(owner.get()).len()])
}

/// The same for the draws of all chains together, with a row for each.
pub fn view_of_rows<'py, C: PyClass<Frozen = True> + Sync>(
    owner: &Bound<'py, C>,
    part: impl Fn(&C) -> &Draws,
) -> PyResult<Array<'py>> {
    let draws = part(owner.get());
    shaped_view(owner, |own| part(own).values(), &[draws.len(), draws.dim()])
}

/// A shape as Python prints it.
pub fn shape_text(shape: &[usize]) -> String {
    match shape {
        [length] => format!("({length},)"),
        _ => format!("({})", shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")),
    }
}

fn as_slice<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<&'a [f64]> {
    // `PyArray::as_slice` would also accept Fortran order, and so scramble the rows.
    let array = array.cast::<PyArrayDyn<f64>>().ok().filter(|array| array.is_c_contiguous())?;
    // SAFETY: Rust never writes to an argument. As with NumPy's own functions, the caller's other
    // threads must not either while the call lasts.
    unsafe { array.as_slice() }.ok()
}

fn real_array<'py>(
    name: &dyn Display,
    value: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let array = match value.cast_exact::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) => as_plain_array(name, value)?,
    };
    match array.dtype().kind() {
        b'f' | b'i' | b'u' | b'b' => Ok(array),
        b'O' => {
            // One by one, because NumPy's own cast would turn None into NaN and parse strings.
            let mut numbers = Output::zeros(value.py(), &name.to_string(), array.shape())?;
            let entry = format!("each entry of {name}");
            for (number, item) in
                numbers.as_mut_slice().iter_mut().zip(array.getattr("flat")?.try_iter()?)
            {
                *number = arguments::real(&entry, &item?)?;
            }
            Ok(numbers.finish().as_untyped().clone())
        }
        _ => Err(PyTypeError::new_err(format!(
            "{name} must hold real numbers, but has dtype {}",
            array.dtype()
        ))),
    }
}

fn as_plain_array<'py>(
    name: &dyn Display,
    value: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    static ASARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, value) = (value.py(), unmasked(value, MOST_AXES)?);
    match ASARRAY.import(py, "numpy", "asarray")?.call1((value,)) {
        Ok(array) => Ok(array.cast_into()?),
        Err(error) if error.is_instance_of::<PyValueError>(py) => Err(invalid(
            &name.to_string(),
            format!("is not a rectangular array: {}", error.value(py)),
        )),
        Err(error) => {
            error.add_note(py, format!("This happened while converting {name} to an array."))?;
            Err(error)
        }
    }
}

/// `value` with NaN for what is masked, also in lists so many `levels` down. `asarray` would drop
/// the mask, and pass off whatever lies under it as a number.
fn unmasked<'py>(value: &Bound<'py, PyAny>, levels: usize) -> PyResult<Bound<'py, PyAny>> {
    static MASKED_ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = value.py();
    if value.is_instance_of::<PyUntypedArray>()
        && !value.is_exact_instance_of::<PyUntypedArray>()
        && value.is_instance(MASKED_ARRAY.import(py, "numpy.ma", "MaskedArray")?)?
    {
        let arguments = (value.getattr("mask")?, f64::NAN, value.getattr("data")?);
        return py.import("numpy")?.call_method1("where", arguments);
    }
    let mut copy: Option<Bound<'py, PyList>> = None;
    if levels > 0 && (value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()) {
        for (at, item) in value.try_iter()?.enumerate() {
            let item = item?;
            let plain = unmasked(&item, levels - 1)?;
            if !plain.is(&item) {
                let list = copy.take().map_or_else(|| value.cast::<PySequence>()?.to_list(), Ok)?;
                copy.insert(list).set_item(at, plain)?;
            }
        }
    }
    Ok(copy.map_or_else(|| value.clone(), Bound::into_any))
}
