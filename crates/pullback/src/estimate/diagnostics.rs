//! Effective sample sizes and R-hat.

use super::Draws;
use super::autocorrelation::{Centred, shortest_time};
use super::estimator::sorted_quantile;
use super::ranks::{Scores, fold, sort_with_positions};

/// Half of a shorter chain has too few lags to show any correlation.
const MIN_CHAIN_LEN: usize = 10;
/// The tail ESS is that of the quantiles at these levels.
const TAIL_LEVELS: [f64; 2] = [0.05, 0.95];

/// How well the chains have explored one coordinate.
///
/// Every chain is split in half, so one chain is enough. The definitions are those of Vehtari,
/// Gelman, Simpson, Carpenter and Bürkner (2021), *Rank-normalization, folding, and localization*.
/// If a chain is constant or has fewer than 10 draws, each ESS is 0 and R-hat is infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Diagnostics {
    /// The integrated autocorrelation time: the number of draws over `ess_mean`.
    pub iact: f64,
    /// The effective sample size for the mean. Antithetic chains exceed their number of draws.
    pub ess_mean: f64,
    /// The effective sample size of the rank-normalised draws.
    pub ess_bulk: f64,
    /// The smaller effective sample size of the 5% and 95% quantiles.
    pub ess_tail: f64,
    /// The larger of the rank-normalised and the folded R-hat.
    pub rhat: f64,
    /// The most that an effective sample size can be: N log₁₀ N for N draws.
    pub ess_cap: f64,
}

impl Diagnostics {
    const UNUSABLE: Self = Self {
        iact: f64::INFINITY,
        ess_mean: 0.0,
        ess_bulk: 0.0,
        ess_tail: 0.0,
        rhat: f64::INFINITY,
        ess_cap: f64::INFINITY,
    };

    /// The smaller of the bulk and tail effective sample sizes.
    pub fn ess(&self) -> f64 {
        self.ess_bulk.min(self.ess_tail)
    }

    /// Whether any effective sample size was cut down to `ess_cap`.
    pub fn is_capped(&self) -> bool {
        self.ess_mean.max(self.ess_bulk).max(self.ess_tail) >= self.ess_cap
    }
}

/// The diagnostics of each coordinate.
pub fn diagnose(draws: &Draws) -> Vec<Diagnostics> {
    let scores = Scores::new(draws.chain_len() / 2 * 2 * draws.chains());
    draws.map_columns(|column| diagnose_column(&column, draws.chain_len(), &scores))
}

fn diagnose_column(column: &[f64], len: usize, scores: &Scores) -> Diagnostics {
    let Some(split) = split_chains(column, len) else {
        return Diagnostics::UNUSABLE;
    };
    let (half, count) = (len / 2, split.len() as f64);
    let mut sorted = sort_with_positions(&split);
    let mut series = vec![0.0; split.len()];

    scores.assign(&fold(&sorted), &mut series);
    let folded_rhat = Centred::new(&mut series, half).rhat();
    scores.assign(&sorted, &mut series);
    let bulk = Centred::new(&mut series, half);
    let (rhat, bulk_time) = (bulk.rhat().max(folded_rhat), bulk.time());

    let largest = sorted[sorted.len() - 1].0;
    if len % 2 == 1 {
        // Splitting dropped each chain's middle draw, but quantiles are of all draws.
        sorted.extend(column.chunks_exact(len).map(|chain| (chain[half], 0)));
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let [lower, upper] = TAIL_LEVELS.map(|level| {
        // Staying below the largest value keeps the indicator from being constant when it repeats.
        let quantile = sorted_quantile(sorted.len(), |at| sorted[at].0, level);
        let quantile = quantile.min(largest.next_down());
        series.iter_mut().zip(&split).for_each(|(below, &x)| *below = f64::from(x <= quantile));
        count / Centred::new(&mut series, half).time()
    });

    let iact = mean_time(split, half);
    Diagnostics {
        iact,
        ess_mean: count / iact,
        ess_bulk: count / bulk_time,
        ess_tail: lower.min(upper),
        rhat,
        ess_cap: count / shortest_time(count),
    }
}

/// The effective sample size for the mean of a column made of chains of `len` draws.
pub(super) fn ess_mean(column: &[f64], len: usize) -> f64 {
    split_chains(column, len).map_or(0.0, |split| split.len() as f64 / mean_time(split, len / 2))
}

fn mean_time(mut split: Vec<f64>, half: usize) -> f64 {
    // On a unit scale no square underflows.
    let origin = split[0];
    let scale = split.iter().fold(0.0, |most, value| f64::max(most, (value - origin).abs()));
    split.iter_mut().for_each(|value| *value = (*value - origin) / scale);
    Centred::new(&mut split, half).time()
}

/// Both halves of each chain, or `None` if no diagnostic of them could be trusted.
fn split_chains(column: &[f64], len: usize) -> Option<Vec<f64>> {
    if len < MIN_CHAIN_LEN || !column.iter().all(|value| value.is_finite()) {
        return None;
    }
    let half = len / 2;
    let mut split = Vec::with_capacity(column.len());
    for chain in column.chunks_exact(len) {
        split.extend_from_slice(&chain[..half]);
        split.extend_from_slice(&chain[len - half..]);
    }
    let moves = |chain: &[f64]| chain.iter().any(|&value| value != chain[0]);
    split.chunks_exact(2 * half).all(moves).then_some(split)
}
