//! Records as a safetensors file. docs/formats.md describes it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::map::Record;
use crate::run::{Error, check_room, is_lack_of_room, zeros};

const VERSION: u64 = 1;
/// The one key of the file's metadata. With several, their order would vary from write to write.
const KEY: &str = "pullback";
/// The limit of the safetensors format.
const MAX_HEADER: u64 = 100_000_000;
/// How deep records may nest. A map beneath another adds two levels.
const MAX_DEPTH: usize = 512;

#[derive(Deserialize)]
struct Stamp {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u64,
    crc32: u32,
    /// A list of entries, the map's own first. The checksum is of this text, since another version
    /// of the JSON library might write a number differently.
    records: Box<RawValue>,
}

/// A record without its arrays, and with places in the list for its parts.
#[derive(Serialize, Deserialize)]
struct Entry {
    kind: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<String, Vec<usize>>,
}

/// Why bytes are not a map.
pub enum Refusal {
    Unreadable(io::Error),
    /// The rest of a sentence that begins with the file's name.
    Because(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

pub fn damaged(reason: impl std::fmt::Display) -> Refusal {
    Refusal::Because(format!("is damaged: {reason}"))
}

fn unloadable(error: Error) -> Refusal {
    Refusal::Because(format!("cannot be loaded: {error}"))
}

/// Why a record does not make a map.
pub fn unusable(error: Error) -> Refusal {
    if is_lack_of_room(&error) { unloadable(error) } else { damaged(error) }
}

type Tensors = BTreeMap<String, (Vec<usize>, Vec<u8>)>;

pub fn write(record: Record) -> Result<Vec<u8>, Error> {
    let too_large = |error: &dyn std::fmt::Display| {
        Error::invalid("the map", format!("is too large to be saved: {error}"))
    };
    let (records, tensors) = flatten(record).map_err(|reason| too_large(&reason))?;
    let records = to_raw_value(&records).map_err(|error| too_large(&error))?;
    let mut sum = checksum_of(&records);
    tensors.values().for_each(|(_, bytes)| sum.update(bytes));
    let contents = Contents { version: VERSION, crc32: sum.finalize(), records };
    let text = serde_json::to_string(&contents).map_err(|error| too_large(&error))?;
    let bytes: usize = tensors.values().map(|(_, bytes)| bytes.len()).sum();
    check_room("the map", (bytes + 3 * text.len()) as f64 / 8.0)?;
    let views = tensors.iter().map(|(name, (shape, bytes))| {
        TensorView::new(Dtype::F64, shape.clone(), bytes).map(|view| (name, view))
    });
    (views.collect::<Result<Vec<_>, _>>())
        .and_then(|views| safetensors::serialize(views, Some([(KEY.into(), text)].into())))
        .map_err(|error| too_large(&error))
}

/// Lists each record before its parts, or says why it cannot.
fn flatten(record: Record) -> Result<(Vec<Entry>, Tensors), String> {
    let (mut entries, mut tensors) = (Vec::<Entry>::new(), Tensors::new());
    // With each record go its depth, and its owner's place and name for it.
    let mut due = vec![(record, 0, None::<(usize, String)>)];
    while let Some((Record { kind, values, arrays, parts, lacks_room }, depth, owner)) = due.pop() {
        if depth == MAX_DEPTH {
            return Err(format!("its parts nest more than {MAX_DEPTH} deep"));
        }
        let numbers: usize = arrays.values().map(|(_, numbers)| numbers.len()).sum();
        if lacks_room || check_room("the map", numbers as f64).is_err() {
            return Err("a copy of it does not fit in memory".into());
        }
        let place = entries.len();
        if let Some((owner, name)) = owner {
            entries[owner].parts.entry(name).or_default().push(place);
        }
        let places = parts.keys().map(|name| (name.clone(), Vec::new())).collect();
        entries.push(Entry { kind, values, parts: places });
        for (name, (shape, numbers)) in arrays {
            let bytes = numbers.into_iter().flat_map(f64::to_le_bytes).collect();
            tensors.insert(format!("{place}.{name}"), (shape, bytes));
        }
        for (name, list) in parts.into_iter().rev() {
            due.extend(
                list.into_iter().rev().map(|part| (part, depth + 1, Some((place, name.clone())))),
            );
        }
    }
    Ok((entries, tensors))
}

/// The sum goes on over the tensors, in the order that they are stored.
fn checksum_of(records: &RawValue) -> crc32fast::Hasher {
    let mut sum = crc32fast::Hasher::new();
    sum.update(records.get().as_bytes());
    sum
}

/// Reads the `len` bytes of `source`, as a record and the depth of its parts. Nothing but the header is read until that has passed.
pub fn read(mut source: impl Read, len: u64) -> Result<(Record, usize), Refusal> {
    let (header, Contents { crc32, records, .. }) = read_header(&mut source, len)?;
    // The arrays, and the map that is made of them.
    check_room("it", 2.0 * len as f64 / 8.0).map_err(unloadable)?;
    let mut sum = checksum_of(&records);
    let records: Vec<Entry> = serde_json::from_str(records.get()).map_err(damaged)?;
    let mut arrays = vec![BTreeMap::new(); records.len()];
    for name in header.offset_keys() {
        let owner = name.split_once('.').and_then(|(place, field)| {
            Some((arrays.get_mut(place.parse::<usize>().ok()?)?, field))
        });
        let info = header.info(&name).filter(|info| info.dtype == Dtype::F64);
        let ((arrays, field), info) =
            owner.zip(info).ok_or_else(|| damaged(format!("it has a stray tensor {name:?}")))?;
        let mut numbers = zeros(&name, &info.shape).map_err(unloadable)?;
        source.read_exact(bytemuck::cast_slice_mut(&mut numbers))?;
        sum.update(bytemuck::cast_slice(&numbers));
        numbers.iter_mut().for_each(|number| *number = f64::from_le_bytes(number.to_ne_bytes()));
        arrays.insert(field.to_owned(), (info.shape.clone(), numbers));
    }
    if sum.finalize() != crc32 {
        return Err(damaged("its checksum does not match"));
    }
    assemble(records, arrays).ok_or_else(|| damaged("its records do not form a tree"))
}

fn read_header(source: &mut impl Read, len: u64) -> Result<(Metadata, Contents), Refusal> {
    let foreign = |what: &str| Refusal::Because(format!("is not a saved map: {what}"));
    let cut = |needed: u64| {
        Refusal::Because(format!("is cut short: it has {len} bytes, and needs at least {needed}"))
    };
    // The length of the header, and the brace that opens it.
    let mut start = [0; 9];
    if len < 9 {
        return Err(cut(9));
    }
    source.read_exact(&mut start)?;
    let [size @ .., brace] = start;
    let size = u64::from_le_bytes(size);
    if brace != b'{' || !(2..=MAX_HEADER).contains(&size) {
        return Err(foreign("it is not a safetensors file"));
    }
    if 8 + size > len {
        return Err(cut(8 + size));
    }
    // Parsed, the laws of a prior take this many numbers for each byte.
    check_room("its header", 10.0 * size as f64).map_err(unloadable)?;
    let mut text = vec![brace];
    source.take(size - 1).read_to_end(&mut text)?;
    let header: Metadata = serde_json::from_slice(&text).map_err(damaged)?;
    let text = (header.metadata().as_ref().and_then(|metadata| metadata.get(KEY)))
        .ok_or_else(|| foreign("it is a safetensors file that pullback did not write"))?;
    let Stamp { version } = serde_json::from_str(text).map_err(damaged)?;
    if version > VERSION {
        return Err(Refusal::Because(format!(
            "has format version {version}, and this pullback reads up to {VERSION}: upgrade pullback"
        )));
    }
    let contents = serde_json::from_str(text).map_err(damaged)?;
    match (8 + size).saturating_add(header.data_len() as u64) {
        needed if needed > len => Err(cut(needed)),
        needed if needed < len => Err(damaged(format!("{} bytes follow its end", len - needed))),
        _ => Ok((header, contents)),
    }
}

type Arrays = BTreeMap<String, (Vec<usize>, Vec<f64>)>;

/// The first record and its depth. Parts follow their owner and are taken once, so a list that loops
/// or shares is refused.
fn assemble(entries: Vec<Entry>, arrays: Vec<Arrays>) -> Option<(Record, usize)> {
    let mut made = BTreeMap::<usize, (Record, usize)>::new();
    for (place, (entry, arrays)) in entries.into_iter().zip(arrays).enumerate().rev() {
        let mut record =
            Record { kind: entry.kind, values: entry.values, arrays, ..Record::default() };
        let mut depth = 1;
        for (name, places) in entry.parts {
            let list = record.parts.entry(name).or_default();
            for place in places {
                let (part, below) = made.remove(&place).filter(|(_, below)| *below < MAX_DEPTH)?;
                depth = depth.max(below + 1);
                list.push(part);
            }
        }
        made.insert(place, (record, depth));
    }
    made.remove(&0)
}
