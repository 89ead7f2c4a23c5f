//! How far a map is from its target, from the weights of its draws.

use std::array::from_fn;

use super::weights::largest_log_weight;
use crate::math::column::{Column, vectorised};
use crate::math::elementary;
use crate::math::sums::dot;
use crate::run::Result;

/// Weights that are worked on together.
const LANES: usize = 8;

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
        let (count, largest) = (log_weights.len() as f64, largest_log_weight(log_weights)?);
        let mut roots: Vec<f64> = log_weights.iter().map(|log| 0.5 * (log - largest)).collect();
        elementary::exp(&mut roots);
        let mean = dot(&roots, &roots) / count;
        let scaling = (largest + mean.ln(), mean.sqrt().recip());
        let body = roots.len() / LANES * LANES;
        let (wide, rest) = vectorised(
            #[inline(always)]
            || {
                let wide = add_up::<LANES>(&log_weights[..body], &roots[..body], scaling);
                (wide, add_up::<1>(&log_weights[body..], &roots[body..], scaling))
            },
        );
        let sums: [[f64; 4]; 4] = from_fn(|at| from_fn(|k| wide.0[at][k] + rest.0[at][k]));
        let spread = wide.1 + rest.1;
        let [squared, kl, reverse_kl, total_variation] = sums.map(|sums| {
            let [mean, square, cross, c] = sums.map(|sum| sum / count);
            let variance = square - mean * mean - 2.0 * c * cross + c * c * spread / count;
            let error = (variance.max(0.0) / (count - 1.0)).sqrt();
            (mean.max(0.0), if count > 1.0 { error } else { f64::INFINITY })
        });
        let distance = squared.0.sqrt();
        let has_zero = log_weights.iter().fold(false, |any, &log| any | (log == f64::NEG_INFINITY));
        Ok(Self {
            hellinger: (distance, squared.1 / (2.0 * distance).max(f64::MIN_POSITIVE)),
            kl,
            reverse_kl: if has_zero { (f64::INFINITY, 0.0) } else { reverse_kl },
            total_variation,
        })
    }
}

/// For each divergence, the sums of f, f², f (w − 1) and w f′; and then that of (w − 1)².
///
/// `offset` comes off the logarithms and `factor` scales the roots, so that the weights have mean 1.
#[inline(always)]
fn add_up<const N: usize>(
    logs: &[f64],
    roots: &[f64],
    (offset, factor): (f64, f64),
) -> ([[f64; 4]; 4], f64) {
    let (mut sums, mut spread) = ([[Column::<N>::ZERO; 4]; 4], Column::ZERO);
    for (&logs, &roots) in logs.as_chunks::<N>().0.iter().zip(roots.as_chunks::<N>().0) {
        let (log, root) = ((Column(logs) - offset).map(|l| l.max(-1e150)), Column(roots) * factor);
        let (weight, gap) = (root * root, root - 1.0);
        let excess = weight - 1.0;
        // Each f(w) with w f′(w). Multiples of w − 1, whose mean is 0, make f small near w = 1.
        let terms = [
            (gap * gap * 0.5, root * gap * 0.5),
            (weight * (log - 1.0) + 1.0, weight * log),
            (excess - log, excess),
            (excess.map(f64::abs) * 0.5, Column::from_fn(|i| weight.0[i].copysign(log.0[i])) * 0.5),
        ];
        for (sums, (f, slope)) in sums.iter_mut().zip(terms) {
            *sums = [sums[0] + f, sums[1] + f * f, sums[2] + f * excess, sums[3] + slope];
        }
        spread += excess * excess;
    }
    (sums.map(|sums| sums.map(Column::sum)), spread.sum())
}
