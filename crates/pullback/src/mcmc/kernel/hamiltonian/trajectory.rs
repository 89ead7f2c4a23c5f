//! One chain's trajectory, built a leapfrog step at a time so that chains can share evaluations.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::metric::Metric;
use crate::math::sums::sum_over;
use crate::mcmc::kernel::proposer::{acceptance, accepts};
use crate::model::Site;
use crate::run::{Result, Stream, fill_normal, zeros};

/// A larger rise in energy is a divergence. A wall of just this height could be crossed in one
/// direction and not the other, so it is no number that anyone would write as a penalty.
const MAX_ENERGY_ERROR: f64 = 1013.7;
/// Keeps sums of weights finite. A chain at equilibrium has a chance of e⁻⁶⁰⁰ to pass it.
const MAX_LOG_WEIGHT: f64 = 600.0;

/// Why a trajectory ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outcome {
    /// It turned, took all its steps, or left the support.
    Finished,
    Diverged,
    /// It was doubled as often as allowed.
    Capped,
}

/// What the kernel has to copy after a leapfrog step, in this order.
#[derive(Default)]
pub(super) struct Moves {
    pub picks_newest: bool,
    pub goes_to_pick: bool,
}

/// A *phase* is a position followed by its momentum.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Trajectory {
    stream: Stream,
    dim: usize,
    /// The growing end and the other: each a phase, and then the momentum half a step further out.
    ends: [Vec<f64>; 2],
    /// The phases that later U-turn checks will need; see [`slot`].
    saved: Vec<f64>,
    /// Negative while the growing end goes back in time.
    step: f64,
    first_energy: f64,
    /// The finished doublings, and the points in the subtree that is being added.
    depth: usize,
    leaves: usize,
    tree_weight: f64,
    subtree_weight: f64,
    steps: usize,
    acceptance_sum: f64,
    pub outcome: Option<Outcome>,
    pub has_moved: bool,
}

/// Holds the point from which the present subtree grew.
const ROOT_SLOT: usize = 0;

/// Where the phase of a subtree's point number `leaf` is saved.
///
/// An even leaf begins subtrees of up to 2ᵏ points, for k trailing zeros, and an odd one ends them,
/// for k trailing ones. Either is last needed before the next leaf of its kind and k arrives.
#[inline(always)]
fn slot(leaf: usize) -> usize {
    match leaf {
        0 => 1,
        _ if leaf.is_multiple_of(2) => 2 * leaf.trailing_zeros() as usize + 1,
        _ => 2 * leaf.trailing_ones() as usize,
    }
}

impl Trajectory {
    pub fn new(dim: usize, stream: Stream) -> Result<Self> {
        Ok(Self {
            stream,
            dim,
            ends: [zeros("dim", &[3, dim])?, zeros("dim", &[3, dim])?],
            saved: zeros("dim", &[2, 2 * dim])?,
            step: 0.0,
            first_energy: 0.0,
            depth: 0,
            leaves: 0,
            tree_weight: 0.0,
            subtree_weight: 0.0,
            steps: 0,
            acceptance_sum: 0.0,
            outcome: None,
            has_moved: false,
        })
    }

    /// Begins at `start`, with a fresh momentum. That is symmetric, so time may first run forwards.
    pub fn launch(&mut self, start: Site, metric: &Metric, step: f64, jitters: bool) {
        self.step = if jitters { step * self.stream.random_range(0.5..1.0) } else { step };
        let (dim, [front, back]) = (self.dim, &mut self.ends);
        let (position, momentum) = front[..2 * dim].split_at_mut(dim);
        position.copy_from_slice(start.position());
        fill_normal(&mut self.stream, momentum);
        self.first_energy =
            0.5 * sum_over([momentum], |[p]| p * p) - start.densities().log_target();
        momentum.iter_mut().zip(metric.momentum_sds()).for_each(|(p, sd)| *p *= sd);
        back.copy_from_slice(front);
        for (end, half) in [(front, 0.5 * self.step), (back, -0.5 * self.step)] {
            let (momentum, ahead) = end[dim..].split_at_mut(dim);
            for ((ahead, p), slope) in ahead.iter_mut().zip(&*momentum).zip(start.gradient()) {
                *ahead = p + half * slope;
            }
        }
        (self.depth, self.leaves, self.tree_weight, self.subtree_weight) = (0, 0, 1.0, 0.0);
        (self.steps, self.acceptance_sum, self.outcome, self.has_moved) = (0, 0.0, None, false);
    }

    /// The mean acceptance probability, on which the step size is tuned.
    pub fn acceptance(&self) -> f64 {
        self.acceptance_sum / self.steps as f64
    }

    /// The first half of a leapfrog step: writes the next position.
    #[inline(always)]
    pub fn drift(&mut self, variances: &[f64], next: &mut [f64]) {
        let (phase, ahead) = self.ends[0].split_at_mut(2 * self.dim);
        for ((x, next), (p, variance)) in
            phase.iter_mut().zip(next).zip(ahead.iter().zip(variances))
        {
            *x += self.step * variance * p;
            *next = *x;
        }
    }

