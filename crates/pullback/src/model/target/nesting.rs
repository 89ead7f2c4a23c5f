//! The targets of nested kernels: a few coordinates given the rest, and tempered targets.

use std::mem;

use super::Target;
use crate::model::States;
use crate::model::states::resize;
use crate::run::Result;

/// The coordinates that a nested kernel moves, and where each chain holds the others.
#[derive(Default)]
pub(super) struct Focus {
    coordinates: Vec<usize>,
    outer_dim: usize,
    anchors: Vec<f64>,
}

impl Target<'_> {
    /// Lets `work` move some `coordinates` of `chains`, as if the rest did not exist.
    ///
    /// `view` is a buffer, which is worth keeping between calls.
    pub fn within<T>(
        &mut self,
        coordinates: &[usize],
        chains: &mut States,
        view: &mut States,
        work: impl FnOnce(&mut States, &mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.depth == self.focuses.len() {
            self.focuses.push(Focus::default());
        }
        let focus = &mut self.focuses[self.depth];
        coordinates.clone_into(&mut focus.coordinates);
        focus.anchors.clone_from(&chains.positions);
        focus.outer_dim = chains.dim;

        (view.dim, view.count) = (coordinates.len(), chains.count);
        gather(coordinates, &chains.positions, chains.dim, &mut view.positions);
        let surroundings = view.surroundings.get_or_insert_default();
        coordinates.clone_into(&mut surroundings.coordinates);
        mem::swap(&mut surroundings.states, chains);
        copy_inwards(view);

        self.depth += 1;
        let outcome = work(view, self);
        self.depth -= 1;
        if let Some(surroundings) = &mut view.surroundings {
            mem::swap(&mut surroundings.states, chains);
        }
        outcome
    }

    /// Lets `work` see the likelihood raised to a power: `betas[i mod betas.len()]` for chain i.
    pub(crate) fn tempered<T>(&mut self, betas: &[f64], work: impl FnOnce(&mut Self) -> T) -> T {
        betas.clone_into(&mut self.betas);
        let outcome = work(self);
        self.betas.clear();
        outcome
    }

    /// Whether the target, or a chain's state, may change between two steps of the present kernel.
    /// Nothing evaluated ahead can then be used.
    #[inline]
    pub fn is_nested(&self) -> bool {
        self.depth > 0 || !self.betas.is_empty()
    }

    /// Gives positions the coordinates of other blocks, without evaluating them.
    #[inline]
    pub(crate) fn surround(&self, states: &mut States) -> Result<()> {
        self.focuses[..self.depth].iter().rev().try_fold(states, embed).map(drop)
    }

    #[inline(never)]
    pub(super) fn evaluate_nested(&mut self, states: &mut States, depth: usize) -> Result<()> {
        if depth > 0 {
            let outer = embed(states, &self.focuses[depth - 1])?;
            self.evaluate_nested(outer, depth - 1)?;
            copy_inwards(states);
            return Ok(());
        }
        self.find_images(states)?;
        self.complete(states)?;
        if self.betas.is_empty() {
            return Ok(());
        }
        states.untempered.clear();
        for index in 0..states.count {
            states.untempered.push(states.densities[index].log_likelihood);
            if self.uses_gradient {
                for part in [&self.model_gradients, &self.base_gradients] {
                    states.untempered.extend_from_slice(&part[index * states.dim..][..states.dim]);
                }
            }
            states.temper(index, self.betas[states.owner(index, usize::MAX) % self.betas.len()]);
        }
        Ok(())
    }
}

/// Completes each position with its chain's other coordinates, and returns the larger states.
fn embed<'s>(states: &'s mut States, focus: &Focus) -> Result<&'s mut States> {
    let (dim, chains) = (focus.outer_dim, focus.anchors.len() / focus.outer_dim);
    let mut surroundings = states.surroundings.take().unwrap_or_default();
    surroundings.coordinates.clone_from(&focus.coordinates);
    let outer = &mut surroundings.states;
    (outer.dim, outer.count) = (dim, states.count);
    outer.owners.clone_from(&states.owners);
    resize(&mut outer.positions, states.count, dim)?;
    for (index, position) in outer.positions.chunks_exact_mut(dim).enumerate() {
        position.copy_from_slice(&focus.anchors[states.owner(index, chains) * dim..][..dim]);
        for (&coordinate, &value) in focus.coordinates.iter().zip(states.position(index)) {
            position[coordinate] = value;
        }
    }
    Ok(&mut states.surroundings.insert(surroundings).states)
}

/// Takes the densities and gradients from the larger states.
fn copy_inwards(states: &mut States) {
    if let Some(surroundings) = &states.surroundings {
        let outer = &surroundings.states;
        states.densities.clone_from(&outer.densities);
        gather(&surroundings.coordinates, &outer.gradients, outer.dim, &mut states.gradients);
    }
}

fn gather(coordinates: &[usize], rows: &[f64], width: usize, gathered: &mut Vec<f64>) {
    gathered.clear();
    for row in rows.chunks_exact(width) {
        gathered.extend(coordinates.iter().map(|&coordinate| row[coordinate]));
    }
}
