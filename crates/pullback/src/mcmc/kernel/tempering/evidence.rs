//! The stepping-stone estimate Z = ∏ᵢ Eᵢ[L^(βᵢ₊₁ − βᵢ)], with its error from batch means.

use serde::{Deserialize, Serialize};

use crate::math::sums::log_add;

/// At this many batches, neighbours are merged.
const MAX_BATCHES: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SteppingStones {
    /// For each batch, the logarithm of each stone's sum. The last batch is unfinished.
    batches: Vec<Vec<f64>>,
    batch_len: usize,
    steps: usize,
    chains: usize,
}

impl SteppingStones {
    pub fn new(stones: usize, chains: usize) -> Self {
        Self { batches: vec![vec![f64::NEG_INFINITY; stones]], batch_len: 1, steps: 0, chains }
    }

    pub fn add(&mut self, stone: usize, log_term: f64) {
        let sum = &mut self.batches[self.steps / self.batch_len][stone];
        *sum = log_add(*sum, log_term);
    }

    pub fn end_step(&mut self) {
        self.steps += 1;
        if self.steps == MAX_BATCHES * self.batch_len {
            self.batches = self.batches.chunks(2).map(merged).collect();
            self.batch_len *= 2;
        }
        if self.steps.is_multiple_of(self.batch_len) {
            self.batches.push(vec![f64::NEG_INFINITY; self.batches[0].len()]);
        }
    }

    /// log Z and its standard error, which allows for correlation between the stones.
    pub fn estimate(&self) -> Option<(f64, f64)> {
        let (totals, steps) = (merged(&self.batches), self.steps as f64);
        let log_count = (steps * self.chains as f64).ln();
        let log_evidence: f64 = totals.iter().map(|total| total - log_count).sum();
        let squares = self.batches.iter().enumerate().map(|(at, batch)| {
            let share = self.batch_len.min(self.steps - at * self.batch_len) as f64 / steps;
            let excess = |(sum, total): (&f64, &f64)| (sum - total).exp() - share;
            batch.iter().zip(&totals).map(excess).sum::<f64>().powi(2)
        });
        let batches = self.steps.div_ceil(self.batch_len) as f64;
        let variance = squares.sum::<f64>() * batches / (batches - 1.0);
        (log_evidence.is_finite() && batches > 1.0).then(|| (log_evidence, variance.sqrt()))
    }
}

fn merged(batches: &[Vec<f64>]) -> Vec<f64> {
    let total = |stone| batches.iter().map(|batch| batch[stone]).fold(f64::NEG_INFINITY, log_add);
    (0..batches[0].len()).map(total).collect()
}
