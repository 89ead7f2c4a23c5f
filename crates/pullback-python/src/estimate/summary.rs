//! `pullback.Summary`.

use pullback::Summary;
use pullback::estimate::SummaryRow;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array;
use crate::error::check_room;

/// The room that a row takes as text, in numbers.
const ROW_NUMBERS: usize = 160;

/// A table of estimates and diagnostics, with a row for each parameter. Print it, or read its
/// columns from `to_dict()`.
#[pyclass(name = "Summary", module = "pullback", frozen)]
pub struct PySummary(pub Summary);

impl PySummary {
    /// The summary, if there is room to write out its rows.
    fn writable(&self) -> PyResult<&Summary> {
        check_room("the summary", ROW_NUMBERS * self.0.rows.len()).map(|()| &self.0)
    }
}

#[pymethods]
impl PySummary {
    /// The name of each row.
    #[getter]
    fn names(&self) -> PyResult<Vec<String>> {
        Ok(self.writable()?.rows.iter().map(|row| row.name.clone()).collect())
    }

    /// The warnings and notes under the table.
    #[getter]
    fn notes(&self) -> Vec<String> {
        self.0.notes.clone()
    }

    /// Each column as an array, under its heading. `pandas.DataFrame` takes it, with `names` as index.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let columns = PyDict::new(py);
        let rows: Vec<Vec<f64>> = self.writable()?.rows.iter().map(SummaryRow::values).collect();
        for (at, heading) in Summary::HEADINGS.iter().enumerate() {
            if let Some(column) = rows.iter().map(|row| row.get(at).copied()).collect() {
                columns.set_item(heading, array::moved(py, column, &[rows.len()])?)?;
            }
        }
        Ok(columns)
    }

    fn __repr__(&self) -> PyResult<String> {
        self.writable().map(Summary::to_string)
    }

    fn _repr_html_(&self) -> PyResult<String> {
        self.writable().map(Summary::to_html)
    }
}
