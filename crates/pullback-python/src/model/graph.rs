//! `pullback.Graph`.

use pullback::model::graph::Graph;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyRange};

use super::piece::{PyPiece, made};
use super::piece_recipe::recipe;
use crate::arguments::{count, each, is_list, one_or_each, text};
use crate::error::wrong_type;

/// Named pieces joined into one, with derivatives by the chain rule.
///
/// `inputs` gives the size of each free input, and `nodes` a tuple (piece, source, ...) for each
/// node. A source is the name of an input or a node, or "name[k]" for output k of several.
/// `outputs` is a source or a list of them.
#[pyclass(name = "Graph", module = "pullback", extends = PyPiece, frozen)]
pub struct PyGraph {
    input_names: Vec<String>,
}

#[pymethods]
impl PyGraph {
    #[new]
    fn new(
        inputs: &Bound<'_, PyDict>,
        nodes: &Bound<'_, PyDict>,
        outputs: &Bound<'_, PyAny>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (inputs, nodes) = (&inputs.copy()?, &nodes.copy()?);
        let recipe = recipe!(None; inputs, nodes, outputs);
        let (mut graph, mut input_names) = (Graph::default(), Vec::new());
        for (name, size) in inputs {
            let name = text("each key of inputs", &name)?;
            graph = graph.input(&name, count(&format!("inputs[{name:?}]"), &size)?);
            input_names.push(name);
        }
        for (name, entry) in nodes {
            let name = text("each key of nodes", &name)?;
            let title = format!("node {name:?}");
            let refused = || wrong_type(&title, "a tuple (piece, source, ...)", &entry);
            let parts = match entry.is_instance_of::<PyPiece>() {
                true => vec![entry.clone()],
                false if is_list(&entry) => each(&title, &entry, |_, part| Ok(part.clone()))?,
                false => return Err(refused()),
            };
            let (piece, sources) = parts.split_first().ok_or_else(refused)?;
            let piece = piece.cast::<PyPiece>().map_err(|_| {
                wrong_type(&format!("the first entry of {title}"), "a Piece", piece)
            })?;
            let sources = sources.iter().map(|from| text(&format!("each source of {title}"), from));
            graph =
                graph.node(&name, piece.get().0.clone(), &sources.collect::<PyResult<Vec<_>>>()?);
        }
        let outputs = one_or_each("outputs", outputs, text)?;
        Ok(PyClassInitializer::from(made(recipe, graph.build(&outputs))?)
            .add_subclass(Self { input_names }))
    }

    /// The coordinates of each free input within x: the blocks of a GibbsKernel.
    #[getter]
    fn blocks<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let (py, blocks) = (this.py(), PyDict::new(this.py()));
        for (name, block) in this.get().input_names.iter().zip(this.as_super().get().0.blocks()) {
            blocks.set_item(name, PyRange::new(py, block.start as isize, block.end as isize)?)?;
        }
        Ok(blocks)
    }

    /// The graph in Graphviz's DOT language.
    fn to_dot(this: &Bound<'_, Self>) -> String {
        this.as_super().get().0.to_dot().unwrap_or_default()
    }
}
