//! Amortised inference: one map of data and parameters, which gives the posterior for any data.
//!
//! The data are a forward model's output plus Gaussian noise. In the coordinates where both the
//! prior and the noise are N(0, I), the parameters are u and the data are z = g(u) + e. The noise is
//! integrated out in closed form, so each run of the model speaks for all data.

mod build;
mod cell;
mod joint_map;
mod options;
mod partition;
mod reduction;
mod simulations;

pub(crate) use build::{FAR, Observation};
pub use joint_map::{JointMap, JointReport};
pub use options::{Derivative, JointOptions};
