//! The draws of one or more chains of equal length.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::run::{Error, Result, for_each};

/// Fewer numbers than this are not worth waking threads for.
const WORTH_THREADS: usize = 20_000;

/// Draws in the order (chain, draw, coordinate). Estimators read them a column at a time.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Draws {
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
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(Error::invalid("draws", format!("must be finite, but holds {value}")));
        }
        Ok(Self::from_run(values, chains, dim, None))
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
            _ => (0..dim).map(|index| format!("x[{index}]")).collect(),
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

    /// Applies `statistic` to each column, in parallel.
    pub(super) fn map_columns<T: Send>(&self, statistic: impl Fn(Vec<f64>) -> T + Sync) -> Vec<T> {
        let compute = |coordinate| statistic(self.column(coordinate));
        let mut slots: Vec<Option<T>> = (0..self.dim()).map(|_| None).collect();
        if self.values.len() >= WORTH_THREADS {
            // If threads cannot be started, the slots stay empty and are filled below.
            let _ = for_each(slots.iter_mut().enumerate(), |(coordinate, slot)| {
                *slot = Some(compute(coordinate));
                Ok(())
            });
        }
        slots
            .into_iter()
            .enumerate()
            .map(|(at, slot)| slot.unwrap_or_else(|| compute(at)))
            .collect()
    }
}

impl fmt::Debug for Draws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Draws({} x {} x {})", self.chains, self.chain_len(), self.dim())
    }
}
