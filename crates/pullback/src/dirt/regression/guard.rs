//! Turns a fit into the proposal to sample by.

use super::{Archive, Blend};
use crate::run::Result;

/// The share of the weight that is dealt out equally among the components.
const EVENNESS: f64 = 0.02;
/// The prior's least share. It bounds the weights of a bounded likelihood.
const PRIOR_SHARE: f64 = 0.005;
/// The tails whose effective sample size counts.
const TAIL: f64 = 0.05;

impl Blend {
    /// The wider copies, each with its least share.
    fn guards(&self, caution: f64) -> [(f64, f64); 3] {
        let share = (1.5 * self.error).clamp(0.03, 0.12);
        [(0.0, 0.4), (share, 1.2), (0.01, 4.0)].map(|(share, widening)| (caution * share, widening))
    }

    /// The proposal with the least guards on its tails.
    pub fn guarded(&self) -> Self {
        self.proposal(&self.guards(1.0), PRIOR_SHARE, EVENNESS)
    }

    /// The proposal q whose guards minimise ∫ f π²/q on the archive, where f is the mean of 1 and
    /// the factor by which a point adds to the variances of the tail probabilities.
    /// `caution`, from 1 to 3, multiplies their least shares.
    ///
    /// That is convex in the shares, which take multiplicative steps as in He and Owen (2014),
    /// "Optimal mixture weights in multiple importance sampling".
    pub fn best_guarded(&self, archive: &Archive, caution: f64) -> Result<Self> {
        // A fit that has not been tried has no draws in the archive to judge it by.
        if self.components.is_empty() || self.error == 1.0 {
            return Ok(self.guarded());
        }
        let mut guards = self.guards(caution);
        let mut parts = vec![self.proposal(&[], 0.0, EVENNESS)];
        parts.extend(guards.map(|(_, widening)| self.proposal(&[(1.0, widening)], 0.0, EVENNESS)));
        parts.push(Blend::prior(self.dim));
        let floors = [0.0, guards[0].0, guards[1].0, guards[2].0, PRIOR_SHARE];
        let free = 1.0 - floors.iter().sum::<f64>();

        // The densities over the target's, at the points that carry any of its mass.
        let targets = archive.log_targets(1.0);
        let goal = archive.shares(&targets);
        let cap = (archive.len() as f64).sqrt().recip();
        let stakes: Vec<f64> = (goal.values.iter().zip(tailness(archive, &goal.values)))
            .map(|(p, f)| p.min(cap) * f)
            .collect();
        let mut ratios = vec![[0.0; 5]; archive.len()];
        for (k, part) in parts.iter().enumerate() {
            for (at, log_density) in part.log_densities(&archive.us)?.into_iter().enumerate() {
                ratios[at][k] = (log_density - targets[at] + goal.log_mass).clamp(-7.0, 30.0).exp();
            }
        }
        let mut extras = [0.6, 0.2, 0.1, 0.05, 0.05];
        let share = |extras: &[f64; 5], k: usize| floors[k] + free * extras[k];
        for _ in 0..100 {
            let mut pulls = [0.0; 5];
            for (ratios, stake) in ratios.iter().zip(&stakes).filter(|(_, stake)| **stake > 0.0) {
                let sum: f64 = (0..5).map(|k| share(&extras, k) * ratios[k]).sum();
                (0..5).for_each(|k| pulls[k] += stake * ratios[k] / (sum * sum));
            }
            let total: f64 = (0..5).map(|k| extras[k] * pulls[k]).sum();
            if !total.is_normal() {
                return Ok(self.guarded());
            }
            (0..5).for_each(|k| extras[k] *= pulls[k] / total);
        }
        guards
            .iter_mut()
            .zip(1..)
            .for_each(|(guard, k)| guard.0 = share(&extras, k) / (1.0 - share(&extras, 4)));
        Ok(self.proposal(&guards, share(&extras, 4), EVENNESS))
    }
}

/// f at each point.
fn tailness(archive: &Archive, shares: &[f64]) -> Vec<f64> {
    let dim = archive.us.len() / archive.len();
    let mut factors = vec![0.5 + 0.5 * TAIL / (1.0 - TAIL); shares.len()];
    let mut order: Vec<usize> = (0..shares.len()).filter(|&i| shares[i] > 0.0).collect();
    for j in 0..dim {
        order.sort_unstable_by(|a, b| archive.us[a * dim + j].total_cmp(&archive.us[b * dim + j]));
        let mut below = 0.0;
        for &i in &order {
            if (below + 0.5 * shares[i] - 0.5_f64).abs() > 0.5 - TAIL {
                factors[i] += 0.25 * (1.0 - TAIL) / (TAIL * dim as f64);
            }
            below += shares[i];
        }
    }
    factors
}
