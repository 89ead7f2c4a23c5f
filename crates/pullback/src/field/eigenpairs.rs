//! The leading eigenpairs of a symmetric operator, from its action alone.

use faer::{Mat, Side};
use serde::{Deserialize, Serialize};

use crate::map::Record;
use crate::math::column::vectorised;
use crate::math::sums::{add_scaled, combine, dot, sum_over};
use crate::run::{
    Error, Result, Stream, TRUSTED, check, check_room, fill_normal, numbers_in, reserve,
};

/// How far given vectors may be from orthonormal. It admits those computed in single precision.
const ORTHONORMAL_TOLERANCE: f64 = 1e-4;
/// A vector that orthogonalisation shrinks by this much holds only rounding errors.
const BREAKDOWN: f64 = 1e-10;
/// A random vector is nearly orthogonal to any eigenvector, which takes a few steps to show.
const SHORTEST_RUN: usize = 3;
/// The Krylov space has at most twice `max_rank` vectors, and this many more.
const SPARE_VECTORS: usize = 10;

/// Which eigenpairs to keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Truncation {
    /// The size that an eigenvalue must pass. At 1, the data say as much as the prior.
    pub threshold: f64,
    /// The most to keep.
    pub max_rank: usize,
}

impl Default for Truncation {
    fn default() -> Self {
        Self { threshold: 0.1, max_rank: 100 }
    }
}

impl Truncation {
    pub(crate) fn check(self) -> Result<Self> {
        check::positive("threshold", self.threshold)?;
        check::at_least_one("max_rank", self.max_rank)?;
        Ok(self)
    }

    /// The most numbers that eigenvectors of `dim` entries can take without a check of their own.
    pub(crate) fn unchecked_numbers(self, dim: usize) -> f64 {
        numbers_in(&[self.max_rank.min(dim), dim]).min(TRUSTED)
    }

    /// A warning if `pairs` may lack directions that pass the threshold.
    pub(crate) fn warning(self, pairs: &Eigenpairs) -> Option<String> {
        (pairs.rank() == self.max_rank && pairs.rank() < pairs.dim).then(|| {
            format!("the data may inform more than {} directions: raise max_rank", self.max_rank)
        })
    }
}

/// The symmetric matrix H = Σ λᵢ uᵢ uᵢᵀ, for a few orthonormal vectors uᵢ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Eigenpairs {
    dim: usize,
    values: Vec<f64>,
    vectors: Vec<f64>,
}

impl Eigenpairs {
    pub(crate) fn record(&self) -> Record {
        Record::new("eigenpairs").with_vector("values", &self.values).with_array(
            "vectors",
            &[self.values.len(), self.dim],
            &*self.vectors,
        )
    }

    /// The vectors are taken as they are: making them orthonormal again would change their bits.
    pub(crate) fn from_record(mut record: Record) -> Result<Self> {
        let (values, ([rank, dim], vectors)) = (record.vector("values")?, record.array("vectors")?);
        record.require(dim > 0 && rank == values.len(), "a vector for each value")?;
        Ok(Self { dim, values, vectors })
    }

