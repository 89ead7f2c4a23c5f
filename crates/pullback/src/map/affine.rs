//! The lower-triangular affine map, which is also the multivariate normal law.

use std::sync::Arc;

use faer::{Mat, Side};
use serde::{Deserialize, Serialize};

use super::{Chain, Direction, Map, Record, Subset, check_marginal_size};
use crate::math::normal;
use crate::math::sums::first_not_finite;
use crate::math::triangular::{Triangular, lower_root};
use crate::run::{Error, Result, check, check_room, numbers_in, with_scratch, zeros};

/// The asymmetry allowed, relative to √(AᵢᵢAⱼⱼ). It admits a matrix computed in single precision.
const SYMMETRY_TOLERANCE: f64 = 1e-6;
const TILE: usize = 64;

/// x = mean + L r, with L lower triangular and positive on its diagonal: the law N(mean, L Lᵀ).
///
/// Matrices are flat and row-major. A point costs O(d) if L is diagonal, and O(d²) otherwise.
///
/// ```
/// use pullback::Map;
/// use pullback::map::Affine;
///
/// let map = Affine::from_covariance(&[1.0, 0.0], &[4.0, 2.0, 2.0, 2.0])?;
/// assert_eq!(map.eval_irt(&[1.0, 1.0])?.points, [3.0, 2.0]);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Definition", into = "Definition")]
pub struct Affine {
    mean: Vec<f64>,
    factor: Triangular,
    log_det: f64,
}

/// `factor` holds the whole of L, or only its diagonal.
#[derive(Serialize, Deserialize)]
struct Definition {
    mean: Vec<f64>,
    factor: Vec<f64>,
}

impl Affine {
    /// The Gaussian with about the mean and covariance of some points, of which there is at least
    /// one. It is diagonal unless there are several for each coordinate, and is never singular.
    pub(crate) fn of_points(points: &[&[f64]]) -> Result<Self> {
        let (count, dim) = (points.len(), points[0].len());
        let average = |term: &dyn Fn(&[f64]) -> f64| {
            points.iter().map(|point| term(point)).sum::<f64>() / count as f64
        };
        let mean: Vec<f64> = (0..dim).map(|j| average(&|x| x[j])).collect();
        let sd = |j: usize| average(&|x| (x[j] - mean[j]).powi(2)).sqrt();
        let sds: Vec<f64> = (0..dim).map(sd).map(|sd| if sd > 0.0 { sd } else { 1.0 }).collect();
        if count < 4 * dim {
            return Self::diagonal(&mean, &sds);
        }
        let centred = Mat::from_fn(count, dim, |i, j| points[i][j] - mean[j]);
        let scatter = centred.transpose() * &centred;
        let entry = |i: usize, j: usize| match i == j {
            true => (1.0 + 1e-9) * sds[i] * sds[i],
            false => scatter[(i.max(j), i.min(j))] / count as f64,
        };
        Self::from_covariance(
            &mean,
            &Vec::from_iter((0..dim * dim).map(|at| entry(at / dim, at % dim))),
        )
    }

    /// The identity: N(0, I) in `dim` variables.
    pub fn standard(dim: usize) -> Result<Self> {
        check::at_least_one("dim", dim)?;
        check_room("dim", numbers_in(&[3, dim]))?;
        let (mean, mut ones) = (zeros("dim", &[dim])?, zeros("dim", &[dim])?);
        ones.fill(1.0);
        Ok(Self::new(mean, Triangular::from_diagonal(ones)))
    }

    /// Independent variables with the given standard deviations.
    pub fn diagonal(mean: &[f64], sds: &[f64]) -> Result<Self> {
        check_entries("sds", sds, check_mean(mean)?)?;
        check_diagonal("sds", sds.iter().copied())?;
        Ok(Self::new(mean.to_vec(), Triangular::from_diagonal(sds.to_vec())))
    }

