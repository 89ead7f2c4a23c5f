//! Points that are higher than the known modes can account for.
//!
//! A dozen climbs miss a mode whose basin is a fifth of the space once in fifteen searches. But
//! hundreds of starts have been evaluated, and those on an unknown hill stand out among them.

use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef};

use super::{FINALISTS, ModeSearch, RUGGED, Starts};
use crate::approximate::LogDensity;
use crate::approximate::laplace::Bowl;
use crate::map::Map;
use crate::run::Result;

/// Added to every rank, so that a swap among the highest few means little.
const RANK_OFFSET: f64 = 4.0;
/// The least surprise that is followed up.
const LEAST_SURPRISE: f64 = 0.4;
/// A point falls short if it is this many times as far below the top as was expected.
const SHORTFALL: f64 = 1.1;
/// The iterations that each climb is allowed before its overtime.
const ITERATIONS: usize = 12;
/// The waves of climbs in all, and those that may find nothing.
const MOST_WAVES: usize = 16;
const FRUITLESS_WAVES: usize = 2;
/// The step of the differences that linearise the prior.
const STEP: f64 = 1e-5;

/// What the bowls expect at some points, and how surprising each point's value is.
struct Forecast {
    expected: Vec<f64>,
    surprises: Vec<f64>,
}

impl Forecast {
    fn new(expected: Vec<f64>, values: &[f64]) -> Self {
        let ranks = log_ranks(&expected).into_iter().zip(log_ranks(values));
        Self { surprises: ranks.map(|(expected, actual)| expected - actual).collect(), expected }
    }

    fn scatter(&self) -> f64 {
        self.surprises.iter().map(|surprise| surprise.abs()).sum()
    }
}

impl ModeSearch {
    /// Climbs from the most surprising of `starts`, for as long as that finds modes.
    pub(super) fn follow_surprises(
        &mut self,
        log_density: &mut LogDensity,
        mut starts: Starts,
    ) -> Result<()> {
        let (dim, strays, mut fruitless) = (self.dim, self.strays, 0);
        // In the plane the first climbs are many, and cover the ground.
        for _ in 0..if dim > 2 { MOST_WAVES } else { 0 } {
            // On rugged ground every climb finds a new hill, and no few bowls explain the starts.
            let is_rugged = self.bowls.iter().filter(|bowl| bowl.visits == 1).count() >= RUGGED;
            if is_rugged || fruitless == FRUITLESS_WAVES {
                break;
            }
            let wave = self.surprising(&starts)?;
            if wave.is_empty() {
                break;
            }
            let before = self.bowls.len();
            let allowance = (wave.len() * ITERATIONS * (2 * dim + 5)) as f64 / self.breadth();
            self.race(log_density, &mut starts, &wave, allowance)?;
            self.bowls[before..].iter_mut().for_each(|bowl| bowl.was_sought = true);
            self.strays = strays;
            fruitless += usize::from(self.kept().iter().all(|&at| at < before));
        }
        Ok(())
    }

