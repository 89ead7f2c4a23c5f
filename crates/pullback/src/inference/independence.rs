//! The independence sampler, over draws that have been evaluated already.

use crate::estimate::Draws;
use crate::mcmc::{Candidates, MCMCResult, Provenance, StoppedBy};
use crate::model::Tally;
use crate::run::{Error, Purpose, Result, check, check_room, seed_or_fresh, stream};

/// Turns independent draws `xs` from a map into one chain that is exact for a target.
///
/// `map_potentials` and `potentials` are the negative log densities of the two at each draw. The chain
/// takes the draws in turn as proposals, and accepts with probability min(1, w′/w), where w is the
/// target's density over the map's. It starts at the first draw of positive density.
pub fn run_independence_sampler(
    xs: &[f64],
    map_potentials: &[f64],
    potentials: &[f64],
    seed: Option<u64>,
) -> Result<MCMCResult> {
    let (count, seed) = (potentials.len(), seed_or_fresh(seed));
    if count == 0 || xs.is_empty() || !xs.len().is_multiple_of(count) {
        return Err(Error::invalid("potentials", "must hold one number for each draw in xs"));
    }
    check::len("map_potentials", map_potentials, count)?;
    check::all_finite("xs", xs)?;
    check::all_finite("map_potentials", map_potentials)?;
    if potentials.contains(&f64::NEG_INFINITY) {
        return Err(Error::invalid("potentials", "holds -inf, but a density cannot be infinite"));
    }
    if !potentials.iter().any(|potential| potential.is_finite()) {
        return Err(Error::invalid("potentials", "must give some draw a positive density"));
    }
    let mut failed = xs.chunks_exact(xs.len() / count).zip(potentials).filter(|one| one.1.is_nan());
    let first_failure = failed.next().map(|(x, _)| x.to_vec());
    let failures = u64::from(first_failure.is_some()) + failed.count() as u64;
    let tally = Tally { evaluations: count as u64, failures, first_failure };

    let diagnostics = Draws::diagnostics_room(1, count, xs.len() / count);
    check_room("xs", (xs.len() + 2 * count) as f64 + diagnostics)?;
    let pairs = map_potentials.iter().zip(potentials);
    let log_weights = pairs.map(|(map, target)| (map - target).max(f64::NEG_INFINITY)).collect();
    let candidates = Candidates { xs: xs.to_vec(), potentials: potentials.to_vec(), log_weights };
    let run = Provenance { names: None, tally, seed, stopped_by: StoppedBy::NumSamples };
    candidates.metropolised(&mut stream(seed, Purpose::Acceptance, 0), run)
}
