//! `pullback.Map`, the base class of priors and built maps.

use std::path::PathBuf;
use std::sync::Arc;

use pullback::map::{Direction, apply, check_marginal_size, jacobians};
use pullback::math::sobol::Sobol;
use pullback::model::{PulledBackValues, eval_cirt_pullback, eval_irt_pullback};
use pullback::run::{Purpose, fill_normal, seed_or_fresh, stream};
use pullback::saved::{self, SavedMap};
use pullback::{Error, Map, Subset};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};

use crate::array::{self, Array, Input, Output};
use crate::conditional::{Ys, one_y};
use crate::error::{invalid, to_python, warn, wrong_type};
use crate::model::PyModel;
use crate::outcome::Reduced;
use crate::workers::Pool;
use crate::{arguments, job};

/// Numbers converted or drawn at a time: 16 MB, and a few milliseconds between looks for Ctrl-C.
const BLOCK_VALUES: usize = 1 << 21;

/// A map x = T(r) from the reference N(0, I). Its density p is that of T(r) for r ~ N(0, I).
///
/// The `eval_` methods take an (n, k) array with a point in each row. With k < dim they use the
/// marginal of the first or last k variables, as `subset` says. A 1-D array is one point, or n
/// points if dim is 1. `threads` defaults to one for each core, and changes no result.
#[pyclass(name = "Map", module = "pullback", subclass, frozen)]
pub struct PyMap {
    pub map: Arc<dyn Map>,
}

impl PyMap {
    /// The map inside the argument `name`.
    pub fn from_argument(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Arc<dyn Map>> {
        match value.cast::<Self>() {
            Ok(map) => Ok(map.get().map.clone()),
            Err(_) => Err(wrong_type(name, "a Map, such as a Prior, Gaussian or DIRT", value)),
        }
    }

    fn marginal_map(&self, py: Python<'_>, k: usize, subset: Subset) -> PyResult<Arc<dyn Map>> {
        if k == self.map.dim() {
            return Ok(self.map.clone());
        }
        job::run(py, None, false, |_| {
            check_marginal_size(k, self.map.dim())?;
            self.map.marginal(subset, k)
        })
    }

    /// The points as an (n, k) array, and the map of those k variables.
    fn points_and_map<'py>(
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

    fn transport<'py>(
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
    fn draw<'py>(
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

    fn jacobians<'py>(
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

    fn potentials<'py>(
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
            let points = points.as_mut_slice();
            job::run(py, threads, false, |monitor| {
                apply(&*map, Direction::Inverse, None, Some(points), Some(out), monitor)
                    .map_err(|error| counted_from(first, error))
            })?;
        }
        Ok(potentials)
    }
}

