//! One part of the prior, within which the forward model is taken to be linear.

use faer::{Col, ColRef, Mat, MatRef, Side};

use super::simulations::Simulations;
use crate::map::{Affine, Map};
use crate::math::sums::dot;
use crate::math::triangular::lower_root;
use crate::run::{Error, Result};

/// A point with a smaller share than this is left out of a fit.
const LEAST_SHARE: f64 = 1e-3;
/// It keeps the covariance of v positive definite, even if the points lie in a plane.
const LEAST_WIDTH: f64 = 1e-9;
/// With more parameters, a cell keeps the prior's shape wherever its points do not gainsay that.
pub const FREE_PARAMETERS: usize = 4;
/// How sharply a split parts the points, per deviation. Overlap keeps the cells' sum smooth.
const SHARPNESS: f64 = 1.5;

/// Places in the [`Simulations`], each with the share of that point which is a cell's.
pub type Members = Vec<(usize, f64)>;

/// v ~ N(c, C) and w ~ N(A v + b, I + Σ), where Σ is the covariance of what is not linear in g.
pub struct Cell {
    /// The law of (v, w).
    gaussian: Affine,
    parameters: usize,
    /// Its share of the prior, and the number of points that its members are worth.
    pub mass: f64,
    pub size: f64,
    /// ½ tr (I + Σ)⁻¹, by which the noise lowers the mean of the log density.
    noise_cost: f64,
    pub members: Members,
}

impl Cell {
    /// The weighted least-squares fit, unless the members are too few. A cell that `is_whole` has
    /// the prior itself for the law of v.
    pub fn fit(all: &Simulations, members: Members, is_whole: bool) -> Result<Option<Self>> {
        let (k, width) = (all.parameters, all.width());
        let kept = members.iter().filter(|one| one.1 > LEAST_SHARE);
        let kept: Members = kept.map(|&(at, share)| (at, share * all.weight(at))).collect();
        let mass: f64 = kept.iter().map(|one| one.1).sum();
        let size = mass * mass / kept.iter().map(|one| one.1 * all.weight(one.0)).sum::<f64>();
        if size.is_nan() || size < (k + 2) as f64 {
            return Ok(None);
        }
        let point = |at: usize| &all.points[at * width..][..width];
        let mut mean = vec![0.0; width];
        for &(at, share) in &kept {
            mean.iter_mut().zip(point(at)).for_each(|(sum, x)| *sum += share / mass * x);
        }
        let roots: Vec<f64> = kept.iter().map(|one| (one.1 / mass).sqrt()).collect();
        let centred = Mat::from_fn(kept.len() + width, width, |row, j| match kept.get(row) {
            Some(&(at, _)) => roots[row] * (point(at)[j] - mean[j]),
            None => LEAST_WIDTH * f64::from(row - kept.len() == j),
        });
        // The factor of the moments is [[√C, 0], [A √C, √Σ]].
        let moments = lower_root(centred.as_ref());
        let (root, _, scaled_slope, rest) = moments.split_at(k, k);
        let mut slope = scaled_slope.to_owned();
        root.transpose().solve_upper_triangular_in_place(slope.as_mut().transpose_mut());

        let (own_centre, count) = (ColRef::from_slice(&mean[..k]), width - k);
        let (centre, root) = match k {
            _ if is_whole => (Col::zeros(k), Mat::identity(k, k)),
            ..=FREE_PARAMETERS => (own_centre.to_owned(), root.to_owned()),
            _ => without_noise(own_centre, root, size)?,
        };
        let unbiased = (size / (size - k as f64 - 1.0)).sqrt();
        let spread = Mat::from_fn(2 * count, count, |row, j| match row.checked_sub(count) {
            Some(row) => unbiased * rest[(j, row)],
            None => f64::from(row == j),
        });
        let spread = lower_root(spread.as_ref());
        let mut inverse = Mat::identity(count, count);
        spread.solve_lower_triangular_in_place(&mut inverse);

        let level = ColRef::from_slice(&mean[k..]) + &slope * (&centre - own_centre);
        let scaled_slope = &slope * &root;
        let entry = |i: usize, j: usize| match (i.checked_sub(k), j.checked_sub(k)) {
            (None, _) => root[(i, j)],
            (Some(i), None) => scaled_slope[(i, j)],
            (Some(i), Some(j)) => spread[(i, j)],
        };
        let gaussian = Affine::from_fn(centre.iter().chain(level.iter()).copied().collect(), entry);
        let noise_cost = 0.5 * inverse.squared_norm_l2();
        Ok(Some(Self { gaussian, parameters: k, mass, size, noise_cost, members }))
    }

