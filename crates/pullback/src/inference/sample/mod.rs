//! One call from a likelihood and a prior to exact draws.

mod attempt;
mod local;
mod options;
mod sampler;
mod stored;

use std::ops::Deref;
use std::sync::Arc;

pub use options::SampleOptions;
pub use stored::sample_stored;

use crate::dirt::MixtureMap;
use crate::map::Map;
use crate::mcmc::{MCMCResult, Stopped};
use crate::model::Model;
use crate::run::Monitor;

/// The draws of [`sample`], with the map that they came through. It derefs to its chains.
#[derive(Debug, Clone)]
pub struct SampleResult {
    /// The draws, the evidence and the verdict. Its evaluations include those that built the map.
    pub chains: MCMCResult,
    /// The proposal, which was frozen while the draws were made.
    pub map: MixtureMap,
}

impl Deref for SampleResult {
    type Target = MCMCResult;

    fn deref(&self) -> &MCMCResult {
        &self.chains
    }
}

/// Draws from the posterior ∝ prior × exp(`log_likelihood`), in as few evaluations as it can.
///
/// It finds the modes, fits a mixture of polynomial maps to the log density in rounds of draw,
/// evaluate and refit, and then freezes that map and draws exactly through it until every coordinate
/// has `options.ess` effective draws. Look at [`converged`](MCMCResult::converged) before you use them.
///
/// ```
/// use std::sync::Arc;
/// use pullback::distribution::{Law, Prior};
/// use pullback::{SampleEstimator, SampleOptions, Silent, sample};
///
/// let log_likelihood = |x: &[f64]| -0.5 * ((x[0] * x[1] - 2.0) / 0.1).powi(2);
/// let prior = Prior::new(vec![Law::log_normal(0.0, 1.0)?; 2])?;
/// let options = SampleOptions { ess: 2000, seed: Some(1), ..Default::default() };
/// let result = sample(&log_likelihood, Arc::new(prior), &options, &Silent)?;
/// assert!(result.converged());
/// println!("{}", result.summary());
/// # Ok::<(), pullback::Error>(())
/// ```
pub fn sample(
    log_likelihood: &dyn Model,
    prior: Arc<dyn Map>,
    options: &SampleOptions,
    monitor: &dyn Monitor,
) -> Result<SampleResult, Stopped<SampleResult>> {
    options.check(prior.dim())?;
    sampler::Sampler::new(log_likelihood, prior, options, monitor)?.run(None)
}