    /// The second half, given the evaluated position. Returns the fall in energy since the start,
    /// and ends the trajectory if that is too low.
    #[inline(always)]
    pub fn kick(&mut self, variances: &[f64], site: Site) -> f64 {
        let (momentum, ahead) = self.ends[0][self.dim..].split_at_mut(self.dim);
        let half = 0.5 * self.step;
        for ((p, ahead), slope) in momentum.iter_mut().zip(ahead).zip(site.gradient()) {
            *p = *ahead + half * slope;
            *ahead = *p + half * slope;
        }
        let kinetic = 0.5 * sum_over([momentum, variances], |[p, variance]| variance * p * p);
        let log_weight = self.first_energy - (kinetic - site.densities().log_target());
        if !site.densities().is_positive() {
            self.outcome = Some(Outcome::Finished);
        } else if log_weight.is_nan() || log_weight < -MAX_ENERGY_ERROR {
            self.outcome = Some(Outcome::Diverged);
        }
        log_weight
    }

    /// Goes on in one direction for `length` steps, and then decides whether to accept the end.
    #[inline(always)]
    pub fn grow_line(&mut self, log_weight: f64, length: usize) -> Moves {
        (self.leaves, self.steps) = (self.leaves + 1, 1);
        if self.outcome.is_none() && self.leaves == length {
            (self.outcome, self.acceptance_sum) = (Some(Outcome::Finished), acceptance(log_weight));
            self.has_moved = accepts(log_weight, &mut self.stream);
        }
        Moves { picks_newest: self.has_moved, goes_to_pick: self.has_moved }
    }

    /// Adds the newest point to the subtree, and a whole subtree to the tree.
    #[inline(always)]
    pub fn grow_tree(&mut self, log_weight: f64, max_depth: usize) -> Moves {
        self.steps += 1;
        if self.outcome.is_some() {
            return Moves::default();
        }
        let (weight, leaf) = (log_weight.min(MAX_LOG_WEIGHT).exp(), self.leaves);
        self.acceptance_sum += weight.min(1.0);
        self.subtree_weight += weight;
        self.leaves += 1;
        for level in 1..=leaf.trailing_ones() {
            let (first, middle) = (leaf + 1 - (1 << level), leaf + 1 - (1 << (level - 1)));
            let seam = (level > 1).then(|| [slot(middle - 1), slot(middle)]);
            if self.has_turned(self.saved(slot(first)), seam) {
                self.outcome = Some(Outcome::Finished);
                return Moves::default();
            }
        }
        let picks_newest = self.stream.random::<f64>() * self.subtree_weight < weight;
        if self.leaves < 1 << self.depth {
            self.save(slot(leaf));
            return Moves { picks_newest, goes_to_pick: false };
        }

        let goes_to_pick = self.stream.random::<f64>() * self.tree_weight < self.subtree_weight;
        self.has_moved |= goes_to_pick;
        let seam = (self.depth > 0).then_some([ROOT_SLOT, slot(0)]);
        if self.has_turned(&self.ends[1], seam) {
            self.outcome = Some(Outcome::Finished);
        } else if self.depth + 1 == max_depth {
            self.outcome = Some(Outcome::Capped);
        } else {
            self.double();
        }
        Moves { picks_newest, goes_to_pick }
    }

    /// Begins a subtree as large as the tree, at either end.
    #[inline(always)]
    fn double(&mut self) {
        self.tree_weight += std::mem::take(&mut self.subtree_weight);
        (self.depth, self.leaves) = (self.depth + 1, 0);
        if self.stream.random() {
            self.ends.swap(0, 1);
            self.step = -self.step;
        }
        let len = (2 * self.depth + 1) * 2 * self.dim;
        if self.saved.len() < len {
            self.saved.resize(len, 0.0);
        }
        self.save(ROOT_SLOT);
    }

    #[inline(always)]
    fn save(&mut self, slot: usize) {
        let len = 2 * self.dim;
        self.saved[slot * len..][..len].copy_from_slice(&self.ends[0][..len]);
    }

    #[inline(always)]
    fn saved(&self, slot: usize) -> &[f64] {
        &self.saved[slot * 2 * self.dim..]
    }

    /// Whether the stretch from `first` to the growing end turns back. So that a full circle is not
    /// missed, each half is also tried with the nearest point of the other; `seam` has their slots.
    #[inline(always)]
    fn has_turned(&self, first: &[f64], seam: Option<[usize; 2]>) -> bool {
        let newest = &self.ends[0];
        if self.closes(first, newest) {
            return true;
        }
        let Some([before, after]) = seam else { return false };
        self.closes(first, self.saved(after)) || self.closes(self.saved(before), newest)
    }

    /// Whether going on at either of two phases would bring them closer.
    #[inline(always)]
    fn closes(&self, earlier: &[f64], later: &[f64]) -> bool {
        let dim = self.dim;
        let (from, to) = (&earlier[..dim], &later[..dim]);
        sum_over([from, to, &earlier[dim..]], |[x, y, p]| (y - x) * p) * self.step <= 0.0
            || sum_over([from, to, &later[dim..]], |[x, y, p]| (y - x) * p) * self.step <= 0.0
    }
}
