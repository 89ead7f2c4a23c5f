//! Changes to a mixture that are kept only if they make it a better proposal.

use super::clusters::patch;
use super::coverage::log_unseen;
use super::{Aim, Archive, Blend, refit};
use crate::math::sums::log_add;
use crate::run::{Monitor, Result};

/// Components take time to fit, so there is at most one for 200 effective draws, within this range.
const MOST_COMPONENTS: (usize, usize) = (10, 40);
/// A component is negligible if its log weight is this far below that of the whole.
pub const NEGLIGIBLE: f64 = 14.0;
/// In more dimensions, weights are too uneven to tell where mass is missing.
const LARGEST_DIM: usize = 24;
/// A weight above this many times the mean counts by its logarithm, or one point would decide all.
const LARGE_WEIGHT: f64 = 30.0;
/// A fit is rough if an effective draw costs more evaluations than this.
const ROUGH: f64 = 1.3;
/// A fit to the mass must leave less than this share of what regression wastes, since regression
/// also learns from the low points and so does better on new draws.
const HANDICAP: f64 = 0.75;
/// No component is tried for fewer evaluations than this.
const LEAST_SAVING: f64 = 60.0;

pub fn softened(weight: f64) -> f64 {
    LARGE_WEIGHT * (weight / LARGE_WEIGHT).asinh()
}

/// Each point's part in the χ² divergence of the target from the proposal that `fit` gives. With
/// that divergence at x, an effective draw costs 1 + x evaluations.
fn shortfalls(fit: &Blend, archive: &Archive) -> Result<Vec<f64>> {
    let targets = archive.log_targets(1.0);
    let goal = archive.shares(&targets);
    let given = fit.guarded().log_densities(&archive.us)?;
    // Mass that the proposal has where there are no points is wasted, and must count as such.
    let seen = archive.shares(&given);
    let (log_seen, waste) = (seen.log_mass, log_unseen(&seen, 0.0).exp());
    let part = |i: usize| {
        let (p, q) = (goal.values[i], (given[i] - archive.log_coverage[i] - log_seen).exp());
        let weight = (targets[i] - goal.log_mass - given[i] + log_seen).min(700.0).exp();
        (p * (softened(weight) * waste - 2.0) + q).max(0.0)
    };
    Ok((0..archive.len()).map(part).collect())
}

fn cost(fit: &Blend, archive: &Archive) -> Result<f64> {
    Ok(1.0 + shortfalls(fit, archive)?.iter().sum::<f64>())
}

/// Refits by `aim`, and returns the cost of an effective draw.
///
/// Far from a target that it cannot follow, regression may give up part of the mass. So if the fit
/// got worse, or is rough and the caller `is_curious`, the other aim is tried, and may take over.
pub fn refit_safely(
    fit: &mut Blend,
    archive: &Archive,
    aim: &mut Aim,
    passes: usize,
    is_curious: bool,
    monitor: &dyn Monitor,
) -> Result<f64> {
    let mut other = fit.clone();
    refit(fit, archive, *aim, passes, monitor)?;
    if fit.dim > LARGEST_DIM {
        return Ok(f64::NAN);
    }
    let (before, after) = (cost(&other, archive)?, cost(fit, archive)?);
    if after < 1.02 * before && !(is_curious && (after > ROUGH || *aim == Aim::Mass)) {
        return Ok(after);
    }
    let other_aim = if *aim == Aim::Mass { Aim::Density } else { Aim::Mass };
    refit(&mut other, archive, other_aim, passes, monitor)?;
    let rival = cost(&other, archive)?;
    let handicap = if *aim == Aim::Mass { 1.0 / HANDICAP } else { HANDICAP };
    if rival - 1.0 < handicap * (after - 1.0) {
        (*fit, *aim) = (other, other_aim);
        return Ok(rival);
    }
    Ok(after)
}

/// Tries up to `most` new components where `fit` is too low, and keeps them if they save evaluations
/// on the way to `wanted` effective draws. Returns whether they did, or `None` if none was tried.
pub fn mend(
    fit: &mut Blend,
    archive: &Archive,
    mut aim: Aim,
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
    let before = 1.0 + shortfall.iter().sum::<f64>();
    let (mut trial, mut at_stake) = (fit.clone(), None);
    let limit = (wanted as usize / 200).clamp(MOST_COMPONENTS.0, MOST_COMPONENTS.1);
    for _ in 0..most.min(limit.saturating_sub(fit.components.len())) {
        let low = (0..archive.len()).filter(|&i| targets[i] > fitted[i] + 0.4);
        let total: f64 = low.clone().map(|i| shortfall[i]).sum();
        let Some(seed) = low.max_by(|&a, &b| shortfall[a].total_cmp(&shortfall[b])) else { break };
        if total * wanted < LEAST_SAVING {
            break;
        }
        at_stake.get_or_insert(total);
        shortfall[seed] = 0.0;
        let Some(patch) = patch(archive, &targets, &trial, &fitted, seed)? else { continue };
        let own = patch.log_densities(&archive.us)?;
        for ((fitted, own), shortfall) in fitted.iter_mut().zip(own).zip(&mut shortfall) {
            let sum = log_add(*fitted, own);
            *shortfall *= (*fitted - sum).exp().min(1.0);
            *fitted = sum;
        }
        trial.components.push(patch);
    }
    let Some(at_stake) = at_stake else { return Ok(None) };
    let after = refit_safely(&mut trial, archive, &mut aim, 2, false, monitor)?;
    // New terms seem to help even when they only follow the noise of the points.
    let added = trial.term_count().saturating_sub(fit.term_count()) as f64;
    let illusion = (before - 1.0) * added / archive.shares(&targets).effective_size();
    let pays = before - after > (0.3 * at_stake).min(0.02 * before + illusion);
    if pays {
        *fit = trial;
    }
    Ok(Some(pays))
}

/// Drops the components of negligible weight. One that still answers for some of the target's mass
/// gets that mass for its weight instead, or a mode could be lost to one bad step.
pub fn prune(fit: &mut Blend, archive: &Archive) -> Result<()> {
    let floor = fit.log_mass() - NEGLIGIBLE;
    if fit.components.iter().all(|one| one.log_weight > floor) {
        return Ok(());
    }
    let (targets, fitted) = (archive.log_targets(1.0), fit.log_densities(&archive.us)?);
    for component in fit.components.iter_mut().filter(|one| one.log_weight <= floor) {
        let mut own = component.log_densities(&archive.us)?;
        for ((own, target), fitted) in own.iter_mut().zip(&targets).zip(&fitted) {
            *own = (*own - fitted + target).max(f64::NEG_INFINITY);
        }
        component.log_weight = archive.shares(&own).log_mass;
    }
    fit.components.retain(|one| one.log_weight > floor);
    Ok(())
}
