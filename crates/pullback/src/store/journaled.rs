//! Models that ask the journal first, and tell it what is new.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::examiner::{Answer, Examiner};
use super::ledger::Ledger;
use crate::model::{
    Extra, Finished, Model, OnError, Quantity, Workers, called_like, check_quantity_width,
};
use crate::run::{Error, Result, locked};

thread_local! {
    static ROWS: Cell<Vec<f64>> = const { Cell::new(Vec::new()) };
    /// When this thread last recorded a call. So its next call is timed with one look at the clock.
    static LAST_RECORD: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// One model's way to the journal.
pub struct Channel<'a> {
    ledger: &'a Mutex<Ledger>,
    index: usize,
    salt: u64,
    pub examiner: Examiner<'a>,
}

/// What is asked of a model.
#[derive(Clone, Copy)]
struct Call<'p> {
    points: &'p [f64],
    dim: usize,
    extra: Extra,
    /// Whether no other call can be in flight beside it.
    is_alone: bool,
    /// Whether a row is a value and its extra, or all outputs.
    is_scalar: bool,
}

impl Call<'_> {
    /// Whether its one point is followed by a direction, along which the gradient is differentiated.
    fn is_hessian_action(&self) -> bool {
        self.extra == Extra::Gradient && !self.is_scalar
    }
}

/// Appends a row for each of the points.
type Compute<'c> = dyn Fn(&[f64], &mut Vec<f64>) -> Result<()> + 'c;

fn failed_before() -> Error {
    Error::model("it failed there before the run was resumed")
}

impl<'a> Channel<'a> {
    pub fn new(ledger: &'a Mutex<Ledger>, index: usize, examiner: Examiner<'a>) -> Self {
        Self { ledger, index, salt: xxh3_64(examiner.name.as_bytes()), examiner }
    }

