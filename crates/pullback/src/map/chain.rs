//! The chain rule through a map, in either direction.

use std::borrow::Cow;

use faer::MatMut;
use faer::linalg::solvers::Solve;

use super::{Direction, Map};
use crate::math::identity;
use crate::run::Result;

/// Where, and which way, [`Map::chain_gradients`] differentiates a map.
#[derive(Debug, Clone, Copy)]
pub struct Chain<'a> {
    /// Whether it is T that is differentiated, or its inverse.
    pub direction: Direction,
    /// What goes into the map in that direction: reference points r, or else points x.
    pub inputs: &'a [f64],
    /// What comes out, if that is at hand.
    pub images: Option<&'a [f64]>,
    /// Whether to add the gradient of −log p(x), as a function of the input.
    pub adds_potential: bool,
}

impl<'a> Chain<'a> {
    /// The plain vector-Jacobian product at `inputs`.
    pub fn new(direction: Direction, inputs: &'a [f64]) -> Self {
        Self { direction, inputs, images: None, adds_potential: false }
    }

    /// The same request for a part of the map, which has `rs` on one side and `xs` on the other.
    pub(crate) fn between<'b>(self, rs: &'b [f64], xs: &'b [f64]) -> Chain<'b> {
        let (inputs, images) = if self.is_forward() { (rs, xs) } else { (xs, rs) };
        Chain { inputs, images: Some(images), ..self }
    }

    pub(crate) fn is_forward(self) -> bool {
        self.direction == Direction::Forward
    }

    /// The reference points and the points x. `map` finds those that are not at hand.
    pub(crate) fn sides<M: Map + ?Sized>(self, map: &M) -> Result<[Cow<'a, [f64]>; 2]> {
        let mut images = Cow::Borrowed(self.images.unwrap_or(self.inputs));
        match (self.images, self.direction) {
            (Some(_), _) => {}
            (None, Direction::Forward) => map.forward(images.to_mut(), None)?,
            (None, Direction::Inverse) => map.inverse(images.to_mut(), None)?,
        }
        let inputs = Cow::Borrowed(self.inputs);
        Ok(if self.is_forward() { [inputs, images] } else { [images, inputs] })
    }

    /// The chain rule through x = mean + L r. `solve` replaces one gradient g by L⁻ᵀ g.
    pub(crate) fn through_affine(
        self,
        map: &dyn Map,
        gradients: &mut [f64],
        solve: impl Fn(&mut [f64]) -> Result<()>,
    ) -> Result<()> {
        if self.is_forward() {
            map.pull_back_gradients(&[], &[], gradients)?;
        }
        if self.adds_potential {
            let rs = if self.is_forward() { self.inputs } else { &self.sides(map)?[0] };
            update(gradients, rs, map.dim(), |slope, r| slope + r);
        }
        if self.is_forward() {
            return Ok(());
        }
        gradients.chunks_exact_mut(map.dim()).try_for_each(solve)
    }

    /// Does `work`, which goes through a map beneath another one. Such a map contributes its density
    /// over ρ, at its outputs `us`.
    pub(crate) fn over_reference(
        self,
        (us, dim): (&[f64], usize),
        gradients: &mut [f64],
        work: impl FnOnce(&mut [f64]) -> Result<()>,
    ) -> Result<()> {
        if self.adds_potential && self.is_forward() {
            update(gradients, us, dim, |slope, u| slope - u);
        }
        work(gradients)?;
        if self.adds_potential && !self.is_forward() {
            update(gradients, us, dim, |slope, u| slope - u);
        }
        Ok(())
    }
}

/// Combines each of a point's gradients, entry by entry, with that point's row of `values`.
#[inline]
fn update(gradients: &mut [f64], values: &[f64], dim: usize, combine: impl Fn(f64, f64) -> f64) {
    let len = (gradients.len() / values.len().max(1)).max(1) * dim;
    for (gradients, values) in gradients.chunks_exact_mut(len).zip(values.chunks_exact(dim)) {
        for gradient in gradients.chunks_exact_mut(dim) {
            gradient.iter_mut().zip(values).for_each(|(slope, &by)| *slope = combine(*slope, by));
        }
    }
}

