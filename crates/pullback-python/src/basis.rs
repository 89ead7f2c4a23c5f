//! `pullback.Lagrange1` and `pullback.LagrangeP`.

use pullback::tensor::Basis;
use pyo3::prelude::*;

use crate::arguments::count;
use crate::error::{to_python, wrong_type};

/// Continuous piecewise polynomials of degree `order` on `num_elems` elements, for each variable of
/// a tensor train. On a smooth target a higher order needs fewer functions for the same accuracy.
#[pyclass(name = "LagrangeP", module = "pullback", subclass, frozen)]
pub struct PyLagrangeP {
    basis: Basis,
}

#[pymethods]
impl PyLagrangeP {
    #[new]
    fn new(order: &Bound<'_, PyAny>, num_elems: &Bound<'_, PyAny>) -> PyResult<Self> {
        let basis = Basis::lagrange_p(count("order", order)?, count("num_elems", num_elems)?);
        Ok(Self { basis: basis.map_err(to_python)? })
    }

    /// The degree of the polynomials.
    #[getter]
    fn order(&self) -> usize {
        self.basis.order()
    }

    /// The number of elements.
    #[getter]
    fn num_elems(&self) -> usize {
        self.basis.num_elems()
    }

    /// The number of functions, order * num_elems + 1. A build's cost is proportional to it.
    #[getter]
    fn size(&self) -> usize {
        self.basis.size()
    }

    fn __getnewargs__(&self) -> (usize, usize) {
        (self.order(), self.num_elems())
    }

    fn __repr__(&self) -> String {
        format!("LagrangeP(order={}, num_elems={})", self.order(), self.num_elems())
    }
}

/// Continuous piecewise linear functions on `num_elems` elements: `LagrangeP` of order 1.
#[pyclass(name = "Lagrange1", module = "pullback", extends = PyLagrangeP, frozen)]
pub struct PyLagrange1;

#[pymethods]
impl PyLagrange1 {
    #[new]
    fn new(num_elems: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let basis = Basis::lagrange1(count("num_elems", num_elems)?).map_err(to_python)?;
        Ok(PyClassInitializer::from(PyLagrangeP { basis }).add_subclass(Self))
    }

    fn __getnewargs__(this: &Bound<'_, Self>) -> (usize,) {
        (this.as_super().get().num_elems(),)
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        format!("Lagrange1(num_elems={})", this.as_super().get().num_elems())
    }
}

/// The basis inside the argument `name`.
pub fn from_argument(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Basis> {
    match value.cast::<PyLagrangeP>() {
        Ok(wrapper) => Ok(wrapper.get().basis),
        Err(_) => Err(wrong_type(name, "a Lagrange1 or a LagrangeP", value)),
    }
}
