//! What every long computation needs: errors, random streams, memory, threads and a monitor.

pub(crate) mod check;
mod error;
mod files;
mod memory;
mod monitor;
mod overlap;
mod packing;
mod pages;
mod random;
mod scratch;
mod system;
mod threads;

pub use error::{BoxedError, Error, Result};
pub(crate) use files::write_atomically;
pub(crate) use memory::{TRUSTED, check_room_beside, is_lack_of_room};
pub use memory::{check_room, numbers_in, reserve, zeros};
pub(crate) use monitor::Pacer;
pub use monitor::{Monitor, Progress, Silent};
pub use overlap::{Interrupt, Overlap};
pub use packing::pack;
pub(crate) use pages::{prefer_huge_pages, with_room};
pub use random::{Purpose, Stream, fill_normal, seed_or_fresh, stream};
pub(crate) use scratch::{Spares, with_scratch};
pub use threads::{for_each, locked, thread_count, with_threads};
