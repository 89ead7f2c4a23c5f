//! The Rosenblatt transport of a mixture of Gaussians.

use std::sync::Arc;

use super::{Affine, Direction, Map, Record, Subset, check_marginal_size};
use crate::math::elementary;
use crate::math::normal::{LOG_SQRT_2PI, from_signed_tails, to_signed_tails};
use crate::math::sums::{dot, log_add};
use crate::run::{Error, Result};

/// Coordinates are held to this size, so that their squares stay finite.
const HUGE: f64 = 1e100;
/// Below this, a tail probability is summed by its logarithms.
const DEEP: f64 = 1e-280;
/// After a Newton step from this close, the error is about its square.
const CLOSE: f64 = 1e-8;
/// Enough for bisection alone to reach the last bit.
const MOST_STEPS: usize = 200;

/// Σ wₖ N(mₖ, Lₖ Lₖᵀ), as a lower triangular map.
///
/// Given the earlier variables, each one is a mixture of normal laws. Its distribution function F
/// has a closed form, and Φ⁻¹(F(x)) = r is solved by Newton's method within a bracket.
#[derive(Debug, Clone)]
pub(crate) struct GaussianMixture {
    log_weights: Vec<f64>,
    gaussians: Vec<Affine>,
}

impl GaussianMixture {
    /// From at least one Gaussian, each with a finite log weight. The weights are normalised.
    pub fn new(components: impl IntoIterator<Item = (f64, Affine)>) -> Self {
        let (mut log_weights, gaussians): (Vec<f64>, _) = components.into_iter().unzip();
        let log_total = log_weights.iter().copied().fold(f64::NEG_INFINITY, log_add);
        log_weights.iter_mut().for_each(|log_weight| *log_weight -= log_total);
        Self { log_weights, gaussians }
    }

    pub fn from_record(mut record: Record) -> Result<Self> {
        let log_weights = record.vector("log_weights")?;
        let gaussians = record.parts("gaussians", Affine::from_record)?;
        let total: f64 = log_weights.iter().map(|log_weight| log_weight.exp()).sum();
        record.require((total - 1.0).abs() < 1e-9, "weights that sum to 1")?;
        record.require(gaussians.len() == log_weights.len(), "one Gaussian for each weight")?;
        let is_even = gaussians.iter().all(|one| one.dim() == gaussians[0].dim());
        record.require(is_even, "Gaussians of one size")?;
        Ok(Self { log_weights, gaussians })
    }

    pub fn len(&self) -> usize {
        self.gaussians.len()
    }

    pub fn leading(&self, k: usize) -> Result<Self> {
        let gaussians = self.gaussians.iter().map(|one| one.leading(k)).collect::<Result<_>>()?;
        Ok(Self { log_weights: self.log_weights.clone(), gaussians })
    }

    /// The components of the law of the later variables, given the first ones, unless their weight
    /// is below `least`. With them comes the least squared Mahalanobis distance of `head`.
    pub fn given(&self, head: &[f64], least: f64) -> (Vec<(f64, Affine)>, f64) {
        let mut walk = Walk::new(self);
        for (j, &value) in head.iter().enumerate() {
            walk.turn_to(j);
            walk.observe(j, value);
        }
        let whitened = walk.whitened.chunks_exact(self.dim()).map(|all| &all[..head.len()]);
        let distance = whitened.clone().map(|t| dot(t, t)).fold(f64::INFINITY, f64::min);
        let components = (walk.log_weights.iter().zip(&self.gaussians).zip(whitened))
            .filter(|((log_weight, _), _)| **log_weight > least.ln())
            .map(|((log_weight, gaussian), t)| (*log_weight, gaussian.given_reference(t)));
        (components.collect(), distance)
    }

    fn apply(&self, direction: Direction, points: &mut [f64], log_densities: Option<&mut [f64]>) {
        let (mut walk, mut log_densities) = (Walk::new(self), log_densities.into_iter().flatten());
        for point in points.chunks_exact_mut(self.dim()) {
            walk.restart();
            let mut log_density = 0.0;
            for (j, value) in point.iter_mut().enumerate() {
                walk.turn_to(j);
                let given = value.clamp(-HUGE, HUGE);
                *value = match direction {
                    Direction::Forward => walk.solve(given),
                    Direction::Inverse => walk.score(given).0,
                };
                let x = if direction == Direction::Forward { *value } else { given };
                log_density += walk.observe(j, x);
            }
            if let Some(out) = log_densities.next() {
                *out = log_density.max(f64::NEG_INFINITY);
            }
        }
    }
}

/// One point's way through the variables, with a number for each component in most fields.
struct Walk<'a> {
    mixture: &'a GaussianMixture,
    /// Lₖ⁻¹ (x − mₖ) so far, one component after another.
    whitened: Vec<f64>,
    /// The law of the present variable.
    log_weights: Vec<f64>,
    weights: Vec<f64>,
    means: Vec<f64>,
    sds: Vec<f64>,
    tails: Vec<f64>,
    heights: Vec<f64>,
}

