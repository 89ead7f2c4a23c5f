//! Exact inference through a map.

mod importance;
mod monte_carlo;
mod pcn;
mod points;
mod sample;

pub use importance::{ImportanceOptions, ImportanceResult, run_importance_sampling};
pub use monte_carlo::{MonteCarloOptions, MonteCarloResult, run_monte_carlo};
pub use pcn::{PcnOptions, run_irt_pcn};
pub use points::Points;
pub use sample::{SampleOptions, SampleResult, sample};
