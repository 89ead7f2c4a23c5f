//! `pullback.JointMap`.

use std::sync::Arc;

use pullback::amortised::{Derivative, JointMap, JointOptions};
use pullback::distribution::Gaussian;
use pullback::model::Quantity;
use pullback::model::graph::Piece;
use pullback::{MCMCResult, Map, Model, PcnOptions, Subset};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::PyMap;
use super::conditional::one_y;
use crate::arguments::{callable, chain_count, count, natural, optional, real, time_step};
use crate::array::{self, Input, shape_text};
use crate::error::{check_room, from_model, invalid, stop_with, to_python, warn};
use crate::keywords::Keywords;
use crate::mcmc::result::PyMCMCResult;
use crate::model::forward::Forward;
use crate::model::gaussian_likelihood::noise_about;
use crate::model::piece::PyPiece;
use crate::model::quantity::PyFunction;
use crate::run_options::RunOptions;
use crate::workers::Pool;

/// One Map of data y = forward(x) + Gaussian noise and parameters x, in that order, which gives
/// nearly the posterior for any y with no call to the model. Creating it builds it.
///
/// `forward` takes one point and returns m predictions, or if `vectorized` takes an (n, d) batch and
/// returns (n, m). `prior` is any Map. Give the noise as `sd`, one deviation for all data or one for
/// each, or as an (m, m) `covariance`.
///
/// With more than eight parameters, it acts only on the directions that data could inform. It finds
/// them from `jacobian(x)`, of shape (m, d), or from the adjoint `gradient(x, s)`, which is J^T s; if
/// `vectorized`, these take and return batches too. A `Piece` brings its own. Otherwise it takes
/// differences.
///
/// The runs of the model are doubled until the Hellinger distance from the joint density is below
/// `tolerance` (0.15), more no longer help, or `max_evaluations` (100,000) is reached.
/// `on_error="reject"` takes a point where the model raises to have zero density. A `seed` gives
/// the same map for any number of `threads`. The map keeps no reference to the model.
///
/// `workers` and `executor` run `forward` in other processes, and `store` keeps its runs so that the
/// same call resumes, all as for a `DIRT`.
#[pyclass(name = "JointMap", module = "pullback", extends = PyMap, frozen)]
pub struct PyJointMap(pub Arc<JointMap>);

#[pymethods]
impl PyJointMap {
    #[new]
    #[pyo3(
        signature = (
            forward, prior, sd = None, *, covariance = None, jacobian = None, gradient = None,
            vectorized = false, tolerance = None, max_evaluations = None,
            **keywords
        ),
        text_signature = "(forward, prior, sd=None, *, covariance=None, jacobian=None, \
            gradient=None, vectorized=False, tolerance=None, max_evaluations=None, \
            on_error='raise', seed=None, threads=None, workers=None, executor=None, \
            store=None, verbose=True)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        forward: &Bound<'_, PyAny>,
        prior: &Bound<'_, PyAny>,
        sd: Option<&Bound<'_, PyAny>>,
        covariance: Option<&Bound<'_, PyAny>>,
        jacobian: Option<&Bound<'_, PyAny>>,
        gradient: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = Bound::is_truthy)] vectorized: bool,
        tolerance: Option<&Bound<'_, PyAny>>,
        max_evaluations: Option<&Bound<'_, PyAny>>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let run = RunOptions::new(Keywords::new("JointMap", keywords)?)?;
        let (py, prior) = (forward.py(), PyMap::from_argument("prior", prior)?);
        let (noise, dim) = (centred_noise(sd, covariance)?, prior.dim());
        let size = (noise.dim() > 1).then(|| noise.dim());
        let piece = forward.cast::<PyPiece>().ok().map(|piece| piece.get().0.clone());
        let jacobian = optional("jacobian", jacobian, callable)?;
        let gradient = optional("gradient", gradient, callable)?;

        let whole = jacobian.as_ref().map(|function| {
            move |x: &[f64]| call_derivative("jacobian", function, &[x], 2, dim, vectorized)
        });
        let adjoint = gradient.as_ref().map(|function| {
            move |x: &[f64], s: &[f64]| {
                call_derivative("gradient", function, &[x, s], 1, dim, vectorized)
            }
        });
        let own = (piece.as_ref().filter(|piece| Piece::has_gradient(piece)))
            .map(|piece| move |x: &[f64], s: &[f64]| piece.gradient(x, s));
        let derivative = match (&whole, &adjoint, &own) {
            (Some(_), Some(_), _) => {
                return Err(invalid("jacobian", "and gradient must not both be given"));
            }
            (Some(whole), ..) => Derivative::Jacobian(whole),
            (_, Some(adjoint), _) => Derivative::Adjoint(adjoint),
            (.., Some(own)) => Derivative::Adjoint(own),
            _ => Derivative::Differences,
        };
        let default = JointOptions::default();
        let options = JointOptions {
            derivative,
            tolerance: optional("tolerance", tolerance, real)?.unwrap_or(default.tolerance),
            max_evaluations: optional("max_evaluations", max_evaluations, natural)?
                .unwrap_or(default.max_evaluations),
            on_error: run.on_error,
            seed: run.seed,
        };
        let forward = forward_model(forward, size, vectorized, &run.pool()?)?;
        let joint = run.build(py, |monitor| match &run.store {
            Some(store) => {
                JointMap::build_stored(store, &*forward, prior, &noise, &options, monitor)
            }
            None => JointMap::build(&*forward, prior, &noise, &options, monitor),
        })?;
        warn(py, &joint.report().warnings)?;
        Ok(PyMap::extended(joint, Self))
    }

    /// Takes `n` exact draws for each chain from the posterior given `y`, at one run of `forward`
    /// each. It is `run_cirt_pcn` with the map's own prior and noise.
    #[pyo3(
        signature = (
            forward, y, n, dt = 2.0, *, vectorized = false, chains = 1, **keywords
        ),
        text_signature = "($self, forward, y, n, dt=2.0, *, vectorized=False, chains=1, \
            on_error='raise', seed=None, threads=None, workers=None, executor=None, store=None, \
            verbose=True)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn posterior<'py>(
        &self,
        forward: &Bound<'py, PyAny>,
        y: &Bound<'py, PyAny>,
        n: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = time_step)] dt: f64,
        #[pyo3(from_py_with = Bound::is_truthy)] vectorized: bool,
        #[pyo3(from_py_with = chain_count)] chains: usize,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let run = RunOptions::new(Keywords::new("JointMap.posterior", keywords)?)?;
        let RunOptions { seed, on_error, .. } = run;
        let (py, y, n) = (y.py(), one_y(y)?, count("n", n)?);
        let options = PcnOptions { dt, seed, chains, on_error, ..Default::default() };
        let size = Some(self.0.data_dim());
        let forward = forward_model(forward, size, vectorized, &run.pool()?)?;
        let result = run.sample(py, MCMCResult::warnings, |monitor| {
            self.0.posterior_stored(run.store.as_ref(), &*forward, &y, n, &options, monitor)
        })?;
        if !self.0.is_rare(&y).map_err(to_python)? {
            let map = self.0.condition(&y, Subset::First).map_err(to_python)?;
            PyMCMCResult::set_map(&result, Bound::new(py, PyMap { map })?.as_any())?;
        }
        Ok(result)
    }

    /// The number of data, m.
    #[getter]
    fn data_dim(&self) -> usize {
        self.0.data_dim()
    }

    /// The number of directions of the data that the map reads. In the others they are noise.
    #[getter]
    fn varied_dim(&self) -> usize {
        self.0.varied_dim()
    }

    /// The number of directions of the parameters that it acts on. In the others it is the prior.
    #[getter]
    fn informed_dim(&self) -> usize {
        self.0.informed_dim()
    }

    /// The number of linear models that it is made of.
    #[getter]
    fn components(&self) -> usize {
        self.0.components()
    }

    /// The Hellinger distance, from 0 to 1, between the map and the joint density.
    #[getter]
    fn hellinger(&self) -> f64 {
        self.0.report().hellinger
    }

    /// Every point that the build gave to the model or to its derivative.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.0.report().evaluations
    }

    /// Why the build ended, in words.
    #[getter]
    fn stop(&self) -> String {
        self.0.report().stop.to_string()
    }

    /// The seed that repeats the build.
    #[getter]
    fn seed(&self) -> u64 {
        self.0.report().seed
    }

    /// Reasons to doubt the map, and what to do about them.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.report().warnings.clone()
    }

    fn __repr__(&self) -> String {
        let (joint, report) = (&self.0, self.0.report());
        format!(
            "<pullback.JointMap with dim={}, varied_dim={}, informed_dim={}, components={}, evaluations={}, Hellinger distance {:.3}>",
            joint.dim(),
            joint.varied_dim(),
            joint.informed_dim(),
            joint.components(),
            report.evaluations,
            report.hellinger
        )
    }
}

