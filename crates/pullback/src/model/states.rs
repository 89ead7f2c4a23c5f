//! Points of a problem together with their densities.

use serde::{Deserialize, Serialize};

use crate::run::{Result, zeros};

/// The densities at one point.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Densities {
    /// The log density of the target with respect to the base measure; finite or −∞.
    pub log_likelihood: f64,
    /// The log density of the base measure, in the coordinates that chains move in.
    pub log_base: f64,
    /// −log π(x), in the user's coordinates.
    pub potential: f64,
}

impl Densities {
    /// The log density of the target in the coordinates that chains move in.
    #[inline]
    pub fn log_target(&self) -> f64 {
        self.log_likelihood + self.log_base
    }

    /// Whether the target's density is positive.
    #[inline]
    pub fn is_positive(&self) -> bool {
        self.log_target() > f64::NEG_INFINITY
    }
}

/// A block of evaluated points: the present states of some chains, or their candidates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct States {
    pub(super) dim: usize,
    pub(super) positions: Vec<f64>,
    /// T(position) on a pullback. Otherwise it is empty, since the points are the positions.
    pub(super) images: Vec<f64>,
    pub(super) densities: Vec<Densities>,
}

impl States {
    /// An empty block for points with `dim` coordinates.
    pub fn new(dim: usize) -> Self {
        Self { dim, positions: Vec::new(), images: Vec::new(), densities: Vec::new() }
    }

    /// The number of coordinates.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The number of evaluated states.
    #[inline]
    pub fn len(&self) -> usize {
        self.densities.len()
    }

    /// Whether no state has been evaluated.
    pub fn is_empty(&self) -> bool {
        self.densities.is_empty()
    }

    /// Forgets the states and returns room for `count` positions, to be filled and then evaluated
    /// by a [`Target`](super::Target). It allocates only to grow.
    #[inline]
    pub fn reset(&mut self, count: usize) -> Result<&mut [f64]> {
        self.densities.clear();
        resize(&mut self.positions, count, self.dim)?;
        Ok(&mut self.positions)
    }

    /// A state in the coordinates that chains move in: the reference's, on a pullback.
    #[inline]
    pub fn position(&self, index: usize) -> &[f64] {
        &self.positions[index * self.dim..][..self.dim]
    }

    /// All states in the user's coordinates, exactly as the model was given them.
    #[inline]
    pub fn points(&self) -> &[f64] {
        if self.images.is_empty() { &self.positions } else { &self.images }
    }

    /// One state in the user's coordinates.
    #[inline]
    pub fn point(&self, index: usize) -> &[f64] {
        &self.points()[index * self.dim..][..self.dim]
    }

    /// The densities of each state.
    #[inline]
    pub fn densities(&self) -> &[Densities] {
        &self.densities
    }

    /// Replaces state `index` by state `from` of `source`, a block of the same problem.
    #[inline]
    pub fn replace(&mut self, index: usize, source: &States, from: usize) {
        let range = index * self.dim..(index + 1) * self.dim;
        self.positions[range.clone()].copy_from_slice(source.position(from));
        if !self.images.is_empty() {
            self.images[range].copy_from_slice(source.point(from));
        }
        self.densities[index] = source.densities[from];
    }
}

/// Makes `buffer` hold `count` points, whose values are arbitrary.
#[inline]
pub(super) fn resize(buffer: &mut Vec<f64>, count: usize, dim: usize) -> Result<()> {
    match count.checked_mul(dim) {
        Some(len) if len <= buffer.capacity() => buffer.resize(len, 0.0),
        _ => *buffer = zeros("dim", &[count, dim])?,
    }
    Ok(())
}
