//! Exact posteriors through a [`JointMap`], and its build under a store.

use std::sync::Arc;

use super::pcn::run_pcn;
use super::{PcnOptions, SampleOptions, sample};
use crate::amortised::{FAR, JointMap, JointOptions, Observation};
use crate::map::{Affine, Map, Subset};
use crate::mcmc::{MCMCResult, Stopped};
use crate::model::{GaussianLikelihood, InferenceProblem, Quantity};
use crate::run::{Monitor, Result};
use crate::saved::SavedMap;
use crate::store::{Contents, Settings, Storable, Store, StoredRun};

impl JointMap {
    /// Takes `n` exact draws for each chain from the posterior given `y`, at one run of `forward`
    /// each. It is [`run_cirt_pcn`](crate::run_cirt_pcn) with the map's own prior and noise.
    ///
    /// Few runs of the build came near rare data, so the conditional may lack one of their modes.
    /// They get a map of their own, from [`sample`](crate::sample).
    pub fn posterior(
        &self,
        forward: &dyn Quantity,
        y: &[f64],
        n: usize,
        options: &PcnOptions,
        monitor: &dyn Monitor,
    ) -> Result<MCMCResult, Stopped> {
        self.posterior_stored(None, forward, y, n, options, monitor)
    }

    /// Like [`posterior`](Self::posterior). With a store, the same call resumes from it.
    pub fn posterior_stored(
        &self,
        store: Option<&Store>,
        forward: &dyn Quantity,
        y: &[f64],
        n: usize,
        options: &PcnOptions,
        monitor: &dyn Monitor,
    ) -> Result<MCMCResult, Stopped> {
        let conditional = self.condition(y, Subset::First)?;
        let likelihood = GaussianLikelihood::new(forward, self.data.moved_to(y.to_vec()));
        let through = |map: &dyn Map| {
            let problem = InferenceProblem::new(&likelihood, &*self.prior).pullback(map)?;
            run_pcn(store, &problem, map, n, options, monitor)
        };
        if !self.is_rare(y)? {
            return through(&*conditional);
        }
        // With the build's seed, a run that resumes gets the same map.
        let (on_error, seed) = (options.on_error, Some(self.report().seed));
        let settings = SampleOptions { ess: 400, on_error, seed, ..Default::default() };
        let own = sample(&likelihood, self.prior.clone(), &settings, monitor)
            .map_err(|stopped| stopped.error)?;
        let mut chains = through(&own.map)?.preceded_by(own.tally().clone(), None);
        chains.add_map_warnings(conditional.warnings());
        chains.add_map_warnings(&own.map_warnings);
        Ok(chains)
    }

    /// Like [`build`](Self::build), under a store. The same call again goes on from wherever this one
    /// stopped, and gives the map of an uninterrupted build. Derivatives are not stored.
    pub fn build_stored(
        store: &Store,
        forward: &dyn Quantity,
        prior: Arc<dyn Map>,
        noise: &Affine,
        options: &JointOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let observation = Observation::new(forward, &*prior, noise, options)?;
        let settings = Settings::new("JointMap").with_fields(options).with_map("prior", &*prior)?;
        let session = store.open(settings.with_map("noise", noise)?, options.seed, monitor)?;
        let model = session.model("forward", &observation.likelihood, options.on_error)?;
        let options = JointOptions { seed: Some(session.seed()), ..options.clone() };
        session.run(|| observation.build(&model, prior, &options, &session))
    }
}

impl Storable for JointMap {
    fn contents(&self) -> Result<Contents<'_>> {
        let report = self.report();
        let contents = Contents::new(report.evaluations, report.warnings.clone());
        contents.with_verdict(None, report.hellinger <= FAR).with_map(self)
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        Ok(if let Some(SavedMap::Joint(joint)) = run.map()? { Some(joint) } else { None })
    }
}
