//! `pullback.Gaussian`.

use std::sync::Arc;

use pullback::Map;
use pullback::distribution::Gaussian;
use pullback::field::GaussianField;
use pullback::run::zeros;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::operator::Operator;
use super::prior::listed;
use crate::arguments::real;
use crate::array::{self, Array, Input, shape_text};
use crate::error::{check_room, invalid, to_python, wrong_type};
use crate::job;
use crate::map::PyMap;

type Any<'py> = Bound<'py, PyAny>;

/// A multivariate normal law. As a Map, x = mean + S r.
///
/// Give `covariance` or its inverse, `precision`; with neither, the covariance is the identity.
/// Either is a (d, d) matrix, the d entries of a diagonal one, or one number for all of those, and
/// S is then lower triangular. Or it is a scipy.sparse matrix, and nothing d x d is formed.
/// A scalar `mean` serves every variable.
///
/// Or give S itself as `factor`: anything for which `factor @ v` and `factor.T @ v` work, such as a
/// scipy LinearOperator. `log_det` is then log |det S|. Densities at given points, and so a start
/// at one, need its `inverse_factor` too.
#[pyclass(name = "Gaussian", module = "pullback", extends = PyMap, frozen)]
pub struct PyGaussian(Form);

enum Form {
    Triangular(Arc<Gaussian>),
    Field(Arc<GaussianField>),
}

impl PyGaussian {
    pub fn triangular(gaussian: Gaussian) -> PyClassInitializer<Self> {
        PyMap::extended(gaussian, |gaussian| Self(Form::Triangular(gaussian)))
    }

    pub fn field(field: GaussianField) -> PyClassInitializer<Self> {
        PyMap::extended(field, |field| Self(Form::Field(field)))
    }

    /// The dense or diagonal Gaussian inside the argument `name`.
    pub fn from_argument(name: &str, value: &Any<'_>) -> PyResult<Arc<Gaussian>> {
        match &value.cast::<Self>().map_err(|_| wrong_type(name, "a Gaussian", value))?.get().0 {
            Form::Triangular(gaussian) => Ok(gaussian.clone()),
            Form::Field(_) => Err(invalid(
                name,
                "must be dense or diagonal: to use this one, pull the problem back through it",
            )),
        }
    }

    fn centre(&self) -> &[f64] {
        match &self.0 {
            Form::Triangular(gaussian) => gaussian.mean(),
            Form::Field(field) => field.mean(),
        }
    }
}

#[pymethods]
impl PyGaussian {
    #[new]
    #[pyo3(signature = (
        mean, covariance = None, *, precision = None, factor = None, inverse_factor = None,
        log_det = None
    ))]
    fn new<'py>(
        mean: &Any<'py>,
        covariance: Option<&Any<'py>>,
        precision: Option<&Any<'py>>,
        factor: Option<&Any<'py>>,
        inverse_factor: Option<&Any<'py>>,
        log_det: Option<&Any<'py>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let refuse = |message: &'static str| Err(PyTypeError::new_err(message));
        let (name, spread) = match (covariance, precision, factor) {
            (None, None, Some(factor)) => {
                return by_operator(mean, factor, inverse_factor, log_det).map(Self::field);
            }
            (_, _, Some(_)) => return refuse("give factor, covariance or precision, not several"),
            _ if inverse_factor.or(log_det).is_some() => {
                return refuse("inverse_factor and log_det have no use without factor");
            }
            (Some(_), Some(_), _) => return refuse("give covariance or precision, not both"),
            (Some(covariance), ..) => ("covariance", covariance.clone()),
            (_, Some(precision), _) => ("precision", precision.clone()),
            _ => ("covariance", 1f64.into_pyobject(mean.py())?.into_any()),
        };
        if spread.hasattr("tocoo")? {
            return sparse(mean, name, &spread).map(Self::field);
        }
        if spread.hasattr("matvec")? {
            let reason = "cannot be an operator: give a square root of the covariance as factor";
            return Err(PyTypeError::new_err(format!("{name} {reason}")));
        }
        dense(mean, name, &spread).map(Self::triangular)
    }

    /// The mean, shape (d,).
    #[getter]
    fn mean<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.centre(), &[self.centre().len()])
    }

    /// The covariance, as a dense array of shape (d, d).
    #[getter]
    fn covariance<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        let dim = self.centre().len();
        let covariance = job::run(py, None, false, |monitor| match &self.0 {
            Form::Triangular(gaussian) => gaussian.covariance(),
            Form::Field(field) => field.covariance(monitor),
        })?;
        array::moved(py, covariance, &[dim; 2])
    }

    fn __repr__(&self) -> String {
        let mean = listed(self.centre().iter().map(|value| format!("{value:?}")));
        let kind = match &self.0 {
            Form::Triangular(gaussian) if gaussian.is_product() => "a diagonal covariance",
            Form::Triangular(_) => "a dense covariance",
            Form::Field(_) => "a sparse or matrix-free factor",
        };
        format!("<pullback.Gaussian with mean [{mean}] and {kind}>")
    }
}

