//! `pullback.SampleEstimator`, the base class of every result.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pullback::estimate::{Draws, Running, Samples};
use pullback::{SampleEstimator, Summary};
use pyo3::PyClass;
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyString};

use super::diagnostics::ess_method;
use super::summary::PySummary;
use crate::arguments::{self, count, each, optional, text, vectorized};
use crate::array::{self, Array, Input};
use crate::error::{check_room, invalid, to_python, wrong_type};
use crate::model::quantity::lend;
use crate::pickle::{Reduced, reduce, restore};
use crate::{job, views};

/// The rows of a summary that a `repr` shows.
pub const REPR_ROWS: usize = 20;

/// Any result, or a user's own draws.
pub type Estimator = Arc<dyn SampleEstimator + Send + Sync>;
/// The first coordinate of each name, once one has been looked up.
type Places<'s> = OnceCell<HashMap<&'s str, usize>>;

/// Estimates from draws. Every result is one; make your own from an array.
///
/// `draws` has shape (draw,), (draw, d) or (chain, draw, d), and is copied. Without weights the
/// draws are taken as Markov chains, so that errors allow for autocorrelation. With `weights` or
/// `log_weights`, one for each draw and at any scale, they are taken as independent.
///
/// Estimates have an entry for each coordinate. `block` and `transformed` give the same estimates
/// for some of the coordinates, or for a function of them.
#[pyclass(name = "SampleEstimator", module = "pullback", subclass, frozen)]
pub struct PySampleEstimator {
    pub estimator: Estimator,
    /// The first line of the `repr`.
    heading: String,
}

impl PySampleEstimator {
    /// The object of the subclass that `wrap` makes. The result's `Debug` form heads its `repr`.
    pub fn extended<T, C>(
        py: Python<'_>,
        result: T,
        wrap: impl FnOnce(Arc<T>) -> C,
    ) -> PyResult<Bound<'_, C>>
    where
        T: SampleEstimator + Debug + Send + Sync + 'static,
        C: PyClass<BaseType = Self>,
    {
        let result = Arc::new(result);
        let base = Self { heading: format!("{result:?}"), estimator: result.clone() };
        Bound::new(py, PyClassInitializer::from(base).add_subclass(wrap(result)))
    }

    /// An estimator of its own.
    pub fn from_samples(samples: Samples) -> Self {
        Self { heading: format!("{samples:?}"), estimator: Arc::new(samples) }
    }

    fn dim(&self) -> usize {
        self.estimator.draws().dim()
    }

    /// Computes an array of the given shape, without the GIL.
    fn compute<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        estimate: impl FnOnce(&dyn SampleEstimator) -> pullback::Result<Vec<f64>> + Send,
    ) -> PyResult<Array<'py>> {
        // Even a mean takes a few numbers for each coordinate.
        check_room("the estimate", 10 * self.dim())?;
        array::moved(py, job::run(py, None, false, |_| estimate(&*self.estimator))?, shape)
    }

    fn running<'py>(
        &self,
        py: Python<'py>,
        what: Running,
        stride: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Array<'py>> {
        let stride = optional("stride", stride, count)?.unwrap_or(1);
        let mut shape =
            vec![self.estimator.draws().chain_len().div_ceil(stride.max(1)), self.dim()];
        shape.extend((what == Running::Covariance).then_some(self.dim()));
        self.compute(py, &shape, |estimator| estimator.running(what, stride))
    }

    fn coordinate<'s>(&'s self, key: &Bound<'_, PyAny>, places: &Places<'s>) -> PyResult<usize> {
        let names = self.estimator.draws().names();
        let found = if let Ok(name) = key.cast::<PyString>() {
            let all = || names.iter().map(String::as_str).zip(0..names.len()).rev().collect();
            name.to_str().ok().and_then(|name| places.get_or_init(all).get(name).copied())
        } else if key.is_instance_of::<pyo3::types::PyBool>() {
            return Err(wrong_type("coordinates", "names or indices", key));
        } else {
            let index: isize =
                key.extract().map_err(|_| wrong_type("coordinates", "names or indices", key))?;
            let index = if index < 0 { index + names.len() as isize } else { index };
            usize::try_from(index).ok().filter(|&index| index < names.len())
        };
        found.ok_or_else(|| {
            invalid("coordinates", format!("holds {key:?}, which is none of {names:?}"))
        })
    }

    fn brief_summary(&self, py: Python<'_>) -> Summary {
        py.detach(|| match self.estimator.check_room() {
            Ok(()) => self.estimator.summary().truncated(REPR_ROWS),
            Err(error) => Summary { rows: Vec::new(), notes: vec![error.to_string()] },
        })
    }
}

