//! Subspaces from sets of vectors.

use faer::MatRef;

use super::Subspace;
use crate::math::sums::dot;
use crate::run::{Error, Result};

/// Vectors of length 1 are dependent if a singular value is below this.
const DEPENDENT: f64 = 1e-8;

impl Subspace {
    /// The sum of dropped eigenvalues that costs half of a Hellinger distance `tolerance`. A log
    /// density whose error has a small variance v is off by the distance √(v/8).
    pub fn allowed_loss(tolerance: f64) -> f64 {
        2.0 * tolerance * tolerance
    }

    /// The leading eigenvectors of RᵀR, for finite `rows` R of `dim` numbers: `most` of them, or the
    /// fewest whose fellows' eigenvalues sum to no more than `loss`. There is at least one.
    pub fn principal(rows: &[f64], dim: usize, loss: Option<f64>, most: usize) -> Result<Self> {
        let (values, mut subspace) = Self::singular(rows, dim)?;
        let (mut count, mut lost) = (values.len(), 0.0);
        while count > 1 {
            lost += values[count - 1].powi(2);
            if count <= most && loss.is_none_or(|loss| lost > loss) {
                break;
            }
            count -= 1;
        }
        subspace.rows.truncate(count * dim);
        Ok(subspace)
    }

    /// The span of the argument `name`, whose vectors are orthonormalised in their order.
    pub fn spanned_by(name: &str, vectors: &[f64], dim: usize) -> Result<Self> {
        let count = vectors.len() / dim;
        if !vectors.len().is_multiple_of(dim) || !(1..=dim).contains(&count) {
            let reason = format!("must hold from 1 to {dim} vectors of {dim} numbers");
            return Err(Error::invalid(name, reason));
        }
        let mut units = vectors.to_vec();
        for unit in units.chunks_exact_mut(dim) {
            let length = dot(unit, unit).sqrt();
            if !length.is_normal() {
                return Err(Error::invalid(name, "must hold finite vectors that are not zero"));
            }
            unit.iter_mut().for_each(|entry| *entry /= length);
        }
        let factors = MatRef::from_column_major_slice(&units, dim, count).qr();
        if let Some(at) = (0..count).find(|&at| factors.thin_R()[(at, at)].abs() < DEPENDENT) {
            let reason = format!("must hold independent vectors, but vector {at} is not");
            return Err(Error::invalid(name, reason));
        }
        Ok(Self::of_columns(factors.compute_thin_Q().as_ref()))
    }

    /// The singular values of `rows`, from the largest down, and their right vectors.
    fn singular(rows: &[f64], dim: usize) -> Result<(Vec<f64>, Self)> {
        let count = rows.len() / dim;
        let mut columns = MatRef::from_column_major_slice(rows, dim, count).to_owned();
        if count > dim {
            columns = columns.transpose().qr().thin_R().transpose().to_owned();
        }
        let svd =
            columns.thin_svd().map_err(|_| Error::Failed("the SVD did not converge".into()))?;
        Ok((svd.S().column_vector().iter().copied().collect(), Self::of_columns(svd.U())))
    }

    fn of_columns(columns: MatRef<'_, f64>) -> Self {
        let rows = columns.col_iter().flat_map(|column| column.iter()).copied().collect();
        Self { full_dim: columns.nrows(), rows }
    }
}
