//! How far a map is from its target, from the weights of its draws.

use super::weights::largest_log_weight;
use crate::math::column::vectorised;
use crate::math::elementary;
use crate::math::sums::sum_over;
use crate::run::Result;

/// Weights that are worked on together, so that they stay in the cache.
const BLOCK: usize = 1024;

/// Distances between a target π and a density p, each with its standard error.
///
/// With w = π/p scaled to mean 1, each is the mean of some f(w) over draws from p. The error is the
/// spread of f(w) − c w, where c is the mean of w f′(w), which allows for that scaling. None of them
/// can see mass of π where no draw fell.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Divergences {
    /// √(1 − ∫ √(π p)), from 0 to 1.
    pub hellinger: (f64, f64),
    /// ∫ π log π/p.
    pub kl: (f64, f64),
    /// ∫ p log p/π. It is infinite if a draw has weight zero.
    pub reverse_kl: (f64, f64),
    /// ½ ∫ |π − p|, from 0 to 1.
    pub total_variation: (f64, f64),
}

impl Divergences {
    /// From log π/p, at any offset, for independent draws from p.
    pub fn of(log_weights: &[f64]) -> Result<Self> {
        let (count, offset) = (log_weights.len() as f64, log_mean(log_weights)?);
        // For each divergence, the sums of f, f², f (w − 1) and w f′.
        let (mut sums, mut spread) = ([[0.0; 4]; 4], 0.0);
        let (mut logs, mut roots) = ([0.0; BLOCK], [0.0; BLOCK]);
        for block in log_weights.chunks(BLOCK) {
            let (logs, roots) = (&mut logs[..block.len()], &mut roots[..block.len()]);
            for ((log, root), given) in logs.iter_mut().zip(&mut *roots).zip(block) {
                *log = (given - offset).max(-1e150);
                *root = 0.5 * *log;
            }
            elementary::exp(roots);
            vectorised(
                #[inline(always)]
                || add_block(&mut sums, &mut spread, [logs, roots]),
            );
        }
        let [squared, kl, reverse_kl, total_variation] = sums.map(|sums| {
            let [mean, square, cross, c] = sums.map(|sum| sum / count);
            let variance = square - mean * mean - 2.0 * c * cross + c * c * spread / count;
            let error = (variance.max(0.0) / (count - 1.0)).sqrt();
            (mean.max(0.0), if count > 1.0 { error } else { f64::INFINITY })
        });
        let distance = squared.0.sqrt();
        let has_zero = log_weights.contains(&f64::NEG_INFINITY);
        Ok(Self {
            hellinger: (distance, squared.1 / (2.0 * distance).max(f64::MIN_POSITIVE)),
            kl,
            reverse_kl: if has_zero { (f64::INFINITY, 0.0) } else { reverse_kl },
            total_variation,
        })
    }
}

fn log_mean(log_weights: &[f64]) -> Result<f64> {
    let (largest, mut weights, mut sum) = (largest_log_weight(log_weights)?, [0.0; BLOCK], 0.0);
    for block in log_weights.chunks(BLOCK) {
        let weights = &mut weights[..block.len()];
        weights.iter_mut().zip(block).for_each(|(weight, log)| *weight = log - largest);
        elementary::exp(weights);
        sum += sum_over([weights], |[weight]| weight);
    }
    Ok(largest + (sum / log_weights.len() as f64).ln())
}

/// `both` holds log w and √w. Multiples of w − 1, whose mean is 0, make each f(w) small near w = 1.
#[inline(always)]
fn add_block(sums: &mut [[f64; 4]; 4], spread: &mut f64, both: [&[f64]; 2]) {
    add(&mut sums[0], both, |_, s| (0.5 * (s - 1.0).powi(2), 0.5 * s * (s - 1.0)));
    add(&mut sums[1], both, |l, s| (s * s * (l - 1.0) + 1.0, s * s * l));
    add(&mut sums[2], both, |l, s| (s * s - 1.0 - l, s * s - 1.0));
    add(&mut sums[3], both, |l, s| (0.5 * (s * s - 1.0).abs(), (0.5 * s * s).copysign(l)));
    *spread += sum_over(both, |[_, s]| (s * s - 1.0).powi(2));
}

/// `term` gives f(w) and w f′(w), from log w and √w.
#[inline(always)]
fn add(sums: &mut [f64; 4], both: [&[f64]; 2], term: impl Fn(f64, f64) -> (f64, f64)) {
    sums[0] += sum_over(both, |[l, s]| term(l, s).0);
    sums[1] += sum_over(both, |[l, s]| term(l, s).0.powi(2));
    sums[2] += sum_over(both, |[l, s]| term(l, s).0 * (s * s - 1.0));
    sums[3] += sum_over(both, |[l, s]| term(l, s).1);
}
