//! A frozen map, and the independent candidates drawn through it.

use crate::dirt::{Extra, MixtureMap, Target};
use crate::estimate::{WeightSummary, WeightTally};
use crate::mcmc::Candidates;
use crate::run::{Result, Stream, reserve};

pub struct Attempt {
    pub map: MixtureMap,
    pub candidates: Candidates,
    /// What a refit or local moves would need of them.
    pub references: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
}

impl Attempt {
    pub fn new(map: MixtureMap) -> Self {
        Self {
            map,
            candidates: Candidates::default(),
            references: Vec::new(),
            log_likelihoods: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    /// An error if none is positive.
    pub fn weights(&self) -> Result<WeightSummary> {
        WeightTally::of(&self.candidates.log_weights)?.summary()
    }

    pub fn add_batch(
        &mut self,
        count: usize,
        target: &mut Target,
        stream: &mut Stream,
    ) -> Result<()> {
        let (references, us, log_ratios) = self.map.draw_beneath_prior(count, stream)?;
        let found = target.evaluate_with(&us, Extra::Nothing)?;
        let log_weight = |at: usize| match found.log_likelihoods[at] - log_ratios[at] {
            log_weight if log_weight.is_finite() => log_weight,
            _ => f64::NEG_INFINITY,
        };
        let potential = |at: usize| found.prior_potentials[at] - found.log_likelihoods[at];
        let (log_weights, potentials): (Vec<f64>, Vec<f64>) =
            (0..count).map(|at| (log_weight(at), potential(at))).unzip();
        // All or none of the lists must grow.
        let mut lists = [
            (&mut self.candidates.xs, &found.xs),
            (&mut self.candidates.log_weights, &log_weights),
            (&mut self.candidates.potentials, &potentials),
            (&mut self.log_likelihoods, &found.log_likelihoods),
            (&mut self.references, &references),
        ];
        lists.iter_mut().try_for_each(|(list, more)| reserve("ess", list, more.len()))?;
        lists.into_iter().for_each(|(list, more)| list.extend_from_slice(more));
        Ok(())
    }

    /// The candidates that an effective draw would take if a refit removed the few largest weights.
    pub fn mended_cost(&self) -> f64 {
        let mut log_weights = self.candidates.log_weights.clone();
        log_weights.retain(|weight| weight.is_finite());
        let outliers = (self.len() / 200).max(3).min(log_weights.len() - 1);
        let (_, &mut cap, _) = log_weights.select_nth_unstable_by(outliers, |a, b| b.total_cmp(a));
        let weights = log_weights.iter().map(|weight| (weight - cap).min(0.0).exp());
        let (sum, squares) = weights.fold((0.0, 0.0), |(a, b), w| (a + w, b + w * w));
        // Rounding the repeats, and the noise in the least of many estimates, cost a tenth.
        1.1 * self.len() as f64 * squares / (sum * sum)
    }
}
