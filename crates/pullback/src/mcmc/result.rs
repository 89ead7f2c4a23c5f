//! What a run returns, whether or not it finished.

use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{KernelReport, StoppedBy};
use crate::estimate::{
    Diagnostics, Draws, QuantityDiagnostics, SampleEstimator, Summary, WeightSummary,
    candidate_doubt, chain_doubts, diagnose,
};
use crate::model::Tally;
use crate::run::Error;
use crate::store::Failure;

/// The draws of a run, in the user's coordinates. Estimates come from [`SampleEstimator`].
///
/// Diagnostics are computed on first use.
#[derive(Clone, Serialize, Deserialize)]
pub struct MCMCResult {
    pub(super) draws: Draws,
    pub(super) potentials: Vec<f64>,
    pub(super) qois: Option<Draws>,
    pub(super) report: KernelReport,
    pub(super) stopped_by: StoppedBy,
    /// The effective sample size that counts as converged.
    pub(super) least_ess: f64,
    pub(super) acceptance_rate: f64,
    pub(super) unmoved_chains: usize,
    pub(super) tally: Tally,
    pub(super) seed: u64,
    pub(super) weights: Option<WeightSummary>,
    pub(crate) map_warnings: Vec<String>,
    #[serde(skip)]
    pub(super) diagnostics: OnceLock<Vec<Diagnostics>>,
    #[serde(skip)]
    pub(super) qoi_diagnostics: OnceLock<QuantityDiagnostics>,
}

impl MCMCResult {
    /// All draws, one point after another and one chain after another.
    pub fn xs(&self) -> &[f64] {
        self.draws.values()
    }

    /// −log π(x) for each draw, with the prior included.
    pub fn potentials(&self) -> &[f64] {
        &self.potentials
    }

    /// The quantity of interest at each draw, if the problem has one.
    pub fn qois(&self) -> Option<&Draws> {
        self.qois.as_ref()
    }

    /// Acceptance rates, step sizes and the like, for the kernel and each of its parts.
    pub fn report(&self) -> &KernelReport {
        &self.report
    }

    /// What ended the run.
    pub fn stopped_by(&self) -> StoppedBy {
        self.stopped_by
    }

    /// The coordinates' names.
    pub fn names(&self) -> &[String] {
        self.draws.names()
    }

    /// The share of steps after burn-in that were accepted.
    pub fn acceptance_rate(&self) -> f64 {
        self.acceptance_rate
    }

    /// Every point given to the model, starts and burn-in included.
    pub fn evaluations(&self) -> u64 {
        self.tally.evaluations
    }

    /// The seed that repeats the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// All diagnostics of each coordinate.
    pub fn diagnostics(&self) -> &[Diagnostics] {
        self.diagnostics.get_or_init(|| diagnose(&self.draws))
    }

    /// The integrated autocorrelation time of each coordinate.
    pub fn iacts(&self) -> Vec<f64> {
        self.diagnostics().iter().map(|column| column.iact).collect()
    }

    /// For each coordinate, the smaller of the bulk and tail effective sample sizes.
    pub fn ess(&self) -> Vec<f64> {
        self.diagnostics().iter().map(Diagnostics::ess).collect()
    }

    /// The R-hat of each coordinate.
    pub fn rhat(&self) -> Vec<f64> {
        self.diagnostics().iter().map(|column| column.rhat).collect()
    }

    /// The logarithm of the target's integral, after tempering or independent candidates.
    pub fn log_evidence(&self) -> Option<f64> {
        self.weights.map(|weights| weights.log_evidence).or(self.report.evidence.map(|pair| pair.0))
    }

    /// The standard error of [`log_evidence`](Self::log_evidence).
    pub fn log_evidence_error(&self) -> Option<f64> {
        let of_weights = self.weights.map(|weights| weights.log_evidence_error);
        of_weights.or(self.report.evidence.map(|pair| pair.1))
    }

    /// Counts the evaluations that went before the chains, and takes an evidence found apart.
    pub(crate) fn preceded_by(mut self, mut tally: Tally, evidence: Option<(f64, f64)>) -> Self {
        tally.absorb(self.tally);
        (self.tally, self.report.evidence) = (tally, evidence);
        self
    }

    /// Adds a warning that does not bear on the draws.
    pub(crate) fn warn(&mut self, warning: &str) {
        self.report.warnings.push(warning.into());
    }

    /// Adds those of a map's warnings that it lacks.
    pub(crate) fn add_map_warnings(&mut self, warnings: &[String]) {
        for warning in warnings {
            if !self.map_warnings.contains(warning) {
                self.map_warnings.push(warning.clone());
            }
        }
    }

