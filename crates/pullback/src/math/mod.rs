//! Numerical building blocks.

pub(crate) mod climber;
pub(crate) mod column;
pub mod cosine;
pub(crate) mod dispatch;
pub mod elementary;
pub mod normal;
pub mod sobol;
pub mod triangular;

pub(crate) mod lanes;
pub(crate) mod maxvol;
pub(crate) mod panels;
pub(crate) mod sums;

pub use dispatch::instruction_set;

/// The entries of the identity matrix.
pub(crate) fn identity(dim: usize) -> Vec<f64> {
    (0..dim * dim).map(|at| f64::from(at % (dim + 1) == 0)).collect()
}
