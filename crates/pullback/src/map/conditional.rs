//! The law of some of a map's variables, given the others.

use std::sync::Arc;

use super::batch::check_finite;
use super::{
    Chain, Direction, Map, ReadMap, Record, Subset, apply, check_marginal_size,
    derivatives_by_chain,
};
use crate::run::{Error, Monitor, Result, for_each, thread_count};

/// Points that are joined to their y at a time.
const BLOCK: usize = 256;
/// Blocks per thread between two checks of the monitor.
const ROUND_BLOCKS: usize = 16;

/// The values y of the variables to condition on: one y for all points, or one for each.
#[derive(Debug, Clone, Copy)]
pub struct Given<'a> {
    /// One y after another.
    pub ys: &'a [f64],
    /// The number of variables in a y.
    pub size: usize,
    /// Whether they are the map's first or last variables.
    pub subset: Subset,
}

impl<'a> Given<'a> {
    /// One y, of the first variables.
    pub fn one(y: &'a [f64]) -> Self {
        Self::rows(y, y.len())
    }

    /// One y for each point, of the first `size` variables.
    pub fn rows(ys: &'a [f64], size: usize) -> Self {
        Self { ys, size, subset: Subset::First }
    }

    /// The number of variables that are left of a map's `dim`. At least one must be, and one given.
    pub fn rest_of(&self, dim: usize) -> Result<usize> {
        if (1..dim).contains(&self.size) {
            return Ok(dim - self.size);
        }
        let size = self.size;
        let reason = format!("must fix some but not all of the map's {dim} variables, not {size}");
        Err(Error::invalid("y", reason))
    }
}

/// The conditional laws of a map, for every value y of one block of its variables.
pub trait Conditionals: Send + Sync {
    /// The map of the other variables, given one finite y.
    fn at(&self, y: &[f64]) -> Result<Arc<dyn Map>>;

    /// Sends each point through the map of its own y, and writes log p(x | y).
    fn transport(
        &self,
        direction: Direction,
        ys: &[f64],
        points: &mut [f64],
        log_densities: &mut [f64],
    ) -> Result<()> {
        let count = log_densities.len();
        let rows = ys.chunks(ys.len() / count).zip(points.chunks_mut(points.len() / count));
        rows.zip(log_densities.chunks_mut(1))
            .try_for_each(|((y, point), out)| direction.through(&*self.at(y)?, point, Some(out)))
    }
}

/// Maps `points` in place through the conditionals of `map`, and writes −log p(x | y).
///
/// It is [`apply`] for conditionals: checked, threaded, and in bounded memory.
pub fn apply_given<M: Map + ?Sized>(
    map: &M,
    given: Given,
    direction: Direction,
    points: &mut [f64],
    potentials: &mut [f64],
    monitor: &dyn Monitor,
) -> Result<()> {
    let (Given { ys, size, subset }, dim) = (given, given.rest_of(map.dim())?);
    let (name, count) = (direction.argument(), potentials.len());
    if Some(points.len()) != count.checked_mul(dim) {
        let reason = format!("must hold whole points of the {dim} variables that are not given");
        return Err(Error::invalid(name, reason));
    }
    if ys.len() == size {
        let conditional = map.condition(ys, subset)?;
        return apply(&*conditional, direction, None, Some(points), Some(potentials), monitor);
    }
    if Some(ys.len()) != count.checked_mul(size) {
        let rows = ys.len() as f64 / size as f64;
        let reason = format!("must have one row, or one for each of {count} points, not {rows}");
        return Err(Error::invalid("ys", reason));
    }
    check_finite("ys", ys, 0, size)?;
    check_finite(name, points, 0, dim)?;
    let conditionals = map.conditionals(subset, size)?;
    let blocks = ys.chunks(BLOCK * size).zip(points.chunks_mut(BLOCK * dim));
    let mut blocks = blocks.zip(potentials.chunks_mut(BLOCK));
    while blocks.len() > 0 {
        for_each(blocks.by_ref().take(ROUND_BLOCKS * thread_count()), |((ys, points), out)| {
            conditionals.transport(direction, ys, points, out)?;
            out.iter_mut().for_each(|log_density| *log_density = -*log_density);
            Ok(())
        })?;
        monitor.check()?;
    }
    Ok(())
}

