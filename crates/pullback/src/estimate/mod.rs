//! Estimators and diagnostics for draws.

mod autocorrelation;
mod diagnostics;
mod draws;
mod estimator;
mod ranks;
mod summary;
mod verdict;
mod weights;

pub use diagnostics::{Diagnostics, diagnose};
pub use draws::Draws;
pub use estimator::SampleEstimator;
pub use summary::{Summary, SummaryRow};
pub use verdict::{MIN_ESS, chain_doubts, rhat_limit, tail_doubt, weight_doubts};
pub use weights::{WeightSummary, WeightTally};
