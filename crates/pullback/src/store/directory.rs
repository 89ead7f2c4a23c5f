//! The files of a store, and the errors that name it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::run::{Error, Result};

/// Where all that is not Zarr lies. It poses as an array, into which Zarr readers do not look.
pub const PRIVATE: &str = "_pullback";
pub const MANIFEST: &str = "manifest";
pub const JOURNAL: &str = "journal";
pub const LOCK: &str = "lock";
const TEMPORARY: &str = "temporary";

#[derive(Debug, Clone)]
pub struct Directory {
    /// It is absolute, since a model may change the working directory.
    pub root: PathBuf,
}

impl Directory {
    pub fn new(path: &Path) -> Result<Self> {
        let root = std::path::absolute(path)
            .map_err(|error| Error::invalid("store", format!("{path:?} is no path: {error}")))?;
        Ok(Self { root })
    }

    pub fn private(&self, name: &str) -> PathBuf {
        self.root.join(PRIVATE).join(name)
    }

    /// Whether it is missing, empty, or was cut short before its first manifest.
    pub fn is_vacant(&self) -> Result<bool> {
        let holds_only = |path: &Path, allowed: &[&str]| match fs::read_dir(path) {
            Ok(mut entries) => Ok(entries.all(|entry| {
                entry.is_ok_and(|entry| allowed.iter().any(|name| entry.file_name() == *name))
            })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(false),
            Err(error) => Err(self.failure(error)),
        };
        Ok(holds_only(&self.root, &[PRIVATE])?
            && holds_only(&self.root.join(PRIVATE), &[LOCK, TEMPORARY])?)
    }

    /// Removes the files of a store without draws. What is left after a failure is still a store.
    pub fn vacate(&self) {
        let outer = [".zmetadata", ".zattrs", ".zgroup"].map(|name| self.root.join(name));
        let inner = [".zarray", ".zattrs", JOURNAL, MANIFEST].map(|name| self.private(name));
        let _ = outer.iter().chain(&inner).try_for_each(|path| match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        });
    }

    /// Gives the file at `path` these contents, or leaves it as it was. Only the lock's holder may.
    pub fn replace(&self, path: &Path, parts: &[&[u8]], is_durable: bool) -> io::Result<()> {
        let temporary = self.private(TEMPORARY);
        let mut file = File::create(&temporary)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        if is_durable {
            file.sync_data()?;
        }
        drop(file);
        despite_readers(|| fs::rename(&temporary, path))
    }

    /// `reason` continues a sentence that begins with the store's path.
    pub fn refusal(&self, reason: impl Display) -> Error {
        Error::invalid("store", format!("'{}' {reason}", self.root.display()))
    }

    pub fn damaged(&self, what: impl Display) -> Error {
        self.refusal(format!(
            "is damaged: {what}. It was left as it is: restore it from a copy, or use another path"
        ))
    }

    pub fn failure(&self, error: io::Error) -> Error {
        Error::file(&self.root, error)
    }
}

/// Windows refuses to replace or remove a file that xarray or a virus scanner has open for a moment.
pub fn despite_readers(change: impl Fn() -> io::Result<()>) -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(10);
    /// Access denied, a sharing violation, and a directory that is not yet empty.
    const IN_USE: [i32; 3] = [5, 32, 145];
    let is_in_use = |error: &io::Error| error.raw_os_error().is_some_and(|n| IN_USE.contains(&n));
    let began = Instant::now();
    loop {
        match change() {
            Err(error) if cfg!(windows) && is_in_use(&error) && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}

/// Makes the names in a directory survive a loss of power, where the file system can.
pub fn sync_names(path: &Path) {
    let _ = File::open(path).and_then(|directory| directory.sync_all());
}
