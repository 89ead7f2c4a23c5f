//! When a run may be called converged, and what to tell the user when it may not.

use super::autocorrelation::largest_ess;
use super::{Diagnostics, Draws, WeightSummary, WeightTally, diagnose};
use crate::run::Result;

/// The effective sample size below which a run has not converged.
pub const MIN_ESS: f64 = 400.0;
const MAX_PARETO_K: f64 = 0.7;
/// A tail whose largest weight is at most this many mean weights does no harm, whatever its shape.
const HARMLESS_WEIGHT: f64 = 10.0;
/// Outputs that get a warning of their own.
const MAX_LISTED: usize = 3;

/// The R-hat that no coordinate may reach: 1.01 for one coordinate, and 1.02 for a thousand.
///
/// The largest of many healthy values is larger by chance. For four chains with an effective size
/// of 1000, this limit keeps the rate of false alarms about the same in any dimension.
pub fn rhat_limit(dim: usize) -> f64 {
    1.01 + 0.01 * (dim as f64).log10() / 3.0
}

/// Why chains with these diagnostics have not converged; empty if they have. `least_ess` is
/// [`MIN_ESS`], unless the user asked for less.
pub fn chain_doubts(diagnostics: &[Diagnostics], names: &[String], least_ess: f64) -> Vec<String> {
    let named = || diagnostics.iter().zip(names);
    if let Some((_, name)) = named().find(|(column, _)| column.ess() == 0.0) {
        return vec![format!(
            "a chain is constant in {name} or too short to judge: run longer, or take smaller steps"
        )];
    }
    let mut doubts = Vec::new();
    let limit = rhat_limit(diagnostics.len());
    if let Some((worst, name)) = named().max_by(|a, b| a.0.rhat.total_cmp(&b.0.rhat))
        && worst.rhat >= limit
    {
        doubts.push(format!(
            "R-hat is {:.3} for {name}, not below {limit:.3}, so the chains or their halves disagree: run longer",
            worst.rhat
        ));
    }
    if let Some((worst, name)) = named().min_by(|a, b| a.0.ess().total_cmp(&b.0.ess()))
        && worst.ess() < least_ess
    {
        doubts.push(format!(
            "the effective sample size is {} for {name}, below {least_ess}: run at least {} times as long",
            worst.ess().floor(),
            (least_ess / worst.ess()).ceil()
        ));
    }
    doubts
}

/// The diagnostics of a quantity of interest, which may be far slower than any coordinate. Entries
/// that are constant or not finite say nothing about the chains, and are left out.
#[derive(Debug, Clone, Default)]
pub(crate) struct QuantityDiagnostics {
    pub columns: Vec<Diagnostics>,
    names: Vec<String>,
}

impl QuantityDiagnostics {
    /// Takes in some of the entries.
    pub fn add(&mut self, entries: &Draws) {
        let tells = entries.map_columns(|column| {
            column.iter().all(|x| x.is_finite()) && column.iter().any(|&x| x != column[0])
        });
        let all = diagnose(entries).into_iter().zip(entries.names().iter().cloned()).zip(tells);
        for (column, name) in all.filter_map(|(entry, tells)| tells.then_some(entry)) {
            self.columns.push(column);
            self.names.push(name);
        }
    }

    pub fn doubts(&self, least_ess: f64) -> Vec<String> {
        chain_doubts(&self.columns, &self.names, least_ess)
    }
}

/// A note if any of these effective sample sizes of `draws` has been cut down to N log₁₀ N.
pub fn cap_note(draws: &Draws, sizes: impl IntoIterator<Item = f64>) -> Option<String> {
    let cap = largest_ess(draws);
    sizes.into_iter().any(|size| size >= cap).then(|| {
        format!("the draws are antithetic, and effective sample sizes were capped at {cap:.0}")
    })
}

