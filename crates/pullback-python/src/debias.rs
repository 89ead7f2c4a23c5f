//! What is made of draws that have been evaluated already: `pullback.run_independence_sampler` and
//! `pullback.Divergences`.

use pullback::MCMCResult;
use pullback::estimate::Divergences;
use pyo3::prelude::*;

use crate::array::{self, Input};
use crate::{arguments, job, outcome};

/// Turns independent draws from a map into one chain that is exact for a target.
///
/// `xs`, shape (n, d), and `map_potentials` are what `eval_irt` returns, and `potentials` is the
/// target's negative log density at `xs`. The chain takes the draws in turn as proposals, and accepts
/// with probability min(1, w'/w), where w is the target's density over the map's.
#[pyfunction]
#[pyo3(signature = (xs, map_potentials, potentials, *, seed = None))]
pub fn run_independence_sampler<'py>(
    xs: &Bound<'py, PyAny>,
    map_potentials: &Bound<'py, PyAny>,
    potentials: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
) -> PyResult<Bound<'py, PyAny>> {
    let (input, own) = (Input::new("xs", xs)?, array::vector("map_potentials", map_potentials)?);
    let potentials = array::vector("potentials", potentials)?;
    if !matches!(*input.shape(), [n] | [n, _] if n == potentials.len()) {
        return Err(input.wrong_shape(&format!("({}, d), to match potentials", potentials.len())));
    }
    let points = input.to_vec()?;
    outcome::run(xs.py(), None, false, MCMCResult::run_warnings, |_| {
        Ok(pullback::run_independence_sampler(&points, &own, &potentials, seed)?)
    })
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
