//! `pullback.Map`, the base class of priors and built maps.

use std::path::PathBuf;
use std::sync::Arc;

use pullback::map::Direction;
use pullback::math::sobol::Sobol;
use pullback::model::{PulledBackValues, eval_cirt_pullback, eval_irt_pullback};
use pullback::run::{Purpose, fill_normal, seed_or_fresh, stream};
use pullback::saved::{self, SavedMap};
use pullback::{Map, Subset};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::conditional::{Ys, one_y};
use super::saved::into_python;
use crate::array::{self, Array, Output};
use crate::error::{invalid, to_python, warn, wrong_type};
use crate::model::PyModel;
use crate::pickle::{Reduced, reduce_to_bytes};
use crate::workers::Pool;
use crate::{arguments, job};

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

    /// An object of the subclass that `subclass` makes, which shares `map` with its base.
    pub fn extended<M: Map + 'static, S: pyo3::PyClass<BaseType = Self>>(
        map: M,
        subclass: impl FnOnce(Arc<M>) -> S,
    ) -> PyClassInitializer<S> {
        let map = Arc::new(map);
        PyClassInitializer::from(Self { map: map.clone() }).add_subclass(subclass(map))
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
        let map = into_python(py, job::run(py, None, false, |_| SavedMap::load(&path))?)?;
        if !map.is_instance(class)? {
            let (found, wanted) = (map.get_type().name()?, class.name()?);
            let reason = format!("holds a {found}, not a {wanted}: read it with Map.load");
            return Err(invalid(&path.display().to_string(), reason));
        }
        Ok(map)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        let bytes = job::run(py, None, false, |_| saved::to_bytes(&*self.map))?;
        reduce_to_bytes(&py.get_type::<Self>(), &bytes)
    }

    #[staticmethod]
    fn _restore<'py>(py: Python<'py>, state: &[u8]) -> PyResult<Bound<'py, PyAny>> {
        into_python(py, job::run(py, None, false, |_| SavedMap::from_bytes(state))?)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("<pullback.{} with dim={}>", this.get_type().name()?, this.get().map.dim()))
    }
}
