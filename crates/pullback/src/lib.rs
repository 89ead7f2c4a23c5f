//! Exact Bayesian inference for expensive black-box models.
//!
//! Each module uses only those listed before it: [`run`], [`math`], [`tensor`], [`map`],
//! [`distribution`], [`model`], [`approximate`], [`estimate`], [`mcmc`], [`dirt`], [`inference`].

pub mod approximate;
pub mod dirt;
pub mod distribution;
pub mod estimate;
pub mod inference;
pub mod map;
pub mod math;
pub mod mcmc;
pub mod model;
pub mod run;
pub mod tensor;

pub use map::{Map, Subset};
pub use model::{Batched, Model, OnError};
pub use run::{Error, Monitor, Progress, Result, Silent, with_threads};
