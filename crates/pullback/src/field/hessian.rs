//! Hessian actions, from the best that the model offers.

use super::{Eigenpairs, Truncation};
use crate::math::sums::{add_scaled, dot};
use crate::model::{States, Target};
use crate::run::{Result, Stream};

/// The length of a difference step, in deviations of the prior.
const STEP: f64 = 1e-6;
/// The same for a gradient that is itself made of differences, and so has half the digits.
const ROUGH_STEP: f64 = 1e-4;

/// The Hessian of the negative log-likelihood at one chain's state, in reference coordinates.
pub(crate) struct Hessian<'h, 'a> {
    target: &'h mut Target<'a>,
    chains: &'h States,
    chain: usize,
    source: Source,
}

enum Source {
    /// The model's own action, for one evaluation.
    Model,
    /// JᵀJ, with the slopes of the residuals along each coordinate in turn. It needs no evaluation.
    Residuals(Vec<f64>),
    /// A difference of the gradient, at this probe.
    Gradient(Box<States>),
}

impl<'h, 'a> Hessian<'h, 'a> {
    /// `target` must find gradients, and have N(0, I) as its base.
    pub fn at(target: &'h mut Target<'a>, chains: &'h States, chain: usize) -> Result<Self> {
        let source = match target.likelihood_alone() {
            Some(model) if model.has_hessian_action() => Source::Model,
            Some(model) if model.residual_count() > 0 && !model.has_gradient() => {
                Source::Residuals(target.residual_slopes(chains, chain, STEP)?)
            }
            _ => Source::Gradient(Box::new(States::new(chains.dim()))),
        };
        Ok(Self { target, chains, chain, source })
    }

    /// Whether an action takes no evaluation.
    pub fn is_free(&self) -> bool {
        matches!(self.source, Source::Residuals(_))
    }

    /// Writes H v. It is zero if that is not finite, or the support leaves no room on either side.
    pub fn act(&mut self, v: &[f64], image: &mut [f64]) -> Result<()> {
        let Self { target, chains, chain, source } = self;
        target.check_monitor()?;
        match source {
            Source::Model => target.apply_model_hessian(chains, *chain, STEP, v, image)?,
            Source::Residuals(slopes) => {
                let mut rates = vec![0.0; slopes.len() / v.len()];
                let rows = slopes.chunks_exact(rates.len());
                rows.clone().zip(v).for_each(|(row, &v)| add_scaled(&mut rates, v, row));
                image.iter_mut().zip(rows).for_each(|(entry, row)| *entry = dot(row, &rates));
            }
            Source::Gradient(probe) => difference(target, chains, *chain, probe, v, image)?,
        }
        if !dot(image, image).is_finite() {
            image.fill(0.0);
        }
        Ok(())
    }

    pub fn eigenpairs(mut self, truncation: Truncation, stream: &mut Stream) -> Result<Eigenpairs> {
        Eigenpairs::leading(self.chains.dim(), truncation, stream, |v, image| self.act(v, image))
    }
}

fn difference(
    target: &mut Target,
    chains: &States,
    chain: usize,
    probe: &mut States,
    v: &[f64],
    image: &mut [f64],
) -> Result<()> {
    let length = if target.problem().has_gradient() { STEP } else { ROUGH_STEP };
    let (here, forward) = (chains.site(chain), length / dot(v, v).sqrt());
    for step in [forward, -forward] {
        let position = probe.reset_for(&[chain])?;
        position.copy_from_slice(here.position());
        add_scaled(position, step, v);
        target.evaluate(probe)?;
        let slopes = here.gradient().iter().zip(probe.gradient(0));
        for ((entry, v), (before, after)) in image.iter_mut().zip(v).zip(slopes) {
            *entry = (before - after) / step - v;
        }
        if probe.densities()[0].is_positive() && dot(image, image).is_finite() {
            return Ok(());
        }
    }
    image.fill(0.0);
    Ok(())
}
