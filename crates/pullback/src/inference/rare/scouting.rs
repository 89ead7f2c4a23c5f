//! Looks for regions of the event that the map lacks, by nothing but whether a point is in it.
//!
//! Climbs miss a region behind a cliff or a steep branch, and the subset simulation follows the
//! gentlest slope. But any region of weight holds some of a few hundred wide draws.

use super::chains::{Chains, Particle};
use super::integral::Integral;
use super::levels::Levels;
use crate::map::Map;
use crate::math::sums::dot;
use crate::run::{Result, fill_normal};

const SCOUTS: usize = 512;
/// They are so wide that a half-space as likely as the event is this many deviations out, and holds
/// five of them.
const REACH: f64 = 2.3;
/// A point belongs to a known region if it has come this share of the way to its centre.
const ALIGNED: f64 = 0.6;
const CHAINS: usize = 16;
/// The steps in which a chain forgets a wide start, unless it is still unusually far out.
const SETTLING: usize = 96;
const MOST_STEPS: usize = 1000;
const MOST_REGIONS: usize = 6;

/// The regions that the map cannot reach.
#[derive(Default)]
pub struct Missed {
    /// Their means, in the frame's coordinates.
    pub centres: Vec<Vec<f64>>,
    /// Whether there may be more.
    pub is_open: bool,
}

fn alignment(point: &[f64], centres: &[Vec<f64>]) -> f64 {
    let share = |centre: &Vec<f64>| dot(point, centre) / dot(centre, centre).max(1.0);
    centres.iter().map(share).fold(f64::MIN, f64::max)
}

/// `negligible` is the log probability below which a region does not matter.
pub fn scout(
    chains: &mut Chains,
    part: &Integral,
    levels: &Levels,
    negligible: f64,
) -> Result<Missed> {
    let (event, dim) = (chains.event, chains.frame.dim());
    let (floor, mut missed) = (Some(event.threshold), Missed::default());
    let cannot_afford = |count: usize| event.affordable() < 2 * count as u64;
    // Draws from the prior itself reach everywhere.
    if part.map.components() == 0 && !event.has_likelihood() {
        return Ok(missed);
    }
    if cannot_afford(SCOUTS + CHAINS * SETTLING) {
        return Ok(Missed { is_open: true, ..missed });
    }
    let known = part.centres()?.into_iter().map(|centre| chains.references(centre));
    let known = known.collect::<Result<Vec<_>>>()?;
    let mut scouts = vec![0.0; SCOUTS * dim];
    fill_normal(&mut chains.stream, &mut scouts);
    let width = (-xsf::ndtri_exp(levels.event.1) / REACH).max(1.5);
    scouts.iter_mut().for_each(|r| *r *= width);
    let mut strays: Vec<(f64, Particle)> = (chains.evaluate(&scouts)?.into_iter())
        .filter(|one| one.response > event.threshold && one.log_likelihood.is_finite())
        .map(|one| (alignment(&one.reference, &known), one))
        .filter(|(alignment, _)| *alignment < ALIGNED)
        .collect();
    strays.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut strays: Vec<_> = strays.into_iter().take(CHAINS).map(|stray| stray.1).collect();
    let usual = dim as f64 + 3.0 * (2.0 * dim as f64).sqrt() + 2.0 * (REACH * width).powi(2);
    for step in 0..MOST_STEPS {
        strays.retain(|one| alignment(&one.reference, &known) < ALIGNED);
        let is_far =
            |one: &Particle| step < SETTLING || dot(&one.reference, &one.reference) > usual;
        if !strays.iter().any(is_far) || cannot_afford(CHAINS) {
            break;
        }
        chains.advance(&mut strays, floor)?;
    }

    let (mut seen, mut searches) = (known, 0);
    for start in part.unseen(&[strays, levels.particles.clone()].concat())? {
        // A mean of many variables takes about as many effective draws.
        let steps = (3 * dim).clamp(SETTLING, MOST_STEPS);
        if alignment(&start.reference, &seen) >= ALIGNED {
            continue;
        }
        searches += 1;
        if searches > MOST_REGIONS || cannot_afford(2 * CHAINS * steps) {
            missed.is_open = true;
            break;
        }
        let (mut group, mut centre) = (vec![start; 2 * CHAINS], vec![0.0; dim]);
        let kept = (steps - steps / 4) * group.len();
        for step in 0..steps {
            chains.advance(&mut group, floor)?;
            for one in group.iter().filter(|_| step >= steps / 4) {
                centre.iter_mut().zip(&one.reference).for_each(|(sum, r)| *sum += r / kept as f64);
            }
        }
        // The mean of a tail beyond β is below β + 1/β; the rest allows for noise.
        let matters = xsf::log_ndtr(1.0 - dot(&centre, &centre).sqrt()) > negligible;
        if matters && alignment(&centre, &seen) < ALIGNED {
            missed.centres.push(centre.clone());
        }
        seen.push(centre);
    }
    Ok(missed)
}
