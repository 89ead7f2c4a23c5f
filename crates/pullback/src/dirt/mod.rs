//! Building a map for a target: the deep inverse Rosenblatt transport.

mod bridge;
mod builder;
mod first_guess;
mod layer_fit;
mod map;
mod mixture;
mod options;
mod pool;
mod report;
mod target;

pub use map::Dirt;
pub use options::{DirtOptions, Ratio};
pub use report::{BuildReport, LayerKind, LayerReport, Stop};
