//! What is learnt before the first train: where the density is, its modes, and a Laplace fit.

use super::mixture::{Mixture, TemperedMode};
use super::pool::{Pool, Samples, Shares};
use super::target::Target;
use crate::approximate::{Mode, ModeSearch};
use crate::map::{Affine, Map};
use crate::math::normal;
use crate::run::{Error, Result, Stream};
use crate::tune;

/// The most draws spent on looking for any point of positive density.
const MAX_SEARCH: usize = 64_000;
/// A search for the support ends once this many points have positive density.
const ENOUGH_INSIDE: usize = 50;

/// Draws from the first guess until enough of them have positive density.
pub fn first_samples(target: &mut Target, count: usize, stream: &mut Stream) -> Result<Samples> {
    let mut samples = Samples::draw(target, &[], count, stream)?;
    let inside = |samples: &Samples| {
        samples.log_likelihoods.iter().filter(|value| value.is_finite()).count()
    };
    while inside(&samples) < ENOUGH_INSIDE && samples.len() < MAX_SEARCH {
        samples.extend(&Samples::draw(target, &[], samples.len(), stream)?);
    }
    if inside(&samples) == 0 {
        let (count, failures) = (samples.len(), target.tally().failures);
        return Err(Error::Failed(format!(
            "the potential is +inf or NaN at all {count} draws from the prior ({failures} NaN or failed): check the potential, or give a prior that lies inside its support"
        )));
    }
    Ok(samples)
}

/// The modes of the target in u, heaviest first.
pub fn find_modes(
    target: &mut Target,
    samples: &Samples,
    stream: &mut Stream,
) -> Result<Vec<Mode>> {
    let dim = target.dim();
    let with_reference = |us: &[f64], values: &[f64]| -> Vec<f64> {
        us.chunks_exact(dim).zip(values).map(|(u, value)| value + normal::log_density(u)).collect()
    };
    let mut log_density = |us: &[f64], values: &mut [f64]| {
        values.copy_from_slice(&with_reference(us, &target.log_likelihoods(us)?));
        Ok(())
    };
    let mut search = ModeSearch::new(dim)?;
    search.explore(
        &mut log_density,
        (&samples.us, &with_reference(&samples.us, &samples.log_likelihoods)),
        3.0,
        stream,
    )?;
    let mut modes = search.modes();
    let heaviest = modes.first().map_or(0.0, |mode| mode.log_mass);
    modes.retain(|mode| mode.log_mass > heaviest - tune("LIGHT", 9.0));
    Ok(modes)
}

/// Draws about each mode at temperature `beta`: `counts` pairs a widening with a number of draws.
pub fn scouts(modes: &[Mode], beta: f64, counts: &[(f64, f64)]) -> Result<Mixture> {
    let mut scouts = Mixture::default();
    for mode in modes {
        let tempered = TemperedMode::new(mode, beta)?;
        for &(widening, count) in counts {
            scouts.0.push((count, tempered.gaussian(widening)?));
        }
    }
    Ok(scouts)
}

/// The Laplace fit of the only mode, if the target lies within the trains' reach of it.
///
/// Draws at several widths look for heavy tails, or for a wide base under a sharp peak. Tempering
/// from the prior copes with those, and a start that is too narrow does not.
pub fn laplace_layer(
    target: &mut Target,
    modes: &[Mode],
    samples: &Samples,
    stream: &mut Stream,
) -> Result<Option<Affine>> {
    let [mode] = modes else { return Ok(None) };
    let dim = target.dim();
    let widths = scouts(
        modes,
        1.0,
        &[(1.0, 400.0), (1.5, 200.0), (2.5, 200.0), (5.0, 100.0), (12.0, 100.0)],
    )?;
    let pool = Pool::new(target, &[], samples, widths, stream)?;
    let posterior = Shares::new(&pool.samples.log_likelihoods, &pool.log_coverage);
    let laplace = TemperedMode::new(mode, 1.0)?;
    let mut whitened = pool.samples.us.clone();
    laplace.gaussian(1.0)?.inverse(&mut whitened, None)?;
    let fit = Shares::new(
        &Mixture(vec![(1.0, laplace.gaussian(1.0)?)]).log_ratios(&pool.samples.us, dim)?,
        &pool.log_coverage,
    );
    let distance = posterior.hellinger(&fit);
    for widening in [1.0, 1.25, 1.5, 2.0] {
        let points = whitened.chunks_exact(dim).zip(&posterior.values);
        let outside: f64 = points
            .filter(|(point, _)| point.iter().any(|z| z.abs() > 4.0 * widening))
            .map(|(_, share)| share)
            .sum();
        if tune("DEBUG", 0.0) > 0.0 {
            eprintln!("laplace H {distance:.3} widening {widening} outside {outside:.2e}");
        }
        if outside < tune("OUTSIDE", 2e-4) * dim as f64 && distance < tune("LAPLACE", 0.6) {
            return laplace.gaussian(widening * tune("WIDEN", 1.0)).map(Some);
        }
    }
    Ok(None)
}
