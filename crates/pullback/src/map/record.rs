//! A map as plain data: what is saved of it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Map;
use crate::run::{Error, Result, check_room, numbers_in};

/// Makes a map of any kind from its record.
pub(crate) type ReadMap = fn(Record) -> Result<Arc<dyn Map>>;

/// A map, or a part of one, as named values, arrays and further records.
///
/// The names are the file format, which is so kept apart from the layout of our types. Reading
/// takes an entry out, and checks it.
#[derive(Debug, Clone, Default)]
pub struct Record {
    pub(crate) kind: String,
    pub(crate) values: BTreeMap<String, Value>,
    pub(crate) arrays: BTreeMap<String, (Vec<usize>, Vec<f64>)>,
    pub(crate) parts: BTreeMap<String, Vec<Record>>,
    /// Whether an array was left out for lack of memory, so that it must not be saved.
    pub(crate) lacks_room: bool,
}

impl Record {
    pub(crate) fn new(kind: &str) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }

    /// Adds a small value. It goes into JSON, so a number that may not be finite needs an array.
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Result<Self> {
        let value = serde_json::to_value(value).map_err(|error| unsaveable(&error))?;
        self.values.insert(name.into(), value);
        Ok(self)
    }

    pub(crate) fn with_array(
        mut self,
        name: &str,
        shape: &[usize],
        numbers: impl Into<Vec<f64>>,
    ) -> Self {
        match check_room("the map", numbers_in(shape)) {
            Ok(()) => drop(self.arrays.insert(name.into(), (shape.to_vec(), numbers.into()))),
            Err(_) => self.lacks_room = true,
        }
        self
    }

    pub(crate) fn with_vector(self, name: &str, numbers: &[f64]) -> Self {
        self.with_array(name, &[numbers.len()], numbers)
    }

    /// Adds a list of records. An `Option` is a list of one or none.
    pub(crate) fn with_parts(mut self, name: &str, parts: impl IntoIterator<Item = Self>) -> Self {
        self.parts.insert(name.into(), parts.into_iter().collect());
        self
    }

    pub(crate) fn with_part(self, name: &str, part: Self) -> Self {
        self.with_parts(name, [part])
    }

    /// A value that is missing reads as JSON's null.
    pub(crate) fn value<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        serde_json::from_value(self.values.remove(name).unwrap_or_default())
            .map_err(|error| self.fault(format!("has an unusable {name:?}: {error}")))
    }

    /// An array with `N` axes, whose numbers need not be finite.
    pub(crate) fn any_array<const N: usize>(
        &mut self,
        name: &str,
    ) -> Result<([usize; N], Vec<f64>)> {
        (self.arrays.remove(name))
            .and_then(|(shape, numbers)| Some((shape.try_into().ok()?, numbers)))
            .ok_or_else(|| self.fault(format!("lacks the {N}-dimensional array {name:?}")))
    }

    /// An array of finite numbers with `N` axes.
    pub(crate) fn array<const N: usize>(&mut self, name: &str) -> Result<([usize; N], Vec<f64>)> {
        let (shape, numbers) = self.any_array(name)?;
        let is_finite = numbers.iter().all(|number| number.is_finite());
        self.require(is_finite, format_args!("finite numbers in {name:?}"))?;
        Ok((shape, numbers))
    }

    pub(crate) fn vector(&mut self, name: &str) -> Result<Vec<f64>> {
        self.array::<1>(name).map(|(_, numbers)| numbers)
    }

    /// `N` numbers, which need not be finite.
    pub(crate) fn scalars<const N: usize>(&mut self, name: &str) -> Result<[f64; N]> {
        let (_, numbers) = self.any_array::<1>(name)?;
        numbers.try_into().map_err(|_| self.fault(format!("needs {N} numbers in {name:?}")))
    }

    /// Reads each record of a list. A list that is missing is empty.
    pub(crate) fn parts<T>(
        &mut self,
        name: &str,
        read: impl FnMut(Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parts.remove(name).into_iter().flatten().map(read).collect()
    }

    pub(crate) fn optional_part<T>(
        &mut self,
        name: &str,
        read: impl FnMut(Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut parts = self.parts(name, read)?;
        self.require(parts.len() <= 1, format_args!("no more than one {name:?}"))?;
        Ok(parts.pop())
    }

    pub(crate) fn part<T>(&mut self, name: &str, read: impl FnMut(Self) -> Result<T>) -> Result<T> {
        self.optional_part(name, read)?.ok_or_else(|| self.fault(format!("lacks its {name:?}")))
    }

    /// Refuses the record unless `holds`; `what` completes "it needs".
    pub(crate) fn require(&self, holds: bool, what: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.fault(format!("needs {what}"))) }
    }

    pub(crate) fn fault(&self, reason: impl Into<String>) -> Error {
        Error::invalid(format!("its {:?}", self.kind), reason)
    }
}

/// Refuses to save a map because it holds `what`.
pub(crate) fn unsaveable(what: &dyn Display) -> Error {
    Error::invalid("the map", format!("cannot be saved: it holds {what}, which is your own code"))
}
