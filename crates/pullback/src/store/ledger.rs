//! What a run has written and has still to write, and when it does.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::Store;
use super::directory::{Directory, sync_names};
use super::journal::Journal;
use super::manifest::{Manifest, Snapshot, Witness};
use super::zarr::Metadata;
use crate::run::{Error, Result};

/// Evaluations are written once they have taken this long in all, or fill this many bytes.
const MOST_UNWRITTEN_WORK: Duration = Duration::from_millis(10);
const MOST_UNWRITTEN_BYTES: usize = 1 << 20;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
/// By default the run goes on for this many times as long as a checkpoint took, up to a limit.
const WORK_FOR_A_CHECKPOINT: u32 = 100;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// For each evaluation so far, this long goes by between two provisional results.
const WAIT_FOR_EACH_SHOWN: Duration = Duration::from_micros(200);
/// A later call of more points does not replace a model's witness.
const LARGEST_WITNESS: usize = 256;
/// An output this many times larger than others is taken for a penalty, which all models share.
const PENALTY: f64 = 1e6;

/// The size that an output must be below to tell models apart; infinite if none is finite.
pub fn telling_size<'a>(outputs: impl Iterator<Item = &'a f64>) -> f64 {
    PENALTY * outputs.fold(f64::INFINITY, |least, y| least.min(y.abs())).max(1.0)
}

/// The cause of the [`Error::Interrupted`] with which a call ends at its store's time limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the time is up and the work is stored: make the same call again to go on")]
pub struct OutOfTime;

impl OutOfTime {
    /// Whether it is what stopped the run.
    pub fn caused(error: &Error) -> bool {
        matches!(error, Error::Interrupted(cause) if cause.is::<Self>())
    }
}

pub struct Ledger {
    directory: Directory,
    pub manifest: Manifest,
    pub journal: Journal,
    /// Each model's name and latest small call.
    pub witnesses: Vec<(String, Witness)>,
    /// Files and directories of draws that may not be on disk yet.
    pub touched: BTreeSet<PathBuf>,
    /// Whether a replay that strays from the journal is refused.
    pub is_strict: bool,
    /// Whether this process has asked a model for something new, and has been answered.
    has_asked: bool,
    pub has_evaluated: bool,
    /// Whether the files hold less than this.
    pub is_dirty: bool,
    unwritten_work: Duration,
    /// The writes to the journal that must still be preceded by a manifest.
    manifests_owed: u8,
    fixed_interval: Option<Duration>,
    last_cost: Duration,
    last_commit: Instant,
    last_save: Instant,
    deadline: Option<Instant>,
    /// Whether the last evaluation ended after the deadline.
    is_late: bool,
}

impl Ledger {
    pub fn new(store: &Store, directory: Directory, manifest: Manifest) -> Result<Self> {
        let now = Instant::now();
        Ok(Self {
            journal: Journal::open(&directory, manifest.journal_len)?,
            // Another version may take another path, and its work should still be of what use it can.
            is_strict: manifest.version == env!("CARGO_PKG_VERSION"),
            directory,
            manifest,
            witnesses: Vec::new(),
            touched: BTreeSet::new(),
            has_asked: false,
            has_evaluated: false,
            is_dirty: false,
            unwritten_work: Duration::ZERO,
            manifests_owed: 0,
            fixed_interval: store.checkpoint_interval,
            last_cost: Duration::ZERO,
            last_commit: now,
            last_save: now,
            is_late: false,
            deadline: store.max_time.and_then(|time| now.checked_add(time)),
        })
    }

