//! Points as they stand between the layers of a map, for gradients to go back through.

use super::{Chain, Direction, Layer, Map, through_layers};
use crate::run::Result;

/// The batch on the outer side of each layer, and last on the inner side of them all.
pub struct Tape<'a> {
    layers: &'a [Layer],
    dim: usize,
    len: usize,
    sides: Vec<f64>,
}

impl<'a> Tape<'a> {
    /// Sends `points`, of which there must be some, through the layers.
    pub fn record(
        layers: &'a [Layer],
        direction: Direction,
        (points, dim): (&[f64], usize),
    ) -> Result<Self> {
        let (len, count) = (points.len(), layers.len());
        let (mut sides, mut log_ratios) = (points.repeat(count + 1), vec![0.0; len / dim]);
        for step in 0..count {
            let (from, to) = match direction {
                Direction::Forward => (count - step, count - step - 1),
                Direction::Inverse => (step, step + 1),
            };
            sides.copy_within(from * len..(from + 1) * len, to * len);
            let layer = &layers[from.min(to)..][..1];
            through_layers(layer, direction, &mut sides[to * len..][..len], &mut log_ratios)?;
        }
        Ok(Self { layers, dim, len, sides })
    }

    /// The points on the outer side of `layer`.
    pub fn side(&self, layer: usize) -> &[f64] {
        &self.sides[layer * self.len..][..self.len]
    }

    /// The chain rule through all layers. Their potential is that of their density over ρ.
    pub fn pull_back(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        for step in 0..self.layers.len() {
            let at = if chain.is_forward() { step } else { self.layers.len() - 1 - step };
            let (us, rs) = (self.side(at), self.side(at + 1));
            let (chain, outputs) = (chain.between(rs, us), (us, self.dim));
            match &self.layers[at] {
                Layer::Train(train) => train.pull_back(chain, [us, rs], gradients),
                Layer::Affine(affine) => chain.over_reference(outputs, gradients, |gradients| {
                    affine.chain_gradients(chain, gradients)
                })?,
                Layer::Polynomial(bend) => {
                    chain.over_reference(outputs, gradients, |gradients| {
                        bend.pull_back(chain, us, gradients);
                        Ok(())
                    })?;
                }
            }
        }
        Ok(())
    }
}
