//! How long chains run, and who is told about it.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{OnError, States};
use crate::run::{Error, Result};
use crate::store::OutOfTime;

/// How long to run, and how. The run ends at the first limit that it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChainOptions {
    /// The draws kept from each chain, after burn-in and thinning. The start is not one of them.
    pub num_samples: usize,
    /// The steps dropped at the beginning, during which step sizes are tuned.
    ///
    /// `None` means 1000 if the kernel has something to tune or no start is given, and else 0.
    pub burn_in: Option<usize>,
    /// The steps taken for each draw that is kept.
    pub thin: usize,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
    /// What to do when the model returns an error.
    pub on_error: OnError,
    /// Stop once every coordinate has this effective sample size, and an R-hat within its limit.
    pub ess: Option<usize>,
    /// Begin no step for which there is not one evaluation left for each chain. A step that has
    /// begun is finished, so kernels that evaluate more than once can pass this by part of a step.
    pub max_evaluations: Option<u64>,
    /// Begin no step after this long.
    pub max_time: Option<Duration>,
}

impl ChainOptions {
    /// `num_samples` draws for each chain, with no thinning and defaults for the rest.
    pub fn new(num_samples: usize) -> Self {
        Self {
            num_samples,
            burn_in: None,
            thin: 1,
            seed: None,
            on_error: OnError::Raise,
            ess: None,
            max_evaluations: None,
            max_time: None,
        }
    }

    pub(super) fn check(&self, length_name: &str) -> Result<()> {
        let zeros = [
            (length_name, self.num_samples == 0),
            ("thin", self.thin == 0),
            ("ess", self.ess == Some(0)),
            ("max_evaluations", self.max_evaluations == Some(0)),
        ];
        match zeros.iter().find(|(_, is_zero)| *is_zero) {
            Some((name, _)) => Err(Error::invalid(*name, "must be at least 1")),
            None => Ok(()),
        }
    }

    pub(super) fn may_stop_early(&self) -> bool {
        self.ess.is_some() || self.max_evaluations.is_some() || self.max_time.is_some()
    }

    /// The steps to take, if `draws` are kept after the first `dropped`.
    pub(super) fn count_steps(&self, name: &str, dropped: usize, draws: usize) -> Result<usize> {
        draws.checked_mul(self.thin).and_then(|steps| steps.checked_add(dropped)).ok_or_else(|| {
            let (_, largest) = (draws, name).max((self.thin, "thin")).max((dropped, "burn_in"));
            Error::invalid(largest, "is too large: the steps cannot be counted")
        })
    }
}

/// What ended a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoppedBy {
    /// It kept `num_samples` draws.
    NumSamples,
    /// It reached the effective sample size that was asked for.
    Ess,
    /// It ran out of evaluations.
    MaxEvaluations,
    /// It ran out of time.
    MaxTime,
    /// The callback asked it to stop.
    Callback,
    /// It failed or was interrupted.
    Error,
    /// Nothing: it was read from a store while it still ran, or after it was killed.
    Unfinished,
}

impl StoppedBy {
    /// What to call a stop by this error.
    pub(crate) fn of(error: &Error) -> Self {
        if OutOfTime::caused(error) { Self::MaxTime } else { Self::Error }
    }

    /// The Python name of the option that ended the run, "error" or "unfinished".
    pub fn name(self) -> &'static str {
        match self {
            Self::NumSamples => "num_samples",
            Self::Ess => "ess",
            Self::MaxEvaluations => "max_evaluations",
            Self::MaxTime => "max_seconds",
            Self::Callback => "callback",
            Self::Error => "error",
            Self::Unfinished => "unfinished",
        }
    }
}

/// A run as a callback sees it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Snapshot<'a> {
    /// The steps taken by each chain, burn-in included.
    pub step: usize,
    /// The draws kept from each chain.
    pub draws: usize,
    /// The points given to the model.
    pub evaluations: u64,
    /// Where the chains are.
    pub chains: &'a States,
}

/// Watches a run, and may end it.
pub type Callback<'a> = dyn Fn(&Snapshot) -> Result<ControlFlow<()>> + 'a;
