//! Hessian actions by differences of the gradient.

use super::{Eigenpairs, Truncation, add_scaled, dot};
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
    probe: States,
}

impl<'h, 'a> Hessian<'h, 'a> {
    /// `target` must find gradients, and have N(0, I) as its base.
    pub fn at(target: &'h mut Target<'a>, chains: &'h States, chain: usize) -> Self {
        Self { target, chains, chain, probe: States::new(chains.dim()) }
    }

    /// Writes H v, for one gradient. It is zero if the support leaves no room on either side.
    pub fn act(&mut self, v: &[f64], image: &mut [f64]) -> Result<()> {
        let length = if self.target.problem().has_gradient() { STEP } else { ROUGH_STEP };
        let (here, forward) = (self.chains.site(self.chain), length / dot(v, v).sqrt());
        for step in [forward, -forward] {
            self.target.check_monitor()?;
            let position = self.probe.reset_for(&[self.chain])?;
            position.copy_from_slice(here.position());
            add_scaled(position, step, v);
            self.target.evaluate(&mut self.probe)?;
            let slopes = here.gradient().iter().zip(self.probe.gradient(0));
            for ((entry, v), (before, after)) in image.iter_mut().zip(v).zip(slopes) {
                *entry = (before - after) / step - v;
            }
            if self.probe.densities()[0].is_positive() && dot(image, image).is_finite() {
                return Ok(());
            }
        }
        image.fill(0.0);
        Ok(())
    }

    pub fn eigenpairs(mut self, truncation: Truncation, stream: &mut Stream) -> Result<Eigenpairs> {
        Eigenpairs::leading(self.chains.dim(), truncation, stream, |v, image| self.act(v, image))
    }
}
