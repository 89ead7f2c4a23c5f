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
///
/// A kernel sees the same interface whether it moves all coordinates or a few, and whatever the
/// temperature. So any kernel can be nested in a Gibbs sweep or in parallel tempering.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct States {
    pub(super) dim: usize,
    /// The number of positions, evaluated or not.
    pub(super) count: usize,
    pub(super) positions: Vec<f64>,
    /// T(position) on a pullback. Otherwise it is empty, since the points are the positions.
    pub(super) images: Vec<f64>,
    pub(super) densities: Vec<Densities>,
    /// The gradient of the log target, if the run uses it.
    pub(super) gradients: Vec<f64>,
    /// Under tempering, the log-likelihood at β = 1, and then any gradients of it and of the base.
    pub(super) untempered: Vec<f64>,
    /// The chain that each position belongs to; empty if they go round all chains in turn.
    pub(super) owners: Vec<usize>,
    pub(super) surroundings: Option<Box<Surroundings>>,
}

/// The larger states of which some states are a few coordinates.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Surroundings {
    pub states: States,
    pub coordinates: Vec<usize>,
}

impl States {
    /// An empty block for points with `dim` coordinates.
    pub fn new(dim: usize) -> Self {
        Self { dim, ..Self::default() }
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
    ///
    /// With m chains, position i belongs to chain i mod m.
    #[inline]
    pub fn reset(&mut self, count: usize) -> Result<&mut [f64]> {
        self.densities.clear();
        self.owners.clear();
        self.count = count;
        resize(&mut self.positions, count, self.dim)?;
        Ok(&mut self.positions)
    }

    /// Like [`reset`](Self::reset), with one position for each of the given chains.
    #[inline]
    pub fn reset_for(&mut self, chains: &[usize]) -> Result<&mut [f64]> {
        self.reset(chains.len())?;
        self.owners.extend(chains.iter().copied());
        Ok(&mut self.positions)
    }

    /// A state in the coordinates that chains move in: the reference's, on a pullback.
    #[inline]
    pub fn position(&self, index: usize) -> &[f64] {
        &self.positions[index * self.dim..][..self.dim]
    }

    /// The gradient of the log target at a position; empty unless the run uses gradients.
    ///
    /// It is always finite, and zero where the density is.
    #[inline]
    pub fn gradient(&self, index: usize) -> &[f64] {
        self.gradients.get(index * self.dim..(index + 1) * self.dim).unwrap_or_default()
    }

    /// One state, for a proposal to look at.
    #[inline]
    pub fn site(&self, index: usize) -> Site<'_> {
        Site { states: self, index }
    }

    /// All states in the user's coordinates, exactly as the model was given them.
    #[inline]
    pub fn points(&self) -> &[f64] {
        let whole = self.whole();
        if whole.images.is_empty() { &whole.positions } else { &whole.images }
    }

    /// One state in the user's coordinates.
    #[inline]
    pub fn point(&self, index: usize) -> &[f64] {
        let dim = self.whole().dim;
        &self.points()[index * dim..][..dim]
    }

    /// The densities of each state.
    #[inline]
    pub fn densities(&self) -> &[Densities] {
        &self.densities
    }

    /// Replaces state `index` by state `from` of `source`, a block of the same problem.
    #[inline]
    pub fn replace(&mut self, index: usize, source: &States, from: usize) {
        let dim = self.dim;
        copy_row(&mut self.positions, index, &source.positions, from, dim);
        copy_row(&mut self.images, index, &source.images, from, dim);
        copy_row(&mut self.gradients, index, &source.gradients, from, dim);
        self.densities[index] = source.densities[from];
        if !self.untempered.is_empty() || self.surroundings.is_some() {
            self.replace_nested(index, source, from);
        }
    }

    #[inline(never)]
    fn replace_nested(&mut self, index: usize, source: &States, from: usize) {
        let width = self.untempered_width();
        copy_row(&mut self.untempered, index, &source.untempered, from, width);
        if let (Some(own), Some(other)) = (&mut self.surroundings, &source.surroundings) {
            own.states.replace(index, &other.states, from);
        }
    }

