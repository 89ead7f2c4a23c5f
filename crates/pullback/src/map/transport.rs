//! The [`Map`] trait.

use std::fmt::Debug;
use std::sync::Arc;

use super::batch::check_finite;
use super::{
    Chain, Conditionals, Direction, Given, Record, Slices, apply, apply_given, chain, differences,
    jacobians, unsaveable,
};
use crate::math::normal;
use crate::math::sobol::Sobol;
use crate::run::{Error, Purpose, Result, Silent, check_room, fill_normal, stream, zeros};

/// Which end of the variables a marginal keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Subset {
    /// The first k variables.
    #[default]
    First,
    /// The last k variables.
    Last,
}

/// Points that went through a map.
#[derive(Debug, Clone, PartialEq)]
pub struct Transported {
    /// The images, one point after another.
    pub points: Vec<f64>,
    /// −log p(x) for each point, where x is the point in the user's coordinates.
    pub potentials: Vec<f64>,
}

/// A map x = T(r) from the reference N(0, I). Its density p is that of T(r) for r ~ N(0, I).
///
/// A batch is a flat slice that holds one point after another. An implementation works in place,
/// on the calling thread, and gives each point the same bits whatever else is in the batch.
/// [`apply`] and the `eval_` methods add checks and threads.
pub trait Map: Debug + Send + Sync {
    /// The number of variables.
    fn dim(&self) -> usize;

    /// Replaces each r by x = T(r), and writes log p(x) if asked.
    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()>;

    /// Replaces each x by r = T⁻¹(x), and writes log p(x) if asked.
    ///
    /// Outside the support the density is zero and r may be infinite.
    fn inverse(&self, _points: &mut [f64], _log_densities: Option<&mut [f64]>) -> Result<()> {
        Err(Error::invalid("map", "has no inverse"))
    }