    /// The map with the given L. The entries above its diagonal must be zero.
    pub fn from_factor(mean: &[f64], factor: &[f64]) -> Result<Self> {
        let dim = check_square("factor", factor, mean)?;
        if (0..dim).any(|i| factor[i * dim..][i + 1..dim].iter().any(|&entry| entry != 0.0)) {
            return Err(Error::invalid("factor", "must be lower triangular"));
        }
        Ok(Self::new(mean.to_vec(), Triangular::from_fn(dim, |i, j| factor[i * dim + j])))
    }

    /// N(mean, covariance). The matrix must be symmetric and positive definite.
    pub fn from_covariance(mean: &[f64], covariance: &[f64]) -> Result<Self> {
        let lower = cholesky("covariance", &symmetric("covariance", covariance, mean)?)?;
        Ok(Self::new(mean.to_vec(), Triangular::from_fn(mean.len(), |i, j| lower[(i, j)])))
    }

    /// N(mean, precision⁻¹). The matrix must be symmetric and positive definite.
    pub fn from_precision(mean: &[f64], precision: &[f64]) -> Result<Self> {
        // Factorising in reverse order gives P = U Uᵀ with U upper triangular, and L = U⁻ᵀ.
        let precision = symmetric("precision", precision, mean)?;
        let reversed = cholesky("precision", &precision.reverse_rows_and_cols().to_owned())?;
        let mut lower = Mat::identity(mean.len(), mean.len());
        reversed.reverse_rows_and_cols().transpose().solve_lower_triangular_in_place(&mut lower);
        if !lower.is_all_finite() {
            return Err(Error::invalid("precision", "has an inverse too large to represent"));
        }
        Ok(Self::new(mean.to_vec(), Triangular::from_fn(mean.len(), |i, j| lower[(i, j)])))
    }

    pub(crate) fn from_record(mut record: Record) -> Result<Self> {
        Definition { mean: record.vector("mean")?, factor: record.array::<2>("factor")?.1 }
            .try_into()
    }

    /// The map whose L has this `entry(row, column)` on and below its positive diagonal.
    pub(crate) fn from_fn(mean: Vec<f64>, entry: impl Fn(usize, usize) -> f64) -> Self {
        let factor = Triangular::from_fn(mean.len(), entry);
        Self::new(mean, factor)
    }

    /// The same spread about another mean.
    pub(crate) fn moved_to(&self, mean: Vec<f64>) -> Self {
        Self::new(mean, self.factor.clone())
    }

    /// The same mean, with all deviations multiplied by `factor`.
    pub(crate) fn widened(&self, factor: f64) -> Self {
        Self::from_fn(self.mean.clone(), |i, j| factor * self.factor.entry(i, j))
    }

    /// The law of the later variables, given the first reference coordinates.
    pub(crate) fn given_reference(&self, head: &[f64]) -> Self {
        let rest = head.len()..self.dim();
        let mean = rest.clone().map(|i| self.mean[i] + self.factor.row_times(i, head)).collect();
        Self::new(mean, self.factor.block(rest))
    }

    fn new(mean: Vec<f64>, factor: Triangular) -> Self {
        let log_det = factor.diagonal().iter().map(|entry| entry.ln()).sum();
        Self { mean, factor, log_det }
    }

    /// The image of the origin.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// The matrix L.
    pub fn factor(&self) -> &Triangular {
        &self.factor
    }

    /// log det L, which is half the log determinant of the covariance.
    pub fn log_det(&self) -> f64 {
        self.log_det
    }

    /// The covariance L Lᵀ, as a dense matrix.
    pub fn covariance(&self) -> Result<Vec<f64>> {
        let dim = self.dim();
        let mut rows = self.factor.to_dense()?;
        self.factor.multiply_add(&vec![0.0; dim], &mut rows);
        Ok(rows)
    }

    /// The normalised log density at one point, or NaN if it has the wrong length.
    pub fn log_density(&self, point: &[f64]) -> f64 {
        if point.len() != self.dim() {
            return f64::NAN;
        }
        let mut log_density = [0.0];
        self.apply(Direction::Inverse, &mut point.to_vec(), Some(&mut log_density));
        log_density[0]
    }

    /// The leading block: the marginal of the first `k` variables.
    pub fn leading(&self, k: usize) -> Result<Self> {
        check_marginal_size(k, self.dim())?;
        self.check_room(2, k)?;
        Ok(Self::new(self.mean[..k].to_vec(), self.factor.block(0..k)))
    }

