//! Plain and quasi Monte Carlo: the distribution of a function of a map's draws.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Points;
use super::points::Source;
use crate::estimate::{
    Dependence, Draws, SampleEstimator, Samples, Summary, Tabulation, average_doubts,
};
use crate::map::{Direction, Map, apply};
use crate::mcmc::Stopped;
use crate::model::Quantity;
use crate::run::{Monitor, Result, check_room, numbers_in, seed_or_fresh, zeros};

/// The settings of [`run_monte_carlo`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MonteCarloOptions {
    /// Random points, the default, or Sobol points.
    pub points: Points,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
}

/// Evaluates `qoi` at `n` draws from `map`, such as a prior. The result's estimates are of its values.
///
/// ```
/// use pullback::distribution::Gaussian;
/// use pullback::{MonteCarloOptions, Points, SampleEstimator, Silent, run_monte_carlo};
///
/// let qoi = |x: &[f64]| vec![(x[0] + x[1]).cos()];
/// let options = MonteCarloOptions { points: Points::Sobol { replicates: None }, seed: Some(1) };
/// let result = run_monte_carlo(&qoi, &Gaussian::standard(2)?, 1 << 14, &options, &Silent)?;
/// assert!((result.mean()[0] - f64::exp(-1.0)).abs() < 5.0 * result.standard_error()[0]);
/// # Ok::<(), pullback::Error>(())
/// ```
pub fn run_monte_carlo(
    qoi: &dyn Quantity,
    map: &dyn Map,
    n: usize,
    options: &MonteCarloOptions,
    monitor: &dyn Monitor,
) -> Result<MonteCarloResult, Stopped<MonteCarloResult>> {
    let (dim, seed) = (map.dim(), seed_or_fresh(options.seed));
    let mut source = Source::new(options.points, n, dim, seed)?;
    // The quantity has at least one entry, and its tail is judged on a copy.
    check_room("n", numbers_in(&[source.len, dim + 2]) + source.batch_room())?;
    let (mut xs, mut table) =
        (zeros("n", &[source.len, dim])?, Tabulation::new(qoi, dim, source.len));
    table.unwritten = xs.len() as f64;
    let outcome = source.for_each_batch(monitor, |first, batch| {
        let xs = &mut xs[first * dim..][..batch.len()];
        apply(map, Direction::Forward, Some(batch), Some(xs), None, monitor)?;
        table.extend(xs)
    });

    let result = (table.done > 0).then(|| {
        xs.truncate(table.done * dim);
        let (chains, dependence) = source.layout(table.done);
        let draws = table.finish(chains);
        let xs = Draws::from_run(xs, chains, dim, map.names());
        let warnings = [map.warnings(), &average_doubts(&draws, &xs)].concat();
        let qois = Samples { draws, weights: None, dependence };
        MonteCarloResult { qois, xs, seed, warnings }
    });
    match outcome {
        Ok(()) => Ok(result.expect("there is at least one point")),
        Err(error) => Err(Stopped { error, partial: result.map(Box::new) }),
    }
}

/// A quantity of interest at draws from a map. Its estimates come from [`SampleEstimator`].
#[derive(Clone, Serialize, Deserialize)]
pub struct MonteCarloResult {
    qois: Samples,
    xs: Draws,
    seed: u64,
    warnings: Vec<String>,
}

impl MonteCarloResult {
    /// The points at which the quantity was evaluated, in the order of its values.
    pub fn xs(&self) -> &Draws {
        &self.xs
    }

    /// The number of those points.
    pub fn evaluations(&self) -> u64 {
        self.xs.len() as u64
    }

    /// The seed that repeats the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The map's warnings, then any reason to doubt a mean or its standard error.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }
}

impl SampleEstimator for MonteCarloResult {
    fn draws(&self) -> &Draws {
        self.qois.draws()
    }

    fn dependence(&self) -> Dependence {
        self.qois.dependence()
    }

    fn summary(&self) -> Summary {
        self.qois.summary().with_warnings(self.warnings())
    }
}

impl fmt::Debug for MonteCarloResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MonteCarloResult(draws={}, ", self.xs.len())?;
        if self.dependence() == Dependence::Replicates {
            write!(f, "replicates={}, ", self.xs.chains())?;
        }
        write!(f, "dim={}, seed={})", self.xs.dim(), self.seed)
    }
}
