//! Learns a diagonal metric during burn-in.
//!
//! A coordinate's squared scale is √(Var x / Var ∇log π), which minimises the Fisher divergence from
//! N(0, I) (Seyboldt, Carlson and Carpenter, *Preconditioning Hamiltonian Monte Carlo by minimizing
//! Fisher divergence*). For independent Gaussians two distinct draws give it exactly, so the first
//! windows can be very short.

use serde::{Deserialize, Serialize};

use crate::model::Site;
use crate::run::{Result, zeros};

const FIRST_WINDOW: usize = 6;
/// Keeps positions finite along a coordinate that the target ignores.
const MAX_VARIANCE: f64 = 1e150;
const FIRST_DEPTH: usize = 3;
const STEPS_PER_DEPTH: usize = 3;
/// The share of burn-in after which only the step size is tuned.
const METRIC_SHARE: f64 = 0.8;

/// When the metric is refreshed: each time that the steps so far have grown by half.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Windows {
    steps: usize,
    next_end: usize,
    last_end: usize,
}

impl Windows {
    pub fn new(burn_in: usize) -> Self {
        Self {
            steps: 0,
            next_end: FIRST_WINDOW,
            last_end: (METRIC_SHARE * burn_in as f64) as usize,
        }
    }

    /// The most doublings of a trajectory. Long ones are wasted until the metric has been learnt.
    pub fn max_depth(&self) -> usize {
        FIRST_DEPTH + self.steps / STEPS_PER_DEPTH
    }

    /// Returns whether the step ends a window.
    pub fn count_step(&mut self) -> bool {
        self.steps += 1;
        if self.steps != self.next_end || self.steps > self.last_end {
            return false;
        }
        let next = self.steps + FIRST_WINDOW.max(self.steps / 2);
        self.next_end = if next + next / 2 > self.last_end { self.last_end } else { next };
        true
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Metric {
    /// The diagonal of the inverse mass matrix.
    variances: Vec<f64>,
    /// The standard deviations of the momenta.
    momentum_sds: Vec<f64>,
    /// For each coordinate, the window's mean and scatter of the position and of the gradient.
    moments: Vec<[[f64; 2]; 2]>,
    count: f64,
}

impl Metric {
    pub fn new(dim: usize) -> Result<Self> {
        let mut ones = zeros("dim", &[dim])?;
        ones.fill(1.0);
        let moments = vec![Default::default(); dim];
        Ok(Self { variances: ones.clone(), momentum_sds: ones, moments, count: 0.0 })
    }

    #[inline(always)]
    pub fn variances(&self) -> &[f64] {
        &self.variances
    }

    pub fn momentum_sds(&self) -> &[f64] {
        &self.momentum_sds
    }

    /// Narrows the coordinates in which the start is steep.
    pub fn guess(&mut self, gradient: &[f64]) {
        for (at, slope) in gradient.iter().enumerate() {
            self.set(at, slope.abs().max(1.0).recip());
        }
    }

    fn set(&mut self, coordinate: usize, variance: f64) {
        self.variances[coordinate] = variance;
        self.momentum_sds[coordinate] = variance.sqrt().recip();
    }

    pub fn observe(&mut self, site: Site) {
        self.count += 1.0;
        let share = self.count.recip();
        let values = site.position().iter().zip(site.gradient());
        for (moments, (x, slope)) in self.moments.iter_mut().zip(values) {
            for ([mean, scatter], value) in moments.iter_mut().zip([x, slope]) {
                let deviation = value - *mean;
                *mean += share * deviation;
                *scatter += deviation * (value - *mean);
            }
        }
    }

    /// Ends a window. Returns the largest factor by which a scale has shrunk, or `None` if the
    /// chain did not move.
    pub fn refresh(&mut self) -> Option<f64> {
        let count = std::mem::take(&mut self.count);
        let mut largest = None;
        for at in 0..self.variances.len() {
            let [[_, position], [mean_slope, slope]] = std::mem::take(&mut self.moments[at]);
            // A gradient that is constant but for rounding says nothing about the scale.
            let is_curved = slope > 1e-10 * count * mean_slope * mean_slope;
            let variance =
                if is_curved { position.sqrt() / slope.sqrt() } else { position / count };
            if variance.is_normal() && variance < MAX_VARIANCE {
                let shrinkage = (self.variances[at] / variance).sqrt();
                largest = Some(shrinkage.max(largest.unwrap_or(0.0)));
                self.set(at, variance);
            }
        }
        largest
    }
}
