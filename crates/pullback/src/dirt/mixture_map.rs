//! The map that [`sample`](crate::sample) proposes from.

use std::sync::Arc;

use super::distil::distil;
use super::regression::Blend;
use super::{Dirt, DirtOptions};
use crate::map::{Composition, Map};
use crate::math::normal;
use crate::run::{Error, Monitor, Purpose, Result, seed_or_fresh, stream};

/// A mixture of triangular maps beneath a prior, with wider copies and a share of the prior itself
/// to guard its tails.
///
/// It turns N(0, I) into its density, so it draws, evaluates that density and drives
/// [`run_irt_pcn`](crate::run_irt_pcn). The first reference coordinate also chooses the component, so
/// it has no inverse and no marginals. [`to_dirt`](Self::to_dirt) gives a map that has both.
#[derive(Debug, Clone)]
pub struct MixtureMap {
    prior: Arc<dyn Map>,
    fit: Arc<Blend>,
    proposal: Arc<Blend>,
}

impl MixtureMap {
    pub(crate) fn new(prior: Arc<dyn Map>, fit: &Blend, proposal: &Blend) -> Self {
        Self { prior, fit: Arc::new(fit.clone()), proposal: Arc::new(proposal.clone()) }
    }

    /// The number of triangular maps.
    pub fn components(&self) -> usize {
        self.fit.components.len()
    }

    /// One triangular map, in the user's order, that imitates the mixture. It calls no model, and
    /// the distances in its report are to the mixture.
    pub fn to_dirt(&self, options: &DirtOptions, monitor: &dyn Monitor) -> Result<Dirt> {
        options.check(self.dim())?;
        let seed = seed_or_fresh(options.seed);
        let mut stream = stream(seed, Purpose::Construction, 0);
        let (layers, mut report) = distil(&self.fit, options, monitor, &mut stream)?;
        report.layers.iter_mut().for_each(|layer| layer.evaluations = 0);
        (report.evaluations, report.seed, report.log_evidence) = (0, seed, self.fit.log_mass());
        let warnings = report.warnings.clone();
        Ok(Dirt::new(Composition { first_guess: self.prior.clone(), layers, warnings }, report))
    }

    /// log p(u)/ρ(u) at each point.
    fn log_ratios(&self, us: &[f64]) -> Result<Vec<f64>> {
        let mut ratios = self.proposal.log_densities(us)?;
        for (ratio, u) in ratios.iter_mut().zip(us.chunks_exact(self.dim())) {
            *ratio -= normal::log_density(u);
        }
        Ok(ratios)
    }
}

/// Overflow, which only happens where the density is nil, can make NaN.
fn add_ratios(log_densities: &mut [f64], ratios: Vec<f64>) {
    for (log_density, ratio) in log_densities.iter_mut().zip(ratios) {
        *log_density = (*log_density + ratio).max(f64::NEG_INFINITY);
    }
}

impl Map for MixtureMap {
    fn dim(&self) -> usize {
        self.prior.dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.proposal.forward(points)?;
        let Some(log_densities) = log_densities else { return self.prior.forward(points, None) };
        let ratios = self.log_ratios(points)?;
        self.prior.forward(points, Some(log_densities))?;
        add_ratios(log_densities, ratios);
        Ok(())
    }

    fn inverse(&self, _: &mut [f64], _: Option<&mut [f64]>) -> Result<()> {
        Err(Error::invalid("map", "is a mixture, which has no inverse: use its to_dirt()"))
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        let mut us = points.to_vec();
        self.prior.inverse(&mut us, Some(log_densities))?;
        add_ratios(log_densities, self.log_ratios(&us)?);
        Ok(())
    }

    fn names(&self) -> Option<&[String]> {
        self.prior.names()
    }
}
