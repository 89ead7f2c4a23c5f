//! Printing without panics, and files that are whole and replace nothing unasked.

use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use pullback::{Error, Result};

use crate::text::failure;

/// Prints a result, on stdout.
pub fn say(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| Error::file("stdout", error))
}

/// Prints a remark, on stderr. A closed one is no reason to lose a run.
pub fn note(text: impl Display) {
    drop(writeln!(io::stderr(), "{text}"));
}

/// Refuses a path that is taken, unless by a plain file that `force` allows to be replaced.
pub fn check_free(path: &Path, force: bool) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.is_file() => Err(failure(path, "exists, and is not a plain file")),
        Ok(_) if !force => Err(failure(path, "exists; give --force to replace it")),
        _ => Ok(()),
    }
}

/// Has `fill` write a file, which gets its name only when it is whole.
pub fn write_with(
    path: &Path,
    force: bool,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    check_free(path, force)?;
    let failed = |error| Error::file(path, error);
    let folder = path.parent().unwrap_or(Path::new("")).join(".");
    let draft = tempfile::Builder::new().make_in(folder, |draft| fs::File::create_new(draft));
    let mut writer = BufWriter::new(draft.map_err(failed)?);
    fill(&mut writer)?;
    let draft = writer.into_inner().map_err(|error| failed(error.into_error()))?;
    let kept = if force { draft.persist(path) } else { draft.persist_noclobber(path) };
    kept.map_err(|refusal| failed(refusal.error))?;
    note(format!("wrote {}", path.display()));
    Ok(())
}

pub fn write(path: &Path, force: bool, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, force, |file| file.write_all(bytes.as_ref()).map_err(|e| Error::file(path, e)))
}
