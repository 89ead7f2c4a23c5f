//! Progress reports and cancellation.

use std::fmt;
use std::time::{Duration, Instant};

use super::Result;

/// Where a long computation stands. Its `Display` is a line fit to show a user.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// The search for modes has ended.
    Modes {
        /// Modes that hold a noticeable share of the mass.
        found: usize,
        /// Model evaluations so far.
        evaluations: u64,
    },
    /// The directions that the data inform have been found.
    Subspace {
        /// Their number.
        dim: usize,
        /// Model evaluations so far.
        evaluations: u64,
    },
    /// A round of draw, evaluate and refit has ended.
    Round {
        /// Its position, counted from 1.
        number: usize,
        /// The components of the mixture that is being fitted.
        components: usize,
        /// The estimated Hellinger distance to the target, before this round's refit.
        hellinger: f64,
        /// Model evaluations so far.
        evaluations: u64,
    },
    /// A layer has been added to a map.
    Layer {
        /// Its position, counted from 1.
        number: usize,
        /// The inverse temperature that it aims at.
        beta: f64,
        /// What it is, in a few words.
        kind: String,
        /// The estimated Hellinger distance from the map to the target at `beta`.
        hellinger: f64,
        /// Model evaluations so far.
        evaluations: u64,
    },
    /// The search for a rare event has reached a higher response.
    Level {
        /// That response.
        level: f64,
        /// A rough estimate of the log of the probability of exceeding it.
        log_probability: f64,
        /// Model evaluations so far.
        evaluations: u64,
    },
    /// A multilevel estimate has been worked out from the draws so far.
    Estimate {
        /// The draws of each term.
        draws: Vec<usize>,
        /// The largest standard error.
        standard_error: f64,
    },
    /// A sweep of cross approximation of a function has ended.
    Sweep {
        /// Its position, counted from 1.
        number: usize,
        /// The highest rank that it reached.
        rank: usize,
        /// The estimated relative error.
        error: f64,
        /// Evaluations of the function so far.
        evaluations: u64,
    },
    /// A sampler has passed another tenth of its work.
    Sampling {
        /// Steps or draws finished.
        done: usize,
        /// Steps or draws asked for.
        total: usize,
        /// The share of proposals accepted so far, if the sampler makes any.
        acceptance_rate: Option<f64>,
    },
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Modes { found, evaluations } => {
                write!(f, "mode search: {found} found, {evaluations} evaluations")
            }
            Self::Subspace { dim, evaluations } => {
                write!(f, "subspace: dimension {dim}, {evaluations} evaluations")
            }
            Self::Round { number, components, hellinger, evaluations } => {
                let plural = if *components == 1 { "" } else { "s" };
                write!(
                    f,
                    "round {number}: {components} component{plural}, Hellinger {hellinger:.3}, {evaluations} evaluations"
                )
            }
            Self::Layer { number, beta, kind, hellinger, evaluations } => {
                write!(
                    f,
                    "layer {number}: beta {beta:.2e}, {kind}, Hellinger {hellinger:.3}, {evaluations} evaluations"
                )
            }
            Self::Level { level, log_probability, evaluations } => {
                let probability = log_probability.exp();
                write!(
                    f,
                    "level {level:.4e}: probability about {probability:.0e}, {evaluations} evaluations"
                )
            }
            Self::Estimate { draws, standard_error } => {
                write!(f, "draws {draws:?}: standard error {standard_error:.2e}")
            }
            Self::Sweep { number, rank, error, evaluations } => {
                write!(
                    f,
                    "sweep {number}: rank {rank}, error {error:.1e}, {evaluations} evaluations"
                )
            }
            Self::Sampling { done, total, acceptance_rate } => {
                write!(f, "sampling: {done} of {total}")?;
                acceptance_rate.map_or(Ok(()), |rate| write!(f, ", acceptance {rate:.3}"))
            }
        }
    }
}

/// Watches a long computation. It is only ever called from the thread that started the work.
///
/// Any `Fn(&Progress)` is a monitor that never cancels.
pub trait Monitor {
    /// Receives a report, a few dozen times a run at most.
    fn report(&self, _progress: &Progress) {}

    /// Called between short pieces of work, so it must be cheap. An error stops the run.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl<F: Fn(&Progress)> Monitor for F {
    fn report(&self, progress: &Progress) {
        self(progress);
    }
}

/// The monitor that does nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Silent;

impl Monitor for Silent {}

/// Says when to look up from work: after every slow piece, but seldom while pieces take nanoseconds.
pub(crate) struct Pacer {
    stride: u32,
    countdown: u32,
    last_check: Instant,
}

impl Pacer {
    const MAX_STRIDE: u32 = 32;
    const QUICK: Duration = Duration::from_micros(100);

    pub fn new() -> Self {
        Self { stride: 1, countdown: 1, last_check: Instant::now() }
    }

    /// Counts a piece of work, and returns whether a check is due.
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.countdown -= 1;
        if self.countdown > 0 {
            return false;
        }
        let now = Instant::now();
        let quick = now - self.last_check < Self::QUICK;
        self.stride = if quick { Self::MAX_STRIDE.min(2 * self.stride) } else { 1 };
        (self.countdown, self.last_check) = (self.stride, now);
        true
    }
}
