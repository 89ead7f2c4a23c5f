//! A lower-triangular matrix that acts on batches of points.
//!
//! One point is vectorised down the columns, and many across the points. Both orders add the
//! terms of an entry in the same sequence, so a point gets the same bits in any batch.

use std::ops::Range;

use faer::{Mat, MatRef};
use pulp::{Simd, WithSimd};

use super::dispatch::arch;
use super::elementary::fused;
use super::sums::dot;
use crate::run::{Result, with_room, zeros};

/// Points that go through the matrix together.
const LANES: usize = 32;

/// The Cholesky factor of BᵀB, for a matrix B with no fewer rows than columns. As B = Q R gives
/// BᵀB = RᵀR, it is found without squaring B.
pub(crate) fn lower_root(matrix: MatRef<'_, f64>) -> Mat<f64> {
    let factors = matrix.qr();
    let upper = factors.thin_R();
    Mat::from_fn(upper.ncols(), upper.ncols(), |i, j| upper[(j, i)] * upper[(j, j)].signum())
}

/// A square lower-triangular matrix. A diagonal one takes O(d) memory and time.
#[derive(Debug, Clone, PartialEq)]
pub struct Triangular {
    diagonal: Vec<f64>,
    reciprocals: Vec<f64>,
    /// The entries below the diagonal, packed by rows; empty if all are zero.
    rows: Vec<f64>,
    /// The same entries, packed by columns.
    columns: Vec<f64>,
}

impl Triangular {
    pub(crate) fn from_diagonal(diagonal: Vec<f64>) -> Self {
        let reciprocals = diagonal.iter().map(|entry| entry.recip()).collect();
        Self { diagonal, reciprocals, rows: Vec::new(), columns: Vec::new() }
    }

    /// The matrix with the given `entry(row, column)` on and below the diagonal.
    pub(crate) fn from_fn(dim: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut matrix = Self::from_diagonal((0..dim).map(|i| entry(i, i)).collect());
        let mut rows = with_room(dim * dim.saturating_sub(1) / 2);
        (0..dim).for_each(|i| rows.extend((0..i).map(|j| entry(i, j))));
        if rows.iter().any(|&value| value != 0.0) {
            matrix.columns = with_room(rows.len());
            (0..dim).for_each(|j| matrix.columns.extend((j + 1..dim).map(|i| entry(i, j))));
            matrix.rows = rows;
        }
        matrix
    }

    /// The entries on the diagonal.
    pub fn diagonal(&self) -> &[f64] {
        &self.diagonal
    }

    pub(crate) fn reciprocals(&self) -> &[f64] {
        &self.reciprocals
    }

    /// Whether every other entry is zero.
    pub fn is_diagonal(&self) -> bool {
        self.rows.is_empty()
    }

    /// All d² entries, row by row.
    pub fn to_dense(&self) -> Result<Vec<f64>> {
        let dim = self.diagonal.len();
        let mut dense = zeros("dim", &[dim, dim])?;
        dense.iter_mut().enumerate().for_each(|(at, out)| *out = self.entry(at / dim, at % dim));
        Ok(dense)
    }

    pub(crate) fn entry(&self, row: usize, column: usize) -> f64 {
        match row.cmp(&column) {
            std::cmp::Ordering::Equal => self.diagonal[row],
            std::cmp::Ordering::Greater if !self.is_diagonal() => self.row(row)[column],
            _ => 0.0,
        }
    }

    /// The product of `head` with the first entries of a row, all of them below the diagonal.
    #[inline]
    pub(crate) fn row_times(&self, row: usize, head: &[f64]) -> f64 {
        if self.is_diagonal() { 0.0 } else { dot(head, self.row(row)) }
    }

    /// The square block of the given rows and columns.
    pub(crate) fn block(&self, range: Range<usize>) -> Self {
        if self.is_diagonal() {
            return Self::from_diagonal(self.diagonal[range].to_vec());
        }
        Self::from_fn(range.len(), |i, j| self.entry(range.start + i, range.start + j))
    }

    /// Replaces each point r by shift + L r.
    pub(crate) fn multiply_add(&self, shift: &[f64], points: &mut [f64]) {
        arch().dispatch(Sweep::<false> { matrix: self, shift, points });
    }

    /// Replaces each point x by L⁻¹ (x − shift).
    pub(crate) fn subtract_solve(&self, shift: &[f64], points: &mut [f64]) {
        arch().dispatch(Sweep::<true> { matrix: self, shift, points });
    }

    /// Replaces one vector g by Lᵀ g.
    pub(crate) fn multiply_transposed(&self, vector: &mut [f64]) {
        for i in 0..vector.len() {
            let weight = vector[i];
            vector[i] *= self.diagonal[i];
            self.add_row(i, weight, vector);
        }
    }

