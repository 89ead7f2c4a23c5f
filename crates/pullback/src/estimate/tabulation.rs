//! The values of a quantity of interest at many points.

use super::{Draws, NAME_NUMBERS, numbered};
use crate::model::{Quantity, check_quantity_width};
use crate::run::{Error, Result, check_room_beside, for_each, numbers_in, thread_count, zeros};

/// Several tasks a thread even out points of unequal cost.
const TASKS_PER_THREAD: usize = 4;
/// No caller adds more rows at once.
const LARGEST_BATCH: usize = 4096;

/// A table with a row of outputs for each point, filled from the top.
pub(crate) struct Tabulation<'a> {
    qoi: &'a dyn Quantity,
    dim: usize,
    rows: usize,
    width: usize,
    values: Vec<f64>,
    /// The rows filled so far.
    pub done: usize,
    /// The numbers that the caller has allocated, and will fill along with the table.
    pub unwritten: f64,
}

impl<'a> Tabulation<'a> {
    /// An empty table for up to `rows` points of `dim` coordinates.
    pub fn new(qoi: &'a dyn Quantity, dim: usize, rows: usize) -> Self {
        Self { qoi, dim, rows, width: 0, values: Vec::new(), done: 0, unwritten: 0.0 }
    }

    /// Adds a row for each point. If the quantity fails, the rows before that point are kept.
    pub fn extend(&mut self, mut points: &[f64]) -> Result<()> {
        let (qoi, dim) = (self.qoi, self.dim);
        if self.width == 0 && !points.is_empty() {
            // One point shows the width, and so whether the table fits in memory.
            let mut outputs = Vec::new();
            qoi.evaluate(&points[..dim], dim, &mut outputs)?;
            check_quantity_width(outputs.len(), outputs.len())?;
            // A batch's outputs are held twice more.
            let room = numbers_in(&[self.rows + 3 * self.rows.min(LARGEST_BATCH), outputs.len()]);
            let names = NAME_NUMBERS * 2.0 * outputs.len() as f64;
            check_room_beside("qoi", room + names, self.unwritten)?;
            self.values = zeros("qoi", &[self.rows, outputs.len()])?;
            self.width = outputs.len();
            self.push(&outputs);
            points = &points[dim..];
        }
        let tasks = if qoi.is_concurrent() { TASKS_PER_THREAD * thread_count() } else { 1 };
        let parts = points.chunks((points.len() / dim).div_ceil(tasks).max(1) * dim);
        let mut parts: Vec<_> = parts.map(|points| (points, Vec::new())).collect();
        let width = self.width;
        let outcome = for_each(&mut parts, |(points, outputs)| {
            let (outcome, count) = (qoi.evaluate(points, dim, outputs), points.len() / dim);
            let found = outputs.len();
            if found > count * width || (outcome.is_ok() && found < count * width) {
                outputs.clear();
                let reason =
                    format!("returned {width} numbers for a point, and then {found} for {count}");
                return outcome.and(Err(Error::invalid("qoi", reason)));
            }
            outcome
        });
        for (points, outputs) in &parts {
            self.push(&outputs[..outputs.len() / width * width]);
            if outputs.len() < points.len() / dim * width {
                break;
            }
        }
        outcome
    }

    /// Moves the filled rows apart, to those that are `kept`, and fills the others with zeros.
    pub fn spread(&mut self, kept: impl Fn(usize) -> bool) {
        let (width, mut from) = (self.width, self.done);
        for row in (0..self.rows).rev() {
            if kept(row) {
                from -= 1;
                self.values.copy_within(from * width..(from + 1) * width, row * width);
            } else {
                self.values[row * width..][..width].fill(0.0);
            }
        }
        self.done = self.rows;
    }

    /// The filled rows as `chains` chains, with coordinates named `qoi[0]`, `qoi[1]`, ...
    pub fn finish(mut self, chains: usize) -> Draws {
        self.values.truncate(self.done * self.width);
        let names = numbered("qoi", self.width.max(1));
        Draws::from_run(self.values, chains, names.len(), Some(&names))
    }

    fn push(&mut self, outputs: &[f64]) {
        self.values[self.done * self.width..][..outputs.len()].copy_from_slice(outputs);
        self.done += outputs.len() / self.width;
    }
}
