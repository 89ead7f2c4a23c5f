//! A Gaussian field as a sum of a few modes.

use std::sync::Arc;

use faer::{Mat, MatRef};

use super::Eigenpairs;
use crate::map::{Affine, Map, Record, Subset};
use crate::math::column::vectorised;
use crate::math::sums::{combine, dot};
use crate::run::{Error, Result, check_room, numbers_in, reserve, zeros};

/// The share of the variance to be left out that the factorisation may lose.
const FACTOR_LOSS: f64 = 0.1;
/// A share of the variance below this is rounding error.
const ROUNDING: f64 = 1e-12;
/// No covariance leaves a point with a variance below minus this share of the largest.
const INDEFINITE: f64 = 1e-6;

/// The Karhunen–Loève expansion f = Σ xₖ √λₖ φₖ of a centred Gaussian field at n points. The
/// coefficients xₖ have the prior N(0, I), which is what it is as a [`Map`].
///
/// The pairs solve Σⱼ wⱼ C(sᵢ, sⱼ) φ(sⱼ) = λ φ(sᵢ), with Σ wᵢ φ(sᵢ)² = 1. They come from a pivoted
/// Cholesky factor (Harbrecht, Peters and Schneider 2012, Appl. Numer. Math. 62), so m columns of C
/// are evaluated, at a cost of O(n m²).
///
/// ```
/// use pullback::field::KarhunenLoeve;
///
/// let points: Vec<f64> = (0..200).map(|i| f64::from(i) / 200.0).collect();
/// let kernel = |s: &f64, t: &f64| (-8.0 * (s - t).powi(2)).exp();
/// let expansion = KarhunenLoeve::new(kernel, &points, None, 0.99)?;
/// assert_eq!(expansion.field(&vec![1.0; expansion.dim()])?.len(), 200);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct KarhunenLoeve {
    /// λₖ, with √λₖ φₖ for its vector.
    modes: Eigenpairs,
    prior: Affine,
}

impl KarhunenLoeve {
    /// The fewest modes that hold the share `energy` of the variance Σ wᵢ C(sᵢ, sᵢ). The quadrature
    /// `weights` are 1 / n by default.
    pub fn new<P>(
        kernel: impl Fn(&P, &P) -> f64,
        points: &[P],
        weights: Option<&[f64]>,
        energy: f64,
    ) -> Result<Self> {
        let variances: Vec<f64> = points.iter().map(|s| kernel(s, s)).collect();
        let column = |j: usize| Ok(points.iter().map(|s| kernel(s, &points[j])).collect());
        Self::from_columns(&variances, column, weights, energy)
    }

    /// The same, from the diagonal of C and a function that returns any of its columns.
    pub fn from_columns(
        variances: &[f64],
        column: impl FnMut(usize) -> Result<Vec<f64>>,
        weights: Option<&[f64]>,
        energy: f64,
    ) -> Result<Self> {
        let count = variances.len();
        if count == 0 {
            return Err(Error::invalid("points", "must hold at least one point"));
        }
        if !(energy > 0.0 && energy <= 1.0) {
            let reason = format!("must be above 0 and at most 1, not {energy}");
            return Err(Error::invalid("energy", reason));
        }
        check_room("points", numbers_in(&[8, count]))?;
        let weights = weights.map_or(vec![1.0 / count as f64; count], <[f64]>::to_vec);
        if weights.len() != count || !weights.iter().all(|w| *w > 0.0 && w.is_finite()) {
            let reason = format!("must hold {count} positive numbers, one for each point");
            return Err(Error::invalid("weights", reason));
        }
        let total = dot(&weights, variances);
        if !(total > 0.0 && total.is_normal()) || variances.iter().any(|&variance| variance < 0.0) {
            let reason = "must give variances that are finite, not negative and not all zero";
            return Err(Error::invalid("kernel", reason));
        }
        let loss = total * (FACTOR_LOSS * (1.0 - energy)).max(ROUNDING);
        let factor = pivoted_cholesky(variances, column, &weights, loss)?;

        check_room("energy", 2.0 * factor.len() as f64)?;
        let lower = MatRef::from_column_major_slice(&factor, count, factor.len() / count);
        let weighted = Mat::from_fn(count, lower.ncols(), |i, j| weights[i] * lower[(i, j)]);
        let gram = weighted.transpose() * lower;
        let mut modes = Eigenpairs::combining(count, &factor, &gram)?;
        let mut held = 0.0;
        let is_short = |value: &&f64| {
            held += **value;
            held < energy * total
        };
        let needed = 1 + modes.values().iter().take_while(is_short).count();
        modes.retain(needed, |value| value > 0.0);
        Self::of(modes)
    }

