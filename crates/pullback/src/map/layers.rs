//! Layers, each a map from N(0, I) to a density on the same space, and their composition.

use super::tails::Depths;
use super::{Affine, Direction, Map, PolynomialLayer, Record, Subset, TrainLayer};
use crate::math::normal;
use crate::run::{Error, Result};
use crate::tensor::LogProduct;

/// Points that pass through the layers together: a core's tables are read once for all of them.
const BLOCK: usize = 256;
/// Coordinates are held to this size, so that their squares stay finite.
const HUGE: f64 = 1e100;

#[derive(Debug, Clone)]
pub enum Layer {
    Affine(Affine),
    Polynomial(PolynomialLayer),
    Train(TrainLayer),
}

impl Layer {
    pub fn record(&self) -> Result<Record> {
        match self {
            Self::Affine(affine) => affine.record(),
            Self::Polynomial(bend) => Ok(bend.record()),
            Self::Train(train) => train.record(),
        }
    }

    pub fn from_record(record: Record, dim: usize) -> Result<Self> {
        let misfit = record.fault(format!("is not a layer of {dim} variables"));
        let layer = match record.kind.as_str() {
            "affine" => Self::Affine(Affine::from_record(record)?),
            "polynomial" => Self::Polynomial(PolynomialLayer::from_record(record)?),
            "train" => Self::Train(TrainLayer::from_record(record)?),
            _ => return Err(misfit),
        };
        let found = match &layer {
            Self::Affine(affine) => affine.dim(),
            Self::Polynomial(bend) => bend.dim(),
            Self::Train(train) => train.dim(),
        };
        if found == dim { Ok(layer) } else { Err(misfit) }
    }

    pub fn marginal(&self, subset: Subset, k: usize) -> Result<Self> {
        Ok(match (self, subset) {
            (Self::Affine(affine), Subset::First) => Self::Affine(affine.leading(k)?),
            (Self::Affine(affine), Subset::Last) => Self::Affine(affine.trailing(k)?),
            (Self::Polynomial(bend), Subset::First) => {
                Self::Polynomial(PolynomialLayer(bend.0[..k].to_vec()))
            }
            (Self::Polynomial(_), Subset::Last) => {
                return Err(Error::invalid("subset", "cannot be \"last\" for a polynomial layer"));
            }
            (Self::Train(train), _) => Self::Train(train.marginal(subset, k)?),
        })
    }
}

/// Sends points through T = S₁ ∘ ⋯ ∘ Sₗ or its inverse, and adds log p(u)/ρ(u) to `log_ratios`,
/// where u = T(r). That ratio is the product of each layer's own, at the layer's output.
pub fn through_layers(
    layers: &[Layer],
    direction: Direction,
    points: &mut [f64],
    log_ratios: &mut [f64],
) -> Result<()> {
    if log_ratios.is_empty() {
        return Ok(());
    }
    let dim = points.len() / log_ratios.len();
    for (points, log_ratios) in points.chunks_mut(BLOCK * dim).zip(log_ratios.chunks_mut(BLOCK)) {
        let mut one = [LogProduct::ONE];
        let mut many;
        // A chain passes one point a step, and must not pay for a block's buffer.
        let ratios: &mut [LogProduct] = if log_ratios.len() == 1 {
            &mut one
        } else {
            many = [LogProduct::ONE; BLOCK];
            &mut many[..log_ratios.len()]
        };
        let mut tails: Option<Depths> = None;
        points.iter_mut().for_each(|value| *value = value.clamp(-HUGE, HUGE));
        for step in 0..layers.len() {
            match &layers
                [if direction == Direction::Forward { layers.len() - 1 - step } else { step }]
            {
                Layer::Train(train) => {
                    let depths = tails.get_or_insert_with(|| Depths::enter(points));
                    train.transport(direction, points, ratios);
                    depths.settle(points);
                }
                Layer::Affine(affine) => {
                    tails.take().into_iter().for_each(|depths| depths.leave(points));
                    through_plain(direction, points, log_ratios, |points, sums| {
                        sums.iter_mut().for_each(|sum| *sum -= affine.log_det());
                        direction.through(affine, points, None)
                    })?;
                }
                Layer::Polynomial(bend) => {
                    tails.take().into_iter().for_each(|depths| depths.leave(points));
                    through_plain(direction, points, log_ratios, |points, sums| {
                        bend.transport(direction, points, sums);
                        Ok(())
                    })?;
                }
            }
        }
        tails.into_iter().for_each(|depths| depths.leave(points));
        log_ratios.iter_mut().zip(ratios).for_each(|(sum, ratio)| *sum += ratio.ln());
    }
    Ok(())
}

/// The ratio is ρ(r) det(∂r/∂u) / ρ(u). `transport` moves the points and adds the log determinant.
fn through_plain(
    direction: Direction,
    points: &mut [f64],
    log_ratios: &mut [f64],
    transport: impl FnOnce(&mut [f64], &mut [f64]) -> Result<()>,
) -> Result<()> {
    let dim = points.len() / log_ratios.len();
    let add_reference = |points: &[f64], log_ratios: &mut [f64], sign: f64| {
        for (sum, point) in log_ratios.iter_mut().zip(points.chunks_exact(dim)) {
            *sum += sign * normal::log_density(point);
        }
    };
    let sign = if direction == Direction::Forward { 1.0 } else { -1.0 };
    add_reference(points, log_ratios, sign);
    transport(points, log_ratios)?;
    add_reference(points, log_ratios, -sign);
    Ok(())
}
