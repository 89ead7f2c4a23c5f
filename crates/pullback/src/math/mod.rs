//! Numerical building blocks.

pub(crate) mod climber;
pub(crate) mod column;
pub mod elementary;
pub mod normal;
pub mod sobol;
pub mod triangular;

pub(crate) mod lanes;
pub(crate) mod maxvol;
pub(crate) mod panels;
pub(crate) mod sums;
