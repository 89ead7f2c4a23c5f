//! Adds components where a mixture is too low.

use super::clusters::patch;
use super::{Archive, Blend, refit};
use crate::dirt::pool::log_add;
use crate::run::{Monitor, Result};
use crate::tune;

const MOST_COMPONENTS: usize = 48;
/// In more dimensions, a Gaussian cannot be told from a point's neighbours.
const LARGEST_DIM: usize = 24;

/// Each point's part in the χ² divergence of the target from the proposal that `fit` gives. With
/// that divergence at x, an effective draw costs 1 + x evaluations.
pub fn shortfalls(fit: &Blend, archive: &Archive) -> Result<Vec<f64>> {
    let goal = archive.shares(&archive.log_targets(1.0));
    let given = archive.shares(&fit.guarded().log_densities(&archive.us)?);
    let pairs = goal.values.iter().zip(&given.values);
    Ok(pairs.map(|(p, q)| (p - q).powi(2) / q.max(1e-12 * p).max(1e-300)).collect())
}

/// Tries up to `most` new components, and keeps them if they save evaluations on the way to
/// `wanted` effective draws. Returns whether they did, or `None` if nothing was worth trying.
pub fn mend(
    fit: &mut Blend,
    archive: &Archive,
    most: usize,
    wanted: f64,
    monitor: &dyn Monitor,
) -> Result<Option<bool>> {
    if fit.dim > LARGEST_DIM {
        return Ok(None);
    }
    let targets = archive.log_targets(1.0);
    let mut fitted = fit.log_densities(&archive.us)?;
    let mut shortfall = shortfalls(fit, archive)?;
    let before: f64 = shortfall.iter().sum();
    let (mut trial, mut at_stake) = (fit.clone(), None);
    for _ in 0..most.min(MOST_COMPONENTS.saturating_sub(fit.components.len())) {
        let low = (0..archive.len()).filter(|&i| targets[i] > fitted[i] + tune("LOW", 0.4));
        let total: f64 = low.clone().map(|i| shortfall[i]).sum();
        let Some(seed) = low.max_by(|&a, &b| shortfall[a].total_cmp(&shortfall[b])) else { break };
        if total * wanted < tune("WORTH", 30.0) {
            break;
        }
        at_stake.get_or_insert(total);
        shortfall[seed] = 0.0;
        let Some(patch) = patch(archive, &targets, &trial, &fitted, seed)? else { continue };
        let own = Blend::new(fit.dim, vec![patch.clone()]).log_densities(&archive.us)?;
        for ((fitted, own), shortfall) in fitted.iter_mut().zip(own).zip(&mut shortfall) {
            let sum = log_add(*fitted, own);
            *shortfall *= (*fitted - sum).exp().min(1.0);
            *fitted = sum;
        }
        trial.components.push(patch);
    }
    let Some(at_stake) = at_stake else { return Ok(None) };
    refit(&mut trial, archive, 2, monitor)?;
    let after: f64 = shortfalls(&trial, archive)?.iter().sum();
    if tune("DEBUG", 0.0) > 0.0 {
        eprintln!(
            "    patch {before:.4} -> {after:.4} (low {at_stake:.4}) K {}",
            trial.components.len()
        );
    }
    let pays = before - after > tune("PATCHGAIN", 0.3) * at_stake;
    if pays {
        *fit = trial;
    }
    Ok(Some(pays))
}
