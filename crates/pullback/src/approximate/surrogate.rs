//! Polynomials fitted to stored evaluations.

use faer::Mat;
use serde::{Deserialize, Serialize};

use crate::distribution::Gaussian;
use crate::map::Map;
use crate::math::sums::dot;
use crate::model::Model;
use crate::run::{Error, Result, check_room, with_scratch};

const MOST_TERMS: usize = 500;
const HIGHEST_DEGREE: usize = 6;
/// A fit takes about a second with this many points and the most terms. Of more, it takes a share.
const MOST_POINTS: usize = 3000;
/// The squares of smaller coordinates are finite.
const LARGEST_COORDINATE: f64 = 1e150;
/// Keeps the coefficients bounded where the points do not determine them.
const RIDGE: f64 = 1e-6;

/// A cheap imitation of a log density or log-likelihood, fitted to evaluations of it.
///
/// It is a polynomial in coordinates that whiten the highest points, fitted by weighted least
/// squares, with the degree that predicts left-out points best. Beyond the ellipsoid that holds
/// those points it falls off linearly, and it nowhere rises much above the highest value. As the
/// coarse level of a [`DAKernel`](crate::mcmc::DAKernel) it costs no accuracy, however poor it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Surrogate {
    polynomial: Polynomial,
    ceiling: f64,
}

impl Surrogate {
    /// Fits `values` at `points` of `dim` coordinates. Values of −∞ or NaN are left out.
    pub fn fit(points: &[f64], dim: usize, values: &[f64]) -> Result<Self> {
        if dim == 0 || points.len() != values.len().saturating_mul(dim) {
            return Err(Error::invalid("values", "must have one entry for each point"));
        }
        if !points.iter().all(|x| x.abs() < LARGEST_COORDINATE) {
            return Err(Error::invalid("xs", "must be finite, and below 1e150 in size"));
        }
        if values.contains(&f64::INFINITY) {
            return Err(Error::invalid("values", "must be below +inf"));
        }
        check_room("xs", 3.0 * points.len() as f64 + 8.0 * values.len() as f64)?;
        let polynomial = Polynomial::fit(points, values, &Polynomial::weights(values, dim))?;
        Ok(Self { polynomial, ceiling: highest(values) + 0.5 * bulk(dim) })
    }

    /// The number of coordinates.
    pub fn dim(&self) -> usize {
        self.polynomial.frame.dim()
    }

    /// The weighted root mean square error at points that were left out of the fit in turn.
    pub fn error(&self) -> f64 {
        self.polynomial.error
    }
}

impl Model for Surrogate {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        if points.len() != values.len() * self.dim() {
            let (own, given) = (self.dim(), points.len() / values.len().max(1));
            return Err(Error::invalid("surrogate", format!("has {own} variables, not {given}")));
        }
        for (point, value) in points.chunks_exact(self.dim()).zip(values) {
            let (inside, beyond) = self.polynomial.value_and_overshoot(point)?;
            *value = inside.min(self.ceiling) - self.polynomial.radius * beyond;
        }
        Ok(())
    }
}

/// A polynomial within an ellipsoid, and constant along each ray beyond it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Polynomial {
    frame: Gaussian,
    radius: f64,
    /// Each monomial after the constant is an earlier one times a variable.
    monomials: Vec<(usize, usize)>,
    coefficients: Vec<f64>,
    error: f64,
}

impl PartialEq for Polynomial {
    fn eq(&self, other: &Self) -> bool {
        (self.frame.mean(), self.frame.factor(), &self.coefficients)
            == (other.frame.mean(), other.frame.factor(), &other.coefficients)
    }
}

fn highest(values: &[f64]) -> f64 {
    values.iter().fold(f64::MIN, |highest, &value| highest.max(value))
}

/// Most draws have a log density within this of the top.
fn bulk(dim: usize) -> f64 {
    3.0 + dim as f64
}

impl Polynomial {
    /// Weights for points with these log densities. Far below the top, only the order of magnitude
    /// of a value matters.
    pub fn weights(log_densities: &[f64], dim: usize) -> Vec<f64> {
        let (highest, bulk) = (highest(log_densities), bulk(dim));
        log_densities.iter().map(|value| (bulk / (highest - value).max(bulk)).powi(4)).collect()
    }

