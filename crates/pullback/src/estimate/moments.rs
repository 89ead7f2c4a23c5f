//! Moments of weighted points, in passes that read them in the order they are stored.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::autocorrelation::sum_pairs;
use crate::math::column::vectorised;
use crate::run::{Result, check_room, numbers_in, zeros};

/// Short points are summed several at a time, so that the loop has about this many lanes.
const TILE: usize = 64;
/// Points per matrix product when a scatter matrix is accumulated.
const SCATTER_BLOCK: usize = 256;

/// Points with weights that sum to 1; `None` stands for equal ones. A point of weight zero is never
/// looked at.
#[derive(Clone, Copy)]
pub(super) struct Cloud<'a> {
    pub values: &'a [f64],
    pub dim: usize,
    pub weights: Option<&'a [f64]>,
}

/// An origin and a unit for each coordinate. No power of (x − origin) / unit under- or overflows
/// merely because of the units that the user chose.
pub(super) struct Frame {
    pub origin: Vec<f64>,
    pub unit: Vec<f64>,
}

impl Frame {
    /// Writes `point` in this frame.
    pub fn express<'a>(&'a self, point: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        point
            .iter()
            .zip(&self.origin)
            .zip(&self.unit)
            .map(|((x, origin), unit)| (x - origin) / unit)
    }
}