    pub(crate) fn from_record(mut record: Record) -> Result<Self> {
        Self::of(record.part("modes", Eigenpairs::from_record)?)
    }

    fn of(modes: Eigenpairs) -> Result<Self> {
        Ok(Self { prior: Affine::standard(modes.rank())?, modes })
    }

    /// The number of modes, which is that of coefficients.
    pub fn dim(&self) -> usize {
        self.modes.rank()
    }

    /// The number of points.
    pub fn point_count(&self) -> usize {
        self.modes.dim()
    }

    /// λₖ, from the highest down.
    pub fn eigenvalues(&self) -> &[f64] {
        self.modes.values()
    }

    /// √λₖ φₖ at the points, one mode after another.
    pub fn modes(&self) -> &[f64] {
        self.modes.vectors()
    }

    /// The field at the points, for each set of coefficients.
    pub fn field(&self, coefficients: &[f64]) -> Result<Vec<f64>> {
        let sets = split("coefficients", coefficients, self.dim())?;
        let mut fields = zeros("coefficients", &[sets.len(), self.point_count()])?;
        combine(coefficients, self.modes(), self.point_count(), &mut fields);
        Ok(fields)
    }

    /// The gradient in the coefficients, for each gradient in the field's values.
    pub fn coefficient_gradient(&self, gradient: &[f64]) -> Result<Vec<f64>> {
        let sets = split("gradient", gradient, self.point_count())?;
        let mut gradients = zeros("gradient", &[sets.len(), self.dim()])?;
        vectorised(
            #[inline(always)]
            || {
                for (slopes, found) in sets.zip(gradients.chunks_exact_mut(self.dim())) {
                    for (found, (_, mode)) in found.iter_mut().zip(self.modes.pairs()) {
                        *found = dot(mode, slopes);
                    }
                }
            },
        );
        Ok(gradients)
    }
}

impl Map for KarhunenLoeve {
    fn dim(&self) -> usize {
        self.prior.dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.prior.forward(points, log_densities)
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.prior.inverse(points, log_densities)
    }

    fn pull_back_gradients(&self, _: &[f64], _: &[f64], _: &mut [f64]) -> Result<()> {
        Ok(())
    }

    fn add_log_det_gradients(&self, _: &[f64], _: &[f64], _: &mut [f64]) -> Result<()> {
        Ok(())
    }

    fn add_log_density_gradients(&self, points: &[f64], gradients: &mut [f64]) -> Result<()> {
        self.prior.add_log_density_gradients(points, gradients)
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        self.prior.marginal(subset, k)
    }

    fn is_product(&self) -> bool {
        true
    }

    fn is_affine(&self) -> bool {
        true
    }

    fn record(&self) -> Result<Record> {
        Ok(Record::new("karhunen_loeve").with_part("modes", self.modes.record()))
    }
}

fn split<'v>(name: &str, all: &'v [f64], len: usize) -> Result<std::slice::ChunksExact<'v, f64>> {
    if all.len().is_multiple_of(len) {
        return Ok(all.chunks_exact(len));
    }
    Err(Error::invalid(name, format!("must hold sets of {len} numbers, not {}", all.len())))
}

/// The columns of L, one after another, where C − L Lᵀ has a weighted trace of at most `loss`.
fn pivoted_cholesky(
    variances: &[f64],
    mut column: impl FnMut(usize) -> Result<Vec<f64>>,
    weights: &[f64],
    loss: f64,
) -> Result<Vec<f64>> {
    let (count, mut left, mut factor) = (variances.len(), variances.to_vec(), Vec::new());
    let floor = -INDEFINITE * variances.iter().copied().fold(0.0, f64::max);
    let mut known = vec![0.0; count];
    while dot(weights, &left) > loss {
        let share = |at: &usize| weights[*at] * left[*at];
        let pivot = (0..count).max_by(|a, b| share(a).total_cmp(&share(b))).unwrap_or(0);
        let mut next = column(pivot)?;
        if next.len() != count || !next.iter().all(|entry| entry.is_finite()) {
            return Err(Error::invalid("kernel", "must give a finite number for each pair"));
        }
        let shares: Vec<f64> = factor.iter().skip(pivot).step_by(count).copied().collect();
        combine(&shares, &factor, count, &mut known);
        let deviation = left[pivot].sqrt();
        for ((entry, known), left) in next.iter_mut().zip(&known).zip(&mut left) {
            *entry = (*entry - known) / deviation;
            *left -= *entry * *entry;
        }
        if left[pivot] > -floor || left.iter().any(|&variance| variance < floor) {
            return Err(Error::invalid("kernel", "must be symmetric and positive semidefinite"));
        }
        left[pivot] = 0.0;
        reserve("energy, for so many points,", &mut factor, count)?;
        factor.extend(next);
    }
    Ok(factor)
}
