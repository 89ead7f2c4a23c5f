//! A Gaussian known only by the actions of a square root of its covariance.

use std::fmt::Debug;
use std::sync::Arc;

use super::sparse::SparseFactor;
use crate::map::{Chain, Map, Record, check_mean, unsaveable};
use crate::math::normal;
use crate::math::sums::{add_scaled, dot};
use crate::run::{
    Error, Monitor, Purpose, Result, check, fill_normal, stream, with_scratch, zeros,
};

/// The relative error allowed in a factor's actions. It admits an iterative solver.
const ACTION_TOLERANCE: f64 = 1e-4;

/// A square matrix S, by its actions. Each works in place on one vector.
pub trait Factor: Debug + Send + Sync {
    /// v ← S v.
    fn multiply(&self, vector: &mut [f64]) -> Result<()>;

    /// v ← Sᵀ v.
    fn multiply_transposed(&self, vector: &mut [f64]) -> Result<()>;

    /// log |det S|. Any number will do if no normalised density or evidence is wanted.
    fn log_det(&self) -> f64;

    /// Whether it implements the two actions of S⁻¹. Chains that move about the Gaussian, and start
    /// at draws from it, need neither.
    fn has_inverse(&self) -> bool {
        false
    }

    /// v ← S⁻¹ v.
    fn solve(&self, _vector: &mut [f64]) -> Result<()> {
        Err(Error::invalid("factor", "has no inverse"))
    }

    /// v ← S⁻ᵀ v.
    fn solve_transposed(&self, _vector: &mut [f64]) -> Result<()> {
        Err(Error::invalid("factor", "has no inverse"))
    }

    /// The factor as plain data. Only the library's own have that.
    fn record(&self) -> Result<Record> {
        Err(unsaveable(&"the factor of a Gaussian"))
    }
}

/// N(mean, S Sᵀ) as the map x = mean + S r, with nothing d × d in it.
///
/// It is not triangular, so it has no marginals.
///
/// ```
/// use pullback::Map;
/// use pullback::field::GaussianField;
///
/// // A chain of 10,000 variables, each tied to its neighbours.
/// let ties = (1..10_000).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]);
/// let entries: Vec<_> = ties.chain((0..10_000).map(|i| (i, i, 2.01))).collect();
/// let prior = GaussianField::from_precision(&vec![0.0; 10_000], &entries)?;
/// assert_eq!(prior.random(3, 1)?.len(), 30_000);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct GaussianField {
    mean: Vec<f64>,
    factor: Arc<dyn Factor>,
}

impl GaussianField {
    /// The Gaussian with this factor, whose actions are tried against each other on random vectors.
    pub fn new(mean: &[f64], factor: impl Factor + 'static) -> Result<Self> {
        check_actions(&factor, check_mean(mean)?)?;
        Ok(Self::of(mean, factor))
    }

    /// N(mean, precision⁻¹), from the entries (row, column, value) of both triangles of a sparse
    /// matrix. Repeated entries are summed.
    ///
    /// S is L⁻ᵀ, for the Cholesky factor L in an approximate minimum degree order.
    pub fn from_precision(mean: &[f64], entries: &[(usize, usize, f64)]) -> Result<Self> {
        Ok(Self::of(mean, SparseFactor::new(check_mean(mean)?, entries, true)?))
    }

    /// N(mean, covariance), from entries as for [`from_precision`](Self::from_precision).
    pub fn from_covariance(mean: &[f64], entries: &[(usize, usize, f64)]) -> Result<Self> {
        Ok(Self::of(mean, SparseFactor::new(check_mean(mean)?, entries, false)?))
    }

    pub(crate) fn from_record(mut record: Record) -> Result<Self> {
        let mean = record.vector("mean")?;
        let dim = check_mean(&mean)?;
        Ok(Self::of(&mean, record.part("factor", |part| SparseFactor::from_record(part, dim))?))
    }

    fn of(mean: &[f64], factor: impl Factor + 'static) -> Self {
        Self { mean: mean.to_vec(), factor: Arc::new(factor) }
    }

    /// The image of the origin.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// S.
    pub fn factor(&self) -> &dyn Factor {
        &*self.factor
    }

