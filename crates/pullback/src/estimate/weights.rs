//! Importance weights, kept as logarithms: the evidence, the effective size and the tail.

use serde::{Deserialize, Serialize};

use crate::math::column::vectorised;
use crate::run::{Error, Result};

/// If the largest log weights lie this close together, they differ by rounding alone.
const FLAT_TAIL: f64 = 1e-6;
/// A generalised Pareto law is not fitted to fewer points.
const MIN_TAIL_LEN: usize = 5;

/// What the weights w = π / p of independent draws from p say.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WeightSummary {
    /// The logarithm of the mean weight, which estimates log ∫ π.
    pub log_evidence: f64,
    /// The standard error of `log_evidence`.
    pub log_evidence_error: f64,
    /// (Σ w)² / Σ w².
    pub ess: f64,
    /// The shape of the weights' upper tail; above 0.7, averages settle too slowly to be trusted.
    ///
    /// It is −∞ if the largest weights are equal and +∞ if too few stand out to fit a tail.
    pub pareto_k: f64,
    /// The largest weight over the mean weight.
    pub largest_over_mean: f64,
}

/// Takes log weights one at a time and keeps only their sums and about 6 √N of the largest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WeightTally {
    count: usize,
    /// The sums are of w / exp(`largest`) and of its square.
    largest: f64,
    sum: f64,
    sum_of_squares: f64,
    /// Holds the `keep` largest log weights, among others; none is below `floor`.
    top: Vec<f64>,
    keep: usize,
    floor: f64,
}

impl WeightTally {
    /// An empty tally with room for the tail of `planned` weights.
    pub fn new(planned: usize) -> Self {
        Self {
            count: 0,
            largest: f64::MIN,
            sum: 0.0,
            sum_of_squares: 0.0,
            top: Vec::new(),
            keep: tail_len(planned) + 1,
            floor: f64::MIN,
        }
    }

    /// The tally of all of `log_weights`. Each must be finite or −∞, and one at least finite.
    pub fn of(log_weights: &[f64]) -> Result<Self> {
        largest_log_weight(log_weights)?;
        let mut tally = Self::new(log_weights.len());
        log_weights.iter().for_each(|&log_weight| tally.add(log_weight));
        Ok(tally)
    }

    /// Adds a log weight, which is finite or −∞.
    #[inline]
    pub fn add(&mut self, log_weight: f64) {
        if log_weight > self.largest {
            let shrink = (self.largest - log_weight).exp();
            self.sum *= shrink;
            self.sum_of_squares *= shrink * shrink;
            self.largest = log_weight;
        }
        let weight = (log_weight - self.largest).exp();
        self.count += 1;
        self.sum += weight;
        self.sum_of_squares += weight * weight;
        if log_weight > self.floor {
            self.top.push(log_weight);
            if self.top.len() == 2 * self.keep {
                self.floor = *self.top.select_nth_unstable_by(self.keep - 1, descending).1;
                self.top.truncate(self.keep);
            }
        }
    }

    /// The share of the total that a weight has.
    pub fn normalise(&self, log_weight: f64) -> f64 {
        (log_weight - self.largest).exp() / self.sum
    }

    /// The summary, or an error if no weight is positive.
    pub fn summary(&self) -> Result<WeightSummary> {
        if self.sum == 0.0 {
            return Err(Error::Failed(format!(
                "the target has zero density at all {} draws from the map",
                self.count
            )));
        }
        let (count, ess) = (self.count as f64, self.sum * self.sum / self.sum_of_squares);
        let relative_variance = (count / ess - 1.0).max(0.0) / (count - 1.0);
        Ok(WeightSummary {
            log_evidence: self.largest + (self.sum / count).ln(),
            log_evidence_error: if count > 1.0 { relative_variance.sqrt() } else { f64::INFINITY },
            ess,
            pareto_k: self.pareto_k(),
            largest_over_mean: count / self.sum,
        })
    }

