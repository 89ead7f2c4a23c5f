//! What a run shows of itself: to a callback as it goes, and of its kernel when it is over.

use pullback::mcmc::{KernelInfo, Ladder, Snapshot};
use pyo3::prelude::*;

use crate::array::{self, Array};

/// A run as a callback sees it.
#[pyclass(name = "Snapshot", module = "pullback", frozen, get_all)]
pub struct PySnapshot {
    /// The steps taken by each chain, burn-in included.
    step: usize,
    /// The draws kept from each chain.
    num_samples: usize,
    /// The points given to the model.
    evaluations: u64,
    /// Where the chains are, in the user's coordinates, shape (chains, d).
    xs: Py<PyAny>,
    /// -log pi(x) there, shape (chains,).
    potentials: Py<PyAny>,
}

impl PySnapshot {
    pub fn new(py: Python<'_>, snapshot: &Snapshot) -> PyResult<Self> {
        let &Snapshot { step, draws: num_samples, evaluations, chains, .. } = snapshot;
        let xs = array::copied(py, chains.points(), &[chains.len(), chains.dim()])?;
        let potentials = chains.densities().iter().map(|densities| densities.potential).collect();
        let potentials = array::moved(py, potentials, &[chains.len()])?;
        let [xs, potentials] = [xs, potentials].map(|array| array.into_any().unbind());
        Ok(Self { step, num_samples, evaluations, xs, potentials })
    }
}

#[pymethods]
impl PySnapshot {
    fn __repr__(&self) -> String {
        let Self { step, num_samples, evaluations, .. } = self;
        format!("Snapshot(step={step}, num_samples={num_samples}, evaluations={evaluations})")
    }
}

/// What one simple kernel, block or stage did after burn-in.
#[pyclass(name = "KernelInfo", module = "pullback", frozen)]
pub struct PyKernelInfo(pub KernelInfo);

#[pymethods]
impl PyKernelInfo {
    /// Which part it is.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The share of its attempts that were accepted; for HMC and NUTS, the mean probability.
    #[getter]
    fn acceptance_rate(&self) -> f64 {
        self.0.acceptance_rate
    }

    /// The step size of each chain, and under tempering of each rung; empty if it has none.
    #[getter]
    fn step_sizes<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, &self.0.step_sizes, &[self.0.step_sizes.len()])
    }

    /// The trajectories whose energy blew up.
    #[getter]
    fn divergences(&self) -> u64 {
        self.0.divergences
    }

    fn __repr__(&self) -> String {
        format!("KernelInfo(name={:?}, acceptance_rate={:.3})", self.0.name, self.0.acceptance_rate)
    }
}

/// The temperatures of a tempered run.
#[pyclass(name = "Ladder", module = "pullback", frozen)]
pub struct PyLadder(pub Ladder);

#[pymethods]
impl PyLadder {
    /// The inverse temperatures, rising to 1.
    #[getter]
    fn betas<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, &self.0.betas, &[self.0.betas.len()])
    }

    /// The mean probability of a swap between each pair of neighbours.
    #[getter]
    fn swap_rates<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, &self.0.swap_rates, &[self.0.swap_rates.len()])
    }

    /// How many times a state went from the hottest temperature to the coldest.
    #[getter]
    fn round_trips(&self) -> u64 {
        self.0.round_trips
    }

    fn __repr__(&self) -> String {
        format!("Ladder(temperatures={}, round_trips={})", self.0.betas.len(), self.0.round_trips)
    }
}
