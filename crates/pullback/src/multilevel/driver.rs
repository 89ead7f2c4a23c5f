//! Runs the terms of an estimate side by side, in rounds, until the goal is met.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use super::allocation::allocate;
use super::analysis::{Analysis, Term, analyse, standard_errors};
use super::hierarchy::label;
use super::options::for_each_level;
use super::record::Record;
use super::result::{MultilevelResult, least_ess};
use super::{Goal, MultilevelOptions};
use crate::estimate::{Draws, numbered};
use crate::mcmc::Stopped;
use crate::run::{
    Error, Monitor, Progress, Result, check_room, locked, thread_count, with_threads,
};

const MOST_ROUNDS: usize = 60;
/// The values that are kept take at most 2 GB.
const MOST_NUMBERS: f64 = (1u64 << 28) as f64;
/// A plan rests on the draws so far, so a round multiplies them by at most this.
const MOST_GROWTH: f64 = 16.0;
/// For the sake of its effective sample size, a term grows to at most this many pilots.
const MOST_PILOTS: usize = 64;
/// The same for a term with a chain that has not moved.
const MOST_STUCK_PILOTS: usize = 4;
/// The first term of plain Monte Carlo is the cheapest, and a rare jump in it would shift the whole
/// estimate. So it has at least this many draws.
const LEAST_FIRST_DRAWS: f64 = 1024.0;
const POLL: Duration = Duration::from_millis(20);

/// Keeps numbers under a name, and returns those that an earlier call of the run gave for it.
pub(super) type Memory<'m> = dyn Fn(&str, Vec<f64>) -> Result<Vec<f64>> + Sync + 'm;

/// What draws one term.
pub(super) trait Source: Send {
    fn record(&self) -> &Record;

    fn record_mut(&mut self) -> &mut Record;

    /// Does whatever goes before the first draw, and returns the length of a pilot.
    fn prepare(&mut self, monitor: &dyn Monitor) -> Result<usize>;

    /// Draws until each chain has `len` values.
    fn extend(&mut self, len: usize, monitor: &dyn Monitor) -> Result<()>;
}

/// One run.
pub(super) struct Driver<'d, S> {
    pub sources: Vec<S>,
    pub indices: &'d [Vec<usize>],
    /// The names of the entries, if they are not `qoi[0]`, `qoi[1]`, ...
    pub names: Option<Vec<String>>,
    pub options: &'d MultilevelOptions,
    pub seed: u64,
    /// Whether every model may be called from any thread.
    pub is_concurrent: bool,
    pub memory: Option<&'d Memory<'d>>,
    pub monitor: &'d dyn Monitor,
}

/// What the rounds have found.
#[derive(Default)]
struct Findings {
    costs: Option<Vec<f64>>,
    analysed: Option<(Vec<Term>, Vec<Analysis>)>,
    doubt: Option<String>,
}

