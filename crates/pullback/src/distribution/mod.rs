//! Laws and priors. Each prior is also a [`Map`](crate::Map) from N(0, I).

mod custom;
mod family;
mod law;
mod prior;
mod shape;
mod table;
mod truncated;

pub use custom::CustomLaw;
pub use law::Law;
pub use prior::Prior;

/// A multivariate normal law. It is the same thing as its map, x = mean + L r.
pub type Gaussian = crate::map::Affine;

#[cfg(test)]
mod tests;
