//! `pullback.GaussianLikelihood`.

use std::sync::{Arc, OnceLock};

use pullback::distribution::Gaussian;
use pullback::model::graph::Piece;
use pullback::model::{GaussianLikelihood, Quantity};
use pullback::{Error, Model};
use pyo3::prelude::*;

use crate::arguments::callable;
use crate::array::{self, Array, Input, shape_text};
use crate::error::{invalid, stop_with, to_python};
use crate::job;
use crate::mcmc::call::{Call, NewArguments, call};
use crate::model::call_with;
use crate::piece::{PyPiece, array_at};
use crate::piece_function::flat;

/// Makes the forward model a piece of a given number of variables.
type AsPiece = Box<dyn Fn(usize) -> pullback::Result<Piece> + Send + Sync>;

/// The log-likelihood of `data` that are `forward(x)` plus Gaussian noise, with its normalising
/// constant.
///
/// `forward` takes one point and returns m predictions, or if `vectorized` takes an (n, d) batch and
/// returns (n, m). Give the noise as `sd`, one deviation for all data or one for each, or as an
/// (m, m) `covariance`. `sample` finds modes and informed directions in fewer evaluations from this
/// than from a plain function. It can also be called, on a point or a batch.
///
/// If `forward` is a Piece with derivatives, samplers get a gradient and a Hessian action from them.
#[pyclass(name = "GaussianLikelihood", module = "pullback", frozen)]
pub struct PyGaussianLikelihood {
    pub model: Arc<dyn Model>,
    call: Call,
    observed: Arc<Gaussian>,
    as_piece: AsPiece,
}

#[pymethods]
impl PyGaussianLikelihood {
    #[new]
    #[pyo3(signature = (forward, data, sd = None, *, covariance = None, vectorized = false))]
    fn new(
        forward: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
        sd: Option<&Bound<'_, PyAny>>,
        covariance: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = Bound::is_truthy)] vectorized: bool,
    ) -> PyResult<Self> {
        let call = call!(data.py(); forward, data, sd, covariance, vectorized);
        let (function, data) = (callable("forward", forward)?, array::vector("data", data)?);
        let size = data.len();
        if size == 0 || data.iter().any(|value| !value.is_finite()) {
            return Err(invalid("data", "must hold at least one number, and only finite ones"));
        }
        let observed = Arc::new(noise_about(&data, sd, covariance)?);
        let (model, as_piece): (Arc<dyn Model>, AsPiece) = match forward.cast::<PyPiece>() {
            Ok(piece) => {
                let piece = piece.get().0.clone();
                let model = Piece::gaussian_likelihood(piece.clone(), observed.clone());
                (Arc::new(model.map_err(to_python)?), Box::new(move |_| Ok(piece.clone())))
            }
            Err(_) => {
                let forward =
                    Forward { function: Arc::new(function), size: size.into(), vectorized };
                let model = GaussianLikelihood::new(forward.clone(), (*observed).clone());
                (Arc::new(model), Box::new(move |dim| forward.clone().into_piece(dim, size)))
            }
        };
        Ok(Self { model, call, observed, as_piece })
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<NewArguments<'py>> {
        self.call.new_arguments(py)
    }

    /// The Gauss-Newton Hessian of the log-likelihood at `x`, times `direction`: -J.T @ inv(noise
    /// covariance) @ J @ direction. Derivatives that `forward` lacks are differenced.
    fn apply_gauss_newton<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        direction: &Bound<'py, PyAny>,
    ) -> PyResult<Array<'py>> {
        let v = flat("direction", direction)?;
        array_at(x, &[v.len()], |x| {
            Piece::gaussian_likelihood((self.as_piece)(x.len())?, self.observed.clone())?
                .apply_gauss_newton(x, &v, &[1.0])
        })
    }

    /// The log-likelihood of one point of shape (d,), or of each row of an (n, d) array.
    fn __call__<'py>(&self, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, input) = (x.py(), Input::new("x", x)?);
        let count = match *input.shape() {
            [(1..)] => 1,
            [count, (1..)] => count,
            _ => return Err(input.wrong_shape("(d,) or (n, d)")),
        };
        let (points, mut values) = (input.to_vec()?, vec![0.0; count]);
        if let Some(dim) = points.len().checked_div(count) {
            let (point, batch) = (points[..dim].to_vec(), count);
            job::run(py, None, false, |_| match self.model.evaluate(&points, &mut values) {
                Err(Error::Model { source, batch: 0, .. }) => {
                    Err(Error::Model { source, point, batch })
                }
                outcome => outcome,
            })?;
        }
        match input.shape().len() {
            1 => Ok(values[0].into_pyobject(py)?.into_any()),
            _ => Ok(array::moved(py, values, &[count])?.into_any()),
        }
    }
}

