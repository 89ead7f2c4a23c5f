//! The mean of each term, and an error that allows for what its draws have not shown.

use serde::{Deserialize, Serialize};

use super::record::{Record, by_chain};
use crate::estimate::{Draws, EssMethod, SampleEstimator, ess, mean_variance_kurtosis};
use crate::run::{Result, with_room};

/// The error of a correction is that of its draws, had they held this many more jumps.
const UNSEEN_JUMPS: f64 = 2.0;
/// A long chain's time comes from the means of short batches: at least so many, of at most so many draws.
const LEAST_BATCHES: usize = 2048;
const LONGEST_BATCH: usize = 16;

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
        let mut sums = with_room(first.values().len());
        sums.extend_from_slice(first.values());
        for (sign, draws) in &self.corners[1..] {
            sums.iter_mut().zip(draws.values()).for_each(|(sum, value)| *sum += sign * value);
        }
        Draws::from_run(sums, first.chains(), first.dim(), Some(first.names()))
    }

    fn describe(&self, draws: &Draws) -> Result<Description> {
        let [mean, variance, kurtosis] = mean_variance_kurtosis(draws);
        let jumps =
            variance.iter().zip(kurtosis).map(|(v, kurtosis)| (v * kurtosis).max(0.0)).collect();
        let times = match self.is_markov() {
            true => times_by_batches(draws, &variance)?,
            false => vec![1.0; draws.dim()],
        };
        Ok(Description { mean, variance, jumps, times })
    }
}

/// A number for each column of some draws.
#[derive(Clone)]
struct Description {
    mean: Vec<f64>,
    variance: Vec<f64>,
    /// The square of a typical jump between two values: m₄ / m₂, which is 3σ² for a normal law and
    /// about 1 for the indicator of a rare event. It is 0 for a constant.
    jumps: Vec<f64>,
    /// The autocorrelation time: at least 1, or NaN for a constant.
    times: Vec<f64>,
}

/// [`autocorrelation_times`] at a fraction of the cost. The means of batches of b draws have the
/// same mean as the draws, and so the same error: σ² τ = b σ_b² τ_b.
fn times_by_batches(draws: &Draws, variances: &[f64]) -> Result<Vec<f64>> {
    let (size, dim) = ((draws.chain_len() / LEAST_BATCHES).min(LONGEST_BATCH), draws.dim());
    if size < 2 {
        return autocorrelation_times(draws);
    }
    let mut sums = Vec::with_capacity(draws.values().len() / size);
    for chain in draws.values().chunks_exact(draws.chain_len() * dim) {
        for batch in chain.chunks_exact(size * dim) {
            let start = sums.len();
            sums.extend_from_slice(&batch[..dim]);
            for point in batch[dim..].chunks_exact(dim) {
                sums[start..].iter_mut().zip(point).for_each(|(sum, value)| *sum += value);
            }
        }
    }
    let sums = Draws::from_run(sums, draws.chains(), dim, None);
    let errors = autocorrelation_times(&sums)?.into_iter().zip(sums.variance());
    let times = errors.zip(variances).map(|((time, own), all)| time * own / (size as f64 * all));
    Ok(times.map(|time| if time < 1.0 { 1.0 } else { time }).collect())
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

/// For each column, whether over half of its values are equal, by the majority vote of Boyer and
/// Moore (1991).
fn are_mostly_one_value(draws: &Draws) -> Vec<bool> {
    let (mut candidates, mut leads) = (vec![0.0; draws.dim()], vec![0.0; draws.dim()]);
    for point in draws.points() {
        for ((candidate, lead), &value) in candidates.iter_mut().zip(&mut leads).zip(point) {
            *candidate = if *lead == 0.0 { value } else { *candidate };
            *lead += if value == *candidate { 1.0 } else { -1.0 };
        }
    }
    let mut counts = vec![0; draws.dim()];
    for point in draws.points() {
        let votes = point.iter().zip(&candidates).map(|(value, candidate)| value == candidate);
        counts.iter_mut().zip(votes).for_each(|(count, vote)| *count += usize::from(vote));
    }
    counts.into_iter().map(|count| 2 * count > draws.len()).collect()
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
    let describe =
        |term: &Term| term.corners.iter().map(|(_, draws)| term.describe(draws)).collect();
    let corners: Vec<Vec<Description>> = terms.iter().map(describe).collect::<Result<_>>()?;
    let mut largest = vec![0.0; terms[0].corners[0].1.dim()];
    corners.iter().flatten().for_each(|corner| raise(&mut largest, &corner.jumps));
    terms.iter().zip(corners).map(|(term, own)| Analysis::new(term, &own, &largest)).collect()
}

impl Analysis {
    fn new(term: &Term, corners: &[Description], largest_jumps: &[f64]) -> Result<Self> {
        let (first, width) = (&term.corners[0].1, largest_jumps.len());
        let (mut slowest, mut jumps) = (vec![f64::NAN; width], vec![0.0; width]);
        for corner in corners {
            raise(&mut slowest, &corner.times);
            raise(&mut jumps, &corner.jumps);
        }
        let (Description { mean, variance, times, .. }, may_hide_jumps) = match corners {
            [alone] => (alone.clone(), are_mostly_one_value(first)),
            _ => (term.describe(&term.correction())?, vec![true; width]),
        };
        let count = first.len();
        let stay =
            term.acceptance_rates.iter().fold(1.0, |stay, rate| f64::max(stay, rate.recip()));
        let unseen = |at: usize| {
            let jump = if jumps[at] > 0.0 { jumps[at] } else { largest_jumps[at] };
            let is_blind = variance[at] > 0.0 && times[at].is_nan();
            if term.stuck.is_some() || count < 2 || is_blind || jump == 0.0 {
                f64::INFINITY
            } else if jumps[at] == 0.0 || may_hide_jumps[at] {
                UNSEEN_JUMPS * jump * stay.max(0.5 * (slowest[at] + 1.0)).powi(2)
            } else {
                0.0
            }
        };
        let unseen = (0..jumps.len()).map(unseen).collect();
        let longest = slowest.iter().fold(1.0, |longest, &time| f64::max(longest, time));
        let least_ess = if term.stuck.is_some() { 0.0 } else { count as f64 / longest };
        let iact = times.into_iter().map(|time| time.max(1.0)).collect();
        Ok(Self { count, mean, variance, iact, unseen, least_ess })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn batches_give_the_exact_time_of_autoregressive_chains() -> Result<()> {
        let (coefficients, chains, len) = ([0.0, 0.5, 0.95], 4, 40_003);
        let mut values = vec![0.0; chains * len * 4];
        fill_normal(&mut stream(1, Purpose::Draws, 0), &mut values);
        for at in 0..values.len() {
            let before = at.checked_sub(4).map_or(0.0, |at| values[at]);
            values[at] = coefficients.get(at % 4).map_or(0.1, |rho| rho * before + values[at]);
        }
        let draws = Draws::new(values, chains, 4)?;
        let times = times_by_batches(&draws, &draws.variance())?;
        for (time, rho) in times.iter().zip(coefficients) {
            // Sokal's variance 2 (2W + 1) / N, for a window of five times and at least two batches.
            let exact: f64 = (1.0 + rho) / (1.0 - rho);
            let window = (5.0 * exact).max(2.0 * LONGEST_BATCH as f64);
            let error = (2.0 * (2.0 * window + 1.0) / draws.len() as f64).sqrt();
            assert!((time / exact - 1.0).abs() < 4.0 * error, "{time} against {exact}");
        }
        assert!(times[3].is_nan());
        Ok(())
    }
}
