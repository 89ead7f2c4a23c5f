//! Transport maps from N(0, I), their layers, and their composition.

mod affine;
mod batch;
mod chain;
mod composition;
mod conditional;
mod consistency;
pub(crate) mod differences;
mod gaussian_mixture;
mod layers;
mod lifted;
pub(crate) mod polynomial;
mod principal;
mod record;
mod tails;
mod tape;
mod train_layer;
mod transport;

pub use affine::Affine;
pub(crate) use affine::{check_diagonal, check_mean, check_symmetry, is_pivot_lost};
pub(crate) use batch::count_points;
pub use batch::{Direction, apply, jacobians};
pub use chain::Chain;
pub(crate) use chain::{derivatives_by_chain, potential_gradients};
pub(crate) use composition::Composition;
pub(crate) use conditional::{Conditional, Slices, outside_support};
pub use conditional::{Conditionals, Given, apply_given};
pub use consistency::check_consistency;
pub(crate) use gaussian_mixture::GaussianMixture;
pub(crate) use layers::{Layer, through_layers};
pub(crate) use lifted::{Lifted, Subspace, add_ratios};
pub(crate) use polynomial::{PolynomialLayer, WIDTH};
pub use record::Record;
pub(crate) use record::{ReadMap, unsaveable};
pub(crate) use train_layer::TrainLayer;
pub use transport::{Map, Subset, Transported, check_marginal_size};
