//! `pullback.FTT`.

use std::path::PathBuf;

use pullback::{Ftt, FttOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::basis;
use crate::arguments::{self, count, flag, natural, optional, real, vectorized};
use crate::array::{self, Array, Input, Output};
use crate::error::{to_python, warn};
use crate::job;
use crate::keywords::Keywords;
use crate::model::PyModel;
use crate::pickle::{Reduced, reduce_to_bytes};
use crate::run_options::RunOptions;

/// A functional tensor train: `function` on a box, as a product of matrices of functions of one
/// variable each. Creating it builds it, by cross approximation.
///
/// `function` takes one point, or an (n, d) batch if `vectorized`, and must be finite on the box.
/// `bounds` has shape (d, 2): the lower and upper end of each side.
///
/// - `basis`: a `Basis`, or a list with one for each variable. By default `Legendre(30)`.
/// - `tolerance`: the relative L2 error to aim for, 1e-6 by default. Missing it gives a warning.
/// - `rank`: a fixed rank, in place of adaptive ranks of at most `max_rank` (32).
/// - `extended`: whether to use the extended (Tucker) format, which saves evaluations when a few
///   functions of each variable are enough.
/// - `max_sweeps` (12), `max_evaluations`: caps on the work.
/// - `error_samples`: the random points at which the error is measured (1000).
///
/// `workers` is a number of processes to evaluate the function in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
#[pyclass(name = "FTT", module = "pullback", frozen)]
pub struct PyFtt(Ftt);

#[pymethods]
impl PyFtt {
    #[new]
    #[pyo3(
        signature = (
            function, bounds, *, basis = None, tolerance = None, rank = None, max_rank = None,
            extended = None, max_sweeps = None, max_evaluations = None, error_samples = None,
            vectorized = false, **keywords
        ),
        text_signature = "(function, bounds, *, basis=None, tolerance=None, rank=None, \
            max_rank=None, extended=None, max_sweeps=None, max_evaluations=None, \
            error_samples=None, vectorized=False, seed=None, threads=None, workers=None, \
            executor=None, verbose=True)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        function: &Bound<'_, PyAny>,
        bounds: &Bound<'_, PyAny>,
        basis: Option<&Bound<'_, PyAny>>,
        tolerance: Option<&Bound<'_, PyAny>>,
        rank: Option<&Bound<'_, PyAny>>,
        max_rank: Option<&Bound<'_, PyAny>>,
        extended: Option<&Bound<'_, PyAny>>,
        max_sweeps: Option<&Bound<'_, PyAny>>,
        max_evaluations: Option<&Bound<'_, PyAny>>,
        error_samples: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let run =
            RunOptions::new(Keywords::new("FTT", keywords)?.without(&["on_error", "store"])?)?;
        let (py, function) = (function.py(), PyModel::new("function", function, vectorized)?);
        let bounds = Input::new("bounds", bounds)?;
        let &[_, 2] = bounds.shape() else { return Err(bounds.wrong_shape("(d, 2)")) };
        let (bounds, default) = (bounds.to_vec()?, FttOptions::default());
        let options = FttOptions {
            bases: optional("basis", basis, basis::from_argument)?,
            tolerance: optional("tolerance", tolerance, real)?.unwrap_or(default.tolerance),
            rank: optional("rank", rank, count)?,
            max_rank: optional("max_rank", max_rank, count)?.unwrap_or(default.max_rank),
            extended: optional("extended", extended, flag)?.unwrap_or(default.extended),
            max_sweeps: optional("max_sweeps", max_sweeps, count)?.unwrap_or(default.max_sweeps),
            max_evaluations: optional("max_evaluations", max_evaluations, natural)?,
            error_samples: optional("error_samples", error_samples, count)?
                .unwrap_or(default.error_samples),
            seed: run.seed,
        };
        let function = run.pool()?.model(function)?;
        let ftt = run.build(py, |monitor| {
            Ftt::approximate(&*function, bounds.as_chunks().0, &options, monitor)
        })?;
        warn(py, &ftt.report().warnings)?;
        Ok(Self(ftt))
    }

    /// The values at the rows of `xs`, shape (n,). The points must lie in the box. A 1-D array is
    /// one point, or n points if dim is 1.
    #[pyo3(signature = (xs, *, threads = None))]
    fn eval<'py>(
        &self,
        xs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Array<'py>> {
        let (py, input, dim) = (xs.py(), Input::new("xs", xs)?, self.0.dim());
        let count = (input.point_count(dim))
            .ok_or_else(|| input.wrong_shape(&format!("(n, {dim}) or ({dim},)")))?;
        let (points, mut values) = (input.to_slice()?, Output::zeros(py, "xs", &[count])?);
        let out = values.as_mut_slice();
        job::run(py, threads, false, |monitor| self.0.eval_into(&points, out, monitor))?;
        Ok(values.finish())
    }

    fn __call__<'py>(&self, xs: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        self.eval(xs, None)
    }

    /// The integral over the box.
    fn integrate(&self) -> f64 {
        self.0.integrate()
    }

    /// A new FTT with the lowest ranks, of at most `max_rank`, that stay within a relative L2
    /// distance `tolerance` of this one. What is lost is added to its `error`.
    #[pyo3(signature = (tolerance = None, max_rank = None))]
    fn round(
        &self,
        tolerance: Option<&Bound<'_, PyAny>>,
        max_rank: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let tolerance = optional("tolerance", tolerance, real)?.unwrap_or(0.0);
        self.0.round(tolerance, optional("max_rank", max_rank, count)?).map(Self).map_err(to_python)
    }

    /// The number of variables.
    #[getter]
    fn dim(&self) -> usize {
        self.0.dim()
    }

    /// The lower and upper end of each side of the box, shape (dim, 2).
    #[getter]
    fn bounds<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.0.bounds().as_flattened(), &[self.0.dim(), 2])
    }

    /// The dim - 1 ranks between neighbouring cores.
    #[getter]
    fn ranks(&self) -> Vec<usize> {
        self.0.ranks()
    }

    /// How many functions of each variable the cores are made of. In the extended format these are
    /// fewer than the basis has.
    #[getter]
    fn basis_dims(&self) -> Vec<usize> {
        self.0.report().basis_dims.clone()
    }

    /// The relative L2 error, estimated at random points. A peak that they all miss goes unseen.
    #[getter]
    fn error(&self) -> f64 {
        self.0.report().error
    }

    /// Every point that was given to the function.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.0.report().evaluations
    }

    /// The seed that repeats the build.
    #[getter]
    fn seed(&self) -> u64 {
        self.0.report().seed
    }

    /// Reasons to doubt the approximation, and what to do about them.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.report().warnings.clone()
    }

    /// Writes it to one safetensors file. A file that is there is replaced, but only once the new
    /// one is whole.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        job::run(py, None, false, |_| self.0.save(path))
    }

    /// Reads what `save` wrote.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        job::run(py, None, false, |_| Ftt::load(path)).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        let bytes = job::run(py, None, false, |_| self.0.to_bytes())?;
        reduce_to_bytes(&py.get_type::<Self>(), &bytes)
    }

    #[staticmethod]
    fn _restore(py: Python<'_>, state: &[u8]) -> PyResult<Self> {
        job::run(py, None, false, |_| Ftt::from_bytes(state)).map(Self)
    }

    fn __repr__(&self) -> String {
        let (rank, report) = (self.0.ranks().into_iter().max().unwrap_or(1), self.0.report());
        format!(
            "<pullback.FTT with dim={}, ranks up to {rank}, evaluations={}, error {:.1e}>",
            self.0.dim(),
            report.evaluations,
            report.error
        )
    }
}
