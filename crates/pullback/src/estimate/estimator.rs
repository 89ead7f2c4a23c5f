//! Moments, quantiles and standard errors, for plain and weighted draws.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::Draws;
use super::autocorrelation::sum_pairs;
use super::diagnostics::ess_mean;
use super::ranks::sort_with_positions;
use crate::run::{Error, Result, zeros};

/// Draws per matrix product when a covariance is accumulated.
const COVARIANCE_BLOCK: usize = 256;

/// Estimates from Markov chains, or from independent draws with weights.
///
/// Results have an entry for each coordinate. With no draws they are NaN.
pub trait SampleEstimator {
    /// The draws.
    fn draws(&self) -> &Draws;

    /// The draws' weights, which sum to 1, or `None` for Markov chains.
    fn weights(&self) -> Option<&[f64]> {
        None
    }

    /// The mean.
    fn mean(&self) -> Vec<f64> {
        let weights = Weights(self.weights());
        self.draws().map_columns(|column| weights.mean(&column))
    }

    /// Σ wᵢ (xᵢ − mean)² / (1 − Σ wᵢ²), which for equal weights has the usual divisor N − 1.
    fn variance(&self) -> Vec<f64> {
        let weights = Weights(self.weights());
        self.draws().map_columns(|column| weights.variance(&column))
    }

    /// The covariance matrix, row by row, with the same divisor as the variance.
    fn covariance(&self) -> Result<Vec<f64>> {
        let (draws, weights, mean) = (self.draws(), Weights(self.weights()), self.mean());
        let (dim, count) = (draws.dim(), draws.len());
        let mut covariance = zeros("the covariance", &[dim, dim])?;
        let mut block = Vec::new();
        for (index, points) in draws.values().chunks(COVARIANCE_BLOCK * dim).enumerate() {
            block.clear();
            for (row, point) in points.chunks_exact(dim).enumerate() {
                let root = weights.of(index * COVARIANCE_BLOCK + row, count).sqrt();
                if root > 0.0 {
                    block.extend(point.iter().zip(&mean).map(|(x, mean)| root * (x - mean)));
                }
            }
            let rows = MatRef::from_row_major_slice(&block, block.len() / dim, dim);
            let total = MatMut::from_column_major_slice_mut(&mut covariance, dim, dim);
            matmul(total, Accum::Add, rows.transpose(), rows, 1.0, Par::Seq);
        }
        let divisor = weights.divisor(count);
        covariance.iter_mut().for_each(|entry| *entry /= divisor);
        Ok(covariance)
    }

    /// The quantile at level `q`, interpolated as NumPy does by default.
    fn quantile(&self, q: f64) -> Result<Vec<f64>> {
        self.quantiles(&[q])
    }

    /// The quantiles at several levels: all coordinates for one level, then for the next.
    fn quantiles(&self, levels: &[f64]) -> Result<Vec<f64>> {
        if let Some(level) = levels.iter().find(|level| !(0.0..=1.0).contains(*level)) {
            return Err(Error::invalid("q", format!("must be from 0 to 1, not {level}")));
        }
        let weights = Weights(self.weights());
        let columns = self.draws().map_columns(|column| weights.quantiles(column, levels));
        Ok((0..levels.len()).flat_map(|at| columns.iter().map(move |all| all[at])).collect())
    }

    /// The mean of `function`. It is not called on draws of weight zero.
    fn expectation(&self, mut function: impl FnMut(&[f64]) -> f64) -> f64
    where
        Self: Sized,
    {
        let (draws, weights) = (self.draws(), Weights(self.weights()));
        let value = |(at, x)| if weights.of(at, draws.len()) > 0.0 { function(x) } else { 0.0 };
        weights.mean(&draws.points().enumerate().map(value).collect::<Vec<_>>())
    }