    /// All positions, evaluated or not.
    #[inline]
    pub(crate) fn positions(&self) -> &[f64] {
        &self.positions
    }

    /// The positions, to be moved in ways that keep their densities true.
    #[inline]
    pub(crate) fn positions_mut(&mut self) -> &mut [f64] {
        &mut self.positions
    }

    /// The densities and gradients, for one who evaluates the positions by other means.
    pub(crate) fn evaluation_mut(&mut self) -> (&[f64], &mut Vec<Densities>, &mut Vec<f64>) {
        (&self.positions, &mut self.densities, &mut self.gradients)
    }

    /// The log-likelihood at β = 1 of a state that was evaluated under tempering.
    pub(crate) fn untempered_log_likelihood(&self, index: usize) -> f64 {
        self.untempered[index * self.untempered_width()]
    }

    /// Moves a state that was evaluated under tempering to the inverse temperature `beta` > 0.
    pub(crate) fn temper(&mut self, index: usize, beta: f64) {
        let (dim, width) = (self.dim, self.untempered_width());
        let row = &self.untempered[index * width..][..width];
        self.densities[index].log_likelihood = beta * row[0];
        if !self.gradients.is_empty() {
            let (likelihood, base) = row[1..].split_at(dim);
            let gradient = &mut self.gradients[index * dim..][..dim];
            for ((total, likelihood), base) in gradient.iter_mut().zip(likelihood).zip(base) {
                *total = beta * likelihood + base;
            }
        }
    }

    pub(super) fn untempered_width(&self) -> usize {
        if self.gradients.is_empty() { 1 } else { 1 + 2 * self.dim }
    }

    /// Which of `chains` chains a position belongs to.
    pub(super) fn owner(&self, index: usize, chains: usize) -> usize {
        self.owners.get(index).copied().unwrap_or_else(|| index % chains)
    }

    #[inline]
    fn whole(&self) -> &States {
        let mut states = self;
        while let Some(surroundings) = &states.surroundings {
            states = &surroundings.states;
        }
        states
    }
}

/// One state, as a proposal sees it.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    states: &'a States,
    index: usize,
}

impl<'a> Site<'a> {
    /// The coordinates that the kernel moves.
    #[inline]
    pub fn position(self) -> &'a [f64] {
        self.states.position(self.index)
    }

    /// The gradient of the log target in those coordinates; empty unless the run uses gradients.
    #[inline]
    pub fn gradient(self) -> &'a [f64] {
        self.states.gradient(self.index)
    }

    /// The densities there.
    #[inline]
    pub fn densities(self) -> &'a Densities {
        &self.states.densities[self.index]
    }

    /// All coordinates, with those of other blocks.
    pub fn whole_position(self) -> &'a [f64] {
        self.states.whole().position(self.index)
    }

    /// Where coordinate `own` of the position lies in the whole position.
    pub fn whole_coordinate(self, own: usize) -> usize {
        self.states.surroundings.as_ref().map_or(own, |outer| {
            outer.states.site(self.index).whole_coordinate(outer.coordinates[own])
        })
    }
}

/// Copies a row of `width` numbers, unless `rows` is not in use.
#[inline]
fn copy_row(rows: &mut [f64], index: usize, source: &[f64], from: usize, width: usize) {
    if !rows.is_empty() {
        rows[index * width..][..width].copy_from_slice(&source[from * width..][..width]);
    }
}

/// Makes `buffer` hold `count` points, whose values are arbitrary.
#[inline]
pub(super) fn resize(buffer: &mut Vec<f64>, count: usize, dim: usize) -> Result<()> {
    match count.checked_mul(dim) {
        Some(len) if len == buffer.len() => {}
        Some(len) if len <= buffer.capacity() => buffer.resize(len, 0.0),
        _ => *buffer = zeros("dim", &[count, dim])?,
    }
    Ok(())
}