    /// Notes that no evaluation is in flight, and refuses a replay that has strayed.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        self.journal.settle();
        self.check_path()
    }

    #[inline]
    fn check_path(&self) -> Result<()> {
        if self.is_strict && self.has_asked && self.journal.has_unused_settled() {
            return Err(self.directory.refusal(
                "holds evaluations at other points than this run asks for: go on with it on the kind of processor that began it, or use another path",
            ));
        }
        Ok(())
    }

    /// Lets a model be called. A call that `is_alone` has no others beside it on threads.
    #[inline]
    pub fn permit(&mut self, is_alone: bool) -> Result<()> {
        self.has_asked = true;
        if is_alone {
            self.check_path()?;
        }
        self.check_time()
    }

    /// Notes when an evaluation ended.
    #[inline]
    pub fn note_time(&mut self, now: Instant) {
        self.is_late = self.deadline.is_some_and(|deadline| now >= deadline);
    }

    /// Each call gets one evaluation further at least, however long its replay took.
    #[inline]
    pub fn check_time(&self) -> Result<()> {
        if self.is_late {
            return Err(Error::Interrupted(Box::new(OutOfTime)));
        }
        Ok(())
    }

    /// Keeps the first `width` outputs of a call, if that is small and gave something telling.
    #[inline]
    pub fn witness(
        &mut self,
        model: usize,
        points: &[f64],
        dim: usize,
        rows: &[f64],
        width: usize,
    ) {
        let (witness, count) = (&mut self.witnesses[model].1, points.len() / dim);
        let outputs = rows.chunks_exact(rows.len() / count).flat_map(|row| &row[..width]);
        let is_first = witness.points.is_empty();
        let is_telling =
            |y: &f64| y.abs() < PENALTY || y.abs() < telling_size(witness.outputs.iter());
        if (is_first || count <= LARGEST_WITNESS) && outputs.clone().any(is_telling) {
            // The very first point is often the origin, where many models agree.
            self.manifests_owed = if is_first { 2 } else { self.manifests_owed };
            witness.dim = dim;
            points.clone_into(&mut witness.points);
            witness.outputs.clear();
            witness.outputs.extend(outputs);
        }
    }

    /// Accounts for the records just pushed, which took `work`, and writes them if they are worth it.
    #[inline]
    pub fn recorded(&mut self, work: Duration) -> Result<()> {
        (self.has_evaluated, self.is_dirty) = (true, true);
        self.unwritten_work = self.unwritten_work.saturating_add(work);
        if self.unwritten_work < MOST_UNWRITTEN_WORK
            && self.journal.pending() < MOST_UNWRITTEN_BYTES
        {
            return Ok(());
        }
        self.write_journal()?;
        // Chains commit at their checkpoints, which come sooner.
        if self.last_commit.elapsed() / 2 >= self.interval() { self.commit() } else { Ok(()) }
    }

    fn write_journal(&mut self) -> Result<()> {
        // No evaluation may be stored without a way to tell whether its model has changed.
        if self.manifests_owed > 0 {
            self.write_manifest()?;
        }
        self.unwritten_work = Duration::ZERO;
        self.journal.write()
    }

    fn write_manifest(&mut self) -> Result<()> {
        let known = self.witnesses.iter().filter(|(_, witness)| !witness.points.is_empty());
        self.manifest.witnesses.extend(known.cloned());
        self.manifest.write(&self.directory)?;
        (self.manifests_owed, self.last_commit) =
            (self.manifests_owed.saturating_sub(1), Instant::now());
        Ok(())
    }

    /// Puts all evaluations so far on disk.
    pub fn commit(&mut self) -> Result<()> {
        let began = Instant::now();
        self.write_journal()?;
        self.manifest.journal_len = self.journal.sync()?;
        self.write_manifest()?;
        (self.is_dirty, self.last_cost) = (false, self.last_cost.max(began.elapsed()));
        Ok(())
    }

    fn interval(&self) -> Duration {
        let thrifty = self.last_cost * WORK_FOR_A_CHECKPOINT;
        self.fixed_interval.unwrap_or(thrifty.clamp(DEFAULT_INTERVAL, LONGEST_INTERVAL))
    }

    /// Whether the run has got further than any process before.
    pub fn has_caught_up(&self) -> bool {
        self.has_evaluated && !(self.is_strict && self.journal.has_unused_settled())
    }

    /// Whether it is time for [`save`](Self::save).
    pub fn is_due(&self) -> bool {
        self.last_save.elapsed() >= self.interval()
    }

    /// Whether it is time for a provisional result, which is written whole and grows with the run.
    pub fn is_due_to_show(&self) -> bool {
        let least = WAIT_FOR_EACH_SHOWN.mul_f64(self.journal.count as f64);
        self.is_due() && (self.fixed_interval.is_some() || self.last_save.elapsed() >= least)
    }

    /// Makes `snapshot` the result so far. Its draws must have been written, starting at `began`.
    pub fn save(
        &mut self,
        snapshot: Snapshot,
        checkpoint: Option<ByteBuf>,
        began: Instant,
    ) -> Result<()> {
        for path in &self.touched {
            if path.is_dir() {
                sync_names(path);
            } else {
                let synced =
                    File::options().write(true).open(path).and_then(|file| file.sync_data());
                synced.map_err(|error| self.directory.failure(error))?;
            }
        }
        self.touched.clear();
        // In the middle of a replay, the journal holds evaluations beyond the checkpoint.
        let is_superseded =
            checkpoint.is_some() && (self.has_evaluated || !self.journal.is_replaying());
        self.manifest.snapshot = snapshot;
        self.manifest.checkpoint = checkpoint.or(self.manifest.checkpoint.take());
        if is_superseded {
            self.manifest.journal_len = 0;
            self.write_manifest()?;
            self.journal.clear()?;
            self.is_dirty = false;
        } else {
            self.commit()?;
        }
        self.describe(false)?;
        (self.last_save, self.last_cost) = (Instant::now(), began.elapsed());
        Ok(())
    }

    /// Brings the Zarr metadata up to date: all of it, or what xarray reads by default.
    pub fn describe(&self, is_thorough: bool) -> Result<()> {
        let written = Metadata::of(&self.manifest).write(&self.directory, is_thorough);
        written.map_err(|error| self.directory.failure(error))
    }
}
