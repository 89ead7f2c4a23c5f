//! The settings of a build.

use serde::{Deserialize, Serialize};

use super::Reduction;
use crate::model::OnError;
use crate::run::{Error, Result, check, check_room, numbers_in};
use crate::tensor::Basis;

/// With this few variables, trains are cheap and can follow nearly anything.
pub const FEW_VARIABLES: usize = 3;
const MAX_DIM: usize = 4096;
const MAX_RANK: usize = 256;
const MAX_LAYERS: usize = 1000;
const MAX_SWEEPS: usize = 100;
/// A build holds about this many points of the full space at once, copies included.
const POINTS_HELD: usize = 16_000;

/// What the layer that leads from bridge density πₖ to πₖ₊₁ approximates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ratio {
    /// πₖ₊₁ over the map's own density. It repairs earlier errors, but is rougher.
    Exact,
    /// πₖ₊₁/πₖ. It is smoother, but earlier errors stay.
    Approximate,
}

/// The settings of [`Dirt::build`](super::Dirt::build). The defaults adapt to the target.
#[derive(Debug, Clone)]
pub struct DirtOptions {
    /// The basis of every train.
    pub basis: Option<Basis>,
    /// A basis for each variable, in place of `basis`. It rules out `rotate` and `subspace`.
    pub bases: Option<Vec<Basis>>,
    /// Whether the cross uses the extended (Tucker) format: it finds the few functions of each
    /// variable that a core needs, and evaluates the model at only as many nodes.
    pub extended: bool,
    /// The relative L² error to which each train is rounded, for lower ranks and a quicker map.
    pub rounding: Option<f64>,
    /// A fixed rank for every train, in place of adaptive ranks.
    pub rank: Option<usize>,
    /// The most that an adaptive rank may reach.
    pub max_rank: usize,
    /// Fixed inverse temperatures, rising to 1. The map then has exactly one train layer for each.
    pub betas: Option<Vec<f64>>,
    /// A fixed ratio. By default it is exact for up to three variables, and else approximate.
    pub ratio: Option<Ratio>,
    /// The Hellinger distance to aim for.
    pub tolerance: Option<f64>,
    /// The share τ of each train layer's mass that stays on the layer's reference.
    pub defensive: f64,
    /// The most cross sweeps for one layer: by default 4, or 1 with more than 16 variables.
    pub max_sweeps: Option<usize>,
    /// The most layers of an adaptive build.
    pub max_layers: usize,
    /// The most model evaluations.
    pub max_evaluations: Option<u64>,
    /// Whether to look for modes first, so that none is lost. By default, unless `betas` is given.
    pub mode_search: Option<bool>,
    /// Whether an adaptive build starts from the modes' Laplace fits and refines them by regression,
    /// which takes far fewer evaluations than tempering.
    pub regression: bool,
    /// Whether the variables may be taken in any order. That often makes a far better map for far
    /// fewer evaluations, but one without marginals.
    pub rotate: bool,
    /// The few directions to act on, so that the cost does not grow with the number of variables.
    /// Such a map has no marginals.
    pub subspace: Option<Reduction>,
    /// What to do when the model returns an error.
    pub on_error: OnError,
    /// The seed; without one, a fresh seed is drawn and recorded in the report.
    pub seed: Option<u64>,
}

impl Default for DirtOptions {
    fn default() -> Self {
        Self {
            basis: None,
            bases: None,
            extended: false,
            rounding: None,
            rank: None,
            max_rank: 32,
            betas: None,
            ratio: None,
            tolerance: None,
            defensive: 1e-4,
            max_sweeps: None,
            max_layers: 50,
            max_evaluations: None,
            mode_search: None,
            regression: true,
            rotate: false,
            subspace: None,
            on_error: OnError::Raise,
            seed: None,
        }
    }
}

impl DirtOptions {
    /// The Hellinger distance to aim for. Errors add up over the variables.
    pub(super) fn tolerance_in(&self, dim: usize) -> f64 {
        self.tolerance.unwrap_or((0.015 * (dim as f64).sqrt()).min(0.3))
    }

    /// Each variable's basis, the most sweeps and the ratio. The more variables, the dearer a
    /// sweep, and the less able a train is to follow the roughness that earlier ones left.
    pub(super) fn trains_in(&self, dim: usize) -> Result<(Vec<Basis>, usize, Ratio)> {
        let (elements, sweeps, ratio) = match dim {
            ..=FEW_VARIABLES => (48, 4, Ratio::Exact),
            _ if dim <= 16 => (24, 4, Ratio::Approximate),
            _ => (16, 1, Ratio::Approximate),
        };
        let basis = self.basis.unwrap_or(Basis::lagrange_p(1, elements)?);
        let bases = Basis::for_each_variable(self.bases.as_deref().unwrap_or(&[basis]), dim)?;
        Ok((bases, self.max_sweeps.unwrap_or(sweeps), self.ratio.unwrap_or(ratio)))
    }

    pub(super) fn check(&self, dim: usize) -> Result<()> {
        check_dim(dim)?;
        let counts = [
            ("rank", self.rank.unwrap_or(1), MAX_RANK),
            ("max_rank", self.max_rank, MAX_RANK),
            ("max_sweeps", self.max_sweeps.unwrap_or(1), MAX_SWEEPS),
            ("max_layers", self.max_layers, MAX_LAYERS),
        ];
        for (name, count, most) in counts {
            check::within(name, count, 1..=most)?;
        }
        check_share("tolerance", self.tolerance.unwrap_or(0.5))?;
        check_share("defensive", self.defensive)?;
        check_share("rounding", self.rounding.unwrap_or(0.5))?;
        if let Some(bases) = &self.bases {
            Basis::for_each_variable(bases, dim)?;
            if self.basis.is_some() {
                return Err(Error::invalid("bases", "cannot be given together with basis"));
            }
            if (self.rotate || self.subspace.is_some()) && bases.len() > 1 {
                let reason = "must be one for all variables with rotate=True or a subspace, where trains have coordinates of their own";
                return Err(Error::invalid("basis", reason));
            }
        }
        let Some(betas) = &self.betas else { return Ok(()) };
        if betas.len() > MAX_LAYERS {
            return Err(Error::invalid(
                "betas",
                format!("must number at most {MAX_LAYERS}, not {}", betas.len()),
            ));
        }
        if !(betas.last() == Some(&1.0) && betas[0] > 0.0 && betas.is_sorted()) {
            return Err(Error::invalid(
                "betas",
                format!("must be positive, never fall, and end at 1, not {betas:?}"),
            ));
        }
        Ok(())
    }
}

pub fn check_dim(dim: usize) -> Result<()> {
    if (1..=MAX_DIM).contains(&dim) {
        return check_room("prior", numbers_in(&[POINTS_HELD, dim]));
    }
    Err(Error::invalid("prior", format!("must have from 1 to {MAX_DIM} variables, not {dim}")))
}

pub fn check_share(name: &str, share: f64) -> Result<()> {
    if (1e-12..1.0).contains(&share) {
        return Ok(());
    }
    Err(Error::invalid(name, format!("must be at least 1e-12 and below 1, not {share:?}")))
}
