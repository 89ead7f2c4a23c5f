//! Posteriors with known answers, for pullback's tests, examples and benchmarks.

mod darcy;
mod data;
mod likelihood;
mod truth;

use std::sync::Arc;

use pullback::Result;
use pullback::distribution::{Law, Prior};

pub use darcy::Darcy;
pub use data::{HARE_PELTS, LYNX_PELTS};
use truth::Truth;

/// A posterior and its right answers.
#[derive(Debug, Clone)]
pub struct Problem {
    /// The name of the function that makes it.
    pub name: &'static str,
    /// The prior.
    pub prior: Arc<Prior>,
    /// The log-likelihood of one point. Gaussian noise comes without its normalising constant.
    pub log_likelihood: fn(&[f64]) -> f64,
    /// The posterior means.
    pub mean: &'static [f64],
    /// The posterior standard deviations.
    pub sd: &'static [f64],
    /// The log of the prior mean of exp(`log_likelihood`), where it is known.
    pub log_evidence: Option<f64>,
}

impl Problem {
    fn new(
        name: &'static str,
        prior: Result<Prior>,
        model: fn(&[f64]) -> f64,
        truth: Truth,
    ) -> Self {
        let prior = Arc::new(prior.expect("the prior is valid"));
        let Truth { mean, sd, log_evidence } = truth;
        Self { name, prior, log_likelihood: model, mean, sd, log_evidence }
    }

    /// The number of parameters.
    pub fn dim(&self) -> usize {
        self.mean.len()
    }

    /// −log prior − log-likelihood, so that exp(−potential) integrates to the evidence.
    pub fn potential(&self, x: &[f64]) -> f64 {
        match self.prior.log_density(x) {
            f64::NEG_INFINITY => f64::INFINITY,
            log_prior => -log_prior - (self.log_likelihood)(x),
        }
    }
}

/// Every problem, by rising dimension.
pub fn all() -> Vec<Problem> {
    vec![banana(), sir(), mixture(), predator_prey(), lynx_hare(), lorenz96(), darcy()]
}

/// Two thin curved ridges (d = 2): the logarithm of the Rosenbrock function, observed twice.
pub fn banana() -> Problem {
    Problem::new("banana", repeated(Law::normal(0.0, 1.0), 2), likelihood::banana, truth::BANANA)
}

/// A curved, bimodal ridge in a thousandth of the prior box (d = 2): the infection and recovery
/// rates of an epidemic, from four counts of the infected.
pub fn sir() -> Problem {
    Problem::new("sir", repeated(Law::uniform(0.0, 2.0), 2), likelihood::sir, truth::SIR)
}

/// Three separated, correlated Gaussian modes with weights 0.6, 0.3 and 0.1 (d = 6).
pub fn mixture() -> Problem {
    let prior = repeated(Law::uniform(-5.0, 5.0), 6);
    Problem::new("mixture", prior, likelihood::mixture, truth::MIXTURE)
}

/// Concentrated, strongly correlated, skewed and near a bound (d = 8): the start and the rates of a
/// predator-prey system with logistic growth and saturating predation.
pub fn predator_prey() -> Problem {
    let lower = [30.0, 3.0, 0.36, 60.0, 15.0, 0.72, 0.3, 0.18];
    let upper = [80.0, 8.0, 0.96, 160.0, 40.0, 1.92, 0.8, 0.48];
    let laws: Result<Vec<Law>> = (0..8).map(|i| Law::uniform(lower[i], upper[i])).collect();
    let prior = laws.and_then(Prior::new);
    Problem::new("predator_prey", prior, likelihood::predator_prey, truth::PREDATOR_PREY)
}

/// Real data, with poor local modes (d = 8): the Lotka-Volterra equations u' = (α − βv)u and
/// v' = (δu − γ)v, fitted with log-normal errors to the Hudson's Bay Company's counts of hare and
/// lynx pelts. The model and priors are those of Bob Carpenter's Stan case study, and the answers
/// are posteriordb's.
pub fn lynx_hare() -> Problem {
    let prior = || {
        let rate = Law::truncated_normal(1.0, 0.5, 0.0, f64::INFINITY)?;
        let coupling = Law::truncated_normal(0.05, 0.05, 0.0, f64::INFINITY)?;
        let start = Law::log_normal(10_f64.ln(), 1.0)?;
        let noise = Law::log_normal(-1.0, 1.0)?;
        Prior::named([
            ("alpha", rate.clone()),
            ("beta", coupling.clone()),
            ("gamma", rate),
            ("delta", coupling),
            ("u0", start.clone()),
            ("v0", start),
            ("sigma_hare", noise.clone()),
            ("sigma_lynx", noise),
        ])
    };
    Problem::new("lynx_hare", prior(), likelihood::lynx_hare, truth::LYNX_HARE)
}

/// Nonlinear local coupling (d = 40): the start of the Lorenz-96 system, from half of its
/// coordinates at t = 0.1.
pub fn lorenz96() -> Problem {
    let prior = repeated(Law::normal(1.0, 1.0), 40);
    Problem::new("lorenz96", prior, likelihood::lorenz96, truth::LORENZ96)
}

/// A random field with few informed directions (d = 64): log k(s) = Σⱼ xⱼ √2 cos(jπs)/j in
/// −(k u')' = 1 with u(0) = u(1) = 0, from u at seven places. [`Darcy`] has any resolution.
pub fn darcy() -> Problem {
    Problem::new("darcy", repeated(Law::normal(0.0, 1.0), 64), likelihood::darcy, truth::DARCY)
}

fn repeated(law: Result<Law>, dim: usize) -> Result<Prior> {
    Prior::new(vec![law?; dim])
}