    /// The Monte Carlo standard error of the mean.
    ///
    /// It is sd / √ESS for chains, and √(Σ wᵢ² (xᵢ − mean)² / (1 − Σ wᵢ²)) for weighted draws.
    /// It is infinite where the draws say nothing about it, as for a chain that never moved.
    fn standard_error(&self) -> Vec<f64> {
        let (weights, len) = (Weights(self.weights()), self.draws().chain_len());
        self.draws().map_columns(|column| match weights.0 {
            None => chain_error(weights.variance(&column), ess_mean(&column, len)),
            Some(_) => weights.independent_error(&column),
        })
    }
}

impl SampleEstimator for Draws {
    fn draws(&self) -> &Draws {
        self
    }
}

/// The standard error of a mean from the variance and the effective sample size.
pub(super) fn chain_error(variance: f64, ess: f64) -> f64 {
    if ess > 0.0 { (variance / ess).sqrt() } else { f64::INFINITY }
}

/// Weights that sum to 1; `None` stands for equal ones.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a>(pub Option<&'a [f64]>);

impl Weights<'_> {
    fn of(self, index: usize, count: usize) -> f64 {
        self.0.map_or(1.0 / count as f64, |weights| weights[index])
    }

    /// Σ term(wᵢ, xᵢ) over the draws of positive weight.
    fn sum(self, column: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
        let equal = 1.0 / column.len() as f64;
        match self.0 {
            None => sum_pairs(column, column, |x, _| term(equal, x)),
            Some(all) => sum_pairs(all, column, |w, x| if w > 0.0 { term(w, x) } else { 0.0 }),
        }
    }

    /// 1 − Σ wᵢ², or NaN if one draw has all the weight.
    fn divisor(self, count: usize) -> f64 {
        let squares = self.0.map_or(1.0 / count as f64, |all| sum_pairs(all, all, |a, b| a * b));
        if count > 0 && squares < 1.0 { 1.0 - squares } else { f64::NAN }
    }

    pub fn mean(self, column: &[f64]) -> f64 {
        let rough = if column.is_empty() { f64::NAN } else { self.sum(column, |w, x| w * x) };
        // A second pass removes the rounding error of a large offset.
        if rough.is_finite() { rough + self.sum(column, |w, x| w * (x - rough)) } else { rough }
    }

    pub fn variance(self, column: &[f64]) -> f64 {
        let mean = self.mean(column);
        self.sum(column, |w, x| w * (x - mean).powi(2)) / self.divisor(column.len())
    }

    pub fn independent_error(self, column: &[f64]) -> f64 {
        let mean = self.mean(column);
        let square = self.sum(column, |w, x| (w * (x - mean)).powi(2)) / self.divisor(column.len());
        if square.is_nan() { f64::INFINITY } else { square.sqrt() }
    }

    pub fn quantiles(self, mut column: Vec<f64>, levels: &[f64]) -> Vec<f64> {
        if column.is_empty() {
            return vec![f64::NAN; levels.len()];
        }
        let Some(weights) = self.0 else {
            column.sort_unstable_by(f64::total_cmp);
            let quantile = |&level| sorted_quantile(column.len(), |at| column[at], level);
            return levels.iter().map(quantile).collect();
        };
        let sorted = sort_with_positions(&column);
        let width = sum_pairs(weights, weights, |a, b| a * b);
        // The mean of the empirical quantile function over a window of width 1 / ESS, which for
        // equal weights is the usual interpolation (Akinshin 2023, Weighted quantile estimators).
        let quantile = |&level: &f64| {
            let (from, mut below) = (level * (1.0 - width), 0.0);
            let (mut sum, mut covered) = (0.0, 0.0);
            for &(value, position) in &sorted {
                let overlap = (from + width).min(below + weights[position]) - from.max(below);
                if overlap > 0.0 {
                    (sum, covered) = (sum + overlap * value, covered + overlap);
                }
                below += weights[position];
            }
            sum / covered
        };
        levels.iter().map(quantile).collect()
    }
}

/// The quantile of `count` sorted values, which `value` reads.
pub(super) fn sorted_quantile(count: usize, value: impl Fn(usize) -> f64, level: f64) -> f64 {
    let position = level * (count - 1) as f64;
    let (low, high) = (value(position as usize), value(position.ceil() as usize));
    low + position.fract() * (high - low)
}
