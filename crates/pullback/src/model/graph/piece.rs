//! A function of several vectors with several vector values.

use std::ops::Range;
use std::sync::Arc;

use super::ledger::{Call, Ledger, Usage};
use super::terms::Role;
use super::wiring::Wiring;
use crate::run::{Error, Overlap, Result, check, check_room};

type Unary = Arc<dyn Fn(&[f64]) -> Result<Vec<f64>> + Send + Sync>;
type Binary = Arc<dyn Fn(&[f64], &[f64]) -> Result<Vec<f64>> + Send + Sync>;
type Ternary = Arc<dyn Fn(&[f64], &[f64], &[f64]) -> Result<Vec<f64>> + Send + Sync>;

/// Keeps every sum of sizes far from overflow.
const MAX_LEN: usize = i32::MAX as usize;
/// A call holds about this many copies of the numbers that pass through a piece.
const COPIES: f64 = 3.0;

/// A function f from several vectors to several vectors, with whichever derivatives are known.
///
/// The inputs lie end to end in one slice x, as does a direction v. So do the outputs, and a
/// sensitivity s. A function reports its own failure with [`Error::model`].
///
/// A piece is a [`Quantity`](crate::model::Quantity), and with one scalar output a
/// [`Model`](crate::Model). Clones share their counts and their cache.
#[derive(Clone)]
pub struct Piece {
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    function: Unary,
    pub(super) gradient: Option<Binary>,
    pub(super) jacobian: Option<Unary>,
    pub(super) apply_jacobian: Option<Binary>,
    pub(super) apply_hessian: Option<Ternary>,
    pub(super) wiring: Option<Arc<Wiring>>,
    /// Whether its gradient is the chain rule on `wiring`, and has not been replaced.
    pub(super) is_chained: bool,
    /// Whether it is a log density, or a graph that holds one.
    pub(super) has_density: bool,
    pub(super) role: Role,
    pub(super) is_concurrent: bool,
    pub(super) overlap: Option<Overlap>,
    /// The numbers in its inputs and outputs, and on the wires of its graph.
    pub(super) numbers: f64,
    /// How many graphs lie one within another in it.
    pub(super) depth: usize,
    is_cached: bool,
    pub(super) ledger: Arc<Ledger>,
}

impl Piece {
    /// The piece x ↦ `function(x)`, whose inputs and outputs have the given sizes.
    pub fn new(
        inputs: &[usize],
        outputs: &[usize],
        function: impl Fn(&[f64]) -> Result<Vec<f64>> + Send + Sync + 'static,
    ) -> Result<Self> {
        check_sizes("inputs", inputs)?;
        check_sizes("outputs", outputs)?;
        if outputs.is_empty() {
            return Err(Error::invalid("outputs", "must not be empty"));
        }
        Ok(Self {
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
            function: Arc::new(function),
            gradient: None,
            jacobian: None,
            apply_jacobian: None,
            apply_hessian: None,
            wiring: None,
            is_chained: false,
            has_density: false,
            role: Role::Unknown,
            is_concurrent: true,
            overlap: None,
            numbers: inputs.iter().chain(outputs).map(|&size| size as f64).sum(),
            depth: 0,
            is_cached: false,
            ledger: Arc::default(),
        })
    }

    /// Supplies (x, s) ↦ Jᵀs, as an adjoint solver gives it.
    pub fn with_gradient(
        self,
        function: impl Fn(&[f64], &[f64]) -> Result<Vec<f64>> + Send + Sync + 'static,
    ) -> Self {
        Self { gradient: Some(Arc::new(function)), is_chained: false, ..self }
    }

    /// Supplies x ↦ J, with one row for each output number, row after row.
    pub fn with_jacobian(
        self,
        function: impl Fn(&[f64]) -> Result<Vec<f64>> + Send + Sync + 'static,
    ) -> Self {
        Self { jacobian: Some(Arc::new(function)), ..self }
    }

    /// Supplies (x, v) ↦ Jv.
    pub fn with_apply_jacobian(
        self,
        function: impl Fn(&[f64], &[f64]) -> Result<Vec<f64>> + Send + Sync + 'static,
    ) -> Self {
        Self { apply_jacobian: Some(Arc::new(function)), ..self }
    }

    /// Supplies (x, v, s) ↦ ∇²(sᵀf) v.
    pub fn with_apply_hessian(
        self,
        function: impl Fn(&[f64], &[f64], &[f64]) -> Result<Vec<f64>> + Send + Sync + 'static,
    ) -> Self {
        Self { apply_hessian: Some(Arc::new(function)), ..self }
    }

