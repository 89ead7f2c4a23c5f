//! `pullback.Piece`.

use pullback::model::Quantity;
use pullback::model::graph::{Call, Elementwise, Family, Piece};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::piece_function::PieceFunction;
use super::piece_recipe::{Recipe, recipe, reduce};
use crate::arguments::{choice, count, each, one_or_each, optional};
use crate::array::{self, Array, Input, flat};
use crate::error::{check_room, invalid, to_python};
use crate::map::PyMap;

type Any<'py> = Bound<'py, PyAny>;

/// A function of several vectors with several vector values, and its derivatives.
///
/// `inputs` and `outputs` are a size or a list of sizes. Each function is given one array for each
/// input, then for each direction and each sensitivity that it needs, and returns one array, or a
/// tuple of several. `jacobian` returns one matrix. Derivatives that are left out are differenced.
/// With `cache`, the last value and the last `jacobian` are reused when the point repeats.
///
/// The methods take x, all inputs end to end. With one scalar output, a piece serves as a log
/// density or a log-likelihood.
#[pyclass(name = "Piece", module = "pullback", subclass, frozen)]
pub struct PyPiece(pub Piece, pub Option<Recipe>);

#[pymethods]
impl PyPiece {
    #[new]
    #[pyo3(signature = (
        function, inputs, outputs, *, gradient = None, jacobian = None, apply_jacobian = None,
        apply_hessian = None, cache = false
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        function: &Any<'_>,
        inputs: &Any<'_>,
        outputs: &Any<'_>,
        gradient: Option<&Any<'_>>,
        jacobian: Option<&Any<'_>>,
        apply_jacobian: Option<&Any<'_>>,
        apply_hessian: Option<&Any<'_>>,
        #[pyo3(from_py_with = Bound::is_truthy)] cache: bool,
    ) -> PyResult<Self> {
        let recipe = recipe!(
            None; function, inputs, outputs, gradient, jacobian, apply_jacobian, apply_hessian, cache
        );
        let (ins, outs) =
            (one_or_each("inputs", inputs, count)?, one_or_each("outputs", outputs, count)?);
        let (i, o) = (&ins[..], &outs[..]);
        let f = PieceFunction::new("function", function, &[i], o)?;
        let mut piece = Piece::new(i, o, move |x| f.call(&[x])).map_err(to_python)?.serial();
        if let Some(function) = gradient {
            let f = PieceFunction::new("gradient", function, &[i, o], i)?;
            piece = piece.with_gradient(move |x, s| f.call(&[x, s]));
        }
        if let Some(function) = jacobian {
            let f = PieceFunction::new("jacobian", function, &[i], o)?;
            piece = piece.with_jacobian(move |x| f.call_for_matrix(x));
        }
        if let Some(function) = apply_jacobian {
            let f = PieceFunction::new("apply_jacobian", function, &[i, i], o)?;
            piece = piece.with_apply_jacobian(move |x, v| f.call(&[x, v]));
        }
        if let Some(function) = apply_hessian {
            let f = PieceFunction::new("apply_hessian", function, &[i, i, o], i)?;
            piece = piece.with_apply_hessian(move |x, v, s| f.call(&[x, v, s]));
        }
        Ok(Self(if cache { piece.cached() } else { piece }, Some(recipe)))
    }

    /// No input, and `value` as its output.
    #[staticmethod]
    fn constant(value: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("constant"); value);
        made(recipe, Piece::constant(&flat("value", value)?))
    }

    /// matrix @ x + offset.
    #[staticmethod]
    #[pyo3(signature = (matrix, offset = None))]
    fn affine(matrix: &Any<'_>, offset: Option<&Any<'_>>) -> PyResult<Self> {
        let recipe = recipe!(Some("affine"); matrix, offset);
        let matrix = Input::new("matrix", matrix)?;
        let [rows @ (1..), (1..)] = *matrix.shape() else {
            return Err(matrix.wrong_shape("(m, n)"));
        };
        let entries = matrix.to_vec()?;
        let offset = optional("offset", offset, flat)?.unwrap_or_else(|| vec![0.0; rows]);
        if offset.len() != rows {
            return Err(invalid("offset", format!("must hold {rows} numbers, one for each row")));
        }
        made(recipe, Piece::affine(&entries, &offset))
    }

    /// "exp", "log", "sqrt", "square", "tanh" or "logistic" of each of `size` numbers.
    #[staticmethod]
    fn elementwise(function: &Any<'_>, size: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("elementwise"); function, size);
        let functions = [
            ("exp", Elementwise::Exp),
            ("log", Elementwise::Log),
            ("sqrt", Elementwise::Sqrt),
            ("square", Elementwise::Square),
            ("tanh", Elementwise::Tanh),
            ("logistic", Elementwise::Logistic),
        ];
        made(
            recipe,
            Piece::elementwise(choice("function", function, &functions)?, count("size", size)?),
        )
    }

    /// One vector, cut into outputs of these sizes.
    #[staticmethod]
    fn split(sizes: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("split"); sizes);
        made(recipe, Piece::split(&each("sizes", sizes, count)?))
    }

    /// Inputs of these sizes, end to end as one vector.
    #[staticmethod]
    fn join(sizes: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("join"); sizes);
        made(recipe, Piece::join(&each("sizes", sizes, count)?))
    }

    /// The sum of `terms` vectors of one size.
    #[staticmethod]
    fn sum(size: &Any<'_>, terms: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("sum"); size, terms);
        made(recipe, Piece::sum(count("size", size)?, count("terms", terms)?))
    }

    /// The products a * b of two vectors of one size.
    #[staticmethod]
    fn product(size: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("product"); size);
        made(recipe, Piece::product(count("size", size)?))
    }

    /// x[indices], for x of `size` numbers. An index may repeat.
    #[staticmethod]
    fn take(indices: &Any<'_>, size: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("take"); indices, size);
        made(recipe, Piece::take(&each("indices", indices, count)?, count("size", size)?))
    }

    /// The log density of x = location + scale * z, where z has the given law. The inputs are x,
    /// the location and one scale.
    #[staticmethod]
    fn scaled_density(law: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("scaled_density"); law);
        made(recipe, Piece::scaled_density(PyMap::from_argument("law", law)?))
    }

    /// The log density of `size` independent draws from a family, of the inputs x and then each
    /// parameter. A parameter has the size 1 or `size`.
    ///
    /// The families are "normal" (mean, sd), "log_normal" (mu, sigma), "gamma" (shape, rate),
    /// "inverse_gamma" (shape, scale), "beta" (alpha, beta), "student_t" (df, loc, scale),
    /// "poisson" (rate) and "binomial" (trials, probability).
    #[staticmethod]
    fn family_density(
        family: &Any<'_>,
        size: &Any<'_>,
        parameter_sizes: &Any<'_>,
    ) -> PyResult<Self> {
        let recipe = recipe!(Some("family_density"); family, size, parameter_sizes);
        let families = [
            ("normal", Family::Normal),
            ("log_normal", Family::LogNormal),
            ("gamma", Family::Gamma),
            ("inverse_gamma", Family::InverseGamma),
            ("beta", Family::Beta),
            ("student_t", Family::StudentT),
            ("poisson", Family::Poisson),
            ("binomial", Family::Binomial),
        ];
        let (family, size) = (choice("family", family, &families)?, count("size", size)?);
        let sizes = one_or_each("parameter_sizes", parameter_sizes, count)?;
        made(recipe, Piece::family_density(family, size, &sizes))
    }

    /// The log density of a law, a Prior, a Gaussian or any other Map.
    #[staticmethod]
    fn density(law: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("density"); law);
        made(recipe, Piece::density(PyMap::from_argument("law", law)?))
    }

    /// The log density of independent normals, of the inputs x, mean and one variance.
    #[staticmethod]
    fn normal_density(size: &Any<'_>) -> PyResult<Self> {
        let recipe = recipe!(Some("normal_density"); size);
        made(recipe, Piece::normal_density(count("size", size)?))
    }

    /// The length of x.
    #[getter]
    fn dim(&self) -> usize {
        self.0.dim()
    }

    /// The size of each input.
    #[getter]
    fn input_sizes(&self) -> Vec<usize> {
        self.0.input_sizes().to_vec()
    }

    /// The size of each output.
    #[getter]
    fn output_sizes(&self) -> Vec<usize> {
        self.0.output_sizes().to_vec()
    }

    /// How often each supplied function has run.
    #[getter]
    fn calls<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, Call::ALL.map(|call| (call, self.0.usage(call).calls)))
    }

    /// The wall time that each supplied function has taken.
    #[getter]
    fn seconds<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, Call::ALL.map(|call| (call, self.0.usage(call).time.as_secs_f64())))
    }

    /// The outputs end to end, at one point or at each row of a batch. A scalar output has no axis.
    fn __call__<'py>(&self, x: &Any<'py>) -> PyResult<Any<'py>> {
        let (py, input, dim) = (x.py(), Input::new("x", x)?, self.0.dim());
        let mut shape = match *input.shape() {
            [len] if len == dim => vec![],
            [count, len] if len == dim => vec![count],
            _ => return Err(input.wrong_shape(&format!("({dim},) or (n, {dim})"))),
        };
        let outputs = shape.first().unwrap_or(&1).saturating_mul(2 * self.0.output_dim());
        check_room("x", outputs)?;
        let (points, mut values) = (input.to_vec()?, Vec::new());
        match (self.0.workers(), shape.first().copied().unwrap_or(1)) {
            (Some(workers), 2..) if dim > 0 => {
                py.detach(|| workers.append(&points, dim, &mut values)).map_err(to_python)?;
            }
            (_, count) => {
                for row in 0..count {
                    py.check_signals()?;
                    values.extend(at(py, &points[row * dim..][..dim], |x| self.0.evaluate(x))?);
                }
            }
        }
        shape.extend(Some(self.0.output_dim()).filter(|&len| len > 1));
        match shape.is_empty() {
            true => Ok(values[0].into_pyobject(py)?.into_any()),
            false => Ok(array::moved(py, values, &shape)?.into_any()),
        }
    }

    /// J.T @ sensitivity. A scalar output needs no `sensitivity`.
    #[pyo3(signature = (x, sensitivity = None))]
    fn gradient<'py>(&self, x: &Any<'py>, sensitivity: Option<&Any<'py>>) -> PyResult<Array<'py>> {
        let s = self.sensitivity(sensitivity)?;
        array_at(x, &[self.0.dim()], |x| self.0.gradient(x, &s))
    }

    /// J, with a row for each output number and a column for each input number.
    fn jacobian<'py>(&self, x: &Any<'py>) -> PyResult<Array<'py>> {
        array_at(x, &[self.0.output_dim(), self.0.dim()], |x| self.0.jacobian(x))
    }

    /// J @ direction.
    fn apply_jacobian<'py>(&self, x: &Any<'py>, direction: &Any<'py>) -> PyResult<Array<'py>> {
        let v = flat("direction", direction)?;
        array_at(x, &[self.0.output_dim()], |x| self.0.apply_jacobian(x, &v))
    }

    /// The Hessian of sensitivity @ f, times `direction`. With `gauss_newton`, only densities
    /// give their second derivatives.
    #[pyo3(signature = (x, direction, sensitivity = None, *, gauss_newton = false))]
    fn apply_hessian<'py>(
        &self,
        x: &Any<'py>,
        direction: &Any<'py>,
        sensitivity: Option<&Any<'py>>,
        #[pyo3(from_py_with = Bound::is_truthy)] gauss_newton: bool,
    ) -> PyResult<Array<'py>> {
        let (v, s) = (flat("direction", direction)?, self.sensitivity(sensitivity)?);
        let apply = if gauss_newton { Piece::apply_gauss_newton } else { Piece::apply_hessian };
        array_at(x, &[self.0.dim()], |x| apply(&self.0, x, &v, &s))
    }

    /// The relative error at `x` of each supplied derivative, against central differences.
    fn check_derivatives<'py>(&self, x: &Any<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(x.py(), at(x.py(), &flat("x", x)?, |x| self.0.check_derivatives(x))?)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Bound<'py, PyTuple>)> {
        reduce(this, this.get().1.as_ref())
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let (class, piece) = (this.get_type().name()?, &this.get().0);
        let (inputs, outputs) = (piece.input_sizes(), piece.output_sizes());
        Ok(format!("<pullback.{class} from sizes {inputs:?} to {outputs:?}>"))
    }
}

