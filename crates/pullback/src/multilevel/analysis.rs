//! The mean of each term, and an error that allows for what its draws have not shown.

use serde::{Deserialize, Serialize};

use super::record::{Record, by_chain};
use crate::estimate::{Draws, EssMethod, SampleEstimator, ess};
use crate::run::Result;

/// The error of a correction is that of its draws, had they held this many more jumps.
const UNSEEN_JUMPS: f64 = 2.0;

/// The draws of one term.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Term {
    /// The sign and the values of each corner, with the term's own level first.
    pub corners: Vec<(f64, Draws)>,
    /// The acceptance rate of each corner; empty for independent draws.
    pub acceptance_rates: Vec<f64>,
    /// A corner on which some chain never moved.
    pub stuck: Option<usize>,
}

/// What a term's draws say of each entry of the quantity of interest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Analysis {
    pub count: usize,
    pub mean: Vec<f64>,
    pub variance: Vec<f64>,
    pub iact: Vec<f64>,
    /// The squared sum of the values over the jumps that may have been missed.
    unseen: Vec<f64>,
    /// The least effective sample size of a corner's own values, where they vary.
    pub least_ess: f64,
}

impl Term {
    pub fn of(record: &Record, names: &[String]) -> Self {
        let (len, all) = (record.len(), || record.series.iter());
        let draws = |values: &[f64]| by_chain(values, [len, record.chains, names.len()], names);
        let rate = |moves: &[u64]| moves.iter().sum::<u64>() as f64 / (len * moves.len()) as f64;
        Self {
            corners: all().map(|series| (series.corner.sign, draws(&series.values))).collect(),
            acceptance_rates: all()
                .filter(|one| !one.moves.is_empty())
                .map(|one| rate(&one.moves))
                .collect(),
            stuck: all().position(|series| series.moves.contains(&0)),
        }
    }

    pub fn is_markov(&self) -> bool {
        !self.acceptance_rates.is_empty()
    }

    /// The signed sum of the corners at each draw.
    pub fn correction(&self) -> Draws {
        let first = &self.corners[0].1;
        let mut sums = first.values().to_vec();
        for (sign, draws) in &self.corners[1..] {
            sums.iter_mut().zip(draws.values()).for_each(|(sum, value)| *sum += sign * value);
        }
        Draws::from_run(sums, first.chains(), first.dim(), Some(first.names()))
    }

    /// The autocorrelation time of each column: at least 1, or NaN if the column is constant.
    fn times(&self, draws: &Draws) -> Result<Vec<f64>> {
        if self.is_markov() { autocorrelation_times(draws) } else { Ok(vec![1.0; draws.dim()]) }
    }
}

/// The integrated autocorrelation time of each column: at least 1, or NaN if it is constant.
pub(super) fn autocorrelation_times(draws: &Draws) -> Result<Vec<f64>> {
    let mut sizes = ess(draws, EssMethod::Mean)?;
    if sizes.contains(&0.0) {
        // A correction may well be constant in some of the chains. End to end, they are judged.
        let joined = Draws::from_run(draws.values().to_vec(), 1, draws.dim(), None);
        for (size, other) in sizes.iter_mut().zip(ess(&joined, EssMethod::Mean)?) {
            *size = if *size > 0.0 { *size } else { other };
        }
    }
    let time = |size: f64| if size > 0.0 { (draws.len() as f64 / size).max(1.0) } else { f64::NAN };
    Ok(sizes.into_iter().map(time).collect())
}

/// The square of a typical jump between two values: m₄ / m₂, which is 3σ² for a normal law and
/// about 1 for the indicator of a rare event. It is 0 for a constant.
fn squared_jumps(draws: &Draws) -> Vec<f64> {
    let pairs = draws.variance().into_iter().zip(draws.kurtosis());
    pairs.map(|(variance, kurtosis)| (variance * kurtosis).max(0.0)).collect()
}

