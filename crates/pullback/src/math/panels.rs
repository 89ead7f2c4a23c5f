//! Symmetric matrices and their Cholesky factors, for a covariance that changes as a chain runs.
//!
//! They live in plain slices, so that they can be part of a chain's state and be updated without
//! allocating. Panel p holds rows 8p to 8p + 7 of the lower triangle, a column at a time, so every
//! operation is a run of whole vectors. A factor ends with the inverses of its diagonal blocks.

use pulp::{Simd, WithSimd};

use super::dispatch::arch;
use super::lanes::Lanes;

const ROWS: usize = 8;
/// A pivot is at least this share of its diagonal entry, whatever rounding has left of it.
const LEAST_PIVOT: f64 = 1e-14;

/// The numbers that hold a symmetric matrix.
#[inline]
pub fn matrix_len(dim: usize) -> usize {
    panel_start(dim.div_ceil(ROWS))
}

/// The numbers that hold a factor.
#[inline]
pub fn factor_len(dim: usize) -> usize {
    matrix_len(dim) + dim.div_ceil(ROWS) * ROWS * ROWS
}

/// Where an entry on or below the diagonal is.
#[inline(always)]
pub fn index(row: usize, column: usize) -> usize {
    panel_start(row / ROWS) + column * ROWS + row % ROWS
}

#[inline(always)]
fn panel_start(panel: usize) -> usize {
    ROWS * ROWS * (panel * (panel + 1) / 2)
}

/// Runs a block that uses `simd` with the best instruction set.
macro_rules! with_simd {
    (|$simd:ident, $($name:ident: $type:ty),*| $body:block) => {{
        struct Work<'a>($($type),*);
        impl<'a> WithSimd for Work<'a> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, $simd: S) {
                let Self($($name),*) = self;
                $body
            }
        }
        arch().dispatch(Work($($name),*))
    }};
}

/// The sum of the first columns of `panel`, each times its weight.
#[inline(always)]
fn combine<S: Simd>(simd: S, panel: &[f64], weights: &[f64]) -> [f64; ROWS] {
    let (columns, last_columns) = panel[..weights.len() * ROWS].as_chunks::<{ 4 * ROWS }>();
    let (weights, last_weights) = weights.as_chunks::<4>();
    let mut total = [0.0; ROWS];
    for part in 0..ROWS / S::F64_LANES {
        let first = part * S::F64_LANES;
        let mut sums = [Lanes::splat(simd, 0.0); 4];
        for (columns, weights) in columns.iter().zip(weights) {
            for (at, sum) in sums.iter_mut().enumerate() {
                let column = Lanes::load(simd, columns, at * ROWS + first);
                *sum = column.mul_add(column.constant(weights[at]), *sum);
            }
        }
        let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (column, &weight) in last_columns.chunks_exact(ROWS).zip(last_weights) {
            sum = Lanes::load(simd, column, first).mul_add(sum.constant(weight), sum);
        }
        sum.store(&mut total, first);
    }
    total
}

/// Writes `origin` + `scale` L v over v.
#[inline]
pub fn multiply_add(factor: &[f64], scale: f64, origin: &[f64], vector: &mut [f64]) {
    with_simd!(|simd, factor: &'a [f64], scale: f64, origin: &'a [f64], vector: &'a mut [f64]| {
        for panel in (0..vector.len().div_ceil(ROWS)).rev() {
            let (first, end) = (panel * ROWS, vector.len().min((panel + 1) * ROWS));
            let sums = combine(simd, &factor[panel_start(panel)..], &vector[..end]);
            for ((value, x), sum) in
                vector[first..end].iter_mut().zip(&origin[first..end]).zip(sums)
            {
                *value = x + scale * sum;
            }
        }
    })
}

/// Replaces v by L⁻¹ v.
#[inline]
pub fn solve(factor: &[f64], vector: &mut [f64]) {
    with_simd!(|simd, factor: &'a [f64], vector: &'a mut [f64]| {
        let inverses = factor[matrix_len(vector.len())..].chunks_exact(ROWS * ROWS);
        for (panel, inverse) in inverses.enumerate() {
            let (solved, rest) = vector.split_at_mut(panel * ROWS);
            let mut left = combine(simd, &factor[panel_start(panel)..], solved);
            for (left, value) in left.iter_mut().zip(&*rest) {
                *left = value - *left;
            }
            for (value, solution) in rest.iter_mut().zip(combine(simd, inverse, &left)) {
                *value = solution;
            }
        }
    })
}

