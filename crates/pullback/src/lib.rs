//! Exact Bayesian inference for expensive black-box models.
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
