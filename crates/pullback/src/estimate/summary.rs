//! A table with a row for each parameter.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::estimator::{chain_error, cloud};
use super::quantiles::quantiles;
use super::verdict::tail_note;
use super::{
    Dependence, Diagnostics, Draws, MIN_ESS, SampleEstimator, cap_note, chain_doubts, diagnose,
};

const LEVELS: [f64; 3] = [0.05, 0.5, 0.95];

/// The estimates for one parameter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    /// The effective sample size; see [`SampleEstimator::ess`].
    pub ess: f64,
    /// R-hat, if the draws are Markov chains.
    pub rhat: Option<f64>,
}

/// Estimates and diagnostics. Its `Display` is a table with a row for each parameter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// A row for each parameter.
    pub rows: Vec<SummaryRow>,
    /// Lines printed under the table.
    pub notes: Vec<String>,
}

impl Summary {
    /// The headings of the columns.
    pub const HEADINGS: [&str; 8] = ["mean", "sd", "se", "5%", "50%", "95%", "ess", "rhat"];

    /// The summary of chains, given their diagnostics.
    pub fn of_chains(draws: &Draws, diagnostics: &[Diagnostics]) -> Self {
        let mut rows = rows(draws);
        for (row, column) in rows.iter_mut().zip(diagnostics) {
            row.standard_error = chain_error(row.sd, column.ess_mean);
            (row.ess, row.rhat) = (column.ess(), Some(column.rhat));
        }
        let sizes = diagnostics.iter().flat_map(|all| [all.ess_mean, all.ess_bulk, all.ess_tail]);
        let notes = cap_note(draws, sizes).into_iter().chain(tail_note(draws));
        Self { rows, notes: notes.map(|note| format!("note: {note}")).collect() }
    }

    /// The summary of any draws. That of chains says why they have not converged, if so.
    pub(crate) fn of<E: SampleEstimator + ?Sized>(estimator: &E) -> Self {
        if let (Dependence::Markov, draws) = (estimator.dependence(), estimator.draws()) {
            let diagnostics = diagnose(draws);
            let doubts = chain_doubts(&diagnostics, draws.names(), MIN_ESS);
            return Self::of_chains(draws, &diagnostics).with_warnings(doubts);
        }
        let mut rows = rows(estimator);
        for ((row, error), ess) in
            rows.iter_mut().zip(estimator.standard_error()).zip(estimator.ess())
        {
            (row.standard_error, row.ess) = (error, ess);
        }
        Self { rows, notes: Vec::new() }
    }

    /// Adds warnings to the notes.
    pub(crate) fn with_warnings(mut self, warnings: Vec<String>) -> Self {
        self.notes.extend(warnings.into_iter().map(|warning| format!("warning: {warning}")));
        self
    }

    /// Keeps the first `count` rows, and notes how many more there were.
    pub fn truncated(mut self, count: usize) -> Self {
        if self.rows.len() > count {
            self.notes.insert(0, format!("... and {} more rows", self.rows.len() - count));
            self.rows.truncate(count);
        }
        self
    }

    /// The table and its notes as HTML, with all text escaped.
    pub fn to_html(&self) -> String {
        let escape =
            |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        // Without these classes, notebooks typeset whatever stands between two dollar signs.
        let mut html = String::from(r#"<div class="tex2jax_ignore mathjax_ignore"><table>"#);
        for (row, cells) in self.table().iter().enumerate() {
            html += "<tr>";
            for (column, cell) in cells.iter().enumerate() {
                let tag = if row == 0 || column == 0 { "th" } else { "td" };
                html += &format!("<{tag}>{}</{tag}>", escape(cell));
            }
            html += "</tr>";
        }
        html += "</table>";
        self.notes.iter().fold(html, |html, note| html + "<p>" + &escape(note) + "</p>") + "</div>"
    }

    /// The headings and then each row, all with the same number of cells.
    fn table(&self) -> Vec<Vec<String>> {
        let mut table =
            vec![[""].into_iter().chain(Self::HEADINGS).map(String::from).collect::<Vec<_>>()];
        table.extend(self.rows.iter().map(SummaryRow::cells));
        let columns = table.iter().fold(usize::MAX, |least, row| least.min(row.len()));
        table.iter_mut().for_each(|row| row.truncate(columns));
        table
    }
}

/// The rows, without their errors and diagnostics.
fn rows<E: SampleEstimator + ?Sized>(estimator: &E) -> Vec<SummaryRow> {
    let (cloud, draws) = (cloud(estimator), estimator.draws());
    let frame = cloud.frame();
    let quantiles = draws.map_columns(|column| quantiles(column, cloud.weights, &LEVELS));
    let row = |(at, (sd, quantiles)): (usize, (f64, Vec<f64>))| SummaryRow {
        name: draws.names()[at].clone(),
        mean: frame.origin[at],
        sd,
        standard_error: f64::INFINITY,
        quantiles: quantiles.try_into().expect("one for each level"),
        ess: 0.0,
        rhat: None,
    };
    cloud.sd(&frame).into_iter().zip(quantiles).enumerate().map(row).collect()
}

impl SummaryRow {
    /// The numbers, in the order of [`Summary::HEADINGS`].
    pub fn values(&self) -> Vec<f64> {
        let first = [self.mean, self.sd, self.standard_error];
        first.into_iter().chain(self.quantiles).chain([self.ess]).chain(self.rhat).collect()
    }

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

pub(crate) fn significant(value: f64, digits: i32) -> String {
    let exponent = exponent(value);
    if (-4..digits.max(6)).contains(&exponent) {
        format!("{value:.*}", (digits - 1 - exponent).max(0) as usize)
    } else {
        format!("{value:.*e}", digits as usize - 1)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(f, &self.table())?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

/// Writes rows of equal length in columns, the first set to the left and the others to the right.
pub(crate) fn write_table(f: &mut fmt::Formatter<'_>, table: &[Vec<String>]) -> fmt::Result {
    let widths: Vec<usize> = (0..table[0].len())
        .map(|at| table.iter().fold(0, |width, row| row[at].chars().count().max(width)))
        .collect();
    for (index, row) in table.iter().enumerate() {
        write!(f, "{}{:<2$}", if index == 0 { "" } else { "\n" }, row[0], widths[0])?;
        for (cell, width) in row.iter().zip(&widths).skip(1) {
            write!(f, "  {cell:>width$}")?;
        }
    }
    Ok(())
}
