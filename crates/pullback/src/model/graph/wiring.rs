//! A checked graph, and the chain rule on it (Griewank and Walther 2008, chapters 3 and 5).
//!
//! A tape holds the graph's inputs and then each node's outputs, in the order of evaluation.
//! Tangents and adjoints have the same layout.

use std::ops::Range;

use super::Piece;
use super::derivatives::is_zero;
use crate::run::{Error, Result};

/// A vector on the tape, and what wrote it: inputs are numbered first, and then nodes.
#[derive(Clone)]
pub(super) struct Wire {
    pub owner: usize,
    pub output: usize,
    pub span: Range<usize>,
}

pub(super) struct Node {
    pub name: String,
    pub piece: Piece,
    pub sources: Vec<Wire>,
    pub span: Range<usize>,
}

pub(super) struct Wiring {
    pub input_names: Vec<String>,
    pub dim: usize,
    /// Each comes after its sources.
    pub nodes: Vec<Node>,
    pub outputs: Vec<Wire>,
}

impl Node {
    fn blame(&self, outcome: Result<Vec<f64>>) -> Result<Vec<f64>> {
        outcome.map_err(|error| match error {
            Error::InvalidArgument { name, reason } => {
                Error::invalid(format!("node {:?}: {name}", self.name), reason)
            }
            other => other,
        })
    }

    /// Adds Jᵀ times the node's own adjoints to those of its sources.
    fn pull_back(&self, x: &[f64], adjoints: &mut [f64]) -> Result<()> {
        let own = &adjoints[self.span.clone()];
        if !is_zero(own) {
            let gradient = self.blame(self.piece.gradient(x, own))?;
            scatter(&gradient, &self.sources, adjoints);
        }
        Ok(())
    }
}

impl Wiring {
    pub fn forward(&self, x: &[f64]) -> Result<Vec<f64>> {
        let mut tape = Vec::with_capacity(self.nodes.last().map_or(0, |node| node.span.end));
        tape.extend_from_slice(x);
        for node in &self.nodes {
            let outputs = match &node.sources[..] {
                [only] => node.piece.evaluate(&tape[only.span.clone()]),
                sources => node.piece.evaluate(&gather(&tape, sources)),
            };
            tape.extend(node.blame(outputs)?);
        }
        Ok(tape)
    }

    pub fn outputs_of(&self, tape: &[f64]) -> Vec<f64> {
        gather(tape, &self.outputs)
    }

    pub fn tangents(&self, tape: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        let mut tangents = direction.to_vec();
        for node in &self.nodes {
            let (x, v) = (gather(tape, &node.sources), gather(&tangents, &node.sources));
            tangents.extend(node.blame(node.piece.apply_jacobian(&x, &v))?);
        }
        Ok(tangents)
    }

    pub fn backward(&self, tape: &[f64], sensitivity: &[f64]) -> Result<Vec<f64>> {
        let mut adjoints = vec![0.0; tape.len()];
        scatter(sensitivity, &self.outputs, &mut adjoints);
        for node in self.nodes.iter().rev() {
            node.pull_back(&gather(tape, &node.sources), &mut adjoints)?;
        }
        adjoints.truncate(self.dim);
        Ok(adjoints)
    }

    /// The derivative of the backward pass along `direction`: a node with adjoint a sends
    /// Jᵀȧ + ∇²(aᵀf) ẋ to its sources. With `gauss_newton`, only densities send the second term.
    pub fn second_order(
        &self,
        x: &[f64],
        direction: &[f64],
        sensitivity: &[f64],
        gauss_newton: bool,
    ) -> Result<Vec<f64>> {
        let tape = self.forward(x)?;
        let tangents = self.tangents(&tape, direction)?;
        let (mut adjoints, mut rates) = (vec![0.0; tape.len()], vec![0.0; tape.len()]);
        scatter(sensitivity, &self.outputs, &mut adjoints);
        let is_curved = |node: &Node| !gauss_newton || node.piece.has_density;
        let first_curved = self.nodes.iter().position(is_curved);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            let x = gather(&tape, &node.sources);
            node.pull_back(&x, &mut rates)?;
            if is_curved(node) {
                let (v, s) = (gather(&tangents, &node.sources), &adjoints[node.span.clone()]);
                let term = match gauss_newton {
                    true => node.piece.apply_gauss_newton(&x, &v, s),
                    false => node.piece.apply_hessian(&x, &v, s),
                };
                scatter(&node.blame(term)?, &node.sources, &mut rates);
            }
            if first_curved.is_some_and(|first| first < at) {
                node.pull_back(&x, &mut adjoints)?;
            }
        }
        rates.truncate(self.dim);
        Ok(rates)
    }

    /// Names appear only as quoted labels, so no name can change the graph that is drawn.
    pub fn to_dot(&self) -> String {
        let mut text = String::from("digraph {\n");
        let inputs = self.input_names.iter().map(|name| (name, "ellipse"));
        let nodes = self.nodes.iter().map(|node| (&node.name, "box"));
        for (id, (name, shape)) in inputs.chain(nodes).enumerate() {
            let borders = 1 + usize::from(self.outputs.iter().any(|wire| wire.owner == id));
            let label = escaped(name);
            text +=
                &format!("  n{id} [label=\"{label}\", shape={shape}, peripheries={borders}];\n");
        }
        for (node, id) in self.nodes.iter().zip(self.input_names.len()..) {
            for (input, Wire { owner, output, .. }) in node.sources.iter().enumerate() {
                text += &format!("  n{owner} -> n{id} [label=\"{output}:{input}\"];\n");
            }
        }
        text + "}\n"
    }
}

fn escaped(name: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        // Graphviz reads HTML entities even in a quoted label.
        '&' => "&amp;".into(),
        '\n' => "\\n".into(),
        _ if letter.is_control() => " ".into(),
        _ => letter.into(),
    };
    name.chars().map(escape).collect()
}

pub(super) fn gather(tape: &[f64], wires: &[Wire]) -> Vec<f64> {
    let mut values = Vec::with_capacity(wires.iter().map(|wire| wire.span.len()).sum());
    wires.iter().for_each(|wire| values.extend_from_slice(&tape[wire.span.clone()]));
    values
}

fn scatter(values: &[f64], wires: &[Wire], tape: &mut [f64]) {
    let places = wires.iter().flat_map(|wire| wire.span.clone());
    places.zip(values).for_each(|(at, value)| tape[at] += value);
}
