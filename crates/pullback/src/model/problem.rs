//! What is to be sampled: a log density, a likelihood with a prior, or a pullback of either.

use super::{Model, Quantity, Returns};
use crate::map::Map;
use crate::run::{Error, Result, check};

/// Keeps every product of sizes far from overflow.
const MAX_DIM: usize = i32::MAX as usize;

/// A target as a log-likelihood and a base measure, which kernels keep apart.
///
/// | made by | chains move in | base | log-likelihood |
/// |---|---|---|---|
/// | [`SamplingProblem`] | x | Lebesgue | log π(x) |
/// | [`InferenceProblem`] | x | the prior | log L(x) |
/// | `pullback(map)` | r, with x = T(r) | N(0, I) | log π(x) − log p(x), for the map's density p |
/// | `pullback(prior)` | r, with x = T(r) | N(0, I) | log L(x) |
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub(super) model: &'a dyn Model,
    pub(super) returns: Returns,
    pub(super) dim: usize,
    pub(super) prior: Option<&'a dyn Map>,
    pub(super) map: Option<&'a dyn Map>,
    qoi: Option<&'a dyn Quantity>,
    /// Whether the map is the prior because a kernel needs it, and not because the user asked.
    has_implied_map: bool,
}

impl<'a> Problem<'a> {
    fn new(model: &'a dyn Model, returns: Returns, dim: usize, prior: Option<&'a dyn Map>) -> Self {
        Self { model, returns, dim, prior, map: None, qoi: None, has_implied_map: false }
    }

    /// The number of variables.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// Whether the model supplies its own gradient.
    pub fn has_gradient(&self) -> bool {
        self.model.has_gradient()
    }

    /// The variables' names, from the prior or else the map.
    pub fn names(&self) -> Option<&'a [String]> {
        self.prior.and_then(Map::names).or(self.map.and_then(Map::names))
    }

    /// The map that the problem has been pulled back through, if any.
    pub fn map(&self) -> Option<&'a dyn Map> {
        self.map
    }

    /// The same problem with a quantity of interest, which chains evaluate at each draw they keep.
    pub fn with_qoi(&self, qoi: &'a dyn Quantity) -> Problem<'a> {
        Self { qoi: Some(qoi), ..*self }
    }

    /// The model.
    pub fn model(&self) -> &'a dyn Model {
        self.model
    }

    /// The same problem with a stand-in for its model, such as that model under a store's journal.
    pub fn with_model(&self, model: &'a dyn Model) -> Problem<'a> {
        Self { model, ..*self }
    }

    /// The prior, if the model is a likelihood.
    pub fn prior(&self) -> Option<&'a dyn Map> {
        self.prior
    }

    /// The quantity of interest, if any.
    pub fn qoi(&self) -> Option<&'a dyn Quantity> {
        self.qoi
    }

    /// Whether the base measure is a probability law: a prior, or N(0, I) on a pullback.
    pub fn has_proper_base(&self) -> bool {
        self.map.or(self.prior).is_some()
    }

    /// The same target in the reference coordinates of `map`.
    ///
    /// Starts and draws stay in the user's coordinates. If `map` is the problem's own prior, the
    /// two densities cancel without being subtracted.
    pub fn pullback(&self, map: &'a dyn Map) -> Result<Problem<'a>> {
        if self.map.is_some() {
            return Err(Error::invalid("problem", "has been pulled back already"));
        }
        if map.dim() != self.dim {
            return Err(Error::invalid(
                "map",
                format!("has {} variables, but the problem has {}", map.dim(), self.dim),
            ));
        }
        Ok(Self { map: Some(map), ..*self })
    }

    /// The problem with N(0, I) as its base: a pullback as it is, or else pulled back through its
    /// prior. `None` if it has neither map nor prior.
    pub fn in_reference_coordinates(&self) -> Option<Problem<'a>> {
        let has_implied_map = self.has_implied_map || self.map.is_none();
        self.map.or(self.prior).map(|map| Self { map: Some(map), has_implied_map, ..*self })
    }

    /// Refuses `name`, which is written for the user's coordinates, if another part of the kernel has
    /// put the chain in the prior's reference coordinates. It would be silently wrong there.
    pub fn refuse_implied_map(&self, name: &str) -> Result<()> {
        if !self.has_implied_map {
            return Ok(());
        }
        Err(Error::invalid(
            name,
            "would get the prior's reference coordinates, which a CrankNicolsonProposal or the like beside it moves in: give that proposal a Gaussian of its own, or pull the problem back through its prior yourself",
        ))
    }

    /// The same prior and map about another log density or log-likelihood.
    pub(super) fn with_log_density(&self, model: &'a dyn Model) -> Self {
        Self { model, returns: Returns::LogDensity, ..*self }
    }

    /// The prior, unless the map cancels it.
    pub(super) fn uncancelled_prior(&self) -> Option<&'a dyn Map> {
        // Vtables are compared too, since a map may begin with a field that is the prior.
        self.prior.filter(|&prior| !self.map.is_some_and(|map| std::ptr::eq(map, prior)))
    }
}

/// A target given by one function, its unnormalised log density. It is a [`Problem`].
#[derive(Clone, Copy)]
pub struct SamplingProblem<'a>(Problem<'a>);

impl<'a> SamplingProblem<'a> {
    /// The target exp(`log_density`) in `dim` variables.
    pub fn new(log_density: &'a dyn Model, dim: usize) -> Result<Self> {
        Self::returning(Returns::LogDensity, log_density, dim)
    }

    /// The target exp(−`potential`) in `dim` variables.
    pub fn from_potential(potential: &'a dyn Model, dim: usize) -> Result<Self> {
        Self::returning(Returns::Potential, potential, dim)
    }

    fn returning(returns: Returns, model: &'a dyn Model, dim: usize) -> Result<Self> {
        check::at_least_one("dim", dim)?;
        if dim > MAX_DIM {
            return Err(Error::invalid("dim", format!("must be at most {MAX_DIM}, not {dim}")));
        }
        Ok(Self(Problem::new(model, returns, dim, None)))
    }
}

/// A posterior given by a log-likelihood and a prior. It is a [`Problem`].
#[derive(Clone, Copy)]
pub struct InferenceProblem<'a>(Problem<'a>);

impl<'a> InferenceProblem<'a> {
    /// The target exp(`log_likelihood`) × `prior`. The likelihood is never evaluated where the
    /// prior has zero density.
    pub fn new(log_likelihood: &'a dyn Model, prior: &'a dyn Map) -> Self {
        Self(Problem::new(log_likelihood, Returns::LogDensity, prior.dim(), Some(prior)))
    }
}

impl<'a> std::ops::Deref for SamplingProblem<'a> {
    type Target = Problem<'a>;

    fn deref(&self) -> &Problem<'a> {
        &self.0
    }
}

impl<'a> std::ops::Deref for InferenceProblem<'a> {
    type Target = Problem<'a>;

    fn deref(&self) -> &Problem<'a> {
        &self.0
    }
}
