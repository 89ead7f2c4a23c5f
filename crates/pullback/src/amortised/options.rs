//! The settings of a joint map.

use std::fmt;

use crate::dirt::check_share;
use crate::model::OnError;
use crate::run::{Error, Result};

/// Fewer runs of the model could not both fit a map and judge it.
const LEAST_EVALUATIONS: u64 = 200;

type Adjoint<'a> = dyn Fn(&[f64], &[f64]) -> Result<Vec<f64>> + Sync + 'a;

/// How to get the forward model's Jacobian J. Only the reduction of many parameters needs it.
#[derive(Clone, Copy, Default)]
pub enum Derivative<'a> {
    /// By differences, at d + 1 runs of the model each.
    #[default]
    Differences,
    /// x ↦ J, with one row for each datum, row after row.
    Jacobian(&'a (dyn Fn(&[f64]) -> Result<Vec<f64>> + Sync)),
    /// (x, s) ↦ Jᵀs, as an adjoint solver gives it.
    Adjoint(&'a Adjoint<'a>),
}

impl fmt::Debug for Derivative<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Differences => "Differences",
            Self::Jacobian(_) => "Jacobian",
            Self::Adjoint(_) => "Adjoint",
        })
    }
}

/// The settings of [`JointMap::build`](super::JointMap::build).
#[derive(Debug, Clone)]
pub struct JointOptions<'a> {
    /// The forward model's derivative.
    pub derivative: Derivative<'a>,
    /// The Hellinger distance from the joint density to aim for; 0.15 by default.
    pub tolerance: f64,
    /// The most calls of the model and of its derivative; 100,000 by default.
    pub max_evaluations: u64,
    /// What to do when the model returns an error.
    pub on_error: OnError,
    /// The seed; without one, a fresh seed is drawn and recorded in the report.
    pub seed: Option<u64>,
}

impl Default for JointOptions<'_> {
    fn default() -> Self {
        Self {
            derivative: Derivative::Differences,
            tolerance: 0.15,
            max_evaluations: 100_000,
            on_error: OnError::Raise,
            seed: None,
        }
    }
}

impl JointOptions<'_> {
    pub(super) fn check(&self) -> Result<()> {
        if self.max_evaluations < LEAST_EVALUATIONS {
            let reason = format!("must be at least {LEAST_EVALUATIONS}");
            return Err(Error::invalid("max_evaluations", reason));
        }
        check_share("tolerance", self.tolerance)
    }
}
