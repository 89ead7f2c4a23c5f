//! Well-conditioned rows of a tall matrix.

use faer::{Mat, MatRef};

/// A swap must multiply the volume by this much.
const WORTHWHILE_GAIN: f64 = 1.05;

/// Chooses r rows I of an n × r matrix A so that |det A\[I\]| is nearly the largest possible, and
/// every entry of A A\[I\]⁻¹ is at most 1.05 in magnitude.
///
/// Goreinov, Oseledets, Savostyanov, Tyrtyshnikov and Zamarashkin (2010), "How to find a good
/// submatrix". The start is that of Gaussian elimination with row pivoting.
pub fn maxvol(matrix: MatRef<'_, f64>) -> Vec<usize> {
    let mut coefficients = matrix.to_owned();
    let mut rows = Vec::with_capacity(matrix.ncols());
    for column in 0..matrix.ncols() {
        let (row, size) = largest(coefficients.col_as_slice(column));
        if size > 0.0 {
            exchange(&mut coefficients, row, column);
            rows.push(row);
        } else {
            rows.extend((0..matrix.nrows()).find(|row| !rows.contains(row)));
        }
    }
    for _ in 0..10 * rows.len() {
        let best = (0..rows.len())
            .map(|column| (largest(coefficients.col_as_slice(column)), column))
            .max_by(|a, b| a.0.1.total_cmp(&b.0.1))
            .filter(|((_, gain), _)| *gain > WORTHWHILE_GAIN);
        let Some(((row, _), column)) = best else { break };
        exchange(&mut coefficients, row, column);
        rows[column] = row;
    }
    rows
}

fn largest(column: &[f64]) -> (usize, f64) {
    let size = column.iter().fold(0.0, |size: f64, value| size.max(value.abs()));
    (column.iter().position(|value| value.abs() == size).unwrap_or(0), size)
}

/// Combines columns so that `row` becomes the unit vector of `column`.
fn exchange(matrix: &mut Mat<f64>, row: usize, column: usize) {
    let scale = matrix[(row, column)];
    let pivot: Vec<f64> = matrix.col_as_slice(column).iter().map(|value| value / scale).collect();
    for other in 0..matrix.ncols() {
        let values = matrix.col_as_slice_mut(other);
        let factor = values[row];
        values.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
    }
    matrix.col_as_slice_mut(column).copy_from_slice(&pivot);
}

#[cfg(test)]
mod tests {
    use faer::linalg::solvers::DenseSolveCore;
    use rand::RngExt;

    use super::*;
    use crate::run::{Purpose, stream};

    #[test]
    fn the_chosen_rows_dominate_random_matrices() {
        let mut random = stream(1, Purpose::Draws, 0);
        for _ in 0..50 {
            let rank = random.random_range(1..8);
            let height = rank + random.random_range(0..40);
            let matrix =
                Mat::from_fn(height, rank, |_, _| random.random_range(-1.0..1.0f64).powi(5));
            let rows = maxvol(matrix.as_ref());
            let chosen = Mat::from_fn(rank, rank, |i, j| matrix[(rows[i], j)]);
            let coefficients = &matrix * chosen.partial_piv_lu().inverse();
            assert!(coefficients.norm_max() <= WORTHWHILE_GAIN + 1e-6);
        }
    }
}
