//! Adaptive Metropolis.

use std::sync::Arc;

use super::{Features, Feedback, Proposal, check_size};
use crate::distribution::Gaussian;
use crate::math::panels::{self, factor_len, matrix_len};
use crate::math::sums::sum_over;
use crate::mcmc::tuning;
use crate::model::{Problem, Site};
use crate::run::{Error, Result, Stream, check, check_room, fill_normal, with_scratch};

/// A chain's three matrices then take 200 MB, and it would need 10⁸ steps to learn them.
const MAX_DIM: usize = 4096;
/// Each window of burn-in is longer than the last by this factor.
const WINDOW_GROWTH: f64 = 1.2;

/// The random walk x′ ~ N(x, s² C), where C is learnt from the chain's history (Haario, Saksman and
/// Tamminen 2001).
///
/// By default it learns during burn-in only, in windows of growing length. Each window's covariance
/// is averaged with the proposal's, so that the way in from a distant start is forgotten, and s is
/// tuned from 2.38 / √d. Only deviations from the running mean are summed, so the target may lie
/// anywhere.
#[derive(Debug, Clone)]
pub struct AMProposal {
    initial_variance: f64,
    initial_shape: Option<Arc<Gaussian>>,
    scale: Option<f64>,
    interval: Option<usize>,
    pooled: bool,
}

// The tuning numbers begin with those of s, which these follow. Then come the parts of a `History`.
/// The steps left until C is refreshed.
const COUNTDOWN: usize = tuning::LEN;
/// The steps between the last refresh and the next.
const WINDOW: usize = COUNTDOWN + 1;
/// The steps in the mean.
const COUNT: usize = COUNTDOWN + 2;
/// The steps spent at the last position, which are not yet in the mean and the scatter.
const PENDING: usize = COUNTDOWN + 3;
const HEAD_LEN: usize = COUNTDOWN + 4;

/// One chain's tuning numbers.
struct History<'a> {
    head: &'a mut [f64],
    factor: &'a mut [f64],
    last: &'a mut [f64],
    mean: &'a mut [f64],
    /// The sum of outer products of deviations since the last refresh.
    scatter: &'a mut [f64],
    covariance: &'a mut [f64],
}

impl<'a> History<'a> {
    #[inline]
    fn new(tuning: &'a mut [f64], dim: usize) -> Self {
        let (head, rest) = tuning.split_at_mut(HEAD_LEN);
        let (factor, rest) = rest.split_at_mut(factor_len(dim));
        let (last, rest) = rest.split_at_mut(dim);
        let (mean, rest) = rest.split_at_mut(dim);
        let (scatter, covariance) = rest.split_at_mut(matrix_len(dim));
        Self { head, factor, last, mean, scatter, covariance }
    }

    /// Welford's update for all the steps spent at the last position, which it overwrites.
    #[inline]
    fn absorb_last(&mut self) {
        let (before, weight) = (self.head[COUNT], std::mem::take(&mut self.head[PENDING]));
        if weight > 0.0 {
            let share = weight / (before + weight);
            for (deviation, mean) in self.last.iter_mut().zip(&mut *self.mean) {
                *deviation -= *mean;
                *mean += share * *deviation;
            }
            panels::add_outer(self.scatter, before * share, self.last);
            self.head[COUNT] += weight;
        }
    }

    /// Averages the window with `stretch` times the covariance, which counts as `weight` steps.
    fn refresh(&mut self, weight: f64, stretch: f64) {
        self.absorb_last();
        let share = (weight + self.head[WINDOW]).recip();
        for (entry, scatter) in self.covariance.iter_mut().zip(&mut *self.scatter) {
            *entry = share * (weight * stretch * *entry + std::mem::take(scatter));
        }
        panels::factorise(self.covariance, self.factor, self.last);
    }
}

impl Default for AMProposal {
    fn default() -> Self {
        Self::new()
    }
}

impl AMProposal {
    /// The proposal that begins with C = I and tunes everything during burn-in.
    pub fn new() -> Self {
        Self {
            initial_variance: 1.0,
            initial_shape: None,
            scale: None,
            interval: None,
            pooled: false,
        }
    }

    /// Multiplies the first C by `variance`.
    pub fn with_initial_variance(self, variance: f64) -> Result<Self> {
        Ok(Self { initial_variance: check::positive("initial_variance", variance)?, ..self })
    }

    /// Begins with the covariance of `shape`. Its mean is not used.
    pub fn with_initial_covariance(self, shape: Arc<Gaussian>) -> Self {
        Self { initial_shape: Some(shape), ..self }
    }

    /// Fixes the factor s² by which C is multiplied.
    pub fn with_scale(self, scale: f64) -> Result<Self> {
        Ok(Self { scale: Some(check::positive("scale", scale)?.sqrt()), ..self })
    }

    /// The original algorithm: C is the covariance of the whole history, refreshed every `steps`
    /// steps until the run ends. The first C counts as d steps, and s is not tuned.
    pub fn with_adapt_steps(self, steps: usize) -> Result<Self> {
        check::at_least_one("adapt_steps", steps)?;
        Ok(Self { interval: Some(steps), ..self })
    }

