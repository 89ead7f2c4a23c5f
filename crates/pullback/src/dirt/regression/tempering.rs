//! Finds the mass where no mode could be fitted, by Gaussians that follow the prior times a rising
//! power β of the likelihood.

use super::clusters::cluster;
use super::{Aim, Archive, Blend, Component, Order, refit};
use crate::approximate::Mode;
use crate::dirt::target::Target;
use crate::run::{Monitor, Result, Stream};

const MOST_STEPS: usize = 100;
/// With more variables, weights are too uneven to give a covariance, and regression gives it.
const MOST_BY_MOMENTS: usize = 10;
/// Regression can follow a step in β over which the log weights have this interquartile range.
const WIDEST_STEP: f64 = 3.0;

/// Makes `fit` one Gaussian for β = 1, or for the β that has been reached when an error stops it.
pub fn temper(
    fit: &mut Blend,
    archive: &mut Archive,
    target: &mut Target,
    stream: &mut Stream,
) -> Result<()> {
    let dim = fit.dim;
    fit.components = vec![Component::gaussian(&Mode::standard(dim), Order::Given)?];
    let (mut beta, mut latest) = (0.0, 0);
    for _ in 0..MOST_STEPS {
        let next = if dim <= MOST_BY_MOMENTS {
            beta = supported_beta(archive, dim);
            let shares = archive.shares(&archive.log_targets(beta));
            let gaussian = cluster(&archive.us, &shares.values, fit.components.first());
            gaussian.map(|gaussian| Component { log_weight: shares.log_mass, ..gaussian })
        } else {
            beta = (beta + WIDEST_STEP / spread(&archive.log_likelihoods[latest..])).min(1.0);
            by_regression(fit.clone(), &archive.tempered(beta), target.monitor, stream)?
        };
        let Some(next) = next else { break };
        fit.components = vec![next];
        if beta == 1.0 {
            break;
        }
        let source = fit.proposal(&[(0.3, 1.5)], 0.0, 0.0);
        let us = source.draw((40 * dim).max(200), stream)?;
        latest = archive.len();
        archive.add(source, &us, &target.log_likelihoods(&us)?)?;
    }
    Ok(())
}

/// The greatest β at which the weights are worth enough points for a covariance.
fn supported_beta(archive: &Archive, dim: usize) -> f64 {
    let enough = (10.0 * dim as f64).max(40.0).min(archive.len() as f64 / 4.0);
    let size = |beta: f64| archive.shares(&archive.log_targets(beta)).effective_size();
    // Where few points have any density, no β can do better than the least.
    let enough = enough.min(0.8 * size(1e-300));
    let mut ladder = std::iter::successors(Some(1.0), |beta| Some(0.8 * beta)).take(3000);
    ladder.find(|&beta| size(beta) >= enough).unwrap_or(1e-300)
}

/// The interquartile range of the finite values.
fn spread(values: &[f64]) -> f64 {
    let mut values: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() * 3 / 4).map_or(f64::INFINITY, |upper| upper - values[values.len() / 4])
}

/// Bends `fit` to the archive, and returns the Gaussian with its moments.
fn by_regression(
    mut fit: Blend,
    archive: &Archive,
    monitor: &dyn Monitor,
    stream: &mut Stream,
) -> Result<Option<Component>> {
    let log_mass = |log_densities: &[f64]| archive.shares(log_densities).log_mass;
    fit.components[0].log_weight +=
        log_mass(&archive.log_targets(1.0)) - log_mass(&fit.log_densities(&archive.us)?);
    refit(&mut fit, archive, Aim::Density, 3, monitor)?;
    let count = 200 * fit.dim;
    let draws = fit.proposal(&[], 0.0, 0.0).draw(count, stream)?;
    let gaussian = cluster(&draws, &vec![1.0; count], None);
    Ok(gaussian.map(|gaussian| Component { log_weight: fit.log_mass(), ..gaussian }))
}