    /// As in Vehtari, Simpson, Gelman, Yao and Gabry (2024), *Pareto smoothed importance sampling*.
    fn pareto_k(&self) -> f64 {
        let mut top = self.top.clone();
        top.sort_unstable_by(descending);
        let len = tail_len(self.count).min(self.keep - 1);
        let log_cutoff = top.get(len).map_or(f64::NEG_INFINITY, |cutoff| cutoff - self.largest);
        if log_cutoff > -FLAT_TAIL {
            return f64::NEG_INFINITY;
        }
        let cutoff = log_cutoff.exp().max(f64::MIN_POSITIVE);
        let excesses = top.iter().take(len).rev().map(|top| (top - self.largest).exp() - cutoff);
        let excesses: Vec<f64> = excesses.filter(|&excess| excess > 0.0).collect();
        if excesses.len() < MIN_TAIL_LEN { f64::INFINITY } else { pareto_shape(&excesses) }
    }
}

/// The largest of log weights that are each finite or −∞, and not all −∞.
pub(super) fn largest_log_weight(log_weights: &[f64]) -> Result<f64> {
    // With no early exit, and a maximum for each lane, the usual case vectorises.
    let (mut lanes, is_bad) =
        ([f64::NEG_INFINITY; 8], |log: f64| log.is_nan() | (log == f64::INFINITY));
    let has_bad = vectorised(
        #[inline(always)]
        || {
            let (body, rest) = log_weights.as_chunks::<8>();
            for logs in body {
                lanes = std::array::from_fn(|at| lanes[at].max(logs[at]));
            }
            lanes[0] = rest.iter().copied().fold(lanes[0], f64::max);
            log_weights.iter().fold(false, |any, &log| any | is_bad(log))
        },
    );
    if has_bad && let Some(bad) = log_weights.iter().find(|&&log| is_bad(log)) {
        let reason = format!("must be finite or -inf, but holds {bad}");
        return Err(Error::invalid("log_weights", reason));
    }
    let largest = lanes.into_iter().fold(f64::NEG_INFINITY, f64::max);
    if largest == f64::NEG_INFINITY {
        return Err(Error::invalid("log_weights", "must give some draw a positive weight"));
    }
    Ok(largest)
}

fn descending(a: &f64, b: &f64) -> std::cmp::Ordering {
    b.total_cmp(a)
}

fn tail_len(count: usize) -> usize {
    (count as f64 / 5.0).min(3.0 * (count as f64).sqrt()).ceil() as usize
}

/// The shape of a generalised Pareto law for positive values in increasing order.
///
/// Zhang and Stephens (2009) average θ = −k / σ over a grid, weighted by its profile likelihood.
/// The result is then drawn towards 1/2 with the weight of ten observations.
fn pareto_shape(sorted: &[f64]) -> f64 {
    let n = sorted.len() as f64;
    let shape = |theta: f64| sorted.iter().map(|x| (-theta * x).ln_1p()).sum::<f64>() / n;
    let (quartile, largest) = (sorted[(sorted.len() + 2) / 4 - 1], sorted[sorted.len() - 1]);
    let nodes = 30 + sorted.len().isqrt();
    let profile: Vec<(f64, f64)> = (0..nodes)
        .map(|node| {
            let offset = 1.0 - (nodes as f64 / (node as f64 + 0.5)).sqrt();
            let theta = 1.0 / largest + offset / (3.0 * quartile);
            let k = shape(theta);
            (theta, n * ((-theta / k).ln() - k - 1.0))
        })
        .filter(|(_, log_likelihood)| log_likelihood.is_finite())
        .collect();
    let best = profile.iter().fold(f64::MIN, |best, node| best.max(node.1));
    let total: f64 = profile.iter().map(|node| (node.1 - best).exp()).sum();
    let theta = profile.iter().map(|node| node.0 * ((node.1 - best).exp() / total)).sum();
    (n * shape(theta) + 5.0) / (n + 10.0)
}
