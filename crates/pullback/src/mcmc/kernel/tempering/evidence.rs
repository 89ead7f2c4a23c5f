//! The stepping-stone estimate Z = ∏ᵢ Eᵢ[L^(βᵢ₊₁ − βᵢ)], with its error from batch means.

use serde::{Deserialize, Serialize};

use crate::math::sums::log_add;

/// At this many batches in each chain, neighbours are merged. They must be few, since a batch that
/// is shorter than several round trips understates the error.
const MAX_BATCHES: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SteppingStones {
    /// For each batch, the logarithm of each chain's sum for each stone. The last is unfinished.
    batches: Vec<Vec<f64>>,
    batch_len: usize,
    steps: usize,
    stones: usize,
}

impl SteppingStones {
    pub fn new(stones: usize, chains: usize) -> Self {
        let batches = vec![vec![f64::NEG_INFINITY; chains * stones]];
        Self { batches, batch_len: 1, steps: 0, stones }
    }

    pub fn add(&mut self, chain: usize, stone: usize, log_term: f64) {
        let sum = &mut self.batches[self.steps / self.batch_len][chain * self.stones + stone];
        *sum = log_add(*sum, log_term);
    }

    pub fn end_step(&mut self) {
        let width = self.batches[0].len();
        self.steps += 1;
        if self.steps == MAX_BATCHES * self.batch_len {
            self.batches = self.batches.chunks(2).map(|pair| merged(pair, width)).collect();
            self.batch_len *= 2;
        }
        if self.steps.is_multiple_of(self.batch_len) {
            self.batches.push(vec![f64::NEG_INFINITY; width]);
        }
    }

    /// log Z and its standard error, which allows for correlation between the stones.
    pub fn estimate(&self) -> Option<(f64, f64)> {
        let (totals, chains) =
            (merged(&self.batches, self.stones), self.batches[0].len() / self.stones);
        let count = self.steps as f64 * chains as f64;
        let log_evidence: f64 = totals.iter().map(|total| total - count.ln()).sum();
        let mut squares = 0.0;
        for (at, batch) in self.batches.iter().enumerate() {
            let share = self.batch_len.min(self.steps - at * self.batch_len) as f64 / count;
            let excess = |(sum, total): (&f64, &f64)| (sum - total).exp() - share;
            for sums in batch.chunks_exact(self.stones) {
                squares += sums.iter().zip(&totals).map(excess).sum::<f64>().powi(2);
            }
        }
        let batches = (self.steps.div_ceil(self.batch_len) * chains) as f64;
        let variance = squares * batches / (batches - 1.0);
        (log_evidence.is_finite() && batches > 1.0).then(|| (log_evidence, variance.sqrt()))
    }
}

/// The logarithms of the sums over all rows of `width` numbers.
fn merged(batches: &[Vec<f64>], width: usize) -> Vec<f64> {
    let mut totals = vec![f64::NEG_INFINITY; width];
    for row in batches.iter().flat_map(|batch| batch.chunks_exact(width)) {
        totals.iter_mut().zip(row).for_each(|(total, &sum)| *total = log_add(*total, sum));
    }
    totals
}
