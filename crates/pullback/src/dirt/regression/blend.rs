//! A mixture of polynomial maps.

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::dirt::pool::log_add;
use crate::map::{Affine, Direction, Map, PolynomialLayer};
use crate::math::normal::{self, LOG_SQRT_2PI};
use crate::run::{Result, Stream, fill_normal, for_each, zeros};

/// Points in one parallel task.
const TASK_POINTS: usize = 256;

/// The order in which a component takes the variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// The user's.
    Given,
    /// The best determined variables last, so that they can bend as functions of the others.
    StiffLast,
}

/// The map u = P (m + L r(z)), for a permutation P and a polynomial layer r.
#[derive(Debug, Clone)]
pub struct Component {
    /// The variable in each place.
    pub order: Vec<usize>,
    pub affine: Affine,
    pub bend: PolynomialLayer,
    pub log_weight: f64,
}

impl Component {
    /// N(centre, precision⁻¹), ready to be bent.
    pub fn gaussian(
        centre: &[f64],
        precision: &[f64],
        log_weight: f64,
        order: Order,
    ) -> Result<Self> {
        let dim = centre.len();
        let order = match order {
            Order::Given => (0..dim).collect(),
            Order::StiffLast => stiff_last(precision.to_vec(), dim),
        };
        let mean: Vec<f64> = order.iter().map(|&i| centre[i]).collect();
        let precision: Vec<f64> =
            order.iter().flat_map(|i| order.iter().map(move |j| precision[i * dim + j])).collect();
        let affine = Affine::from_precision(&mean, &precision)?;
        Ok(Self { order, affine, bend: PolynomialLayer::identity(dim), log_weight })
    }

    /// r for each point.
    pub fn whiten(&self, us: &[f64]) -> Result<Vec<f64>> {
        let points = us.chunks_exact(self.order.len());
        let mut rs: Vec<f64> = points.flat_map(|u| self.order.iter().map(|&i| u[i])).collect();
        self.affine.inverse(&mut rs, None)?;
        Ok(rs)
    }

    /// The log of the weighted density at z = 0, were the polynomial layer the identity.
    pub fn log_height(&self) -> f64 {
        self.log_weight - self.affine.log_det() - self.order.len() as f64 * LOG_SQRT_2PI
    }

    /// Replaces each z by u.
    pub fn forward(&self, points: &mut [f64]) -> Result<()> {
        let dim = self.order.len();
        self.bend.transport(Direction::Forward, points, &mut vec![0.0; points.len() / dim]);
        self.affine.forward(points, None)?;
        let mut ordered = vec![0.0; dim];
        for point in points.chunks_exact_mut(dim) {
            ordered.copy_from_slice(point);
            self.order.iter().zip(&ordered).for_each(|(&i, value)| point[i] = *value);
        }
        Ok(())
    }

    /// z for each point, and the log of the weighted density there without the factor exp(−|z|²/2).
    pub fn inverse(&self, us: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut zs = self.whiten(us)?;
        let mut log_heights = vec![self.log_height(); us.len() / self.order.len()];
        self.bend.transport(Direction::Inverse, &mut zs, &mut log_heights);
        Ok((zs, log_heights))
    }
}

/// The reverse of the order in which a Cholesky factorisation meets the greatest diagonal entries.
fn stiff_last(mut matrix: Vec<f64>, dim: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..dim).collect();
    for left in (1..dim).rev() {
        let diagonal = |place: &usize| matrix[order[*place] * (dim + 1)];
        let place = (0..=left).max_by(|a, b| diagonal(a).total_cmp(&diagonal(b))).unwrap_or(left);
        order[place..=left].rotate_left(1);
        let pivot = order[left];
        for &i in &order[..left] {
            let share = matrix[i * dim + pivot] / matrix[pivot * (dim + 1)];
            for &j in &order[..left] {
                matrix[i * dim + j] -= share * matrix[pivot * dim + j];
            }
        }
    }
    order
}

/// A weighted sum of components, each at several widths, and of N(0, I).
///
/// As a fit it has one width, and its weights are the components' masses. As a proposal it is
/// normalised.
#[derive(Debug, Clone)]
pub struct Blend {
    pub dim: usize,
    pub components: Vec<Component>,
    /// Each component's shares, and the factor on z that goes with each.
    pub widths: Vec<(f64, f64)>,
    pub prior_share: f64,
}

