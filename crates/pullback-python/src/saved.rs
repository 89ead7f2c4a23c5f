//! Loaded maps as Python objects, of the classes that were saved.

use std::sync::Arc;

use pullback::saved::SavedMap;
use pyo3::prelude::*;

use crate::dirt::PyDirt;
use crate::field::{PyKarhunenLoeve, PyLowRankLaplace};
use crate::gaussian::PyGaussian;
use crate::joint_map::PyJointMap;
use crate::map::PyMap;
use crate::prior::PyPrior;
use crate::sample::PyMixtureMap;

/// The Python object for `map`.
pub fn into_python(py: Python<'_>, map: SavedMap) -> PyResult<Bound<'_, PyAny>> {
    Ok(match map {
        SavedMap::Dirt(dirt) => Bound::new(py, PyDirt::wrap(dirt))?.into_any(),
        SavedMap::Mixture(mixture) => Bound::new(py, PyMixtureMap::wrap(mixture))?.into_any(),
        SavedMap::Joint(map) => Bound::new(py, PyMap::extended(map, PyJointMap))?.into_any(),
        SavedMap::Prior(prior) => Bound::new(py, PyPrior::wrap(py, prior)?)?.into_any(),
        SavedMap::Gaussian(map) => Bound::new(py, PyGaussian::triangular(map))?.into_any(),
        SavedMap::GaussianField(map) => Bound::new(py, PyGaussian::field(map))?.into_any(),
        SavedMap::KarhunenLoeve(map) => {
            Bound::new(py, PyMap::extended(map, PyKarhunenLoeve))?.into_any()
        }
        SavedMap::LowRankLaplace(map) => {
            Bound::new(py, PyMap::extended(map, PyLowRankLaplace))?.into_any()
        }
        other => Bound::new(py, PyMap { map: other.into_map() })?.into_any(),
    })
}

impl PyMap {
    /// An object of the subclass that `subclass` makes, which shares `map` with its base.
    pub fn extended<M: pullback::Map + 'static, S: pyo3::PyClass<BaseType = Self>>(
        map: M,
        subclass: impl FnOnce(Arc<M>) -> S,
    ) -> PyClassInitializer<S> {
        let map = Arc::new(map);
        PyClassInitializer::from(Self { map: map.clone() }).add_subclass(subclass(map))
    }
}
