//! Loaded maps as Python objects, of the classes that were saved.

use pullback::saved::SavedMap;
use pyo3::prelude::*;

use super::PyMap;
use super::dirt::PyDirt;
use super::joint::PyJointMap;
use super::mixture::PyMixtureMap;
use crate::distribution::gaussian::PyGaussian;
use crate::distribution::prior::PyPrior;
use crate::field::{PyKarhunenLoeve, PyLowRankLaplace};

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
