//! Temporary numbers for code that runs at every step and has nowhere to keep a buffer.

use std::cell::Cell;
use std::sync::Mutex;

use super::locked;

thread_local! {
    static BUFFER: Cell<Vec<f64>> = const { Cell::new(Vec::new()) };
}

/// Larger buffers are freed after use.
const MAX_KEPT: usize = 1 << 20;

/// Lends `work` `len` numbers with arbitrary values. Only a nested call allocates every time.
#[inline]
pub(crate) fn with_scratch<T>(len: usize, work: impl FnOnce(&mut [f64]) -> T) -> T {
    let mut buffer = BUFFER.take();
    if buffer.len() < len {
        buffer.resize(len, 0.0);
    }
    let outcome = work(&mut buffer[..len]);
    if buffer.len() <= MAX_KEPT {
        BUFFER.set(buffer);
    }
    outcome
}

/// Buffers that parallel tasks take turns with, since fresh memory costs a fault for each page.
#[derive(Default)]
pub(crate) struct Spares<T>(Mutex<Vec<T>>);

impl<T: Default> Spares<T> {
    /// Lends `work` buffers that an earlier task may have left in any state.
    pub fn lend<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let idle = || locked(&self.0);
        let mut buffers = idle().pop().unwrap_or_default();
        let outcome = work(&mut buffers);
        idle().push(buffers);
        outcome
    }
}
