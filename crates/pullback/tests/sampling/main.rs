//! Estimators, kernels, the chain driver and exact sampling through a map, against exact answers.

mod bad_input;
mod chain_diagnostics;
mod driver;
mod estimators;
mod fields;
mod invariance;
mod kernel_states;
mod monte_carlo;
mod multilevel;
mod stored;
mod through_a_map;
mod workers;

use pullback::mcmc::{ChainOptions, MHKernel, MHProposal};
use pullback::{Error, SampleEstimator};

/// A standard normal deviate exceeds this in size with probability 7e-6.
const Z_LIMIT: f64 = 4.5;

fn seeded(num_samples: usize) -> ChainOptions {
    ChainOptions { seed: Some(1), ..ChainOptions::new(num_samples) }
}

fn walk(variance: f64) -> MHKernel {
    MHKernel::new(MHProposal::new(variance).unwrap())
}

/// Checks one coordinate's mean and variance against their Monte Carlo errors.
#[track_caller]
fn assert_moments(result: &pullback::MCMCResult, coordinate: usize, mean: f64, variance: f64) {
    let column = result.draws().column(coordinate);
    let moments = column.iter().flat_map(|x| [*x, (x - mean).powi(2)]).collect();
    let moments = pullback::estimate::Draws::new(moments, result.draws().chains(), 2).unwrap();
    let (found, errors) = (moments.mean(), moments.standard_error());
    assert!(errors[0] < 0.1 * variance.sqrt(), "too few effective draws to tell: {errors:?}");
    for (at, exact) in [mean, variance].into_iter().enumerate() {
        assert!((found[at] - exact).abs() < Z_LIMIT * errors[at], "{found:?} ± {errors:?}");
    }
}

/// The name of the argument that was refused.
#[track_caller]
fn refused<T>(outcome: Result<T, impl Into<Error>>) -> String {
    match outcome.map_err(Into::into) {
        Err(Error::InvalidArgument { name, .. }) => name,
        Err(other) => panic!("not an argument error: {other}"),
        Ok(_) => panic!("it was accepted"),
    }
}
