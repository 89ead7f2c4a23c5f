//! Files that are whole or absent.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::{Error, Result};

/// Replaces the file at `path` by one that holds `bytes`. After a failure or a crash at any moment,
/// the path holds either the old file or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    // A link is followed, as any other write would follow it.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let temporary = target.with_file_name(format!(".{:016x}.partial", rand::random::<u64>()));
    let write = || -> io::Result<()> {
        let mut file = File::create_new(&temporary)?;
        if let Ok(old) = fs::metadata(&target) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&temporary, &target)
    };
    write().map_err(|source| {
        let _ = fs::remove_file(&temporary);
        Error::file(path, source)
    })
}
