//! The user's model, the one place that evaluates it, and the problems made from it.

mod evaluator;
mod function;
mod gaussian_likelihood;
pub mod graph;
mod implied;
mod problem;
mod pulled_back_values;
mod states;
mod target;
mod workers;

pub use evaluator::{Evaluator, OnError, Returns, Tally};
pub use function::{Batched, Model, Quantity, WithGradient, check_quantity_width};
pub use gaussian_likelihood::GaussianLikelihood;
pub use problem::{InferenceProblem, Problem, SamplingProblem};
pub use pulled_back_values::{PulledBackValues, eval_cirt_pullback, eval_irt_pullback};
pub use states::{Densities, Site, States};
pub use target::Target;
pub(crate) use target::{Notes, next_batch_len};
pub(crate) use workers::called_like;
pub use workers::{Extra, Finished, Workers};
