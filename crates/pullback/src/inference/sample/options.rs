//! The settings of [`sample`](super::sample).

use std::time::Duration;

use crate::estimate::Draws;
use crate::model::OnError;
use crate::run::{Error, Result, check, check_room, numbers_in};

/// With fewer, not even the prior can be looked at.
const FEWEST_EVALUATIONS: u64 = 64;

/// The settings of [`sample`](super::sample).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SampleOptions {
    /// The effective draws wanted in every coordinate, in the bulk and the tails; 1000 by default.
    pub ess: usize,
    /// The most points to give to the model. By default a million, or 100 `ess` if that is more.
    pub max_evaluations: Option<u64>,
    /// Begin no batch of evaluations after this long.
    pub max_time: Option<Duration>,
    /// What to do when the model returns an error.
    pub on_error: OnError,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
}

impl Default for SampleOptions {
    fn default() -> Self {
        Self {
            ess: 1000,
            max_evaluations: None,
            max_time: None,
            on_error: OnError::Raise,
            seed: None,
        }
    }
}

impl SampleOptions {
    pub(super) fn budget(&self) -> u64 {
        self.max_evaluations.unwrap_or((self.ess as u64).saturating_mul(100).max(1_000_000))
    }

    pub(super) fn check(&self, dim: usize) -> Result<()> {
        crate::dirt::check_dim(dim)?;
        check::at_least_one("ess", self.ess)?;
        if self.budget() < FEWEST_EVALUATIONS {
            let reason = format!("must be at least {FEWEST_EVALUATIONS}, not {}", self.budget());
            return Err(Error::invalid("max_evaluations", reason));
        }
        // Candidates are kept in two coordinate systems, and each makes about three draws.
        let candidates = self.ess.min(self.budget().try_into().unwrap_or(usize::MAX));
        let diagnostics = Draws::diagnostics_room(4, candidates, dim);
        check_room("ess", numbers_in(&[candidates, 8, dim + 1]) + diagnostics)
    }
}
