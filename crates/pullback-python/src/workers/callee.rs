//! The part of `workers=` and `executor=` that runs in a worker.

use std::sync::Arc;

use pullback::model::{Extra, Quantity};
use pullback::{Error, Model};
use pyo3::prelude::*;

use super::EXTRAS;
use crate::array::{self, Input};
use crate::error::{invalid, to_python};
use crate::model::PyModel;
use crate::model::forward::Forward;
use crate::model::quantity::PyFunction;

pub fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyCallee>()?;
    module.add_function(wrap_pyfunction!(end_with_parent, module)?)
}

/// A model or a quantity, made again from the arguments that it was first made from.
#[pyclass(name = "_Callee", module = "pullback._pullback", frozen)]
struct PyCallee(Callee);

enum Callee {
    Model(Arc<dyn Model>),
    Quantity(Box<dyn Quantity>),
}

#[pymethods]
impl PyCallee {
    #[new]
    fn new(
        name: String,
        function: &Bound<'_, PyAny>,
        gradient: Option<&Bound<'_, PyAny>>,
        vectorized: bool,
        is_model: bool,
    ) -> PyResult<Self> {
        // A few bytes for each model that the worker loads.
        let name = &*name.leak();
        Ok(Self(if is_model {
            let model = PyModel::new(name, function, vectorized)?.with_gradient(gradient)?;
            Callee::Model(Arc::new(model))
        } else if name == Forward::NAME {
            Callee::Quantity(Box::new(Forward::new(function, None, vectorized)?))
        } else {
            Callee::Quantity(Box::new(PyFunction::new(name, function, vectorized)?))
        }))
    }

    /// A row for each point. The model's own exception is returned, and any other is raised.
    fn __call__<'py>(
        &self,
        points: &Bound<'py, PyAny>,
        extra: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, input) = (points.py(), Input::new("points", points)?);
        let [count @ (1..), dim @ (1..)] = *input.shape() else {
            return Err(input.wrong_shape("(n, d)"));
        };
        let extra = *EXTRAS.get(extra).ok_or_else(|| invalid("extra", "is unknown"))?;
        let points = input.to_vec()?;
        match py.detach(|| self.0.rows(&points, dim, extra)) {
            Ok(rows) => {
                let width = rows.len() / count;
                Ok(array::moved(py, rows, &[count, width])?.into_any())
            }
            Err(Error::Model { source, .. }) => {
                let exception = source.downcast::<PyErr>().map_or_else(
                    |source| to_python(Error::Failed(source.to_string())),
                    |exception| *exception,
                );
                Ok(exception.into_value(py).into_bound(py).into_any())
            }
            Err(error) => Err(to_python(error)),
        }
    }
}

impl Callee {
    fn rows(&self, points: &[f64], dim: usize, extra: Extra) -> pullback::Result<Vec<f64>> {
        let mut rows = Vec::new();
        match self {
            Self::Quantity(function) => function.evaluate(points, dim, &mut rows),
            Self::Model(model) => model.write_rows(points, dim, extra, &mut rows),
        }?;
        Ok(rows)
    }
}

/// Kills this process's group once `parent` is gone, even if the model never lets go of the GIL.
#[pyfunction(name = "_end_with_parent")]
#[cfg_attr(not(unix), expect(unused_variables))]
fn end_with_parent(parent: u32) -> PyResult<()> {
    #[cfg(unix)]
    std::thread::Builder::new().spawn(move || {
        while std::os::unix::process::parent_id() == parent {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        // SAFETY: `kill` takes no pointer. It reaches a group only if this process leads one.
        unsafe { libc::kill(-(std::process::id() as libc::pid_t), libc::SIGKILL) };
    })?;
    Ok(())
}
