//! Chains under a store: their draws stream to it, and they resume from it.

use std::borrow::Cow;
use std::fmt::Debug;

use super::keeper::{Checkpoint, Keeper, empty_tables};
use super::recorder::{Recorder, Tail, qoi_names};
use super::run::{Run, Stage};
use super::{
    ChainOptions, KernelReport, MCMCResult, MultiChainMCMC, Start, Stopped, StoppedBy,
    TransitionKernel,
};
use crate::estimate::{Draws, MIN_ESS};
use crate::model::{Tally, check_quantity_width};
use crate::run::{Error, Monitor, Result, check_room, numbers_in};
use crate::store::{
    Contents, Judgement, QOIS, Session, Settings, Storable, Store, StoredRun, encode,
};

/// ArviZ's names for the groups, and for the log density.
pub(super) const DRAWS: &str = "posterior";
pub(super) const STATISTICS: &str = "sample_stats";
pub(super) const LOG_DENSITY: &str = "lp";
/// The name under which a store holds the rest of the result.
const KIND: &str = "MCMCResult";
/// Draws wait in memory until they are this many numbers, or this many for each chain.
const BUFFER_NUMBERS: usize = 1 << 20;
const BUFFER_ROWS: usize = 4096;

/// Where stored chains take up their work.
#[derive(Clone, Copy)]
enum Origin<'s> {
    Start(&'s Start),
    /// At the end of a run, as its extension with this number.
    Extension(usize),
}