    fn ledger(&self) -> MutexGuard<'a, Ledger> {
        locked(self.ledger)
    }

    #[inline]
    fn key(&self, points: &[f64], extra: Extra) -> u128 {
        xxh3_128_with_seed(bytemuck::cast_slice(points), self.salt ^ extra as u64)
    }

    /// Uses up the journal's entry for `points`, appends its numbers to `row` and returns its index.
    fn take(
        &self,
        ledger: &mut Ledger,
        (call, points): (Call, &[f64]),
        row: &mut Vec<f64>,
    ) -> Result<Option<usize>> {
        let start = row.len();
        let entry = ledger.journal.take(self.key(points, call.extra), row)?;
        if row.len() > start && !call.is_hessian_action() {
            self.examiner.note_replayed(points, &row[start..]);
        }
        Ok(entry)
    }

    /// What the journal knows of `point`, which it keeps for a replay.
    pub fn recall(&self, point: &[f64]) -> Result<Option<Answer>> {
        let (journal, mut row) = (&mut self.ledger().journal, Vec::new());
        for extra in [Extra::Nothing, Extra::Gradient, Extra::Residuals] {
            if let Some(entry) = journal.take(self.key(point, extra), &mut row)? {
                journal.put_back(entry);
                break;
            }
        }
        Ok((!row.is_empty()).then(|| self.examiner.answer(point, &row)))
    }

    /// Writes a row for each point into the empty `rows`.
    fn call(&self, call: Call, rows: &mut Vec<f64>, compute: &Compute) -> Result<()> {
        let mut ledger = self.ledger();
        if ledger.journal.is_replaying() {
            return self.replay(ledger, call, rows, compute);
        }
        if call.is_alone {
            ledger.journal.settle();
        }
        ledger.permit(call.is_alone)?;
        drop(ledger);
        self.examiner.try_replayed()?;
        let outcome = compute(call.points, rows);
        self.record(call, outcome.as_ref().map(|()| &rows[..]), None)?;
        outcome
    }

    #[cold]
    fn replay(
        &self,
        mut ledger: MutexGuard<'a, Ledger>,
        call: Call,
        rows: &mut Vec<f64>,
        compute: &Compute,
    ) -> Result<()> {
        // This finds a single point, or a batch that failed as a whole.
        if self.take(&mut ledger, (call, call.points), rows)?.is_some() {
            return if rows.is_empty() { Err(failed_before()) } else { Ok(()) };
        }
        let (mut known, mut missing, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        for point in call.points.chunks_exact(call.dim) {
            let start = known.len();
            let entry = self.take(&mut ledger, (call, point), &mut known)?;
            missing.extend(point.iter().filter(|_| entry.is_none()));
            taken.push(entry.map(|entry| (entry, start..known.len())));
        }
        let (mut outcome, mut fresh) = (Ok(()), Vec::new());
        if taken.iter().flatten().any(|(_, row)| row.is_empty()) {
            outcome = Err(failed_before());
        } else if !missing.is_empty() {
            ledger.permit(call.is_alone)?;
            drop(ledger);
            self.examiner.try_replayed()?;
            outcome = compute(&missing, &mut fresh);
            match &outcome {
                Ok(()) => self.record(Call { points: &missing, ..call }, Ok(&fresh), None),
                Err(error) => self.record(call, Err(error), None),
            }?;
            ledger = self.ledger();
        }
        if outcome.is_err() {
            // The points of a failed batch are asked for again, one by one.
            taken.iter().flatten().for_each(|(entry, _)| ledger.journal.put_back(*entry));
            return outcome;
        }
        let mut fresh = fresh.chunks((fresh.len() * call.dim / missing.len().max(1)).max(1));
        for found in taken {
            rows.extend(
                found.map_or_else(|| fresh.next().unwrap_or_default(), |(_, at)| &known[at]),
            );
        }
        Ok(())
    }

    /// Without `began`, the call is taken to have begun when this thread's last one ended.
    fn record(
        &self,
        call: Call,
        outcome: Result<&[f64], &Error>,
        began: Option<Instant>,
    ) -> Result<()> {
        let now = Instant::now();
        let work =
            began.or(LAST_RECORD.replace(Some(now))).map_or(Duration::MAX, |began| now - began);
        let (mut ledger, count) = (self.ledger(), call.points.len() / call.dim);
        match outcome {
            Ok(rows) if !rows.is_empty() && rows.len().is_multiple_of(count) => {
                let width = rows.len() / count;
                for (point, row) in call.points.chunks_exact(call.dim).zip(rows.chunks_exact(width))
                {
                    ledger.journal.push(self.key(point, call.extra), row);
                }
                let outputs = if call.is_scalar { 1 } else { width };
                if !call.is_hessian_action() {
                    ledger.witness(self.index, call.points, call.dim, rows, outputs);
                }
            }
            Err(Error::Model { .. }) if self.examiner.on_error == OnError::Reject => {
                ledger.journal.push_failure(self.key(call.points, call.extra), count);
            }
            // This stops the run, and the point is tried again when it resumes.
            _ => return Ok(()),
        }
        ledger.note_time(now);
        ledger.recorded(work)
    }

    /// Gives `workers` the points that the journal lacks, and records each as it finishes.
    fn call_workers(
        &self,
        call: Call,
        workers: &dyn Workers,
        finished: &mut Finished,
    ) -> Result<()> {
        let (mut places, mut missing, mut row) = (Vec::new(), Vec::new(), Vec::new());
        self.ledger().journal.settle();
        for (index, point) in call.points.chunks_exact(call.dim).enumerate() {
            row.clear();
            let entry = self.take(&mut self.ledger(), (call, point), &mut row)?;
            match entry {
                Some(_) if row.is_empty() => finished(index, Err(failed_before()))?,
                Some(_) => finished(index, Ok(&row))?,
                None => {
                    places.push(index);
                    missing.extend_from_slice(point);
                }
            }
        }
        if places.is_empty() {
            return Ok(());
        }
        self.ledger().permit(true)?;
        self.examiner.try_replayed()?;
        let began = Instant::now();
        workers.evaluate_each(&missing, call.dim, call.extra, &mut |index, row| {
            let Some(&place) = places.get(index) else { return finished(usize::MAX, row) };
            let points = &missing[index * call.dim..][..call.dim];
            self.record(Call { points, ..call }, row.as_ref().copied(), Some(began))?;
            finished(place, row)?;
            self.ledger().check_time()
        })
    }
}

/// A [`Model`] under a store's journal. It comes from [`Session::model`](super::Session::model).
pub struct JournaledModel<'a> {
    channel: Channel<'a>,
    model: &'a dyn Model,
    is_alone: bool,
}

impl<'a> JournaledModel<'a> {
    pub(super) fn new(channel: Channel<'a>, model: &'a dyn Model) -> Self {
        Self { channel, model, is_alone: !model.is_concurrent() }
    }