    /// The marginal of the last `k` variables.
    pub fn trailing(&self, k: usize) -> Result<Self> {
        let dim = self.dim();
        check_marginal_size(k, dim)?;
        self.check_room(if k == dim { 2 } else { 5 }, k)?;
        let factor = if self.factor.is_diagonal() || k == dim {
            self.factor.block(dim - k..dim)
        } else {
            let rows = Mat::from_fn(dim, k, |j, i| self.factor.entry(dim - k + i, j));
            let lower = lower_root(rows.as_ref());
            Triangular::from_fn(k, |i, j| lower[(i, j)])
        };
        Ok(Self::new(self.mean[dim - k..].to_vec(), factor))
    }

    /// Refuses work that takes so many copies of `rows` rows of the factor.
    fn check_room(&self, copies: usize, rows: usize) -> Result<()> {
        let width = if self.factor.is_diagonal() { 3 } else { self.dim() };
        check_room("the Gaussian", numbers_in(&[copies, rows, width]))
    }

    fn apply(&self, direction: Direction, points: &mut [f64], log_densities: Option<&mut [f64]>) {
        if direction == Direction::Inverse {
            self.factor.subtract_solve(&self.mean, points);
        }
        for (out, r) in log_densities.into_iter().flatten().zip(points.chunks_exact(self.dim())) {
            // Overflow on the way to r can make NaN, which this turns into −∞.
            *out = (normal::log_density(r) - self.log_det).max(f64::NEG_INFINITY);
        }
        if direction == Direction::Forward {
            self.factor.multiply_add(&self.mean, points);
        }
    }
}

impl Map for Affine {
    fn dim(&self) -> usize {
        self.mean.len()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Forward, points, log_densities);
        Ok(())
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Inverse, points, log_densities);
        Ok(())
    }

    fn pull_back_gradients(&self, _: &[f64], _: &[f64], gradients: &mut [f64]) -> Result<()> {
        gradients.chunks_exact_mut(self.dim()).for_each(|g| self.factor.multiply_transposed(g));
        Ok(())
    }

    fn add_log_det_gradients(&self, _: &[f64], _: &[f64], _: &mut [f64]) -> Result<()> {
        Ok(())
    }

    fn add_log_density_gradients(&self, points: &[f64], gradients: &mut [f64]) -> Result<()> {
        with_scratch(points.len(), |pulls| {
            pulls.copy_from_slice(points);
            self.factor.subtract_solve(&self.mean, pulls);
            pulls.chunks_exact_mut(self.dim()).for_each(|r| self.factor.solve_transposed(r));
            gradients.iter_mut().zip(pulls).for_each(|(slope, pull)| *slope -= *pull);
        });
        Ok(())
    }

    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        chain.through_affine(self, gradients, |gradient| {
            self.factor.solve_transposed(gradient);
            Ok(())
        })
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        Ok(Arc::new(match subset {
            Subset::First => self.leading(k)?,
            Subset::Last => self.trailing(k)?,
        }))
    }

    fn is_product(&self) -> bool {
        self.factor.is_diagonal()
    }

    fn is_affine(&self) -> bool {
        true
    }

    fn record(&self) -> Result<Record> {
        self.check_room(2, self.dim())?;
        let Definition { mean, factor } = self.clone().into();
        let shape = [factor.len() / mean.len(), mean.len()];
        Ok(Record::new("affine").with_vector("mean", &mean).with_array("factor", &shape, factor))
    }
}

impl TryFrom<Definition> for Affine {
    type Error = Error;

    fn try_from(Definition { mean, factor }: Definition) -> Result<Self> {
        let build = if factor.len() == mean.len() { Self::diagonal } else { Self::from_factor };
        build(&mean, &factor)
    }
}

impl From<Affine> for Definition {
    fn from(Affine { mean, factor, .. }: Affine) -> Self {
        let dim = mean.len();
        let factor = if factor.is_diagonal() {
            factor.diagonal().to_vec()
        } else {
            (0..dim * dim).map(|at| factor.entry(at / dim, at % dim)).collect()
        };
        Self { mean, factor }
    }
}

