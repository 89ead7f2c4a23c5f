//! Transport maps from N(0, I), their layers, and their composition.

mod affine;
mod batch;
mod transport;

pub use affine::Affine;
pub use batch::{Direction, apply};
pub use transport::{Map, Subset, Transported, check_marginal_size};
