//! The user's model, the one place that evaluates it, and the problems made from it.

mod evaluator;
mod function;
mod pulled_back_values;

pub use evaluator::{Evaluator, OnError, Returns, Tally};
pub use function::{Batched, Model};
pub use pulled_back_values::{PulledBackValues, eval_irt_pullback};
