//! `pullback.KarhunenLoeve` and `pullback.LowRankLaplace`.

use std::sync::Arc;

use pullback::Map;
use pullback::field::{KarhunenLoeve, LowRankLaplace, Truncation};
use pyo3::prelude::*;

use crate::arguments::{callable, count, optional, real, vectorized};
use crate::array::{self, Array, Input};
use crate::error::{check_room, stop_with, to_python, warn};
use crate::job;
use crate::map::PyMap;
use crate::model::PyModel;
use crate::workers::Pool;

const DEFAULT_ENERGY: f64 = 0.99;

/// The arguments `threshold` and `max_rank`.
pub fn truncation<'py>(
    threshold: Option<&Bound<'py, PyAny>>,
    max_rank: Option<&Bound<'py, PyAny>>,
) -> PyResult<Truncation> {
    let default = Truncation::default();
    Ok(Truncation {
        threshold: optional("threshold", threshold, real)?.unwrap_or(default.threshold),
        max_rank: optional("max_rank", max_rank, count)?.unwrap_or(default.max_rank),
    })
}

/// A centred Gaussian field at `points`, as a sum of modes. As a Map it is the prior of their
/// coefficients, N(0, I).
///
/// `points` has shape (n,) or (n, p). `kernel(s, t)` takes two arrays of that shape, and returns the
/// n covariances of s[i] with t[i]. The modes are the fewest that hold the share `energy` (0.99) of
/// the variance, summed with the quadrature `weights` (1 / n).
#[pyclass(name = "KarhunenLoeve", module = "pullback", extends = PyMap, frozen)]
pub struct PyKarhunenLoeve(pub Arc<KarhunenLoeve>);

#[pymethods]
impl PyKarhunenLoeve {
    #[new]
    #[pyo3(signature = (kernel, points, *, energy = None, weights = None))]
    fn new<'py>(
        kernel: &Bound<'py, PyAny>,
        points: &Bound<'py, PyAny>,
        energy: Option<&Bound<'py, PyAny>>,
        weights: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, kernel) = (points.py(), callable("kernel", kernel)?);
        let input = Input::new("points", points)?;
        if !matches!(*input.shape(), [(1..)] | [(1..), (1..)]) {
            return Err(input.wrong_shape("(n,) or (n, p)"));
        }
        let energy = optional("energy", energy, real)?.unwrap_or(DEFAULT_ENERGY);
        let weights = optional("weights", weights, array::vector)?;
        let (shape, points) = (input.shape().to_vec(), input.to_vec()?);
        check_room("points", 4 * points.len())?;
        let covariances_with = |py: Python<'_>, others: Vec<f64>| {
            let pair = (array::copied(py, &points, &shape)?, array::moved(py, others, &shape)?);
            Input::returned_by("kernel", &kernel.bind(py).call1(pair)?)?.returned_as(&shape[..1])
        };
        let (variances, width) = (covariances_with(py, points.clone())?, points.len() / shape[0]);
        let expansion = job::run(py, None, false, |monitor| {
            let column = |j: usize| {
                monitor.check()?;
                let others = points[j * width..][..width].repeat(shape[0]);
                Python::attach(|py| covariances_with(py, others)).map_err(stop_with)
            };
            KarhunenLoeve::from_columns(&variances, column, weights.as_deref(), energy)
        })?;
        Ok(PyMap::extended(expansion, Self))
    }

    /// The variance that each mode holds, from the highest down, shape (dim,).
    #[getter]
    fn eigenvalues<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.0.eigenvalues(), &[self.0.dim()])
    }

    /// The field of each unit coefficient, shape (dim, n).
    #[getter]
    fn modes<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.0.modes(), &[self.0.dim(), self.0.point_count()])
    }

    /// The field at the points: shape (..., n) for coefficients of shape (..., dim).
    fn field<'py>(&self, coefficients: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let lengths = (self.0.dim(), self.0.point_count());
        along_last_axis("coefficients", coefficients, lengths, |xs| self.0.field(xs))
    }

    /// The gradient in the coefficients, shape (..., dim), from that in the field, shape (..., n).
    fn coefficient_gradient<'py>(&self, gradient: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let lengths = (self.0.point_count(), self.0.dim());
        along_last_axis("gradient", gradient, lengths, |slopes| self.0.coefficient_gradient(slopes))
    }
}

/// Applies `work`, which turns each row of `from` numbers into one of `to`.
fn along_last_axis<'py>(
    name: &'static str,
    value: &Bound<'py, PyAny>,
    (from, to): (usize, usize),
    work: impl FnOnce(&[f64]) -> pullback::Result<Vec<f64>>,
) -> PyResult<Array<'py>> {
    let input = Input::new(name, value)?;
    let Some(rows) = input.shape().strip_suffix(&[from]) else {
        return Err(input.wrong_shape(&format!("(..., {from})")));
    };
    array::moved(value.py(), work(&input.to_slice()?).map_err(to_python)?, &[rows, &[to]].concat())
}

/// The Gaussian about a posterior's mode, in the prior's reference coordinates, whose precision is
/// the prior's plus a matrix of low rank. It is a Map.
///
/// The first three arguments and `vectorized` are as for an InferenceProblem. The search begins at
/// `x0`, by default near the prior's centre. At most `max_rank` (100) eigenpairs of the Hessian are kept,
/// with eigenvalues larger in size than `threshold` (0.1).
#[pyclass(name = "LowRankLaplace", module = "pullback", extends = PyMap, frozen)]
pub struct PyLowRankLaplace(pub Arc<LowRankLaplace>);

#[pymethods]
impl PyLowRankLaplace {
    #[new]
    #[pyo3(signature = (
        log_likelihood, prior, gradient = None, *, x0 = None, threshold = None, max_rank = None,
        vectorized = false, workers = None, executor = None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new<'py>(
        log_likelihood: &Bound<'py, PyAny>,
        prior: &Bound<'py, PyAny>,
        gradient: Option<&Bound<'py, PyAny>>,
        x0: Option<&Bound<'py, PyAny>>,
        threshold: Option<&Bound<'py, PyAny>>,
        max_rank: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
        workers: Option<&Bound<'py, PyAny>>,
        executor: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let model =
            PyModel::new("log_likelihood", log_likelihood, vectorized)?.with_gradient(gradient)?;
        let (py, prior) = (prior.py(), PyMap::from_argument("prior", prior)?);
        let (x0, kept) = (optional("x0", x0, array::vector)?, truncation(threshold, max_rank)?);
        let model = Pool::start(workers, executor, pullback::OnError::Raise)?.model(model)?;
        let laplace = job::run(py, None, false, |monitor| {
            LowRankLaplace::fit(&*model, prior, x0.as_deref(), kept, monitor)
        })?;
        warn(py, laplace.warnings())?;
        Ok(PyMap::extended(laplace, Self))
    }

    /// The image of the origin, shape (dim,). For a Gaussian prior it is the MAP point.
    #[getter]
    fn mode<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.0.mode(), &[self.0.dim()])
    }

    /// The data's precision over the prior's in each direction, from the highest down, shape (k,).
    #[getter]
    fn eigenvalues<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.0.eigenpairs().values(), &[self.0.eigenpairs().rank()])
    }

    /// Those directions, in the prior's reference coordinates, shape (k, dim).
    #[getter]
    fn eigenvectors<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        let pairs = self.0.eigenpairs();
        array::copied(py, pairs.vectors(), &[pairs.rank(), pairs.dim()])
    }

    /// The points that the fit gave to the model.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.0.evaluations()
    }
}
