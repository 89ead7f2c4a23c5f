//! A mixture of polynomial maps.

use crate::approximate::Mode;
use crate::map::polynomial::Role;
use crate::map::{Affine, Direction, Map, PolynomialLayer};
use crate::math::elementary;
use crate::math::normal::{self, LOG_SQRT_2PI};
use crate::math::sums::{log_add, sum_over};
use crate::run::{Result, Stream, fill_normal, for_each, zeros};

/// Points in one parallel task.
const TASK_POINTS: usize = 256;
/// The share of a widening that all coordinates get alike.
const EVEN_WIDENING: f64 = 0.3;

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
    /// A mode's Gaussian, ready to be bent.
    pub fn gaussian(mode: &Mode, order: Order) -> Result<Self> {
        let Mode { centre, precision, log_mass, .. } = mode;
        let dim = centre.len();
        let order = match order {
            Order::Given => (0..dim).collect(),
            Order::StiffLast => stiff_last(precision.to_vec(), dim),
        };
        let mean: Vec<f64> = order.iter().map(|&i| centre[i]).collect();
        let precision: Vec<f64> =
            order.iter().flat_map(|i| order.iter().map(move |j| precision[i * dim + j])).collect();
        let affine = Affine::from_precision(&mean, &precision)?;
        Ok(Self { order, affine, bend: PolynomialLayer::identity(dim), log_weight: *log_mass })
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

    /// The factor on each coordinate of z. A `widening` costs about the same in any dimension. It
    /// goes mostly to the conditionals with most terms, which are the least sure.
    fn factors(&self, widening: f64) -> Vec<f64> {
        let (dim, even) = (self.order.len() as f64, EVEN_WIDENING);
        let extra = |terms: usize| terms as f64 - Role::ALL.len() as f64 + 1.0;
        let total: f64 = self.bend.0.iter().map(|one| extra(one.terms.len())).sum();
        let share = |terms| even / dim + (1.0 - even) * extra(terms) / total;
        self.bend.0.iter().map(|one| 1.0 + widening * share(one.terms.len()).sqrt()).collect()
    }

    /// The log of the weighted density at each point.
    pub fn log_densities(&self, us: &[f64]) -> Result<Vec<f64>> {
        let (zs, mut sums) = self.inverse(us)?;
        for (sum, z) in sums.iter_mut().zip(zs.chunks_exact(self.order.len())) {
            *sum -= 0.5 * z.iter().map(|z| z * z).sum::<f64>();
        }
        Ok(sums)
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
    /// Each component's shares, and the widening of z that goes with each.
    pub widths: Vec<(f64, f64)>,
    pub prior_share: f64,
    /// The Hellinger distance of a fit from its target, as last measured on fresh draws.
    pub error: f64,
}

impl Blend {
    pub fn new(dim: usize, components: Vec<Component>) -> Self {
        Self { dim, components, widths: vec![(1.0, 0.0)], prior_share: 0.0, error: 1.0 }
    }

    /// N(0, I).
    pub fn prior(dim: usize) -> Self {
        Self { prior_share: 1.0, ..Self::new(dim, Vec::new()) }
    }

    /// Σ aₖ N(mₖ, I), for centres one after another and the logarithms of the aₖ.
    pub fn of_unit_gaussians(centres: &[f64], log_weights: &[f64]) -> Result<Self> {
        let dim = centres.len() / log_weights.len();
        let component = |(centre, &log_mass): (&[f64], &f64)| {
            let mode = Mode { centre: centre.to_vec(), log_mass, ..Mode::standard(dim) };
            Component::gaussian(&mode, Order::Given)
        };
        let components = centres.chunks_exact(dim).zip(log_weights).map(component);
        Ok(Self::new(dim, components.collect::<Result<_>>()?))
    }

    pub fn log_mass(&self) -> f64 {
        self.components.iter().fold(f64::NEG_INFINITY, |sum, one| log_add(sum, one.log_weight))
    }

    pub fn term_count(&self) -> usize {
        self.components.iter().map(|component| component.bend.term_count()).sum()
    }

    /// The normalised mixture with `wider` shares and widenings. The share `evenness` of the weight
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
        let mut widths = vec![(1.0 - wider.iter().map(|width| width.0).sum::<f64>(), 0.0)];
        widths.extend(wider);
        Self { dim: self.dim, components, widths, prior_share, error: self.error }
    }

    /// Turns draws from N(0, I) into draws from a proposal, on this thread.
    ///
    /// The quantile of the first coordinate chooses a component and a width. Its place within that
    /// choice's interval is again uniform, and makes a new first coordinate.
    pub fn forward(&self, points: &mut [f64]) -> Result<()> {
        let mut members = vec![Vec::new(); self.components.len()];
        for (at, z) in points.chunks_exact_mut(self.dim).enumerate() {
            let weights = self.components.iter().map(|one| one.log_weight.exp());
            let (chosen, level) = locate(xsf::ndtr(z[0]), weights, self.prior_share);
            let shares = self.widths.iter().map(|width| width.0);
            let (width, level) =
                if chosen.is_some() { locate(level, shares, 0.0) } else { (None, level) };
            z[0] = xsf::ndtri(level.clamp(1e-300, 1.0 - f64::EPSILON));
            if let Some((chosen, width)) = chosen.zip(width) {
                members[chosen].push((at * self.dim, width));
            }
        }
        for (component, members) in
            self.components.iter().zip(members).filter(|pair| !pair.1.is_empty())
        {
            let factors: Vec<_> =
                self.widths.iter().map(|width| component.factors(width.1)).collect();
            let widened = |&(at, width): &(usize, usize)| {
                points[at..].iter().zip(&factors[width]).map(|(z, f)| z * f)
            };
            let mut own: Vec<f64> = members.iter().flat_map(widened).collect();
            component.forward(&mut own)?;
            for ((at, _), image) in members.into_iter().zip(own.chunks_exact(self.dim)) {
                points[at..][..self.dim].copy_from_slice(image);
            }
        }
        Ok(())
    }

    /// `count` independent draws from a proposal.
    pub fn draw(&self, count: usize, stream: &mut Stream) -> Result<Vec<f64>> {
        let mut points = zeros("n", &[count, self.dim])?;
        fill_normal(stream, &mut points);
        for_each(points.chunks_mut(TASK_POINTS * self.dim), |points| self.forward(points))?;
        Ok(points)
    }

    pub fn log_densities(&self, us: &[f64]) -> Result<Vec<f64>> {
        let dim = self.dim;
        let widths = self.widths.iter().filter(|width| width.0 > 0.0);
        let profile = |component: &Component, &(share, widening): &(f64, f64)| {
            let mut factors = component.factors(widening);
            let offset = share.ln() - factors.iter().map(|factor| factor.ln()).sum::<f64>();
            factors.iter_mut().for_each(|factor| *factor = 0.5 / (*factor * *factor));
            (offset, factors)
        };
        let profiles: Vec<Vec<_>> = (self.components.iter())
            .map(|component| widths.clone().map(|width| profile(component, width)).collect())
            .collect();
        let mut sums = vec![0.0; us.len() / dim];
        for_each(us.chunks(TASK_POINTS * dim).zip(sums.chunks_mut(TASK_POINTS)), |(us, sums)| {
            let log_share = self.prior_share.ln();
            let mut terms: Vec<f64> =
                us.chunks_exact(dim).map(|u| log_share + normal::log_density(u)).collect();
            for (component, profiles) in self.components.iter().zip(&profiles) {
                let (zs, log_heights) = component.inverse(us)?;
                for (offset, steepness) in profiles {
                    let fall = |z| sum_over([z, steepness], |[z, steepness]| z * z * steepness);
                    let pairs = log_heights.iter().zip(zs.chunks_exact(dim));
                    terms.extend(pairs.map(|(height, z)| height + offset - fall(z)));
                }
            }
            log_sum_rows(&mut terms, sums);
            Ok(())
        })?;
        Ok(sums)
    }
}