    /// S Sᵀ as a dense matrix, row by row.
    pub fn covariance(&self, monitor: &dyn Monitor) -> Result<Vec<f64>> {
        let mut rows = zeros("covariance", &[self.dim(); 2])?;
        for (at, row) in rows.chunks_exact_mut(self.dim()).enumerate() {
            monitor.check()?;
            row[at] = 1.0;
            self.factor.multiply_transposed(row)?;
            self.factor.multiply(row)?;
        }
        Ok(rows)
    }

    fn whiten(&self, point: &mut [f64]) -> Result<()> {
        if !self.factor.has_inverse() {
            let reason = "is needed for the Gaussian's density at a given point, or to start there";
            return Err(Error::invalid("the inverse of the factor", reason));
        }
        add_scaled(point, -1.0, &self.mean);
        self.factor.solve(point)
    }

    fn write_densities(&self, references: &[f64], log_densities: Option<&mut [f64]>) {
        let references = references.chunks_exact(self.dim());
        for (out, r) in log_densities.into_iter().flatten().zip(references) {
            // Overflow on the way to r can make NaN, which this turns into −∞.
            *out = (normal::log_density(r) - self.factor.log_det()).max(f64::NEG_INFINITY);
        }
    }
}

impl Map for GaussianField {
    fn dim(&self) -> usize {
        self.mean.len()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.write_densities(points, log_densities);
        points.chunks_exact_mut(self.dim()).try_for_each(|point| {
            self.factor.multiply(point).map(|()| add_scaled(point, 1.0, &self.mean))
        })
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        points.chunks_exact_mut(self.dim()).try_for_each(|point| self.whiten(point))?;
        self.write_densities(points, log_densities);
        Ok(())
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        let mut each = points.chunks_exact(self.dim()).zip(log_densities.chunks_mut(1));
        each.try_for_each(|(point, out)| self.inverse(&mut point.to_vec(), Some(out)))
    }

    fn pull_back_gradients(&self, _: &[f64], _: &[f64], gradients: &mut [f64]) -> Result<()> {
        gradients.chunks_exact_mut(self.dim()).try_for_each(|g| self.factor.multiply_transposed(g))
    }

    fn add_log_det_gradients(&self, _: &[f64], _: &[f64], _: &mut [f64]) -> Result<()> {
        Ok(())
    }

    fn add_log_density_gradients(&self, points: &[f64], gradients: &mut [f64]) -> Result<()> {
        let mut each = points.chunks_exact(self.dim()).zip(gradients.chunks_exact_mut(self.dim()));
        with_scratch(self.dim(), |pull| {
            each.try_for_each(|(point, gradient)| {
                pull.copy_from_slice(point);
                self.whiten(pull)?;
                self.factor.solve_transposed(pull).map(|()| add_scaled(gradient, -1.0, pull))
            })
        })
    }

    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        chain.through_affine(self, gradients, |gradient| self.factor.solve_transposed(gradient))
    }

    fn is_affine(&self) -> bool {
        true
    }

    fn record(&self) -> Result<Record> {
        let record = Record::new("gaussian_field").with_vector("mean", &self.mean);
        Ok(record.with_part("factor", self.factor.record()?))
    }
}

fn check_actions(factor: &dyn Factor, dim: usize) -> Result<()> {
    check::finite("log_det", factor.log_det())?;
    let (mut probe, norm) = (vec![0.0; dim], |v: &[f64]| dot(v, v).sqrt());
    fill_normal(&mut stream(0, Purpose::Construction, 0), &mut probe);
    let mut image = probe.clone();
    factor.multiply(&mut image)?;
    let square = dot(&image, &image);
    if !square.is_normal() {
        return Err(Error::invalid("factor", "must give finite numbers that are not all zero"));
    }
    let mut back = image.clone();
    factor.multiply_transposed(&mut back)?;
    if !(0.0..ACTION_TOLERANCE).contains(&(dot(&back, &probe) / square - 1.0).abs()) {
        return Err(Error::invalid("factor", "must agree with its transpose"));
    }
    if !factor.has_inverse() {
        return Ok(());
    }
    factor.solve_transposed(&mut back)?;
    add_scaled(&mut back, -1.0, &image);
    factor.solve(&mut image)?;
    add_scaled(&mut image, -1.0, &probe);
    if norm(&image) < ACTION_TOLERANCE * norm(&probe)
        && norm(&back) < ACTION_TOLERANCE * square.sqrt()
    {
        return Ok(());
    }
    let reason = format!("must undo it, and likewise its transpose, to {ACTION_TOLERANCE:e}");
    Err(Error::invalid("the inverse of the factor", reason))
}
