//! Building a map for a target: the deep inverse Rosenblatt transport.

mod bridge;
mod builder;
mod derivatives;
mod directions;
mod distil;
mod first_guess;
mod layer_fit;
mod map;
mod mixture;
mod mixture_map;
mod options;
mod pool;
mod records;
mod regression;
mod report;
mod subspace;
mod target;

pub(crate) use first_guess::first_samples;
pub use map::Dirt;
pub use mixture_map::MixtureMap;
pub use options::{DirtOptions, Ratio};
pub(crate) use options::{check_dim, check_share};
pub(crate) use regression::{Blend, Learner, moments};
pub use report::{BuildReport, LayerKind, LayerReport, Stop};
pub use subspace::Reduction;
pub(crate) use target::{Cap, Covers, Extra, Target};