/// Adds `weight` v vᵀ to a symmetric matrix.
#[inline]
pub fn add_outer(matrix: &mut [f64], weight: f64, vector: &[f64]) {
    with_simd!(|simd, matrix: &'a mut [f64], weight: f64, vector: &'a [f64]| {
        for (panel, values) in vector.chunks(ROWS).enumerate() {
            let mut rows = [0.0; ROWS];
            for (row, value) in rows.iter_mut().zip(values) {
                *row = weight * value;
            }
            let columns = matrix[panel_start(panel)..panel_start(panel + 1)].chunks_exact_mut(ROWS);
            for (column, &value) in columns.zip(vector) {
                for part in 0..ROWS / S::F64_LANES {
                    let first = part * S::F64_LANES;
                    let (old, rows) =
                        (Lanes::load(simd, column, first), Lanes::load(simd, &rows, first));
                    rows.mul_add(old.constant(value), old).store(column, first);
                }
            }
        }
    })
}

/// Writes the Cholesky factor of a positive definite matrix.
///
/// `row` is a buffer of the matrix's size.
pub fn factorise(matrix: &[f64], factor: &mut [f64], row: &mut [f64]) {
    let dim = row.len();
    with_simd!(|simd, matrix: &'a [f64], factor: &'a mut [f64], row: &'a mut [f64]| {
        for j in 0..row.len() {
            for (k, entry) in row[..j].iter_mut().enumerate() {
                *entry = factor[index(j, k)];
            }
            let mut inverse = 0.0;
            for panel in j / ROWS..row.len().div_ceil(ROWS) {
                let at = index(panel * ROWS, j);
                let mut column = combine(simd, &factor[panel_start(panel)..], &row[..j]);
                for (left, entry) in column.iter_mut().zip(&matrix[at..at + ROWS]) {
                    *left = entry - *left;
                }
                if panel == j / ROWS {
                    let least = (LEAST_PIVOT * matrix[index(j, j)]).max(f64::MIN_POSITIVE);
                    let pivot = column[j % ROWS].max(least);
                    column[..j % ROWS].fill(0.0);
                    (column[j % ROWS], inverse) = (pivot, pivot.sqrt().recip());
                }
                for (entry, left) in factor[at..at + ROWS].iter_mut().zip(column) {
                    *entry = inverse * left;
                }
            }
        }
    });
    let (lower, inverses) = factor.split_at_mut(matrix_len(dim));
    for (panel, inverse) in inverses.chunks_exact_mut(ROWS * ROWS).enumerate() {
        let first = panel * ROWS;
        let size = ROWS.min(dim - first);
        for (j, column) in inverse.chunks_exact_mut(ROWS).take(size).enumerate() {
            for i in j..size {
                let known: f64 =
                    (j..i).map(|k| lower[index(first + i, first + k)] * column[k]).sum();
                column[i] = (f64::from(i == j) - known) / lower[index(first + i, first + i)];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::map::{Affine, Map};
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn factors_agree_with_those_of_dense_matrices() {
        let mut stream = stream(1, Purpose::Draws, 0);
        for dim in [1, 2, 7, 8, 9, 20, 37] {
            let (mut matrix, mut dense) = (vec![0.0; matrix_len(dim)], vec![0.0; dim * dim]);
            let mut vector = vec![0.0; dim];
            for _ in 0..3 * dim {
                fill_normal(&mut stream, &mut vector);
                add_outer(&mut matrix, 0.7, &vector);
                for (at, entry) in dense.iter_mut().enumerate() {
                    *entry += 0.7 * vector[at / dim] * vector[at % dim];
                }
            }
            let (origin, mut factor) = (vec![0.0; dim], vec![0.0; factor_len(dim)]);
            let exact = Affine::from_covariance(&origin, &dense).unwrap();
            factorise(&matrix, &mut factor, &mut origin.clone());

            let close = |a: &[f64], b: &[f64]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-11);
            let mut image = vector.clone();
            multiply_add(&factor, 1.0, &origin, &mut image);
            assert!(close(&image, &exact.eval_irt(&vector).unwrap().points));
            solve(&factor, &mut image);
            assert!(close(&image, &vector));
        }
    }
}
