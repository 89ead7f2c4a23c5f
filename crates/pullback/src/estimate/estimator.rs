//! Moments, quantiles and standard errors, for plain and weighted draws.

use std::f64::consts::SQRT_2;

use super::Tabulation;
use super::diagnostics::mean_ess;
use super::moments::{Cloud, unbiased};
use super::quantiles::quantiles;
use super::running::running;
use super::{Dependence, Diagnostics, Draws, EssMethod, Running, Samples, Summary, diagnose, ess};
use crate::model::Quantity;
use crate::run::{Error, Result, check, check_room, numbers_in};

/// The most draws that a function of them is given at once.
const FUNCTION_BATCH: usize = 4096;
/// Beyond this order a sample moment is all noise, and soon overflows.
const MAX_ORDER: usize = 100;

/// Estimates from Markov chains, or from independent draws that may have weights.
///
/// Results have an entry for each coordinate. With no draws they are NaN. Below, the weights wᵢ sum
/// to 1, and are 1 / N if there are none.
pub trait SampleEstimator {
    /// The draws.
    fn draws(&self) -> &Draws;

    /// The draws' weights, which sum to 1, or `None` for equal ones.
    fn weights(&self) -> Option<&[f64]> {
        None
    }

    /// How the draws depend on each other. Weighted draws are never Markov chains.
    fn dependence(&self) -> Dependence {
        if self.weights().is_some() { Dependence::Independent } else { Dependence::Markov }
    }

    /// Refuses draws whose summary and diagnostics would not fit in memory. The methods that return
    /// no `Result` take that for granted.
    fn check_room(&self) -> Result<()> {
        let (draws, is_markov) = (self.draws(), self.dependence() == Dependence::Markov);
        let room = if is_markov { Draws::diagnostics_room } else { Draws::quantiles_room };
        check_room("the summary of the draws", room(draws.chains(), draws.chain_len(), draws.dim()))
    }

    /// The mean.
    fn mean(&self) -> Vec<f64> {
        cloud(self).mean()
    }

    /// Σ wᵢ (xᵢ − mean)² / (1 − Σ wᵢ²), which for equal weights has the usual divisor N − 1.
    fn variance(&self) -> Vec<f64> {
        let concentration = cloud(self).concentration();
        central(cloud(self), 2).into_iter().map(|moment| unbiased(moment, concentration)).collect()
    }

    /// The square root of the variance.
    fn sd(&self) -> Vec<f64> {
        cloud(self).sd(&cloud(self).frame())
    }

    /// The covariance matrix, row by row, with the same divisor as the variance.
    fn covariance(&self) -> Result<Vec<f64>> {
        let cloud = cloud(self);
        let (frame, concentration) = (cloud.frame(), cloud.concentration());
        let mut covariance = cloud.scatter(&frame)?;
        for (row, first) in covariance.chunks_exact_mut(cloud.dim).zip(&frame.unit) {
            for (entry, second) in row.iter_mut().zip(&frame.unit) {
                *entry = unbiased(*entry, concentration) * first * second;
            }
        }
        Ok(covariance)
    }

    /// Σ wᵢ (xᵢ − mean)^`order`, with no correction for bias.
    fn central_moment(&self, order: usize) -> Result<Vec<f64>> {
        Ok(central(cloud(self), checked_order(order)?))
    }

    /// The central moment of `order` over the second to the power `order` / 2.
    fn standardized_moment(&self, order: usize) -> Result<Vec<f64>> {
        Ok(standardized(cloud(self), checked_order(order)?))
    }

    /// The third standardised moment.
    fn skewness(&self) -> Vec<f64> {
        standardized(cloud(self), 3)
    }

    /// The fourth standardised moment, which is 3 for a normal law.
    fn kurtosis(&self) -> Vec<f64> {
        standardized(cloud(self), 4)
    }

    /// The quantile at level `q`, interpolated as NumPy does by default.
    fn quantile(&self, q: f64) -> Result<Vec<f64>> {
        self.quantiles(&[q])
    }

    /// The quantiles at several levels: all coordinates for one level, then for the next.
    fn quantiles(&self, levels: &[f64]) -> Result<Vec<f64>> {
        check::levels("q", levels)?;
        let (draws, weights) = (self.draws(), self.weights());
        let room = Draws::quantiles_room(1, draws.len(), draws.dim());
        check_room("the quantiles' workspace", room + numbers_in(&[3, levels.len(), draws.dim()]))?;
        let columns = draws.map_columns(|column| quantiles(column, weights, levels));
        Ok((0..levels.len()).flat_map(|at| columns.iter().map(move |all| all[at])).collect())
    }

