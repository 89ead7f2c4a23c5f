//! Named pieces and their connections, checked and put in order.

use std::collections::HashMap;
use std::sync::Arc;

use super::Piece;
use super::piece::{check_sizes, spans};
use super::terms::Role;
use super::wiring::{Node, Wire, Wiring};
use crate::run::{Error, Result};

/// Each graph within a graph takes stack.
const MAX_DEPTH: usize = 256;

/// A graph in the making. [`build`](Self::build) checks it and returns it as a [`Piece`].
///
/// A source is the name of an input or a node. Output k of a node with several is `"name[k]"`.
#[derive(Clone, Default)]
pub struct Graph {
    inputs: Vec<(String, usize)>,
    nodes: Vec<(String, Piece, Vec<String>)>,
}

/// An input or node, numbered in that order as they were added, and one of its outputs.
type Port = (usize, usize);

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Due,
    Open,
    Done,
}

impl Graph {
    /// Adds a free input. They lie in x in the order in which they are added.
    pub fn input(mut self, name: &str, size: usize) -> Self {
        self.inputs.push((name.into(), size));
        self
    }

    /// Adds a node, with one source for each of the piece's inputs. Nodes may come in any order.
    pub fn node(mut self, name: &str, piece: Piece, sources: &[impl AsRef<str>]) -> Self {
        let sources = sources.iter().map(|source| source.as_ref().into()).collect();
        self.nodes.push((name.into(), piece, sources));
        self
    }

    /// The piece from the free inputs to these sources. Nodes that they do not need never run.
    ///
    /// A cycle, a size mismatch or an unbound input is refused by the node's name.
    pub fn build(&self, outputs: &[impl AsRef<str>]) -> Result<Piece> {
        let numbers = self.numbers()?;
        let sources = (0..numbers.len()).map(|at| self.sources(at, &numbers));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        self.in_order(0..sources.len(), &sources)?;
        let outputs = outputs.iter().map(|name| self.port("outputs", name.as_ref(), &numbers));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let roots = (0..self.inputs.len()).chain(outputs.iter().map(|port| port.0));

        let (mut wires, mut end, mut nodes) = (vec![Vec::new(); sources.len()], 0, Vec::new());
        let wired = |wires: &[Vec<Wire>], ports: &[Port]| -> Vec<Wire> {
            ports.iter().map(|&(at, output)| wires[at][output].clone()).collect()
        };
        for (owner, at) in self.in_order(roots, &sources)?.into_iter().enumerate() {
            let span = end..end + self.sizes(at).iter().sum::<usize>();
            let own = spans(end, self.sizes(at)).into_iter().enumerate();
            wires[at] = own.map(|(output, span)| Wire { owner, output, span }).collect();
            end = span.end;
            if let Some((name, piece, _)) = self.node_at(at) {
                let sources = wired(&wires, &sources[at]);
                nodes.push(Node { name: name.clone(), piece: piece.clone(), sources, span });
            }
        }
        let (input_names, sizes): (Vec<_>, Vec<usize>) = self.inputs.iter().cloned().unzip();
        let (dim, outputs) = (sizes.iter().sum(), wired(&wires, &outputs));
        as_piece(&sizes, Arc::new(Wiring { input_names, dim, nodes, outputs }))
    }

    fn node_at(&self, at: usize) -> Option<&(String, Piece, Vec<String>)> {
        at.checked_sub(self.inputs.len()).map(|at| &self.nodes[at])
    }

    fn name(&self, at: usize) -> &str {
        self.node_at(at).map_or_else(|| &self.inputs[at].0, |node| &node.0)
    }

    fn title(&self, at: usize) -> String {
        format!("{} {:?}", if at < self.inputs.len() { "input" } else { "node" }, self.name(at))
    }

    fn sizes(&self, at: usize) -> &[usize] {
        match self.node_at(at) {
            Some((_, piece, _)) => piece.output_sizes(),
            None => std::slice::from_ref(&self.inputs[at].1),
        }
    }

    fn numbers(&self) -> Result<HashMap<&str, usize>> {
        let mut numbers = HashMap::new();
        for at in 0..self.inputs.len() + self.nodes.len() {
            check_sizes(&self.title(at), self.sizes(at))?;
            if numbers.insert(self.name(at), at).is_some() {
                return Err(Error::invalid(self.title(at), "has a name that is already taken"));
            }
        }
        Ok(numbers)
    }

