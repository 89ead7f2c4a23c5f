//! What each term of an estimate found and cost.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::hierarchy::label;
use crate::estimate::{significant, write_table};

/// One term: the coarsest level itself, or the correction that a finer one adds.
///
/// The lists have a number for each entry of the quantity of interest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TermSummary {
    /// The index of its finest level.
    pub index: Vec<usize>,
    /// The draws of all its chains together.
    pub draws: usize,
    /// The steps that each chain dropped.
    pub burn_in: usize,
    /// The steps on the coarsest level that made one candidate, or 0.
    pub subchain: usize,
    /// The cost of all its evaluations, burn-in included.
    pub cost: f64,
    /// The mean of the correction.
    pub mean: Vec<f64>,
    /// The variance of one draw of it.
    pub variance: Vec<f64>,
    /// Its integrated autocorrelation time.
    pub iact: Vec<f64>,
    /// The standard error of the mean.
    pub standard_error: Vec<f64>,
    /// That of the chains on its finest level; NaN for independent draws.
    pub acceptance_rate: f64,
}

/// The terms. Its `Display` is a table with a row for each.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    /// In the order of their indices.
    pub terms: Vec<TermSummary>,
    /// The entry of the quantity of interest that is displayed: the one with the largest error.
    pub entry: usize,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = ["level", "draws", "cost", "mean", "se", "variance", "iact", "acceptance"];
        let row = |term: &TermSummary| {
            let [mean, error, variance, iact] =
                [&term.mean, &term.standard_error, &term.variance, &term.iact]
                    .map(|all| all[self.entry]);
            let numbers = [(term.cost, 3), (mean, 4), (error, 2), (variance, 3)];
            let mut cells = vec![label(&term.index), term.draws.to_string()];
            cells.extend(numbers.map(|(value, digits)| significant(value, digits)));
            cells.extend([format!("{iact:.1}"), format!("{:.3}", term.acceptance_rate)]);
            cells
        };
        let mut table = vec![headings.map(String::from).to_vec()];
        table.extend(self.terms.iter().map(row));
        if self.terms.iter().all(|term| term.acceptance_rate.is_nan()) {
            table.iter_mut().for_each(|row| row.truncate(headings.len() - 2));
        }
        write_table(f, &table)
    }
}
