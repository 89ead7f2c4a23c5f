//! Diagnostics that look at all coordinates together, and batch means.

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Par, Side};

use super::moments::{Cloud, Frame};
use super::{Draws, EssMethod, SampleEstimator, ess};
use crate::run::{Error, Result, check_room, numbers_in};

/// A coordinate with less than this share of its variance to itself depends on the others.
const DEPENDENT: f64 = 1e-12;

/// The length of a batch for `chains` chains of `len` draws with autocorrelation time `time`.
///
/// The usual √len would report √len effective draws for any chain, however slow. So it grows with
/// the time, at the rate (N τ²)^⅓ that balances bias and variance (Flegal and Jones 2010).
pub(super) fn batch_len(chains: usize, len: usize, time: f64) -> usize {
    let balanced = ((chains * len) as f64 * time * time).cbrt();
    (balanced as usize).max(len.isqrt()).min(len / 2)
}

/// The means of consecutive batches of `size` points. Each chain's earliest draws are left over.
pub(super) fn batch_means(values: &[f64], dim: usize, len: usize, size: usize) -> Vec<f64> {
    let batches = values.chunks_exact(len * dim).flat_map(|chain| chain.rchunks_exact(size * dim));
    batches.flat_map(|values| Cloud { values, dim, weights: None }.mean()).collect()
}

/// N (det Λ / det Σ)^(1/d), for the draws' covariance Λ and the batch means' estimate Σ of that in
/// the central limit theorem (Vats, Flegal and Jones 2019, Biometrika 106).
pub(super) fn multivariate_ess(draws: &Draws) -> Result<f64> {
    let (dim, chains, len) = (draws.dim(), draws.chains(), draws.chain_len());
    let least = ess(draws, EssMethod::Mean)?.into_iter().fold(f64::INFINITY, f64::min);
    let time = draws.len() as f64 / least;
    // A determinant needs more batches than coordinates, and batches no shorter than the time.
    let size = batch_len(chains, len, time).min(len / (2 * (dim + 1)).div_ceil(chains));
    if least == 0.0 || (size as f64) < time.max(1.0) {
        return Ok(0.0);
    }
    check_room("the covariance", numbers_in(&[4, dim, dim]))?;
    let all = Cloud { values: draws.values(), dim, weights: None };
    let (frame, means) = (all.frame(), batch_means(draws.values(), dim, len, size));
    let log_determinant = |cloud: Cloud| -> Result<f64> {
        let centred = Frame { origin: cloud.mean(), unit: frame.unit.clone() };
        let (factor, count) = (cholesky(&cloud.scatter(&centred)?, dim)?, cloud.len() as f64);
        // Each squared pivot of a Wishart matrix is a χ² variable, whose logarithm has a known
        // bias. Left in, it would overstate the ESS by a quarter with 2 d batches.
        let bias = |at: usize| xsf::digamma((count - 1.0 - at as f64) / 2.0) + (2.0 / count).ln();
        Ok((0..dim).map(|at| 2.0 * factor[(at, at)].ln() - bias(at)).sum())
    };
    let log_ratio = log_determinant(all)? - log_determinant(Cloud { values: &means, ..all })?;
    Ok(draws.len() as f64 / size as f64 * (log_ratio / dim as f64).exp())
}

/// The multivariate potential scale reduction factor of Brooks and Gelman (1998), on split chains.
///
/// It is √((n − 1) / n + (1 + 1 / m) λ) for m half chains of n draws, where λ is the largest
/// eigenvalue of the covariance of their means relative to their mean covariance. So it finds
/// disagreement along any direction. It is infinite if a chain is constant or too short.
pub fn mpsrf(draws: &Draws) -> Result<f64> {
    let (dim, len, count) = (draws.dim(), draws.chain_len(), 2 * draws.chains());
    let half = len / 2;
    draws.check_room()?;
    if !draws.map_columns(|column| super::diagnostics::is_usable(column, len)).iter().all(|&ok| ok)
        || count * (half - 1) <= dim
    {
        return Ok(f64::INFINITY);
    }
    check_room("the covariance", numbers_in(&[5, dim, dim + count]))?;
    let overall = Cloud { values: draws.values(), dim, weights: None }.frame();
    let (mut within, mut means) = (crate::run::zeros("the covariance", &[dim, dim])?, Vec::new());
    let (n, m) = (half as f64, count as f64);
    for chain in draws.values().chunks_exact(len * dim) {
        for values in [&chain[..half * dim], &chain[(len - half) * dim..]] {
            let cloud = Cloud { values, dim, weights: None };
            let frame = Frame { origin: cloud.mean(), unit: overall.unit.clone() };
            let terms = within.iter_mut().zip(cloud.scatter(&frame)?);
            terms.for_each(|(sum, term)| *sum += term * n / ((n - 1.0) * m));
            means.extend(overall.express(&frame.origin));
        }
    }
    let centre = Cloud { values: &means, dim, weights: None }.mean();
    let mut spread = Mat::from_fn(dim, count, |at, chain| means[chain * dim + at] - centre[at]);
    solve_lower_triangular_in_place(cholesky(&within, dim)?.as_ref(), spread.as_mut(), Par::Seq);
    let svd = spread.thin_svd().map_err(|_| Error::Failed("the SVD did not converge".into()))?;
    let largest = svd.S()[0].powi(2) / (m - 1.0);
    Ok(((n - 1.0) / n + (1.0 + 1.0 / m) * largest).sqrt())
}

fn cholesky(matrix: &[f64], dim: usize) -> Result<Mat<f64>> {
    let matrix = MatRef::from_column_major_slice(matrix, dim, dim);
    let factor = matrix.llt(Side::Lower).ok().map(|llt| llt.L().to_owned());
    let regular = |factor: &Mat<f64>| {
        (0..dim).all(|at| factor[(at, at)].powi(2) > DEPENDENT * matrix[(at, at)])
    };
    factor.filter(regular).ok_or_else(|| {
        Error::invalid(
            "draws",
            "has a coordinate that is a linear function of others: leave it out",
        )
    })
}