/// The argument `forward`, which returns `size` numbers, on any workers.
fn forward_model(
    function: &Bound<'_, PyAny>,
    size: Option<usize>,
    vectorized: bool,
    pool: &Pool,
) -> PyResult<Arc<dyn Quantity>> {
    if pool.has_workers() {
        return pool.quantity(PyFunction::new(Forward::NAME, function, vectorized)?);
    }
    Ok(match function.cast::<PyPiece>() {
        Ok(piece) => Arc::new(piece.get().0.clone()),
        Err(_) => Arc::new(Forward::new(function, size, vectorized)?),
    })
}

/// The noise, of as many variables as its argument suggests.
fn centred_noise(
    sd: Option<&Bound<'_, PyAny>>,
    covariance: Option<&Bound<'_, PyAny>>,
) -> PyResult<Gaussian> {
    let given = optional("sd", sd, Input::new)?.or(optional("covariance", covariance, Input::new)?);
    let size = given.and_then(|given| given.shape().first().copied()).unwrap_or(1);
    check_room(if sd.is_some() { "sd" } else { "covariance" }, size)?;
    noise_about(&vec![0.0; size.max(1)], sd, covariance)
}

/// Calls a derivative at one point. Its result has `axes` axes, of which the last is the point's.
fn call_derivative(
    name: &'static str,
    function: &Py<PyAny>,
    arguments: &[&[f64]],
    axes: usize,
    dim: usize,
    vectorized: bool,
) -> pullback::Result<Vec<f64>> {
    Python::attach(|py| {
        let copy = |values: &&[f64]| {
            array::copied(py, values, &[1, values.len()][usize::from(!vectorized)..])
        };
        let arguments = (arguments.iter().map(copy).collect::<PyResult<Vec<_>>>())
            .and_then(|arrays| pyo3::types::PyTuple::new(py, arrays))
            .map_err(stop_with)?;
        let returned = function.bind(py).call1(arguments).map_err(|error| from_model(py, error))?;
        let returned = Input::returned_by(name, &returned).map_err(stop_with)?;
        let shape = returned.shape();
        if shape.len() > axes + usize::from(vectorized) || shape.last() != Some(&dim) {
            let expected = if axes == 2 { format!("(m, {dim})") } else { format!("({dim},)") };
            let reason = format!("must return shape {expected} a point, not {}", shape_text(shape));
            return Err(stop_with(invalid(name, reason)));
        }
        returned.to_vec().map_err(stop_with)
    })
}
