//! Effective sample sizes and R-hat.

use super::autocorrelation::{Centred, largest_ess};
use super::lag_sums::LagSums;
use super::moments::Cloud;
use super::multivariate::{batch_len, batch_means, multivariate_ess};
use super::quantiles::sorted_quantile;
use super::ranks::{Scores, fold, sort_into};
use super::{Draws, SampleEstimator};
use crate::math::sums::first_not_finite;
use crate::run::{Result, Spares};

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

/// A way to estimate the effective sample size of Markov chains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EssMethod {
    /// That of the rank-normalised draws, which holds for the centre of any distribution.
    Bulk,
    /// The smaller of those of the 5% and 95% quantiles.
    Tail,
    /// That of the mean, by Geyer's (1992) initial monotone sequence.
    Mean,
    /// That of the mean, from the variance of the means of long batches.
    Batch,
    /// One size for the whole mean vector, by multivariate batch means (Vats, Flegal and Jones
    /// 2019). It is 0 if the chains are too short for twice as many batches as coordinates.
    MultiBatch,
    /// That of the mean, with Wolff's (2004) automatic window.
    Wolff,
}

/// What R-hat compares between the halves of the chains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RhatMethod {
    /// The larger of `Bulk` and `Folded`.
    Rank,
    /// The rank-normalised draws, which show different locations.
    Bulk,
    /// The rank-normalised distances from the median, which show different scales.
    Folded,
    /// The draws themselves.
    Split,
}

/// The diagnostics of each coordinate.
pub fn diagnose(draws: &Draws) -> Vec<Diagnostics> {
    map_ranked(draws, Diagnostics::UNUSABLE, |mut ranked, lags| {
        let count = ranked.split.len() as f64;
        let folded_rhat = ranked.folded().rhat();
        let bulk = ranked.bulk();
        let (rhat, ess_bulk) = (bulk.rhat().max(folded_rhat), count / bulk.time(lags));
        let ess_tail = ranked.ess_tail(lags);
        let iact = rescaled(ranked.split, draws.chain_len()).time(lags);
        let ess_cap = largest_ess(draws);
        Diagnostics { iact, ess_mean: count / iact, ess_bulk, ess_tail, rhat, ess_cap }
    })
}

/// The effective sample size of each coordinate: 0 if a chain is constant or has fewer than 10
/// draws, and at most N log₁₀ N for N draws.
pub fn ess(draws: &Draws, method: EssMethod) -> Result<Vec<f64>> {
    draws.check_room()?;
    let (len, count) = (draws.chain_len(), split_count(draws) as f64);
    let sizes = match method {
        EssMethod::Bulk => {
            map_ranked(draws, 0.0, |mut ranked, lags| count / ranked.bulk().time(lags))
        }
        EssMethod::Tail => map_ranked(draws, 0.0, |mut ranked, lags| ranked.ess_tail(lags)),
        EssMethod::Mean => mean_ess(draws),
        EssMethod::Wolff => {
            map_split(draws, 0.0, |_, split, lags| count / rescaled(split, len).wolff_time(lags))
        }
        EssMethod::Batch => map_split(draws, 0.0, |column, split, lags| {
            let size = batch_len(draws.chains(), len, rescaled(split, len).time(lags));
            let sd = |values: &[f64]| {
                let cloud = Cloud { values, dim: 1, weights: None };
                cloud.sd(&cloud.frame())[0]
            };
            let ratio = sd(column) / sd(&batch_means(column, 1, len, size));
            column.len() as f64 / size as f64 * ratio * ratio
        }),
        EssMethod::MultiBatch => vec![multivariate_ess(draws)?; draws.dim()],
    };
    Ok(sizes.into_iter().map(|size| size.min(largest_ess(draws))).collect())
}

/// [`ess`] by [`EssMethod::Mean`], which cannot fail.
pub(super) fn mean_ess(draws: &Draws) -> Vec<f64> {
    let (len, count, most) = (draws.chain_len(), split_count(draws) as f64, largest_ess(draws));
    map_split(draws, 0.0, |_, split, lags| (count / rescaled(split, len).time(lags)).min(most))
}

/// The R-hat of each coordinate: infinite if a chain is constant or has fewer than 10 draws.
pub fn rhat(draws: &Draws, method: RhatMethod) -> Vec<f64> {
    let unusable = f64::INFINITY;
    match method {
        RhatMethod::Rank => map_ranked(draws, unusable, |mut ranked, _| {
            let folded = ranked.folded().rhat();
            ranked.bulk().rhat().max(folded)
        }),
        RhatMethod::Bulk => map_ranked(draws, unusable, |mut ranked, _| ranked.bulk().rhat()),
        // Two values equally far from the median have the same scale in every chain.
        RhatMethod::Folded => map_ranked(draws, unusable, |mut ranked, _| {
            Some(ranked.folded().rhat()).filter(|rhat| !rhat.is_nan()).unwrap_or(1.0)
        }),
        RhatMethod::Split => {
            map_split(draws, unusable, |_, split, _| rescaled(split, draws.chain_len()).rhat())
        }
    }
}

