//! Chains made by repeating independent candidates.

use std::sync::OnceLock;

use super::{KernelReport, MCMCResult, StoppedBy};
use crate::estimate::{Draws, WeightTally};
use crate::model::Tally;
use crate::run::{Result, zeros};

/// Candidates of equal weight are repeated this often. Rounding then costs 2% of the effective size.
const REPEATS: f64 = 3.0;

/// Independent draws from a proposal q, for a target π.
#[derive(Debug, Clone, Default)]
pub(crate) struct Candidates {
    pub xs: Vec<f64>,
    /// −log π(x).
    pub potentials: Vec<f64>,
    /// log π(x)/q(x).
    pub log_weights: Vec<f64>,
}

/// What a result records besides its draws.
pub(crate) struct Provenance<'a> {
    pub names: Option<&'a [String]>,
    pub tally: Tally,
    pub seed: u64,
    pub stopped_by: StoppedBy,
}

impl Candidates {
    pub fn len(&self) -> usize {
        self.log_weights.len()
    }

    /// The importance Markov chain of Andral, Douc, Marival and Robert (2024), "The importance
    /// Markov chain", cut into `chains` pieces: candidate i is repeated κ wᵢ times, rounded up or
    /// down so that this is the mean. `offset` is uniform on [0, 1).
    ///
    /// Like the independence sampler it leaves π invariant, but it has the variance of importance
    /// sampling, since a rejection wastes nothing.
    pub fn repeated(&self, chains: usize, offset: f64, run: Provenance) -> Result<MCMCResult> {
        let dim = self.xs.len() / self.len().max(1);
        let tally = WeightTally::of(&self.log_weights)?;
        let weights = tally.summary()?;
        let length = (REPEATS * (weights.ess * self.len() as f64).sqrt() / chains as f64).ceil();
        let total = length as usize * chains;
        let (mut xs, mut potentials) = (zeros("ess", &[total, dim])?, Vec::with_capacity(total));
        let (mut reach, mut kept) = (offset, 0);
        let last = self.log_weights.iter().rposition(|&weight| tally.normalise(weight) > 0.0);
        for (at, x) in self.xs.chunks_exact(dim).enumerate() {
            reach += tally.normalise(self.log_weights[at]) * total as f64;
            let end = if Some(at) == last { total } else { total.min(reach as usize) };
            kept += usize::from(end > potentials.len());
            for row in potentials.len()..end {
                xs[row * dim..][..dim].copy_from_slice(x);
                potentials.push(self.potentials[at]);
            }
        }
        Ok(MCMCResult {
            least_ess: crate::estimate::MIN_ESS,
            draws: Draws::from_run(xs, chains, dim, run.names),
            potentials,
            qois: None,
            report: KernelReport::default(),
            stopped_by: run.stopped_by,
            acceptance_rate: kept as f64 / self.len() as f64,
            unmoved_chains: 0,
            tally: run.tally,
            seed: run.seed,
            weights: Some(weights),
            map_warnings: Vec::new(),
            diagnostics: OnceLock::new(),
        })
    }
}