/// Whether over half of a column's values are equal, by the majority vote of Boyer and Moore (1991).
fn is_mostly_one_value(draws: &Draws, at: usize) -> bool {
    let values = || draws.points().map(|row| row[at]);
    let (candidate, _) = values().fold((0.0, 0_usize), |(candidate, lead), value| match lead {
        0 => (value, 1),
        _ if value == candidate => (candidate, lead + 1),
        _ => (candidate, lead - 1),
    });
    2 * values().filter(|&value| value == candidate).count() > draws.len()
}

fn raise(all: &mut [f64], others: &[f64]) {
    all.iter_mut().zip(others).for_each(|(one, other)| *one = one.max(*other));
}

/// Analyses each term.
///
/// Coupled chains agree for long stretches, so a correction's mean is made of rare jumps, and a run
/// that has seen few of them underrates its error. Each error therefore counts two jumps more than
/// were seen, as large as a corner's own values jump and as long as they stay correlated. That is
/// the rule of Agresti and Coull (1998) for a proportion. Independent draws get it too, since a smooth
/// correction may hide a rare jump; so does a first term that mostly has one value.
pub(super) fn analyse(terms: &[Term]) -> Result<Vec<Analysis>> {
    let width = terms[0].corners[0].1.dim();
    let (mut jumps, mut largest) = (vec![vec![0.0; width]; terms.len()], vec![0.0; width]);
    for (term, own) in terms.iter().zip(&mut jumps) {
        term.corners.iter().for_each(|(_, draws)| raise(own, &squared_jumps(draws)));
        raise(&mut largest, own);
    }
    terms.iter().zip(jumps).map(|(term, jumps)| Analysis::new(term, &jumps, &largest)).collect()
}

impl Analysis {
    fn new(term: &Term, jumps: &[f64], largest_jumps: &[f64]) -> Result<Self> {
        let mut slowest = vec![f64::NAN; jumps.len()];
        for (_, draws) in &term.corners {
            raise(&mut slowest, &term.times(draws)?);
        }
        let (correction, is_alone) = (term.correction(), term.corners.len() == 1);
        let times = if is_alone { slowest.clone() } else { term.times(&correction)? };
        let (count, variance) = (correction.len(), correction.variance());
        let stay =
            term.acceptance_rates.iter().fold(1.0, |stay, rate| f64::max(stay, rate.recip()));
        let unseen = |at: usize| {
            let jump = if jumps[at] > 0.0 { jumps[at] } else { largest_jumps[at] };
            let is_blind = variance[at] > 0.0 && times[at].is_nan();
            if term.stuck.is_some() || count < 2 || is_blind || jump == 0.0 {
                f64::INFINITY
            } else if jumps[at] == 0.0 || !is_alone || is_mostly_one_value(&correction, at) {
                UNSEEN_JUMPS * jump * stay.max(0.5 * (slowest[at] + 1.0)).powi(2)
            } else {
                0.0
            }
        };
        let unseen = (0..jumps.len()).map(unseen).collect();
        let longest = slowest.iter().fold(1.0, |longest, &time| f64::max(longest, time));
        let least_ess = if term.stuck.is_some() { 0.0 } else { count as f64 / longest };
        let iact = times.into_iter().map(|time| time.max(1.0)).collect();
        Ok(Self { count, mean: correction.mean(), variance, iact, unseen, least_ess })
    }

    /// The squared standard error of an entry, were there `count` draws.
    pub fn squared_error(&self, entry: usize, count: f64) -> f64 {
        (self.variance[entry] * self.iact[entry]).max(0.0) / count
            + self.unseen[entry] / (count * count)
    }
}

/// The standard error of each entry of the sum of the terms, which are independent.
pub(super) fn standard_errors(analyses: &[Analysis]) -> Vec<f64> {
    let squares = |at| analyses.iter().map(move |term| term.squared_error(at, term.count as f64));
    (0..analyses[0].mean.len()).map(|at| squares(at).sum::<f64>().sqrt()).collect()
}