/// A warning if the weights have a heavy tail.
pub fn tail_doubt(weights: &WeightSummary) -> Option<String> {
    (weights.pareto_k > MAX_PARETO_K && weights.largest_over_mean > HARMLESS_WEIGHT).then(|| {
        format!(
            "the weights have a heavy tail (Pareto k {:.2}, the largest {:.0} times the mean), so the map misses part of the target: build a more accurate map",
            weights.pareto_k, weights.largest_over_mean
        )
    })
}

/// A warning about the weights of a chain's independent candidates. Too few to make a tail, one or two
/// huge ones may still outweigh the effective size of all, and a chain that met them in burn-in or near
/// its end would not show it.
pub(crate) fn candidate_doubt(weights: &WeightSummary) -> Option<String> {
    let largest = weights.largest_over_mean;
    let is_dominated = largest > weights.ess.max(HARMLESS_WEIGHT);
    tail_doubt(weights).or_else(|| is_dominated.then(|| format!(
        "one candidate weighs {largest:.0} times the mean, so the map misses part of the target: build a more accurate map"
    )))
}

/// The tail of a column's distances from its median; an error if they are all zero.
fn deviations(column: &mut [f64]) -> Result<WeightSummary> {
    let median = *column.select_nth_unstable_by(column.len() / 2, f64::total_cmp).1;
    column.iter_mut().for_each(|value| *value = (*value - median).abs());
    crate::math::elementary::ln(column);
    WeightTally::of(column)?.summary()
}

/// Whether each column has a tail too heavy for the standard error of its mean.
pub(crate) fn heavy_tails(draws: &Draws) -> Vec<bool> {
    // An infinite shape means only that few values stand out, which the error allows for.
    let is_heavy = |tail: WeightSummary| tail.pareto_k.is_finite() && tail_doubt(&tail).is_some();
    draws.map_columns(|column| !column.is_empty() && deviations(column).is_ok_and(is_heavy))
}

/// A note if a mean of these chains has a standard error that may be too small.
pub(super) fn tail_note(draws: &Draws) -> Option<String> {
    let (_, name) = heavy_tails(draws).into_iter().zip(draws.names()).find(|pair| pair.0)?;
    Some(format!(
        "{name} has a few values far beyond the rest, so the error of its mean may be understated: use quantiles"
    ))
}

/// Reasons to doubt the means of `values`, found at the independent draws `xs`, or their errors.
pub fn average_doubts(values: &Draws, xs: &Draws) -> Vec<String> {
    let count = values.len();
    let flaws = values.map_columns(|column| {
        if let Some(first) = column.iter().position(|value| !value.is_finite()) {
            let failures = column.iter().filter(|value| !value.is_finite()).count();
            let point = xs.points().nth(first).unwrap_or_default();
            return Some(format!(
                "is NaN or infinite at {failures} of {count} points, first at {point:?}: mend the function"
            ));
        }
        match deviations(column) {
            Err(_) => Some(format!(
                "has the same value at all {count} points, so its error is unknown if it can have another: take more points"
            )),
            Ok(deviations) => tail_doubt(&deviations).map(|_| format!(
                "has a few values far beyond the rest (Pareto k {:.2}), so its error may be understated: take more points, or use quantiles",
                deviations.pareto_k
            )),
        }
    });
    let mut doubts = values
        .names()
        .iter()
        .zip(flaws)
        .filter_map(|(name, flaw)| Some(format!("{name} {}", flaw?)));
    let mut listed: Vec<String> = doubts.by_ref().take(MAX_LISTED).collect();
    let more = doubts.count();
    listed.extend((more > 0).then(|| format!("{more} more outputs are in doubt")));
    listed
}

/// Why importance sampling with these weights has not converged; empty if it has.
pub fn weight_doubts(weights: &WeightSummary) -> Vec<String> {
    let too_few = (weights.ess < MIN_ESS).then(|| {
        format!(
            "the effective sample size of the weights is {}, below {MIN_ESS}: take more draws or build a more accurate map",
            weights.ess.floor()
        )
    });
    too_few.into_iter().chain(tail_doubt(weights)).collect()
}
