//! The draws of one or more chains of equal length.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::math::sums::first_not_finite;
use crate::run::{Error, Result, Spares, check_room, for_each, thread_count, zeros};

/// Fewer numbers than this are not worth waking threads for.
const WORTH_THREADS: usize = 20_000;
/// Columns gathered in one pass, so that the cache lines it fetches are put to use.
const COLUMNS_A_PASS: usize = 4;
/// Points whose lines stay in the cache until each of those columns has been taken from them.
const GATHERED_POINTS: usize = 128;
/// The room that a coordinate's name takes, and its row of a summary, in numbers.
pub(crate) const NAME_NUMBERS: f64 = 10.0;
const ROW_NUMBERS: f64 = 50.0;

/// Draws in the order (chain, draw, coordinate).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Draws {
    #[serde(with = "super::packed")]
    values: Vec<f64>,
    chains: usize,
    names: Vec<String>,
}

impl Draws {
    /// Takes `values` as `chains` chains of equal length, of points with `dim` coordinates.
    pub fn new(values: Vec<f64>, chains: usize, dim: usize) -> Result<Self> {
        if values.is_empty() {
            return Err(Error::invalid("draws", "must not be empty"));
        }
        if !values.len().is_multiple_of(chains.saturating_mul(dim)) {
            let len = values.len();
            return Err(Error::invalid(
                "draws",
                format!("holds {len} numbers, not {chains} equal chains of {dim} coordinates"),
            ));
        }
        if let Some(value) = first_not_finite(&values) {
            return Err(Error::invalid("draws", format!("must be finite, but holds {value}")));
        }
        check_room("draws", NAME_NUMBERS * dim as f64)?;
        Ok(Self::from_run(values, chains, dim, None))
    }

    /// Names the coordinates.
    pub fn named(self, names: Vec<String>) -> Result<Self> {
        if names.len() != self.dim() {
            let reason =
                format!("has {} entries, but there are {} coordinates", names.len(), self.dim());
            return Err(Error::invalid("names", reason));
        }
        Ok(Self { names, ..self })
    }

    /// A sampler's own draws, of which there may be none.
    pub(crate) fn from_run(
        values: Vec<f64>,
        chains: usize,
        dim: usize,
        names: Option<&[String]>,
    ) -> Self {
        let names = match names {
            Some(names) if names.len() == dim => names.to_vec(),
            _ => numbered("x", dim),
        };
        Self { values, chains, names }
    }

    /// The number of coordinates.
    pub fn dim(&self) -> usize {
        self.names.len()
    }

    /// The number of chains.
    pub fn chains(&self) -> usize {
        self.chains
    }

    /// The number of draws in all chains together.
    pub fn len(&self) -> usize {
        self.values.len() / self.dim()
    }

    /// Whether there are no draws, as after a run that stopped during burn-in.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The number of draws in each chain.
    pub fn chain_len(&self) -> usize {
        self.len() / self.chains
    }

    /// The coordinates' names; `x[0]`, `x[1]`, ... unless the prior or map names them.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// All numbers, one point after another and one chain after another.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// Each draw, one chain after another.
    pub fn points(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.values.chunks_exact(self.dim())
    }

    /// One coordinate of every draw, one chain after another.
    ///
    /// # Panics
    /// If there is no such coordinate.
    pub fn column(&self, coordinate: usize) -> Vec<f64> {
        self.points().map(|point| point[coordinate]).collect()
    }

    /// The most numbers that one thread needs for the diagnostics of chains of this shape: a few
    /// columns, their ranks, and the Fourier transforms of one chain.
    pub(crate) fn diagnostics_room(chains: usize, len: usize, dim: usize) -> f64 {
        Self::quantiles_room(chains, len, dim) + (4.0 * chains as f64 + 14.0) * len as f64
    }

    /// The same for a summary that has no diagnostics of chains.
    pub(crate) fn quantiles_room(chains: usize, len: usize, dim: usize) -> f64 {
        let columns = (COLUMNS_A_PASS.min(dim) + 5) as f64;
        columns * chains as f64 * len as f64 + ROW_NUMBERS * dim as f64
    }

    /// The given coordinates of every draw.
    pub(super) fn select(&self, coordinates: &[usize]) -> Result<Self> {
        if coordinates.is_empty() || coordinates.iter().any(|&at| at >= self.dim()) {
            let reason =
                format!("must be one or more indices below {}, not {coordinates:?}", self.dim());
            return Err(Error::invalid("coordinates", reason));
        }
        let mut values = zeros("coordinates", &[self.len(), coordinates.len()])?;
        if coordinates.iter().copied().eq(0..self.dim()) {
            values.copy_from_slice(&self.values);
        } else {
            for (selected, point) in values.chunks_exact_mut(coordinates.len()).zip(self.points()) {
                selected.iter_mut().zip(coordinates).for_each(|(value, &at)| *value = point[at]);
            }
        }
        check_room("coordinates", NAME_NUMBERS * coordinates.len() as f64)?;
        let names = coordinates.iter().map(|&at| self.names[at].clone()).collect();
        Ok(Self { values, chains: self.chains, names })
    }

    /// Applies `statistic` to a copy of each column, in parallel.
    pub(super) fn map_columns<T: Send>(
        &self,
        statistic: impl Fn(&mut [f64]) -> T + Sync,
    ) -> Vec<T> {
        let (len, width) = (self.len(), COLUMNS_A_PASS.min(self.dim().div_ceil(thread_count())));
        let spares = Spares::<Vec<f64>>::default();
        let fill = |(group, slots): (usize, &mut [Option<T>])| {
            spares.lend(|columns| {
                columns.resize(slots.len() * len, 0.0);
                let blocks = self.values.chunks(GATHERED_POINTS * self.dim());
                for (first, points) in (0..).step_by(GATHERED_POINTS).zip(blocks) {
                    for (at, column) in (group * width..).zip(columns.chunks_mut(len)) {
                        let pairs = column[first..].iter_mut().zip(points.chunks_exact(self.dim()));
                        pairs.for_each(|(value, point)| *value = point[at]);
                    }
                }
                for (column, slot) in slots.iter_mut().enumerate() {
                    *slot = Some(statistic(&mut columns[column * len..][..len]));
                }
            })
        };
        let mut slots: Vec<Option<T>> = (0..self.dim()).map(|_| None).collect();
        let room = Self::diagnostics_room(self.chains, self.chain_len(), self.dim());
        let threads = thread_count().min(self.dim().div_ceil(width)) as f64;
        // Where memory is too short for all threads, the slots stay empty and are filled below.
        if self.values.len() >= WORTH_THREADS && check_room("draws", threads * room).is_ok() {
            let _ = for_each(slots.chunks_mut(width).enumerate(), |group| {
                fill(group);
                Ok(())
            });
        }
        slots.chunks_mut(width).enumerate().filter(|(_, slots)| slots[0].is_none()).for_each(fill);
        slots.into_iter().flatten().collect()
    }
}

impl fmt::Debug for Draws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Draws({} x {} x {})", self.chains, self.chain_len(), self.dim())
    }
}

/// The names `stem[0]`, `stem[1]` and so on.
pub(crate) fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{stem}[{index}]")).collect()
}
