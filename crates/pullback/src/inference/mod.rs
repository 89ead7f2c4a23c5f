//! Exact inference through a map.

mod amortised;
mod importance;
mod independence;
mod monte_carlo;
mod pcn;
mod points;
mod rare;
mod sample;
mod stored;

pub use importance::{ImportanceOptions, ImportanceResult, run_importance_sampling};
pub use independence::run_independence_sampler;
pub use monte_carlo::{MonteCarloOptions, MonteCarloResult, run_monte_carlo};
pub use pcn::{PcnOptions, run_cirt_pcn, run_irt_pcn, run_irt_pcn_stored};
pub use points::Points;
pub use rare::{RareEventOptions, RareEventResult, rare_event, rare_event_stored};
pub use sample::{
    SampleOptions, SampleResult, sample, sample_levels, sample_levels_stored, sample_stored,
};
pub use stored::{run_importance_sampling_stored, run_monte_carlo_stored};
