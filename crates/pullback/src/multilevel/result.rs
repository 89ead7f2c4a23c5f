//! A telescoping sum of averages.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::analysis::{Analysis, Term, analyse, standard_errors};
use super::hierarchy::label;
use super::record::Record;
use super::{Table, TermSummary};
use crate::estimate::{Draws, MIN_ESS, SampleEstimator, Summary, SummaryRow, heavy_tails};
use crate::model::{Quantity, Tally};
use crate::run::{Error, Result, check, check_room, numbers_in};

/// A coarser level that costs this many times more than a finer one is taken for a mistake.
const WRONG_ORDER: f64 = 3.0;
/// Smaller costs, if they are seconds, can come from a busy processor.
const LEAST_TELLING_COST: f64 = 1e-3;

/// The effective draws that each corner of a term needs for the term's error to be trusted. A
/// correction needs fewer, since its chains begin in equilibrium on the coarsest level.
pub(super) fn least_ess(term: &Term) -> f64 {
    match term.corners.len() {
        _ if !term.is_markov() => 0.0,
        1 => MIN_ESS,
        _ => MIN_ESS / 2.0,
    }
}

/// Estimates of the quantity of interest, with an entry for each of its numbers.
///
/// The mean of any function of it is the sum over the terms of that function's mean correction.
/// Such a sum weights some draws negatively, so the methods are those of a [`SampleEstimator`]
/// that need no single set of draws.
#[derive(Clone, Serialize, Deserialize)]
pub struct MultilevelResult {
    terms: Vec<Term>,
    analyses: Vec<Analysis>,
    summaries: Vec<TermSummary>,
    costs: Vec<f64>,
    evaluations: Vec<u64>,
    seed: u64,
    /// Things to put right that do not bear on the estimate.
    notes: Vec<String>,
    /// Reasons for doubt that hold for any function of the draws.
    run_doubts: Vec<String>,
}

impl MultilevelResult {
    pub(super) fn new(
        (terms, analyses): (Vec<Term>, Vec<Analysis>),
        records: &[&Record],
        indices: &[Vec<usize>],
        costs: Vec<f64>,
        seed: u64,
        doubt: Option<String>,
    ) -> Self {
        let (mut summaries, mut notes, mut run_doubts) =
            (Vec::new(), Vec::new(), Vec::from_iter(doubt));
        let mut tallies = vec![Tally::default(); records.len()];
        for (level, (record, term)) in records.iter().zip(&terms).enumerate() {
            let (name, corners) =
                (label(&indices[level]), record.series.iter().map(|one| one.corner.level));
            tallies
                .iter_mut()
                .zip(&record.spent)
                .for_each(|(all, own)| all.absorb(own.tally.clone()));
            run_doubts.extend(record.doubts.iter().map(|doubt| format!("term {name} {doubt}")));
            run_doubts
                .extend(record.tail_doubt.iter().map(|doubt| format!("in term {name}, {doubt}")));
            run_doubts.extend(term.stuck.map(|corner| format!(
                "level {} never accepted a candidate in a chain of term {name}: take smaller steps, or start elsewhere",
                label(&indices[record.series[corner].corner.level])
            )));
            let dearer = corners
                .filter(|&at| costs[at] > LEAST_TELLING_COST.max(WRONG_ORDER * costs[level]));
            notes.extend(dearer.take(1).map(|at| format!(
                "level {} costs {:.0} times as much as level {name}: levels must go from coarse to fine, since the estimate is for the last",
                label(&indices[at]),
                costs[at] / costs[level]
            )));
            summaries.push(TermSummary {
                index: indices[level].clone(),
                draws: analyses[level].count,
                burn_in: record.burn_in,
                subchain: record.subchain,
                cost: record.costs(&costs).0,
                mean: Vec::new(),
                variance: Vec::new(),
                iact: Vec::new(),
                standard_error: Vec::new(),
                acceptance_rate: term.acceptance_rates.first().copied().unwrap_or(f64::NAN),
            });
        }
        for (tally, index) in tallies.iter().zip(indices) {
            notes.extend(tally.warning().map(|text| format!("on level {}, {text}", label(index))));
        }
        let evaluations = tallies.iter().map(|tally| tally.evaluations).collect();
        Self { terms, analyses, summaries, costs, evaluations, seed, notes, run_doubts }
    }

    /// The entries' names.
    pub fn names(&self) -> &[String] {
        self.terms[0].corners[0].1.names()
    }

    /// Refuses a result whose summary and warnings would not fit in memory. The methods that return
    /// no `Result` take that for granted.
    pub fn check_room(&self) -> Result<()> {
        let numbers = self.corners().map(|(_, draws)| draws.values().len() + 5 * draws.len());
        check_room("the summary of the draws", numbers.sum::<usize>() as f64)
    }

