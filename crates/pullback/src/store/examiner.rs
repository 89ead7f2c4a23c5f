//! Tells whether a model is still the one that a store holds, by evaluating stored points again.
//!
//! The manifest has one recent call, with its points. The journal has only digests, so its points
//! are known as a replay asks for them, or from the stored draws.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Store;
use super::directory::Directory;
use super::ledger::telling_size;
use super::manifest::Witness;
use super::spread::Spread;
use crate::model::{Evaluator, Model, OnError, Quantity, Returns};
use crate::run::{Result, locked, with_threads};

/// The share of a call's time limit that may go to points beyond the recent one.
const TIME_SHARE: f64 = 0.1;
/// A change at those must be this many times what two evaluations of a point differ by.
const ABOVE_SCATTER: f64 = 1e3;

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Model(&'a dyn Model),
    Quantity(&'a dyn Quantity),
}

/// What a model gave at a point.
#[derive(PartialEq)]
pub struct Answer {
    pub point: Vec<f64>,
    pub outputs: Vec<f64>,
    /// How far from it the stored outputs may be.
    pub doubt: f64,
}

pub struct Examiner<'a> {
    pub name: String,
    pub on_error: OnError,
    /// The most points that there is time to try. It is 0 if none are to be.
    pub most: usize,
    subject: Subject<'a>,
    directory: &'a Directory,
    tolerance: f64,
    telling_size: f64,
    /// What a replay has met and is still to be tried, or why the store was refused.
    replayed: Mutex<Result<Spread<Answer>, String>>,
    has_replayed: AtomicBool,
}

impl<'a> Examiner<'a> {
    /// Refuses a subject that no longer gives what `witness` says.
    pub fn new(
        (name, subject, on_error): (&str, Subject<'a>, OnError),
        witness: &Witness,
        (store, directory): (&Store, &'a Directory),
    ) -> Result<Self> {
        let mut this = Self {
            name: name.into(),
            on_error,
            most: 0,
            subject,
            directory,
            tolerance: store.tolerance,
            telling_size: telling_size(witness.outputs.iter()),
            replayed: Mutex::new(Ok(Spread::default())),
            has_replayed: AtomicBool::new(false),
        };
        if !witness.points.is_empty() && store.tolerance < f64::INFINITY {
            let began = Instant::now();
            this.try_recent(witness)?;
            let fitting = |limit: Duration| limit.div_duration_f64(began.elapsed());
            this.most = store.max_time.map_or(usize::MAX, |t| (TIME_SHARE * fitting(t)) as usize);
        }
        Ok(this)
    }

    fn try_recent(&self, Witness { dim, points, outputs }: &Witness) -> Result<()> {
        let width = outputs.len() / (points.len() / dim);
        let agree = |then: &[f64], now: &[f64]| change(then, now, 0.0, 0.0) <= self.tolerance;
        let inside = outputs.iter().rposition(|y| y.abs() < self.telling_size);
        let outside = outputs.iter().rposition(|y| y.is_infinite());
        for at in inside.into_iter().chain(outside).map(|at| at / width) {
            let (point, then) = (&points[at * dim..][..*dim], &outputs[at * width..][..width]);
            let now = self.evaluate(point, *dim, OnError::Raise)?;
            if agree(then, &now) {
                continue;
            }
            // A solver that takes a batch in common steps gives a point another value on its own.
            if outputs.len() > width {
                let batch = self.evaluate(points, *dim, OnError::Raise)?;
                let mut rows = outputs.chunks(width).zip(batch.chunks(width));
                if batch.len() == outputs.len() && rows.all(|(then, now)| agree(then, now)) {
                    return Ok(());
                }
            }
            return Err(self.directory.refusal(self.accusation(point, then, &now)));
        }
        Ok(())
    }

    /// Refuses a subject that no longer gives these answers.
    pub fn try_answers(&self, answers: &[Answer]) -> Result<()> {
        self.find_change(answers)?.map_or(Ok(()), |reason| Err(self.directory.refusal(reason)))
    }

    fn find_change(&self, answers: &[Answer]) -> Result<Option<String>> {
        // One point could not show that the subject's values depend on their batch.
        let [first, _, ..] = answers else { return Ok(None) };
        let points: Vec<f64> = answers.iter().flat_map(|answer| &answer.point).copied().collect();
        let together = self.evaluate(&points, first.point.len(), self.on_error)?;
        let rows = || answers.iter().zip(together.chunks((together.len() / answers.len()).max(1)));
        // A value that happens to be near 0 still has the rounding of the others.
        let mut sizes: Vec<f64> = answers.iter().map(|answer| size(&answer.outputs)).collect();
        let usual = *sizes.select_nth_unstable_by(answers.len() / 2, f64::total_cmp).1;
        let changes = rows().map(|(then, now)| change(&then.outputs, now, usual, then.doubt));
        let worst = changes.zip(rows()).max_by(|one, other| one.0.total_cmp(&other.0));
        let Some((worst, (then, now))) = worst.filter(|worst| worst.0 > self.tolerance) else {
            return Ok(None);
        };
        // The batches that the answers came from are gone. Noise and rare failures show here too.
        for (answer, in_batch) in rows() {
            let alone = self.evaluate(&answer.point, answer.point.len(), self.on_error)?;
            let scatter = |one, other| change(one, other, usual, 0.0);
            if ABOVE_SCATTER * scatter(in_batch, &alone).max(scatter(&alone, in_batch)) >= worst {
                return Ok(None);
            }
        }
        Ok(Some(self.accusation(&then.point, &then.outputs, now)))
    }

    /// The part of a journal's row that is compared.
    pub fn answer(&self, point: &[f64], row: &[f64]) -> Answer {
        Answer { point: point.into(), outputs: self.outputs(row).into(), doubt: 0.0 }
    }

    fn outputs<'r>(&self, row: &'r [f64]) -> &'r [f64] {
        if matches!(self.subject, Subject::Model(_)) { &row[..row.len().min(1)] } else { row }
    }

