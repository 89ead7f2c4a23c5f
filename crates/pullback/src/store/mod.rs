//! Runs that survive their process: draws in a Zarr directory, and a journal of evaluations.
//!
//! A run that depends only on its seed and on its models' answers resumes by *replay*: it starts
//! again, and the journal answers for the models until it reaches new ground. Markov chains also
//! save their state, and replay only from there. Each sampler has a `_stored` twin, such as
//! [`sample_stored`](crate::sample_stored); any other run takes a [`Session`]:
//!
//! ```
//! use pullback::distribution::Gaussian;
//! use pullback::store::{Settings, Store, StoredRun};
//! use pullback::{ImportanceOptions, OnError, Silent, run_importance_sampling};
//!
//! # let directory = tempfile::tempdir().unwrap();
//! # let path = directory.path().join("run.zarr");
//! let (potential, map) = (|x: &[f64]| x[0].powi(4), Gaussian::standard(1)?);
//! let settings = Settings::new("my method").with("n", 1000).with_map("map", &map)?;
//! let session = Store::new(&path).open(settings, None, &Silent)?;
//! let potential = session.model("potential", &potential, OnError::Raise)?;
//! let options = ImportanceOptions { seed: Some(session.seed()), ..Default::default() };
//! session.run(|| run_importance_sampling(&potential, &map, 1000, &options, &session))?;
//! println!("{}", StoredRun::load(&path)?.summary(&Silent)?);
//! # Ok::<(), pullback::Error>(())
//! ```
//!
//! The directory `_pullback` holds the `manifest`, which is replaced atomically and says how much
//! of the `journal` and of the chunks counts. All Zarr metadata is derived from it.

mod contents;
mod directory;
mod examiner;
mod journal;
mod journaled;
mod ledger;
mod lock;
mod manifest;
mod old_draws;
mod session;
mod settings;
mod spread;
mod stored_run;
mod table;
mod variables;
mod zarr;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use contents::Judgement;
pub use contents::{Contents, Failure, Storable};
pub use journaled::{JournaledModel, JournaledQuantity};
pub use ledger::OutOfTime;
pub use manifest::FORMAT;
pub(crate) use manifest::encode;
pub use session::Session;
pub use settings::Settings;
pub use stored_run::{Status, StoredRun, StoredTable, Verdict};
pub(crate) use table::Table;
pub use variables::{Variable, variables};

/// Where a run is kept, and how. None of this changes its draws.
#[derive(Debug, Clone, PartialEq)]
pub struct Store {
    /// The directory. It is made if need be.
    pub path: PathBuf,
    /// The time between checkpoints. By default 2 s, or as long as keeps their cost below 1%.
    pub checkpoint_interval: Option<Duration>,
    /// After this long the call ends with [`OutOfTime`], and the next call goes on.
    pub max_time: Option<Duration>,
    /// The relative change in a stored point's value beyond which the model counts as another.
    /// It is 10⁻⁸ by default. Infinity skips the check, for a noisy model.
    pub tolerance: f64,
}

impl Store {
    /// The store at `path`, with the defaults. Nothing is read or written yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), checkpoint_interval: None, max_time: None, tolerance: 1e-8 }
    }

    /// The same store, with the shorter of its own time limit and `max_time`.
    pub fn within(&self, max_time: Option<Duration>) -> Self {
        Self { max_time: self.max_time.into_iter().chain(max_time).min(), ..self.clone() }
    }
}

/// The group that holds a quantity of interest.
pub(crate) const QOIS: &str = "qoi";