impl<S: Source> Driver<'_, S> {
    pub fn run(mut self, goal: &Goal) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        let mut findings = Findings::default();
        let outcome = self.draw(goal, &mut findings);
        if outcome.is_err() {
            findings.doubt = Some("an error stopped the run".into());
        }
        let has_draws = self.sources.iter().all(|source| source.record().len() > 0);
        match outcome {
            Ok(()) => Ok(self.finish(findings)?),
            Err(error) => {
                let partial = has_draws.then(|| self.finish(findings).ok()).flatten();
                Err(Stopped { error, partial: partial.map(Box::new) })
            }
        }
    }

    fn draw(&mut self, goal: &Goal, findings: &mut Findings) -> Result<()> {
        let (levels, chains) = (self.sources.len(), self.sources[0].record().chains);
        let width = self.width()?;
        let (tolerances, max_cost) = match goal {
            Goal::Tolerance { standard_error, max_cost }
                if [1, width].contains(&standard_error.len()) =>
            {
                (standard_error.iter().copied().cycle().take(width).collect::<Vec<_>>(), *max_cost)
            }
            Goal::Tolerance { .. } => {
                let reason = format!("must be one number, or one for each of {width} entries");
                return Err(Error::invalid("tolerance", reason));
            }
            Goal::NumSamples(counts) => {
                let lens = for_each_level("num_samples", counts, levels)?;
                self.check_draws(lens.iter().map(|&len| len as f64 * chains as f64))?;
                return self.for_each_term(|at, source, monitor| {
                    source.prepare(monitor)?;
                    source.extend(lens[at], monitor)
                });
            }
        };
        let memory = self.memory;
        self.for_each_term(|at, source, monitor| {
            let pilot = source.prepare(monitor)?;
            source.extend(pilot, monitor)?;
            source.record_mut().stop_clocks(|times| match memory {
                Some(memory) => memory(&format!("the times of term {at}"), times),
                None => Ok(times),
            })
        })?;
        let pilots: Vec<usize> = self.sources.iter().map(|source| source.record().len()).collect();
        let costs = findings.costs.insert(self.costs()?).clone();

        for _ in 0..MOST_ROUNDS {
            let (terms, analyses) = findings.analysed.insert(self.analyse()?);
            let (spent, draw_costs): (Vec<f64>, Vec<f64>) =
                self.sources.iter().map(|source| source.record().costs(&costs)).unzip();
            let least = |at: usize| least_count(&terms[at], &analyses[at], pilots[at] * chains);
            let plan =
                allocate(analyses, &draw_costs, &tolerances, (0..levels).map(least).collect());
            if self.numbers(plan.iter().copied()) > MOST_NUMBERS && max_cost.is_none() {
                let most = plan.iter().fold(0.0, |most, &count| f64::max(most, count));
                let advice = "which do not fit in memory: ask for a larger one";
                findings.doubt =
                    Some(format!("the tolerance needs {most:.0e} draws or more, {advice}"));
                return Ok(());
            }
            let more = |(&planned, term): (&f64, &Analysis)| {
                (next_count(term.count as f64, planned) - term.count as f64) / chains as f64
            };
            let more: Vec<f64> = plan.iter().zip(&*analyses).map(more).collect();
            let price: f64 = more.iter().zip(&draw_costs).map(|(more, cost)| more * cost).sum();
            let left = max_cost.map_or(f64::INFINITY, |most| most - spent.iter().sum::<f64>());
            let share = (left / price).clamp(0.0, 1.0);
            let len =
                |(source, more): (&S, &f64)| source.record().len() + (share * more).ceil() as usize;
            let lens: Vec<usize> = self.sources.iter().zip(&more).map(len).collect();
            if more.iter().all(|&more| more == 0.0) {
                return Ok(());
            }
            if self.check_draws(lens.iter().map(|&len| (len * chains) as f64)).is_err() {
                findings.doubt =
                    Some("the draws filled 2 GB, or memory, before the tolerance was met".into());
                return Ok(());
            }
            findings.analysed = None;
            self.for_each_term(|at, source, monitor| source.extend(lens[at], monitor))?;
            if share < 1.0 {
                let errors = standard_errors(&findings.analysed.insert(self.analyse()?).1);
                let is_short = errors.iter().zip(&tolerances).any(|(error, most)| error > most);
                findings.doubt = is_short
                    .then(|| "max_cost stopped the run before the tolerance was met".into());
                return Ok(());
            }
        }
        findings.doubt = Some(format!(
            "the tolerance was not met in {MOST_ROUNDS} rounds, since the error keeps growing"
        ));
        Ok(())
    }

    /// The length of the quantity of interest, which every term has evaluated once.
    fn width(&self) -> Result<usize> {
        let widths: Vec<_> =
            self.sources.iter().map(|source| source.record().series[0].width).collect();
        widths.iter().position(|&width| width != widths[0]).map_or(Ok(widths[0]), |at| {
            let [first, other] =
                [0, at].map(|at| format!("{} on level {}", widths[at], label(&self.indices[at])));
            Err(Error::invalid(
                "qoi",
                format!("must have one length on all levels, but has {first} and {other}"),
            ))
        })
    }

    /// The numbers that so many draws of each term would keep.
    fn numbers(&self, counts: impl Iterator<Item = f64>) -> f64 {
        let size = |record: &Record| (record.series.len() * record.series[0].width) as f64;
        counts.zip(&self.sources).map(|(count, source)| count * size(source.record())).sum()
    }

    fn check_draws(&self, counts: impl Iterator<Item = f64> + Clone) -> Result<()> {
        check_draws(self.numbers(counts.clone()), counts.fold(0.0, f64::max))
    }

    /// The costs that were given, or else the seconds that an evaluation has taken.
    fn costs(&self) -> Result<Vec<f64>> {
        let measured = |level: usize| {
            let spent = self.sources.iter().map(|source| &source.record().spent[level]);
            let count: u64 = spent.clone().map(|spent| spent.tally.evaluations).sum();
            (spent.map(|spent| spent.time).sum::<Duration>().as_secs_f64() / count as f64).max(1e-9)
        };
        match &self.options.costs {
            Some(costs) => for_each_level("costs", costs, self.sources.len()),
            None => Ok((0..self.sources.len()).map(measured).collect()),
        }
    }

    fn analyse(&self) -> Result<(Vec<Term>, Vec<Analysis>)> {
        let names =
            self.names.clone().map_or_else(|| self.width().map(|n| numbered("qoi", n)), Ok)?;
        let terms: Vec<_> =
            self.sources.iter().map(|source| Term::of(source.record(), &names)).collect();
        let analyses = analyse(&terms)?;
        let draws = analyses.iter().map(|term| term.count).collect();
        let standard_error = standard_errors(&analyses).into_iter().fold(0.0, f64::max);
        self.monitor.report(&Progress::Estimate { draws, standard_error });
        Ok((terms, analyses))
    }

    fn finish(&self, findings: Findings) -> Result<MultilevelResult> {
        let costs = findings.costs.map_or_else(|| self.costs(), Ok)?;
        let analysed = findings.analysed.map_or_else(|| self.analyse(), Ok)?;
        let records: Vec<_> = self.sources.iter().map(S::record).collect();
        Ok(MultilevelResult::new(
            analysed,
            &records,
            self.indices,
            costs,
            self.seed,
            findings.doubt,
        ))
    }

    /// Does `work` on every term: on threads of their own if the models allow it, while this one
    /// listens to the monitor. Each term has its own random streams, so the order changes nothing.
    fn for_each_term(
        &mut self,
        work: impl Fn(usize, &mut S, &dyn Monitor) -> Result<()> + Sync,
    ) -> Result<()> {
        let (threads, count, monitor) = (thread_count(), self.sources.len(), self.monitor);
        let mut terms = self.sources.iter_mut().enumerate();
        if !self.is_concurrent || threads.min(count) == 1 {
            return terms.try_for_each(|(at, source)| work(at, source, monitor));
        }
        let (terms, halt) = (Mutex::new(terms), Halt(AtomicBool::new(false)));
        let next = || locked(&terms).next_back();
        let drain =
            || std::iter::from_fn(next).try_for_each(|(at, source)| work(at, source, &halt));
        thread::scope(|scope| {
            let (sender, outcomes) = channel();
            let mut outcome = Ok(());
            for sender in vec![sender; threads.min(count)] {
                let task =
                    move || sender.send(with_threads(Some(threads), drain).flatten()).is_ok();
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, task) {
                    outcome = Err(Error::Failed(format!("could not start a thread: {error}")));
                }
            }
            loop {
                halt.0.store(outcome.is_err(), Ordering::Relaxed);
                outcome = match outcomes.recv_timeout(POLL) {
                    Ok(other) => outcome.and(other),
                    Err(RecvTimeoutError::Timeout) => outcome.and_then(|()| monitor.check()),
                    Err(RecvTimeoutError::Disconnected) => return outcome,
                };
            }
        })
    }
}