    /// Notes a row that the journal has answered with.
    pub fn note_replayed(&self, point: &[f64], row: &[f64]) {
        let is_telling = self.outputs(row).iter().any(|y| y.abs() < self.telling_size);
        if self.most > 0
            && (is_telling || self.outputs(row).iter().any(|y| y.is_infinite()))
            && let Ok(spread) = &mut *locked(&self.replayed)
        {
            spread.offer(point, is_telling, || self.answer(point, row));
            self.has_replayed.store(true, Ordering::Release);
        }
    }

    /// Tries some of those, before the subject's new answers are mixed with them.
    #[inline]
    pub fn try_replayed(&self) -> Result<()> {
        if self.has_replayed.load(Ordering::Acquire) { self.try_replayed_now() } else { Ok(()) }
    }

    #[cold]
    fn try_replayed_now(&self) -> Result<()> {
        let mut replayed = locked(&self.replayed);
        if let Ok(spread) = &mut *replayed {
            let answers = std::mem::take(spread).chosen(self.most);
            // The other threads may all be waiting for this lock.
            if let Some(reason) = with_threads(Some(1), || self.find_change(&answers))?? {
                *replayed = Err(reason);
            }
        }
        replayed.as_ref().map_err(|reason| self.directory.refusal(reason))?;
        self.has_replayed.store(false, Ordering::Release);
        Ok(())
    }

    /// The outputs as the journal would hold them, whether they are densities or potentials.
    fn evaluate(&self, points: &[f64], dim: usize, on_error: OnError) -> Result<Vec<f64>> {
        let mut outputs = Vec::new();
        match self.subject {
            Subject::Quantity(qoi) => qoi.evaluate(points, dim, &mut outputs)?,
            Subject::Model(model) => {
                outputs.resize(points.len() / dim, 0.0);
                let mut evaluator = Evaluator::new(model, Returns::LogDensity, on_error);
                evaluator.call_model(points, &mut outputs, &mut [])?;
            }
        }
        Ok(outputs)
    }

    fn accusation(&self, point: &[f64], then: &[f64], now: &[f64]) -> String {
        let (name, [point, then, now]) = (&self.name, [point, then, now].map(brief));
        format!(
            "holds a run of another model: at {point} {name} gave {then}, and now gives {now}. Use another path, or if the model is only noisy, raise the store's tolerance"
        )
    }
}

fn size(outputs: &[f64]) -> f64 {
    outputs.iter().filter(|y| y.is_finite()).fold(0.0, |size, y| y.abs().max(size))
}

/// The largest difference beyond `doubt`, over the size of `then` or else `least_size`. A NaN may
/// have been a passing failure, so anything may follow it.
fn change(then: &[f64], now: &[f64], least_size: f64, doubt: f64) -> f64 {
    let gaps = then.iter().zip(now).map(|(then, now)| match (then.is_finite(), now.is_finite()) {
        (true, true) => (then - now).abs() - doubt,
        (true, false) => f64::INFINITY,
        (false, true) if then.is_infinite() => f64::INFINITY,
        (false, _) => 0.0,
    });
    match gaps.fold(0.0, f64::max) {
        _ if then.len() != now.len() => f64::INFINITY,
        0.0 => 0.0,
        gap => gap / size(then).max(least_size),
    }
}

fn brief(numbers: &[f64]) -> String {
    match numbers {
        [number] => format!("{number:?}"),
        _ if numbers.len() <= 8 => format!("{numbers:?}"),
        _ => format!("{:?} and {} more", &numbers[..8], numbers.len() - 8),
    }
}
