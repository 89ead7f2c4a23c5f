//! Lowers the loss: new terms, a Gauss-Newton matrix, and quasi-Newton steps from it.

use faer::linalg::solvers::{Llt, Solve};
use faer::{Col, ColRef, Mat, Side};

use super::Blend;
use super::archive::Archive;
use super::data::{Aim, Data};
use super::products::{Slot, coefficients, descent, gram};
use super::selection::{candidates, install, ridge, select};
use crate::run::{Monitor, Result};

/// The most terms of a mixture.
pub const MOST_TERMS: usize = 2500;
/// Each term needs this many trusted points.
const POINTS_A_TERM: f64 = 3.0;
/// Evaluations of the loss in one pass.
const MOST_TRIALS: usize = 12;

/// Refits `fit` to the archive in up to `passes`, each of which may add and drop terms.
pub fn refit(
    fit: &mut Blend,
    archive: &Archive,
    aim: Aim,
    passes: usize,
    monitor: &dyn Monitor,
) -> Result<()> {
    for pass in 0..passes {
        let data = Data::new(archive, fit, aim)?;
        let room = ((data.size / POINTS_A_TERM) as usize)
            .min(MOST_TERMS.min(100 + fit.dim * (60 + 6 * fit.components.len())));
        let room = room.saturating_sub(fit.term_count());
        let (mut slots, mut values): (Vec<Slot>, Vec<f64>) =
            coefficients(fit).map(|(slot, value)| (slot, *value)).unzip();
        let own = slots.len();
        slots.extend(candidates(&data, fit, &slots, room)?);
        values.resize(slots.len(), 0.0);
        monitor.check()?;

        let mut matrix = gram(&data, fit, &slots)?;
        let (before, mut pull) = descent(&data, fit, &slots)?;
        for (i, slot) in slots.iter().enumerate() {
            matrix[(i, i)] += ridge(slot);
            pull[i] -= ridge(slot) * values[i];
        }
        monitor.check()?;
        let Some(kept) = select(&matrix, &pull, &values, &slots, own, room) else { break };
        let changed = kept.len() != own || kept.iter().any(|&i| i >= own);
        let mut trial = fit.clone();
        let kept = install(&mut trial, kept, &slots, &values);
        let lower = |i: usize, j: usize| matrix[(kept[i].max(kept[j]), kept[i].min(kept[j]))];
        let Some(curvature) = Curvature::new(kept.len(), lower) else { break };
        let after = minimise(&data, &mut trial, &curvature, monitor)?;
        // A dropped term may cost a little.
        if after > before + 2.0 * own.saturating_sub(kept.len()) as f64 + 0.02 * before {
            let lower = |i: usize, j: usize| matrix[(i.max(j), i.min(j))];
            let Some(curvature) = Curvature::new(own, lower) else { break };
            minimise(&data, fit, &curvature, monitor)?;
            continue;
        }
        *fit = trial;
        if pass > 0 && after > before * if changed { 0.9 } else { 0.8 } {
            break;
        }
    }
    Ok(())
}

/// A factorised Gauss-Newton matrix, scaled to a unit diagonal and slightly damped.
pub struct Curvature {
    pub scales: Col<f64>,
    pub factor: Llt<f64>,
}

impl Curvature {
    pub fn new(size: usize, entry: impl Fn(usize, usize) -> f64) -> Option<Self> {
        let scales = Col::from_fn(size, |i| entry(i, i).sqrt().recip());
        let mut matrix =
            Mat::from_fn(
                size,
                size,
                |i, j| {
                    if i > j { entry(i, j) * scales[i] * scales[j] } else { 0.0 }
                },
            );
        let factor = [1e-5, 1e-3, 1e-1].into_iter().find_map(|damping| {
            matrix.diagonal_mut().fill(1.0 + damping);
            matrix.llt(Side::Lower).ok()
        })?;
        scales.is_all_finite().then_some(Self { scales, factor })
    }

    pub fn solve(&self, right: ColRef<'_, f64>) -> Col<f64> {
        let scaled = |x: ColRef<'_, f64>| Col::from_fn(x.nrows(), |i| x[i] * self.scales[i]);
        scaled(self.factor.solve(scaled(right)).as_ref())
    }
}

/// L-BFGS (Nocedal 1980, "Updating quasi-Newton matrices with limited storage") that starts from
/// `curvature`. A step costs a small part of what that matrix did. Returns the loss on the data.
fn minimise(
    data: &Data,
    fit: &mut Blend,
    curvature: &Curvature,
    monitor: &dyn Monitor,
) -> Result<f64> {
    let (slots, values): (Vec<Slot>, Vec<f64>) =
        coefficients(fit).map(|(slot, value)| (slot, *value)).unzip();
    let dot = |a: &Col<f64>, b: &Col<f64>| a.transpose() * b;
    let assess = |fit: &mut Blend, at: &Col<f64>| -> Result<(f64, f64, Col<f64>)> {
        coefficients(fit).zip(at.iter()).for_each(|((_, value), new)| *value = *new);
        let (loss, pull) = descent(data, fit, &slots)?;
        let restoring = Col::from_fn(slots.len(), |i| ridge(&slots[i]) * at[i]);
        monitor.check()?;
        Ok((loss, loss + 0.5 * dot(&restoring, at), ColRef::from_slice(&pull) - restoring))
    };
    let mut at = ColRef::from_slice(&values).to_owned();
    let (mut loss, mut cost, mut pull) = assess(fit, &at)?;
    let mut memory: Vec<(Col<f64>, Col<f64>)> = Vec::new();
    let mut length: f64 = 1.0;
    let mut trials = MOST_TRIALS;
    'steps: while trials > 0 {
        let (mut step, mut shares) = (pull.clone(), Vec::new());
        for (moved, change) in memory.iter().rev() {
            let share = dot(moved, &step) / dot(moved, change);
            step -= share * change;
            shares.push(share);
        }
        step = curvature.solve(step.as_ref());
        for ((moved, change), share) in memory.iter().zip(shares.iter().rev()) {
            step += (share - dot(change, &step) / dot(moved, change)) * moved;
        }
        let promised = dot(&step, &pull);
        if promised.is_nan() || promised < 1.0 + 0.003 * cost {
            break;
        }
        for _ in 0..8 {
            trials = trials.saturating_sub(1);
            let next = &at + length * &step;
            let (next_loss, next_cost, next_pull) = assess(fit, &next)?;
            if next_cost < cost - 0.05 * length * promised && next_pull.is_all_finite() {
                let (moved, change) = (&next - &at, &pull - &next_pull);
                if dot(&moved, &change) > 0.0 {
                    memory.push((moved, change));
                }
                (at, loss, cost, pull) = (next, next_loss, next_cost, next_pull);
                length = (3.0 * length).min(1.0);
                continue 'steps;
            }
            length *= 0.3;
        }
        break;
    }
    coefficients(fit).zip(at.iter()).for_each(|((_, value), best)| *value = *best);
    Ok(loss)
}
