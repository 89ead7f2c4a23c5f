//! Importance sampling from a map.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Points;
use super::points::Source;
use crate::estimate::{
    Dependence, Draws, SampleEstimator, Samples, Summary, WeightSummary, WeightTally, weight_doubts,
};
use crate::map::Map;
use crate::mcmc::{Stopped, probe_tails};
use crate::model::{Model, OnError, SamplingProblem, States, Tally, Target};
use crate::run::{Monitor, Result, check_room, numbers_in, seed_or_fresh, zeros};

/// The settings of [`run_importance_sampling`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ImportanceOptions {
    /// Random points, the default, or Sobol points.
    pub points: Points,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
    /// What to do when the potential returns an error.
    pub on_error: OnError,
}

/// Weights `n` draws from `map` by w = exp(−`potential`) / p, for the map's density p.
///
/// The mean weight estimates the evidence without bias; other estimates are self-normalised. It is
/// an error if every weight is zero. The tails are probed as in [`run_irt_pcn`](super::run_irt_pcn).
pub fn run_importance_sampling(
    potential: &dyn Model,
    map: &dyn Map,
    n: usize,
    options: &ImportanceOptions,
    monitor: &dyn Monitor,
) -> Result<ImportanceResult, Stopped<ImportanceResult>> {
    let (dim, seed) = (map.dim(), seed_or_fresh(options.seed));
    let mut source = Source::new(options.points, n, dim, seed)?;
    let n = source.len;
    let problem = SamplingProblem::from_potential(potential, dim)?.pullback(map)?;
    let mut target = Target::new(&problem, options.on_error, monitor);
    check_room("n", numbers_in(&[n, dim + 3]) + source.batch_room())?;
    let (mut points, mut potentials) = (zeros("n", &[n, dim])?, zeros("n", &[n])?);
    let (mut log_weights, mut weights) = (zeros("n", &[n])?, zeros("n", &[n])?);
    let mut weight_tally = WeightTally::new(n);

    let (mut states, mut done) = (States::new(dim), 0);
    let outcome = source.for_each_batch(monitor, |first, batch| {
        states.reset(batch.len() / dim)?.copy_from_slice(batch);
        target.evaluate(&mut states)?;
        points[first * dim..][..batch.len()].copy_from_slice(states.points());
        for densities in states.densities() {
            potentials[done] = densities.potential;
            log_weights[done] = densities.log_likelihood;
            weight_tally.add(densities.log_likelihood);
            done += 1;
        }
        Ok(())
    });

    let (mut tally, mut map_warnings) = (target.tally().clone(), map.warnings().to_vec());
    let outcome = outcome.and_then(|()| {
        let probe = probe_tails(&problem, (n, weight_tally.summary()?.ess), seed, monitor)?;
        tally.evaluations += probe.evaluations;
        map_warnings.extend(probe.doubt);
        Ok(())
    });

    let result = weight_tally.summary().map(|mut weight_summary| {
        points.truncate(done * dim);
        for values in [&mut potentials, &mut log_weights, &mut weights] {
            values.truncate(done);
        }
        for (weight, &log_weight) in weights.iter_mut().zip(&log_weights) {
            *weight = weight_tally.normalise(log_weight);
        }
        let (chains, dependence) = source.layout(done);
        if dependence == Dependence::Replicates {
            // The weights, scaled to a mean of 1, are the values whose mean is the evidence.
            let scaled = weights.iter().map(|weight| weight * done as f64).collect();
            let draws = Draws::from_run(scaled, chains, 1, None);
            let error = Samples { draws, weights: None, dependence }.standard_error()[0];
            weight_summary.log_evidence_error = error;
        }
        ImportanceResult {
            dependence,
            draws: Draws::from_run(points, chains, dim, map.names()),
            potentials,
            log_weights,
            weights,
            weight_summary,
            tally,
            seed,
            map_warnings,
        }
    });
    Stopped::unless_ok(outcome, result)
}

/// Draws from a map with their weights. Weighted estimates come from [`SampleEstimator`].
#[derive(Clone, Serialize, Deserialize)]
pub struct ImportanceResult {
    draws: Draws,
    dependence: Dependence,
    potentials: Vec<f64>,
    log_weights: Vec<f64>,
    weights: Vec<f64>,
    weight_summary: WeightSummary,
    tally: Tally,
    seed: u64,
    map_warnings: Vec<String>,
}

impl ImportanceResult {
    /// The draws, one point after another. Without their weights they follow the map.
    pub fn xs(&self) -> &[f64] {
        self.draws.values()
    }

    /// The potential at each draw.
    pub fn potentials(&self) -> &[f64] {
        &self.potentials
    }

    /// log w for each draw, not normalised.
    pub fn log_weights(&self) -> &[f64] {
        &self.log_weights
    }

    /// The coordinates' names.
    pub fn names(&self) -> &[String] {
        self.draws.names()
    }

    /// The logarithm of the mean weight, which estimates log ∫ exp(−potential).
    pub fn log_evidence(&self) -> f64 {
        self.weight_summary.log_evidence
    }

    /// The standard error of [`log_evidence`](Self::log_evidence).
    pub fn log_evidence_error(&self) -> f64 {
        self.weight_summary.log_evidence_error
    }

    /// The effective sample size (Σ w)² / Σ w².
    pub fn ess(&self) -> f64 {
        self.weight_summary.ess
    }

    /// The tail shape of the weights; see [`WeightSummary::pareto_k`].
    pub fn pareto_k(&self) -> f64 {
        self.weight_summary.pareto_k
    }

    /// Every point given to the model.
    pub fn evaluations(&self) -> u64 {
        self.tally.evaluations
    }

    /// The seed that repeats the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Whether the effective sample size is at least 400, the weights have no heavy tail, and the
    /// map has no warnings.
    pub fn converged(&self) -> bool {
        self.doubts().is_empty()
    }

    /// Failed evaluations, then each reason why the run has not converged.
    pub fn warnings(&self) -> Vec<String> {
        self.tally.warning().into_iter().chain(self.doubts()).collect()
    }

    /// A table of weighted estimates, with the warnings under it.
    pub fn summary(&self) -> Summary {
        Summary::of(self).with_warnings(self.warnings())
    }

    fn doubts(&self) -> Vec<String> {
        [self.map_warnings.clone(), weight_doubts(&self.weight_summary)].concat()
    }
}

impl SampleEstimator for ImportanceResult {
    fn draws(&self) -> &Draws {
        &self.draws
    }

    fn weights(&self) -> Option<&[f64]> {
        Some(&self.weights)
    }

    fn dependence(&self) -> Dependence {
        self.dependence
    }

    fn summary(&self) -> Summary {
        self.summary()
    }
}

impl fmt::Debug for ImportanceResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ImportanceResult(draws={}, dim={}, ess={:.0}, log_evidence={:.4} ± {:.4}, seed={})",
            self.draws.len(),
            self.draws.dim(),
            self.ess(),
            self.log_evidence(),
            self.log_evidence_error(),
            self.seed
        )
    }
}