    /// Writes log p(x) for each point. A map overrides it if that is cheaper than inverting.
    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        self.inverse(&mut points.to_vec(), Some(log_densities))
    }

    /// The vector-Jacobian product: replaces each gradient g by ∇T(r)ᵀ g. `points` holds T(r).
    ///
    /// This and the two other derivatives default to differences of the map, at 2d points each.
    fn pull_back_gradients(
        &self,
        references: &[f64],
        _points: &[f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        // The rows of a Jacobian come with the same point, whose neighbours are mapped only once.
        let (dim, mut last, mut images) = (self.dim(), &[][..], Vec::new());
        for (r, gradient) in references.chunks_exact(dim).zip(gradients.chunks_exact_mut(dim)) {
            let weights = gradient.to_vec();
            gradient.fill(0.0);
            differences::add_gradient(r, gradient, |probes, values| {
                if r != last {
                    self.forward(probes, None)?;
                    (last, images) = (r, probes.to_vec());
                }
                for (value, x) in values.iter_mut().zip(images.chunks_exact(dim)) {
                    *value = x.iter().zip(&weights).map(|(x, weight)| x * weight).sum();
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Adds the gradient of log |det ∇T(r)| to each gradient. `points` holds T(r).
    fn add_log_det_gradients(
        &self,
        references: &[f64],
        _points: &[f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        let dim = self.dim();
        for (r, gradient) in references.chunks_exact(dim).zip(gradients.chunks_exact_mut(dim)) {
            differences::add_gradient(r, gradient, |probes, values| {
                self.forward(&mut probes.to_vec(), Some(values))?;
                for (value, r) in values.iter_mut().zip(probes.chunks_exact(dim)) {
                    *value = normal::log_density(r) - *value;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Adds the gradient of log p(x) to each gradient.
    fn add_log_density_gradients(&self, points: &[f64], gradients: &mut [f64]) -> Result<()> {
        let dim = self.dim();
        for (x, gradient) in points.chunks_exact(dim).zip(gradients.chunks_exact_mut(dim)) {
            differences::add_gradient(x, gradient, |xs, values| self.log_densities(xs, values))?;
        }
        Ok(())
    }

    /// Replaces each gradient g by Jᵀ g, where J is the Jacobian of T or of its inverse, and adds the
    /// gradient of −log p if `chain` asks for it.
    ///
    /// Each point has the same number of gradients, one after another. The default is made of the
    /// three methods above. A map overrides it if they can share their work.
    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        chain::from_parts(self, chain, gradients)
    }

    /// The map of the marginal of the first or last `k` variables.
    ///
    /// For [`Subset::First`] it must be the leading block of this map, which is then triangular.
    fn marginal(&self, _subset: Subset, _k: usize) -> Result<Arc<dyn Map>> {
        Err(Error::invalid("map", "is not triangular, so it has no marginals"))
    }

    /// The conditionals given the first or last `k` variables, for 1 ≤ k < d. By default they are
    /// slices of the map, which needs [`marginal`](Self::marginal) and an inverse.
    fn conditionals(&self, subset: Subset, k: usize) -> Result<Box<dyn Conditionals>> {
        if subset == Subset::Last && !self.is_product() {
            return Err(needs_independence());
        }
        Slices::of(self.marginal(subset, self.dim())?, subset, k)
    }

    /// The map of the other variables, given that the first or last ones are `y`.
    ///
    /// ```
    /// use pullback::map::Affine;
    /// use pullback::{Map, Subset};
    ///
    /// let joint = Affine::from_covariance(&[0.0, 0.0], &[4.0, 2.0, 2.0, 2.0])?;
    /// let given_three = joint.condition(&[3.0], Subset::First)?;
    /// assert_eq!(given_three.eval_irt(&[0.0, 1.0])?.points, [1.5, 2.5]);
    /// # Ok::<(), pullback::Error>(())
    /// ```
    fn condition(&self, y: &[f64], subset: Subset) -> Result<Arc<dyn Map>> {
        Given::one(y).rest_of(self.dim())?;
        check_finite("y", y, 0, y.len())?;
        self.conditionals(subset, y.len())?.at(y)
    }

    /// Whether each variable depends on its own reference coordinate alone.
    fn is_product(&self) -> bool {
        false
    }

    /// Whether it is known to be affine, so that its law is Gaussian.
    fn is_affine(&self) -> bool {
        false
    }

    /// Whether each call has a high fixed cost, as one into Python has. It then gets large batches.
    fn has_call_overhead(&self) -> bool {
        false
    }

    /// The variables' names, if they have any.
    fn names(&self) -> Option<&[String]> {
        None
    }

    /// Reasons to doubt that the map covers its target. Results drawn through it repeat them.
    fn warnings(&self) -> &[String] {
        &[]
    }

    /// The map as plain data, for [`saved`](crate::saved). Only the library's own maps have that.
    fn record(&self) -> Result<Record> {
        Err(unsaveable(&format_args!("the map {:.200}", format!("{self:?}"))))
    }

    /// The inverse Rosenblatt transport: T(r) and −log p(T(r)) for each reference point.
    fn eval_irt(&self, rs: &[f64]) -> Result<Transported> {
        transported(self, Direction::Forward, rs)
    }

    /// The Rosenblatt transport: T⁻¹(x) and −log p(x) for each point.
    fn eval_rt(&self, xs: &[f64]) -> Result<Transported> {
        transported(self, Direction::Inverse, xs)
    }

    /// The Jacobian of T at each reference point: d × d numbers, with ∂xᵢ/∂rⱼ in row i and column j.
    fn eval_irt_jac(&self, rs: &[f64]) -> Result<Vec<f64>> {
        let mut matrices = zeros("rs", &[rs.len(), self.dim()])?;
        jacobians(self, Direction::Forward, rs, &mut matrices, &Silent).map(|()| matrices)
    }

    /// The Jacobian of T⁻¹ at each point. Outside the support it is not finite.
    fn eval_rt_jac(&self, xs: &[f64]) -> Result<Vec<f64>> {
        let mut matrices = zeros("xs", &[xs.len(), self.dim()])?;
        jacobians(self, Direction::Inverse, xs, &mut matrices, &Silent).map(|()| matrices)
    }

    /// −log p(x) for each point; p is normalised.
    fn eval_potential(&self, xs: &[f64]) -> Result<Vec<f64>> {
        let mut potentials = zeros("xs", &[xs.len() / self.dim()])?;
        apply(self, Direction::Inverse, Some(xs), None, Some(&mut potentials), &Silent)?;
        Ok(potentials)
    }

    /// The conditional inverse Rosenblatt transport: x = T(r | y) and −log p(x | y) for each
    /// reference point.
    fn eval_cirt(&self, given: Given, rs: &[f64]) -> Result<Transported> {
        transported_given(self, given, Direction::Forward, rs)
    }

    /// −log p(x | y) for each point; p is normalised.
    fn eval_potential_cond(&self, given: Given, xs: &[f64]) -> Result<Vec<f64>> {
        Ok(transported_given(self, given, Direction::Inverse, xs)?.potentials)
    }

    /// p(x) for each point.
    fn eval_pdf(&self, xs: &[f64]) -> Result<Vec<f64>> {
        Ok(self.eval_potential(xs)?.into_iter().map(|potential| (-potential).exp()).collect())
    }

    /// `n` independent draws from p.
    fn random(&self, n: usize, seed: u64) -> Result<Vec<f64>> {
        let mut points = zeros("n", &[n, self.dim()])?;
        fill_normal(&mut stream(seed, Purpose::Draws, 0), &mut points);
        apply(self, Direction::Forward, None, Some(&mut points), None, &Silent)?;
        Ok(points)
    }

    /// The images of the first `n` scrambled Sobol points. Each follows p, and together they are more
    /// even than independent draws, most of all if `n` is a power of two.
    fn sobol(&self, n: usize, seed: u64) -> Result<Vec<f64>> {
        let mut points = zeros("n", &[n, self.dim()])?;
        Sobol::new(self.dim(), &mut stream(seed, Purpose::Draws, 0))?.fill_normal(&mut points)?;
        apply(self, Direction::Forward, None, Some(&mut points), None, &Silent)?;
        Ok(points)
    }
}

fn transported<M: Map + ?Sized>(
    map: &M,
    direction: Direction,
    source: &[f64],
) -> Result<Transported> {
    check_room(direction.argument(), (source.len() + source.len() / map.dim()) as f64)?;
    let mut points = zeros(direction.argument(), &[source.len()])?;
    let mut potentials = zeros(direction.argument(), &[source.len() / map.dim()])?;
    apply(map, direction, Some(source), Some(&mut points), Some(&mut potentials), &Silent)?;
    Ok(Transported { points, potentials })
}

fn transported_given<M: Map + ?Sized>(
    map: &M,
    given: Given,
    direction: Direction,
    source: &[f64],
) -> Result<Transported> {
    check_room(direction.argument(), 2.0 * source.len() as f64)?;
    let mut potentials = zeros(direction.argument(), &[source.len() / given.rest_of(map.dim())?])?;
    let mut points = source.to_vec();
    apply_given(map, given, direction, &mut points, &mut potentials, &Silent)?;
    Ok(Transported { points, potentials })
}

/// Refuses the last variables of a map that is triangular only from the first.
pub(super) fn needs_independence() -> Error {
    let reason = "\"last\" needs a prior with independent variables: put those variables first";
    Error::invalid("subset", reason)
}

/// Refuses a marginal of `k` variables out of `dim` unless 1 ≤ k ≤ dim.
pub fn check_marginal_size(k: usize, dim: usize) -> Result<()> {
    if (1..=dim).contains(&k) {
        return Ok(());
    }
    Err(Error::invalid("k", format!("must be from 1 to the map's {dim} variables, not {k}")))
}
