//! Takes NumPy's batches of points through a map, with as few copies as can be.

use std::sync::Arc;

use pullback::map::{Direction, apply, check_marginal_size, jacobians};
use pullback::{Error, Map, Subset};
use pyo3::prelude::*;

use super::PyMap;
use crate::array::{Array, Input, Output};
use crate::error::check_room;
use crate::{arguments, job};

/// Numbers converted or drawn at a time: 16 MB, and a few milliseconds between looks for Ctrl-C.
const BLOCK_VALUES: usize = 1 << 21;

impl PyMap {
    pub(super) fn marginal_map(
        &self,
        py: Python<'_>,
        k: usize,
        subset: Subset,
    ) -> PyResult<Arc<dyn Map>> {
        if k == self.map.dim() {
            return Ok(self.map.clone());
        }
        job::run(py, None, false, |_| {
            check_marginal_size(k, self.map.dim())?;
            self.map.marginal(subset, k)
        })
    }

    /// The points as an (n, k) array, and the map of those k variables.
    pub(super) fn points_and_map<'py>(
        &self,
        points: &Bound<'py, PyAny>,
        direction: Direction,
        subset: Subset,
    ) -> PyResult<(Input<'py>, Arc<dyn Map>)> {
        let (input, dim) = (Input::new(direction.argument(), points)?, self.map.dim());
        let input = match *input.shape() {
            [_, k] if (1..=dim).contains(&k) => input,
            [n] if dim == 1 => input.reshape(&[n, 1])?,
            [k] if k == dim => input.reshape(&[1, k])?,
            _ if dim == 1 => return Err(input.wrong_shape("(n, 1) or (n,)")),
            _ => {
                return Err(
                    input.wrong_shape(&format!("(n, k) with k from 1 to {dim}, or ({dim},)"))
                );
            }
        };
        let map = self.marginal_map(points.py(), input.shape()[1], subset)?;
        Ok((input, map))
    }

    pub(super) fn transport<'py>(
        &self,
        points: &Bound<'py, PyAny>,
        direction: Direction,
        subset: Subset,
        threads: Option<usize>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        let (py, name) = (points.py(), direction.argument());
        let (input, map) = self.points_and_map(points, direction, subset)?;
        // Points that need converting go straight into the output, and are mapped in place.
        let source = input.as_slice();
        check_room(name, input.shape()[0].saturating_mul(map.dim() + 1))?;
        let mut images = match source {
            Some(_) => Output::zeros(py, name, input.shape())?,
            None => input.to_output()?,
        };
        let mut potentials = Output::zeros(py, name, &input.shape()[..1])?;
        let outputs = (images.as_mut_slice(), potentials.as_mut_slice());
        job::run(py, threads, false, |monitor| {
            apply(&*map, direction, source, Some(outputs.0), Some(outputs.1), monitor)
        })?;
        Ok((images.finish(), potentials.finish()))
    }

    /// The images of `n` reference points, which `fill` writes in blocks.
    pub(super) fn draw<'py>(
        &self,
        n: &Bound<'py, PyAny>,
        threads: Option<usize>,
        mut fill: impl FnMut(&mut [f64]) -> pullback::Result<()> + Send,
    ) -> PyResult<Array<'py>> {
        let mut draws = Output::zeros(n.py(), "n", &[arguments::count("n", n)?, self.map.dim()])?;
        let points = draws.as_mut_slice();
        job::run(n.py(), threads, false, |monitor| {
            for block in points.chunks_mut(BLOCK_VALUES.next_multiple_of(self.map.dim())) {
                fill(block)?;
                monitor.check()?;
            }
            apply(&*self.map, Direction::Forward, None, Some(points), None, monitor)
        })?;
        Ok(draws.finish())
    }

    pub(super) fn jacobians<'py>(
        &self,
        points: &Bound<'py, PyAny>,
        direction: Direction,
        subset: Subset,
        threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        let (py, (input, map)) = (points.py(), self.points_and_map(points, direction, subset)?);
        let shape = [input.shape()[0], map.dim(), map.dim()];
        let mut matrices = Output::zeros(py, direction.argument(), &shape)?;
        let (points, out) = (input.to_slice()?, matrices.as_mut_slice());
        job::run(py, threads, false, |monitor| jacobians(&*map, direction, &points, out, monitor))?;
        Ok(matrices.finish())
    }

    pub(super) fn potentials<'py>(
        &self,
        xs: &Bound<'py, PyAny>,
        subset: Subset,
        threads: Option<usize>,
    ) -> PyResult<Output<'py>> {
        let py = xs.py();
        let (input, map) = self.points_and_map(xs, Direction::Inverse, subset)?;
        let mut potentials = Output::zeros(py, "xs", &input.shape()[..1])?;
        if let Some(source) = input.as_slice() {
            let out = potentials.as_mut_slice();
            job::run(py, threads, false, |monitor| {
                apply(&*map, Direction::Inverse, Some(source), None, Some(out), monitor)
            })?;
            return Ok(potentials);
        }
        let block_rows = BLOCK_VALUES.div_ceil(map.dim());
        for (block, out) in potentials.as_mut_slice().chunks_mut(block_rows).enumerate() {
            py.check_signals()?;
            let first = block * block_rows;
            let mut points = input.rows(first..first + out.len())?.to_output()?;
            let points = &*points.as_mut_slice();
            job::run(py, threads, false, |monitor| {
                apply(&*map, Direction::Inverse, Some(points), None, Some(out), monitor)
                    .map_err(|error| counted_from(first, error))
            })?;
        }
        Ok(potentials)
    }
}

/// Says where the row numbers in a complaint about one block of points start.
fn counted_from(first_row: usize, error: Error) -> Error {
    match error {
        Error::InvalidArgument { name, reason } if first_row > 0 => {
            Error::invalid(format!("{name}[{first_row}:]"), reason)
        }
        error => error,
    }
}
