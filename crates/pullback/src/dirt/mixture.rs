//! Gaussian mixtures about the known modes.

use faer::linalg::solvers::Solve;
use faer::{Col, ColRef, Mat};

use crate::approximate::Mode;
use crate::map::{Affine, Map};
use crate::math::normal;
use crate::math::sums::log_add;
use crate::run::{Result, Stream, fill_normal};

/// Σ wₖ N(mₖ, Σₖ). The weights need not sum to 1.
#[derive(Debug, Default)]
pub struct Mixture(pub Vec<(f64, Affine)>);

impl Mixture {
    /// The log of its density over that of N(0, I), at each point.
    pub fn log_ratios(&self, points: &[f64], dim: usize) -> Result<Vec<f64>> {
        let mut sums = vec![f64::NEG_INFINITY; points.len() / dim];
        let mut log_densities = sums.clone();
        for (weight, gaussian) in &self.0 {
            gaussian.inverse(&mut points.to_vec(), Some(&mut log_densities))?;
            for ((sum, log_density), point) in
                sums.iter_mut().zip(&log_densities).zip(points.chunks_exact(dim))
            {
                *sum = log_add(*sum, weight.ln() + log_density - normal::log_density(point));
            }
        }
        Ok(sums)
    }

    /// As many draws from each component as its weight says.
    pub fn draw(&self, stream: &mut Stream) -> Result<Vec<f64>> {
        let mut all = Vec::new();
        for (count, gaussian) in &self.0 {
            let mut points = vec![0.0; *count as usize * gaussian.dim()];
            fill_normal(stream, &mut points);
            gaussian.forward(&mut points, None)?;
            all.append(&mut points);
        }
        Ok(all)
    }
}

/// A mode's Laplace fit N(m, H⁻¹) at one temperature: the Gaussian ∝ ρ^(1−β) N(m, H⁻¹)^β.
pub struct TemperedMode {
    centre: Vec<f64>,
    precision: Mat<f64>,
    /// The integral of ρ^(1−β) π^β, were π that fit.
    pub log_mass: f64,
}

impl TemperedMode {
    pub fn new(mode: &Mode, beta: f64) -> Result<Self> {
        let dim = mode.centre.len();
        let precision = Mat::from_fn(dim, dim, |i, j| {
            beta * mode.precision[i * dim + j] + if i == j { 1.0 - beta } else { 0.0 }
        });
        let peak = ColRef::from_slice(&mode.centre);
        let pull: Col<f64> = precision.partial_piv_lu().solve(peak);
        let centre = (0..dim).map(|i| peak[i] - (1.0 - beta) * pull[i]).collect();
        let mut tempered = Self { centre, precision, log_mass: 0.0 };
        // The exponent is quadratic, and at its top it has fallen by β (1 − β) mᵀ H P⁻¹ m / 2.
        let fall =
            0.5 * (1.0 - beta) * peak.iter().zip(&tempered.centre).map(|(m, c)| m * c).sum::<f64>();
        let log_top =
            beta * mode.log_density - (1.0 - beta) * dim as f64 * normal::LOG_SQRT_2PI - fall;
        tempered.log_mass =
            log_top + dim as f64 * normal::LOG_SQRT_2PI + tempered.gaussian(1.0)?.log_det();
        Ok(tempered)
    }

    /// The Gaussian, with its deviations multiplied by `widening`.
    pub fn gaussian(&self, widening: f64) -> Result<Affine> {
        let entries = self.precision.col_iter().flat_map(|column| column.iter());
        Affine::from_precision(
            &self.centre,
            &entries.map(|entry| entry / widening.powi(2)).collect::<Vec<_>>(),
        )
    }
}
