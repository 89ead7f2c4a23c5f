//! A fast stand-in for a quantile function that needs iteration.

use std::array;
use std::f64::consts::PI;
use std::sync::OnceLock;

const NODES: usize = 12;
const PIECES: usize = 64;
const WIDTH: f64 = 0.25;
const START: f64 = -WIDTH * (PIECES / 2) as f64;
/// The size allowed to the last coefficients, relative to the slope's. In r that is about 1e-13.
const TOLERANCE: f64 = 1e-12;

/// Chebyshev interpolants of x(r) on short pieces of |r| < 8.
///
/// A piece is fitted when first needed, and from fixed nodes, so the order of use changes no bits.
pub(super) struct Table([OnceLock<Option<[f64; NODES]>>; PIECES]);

impl Table {
    pub fn new() -> Self {
        Self(array::from_fn(|_| OnceLock::new()))
    }

    /// The interpolant of `exact` at r, or None where it is missing or not accurate enough.
    pub fn at(&self, r: f64, exact: impl Fn(f64) -> f64) -> Option<f64> {
        let index = (r >= START).then_some(((r - START) / WIDTH) as usize)?;
        let centre = START + WIDTH * (index as f64 + 0.5);
        let piece = self.0.get(index)?.get_or_init(|| fit(|t| exact(centre + 0.5 * WIDTH * t)));
        let (coefficients, t) = (piece.as_ref()?, (r - centre) * (2.0 / WIDTH));
        // Clenshaw's recurrence.
        let (next, after) = (coefficients[1..].iter().rev())
            .fold((0.0, 0.0), |(next, after), c| (2.0 * t * next + (c - after), next));
        Some(coefficients[0] + (t * next - after))
    }
}

/// The Chebyshev coefficients of an increasing function on [−1, 1], if they die away.
fn fit(function: impl Fn(f64) -> f64) -> Option<[f64; NODES]> {
    let angles: [f64; NODES] = array::from_fn(|j| PI * (j as f64 + 0.5) / NODES as f64);
    // With the middle value taken out, the sums round relative to the variation alone.
    let middle = function(0.0);
    let values = angles.map(|angle| function(angle.cos()) - middle);
    let mut coefficients: [f64; NODES] = array::from_fn(|k| {
        let terms =
            angles.iter().zip(values).map(|(angle, value)| value * (k as f64 * angle).cos());
        terms.sum::<f64>() * (2.0 / NODES as f64)
    });
    coefficients[0] = middle + 0.5 * coefficients[0];
    let last = coefficients[NODES - 2].abs() + coefficients[NODES - 1].abs();
    (last < TOLERANCE * coefficients[1]).then_some(coefficients)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn smooth_pieces_are_accurate_and_the_rest_are_declined() {
        let kinked = |r: f64| r.exp() + (r - 1.1).max(0.0);
        let table = Table::new();
        for r in (-900..900).map(|k| f64::from(k) / 100.0) {
            let usable = (-8.0..8.0).contains(&r) && !(1.0..1.25).contains(&r);
            let error = table.at(r, kinked).map(|x| (x / kinked(r) - 1.0).abs());
            assert_eq!(error.map(|error| error < 4e-15), usable.then_some(true), "{r}: {error:?}");
        }
        assert_eq!(table.at(f64::NAN, kinked), None);
    }
}
