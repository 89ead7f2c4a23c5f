//! One call from a likelihood and a prior to exact draws.

mod attempt;
mod local;
mod options;
mod sampler;
mod stored;

use std::ops::Deref;
use std::sync::Arc;

pub use options::SampleOptions;
pub use stored::{sample_levels_stored, sample_stored};

use self::sampler::Sampler;
use crate::dirt::MixtureMap;
use crate::map::Map;
use crate::mcmc::{MCMCResult, Stopped};
use crate::model::Model;
use crate::run::{Error, Monitor};
use crate::store::Session;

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
    sample_levels(&[log_likelihood], prior, options, monitor)
}

/// Like [`sample`], for the last of some log-likelihoods that go from the cheapest to the finest.
///
/// The map is built on the first. A few evaluations of each finer level fit a polynomial to its
/// difference from the first, and the map is mended on their sum. The draws are exact for the last
/// level, whose evaluations are those that the result counts and `options` limits. Modes are looked
/// for on the first level only.
pub fn sample_levels(
    log_likelihoods: &[&dyn Model],
    prior: Arc<dyn Map>,
    options: &SampleOptions,
    monitor: &dyn Monitor,
) -> Result<SampleResult, Stopped<SampleResult>> {
    options.check(prior.dim())?;
    run(log_likelihoods, prior, options, monitor, None)
}

fn run(
    log_likelihoods: &[&dyn Model],
    prior: Arc<dyn Map>,
    options: &SampleOptions,
    monitor: &dyn Monitor,
    session: Option<&Session>,
) -> Result<SampleResult, Stopped<SampleResult>> {
    let cheap = SampleOptions { max_evaluations: None, ..*options };
    let sampler = match log_likelihoods {
        [] => Err(Error::invalid("log_likelihood", "must not be an empty list")),
        [only] => Sampler::new(*only, prior, options, monitor),
        [coarsest, middle @ .., fine] => {
            Sampler::guided((*coarsest, middle, *fine), prior, (options, &cheap), monitor)
        }
    };
    sampler?.run(session)
}
