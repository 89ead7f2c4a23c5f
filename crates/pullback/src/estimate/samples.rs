//! Draws together with what an estimator must know about them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Draws, SampleEstimator, WeightTally};
use crate::run::{Error, Result, check_room};

/// How draws depend on each other. It decides how their Monte Carlo error is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dependence {
    /// Markov chains: the error comes from their autocorrelation.
    Markov,
    /// Independent draws: the error comes from their spread.
    Independent,
    /// Each "chain" is an independent replicate of a quasi Monte Carlo rule: the error comes from
    /// the spread of the replicates' means.
    Replicates,
}

/// Draws that may have weights: your own, a block of a result, or a function of one.
///
/// ```
/// use pullback::SampleEstimator;
/// use pullback::estimate::{Draws, Samples};
///
/// let samples = Samples::weighted(Draws::new(vec![0.0, 1.0], 1, 1)?, vec![9.0, 1.0])?;
/// assert!((samples.mean()[0] - 0.1).abs() < 1e-15);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub(crate) draws: Draws,
    pub(crate) weights: Option<Vec<f64>>,
    pub(crate) dependence: Dependence,
}

impl Samples {
    /// Markov chains.
    pub fn chains(draws: Draws) -> Self {
        Self { draws, weights: None, dependence: Dependence::Markov }
    }

    /// Independent draws with weights, which need not sum to 1.
    pub fn weighted(draws: Draws, mut weights: Vec<f64>) -> Result<Self> {
        if let Some(weight) = weights.iter().find(|weight| !(0.0..f64::INFINITY).contains(*weight))
        {
            let reason = format!("must be finite and not negative, but holds {weight}");
            return Err(Error::invalid("weights", reason));
        }
        let largest = weights.iter().fold(0.0, |largest, &weight| f64::max(largest, weight));
        if largest == 0.0 {
            return Err(Error::invalid("weights", "must give some draw a positive weight"));
        }
        let total: f64 = weights.iter().map(|weight| weight / largest).sum();
        weights.iter_mut().for_each(|weight| *weight = *weight / largest / total);
        Self::normalised("weights", draws, weights)
    }

    /// Independent draws with the logarithms of their weights, at any offset.
    pub fn log_weighted(draws: Draws, log_weights: &[f64]) -> Result<Self> {
        check_room("log_weights", log_weights.len() as f64)?;
        let tally = WeightTally::of(log_weights)?;
        let weights = log_weights.iter().map(|&log_weight| tally.normalise(log_weight)).collect();
        Self::normalised("log_weights", draws, weights)
    }

    fn normalised(name: &str, draws: Draws, weights: Vec<f64>) -> Result<Self> {
        let reason = if draws.chains() > 1 {
            format!("are for independent draws, not for {} chains", draws.chains())
        } else if weights.len() != draws.len() {
            format!("has {} entries, but there are {} draws", weights.len(), draws.len())
        } else {
            return Ok(Self { draws, weights: Some(weights), dependence: Dependence::Independent });
        };
        Err(Error::invalid(name, reason))
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (chains, len, dim) = (self.draws.chains(), self.draws.chain_len(), self.draws.dim());
        let kind = match self.dependence {
            Dependence::Markov => format!("chains={chains}"),
            Dependence::Independent => "independent".into(),
            Dependence::Replicates => format!("replicates={chains}"),
        };
        let weighted = if self.weights.is_some() { ", weighted" } else { "" };
        write!(f, "SampleEstimator({kind}, draws={len}, dim={dim}{weighted})")
    }
}

impl SampleEstimator for Samples {
    fn draws(&self) -> &Draws {
        &self.draws
    }

    fn weights(&self) -> Option<&[f64]> {
        self.weights.as_deref()
    }

    fn dependence(&self) -> Dependence {
        self.dependence
    }
}
