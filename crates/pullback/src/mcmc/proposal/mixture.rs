//! A random choice among proposals.

use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;

use super::{Features, Feedback, Proposal};
use crate::math::normal;
use crate::model::{Problem, Site};
use crate::run::{Error, Result, Stream, check};

/// Each step uses one of several proposals, chosen at random (Tierney 1994).
///
/// The acceptance ratio is that of the chosen proposal alone. So no density has to be normalised,
/// and each proposal tunes itself on its own steps.
#[derive(Debug, Clone)]
pub struct MixtureProposal {
    components: Vec<Arc<dyn Proposal>>,
    /// The running sums of the weights.
    thresholds: Vec<f64>,
    /// For each component, whether the mixture's density refers to N(0, I) and its own does not.
    changes_measure: Vec<bool>,
}

// The tuning numbers are the chosen index, the bounds of each component's numbers, and then those.
const CHOSEN: usize = 0;
const BOUNDS: usize = 1;

impl MixtureProposal {
    /// The mixture with the given weights, which need not sum to 1; by default they are equal.
    pub fn new(components: Vec<Arc<dyn Proposal>>, weights: Option<&[f64]>) -> Result<Self> {
        let count = components.len();
        if count == 0 {
            return Err(Error::invalid("proposals", "must not be empty"));
        }
        let mut thresholds = weights.map_or_else(|| vec![1.0; count], <[f64]>::to_vec);
        check::len("weights", &thresholds, count)?;
        let mut sum = 0.0;
        for weight in &mut thresholds {
            sum = check::positive("weights", sum + check::positive("weights", *weight)?)?;
            *weight = sum;
        }
        let any = components.iter().any(|part| part.uses_reference());
        let changes_measure = components.iter().map(|part| any && !part.uses_reference()).collect();
        Ok(Self { components, thresholds, changes_measure })
    }

    /// The chosen component, and where its tuning numbers are.
    fn chosen(&self, tuning: &[f64]) -> (&dyn Proposal, Range<usize>) {
        let index = tuning[CHOSEN] as usize;
        let own = tuning[BOUNDS + index] as usize..tuning[BOUNDS + index + 1] as usize;
        (&*self.components[index], own)
    }

    /// What to take from the chosen component's log density at `point` to make it the mixture's.
    fn log_measure(&self, tuning: &[f64], point: &[f64]) -> f64 {
        if self.changes_measure[tuning[CHOSEN] as usize] { normal::log_density(point) } else { 0.0 }
    }
}

impl Proposal for MixtureProposal {
    fn prepare(&self, tuning: &mut [f64], from: Site, stream: &mut Stream) -> Result<()> {
        let last = self.thresholds.len() - 1;
        let level = stream.random::<f64>() * self.thresholds[last];
        tuning[CHOSEN] = self.thresholds[..last].partition_point(|&sum| sum <= level) as f64;
        let (component, own) = self.chosen(tuning);
        component.prepare(&mut tuning[own], from, stream)
    }

    fn propose_at(
        &self,
        tuning: &[f64],
        from: Site,
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        let (component, own) = self.chosen(tuning);
        component.propose_at(&tuning[own], from, candidate, stream)
    }

    fn log_density_at(&self, tuning: &[f64], from: Site, to: &[f64]) -> Result<f64> {
        let (component, own) = self.chosen(tuning);
        Ok(component.log_density_at(&tuning[own], from, to)? - self.log_measure(tuning, to))
    }

    fn log_correction(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        let (component, own) = self.chosen(tuning);
        let [before, after] = [from, to].map(|site| self.log_measure(tuning, site.position()));
        Ok(component.log_correction(&tuning[own], from, to)? + (after - before))
    }

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        self.components.iter().try_for_each(|part| part.check(problem, dim))
    }

    fn uses_reference(&self) -> bool {
        self.components.iter().any(|part| part.uses_reference())
    }

    fn has_gaussian_noise(&self) -> bool {
        self.components.iter().all(|part| part.has_gaussian_noise() || part.ignores_state())
    }

    fn features(&self) -> Features {
        let parts = || self.components.iter().map(|part| part.features());
        Features {
            uses_gradient: parts().any(|part| part.uses_gradient),
            has_density: parts().all(|part| part.has_density),
            is_random_walk: parts().all(|part| part.is_random_walk),
            pools_chains: parts().any(|part| part.pools_chains),
            keeps_adapting: parts().any(|part| part.keeps_adapting),
        }
    }

    fn initial_tuning(&self, dim: usize) -> Vec<f64> {
        let mut tuning = vec![0.0; BOUNDS + self.components.len() + 1];
        tuning[BOUNDS] = tuning.len() as f64;
        for (index, component) in self.components.iter().enumerate() {
            tuning.extend(component.initial_tuning(dim));
            tuning[BOUNDS + index + 1] = tuning.len() as f64;
        }
        tuning
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        self.components.iter().any(|part| part.needs_tuning(dim))
    }

    fn adapt(&self, tuning: &mut [f64], position: &[f64], feedback: Feedback) {
        let (component, own) = self.chosen(tuning);
        component.adapt(&mut tuning[own], position, feedback);
    }

    fn keep_adapting(&self, tuning: &mut [f64], position: &[f64]) {
        let (component, own) = self.chosen(tuning);
        component.keep_adapting(&mut tuning[own], position);
    }
}
