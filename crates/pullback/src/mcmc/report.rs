//! What kernels have to say about a run.

use serde::{Deserialize, Serialize};

use crate::model::Tally;

/// What a kernel and its parts did after burn-in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelReport {
    /// One entry for each simple kernel, block or stage, in the order that they act.
    pub parts: Vec<KernelInfo>,
    /// The temperatures, after parallel tempering.
    pub ladder: Option<Ladder>,
    /// The logarithm of the target's integral and its standard error.
    pub evidence: Option<(f64, f64)>,
    /// Things to put right that do not bias the draws.
    pub warnings: Vec<String>,
    /// Reasons why the run cannot be called converged.
    pub doubts: Vec<String>,
    /// The points given to each cheaper model that stood in for the target's, from the coarsest.
    #[serde(default)]
    pub coarse_evaluations: Vec<u64>,
}

impl KernelReport {
    /// Records what was asked of each coarser model, with a warning if it failed anywhere.
    pub(super) fn count_coarse(&mut self, tallies: &[Tally]) {
        for (level, tally) in tallies.iter().enumerate() {
            self.coarse_evaluations.push(tally.evaluations);
            self.warnings.extend(tally.warning().map(|text| format!("on level {level}, {text}")));
        }
    }
}

/// What one simple kernel, block or stage did after burn-in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelInfo {
    /// Which part it is.
    pub name: String,
    /// The share of its attempts that were accepted; for HMC and NUTS, the mean acceptance
    /// probability.
    pub acceptance_rate: f64,
    /// The step size of each chain, if it has one.
    pub step_sizes: Vec<f64>,
    /// Trajectories whose energy blew up.
    pub divergences: u64,
}

/// The temperatures of a tempered run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ladder {
    /// The inverse temperatures, rising to 1.
    pub betas: Vec<f64>,
    /// The mean probability of a swap between each pair of neighbours.
    pub swap_rates: Vec<f64>,
    /// How many times a state has gone from the hottest chain to the coldest.
    pub round_trips: u64,
}
