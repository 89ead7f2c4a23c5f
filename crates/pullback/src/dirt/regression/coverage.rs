//! The part of the loss that makes a mixture cover the target's mass.

use super::data::Values;
use super::{Aim, Archive, Blend};
use crate::dirt::pool::Shares;

/// With this many effective points for each term, the mass alone is enough to fit by.
const POINTS_A_TERM: f64 = 5.0;

/// A multiple of the Kullback-Leibler divergence ∫ eʸ (y − m) − eʸ + eᵐ, for the log target y and
/// the log mixture density m.
///
/// It counts as a likelihood of as many points as the weights are worth, over its own dispersion.
/// The last term is known exactly, but its estimate on the points cancels the noise of the others
/// when m is near y. So the two are mixed, unless the mixture has put mass where no point sees it.
pub struct Coverage {
    /// The log of the volume that each point stands for, in units of the loss.
    pub log_volumes: Vec<f64>,
    /// The factor on the rest of the loss. It falls when the fit is rough and the points are many.
    pub fade: f64,
    /// The share of ∫ eᵐ that is taken exactly, and the log of its unit.
    exact: f64,
    log_unit: f64,
    /// Above this, a point's part grows with m and not with eᵐ.
    log_ceiling: f64,
}

impl Coverage {
    pub fn new(
        archive: &Archive,
        targets: &[f64],
        fitted: &[f64],
        fit: &Blend,
        aim: Aim,
        least_noise: f64,
    ) -> Self {
        let target = archive.shares(targets);
        // Truncated as by Ionides (2008), "Truncated importance sampling".
        let cap = (archive.len() as f64).sqrt().recip() * 0.5;
        let capped = || target.values.iter().map(|share| share.min(cap));
        let total: f64 = capped().sum();
        let effective = total * total / capped().map(|share| share * share).sum::<f64>();
        let seen = archive.shares(fitted);
        let unseen = log_unseen(&seen, fit.log_mass());
        let dispersion = 8.0 * target.hellinger(&seen).powi(2) + 2.0 * unseen;
        let plenty = match aim {
            Aim::Density => (effective / (POINTS_A_TERM * fit.term_count() as f64)).min(1.0),
            Aim::Mass => 1.0,
        };
        let weight = (2.0 * plenty).min(1.0) * effective
            / (total * dispersion.clamp(least_noise.powi(2), 1.0));
        let log_volume = |(share, coverage): (&f64, &f64)| {
            (weight * (cap / share).min(1.0)).ln() - coverage - target.log_mass
        };
        Self {
            log_volumes: target.values.iter().zip(&archive.log_coverage).map(log_volume).collect(),
            fade: f64::from(aim == Aim::Density)
                / (1.0 + plenty * plenty * dispersion * 20.0).sqrt(),
            exact: (dispersion / (dispersion + 1.0)).powi(2).max(20.0 * unseen).min(1.0),
            log_unit: (weight * total).ln() - target.log_mass,
            log_ceiling: (weight * cap).ln() + 1.0,
        }
    }

    /// The loss at each point, minus its slope in m, and its curvature. `gap` is the compressed
    /// y − m, whose slope is 1/`damping`.
    #[inline(always)]
    pub fn at(
        &self,
        log_volumes: Values,
        targets: Values,
        fitted: Values,
        gap: Values,
        damping: Values,
    ) -> [Values; 3] {
        let wanted = (targets + log_volumes).clamp(-200.0, self.log_ceiling).exp();
        let level = fitted + log_volumes;
        let given = level.clamp(-200.0, self.log_ceiling).exp() * (1.0 - self.exact);
        let beyond = (level - self.log_ceiling).clamp(0.0, f64::MAX);
        let short = (wanted * (1.0 - self.exact) - given).clamp(0.0, f64::MAX);
        [
            wanted * (gap - 1.0) + given * (beyond + 1.0),
            wanted / damping - given,
            given / (beyond + 1.0)
                + (short / (gap.map(f64::abs) + 2.0) + wanted * self.exact) / (damping * damping),
        ]
    }

    /// The exact part for one component, which is also its slope in the log weight.
    pub fn of_weight(&self, log_weight: f64) -> f64 {
        self.exact * (self.log_unit + log_weight).exp()
    }
}

/// The log of a density's true mass over what the points see of it, beyond the noise of that sum.
pub fn log_unseen(seen: &Shares, log_mass: f64) -> f64 {
    let excess = log_mass - seen.log_mass - 1.5 / seen.effective_size().sqrt();
    if excess > 0.0 { excess.min(700.0) } else { 0.0 }
}