    /// Reuses the last value, and the last supplied Jacobian, when the point repeats. The function
    /// must depend on nothing else.
    pub fn cached(self) -> Self {
        Self { is_cached: true, ..self }
    }

    /// Has samplers call it, and any graph that holds it, only from the thread that began the run.
    pub fn serial(self) -> Self {
        Self { is_concurrent: false, ..self }
    }

    /// Declares that it waits on other processes. The points of a batch then overlap, also in a
    /// graph that holds it, unless a piece of that graph is [`serial`](Self::serial).
    pub fn overlapping(self, overlap: Overlap) -> Self {
        Self { overlap: Some(overlap), ..self }
    }

    /// Overlaps as `inner` does: for a piece whose function calls that one.
    pub fn overlapping_as(self, inner: &Piece) -> Self {
        Self { overlap: inner.overlap.clone(), ..self }
    }

    /// Whether its Hessian action is supplied, and so takes no differences.
    pub fn has_hessian(&self) -> bool {
        match self.chain() {
            Some(wiring) => wiring.nodes.iter().all(|node| node.piece.has_hessian()),
            None => self.inputs.is_empty() || self.apply_hessian.is_some(),
        }
    }

    /// The size of each input.
    pub fn input_sizes(&self) -> &[usize] {
        &self.inputs
    }

    /// The size of each output.
    pub fn output_sizes(&self) -> &[usize] {
        &self.outputs
    }

    /// The length of x.
    pub fn dim(&self) -> usize {
        self.inputs.iter().sum()
    }

    /// The length of f(x).
    pub fn output_dim(&self) -> usize {
        self.outputs.iter().sum()
    }

    /// The coordinates of each input within x: the blocks of a Gibbs sampler.
    pub fn blocks(&self) -> Vec<Range<usize>> {
        spans(0, &self.inputs)
    }

    /// How often the function that was supplied for `call` has run, and for how long.
    pub fn usage(&self, call: Call) -> Usage {
        self.ledger.usage(call)
    }

    /// The graph in Graphviz's DOT language, if the piece was built from one.
    pub fn to_dot(&self) -> Option<String> {
        self.wiring.as_ref().map(|wiring| wiring.to_dot())
    }

    /// f(x).
    pub fn evaluate(&self, x: &[f64]) -> Result<Vec<f64>> {
        check::len("x", x, self.dim())?;
        self.run_or_recall(Call::Evaluate, self.output_dim(), x, &self.function)
    }

    /// Like [`run`](Self::run) for a function of x alone, which a cache may answer.
    pub(super) fn run_or_recall(
        &self,
        call: Call,
        len: usize,
        x: &[f64],
        function: &Unary,
    ) -> Result<Vec<f64>> {
        let work = || self.run(call, len, || function(x));
        if self.is_cached { self.ledger.cached(call, x, work) } else { work() }
    }

    /// Refuses, as the argument `name`, a piece that cannot be a log density.
    pub fn check_scalar(&self, name: &str) -> Result<()> {
        if self.outputs == [1] {
            return Ok(());
        }
        Err(Error::invalid(name, format!("must have one output of size 1, not {:?}", self.outputs)))
    }

    /// Counts and times a supplied function, which must return `len` numbers.
    pub(super) fn run(
        &self,
        call: Call,
        len: usize,
        work: impl FnOnce() -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        check_room("the piece", COPIES * (self.numbers + len as f64))?;
        let values = self.ledger.record(call, work)?;
        if values.len() != len {
            let reason = format!("must return {len} numbers, not {}", values.len());
            return Err(Error::invalid(call.name(), reason));
        }
        Ok(values)
    }

    pub(super) fn chain(&self) -> Option<&Wiring> {
        self.wiring.as_deref().filter(|_| self.is_chained)
    }
}

/// Where vectors of these sizes lie when put end to end from `start`.
pub(super) fn spans(mut start: usize, sizes: &[usize]) -> Vec<Range<usize>> {
    let next = |size: &usize| {
        start += size;
        start - size..start
    };
    sizes.iter().map(next).collect()
}

pub(super) fn check_sizes(name: &str, sizes: &[usize]) -> Result<()> {
    if sizes.contains(&0) {
        return Err(Error::invalid(name, "must not have a size of 0"));
    }
    if sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size)) > MAX_LEN {
        return Err(Error::invalid(name, format!("must hold at most {MAX_LEN} numbers")));
    }
    Ok(())
}
