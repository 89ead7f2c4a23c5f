//! `pullback.CustomMap`.

use std::sync::Arc;

use pullback::map::{check_consistency, check_marginal_size};
use pullback::math::normal;
use pullback::{Error, Map, Subset};
use pyo3::prelude::*;

use super::PyMap;
use crate::arguments::{callable, count, each, optional, text};
use crate::array::{self, Input};
use crate::error::{invalid, stop_with};
use crate::job;

/// Your own Map x = T(r) from N(0, I), such as a reparametrisation or a trained flow. It serves
/// wherever a map does: as a prior, as the first guess of a DIRT, or as a proposal.
///
/// Each function takes an (n, dim) batch, and may be called from any thread. `forward(rs)` returns
/// T(rs), and `log_det(rs)` the n values of log |det dT/dr|. `inverse(xs)` returns the rs, with NaN
/// outside the support; without it the map cannot give its density at a point of your choice.
///
/// If `triangular`, the first k outputs depend on the first k inputs alone, and each function also
/// takes an (n, k) batch of those. The map then has marginals and conditionals.
///
/// A wrong `log_det` would bias every result, so the functions are tried against each other at a
/// few points, unless `check` is False.
#[pyclass(name = "CustomMap", module = "pullback", extends = PyMap, frozen)]
pub struct PyCustomMap;

#[pymethods]
impl PyCustomMap {
    #[new]
    #[pyo3(signature = (
        dim, forward, log_det, inverse = None, *, triangular = false, names = None, check = true
    ))]
    fn new(
        dim: &Bound<'_, PyAny>,
        forward: &Bound<'_, PyAny>,
        log_det: &Bound<'_, PyAny>,
        inverse: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = Bound::is_truthy)] triangular: bool,
        names: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = Bound::is_truthy)] check: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, dim) = (dim.py(), count("dim", dim)?);
        if dim == 0 {
            return Err(invalid("dim", "must be at least 1"));
        }
        let names = optional("names", names, |name, value| each(name, value, text))?;
        let distinct = |names: &[String]| std::collections::BTreeSet::from_iter(names).len();
        if names.as_ref().is_some_and(|names| names.len() != dim || distinct(names) != dim) {
            return Err(invalid("names", format!("must hold {dim} different names")));
        }
        let functions = Arc::new(Functions {
            forward: callable("forward", forward)?,
            log_det: callable("log_det", log_det)?,
            inverse: optional("inverse", inverse, callable)?,
        });
        let map = CustomMap { dim, functions, triangular, names };
        if check {
            let has_inverse = inverse.is_some();
            job::run(py, None, false, |_| check_consistency(&map, has_inverse, triangular))?;
        }
        Ok(PyMap::extended(map, |_| Self))
    }
}

struct Functions {
    forward: Py<PyAny>,
    log_det: Py<PyAny>,
    inverse: Option<Py<PyAny>>,
}

#[derive(Clone)]
struct CustomMap {
    dim: usize,
    functions: Arc<Functions>,
    triangular: bool,
    names: Option<Vec<String>>,
}

/// This is how a refusal to save it names it.
impl std::fmt::Debug for CustomMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CustomMap(dim={})", self.dim)
    }
}

impl CustomMap {
    /// What `function` returns for the points: an array of their shape, or else one number each.
    fn call(
        &self,
        name: &'static str,
        function: &Py<PyAny>,
        points: &[f64],
        is_scalar: bool,
    ) -> pullback::Result<Vec<f64>> {
        if points.is_empty() {
            return Ok(Vec::new());
        }
        let given = [points.len() / self.dim, self.dim];
        let expected = &given[..if is_scalar { 1 } else { 2 }];
        Python::attach(|py| {
            let returned = function.bind(py).call1((array::copied(py, points, &given)?,))?;
            let returned = Input::returned_by(name, &returned)?;
            match returned.shape() {
                // The log determinant of a linear map is one number.
                [] if is_scalar => Ok(returned.to_vec()?.repeat(given[0])),
                _ => returned.returned_as(expected),
            }
        })
        .map_err(stop_with)
    }

    /// Writes log p(T(r)) = log ρ(r) − log |det ∇T(r)|. Where r is not finite, p is zero.
    fn write_log_densities(&self, rs: &[f64], out: Option<&mut [f64]>) -> pullback::Result<()> {
        let Some(out) = out else { return Ok(()) };
        let is_inside = |r: &&[f64]| r.iter().all(|r| r.is_finite());
        let inside: Vec<f64> = rs.chunks(self.dim).filter(is_inside).flatten().copied().collect();
        let log_dets = self.call("log_det", &self.functions.log_det, &inside, true)?;
        out.fill(f64::NEG_INFINITY);
        let rows = out.iter_mut().zip(rs.chunks(self.dim)).filter(|(_, r)| is_inside(r));
        for ((out, r), log_det) in rows.zip(log_dets) {
            if log_det.is_nan() {
                return Err(Error::invalid("log_det", format!("gave NaN at {r:?}")));
            }
            *out = normal::log_density(r) - log_det;
        }
        Ok(())
    }
}

impl Map for CustomMap {
    fn dim(&self) -> usize {
        self.dim
    }

    fn forward(&self, points: &mut [f64], out: Option<&mut [f64]>) -> pullback::Result<()> {
        self.write_log_densities(points, out)?;
        let images = self.call("forward", &self.functions.forward, points, false)?;
        points.copy_from_slice(&images);
        Ok(())
    }

    fn inverse(&self, points: &mut [f64], out: Option<&mut [f64]>) -> pullback::Result<()> {
        let Some(inverse) = &self.functions.inverse else {
            return Err(Error::invalid("map", "holds a CustomMap that was given no inverse"));
        };
        let references = self.call("inverse", inverse, points, false)?;
        for (point, r) in points.iter_mut().zip(references) {
            *point = if r.is_nan() { f64::INFINITY } else { r };
        }
        self.write_log_densities(points, out)
    }

    fn marginal(&self, subset: Subset, k: usize) -> pullback::Result<Arc<dyn Map>> {
        check_marginal_size(k, self.dim)?;
        if k < self.dim && !(self.triangular && subset == Subset::First) {
            let reason = "holds a CustomMap, which has marginals and conditionals only if triangular=True, and only of its first variables";
            return Err(Error::invalid("map", reason));
        }
        let names = self.names.as_ref().map(|names| names[..k].to_vec());
        Ok(Arc::new(Self { dim: k, names, ..self.clone() }))
    }

    fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }
}
