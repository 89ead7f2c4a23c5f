//! The user's functions as the library's models, and graphs of them.

mod c_function;
pub mod forward;
pub mod gaussian_likelihood;
mod graph;
pub mod piece;
mod piece_function;
mod piece_recipe;
pub mod quantity;
mod scalar;

use pyo3::prelude::*;

pub use self::scalar::PyModel;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<gaussian_likelihood::PyGaussianLikelihood>()?;
    module.add_class::<graph::PyGraph>()?;
    module.add_class::<piece::PyPiece>()
}
