//! A store that one call has open for writing.

use std::io::ErrorKind;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde::de::DeserializeOwned;

use super::directory::{Directory, PRIVATE, despite_readers};
use super::examiner::{Examiner, Subject};
use super::journaled::{Channel, JournaledModel, JournaledQuantity};
use super::ledger::Ledger;
use super::lock::Lock;
use super::manifest::{Manifest, Snapshot, decode};
use super::old_draws::try_by_journal;
use super::{Contents, Failure, Settings, Storable, Store, StoredRun, Table};
use crate::estimate::Draws;
use crate::model::{Model, OnError, Quantity};
use crate::run::{Error, Monitor, Progress, Result, locked, seed_or_fresh};

/// A reader that mends the metadata holds the lock for a moment, as does a process that is dying.
const LOCK_TRIES: u32 = 25;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

/// An open store. Wrap each model, and [`run`](Self::run) with the session's [`seed`](Self::seed)
/// and with the session itself as the monitor.
///
/// Which points the run evaluates must depend on nothing but that seed, the settings and the
/// models' answers. So a time limit belongs to the [`Store`], not to the run.
pub struct Session<'a> {
    directory: Directory,
    ledger: Mutex<Ledger>,
    store: Store,
    /// Whether this call made the store.
    is_new: bool,
    monitor: &'a dyn Monitor,
    lock: Mutex<Option<Lock>>,
}

impl Store {
    /// Begins a run with these settings, or takes up the one that the store holds.
    ///
    /// Without a `seed` it takes the stored one, or else a fresh one. It refuses, and changes
    /// nothing, if the store is in use, damaged, newer, or holds another run or something else.
    pub fn open<'a>(
        &self,
        settings: Settings,
        seed: Option<u64>,
        monitor: &'a dyn Monitor,
    ) -> Result<Session<'a>> {
        if self.tolerance.is_nan() || self.tolerance < 0.0 {
            let reason = format!("must not be negative, but is {}", self.tolerance);
            return Err(Error::invalid("tolerance", reason));
        }
        let directory = Directory::new(&self.path)?;
        // Not even a lock may be put in a directory that is not a store.
        Manifest::read(&directory)?;
        let lock = take_lock(&directory)?;
        let (manifest, is_new) = match Manifest::read(&directory)? {
            None => (Manifest::new(settings, seed_or_fresh(seed)), true),
            Some(mut manifest) => {
                let stored = Settings::new(settings.method()).with("seed", manifest.seed);
                let given =
                    Settings::new(settings.method()).with("seed", seed.unwrap_or(manifest.seed));
                manifest.settings.admit(settings).and_then(|()| { stored }.admit(given)).map_err(
                    |reason| {
                        directory
                            .refusal(format!("{reason}. Repeat that call, or use another path"))
                    },
                )?;
                (manifest, false)
            }
        };
        let mut ledger = Ledger::new(self, directory.clone(), manifest)?;
        if is_new {
            ledger.commit()?;
            ledger.describe(true)?;
        }
        let (ledger, lock) = (Mutex::new(ledger), Mutex::new(Some(lock)));
        Ok(Session { directory, ledger, store: self.clone(), is_new, monitor, lock })
    }
}

fn take_lock(directory: &Directory) -> Result<Lock> {
    let failure = |error| directory.failure(error);
    fs::create_dir_all(directory.root.join(PRIVATE)).map_err(failure)?;
    for _ in 0..LOCK_TRIES {
        if let Some(lock) = Lock::take(directory).map_err(failure)? {
            return Ok(lock);
        }
        thread::sleep(LOCK_PAUSE);
    }
    Err(directory
        .refusal("is being written by another run: wait for that to end, or use another path"))
}

