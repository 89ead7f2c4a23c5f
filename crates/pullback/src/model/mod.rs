//! The user's model, the one place that evaluates it, and the problems made from it.

mod evaluator;
mod function;

pub use evaluator::{Evaluator, OnError, Returns, Tally};
pub use function::{Batched, Model};
