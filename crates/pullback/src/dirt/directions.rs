//! The few directions that a likelihood depends on, among many variables.

use faer::{Mat, MatRef};

use super::target::{Extra, Target};
use crate::map::{Map, Subspace};
use crate::run::{Result, Stream, fill_normal};

/// A gradient lies in a subspace if less than this share of its length is outside.
const OUTSIDE: f64 = 1e-3;
/// The subspace is put to the test after this many points in a row that add nothing.
const CONFIRMATIONS: usize = 3;
/// The pairs of points in that test, and the change in ℓ that fails it, as a share of ℓ's spread.
const PAIRS: usize = 128;
const NOTICEABLE: f64 = 0.01;
const MOST_DIRECTIONS: usize = 40;
/// A direction is dominant if the squares of the unit gradients along it add up to this.
const DOMINANT: f64 = 0.5;
const MOST_KNOWN: usize = 8;

/// Gradients of ℓ, and the subspace that they span.
pub struct Directions {
    pub subspace: Subspace,
    /// Whether ℓ depends on nothing else.
    pub is_complete: bool,
    /// One after another. Those at each point have unit length together.
    gradients: Vec<f64>,
}

impl Directions {
    /// Spans gradients at draws from the prior (Constantine, Dow and Wang 2014, "Active subspace
    /// methods in theory and practice"). A forward model gives one for each output.
    pub fn find(target: &mut Target, stream: &mut Stream) -> Result<Self> {
        let dim = target.base.dim();
        let subspace = Subspace { full_dim: dim, rows: Vec::new() };
        let mut this = Self { subspace, is_complete: false, gradients: Vec::new() };
        let (mut point, mut confirmations) = (vec![0.0; dim], 0);
        for _ in 0..MOST_DIRECTIONS + 4 * CONFIRMATIONS {
            fill_normal(stream, &mut point);
            let before = this.subspace.dim();
            if this.take_in(target, &point)? {
                confirmations = if this.subspace.dim() > before { 0 } else { confirmations + 1 };
            }
            if confirmations == CONFIRMATIONS {
                let Some(point) = this.counterexample(target, stream)? else {
                    this.is_complete = true;
                    break;
                };
                this.take_in(target, &point)?;
                // Then ℓ jumps, in a direction that no gradient shows.
                if this.subspace.dim() == before {
                    break;
                }
                confirmations = 0;
            }
            if this.subspace.dim() > MOST_DIRECTIONS {
                break;
            }
        }
        this.subspace.rows.truncate(MOST_DIRECTIONS * dim);
        Ok(this)
    }

    /// Only the directions along which ℓ changes most, here and at some of the `known` points.
    pub fn dominant(mut self, target: &mut Target, known: &[f64]) -> Result<Subspace> {
        let dim = self.subspace.full_dim;
        for point in
            known.chunks_exact(dim).step_by((known.len() / dim).div_ceil(MOST_KNOWN).max(1))
        {
            self.take_in(target, point)?;
        }
        let columns =
            MatRef::from_column_major_slice(&self.gradients, dim, self.gradients.len() / dim);
        let mut rows = Vec::new();
        if let Some(Ok(svd)) = (columns.ncols() > 0).then(|| columns.thin_svd()) {
            let kept = (0..svd.U().ncols()).filter(|&k| svd.S()[k].powi(2) > DOMINANT);
            kept.take(MOST_DIRECTIONS).for_each(|k| rows.extend(svd.U().col(k).iter()));
        }
        Ok(Subspace { full_dim: dim, rows })
    }

    /// Widens the subspace by the gradients at a point, and says whether there are any.
    fn take_in(&mut self, target: &mut Target, point: &[f64]) -> Result<bool> {
        let gradients: Mat<f64> = match target.extra() {
            Extra::Gradient => {
                MatRef::from_row_major_slice(&target.outputs(point)?.1, 1, point.len()).to_owned()
            }
            _ => target.differenced_jacobian(point)?,
        };
        let (scale, subspace) = (gradients.norm_l2(), &mut self.subspace);
        for gradient in gradients.row_iter().filter(|_| scale.is_normal()) {
            if subspace.dim() > MOST_DIRECTIONS && gradients.nrows() > 1 {
                break;
            }
            let rest: Vec<f64> = gradient.iter().map(|entry| entry / scale).collect();
            if self.gradients.len() < 4 * MOST_DIRECTIONS * point.len() {
                self.gradients.extend(&rest);
            }
            subspace.widen(rest, OUTSIDE);
        }
        Ok(scale.is_normal())
    }

    /// A point where ℓ changes along a line outside the subspace. A few gradients can easily miss a
    /// branch, such as one term of a maximum.
    fn counterexample(&self, target: &mut Target, stream: &mut Stream) -> Result<Option<Vec<f64>>> {
        let dim = self.subspace.full_dim;
        let mut points = vec![0.0; 2 * PAIRS * dim];
        fill_normal(stream, &mut points);
        // A branch may matter only in the tails.
        points[PAIRS * dim..].iter_mut().for_each(|u| *u *= 2.0);
        for pair in points.chunks_exact_mut(2 * dim) {
            let (first, second) = pair.split_at_mut(dim);
            self.subspace.replace(second, &self.subspace.project(first));
        }
        let values = target.evaluate_with(&points, Extra::Nothing)?.log_likelihoods;
        let mut finite: Vec<f64> =
            values.iter().copied().filter(|value| value.is_finite()).collect();
        finite.sort_unstable_by(f64::total_cmp);
        let Some(&median) = finite.get(finite.len() / 2) else { return Ok(None) };
        let spread = finite[finite.len() * 3 / 4] - finite[finite.len() / 4];
        let differs = |pair: &[f64]| {
            (pair[0] - pair[1]).abs() > NOTICEABLE * (spread + (pair[0] - median).abs())
                && (pair[0] + pair[1]).is_finite()
        };
        let found = values.chunks_exact(2).position(differs);
        found.map(|at| steepest(target, &points[2 * at * dim..][..2 * dim])).transpose()
    }
}

/// The foot of the steepest stretch of ℓ between two points.
fn steepest(target: &mut Target, ends: &[f64]) -> Result<Vec<f64>> {
    const STRETCHES: usize = 16;
    let (dim, mut ends, mut foot) = (ends.len() / 2, ends.to_vec(), 0);
    for _ in 0..2 {
        let (from, to) = ends.split_at(dim);
        let point = |at: usize| {
            from.iter().zip(to).map(move |(a, b)| a + (b - a) * at as f64 / STRETCHES as f64)
        };
        let points: Vec<f64> = (0..=STRETCHES).flat_map(point).collect();
        let values = target.evaluate_with(&points, Extra::Nothing)?.log_likelihoods;
        let change = |at: &usize| (values[at + 1] - values[*at]).abs().max(0.0);
        let at = (0..STRETCHES).max_by(|a, b| change(a).total_cmp(&change(b))).unwrap_or(0);
        (ends, foot) =
            (points[at * dim..][..2 * dim].to_vec(), usize::from(values[at + 1] < values[at]));
    }
    Ok(ends[foot * dim..][..dim].to_vec())
}