/// The Gaussian with this mean, and the argument `sd` or `covariance`.
pub fn noise_about(
    mean: &[f64],
    sd: Option<&Bound<'_, PyAny>>,
    covariance: Option<&Bound<'_, PyAny>>,
) -> PyResult<Gaussian> {
    let size = mean.len();
    let noise = match (sd, covariance) {
        (Some(sd), None) => {
            let sd = Input::new("sd", sd)?;
            if !matches!(*sd.shape(), [] | [1]) && sd.shape() != [size] {
                return Err(sd.wrong_shape(&format!("({size},) or ()")));
            }
            let sds: Vec<f64> = sd.to_vec()?.into_iter().cycle().take(size).collect();
            if let Some(sd) = sds.iter().find(|sd| !(**sd > 0.0 && sd.is_finite())) {
                return Err(invalid("sd", format!("must be positive and finite, not {sd}")));
            }
            Gaussian::diagonal(mean, &sds)
        }
        (None, Some(covariance)) => {
            let covariance = Input::new("covariance", covariance)?;
            if covariance.shape() != [size, size] {
                return Err(covariance.wrong_shape(&format!("({size}, {size})")));
            }
            Gaussian::from_covariance(mean, &covariance.to_vec()?)
        }
        _ => return Err(invalid("sd", "or covariance must be given, and not both")),
    };
    noise.map_err(to_python)
}

/// The argument `forward`.
#[derive(Clone)]
pub struct Forward {
    function: Arc<Py<PyAny>>,
    /// The number of data. If it is not known, the first call tells.
    size: OnceLock<usize>,
    vectorized: bool,
}

impl Forward {
    /// A worker knows a forward model by this name.
    pub const NAME: &str = "forward";

    pub fn new(
        function: &Bound<'_, PyAny>,
        size: Option<usize>,
        vectorized: bool,
    ) -> PyResult<Self> {
        let size = size.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self { function: Arc::new(callable(Self::NAME, function)?), size, vectorized })
    }

    fn into_piece(self, dim: usize, size: usize) -> pullback::Result<Piece> {
        Piece::new(&[dim], &[size], move |x| {
            let mut outputs = Vec::new();
            self.evaluate(x, dim, &mut outputs).map(|()| outputs)
        })
    }

    fn call(
        &self,
        py: Python<'_>,
        points: &[f64],
        given: &[usize],
        outputs: &mut Vec<f64>,
    ) -> pullback::Result<()> {
        let returned = call_with(self.function.bind(py), points, given)?;
        let returned = Input::returned_by("forward", &returned).map_err(stop_with)?;
        let rows = &given[..given.len() - 1];
        let size =
            *self.size.get_or_init(|| returned.shape().get(rows.len()).copied().unwrap_or(1));
        let expected = [rows, &[size]].concat();
        // With one datum, its axis may be left out.
        if returned.shape() != expected && (size, returned.shape()) != (1, rows) {
            let (expected, found) = (shape_text(&expected), shape_text(returned.shape()));
            let reason = format!("must return shape {expected}, to match data, not {found}");
            return Err(stop_with(invalid("forward", reason)));
        }
        outputs.extend(returned.to_vec().map_err(stop_with)?);
        Ok(())
    }
}

impl Quantity for Forward {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> pullback::Result<()> {
        Python::attach(|py| match self.vectorized {
            true => self.call(py, points, &[points.len() / dim, dim], outputs),
            false => points.chunks_exact(dim).try_for_each(|x| self.call(py, x, &[dim], outputs)),
        })
    }

    fn is_pointwise(&self) -> bool {
        !self.vectorized
    }
}
