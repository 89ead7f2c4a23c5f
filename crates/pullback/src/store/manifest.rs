//! The one file that says what a store holds: a line of text, a checksum, and MessagePack.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64;

use super::contents::Account;
use super::directory::{Directory, MANIFEST, PRIVATE, sync_names};
use super::{Settings, Table};
use crate::run::{Error, Result, check_room, pack};

/// The version of the format that is written, and the newest that is read.
pub const FORMAT: u32 = 1;
const TITLE: &str = "pullback store, format ";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the library that began the run.
    pub version: String,
    pub settings: Settings,
    pub seed: u64,
    /// The bytes of the journal that are known to be on disk. More may follow.
    pub journal_len: u64,
    /// A recent call of each model.
    pub witnesses: BTreeMap<String, Witness>,
    /// What the run has measured, and must find the same in a replay.
    #[serde(default)]
    pub measurements: BTreeMap<String, Vec<f64>>,
    /// The state from which the journal goes on, if not from the start.
    pub checkpoint: Option<ByteBuf>,
    /// How a run stood each time that it was extended.
    pub earlier: Vec<Snapshot>,
    pub snapshot: Snapshot,
}

/// Points, and what a model gave there.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Witness {
    pub dim: usize,
    pub points: Vec<f64>,
    pub outputs: Vec<f64>,
}

/// The result so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub tables: Vec<Table>,
    pub account: Account,
    pub is_finished: bool,
}

impl Manifest {
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            settings,
            seed,
            journal_len: 0,
            witnesses: BTreeMap::new(),
            measurements: BTreeMap::new(),
            checkpoint: None,
            earlier: Vec::new(),
            snapshot: Snapshot::default(),
        }
    }

    /// `None` if the directory is vacant.
    pub fn read(directory: &Directory) -> Result<Option<Self>> {
        if directory.is_vacant()? {
            return Ok(None);
        }
        let bytes = fs::read(directory.private(MANIFEST)).map_err(|error| match error.kind() {
            ErrorKind::NotFound if directory.root.join(PRIVATE).is_dir() => {
                directory.damaged("its manifest is missing")
            }
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                directory.refusal("exists, but is not a pullback store. It was left as it is")
            }
            _ => directory.failure(error),
        })?;
        let broken = || directory.damaged("its manifest is cut short or altered");
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(broken)?;
        let title = str::from_utf8(&bytes[..end]).ok().and_then(|line| line.strip_prefix(TITLE));
        let format: u32 = title.and_then(|number| number.parse().ok()).ok_or_else(broken)?;
        if format > FORMAT {
            return Err(directory.refusal(format!(
                "has format {format}, but this version of pullback reads only up to {FORMAT}: upgrade it"
            )));
        }
        match bytes[end + 1..].split_first_chunk() {
            Some((sum, body)) if u64::from_le_bytes(*sum) == xxh3_64(body) => {
                decode(directory, body).map(Some)
            }
            _ => Err(broken()),
        }
    }

    pub fn write(&self, directory: &Directory) -> Result<()> {
        let (title, body) = (format!("{TITLE}{FORMAT}\n"), encode(self)?);
        let parts = [title.as_bytes(), &xxh3_64(&body).to_le_bytes(), &body];
        let written = directory.replace(&directory.private(MANIFEST), &parts, true);
        written.map_err(|error| directory.failure(error))?;
        sync_names(&directory.root.join(PRIVATE));
        Ok(())
    }
}

/// The bytes that a store holds for `value`.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = pack(Vec::new(), value)
        .map_err(|cause| Error::Failed(format!("the run cannot be stored: {cause}")))?;
    // Whoever is shown the store gets a copy.
    check_room("the stored run", bytes.len() as f64 / 8.0).map(|()| bytes)
}

pub fn decode<T: DeserializeOwned>(directory: &Directory, bytes: &[u8]) -> Result<T> {
    // Lists grow by doubling, and a manifest's value is copied.
    check_room("the stored run", 3.0 * bytes.len() as f64 / 8.0)?;
    rmp_serde::from_slice(bytes).map_err(|error| {
        directory.refusal(format!("was written by another version of pullback: {error}"))
    })
}
