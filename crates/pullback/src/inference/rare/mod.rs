//! The probability that a response exceeds a threshold, however small it is.

mod chains;
mod event;
mod integral;
mod levels;
mod result;
mod run;
mod scouting;
mod shifts;
mod smoothing;

use std::sync::Arc;

pub use result::RareEventResult;

use crate::map::Map;
use crate::mcmc::Stopped;
use crate::model::{Model, OnError};
use crate::run::check;
use crate::run::{Error, Monitor, Result};
use crate::store::{Settings, Store};

/// With fewer, not even a likely event can be looked for.
const FEWEST_EVALUATIONS: u64 = 4000;

/// The settings of [`rare_event`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RareEventOptions {
    /// The standard error to reach, as a share of the probability; 0.02 by default.
    pub relative_error: f64,
    /// The most points to give to the response and the likelihood together. By default a million,
    /// or 100 / `relative_error`² if that is more.
    pub max_evaluations: Option<u64>,
    /// What to do when a model returns an error.
    pub on_error: OnError,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
}

impl Default for RareEventOptions {
    fn default() -> Self {
        Self { relative_error: 0.02, max_evaluations: None, on_error: OnError::Raise, seed: None }
    }
}

impl RareEventOptions {
    /// The draws that the error would take if each had a relative variance of 1.
    fn draws(&self) -> f64 {
        self.relative_error.powi(-2)
    }

    fn budget(&self) -> u64 {
        self.max_evaluations.unwrap_or((100.0 * self.draws()).max(1e6) as u64)
    }

    fn check(&self, threshold: f64, dim: usize) -> Result<()> {
        crate::dirt::check_dim(dim)?;
        check::finite("threshold", threshold)?;
        if !(1e-3..1.0).contains(&self.relative_error) {
            let reason =
                format!("must be at least 0.001 and below 1, not {:?}", self.relative_error);
            return Err(Error::invalid("relative_error", reason));
        }
        if self.budget() < FEWEST_EVALUATIONS {
            let reason = format!("must be at least {FEWEST_EVALUATIONS}, not {}", self.budget());
            return Err(Error::invalid("max_evaluations", reason));
        }
        Ok(())
    }
}

/// P(`response` > `threshold`) under the prior or, with a `log_likelihood`, under the posterior.
///
/// A short subset simulation shows how the response grows as it gets rarer. On that scale the event's
/// indicator is smoothed, and a mixture of maps q is fitted to the product, as [`sample`](crate::sample)
/// fits one to a posterior. The estimate uses the true indicator: it is the mean of 1{F > t} π/q over
/// fresh draws from q. A posterior's evidence is estimated in the same way, through a map of its own
/// (Cui, Dolgov and Scheichl 2024, "Deep importance sampling using tensor trains with application to
/// a priori and a posteriori rare events").
///
/// ```
/// use std::sync::Arc;
/// use pullback::distribution::Gaussian;
/// use pullback::{RareEventOptions, Silent, rare_event};
///
/// let load = |x: &[f64]| 0.6 * x[0] + 0.8 * x[1];
/// let options = RareEventOptions { seed: Some(1), ..Default::default() };
/// let result = rare_event(&load, 5.0, Arc::new(Gaussian::standard(2)?), None, &options, &Silent)?;
/// assert!((result.probability() - 2.8665e-7).abs() < 4.0 * result.standard_error());
/// # Ok::<(), pullback::Error>(())
/// ```
pub fn rare_event(
    response: &dyn Model,
    threshold: f64,
    prior: Arc<dyn Map>,
    log_likelihood: Option<&dyn Model>,
    options: &RareEventOptions,
    monitor: &dyn Monitor,
) -> Result<RareEventResult, Stopped<RareEventResult>> {
    options.check(threshold, prior.dim())?;
    let event = event::Event::new(response, threshold, prior, log_likelihood, options);
    run::run(&event, options, monitor)
}

/// Like [`rare_event`], under a store, from which the same call resumes.
pub fn rare_event_stored(
    store: &Store,
    response: &dyn Model,
    threshold: f64,
    prior: Arc<dyn Map>,
    log_likelihood: Option<&dyn Model>,
    options: &RareEventOptions,
    monitor: &dyn Monitor,
) -> Result<RareEventResult, Stopped<RareEventResult>> {
    options.check(threshold, prior.dim())?;
    let settings = Settings::new("rare_event").with("threshold", threshold).with_fields(options);
    let settings = settings.with("log_likelihood", log_likelihood.is_some());
    let session = store.open(settings.with_map("prior", &*prior)?, options.seed, monitor)?;
    let journaled = |name, model| session.model(name, model, options.on_error);
    let response = journaled("response", response)?;
    let likelihood = log_likelihood.map(|model| journaled("log_likelihood", model)).transpose()?;
    let likelihood = likelihood.as_ref().map(|model| model as &dyn Model);
    let options = RareEventOptions { seed: Some(session.seed()), ..*options };
    session.run(|| rare_event(&response, threshold, prior, likelihood, &options, &session))
}
