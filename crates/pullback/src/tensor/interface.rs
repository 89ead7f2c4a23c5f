//! What a cross knows of the coordinates on one side of a core.

use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef};

use super::cross::Axis;
use crate::math::maxvol::maxvol;

/// A grid point, or the part of one on one side of a core.
#[derive(Debug, Clone)]
pub struct Pivot {
    /// A node for each coordinate; only those on the pivot's side count.
    pub nodes: Vec<u16>,
    /// The sum of those nodes' keys.
    pub key: u64,
    /// The log of the product of their weights.
    pub log_weight: f64,
    /// The log norm of the interface's functions there.
    pub log_norm: f64,
}

/// Orthonormal functions of the coordinates on one side of a core, known at as many pivots.
#[derive(Debug, Clone)]
pub struct Interface {
    pub pivots: Vec<Pivot>,
    /// Row i holds the functions at pivot i, scaled to unit norm.
    values: Mat<f64>,
}

impl Interface {
    /// The constant function of no coordinates.
    pub fn end(dim: usize) -> Self {
        let pivot = Pivot { nodes: vec![0; dim], key: 0, log_weight: 0.0, log_norm: 0.0 };
        Self { pivots: vec![pivot], values: Mat::identity(1, 1) }
    }

    pub fn unknown() -> Self {
        Self { pivots: Vec::new(), values: Mat::new() }
    }

    /// Turns values at the pivots, a row for each, into coefficients of the functions.
    pub fn coefficients(&self, values: MatRef<'_, f64>) -> Mat<f64> {
        self.values.partial_piv_lu().solve(values)
    }

    /// The interface with one more coordinate, whose functions have the coefficients `functions`.
    pub fn extended(
        &self,
        (coordinate, axis, keys): (usize, &Axis, &[u64]),
        functions: &Mat<f64>,
    ) -> Self {
        let (rank, size) = (self.pivots.len(), axis.nodes.len());
        let mut values = Mat::zeros(rank * size, functions.ncols());
        for column in 0..functions.ncols() {
            let product = &self.values
                * MatRef::from_column_major_slice(functions.col_as_slice(column), rank, size);
            for (node, rows) in values.col_as_slice_mut(column).chunks_exact_mut(rank).enumerate() {
                rows.copy_from_slice(product.col_as_slice(node));
            }
        }
        let log_sizes: Vec<f64> =
            self.pivots.iter().map(|pivot| pivot.log_norm + pivot.log_weight).collect();
        let peak = log_sizes.iter().copied().fold(f64::MIN, f64::max);
        let sizes: Vec<f64> =
            log_sizes.iter().map(|log_size| (log_size - peak).exp().max(1e-8)).collect();
        let weighted = Mat::from_fn(rank * size, values.ncols(), |row, column| {
            values[(row, column)] * sizes[row % rank]
        });

        let rows = maxvol(weighted.as_ref());
        let norms: Vec<f64> =
            rows.iter().map(|&row| values.row(row).norm_l2().max(f64::MIN_POSITIVE)).collect();
        let pivots = rows.iter().zip(&norms).map(|(row, norm)| {
            let (node, mut pivot) = (row / rank, self.pivots[row % rank].clone());
            pivot.nodes[coordinate] = node as u16;
            pivot.key = pivot.key.wrapping_add(keys[node]);
            pivot.log_weight += axis.weights[node].ln();
            pivot.log_norm += (norm / axis.weights[node]).ln();
            pivot
        });
        Self {
            pivots: pivots.collect(),
            values: Mat::from_fn(rows.len(), rows.len(), |i, j| values[(rows[i], j)] / norms[i]),
        }
    }
}
