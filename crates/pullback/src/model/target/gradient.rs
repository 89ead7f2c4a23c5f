//! The gradient of the log target, in the coordinates that chains move in.

use super::Target;
use crate::map::{Chain, Direction};
use crate::math::sums::sum_over;
use crate::model::States;
use crate::model::states::resize;
use crate::run::Result;

/// The step of a forward difference, relative to the coordinate's size.
const STEP: f64 = 1e-6;
/// Coordinates nearer to zero than this take the step of this size.
const SMALLEST_SIZE: f64 = 1e-2;
/// The most numbers in one batch of differences: 8 MB.
pub(super) const BATCH_VALUES: usize = 1 << 20;

impl Target<'_> {
    /// Like [`evaluate`](Self::evaluate), but leaves out a gradient that would take differences.
    /// Returns whether nothing was left out.
    pub(crate) fn evaluate_cheaply(&mut self, states: &mut States) -> Result<bool> {
        let wanted = std::mem::replace(&mut self.uses_gradient, self.asks_gradient);
        let outcome = self.evaluate(states);
        self.uses_gradient = wanted;
        outcome.map(|()| wanted == self.asks_gradient)
    }

    /// Completes states whose densities have just been found. The gradient of the log base measure
    /// is left in `base_gradients` and that of the log-likelihood in `model_gradients`, unless the
    /// base is Lebesgue measure and there is no tempering.
    #[inline]
    pub(super) fn find_gradients(&mut self, states: &mut States) -> Result<()> {
        let is_plain = self.problem.map.is_none() && self.prior.is_none() && self.betas.is_empty();
        if !self.asks_gradient {
            self.difference(states)?;
        } else if !is_plain {
            self.apply_chain_rule(states)?;
        }
        if is_plain {
            std::mem::swap(&mut states.gradients, &mut self.model_gradients);
        } else {
            resize(&mut states.gradients, states.count, states.dim)?;
            let parts = self.model_gradients.iter().zip(&self.base_gradients);
            states.gradients.iter_mut().zip(parts).for_each(|(sum, (a, b))| *sum = a + b);
        }
        // Zero times a number is zero, unless that is infinite or NaN.
        let finite = sum_over([&states.gradients], |[slope]| 0.0 * slope) == 0.0;
        if !(finite && states.densities.iter().all(|densities| densities.is_positive())) {
            self.clear_unusable(states);
        }
        Ok(())
    }

    /// With x = T(r), the log target is log π(T(r)) + log |det ∇T(r)|.
    fn apply_chain_rule(&mut self, states: &States) -> Result<()> {
        resize(&mut self.base_gradients, states.count, states.dim)?;
        let (likelihood, base) = (&mut self.model_gradients, &mut self.base_gradients);
        let (references, points) = (&states.positions, states.points());
        let Some(map) = self.problem.map else {
            base.fill(0.0);
            return self
                .prior
                .map_or(Ok(()), |prior| prior.add_log_density_gradients(points, base));
        };
        if let Some(prior) = self.prior {
            prior.add_log_density_gradients(points, likelihood)?;
        }
        base.iter_mut().zip(references).for_each(|(slope, r)| *slope = -r);
        // With ρ as the base measure, the likelihood is the target over the map's density.
        let adds_potential = self.problem.prior.is_none() || self.prior.is_some();
        let chain = Chain::new(Direction::Forward, references);
        map.chain_gradients(Chain { images: Some(points), adds_potential, ..chain }, likelihood)
    }

    /// Forward differences, at d more evaluations for each state of positive density. Kernels stay
    /// exact with them, as with any function of the position.
    fn difference(&mut self, states: &States) -> Result<()> {
        let dim = states.dim;
        for gradients in [&mut self.model_gradients, &mut self.base_gradients] {
            resize(gradients, states.count, dim)?;
        }
        let step = |at: usize| STEP * states.positions[at].abs().max(SMALLEST_SIZE);
        let entries: Vec<usize> =
            (0..states.count * dim).filter(|at| states.densities[at / dim].is_positive()).collect();
        let mut probes = States::new(dim);
        for entries in entries.chunks(BATCH_VALUES.div_ceil(dim)) {
            for (probe, &at) in probes.reset(entries.len())?.chunks_exact_mut(dim).zip(entries) {
                probe.copy_from_slice(states.position(at / dim));
                probe[at % dim] += step(at);
            }
            self.find_images(&mut probes)?;
            self.find_densities(&mut probes)?;
            for (there, &at) in probes.densities.iter().zip(entries) {
                let here = &states.densities[at / dim];
                let slope = |rise: f64| if there.is_positive() { rise / step(at) } else { 0.0 };
                self.model_gradients[at] = slope(there.log_likelihood - here.log_likelihood);
                self.base_gradients[at] = slope(there.log_base - here.log_base);
            }
        }
        Ok(())
    }

    /// Zeroes the gradient where the density is zero, and where it is not finite, which is counted.
    #[cold]
    fn clear_unusable(&mut self, states: &mut States) {
        for index in 0..states.count {
            let is_positive = states.densities[index].is_positive();
            if is_positive && states.gradient(index).iter().all(|slope| slope.is_finite()) {
                continue;
            }
            self.unusable_gradients += u64::from(is_positive);
            let row = index * states.dim..(index + 1) * states.dim;
            for all in [&mut states.gradients, &mut self.model_gradients, &mut self.base_gradients]
            {
                all.get_mut(row.clone()).unwrap_or_default().fill(0.0);
            }
        }
    }
}
