//! `pullback.GaussianLikelihood`.

use std::sync::Arc;

use pullback::Model;
use pullback::distribution::Gaussian;
use pullback::model::GaussianLikelihood;
use pullback::model::graph::Piece;
use pyo3::prelude::*;

use super::forward::Forward;
use super::piece::{PyPiece, array_at};
use crate::arguments::callable;
use crate::array::{self, Array, Input, flat};
use crate::call::{Call, NewArguments, call};
use crate::error::{check_room, invalid, to_python};
use crate::job;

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
        callable("forward", forward)?;
        let data = array::vector("data", data)?;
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
                let forward = Forward::new(forward, Some(size), vectorized)?;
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
        check_room("x", count)?;
        let (points, mut values) = (input.to_vec()?, vec![0.0; count]);
        if count > 0 {
            job::run(py, None, false, |_| {
                self.model
                    .evaluate(&points, &mut values)
                    .map_err(|error| error.in_call(&points, count))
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
    check_room("data", 8 * size)?;
    let noise = match (sd, covariance) {
        (Some(sd), None) => {
            let sd = Input::new("sd", sd)?;
            if !matches!(*sd.shape(), [] | [1]) && sd.shape() != [size] {
                return Err(sd.wrong_shape(&format!("({size},) or ()")));
            }
            let sds: Vec<f64> = sd.to_vec()?.into_iter().cycle().take(size).collect();
            if let Some(sd) = sds.iter().find(|sd| !(**sd > 0.0 && sd.is_normal())) {
                return Err(invalid("sd", format!("must be positive and finite, not {sd:?}")));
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
