//! A potential pulled back through a map, at given reference points.

use super::{Evaluator, Model, OnError, Returns, Tally};
use crate::map::{Direction, Map, apply};
use crate::math::normal;
use crate::run::{Monitor, Result, zeros};

/// Points given to the model in one call.
const BATCH_POINTS: usize = 4096;

/// What [`eval_irt_pullback`] returns.
#[derive(Debug, Clone, PartialEq)]
pub struct PulledBackValues {
    /// Φ(T(r)) + log p(T(r)) − log ρ(r) for each point.
    pub pulled_back: Vec<f64>,
    /// Φ(T(r)) for each point.
    pub potentials: Vec<f64>,
    /// The model's evaluations, and those that gave NaN. Both values are +∞ there.
    pub tally: Tally,
}

/// The potential of exp(−Φ) pulled back through `map`, at each reference point of `rs`.
///
/// With x = T(r), p the map's density and ρ that of N(0, I), |det ∇T(r)| = ρ(r) / p(x). So the
/// pulled-back potential is Φ(x) + log p(x) − log ρ(r), and it has the normalising constant of Φ.
pub fn eval_irt_pullback(
    potential: &dyn Model,
    map: &dyn Map,
    rs: &[f64],
    monitor: &dyn Monitor,
) -> Result<PulledBackValues> {
    let dim = map.dim();
    let mut xs = zeros("rs", &[rs.len()])?;
    let mut pulled_back = zeros("rs", &[rs.len() / dim])?;
    let mut potentials = zeros("rs", &[rs.len() / dim])?;
    apply(map, Direction::Forward, Some(rs), Some(&mut xs), Some(&mut pulled_back), monitor)?;

    let mut evaluator = Evaluator::new(potential, Returns::Potential, OnError::Raise);
    for (points, values) in xs.chunks(BATCH_POINTS * dim).zip(potentials.chunks_mut(BATCH_POINTS)) {
        evaluator.log_densities(points, values)?;
        values.iter_mut().for_each(|log_density| *log_density = -*log_density);
        monitor.check()?;
    }
    for ((value, &target), r) in pulled_back.iter_mut().zip(&potentials).zip(rs.chunks_exact(dim)) {
        let map_potential = *value;
        *value = match target {
            f64::INFINITY => target,
            _ => target - map_potential - normal::log_density(r),
        };
    }
    Ok(PulledBackValues { pulled_back, potentials, tally: evaluator.tally })
}