/// The conditionals of a triangular map T(r_y, r) = (T_y(r_y), T_x(r_y, r)).
///
/// The map of x given y is r ↦ T_x(T_y⁻¹(y), r), and its density is p(y, x)/p(y). Cui, Dolgov and
/// Zahm (2023), "Scalable conditional deep inverse Rosenblatt transports using tensor trains and
/// gradient-based dimension reduction".
#[derive(Debug, Clone)]
pub(crate) struct Slices {
    joint: Arc<dyn Map>,
    /// T_y.
    marginal: Arc<dyn Map>,
    subset: Subset,
}

impl Slices {
    /// `joint` must be triangular from the end `subset`.
    pub fn of(joint: Arc<dyn Map>, subset: Subset, k: usize) -> Result<Box<dyn Conditionals>> {
        Ok(Box::new(Self { marginal: joint.marginal(subset, k)?, joint, subset }))
    }

    /// The sizes of y and of x.
    fn sizes(&self) -> (usize, usize) {
        (self.marginal.dim(), self.joint.dim() - self.marginal.dim())
    }

    /// Where y and x begin within a joint point.
    fn starts(&self) -> (usize, usize) {
        let (size, dim) = self.sizes();
        if self.subset == Subset::First { (0, size) } else { (dim, 0) }
    }

    /// T_y⁻¹(y) and log p(y), for each y.
    fn locate(&self, ys: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let size = self.marginal.dim();
        let (mut references, mut log_densities) = (ys.to_vec(), vec![0.0; ys.len() / size]);
        self.marginal.inverse(&mut references, Some(&mut log_densities))?;
        let is_inside = |at: usize| {
            log_densities[at].is_finite()
                && references[at * size..][..size].iter().all(|r| r.is_finite())
        };
        match (0..log_densities.len()).find(|&at| !is_inside(at)) {
            Some(at) => Err(outside_support(&ys[at * size..][..size])),
            None => Ok((references, log_densities)),
        }
    }

    /// Joint points, from the points and one head or one for each.
    fn join(&self, heads: &[f64], points: &[f64]) -> Vec<f64> {
        let ((size, dim), (head_start, start)) = (self.sizes(), self.starts());
        let mut rows = vec![0.0; points.len() / dim * (size + dim)];
        // By columns, since rows are often too short to pay for a call to copy them.
        let (width, heads_step) = (size + dim, if heads.len() == size { 0 } else { size });
        for j in 0..size {
            let column = rows.chunks_exact_mut(width).zip(0..);
            column.for_each(|(row, at)| row[head_start + j] = heads[at * heads_step + j]);
        }
        for j in 0..dim {
            let pairs = rows.chunks_exact_mut(width).zip(points.chunks_exact(dim));
            pairs.for_each(|(row, point)| row[start + j] = point[j]);
        }
        rows
    }

    /// Lets `work` change joint points, and keeps what it makes of `points`.
    fn in_joint(
        &self,
        heads: &[f64],
        points: &mut [f64],
        work: impl FnOnce(&mut [f64]) -> Result<()>,
    ) -> Result<()> {
        let ((size, dim), (_, start)) = (self.sizes(), self.starts());
        let mut rows = self.join(heads, points);
        work(&mut rows)?;
        for j in 0..dim {
            let pairs = points.chunks_exact_mut(dim).zip(rows.chunks_exact(size + dim));
            pairs.for_each(|(point, row)| point[j] = row[start + j]);
        }
        Ok(())
    }

