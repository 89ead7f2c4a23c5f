//! Unknown fields: their priors, and the few directions that data inform.
//!
//! The work is done in the prior's reference coordinates, where the prior is N(0, I). There the
//! generalised eigenproblem H u = λ C⁻¹ u is an ordinary one, and nothing d × d is needed.

mod eigenpairs;
mod gaussian;
mod hessian;
mod karhunen_loeve;
mod laplace;
mod sparse;

pub use eigenpairs::{Eigenpairs, Truncation};
pub use gaussian::{Factor, GaussianField};
pub(crate) use hessian::Hessian;
pub use karhunen_loeve::KarhunenLoeve;
pub use laplace::LowRankLaplace;