impl Blend {
    pub fn new(dim: usize, components: Vec<Component>) -> Self {
        Self { dim, components, widths: vec![(1.0, 1.0)], prior_share: 0.0 }
    }

    /// N(0, I).
    pub fn prior(dim: usize) -> Self {
        Self { prior_share: 1.0, ..Self::new(dim, Vec::new()) }
    }

    pub fn log_mass(&self) -> f64 {
        self.components.iter().fold(f64::NEG_INFINITY, |sum, one| log_add(sum, one.log_weight))
    }

    pub fn term_count(&self) -> usize {
        self.components.iter().map(|component| component.bend.term_count()).sum()
    }

    /// The normalised mixture with `wider` shares and factors. The share `evenness` of the weight
    /// is dealt out equally, which keeps light components in sight.
    pub fn proposal(&self, wider: &[(f64, f64)], prior_share: f64, evenness: f64) -> Self {
        if self.components.is_empty() {
            return Self::prior(self.dim);
        }
        let (log_mass, mut components) = (self.log_mass(), self.components.clone());
        for component in &mut components {
            let share = (1.0 - evenness) * (component.log_weight - log_mass).exp()
                + evenness / self.components.len() as f64;
            component.log_weight = (share * (1.0 - prior_share)).ln();
        }
        let mut widths = vec![(1.0 - wider.iter().map(|width| width.0).sum::<f64>(), 1.0)];
        widths.extend(wider);
        Self { dim: self.dim, components, widths, prior_share }
    }

    /// `count` independent draws from a proposal.
    pub fn draw(&self, count: usize, stream: &mut Stream) -> Result<Vec<f64>> {
        let dim = self.dim;
        let mut counts = vec![0; self.components.len() + 1];
        let weights: Vec<f64> = self.components.iter().map(|one| one.log_weight.exp()).collect();
        (0..count).for_each(|_| counts[pick(weights.iter().copied(), stream)] += 1);
        let mut grouped = zeros("n", &[count, dim])?;
        fill_normal(stream, &mut grouped);
        let (mut rest, mut tasks) = (&mut grouped[..], Vec::new());
        for (component, count) in self.components.iter().zip(counts) {
            let own;
            (own, rest) = rest.split_at_mut(count * dim);
            for z in own.chunks_exact_mut(dim) {
                let width = pick(self.widths.iter().map(|width| width.0), stream);
                let factor = self.widths.get(width).map_or(1.0, |width| width.1);
                z.iter_mut().for_each(|value| *value *= factor);
            }
            tasks.extend(own.chunks_mut(TASK_POINTS * dim).map(|points| (component, points)));
        }
        for_each(tasks, |(component, points)| component.forward(points))?;
        let mut shuffled: Vec<&[f64]> = grouped.chunks_exact(dim).collect();
        shuffled.shuffle(stream);
        Ok(shuffled.concat())
    }

    pub fn log_densities(&self, us: &[f64]) -> Result<Vec<f64>> {
        let dim = self.dim;
        let mut sums = vec![0.0; us.len() / dim];
        for_each(us.chunks(TASK_POINTS * dim).zip(sums.chunks_mut(TASK_POINTS)), |(us, sums)| {
            for (sum, u) in sums.iter_mut().zip(us.chunks_exact(dim)) {
                *sum = self.prior_share.ln() + normal::log_density(u);
            }
            for component in &self.components {
                let (zs, log_heights) = component.inverse(us)?;
                for ((sum, z), height) in sums.iter_mut().zip(zs.chunks_exact(dim)).zip(log_heights) {
                    *sum = self.log_profile(z).fold(*sum, |sum, fall| log_add(sum, height + fall));
                }
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// For each width, the log of its share times the density of z, over that of N(0, I) at 0.
    pub fn log_profile(&self, z: &[f64]) -> impl Iterator<Item = f64> {
        let square: f64 = z.iter().map(|z| z * z).sum();
        self.widths.iter().map(move |&(share, factor)| {
            share.ln() - self.dim as f64 * factor.ln() - 0.5 * square / (factor * factor)
        })
    }
}

/// An index with the given probabilities, or their number for what they leave of 1.
pub fn pick(shares: impl Iterator<Item = f64>, stream: &mut Stream) -> usize {
    let mut left: f64 = stream.random();
    shares
        .take_while(|share| {
            left -= share;
            left >= 0.0
        })
        .count()
}
