//! The settings of the multilevel estimators, and when they stop.

use crate::model::OnError;
use crate::run::{Error, Result, check};

/// The settings of a multilevel or multi-index estimator.
///
/// A list for the levels has one entry for all, or one for each in the order of their indices.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MultilevelOptions {
    /// The cost of an evaluation on each level, in any unit. `None` times them, in seconds; the
    /// seed then repeats a run to a tolerance only together with the costs that its result records.
    pub costs: Option<Vec<f64>>,
    /// MCMC: the independent copies of each term's chains, which share a batch. `None` means 4.
    pub chains: Option<usize>,
    /// MCMC: the steps that each term drops. With `None` it goes on until its chains mix.
    pub burn_in: Option<Vec<usize>>,
    /// MCMC: the steps on the coarsest level that make one candidate for a finer term, or 0 for the
    /// kernel's own candidates. `None` chooses from how the chains mix in burn-in.
    pub subchain: Option<usize>,
    /// MCMC: what to do when a model returns an error.
    pub on_error: OnError,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
}

/// How many draws to take.
#[derive(Debug, Clone, PartialEq)]
pub enum Goal {
    /// As many of each term as reach a standard error at the least cost.
    Tolerance {
        /// The standard error, for all entries of the quantity of interest or for each.
        standard_error: Vec<f64>,
        /// Stop near this cost, in the unit of the levels' costs. Burn-in and a pilot always run.
        max_cost: Option<f64>,
    },
    /// So many of all terms or of each; for MCMC, from each chain.
    NumSamples(Vec<usize>),
}

impl Goal {
    /// One standard error for all entries of the quantity of interest, at any cost.
    pub fn tolerance(standard_error: f64) -> Self {
        Self::Tolerance { standard_error: vec![standard_error], max_cost: None }
    }

    pub(super) fn check(&self, levels: usize) -> Result<()> {
        match self {
            Self::Tolerance { standard_error, max_cost } => {
                max_cost.map(|cost| check::positive("max_cost", cost)).transpose()?;
                standard_error
                    .iter()
                    .try_for_each(|&error| check::positive("tolerance", error).map(drop))
            }
            Self::NumSamples(counts) if counts.contains(&0) => {
                Err(Error::invalid("num_samples", "must be at least 1"))
            }
            Self::NumSamples(counts) => for_each_level("num_samples", counts, levels).map(drop),
        }
    }
}

impl MultilevelOptions {
    pub(super) fn check(&self, levels: usize) -> Result<()> {
        if let Some(costs) = &self.costs {
            for cost in for_each_level("costs", costs, levels)? {
                check::positive("costs", cost)?;
            }
        }
        self.burn_in.iter().try_for_each(|steps| for_each_level("burn_in", steps, levels).map(drop))
    }
}

/// An entry for each level, from one for all or one for each.
pub(super) fn for_each_level<T: Clone>(name: &str, given: &[T], levels: usize) -> Result<Vec<T>> {
    if given.len() != 1 && given.len() != levels {
        let reason =
            format!("must have one entry or one for each of {levels} levels, not {}", given.len());
        return Err(Error::invalid(name, reason));
    }
    Ok(given.iter().cycle().take(levels).cloned().collect())
}