impl PyPiece {
    fn sensitivity(&self, given: Option<&Any<'_>>) -> PyResult<Vec<f64>> {
        match given {
            Some(given) => flat("sensitivity", given),
            None if self.0.output_dim() == 1 => Ok(vec![1.0]),
            None => Err(invalid("sensitivity", "must be given unless the output is one number")),
        }
    }
}

pub(super) fn made(recipe: Recipe, piece: pullback::Result<Piece>) -> PyResult<PyPiece> {
    Ok(PyPiece(piece.map_err(to_python)?, Some(recipe)))
}

fn by_name<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    entries: impl IntoIterator<Item = (Call, T)>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    entries.into_iter().try_for_each(|(call, value)| dict.set_item(call.name(), value))?;
    Ok(dict)
}

/// Does `work` without the GIL, and names the point if the model fails.
fn at<T: Send>(
    py: Python<'_>,
    x: &[f64],
    work: impl FnOnce(&[f64]) -> pullback::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| work(x)).map_err(|error| to_python(error.in_call(x, 1)))
}

pub fn array_at<'py>(
    x: &Any<'py>,
    shape: &[usize],
    work: impl FnOnce(&[f64]) -> pullback::Result<Vec<f64>> + Send,
) -> PyResult<Array<'py>> {
    array::moved(x.py(), at(x.py(), &flat("x", x)?, work)?, shape)
}
