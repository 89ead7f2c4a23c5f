//! `plot()` and `to_arviz()`, which the package draws and builds, and the numbers that it needs.

use numpy::PyArray1;
use pullback::estimate::pictures::{self, JOINT_NODES, Joint};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::array::{self, Array};
use crate::error::invalid;
use crate::estimate::estimator::PySampleEstimator;
use crate::job;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(histograms, module)?)?;
    module.add_function(wrap_pyfunction!(joint, module)?)?;
    module.add_function(wrap_pyfunction!(rank_histograms, module)?)?;
    module.add_function(wrap_pyfunction!(autocorrelations, module)?)?;
    module.add_function(wrap_pyfunction!(resample, module)?)?;
    module.add_function(wrap_pyfunction!(variables, module)?)
}

/// Calls `function` of the package's module `_views.<module>`.
pub fn show<'py>(
    py: Python<'py>,
    (module, function): (&str, &str),
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import(format!("pullback._views.{module}"))?.call_method1(function, arguments)
}

/// The outer edges, shape (d, 2), and the probabilities of the bins, shape (d, bins).
#[pyfunction(name = "_histograms")]
fn histograms<'py>(
    draws: &Bound<'py, PySampleEstimator>,
    bins: usize,
) -> PyResult<(Array<'py>, Array<'py>)> {
    let (py, estimator) = (draws.py(), &*draws.get().estimator);
    let all = job::run(py, None, false, |_| pictures::histograms(estimator, bins))?;
    let ranges = all.iter().flat_map(|histogram| histogram.range).collect();
    let masses = all.iter().flat_map(|histogram| &histogram.masses).copied().collect();
    Ok((array::moved(py, ranges, &[all.len(), 2])?, array::moved(py, masses, &[all.len(), bins])?))
}

/// The density of two coordinates over their histograms' ranges, and the level for each mass.
#[pyfunction(name = "_joint")]
fn joint<'py>(
    draws: &Bound<'py, PySampleEstimator>,
    effective: f64,
    masses: Vec<f64>,
) -> PyResult<(Array<'py>, Vec<f64>)> {
    let (py, estimator) = (draws.py(), &*draws.get().estimator);
    if estimator.draws().dim() != 2 {
        return Err(invalid("draws", "must have two coordinates"));
    }
    let Joint { heights, levels } = job::run(py, None, false, |_| {
        let axes = pictures::histograms(estimator, 1)?;
        pullback::run::check_room("the plot", 6.0 * estimator.draws().len() as f64)?;
        let shares = estimator.draws().points().map(|x| (axes[0].share(x[0]), axes[1].share(x[1])));
        Ok(Joint::new(&shares.collect::<Vec<_>>(), estimator.weights(), effective, &masses))
    })?;
    Ok((array::moved(py, heights, &[JOINT_NODES; 2])?, levels))
}

/// Shape (d, chain, bins).
#[pyfunction(name = "_rank_histograms")]
fn rank_histograms<'py>(
    draws: &Bound<'py, PySampleEstimator>,
    bins: usize,
) -> PyResult<Array<'py>> {
    by_chain(draws, bins, pictures::rank_histograms)
}

/// Shape (d, chain, lags).
#[pyfunction(name = "_autocorrelations")]
fn autocorrelations<'py>(
    draws: &Bound<'py, PySampleEstimator>,
    lags: usize,
) -> PyResult<Array<'py>> {
    by_chain(draws, lags, pictures::autocorrelations)
}

fn by_chain<'py>(
    draws: &Bound<'py, PySampleEstimator>,
    len: usize,
    statistic: fn(&dyn pullback::SampleEstimator, usize) -> pullback::Result<Vec<f64>>,
) -> PyResult<Array<'py>> {
    let (py, estimator) = (draws.py(), &*draws.get().estimator);
    let values = job::run(py, None, false, |_| statistic(estimator, len))?;
    array::moved(py, values, &[estimator.draws().dim(), estimator.draws().chains(), len])
}

/// The rows of `count` draws of equal weight, or None if the draws have no weights.
#[pyfunction(name = "_resample")]
fn resample<'py>(
    draws: &Bound<'py, PySampleEstimator>,
    count: usize,
) -> Option<Bound<'py, PyArray1<usize>>> {
    let weights = draws.get().estimator.weights()?;
    Some(PyArray1::from_vec(draws.py(), pictures::resample(weights, count)))
}

/// The arrays that a store would make of these names: name, key, first and last column, is vector.
#[pyfunction(name = "_variables")]
fn variables(names: Vec<String>) -> Vec<(String, String, usize, usize, bool)> {
    let all = pullback::store::variables(&names).into_iter();
    all.map(|one| (one.name, one.key, one.columns.start, one.columns.end, one.is_vector)).collect()
}
