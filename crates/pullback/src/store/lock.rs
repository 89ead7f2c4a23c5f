//! One writer at a time, by a lock that dies with its process.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use super::directory::{Directory, LOCK, PRIVATE};
use crate::run::locked;

/// The lock files that a process holds. The system's lock does not tell its threads apart, and ends
/// when any of them closes the file.
static HELD: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

pub struct Lock {
    file: Option<File>,
    entry: (u32, PathBuf),
}

fn held() -> MutexGuard<'static, Vec<(u32, PathBuf)>> {
    locked(&HELD)
}

fn entry(directory: &Directory) -> io::Result<(u32, PathBuf)> {
    Ok((std::process::id(), fs::canonicalize(directory.root.join(PRIVATE))?.join(LOCK)))
}

impl Lock {
    /// `None` if another run holds it.
    pub fn take(directory: &Directory) -> io::Result<Option<Self>> {
        let (entry, mut held) = (entry(directory)?, held());
        if held.contains(&entry) {
            return Ok(None);
        }
        let file = File::options().write(true).create(true).truncate(false).open(&entry.1)?;
        if !system::take(&file)? {
            return Ok(None);
        }
        held.push(entry.clone());
        Ok(Some(Self { file: Some(file), entry }))
    }

    pub fn is_held(directory: &Directory) -> bool {
        entry(directory).is_ok_and(|entry| {
            let held = held();
            held.contains(&entry) || File::open(&entry.1).is_ok_and(|file| system::is_held(&file))
        })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut held = held();
        self.file = None;
        held.retain(|entry| *entry != self.entry);
    }
}

/// A record lock. Unlike `flock` it does not pass to forked workers, which may outlive a killed run.
#[cfg(unix)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;

    fn control(file: &File, command: libc::c_int) -> io::Result<libc::flock> {
        // SAFETY: the struct holds only integers. Zeros mean the whole file.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = libc::F_WRLCK as _;
        // SAFETY: the file is open, and both commands take a pointer to this struct.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        }
    }

    pub fn take(file: &File) -> io::Result<bool> {
        match control(file, libc::F_SETLK) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EAGAIN)) => {
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    pub fn is_held(file: &File) -> bool {
        control(file, libc::F_GETLK)
            .is_ok_and(|lock| i64::from(lock.l_type) != i64::from(libc::F_UNLCK))
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::{File, TryLockError};
    use std::io;

    pub fn take(file: &File) -> io::Result<bool> {
        match file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn is_held(file: &File) -> bool {
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
    }
}
