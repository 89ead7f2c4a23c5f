//! Sends a batch of any size through a map: checked, threaded, and in bounded memory.

use super::{Chain, Map};
use crate::run::{Error, Monitor, Result, check_room, for_each, numbers_in, thread_count};

/// Numbers per task: enough to pay for waking a thread, and few enough to stay in cache.
const TASK_VALUES: usize = 4096;
/// The same for a map whose calls have a high fixed cost.
const LARGE_TASK_VALUES: usize = 1 << 16;
/// The same for Jacobians, whose entries are much cheaper than a point's coordinates.
const JACOBIAN_TASK_VALUES: usize = 16_384;
/// A task never has fewer points, so that a layer's tables are reused while they are in cache.
const MIN_TASK_POINTS: usize = 256;
/// Tasks per thread between two checks of the monitor.
const ROUND_TASKS: usize = 64;

/// Which way points go through a map.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the reference to the user's coordinates.
    Forward,
    /// From the user's coordinates to the reference.
    Inverse,
}

impl Direction {
    /// [`Map::forward`] or [`Map::inverse`].
    #[inline]
    pub(crate) fn through(
        self,
        map: &(impl Map + ?Sized),
        points: &mut [f64],
        log_densities: Option<&mut [f64]>,
    ) -> Result<()> {
        match self {
            Self::Forward => map.forward(points, log_densities),
            Self::Inverse => map.inverse(points, log_densities),
        }
    }
}

impl Direction {
    /// The name under which users pass the points.
    pub fn argument(self) -> &'static str {
        match self {
            Self::Forward => "rs",
            Self::Inverse => "xs",
        }
    }
}

/// Maps the points of `source` into `images` and writes −log p(x) to `potentials`.
///
/// Without a `source`, `images` is mapped in place. Either output may be left out.
pub fn apply<M: Map + ?Sized>(
    map: &M,
    direction: Direction,
    source: Option<&[f64]>,
    images: Option<&mut [f64]>,
    potentials: Option<&mut [f64]>,
    monitor: &dyn Monitor,
) -> Result<()> {
    let (dim, name) = (map.dim(), direction.argument());
    let len = source.or(images.as_deref()).map_or(0, <[f64]>::len);
    let count = count_points(name, len, dim)?;
    if images.as_ref().is_some_and(|out| out.len() != len)
        || potentials.as_ref().is_some_and(|out| out.len() != count)
    {
        return Err(Error::invalid(
            name,
            "and the output buffers differ in their number of points",
        ));
    }

    let (task_values, round) = match map.has_call_overhead() {
        true => (LARGE_TASK_VALUES, 1),
        false => (TASK_VALUES, ROUND_TASKS),
    };
    let task_points = (task_values / dim).next_power_of_two().max(MIN_TASK_POINTS);
    // A map may copy the points of a task a few times.
    check_room(name, numbers_in(&[3, count.min(task_points * thread_count()), dim]))?;
    let mut images = images.map(|all| all.chunks_mut(task_points * dim));
    let mut potentials = potentials.map(|all| all.chunks_mut(task_points));
    let mut tasks = (0..count).step_by(task_points).map(|first| {
        (
            first,
            images.as_mut().and_then(Iterator::next),
            potentials.as_mut().and_then(Iterator::next),
        )
    });
    let work =
        |(first, images, mut potentials): (usize, Option<&mut [f64]>, Option<&mut [f64]>)| {
            let source = source.map(|all| &all[first * dim..len.min((first + task_points) * dim)]);
            let mut scratch = Vec::new();
            check_finite(name, source.or(images.as_deref()).unwrap_or_default(), first, dim)?;
            match (direction, source, images, potentials.as_deref_mut()) {
                (Direction::Inverse, Some(xs), None, Some(out)) => map.log_densities(xs, out)?,
                (_, source, images, out) => {
                    let points = images.unwrap_or_else(|| {
                        scratch.resize(source.map_or(0, <[f64]>::len), 0.0);
                        &mut scratch
                    });
                    if let Some(source) = source {
                        points.copy_from_slice(source);
                    }
                    direction.through(map, points, out)?;
                }
            }
            potentials.into_iter().flatten().for_each(|log_density| *log_density = -*log_density);
            Ok(())
        };
    while tasks.len() > 0 {
        for_each(tasks.by_ref().take(round * thread_count()), work)?;
        monitor.check()?;
    }
    Ok(())
}

/// Writes the d × d Jacobian of the map, or of its inverse, at each of the `points`, row by row.
pub fn jacobians<M: Map + ?Sized>(
    map: &M,
    direction: Direction,
    points: &[f64],
    matrices: &mut [f64],
    monitor: &dyn Monitor,
) -> Result<()> {
    let (dim, name) = (map.dim(), direction.argument());
    count_points(name, points.len(), dim)?;
    if points.len().checked_mul(dim) != Some(matrices.len()) {
        return Err(Error::invalid(name, "and the output buffer differ in their number of points"));
    }
    let task_points = (JACOBIAN_TASK_VALUES / dim / dim).max(1);
    let mut tasks = (points.chunks(task_points * dim))
        .zip(matrices.chunks_mut(task_points * dim * dim))
        .enumerate();
    let round = (ROUND_TASKS * JACOBIAN_TASK_VALUES / dim / dim).clamp(1, ROUND_TASKS);
    while tasks.len() > 0 {
        for_each(tasks.by_ref().take(round * thread_count()), |(task, (points, matrices))| {
            check_finite(name, points, task * task_points, dim)?;
            matrices.fill(0.0);
            for matrix in matrices.chunks_exact_mut(dim * dim) {
                matrix.iter_mut().step_by(dim + 1).for_each(|entry| *entry = 1.0);
            }
            map.chain_gradients(Chain::new(direction, points), matrices)
        })?;
        monitor.check()?;
    }
    Ok(())
}

/// The number of points of size `dim` in `len` numbers.
pub(crate) fn count_points(name: &str, len: usize, dim: usize) -> Result<usize> {
    if len.is_multiple_of(dim) {
        return Ok(len / dim);
    }
    Err(Error::invalid(
        name,
        format!("holds {len} numbers, which is not a whole number of points of size {dim}"),
    ))
}

pub(super) fn check_finite(name: &str, points: &[f64], first_row: usize, dim: usize) -> Result<()> {
    // The fold has no early exit, so the usual case vectorises.
    if points.iter().fold(true, |finite, value| finite & value.is_finite()) {
        return Ok(());
    }
    let at = points.iter().take_while(|value| value.is_finite()).count();
    let (row, column) = (first_row + at / dim, at % dim);
    Err(Error::invalid(
        name,
        format!("must be finite, but row {row}, column {column} is {}", points[at]),
    ))
}
