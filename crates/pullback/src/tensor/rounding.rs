//! Rounding: the lowest ranks that keep a train within a tolerance.
//!
//! Oseledets (2011), "Tensor-train decomposition". The train is first rotated so that, at every
//! bond, its functions are the singular vectors. Any rounding then only drops the last of them.

use std::sync::Arc;

use faer::linalg::solvers::Svd;
use faer::{Mat, MatRef};

use super::cross::{Axis, Swept};
use super::train::{Core, reversed};
use crate::run::{Error, Result};

pub fn thin_svd(matrix: MatRef<'_, f64>) -> Result<Svd<f64>> {
    (matrix.thin_svd())
        .map_err(|_| Error::Failed("a singular value decomposition did not converge".into()))
}

/// The squares of the singular values.
pub fn energies(svd: &Svd<f64>) -> Vec<f64> {
    svd.S().column_vector().iter().map(|value| value * value).collect()
}

/// How many of the falling `energies` hold all but a share `tolerance`² of their sum.
pub fn needed_rank(energies: &[f64], tolerance: f64, max_rank: usize) -> usize {
    let mut allowance = tolerance.powi(2) * energies.iter().sum::<f64>();
    let dropped = energies.iter().rev().take_while(|&energy| {
        allowance -= energy;
        allowance > 0.0
    });
    (energies.len() - dropped.count()).clamp(1, max_rank)
}

impl Swept {
    /// Rotates the cores, and returns the squared singular values at each bond. They sum to 1.
    pub fn diagonalise(&mut self, axes: &[Arc<Axis>]) -> Result<Vec<Vec<f64>>> {
        if self.went_forward {
            return diagonalise(&mut self.cores, axes);
        }
        let (mut cores, axes) = (reversed(&self.cores), axes.iter().rev().cloned());
        let spectra = diagonalise(&mut cores, &axes.collect::<Vec<_>>())?;
        self.cores = reversed(&cores);
        Ok(spectra.into_iter().rev().collect())
    }
}

/// Every core must have orthonormal columns, as a forward sweep leaves them.
fn diagonalise(cores: &mut [Core], axes: &[Arc<Axis>]) -> Result<Vec<Vec<f64>>> {
    let mut spectra = vec![Vec::new(); cores.len() - 1];
    for k in (1..cores.len()).rev() {
        let (core, weights) = (&mut cores[k], &axes[k].weights);
        for function in core.values.chunks_exact_mut(core.size) {
            function.iter_mut().zip(weights).for_each(|(value, weight)| *value *= weight);
        }
        let height = core.right * core.size;
        let svd = thin_svd(MatRef::from_column_major_slice(&core.values, height, core.left))?;
        *core = Core::from_fn(svd.U().ncols(), core.right, core.size, |a, b, node| {
            svd.U()[(b * weights.len() + node, a)] / weights[node]
        });
        let (carried, before): (Mat<f64>, _) = (svd.V() * svd.S(), &mut cores[k - 1]);
        let mut values = Vec::with_capacity(before.left * carried.ncols() * before.size);
        for row in before.values.chunks_exact(before.right * before.size) {
            let product =
                MatRef::from_column_major_slice(row, before.size, before.right) * &carried;
            (0..product.ncols()).for_each(|b| values.extend(product.col_as_slice(b)));
        }
        (before.right, before.values) = (carried.ncols(), values);
        spectra[k - 1] = energies(&svd);
    }
    Ok(spectra)
}

/// Cuts diagonalised cores down. With them comes a bound on the relative L² error, which is within
/// `tolerance` unless `max_rank` forbids it.
pub fn round(
    cores: &[Core],
    spectra: &[Vec<f64>],
    tolerance: f64,
    max_rank: usize,
) -> (Vec<Core>, f64) {
    let each = tolerance / (spectra.len() as f64).sqrt();
    let (mut left, mut lost) = (1, 0.0);
    let cut = cores.iter().enumerate().map(|(k, core)| {
        let energies = spectra.get(k).map_or(&[1.0][..], |energies| &energies[..core.right]);
        let right = needed_rank(energies, each, max_rank);
        lost += energies[right..].iter().sum::<f64>();
        core.block(std::mem::replace(&mut left, right), right)
    });
    (cut.collect(), lost.sqrt())
}