    /// The unused starts that most call for a climb.
    ///
    /// The points are ranked by their values, and again by the highest of the bowls' quadratics. A
    /// point's surprise is the log of the second rank over the first. Ranks ask only that a hill's
    /// contours be ellipses, however heavy its tails. A hill of another shape has points that fall short
    /// as well as ones that surprise, so until a second mode is known, a surprise must exceed every
    /// such disappointment.
    ///
    /// A likelihood may be nearly Gaussian in the reference coordinates or in the model's own. Those
    /// count in which the two rankings agree better.
    fn surprising(&self, starts: &Starts) -> Result<Vec<usize>> {
        let dim = self.dim;
        let finite = |&at: &usize| starts.values[at].is_finite();
        let order: Vec<usize> = (0..starts.values.len()).filter(finite).collect();
        if self.bowls.is_empty() {
            return Ok(Vec::new());
        }
        let point = |at: usize| &starts.points[at * dim..][..dim];
        let points: Vec<f64> = order.iter().flat_map(|&at| point(at)).copied().collect();
        let values: Vec<f64> = order.iter().map(|&at| starts.values[at]).collect();
        let mut forecast = Forecast::new(self.expected(&points, None)?, &values);
        if let Some(prior) = &self.prior {
            let other = Forecast::new(self.expected(&points, Some(&**prior))?, &values);
            if other.scatter() < forecast.scatter() {
                forecast = other;
            }
        }
        let Forecast { expected, surprises } = forecast;
        let top = self.highest_bowl();
        let is_short = |&at: &usize| top - values[at] > SHORTFALL * (top - expected[at]);
        let is_single = self.weighty().nth(1).is_none();
        let least = (0..values.len())
            .filter(|at| is_single && is_short(at))
            .fold(LEAST_SURPRISE, |least, at| least.max(-surprises[at]));
        let mut wave: Vec<(usize, f64)> = (order.into_iter().zip(surprises))
            .filter(|&(at, surprise)| surprise > least && !starts.is_used[at])
            .filter(|&(at, _)| !self.is_known(point(at), starts.values[at]))
            .collect();
        wave.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(wave.into_iter().take(FINALISTS).map(|(at, _)| at).collect())
    }

    /// The log density at each point, if every bowl's log-likelihood were quadratic: in the image of
    /// `prior`, or else in the reference coordinates.
    fn expected(&self, points: &[f64], prior: Option<&dyn Map>) -> Result<Vec<f64>> {
        let mut images = points.to_vec();
        prior.map_or(Ok(()), |prior| prior.forward(&mut images, None))?;
        let mut highest = vec![f64::NEG_INFINITY; points.len() / self.dim];
        for bowl in &self.bowls {
            let offsets = offsets(bowl, &images, prior)?;
            let columns = (0..offsets.ncols()).map(|at| offsets.col_as_slice(at));
            let pairs = points.chunks_exact(self.dim).zip(columns);
            for (highest, (point, offset)) in highest.iter_mut().zip(pairs) {
                // The quadratic has the reference's density at the linearised point, not the true one.
                let swap = (point.iter().zip(&bowl.centre).zip(offset.iter()))
                    .map(|((u, centre), offset)| 0.5 * ((centre + offset).powi(2) - u * u));
                let fall: f64 = bowl.falls(offset.iter().copied()).sum();
                *highest = highest.max(bowl.value - fall + swap.sum::<f64>());
            }
        }
        Ok(highest)
    }
}

/// A column J⁻¹(x − T(c)) for each of the `images` x, where c is the bowl's centre and J the Jacobian
/// there of T, which is `prior` or else the identity.
fn offsets(bowl: &Bowl, images: &[f64], prior: Option<&dyn Map>) -> Result<Mat<f64>> {
    let dim = bowl.centre.len();
    let images = MatRef::from_column_major_slice(images, dim, images.len() / dim);
    let from = |top: &[f64]| Mat::from_fn(dim, images.ncols(), |i, j| images[(i, j)] - top[i]);
    let Some(prior) = prior else { return Ok(from(&bowl.centre)) };
    let mut probes = bowl.centre.repeat(dim + 1);
    probes[dim..].iter_mut().step_by(dim + 1).for_each(|entry| *entry += STEP);
    prior.forward(&mut probes, None)?;
    let (top, moved) = probes.split_at(dim);
    let jacobian = Mat::from_fn(dim, dim, |i, j| (moved[j * dim + i] - top[i]) / STEP);
    Ok(jacobian.partial_piv_lu().solve(from(top)))
}

/// The log of each value's place from the highest. Equal values share the last of their places, so
/// that a plateau surprises nobody.
fn log_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let place = |value: &f64| sorted.partition_point(|other| other >= value) as f64;
    values.iter().map(|value| (RANK_OFFSET + place(value)).ln()).collect()
}