    /// ½ log det (I + Σ): the divergence that the model's curvature costs at each point.
    pub fn loss(&self) -> f64 {
        self.gaussian.factor().diagonal()[self.parameters..].iter().map(|entry| entry.ln()).sum()
    }

    fn gather(&self, all: &Simulations) -> Vec<f64> {
        let width = all.width();
        let mut points = Vec::with_capacity(self.members.len() * width);
        self.members.iter().for_each(|one| points.extend(&all.points[one.0 * width..][..width]));
        points
    }

    /// Replaces each member's share by the log of the cell's weighted density there, averaged over
    /// the noise.
    pub fn bid(&mut self, all: &Simulations) -> Result<()> {
        let mut log_densities = vec![0.0; self.members.len()];
        self.gaussian.inverse(&mut self.gather(all), Some(&mut log_densities))?;
        let offset = self.mass.ln() - self.noise_cost;
        self.members.iter_mut().zip(log_densities).for_each(|(one, log)| one.1 = log + offset);
        Ok(())
    }

    /// The members of two halves, parted along the direction in which the residuals grow most.
    pub fn split(&self, all: &Simulations) -> Result<[Members; 2]> {
        let (k, mut whitened) = (self.parameters, self.gather(all));
        self.gaussian.inverse(&mut whitened, None)?;
        let points = MatRef::from_row_major_slice(&whitened, self.members.len(), all.width());
        let lengths: Vec<f64> =
            whitened.chunks_exact(all.width()).map(|x| dot(&x[k..], &x[k..]).sqrt()).collect();
        let shares: Vec<f64> = self.members.iter().map(|one| one.1 * all.weight(one.0)).collect();
        let usual = dot(&shares, &lengths) / self.mass;
        let ts = points.subcols(0, k);
        let weighted =
            Mat::from_fn(shares.len(), k, |at, j| shares[at] * (lengths[at] - usual) * ts[(at, j)]);
        let places = ts * eigen(ts.transpose() * weighted)?.1.col(k - 1);
        Ok([SHARPNESS, -SHARPNESS].map(|side| {
            let pairs = self.members.iter().zip(places.iter());
            pairs.map(|(&(at, share), t)| (at, share * xsf::ndtr(side * t))).collect()
        }))
    }

    /// The law of v.
    pub fn extent(&self) -> Result<Affine> {
        self.gaussian.leading(self.parameters)
    }

    /// The law of (w, v), whose factor gives that of v given w.
    pub fn data_first(&self) -> Affine {
        let (width, factor) = (self.gaussian.dim(), self.gaussian.factor());
        let place = |i: usize| (i + self.parameters) % width;
        let root =
            lower_root(Mat::from_fn(width, width, |j, i| factor.entry(place(i), j)).as_ref());
        let mean = (0..width).map(|i| self.gaussian.mean()[place(i)]).collect();
        Affine::from_fn(mean, |i, j| root[(i, j)])
    }
}

/// The eigenvalues of a symmetric matrix, from the lowest up, and its eigenvectors.
fn eigen(matrix: Mat<f64>) -> Result<(Vec<f64>, Mat<f64>)> {
    let eigen = (matrix.self_adjoint_eigen(Side::Lower))
        .map_err(|_| Error::Failed("the eigenvalues did not converge".into()))?;
    Ok((eigen.S().column_vector().iter().copied().collect(), eigen.U().to_owned()))
}

/// A mean and a covariance's factor, less what `size` draws from N(0, I) would show by chance.
///
/// Those have their eigenvalues within (1 ± √(k/size))² (Marchenko and Pastur 1967). Such an
/// eigenvalue becomes 1, and the mean along its vector is shrunk as by James and Stein.
fn without_noise(
    centre: ColRef<'_, f64>,
    root: MatRef<'_, f64>,
    size: f64,
) -> Result<(Col<f64>, Mat<f64>)> {
    let k = centre.nrows();
    let (values, vectors) = eigen(root * root.transpose())?;
    let sd = |i: usize| values[i].max(0.0).sqrt().max(LEAST_WIDTH);
    let is_chance = |i: usize| (sd(i) - 1.0).abs() < (k as f64 / size).sqrt();
    let mut along = vectors.transpose() * centre;
    let square: f64 = (0..k).filter(|&i| is_chance(i)).map(|i| along[i].powi(2)).sum();
    let kept = (1.0 - k as f64 / (size * square)).max(0.0);
    (0..k).filter(|&i| is_chance(i)).for_each(|i| along[i] *= kept);
    let axes = Mat::from_fn(k, k, |i, j| vectors[(j, i)] * if is_chance(i) { 1.0 } else { sd(i) });
    Ok((&vectors * along, lower_root(axes.as_ref())))
}
