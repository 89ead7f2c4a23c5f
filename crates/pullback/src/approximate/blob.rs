//! A rough Gaussian for a hill that has no usable Hessian, such as a plateau or a peak on an edge.

use super::{LogDensity, Mode, evaluate};
use crate::run::Result;

/// The hill is taken to end where the log density has fallen this far.
const FALL: f64 = 1.5;
/// Its reach along an axis is looked for in this range, by bisecting the logarithm.
const REACHES: (f64, f64) = (1e-8, 4.0);
const BISECTIONS: usize = 8;

/// The Gaussian with the variances of the chords through the hill at `point`, along each axis. It
/// takes about 32 d evaluations. A spike too narrow to measure, such as the neck of a funnel, has none.
pub fn measure(log_density: &mut LogDensity, point: &[f64], value: f64) -> Result<Option<Mode>> {
    let (dim, mut centre) = (point.len(), point.to_vec());
    let mut reaches = chords(log_density, &centre, value)?;
    let middle: Vec<f64> =
        (0..dim).map(|j| centre[j] + 0.5 * (reaches[2 * j] - reaches[2 * j + 1])).collect();
    if evaluate(log_density, dim, &middle)?[0] > value - FALL {
        reaches = chords(log_density, &middle, value)?;
        centre = middle;
    }
    if reaches.chunks_exact(2).any(|ends| ends[0] + ends[1] < 4.0 * REACHES.0) {
        return Ok(None);
    }
    let (mut precision, mut log_mass) = (vec![0.0; dim * dim], value);
    for (j, ends) in reaches.chunks_exact(2).enumerate() {
        precision[j * (dim + 1)] = 12.0 / (ends[0] + ends[1]).powi(2);
        log_mass += (ends[0] + ends[1]).ln();
    }
    Mode::of_gaussian(centre, precision, log_mass).map(Some)
}

/// How far the hill reaches from `centre`, forwards and backwards along each axis.
fn chords(log_density: &mut LogDensity, centre: &[f64], value: f64) -> Result<Vec<f64>> {
    let dim = centre.len();
    let mut brackets = vec![REACHES; 2 * dim];
    let middle = |(near, far): &(f64, f64)| (near * far).sqrt();
    for _ in 0..BISECTIONS {
        let mut points = centre.repeat(2 * dim);
        for (ray, (point, bracket)) in points.chunks_exact_mut(dim).zip(&brackets).enumerate() {
            point[ray / 2] += if ray % 2 == 0 { middle(bracket) } else { -middle(bracket) };
        }
        for (bracket, found) in brackets.iter_mut().zip(evaluate(log_density, dim, &points)?) {
            let reach = middle(bracket);
            *if found > value - FALL { &mut bracket.0 } else { &mut bracket.1 } = reach;
        }
    }
    Ok(brackets.iter().map(middle).collect())
}
