//! The values that a term has drawn so far, and what they cost.

use std::time::{Duration, Instant};

use super::hierarchy::Corner;
use crate::estimate::{Draws, Tabulation};
use crate::model::{Quantity, Tally, check_quantity_width};
use crate::run::{Error, Result, prefer_huge_pages, with_room};

/// More points than this are worth sharing among threads.
const FEW_POINTS: usize = 16;

/// What a term has asked of one level.
#[derive(Debug, Clone, Default)]
pub(super) struct Spent {
    pub tally: Tally,
    /// The part of the evaluations that went before the first draw.
    pub on_burn_in: u64,
    /// The time that they took, the quantity of interest included, while it was being measured.
    pub time: Duration,
}

/// Does `work`, and adds the time that it takes to `total` if there is one.
#[inline]
pub(super) fn timed<T>(total: Option<&mut Duration>, work: impl FnOnce() -> T) -> T {
    let Some(total) = total else { return work() };
    let (start, outcome) = (Instant::now(), work());
    *total += start.elapsed();
    outcome
}

/// The quantity of interest on one corner of a term.
#[derive(Debug, Clone)]
pub(super) struct Series {
    pub corner: Corner,
    /// Its length; 0 before the first value.
    pub width: usize,
    /// In the order (draw, chain, entry).
    pub values: Vec<f64>,
    /// For each chain, the candidates that it accepted among the draws; empty without chains.
    pub moves: Vec<u64>,
}

impl Series {
    /// Appends the quantity at each point to `outputs`.
    pub fn evaluate(
        &mut self,
        qoi: Option<&dyn Quantity>,
        (points, dim): (&[f64], usize),
        outputs: &mut Vec<f64>,
    ) -> Result<()> {
        let (count, first) = (points.len() / dim, outputs.len());
        let outcome = match qoi {
            _ if count == 0 => return Ok(()),
            None => {
                self.width = dim;
                outputs.extend_from_slice(points);
                return Ok(());
            }
            Some(qoi) if count > FEW_POINTS && qoi.is_concurrent() => {
                let mut table = Tabulation::new(qoi, dim, count);
                table.extend(points).map(|()| outputs.extend(table.finish(1).values()))
            }
            Some(qoi) => qoi.evaluate(points, dim, outputs),
        };
        let checked = outcome.and_then(|()| self.check(&outputs[first..], points, dim));
        checked
            .inspect_err(|_| outputs.truncate(first))
            .map_err(|error| error.in_call(points, count))
    }

    fn check(&mut self, outputs: &[f64], points: &[f64], dim: usize) -> Result<()> {
        let count = points.len() / dim;
        if self.width == 0 {
            self.width = outputs.len() / count;
        }
        check_quantity_width(self.width, outputs.len() / count)?;
        check_quantity_width(self.width * count, outputs.len())?;
        outputs.iter().position(|value| !value.is_finite()).map_or(Ok(()), |at| {
            let (value, point) = (outputs[at], &points[at / self.width * dim..][..dim]);
            Err(Error::Failed(format!("the quantity of interest is {value} at {point:?}")))
        })
    }
}

/// All that a term has to show.
#[derive(Debug, Clone)]
pub(super) struct Record {
    pub chains: usize,
    /// One for each corner, with the term's own level first.
    pub series: Vec<Series>,
    /// One for each level of the hierarchy.
    pub spent: Vec<Spent>,
    pub is_timed: bool,
    pub burn_in: usize,
    pub subchain: usize,
    /// Reasons to doubt the term, as the rest of a sentence that begins with its name.
    pub doubts: Vec<String>,
    /// What the weights of independent candidates say, if they have a heavy tail.
    pub tail_doubt: Option<String>,
}

impl Record {
    /// `chains` is `None` for independent draws.
    pub fn new(corners: Vec<Corner>, chains: Option<usize>, levels: usize, is_timed: bool) -> Self {
        let moves = vec![0; chains.unwrap_or(0)];
        let series = |corner| Series { corner, width: 0, values: Vec::new(), moves: moves.clone() };
        Self {
            chains: chains.unwrap_or(1),
            series: corners.into_iter().map(series).collect(),
            spent: vec![Spent::default(); levels],
            is_timed,
            burn_in: 0,
            subchain: 0,
            doubts: Vec::new(),
            tail_doubt: None,
        }
    }

    /// The draws of each chain that all corners have.
    pub fn len(&self) -> usize {
        let len = |series: &Series| series.values.len() / (self.chains * series.width).max(1);
        self.series.iter().map(len).min().unwrap_or(0)
    }

    /// Makes room for `len` draws of each chain at once, if it can, since growing copies them.
    pub fn expect(&mut self, len: usize) {
        for Series { values, width, .. } in &mut self.series {
            let more = (len * self.chains * *width).saturating_sub(values.len());
            if values.try_reserve(more).is_ok() {
                prefer_huge_pages(values);
            }
        }
    }

    /// Ends the timing. `settle` gets the seconds of each level, and returns those that count.
    pub fn stop_clocks(&mut self, settle: impl FnOnce(Vec<f64>) -> Result<Vec<f64>>) -> Result<()> {
        if std::mem::take(&mut self.is_timed) {
            let times = settle(self.spent.iter().map(|spent| spent.time.as_secs_f64()).collect())?;
            for (spent, time) in self.spent.iter_mut().zip(times) {
                spent.time = Duration::try_from_secs_f64(time).unwrap_or_default();
            }
        }
        Ok(())
    }

    /// The cost of all evaluations, and that of one more draw of each chain.
    pub fn costs(&self, costs: &[f64]) -> (f64, f64) {
        let sum = |count: fn(&Spent) -> u64| -> f64 {
            self.spent.iter().zip(costs).map(|(spent, cost)| count(spent) as f64 * cost).sum()
        };
        let drawing = sum(|spent| spent.tally.evaluations - spent.on_burn_in);
        (sum(|spent| spent.tally.evaluations), drawing / self.len().max(1) as f64)
    }
}

/// The first `len` rows of `values`, which are in the order (draw, chain, entry), as chains.
pub(super) fn by_chain(
    values: &[f64],
    [len, chains, width]: [usize; 3],
    names: &[String],
) -> Draws {
    let (values, mut ordered) = (&values[..len * chains * width], with_room(len * chains * width));
    if chains == 1 {
        ordered.extend_from_slice(values);
    } else {
        for chain in 0..chains {
            for row in values.chunks_exact(chains * width) {
                ordered.extend(row[chain * width..][..width].iter().copied());
            }
        }
    }
    Draws::from_run(ordered, chains, width, Some(names))
}
