//! Evaluated points from several proposals, which together estimate integrals under any density.

use rand::RngExt;
use rand_distr::Exp1;

use super::mixture::Mixture;
use super::target::{Target, transport};
use crate::map::{Direction, Layer};
use crate::math::sums::log_add;
use crate::run::{Result, Stream, fill_normal, zeros};

/// Points, with what the target and the map so far say about them.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    /// The points in the first guess's reference coordinates, and in the map's.
    pub us: Vec<f64>,
    pub rs: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
    /// log p(u)/ρ(u) for the map's density p.
    pub log_map: Vec<f64>,
}

impl Samples {
    /// `count` draws from the map.
    pub fn draw(
        target: &mut Target,
        layers: &[Layer],
        count: usize,
        stream: &mut Stream,
    ) -> Result<Self> {
        let mut rs = zeros("prior", &[count, target.dim()])?;
        fill_normal(stream, &mut rs);
        Self::at_reference(target, layers, rs)
    }

    pub fn at_reference(target: &mut Target, layers: &[Layer], rs: Vec<f64>) -> Result<Self> {
        let (us, log_map) = transport(layers, Direction::Forward, &rs, target.dim())?;
        Ok(Self { log_likelihoods: target.log_likelihoods(&us)?, us, rs, log_map })
    }

    pub fn len(&self) -> usize {
        self.log_map.len()
    }

    pub fn extend(&mut self, other: &Self) {
        self.us.extend(&other.us);
        self.rs.extend(&other.rs);
        self.log_likelihoods.extend(&other.log_likelihoods);
        self.log_map.extend(&other.log_map);
    }
}

/// Draws from the map and from *scouts*, Gaussians about the known modes, which see mass that the
/// map has missed.
///
/// With nₖ draws from proposal qₖ, ∫ f ≈ Σᵢ f(uᵢ) / Σₖ nₖ qₖ(uᵢ): the balance heuristic of Veach
/// and Guibas (1995), "Optimally combining sampling techniques for Monte Carlo rendering".
pub struct Pool {
    pub samples: Samples,
    /// log Σₖ nₖ qₖ(u)/ρ(u) at each point.
    pub log_coverage: Vec<f64>,
    drawn_from_map: usize,
    scouts: Mixture,
}

impl Pool {
    /// Evaluates the scouts' draws and joins them to `own`, which came from the map.
    pub fn new(
        target: &mut Target,
        layers: &[Layer],
        own: &Samples,
        scouts: Mixture,
        stream: &mut Stream,
    ) -> Result<Self> {
        let us = scouts.draw(stream)?;
        let (rs, log_map) = transport(layers, Direction::Inverse, &us, target.dim())?;
        let mut samples = own.clone();
        samples.extend(&Samples { log_likelihoods: target.log_likelihoods(&us)?, us, rs, log_map });
        let mut pool =
            Self { samples, log_coverage: Vec::new(), drawn_from_map: own.len(), scouts };
        pool.log_coverage = pool.coverage_at(&pool.samples, target.dim())?;
        Ok(pool)
    }

    /// The pool's log coverage at any points.
    pub fn coverage_at(&self, samples: &Samples, dim: usize) -> Result<Vec<f64>> {
        let scouts = self.scouts.log_ratios(&samples.us, dim)?;
        let log_count = (self.drawn_from_map as f64).ln();
        Ok(scouts
            .iter()
            .zip(&samples.log_map)
            .map(|(scouts, map)| log_add(*scouts, map + log_count))
            .collect())
    }
}

/// A density as shares of its mass on a pool's points.
pub struct Shares {
    pub values: Vec<f64>,
    pub log_mass: f64,
}

impl Shares {
    /// From the log of the density over ρ, and the log coverage, at each point.
    pub fn new(log_ratios: &[f64], log_coverage: &[f64]) -> Self {
        let mut values: Vec<f64> =
            log_ratios.iter().zip(log_coverage).map(|(ratio, coverage)| ratio - coverage).collect();
        let peak = values.iter().copied().fold(f64::MIN, f64::max);
        values.iter_mut().for_each(|value| *value -= peak);
        crate::math::elementary::exp(&mut values);
        let sum: f64 = values.iter().sum();
        values.iter_mut().for_each(|value| *value /= sum.max(f64::MIN_POSITIVE));
        Self { values, log_mass: peak + sum.ln() }
    }

    pub fn effective_size(&self) -> f64 {
        self.values.iter().map(|share| share * share).sum::<f64>().recip()
    }

    /// Each point's part in the squared Hellinger distance to `other`, ½ (√a − √b)².
    pub fn misfits(&self, other: &Self) -> Vec<f64> {
        self.values
            .iter()
            .zip(&other.values)
            .map(|(a, b)| 0.5 * (a.sqrt() - b.sqrt()).powi(2))
            .collect()
    }

    pub fn hellinger(&self, other: &Self) -> f64 {
        if self.log_mass == f64::NEG_INFINITY {
            1.0
        } else {
            self.misfits(other).iter().sum::<f64>().sqrt()
        }
    }
}

/// Up to `count` of the points, drawn without replacement in proportion to `weights`.
pub fn choose(points: &[f64], weights: &[f64], count: usize, stream: &mut Stream) -> Vec<f64> {
    let dim = points.len() / weights.len();
    let candidates = weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0);
    let mut arrivals: Vec<(f64, usize)> =
        candidates.map(|(i, weight)| (stream.sample::<f64, _>(Exp1) / weight, i)).collect();
    arrivals.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    arrivals.iter().take(count).flat_map(|(_, i)| &points[i * dim..][..dim]).copied().collect()
}
