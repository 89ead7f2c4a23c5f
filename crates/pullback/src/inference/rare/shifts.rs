//! Copies of the prior, each moved to a region of the event. They take several times the draws of a
//! fitted map, but ask nothing of the response's shape.

use std::sync::Arc;

use crate::dirt::{Blend, MixtureMap};
use crate::map::{Map, Subspace};
use crate::math::sums::{add_scaled, dot, log_add};
use crate::run::Result;

/// The mixture Σ aₖ N(mₖ, I), in the prior's reference coordinates.
pub struct Shifts {
    centres: Vec<Vec<f64>>,
    log_shares: Vec<f64>,
}

impl Shifts {
    pub fn new(centres: Vec<Vec<f64>>) -> Self {
        Self { log_shares: vec![0.0; centres.len()], centres }
    }

    pub fn map(&self, prior: Arc<dyn Map>) -> Result<MixtureMap> {
        let mut span = Subspace { full_dim: prior.dim(), rows: Vec::new() };
        self.centres.iter().for_each(|centre| span.widen(centre.clone(), 1e-6));
        if span.rows.is_empty() {
            return Ok(MixtureMap::of_prior(prior));
        }
        let fit =
            Blend::of_unit_gaussians(&span.project(&self.centres.concat()), &self.log_shares)?;
        let proposal = fit.proposal(&[(0.1, 1.0)], 0.005, 0.2);
        Ok(MixtureMap::new(prior, Some(Arc::new(span)), &fit, proposal))
    }

    /// One step of expectation-maximisation on weighted draws. An old centre counts for as many
    /// draws as it has coordinates.
    pub fn update(&mut self, us: &[f64], log_weights: &[f64]) {
        let (dim, peak) =
            (self.centres[0].len(), log_weights.iter().copied().fold(f64::MIN, f64::max));
        let mut sums = vec![(0.0, 0.0, vec![0.0; dim]); self.centres.len()];
        for (u, log_weight) in us.chunks_exact(dim).zip(log_weights).filter(|hit| hit.1.is_finite())
        {
            let term = |(m, share): (&Vec<f64>, &f64)| share + dot(u, m) - 0.5 * dot(m, m);
            let terms: Vec<f64> = self.centres.iter().zip(&self.log_shares).map(term).collect();
            let total = terms.iter().fold(f64::NEG_INFINITY, |sum, &term| log_add(sum, term));
            for (term, (mass, squares, moment)) in terms.iter().zip(&mut sums) {
                let weight = (log_weight - peak + term - total).exp();
                (*mass, *squares) = (*mass + weight, *squares + weight * weight);
                add_scaled(moment, weight, u);
            }
        }
        for (k, (mass, squares, moment)) in sums.into_iter().enumerate() {
            self.log_shares[k] = mass.max(1e-12).ln();
            if squares.is_normal() {
                let pull = mass * mass / (mass * mass + dim as f64 * squares);
                let pairs = self.centres[k].iter_mut().zip(moment);
                pairs.for_each(|(m, sum)| *m += pull * (sum / mass - *m));
            }
        }
    }
}
