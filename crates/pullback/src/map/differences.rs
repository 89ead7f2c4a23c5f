//! Derivatives of a map by central differences, for maps that have no formulae for them.

use crate::run::{Result, check_room, numbers_in};

/// The step, relative to a coordinate's size: about the cube root of the rounding unit.
const STEP: f64 = 6e-6;
/// Coordinates nearer to zero than this take the step of this size.
const SMALLEST_SIZE: f64 = 1e-3;

/// Adds ∇f(`point`) to `gradient`. `f` gets 2d points, which it may overwrite, and writes a value
/// for each. A slope that is not finite is left out.
pub(crate) fn add_gradient(
    point: &[f64],
    gradient: &mut [f64],
    mut f: impl FnMut(&mut [f64], &mut [f64]) -> Result<()>,
) -> Result<()> {
    let dim = point.len();
    check_room("a map without derivatives of its own", numbers_in(&[8, dim, dim]))?;
    let step = |x: f64| STEP * x.abs().max(SMALLEST_SIZE);
    let (mut probes, mut values) = (point.repeat(2 * dim), vec![0.0; 2 * dim]);
    for (i, pair) in probes.chunks_exact_mut(2 * dim).enumerate() {
        pair[i] += step(point[i]);
        pair[dim + i] -= step(point[i]);
    }
    f(&mut probes, &mut values)?;
    for ((sum, pair), &x) in gradient.iter_mut().zip(values.chunks_exact(2)).zip(point) {
        let slope = (pair[0] - pair[1]) / (2.0 * step(x));
        *sum += if slope.is_finite() { slope } else { 0.0 };
    }
    Ok(())
}