/// The mean of each variable. A scalar serves `side` of them.
fn means(mean: &Any<'_>, side: Option<usize>) -> PyResult<Vec<f64>> {
    let mean = Input::new("mean", mean)?;
    match *mean.shape() {
        [] => {
            let mut all = zeros("the Gaussian", &[side.unwrap_or(1)]).map_err(to_python)?;
            all.fill(mean.to_vec()?[0]);
            Ok(all)
        }
        [_] => mean.to_vec(),
        _ => Err(mean.wrong_shape("(d,) or ()")),
    }
}

/// The means that go with `matrix`, which must say that it is square and of their size.
fn means_for(mean: &Any<'_>, name: &str, matrix: &Any<'_>) -> PyResult<Vec<f64>> {
    let shape: Vec<usize> = (matrix.getattr("shape").and_then(|shape| shape.extract()))
        .map_err(|_| wrong_type(name, "a matrix or a LinearOperator", matrix))?;
    let means = means(mean, shape.first().copied())?;
    if shape != [means.len(); 2] {
        let (expected, found) = (shape_text(&[means.len(); 2]), shape_text(&shape));
        return Err(invalid(name, format!("must have shape {expected}, not {found}")));
    }
    Ok(means)
}

fn dense(mean: &Any<'_>, name: &'static str, spread: &Any<'_>) -> PyResult<Gaussian> {
    let (py, spread, is_precision) = (mean.py(), Input::new(name, spread)?, name == "precision");
    let mean = means(mean, spread.shape().first().copied())?;
    let dim = mean.len();
    if spread.shape().len() > 2 || spread.shape().iter().any(|&side| side != dim) {
        return Err(spread.wrong_shape(&format!("({dim}, {dim}), ({dim},) or ()")));
    }
    let values = spread.to_slice()?;
    if spread.shape().len() == 2 {
        let build = if is_precision { Gaussian::from_precision } else { Gaussian::from_covariance };
        return job::run(py, None, false, |_| build(&mean, &values));
    }
    if let Some(value) = values.iter().find(|value| !(**value > 0.0 && value.is_finite())) {
        return Err(invalid(name, format!("must be positive and finite, but holds {value}")));
    }
    let sd = |value: &f64| if is_precision { value.sqrt().recip() } else { value.sqrt() };
    check_room(name, 2 * dim)?;
    let sds: Vec<f64> = values.iter().map(sd).cycle().take(dim).collect();
    Gaussian::diagonal(&mean, &sds).map_err(to_python)
}

fn sparse(mean: &Any<'_>, name: &'static str, matrix: &Any<'_>) -> PyResult<GaussianField> {
    let (mean, listed) = (means_for(mean, name, matrix)?, matrix.call_method0("tocoo")?);
    check_room(name, listed.getattr("data")?.len()?.saturating_mul(8))?;
    let read = |part: &str| array::vector(name, &listed.getattr(part)?);
    let places = read("row")?.into_iter().zip(read("col")?);
    let entries: Vec<_> =
        places.zip(read("data")?).map(|((i, j), value)| (i as usize, j as usize, value)).collect();
    let build = match name {
        "precision" => GaussianField::from_precision,
        _ => GaussianField::from_covariance,
    };
    job::run(matrix.py(), None, false, |_| build(&mean, &entries))
}

fn by_operator<'py>(
    mean: &Any<'py>,
    factor: &Any<'py>,
    inverse: Option<&Any<'py>>,
    log_det: Option<&Any<'py>>,
) -> PyResult<GaussianField> {
    let means = means_for(mean, "factor", factor)?;
    inverse.iter().try_for_each(|inverse| {
        let mean = array::copied(mean.py(), &means, &[means.len()])?;
        means_for(&mean, "inverse_factor", inverse).map(drop)
    })?;
    let log_det = log_det.ok_or_else(|| {
        PyTypeError::new_err(
            "factor needs log_det, which is log |det factor|; 0 will do if you need no normalised density and no evidence",
        )
    })?;
    let operator = Operator::new(factor, inverse, real("log_det", log_det)?)?;
    job::run(mean.py(), None, false, |_| GaussianField::new(&means, operator))
}