    /// The mean of `function`. It is not called on draws of weight zero.
    fn expectation(&self, mut function: impl FnMut(&[f64]) -> f64) -> f64
    where
        Self: Sized,
    {
        let cloud = cloud(self);
        let value = |(at, x)| if cloud.weight(at) > 0.0 { function(x) } else { 0.0 };
        let values: Vec<f64> = self.draws().points().enumerate().map(value).collect();
        Cloud { values: &values, dim: 1, ..cloud }.mean()[0]
    }

    /// The values of `qoi` at the draws, as an estimator with the same weights and chains.
    ///
    /// It is not called on draws of weight zero, which get the value 0.
    fn transformed(&self, qoi: &dyn Quantity) -> Result<Samples> {
        let (cloud, draws) = (cloud(self), self.draws());
        let kept = |row: usize| cloud.weight(row) > 0.0;
        check_room("function", numbers_in(&[4, FUNCTION_BATCH.min(draws.len()), draws.dim()]))?;
        let (mut table, mut batch) = (Tabulation::new(qoi, draws.dim(), draws.len()), Vec::new());
        if cloud.weights.is_none() {
            let mut batches = draws.values().chunks(FUNCTION_BATCH * draws.dim());
            batches.try_for_each(|batch| table.extend(batch))?;
        } else {
            for (row, point) in draws.points().enumerate() {
                if kept(row) {
                    batch.extend_from_slice(point);
                }
                if batch.len() == FUNCTION_BATCH * draws.dim() || row + 1 == draws.len() {
                    table.extend(&batch)?;
                    batch.clear();
                }
            }
            table.spread(kept);
        }
        alike(self, table.finish(draws.chains()))
    }

    /// The given coordinates alone, as an estimator with the same weights and chains.
    fn block(&self, coordinates: &[usize]) -> Result<Samples> {
        alike(self, self.draws().select(coordinates)?)
    }

    /// The estimate from the first `stride`, 2 `stride`, ... and lastly all draws of every chain.
    fn running(&self, what: Running, stride: usize) -> Result<Vec<f64>> {
        running(cloud(self), self.draws().chains(), what, stride)
    }

    /// The effective sample size. For chains it is the smaller of the bulk and tail sizes, for
    /// independent draws 1 / Σ wᵢ², and for replicates the variance over the squared error.
    fn ess(&self) -> Vec<f64> {
        match self.dependence() {
            Dependence::Markov => diagnose(self.draws()).iter().map(Diagnostics::ess).collect(),
            Dependence::Independent => {
                vec![cloud(self).concentration().recip(); self.draws().dim()]
            }
            Dependence::Replicates => {
                let ratios = self.sd().into_iter().zip(self.standard_error());
                ratios.map(|(sd, error)| (sd / error).powi(2).max(0.0)).collect()
            }
        }
    }

    /// The Monte Carlo standard error of the mean.
    ///
    /// It is sd / √ESS for chains, and √(Σ wᵢ² (xᵢ − mean)² / (1 − Σ wᵢ²)) for independent draws.
    /// It is infinite where the draws say nothing about it, as for a chain that never moved.
    fn standard_error(&self) -> Vec<f64> {
        let cloud = cloud(self);
        match self.dependence() {
            Dependence::Markov => errors_of_chains(self, mean_ess(self.draws())),
            Dependence::Independent => cloud.error_of_groups(&cloud.frame(), 1),
            Dependence::Replicates => {
                let spread = cloud.error_of_groups(&cloud.frame(), self.draws().chain_len());
                let unseen = unseen_by_replicates(self.draws(), cloud.weights);
                spread
                    .into_iter()
                    .zip(unseen)
                    .map(|(spread, unseen)| spread.hypot(unseen))
                    .collect()
            }
        }
    }

    /// sd / √ESS for Markov chains, with the effective sample size of `method`. The one size of
    /// `MultiBatch` fits no single coordinate, so each takes its own batches.
    fn standard_error_by(&self, method: EssMethod) -> Result<Vec<f64>> {
        if matches!(method, EssMethod::Bulk | EssMethod::Tail) {
            let reason = "works on ranks, so it does not measure the error of a mean";
            return Err(Error::invalid("method", reason));
        }
        let method = if method == EssMethod::MultiBatch { EssMethod::Batch } else { method };
        Ok(errors_of_chains(self, ess(self.markov_chains()?, method)?))
    }