impl<K: TransitionKernel + Debug> MultiChainMCMC<'_, K> {
    /// Like [`run`](Self::run), under a store. The same call again goes on from wherever this one
    /// stopped or was killed, and gives the draws of an uninterrupted run.
    ///
    /// `max_time` and the callback may differ between calls, and what they stop can be continued.
    pub fn run_stored(
        &self,
        store: &Store,
        start: &Start,
        monitor: &dyn Monitor,
    ) -> Result<MCMCResult, Stopped> {
        self.check_room(false)?;
        MCMCResult::load(self.stream(store, start, monitor))
    }

    /// Like [`run_stored`](Self::run_stored), but the draws stay on disk, so they may exceed memory.
    pub fn stream(
        &self,
        store: &Store,
        start: &Start,
        monitor: &dyn Monitor,
    ) -> Result<StoredRun, Stopped<StoredRun>> {
        let settings = self.settings()?.with("burn_in", self.options.burn_in).with("x0", start);
        self.stream_as(store, self.with_limits(settings, ""), start, &[], monitor)
    }

    /// Adds this sampler's `num_samples` to the `earlier` run of the same problem, kernel and chains,
    /// within this sampler's limits. It resumes as [`stream`](Self::stream) does. A run that its time
    /// limit has stopped comes back as it is, for a later call to finish.
    pub fn extend_stream(
        &self,
        store: &Store,
        earlier: &StoredRun,
        monitor: &dyn Monitor,
    ) -> Result<StoredRun, Stopped<StoredRun>> {
        if !earlier.is_finished() {
            return Ok(earlier.clone());
        }
        let number = earlier.extensions() + 1;
        let settings = self.with_limits(self.settings()?, &format!(" of extension {number}"));
        // Opening a store that has vanished would begin a run without a start.
        StoredRun::load(&store.path)?;
        let session = store.open(settings, Some(earlier.seed()), monitor)?;
        self.stream_from(&session, Origin::Extension(number), &[])
    }

    fn settings(&self) -> Result<Settings> {
        let settings = Settings::new("MCMC").with_problem(&self.problem, "")?;
        let ChainOptions { thin, on_error, .. } = self.options;
        Ok(settings
            .with("kernel", self.kernel)
            .with("chains", self.chains)
            .with("thin", thin)
            .with("keep", format_args!("{}", if self.keeps_points { "points" } else { "qoi" }))
            .with("on_error", on_error))
    }

    fn with_limits(&self, settings: Settings, suffix: &str) -> Settings {
        settings
            .with(&format!("num_samples{suffix}"), self.options.num_samples)
            .with(&format!("ess{suffix}"), self.options.ess)
            .with(&format!("max_evaluations{suffix}"), self.options.max_evaluations)
    }

    /// For a method that runs chains, and has settings and warnings of its own.
    pub(crate) fn stream_as(
        &self,
        store: &Store,
        settings: Settings,
        start: &Start,
        map_warnings: &[String],
        monitor: &dyn Monitor,
    ) -> Result<StoredRun, Stopped<StoredRun>> {
        // A checkpoint is a copy of the state, and then its bytes.
        check_room("the checkpoint", 3.0 * self.checked_footprint(&self.plan(start)?)?)?;
        let session = store.open(settings, self.options.seed, monitor)?;
        let outcome = self.stream_from(&session, Origin::Start(start), map_warnings);
        if let Err(Stopped { error, partial: None }) = &outcome {
            session.release_after(error);
        }
        outcome
    }

    fn stream_from(
        &self,
        session: &Session,
        origin: Origin,
        map_warnings: &[String],
    ) -> Result<StoredRun, Stopped<StoredRun>> {
        let model = session.model("the model", self.problem.model(), self.options.on_error)?;
        let qoi = self.problem.qoi().map(|qoi| session.quantity("qoi", qoi)).transpose()?;
        if self.keeps_points {
            session.try_draws(&self.problem, &model, qoi.as_ref())?;
        }
        let problem = self.problem.with_model(&model);
        let sampler = MultiChainMCMC {
            problem: qoi.as_ref().map_or(problem, |qoi| problem.with_qoi(qoi)),
            options: ChainOptions { seed: Some(session.seed()), ..self.options },
            ..*self
        };
        let number = if let Origin::Extension(number) = origin { number } else { 0 };
        let (is_new, stored) = (number > session.extensions(), session.stored(Some(number)));
        if !is_new && (stored.is_finished() || number < session.extensions()) {
            return Ok(stored);
        }
        let Checkpoint { mut state, mut stage, tables, tail } =
            match (session.checkpoint()?, origin) {
                (Some(checkpoint), _) if number <= session.extensions() + 1 => checkpoint,
                (None, Origin::Start(start)) => sampler.first_checkpoint(start, session)?,
                _ => {
                    return Err(Error::invalid(
                        "store",
                        "no longer holds the run that is to be extended",
                    )
                    .into());
                }
            };
        tables.iter().try_for_each(|table| session.for_each_block(table, &mut drop))?;
        if is_new {
            stage = Stage::new(&sampler, &state, tables[0].rows, self.options.num_samples)?;
            session.extend();
        }
        let room = (BUFFER_NUMBERS / self.chains / self.problem.dim()).clamp(2, BUFFER_ROWS);
        let qoi = (sampler.problem.qoi(), self.keeps_points);
        let mut recorder = Recorder::new(self.length_name, &state.chains, qoi, None, room)?;
        recorder.continue_after(tables[0].rows, &tail, stage.goal)?;
        let keeper =
            Keeper { session, tables, map_warnings, encode: |checkpoint| encode(checkpoint) };
        let mut run = Run::stored(&sampler, (&mut state, stage), (recorder, keeper), session);
        let outcome = if is_new { run.save(StoppedBy::Unfinished, true) } else { Ok(()) };
        match outcome.and_then(|()| run.take_steps()).and_then(|reason| run.save(reason, true)) {
            Ok(()) => Ok(session.stored(None)),
            Err(error) => {
                // A replay that was cut short must not hide draws. The first error matters most.
                if stored.draws().is_none_or(|draws| draws.chain_len() <= run.kept()) {
                    let _ = run.save(StoppedBy::of(&error), false);
                }
                Err(Stopped { error, partial: Some(Box::new(session.stored(None))) })
            }
        }
    }

    fn first_checkpoint(
        &self,
        start: &Start,
        monitor: &dyn Monitor,
    ) -> Result<Checkpoint<K::State>> {
        let (state, wanted) =
            (self.place(self.plan(start)?, start, monitor)?, self.options.num_samples);
        let none = match self.problem.qoi().filter(|_| !self.keeps_points) {
            None => {
                Draws::from_run(Vec::new(), self.chains, self.problem.dim(), self.problem.names())
            }
            // The table's columns are declared before the first draw.
            Some(qoi) => {
                let mut first = Vec::new();
                qoi.evaluate(state.chains.point(0), self.problem.dim(), &mut first)?;
                check_quantity_width(first.len(), first.len())?;
                Draws::from_run(Vec::new(), self.chains, first.len(), Some(&qoi_names(first.len())))
            }
        };
        Ok(Checkpoint {
            stage: Stage::new(self, &state, 0, wanted)?,
            state,
            tables: empty_tables(none.names(), self.chains, wanted),
            tail: Tail::default(),
        })
    }
}

