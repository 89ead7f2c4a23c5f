//! Ctrl-C and SIGTERM as a request to stop.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use pullback::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on, these signals make [`check`] fail. A second Ctrl-C ends the process at once.
pub fn listen() -> Result<()> {
    let is_pressed = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, is_pressed.clone())
        .and_then(|_| flag::register(SIGINT, is_pressed))
        .and_then(|_| flag::register_usize(SIGINT, RECEIVED.clone(), SIGINT as usize))
        .and_then(|_| flag::register_usize(SIGTERM, RECEIVED.clone(), SIGTERM as usize))
        .map(drop)
        .map_err(|error| Error::Failed(format!("cannot listen for Ctrl-C: {error}")))
}

/// The number of the signal that has come, if any has.
pub fn received() -> Option<u8> {
    Some(RECEIVED.load(Ordering::SeqCst) as u8).filter(|&signal| signal > 0)
}

pub fn check() -> Result<()> {
    match received().map(i32::from) {
        None => Ok(()),
        Some(SIGINT) => Err(Error::Interrupted("Ctrl-C".into())),
        Some(_) => Err(Error::Interrupted("SIGTERM".into())),
    }
}
