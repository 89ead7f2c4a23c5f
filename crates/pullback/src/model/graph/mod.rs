//! Models with several vector inputs and outputs, and graphs of them that are again such a model.
//!
//! ```
//! use pullback::SamplingProblem;
//! use pullback::distribution::Gaussian;
//! use pullback::model::graph::{Graph, Piece};
//! use std::sync::Arc;
//!
//! let forward = Piece::new(&[2], &[1], |x| Ok(vec![x[0] * x[1]]))?
//!     .with_gradient(|x, s| Ok(vec![s[0] * x[1], s[0] * x[0]]));
//! let noise = Arc::new(Gaussian::diagonal(&[2.0], &[0.1])?);
//! let posterior = Graph::default()
//!     .input("x", 2)
//!     .node("forward", forward, &["x"])
//!     .node("likelihood", Piece::density(noise)?, &["forward"])
//!     .node("prior", Piece::density(Arc::new(Gaussian::standard(2)?))?, &["x"])
//!     .node("posterior", Piece::sum(1, 2)?, &["likelihood", "prior"])
//!     .build(&["posterior"])?;
//! assert!((posterior.gradient(&[1.0, 2.0], &[1.0])?[1] + 2.0).abs() < 1e-9);
//! let problem = SamplingProblem::new(&posterior, 2)?;
//! # Ok::<(), pullback::Error>(())
//! ```

mod as_model;
mod builder;
mod densities;
mod derivatives;
mod glue;
mod ledger;
mod piece;
mod terms;
mod wiring;

pub use builder::Graph;
pub use densities::Family;
pub use glue::Elementwise;
pub use ledger::{Call, Usage};
pub use piece::Piece;

#[cfg(test)]
mod tests;
