//! A look beyond the reach of a map's own draws.

use rand::RngExt;

use crate::math::sums::log_add;
use crate::model::{OnError, Problem, States, Target, next_batch_len};
use crate::run::{Monitor, Purpose, Result, fill_normal, stream};

/// There is one point for this many draws, if that makes enough to tell anything.
const DRAWS_A_POINT: usize = 20;
const LEAST_POINTS: usize = 128;
/// The factor on the few coordinates that are stretched, and how far out they may go.
const STRETCH: f64 = 3.0;
const FARTHEST: f64 = 8.0;
/// A variance is in doubt if the run lacks this many of its standard errors.
const MOST_ERRORS: f64 = 2.0;

/// What a probe cost, and what it found.
#[derive(Debug, Default)]
pub(crate) struct Probe {
    pub evaluations: u64,
    pub doubt: Option<String>,
}

/// A point, with the logs of the target's density over the map's, and of the map's over the probe's.
struct Sounding<'a> {
    point: &'a [f64],
    log_weight: f64,
    log_share: f64,
}

/// Looks for a tail that a run of `draws` on the pulled-back `problem` is unlikely to have visited.
/// They were worth `effective` independent ones.
///
/// Such a run is exact in the limit, but usually too narrow, and nothing in its draws shows it. The
/// probe takes reference points with about two coordinates stretched. The *unseen* ones are those of
/// highest weight, up to a probability of 1 / `effective` under the map. Importance sampling gives
/// their part Σ v (z² − 1) in each variance, where z is standardised by the other points.
pub(crate) fn probe_tails(
    problem: &Problem,
    (draws, effective): (usize, f64),
    seed: u64,
    monitor: &dyn Monitor,
) -> Result<Probe> {
    let dim = problem.dim();
    let count = (draws / DRAWS_A_POINT).min(next_batch_len(draws, dim));
    if count < LEAST_POINTS {
        return Ok(Probe::default());
    }
    let (mut states, mut random) = (States::new(dim), stream(seed, Purpose::Probe, 0));
    let (chance, references) = ((2.0 / dim as f64).min(0.5), states.reset(count)?);
    fill_normal(&mut random, references);
    for r in references {
        *r = (*r * if random.random_bool(chance) { STRETCH } else { 1.0 })
            .clamp(-FARTHEST, FARTHEST);
    }
    // A model that fails this far out is no reason to lose the run.
    let mut target = Target::new(problem, OnError::Reject, monitor);
    target.evaluate(&mut states)?;

    let log_widening = |r: &f64| {
        let stretched = (chance / STRETCH).ln() + 0.5 * r * r * (1.0 - STRETCH.powi(-2));
        log_add((-chance).ln_1p(), stretched)
    };
    let sounding = |at: usize| Sounding {
        point: states.point(at),
        log_weight: states.densities()[at].log_likelihood,
        log_share: -states.position(at).iter().map(log_widening).sum::<f64>(),
    };
    let mut soundings: Vec<Sounding> =
        (0..count).map(sounding).filter(|one| one.log_weight.is_finite()).collect();
    soundings.sort_by(|a, b| b.log_weight.total_cmp(&a.log_weight));
    let mut room = count as f64 / effective;
    let unseen = soundings.iter().take_while(|one| {
        room -= one.log_share.exp();
        room > 0.0
    });
    let (unseen, seen) = soundings.split_at(unseen.count());
    let lacks = |at: usize| (at, shortfall(unseen, seen, at, effective));
    let worst = (0..dim).map(lacks).filter(|pair| pair.1 > MOST_ERRORS);
    let doubt = worst.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| {
        let name = problem.names().map_or_else(|| format!("x[{at}]"), |names| names[at].clone());
        format!(
            "the target has a tail in {name} that the map hardly reaches, so the draws are too narrow: build the map from a wider first guess"
        )
    });
    Ok(Probe { evaluations: target.tally().evaluations, doubt })
}

/// What the `unseen` points add to the variance of one coordinate, in its standard errors.
fn shortfall(unseen: &[Sounding], seen: &[Sounding], coordinate: usize, effective: f64) -> f64 {
    let log_mass = |one: &Sounding| one.log_weight + one.log_share;
    let top = seen.iter().map(log_mass).fold(f64::NEG_INFINITY, f64::max);
    let sum = |points: &[Sounding], f: &dyn Fn(f64) -> f64| -> f64 {
        points
            .iter()
            .map(|one| (log_mass(one) - top).min(600.0).exp() * f(one.point[coordinate]))
            .sum()
    };
    let mass = sum(seen, &|_| 1.0);
    let mean = sum(seen, &|x| x) / mass;
    let variance = sum(seen, &|x| (x - mean).powi(2)) / mass;
    let square = |x: f64| (x - mean).powi(2) / variance;
    let kurtosis = sum(seen, &|x| square(x).powi(2)) / mass;
    // One point could overstate a tail by any factor, so the largest is left out.
    let part = |one: &[Sounding]| (sum(one, &|x| square(x) - 1.0), sum(one, &|_| 1.0));
    let mut parts: Vec<(f64, f64)> = unseen.chunks(1).map(part).collect();
    parts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (added, mass) =
        parts.iter().skip(1).fold((0.0, mass), |sums, part| (sums.0 + part.0, sums.1 + part.1));
    added / mass / ((kurtosis - 1.0).max(2.0) / effective).sqrt()
}
