//! The arguments of a map's conditional methods.

use pullback::map::{Direction, apply_given};
use pullback::{Given, Map, Subset};
use pyo3::prelude::*;

use crate::array::{Input, Output};
use crate::error::to_python;
use crate::job;

/// One y, or one in each row.
pub struct Ys {
    values: Vec<f64>,
    size: usize,
    subset: Subset,
}

impl Ys {
    pub fn new(name: &'static str, value: &Bound<'_, PyAny>, subset: Subset) -> PyResult<Self> {
        let input = Input::new(name, value)?;
        let size = match *input.shape() {
            [] => 1,
            [size @ (1..)] | [_, size @ (1..)] => size,
            _ => return Err(input.wrong_shape("(k,) or (n, k)")),
        };
        Ok(Self { values: input.to_vec()?, size, subset })
    }

    pub fn given(&self) -> Given<'_> {
        Given { ys: &self.values, size: self.size, subset: self.subset }
    }

    pub fn rows(&self) -> std::slice::Chunks<'_, f64> {
        self.values.chunks(self.size)
    }

    /// A copy of the points that go with them as an (n, dim − k) array, and n.
    pub fn points<'py>(
        &self,
        map: &dyn Map,
        direction: Direction,
        points: &Bound<'py, PyAny>,
    ) -> PyResult<(Output<'py>, usize)> {
        let dim = self.given().rest_of(map.dim()).map_err(to_python)?;
        let input = Input::new(direction.argument(), points)?;
        let count = (input.point_count(dim))
            .ok_or_else(|| input.wrong_shape(&format!("(n, {dim}), for the variables after y")))?;
        Ok((input.reshape(&[count, dim])?.to_output()?, count))
    }

    /// The images of the points, and −log p(x | y).
    pub fn transport<'py>(
        &self,
        map: &dyn Map,
        direction: Direction,
        points: &Bound<'py, PyAny>,
        threads: Option<usize>,
    ) -> PyResult<(Output<'py>, Output<'py>)> {
        let (py, (mut images, count)) = (points.py(), self.points(map, direction, points)?);
        let mut potentials = Output::zeros(py, direction.argument(), &[count])?;
        let outputs = (images.as_mut_slice(), potentials.as_mut_slice());
        job::run(py, threads, false, |monitor| {
            apply_given(map, self.given(), direction, outputs.0, outputs.1, monitor)
        })?;
        Ok((images, potentials))
    }
}

/// The argument `y`, which is one y.
pub fn one_y(value: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    let input = Input::new("y", value)?;
    match *input.shape() {
        [] | [_] | [1, _] => input.to_vec(),
        _ => Err(input.wrong_shape("(k,) or (1, k)")),
    }
}
