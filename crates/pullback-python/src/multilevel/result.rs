//! `pullback.MultilevelResult`.

use numpy::{PyArray1, PyArrayMethods};
use pullback::multilevel::{MultilevelResult, TermSummary};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{count, vectorized};
use crate::array::{self, Array, Input};
use crate::error::{invalid, to_python};
use crate::estimate::estimator::REPR_ROWS;
use crate::estimate::summary::PySummary;
use crate::job;
use crate::model::quantity::lend;
use crate::outcome::Outcome;
use crate::pickle::{Reduced, reduce, restore};

/// Estimates of a quantity of interest on the finest level, with an entry for each of its k
/// numbers. Print it for a summary, and a table of the terms.
#[pyclass(name = "MultilevelResult", module = "pullback", frozen)]
pub struct PyMultilevelResult(MultilevelResult);

impl Outcome for MultilevelResult {
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        Bound::new(py, PyMultilevelResult(self)).map(Bound::into_any)
    }
}

impl PyMultilevelResult {
    /// Does `work` that copies the draws, if there is room for that.
    fn judged<T: Send>(&self, py: Python<'_>, work: fn(&MultilevelResult) -> T) -> PyResult<T> {
        py.detach(|| self.0.check_room().map(|()| work(&self.0))).map_err(to_python)
    }

    /// An array with these leading axes and then one for the entries, computed without the GIL.
    fn compute<'py>(
        &self,
        py: Python<'py>,
        axes: &[usize],
        estimate: impl FnOnce(&MultilevelResult) -> pullback::Result<Vec<f64>> + Send,
    ) -> PyResult<Array<'py>> {
        let values = job::run(py, None, false, |_| estimate(&self.0))?;
        array::moved(py, values, &[axes, &[self.0.names().len()]].concat())
    }
}

#[pymethods]
impl PyMultilevelResult {
    /// The entries' names.
    #[getter]
    fn names(&self) -> Vec<String> {
        self.0.names().to_vec()
    }

