//! Reads a store, whether its run has finished, has stopped or still goes on.

use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::directory::Directory;
use super::lock::Lock;
use super::manifest::{Manifest, Snapshot, decode};
use super::zarr::Metadata;
use super::{Judgement, QOIS, Settings, Table};
use crate::estimate::{Draws, QuantityDiagnostics, Summary, chain_doubts, diagnose};
use crate::run::{Error, Monitor, Result};

/// Where a stored run stood when it was loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// A process is writing to it.
    Running,
    /// It has stopped short, and the same call would go on.
    Stopped,
    /// It holds its result.
    Finished,
}

impl Status {
    /// "running", "stopped" or "finished".
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Finished => "finished",
        }
    }
}

/// What is to be said of a stored run.
#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    /// The estimates, with the warnings under them. It has no rows if there are no draws.
    pub summary: Summary,
    /// Whether the run has converged, as its result would say.
    pub converged: bool,
    /// The result's warnings.
    pub warnings: Vec<String>,
}

/// A store as it was at its last checkpoint. Draws are read when asked for, so it may be larger than
/// memory.
#[derive(Debug, Clone)]
pub struct StoredRun {
    directory: Directory,
    settings: Settings,
    seed: u64,
    snapshot: Snapshot,
    status: Status,
    extensions: usize,
}

impl StoredRun {
    /// Reads the manifest of the store at `path`, and mends Zarr metadata that a kill left behind.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let directory = Directory::new(path.as_ref())?;
        let is_running = Lock::is_held(&directory);
        let manifest = Manifest::read(&directory)?;
        let manifest = manifest.ok_or_else(|| directory.refusal("does not exist, or is empty"))?;
        if !is_running && !Metadata::of(&manifest).stale(&directory, true).is_empty() {
            // A store that may not be written can still be read.
            if let (Ok(Some(_lock)), Ok(Some(latest))) =
                (Lock::take(&directory), Manifest::read(&directory))
            {
                let _ = Metadata::of(&latest).write(&directory, true);
            }
        }
        let mut run = Self::of(directory, &manifest, None);
        if is_running && !run.is_finished() {
            run.status = Status::Running;
        }
        Ok(run)
    }

    pub(super) fn of(directory: Directory, manifest: &Manifest, extensions: Option<usize>) -> Self {
        let extensions = extensions.unwrap_or(manifest.earlier.len());
        let snapshot = manifest.earlier.get(extensions).unwrap_or(&manifest.snapshot).clone();
        let status = if snapshot.is_finished { Status::Finished } else { Status::Stopped };
        let (settings, seed) = (manifest.settings.clone(), manifest.seed);
        Self { directory, settings, seed, snapshot, status, extensions }
    }

    /// The store's directory.
    pub fn path(&self) -> &Path {
        &self.directory.root
    }

    /// The method and its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The seed that repeats the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Whether it runs, has stopped or has finished.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Whether it holds its result.
    pub fn is_finished(&self) -> bool {
        self.status == Status::Finished
    }

    /// The evaluations behind the result so far.
    pub fn evaluations(&self) -> u64 {
        self.snapshot.account.evaluations
    }

    /// The logarithm of the evidence and its standard error, if the method gives them.
    pub fn evidence(&self) -> Option<(f64, f64)> {
        self.snapshot.account.evidence
    }

    /// The main draws: `posterior`, unless they are weighted or of a quantity of interest. `None`
    /// before the first checkpoint, and for a method without draws.
    pub fn draws(&self) -> Option<StoredTable<'_>> {
        self.tables().next()
    }

    /// A Zarr group by its name, such as `posterior`, `sample_stats` or `qoi`.
    pub fn table(&self, group: &str) -> Option<StoredTable<'_>> {
        self.tables().find(|table| table.group() == group)
    }

    /// All Zarr groups.
    pub fn tables(&self) -> impl Iterator<Item = StoredTable<'_>> {
        self.snapshot.tables.iter().map(|table| StoredTable { run: self, table })
    }

    /// What [`Contents::with_value`](super::Contents::with_value) was given for `kind`.
    pub fn value<T: DeserializeOwned>(&self, kind: &str) -> Result<Option<T>> {
        let found = self.snapshot.account.values.iter().find(|(own, _)| own == kind);
        found.map(|(_, bytes)| decode(&self.directory, bytes)).transpose()
    }

    /// The warnings that need no diagnostics, such as of failed evaluations.
    pub fn run_warnings(&self) -> &[String] {
        &self.snapshot.account.warnings
    }

    /// The table of estimates, with any warnings under it.
    pub fn summary(&self, monitor: &dyn Monitor) -> Result<Summary> {
        Ok(self.verdict(monitor)?.summary)
    }

    /// The estimates, and whether to trust them. It holds 32 MB of draws at a time, or one column.
    pub fn verdict(&self, monitor: &dyn Monitor) -> Result<Verdict> {
        let account = &self.snapshot.account;
        let (mut summary, mut warnings) = (Summary::default(), account.warnings.clone());
        let converged = match (&account.judgement, self.draws()) {
            (Judgement::Given { summary: Some(summary), converged }, _) => {
                return Ok(Verdict { summary: summary.clone(), converged: *converged, warnings });
            }
            (Judgement::Given { converged, .. }, _) => *converged,
            (Judgement::Chains { doubts, least_ess }, Some(draws)) => {
                draws.table.check_room()?;
                let mut diagnostics = Vec::new();
                let outcome = draws.table.for_each_block(&self.directory, monitor, &mut |block| {
                    let found = diagnose(&block);
                    let mut part = Summary::of_chains(&block, &found);
                    summary.rows.extend(part.rows.into_iter().filter(|_| !block.is_empty()));
                    summary.notes.append(&mut part.notes);
                    diagnostics.extend(found);
                });
                self.unless_replaced(outcome)?;
                summary.notes.dedup();
                let mut of_qois = QuantityDiagnostics::default();
                if let Some(qois) = self.table(QOIS).filter(|qois| qois.names() != draws.names()) {
                    let add = &mut |block| of_qois.add(&block);
                    self.unless_replaced(qois.table.for_each_block(&self.directory, monitor, add))?;
                }
                let of_draws = chain_doubts(&diagnostics, draws.names(), *least_ess);
                let doubts = [doubts.clone(), of_draws, of_qois.doubts(*least_ess)].concat();
                warnings.extend_from_slice(&doubts);
                doubts.is_empty()
            }
            _ => {
                warnings.push("the run has no result yet".into());
                false
            }
        };
        Ok(Verdict { summary: summary.with_warnings(warnings.clone()), converged, warnings })
    }

    pub(crate) fn extensions(&self) -> usize {
        self.extensions
    }

    /// Provisional draws that the run has since replaced are no damage.
    fn unless_replaced<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match (&error, Manifest::read(&self.directory)) {
            (Error::InvalidArgument { .. }, Ok(Some(now)))
                if now.snapshot.tables != self.snapshot.tables
                    && now.earlier.len() <= self.extensions =>
            {
                self.directory.refusal("has changed since it was loaded: load it again")
            }
            _ => error,
        })
    }
}

