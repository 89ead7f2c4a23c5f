//! A potential pulled back through a map, at given reference points.

use super::{Evaluator, Model, OnError, Returns, Tally};
use crate::map::{Direction, Given, Map, apply, apply_given};
use crate::math::normal;
use crate::run::{Monitor, Result, check_room, zeros};

/// Points given to the model in one call.
const BATCH_POINTS: usize = 4096;

/// What [`eval_irt_pullback`] and [`eval_cirt_pullback`] return.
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
    check_room("rs", (rs.len() + 2 * rs.len() / dim) as f64)?;
    let mut xs = zeros("rs", &[rs.len()])?;
    let mut pulled_back = zeros("rs", &[rs.len() / dim])?;
    apply(map, Direction::Forward, Some(rs), Some(&mut xs), Some(&mut pulled_back), monitor)?;
    pull_back(potential, [rs, &xs], pulled_back, dim, BATCH_POINTS, monitor)
}

/// The same through the conditionals of `map`. `potential` takes the variables that are not given.
///
/// With one y for each point, a potential of batches gets all points in one call and in their order,
/// so that it can match them to their y.
pub fn eval_cirt_pullback(
    potential: &dyn Model,
    map: &dyn Map,
    given: Given,
    rs: &[f64],
    monitor: &dyn Monitor,
) -> Result<PulledBackValues> {
    let dim = given.rest_of(map.dim())?;
    check_room("rs", (2 * rs.len() + 2 * rs.len() / dim) as f64)?;
    let (mut xs, mut pulled_back) = (rs.to_vec(), zeros("rs", &[rs.len() / dim])?);
    apply_given(map, given, Direction::Forward, &mut xs, &mut pulled_back, monitor)?;
    let batch = if given.ys.len() > given.size { pulled_back.len() } else { BATCH_POINTS };
    pull_back(potential, [rs, &xs], pulled_back, dim, batch, monitor)
}

/// `pulled_back` comes with the map's own potentials at `xs`.
fn pull_back(
    potential: &dyn Model,
    [rs, xs]: [&[f64]; 2],
    mut pulled_back: Vec<f64>,
    dim: usize,
    batch: usize,
    monitor: &dyn Monitor,
) -> Result<PulledBackValues> {
    let mut potentials = zeros("rs", &[pulled_back.len()])?;
    let mut evaluator = Evaluator::new(potential, Returns::Potential, OnError::Raise);
    for (points, values) in xs.chunks(batch * dim).zip(potentials.chunks_mut(batch)) {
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