impl<'a> Walk<'a> {
    fn new(mixture: &'a GaussianMixture) -> Self {
        let row = || vec![0.0; mixture.len()];
        let mut walk = Self {
            mixture,
            whitened: vec![0.0; mixture.len() * mixture.dim()],
            log_weights: row(),
            weights: row(),
            means: row(),
            sds: row(),
            tails: row(),
            heights: row(),
        };
        walk.restart();
        walk
    }

    fn restart(&mut self) {
        self.log_weights.copy_from_slice(&self.mixture.log_weights);
        self.weights.copy_from_slice(&self.log_weights);
        elementary::exp(&mut self.weights);
    }

    fn turn_to(&mut self, j: usize) {
        let earlier = self.whitened.chunks_exact(self.mixture.dim());
        for (k, (gaussian, earlier)) in self.mixture.gaussians.iter().zip(earlier).enumerate() {
            self.means[k] = gaussian.mean()[j] + gaussian.factor().row_times(j, &earlier[..j]);
            self.sds[k] = gaussian.factor().diagonal()[j];
        }
    }

    fn standardised(&self, k: usize, x: f64) -> f64 {
        ((x - self.means[k]) / self.sds[k]).clamp(-HUGE, HUGE)
    }

    /// Fixes variable `j` at `x`, and returns its log density there.
    fn observe(&mut self, j: usize, x: f64) -> f64 {
        let dim = self.mixture.dim();
        self.heights.copy_from_slice(&self.sds);
        elementary::ln(&mut self.heights);
        let mut peak = f64::MIN;
        for k in 0..self.means.len() {
            let t = self.standardised(k, x);
            self.whitened[k * dim + j] = t;
            self.log_weights[k] -= 0.5 * t * t + self.heights[k];
            peak = peak.max(self.log_weights[k]);
        }
        self.log_weights.iter_mut().for_each(|log_weight| *log_weight -= peak);
        self.weights.copy_from_slice(&self.log_weights);
        elementary::exp(&mut self.weights);
        let total: f64 = self.weights.iter().sum();
        let (log_total, scale) = (total.ln(), total.recip());
        self.weights.iter_mut().for_each(|weight| *weight *= scale);
        self.log_weights.iter_mut().for_each(|log_weight| *log_weight -= log_total);
        peak + log_total - LOG_SQRT_2PI
    }

    /// Φ⁻¹(F(x)), from the nearer tail, and its slope.
    fn score(&mut self, x: f64) -> (f64, f64) {
        for k in 0..self.means.len() {
            let t = self.standardised(k, x);
            (self.tails[k], self.heights[k]) = (t, -0.5 * t * t);
        }
        to_signed_tails(&mut self.tails);
        elementary::exp(&mut self.heights);
        let (mut below, mut above, mut height) = (0.0, 0.0, 0.0);
        for (k, (weight, tail)) in self.weights.iter().zip(&self.tails).enumerate() {
            let (near, far) = (weight * tail.abs(), weight * (1.0 - tail.abs()));
            below += if tail.is_sign_negative() { near } else { far };
            above += if tail.is_sign_negative() { far } else { near };
            height += weight * self.heights[k] / self.sds[k];
        }
        let (tail, side) = if below < above { (below, -1.0) } else { (above, 1.0) };
        if tail < DEEP {
            return self.deep_score(x, side);
        }
        let mut score = [side * tail.min(0.5)];
        from_signed_tails(&mut score);
        (score[0], height * (0.5 * score[0] * score[0]).exp())
    }

    #[cold]
    fn deep_score(&self, x: f64, side: f64) -> (f64, f64) {
        let (mut log_tail, mut log_height) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
        for (k, log_weight) in self.log_weights.iter().enumerate() {
            let t = self.standardised(k, x);
            log_tail = log_add(log_tail, log_weight + xsf::log_ndtr(-side * t));
            log_height = log_add(log_height, log_weight - 0.5 * t * t - self.sds[k].ln());
        }
        let score = -side * xsf::ndtri_exp(log_tail);
        (score, (log_height + 0.5 * score * score).exp())
    }

    /// The x whose score is `r`. It lies between the components' own.
    fn solve(&mut self, r: f64) -> f64 {
        let (mut low, mut high, mut x) = (f64::INFINITY, f64::NEG_INFINITY, 0.0);
        for ((mean, sd), weight) in self.means.iter().zip(&self.sds).zip(&self.weights) {
            let own = mean + sd * r;
            (low, high, x) = (low.min(own), high.max(own), x + weight * own);
        }
        let mut steps = [high - low; 2];
        for _ in 0..MOST_STEPS {
            if steps[1] <= f64::EPSILON * x.abs() {
                break;
            }
            let (score, slope) = self.score(x);
            (low, high) = if score < r { (x, high) } else { (low, x) };
            let newton = x + (r - score) / slope;
            let is_inside = (low..=high).contains(&newton) && slope.is_finite();
            if (r - score).abs() < CLOSE * r.abs().max(1.0) {
                return if is_inside { newton } else { x };
            }
            let is_quick = is_inside && (newton - x).abs() < 0.5 * steps[0];
            let next = if is_quick { newton } else { low.midpoint(high) };
            (steps, x) = ([steps[1], (next - x).abs()], next);
        }
        x
    }
}

