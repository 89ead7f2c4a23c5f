//! Numbers as one run of little-endian bytes, in the formats that have bytes.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::run::with_room;

pub fn serialize<S: Serializer>(values: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
    // MessagePack counts bytes in 32 bits.
    if serializer.is_human_readable() || size_of_val(values) > u32::MAX as usize {
        values.serialize(serializer)
    } else if cfg!(target_endian = "little") {
        serializer.serialize_bytes(bytemuck::cast_slice(values))
    } else {
        serializer.serialize_bytes(&Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes())))
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
    match deserializer.is_human_readable() {
        true => Vec::deserialize(deserializer),
        false => deserializer.deserialize_bytes(Numbers),
    }
}

struct Numbers;

impl<'de> Visitor<'de> for Numbers {
    type Value = Vec<f64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("numbers of eight bytes")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Vec<f64>, E> {
        let (cells, []) = bytes.as_chunks() else {
            return Err(E::invalid_length(bytes.len(), &self));
        };
        let mut values = with_room(cells.len());
        values.extend(cells.iter().map(|&cell| f64::from_le_bytes(cell)));
        Ok(values)
    }

    /// Earlier pickles and stores hold a list, as do very large ones.
    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<f64>, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(list))
    }
}

#[cfg(test)]
mod tests {
    use crate::estimate::Draws;

    #[test]
    fn draws_come_back_from_bytes_from_a_list_and_from_text() {
        let values = vec![0.1, -0.0, 5e-324, 1e300];
        let draws = Draws::new(values.clone(), 2, 1).unwrap();
        let listed = rmp_serde::to_vec(&(values, 2, ["x[0]"])).unwrap();
        for bytes in [rmp_serde::to_vec_named(&draws).unwrap(), listed] {
            assert_eq!(rmp_serde::from_slice::<Draws>(&bytes).unwrap(), draws);
        }
        let text = serde_json::to_string(&draws).unwrap();
        assert_eq!(serde_json::from_str::<Draws>(&text).unwrap(), draws);
        let cut = rmp_serde::to_vec(&(serde_bytes::Bytes::new(&[0; 15]), 1, ["x"])).unwrap();
        assert!(rmp_serde::from_slice::<Draws>(&cut).is_err());
    }
}