    /// Replaces one vector g by L⁻ᵀ g.
    pub(crate) fn solve_transposed(&self, vector: &mut [f64]) {
        for i in (0..vector.len()).rev() {
            vector[i] *= self.reciprocals[i];
            self.add_row(i, -vector[i], vector);
        }
    }

    /// Adds a multiple of the entries of row i that lie below the diagonal.
    #[inline]
    fn add_row(&self, i: usize, weight: f64, vector: &mut [f64]) {
        if !self.is_diagonal() {
            vector.iter_mut().zip(self.row(i)).for_each(|(sum, entry)| *sum += weight * entry);
        }
    }

    #[inline(always)]
    fn row(&self, i: usize) -> &[f64] {
        &self.rows[(i * i - i) / 2..][..i]
    }

    #[inline(always)]
    fn column(&self, j: usize) -> &[f64] {
        let len = self.diagonal.len() - 1 - j;
        &self.columns[self.columns.len() - len * (len + 1) / 2..][..len]
    }

    #[inline(always)]
    fn scale_point<S: Simd, const SOLVE: bool>(&self, shift: &[f64], point: &mut [f64]) {
        let factors = if SOLVE { &self.reciprocals } else { &self.diagonal };
        for ((value, &factor), &shift) in point.iter_mut().zip(factors).zip(shift) {
            *value =
                if SOLVE { (*value - shift) * factor } else { fused::<S>(factor, *value, shift) };
        }
    }

    #[inline(always)]
    fn sweep_point<S: Simd, const SOLVE: bool>(&self, shift: &[f64], point: &mut [f64]) {
        let dim = point.len();
        if SOLVE {
            for (value, shift) in point.iter_mut().zip(shift) {
                *value -= shift;
            }
        }
        for step in 0..dim {
            let j = if SOLVE { step } else { dim - 1 - step };
            let weight = if SOLVE { -(point[j] * self.reciprocals[j]) } else { point[j] };
            point[j] = if SOLVE { -weight } else { fused::<S>(self.diagonal[j], weight, shift[j]) };
            for (value, &entry) in point[j + 1..].iter_mut().zip(self.column(j)) {
                *value = fused::<S>(entry, weight, *value);
            }
        }
    }

    /// `block[i]` holds coordinate i of every point.
    #[inline(always)]
    fn sweep_block<S: Simd, const SOLVE: bool>(&self, shift: &[f64], block: &mut [[f64; LANES]]) {
        let dim = block.len();
        for step in 0..dim {
            let i = if SOLVE { step } else { dim - 1 - step };
            let (row, mut sums) = (self.row(i), block[i]);
            for sum in &mut sums {
                *sum = if SOLVE {
                    *sum - shift[i]
                } else {
                    fused::<S>(self.diagonal[i], *sum, shift[i])
                };
            }
            for term in 0..i {
                let j = if SOLVE { term } else { i - 1 - term };
                let entry = if SOLVE { -row[j] } else { row[j] };
                for (sum, &value) in sums.iter_mut().zip(&block[j]) {
                    *sum = fused::<S>(entry, value, *sum);
                }
            }
            if SOLVE {
                for sum in &mut sums {
                    *sum *= self.reciprocals[i];
                }
            }
            block[i] = sums;
        }
    }
}

struct Sweep<'a, const SOLVE: bool> {
    matrix: &'a Triangular,
    shift: &'a [f64],
    points: &'a mut [f64],
}

impl<const SOLVE: bool> WithSimd for Sweep<'_, SOLVE> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { matrix, shift, points } = self;
        let dim = matrix.diagonal.len();
        if matrix.is_diagonal() {
            for point in points.chunks_exact_mut(dim) {
                matrix.scale_point::<S, SOLVE>(shift, point);
            }
            return;
        }
        let mut block = Vec::new();
        let mut groups = points.chunks_exact_mut(LANES * dim);
        for group in &mut groups {
            block.resize(dim, [0.0; LANES]);
            for (lane, point) in (0..LANES).zip(group.chunks_exact(dim)) {
                for (lanes, &value) in block.iter_mut().zip(point) {
                    lanes[lane] = value;
                }
            }
            matrix.sweep_block::<S, SOLVE>(shift, &mut block);
            for (lane, point) in (0..LANES).zip(group.chunks_exact_mut(dim)) {
                for (lanes, value) in block.iter().zip(point) {
                    *value = lanes[lane];
                }
            }
        }
        for point in groups.into_remainder().chunks_exact_mut(dim) {
            matrix.sweep_point::<S, SOLVE>(shift, point);
        }
    }
}