    /// Transports points, given their y with what [`locate`](Self::locate) says of it.
    fn through(
        &self,
        direction: Direction,
        [ys, references, log_marginals]: [&[f64]; 3],
        points: &mut [f64],
        mut log_densities: Option<&mut [f64]>,
    ) -> Result<()> {
        let out = log_densities.as_deref_mut();
        match direction {
            Direction::Forward => {
                self.in_joint(references, points, |rows| self.joint.forward(rows, out))?
            }
            Direction::Inverse => {
                self.in_joint(ys, points, |rows| self.joint.inverse(rows, out))?
            }
        }
        let pairs = log_densities.into_iter().flatten().zip(log_marginals.iter().cycle());
        pairs.for_each(|(log_density, log_marginal)| *log_density -= log_marginal);
        Ok(())
    }
}

impl Conditionals for Slices {
    fn at(&self, y: &[f64]) -> Result<Arc<dyn Map>> {
        let (reference, log_marginal) = self.locate(y)?;
        Ok(Arc::new(Conditional { slices: self.clone(), y: y.to_vec(), reference, log_marginal }))
    }

    fn transport(
        &self,
        direction: Direction,
        ys: &[f64],
        points: &mut [f64],
        log_densities: &mut [f64],
    ) -> Result<()> {
        let (references, log_marginals) = self.locate(ys)?;
        self.through(direction, [ys, &references, &log_marginals], points, Some(log_densities))
    }
}

/// Refuses a y at which a map has no conditional.
pub(crate) fn outside_support(y: &[f64]) -> Error {
    Error::invalid("y", format!("must lie inside the map's support, but {y:?} does not"))
}

/// One of the [`Slices`].
#[derive(Debug, Clone)]
pub(crate) struct Conditional {
    slices: Slices,
    y: Vec<f64>,
    reference: Vec<f64>,
    log_marginal: Vec<f64>,
}

impl Conditional {
    pub fn from_record(mut record: Record, read: ReadMap) -> Result<Arc<dyn Map>> {
        let subset = if record.value("given_last")? { Subset::Last } else { Subset::First };
        record.part("joint", read)?.condition(&record.vector("y")?, subset)
    }

    fn apply(
        &self,
        direction: Direction,
        points: &mut [f64],
        log_densities: Option<&mut [f64]>,
    ) -> Result<()> {
        let given = [&self.y[..], &self.reference, &self.log_marginal];
        let mut log_densities = log_densities.map(|all| all.chunks_mut(BLOCK));
        points.chunks_mut(BLOCK * self.dim()).try_for_each(|points| {
            let out = log_densities.as_mut().and_then(Iterator::next);
            self.slices.through(direction, given, points, out)
        })
    }
}

impl Map for Conditional {
    fn dim(&self) -> usize {
        self.slices.sizes().1
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Forward, points, log_densities)
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Inverse, points, log_densities)
    }

    derivatives_by_chain!();

    /// As y does not depend on r, our gradients are part of the joint map's.
    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        let (slices, mut heads) = (&self.slices, [&self.reference, &self.y]);
        if !chain.is_forward() {
            heads.reverse();
        }
        let inputs = &slices.join(heads[0], chain.inputs);
        let images = chain.images.map(|images| slices.join(heads[1], images));
        let chain = Chain { inputs, images: images.as_deref(), ..chain };
        let zeros = vec![0.0; self.y.len()];
        slices.in_joint(&zeros, gradients, |rows| slices.joint.chain_gradients(chain, rows))
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        check_marginal_size(k, self.dim())?;
        if k == self.dim() {
            return Ok(Arc::new(self.clone()));
        }
        if subset != self.slices.subset {
            return Err(Error::invalid("subset", "must be the end at which y was given"));
        }
        self.slices.joint.marginal(subset, self.y.len() + k)?.condition(&self.y, subset)
    }

    fn is_product(&self) -> bool {
        self.slices.joint.is_product()
    }

    fn names(&self) -> Option<&[String]> {
        self.slices.joint.names().map(|names| &names[self.slices.starts().1..][..self.dim()])
    }

    fn warnings(&self) -> &[String] {
        self.slices.joint.warnings()
    }

    fn record(&self) -> Result<Record> {
        Record::new("conditional")
            .with_part("joint", self.slices.joint.record()?)
            .with_vector("y", &self.y)
            .with("given_last", self.slices.subset == Subset::Last)
    }
}