/// Refuses draws that hold so many `numbers`, and of which one term has `most`.
pub(super) fn check_draws(numbers: f64, most: f64) -> Result<()> {
    if numbers > MOST_NUMBERS {
        return Err(Error::invalid("num_samples", "is too large: the draws would take over 2 GB"));
    }
    // A growing record, the result's copy of it, and a term's sum and diagnostics.
    check_room("num_samples", 4.0 * numbers + Draws::diagnostics_room(1, most as usize, 1))
}

/// Stops the other terms once one has failed, or the run has been interrupted.
struct Halt(AtomicBool);

impl Monitor for Halt {
    fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            Err(Error::Interrupted("the run has ended".into()))
        } else {
            Ok(())
        }
    }
}

/// The draws that a term needs for its error to be trusted, whatever the tolerance.
fn least_count(term: &Term, analysis: &Analysis, pilot: usize) -> f64 {
    let (count, needed) = (analysis.count as f64, least_ess(term));
    if !term.is_markov() && term.corners.len() == 1 {
        return count.max(LEAST_FIRST_DRAWS);
    }
    let pilots = if term.stuck.is_some() { MOST_STUCK_PILOTS } else { MOST_PILOTS };
    let growth = if analysis.least_ess >= needed {
        1.0
    } else {
        (1.2 * needed / analysis.least_ess).min(4.0)
    };
    (growth * count).min((pilots * pilot) as f64).max(count)
}

/// A long way is taken in stages, the last of which rests on a good part of the draws.
fn next_count(count: f64, planned: f64) -> f64 {
    if planned > 6.0 * count { (planned / 3.0).min(MOST_GROWTH * count) } else { planned }
}
