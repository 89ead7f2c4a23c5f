//! Every draw evaluated so far, with the density that it was in effect drawn from.

use super::Blend;
use crate::dirt::pool::Shares;
use crate::math::normal;
use crate::math::sums::log_add;
use crate::run::Result;

/// With nₖ draws from proposal qₖ, the *coverage* is c = Σₖ nₖ qₖ, and ∫ f ≈ Σᵢ f(uᵢ)/c(uᵢ).
#[derive(Debug, Clone, Default)]
pub struct Archive {
    pub us: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
    /// log N(u; 0, I).
    pub log_priors: Vec<f64>,
    pub log_coverage: Vec<f64>,
    sources: Vec<(f64, Blend)>,
}

impl Archive {
    pub fn len(&self) -> usize {
        self.log_priors.len()
    }

    /// Adds draws from `source`.
    pub fn add(&mut self, source: Blend, us: &[f64], log_likelihoods: &[f64]) -> Result<()> {
        let mut fresh = vec![f64::NEG_INFINITY; log_likelihoods.len()];
        for (log_count, earlier) in &self.sources {
            cover(&mut fresh, us, *log_count, earlier)?;
        }
        self.log_coverage.append(&mut fresh);
        self.us.extend(us);
        self.log_likelihoods.extend(log_likelihoods);
        self.log_priors.extend(us.chunks_exact(source.dim).map(normal::log_density));
        let log_count = (log_likelihoods.len() as f64).ln();
        cover(&mut self.log_coverage, &self.us, log_count, &source)?;
        self.sources.push((log_count, source));
        Ok(())
    }

    /// The log of the prior times the likelihood to the power `beta`, at each point.
    pub fn log_targets(&self, beta: f64) -> Vec<f64> {
        let pairs = self.log_likelihoods.iter().zip(&self.log_priors);
        pairs.map(|(likelihood, prior)| beta * likelihood + prior).collect()
    }

    /// The points at these places.
    pub fn gather(&self, places: &[usize]) -> Vec<f64> {
        let dim = self.us.len() / self.len();
        places.iter().flat_map(|i| &self.us[i * dim..][..dim]).copied().collect()
    }

    /// The same points, for the likelihood to the power `beta`.
    pub fn tempered(&self, beta: f64) -> Self {
        let log_likelihoods = self.log_likelihoods.iter().map(|value| beta * value).collect();
        Self { log_likelihoods, ..self.clone() }
    }

    pub fn shares(&self, log_densities: &[f64]) -> Shares {
        Shares::new(log_densities, &self.log_coverage)
    }
}

fn cover(log_coverage: &mut [f64], us: &[f64], log_count: f64, source: &Blend) -> Result<()> {
    for (sum, log_density) in log_coverage.iter_mut().zip(source.log_densities(us)?) {
        // A draw that overflowed still came from somewhere.
        *sum = log_add(*sum, log_count + log_density).max(-1e300);
    }
    Ok(())
}
