//! Calls that wait on another process, so that their number has nothing to do with the cores.

use std::cell::OnceCell;
use std::fmt;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::{Error, Result};

/// Says whether to stop waiting. An error stops the run.
pub type Interrupt = Arc<dyn Fn() -> Result<()> + Send + Sync>;

thread_local! {
    /// On a thread of [`Overlap::for_each`], the error that has ended its batch.
    static ENDING: OnceCell<Arc<OnceLock<Error>>> = const { OnceCell::new() };
}

/// How many calls of a model that waits should be in flight, and how to tell it to stop waiting.
///
/// A model that returns one from [`Model::overlap`](crate::Model::overlap) is given one point a
/// call, from that many threads. While it waits it should call [`check`](Self::check).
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
        match ENDING.with(|ending| ending.get().map(|error| error.get().is_some())) {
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

    /// Does `work` on every task, each as soon as a thread is free. The first failure in time is
    /// returned, and calls off the rest.
    pub fn for_each<T>(
        &self,
        mut tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = tasks.size_hint().1.map_or(self.calls, |most| most.min(self.calls));
        if threads <= 1 {
            return tasks.try_for_each(|task| self.check().and_then(|()| work(task)));
        }
        self.check()?;
        let (tasks, ending) = (Mutex::new(tasks), Arc::new(OnceLock::new()));
        let end_with = |outcome: Result<()>| drop(outcome.map_err(|error| ending.set(error)));
        let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
        let drain = || {
            ENDING.with(|own| drop(own.set(ending.clone())));
            while let Some(task) = next().filter(|_| ending.get().is_none()) {
                end_with(work(task));
            }
        };
        thread::scope(|scope| {
            // Nothing is sent: the channel closes when the last thread drops its end.
            let (alive, all_ended) = channel::<()>();
            let mut started = Vec::with_capacity(threads);
            for alive in std::iter::repeat_n(alive, threads) {
                let run = move || {
                    drain();
                    drop(alive);
                };
                match thread::Builder::new().spawn_scoped(scope, run) {
                    Ok(thread) => started.push(thread),
                    Err(error) => end_with(Err(Error::Failed(format!(
                        "could not start {threads} threads: {error}"
                    )))),
                }
            }
            while all_ended.recv_timeout(Self::PATIENCE) == Err(RecvTimeoutError::Timeout) {
                if ending.get().is_none() {
                    end_with(self.check());
                }
            }
            // Unlike the end of the scope, a join waits until a thread has let go of `ending`.
            for thread in started {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            }
        });
        Arc::into_inner(ending).and_then(OnceLock::into_inner).map_or(Ok(()), Err)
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
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn as_many_calls_as_asked_are_in_flight() {
        let (overlap, all_in) = (Overlap::new(24, None).unwrap(), Barrier::new(24));
        let mut squares = [0; 48];
        let work = |(at, square): (usize, &mut usize)| {
            all_in.wait();
            *square = at * at;
            Ok(())
        };
        overlap.for_each(squares.iter_mut().enumerate(), work).unwrap();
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
        assert_eq!(overlap.for_each(0..99, fail_at_two).unwrap_err().to_string(), "two");
        let press = |_| {
            PRESSED.store(true, Ordering::Relaxed);
            overlap.pause(Duration::MAX)
        };
        assert_eq!(overlap.for_each(0..99, press).unwrap_err().to_string(), "interrupted: by hand");
    }
}
