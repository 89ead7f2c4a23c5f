//! Threads for the parallel parts of a computation, while the rest stays on the caller's.

use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Error, Result};

const MAX_THREADS: usize = 1024;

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
    if let Some(count) = threads.filter(|count| !(1..=MAX_THREADS).contains(count)) {
        return Err(Error::invalid(
            "threads",
            format!("must be from 1 to {MAX_THREADS}, not {count}"),
        ));
    }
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
    let tasks: Vec<T> = tasks.collect();
    pool(threads)?
        .install(|| tasks.into_par_iter().with_max_len(1).find_map_first(|task| work(task).err()))
        .map_or(Ok(()), Err)
}

/// The pool last used, or a new one if the size differs or the process has forked since.
fn pool(threads: usize) -> Result<Arc<ThreadPool>> {
    static LAST: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    let process = std::process::id();
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    // A parent's workers do not exist after a fork, so they must not be told to stop.
    std::mem::forget(last.take_if(|(owner, _)| *owner != process));
    if let Some((_, pool)) = last.as_ref().filter(|(_, pool)| pool.current_num_threads() == threads)
    {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .start_handler(|_| LIMIT.set(Some(1)))
        .build()
        .map_err(|error| Error::Failed(format!("could not start {threads} threads: {error}")))?;
    Ok(last.insert((process, Arc::new(pool))).1.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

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
