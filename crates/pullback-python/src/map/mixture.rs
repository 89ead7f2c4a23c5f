//! `pullback.MixtureMap`.

use std::sync::Arc;

use pullback::DirtOptions;
use pullback::dirt::MixtureMap;
use pyo3::prelude::*;

use super::PyMap;
use super::dirt::PyDirt;
use crate::arguments::{self, count, flag, optional, real};
use crate::job;
use crate::tensor::basis;

/// The Map that `sample` proposes from: a mixture of triangular maps, with guards on its tails.
///
/// It draws, evaluates its density and drives `run_irt_pcn`. It has no inverse and no marginals;
/// `to_dirt()` gives a map that has both.
#[pyclass(name = "MixtureMap", module = "pullback", extends = PyMap, frozen)]
pub struct PyMixtureMap {
    mixture: Arc<MixtureMap>,
}

impl PyMixtureMap {
    pub fn wrap(mixture: MixtureMap) -> PyClassInitializer<Self> {
        PyMap::extended(mixture, |mixture| Self { mixture })
    }
}

#[pymethods]
impl PyMixtureMap {
    /// The number of triangular maps.
    #[getter]
    fn components(&self) -> usize {
        self.mixture.components()
    }

    /// The number of directions that it acts on. In the others it is the prior.
    #[getter]
    fn informed_dim(&self) -> usize {
        self.mixture.informed_dim()
    }

    /// One DIRT that imitates this map, rotated if `informed_dim` < `dim`. It calls no model, and the
    /// distances in its report are to this map. The settings are those of `DIRT`.
    #[pyo3(signature = (*, basis = None, rank = None, tolerance = None, rotate = None, seed = None, threads = None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn to_dirt<'py>(
        &self,
        py: Python<'py>,
        basis: Option<&Bound<'py, PyAny>>,
        rank: Option<&Bound<'py, PyAny>>,
        tolerance: Option<&Bound<'py, PyAny>>,
        rotate: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::seed)] seed: Option<u64>,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyDirt>> {
        let options = DirtOptions {
            bases: optional("basis", basis, basis::from_argument)?,
            rank: optional("rank", rank, count)?,
            tolerance: optional("tolerance", tolerance, real)?,
            rotate: optional("rotate", rotate, flag)?.unwrap_or(false),
            seed,
            ..Default::default()
        };
        let dirt = job::run(py, threads, false, |monitor| self.mixture.to_dirt(&options, monitor))?;
        Bound::new(py, PyDirt::built(py, dirt)?)
    }
}
