//! Building a map and sampling from it independently, under a store.

use std::borrow::Cow;
use std::sync::Arc;

use super::{
    ImportanceOptions, ImportanceResult, MonteCarloOptions, MonteCarloResult,
    run_importance_sampling, run_monte_carlo,
};
use crate::dirt::{Dirt, DirtOptions};
use crate::estimate::{Draws, SampleEstimator};
use crate::map::Map;
use crate::mcmc::Stopped;
use crate::model::{Model, Quantity};
use crate::run::{Monitor, Result, check_room, numbers_in};
use crate::saved::SavedMap;
use crate::store::{Contents, Settings, Storable, Store, StoredRun};

/// A result that is stored whole is held this many times while it is written.
const COPIES: usize = 5;

const IMPORTANCE: &str = "ImportanceResult";
const MONTE_CARLO: &str = "MonteCarloResult";

impl Dirt {
    /// Like [`build`](Self::build), under a store. The same call again goes on from wherever this one
    /// stopped or was killed, and gives the map of an uninterrupted build.
    pub fn build_stored(
        store: &Store,
        potential: &dyn Model,
        first_guess: Arc<dyn Map>,
        options: &DirtOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let settings =
            Settings::new("DIRT").with_fields(options).with_map("prior", &*first_guess)?;
        let session = store.open(settings, options.seed, monitor)?;
        let potential = session.model("potential", potential, options.on_error)?;
        let options = DirtOptions { seed: Some(session.seed()), ..options.clone() };
        session.run(|| Self::build(&potential, first_guess, &options, &session))
    }
}

impl Storable for Dirt {
    fn contents(&self) -> Result<Contents<'_>> {
        let report = self.report();
        let contents = Contents::new(report.evaluations, report.warnings.clone());
        contents.with_verdict(None, self.warnings().is_empty()).with_map(self)
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        Ok(if let Some(SavedMap::Dirt(dirt)) = run.map()? { Some(dirt) } else { None })
    }
}

/// Like [`run_importance_sampling`], under a store, from which the same call resumes.
pub fn run_importance_sampling_stored(
    store: &Store,
    potential: &dyn Model,
    map: &dyn Map,
    n: usize,
    options: &ImportanceOptions,
    monitor: &dyn Monitor,
) -> Result<ImportanceResult, Stopped<ImportanceResult>> {
    check_room("n", numbers_in(&[COPIES, n, map.dim() + 3]))?;
    let settings = Settings::new("run_importance_sampling").with("n", n).with_fields(options);
    let session = store.open(settings.with_map("dirt", map)?, options.seed, monitor)?;
    let potential = session.model("potential", potential, options.on_error)?;
    let options = ImportanceOptions { seed: Some(session.seed()), ..*options };
    session.run(|| run_importance_sampling(&potential, map, n, &options, &session))
}

impl Storable for ImportanceResult {
    fn contents(&self) -> Result<Contents<'_>> {
        check_room(
            "the stored run",
            Draws::quantiles_room(1, self.draws().len(), self.draws().dim())
                + 2.0 * self.draws().len() as f64,
        )?;
        let pairs = self.potentials().iter().zip(self.log_weights());
        let values = pairs.flat_map(|(potential, log_weight)| [-potential, *log_weight]).collect();
        let names = ["lp".into(), "log_weight".into()];
        let statistics = Draws::from_run(values, self.draws().chains(), 2, Some(&names));
        Contents::new(self.evaluations(), self.warnings())
            .with_table("weighted_draws", Cow::Borrowed(self.draws()))
            .with_table("sample_stats", Cow::Owned(statistics))
            .with_evidence(Some((self.log_evidence(), self.log_evidence_error())))
            .with_verdict(Some(self.summary()), self.converged())
            .with_value(IMPORTANCE, self)
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        run.value(IMPORTANCE)
    }
}

/// Like [`run_monte_carlo`], under a store, from which the same call resumes.
pub fn run_monte_carlo_stored(
    store: &Store,
    qoi: &dyn Quantity,
    map: &dyn Map,
    n: usize,
    options: &MonteCarloOptions,
    monitor: &dyn Monitor,
) -> Result<MonteCarloResult, Stopped<MonteCarloResult>> {
    check_room("n", numbers_in(&[COPIES, n, map.dim() + 1]))?;
    let settings = Settings::new("run_monte_carlo").with("n", n).with_fields(options);
    let session = store.open(settings.with_map("prior", map)?, options.seed, monitor)?;
    let qoi = session.quantity("qoi", qoi)?;
    let options = MonteCarloOptions { seed: Some(session.seed()), ..*options };
    session.run(|| run_monte_carlo(&qoi, map, n, &options, &session))
}

impl Storable for MonteCarloResult {
    fn contents(&self) -> Result<Contents<'_>> {
        self.check_room()?;
        Contents::new(self.evaluations(), self.warnings())
            .with_table("qoi", Cow::Borrowed(self.draws()))
            .with_table("prior", Cow::Borrowed(self.xs()))
            .with_verdict(Some(self.summary()), self.warnings().is_empty())
            .with_value(MONTE_CARLO, self)
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        run.value(MONTE_CARLO)
    }
}
