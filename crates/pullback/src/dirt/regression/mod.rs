//! Fits a mixture of polynomial maps to the log density, in rounds of draw, evaluate and refit.
//!
//! Everything here is in the coordinates u in which the first guess is N(0, I).

mod archive;
mod blend;
mod clusters;
mod coverage;
mod data;
mod descent;
mod guard;
mod learner;
mod mending;
mod products;
mod selection;
mod tempering;

pub use archive::Archive;
pub use blend::{Blend, Component, Order};
pub use clusters::moments;
pub use data::Aim;
pub use descent::refit;
pub use learner::Learner;
