//! The densities that lead from the first guess to the target, and the choice of temperatures.

use super::mixture::{Mixture, TemperedMode};
use super::pool::{Pool, Samples, Shares};
use crate::approximate::Mode;
use crate::math::sums::log_add;
use crate::run::Result;

/// The share of a bridge density that the guards together may hold.
const GUARDED_SHARE: f64 = 0.15;
/// The factor by which β grows in a step that one grid can still resolve.
const GROWTH: f64 = 3.2;
/// A β within this factor of 1 becomes 1.
const LAST_STRETCH: f64 = 1.3;
/// The share of the effective sample size that a step keeps.
const KEPT_ESS: f64 = 0.4;

/// One density of the bridge: ρ exp(β ℓ), normalised, plus a Gaussian *guard* at each known mode
/// that this temperature would starve.
///
/// A narrow mode has almost no mass until β nears 1, so a train would drop it and never see it
/// again. Its guard narrows with it, and vanishes at β = 1.
#[derive(Default)]
pub struct Bridge {
    pub beta: f64,
    log_mass: f64,
    guards: Mixture,
}

impl Bridge {
    pub fn new(beta: f64, modes: &[Mode], pool: &Pool) -> Result<Self> {
        let tempered: Vec<f64> =
            pool.samples.log_likelihoods.iter().map(|value| beta * value).collect();
        let log_mass = Shares::new(&tempered, &pool.log_coverage).log_mass.max(f64::MIN);
        let mut guards = Mixture::default();
        if beta < 1.0 && modes.len() > 1 {
            // Square roots keep a light mode above the trains' tolerance.
            let claims: Vec<f64> = modes
                .iter()
                .map(|mode| (0.5 * (mode.log_mass - modes[0].log_mass)).exp())
                .collect();
            for (mode, claim) in modes.iter().zip(&claims) {
                let tempered = TemperedMode::new(mode, beta)?;
                let shortfall = GUARDED_SHARE * claim / claims.iter().sum::<f64>()
                    - (tempered.log_mass - log_mass).exp();
                if shortfall > 0.0 {
                    guards.0.push((shortfall, tempered.gaussian(1.0)?));
                }
            }
        }
        Ok(Self { beta, log_mass, guards })
    }

    /// The log of this density over ρ, at each point.
    pub fn log_ratios(&self, samples: &Samples) -> Result<Vec<f64>> {
        if self.beta == 0.0 || samples.len() == 0 {
            return Ok(vec![0.0; samples.len()]);
        }
        let guards = self.guards.log_ratios(&samples.us, samples.us.len() / samples.len())?;
        let pairs = samples.log_likelihoods.iter().zip(guards);
        Ok(pairs
            .map(|(value, guards)| log_add(self.beta * value - self.log_mass, guards))
            .collect())
    }
}

/// The temperature after `beta`, from draws of a map that aims at `beta`.
///
/// What limits a step is how much narrower the density may get within one grid, which does not
/// depend on the dimension. So β grows by a fixed factor, or further if the effective sample size
/// allows. If the map is `lagging`, only the effective sample size counts.
pub fn next_beta(beta: f64, samples: &Samples, modes: &[Mode], lagging: bool) -> f64 {
    let mut next = beta + step_by_ess(beta, samples);
    if !lagging {
        next = next.max(GROWTH * beta);
    }
    // The draws cannot see a narrow mode. A row sum bounds the largest curvature.
    let curvature = (modes.iter().flat_map(|mode| mode.precision.chunks_exact(mode.centre.len())))
        .map(|row| row.iter().map(|entry| entry.abs()).sum::<f64>())
        .fold(0.0, f64::max);
    if modes.len() > 1 {
        next = next.min(GROWTH * beta + GROWTH / curvature);
    }
    if next >= 1.0 / LAST_STRETCH {
        return 1.0;
    }
    // Equal factors for the remaining steps leave no small one at the end.
    let steps = (beta.ln() / (beta / next).ln() - 0.2).ceil();
    if beta > 0.0 && steps <= 4.0 { beta.powf(1.0 - 1.0 / steps) } else { next }
}

/// The step in β that keeps [`KEPT_ESS`] of the conditional effective sample size (Zhou, Johansen
/// and Aston 2016, "Toward automatic model comparison"). Points of zero density are left out: they
/// go at once.
fn step_by_ess(beta: f64, samples: &Samples) -> f64 {
    let pairs =
        samples.log_likelihoods.iter().zip(&samples.log_map).filter(|(value, _)| value.is_finite());
    let (values, log_map): (Vec<f64>, Vec<f64>) = pairs.unzip();
    let peak = values.iter().copied().fold(f64::MIN, f64::max);
    let log_mass = |beta: f64| {
        Shares::new(&values.iter().map(|value| beta * (value - peak)).collect::<Vec<_>>(), &log_map)
            .log_mass
    };
    let now = log_mass(beta);
    let keeps_enough = |step: f64| {
        2.0 * log_mass(beta + step) - now - log_mass(beta + 2.0 * step) >= KEPT_ESS.ln()
    };
    let (mut low, mut high) = (1e-300f64.ln(), 0.0);
    if values.is_empty() || keeps_enough(1.0) {
        return 1.0;
    }
    for _ in 0..16 {
        let middle = 0.5 * (low + high);
        if keeps_enough(middle.exp()) { low = middle } else { high = middle }
    }
    low.exp()
}
