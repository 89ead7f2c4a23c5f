//! What delayed acceptance learns from the evaluations of burn-in.

use faer::Mat;
use serde::{Deserialize, Serialize};

use crate::approximate::Surrogate;
use crate::distribution::Gaussian;
use crate::math::identity;
use crate::model::Notes;
use crate::run::Result;

/// The most numbers that are kept between two fits: 32 MB. The earliest go first.
const MOST_NUMBERS: usize = 1 << 22;
/// The fewest differences that a mean and a covariance are taken from.
const FEWEST_DIFFERENCES: usize = 4;

/// The adaptive error model of Cui, Fox and O'Sullivan (2011), for many levels as in Lykkegaard et
/// al. (2023).
///
/// The whitened residuals of level k + 1 are those of level k plus an error N(μₖ, Σₖ). So if the
/// finest are N(0, I), those of level l are N(−Σ μₖ, I + Σ Σₖ), with sums over k ≥ l.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ErrorModel {
    /// For each coarse level, the differences from the next since the last fit.
    differences: Vec<Vec<f64>>,
    /// μₖ and then Σₖ; empty until they have been measured.
    moments: Vec<Vec<f64>>,
    /// The law of each coarse level's residuals; empty before the first fit.
    pub laws: Vec<Gaussian>,
}

impl PartialEq for ErrorModel {
    /// The laws follow from the moments.
    fn eq(&self, other: &Self) -> bool {
        (&self.differences, &self.moments) == (&other.differences, &other.moments)
    }
}

impl ErrorModel {
    pub fn new(levels: usize) -> Self {
        let empty = vec![Vec::new(); levels];
        Self { differences: empty.clone(), moments: empty, laws: Vec::new() }
    }

    /// Takes in the points at which both coarse `level` and the next have a positive density.
    /// `coarse` holds some of the points of `fine`, in the same order.
    pub fn observe(
        &mut self,
        level: usize,
        coarse: &Notes,
        fine: &Notes,
        (dim, width): (usize, usize),
    ) {
        let [coarse, mut fine] = [coarse, fine]
            .map(|notes| notes.points.chunks_exact(dim).zip(notes.residuals.chunks_exact(width)));
        for (point, low) in coarse {
            if let Some((_, high)) = fine.find(|(other, _)| *other == point) {
                self.differences[level].extend(high.iter().zip(low).map(|(high, low)| high - low));
            }
        }
        forget_earliest(&mut self.differences[level], width, MOST_NUMBERS / width);
    }

    /// Fits the differences since the last fit, so that the way in from the start is forgotten.
    pub fn refit(&mut self, width: usize) {
        for (rows, moments) in self.differences.iter_mut().zip(&mut self.moments) {
            let count = rows.len() / width;
            if count >= FEWEST_DIFFERENCES {
                let mean = |j| rows.iter().skip(j).step_by(width).sum::<f64>() / count as f64;
                *moments = (0..width).map(mean).collect();
                let centred = Mat::from_fn(count, width, |i, j| rows[i * width + j] - moments[j]);
                let scatter = centred.transpose() * &centred;
                let entry = |i: usize, j: usize| scatter[(i.max(j), i.min(j))] / (count - 1) as f64;
                moments.extend((0..width * width).map(|at| entry(at / width, at % width)));
                rows.clear();
            }
        }
        let mut sums = [vec![0.0; width], identity(width)].concat();
        let law = |moments: &Vec<f64>| {
            sums.iter_mut().zip(moments).for_each(|(sum, moment)| *sum += moment);
            let mean: Vec<f64> = sums[..width].iter().map(|bias| -bias).collect();
            Gaussian::from_covariance(&mean, &sums[width..])
        };
        // Errors that overflow, as they may far from the posterior, leave the laws as they were.
        if let Ok(laws) = self.moments.iter().rev().map(law).collect::<Result<Vec<_>>>() {
            self.laws = laws.into_iter().rev().collect();
        }
    }
}

/// The evaluations of the target's model, and the surrogate that was last fitted to them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Imitation {
    points: Vec<f64>,
    values: Vec<f64>,
    pub surrogate: Option<Surrogate>,
}

impl Imitation {
    pub fn observe(&mut self, notes: Notes, dim: usize) {
        self.points.extend(notes.points);
        self.values.extend(notes.values);
        forget_earliest(&mut self.points, dim, MOST_NUMBERS / dim);
        forget_earliest(&mut self.values, 1, MOST_NUMBERS / dim);
    }

    /// Evaluations that allow no fit leave the surrogate as it was.
    pub fn refit(&mut self, dim: usize, is_last: bool) {
        if let Ok(surrogate) = Surrogate::fit(&self.points, dim, &self.values) {
            self.surrogate = Some(surrogate);
        }
        if is_last {
            (self.points, self.values) = Default::default();
        }
    }
}

/// Halves `rows` if there are more than `most`.
fn forget_earliest(rows: &mut Vec<f64>, width: usize, most: usize) {
    let count = rows.len() / width;
    if count > most {
        rows.drain(..count / 2 * width);
    }
}
