//! Chains made by repeating independent candidates.

use std::sync::OnceLock;

use rand::RngExt;

use super::{KernelReport, MCMCResult, StoppedBy};
use crate::estimate::{Draws, WeightSummary, WeightTally, resampled_places};
use crate::model::Tally;
use crate::run::{Result, Stream, check_room, numbers_in, zeros};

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
    /// Its averages converge to those of π, with the variance of importance sampling, since no
    /// rejection wastes a candidate.
    pub fn repeated(&self, chains: usize, offset: f64, run: Provenance) -> Result<MCMCResult> {
        let dim = self.xs.len() / self.len().max(1);
        let tally = WeightTally::of(&self.log_weights)?;
        let weights = tally.summary()?;
        let length = (REPEATS * (weights.ess * self.len() as f64).sqrt() / chains as f64).ceil();
        let total = length as usize * chains;
        let diagnostics = Draws::diagnostics_room(chains, length as usize, dim);
        check_room("ess", numbers_in(&[total, dim + 1]) + diagnostics)?;
        let (mut xs, mut potentials) = (zeros("ess", &[total, dim])?, Vec::with_capacity(total));
        let expected = self.log_weights.iter().map(|&w| tally.normalise(w) * total as f64);
        let (places, mut kept) = (resampled_places(expected, offset, total), 0);
        let last = self.log_weights.iter().rposition(|&weight| tally.normalise(weight) > 0.0);
        for (at, (x, places)) in self.xs.chunks_exact(dim).zip(places).enumerate() {
            let end = if Some(at) == last { total } else { places.end };
            kept += usize::from(end > potentials.len());
            for row in potentials.len()..end {
                xs[row * dim..][..dim].copy_from_slice(x);
                potentials.push(self.potentials[at]);
            }
        }
        let acceptance_rate = kept as f64 / self.len() as f64;
        Ok(run.result(xs, potentials, chains, acceptance_rate, weights))
    }

    /// The independence sampler's one chain, from the first candidate of positive weight.
    pub fn metropolised(mut self, stream: &mut Stream, run: Provenance) -> Result<MCMCResult> {
        let (dim, weights) =
            (self.xs.len() / self.len(), WeightTally::of(&self.log_weights)?.summary()?);
        let first = self.log_weights.iter().position(|weight| weight.is_finite()).unwrap_or(0);
        let (mut present, mut accepted) = (first, 0);
        for at in first + 1..self.len() {
            if stream.random::<f64>() < (self.log_weights[at] - self.log_weights[present]).exp() {
                (present, accepted) = (at, accepted + 1);
            } else {
                self.xs.copy_within(present * dim..(present + 1) * dim, at * dim);
                self.potentials[at] = self.potentials[present];
            }
        }
        let acceptance_rate = accepted as f64 / (self.len() - first - 1).max(1) as f64;
        self.xs.drain(..first * dim);
        self.potentials.drain(..first);
        Ok(run.result(self.xs, self.potentials, 1, acceptance_rate, weights))
    }
}

impl Provenance<'_> {
    fn result(
        self,
        xs: Vec<f64>,
        potentials: Vec<f64>,
        chains: usize,
        acceptance_rate: f64,
        weights: WeightSummary,
    ) -> MCMCResult {
        let dim = xs.len() / potentials.len();
        MCMCResult {
            least_ess: crate::estimate::MIN_ESS,
            draws: Draws::from_run(xs, chains, dim, self.names),
            potentials,
            qois: None,
            report: KernelReport::default(),
            stopped_by: self.stopped_by,
            acceptance_rate,
            unmoved_chains: usize::from(acceptance_rate == 0.0),
            tally: self.tally,
            seed: self.seed,
            weights: Some(weights),
            map_warnings: Vec::new(),
            diagnostics: OnceLock::new(),
            qoi_diagnostics: OnceLock::new(),
        }
    }
}
