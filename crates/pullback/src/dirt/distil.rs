//! Turns a mixture into the layers of one triangular map. It costs no model evaluations.

use std::sync::Arc;

use super::builder::Builder;
use super::options::FEW_VARIABLES;
use super::regression::{Aim, Archive, Blend, Component, Order, moments, refit};
use super::target::{Covers, Target};
use super::{BuildReport, DirtOptions, LayerKind, LayerReport, Stop};
use crate::approximate::Mode;
use crate::map::{Affine, Composition, Layer, Map, PolynomialLayer, Subspace};
use crate::math::normal;
use crate::model::{Batched, Evaluator, OnError, Returns};
use crate::run::{Error, Monitor, Result, Stream};

/// A polynomial layer stands in for several components only if it is within this Hellinger
/// distance, and no more than `LOST` of the mass lies where its density is e⁴ times too low.
pub const NEAR: f64 = 0.25;
const LOST: f64 = 3e-4;
/// With more variables, cross approximation strays to where a mixture is no guide to the target.
pub const MOST_TEMPERED: usize = 16;

/// Layers that follow a mixture.
pub struct Imitation {
    layers: Vec<Layer>,
    /// The directions that they act on, unless these are the variables in the user's order.
    subspace: Option<Subspace>,
    pub report: BuildReport,
}

impl Imitation {
    pub fn beneath(&self, prior: Arc<dyn Map>) -> Result<Composition> {
        let Some(subspace) = &self.subspace else {
            return Ok(Composition::new(prior, self.layers.clone()));
        };
        Composition::within(prior, Arc::new(subspace.clone()), self.layers.clone())
    }
}

/// Imitates a mixture, which lives in `subspace` if there is one.
pub fn distil(
    fit: &Blend,
    subspace: Option<&Subspace>,
    options: &DirtOptions,
    monitor: &dyn Monitor,
    stream: &mut Stream,
) -> Result<Imitation> {
    let (mut fit, mut subspace) = (fit.clone(), subspace.cloned());
    let heaviest = fit.components.iter().max_by(|a, b| a.log_weight.total_cmp(&b.log_weight));
    if let Some(order) =
        heaviest.map(|one| one.order.clone()).filter(|_| options.rotate || subspace.is_some())
    {
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
        fit.components
            .iter_mut()
            .flat_map(|one| &mut one.order)
            .for_each(|axis| *axis = places[*axis]);
        subspace = Some(subspace.unwrap_or_else(|| Subspace::whole(order.len())).reordered(&order));
    }
    let (layers, report) = triangular_layers(&fit, options, monitor, stream)?;
    Ok(Imitation { layers, subspace, report })
}

/// If one bent Gaussian can follow the mixture, these are an affine and a polynomial layer, then any
/// trains that help. Otherwise they are tempered trains.
fn triangular_layers(
    fit: &Blend,
    options: &DirtOptions,
    monitor: &dyn Monitor,
    stream: &mut Stream,
) -> Result<(Vec<Layer>, BuildReport)> {
    let (dim, monitor) = (fit.dim, &Quiet(monitor));
    // A map is better too wide than too narrow, and the tails of a fit are its least sure part.
    let density = fit.proposal(&[((2.0 * fit.error).min(0.1), 1.2)], 0.0, 0.0);
    let model = Batched(|us: &[f64], values: &mut [f64]| {
        values.copy_from_slice(&density.log_densities(us)?);
        Ok(())
    });
    let tolerance = options.tolerance_in(dim) * if dim <= FEW_VARIABLES { 0.5 } else { 1.0 };
    let single = match options.betas.is_none() && options.regression && !fit.components.is_empty() {
        true => Some(bent_gaussian(&density, tolerance, monitor, stream)?),
        false => None,
    };
    let single = single.filter(|single| single.layers.len() <= options.max_layers);
    let builder = |stream: &mut Stream| -> Result<Builder> {
        let evaluator = Evaluator::new(&model, Returns::LogDensity, OnError::Raise);
        let target =
            Target::new(evaluator, Covers::Posterior, Arc::new(Affine::standard(dim)?), monitor);
        let mut builder = Builder::new(target, options, rand::SeedableRng::from_rng(stream))?;
        (builder.tolerance, builder.is_frugal) = (tolerance, dim > FEW_VARIABLES);
        Ok(builder)
    };
    let finish = |mut builder: Builder| -> Result<_> {
        let stop = builder.add_trains()?;
        let (map, report) = builder.finish(stop, 0)?;
        Ok((map.layers, report))
    };
    let serves = |single: &Single| match fit.components.len() {
        1 => single.distance < NEAR || dim > MOST_TEMPERED,
        _ => single.distance < NEAR && single.lost < LOST,
    };
    if !single.as_ref().is_some_and(serves) {
        let mut tempered = builder(stream)?;
        tempered.modes = outline(&density, stream)?;
        tempered.hopeless = single.as_ref().map_or(1.0, |single| single.distance.max(NEAR));
        let built = finish(tempered)?;
        if single.is_none() || built.1.stop != Stop::NoProgress || built.1.finished {
            return Ok(built);
        }
    }
    let mut bent = builder(stream)?;
    if let Some(Single { layers, reports, .. }) = single {
        let first_guess = Arc::new(Affine::standard(dim)?);
        bent.settle(Composition::new(first_guess, layers), reports)?;
    }
    finish(bent)
}