impl Session<'_> {
    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.ledger().manifest.seed
    }

    /// The evaluations in the journal.
    pub fn evaluations(&self) -> u64 {
        self.ledger().journal.count
    }

    /// `model`, answered from the journal where it can be, and recorded where not. `name` tells it
    /// from the run's other models. Its errors are recorded if `on_error` rejects them.
    ///
    /// If the store knows the name, a recent point is evaluated again, and a few more before the
    /// first new evaluation. A model that now gives other values there is refused.
    pub fn model<'s>(
        &'s self,
        name: &str,
        model: &'s dyn Model,
        on_error: OnError,
    ) -> Result<JournaledModel<'s>> {
        Ok(JournaledModel::new(self.channel(name, Subject::Model(model), on_error)?, model))
    }

    /// The same for a quantity of interest, or another function with several outputs.
    pub fn quantity<'s>(
        &'s self,
        name: &str,
        qoi: &'s dyn Quantity,
    ) -> Result<JournaledQuantity<'s>> {
        Ok(JournaledQuantity::new(self.channel(name, Subject::Quantity(qoi), OnError::Raise)?, qoi))
    }

    /// `numbers` the first time that `name` is asked for, and the same ones in every later call.
    /// Whatever the clock tells a run that decides its points must pass through here.
    pub fn remember(&self, name: &str, numbers: Vec<f64>) -> Result<Vec<f64>> {
        self.memory()(name, numbers)
    }

    /// [`remember`](Self::remember) as a function that any thread may call.
    pub(crate) fn memory(&self) -> impl Fn(&str, Vec<f64>) -> Result<Vec<f64>> + Sync + '_ {
        let ledger = &self.ledger;
        move |name, numbers| {
            let mut ledger = locked(ledger);
            if let Some(known) = ledger.manifest.measurements.get(name) {
                return Ok(known.clone());
            }
            ledger.manifest.measurements.insert(name.into(), numbers.clone());
            ledger.commit().map(|()| numbers)
        }
    }

    /// Declares that parts of the run go on side by side, so that the order of its batches may
    /// differ between calls. A replay that strays is then not refused: it evaluates what it lacks.
    pub fn allow_any_order(&self) {
        self.ledger().is_strict = false;
    }

    /// Returns the stored result of a finished run. Otherwise it does `work`, and stores the result,
    /// or as much as there is. The store is then closed.
    pub fn run<T: Storable, E: Failure<T>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let (stored, publish) = (self.stored(None), |result: &T, is_finished| {
            self.replace(result.contents()?, is_finished)
        });
        let outcome = match stored.is_finished() {
            true => {
                T::restore(&stored).map_err(E::from).and_then(|kept| kept.map_or_else(work, Ok))
            }
            false => match work() {
                Ok(result) => match publish(&result, true) {
                    Ok(()) => Ok(result),
                    Err(error) => Err(E::after(error, result)),
                },
                Err(failure) => {
                    // The failure matters more than one to show what came before it.
                    let is_news = self.ledger().has_caught_up();
                    let _ = failure.partial().filter(|_| is_news).map(|kept| publish(kept, false));
                    self.release_after(failure.error());
                    Err(failure)
                }
            },
        };
        self.close();
        outcome
    }

    /// Lets readers see a provisional result, if a checkpoint is due.
    pub fn show<T: Storable>(&self, result: impl FnOnce() -> Result<T>) -> Result<()> {
        let is_due = {
            let ledger = self.ledger();
            ledger.has_caught_up()
                && ledger.is_due_to_show()
                && !ledger.manifest.snapshot.is_finished
        };
        if is_due { self.replace(result()?.contents()?, false) } else { Ok(()) }
    }

    fn replace(&self, contents: Contents, is_finished: bool) -> Result<()> {
        let (began, mut ledger) = (Instant::now(), self.ledger());
        let old = std::mem::take(&mut ledger.manifest.snapshot.tables);
        if !old.is_empty() {
            ledger.save(Snapshot::default(), None, began)?;
        }
        let groups = old.iter().map(|table| &*table.group);
        for group in groups.chain(contents.tables.iter().map(|(group, _)| *group)) {
            match despite_readers(|| fs::remove_dir_all(self.directory.root.join(group))) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(self.directory.failure(error));
                }
                _ => {}
            }
        }
        drop(ledger);
        let mut tables = Vec::new();
        for (group, draws) in &contents.tables {
            let (rows, len) = (draws.chain_len(), draws.chain_len() * draws.dim());
            let mut table = Table::new(group, draws.names(), draws.chains(), rows);
            self.append(&mut table, rows, &|chain| &draws.values()[chain * len..][..len])?;
            tables.push(table);
        }
        self.ledger().save(Snapshot { tables, account: contents.account, is_finished }, None, began)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        locked(&self.ledger)
    }

    fn channel<'s>(
        &'s self,
        name: &str,
        subject: Subject<'s>,
        on_error: OnError,
    ) -> Result<Channel<'s>> {
        let witness = self.ledger().manifest.witnesses.get(name).cloned().unwrap_or_default();
        let examiner =
            Examiner::new((name, subject, on_error), &witness, (&self.store, &self.directory))?;
        let (dim, mut ledger) = (witness.dim, self.ledger());
        if ledger.witnesses.iter().any(|(taken, _)| taken == name) {
            return Err(Error::invalid("name", format!("{name} belongs to another model")));
        }
        ledger.witnesses.push((name.into(), witness));
        let channel = Channel::new(&self.ledger, ledger.witnesses.len() - 1, examiner);
        let has_all = ledger.manifest.snapshot.is_finished && ledger.journal.is_replaying();
        drop(ledger);
        if has_all {
            try_by_journal(&self.stored(None), &channel, dim)?;
        }
        Ok(channel)
    }

    /// Empties a store that this call made, if `error` came before any evaluation or refuses the
    /// start, so that the mended call can have the path.
    pub(crate) fn release_after(&self, error: &Error) {
        let mut ledger = self.ledger();
        let is_start =
            matches!(error, Error::InvalidArgument { name, .. } if ["x0", "r0"].contains(&&**name));
        if self.is_new
            && ledger.manifest.snapshot.tables.is_empty()
            && (is_start || !ledger.has_evaluated)
        {
            ledger.is_dirty = false;
            self.directory.vacate();
        }
    }

    /// Writes what is left, and lets the lock go. What cannot be written is evaluated again later.
    fn close(&self) {
        if let Some(_lock) = locked(&self.lock).take() {
            let mut ledger = self.ledger();
            if ledger.is_dirty {
                let _ = ledger.commit();
            }
            let _ = Manifest::read(&self.directory).map(|on_disk| {
                on_disk.map(|manifest| {
                    ledger.manifest = manifest;
                    ledger.describe(true)
                })
            });
        }
    }
}

