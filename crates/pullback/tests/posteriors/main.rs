//! Whole runs with default settings, against exact answers.

mod aids;
mod hard;
mod limits;
mod published;

use std::sync::Arc;

use pullback::distribution::{Law, Prior};
use pullback::estimate::Draws;
use pullback::{
    Dirt, DirtOptions, MCMCResult, PcnOptions, SampleEstimator, SampleOptions, SampleResult,
    Silent, run_irt_pcn, sample,
};

/// A standard normal deviate exceeds this in size with probability 7e-6.
const Z_LIMIT: f64 = 4.5;

trait Likelihood: Fn(&[f64]) -> f64 + Send + Sync {}
impl<F: Fn(&[f64]) -> f64 + Send + Sync> Likelihood for F {}

fn standard(dim: usize) -> Arc<Prior> {
    Arc::new(Prior::new(vec![Law::normal(0.0, 1.0).unwrap(); dim]).unwrap())
}

fn sampled(log_likelihood: impl Likelihood, prior: &Arc<Prior>, ess: usize) -> SampleResult {
    let options = SampleOptions { ess, seed: Some(1), ..Default::default() };
    sample(&log_likelihood, prior.clone(), &options, &Silent).unwrap()
}

/// A DIRT, and a chain through it.
fn transported(
    log_likelihood: impl Likelihood,
    prior: &Arc<Prior>,
    options: DirtOptions,
) -> (Dirt, MCMCResult) {
    let potential = |x: &[f64]| -prior.log_density(x) - log_likelihood(x);
    let options = DirtOptions { seed: Some(1), ..options };
    let dirt = Dirt::build(&potential, prior.clone(), &options, &Silent).unwrap();
    let options = PcnOptions { seed: Some(1), ..Default::default() };
    let chain = run_irt_pcn(&potential, &dirt, 20_000, &options, &Silent).unwrap();
    (dirt, chain)
}

/// The right answers for the leading coordinates, and their own error in deviations.
#[derive(Clone, Copy)]
struct Answer<'a> {
    mean: &'a [f64],
    sd: &'a [f64],
    log_evidence: Option<f64>,
    error: f64,
}

impl<'a> Answer<'a> {
    fn exact(mean: &'a [f64], sd: &'a [f64], log_evidence: f64) -> Self {
        Self { mean, sd, log_evidence: Some(log_evidence), error: 0.0 }
    }

    /// The run has converged, and its estimates are right.
    #[track_caller]
    fn check(self, result: &MCMCResult) {
        assert!(result.converged(), "{:?}", result.warnings());
        self.check_estimates(result);
    }

    /// Means, variances and the evidence lie within their Monte Carlo errors.
    #[track_caller]
    fn check_estimates(self, result: &MCMCResult) {
        for (j, (mean, sd)) in self.mean.iter().zip(self.sd).enumerate() {
            let scores = result.draws().column(j).into_iter().map(|x| (x - mean) / sd);
            let moments = scores.flat_map(|z| [z, 0.5 * (z * z - 1.0)]).collect();
            let moments = Draws::new(moments, result.draws().chains(), 2).unwrap();
            for (gap, error) in moments.mean().into_iter().zip(moments.standard_error()) {
                assert!(gap.abs() < Z_LIMIT * error.hypot(self.error), "x[{j}]: {gap} ± {error}");
            }
        }
        if let Some(exact) = self.log_evidence {
            let (found, error) =
                (result.log_evidence().unwrap(), result.log_evidence_error().unwrap());
            let allowed = Z_LIMIT * error.hypot(0.3 * self.error) + 1e-9 * (1.0 + exact.abs());
            assert!((found - exact).abs() < allowed, "log evidence {found} ± {error}, not {exact}");
        }
    }
}