/// One group of a store: equally long chains of named columns, still on disk.
#[derive(Debug, Clone, Copy)]
pub struct StoredTable<'a> {
    run: &'a StoredRun,
    table: &'a Table,
}

impl<'a> StoredTable<'a> {
    /// The group's name.
    pub fn group(self) -> &'a str {
        &self.table.group
    }

    /// The columns' names, exactly as they were given.
    pub fn names(self) -> &'a [String] {
        &self.table.names
    }

    /// The number of chains.
    pub fn chains(self) -> usize {
        self.table.chains
    }

    /// The number of draws in each chain.
    pub fn chain_len(self) -> usize {
        self.table.rows
    }

    /// All draws, in memory.
    pub fn read(self) -> Result<Draws> {
        self.columns(0..self.names().len())
    }

    /// All draws of some columns, held against their checksums.
    pub fn columns(self, columns: Range<usize>) -> Result<Draws> {
        if columns.is_empty() || columns.end > self.names().len() {
            let reason = format!("must be some of 0..{}, not {columns:?}", self.names().len());
            return Err(Error::invalid("columns", reason));
        }
        self.run.unless_replaced(self.table.columns(&self.run.directory, columns))
    }

    /// Holds all columns against their checksums, a few at a time.
    pub fn verify(self, monitor: &dyn Monitor) -> Result<()> {
        self.run.unless_replaced(self.table.for_each_block(&self.run.directory, monitor, &mut drop))
    }

    /// Some draws of one chain, one after another. Only [`verify`](Self::verify) checks them.
    pub fn rows(self, chain: usize, rows: Range<usize>) -> Result<Vec<f64>> {
        let (chains, len, dim) = (self.chains(), self.chain_len(), self.names().len());
        if chain >= chains || rows.end > len {
            let reason = format!(
                "must lie in {chains} chains of {len} draws, not at {rows:?} of chain {chain}"
            );
            return Err(Error::invalid("rows", reason));
        }
        self.run.unless_replaced(self.table.read(
            &self.run.directory,
            chain..chain + 1,
            rows,
            0..dim,
        ))
    }
}
