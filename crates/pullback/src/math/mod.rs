//! Numerical building blocks.

pub mod elementary;
pub mod normal;
pub mod triangular;