impl MCMCResult {
    /// Reads into memory what [`MultiChainMCMC::stream`] left on disk, whether or not it finished.
    pub fn load(outcome: Result<StoredRun, Stopped<StoredRun>>) -> Result<Self, Stopped> {
        match outcome {
            Ok(run) => Ok(Self::restore(&run)?.ok_or(Error::invalid("store", "holds no chains"))?),
            Err(Stopped { error, partial }) => {
                let partial = partial.and_then(|run| Self::restore(&run).ok()?).map(Box::new);
                Err(Stopped { error, partial })
            }
        }
    }

    /// The result of a run whose time ran out before it had any draws.
    pub(crate) fn out_of_time(draws: Draws, evaluations: u64, seed: u64) -> Self {
        Self {
            draws,
            potentials: Vec::new(),
            qois: None,
            report: KernelReport::default(),
            stopped_by: StoppedBy::MaxTime,
            least_ess: MIN_ESS,
            acceptance_rate: f64::NAN,
            unmoved_chains: 0,
            tally: Tally { evaluations, ..Tally::default() },
            seed,
            weights: None,
            map_warnings: vec!["max_seconds ended the call before any draw was made".into()],
            diagnostics: Default::default(),
            qoi_diagnostics: Default::default(),
        }
    }

    pub(super) fn contents_without_draws(&self, has_draws: bool) -> Result<Contents<'static>> {
        let rest = Self {
            draws: Draws::from_run(Vec::new(), self.draws.chains(), 1, None),
            potentials: Vec::new(),
            qois: None,
            report: self.report.clone(),
            tally: self.tally.clone(),
            map_warnings: self.map_warnings.clone(),
            diagnostics: Default::default(),
            qoi_diagnostics: Default::default(),
            ..*self
        };
        let (doubts, least_ess) = (self.doubts_before_diagnostics(), self.least_ess);
        Contents::new(self.evaluations(), self.run_warnings_given(has_draws))
            .with_evidence(self.log_evidence().zip(self.log_evidence_error()))
            .judged(Judgement::Chains { doubts, least_ess })
            .with_value(KIND, &rest)
    }
}

impl Storable for MCMCResult {
    fn contents(&self) -> Result<Contents<'_>> {
        let contents = self.contents_without_draws(!self.draws.is_empty())?;
        check_room("the stored run", self.potentials.len() as f64)?;
        let log_densities = self.potentials.iter().map(|potential| -potential).collect();
        let statistics =
            Draws::from_run(log_densities, self.draws.chains(), 1, Some(&[LOG_DENSITY.into()]));
        let contents = contents
            .with_table(DRAWS, Cow::Borrowed(&self.draws))
            .with_table(STATISTICS, Cow::Owned(statistics));
        Ok(self.qois.iter().fold(contents, |all, qois| all.with_table(QOIS, Cow::Borrowed(qois))))
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        let (Some(rest), Some(draws), Some(statistics)) =
            (run.value(KIND)?, run.table(DRAWS), run.table(STATISTICS))
        else {
            return Ok(None);
        };
        check_room(
            "the stored run",
            [&draws, &statistics, &statistics]
                .into_iter()
                .chain(&run.table(QOIS))
                .map(|table| numbers_in(&[table.chains(), table.chain_len(), table.names().len()]))
                .sum(),
        )?;
        let potentials =
            statistics.read()?.values().iter().map(|log_density| -log_density).collect();
        let qois = run.table(QOIS).map(|qois| qois.read()).transpose()?;
        Ok(Some(Self { draws: draws.read()?, potentials, qois, ..rest }))
    }
}
