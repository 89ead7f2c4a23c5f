//! Estimators and diagnostics for draws.
//!
//! ```
//! use pullback::SampleEstimator;
//! use pullback::estimate::{Draws, EssMethod, RhatMethod, ess, rhat};
//! use pullback::run::{Purpose, fill_normal, stream};
//!
//! let mut values = vec![0.0; 4 * 1000 * 2];
//! fill_normal(&mut stream(1, Purpose::Draws, 0), &mut values);
//! let draws = Draws::new(values, 4, 2)?;
//! assert!(ess(&draws, EssMethod::Wolff)?[0] > 3000.0 && rhat(&draws, RhatMethod::Rank)[1] < 1.01);
//! println!("{}", draws.summary());
//! # Ok::<(), pullback::Error>(())
//! ```

mod autocorrelation;
mod bridge;
mod diagnostics;
mod divergence;
mod draws;
mod estimator;
mod lag_sums;
mod moments;
mod multivariate;
mod packed;
pub mod pictures;
mod quantiles;
mod ranks;
mod resampling;
mod running;
mod samples;
mod summary;
mod tabulation;
mod verdict;
mod weights;

pub(crate) use bridge::bridge_evidence;
pub use diagnostics::{Diagnostics, EssMethod, RhatMethod, diagnose, ess, rhat};
pub use divergence::Divergences;
pub use draws::Draws;
pub(crate) use draws::NAME_NUMBERS;
pub(crate) use draws::numbered;
pub use estimator::SampleEstimator;
pub(crate) use estimator::{checked_order, mean_variance_kurtosis};
pub use multivariate::mpsrf;
pub(crate) use resampling::resampled_places;
pub use running::Running;
pub use samples::{Dependence, Samples};
pub use summary::{Summary, SummaryRow};
pub(crate) use summary::{significant, write_table};
pub(crate) use tabulation::Tabulation;
pub use verdict::{
    MIN_ESS, average_doubts, cap_note, chain_doubts, rhat_limit, tail_doubt, weight_doubts,
};
pub(crate) use verdict::{QuantityDiagnostics, candidate_doubt, heavy_tails};
pub use weights::{WeightSummary, WeightTally};