/// What a run with checkpoints of its own needs.
impl Session<'_> {
    /// The last checkpoint. The run may then stray from the journal, which holds little.
    pub(crate) fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.allow_any_order();
        let ledger = self.ledger();
        ledger.manifest.checkpoint.as_ref().map(|bytes| decode(&self.directory, bytes)).transpose()
    }

    pub(crate) fn is_due(&self) -> bool {
        self.ledger().is_due()
    }

    pub(crate) fn append<'v>(
        &self,
        table: &mut Table,
        count: usize,
        of_chain: &dyn Fn(usize) -> &'v [f64],
    ) -> Result<()> {
        let written = table.append(&self.directory, count, of_chain, &mut self.ledger().touched);
        written.map_err(|error| self.directory.failure(error))
    }

    /// Reads the columns of `table`, a few at a time.
    pub(crate) fn for_each_block(&self, table: &Table, work: &mut dyn FnMut(Draws)) -> Result<()> {
        table.for_each_block(&self.directory, self.monitor, work)
    }

    /// Commits tables that were appended to, the rest of the result, and perhaps a checkpoint.
    pub(crate) fn save(
        &self,
        (tables, rest): (&[Table], Contents),
        checkpoint: Option<Vec<u8>>,
        is_finished: bool,
    ) -> Result<()> {
        let snapshot = Snapshot { tables: tables.into(), account: rest.account, is_finished };
        self.ledger().save(snapshot, checkpoint.map(Into::into), Instant::now())
    }

    /// How often the run has been extended.
    pub(crate) fn extensions(&self) -> usize {
        self.ledger().manifest.earlier.len()
    }

    /// Sets the result so far aside. The next [`save`](Self::save) commits that.
    pub(crate) fn extend(&self) {
        let manifest = &mut self.ledger().manifest;
        manifest.earlier.push(manifest.snapshot.clone());
    }

    /// The result as it stands, or as it stood after so many extensions.
    pub(crate) fn stored(&self, extensions: Option<usize>) -> StoredRun {
        StoredRun::of(self.directory.clone(), &self.ledger().manifest, extensions)
    }
}

impl Monitor for Session<'_> {
    fn report(&self, progress: &Progress) {
        self.monitor.report(progress);
    }

    fn check(&self) -> Result<()> {
        self.ledger().settle()?;
        self.monitor.check()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.close();
    }
}
