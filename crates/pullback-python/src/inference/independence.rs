//! `pullback.run_independence_sampler`.

use pullback::MCMCResult;
use pyo3::prelude::*;

use crate::array::{self, Input};
use crate::{arguments, outcome};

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