#[pymethods]
impl PySampleEstimator {
    #[new]
    #[pyo3(signature = (draws, weights = None, *, log_weights = None, names = None))]
    fn new(
        draws: &Bound<'_, PyAny>,
        weights: Option<&Bound<'_, PyAny>>,
        log_weights: Option<&Bound<'_, PyAny>>,
        names: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let input = Input::new("draws", draws)?;
        let (chains, dim) = match *input.shape() {
            [_] => (1, 1),
            [_, dim] => (1, dim),
            [chains, _, dim] => (chains, dim),
            _ => return Err(input.wrong_shape("(draw,), (draw, d) or (chain, draw, d)")),
        };
        let mut draws = Draws::new(input.to_vec()?, chains, dim).map_err(to_python)?;
        if let Some(names) = names {
            if names.is_instance_of::<PyString>() {
                return Err(wrong_type("names", "a list of strings", names));
            }
            draws = draws.named(each("names", names, text)?).map_err(to_python)?;
        }
        let weights = optional("weights", weights, array::vector)?;
        let samples = match (weights, optional("log_weights", log_weights, array::vector)?) {
            (None, None) => Ok(Samples::chains(draws)),
            (Some(weights), None) => Samples::weighted(draws, weights),
            (None, Some(log_weights)) => Samples::log_weighted(draws, &log_weights),
            _ => return Err(invalid("weights", "and log_weights cannot both be given")),
        };
        samples.map(Self::from_samples).map_err(to_python)
    }

