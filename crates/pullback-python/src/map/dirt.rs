//! `pullback.DIRT`.

use std::sync::Arc;

use pullback::Map;
use pullback::dirt::{Dirt, DirtOptions, Ratio, Reduction};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::PyMap;
use super::build_report::PyBuildReport;
use crate::arguments::{choice, count, flag, natural, optional, real};
use crate::array;
use crate::array::Input;
use crate::error::warn;
use crate::keywords::Keywords;
use crate::model::PyModel;
use crate::run_options::RunOptions;
use crate::tensor::basis;

const RATIOS: [(&str, Ratio); 2] = [("exact", Ratio::Exact), ("approximate", Ratio::Approximate)];

/// A deep inverse Rosenblatt transport: a lower triangular Map from N(0, I) to nearly the density
/// that is proportional to exp(-potential). Creating it builds it.
///
/// `potential` is the whole negative log posterior: it takes an (n, d) array and returns n values,
/// with +inf for zero density. `prior` is any Map. It gives the dimension, the support and the first
/// guess, and is not added to the potential. The built map keeps no reference to `potential`.
///
/// A setting left at None is chosen by the library:
///
/// - `basis`: a `Basis` for every tensor train, or a list with one for each variable.
/// - `extended`: whether trains use the extended (Tucker) format, which saves evaluations when a
///   few functions of each variable are enough.
/// - `rounding`: a relative L2 error to which each train is rounded, for lower ranks.
/// - `rank`: a fixed rank, in place of adaptive ranks of at most `max_rank`.
/// - `betas`: fixed inverse temperatures that rise to 1. The map has one train layer for each.
/// - `ratio`: what a layer fits. "exact" is the next bridge density over the map's own, and repairs
///   earlier errors; "approximate" is the next bridge density over the last, and is smoother.
/// - `tolerance`: the Hellinger distance to aim for.
/// - `defensive`: the share of each train layer's mass that stays on its reference.
/// - `max_sweeps` (for one layer), `max_layers`, `max_evaluations`: caps on the work.
/// - `mode_search`: whether to look for modes first, so that none is lost.
/// - `regression`: whether to start from the modes' Laplace fits and refine them by regression,
///   which takes far fewer evaluations than tempering.
/// - `rotate`: whether the variables may be taken in any order. That often makes a far better map
///   for far fewer evaluations, but one without marginals.
/// - `subspace`: the few directions to act on, for a map whose cost does not grow with d, but which
///   has no marginals. True learns as many as the tolerance needs, up to 64, and a number learns that
///   many; both need `gradient`. A (k, d) array gives them, in the reference coordinates of `prior`.
///
/// `gradient` is that of `potential`, or True if `potential` returns the pair. None is needed, but
/// with it the modes are found in fewer evaluations.
///
/// `on_error="reject"` takes a point where `potential` raises to have zero density. A `seed` gives
/// the same map for any number of `threads`. `verbose` prints a line for each layer on stderr.
/// Any reason to doubt the map is issued as a `PullbackWarning`, and kept in `report`.
///
/// `workers` is a number of processes to evaluate the model in, and `executor` any
/// `concurrent.futures.Executor` to do so on. See `Workers`.
/// `store` is a directory that keeps the run, so that the same call resumes it. See `Store`.
#[pyclass(name = "DIRT", module = "pullback", extends = PyMap, frozen)]
pub struct PyDirt {
    dirt: Arc<Dirt>,
}

impl PyDirt {
    pub fn wrap(dirt: Dirt) -> PyClassInitializer<Self> {
        PyMap::extended(dirt, |dirt| Self { dirt })
    }

    /// The Python object for a map that has just been built. Its warnings are issued.
    pub fn built(py: Python<'_>, dirt: Dirt) -> PyResult<PyClassInitializer<Self>> {
        warn(py, &dirt.report().warnings)?;
        Ok(Self::wrap(dirt))
    }
}

/// The argument `subspace`, for a map of `dim` variables.
fn directions(value: &Bound<'_, PyAny>, dim: usize) -> PyResult<Option<Reduction>> {
    if let Ok(is_wanted) = value.extract::<bool>() {
        return Ok(is_wanted.then_some(Reduction::Learnt));
    }
    let input = Input::new("subspace", value)?;
    match *input.shape() {
        [] => Ok(Some(Reduction::Leading(count("subspace", value)?))),
        [size] | [_, size] if size == dim => Ok(Some(Reduction::Given(input.to_vec()?))),
        _ => Err(input.wrong_shape(&format!("(k, {dim}), with a direction in each row"))),
    }
}

