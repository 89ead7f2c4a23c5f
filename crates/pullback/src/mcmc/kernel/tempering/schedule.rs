//! Spaces a ladder of temperatures so that all swaps are equally likely.

use serde::{Deserialize, Serialize};

const FIRST_ROUND: usize = 8;
/// The share of burn-in after which the ladder stays, so that the kernel can settle on it.
const LADDER_SHARE: f64 = 0.6;
/// Rates are kept this far from 0 and 1, so that every gap has a finite, positive barrier.
const MARGIN: f64 = 1e-3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Schedule {
    betas: Vec<f64>,
    /// For each pair, the number of swap probabilities in the present round, and their sum.
    tallies: Vec<[f64; 2]>,
    next_round: usize,
    last_round: usize,
    burn_in: usize,
}

impl Schedule {
    pub fn new(betas: Vec<f64>, is_adaptive: bool, burn_in: usize) -> Self {
        let last_round = if is_adaptive { (LADDER_SHARE * burn_in as f64) as usize } else { 0 };
        let tallies = vec![[0.0; 2]; betas.len() - 1];
        Self { betas, tallies, next_round: FIRST_ROUND, last_round, burn_in }
    }

    pub fn betas(&self) -> &[f64] {
        &self.betas
    }

    pub fn gap(&self, pair: usize) -> f64 {
        self.betas[pair + 1] - self.betas[pair]
    }

    pub fn observe(&mut self, pair: usize, probability: f64) {
        self.tallies[pair][0] += 1.0;
        self.tallies[pair][1] += probability;
    }

    pub fn rates(&self) -> Vec<f64> {
        self.tallies.iter().map(|[count, sum]| sum / count.max(1.0)).collect()
    }

    /// Ends step number `steps` of burn-in, and returns whether the ladder has changed.
    pub fn end_step(&mut self, steps: usize) -> bool {
        let ends_round = steps == self.next_round && steps <= self.last_round;
        if ends_round {
            self.respace();
            let next = steps + FIRST_ROUND.max(steps / 3);
            self.next_round =
                if next + next / 3 > self.last_round { self.last_round } else { next };
        }
        if ends_round || steps == self.burn_in {
            self.tallies.fill([0.0; 2]);
        }
        ends_round
    }

    /// Cuts the running sum of −log(rate) into equal parts. For small gaps this is the barrier of
    /// Syed et al.; it does not saturate, so a ladder that is far off is mended in fewer rounds.
    fn respace(&mut self) {
        let barrier = |rate: f64| -rate.clamp(MARGIN, 1.0 - MARGIN).ln();
        let barriers: Vec<f64> = self.rates().into_iter().map(barrier).collect();
        let part = barriers.iter().sum::<f64>() / barriers.len() as f64;
        let (old, mut pair, mut level) = (self.betas.clone(), 0, 0.0);
        for beta in &mut self.betas[1..old.len() - 1] {
            level += part;
            while level > barriers[pair] && pair + 1 < barriers.len() {
                level -= barriers[pair];
                pair += 1;
            }
            // A concentrated likelihood needs a geometric ladder, which cannot begin at 0.
            let (low, high, share) = (old[pair], old[pair + 1], level / barriers[pair]);
            *beta = if low > 0.0 { low * (high / low).powf(share) } else { high * share * share };
            *beta = beta.max(f64::MIN_POSITIVE);
        }
    }
}