pub(crate) fn check_mean(mean: &[f64]) -> Result<usize> {
    if mean.is_empty() {
        return Err(Error::invalid("mean", "must hold at least one number"));
    }
    check_room("mean", numbers_in(&[3, mean.len()]))?;
    check_entries("mean", mean, mean.len()).map(|()| mean.len())
}

fn check_entries(name: &str, values: &[f64], len: usize) -> Result<()> {
    if values.len() != len {
        let reason = format!("must hold {len} numbers to match the mean, not {}", values.len());
        return Err(Error::invalid(name, reason));
    }
    match first_not_finite(values) {
        Some(value) => Err(Error::invalid(name, format!("must be finite, but holds {value}"))),
        None => Ok(()),
    }
}

pub(crate) fn check_diagonal(name: &str, diagonal: impl Iterator<Item = f64>) -> Result<()> {
    match diagonal.enumerate().find(|(_, entry)| *entry < f64::MIN_POSITIVE) {
        Some((i, entry)) => {
            Err(Error::invalid(name, format!("must be positive for variable {i}, not {entry:?}")))
        }
        None => Ok(()),
    }
}

/// Checks for a finite matrix of the mean's size with a positive diagonal, and returns that size.
fn check_square(name: &str, matrix: &[f64], mean: &[f64]) -> Result<usize> {
    let dim = check_mean(mean)?;
    check_entries(name, matrix, dim.saturating_mul(dim))?;
    check_room(name, numbers_in(&[5, dim, dim]))?;
    check_diagonal(name, matrix.iter().step_by(dim + 1).copied()).map(|()| dim)
}

/// The symmetric part of a matrix that is symmetric up to rounding.
fn symmetric(name: &str, matrix: &[f64], mean: &[f64]) -> Result<Mat<f64>> {
    let dim = check_square(name, matrix, mean)?;
    let at = |i: usize, j: usize| matrix[i * dim + j];
    let mut part = Mat::zeros(dim, dim);
    // In tiles, so that the entries across the diagonal come from the cache.
    for first in (0..dim).step_by(TILE) {
        for j in 0..dim {
            for (i, entry) in part.col_as_slice_mut(j).iter_mut().enumerate().skip(first).take(TILE)
            {
                *entry = at(j, i);
                if at(i, j).to_bits() != entry.to_bits() {
                    check_symmetry(name, i.max(j), i.min(j), at)?;
                    *entry = at(i, j).midpoint(*entry);
                }
            }
        }
    }
    Ok(part)
}

/// Refuses a matrix whose entries [i, j] and [j, i] differ by more than rounding.
pub(crate) fn check_symmetry(
    name: &str,
    i: usize,
    j: usize,
    at: impl Fn(usize, usize) -> f64,
) -> Result<()> {
    let (below, above) = (at(i, j), at(j, i));
    if (below - above).abs() > SYMMETRY_TOLERANCE * at(i, i).sqrt() * at(j, j).sqrt() {
        let entries = format!("[{i}, {j}] is {below:?} and [{j}, {i}] is {above:?}");
        return Err(Error::invalid(name, format!("must be symmetric, but {entries}")));
    }
    Ok(())
}

/// Whether a pivot of a Cholesky factor is lost in the rounding of the matrix's diagonal `entry`.
pub(crate) fn is_pivot_lost(pivot: f64, entry: f64, dim: usize) -> bool {
    pivot.is_nan() || pivot * pivot <= 2.0 * dim as f64 * f64::EPSILON * entry
}

/// The Cholesky factor, unless a pivot is lost.
fn cholesky(name: &str, matrix: &Mat<f64>) -> Result<Mat<f64>> {
    let dim = matrix.nrows();
    (matrix.llt(Side::Lower).ok().map(|llt| llt.L().to_owned()))
        .filter(|lower| (0..dim).all(|i| !is_pivot_lost(lower[(i, i)], matrix[(i, i)], dim)))
        .ok_or_else(|| Error::invalid(name, "must be positive definite"))
}
