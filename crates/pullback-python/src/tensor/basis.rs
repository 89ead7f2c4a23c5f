//! `pullback.Basis` and its kinds.

use pullback::tensor::Basis;
use pyo3::prelude::*;

use crate::arguments::{count, each, is_list};
use crate::error::{to_python, wrong_type};

/// The functions of one variable from which a tensor train is made.
#[pyclass(name = "Basis", module = "pullback", subclass, frozen)]
pub struct PyBasis(Basis);

#[pymethods]
impl PyBasis {
    /// The degree of the polynomials, or the most periods of a Fourier basis.
    #[getter]
    fn order(&self) -> usize {
        self.0.order()
    }

    /// The number of functions. A build's cost is proportional to it.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }
}

fn wrap(basis: pullback::Result<Basis>) -> PyResult<PyClassInitializer<PyBasis>> {
    basis.map(|basis| PyBasis(basis).into()).map_err(to_python)
}

/// Continuous piecewise polynomials of degree `order` on `num_elems` elements, for each variable of
/// a tensor train. On a smooth target a higher order needs fewer functions for the same accuracy.
#[pyclass(name = "LagrangeP", module = "pullback", extends = PyBasis, subclass, frozen)]
pub struct PyLagrangeP;

#[pymethods]
impl PyLagrangeP {
    #[new]
    fn new(
        order: &Bound<'_, PyAny>,
        num_elems: &Bound<'_, PyAny>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let basis = Basis::lagrange_p(count("order", order)?, count("num_elems", num_elems)?);
        Ok(wrap(basis)?.add_subclass(Self))
    }

    /// The number of elements.
    #[getter]
    fn num_elems(this: &Bound<'_, Self>) -> usize {
        this.as_super().get().0.num_elems()
    }

    fn __getnewargs__(this: &Bound<'_, Self>) -> (usize, usize) {
        (this.as_super().get().order(), Self::num_elems(this))
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        let (order, num_elems) = Self::__getnewargs__(this);
        format!("LagrangeP(order={order}, num_elems={num_elems})")
    }
}

/// Continuous piecewise linear functions on `num_elems` elements: `LagrangeP` of order 1.
#[pyclass(name = "Lagrange1", module = "pullback", extends = PyLagrangeP, frozen)]
pub struct PyLagrange1;

#[pymethods]
impl PyLagrange1 {
    #[new]
    fn new(num_elems: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let basis = Basis::lagrange1(count("num_elems", num_elems)?);
        Ok(wrap(basis)?.add_subclass(PyLagrangeP).add_subclass(Self))
    }

    fn __getnewargs__(this: &Bound<'_, Self>) -> (usize,) {
        (PyLagrangeP::num_elems(this.as_super()),)
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        format!("Lagrange1(num_elems={})", PyLagrangeP::num_elems(this.as_super()))
    }
}

macro_rules! global_bases {
    ($($(#[$doc:meta])* $class:ident $name:literal $constructor:ident;)*) => {
        $(
            $(#[$doc])*
            #[pyclass(name = $name, module = "pullback", extends = PyBasis, frozen)]
            pub struct $class;

            #[pymethods]
            impl $class {
                #[new]
                fn new(order: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
                    Ok(wrap(Basis::$constructor(count("order", order)?))?.add_subclass(Self))
                }

                fn __getnewargs__(this: &Bound<'_, Self>) -> (usize,) {
                    (this.as_super().get().order(),)
                }

                fn __repr__(this: &Bound<'_, Self>) -> String {
                    format!("{}(order={})", $name, this.as_super().get().order())
                }
            }
        )*

        pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_class::<$class>()?;)*
            module.add_class::<PyBasis>()?;
            module.add_class::<PyLagrangeP>()?;
            module.add_class::<PyLagrange1>()
        }
    };
}

global_bases! {
    /// Polynomials up to degree `order`, interpolated at order + 1 Gauss-Legendre nodes.
    PyLegendre "Legendre" legendre;
    /// Polynomials up to degree `order`, interpolated at order + 1 Chebyshev nodes of the first kind.
    PyChebyshev1st "Chebyshev1st" chebyshev_1st;
    /// Polynomials up to degree `order`, interpolated at order + 1 Chebyshev nodes of the second kind.
    PyChebyshev2nd "Chebyshev2nd" chebyshev_2nd;
    /// Sines and cosines of up to `order` periods, interpolated at 2 * order + 2 even nodes.
    PyFourier "Fourier" fourier;
}

/// The basis inside the argument `name`, or those in its list.
pub fn from_argument(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Vec<Basis>> {
    let one = |name: &str, value: &Bound<'_, PyAny>| match value.cast::<PyBasis>() {
        Ok(wrapper) => Ok(wrapper.get().0),
        Err(_) => Err(wrong_type(name, "a Basis, such as Lagrange1(30) or Legendre(20)", value)),
    };
    if is_list(value) {
        return each(name, value, one);
    }
    one(name, value).map(|basis| vec![basis])
}
