//! `pullback.BuildReport` and `pullback.LayerReport`.

use pullback::dirt::{BuildReport, LayerReport};
use pyo3::prelude::*;

/// How a DIRT was built, and how good it is. It prints as a table with a row for each layer.
#[pyclass(name = "BuildReport", module = "pullback", frozen)]
pub struct PyBuildReport(pub BuildReport);

#[pymethods]
impl PyBuildReport {
    /// The layers, from the prior inwards.
    #[getter]
    fn layers(&self) -> Vec<PyLayerReport> {
        self.0.layers.iter().cloned().map(PyLayerReport).collect()
    }

    /// Why the build ended, in words.
    #[getter]
    fn stop(&self) -> String {
        self.0.stop.to_string()
    }

    /// Whether the bridge reached the target, beta = 1.
    #[getter]
    fn finished(&self) -> bool {
        self.0.finished
    }

    /// The estimated Hellinger distance, from 0 to 1, between the map and the target.
    #[getter]
    fn hellinger(&self) -> f64 {
        self.0.hellinger
    }

    /// A rough estimate of the log of the integral of exp(-potential).
    #[getter]
    fn log_evidence(&self) -> f64 {
        self.0.log_evidence
    }

    /// How many modes the search found.
    #[getter]
    fn modes(&self) -> usize {
        self.0.modes
    }

    /// The number of directions that the map acts on, or None if it was not built in a subspace.
    #[getter]
    fn informed_dim(&self) -> Option<usize> {
        self.0.informed_dim
    }

    /// Every point given to the model.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.0.evaluations
    }

    /// The seed that repeats the build.
    #[getter]
    fn seed(&self) -> u64 {
        self.0.seed
    }

    /// Reasons to doubt the map, and what to do about them.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// One layer of a DIRT.
#[pyclass(name = "LayerReport", module = "pullback", frozen)]
pub struct PyLayerReport(LayerReport);

#[pymethods]
impl PyLayerReport {
    /// What the layer is: affine, polynomial, or a train and the ratio that it was fitted to.
    #[getter]
    fn kind(&self) -> String {
        self.0.kind.to_string()
    }

    /// The inverse temperature that it aims at.
    #[getter]
    fn beta(&self) -> f64 {
        self.0.beta
    }

    /// The dim - 1 ranks of a train; empty for other layers.
    #[getter]
    fn ranks(&self) -> Vec<usize> {
        self.0.ranks.clone()
    }

    /// The model evaluations since the layer before.
    #[getter]
    fn evaluations(&self) -> u64 {
        self.0.evaluations
    }

    /// The estimated Hellinger distance between the map so far and the target at `beta`.
    #[getter]
    fn hellinger(&self) -> f64 {
        self.0.hellinger
    }

    fn __repr__(&self) -> String {
        let LayerReport { kind, beta, ranks, evaluations, hellinger, .. } = &self.0;
        format!(
            "LayerReport(kind='{kind}', beta={beta:?}, ranks={ranks:?}, evaluations={evaluations}, hellinger={hellinger:.3})"
        )
    }
}
