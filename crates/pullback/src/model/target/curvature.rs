//! The model's own second derivatives, carried into the coordinates that chains move in.
//!
//! With x = T(r) they become ∇Tᵀ H ∇T. As in a Gauss–Newton Hessian, the curvature of T is left out.

use super::Target;
use super::gradient::BATCH_VALUES;
use crate::map::Map;
use crate::math::sums::dot;
use crate::model::{Model, States};
use crate::run::{Error, Result, zeros};

impl<'a> Target<'a> {
    /// The model, if it is all of the log-likelihood because the map is the prior.
    pub(crate) fn likelihood_alone(&self) -> Option<&'a dyn Model> {
        self.cancelled_prior().ok().map(|_| self.problem.model)
    }

    /// Writes H v for the negative log-likelihood of one chain, by the model's Hessian action. `step`
    /// is the length of a difference of the prior's map.
    pub(crate) fn apply_model_hessian(
        &mut self,
        chains: &States,
        chain: usize,
        step: f64,
        v: &[f64],
        image: &mut [f64],
    ) -> Result<()> {
        let (prior, site, x) = (self.cancelled_prior()?, chains.site(chain), chains.point(chain));
        let step = if prior.is_affine() { 1.0 } else { step } / dot(v, v).sqrt();
        let mut direction = site.whole_position().to_vec();
        v.iter().enumerate().for_each(|(at, v)| direction[site.whole_coordinate(at)] += step * v);
        prior.forward(&mut direction, None)?;
        direction.iter_mut().zip(x).for_each(|(moved, x)| *moved = (*moved - x) / step);

        let mut action = vec![0.0; x.len()];
        self.evaluator.hessian_action(x, &direction, &mut action)?;
        prior.pull_back_gradients(site.whole_position(), x, &mut action)?;
        let beta = self.beta(chain);
        for (at, entry) in image.iter_mut().enumerate() {
            *entry = -beta * action[site.whole_coordinate(at)];
        }
        Ok(())
    }

    /// For each coordinate in turn, the slopes of one chain's residuals, by forward differences in
    /// batches. They are zero where that leaves the support.
    pub(crate) fn residual_slopes(
        &mut self,
        chains: &States,
        chain: usize,
        step: f64,
    ) -> Result<Vec<f64>> {
        let (prior, site) = (self.cancelled_prior()?, chains.site(chain));
        let (dim, width) = (self.problem.dim, self.problem.model.residual_count());
        // The last row is for the state itself.
        let mut slopes = zeros("data", &[chains.dim() + 1, width])?;
        let mut values = vec![0.0; chains.dim() + 1];
        let size = BATCH_VALUES.div_ceil(dim);
        let batches = slopes.chunks_mut(size * width).zip(values.chunks_mut(size));
        for (first, (residuals, values)) in (0..).step_by(size).zip(batches) {
            self.check_monitor()?;
            let mut probes = site.whole_position().repeat(values.len());
            for (at, probe) in (first..chains.dim()).zip(probes.chunks_exact_mut(dim)) {
                probe[site.whole_coordinate(at)] += step;
            }
            prior.forward(&mut probes, None)?;
            self.evaluator.log_densities_and_residuals(&probes, values, residuals)?;
        }
        let (here, scale) =
            (slopes.split_off(chains.dim() * width), self.beta(chain).sqrt() / step);
        for (row, value) in slopes.chunks_exact_mut(width).zip(&values) {
            let is_inside = (value + values[chains.dim()]).is_finite();
            for (slope, here) in row.iter_mut().zip(&here) {
                *slope = if is_inside { (*slope - here) * scale } else { 0.0 };
            }
        }
        Ok(slopes)
    }

    fn cancelled_prior(&self) -> Result<&'a dyn Map> {
        (self.problem.prior.filter(|_| self.prior.is_none()))
            .ok_or_else(|| Error::invalid("problem", "is not pulled back through its prior"))
    }

    fn beta(&self, chain: usize) -> f64 {
        if self.betas.is_empty() { 1.0 } else { self.betas[chain % self.betas.len()] }
    }
}