    /// Arrays with a row for each term. `index` has a column for each axis of the hierarchy. The
    /// correction's `mean`, `variance`, `iact` and `standard_error` have one for each entry. Then
    /// there are `draws`, `burn_in`, `subchain`, `cost` and `acceptance_rate`.
    #[getter]
    fn table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (terms, table) = (self.0.table().terms, PyDict::new(py));
        let indices = terms.iter().flat_map(|term| &term.index).map(|&at| at as i64);
        let shape = [terms.len(), terms[0].index.len()];
        table.set_item("index", PyArray1::from_iter(py, indices).reshape(shape)?)?;
        let counts = |name, read: fn(&TermSummary) -> usize| {
            table
                .set_item(name, PyArray1::from_iter(py, terms.iter().map(|term| read(term) as i64)))
        };
        let numbers = |name, read: fn(&TermSummary) -> f64| {
            table.set_item(name, PyArray1::from_iter(py, terms.iter().map(read)))
        };
        let rows = |name, read: fn(&TermSummary) -> &Vec<f64>| {
            let values = terms.iter().flat_map(read).copied().collect();
            table.set_item(name, array::moved(py, values, &[terms.len(), self.0.names().len()])?)
        };
        counts("draws", |term| term.draws)?;
        counts("burn_in", |term| term.burn_in)?;
        counts("subchain", |term| term.subchain)?;
        numbers("cost", |term| term.cost)?;
        numbers("acceptance_rate", |term| term.acceptance_rate)?;
        rows("mean", |term| &term.mean)?;
        rows("variance", |term| &term.variance)?;
        rows("iact", |term| &term.iact)?;
        rows("standard_error", |term| &term.standard_error)?;
        Ok(table)
    }

    /// The cost of an evaluation on each level: as given, or else in seconds.
    #[getter]
    fn costs<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        array::copied(py, self.0.costs(), &[self.0.costs().len()])
    }

    /// The cost of all evaluations, burn-in included.
    #[getter]
    fn cost(&self) -> f64 {
        self.0.cost()
    }

    /// The points given to each level's model.
    #[getter]
    fn evaluations(&self) -> Vec<u64> {
        self.0.evaluations().to_vec()
    }

    /// The independent draws of the finest level that would give the same standard error.
    #[getter]
    fn ess<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[], |result| Ok(result.ess()))
    }

    /// Whether the goal was met, and there is no reason to doubt the standard error.
    #[getter]
    fn converged(&self, py: Python<'_>) -> PyResult<bool> {
        self.judged(py, MultilevelResult::converged)
    }

    /// Failed evaluations and the like, then each reason why the run has not converged.
    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.judged(py, MultilevelResult::warnings)
    }

    /// The seed that, with `costs`, repeats the run.
    #[getter]
    fn seed(&self) -> u64 {
        self.0.seed()
    }

    /// The sum of the terms' means, shape (k,).
    fn mean<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[], |result| Ok(result.mean()))
    }

    /// The Monte Carlo standard error of the mean, shape (k,); infinite if the draws cannot tell.
    fn standard_error<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[], |result| Ok(result.standard_error()))
    }

    /// The variance, shape (k,).
    fn variance<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[], |result| Ok(result.variance()))
    }

    /// The standard deviation, shape (k,).
    fn sd<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[], |result| Ok(result.sd()))
    }

    /// The covariance matrix, shape (k, k). Noise in the corrections can make it indefinite.
    fn covariance<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        self.compute(py, &[self.0.names().len()], MultilevelResult::covariance)
    }

    /// The mean of (Q - mean)^order, shape (k,).
    fn central_moment<'py>(&self, order: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let (py, order) = (order.py(), count("order", order)?);
        self.compute(py, &[], |result| result.central_moment(order))
    }

    /// The quantile at level `q`, shape (k,); for m levels, shape (m, k).
    fn quantile<'py>(&self, q: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let input = Input::new("q", q)?;
        let levels = input.to_vec()?;
        self.compute(q.py(), input.shape(), |result| result.quantiles(&levels))
    }

    /// The mean of `function` of the quantity's k numbers, or of an (n, k) batch if `vectorized`.
    #[pyo3(signature = (function, *, vectorized = false))]
    fn expectation<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (result, shape) = lend(function, vectorized, |f| self.0.transformed(f))?;
        array::moved(function.py(), result.mean(), &shape)?.get_item(())
    }

    /// The same draws, for the values of `function`: their errors, quantiles and so on.
    #[pyo3(signature = (function, *, vectorized = false))]
    fn transformed(
        &self,
        function: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = vectorized)] vectorized: bool,
    ) -> PyResult<Self> {
        Ok(Self(lend(function, vectorized, |f| self.0.transformed(f))?.0))
    }

    /// The correction at each draw of the term in this row of the table, shape (chain, draw, k).
    fn corrections<'py>(&self, term: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let terms = self.0.costs().len();
        self.0.check_room().map_err(to_python)?;
        let draws = self.0.corrections(count("term", term)?);
        let draws = draws.ok_or_else(|| invalid("term", format!("must be below {terms}")))?;
        array::copied(term.py(), draws.values(), &[draws.chains(), draws.chain_len(), draws.dim()])
    }

    /// A table with a row for each entry, and any warnings under it.
    fn summary(&self, py: Python<'_>) -> PyResult<PySummary> {
        self.judged(py, MultilevelResult::summary).map(PySummary)
    }

    /// A matplotlib figure of each term's mean, variance, draws and cost, for one `entry` of the
    /// quantity: a name or an index, by default the first.
    #[pyo3(signature = (entry = None))]
    fn plot<'py>(
        this: &Bound<'py, Self>,
        entry: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        crate::views::show(this.py(), ("levels", "plot"), (this, entry))
    }

    /// Each term's corrections as a group of ArviZ's data, such as `term_1`. Their means add up to
    /// the estimate, so there is no `posterior`.
    fn to_arviz<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        crate::views::show(this.py(), ("export", "terms_to_arviz"), (this,))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let brief = |summary: PySummary| summary.0.truncated(REPR_ROWS).to_string();
        let summary = self.summary(py).map_or_else(|error| error.value(py).to_string(), brief);
        let table = self.0.table();
        format!("{:?}\n{summary}\nterms of {}:\n{table}", self.0, self.0.names()[table.entry])
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Reduced<'py>> {
        reduce(this, &this.get().0)
    }

    #[staticmethod]
    fn _restore(state: &[u8]) -> PyResult<Self> {
        restore(state).map(Self)
    }
}