    /// The sum of the terms' means.
    pub fn mean(&self) -> Vec<f64> {
        let total = |at| self.analyses.iter().map(|term: &Analysis| term.mean[at]).sum();
        (0..self.names().len()).map(total).collect()
    }

    /// The Monte Carlo standard error of the mean; infinite where the draws say nothing about it.
    /// The finest level's own error of discretisation is no part of it.
    pub fn standard_error(&self) -> Vec<f64> {
        standard_errors(&self.analyses)
    }

    /// The mean of `function` of the quantity of interest.
    pub fn expectation(&self, mut function: impl FnMut(&[f64]) -> f64) -> f64 {
        self.corners().map(|(sign, draws)| sign * draws.expectation(&mut function)).sum()
    }

    /// The mean of (Q − mean)^`order`.
    pub fn central_moment(&self, order: usize) -> Result<Vec<f64>> {
        let order = crate::estimate::checked_order(order)?;
        let moment = |(at, mean): (usize, f64)| self.expectation(|q| (q[at] - mean).powi(order));
        Ok(self.mean().into_iter().enumerate().map(moment).collect())
    }

    /// The variance, or 0 if noise in the corrections has made it negative.
    pub fn variance(&self) -> Vec<f64> {
        let square =
            |(at, mean): (usize, f64)| self.expectation(|q| (q[at] - mean).powi(2)).max(0.0);
        self.mean().into_iter().enumerate().map(square).collect()
    }

    /// The square root of the variance.
    pub fn sd(&self) -> Vec<f64> {
        self.variance().into_iter().map(f64::sqrt).collect()
    }

    /// The covariance matrix, row by row. Noise in the corrections can make it indefinite.
    pub fn covariance(&self) -> Result<Vec<f64>> {
        let (mean, dim) = (self.mean(), self.names().len());
        check_room("the covariance", numbers_in(&[2, dim, dim]))?;
        let mut sums = crate::run::zeros("qoi", &[dim, dim])?;
        for (sign, draws) in self.corners() {
            let shift: Vec<f64> =
                draws.mean().iter().zip(&mean).map(|(own, all)| own - all).collect();
            let shrink = 1.0 - (draws.len() as f64).recip();
            for (at, (sum, own)) in sums.iter_mut().zip(draws.covariance()?).enumerate() {
                *sum += sign * (shrink * own + shift[at / dim] * shift[at % dim]);
            }
        }
        Ok(sums)
    }

    /// The quantiles at several levels: all entries for one level, then for the next.
    ///
    /// The summed distribution function need not rise everywhere, so it is rearranged until it does
    /// (Chernozhukov, Fernández-Val and Galichon 2010).
    pub fn quantiles(&self, levels: &[f64]) -> Result<Vec<f64>> {
        check::levels("q", levels)?;
        check_room("q", numbers_in(&[levels.len(), self.names().len()]))?;
        self.check_room().map(|()| self.quantiles_at(levels))
    }

    fn quantiles_at(&self, levels: &[f64]) -> Vec<f64> {
        let dim = self.names().len();
        let mut quantiles = vec![0.0; levels.len() * dim];
        for at in 0..dim {
            let mut atoms: Vec<(f64, f64)> = (self.corners())
                .flat_map(|(sign, draws)| {
                    draws.points().map(move |q| (q[at], sign / draws.len() as f64))
                })
                .collect();
            atoms.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            let mut below = 0.0;
            for atom in &mut atoms {
                below += atom.1;
                atom.1 = below;
            }
            // Only the last of equal values has the distribution function's value there.
            atoms.reverse();
            atoms.dedup_by_key(|atom| atom.0);
            let mut rising: Vec<f64> = atoms[1..].iter().map(|atom| atom.1).collect();
            rising.sort_unstable_by(f64::total_cmp);
            for (row, &level) in levels.iter().enumerate() {
                let short = rising.partition_point(|&below| below < level);
                quantiles[row * dim + at] = atoms[atoms.len() - 1 - short].0;
            }
        }
        quantiles
    }

    /// The same draws, for `function` of the quantity of interest: its errors, quantiles and so on.
    pub fn transformed(&self, function: &dyn Quantity) -> Result<Self> {
        self.check_room()?;
        let (mut result, mut width) = (self.clone(), None);
        for (_, draws) in result.terms.iter_mut().flat_map(|term| &mut term.corners) {
            *draws = draws.transformed(function)?.draws;
            crate::model::check_quantity_width(*width.get_or_insert(draws.dim()), draws.dim())?;
            if let Some(value) = draws.values().iter().find(|value| !value.is_finite()) {
                return Err(Error::invalid(
                    "function",
                    format!("must be finite, but gave {value}"),
                ));
            }
        }
        result.check_room()?;
        result.analyses = analyse(&result.terms)?;
        Ok(result)
    }