    fn port(&self, reader: &str, source: &str, numbers: &HashMap<&str, usize>) -> Result<Port> {
        let indexed = || {
            let (name, output) = source.strip_suffix(']')?.rsplit_once('[')?;
            Some((*numbers.get(name)?, Some(output.parse::<usize>().ok()?)))
        };
        let refuse = |why: &str| Error::invalid(reader, format!("cannot read {source:?}: {why}"));
        let found = numbers.get(source).map(|&at| (at, None)).or_else(indexed);
        let (at, output) = found.ok_or_else(|| refuse("no input or node has that name"))?;
        match (output, self.sizes(at).len()) {
            (None, 1) => Ok((at, 0)),
            (Some(output), count) if output < count => Ok((at, output)),
            (_, count) => {
                let name = self.name(at);
                Err(refuse(&format!("its outputs are {name}[0] to {name}[{}]", count - 1)))
            }
        }
    }

    fn sources(&self, at: usize, numbers: &HashMap<&str, usize>) -> Result<Vec<Port>> {
        let Some((_, piece, names)) = self.node_at(at) else { return Ok(Vec::new()) };
        let (title, sizes) = (self.title(at), piece.input_sizes());
        if names.len() != sizes.len() {
            let reason = format!("has {} inputs, but {} are bound", sizes.len(), names.len());
            return Err(Error::invalid(title, reason));
        }
        let checked = |(name, &size): (&String, &usize)| {
            let port = self.port(&title, name, numbers)?;
            match self.sizes(port.0)[port.1] {
                found if found == size => Ok(port),
                found => Err(Error::invalid(
                    &title,
                    format!("needs an input of size {size}, but {name:?} has size {found}"),
                )),
            }
        };
        names.iter().zip(sizes).map(checked).collect()
    }

    /// The roots and all that they need, each after its sources, by a depth-first search.
    fn in_order(
        &self,
        roots: impl DoubleEndedIterator<Item = usize>,
        sources: &[Vec<Port>],
    ) -> Result<Vec<usize>> {
        let (mut visits, mut order) = (vec![Visit::Due; sources.len()], Vec::new());
        let mut stack: Vec<_> = roots.rev().map(|at| (at, false)).collect();
        while let Some((at, is_leaving)) = stack.pop() {
            match visits[at] {
                Visit::Due => {
                    visits[at] = Visit::Open;
                    stack.push((at, true));
                    stack.extend(sources[at].iter().rev().map(|port| (port.0, false)));
                }
                Visit::Open if is_leaving => {
                    visits[at] = Visit::Done;
                    order.push(at);
                }
                Visit::Open => return Err(Error::invalid(self.title(at), "lies on a cycle")),
                Visit::Done => {}
            }
        }
        Ok(order)
    }
}

fn as_piece(inputs: &[usize], wiring: Arc<Wiring>) -> Result<Piece> {
    let outputs: Vec<usize> = wiring.outputs.iter().map(|wire| wire.span.len()).collect();
    let [value, adjoint, tangent, second] = [(); 4].map(|()| wiring.clone());
    let mut piece =
        Piece::new(inputs, &outputs, move |x| Ok(value.outputs_of(&value.forward(x)?)))?
            .with_gradient(move |x, s| adjoint.backward(&adjoint.forward(x)?, s))
            .with_apply_jacobian(move |x, v| {
                Ok(tangent.outputs_of(&tangent.tangents(&tangent.forward(x)?, v)?))
            })
            .with_apply_hessian(move |x, v, s| second.second_order(x, v, s, false));
    piece.numbers += wiring.nodes.iter().map(|node| node.span.len() as f64).sum::<f64>();
    piece.depth = 1 + wiring.nodes.iter().map(|node| node.piece.depth).max().unwrap_or(0);
    if piece.depth > MAX_DEPTH {
        let reason =
            format!("must nest graphs at most {MAX_DEPTH} deep: put them side by side in one");
        return Err(Error::invalid("nodes", reason));
    }
    piece.has_density = wiring.nodes.iter().any(|node| node.piece.has_density);
    piece.is_concurrent = wiring.nodes.iter().all(|node| node.piece.is_concurrent);
    let overlaps = wiring.nodes.iter().filter_map(|node| node.piece.overlap.clone());
    piece.overlap = overlaps.max_by_key(|overlap| overlap.calls());
    piece.role = if wiring.terms().is_some() { Role::Density } else { Role::Unknown };
    piece.is_chained = true;
    piece.wiring = Some(wiring);
    Ok(piece)
}
