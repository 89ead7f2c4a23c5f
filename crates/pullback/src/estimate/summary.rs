//! A table with a row for each parameter.

use std::fmt;

use super::estimator::{Weights, chain_error};
use super::{Diagnostics, Draws};

const LEVELS: [f64; 3] = [0.05, 0.5, 0.95];
const HEADINGS: [&str; 9] = ["", "mean", "sd", "se", "5%", "50%", "95%", "ess", "rhat"];

/// The estimates for one parameter.
#[derive(Debug, Clone, PartialEq)]
pub struct SummaryRow {
    /// The parameter's name.
    pub name: String,
    /// The mean.
    pub mean: f64,
    /// The standard deviation.
    pub sd: f64,
    /// The Monte Carlo standard error of the mean.
    pub standard_error: f64,
    /// The 5%, 50% and 95% quantiles.
    pub quantiles: [f64; 3],
    /// The smaller of the bulk and tail effective sample sizes, or that of the weights.
    pub ess: f64,
    /// R-hat; weighted draws have none.
    pub rhat: Option<f64>,
}

/// Estimates and diagnostics. Its `Display` is a table with a row for each parameter.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    /// A row for each parameter.
    pub rows: Vec<SummaryRow>,
    /// Lines printed under the table.
    pub notes: Vec<String>,
}

impl Summary {
    /// The summary of chains, given their diagnostics.
    pub fn of_chains(draws: &Draws, diagnostics: &[Diagnostics]) -> Self {
        let mut rows = rows(draws, Weights(None));
        for (row, column) in rows.iter_mut().zip(diagnostics) {
            row.standard_error = chain_error(row.sd * row.sd, column.ess_mean);
            (row.ess, row.rhat) = (column.ess(), Some(column.rhat));
        }
        let cap = diagnostics.iter().find(|column| column.is_capped()).map(|column| {
            format!(
                "note: the draws are antithetic, and effective sample sizes were capped at {:.0}",
                column.ess_cap
            )
        });
        Self { rows, notes: cap.into_iter().collect() }
    }

    /// The summary of independent draws, given weights that sum to 1 and their effective size.
    pub(crate) fn of_weighted(draws: &Draws, weights: &[f64], ess: f64) -> Self {
        let rows = rows(draws, Weights(Some(weights)));
        Self {
            rows: rows.into_iter().map(|row| SummaryRow { ess, ..row }).collect(),
            notes: vec![],
        }
    }

    /// Adds warnings to the notes.
    pub(crate) fn with_warnings(mut self, warnings: Vec<String>) -> Self {
        self.notes.extend(warnings.into_iter().map(|warning| format!("warning: {warning}")));
        self
    }
}

/// The rows as they would be for independent draws.
fn rows(draws: &Draws, weights: Weights) -> Vec<SummaryRow> {
    let mut rows = draws.map_columns(|column| SummaryRow {
        name: String::new(),
        mean: weights.mean(&column),
        sd: weights.variance(&column).sqrt(),
        standard_error: weights.independent_error(&column),
        ess: column.len() as f64,
        rhat: None,
        quantiles: weights.quantiles(column, &LEVELS).try_into().expect("one for each level"),
    });
    rows.iter_mut().zip(draws.names()).for_each(|(row, name)| row.name.clone_from(name));
    rows
}

impl SummaryRow {
    fn cells(&self) -> Vec<String> {
        // Locations get four digits, or as many as it takes to show the standard error's first.
        let resolution = self.standard_error.min(self.sd / 10.0);
        let location = |value: f64| {
            let needed = exponent(value) - exponent(resolution) + 1;
            significant(value, if resolution > 0.0 { needed.clamp(4, 17) } else { 4 })
        };
        let mut cells = vec![self.name.clone(), location(self.mean)];
        cells.extend([significant(self.sd, 4), significant(self.standard_error, 2)]);
        cells.extend(self.quantiles.map(location));
        cells.push(format!("{:.0}", self.ess));
        cells.extend(self.rhat.map(|rhat| format!("{rhat:.3}")));
        cells
    }
}

fn exponent(value: f64) -> i32 {
    if value.is_normal() { value.abs().log10().floor() as i32 } else { 0 }
}

fn significant(value: f64, digits: i32) -> String {
    let exponent = exponent(value);
    if (-4..digits.max(6)).contains(&exponent) {
        format!("{value:.*}", (digits - 1 - exponent).max(0) as usize)
    } else {
        format!("{value:.*e}", digits as usize - 1)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table: Vec<Vec<String>> = self.rows.iter().map(SummaryRow::cells).collect();
        let columns = table.iter().map(Vec::len).min().unwrap_or(HEADINGS.len());
        table.insert(0, HEADINGS.map(String::from).to_vec());
        let widths: Vec<usize> = (0..columns)
            .map(|at| table.iter().fold(0, |width, row| row[at].chars().count().max(width)))
            .collect();
        for (index, row) in table.iter().enumerate() {
            write!(f, "{}{:<2$}", if index == 0 { "" } else { "\n" }, row[0], widths[0])?;
            for (cell, width) in row.iter().zip(&widths).skip(1) {
                write!(f, "  {cell:>width$}")?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