/// Lays `shares` end to end, and then `rest`. Returns the share that holds `level`, and its
/// relative place there.
pub fn locate(
    mut level: f64,
    shares: impl ExactSizeIterator<Item = f64>,
    rest: f64,
) -> (Option<usize>, f64) {
    let count = shares.len();
    for (index, share) in shares.enumerate() {
        if level < share || (index + 1 == count && rest == 0.0) {
            return (Some(index), level / share);
        }
        level -= share;
    }
    (None, level / rest)
}

/// Writes log Σ exp over the rows of `terms`, which are as long as `sums`. NaN counts as −∞.
fn log_sum_rows(terms: &mut [f64], sums: &mut [f64]) {
    let count = sums.len();
    let mut peaks = vec![f64::MIN; count];
    for row in terms.chunks_exact(count) {
        peaks.iter_mut().zip(row).for_each(|(peak, term)| *peak = peak.max(*term));
    }
    for row in terms.chunks_exact_mut(count) {
        row.iter_mut().zip(&peaks).for_each(|(term, peak)| *term = (*term - peak).max(-700.0));
    }
    elementary::exp(terms);
    sums.fill(0.0);
    for row in terms.chunks_exact(count) {
        sums.iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
    }
    elementary::ln(sums);
    sums.iter_mut().zip(peaks).for_each(|(sum, peak)| *sum += peak);
}
