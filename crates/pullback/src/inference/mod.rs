//! Exact inference through a map.

mod importance;
mod pcn;

pub use importance::{ImportanceOptions, ImportanceResult, run_importance_sampling};
pub use pcn::{PcnOptions, run_irt_pcn};