    /// Makes all chains learn one covariance together (Craiu, Rosenthal and Yang 2009).
    pub fn pooled(self) -> Self {
        Self { pooled: true, ..self }
    }

    #[inline]
    fn observe(&self, tuning: &mut [f64], position: &[f64]) {
        let mut history = History::new(tuning, position.len());
        if history.last != position {
            history.absorb_last();
            history.last.copy_from_slice(position);
        }
        history.head[PENDING] += 1.0;
        history.head[COUNTDOWN] -= 1.0;
        if history.head[COUNTDOWN] == 0.0 {
            self.end_window(&mut history);
        }
    }

    #[cold]
    fn end_window(&self, history: &mut History) {
        let dim = history.mean.len();
        if self.interval.is_some() {
            let earlier = history.head[COUNT] + history.head[PENDING] - history.head[WINDOW];
            history.refresh(dim as f64 + earlier, 1.0);
        } else {
            // A walk needs some d² steps to say more about a covariance than its own steps do.
            let weight = (dim * (dim + 2) + 5) as f64;
            let scale = self.scale.unwrap_or_else(|| tuning::walk_scale(dim));
            history.refresh(weight, (tuning::step(history.head) / scale).powi(2));
            // At full gain, a window that ends just before burn-in does would leave a noisy step.
            tuning::restart(history.head, scale, history.head[WINDOW].sqrt());
            history.mean.fill(0.0);
            history.head[COUNT] = 0.0;
            history.head[WINDOW] = (WINDOW_GROWTH * history.head[WINDOW]).ceil();
        }
        history.head[COUNTDOWN] = history.head[WINDOW];
    }
}

#[inline]
fn factor(tuning: &[f64], dim: usize) -> &[f64] {
    &tuning[HEAD_LEN..][..factor_len(dim)]
}

impl Proposal for AMProposal {
    #[inline]
    fn propose(
        &self,
        tuning: &[f64],
        position: &[f64],
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        fill_normal(stream, candidate);
        let factor = factor(tuning, position.len());
        panels::multiply_add(factor, tuning::step(tuning), position, candidate);
        Ok(())
    }

    fn log_density(&self, tuning: &[f64], from: &[f64], to: &[f64]) -> Result<f64> {
        let square = with_scratch(to.len(), |white| {
            white.iter_mut().zip(to.iter().zip(from)).for_each(|(gap, (y, x))| *gap = y - x);
            panels::solve(factor(tuning, to.len()), white);
            sum_over([white], |[value]| value * value)
        });
        Ok(-0.5 * square / tuning::step(tuning).powi(2))
    }

    fn log_correction(&self, _: &[f64], _: Site, _: Site) -> Result<f64> {
        Ok(0.0)
    }

    fn check(&self, _: &Problem, dim: usize) -> Result<()> {
        if dim > MAX_DIM {
            let reason =
                format!("cannot learn a covariance of {dim} variables, or any over {MAX_DIM}");
            return Err(Error::invalid("AMProposal", reason));
        }
        check_room("the covariance of AMProposal", (3 * matrix_len(dim)) as f64)?;
        check_size("covariance", self.initial_shape.as_deref(), dim)
    }

    fn has_gaussian_noise(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features {
            has_density: true,
            is_random_walk: true,
            pools_chains: self.pooled,
            keeps_adapting: self.interval.is_some(),
            ..Features::default()
        }
    }

    fn initial_tuning(&self, dim: usize) -> Vec<f64> {
        let mut tuning = tuning::begin(self.scale.unwrap_or_else(|| tuning::walk_scale(dim)));
        tuning.resize(HEAD_LEN + factor_len(dim) + 2 * (dim + matrix_len(dim)), 0.0);
        let history = History::new(&mut tuning, dim);
        history.head[COUNTDOWN..=WINDOW].fill(self.interval.unwrap_or(20 + 2 * dim) as f64);
        let shape = self.initial_shape.as_ref().map(|shape| shape.factor());
        for j in 0..dim {
            match shape.filter(|shape| !shape.is_diagonal()) {
                Some(shape) => {
                    (0..dim).for_each(|i| history.last[i] = shape.entry(i, j));
                    panels::add_outer(history.covariance, self.initial_variance, history.last);
                }
                None => {
                    let sd = shape.map_or(1.0, |shape| shape.diagonal()[j]);
                    history.covariance[panels::index(j, j)] = self.initial_variance * sd * sd;
                }
            }
        }
        panels::factorise(history.covariance, history.factor, history.last);
        tuning
    }

    fn needs_tuning(&self, _: usize) -> bool {
        true
    }

    fn adapt(&self, tuning: &mut [f64], position: &[f64], feedback: Feedback) {
        if self.scale.is_none() && self.interval.is_none() {
            tuning::adapt(tuning, feedback, tuning::walk_rate(position.len()), f64::INFINITY);
        }
        self.observe(tuning, position);
    }

    fn keep_adapting(&self, tuning: &mut [f64], position: &[f64]) {
        if self.interval.is_some() {
            self.observe(tuning, position);
        }
    }

    fn step_size(&self, tuning: &[f64]) -> Option<f64> {
        Some(tuning::step(tuning))
    }
}