    /// Given eigenvalues, and one after another their orthonormal vectors of `dim` numbers.
    pub fn new(dim: usize, values: &[f64], vectors: &[f64]) -> Result<Self> {
        if dim == 0 || Some(vectors.len()) != values.len().checked_mul(dim) {
            let reason = "must hold one vector, of at least one number, for each eigenvalue";
            return Err(Error::invalid("eigenvectors", reason));
        }
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(Error::invalid("eigenvalues", format!("must be finite, not {value}")));
        }
        check_room("eigenvectors", numbers_in(&[2, values.len() + 1, dim]))?;
        let mut pairs = Self { values: values.to_vec(), ..Self::none(dim) };
        for (index, given) in vectors.chunks_exact(dim).enumerate() {
            let mut vector = given.to_vec();
            orthonormalise(&mut vector, &pairs.vectors);
            let square: f64 = vector.iter().zip(given).map(|(a, b)| (a - b).powi(2)).sum();
            if square.is_nan() || square.sqrt() > ORTHONORMAL_TOLERANCE || dot(given, given) < 0.5 {
                let reason = format!("must be orthonormal, but vector {index} is not");
                return Err(Error::invalid("eigenvectors", reason));
            }
            pairs.vectors.extend(vector);
        }
        Ok(pairs)
    }

    pub(crate) fn none(dim: usize) -> Self {
        Self { dim, values: Vec::new(), vectors: Vec::new() }
    }

    /// The eigenpairs of largest size, from the highest down. `action(v, out)` writes H v.
    ///
    /// It is Lanczos's iteration with full reorthogonalisation (Parlett 1998, The Symmetric
    /// Eigenvalue Problem, chapter 13). A run ends when its residual is under half the threshold.
    /// A new one then starts from a random vector, which finds repeated eigenvalues, until a run
    /// finds nothing. For k pairs that takes about k + 6 actions, and at most 2 `max_rank` + 10.
    ///
    /// ```
    /// use pullback::field::{Eigenpairs, Truncation};
    /// use pullback::run::{Purpose, stream};
    ///
    /// let sum_everywhere = |v: &[f64], out: &mut [f64]| Ok(out.fill(v.iter().sum()));
    /// let mut rng = stream(1, Purpose::Construction, 0);
    /// let pairs = Eigenpairs::leading(500, Truncation::default(), &mut rng, sum_everywhere)?;
    /// assert!(pairs.rank() == 1 && (pairs.values()[0] - 500.0).abs() < 1e-9);
    /// # Ok::<(), pullback::Error>(())
    /// ```
    pub fn leading(
        dim: usize,
        truncation: Truncation,
        stream: &mut Stream,
        mut action: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
    ) -> Result<Self> {
        let Truncation { threshold, max_rank } = truncation.check()?;
        check::at_least_one("dim", dim)?;
        let most = dim.min(max_rank.saturating_mul(2).saturating_add(SPARE_VECTORS));
        check_room("dim", numbers_in(&[8, dim]))?;
        // Row i of `projected` is qⱼᵀ H qᵢ for j ≤ i.
        let (mut basis, mut projected) = (Vec::new(), Vec::<Vec<f64>>::new());
        let (mut vector, mut image) = (vec![0.0; dim], vec![0.0; dim]);
        let (mut run, mut is_fruitful) = (0, false);
        while projected.len() < most {
            if run == 0 {
                fill_normal(stream, &mut vector);
                orthonormalise(&mut vector, &basis);
            }
            action(&vector, &mut image)?;
            let size = dot(&image, &image).sqrt();
            if !size.is_finite() {
                return Err(Error::invalid("action", "must give finite numbers"));
            }
            reserve("max_rank", &mut basis, dim)?;
            basis.extend_from_slice(&vector);
            projected.push(basis.chunks_exact(dim).map(|q| dot(q, &image)).collect());
            is_fruitful |= dot(&vector, &image).abs() > threshold;
            let residual = orthonormalise(&mut image, &basis);
            std::mem::swap(&mut vector, &mut image);
            run += 1;
            if residual <= BREAKDOWN * size || (run >= SHORTEST_RUN && residual < 0.5 * threshold) {
                if !is_fruitful {
                    break;
                }
                (run, is_fruitful) = (0, false);
            }
        }
        let count = projected.len();
        let small = Mat::from_fn(count, count, |i, j| projected[i.max(j)][i.min(j)]);
        let mut pairs = Self::combining(dim, &basis, &small)?;
        let mut sizes: Vec<f64> = pairs.values.iter().map(|value| value.abs()).collect();
        sizes.sort_by(|a, b| b.total_cmp(a));
        let least = sizes.get(max_rank - 1).copied().unwrap_or(0.0);
        pairs.retain(max_rank, |value| value.abs() > threshold && value.abs() >= least);
        Ok(pairs)
    }

    /// The eigenvalues of `small` from the highest down, each with the combination of the rows of
    /// `basis` that its eigenvector gives.
    pub(super) fn combining(dim: usize, basis: &[f64], small: &Mat<f64>) -> Result<Self> {
        // Those that are retained are copied, into a list that grows.
        check_room(
            "the rank",
            3.0 * basis.len() as f64 + numbers_in(&[4, small.nrows(), small.nrows()]),
        )?;
        let eigen = (small.self_adjoint_eigen(Side::Lower))
            .map_err(|_| Error::Failed("the eigenvalues did not converge".into()))?;
        let mut pairs = Self { vectors: vec![0.0; basis.len()], ..Self::none(dim) };
        let mut weights = Vec::new();
        for column in (0..small.nrows()).rev() {
            pairs.values.push(eigen.S()[column]);
            weights.extend(eigen.U().col(column).iter());
        }
        combine(&weights, basis, dim, &mut pairs.vectors);
        Ok(pairs)
    }

    /// Keeps the first `most` pairs whose eigenvalues are `wanted`.
    pub(crate) fn retain(&mut self, most: usize, wanted: impl Fn(f64) -> bool) {
        let mut kept = Self::none(self.dim);
        for (value, vector) in self.pairs().filter(|(value, _)| wanted(*value)).take(most) {
            kept.values.push(value);
            kept.vectors.extend_from_slice(vector);
        }
        *self = kept;
    }

    /// The length of each vector.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The number of pairs.
    pub fn rank(&self) -> usize {
        self.values.len()
    }

    /// The eigenvalues.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The eigenvectors, one after another.
    pub fn vectors(&self) -> &[f64] {
        &self.vectors
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (f64, &[f64])> {
        self.values.iter().copied().zip(self.vectors.chunks_exact(self.dim))
    }

    /// Adds `weight` H v to `sum`.
    pub(crate) fn add_action(&self, sum: &mut [f64], weight: f64, v: &[f64]) {
        self.pairs().for_each(|(value, u)| add_scaled(sum, weight * value * dot(u, v), u));
    }

    /// Multiplies `v` by (I + H)^−½.
    pub(crate) fn shrink(&self, v: &mut [f64]) {
        self.scale(v, |value| (1.0 + value).sqrt().recip());
    }

    /// Multiplies `v` by (I + H)^½.
    pub(crate) fn stretch(&self, v: &mut [f64]) {
        self.scale(v, |value| (1.0 + value).sqrt());
    }

    /// Adds `weight` (I + H)^−½ v to `sum`.
    pub(crate) fn add_shrunk(&self, sum: &mut [f64], weight: f64, v: &[f64]) {
        vectorised(
            #[inline(always)]
            || {
                add_scaled(sum, weight, v);
                for (value, u) in self.pairs() {
                    let share = sum_over([u, v], |[u, v]| u * v);
                    add_scaled(sum, weight * ((1.0 + value).sqrt().recip() - 1.0) * share, u);
                }
            },
        );
    }

    /// ½ log det (I + H).
    pub(crate) fn half_log_det(&self) -> f64 {
        self.values.iter().map(|value| 0.5 * value.ln_1p()).sum()
    }

    fn scale(&self, v: &mut [f64], factor: impl Fn(f64) -> f64) {
        for (value, u) in self.pairs() {
            let weight = (factor(value) - 1.0) * dot(u, v);
            add_scaled(v, weight, u);
        }
    }
}

/// Makes `vector` a unit vector orthogonal to the rows of `basis`, unless nothing is left of it.
/// Returns the length of what was left.
fn orthonormalise(vector: &mut [f64], basis: &[f64]) -> f64 {
    // The second pass removes the rounding errors of the first.
    for row in basis.chunks_exact(vector.len()).chain(basis.chunks_exact(vector.len())) {
        let share = dot(row, vector);
        add_scaled(vector, -share, row);
    }
    let length = dot(vector, vector).sqrt();
    if length > 0.0 {
        vector.iter_mut().for_each(|entry| *entry /= length);
    }
    length
}