/// One coordinate's split chains, and their order.
struct Ranked<'a> {
    column: &'a [f64],
    len: usize,
    scores: &'a Scores,
    split: &'a mut [f64],
    order: &'a mut Order,
}

#[derive(Default)]
struct Order {
    keys: Vec<u64>,
    sorted: Vec<(f64, usize)>,
    folded: Vec<(f64, usize)>,
    /// Room for a number in the place of each draw.
    series: Vec<f64>,
}

impl Ranked<'_> {
    fn bulk(&mut self) -> Centred<'_> {
        let Order { sorted, series, .. } = self.order;
        self.scores.assign(sorted, series);
        Centred::new(series, self.len / 2)
    }

    fn folded(&mut self) -> Centred<'_> {
        let Order { sorted, folded, series, .. } = self.order;
        fold(sorted, folded);
        self.scores.assign(folded, series);
        Centred::new(series, self.len / 2)
    }

    /// It spoils the order, so it must come last.
    fn ess_tail(&mut self, lags: &mut LagSums) -> f64 {
        let Self { column, len, split, order: Order { sorted, series, .. }, .. } = self;
        let (half, largest) = (*len / 2, sorted[sorted.len() - 1].0);
        if *len % 2 == 1 {
            // Splitting dropped each chain's middle draw, but quantiles are of all draws.
            sorted.extend(column.chunks_exact(*len).map(|chain| (chain[half], 0)));
            sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        let [lower, upper] = TAIL_LEVELS.map(|level| {
            // Below the largest value, the indicator is not constant even if that value repeats.
            let quantile = sorted_quantile(sorted.len(), |at| sorted[at].0, level);
            let quantile = quantile.min(largest.next_down());
            series
                .iter_mut()
                .zip(&**split)
                .for_each(|(below, &x)| *below = f64::from(x <= quantile));
            split.len() as f64 / Centred::new(series, half).time(lags)
        });
        lower.min(upper)
    }
}

fn map_ranked<T: Copy + Send + Sync>(
    draws: &Draws,
    unusable: T,
    statistic: impl Fn(Ranked, &mut LagSums) -> T + Sync,
) -> Vec<T> {
    let (scores, spares) = (&Scores::new(split_count(draws)), Spares::<Order>::default());
    map_split(draws, unusable, |column, split, lags| {
        spares.lend(|order| {
            sort_into(split, &mut order.keys, &mut order.sorted);
            order.series.resize(split.len(), 0.0);
            statistic(Ranked { column, len: draws.chain_len(), scores, split, order }, lags)
        })
    })
}

/// Gives `statistic` each column and both halves of its chains, unless they cannot be trusted.
fn map_split<T: Copy + Send + Sync>(
    draws: &Draws,
    unusable: T,
    statistic: impl Fn(&[f64], &mut [f64], &mut LagSums) -> T + Sync,
) -> Vec<T> {
    let (len, spares) = (draws.chain_len(), Spares::<(Vec<f64>, LagSums)>::default());
    draws.map_columns(|column| {
        if !is_usable(column, len) {
            return unusable;
        }
        spares.lend(|(split, lags)| {
            split.clear();
            split.reserve(column.len());
            column
                .chunks_exact(len)
                .flat_map(halves)
                .for_each(|half| split.extend_from_slice(half));
            statistic(column, split, lags)
        })
    })
}

fn halves(chain: &[f64]) -> [&[f64]; 2] {
    [&chain[..chain.len() / 2], &chain[chain.len().div_ceil(2)..]]
}

/// The number of draws in the halves of the chains.
pub(super) fn split_count(draws: &Draws) -> usize {
    draws.chain_len() / 2 * 2 * draws.chains()
}

/// Whether chains of `len` values are long enough, finite, and all move.
pub(super) fn is_usable(column: &[f64], len: usize) -> bool {
    let moves = |chain: &[f64]| halves(chain).into_iter().flatten().any(|&value| value != chain[0]);
    len >= MIN_CHAIN_LEN
        && first_not_finite(column).is_none()
        && column.chunks_exact(len).all(moves)
}

/// The halves of chains of `len` draws on a unit scale, where no square underflows.
fn rescaled(split: &mut [f64], len: usize) -> Centred<'_> {
    let frame = Cloud { values: split, dim: 1, weights: None }.frame();
    let (origin, factor) = (frame.origin[0], frame.unit[0].recip());
    split.iter_mut().for_each(|value| *value = (*value - origin) * factor);
    Centred::new(split, len / 2)
}
