//! Exact Bayesian inference for expensive black-box models.
//!
//! [`sample`] takes a log-likelihood and a prior. It learns a transport map from few evaluations,
//! then draws through that map with the true model, so the map's error costs time and not accuracy.
//!
//! ```
//! use std::sync::Arc;
//! use pullback::distribution::{Law, Prior};
//! use pullback::{SampleEstimator, SampleOptions, Silent, sample};
//!
//! let data = [(1.0, 7.3), (2.0, 5.6), (4.0, 2.9), (8.0, 1.0)];
//! let log_likelihood = |x: &[f64]| {
//!     let misfit = |(time, count): (f64, f64)| (x[0] * (-x[1] * time).exp() - count) / 0.2;
//!     -0.5 * data.map(misfit).iter().map(|misfit| misfit * misfit).sum::<f64>()
//! };
//! let (amount, rate) = (Law::log_normal(2.0, 1.0)?, Law::uniform(0.0, 5.0)?);
//! let prior = Arc::new(Prior::named([("amount", amount), ("rate", rate)])?);
//!
//! let options = SampleOptions { ess: 2000, seed: Some(1), ..Default::default() };
//! let result = sample(&log_likelihood, prior, &options, &Silent)?;
//! println!("{}", result.summary());
//! assert!(result.converged() && (result.mean()[1] - 0.3).abs() < 0.01);
//! # Ok::<(), pullback::Error>(())
//! ```
//!
//! Any `Fn(&[f64]) -> f64` is a [`Model`]; [`Batched`] and [`WithGradient`] wrap the other kinds.
//! Whatever runs long takes a [`Monitor`], which hears of its progress and can stop it.
//!
//! | For | See |
//! |---|---|
//! | A run that resumes after a crash | [`sample_stored`], [`store`] |
//! | A model with coarse versions | [`sample_levels`], [`multilevel`] |
//! | A small probability | [`rare_event`] |
//! | A map built and used by hand | [`Dirt`], [`Map`], [`run_irt_pcn`], [`saved`] |
//! | One map for any data | [`JointMap`] |
//! | Proposals, kernels and chains | [`mcmc`], and [`field`] for thousands of variables |
//! | Estimates and diagnostics | [`SampleEstimator`], [`estimate`] |
//!
//! Each module uses only those listed before it: [`run`], [`math`], [`tensor`], [`map`],
//! [`distribution`], [`model`], [`approximate`], [`field`], [`estimate`], [`store`], [`mcmc`],
//! [`dirt`], [`amortised`], [`saved`], [`multilevel`], [`inference`].

pub mod amortised;
pub mod approximate;
pub mod dirt;
pub mod distribution;
pub mod estimate;
pub mod field;
pub mod inference;
pub mod map;
pub mod math;
pub mod mcmc;
pub mod model;
pub mod multilevel;
pub mod run;
pub mod saved;
pub mod store;
pub mod tensor;

pub use amortised::{JointMap, JointOptions};
pub use approximate::{Ftt, FttOptions};
pub use dirt::{Dirt, DirtOptions};
pub use estimate::{SampleEstimator, Summary};
pub use inference::{
    ImportanceOptions, ImportanceResult, MonteCarloOptions, MonteCarloResult, PcnOptions, Points,
    RareEventOptions, RareEventResult, SampleOptions, SampleResult, rare_event, rare_event_stored,
    run_cirt_pcn, run_importance_sampling, run_importance_sampling_stored,
    run_independence_sampler, run_irt_pcn, run_irt_pcn_stored, run_monte_carlo,
    run_monte_carlo_stored, sample, sample_levels, sample_levels_stored, sample_stored,
};
pub use map::{Given, Map, Subset};
pub use mcmc::{MCMCResult, Stopped};
pub use model::{Batched, InferenceProblem, Model, OnError, SamplingProblem, WithGradient};
pub use run::{Error, Monitor, Progress, Result, Silent, with_threads};
pub use store::{Store, StoredRun};
pub use tensor::Basis;