    /// Records what was asked of coarser models.
    pub(crate) fn count_coarse(&mut self, tallies: &[Tally]) {
        self.report.count_coarse(tallies);
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The tail shape of the candidates' weights, if they were independent draws.
    pub fn pareto_k(&self) -> Option<f64> {
        self.weights.map(|weights| weights.pareto_k)
    }

    /// Whether R-hat is below [`rhat_limit`](crate::estimate::rhat_limit) and the effective sample
    /// size at least 400 (or what was asked) in every coordinate and every varying entry of the quantity
    /// of interest, the weights (where known) have no heavy tail,
    /// and neither the map nor the kernel has raised a doubt.
    pub fn converged(&self) -> bool {
        self.doubts().is_empty()
    }

    /// The warnings that need no diagnostics: failed evaluations, and chains that never moved.
    pub fn run_warnings(&self) -> Vec<String> {
        self.run_warnings_given(!self.draws.is_empty())
    }

    /// The same, for a result whose draws may be in a store.
    pub(super) fn run_warnings_given(&self, has_draws: bool) -> Vec<String> {
        let unmoved = (self.unmoved_chains > 0 && has_draws).then(|| {
            format!(
                "{} of {} chains never moved: take smaller steps, or start elsewhere",
                self.unmoved_chains,
                self.draws.chains()
            )
        });
        self.tally
            .warning()
            .into_iter()
            .chain(unmoved)
            .chain(self.report.warnings.clone())
            .collect()
    }

    /// The [`run_warnings`](Self::run_warnings), then each reason why the run has not converged.
    pub fn warnings(&self) -> Vec<String> {
        [self.run_warnings(), self.doubts()].concat()
    }

    /// A table of estimates and diagnostics, with the warnings under it.
    pub fn summary(&self) -> Summary {
        Summary::of_chains(&self.draws, self.diagnostics()).with_warnings(self.warnings())
    }

    fn doubts(&self) -> Vec<String> {
        let mut doubts = self.doubts_before_diagnostics();
        doubts.extend(chain_doubts(self.diagnostics(), self.names(), self.least_ess));
        let of_qois = self.qoi_diagnostics.get_or_init(|| {
            let mut found = QuantityDiagnostics::default();
            // Where only the quantity is kept, it is the draws.
            self.qois
                .iter()
                .filter(|qois| qois.names() != self.names())
                .for_each(|qois| found.add(qois));
            found
        });
        doubts.extend(of_qois.doubts(self.least_ess));
        doubts
    }

    pub(super) fn doubts_before_diagnostics(&self) -> Vec<String> {
        let mut doubts = self.map_warnings.clone();
        doubts.extend_from_slice(&self.report.doubts);
        doubts.extend(self.weights.as_ref().and_then(candidate_doubt));
        doubts.extend(
            (self.stopped_by == StoppedBy::Unfinished).then(|| "the run has not finished".into()),
        );
        doubts
    }
}

impl SampleEstimator for MCMCResult {
    fn draws(&self) -> &Draws {
        &self.draws
    }

    fn ess(&self) -> Vec<f64> {
        self.ess()
    }

    fn summary(&self) -> Summary {
        self.summary()
    }
}

impl fmt::Debug for MCMCResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "MCMCResult(chains={}, draws={}, dim={}, acceptance_rate={:.3}, evaluations={}, seed={})",
            self.draws.chains(),
            self.draws.chain_len(),
            self.draws.dim(),
            self.acceptance_rate,
            self.evaluations(),
            self.seed
        )
    }
}

/// A run that failed or was interrupted. `?` turns it into its [`Error`].
#[derive(Debug)]
pub struct Stopped<T = MCMCResult> {
    /// Why it stopped.
    pub error: Error,
    /// The draws until then, of which there may be none; `None` if sampling had not begun.
    pub partial: Option<Box<T>>,
}

impl<T> Stopped<T> {
    /// The `result` of a run, which is only partial if its `outcome` is an error.
    pub(crate) fn unless_ok(
        outcome: Result<(), Error>,
        result: Result<T, Error>,
    ) -> Result<T, Self> {
        match outcome {
            Ok(()) => Ok(result?),
            Err(error) => Err(Self { error, partial: result.ok().map(Box::new) }),
        }
    }
}

impl<T> From<Error> for Stopped<T> {
    fn from(error: Error) -> Self {
        Self { error, partial: None }
    }
}

impl<T> From<Stopped<T>> for Error {
    fn from(stopped: Stopped<T>) -> Self {
        stopped.error
    }
}

impl<T> Failure<T> for Stopped<T> {
    fn error(&self) -> &Error {
        &self.error
    }

    fn partial(&self) -> Option<&T> {
        self.partial.as_deref()
    }

    fn after(error: Error, result: T) -> Self {
        Self { error, partial: Some(Box::new(result)) }
    }
}

impl<T> fmt::Display for Stopped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T: fmt::Debug> std::error::Error for Stopped<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