impl Map for GaussianMixture {
    fn dim(&self) -> usize {
        self.gaussians[0].dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Forward, points, log_densities);
        Ok(())
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Inverse, points, log_densities);
        Ok(())
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        let (mut own, mut scratch) = (vec![0.0; log_densities.len()], points.to_vec());
        let mut peaks = vec![f64::MIN; log_densities.len()];
        let sums = log_densities;
        sums.fill(0.0);
        for (log_weight, gaussian) in self.log_weights.iter().zip(&self.gaussians) {
            scratch.copy_from_slice(points);
            gaussian.inverse(&mut scratch, Some(&mut own))?;
            for ((sum, peak), own) in sums.iter_mut().zip(&mut peaks).zip(&own) {
                let gap = log_weight + own - *peak;
                if gap > 0.0 {
                    (*sum, *peak) = (*sum * (-gap).exp() + 1.0, log_weight + own);
                } else if gap > -40.0 {
                    *sum += gap.exp();
                }
            }
        }
        sums.iter_mut().zip(peaks).for_each(|(sum, peak)| *sum = peak + sum.ln());
        Ok(())
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        check_marginal_size(k, self.dim())?;
        if subset == Subset::Last && k < self.dim() {
            return Err(Error::invalid("subset", "cannot be \"last\" for a mixture of Gaussians"));
        }
        Ok(Arc::new(self.leading(k)?))
    }

    fn record(&self) -> Result<Record> {
        let gaussians = self.gaussians.iter().map(Map::record).collect::<Result<Vec<_>>>()?;
        let record = Record::new("gaussian_mixture").with_vector("log_weights", &self.log_weights);
        Ok(record.with_parts("gaussians", gaussians))
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::map::check_consistency;
    use crate::run::{Purpose, Stream, fill_normal, stream};

    const DIM: usize = 3;

    /// Components whose widths differ a hundredfold, and some of which lie far apart.
    fn random_mixture(stream: &mut Stream) -> GaussianMixture {
        let component = |stream: &mut Stream| {
            let width = 10f64.powf(stream.random_range(-2.0..0.0));
            let mean: Vec<f64> = (0..DIM).map(|_| stream.random_range(-1.0..1.0)).collect();
            let mut factor = vec![0.0; DIM * DIM];
            for (i, j) in (0..DIM).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                factor[i * DIM + j] = width * stream.random_range(0.2..1.0);
            }
            (stream.random_range(-5.0..0.0), Affine::from_factor(&mean, &factor).unwrap())
        };
        GaussianMixture::new((0..stream.random_range(1..12)).map(|_| component(stream)))
    }

    #[test]
    fn the_directions_are_inverse_far_into_the_tails_and_agree_on_the_density() {
        let stream = &mut stream(1, Purpose::Draws, 0);
        for scale in [1.0, 3.0, 50.0].repeat(10) {
            let (mixture, mut rs) = (random_mixture(stream), vec![0.0; 40 * DIM]);
            fill_normal(stream, &mut rs);
            rs.iter_mut().for_each(|r| *r *= scale);
            let there = mixture.eval_irt(&rs).unwrap();
            let back = mixture.eval_rt(&there.points).unwrap();
            let summed = mixture.eval_potential(&there.points).unwrap();
            let found = back.points.iter().chain(&back.potentials).chain(&summed);
            for (a, b) in found.zip(rs.iter().chain(there.potentials.iter().cycle())) {
                assert!((a - b).abs() < 1e-9 * b.abs().max(1.0), "{a} against {b}");
            }
            check_consistency(&mixture, true, true).unwrap();
        }
    }

    #[test]
    fn the_closed_form_conditional_is_the_slice_of_the_map() {
        let stream = &mut stream(2, Purpose::Draws, 0);
        for _ in 0..20 {
            let (mixture, rs) = (random_mixture(stream), [0.3, -1.2, 2.5, 0.0]);
            let head = [stream.random_range(-1.0..1.0)];
            let closed = GaussianMixture::new(mixture.given(&head, 0.0).0).eval_irt(&rs).unwrap();
            let sliced = mixture.condition(&head, Subset::First).unwrap();
            let potentials = sliced.eval_potential(&closed.points).unwrap();
            for (a, b) in potentials.iter().zip(&closed.potentials) {
                assert!((a - b).abs() < 1e-8, "{a} against {b}");
            }
        }
    }
}
