//! Threads for the parallel parts of a computation, while the rest stays on the caller's.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::system::{allocator_grants, has_address_limit};
use super::{Result, check};

const MAX_THREADS: usize = 1024;
/// As much as a main thread has, so that a deeply composed map works on either.
const STACK_BYTES: usize = 8 << 20;
/// The address space that a thread takes: its stack, and the arena that glibc reserves for it.
const THREAD_BYTES: f64 = (STACK_BYTES + (64 << 20)) as f64;
/// Under a limit on the address space, threads take at most this share of what is left.
const THREADS_SHARE: f64 = 0.25;

/// The pool last used, after the process that started it and the threads that were asked for.
static LAST: Mutex<Option<(u32, usize, Arc<ThreadPool>)>> = Mutex::new(None);

thread_local! {
    static LIMIT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` on this thread and lets its parallel parts use `threads` threads.
///
/// `None` keeps the present setting, which starts as one thread per core. Results do not depend
/// on the number.
pub fn with_threads<T>(threads: Option<usize>, work: impl FnOnce() -> T) -> Result<T> {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LIMIT.set(self.0);
        }
    }
    check::within("threads", threads.unwrap_or(1), 1..=MAX_THREADS)?;
    let _restore = Restore(LIMIT.replace(threads.or(LIMIT.get())));
    Ok(work())
}

/// How many threads a parallel part started here would use.
pub fn thread_count() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    LIMIT.get().unwrap_or_else(|| {
        *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
    })
}

/// Does `work` on every task, in parallel, and returns the error of the first task that failed.
pub fn for_each<T: Send>(
    tasks: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let mut tasks = tasks.into_iter();
    let threads = thread_count();
    if threads == 1 || tasks.size_hint().1.is_some_and(|most| most <= 1) {
        return tasks.try_for_each(work);
    }
    let Some(pool) = pool(threads) else { return tasks.try_for_each(work) };
    let tasks: Vec<T> = tasks.collect();
    pool.install(|| tasks.into_par_iter().with_max_len(1).find_map_first(|task| work(task).err()))
        .map_or(Ok(()), Err)
}

/// The pool last used, or a new one if the size differs or the process has forked since. If threads
/// cannot be started there is none, which only costs time.
fn pool(threads: usize) -> Option<Arc<ThreadPool>> {
    let mut last = locked(&LAST);
    if let Some(pool) = running(&mut last, threads) {
        return Some(pool);
    }
    let fits = |&count: &usize| {
        !has_address_limit() || allocator_grants(count as f64 * THREAD_BYTES / THREADS_SHARE)
    };
    let halved = std::iter::successors(Some(threads), |count| Some(count / 2));
    let pool = ThreadPoolBuilder::new()
        .num_threads(halved.take_while(|&count| count > 1).find(fits)?)
        .stack_size(STACK_BYTES)
        .start_handler(|_| LIMIT.set(Some(1)))
        .build();
    Some(last.insert((std::process::id(), threads, Arc::new(pool.ok()?))).2.clone())
}

fn running(
    last: &mut Option<(u32, usize, Arc<ThreadPool>)>,
    threads: usize,
) -> Option<Arc<ThreadPool>> {
    // A parent's workers do not exist after a fork, so they must not be told to stop.
    std::mem::forget(last.take_if(|(owner, ..)| *owner != std::process::id()));
    last.as_ref().filter(|(_, asked, _)| *asked == threads).map(|(.., pool)| pool.clone())
}

/// How much more of a limited address space than `bytes` must be free now, for those to be free
/// once the threads have started.
pub(super) fn unstarted_threads_bytes(bytes: f64) -> f64 {
    let threads = thread_count();
    if threads == 1 || !has_address_limit() || running(&mut locked(&LAST), threads).is_some() {
        return 0.0;
    }
    (threads as f64 * THREAD_BYTES).min(bytes * THREADS_SHARE / (1.0 - THREADS_SHARE))
}

/// Locks `mutex`, also after a panic on another thread that held it.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Error;

    #[test]
    fn the_limit_is_scoped_and_checked() {
        let before = thread_count();
        assert_eq!(with_threads(Some(3), thread_count).unwrap(), 3);
        assert_eq!(thread_count(), before);
        assert!(with_threads(Some(0), || ()).unwrap_err().to_string().starts_with("threads"));
    }

    #[test]
    fn the_earliest_failure_wins_for_any_thread_count() {
        for threads in [1, 4] {
            let fail_from_ten =
                |task| if task < 10 { Ok(()) } else { Err(Error::Failed(format!("{task}"))) };
            let outcome = with_threads(Some(threads), || for_each(0..100, fail_from_ten)).unwrap();
            assert_eq!(outcome.unwrap_err().to_string(), "10");
        }
    }
}
