//! Calls that wait on another process, so that their number has nothing to do with the cores.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use super::{Error, Result};

/// Says whether to stop waiting. An error stops the run.
pub type Interrupt = Arc<dyn Fn() -> Result<()> + Send + Sync>;

thread_local! {
    /// On a thread of [`Overlap::run`], whether its batch has ended.
    static IS_CALLED_OFF: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// How many calls of a model that waits should be in flight, and how to tell it to stop waiting.
///
/// An [`overlapping`](crate::model::graph::Piece::overlapping) piece is given one point a call,
/// from that many threads. While it waits it should call [`check`](Self::check).
#[derive(Clone)]
pub struct Overlap {
    calls: usize,
    interrupt: Option<Interrupt>,
}

impl Overlap {
    /// The most calls in flight. Each takes a thread.
    pub const MAX_CALLS: usize = 4096;
    /// How long a model may wait between two checks.
    pub const PATIENCE: Duration = Duration::from_millis(50);

    /// `calls` at a time. `interrupt` is asked only on the thread that started the work.
    pub fn new(calls: usize, interrupt: Option<Interrupt>) -> Result<Self> {
        if !(1..=Self::MAX_CALLS).contains(&calls) {
            let reason = format!("must be from 1 to {} in all, not {calls}", Self::MAX_CALLS);
            return Err(Error::invalid("concurrency", reason));
        }
        Ok(Self { calls, interrupt })
    }

    /// The calls in flight.
    pub fn calls(&self) -> usize {
        self.calls
    }

    /// An error if the answer is no longer wanted.
    pub fn check(&self) -> Result<()> {
        match IS_CALLED_OFF.with(|flag| flag.get().map(|flag| flag.load(Ordering::Relaxed))) {
            Some(true) => Err(Error::Interrupted("the batch has ended".into())),
            Some(false) => Ok(()),
            None => self.interrupt.as_ref().map_or(Ok(()), |interrupt| interrupt()),
        }
    }

    /// Sleeps, unless [`check`](Self::check) fails first.
    pub fn pause(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            thread::sleep(left.min(Self::PATIENCE));
            self.check()?;
        }
        Ok(())
    }

    /// Does `work` for each index below `count`, as soon as a thread is free, and gives each outcome
    /// to `finished` on this thread. An error from `finished` or the interrupt calls off the rest.
    pub fn run<T: Send>(
        &self,
        count: usize,
        work: impl Fn(usize) -> T + Sync,
        mut finished: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        let threads = count.min(self.calls);
        if threads <= 1 {
            return (0..count)
                .try_for_each(|at| self.check().and_then(|()| finished(at, work(at))));
        }
        self.check()?;
        let (next, is_off) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
        let drain = |done: SyncSender<(usize, T)>| {
            IS_CALLED_OFF.with(|own| drop(own.set(is_off.clone())));
            while self.check().is_ok() {
                let at = next.fetch_add(1, Ordering::Relaxed);
                if at >= count || done.send((at, work(at))).is_err() {
                    return;
                }
            }
        };
        thread::scope(|scope| {
            // With no buffer, a thread takes no new task while its last outcome is unseen.
            let (done, outcomes) = sync_channel(0);
            let start = |done| thread::Builder::new().spawn_scoped(scope, || drain(done)).map(drop);
            let started = std::iter::repeat_n(done, threads).try_for_each(start);
            let outcome = started
                .map_err(|error| Error::Failed(format!("cannot start {threads} threads: {error}")))
                .and_then(|()| self.receive(&outcomes, finished));
            is_off.store(true, Ordering::Relaxed);
            outcome
        })
    }

    /// Passes outcomes on until the last thread has ended.
    fn receive<T>(
        &self,
        outcomes: &Receiver<(usize, T)>,
        mut finished: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        let mut checked = Instant::now();
        loop {
            match outcomes.recv_timeout(Self::PATIENCE) {
                Ok((at, outcome)) => finished(at, outcome)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            if checked.elapsed() >= Self::PATIENCE {
                self.check()?;
                checked = Instant::now();
            }
        }
    }
}

impl fmt::Debug for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Overlap({})", self.calls)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn as_many_calls_as_asked_are_in_flight() {
        let (overlap, all_in) = (Overlap::new(24, None).unwrap(), Barrier::new(24));
        let mut squares = [0; 48];
        let work = |at| {
            all_in.wait();
            at * at
        };
        let keep = |at: usize, square| {
            squares[at] = square;
            Ok(())
        };
        overlap.run(48, work, keep).unwrap();
        assert_eq!(squares, std::array::from_fn(|at| at * at));
        assert!(Overlap::new(0, None).is_err());
    }

    #[test]
    fn a_failure_or_an_interrupt_ends_the_waits() {
        static PRESSED: AtomicBool = AtomicBool::new(false);
        let interrupt = || match PRESSED.load(Ordering::Relaxed) {
            true => Err(Error::Interrupted("by hand".into())),
            false => Ok(()),
        };
        let overlap = Overlap::new(4, Some(Arc::new(interrupt))).unwrap();
        let fail_at_two = |task| match task {
            2 => Err(Error::Failed("two".into())),
            _ => overlap.pause(Duration::MAX),
        };
        let error = overlap.run(99, fail_at_two, |_, outcome| outcome).unwrap_err();
        assert_eq!(error.to_string(), "two");
        let press = |_| {
            PRESSED.store(true, Ordering::Relaxed);
            overlap.pause(Duration::MAX)
        };
        let error = overlap.run(99, press, |_, outcome| outcome).unwrap_err();
        assert_eq!(error.to_string(), "interrupted: by hand");
    }
}
