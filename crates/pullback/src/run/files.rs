//! Files that are whole or absent.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Error, Result};

/// Replaces the file at `path` by one that holds `bytes`. After a failure or a crash at any moment,
/// the path holds either the old file or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let target = destination(path).map_err(|source| Error::file(path, source))?;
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

/// Where a plain write to `path` would go: links are followed, even to a file that is not there yet.
fn destination(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        Ok(old) if old.is_file() => fs::canonicalize(path),
        Ok(_) => Err(io::Error::other("is not a regular file, so it is not replaced")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Err(_) => match fs::read_link(path) {
            Ok(link) => destination(&path.with_file_name("").join(link)),
            Err(_) => Ok(path.into()),
        },
    }
}
