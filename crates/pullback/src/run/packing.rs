//! Values as MessagePack, which keeps every bit of a number. Fields are named, so more can be added.

use std::error::Error;
use std::io::{self, Write};

use serde::Serialize;

use super::check_room;

/// `head` followed by `value`, or else the cause of the failure, such as a lack of memory.
pub fn pack(head: Vec<u8>, value: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Bytes(head);
    rmp_serde::encode::write_named(&mut bytes, value).map(|()| bytes.0).map_err(|error| {
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        causes.last().unwrap_or(&error).to_string()
    })
}

/// Bytes that refuse to outgrow memory.
struct Bytes(Vec<u8>);

impl Write for Bytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.capacity() - self.0.len() < bytes.len() {
            let growth = (self.0.len() / 4).max(bytes.len()).max(1024);
            check_room("it", growth as f64 / 8.0).map_err(io::Error::other)?;
            self.0.reserve_exact(growth);
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
