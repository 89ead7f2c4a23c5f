//! What every long computation needs: errors, random streams, threads and a monitor.

mod error;
mod files;
mod monitor;
mod overlap;
mod pages;
mod random;
mod scratch;
mod threads;

pub use error::{BoxedError, Error, Result, zeros};
pub use files::write_atomically;
pub(crate) use monitor::Pacer;
pub use monitor::{Monitor, Progress, Silent};
pub use overlap::{Interrupt, Overlap};
pub(crate) use pages::{prefer_huge_pages, with_room};
pub use random::{Purpose, Stream, fill_normal, seed_or_fresh, stream};
pub(crate) use scratch::{Spares, with_scratch};
pub use threads::{for_each, thread_count, with_threads};