    /// The draws, shape (chain, draw, d). Like all arrays of draws it is a read-only view.
    #[getter]
    fn draws<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        let draws = this.get().estimator.draws();
        let shape = [draws.chains(), draws.chain_len(), draws.dim()];
        array::shaped_view(this, |own| own.estimator.draws().values(), &shape)
    }

    /// The draws of all chains together, shape (n, d).
    #[getter]
    fn xs<'py>(this: &Bound<'py, Self>) -> PyResult<Array<'py>> {
        array::view_of_rows(this, |own| own.estimator.draws())
    }

    /// The weights, shape (n,), which sum to 1; None if they are equal.
    #[getter]
    fn weights<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Array<'py>>> {
        let view = |_| array::view(this, |own| own.estimator.weights().unwrap_or_default());
        this.get().estimator.weights().map(view).transpose()
    }

    /// The coordinates' names.
    #[getter]
    fn names(&self) -> PyResult<&[String]> {
        check_room("names", 12 * self.dim()).map(|()| self.estimator.draws().names())
    }

    /// The effective sample size of each coordinate, as a count. For chains it is the smaller of
    /// the bulk and tail sizes, and for weighted draws (sum w)^2 / sum w^2.
    #[getter]
    fn ess<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim()], |estimator| {
            estimator.check_room().map(|()| estimator.ess())
        })
    }

    /// The mean, shape (d,).
    fn mean<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim()], |estimator| Ok(estimator.mean()))
    }

    /// The variance, shape (d,). Its divisor is n - 1, or 1 - sum w^2 for weights that sum to 1.
    fn variance<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim()], |estimator| Ok(estimator.variance()))
    }

    /// The standard deviation, shape (d,).
    fn sd<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim()], |estimator| Ok(estimator.sd()))
    }

    /// The covariance matrix, shape (d, d), with the same divisor as the variance.
    fn covariance<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim(); 2], |estimator| estimator.covariance())
    }

    /// The mean of (x - mean)^order, shape (d,), with no correction for bias.
    fn central_moment<'py>(&self, order: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let (py, order) = (order.py(), count("order", order)?);
        self.compute(py, &[self.dim()], |estimator| estimator.central_moment(order))
    }

    /// The central moment of `order` over the second to the power order / 2, shape (d,).
    fn standardized_moment<'py>(&self, order: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let (py, order) = (order.py(), count("order", order)?);
        self.compute(py, &[self.dim()], |estimator| estimator.standardized_moment(order))
    }

    /// The third standardised moment, shape (d,).
    fn skewness<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim()], |estimator| Ok(estimator.skewness()))
    }

    /// The fourth standardised moment, shape (d,). It is 3 for a normal law.
    fn kurtosis<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.dim()], |estimator| Ok(estimator.kurtosis()))
    }

    /// The quantile at level `q`, shape (d,); for k levels, shape (k, d).
    fn quantile<'py>(&self, q: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let input = Input::new("q", q)?;
        let (levels, shape) = (input.to_vec()?, [input.shape(), &[self.dim()]].concat());
        self.compute(q.py(), &shape, |estimator| estimator.quantiles(&levels))
    }

    /// The mean of `function`, whose value is a number or an array.
    ///
    /// It takes one point, or an (n, d) batch if `vectorized`, and never a draw of weight zero.
    #[pyo3(signature = (function, *, vectorized = false))]
    fn expectation<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (samples, shape) = lend(function, vectorized, |f| self.estimator.transformed(f))?;
        // The empty index turns an array without axes into a number.
        array::moved(function.py(), samples.mean(), &shape)?.get_item(())
    }

    /// An estimator of the values of `function`, flattened: for their errors, quantiles and so on.
    #[pyo3(signature = (function, *, vectorized = false))]
    fn transformed(
        &self,
        function: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
    ) -> PyResult<Self> {
        Ok(Self::from_samples(lend(function, vectorized, |f| self.estimator.transformed(f))?.0))
    }

    /// An estimator of some coordinates, given as a name, an index, a slice or a list.
    fn block(&self, coordinates: &Bound<'_, PyAny>) -> PyResult<Self> {
        let places = Places::new();
        let is_one = coordinates.is_instance_of::<PyString>()
            || coordinates.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() == 0);
        let indices: Vec<usize> = match (coordinates.cast::<PySlice>(), coordinates.try_iter()) {
            (Ok(slice), _) => {
                let slice = slice.indices(self.dim() as isize)?;
                (0..slice.slicelength as isize)
                    .map(|at| (slice.start + at * slice.step) as usize)
                    .collect()
            }
            (_, Ok(keys)) if !is_one => {
                check_room("coordinates", coordinates.len().unwrap_or(0).saturating_mul(2))?;
                let index = |key: PyResult<_>| {
                    coordinates.py().check_signals()?;
                    self.coordinate(&key?, &places)
                };
                keys.map(index).collect::<PyResult<_>>()?
            }
            _ => vec![self.coordinate(coordinates, &places)?],
        };
        job::run(coordinates.py(), None, false, |_| self.estimator.block(&indices))
            .map(Self::from_samples)
    }

    /// The mean of the first stride, 2 stride, ... and lastly all draws of every chain, shape (k, d).
    #[pyo3(signature = (stride = None), text_signature = "($self, stride=1)")]
    fn running_mean<'py>(
        &self,
        py: Python<'py>,
        stride: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Array<'py>> {
        self.running(py, Running::Mean, stride)
    }

    /// The same for the variance, shape (k, d). That of a single draw is NaN.
    #[pyo3(signature = (stride = None), text_signature = "($self, stride=1)")]
    fn running_variance<'py>(
        &self,
        py: Python<'py>,
        stride: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Array<'py>> {
        self.running(py, Running::Variance, stride)
    }

    /// The same for the covariance, shape (k, d, d).
    #[pyo3(signature = (stride = None), text_signature = "($self, stride=1)")]
    fn running_covariance<'py>(
        &self,
        py: Python<'py>,
        stride: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Array<'py>> {
        self.running(py, Running::Covariance, stride)
    }

    /// The Monte Carlo standard error of the mean, shape (d,); infinite if the draws cannot tell.
    ///
    /// For chains, `method` may name the effective sample size to use: "mean" (the default),
    /// "batch", "multibatch" or "wolff".
    #[pyo3(signature = (method = None))]
    fn standard_error<'py>(
        &self,
        py: Python<'py>,
        method: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Array<'py>> {
        let method = optional("method", method, ess_method)?;
        self.compute(py, &[self.dim()], |estimator| match method {
            None => estimator.check_room().map(|()| estimator.standard_error()),
            Some(method) => estimator.standard_error_by(method),
        })
    }

    /// A table with a row for each coordinate, and any warnings under it.
    #[pyo3(signature = (*, threads = None))]
    fn summary(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::threads)] threads: Option<usize>,
    ) -> PyResult<PySummary> {
        job::run(py, threads, false, |_| {
            self.estimator.check_room().map(|()| PySummary(self.estimator.summary()))
        })
    }

    /// A matplotlib figure: "corner", "marginal", "trace", "rank" or "autocorrelation".
    ///
    /// `coordinates` are given as for `block`. By default a corner plot shows the first 8, and the
    /// others the first 40. Histograms and contours use the weights, if there are any.
    #[pyo3(signature = (kind = "corner", coordinates = None))]
    fn plot<'py>(
        this: &Bound<'py, Self>,
        kind: &str,
        coordinates: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        views::show(this.py(), ("draws", "plot"), (this, kind, coordinates))
    }

    /// The draws as ArviZ's data: an InferenceData, or from ArviZ 1 on an xarray DataTree.
    ///
    /// ArviZ has no place for weights, so weighted draws are resampled.
    fn to_arviz<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        views::show(this.py(), ("export", "to_arviz"), (this,))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("{}\n{}", self.heading, self.brief_summary(py))
    }

    fn _repr_html_(&self, py: Python<'_>) -> String {
        // The heading holds numbers and fixed words, never the user's text.
        format!("<div><code>{}</code>{}</div>", self.heading, self.brief_summary(py).to_html())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Reduced<'py>> {
        let all: Vec<usize> = (0..this.get().dim()).collect();
        reduce(this, &this.get().estimator.block(&all).map_err(to_python)?)
    }

    #[staticmethod]
    fn _restore(state: &[u8]) -> PyResult<Self> {
        restore(state).map(Self::from_samples)
    }
}