/// The two arrays of a pullback. Any NaN from the potential is warned of.
fn pulled_back_arrays(
    py: Python<'_>,
    values: PulledBackValues,
) -> PyResult<(Array<'_>, Array<'_>)> {
    warn(py, values.tally.warning())?;
    let shape = &[values.potentials.len()];
    Ok((array::moved(py, values.pulled_back, shape)?, array::moved(py, values.potentials, shape)?))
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

#[pymethods]
impl PyMap {
    /// The number of variables.
    #[getter]
    fn dim(&self) -> usize {
        self.map.dim()
    }

    /// The variables' names, or None if they have none.
    #[getter]
    fn names(&self) -> Option<Vec<String>> {
        self.map.names().map(<[String]>::to_vec)
    }

    /// The inverse Rosenblatt transport. Returns `xs` = T(rs), shape (n, k), and -log p(xs), shape (n,).
    #[pyo3(
        signature = (rs, subset = Subset::First, *, threads = None),
        text_signature = "($self, rs, subset='first', *, threads=None)"
    )]
    fn eval_irt<'py>(
        &self,
        rs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        self.transport(rs, Direction::Forward, subset, threads)
    }

    /// The Rosenblatt transport. Returns `rs` with T(rs) = xs, shape (n, k), and -log p(xs), shape (n,).
    #[pyo3(
        signature = (xs, subset = Subset::First, *, threads = None),
        text_signature = "($self, xs, subset='first', *, threads=None)"
    )]
    fn eval_rt<'py>(
        &self,
        xs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        self.transport(xs, Direction::Inverse, subset, threads)
    }

    /// The Jacobian of T at each point, shape (n, k, k). Entry [p, i, j] is dx_i/dr_j at point p.
    #[pyo3(
        signature = (rs, subset = Subset::First, *, threads = None),
        text_signature = "($self, rs, subset='first', *, threads=None)"
    )]
    fn eval_irt_jac<'py>(
        &self,
        rs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        self.jacobians(rs, Direction::Forward, subset, threads)
    }

    /// The Jacobian of the inverse of T at each point, shape (n, k, k). Entry [p, i, j] is dr_i/dx_j
    /// at point p. Outside the support it is not finite.
    #[pyo3(
        signature = (xs, subset = Subset::First, *, threads = None),
        text_signature = "($self, xs, subset='first', *, threads=None)"
    )]
    fn eval_rt_jac<'py>(
        &self,
        xs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        self.jacobians(xs, Direction::Inverse, subset, threads)
    }

    /// -log p(x) for each point, shape (n,). The density p is normalised.
    #[pyo3(
        signature = (xs, subset = Subset::First, *, threads = None),
        text_signature = "($self, xs, subset='first', *, threads=None)"
    )]
    fn eval_potential<'py>(
        &self,
        xs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        self.potentials(xs, subset, threads).map(Output::finish)
    }

    /// p(x) for each point, shape (n,).
    #[pyo3(
        signature = (xs, subset = Subset::First, *, threads = None),
        text_signature = "($self, xs, subset='first', *, threads=None)"
    )]
    fn eval_pdf<'py>(
        &self,
        xs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        let mut values = self.potentials(xs, subset, threads)?;
        values.as_mut_slice().iter_mut().for_each(|value| *value = (-*value).exp());
        Ok(values.finish())
    }

    /// Pulls the target exp(-potential) back to the reference.
    ///
    /// Returns two arrays of shape (n,): the pulled-back potential Phi(T(r)) + log p(T(r)) - log rho(r),
    /// where rho is the density of N(0, I), and Phi(T(r)) itself. `potential` is Phi; it takes
    /// batches of points. Where it gives NaN both are +inf, with a warning.
    #[pyo3(
        signature = (
            potential, rs, subset = Subset::First, *, threads = None, workers = None,
            executor = None
        ),
        text_signature = "($self, potential, rs, subset='first', *, threads=None, workers=None, \
            executor=None)"
    )]
    fn eval_irt_pullback<'py>(
        &self,
        potential: &Bound<'py, PyAny>,
        rs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
        workers: Option<&Bound<'py, PyAny>>,
        executor: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        let (py, potential) = (rs.py(), PyModel::potential(potential)?);
        let (input, map) = self.points_and_map(rs, Direction::Forward, subset)?;
        // A copy, since the potential could write to the caller's array.
        let mut points = input.to_output()?;
        let points = points.as_mut_slice();
        let potential =
            Pool::start(workers, executor, pullback::OnError::Raise)?.model(potential)?;
        let values = job::run(py, threads, false, |monitor| {
            eval_irt_pullback(&*potential, &*map, points, monitor)
        })?;
        pulled_back_arrays(py, values)
    }

    /// The conditional inverse Rosenblatt transport. Returns `xs` = T(rs | y), shape (n, dim - k), and
    /// -log p(xs | y), shape (n,).
    ///
    /// `ys` holds the first or last k variables, as `subset` says: one y of shape (k,) or (1, k) for
    /// all points, or one for each, of shape (n, k).
    #[pyo3(
        signature = (ys, rs, subset = Subset::First, *, threads = None),
        text_signature = "($self, ys, rs, subset='first', *, threads=None)"
    )]
    fn eval_cirt<'py>(
        &self,
        ys: &Bound<'py, PyAny>,
        rs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        let ys = Ys::new("ys", ys, subset)?;
        let (xs, potentials) = ys.transport(&*self.map, Direction::Forward, rs, threads)?;
        Ok((xs.finish(), potentials.finish()))
    }

    /// -log p(x | y) for each point, shape (n,). The density is normalised. `ys` is as in `eval_cirt`.
    #[pyo3(
        signature = (ys, xs, subset = Subset::First, *, threads = None),
        text_signature = "($self, ys, xs, subset='first', *, threads=None)"
    )]
    fn eval_potential_cond<'py>(
        &self,
        ys: &Bound<'py, PyAny>,
        xs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        let ys = Ys::new("ys", ys, subset)?;
        Ok(ys.transport(&*self.map, Direction::Inverse, xs, threads)?.1.finish())
    }

    /// `eval_irt_pullback` through the conditionals. `ys` is as in `eval_cirt`, and `potential` takes
    /// the other variables alone. With one y for each point, it gets all points at once, in order.
    #[pyo3(
        signature = (potential, ys, rs, subset = Subset::First, *, threads = None),
        text_signature = "($self, potential, ys, rs, subset='first', *, threads=None)"
    )]
    fn eval_cirt_pullback<'py>(
        &self,
        potential: &Bound<'py, PyAny>,
        ys: &Bound<'py, PyAny>,
        rs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        let (py, potential) = (rs.py(), PyModel::potential(potential)?);
        let ys = Ys::new("ys", ys, subset)?;
        let (mut points, _) = ys.points(&*self.map, Direction::Forward, rs)?;
        let points = points.as_mut_slice();
        let values = job::run(py, threads, false, |monitor| {
            eval_cirt_pullback(&potential, &*self.map, ys.given(), points, monitor)
        })?;
        pulled_back_arrays(py, values)
    }

    /// The map of the other variables, given that the first or last k are `y`, of shape (k,).
    #[pyo3(signature = (y, subset = Subset::First), text_signature = "($self, y, subset='first')")]
    fn condition(
        &self,
        y: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
    ) -> PyResult<Self> {
        let (py, y) = (y.py(), one_y(y)?);
        Ok(Self { map: job::run(py, None, false, |_| self.map.condition(&y, subset))? })
    }

    /// `n` independent draws from p, shape (n, dim).
    #[pyo3(signature = (n, seed = None, *, threads = None))]
    fn random<'py>(
        &self,
        n: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        let mut stream = stream(seed_or_fresh(seed), Purpose::Draws, 0);
        self.draw(n, threads, |block| {
            fill_normal(&mut stream, block);
            Ok(())
        })
    }

    /// The images of the first `n` scrambled Sobol points, shape (n, dim). Each follows p, and together
    /// they are more even than independent draws, most of all if `n` is a power of two.
    #[pyo3(signature = (n, seed = None, *, threads = None))]
    fn sobol<'py>(
        &self,
        n: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        let mut stream = stream(seed_or_fresh(seed), Purpose::Draws, 0);
        let mut sobol = Sobol::new(self.map.dim(), &mut stream).map_err(to_python)?;
        self.draw(n, threads, |block| sobol.fill_normal(block))
    }

    /// The map of the marginal of the first or last `k` variables.
    #[pyo3(signature = (k, subset = Subset::First), text_signature = "($self, k, subset='first')")]
    fn marginal(
        &self,
        k: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = arguments::subset)] subset: Subset,
    ) -> PyResult<Self> {
        Ok(Self { map: self.marginal_map(k.py(), arguments::count("k", k)?, subset)? })
    }

    /// Writes the map, with its prior and names, to one safetensors file. A file that is there is
    /// replaced, but only once the new one is whole. A map that holds Python code is refused.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        job::run(py, None, false, |_| saved::save(&*self.map, path))
    }

    /// Reads a saved map, which must be of this class. `Map.load` reads one of any class.
    #[classmethod]
    fn load<'py>(class: &Bound<'py, PyType>, path: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        let py = class.py();
        let map =
            crate::saved::into_python(py, job::run(py, None, false, |_| SavedMap::load(&path))?)?;
        if !map.is_instance(class)? {
            let (found, wanted) = (map.get_type().name()?, class.name()?);
            let reason = format!("holds a {found}, not a {wanted}: read it with Map.load");
            return Err(invalid(&path.display().to_string(), reason));
        }
        Ok(map)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        let bytes = job::run(py, None, false, |_| saved::to_bytes(&*self.map))?;
        Ok((py.get_type::<Self>().getattr("_restore")?, (PyBytes::new(py, &bytes),)))
    }

    #[staticmethod]
    fn _restore<'py>(py: Python<'py>, state: &[u8]) -> PyResult<Bound<'py, PyAny>> {
        crate::saved::into_python(py, job::run(py, None, false, |_| SavedMap::from_bytes(state))?)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("<pullback.{} with dim={}>", this.get_type().name()?, this.get().map.dim()))
    }
}