    /// The independent draws of the finest level that would give the same standard error.
    pub fn ess(&self) -> Vec<f64> {
        let pairs = self.variance().into_iter().zip(self.standard_error());
        pairs.map(|(variance, error)| variance / (error * error)).collect()
    }

    /// What each term found and cost.
    pub fn table(&self) -> Table {
        let filled = |(summary, term): (&TermSummary, &Analysis)| {
            let Analysis { mean, variance, iact, .. } = term.clone();
            let standard_error = standard_errors(std::slice::from_ref(term));
            TermSummary { mean, variance, iact, standard_error, ..summary.clone() }
        };
        let errors =
            self.standard_error().into_iter().enumerate().filter(|(_, error)| error.is_finite());
        let entry = errors.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |worst| worst.0);
        Table { terms: self.summaries.iter().zip(&self.analyses).map(filled).collect(), entry }
    }

    /// The correction at each draw of a term, if there is one in that place of the table.
    pub fn corrections(&self, term: usize) -> Option<Draws> {
        self.terms.get(term).map(Term::correction)
    }

    /// The cost of an evaluation on each level: as given, or else in seconds.
    pub fn costs(&self) -> &[f64] {
        &self.costs
    }

    /// The points given to each level's model, burn-in included.
    pub fn evaluations(&self) -> &[u64] {
        &self.evaluations
    }

    /// The cost of all evaluations.
    pub fn cost(&self) -> f64 {
        self.summaries.iter().map(|term| term.cost).sum()
    }

    /// The seed that, with the [`costs`](Self::costs), repeats the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Whether the goal was met, and there is no reason to doubt the standard error.
    pub fn converged(&self) -> bool {
        self.doubts().is_empty()
    }

    /// Failed evaluations and the like, then each reason why the run has not converged.
    pub fn warnings(&self) -> Vec<String> {
        [self.notes.clone(), self.doubts()].concat()
    }

    /// A table of estimates, with the warnings under it.
    pub fn summary(&self) -> Summary {
        let (dim, quantiles) = (self.names().len(), self.quantiles_at(&[0.05, 0.5, 0.95]));
        let [mean, sd, errors] = [self.mean(), self.sd(), self.standard_error()];
        let row = |(at, name): (usize, &String)| SummaryRow {
            name: name.clone(),
            mean: mean[at],
            sd: sd[at],
            standard_error: errors[at],
            quantiles: [0, 1, 2].map(|level| quantiles[level * dim + at]),
            ess: (sd[at] / errors[at]).powi(2),
            rhat: None,
        };
        let rows = self.names().iter().enumerate().map(row).collect();
        Summary { rows, notes: Vec::new() }.with_warnings(self.warnings())
    }

    fn corners(&self) -> impl Iterator<Item = (f64, &Draws)> {
        self.terms.iter().flat_map(|term| &term.corners).map(|(sign, draws)| (*sign, draws))
    }

    fn doubts(&self) -> Vec<String> {
        let mut doubts = self.run_doubts.clone();
        for ((term, analysis), summary) in
            self.terms.iter().zip(&self.analyses).zip(&self.summaries)
        {
            let (name, needed) = (label(&summary.index), least_ess(term));
            if term.stuck.is_none() && analysis.least_ess < needed {
                doubts.push(format!(
                    "the chains of term {name} have an effective sample size of {:.0}, below {needed}, so its error is unsure: run longer, or take a better kernel",
                    analysis.least_ess.floor()
                ));
            }
            if !term.is_markov() && heavy_tails(&term.correction()).contains(&true) {
                doubts.push(format!(
                    "term {name} has a few values far beyond the rest, so its error may be understated: take more draws"
                ));
            }
        }
        let unknown =
            self.standard_error().into_iter().zip(self.names()).find(|pair| pair.0.is_infinite());
        if let Some((_, name)) =
            unknown.filter(|_| self.terms.iter().all(|term| term.stuck.is_none()))
        {
            doubts.push(format!(
                "{name} never varied or has too few draws, so its error is unknown: take more draws, or leave it out if it is constant"
            ));
        }
        doubts
    }
}

impl fmt::Debug for MultilevelResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (terms, cost) = (self.terms.len(), crate::estimate::significant(self.cost(), 3));
        write!(
            f,
            "MultilevelResult(terms={terms}, evaluations={:?}, cost={cost}, seed={})",
            self.evaluations, self.seed
        )
    }
}
