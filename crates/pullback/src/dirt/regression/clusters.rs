//! Gaussians fitted to weighted points. They need no smoothness, only where the mass is.

use faer::linalg::solvers::DenseSolveCore;
use faer::{Mat, Side};

use super::archive::Archive;
use super::{Blend, Component, Order};
use crate::approximate::Mode;
use crate::math::sums::log_add;
use crate::run::Result;

/// The Gaussian with the weighted mean and covariance of the points, and the weights' sum as its
/// weight. Few effective points cannot tell a covariance, so it is drawn towards that of `like`.
pub fn moments(us: &[f64], weights: &[f64], like: Option<&Component>) -> Option<Mode> {
    let (dim, total) = (us.len() / weights.len(), weights.iter().sum::<f64>());
    let kept: Vec<usize> = (0..weights.len()).filter(|&i| weights[i] > 1e-8 * total).collect();
    let mean_of =
        |j: usize| kept.iter().map(|&i| weights[i] * us[i * dim + j]).sum::<f64>() / total;
    let mean: Vec<f64> = (0..dim).map(mean_of).collect();
    let centred = Mat::from_fn(kept.len(), dim, |row, j| {
        (weights[kept[row]] / total).sqrt() * (us[kept[row] * dim + j] - mean[j])
    });
    let mut covariance = centred.transpose() * &centred;
    let effective = total * total / weights.iter().map(|weight| weight * weight).sum::<f64>();
    let doubt = dim as f64 / (dim as f64 + effective);
    if let Some(like) = like {
        let known = like.affine.covariance().ok()?;
        // Its shape is borrowed, but no more of its size than the points suggest.
        let whitened = like
            .whiten(&kept.iter().flat_map(|i| &us[i * dim..][..dim]).copied().collect::<Vec<_>>())
            .ok()?;
        let centre = like.whiten(&mean).ok()?;
        let spread: f64 = (whitened.chunks_exact(dim).zip(&kept))
            .map(|(r, &i)| {
                weights[i] * r.iter().zip(&centre).map(|(r, c)| (r - c).powi(2)).sum::<f64>()
            })
            .sum();
        let size = (spread / (total * dim as f64) + 1.0 / effective).min(1.0);
        covariance *= 1.0 - doubt;
        for (at, entry) in known.iter().enumerate() {
            covariance[(like.order[at / dim], like.order[at % dim])] += doubt * size * entry;
        }
    }
    let precision = covariance.llt(Side::Lower).ok()?.inverse();
    let symmetric =
        |at: usize| 0.5 * (precision[(at / dim, at % dim)] + precision[(at % dim, at / dim)]);
    Mode::of_gaussian(mean, (0..dim * dim).map(symmetric).collect(), total.ln()).ok()
}

/// The component that starts as [`moments`].
pub fn cluster(us: &[f64], weights: &[f64], like: Option<&Component>) -> Option<Component> {
    Component::gaussian(&moments(us, weights, like)?, Order::StiffLast).ok()
}

/// A new component about archive point `seed`, where `fit` is too low.
///
/// It starts from the point's nearest neighbours, and takes steps of expectation-maximisation with
/// the rest of the mixture held fixed (Verbeek, Vlassis and Kröse 2003, "Efficient greedy learning
/// of Gaussian mixture models").
pub fn patch(
    archive: &Archive,
    targets: &[f64],
    fit: &Blend,
    fitted: &[f64],
    seed: usize,
) -> Result<Option<Component>> {
    let (dim, us) = (fit.dim, &archive.us);
    let target = archive.shares(targets);
    let mut nearest: Option<(f64, &Component)> = None;
    for component in &fit.components {
        let log_density = component.log_densities(&us[seed * dim..][..dim])?[0];
        if nearest.is_none_or(|(best, _)| log_density > best) {
            nearest = Some((log_density, component));
        }
    }
    let Some((_, parent)) = nearest else { return Ok(None) };

    // Neighbours are counted among the points that are about as high as the seed, or higher.
    let mut patch = parent.clone();
    let mut weights = vec![0.0; archive.len()];
    for _ in 0..2 {
        let rs = patch.whiten(us)?;
        let distance =
            |i: usize| (0..dim).map(|j| (rs[i * dim + j] - rs[seed * dim + j]).powi(2)).sum();
        let high =
            (0..archive.len()).filter(|&i| targets[i] > targets[seed] - 2.0 - 0.5 * dim as f64);
        let mut near: Vec<(f64, usize)> = high.map(|i| (distance(i), i)).collect();
        near.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        weights.fill(0.0);
        near.iter().take(6 * (dim + 1)).for_each(|&(_, i)| weights[i] = 1.0);
        let Some(local) = cluster(us, &weights, Some(&patch)) else { return Ok(None) };
        patch = local;
    }
    let mass: f64 = weights.iter().zip(&target.values).map(|(near, share)| near * share).sum();
    patch.log_weight = mass.ln() + target.log_mass;
    // One huge weight must not make a spike of it.
    let cap = 1.0 / (archive.len() as f64).sqrt() * 0.1;
    for _ in 0..3 {
        let own = patch.log_densities(us)?;
        let mut mass = 0.0;
        for (i, weight) in weights.iter_mut().enumerate() {
            let responsibility = (own[i] - log_add(own[i], fitted[i])).exp().max(0.0);
            mass += responsibility * target.values[i];
            *weight = responsibility * target.values[i].min(cap);
        }
        let Some(next) = cluster(us, &weights, Some(&patch)) else { return Ok(None) };
        patch = Component { log_weight: mass.ln() + target.log_mass, ..next };
    }
    Ok(Some(patch).filter(|patch| patch.log_weight.is_finite()))
}
