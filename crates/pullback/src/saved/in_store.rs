//! The map that a stored run keeps, as the bytes of its file.

use serde_bytes::ByteBuf;

use super::{SavedMap, to_bytes};
use crate::map::Map;
use crate::run::Result;
use crate::store::{Contents, StoredRun};

const MAP: &str = "Map";

impl Contents<'_> {
    /// Adds a map for [`StoredRun::map`], unless it holds the user's own code.
    pub fn with_map(self, map: &dyn Map) -> Result<Self> {
        match to_bytes(map) {
            Ok(bytes) => self.with_value(MAP, &ByteBuf::from(bytes)),
            Err(_) => Ok(self),
        }
    }
}

impl StoredRun {
    /// The map that the run built, if it could be saved.
    pub fn map(&self) -> Result<Option<SavedMap>> {
        self.value::<ByteBuf>(MAP)?.map(|bytes| SavedMap::from_bytes(&bytes)).transpose()
    }
}