#[pymethods]
impl PyDirt {
    #[new]
    #[pyo3(
        signature = (
            potential, prior, *, basis = None, rank = None, max_rank = None, betas = None,
            ratio = None, tolerance = None, defensive = None, max_sweeps = None, max_layers = None,
            max_evaluations = None, mode_search = None, regression = None, rotate = None,
            subspace = None, gradient = None,
            extended = None, rounding = None, **keywords
        ),
        text_signature = "(potential, prior, *, basis=None, rank=None, max_rank=None, betas=None, \
            ratio=None, tolerance=None, defensive=None, max_sweeps=None, max_layers=None, \
            max_evaluations=None, mode_search=None, regression=None, rotate=None, \
            subspace=None, gradient=None, \
            extended=None, rounding=None, on_error='raise', \
            seed=None, threads=None, workers=None, executor=None, store=None, verbose=True)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        potential: &Bound<'_, PyAny>,
        prior: &Bound<'_, PyAny>,
        basis: Option<&Bound<'_, PyAny>>,
        rank: Option<&Bound<'_, PyAny>>,
        max_rank: Option<&Bound<'_, PyAny>>,
        betas: Option<&Bound<'_, PyAny>>,
        ratio: Option<&Bound<'_, PyAny>>,
        tolerance: Option<&Bound<'_, PyAny>>,
        defensive: Option<&Bound<'_, PyAny>>,
        max_sweeps: Option<&Bound<'_, PyAny>>,
        max_layers: Option<&Bound<'_, PyAny>>,
        max_evaluations: Option<&Bound<'_, PyAny>>,
        mode_search: Option<&Bound<'_, PyAny>>,
        regression: Option<&Bound<'_, PyAny>>,
        rotate: Option<&Bound<'_, PyAny>>,
        subspace: Option<&Bound<'_, PyAny>>,
        gradient: Option<&Bound<'_, PyAny>>,
        extended: Option<&Bound<'_, PyAny>>,
        rounding: Option<&Bound<'_, PyAny>>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let run = RunOptions::new(Keywords::new("DIRT", keywords)?)?;
        let py = potential.py();
        let potential = PyModel::potential(potential)?.with_gradient(gradient)?;
        let prior = PyMap::from_argument("prior", prior)?;
        let default = DirtOptions::default();
        let options = DirtOptions {
            basis: None,
            bases: optional("basis", basis, basis::from_argument)?,
            extended: optional("extended", extended, flag)?.unwrap_or(default.extended),
            rounding: optional("rounding", rounding, real)?,
            rank: optional("rank", rank, count)?,
            max_rank: optional("max_rank", max_rank, count)?.unwrap_or(default.max_rank),
            betas: optional("betas", betas, array::vector)?,
            ratio: optional("ratio", ratio, |name, value| choice(name, value, &RATIOS))?,
            tolerance: optional("tolerance", tolerance, real)?,
            defensive: optional("defensive", defensive, real)?.unwrap_or(default.defensive),
            max_sweeps: optional("max_sweeps", max_sweeps, count)?,
            max_layers: optional("max_layers", max_layers, count)?.unwrap_or(default.max_layers),
            max_evaluations: optional("max_evaluations", max_evaluations, natural)?,
            mode_search: optional("mode_search", mode_search, flag)?,
            regression: optional("regression", regression, flag)?.unwrap_or(default.regression),
            rotate: optional("rotate", rotate, flag)?.unwrap_or(default.rotate),
            subspace: subspace.map_or(Ok(None), |value| directions(value, prior.dim()))?,
            on_error: run.on_error,
            seed: run.seed,
        };
        let potential = run.pool()?.model(potential)?;
        let dirt = run.build(py, |monitor| match &run.store {
            Some(store) => Dirt::build_stored(store, &*potential, prior, &options, monitor),
            None => Dirt::build(&*potential, prior, &options, monitor),
        })?;
        Self::built(py, dirt)
    }

    /// How the map was built, and how good it is.
    #[getter]
    fn report(&self) -> PyBuildReport {
        PyBuildReport(self.dirt.report().clone())
    }

    /// The number of layers, without the prior.
    #[getter]
    fn num_layers(&self) -> usize {
        self.dirt.report().layers.len()
    }

    /// Every point that the build gave to the model.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.dirt.report().evaluations
    }

    /// A rough estimate of the log of the integral of exp(-potential). `run_importance_sampling`
    /// gives a better one, with its error.
    #[getter]
    fn log_evidence(&self) -> f64 {
        self.dirt.report().log_evidence
    }

    /// A matplotlib figure of the build: draws of one or two `coordinates` after each layer, and
    /// the layers' temperatures, distances, ranks and evaluations.
    #[pyo3(signature = (coordinates = None))]
    fn plot<'py>(
        this: &Bound<'py, Self>,
        coordinates: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        crate::views::show(this.py(), ("layers", "plot"), (this, coordinates))
    }

    fn _first_layers(&self, count: usize) -> Option<PyMap> {
        self.dirt.first_layers(count).map(|map| PyMap { map })
    }

    fn __repr__(&self) -> String {
        let report = self.dirt.report();
        format!(
            "<pullback.DIRT with dim={}, num_layers={}, evaluations={}, Hellinger distance {:.3}>",
            self.dirt.dim(),
            report.layers.len(),
            report.evaluations,
            report.hellinger
        )
    }
}