/// One bent Gaussian, its distance from the mixture, and the mass that it all but misses.
struct Single {
    layers: Vec<Layer>,
    reports: Vec<LayerReport>,
    distance: f64,
    lost: f64,
}

/// The Gaussian with each component's moments, heaviest first.
fn outline(density: &Blend, stream: &mut Stream) -> Result<Vec<Mode>> {
    let (mut modes, count) = (Vec::new(), 1000 + 20 * density.dim);
    for component in &density.components {
        let alone = Blend::new(density.dim, vec![component.clone()]).proposal(&[], 0.0, 0.0);
        let weights = vec![component.log_weight.exp() / count as f64; count];
        modes.extend(moments(&alone.draw(count, stream)?, &weights, None));
    }
    modes.sort_by(|a, b| b.log_mass.total_cmp(&a.log_mass));
    Ok(modes)
}

/// An affine layer in the user's order, and a polynomial one if that is not enough.
fn bent_gaussian(
    density: &Blend,
    tolerance: f64,
    monitor: &dyn Monitor,
    stream: &mut Stream,
) -> Result<Single> {
    let (dim, mut archive) = (density.dim, Archive::default());
    let count = (1000 + 100 * dim).min(20_000);
    let mut add_draws = |archive: &mut Archive, like: &Blend, count: usize| {
        let source = like.proposal(&[(0.3, 1.2)], 0.0, 0.3);
        let us = source.draw(count, stream)?;
        let mut values = density.log_densities(&us)?;
        for (value, u) in values.iter_mut().zip(us.chunks_exact(dim)) {
            *value -= normal::log_density(u);
        }
        archive.add(source, &us, &values)
    };
    add_draws(&mut archive, density, 2 * count)?;
    let shares = archive.shares(&archive.log_targets(1.0));
    let gaussian = moments(&archive.us, &shares.values, None)
        .ok_or_else(|| Error::Failed("the fitted map has no finite covariance".into()))?;
    let start = match &density.components[..] {
        [only] if only.order.is_sorted() => only.clone(),
        _ => Component::gaussian(&gaussian, Order::Given)?,
    };
    let mut single = Blend::new(dim, vec![start]);
    let judge = |archive: &Archive, single: &Blend| -> Result<(f64, f64)> {
        let wanted = archive.shares(&archive.log_targets(1.0));
        let given = archive.shares(&single.log_densities(&archive.us)?);
        let lost = wanted.values.iter().zip(&given.values).filter(|(p, q)| **p > 55.0 * **q);
        Ok((wanted.hellinger(&given), lost.map(|pair| pair.0).sum()))
    };
    let report = |kind, hellinger| LayerReport {
        kind,
        beta: 1.0,
        ranks: Vec::new(),
        evaluations: 0,
        hellinger,
    };
    let (mut distance, mut lost) = judge(&archive, &single)?;
    let mut layers = vec![Layer::Affine(single.components[0].affine.clone())];
    let mut straight = single.clone();
    straight.components[0].bend = PolynomialLayer::identity(dim);
    let (affine_distance, affine_lost) = judge(&archive, &straight)?;
    let mut reports = vec![report(LayerKind::Affine, affine_distance)];
    if affine_distance > tolerance || affine_lost > LOST {
        for round in 0..6 {
            if round > 0 {
                // Its own draws show where it has put mass that should not be there.
                add_draws(&mut archive, &single, count / 2)?;
            }
            refit(&mut single, &archive, Aim::Density, 4, monitor)?;
            let before = distance;
            (distance, lost) = judge(&archive, &single)?;
            if round > 0 && (distance > 0.9 * before || distance > NEAR) {
                break;
            }
        }
        layers.push(Layer::Polynomial(single.components.remove(0).bend));
        reports.push(report(LayerKind::Polynomial, distance));
    }
    Ok(Single { layers, reports, distance, lost })
}

/// Hears a cancellation, but passes on no progress: these evaluations are not the model's.
struct Quiet<'a>(&'a dyn Monitor);

impl Monitor for Quiet<'_> {
    fn check(&self) -> Result<()> {
        self.0.check()
    }
}
