//! [`sample`](super::sample) under a store.

use std::sync::Arc;

use super::sampler::CHAINS;
use super::{SampleOptions, SampleResult};
use crate::dirt::MixtureMap;
use crate::estimate::Draws;
use crate::map::Map;
use crate::mcmc::{MCMCResult, Stopped};
use crate::model::Model;
use crate::run::{Monitor, Result};
use crate::saved::SavedMap;
use crate::store::{Contents, OutOfTime, Settings, Storable, Store, StoredRun};

/// Like [`sample`](super::sample), under a store. The same call again goes on from wherever this one
/// stopped or was killed, and gives the draws of an uninterrupted run.
///
/// `options.max_time` limits this call and not the run, so it changes no draw. The result then has
/// [`StoppedBy::MaxTime`](crate::mcmc::StoppedBy::MaxTime), and no draws if the map is not yet built.
pub fn sample_stored(
    store: &Store,
    log_likelihood: &dyn Model,
    prior: Arc<dyn Map>,
    options: &SampleOptions,
    monitor: &dyn Monitor,
) -> Result<SampleResult, Stopped<SampleResult>> {
    sample_levels_stored(store, &[log_likelihood], prior, options, monitor)
}

/// Like [`sample_levels`](super::sample_levels), under a store as for [`sample_stored`].
pub fn sample_levels_stored(
    store: &Store,
    log_likelihoods: &[&dyn Model],
    prior: Arc<dyn Map>,
    options: &SampleOptions,
    monitor: &dyn Monitor,
) -> Result<SampleResult, Stopped<SampleResult>> {
    let Some(log_likelihood) = log_likelihoods.first() else {
        return super::sample_levels(log_likelihoods, prior, options, monitor);
    };
    let dim = prior.dim();
    options.check(dim)?;
    let settings = Settings::new("sample")
        .with_fields(options)
        .with("levels", log_likelihoods.len())
        .with("gradient", log_likelihood.has_gradient())
        .with("the number of data", log_likelihood.residual_count())
        .with_map("prior", &*prior)?;
    let store = store.within(options.max_time);
    let is_own_limit = options.max_time.is_some() && store.max_time == options.max_time;
    let session = store.open(settings, options.seed, monitor)?;
    let models = log_likelihoods.iter().enumerate().map(|(at, model)| {
        let level = if at + 1 < log_likelihoods.len() { format!("[{at}]") } else { String::new() };
        session.model(&format!("log_likelihood{level}"), *model, options.on_error)
    });
    let models = models.collect::<Result<Vec<_>>>()?;
    let models: Vec<&dyn Model> = models.iter().map(|model| model as _).collect();
    let options = SampleOptions { seed: Some(session.seed()), max_time: None, ..*options };
    match session.run(|| super::run(&models, prior.clone(), &options, &session, Some(&session))) {
        Err(Stopped { error, partial }) if is_own_limit && OutOfTime::caused(&error) => {
            let mut result = partial.map_or_else(
                || {
                    let none = Draws::from_run(Vec::new(), CHAINS, dim, prior.names());
                    SampleResult {
                        chains: MCMCResult::out_of_time(
                            none,
                            session.evaluations(),
                            session.seed(),
                        ),
                        map: MixtureMap::of_prior(prior),
                    }
                },
                |result| *result,
            );
            result.chains.map_warnings.push(OutOfTime.to_string());
            Ok(result)
        }
        outcome => outcome,
    }
}

impl Storable for SampleResult {
    fn contents(&self) -> Result<Contents<'_>> {
        self.chains.contents()?.with_map(&self.map)
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        let Some(SavedMap::Mixture(map)) = run.map()? else { return Ok(None) };
        Ok(MCMCResult::restore(run)?.map(|chains| Self { chains, map }))
    }
}