impl Cloud<'_> {
    pub fn len(self) -> usize {
        self.values.len() / self.dim
    }

    pub fn weight(self, index: usize) -> f64 {
        self.weights.map_or(1.0 / self.len() as f64, |weights| weights[index])
    }

    /// Σ wᵢ².
    pub fn concentration(self) -> f64 {
        self.weights.map_or(1.0 / self.len() as f64, |all| sum_pairs(all, all, |a, b| a * b))
    }

    /// Σᵢ term(wᵢ, zᵢ) for each coordinate, where z is the point in `frame`.
    pub fn sum(self, frame: &Frame, term: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let rows = if self.weights.is_some() { 1 } else { TILE.div_ceil(self.dim) };
        let origin = frame.origin.repeat(rows);
        let factors = frame.unit.iter().map(|unit| unit.recip()).collect::<Vec<_>>().repeat(rows);
        let (mut sums, equal) = (vec![0.0; origin.len()], 1.0 / self.len() as f64);
        vectorised(
            #[inline(always)]
            || {
                for (index, tile) in self.values.chunks(origin.len()).enumerate() {
                    let weight = self.weights.map_or(equal, |weights| weights[index]);
                    if weight > 0.0 {
                        for (((sum, x), origin), factor) in
                            sums.iter_mut().zip(tile).zip(&origin).zip(&factors)
                        {
                            *sum += term(weight, (x - origin) * factor);
                        }
                    }
                }
            },
        );
        let total = |at| sums[at..].iter().step_by(self.dim).sum::<f64>();
        (0..self.dim).map(|at| if self.values.is_empty() { f64::NAN } else { total(at) }).collect()
    }

    pub fn mean(self) -> Vec<f64> {
        // Measuring from a typical point keeps a large offset out of the rounding error.
        let heaviest = self.weights.map_or(0, |weights| {
            let largest = weights.iter().fold(0.0, |largest, &weight| f64::max(largest, weight));
            weights.iter().position(|&weight| weight == largest).unwrap_or(0)
        });
        let typical =
            |at: usize| self.values.get(heaviest * self.dim + at).filter(|x| x.is_finite());
        let origin = (0..self.dim).map(|at| typical(at).copied().unwrap_or(0.0)).collect();
        let frame = Frame { origin, unit: vec![1.0; self.dim] };
        self.sum(&frame, |w, z| w * z).iter().zip(&frame.origin).map(|(sum, x)| sum + x).collect()
    }

    /// The mean, and a power of two near the mean absolute deviation.
    pub fn frame(self) -> Frame {
        let mut frame = Frame { origin: self.mean(), unit: vec![1.0; self.dim] };
        let power_of_two = |size: f64| f64::from_bits(size.to_bits() & f64::INFINITY.to_bits());
        let deviations = self.sum(&frame, |w, z| w * z.abs()).into_iter();
        frame.unit = deviations.map(|size| power_of_two(size).clamp(1e-300, 1e300)).collect();
        frame
    }

    /// Σ wᵢ zᵢ^`order`.
    pub fn moment(self, frame: &Frame, order: i32) -> Vec<f64> {
        match order {
            2 => self.sum(frame, |w, z| w * z * z),
            3 => self.sum(frame, |w, z| w * z * z * z),
            4 => self.sum(frame, |w, z| w * z * z * z * z),
            _ => self.sum(frame, |w, z| w * z.powi(order)),
        }
    }

    /// The standard deviations, with the divisor of [`unbiased`].
    pub fn sd(self, frame: &Frame) -> Vec<f64> {
        let concentration = self.concentration();
        let squares = self.moment(frame, 2).into_iter().zip(&frame.unit);
        squares.map(|(square, unit)| unit * unbiased(square, concentration).sqrt()).collect()
    }

    /// Σ wᵢ zᵢ zᵢᵀ.
    pub fn scatter(self, frame: &Frame) -> Result<Vec<f64>> {
        let dim = self.dim;
        check_room("the covariance", numbers_in(&[dim + 2 * SCATTER_BLOCK, dim]))?;
        let mut scatter = zeros("the covariance", &[dim, dim])?;
        let mut block = vec![0.0; self.values.len().min(SCATTER_BLOCK * dim)];
        let factors: Vec<f64> = frame.unit.iter().map(|unit| unit.recip()).collect();
        let equal_root = self.weights.is_none().then(|| self.weight(0).sqrt());
        for (index, points) in self.values.chunks(SCATTER_BLOCK * dim).enumerate() {
            let mut count = 0;
            for (row, point) in (index * SCATTER_BLOCK..).zip(points.chunks_exact(dim)) {
                let root = equal_root.unwrap_or_else(|| self.weight(row).sqrt());
                if root > 0.0 {
                    let terms = point.iter().zip(&frame.origin).zip(&factors);
                    for (z, ((x, origin), factor)) in block[count * dim..].iter_mut().zip(terms) {
                        *z = root * ((x - origin) * factor);
                    }
                    count += 1;
                }
            }
            let rows = MatRef::from_row_major_slice(&block[..count * dim], count, dim);
            let total = MatMut::from_column_major_slice_mut(&mut scatter, dim, dim);
            matmul(total, Accum::Add, rows.transpose(), rows, 1.0, Par::Seq);
        }
        Ok(scatter)
    }

    /// The standard error of the mean, if consecutive groups of `size` points are independent.
    ///
    /// Its square is Σ (Σ wᵢ zᵢ)² / (1 − Σ (Σ wᵢ)²), where the inner sums are over one group.
    pub fn error_of_groups(self, frame: &Frame, size: usize) -> Vec<f64> {
        let (mut squares, mut concentration) = (vec![0.0; self.dim], 0.0);
        if size <= 1 {
            (squares, concentration) =
                (self.sum(frame, |w, z| (w * z).powi(2)), self.concentration());
        } else {
            for (group, values) in self.values.chunks(size * self.dim).enumerate() {
                let weights: Vec<f64> =
                    (0..size).map(|at| self.weight(group * size + at)).collect();
                let sums =
                    Cloud { values, weights: Some(&weights), ..self }.sum(frame, |w, z| w * z);
                squares.iter_mut().zip(sums).for_each(|(square, sum)| *square += sum * sum);
                concentration += weights.iter().sum::<f64>().powi(2);
            }
        }
        let errors = squares.into_iter().zip(&frame.unit);
        let errors = errors.map(|(square, unit)| unit * unbiased(square, concentration).sqrt());
        errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).collect()
    }
}

/// Divides a second moment by 1 − Σ wᵢ², which for equal weights turns 1 / N into 1 / (N − 1).
/// It is NaN if one point has all the weight.
pub(super) fn unbiased(moment: f64, concentration: f64) -> f64 {
    if concentration < 1.0 - 1e-12 { moment / (1.0 - concentration) } else { f64::NAN }
}