    /// The draws, for a diagnostic that holds for Markov chains alone.
    fn markov_chains(&self) -> Result<&Draws> {
        match self.dependence() {
            Dependence::Markov => Ok(self.draws()),
            _ => Err(Error::invalid(
                "draws",
                "are weighted or independent, but this diagnostic is for Markov chains",
            )),
        }
    }

    /// A table of estimates and diagnostics, with any warnings under it.
    fn summary(&self) -> Summary {
        Summary::of(self)
    }
}

impl SampleEstimator for Draws {
    fn draws(&self) -> &Draws {
        self
    }
}

/// The standard error of a mean from the standard deviation and the effective sample size.
pub(super) fn chain_error(sd: f64, ess: f64) -> f64 {
    if ess > 0.0 { sd / ess.sqrt() } else { f64::INFINITY }
}

fn errors_of_chains<E: SampleEstimator + ?Sized>(estimator: &E, sizes: Vec<f64>) -> Vec<f64> {
    estimator.sd().into_iter().zip(sizes).map(|(sd, size)| chain_error(sd, size)).collect()
}

/// What the spread of R stratified replicates can miss of each mean's error: √2 J / N.
///
/// At a jump, or in an outermost stratum, all replicates may agree by chance and still be off by a
/// point or two. J is what one point can change: the widest gap between the sorted terms N w (x − m),
/// or the range of the R at either end.
fn unseen_by_replicates(draws: &Draws, weights: Option<&[f64]>) -> Vec<f64> {
    let (count, ends) = (draws.len(), draws.chains().min(draws.chain_len()));
    draws.map_columns(|terms| {
        if let Some(weights) = weights {
            let mean = Cloud { values: terms, dim: 1, weights: Some(weights) }.mean()[0];
            terms.iter_mut().zip(weights).for_each(|(x, w)| *x = count as f64 * w * (*x - mean));
        }
        terms.sort_unstable_by(f64::total_cmp);
        let ranges = terms.windows(ends.max(1)).map(|some| some[some.len() - 1] - some[0]);
        let outer = ranges.clone().next().into_iter().chain(ranges.rev().take(1));
        let gaps = terms.windows(2).map(|pair| pair[1] - pair[0]);
        gaps.chain(outer).fold(0.0, f64::max) * SQRT_2 / count.max(1) as f64
    })
}

pub(super) fn cloud<E: SampleEstimator + ?Sized>(estimator: &E) -> Cloud<'_> {
    let draws = estimator.draws();
    Cloud { values: draws.values(), dim: draws.dim(), weights: estimator.weights() }
}

fn alike<E: SampleEstimator + ?Sized>(estimator: &E, draws: Draws) -> Result<Samples> {
    check_room("weights", estimator.weights().map_or(0, <[f64]>::len) as f64)?;
    let weights = estimator.weights().map(<[f64]>::to_vec);
    Ok(Samples { draws, weights, dependence: estimator.dependence() })
}

pub(crate) fn checked_order(order: usize) -> Result<i32> {
    Ok(check::within("order", order, 1..=MAX_ORDER)? as i32)
}

/// The mean, the variance and the kurtosis of each coordinate, in fewer passes than one by one.
pub(crate) fn mean_variance_kurtosis(draws: &Draws) -> [Vec<f64>; 3] {
    let cloud = cloud(draws);
    let (frame, concentration) = (cloud.frame(), cloud.concentration());
    let (seconds, fourths) = (cloud.moment(&frame, 2), cloud.moment(&frame, 4));
    let variance = |(second, unit): (&f64, &f64)| unbiased(second * unit * unit, concentration);
    let variances = seconds.iter().zip(&frame.unit).map(variance).collect();
    let kurtoses = fourths.iter().zip(seconds).map(|(fourth, second)| fourth / second / second);
    [frame.origin, variances, kurtoses.collect()]
}

fn central(cloud: Cloud, order: i32) -> Vec<f64> {
    let frame = cloud.frame();
    let moments = cloud.moment(&frame, order).into_iter().zip(&frame.unit);
    moments.map(|(moment, unit)| (0..order).fold(moment, |moment, _| moment * unit)).collect()
}

fn standardized(cloud: Cloud, order: i32) -> Vec<f64> {
    let frame = cloud.frame();
    let moments = cloud.moment(&frame, order).into_iter().zip(cloud.moment(&frame, 2));
    moments.map(|(moment, second)| moment / second.sqrt().powi(order)).collect()
}