/// [`Map::chain_gradients`] from the map's three simpler derivatives.
pub(super) fn from_parts<M: Map + ?Sized>(
    map: &M,
    chain: Chain<'_>,
    gradients: &mut [f64],
) -> Result<()> {
    let ([rs, xs], dim) = (chain.sides(map)?, map.dim());
    // Along the forward direction, −log p(T(r)) = log |det ∇T(r)| − log ρ(r).
    let add_potential = |gradients: &mut [f64]| -> Result<()> {
        map.add_log_det_gradients(&rs, &xs, gradients)?;
        gradients.iter_mut().zip(&*rs).for_each(|(slope, r)| *slope += r);
        Ok(())
    };
    if chain.is_forward() && gradients.len() == rs.len() {
        map.pull_back_gradients(&rs, &xs, gradients)?;
        return if chain.adds_potential { add_potential(gradients) } else { Ok(()) };
    }
    if map.is_product() {
        let mut slopes = vec![1.0; rs.len()];
        map.pull_back_gradients(&rs, &xs, &mut slopes)?;
        if !chain.is_forward() {
            slopes.iter_mut().for_each(|slope| *slope = slope.recip());
        }
        update(gradients, &slopes, dim, |slope, by| slope * by);
    } else {
        let each = (gradients.len() / rs.len().max(1)).max(1);
        let points = rs.chunks_exact(dim).zip(xs.chunks_exact(dim));
        for ((r, x), gradients) in points.zip(gradients.chunks_exact_mut(each * dim)) {
            if chain.is_forward() {
                map.pull_back_gradients(&r.repeat(each), &x.repeat(each), gradients)?;
                continue;
            }
            let mut rows = identity(dim);
            map.pull_back_gradients(&r.repeat(dim), &x.repeat(dim), &mut rows)?;
            let transposed = MatMut::from_column_major_slice_mut(&mut rows, dim, dim);
            let gradients = MatMut::from_column_major_slice_mut(gradients, dim, each);
            transposed.partial_piv_lu().solve_in_place(gradients);
        }
    }
    if chain.adds_potential {
        let mut terms = vec![0.0; rs.len()];
        if chain.is_forward() {
            add_potential(&mut terms)?;
        } else {
            map.add_log_density_gradients(&xs, &mut terms)?;
        }
        let sign = if chain.is_forward() { 1.0 } else { -1.0 };
        update(gradients, &terms, dim, |slope, term| slope + sign * term);
    }
    Ok(())
}

/// The gradient of −log p alone.
pub(crate) fn potential_gradients(map: &dyn Map, chain: Chain<'_>) -> Result<Vec<f64>> {
    let mut gradients = vec![0.0; chain.inputs.len()];
    map.chain_gradients(Chain { adds_potential: true, ..chain }, &mut gradients)?;
    Ok(gradients)
}

/// The three simpler derivatives of a [`Map`] that has its own `chain_gradients`.
macro_rules! derivatives_by_chain {
    () => {
        fn pull_back_gradients(&self, rs: &[f64], xs: &[f64], gradients: &mut [f64]) -> Result<()> {
            let chain = $crate::map::Chain::new($crate::map::Direction::Forward, rs);
            self.chain_gradients(chain.between(rs, xs), gradients)
        }

        fn add_log_det_gradients(&self, rs: &[f64], xs: &[f64], sums: &mut [f64]) -> Result<()> {
            let chain = $crate::map::Chain::new($crate::map::Direction::Forward, rs);
            let terms = $crate::map::potential_gradients(self, chain.between(rs, xs))?;
            sums.iter_mut().zip(terms).zip(rs).for_each(|((sum, term), r)| *sum += term - r);
            Ok(())
        }

        fn add_log_density_gradients(&self, xs: &[f64], sums: &mut [f64]) -> Result<()> {
            let chain = $crate::map::Chain::new($crate::map::Direction::Inverse, xs);
            let terms = $crate::map::potential_gradients(self, chain)?;
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum -= term);
            Ok(())
        }
    };
}
pub(crate) use derivatives_by_chain;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Purpose, fill_normal, stream};
    use crate::saved::tests::MAPS;

    /// A map without its own derivatives, so that it falls back on differences.
    #[derive(Debug)]
    struct Bare<'a>(&'a dyn Map);

    impl Map for Bare<'_> {
        fn dim(&self) -> usize {
            self.0.dim()
        }

        fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
            self.0.forward(points, log_densities)
        }

        fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
            self.0.inverse(points, log_densities)
        }
    }

    #[test]
    fn every_kind_of_map_has_the_derivatives_of_its_values() {
        let invertible = MAPS.iter().filter(|map| map.eval_rt(&vec![0.5; map.dim()]).is_ok());
        for (kind, map) in invertible.enumerate() {
            let mut numbers = vec![0.0; 15 * map.dim()];
            fill_normal(&mut stream(1, Purpose::Draws, 0), &mut numbers);
            let (rs, weights) = numbers.split_at(5 * map.dim());
            let xs = &map.eval_irt(rs).unwrap().points;
            let derivatives = |map: &dyn Map| -> Result<Vec<Vec<f64>>> {
                let mut all = vec![weights[..rs.len()].to_vec(); 3];
                map.pull_back_gradients(rs, xs, &mut all[0])?;
                map.add_log_det_gradients(rs, xs, &mut all[1])?;
                map.add_log_density_gradients(xs, &mut all[2])?;
                for (direction, inputs) in [(Direction::Forward, rs), (Direction::Inverse, xs)] {
                    let chain = Chain { adds_potential: true, ..Chain::new(direction, inputs) };
                    let mut two_each = weights.to_vec();
                    map.chain_gradients(chain, &mut two_each)?;
                    all.push(two_each);
                }
                Ok(all)
            };
            let (found, expected) = (derivatives(&**map), derivatives(&Bare(&**map)));
            for (a, b) in found.unwrap().concat().iter().zip(expected.unwrap().concat()) {
                assert!((a - b).abs() < 1e-5 * (1.0 + b.abs()), "map {kind}: {a} is not {b}");
            }
        }
    }
}
