//! Derivatives of a likelihood in reference coordinates, from whatever the model offers.

use faer::{Mat, MatRef};

use super::target::{Covers, Extra, Target};
use crate::approximate::{Landscape, Shape};
use crate::run::Result;

/// The step of forward differences.
const STEP: f64 = 1e-6;

/// Each point, and then the point moved along each axis.
fn stencils(points: &[f64], dim: usize) -> Vec<f64> {
    let moved = |point: &[f64], axis: usize| -> Vec<f64> {
        (0..dim).map(|j| point[j] + if j + 1 == axis { STEP } else { 0.0 }).collect()
    };
    points
        .chunks_exact(dim)
        .flat_map(|point| (0..=dim).flat_map(move |axis| moved(point, axis)))
        .collect()
}

/// The derivative of each output (row) in each variable, from the outputs on one stencil.
fn jacobian(outputs: &[f64], dim: usize) -> Mat<f64> {
    let width = outputs.len() / (dim + 1);
    Mat::from_fn(width, dim, |i, j| (outputs[(j + 1) * width + i] - outputs[i]) / STEP)
}

impl Target<'_> {
    /// ℓ at each point of the full space, and the model's extra outputs there: ∇ℓ, the residuals,
    /// or else ℓ again. The outputs are NaN where the density is zero.
    pub fn outputs(&mut self, us: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let found = self.evaluate_with(us, self.extra())?;
        let mut outputs =
            if found.extras.is_empty() { found.log_likelihoods.clone() } else { found.extras };
        if self.extra() == Extra::Gradient {
            let first_guess = &self.base.first_guess;
            first_guess.pull_back_gradients(us, &found.xs, &mut outputs)?;
            if self.covers == Covers::Posterior {
                // −log q(Q u) = log |det ∇Q(u)| − log ρ(u).
                first_guess.add_log_det_gradients(us, &found.xs, &mut outputs)?;
                outputs.iter_mut().zip(us).for_each(|(slope, u)| *slope += u);
            }
        }
        let width = outputs.len() / found.log_likelihoods.len();
        for (outputs, value) in outputs.chunks_exact_mut(width).zip(&found.log_likelihoods) {
            if *value == f64::NEG_INFINITY {
                outputs.fill(f64::NAN);
            }
        }
        Ok((found.log_likelihoods, outputs))
    }

    /// The derivative of each of those outputs (row) at one point of the full space.
    pub fn differenced_jacobian(&mut self, u: &[f64]) -> Result<Mat<f64>> {
        Ok(jacobian(&self.outputs(&stencils(u, u.len()))?.1, u.len()))
    }
}

impl Landscape for Target<'_> {
    fn log_densities(&mut self, points: &[f64], values: &mut [f64]) -> Result<()> {
        Target::log_densities(self, points, values)
    }

    /// Differences of the gradient, or the Gauss-Newton matrix JᵀJ of the residuals.
    fn shapes(&mut self, points: &[f64]) -> Result<Vec<Option<Shape>>> {
        let dim = self.dim();
        let us = self.lift(&stencils(points, dim), false);
        let (mut outputs, is_gradient) = (self.outputs(&us)?.1, self.extra() == Extra::Gradient);
        if let Some(subspace) = self.subspace.as_ref().filter(|_| is_gradient) {
            outputs = subspace.project(&outputs);
        }
        let shape = |(outputs, point): (&[f64], &[f64])| {
            let jacobian = jacobian(outputs, dim);
            let here =
                MatRef::from_column_major_slice(&outputs[..jacobian.nrows()], jacobian.nrows(), 1);
            let (slope, curvature) = match is_gradient {
                true => (here.to_owned(), -0.5 * (&jacobian + jacobian.transpose())),
                false => (-(jacobian.transpose() * here), jacobian.transpose() * &jacobian),
            };
            let slope = point.iter().enumerate().map(|(j, u)| slope[(j, 0)] - u).collect();
            let curvature = curvature + Mat::<f64>::identity(dim, dim);
            curvature.is_all_finite().then_some(Shape { slope, curvature })
        };
        let stride = outputs.len() / (points.len() / dim);
        Ok(outputs.chunks_exact(stride).zip(points.chunks_exact(dim)).map(shape).collect())
    }
}