    pub(super) fn examiner(&self) -> &Examiner<'a> {
        &self.channel.examiner
    }

    fn fill(
        &self,
        points: &[f64],
        values: &mut [f64],
        extra: Extra,
        extras: &mut [f64],
    ) -> Result<()> {
        let (dim, width) = (points.len() / values.len(), extras.len() / values.len());
        let compute =
            |points: &[f64], rows: &mut _| self.model.write_rows(points, dim, extra, rows);
        let mut rows = ROWS.take();
        rows.clear();
        let call = Call { points, dim, extra, is_alone: self.is_alone, is_scalar: true };
        self.channel.call(call, &mut rows, &compute)?;
        if rows.len() != values.len() + extras.len() {
            let reason = "gives another number of outputs than it did when they were stored";
            return Err(Error::invalid("model", reason));
        }
        for (at, row) in rows.chunks_exact(1 + width).enumerate() {
            values[at] = row[0];
            extras[at * width..][..width].copy_from_slice(&row[1..]);
        }
        ROWS.set(rows);
        Ok(())
    }
}

impl Model for JournaledModel<'_> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.fill(points, values, Extra::Nothing, &mut [])
    }

    fn has_gradient(&self) -> bool {
        self.model.has_gradient()
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        self.fill(points, values, Extra::Gradient, gradients)
    }

    fn has_hessian_action(&self) -> bool {
        self.model.has_hessian_action()
    }

    fn hessian_action(&self, point: &[f64], direction: &[f64], action: &mut [f64]) -> Result<()> {
        let (points, mut row) = (&[point, direction].concat(), Vec::new());
        let extra = Extra::Gradient;
        let call = Call { points, dim: points.len(), extra, is_alone: true, is_scalar: false };
        self.channel.call(call, &mut row, &|_, row| {
            row.resize(point.len(), 0.0);
            self.model.hessian_action(point, direction, row)
        })?;
        action.iter_mut().zip(row).for_each(|(entry, found)| *entry = found);
        Ok(())
    }

    fn residual_count(&self) -> usize {
        self.model.residual_count()
    }

    fn evaluate_with_residuals(
        &self,
        points: &[f64],
        values: &mut [f64],
        residuals: &mut [f64],
    ) -> Result<()> {
        self.fill(points, values, Extra::Residuals, residuals)
    }

    called_like!(model);
}

impl Workers for JournaledModel<'_> {
    fn evaluate_each(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        let workers =
            self.model.workers().ok_or_else(|| Error::invalid("model", "has no workers"))?;
        let call = Call { points, dim, extra, is_alone: true, is_scalar: true };
        self.channel.call_workers(call, workers, finished)
    }
}

/// A [`Quantity`] under a store's journal. It comes from
/// [`Session::quantity`](super::Session::quantity).
pub struct JournaledQuantity<'a> {
    channel: Channel<'a>,
    qoi: &'a dyn Quantity,
}

impl<'a> JournaledQuantity<'a> {
    pub(super) fn new(channel: Channel<'a>, qoi: &'a dyn Quantity) -> Self {
        Self { channel, qoi }
    }

    pub(super) fn examiner(&self) -> &Examiner<'a> {
        &self.channel.examiner
    }
}

impl Quantity for JournaledQuantity<'_> {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()> {
        if let Some(workers) = self.workers() {
            return workers.append(points, dim, outputs);
        }
        let is_alone = !self.is_concurrent();
        // Point by point if nothing speaks against it, so that each is kept as soon as it is done.
        let len = if is_alone && !self.is_pointwise() { points.len() } else { dim };
        let mut found = vec![Vec::new(); points.len() / len];
        let outcome = points.chunks(len).zip(&mut found).try_for_each(|(points, rows)| {
            let call = Call { points, dim, extra: Extra::Nothing, is_alone, is_scalar: false };
            self.channel.call(call, rows, &|points, rows| self.qoi.evaluate(points, dim, rows))
        });
        for rows in found.iter().take_while(|rows| outcome.is_ok() || !rows.is_empty()) {
            check_quantity_width(found[0].len(), rows.len())?;
            outputs.extend_from_slice(rows);
        }
        outcome
    }

    called_like!(qoi);
}

impl Workers for JournaledQuantity<'_> {
    fn evaluate_each(
        &self,
        points: &[f64],
        dim: usize,
        extra: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        let workers = self.qoi.workers().ok_or_else(|| Error::invalid("qoi", "has no workers"))?;
        let call = Call { points, dim, extra, is_alone: true, is_scalar: false };
        self.channel.call_workers(call, workers, finished)
    }
}
