//! `pullback.ess`, `rhat`, `mpsrf`, `pareto_k` and `Divergences`.

use std::sync::Arc;

use pullback::estimate::{self, Divergences, Draws, EssMethod, RhatMethod, WeightTally, cap_note};
use pyo3::prelude::*;

use super::estimator::{Estimator, PySampleEstimator};
use crate::arguments::{self, choice, optional};
use crate::array::{self, Input};
use crate::error::{to_python, warn};
use crate::job;

/// Reads the name of a way to estimate the effective sample size.
pub fn ess_method(name: &str, value: &Bound<'_, PyAny>) -> PyResult<EssMethod> {
    use EssMethod::*;
    let methods = [
        ("bulk", Bulk),
        ("tail", Tail),
        ("mean", Mean),
        ("batch", Batch),
        ("multibatch", MultiBatch),
        ("wolff", Wolff),
    ];
    choice(name, value, &methods)
}

fn rhat_method(value: &Bound<'_, PyAny>) -> PyResult<RhatMethod> {
    use RhatMethod::*;
    choice("method", value, &[("rank", Rank), ("bulk", Bulk), ("folded", Folded), ("split", Split)])
}

/// The argument `draws`: a result, or an array of chains.
struct Chains {
    estimator: Estimator,
    /// Whether it had no axis for the coordinates.
    scalar: bool,
}

impl Chains {
    fn new(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(result) = value.cast::<PySampleEstimator>() {
            return Ok(Self { estimator: result.get().estimator.clone(), scalar: false });
        }
        let input = Input::new("draws", value)?;
        let (chains, dim) = match *input.shape() {
            [_] => (1, 1),
            [chains, _] => (chains, 1),
            [chains, _, dim] => (chains, dim),
            _ => return Err(input.wrong_shape("(draw,), (chain, draw) or (chain, draw, d)")),
        };
        let draws = Draws::new(input.to_vec()?, chains, dim).map_err(to_python)?;
        if let &[chains, len] = input.shape()
            && chains > len
        {
            let doubt = format!(
                "draws was read as {chains} chains of {len} draws; for one chain of {len} coordinates, pass draws[None]"
            );
            warn(value.py(), [doubt])?;
        }
        Ok(Self { estimator: Arc::new(draws), scalar: input.shape().len() < 3 })
    }

    fn output<'py>(&self, py: Python<'py>, values: Vec<f64>) -> PyResult<Bound<'py, PyAny>> {
        let shape = if self.scalar { vec![] } else { vec![values.len()] };
        array::moved(py, values, &shape)?.get_item(())
    }
}

/// The effective sample size, as a count.
///
/// `draws` is a result, or has shape (draw,), (chain, draw) or (chain, draw, d). The first two
/// shapes give a number, and the others one for each coordinate. `method` is one of:
///
/// - None: the smaller of "bulk" and "tail", or the size of a result's weights.
/// - "bulk", "tail": those of the rank-normalised draws, and of the 5% and 95% quantiles.
/// - "mean", "batch", "wolff": that of the mean, by Geyer's sum, batch means or Wolff's window.
/// - "multibatch": one size for the whole mean vector, repeated for each coordinate.
///
/// It is 0 if a chain is constant or has fewer than 10 draws. Antithetic chains exceed their n
/// draws, up to a cap of n log10(n), which comes with a warning.
#[pyfunction]
#[pyo3(signature = (draws, method = None, *, threads = None))]
pub fn ess<'py>(
    draws: &Bound<'py, PyAny>,
    method: Option<&Bound<'py, PyAny>>,
    #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, method) = (draws.py(), optional("method", method, ess_method)?);
    let chains = Chains::new(draws)?;
    let sizes = job::run(py, threads, false, |_| match method {
        None => chains.estimator.check_room().map(|()| chains.estimator.ess()),
        Some(method) => estimate::ess(chains.estimator.markov_chains()?, method),
    })?;
    if let Ok(draws) = chains.estimator.markov_chains() {
        warn(py, cap_note(draws, sizes.iter().copied()))?;
    }
    chains.output(py, sizes)
}

/// R-hat, which is near 1 if the halves of all chains agree. `draws` is as for `ess`.
///
/// `method` is "bulk" (rank-normalised), "folded" (the same for distances from the median), "rank"
/// (the larger of those two) or "split" (the draws as they are). It is infinite if a chain is
/// constant or has fewer than 10 draws.
#[pyfunction]
#[pyo3(
    signature = (draws, method = RhatMethod::Rank, *, threads = None),
    text_signature = "(draws, method='rank', *, threads=None)"
)]
pub fn rhat<'py>(
    draws: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = rhat_method)] method: RhatMethod,
    #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, chains) = (draws.py(), Chains::new(draws)?);
    let work = |_: &dyn pullback::Monitor| {
        chains.estimator.check_room()?;
        Ok(estimate::rhat(chains.estimator.markov_chains()?, method))
    };
    chains.output(py, job::run(py, threads, false, work)?)
}

/// Brooks and Gelman's multivariate R-hat, on split chains: one number, which shows disagreement
/// along any direction. `draws` is as for `ess`.
#[pyfunction]
pub fn mpsrf(draws: &Bound<'_, PyAny>) -> PyResult<f64> {
    let chains = Chains::new(draws)?;
    job::run(draws.py(), None, false, |_| estimate::mpsrf(chains.estimator.markov_chains()?))
}

/// The shape of the upper tail of importance weights, from their logarithms at any offset.
///
/// Above 0.7, weighted averages settle too slowly to be trusted. It is -inf if the largest weights
/// are equal, and +inf if too few stand out to fit a tail.
#[pyfunction]
pub fn pareto_k(log_weights: &Bound<'_, PyAny>) -> PyResult<f64> {
    let values = array::vector("log_weights", log_weights)?;
    job::run(log_weights.py(), None, false, |_| Ok(WeightTally::of(&values)?.summary()?.pareto_k))
}

/// Distances between a target pi and a map's density p, from `log_weights`: log pi/p, at any offset,
/// at independent draws from p.
///
/// Each is a pair of the estimate and its standard error. None can see mass where no draw fell.
#[pyclass(name = "Divergences", module = "pullback", frozen)]
pub struct PyDivergences(Divergences);

#[pymethods]
impl PyDivergences {
    #[new]
    fn new(log_weights: &Bound<'_, PyAny>) -> PyResult<Self> {
        let values = array::vector("log_weights", log_weights)?;
        job::run(log_weights.py(), None, false, |_| Divergences::of(&values)).map(Self)
    }

    /// The square root of 1 less the integral of sqrt(pi p), from 0 to 1.
    #[getter]
    fn hellinger(&self) -> (f64, f64) {
        self.0.hellinger
    }

    /// The mean of log pi/p under pi.
    #[getter]
    fn kl(&self) -> (f64, f64) {
        self.0.kl
    }

    /// The mean of log p/pi under p. It is inf if a draw has weight zero.
    #[getter]
    fn reverse_kl(&self) -> (f64, f64) {
        self.0.reverse_kl
    }

    /// Half the integral of |pi - p|, from 0 to 1.
    #[getter]
    fn total_variation(&self) -> (f64, f64) {
        self.0.total_variation
    }

    fn __repr__(&self) -> String {
        let Divergences { hellinger, kl, reverse_kl, total_variation } = self.0;
        let [a, b, c, d] = [hellinger, kl, reverse_kl, total_variation]
            .map(|(estimate, error)| format!("{estimate:.3e} ± {error:.0e}"));
        format!("Divergences(hellinger={a}, kl={b}, reverse_kl={c}, total_variation={d})")
    }
}