    /// The fit by least squares, with `weights` of at most 1. Values that are not finite are left out.
    pub fn fit(points: &[f64], values: &[f64], weights: &[f64]) -> Result<Self> {
        let mut rows: Vec<usize> = (0..values.len()).filter(|&at| values[at].is_finite()).collect();
        if rows.len() < 2 {
            return Err(Error::invalid("values", "must hold at least two finite numbers"));
        }
        let dim = points.len() / values.len();
        let point = |at: usize| &points[at * dim..][..dim];
        rows = rows.iter().copied().step_by(rows.len().div_ceil(MOST_POINTS)).collect();
        rows.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        let heavy = rows.partition_point(|&at| weights[at] > 0.01).max(rows.len().min(4 * dim));
        let frame =
            Gaussian::of_points(&Vec::from_iter(rows[..heavy].iter().map(|&at| point(at))))?;
        let mut white: Vec<f64> = rows.iter().flat_map(|&at| point(at)).copied().collect();
        frame.inverse(&mut white, None)?;
        let squares = white.chunks_exact(dim).map(|z| dot(z, z));
        let radius = 1.2 * squares.clone().take(heavy).fold(1.0, f64::max).sqrt();
        let inside: Vec<_> = (rows.iter().zip(white.chunks_exact(dim)).zip(squares))
            .filter_map(|(row, square)| (square <= radius * radius).then_some(row))
            .collect();

        let (mut monomials, sizes) = monomials(dim, MOST_TERMS.min(inside.len() / 2));
        let (count, terms) = (inside.len(), monomials.len() + 1);
        let mut design =
            Mat::from_fn(count + terms, terms, |i, j| f64::from(i == count + j) * RIDGE);
        let (mut misfits, mut features) = (vec![0.0; count + terms], vec![0.0; terms]);
        let (level, mut total) = (values[rows[0]], 0.0);
        for (i, (&at, z)) in inside.into_iter().enumerate() {
            expand(&monomials, z, &mut features);
            features
                .iter()
                .enumerate()
                .for_each(|(j, term)| design[(i, j)] = weights[at].sqrt() * term);
            misfits[i] = weights[at].sqrt() * (values[at] - level);
            total += weights[at];
        }
        let (mut coefficients, squared_error) = best_leading_fit(&design, misfits, count, &sizes);
        coefficients[0] += level;
        monomials.truncate(coefficients.len() - 1);
        Ok(Self { frame, radius, monomials, coefficients, error: (squared_error / total).sqrt() })
    }

    /// The value at `point`, and by how far that lies outside the ellipsoid in whitened units.
    pub fn value_and_overshoot(&self, point: &[f64]) -> Result<(f64, f64)> {
        with_scratch(point.len() + self.coefficients.len(), |room| {
            let (z, features) = room.split_at_mut(point.len());
            z.copy_from_slice(point);
            self.frame.inverse(z, None)?;
            let distance = dot(z, z).sqrt().max(self.radius);
            z.iter_mut().for_each(|z| *z *= self.radius / distance);
            expand(&self.monomials, z, features);
            Ok((dot(features, &self.coefficients), distance - self.radius))
        })
    }
}

/// At most `most` monomials in whole groups, and the count after each group. The groups are the
/// constant, the variables, their squares, their products, and then each higher degree.
fn monomials(dim: usize, most: usize) -> (Vec<(usize, usize)>, Vec<usize>) {
    let (mut all, mut sizes) = (Vec::<(usize, usize)>::new(), vec![1]);
    let mut parents = 0..1;
    for degree in 1..=HIGHEST_DEGREE {
        let last = |parent: usize| parent.checked_sub(1).map_or(0, |at| all[at].1);
        let children = |parent| (last(parent)..dim).map(move |variable| (parent, variable));
        let squares = parents.clone().filter(|_| degree == 2).map(|parent| (parent, last(parent)));
        let is_square =
            |&(parent, variable): &(usize, usize)| degree == 2 && variable == last(parent);
        let rest = parents.clone().flat_map(children).filter(|child| !is_square(child));
        let groups: [Vec<_>; 2] = [squares.collect(), rest.take(most).collect()];
        for group in groups {
            if all.len() + group.len() >= most {
                return (all, sizes);
            }
            all.extend(group);
            sizes.push(all.len() + 1);
        }
        parents = parents.end..all.len() + 1;
    }
    (all, sizes)
}

fn expand(monomials: &[(usize, usize)], z: &[f64], features: &mut [f64]) {
    features[0] = 1.0;
    for (at, &(parent, variable)) in monomials.iter().enumerate() {
        features[at + 1] = features[parent] * z[variable];
    }
}

/// Among the fits of `misfits` by the leading `sizes` columns, the one with the least sum of squared
/// leave-one-out errors over the first `count` rows, and that sum. One QR factorisation serves all.
fn best_leading_fit(
    design: &Mat<f64>,
    mut misfits: Vec<f64>,
    count: usize,
    sizes: &[usize],
) -> (Vec<f64>, f64) {
    let factors = design.qr();
    let (q, r) = (factors.compute_thin_Q(), factors.thin_R());
    let (mut coefficients, mut leverages) = (Vec::new(), vec![0.0; count]);
    let mut best = (1, f64::INFINITY);
    for column in (0..design.ncols()).map(|j| q.col_as_slice(j)) {
        let weight = dot(column, &misfits);
        coefficients.push(weight);
        misfits.iter_mut().zip(column).for_each(|(misfit, q)| *misfit -= weight * q);
        leverages.iter_mut().zip(column).for_each(|(leverage, q)| *leverage += q * q);
        let left_out = |(leverage, misfit): (&f64, &f64)| (misfit / (1.0 - leverage)).powi(2);
        let error: f64 = leverages.iter().zip(&misfits).map(left_out).sum();
        if sizes.contains(&coefficients.len()) && error < best.1 {
            best = (coefficients.len(), error);
        }
    }
    coefficients.truncate(best.0);
    for i in (0..best.0).rev() {
        let known: f64 = (i + 1..best.0).map(|j| r[(i, j)] * coefficients[j]).sum();
        coefficients[i] = (coefficients[i] - known) / r[(i, i)];
    }
    (coefficients, best.1)
}
