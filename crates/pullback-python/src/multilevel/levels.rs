//! Levels as Python gives them: a list, nested lists or a dict. So are values for each level.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pullback::multilevel::{Goal, Hierarchy};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arguments::{callable, count, each, is_list, optional, real};
use crate::array::{self, Input};
use crate::error::{invalid, stop_with, wrong_type};

/// Deeper than any hierarchy, and the end of a list that holds itself.
const DEEPEST: usize = 16;
const MOST_LEVELS: usize = 4096;

pub type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;
type Entries<'py> = Vec<(Vec<usize>, Bound<'py, PyAny>)>;

/// The indices of some levels, in order, and the rule that joins them.
pub struct Layout {
    indices: Vec<Vec<usize>>,
    restrict: Option<Py<PyAny>>,
}

impl Layout {
    /// Reads the argument `levels`, and each of its entries with `read`.
    pub fn new<'py, T>(
        levels: &Bound<'py, PyAny>,
        restrict: Argument<'_, 'py>,
        read: impl Fn(&str, &Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<(Self, Vec<T>)> {
        let entries = entries("levels", levels)?;
        if entries.iter().any(|(index, _)| index.is_empty()) {
            return Err(wrong_type("levels", "a list, nested lists or a dict", levels));
        }
        let values = entries
            .iter()
            .map(|(_, level)| read("each of levels", level))
            .collect::<PyResult<_>>()?;
        let indices = entries.into_iter().map(|entry| entry.0).collect();
        Ok((Self { indices, restrict: optional("restrict", restrict, callable)? }, values))
    }

    /// Reads one value for all levels, or one for each: laid out as they are, or in a flat list.
    pub fn for_each<'py, T>(
        &self,
        name: &str,
        value: &Bound<'py, PyAny>,
        read: impl Fn(&str, &Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Vec<T>> {
        let (entries, levels) = (entries(name, value)?, self.indices.len());
        let given: Vec<&[usize]> = entries.iter().map(|entry| &entry.0[..]).collect();
        let is_flat =
            given.len() == levels && given.iter().enumerate().all(|(at, index)| *index == [at]);
        if !(is_flat || given == self.indices || matches!(given[..], [[]])) {
            let reason = format!(
                "must be one value, or one for each of the {levels} levels and laid out as they are"
            );
            return Err(invalid(name, reason));
        }
        entries.iter().cycle().take(levels).map(|(_, entry)| read(name, entry)).collect()
    }

    /// The argument `costs`.
    pub fn costs(&self, costs: Argument) -> PyResult<Option<Vec<f64>>> {
        optional("costs", costs, |name, costs| self.for_each(name, costs, real))
    }

    /// The arguments of `run`.
    pub fn goal<'py>(
        &self,
        [tolerance, num_samples, max_cost]: [Argument<'_, 'py>; 3],
    ) -> PyResult<Goal> {
        let max_cost = optional("max_cost", max_cost, real)?;
        match (tolerance, num_samples) {
            (Some(tolerance), None) => Ok(Goal::Tolerance {
                standard_error: Input::new("tolerance", tolerance)?.to_vec()?,
                max_cost,
            }),
            (None, Some(_)) if max_cost.is_some() => {
                Err(invalid("max_cost", "has no use beside num_samples"))
            }
            (None, Some(counts)) => {
                self.for_each("num_samples", counts, count).map(Goal::NumSamples)
            }
            _ => Err(PyTypeError::new_err("give tolerance or num_samples, and not both")),
        }
    }

    /// Lends `work` the hierarchy of `levels`.
    pub fn with_hierarchy<L, T, E: From<pullback::Error>>(
        &self,
        levels: impl IntoIterator<Item = L>,
        work: impl FnOnce(&Hierarchy<L>) -> Result<T, E>,
    ) -> Result<T, E> {
        let rule = self.restrict.as_ref().map(|function| {
            move |x: &[f64], index: &[usize]| {
                Python::attach(|py| restrict(function.bind(py), x, index)).map_err(stop_with)
            }
        });
        let hierarchy = Hierarchy::indexed(self.indices.iter().cloned().zip(levels).collect())?;
        match &rule {
            Some(rule) => work(&hierarchy.with_restriction(rule)),
            None => work(&hierarchy),
        }
    }
}

fn restrict(function: &Bound<'_, PyAny>, x: &[f64], index: &[usize]) -> PyResult<Vec<f64>> {
    let py = function.py();
    let level = match index {
        [level] => level.into_pyobject(py)?.into_any(),
        _ => PyTuple::new(py, index)?.into_any(),
    };
    py.check_signals()?;
    Input::returned_by("restrict", &function.call1((array::copied(py, x, &[x.len()])?, level))?)?
        .to_vec()
}

/// Each entry under its index, in order. A value that is no list or dict has the empty index.
fn entries<'py>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Entries<'py>> {
    let mut entries = Vec::new();
    match value.cast::<PyDict>() {
        Err(_) => flatten(name, value, Vec::new(), &mut entries)?,
        Ok(dict) => {
            let name = format!("a key of {name}");
            for (key, entry) in dict.copy()?.iter() {
                let is_tuple = key.is_instance_of::<PyTuple>();
                entries.push((
                    if is_tuple { each(&name, &key, count)? } else { vec![count(&name, &key)?] },
                    entry,
                ));
            }
        }
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

fn flatten<'py>(
    name: &str,
    value: &Bound<'py, PyAny>,
    index: Vec<usize>,
    entries: &mut Entries<'py>,
) -> PyResult<()> {
    let is_array = value.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() > 0);
    if !(is_array || is_list(value)) {
        entries.push((index, value.clone()));
        return Ok(());
    }
    if index.len() == DEEPEST {
        return Err(invalid(name, "is nested too deeply"));
    }
    if entries.len() + value.len()? > MOST_LEVELS {
        return Err(invalid(name, format!("must have at most {MOST_LEVELS} entries")));
    }
    value.py().check_signals()?;
    let mut all = value.try_iter()?.enumerate();
    all.try_for_each(|(at, entry)| flatten(name, &entry?, [&index[..], &[at]].concat(), entries))
}
