//! Saving and loading maps.
//!
//! A map is one safetensors file, with its prior and names. On the machine that saved it, the loaded
//! map gives the same bits.
//!
//! ```
//! use pullback::Map;
//! use pullback::map::Affine;
//! use pullback::saved::{self, SavedMap};
//!
//! let map = Affine::diagonal(&[1.0, 2.0], &[0.5, 3.0])?;
//! let loaded = SavedMap::from_bytes(&saved::to_bytes(&map)?)?.into_map();
//! assert_eq!(loaded.random(5, 1)?, map.random(5, 1)?);
//! # Ok::<(), pullback::Error>(())
//! ```

mod file;
mod in_store;
#[cfg(test)]
pub(crate) mod tests;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use self::file::Refusal;
use crate::amortised::JointMap;
use crate::approximate::Ftt;
use crate::dirt::{Dirt, MixtureMap};
use crate::distribution::Prior;
use crate::field::{GaussianField, KarhunenLoeve, LowRankLaplace};
use crate::map::{Affine, Composition, Conditional, GaussianMixture, Lifted, Map, Record};
use crate::run::{Error, Result, write_atomically};

/// The contents of the file for `map`. A map that holds the user's own code is refused by name.
pub fn to_bytes(map: &dyn Map) -> Result<Vec<u8>> {
    file::write(map.record()?)
}

/// Writes `map` to `path`. A file that is there is replaced, but only once the new one is whole.
pub fn save(map: &dyn Map, path: impl AsRef<Path>) -> Result<()> {
    write_atomically(path.as_ref(), &to_bytes(map)?)
}

/// A loaded map, of the type that was saved.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is named for its type")]
pub enum SavedMap {
    Dirt(Dirt),
    Mixture(MixtureMap),
    Joint(JointMap),
    Prior(Prior),
    Gaussian(Affine),
    GaussianField(GaussianField),
    KarhunenLoeve(KarhunenLoeve),
    LowRankLaplace(LowRankLaplace),
    /// A map without a public type, such as a marginal.
    Other(Arc<dyn Map>),
}

impl SavedMap {
    /// Reads a file. One that is cut short, damaged, foreign or too new is refused as such.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load(path.as_ref(), as_map)
    }

    /// Reads what [`to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        read(Path::new("the saved map"), bytes, bytes.len() as u64, as_map)
    }

    /// The map, whatever its type.
    pub fn into_map(self) -> Arc<dyn Map> {
        match self {
            Self::Dirt(map) => Arc::new(map),
            Self::Mixture(map) => Arc::new(map),
            Self::Joint(map) => Arc::new(map),
            Self::Prior(map) => Arc::new(map),
            Self::Gaussian(map) => Arc::new(map),
            Self::GaussianField(map) => Arc::new(map),
            Self::KarhunenLoeve(map) => Arc::new(map),
            Self::LowRankLaplace(map) => Arc::new(map),
            Self::Other(map) => map,
        }
    }

    /// Every kind of map that a file can hold.
    fn from_record(record: Record) -> Result<Self> {
        let read = |record| Self::from_record(record).map(Self::into_map);
        Ok(match record.kind.as_str() {
            "dirt" => Self::Dirt(Dirt::from_record(record, read)?),
            "mixture" => Self::Mixture(MixtureMap::from_record(record, read)?),
            "joint" => Self::Joint(JointMap::from_record(record, read)?),
            "prior" => Self::Prior(Prior::from_record(record)?),
            "affine" => Self::Gaussian(Affine::from_record(record)?),
            "gaussian_field" => Self::GaussianField(GaussianField::from_record(record)?),
            "karhunen_loeve" => Self::KarhunenLoeve(KarhunenLoeve::from_record(record)?),
            "low_rank_laplace" => Self::LowRankLaplace(LowRankLaplace::from_record(record, read)?),
            "composition" => Self::Other(Arc::new(Composition::from_record(record, read)?)),
            "conditional" => Self::Other(Conditional::from_record(record, read)?),
            "gaussian_mixture" => Self::Other(Arc::new(GaussianMixture::from_record(record)?)),
            "lifted" => Self::Other(Arc::new(Lifted::from_record(record, read)?)),
            _ => return Err(record.fault("is no kind of map that this pullback knows")),
        })
    }
}

impl Dirt {
    /// Writes the map to `path`, as [`save`] does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save(self, path)
    }

    /// Reads a saved DIRT. [`SavedMap::load`] reads a map of any type.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        match SavedMap::load(&path)? {
            SavedMap::Dirt(dirt) => Ok(dirt),
            _ => Err(Error::invalid(
                path.as_ref().display().to_string(),
                "holds a map that is not a DIRT: read it with SavedMap::load",
            )),
        }
    }
}

impl Ftt {
    /// The contents of its file, which has the format of a map's.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        file::write(self.record()?)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        read(Path::new("the saved FTT"), bytes, bytes.len() as u64, as_ftt)
    }

    /// Writes it to `path`. A file that is there is replaced, but only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically(path.as_ref(), &self.to_bytes()?)
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load(path.as_ref(), as_ftt)
    }
}

type Make<T> = fn(Record) -> Result<T, Refusal>;

fn as_map(record: Record) -> Result<SavedMap, Refusal> {
    match record.kind.as_str() {
        "ftt" => Err(Refusal::Because("holds an FTT, not a map".into())),
        _ => SavedMap::from_record(record).map_err(file::unusable),
    }
}

fn as_ftt(record: Record) -> Result<Ftt, Refusal> {
    match record.kind.as_str() {
        "ftt" => Ftt::from_record(record).map_err(file::unusable),
        _ => Err(Refusal::Because("holds a map, not an FTT".into())),
    }
}

fn load<T: Send>(path: &Path, make: Make<T>) -> Result<T> {
    let open = || File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
    let (len, file) = open().map_err(|source| Error::file(path, source))?;
    read(path, BufReader::new(file), len, make)
}

fn read<T: Send>(path: &Path, source: impl Read, len: u64, make: Make<T>) -> Result<T> {
    let made =
        file::read(source, len).and_then(|(record, depth)| with_stack(depth, || make(record))?);
    made.map_err(|refusal| match refusal {
        Refusal::Unreadable(source) => Error::file(path, source),
        Refusal::Because(reason) => Error::invalid(path.display().to_string(), reason),
    })
}

/// Does `work`, which recurses `depth` deep, on a thread with enough stack unless any has that.
fn with_stack<T: Send>(depth: usize, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    // Without optimisation, making a map from its record takes tens of kilobytes for each level.
    const LEVEL_BYTES: usize = 64 << 10;
    const SHALLOW: usize = 12;
    if depth <= SHALLOW {
        return Ok(work());
    }
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size((SHALLOW + depth) * LEVEL_BYTES);
        let outcome = builder.spawn_scoped(scope, work)?.join();
        Ok(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
