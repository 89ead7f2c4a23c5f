//! Reference points for Monte Carlo, random or quasi-random.

use crate::estimate::Dependence;
use crate::math::sobol::Sobol;
use crate::model::next_batch_len;
use crate::run::{
    Error, Monitor, Progress, Purpose, Result, Stream, check, fill_normal, numbers_in, stream,
};

/// With 16 replicates, an error estimate is itself good to about a fifth.
const LEAST_REPLICATES: usize = 16;

/// Where Monte Carlo takes its points from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Points {
    /// Independent draws.
    #[default]
    Random,
    /// Independent scramblings of the Sobol points, whose spread gives the error.
    ///
    /// The number of points is rounded down to equal replicates.
    Sobol {
        /// How many. `None` takes from 16 to 31, so that the length of each is a power of two.
        replicates: Option<usize>,
    },
}

/// The reference points of one run, handed out in batches.
pub(super) struct Source {
    dim: usize,
    stream: Stream,
    sobol: Option<Sobol>,
    replicate_len: usize,
    /// The points of the whole run.
    pub len: usize,
}

impl Source {
    pub fn new(points: Points, n: usize, dim: usize, seed: u64) -> Result<Self> {
        check::at_least_one("n", n)?;
        let mut stream = stream(seed, Purpose::Draws, 0);
        let Points::Sobol { replicates } = points else {
            return Ok(Self { dim, stream, sobol: None, replicate_len: n, len: n });
        };
        let (replicates, replicate_len) = match replicates {
            Some(count) if (2..=n).contains(&count) => (count, n / count),
            Some(count) => {
                let reason = format!("must be from 2 to n = {n}, not {count}");
                return Err(Error::invalid("replicates", reason));
            }
            None => {
                let power = (n / LEAST_REPLICATES).max(1).ilog2();
                (n >> power, 1 << power)
            }
        };
        if replicate_len > Sobol::MAX_LEN {
            return Err(Error::invalid("n", "is too large: a replicate has at most 2**30 points"));
        }
        let sobol = Some(Sobol::new(dim, &mut stream)?);
        Ok(Self { dim, stream, sobol, replicate_len, len: replicates * replicate_len })
    }

    /// The numbers that a batch takes on its way through a map and a model.
    pub fn batch_room(&self) -> f64 {
        numbers_in(&[6, next_batch_len(usize::MAX / 2, self.dim).min(self.len) + 4, self.dim])
    }

    /// Gives `work` each batch of points, and the number that came before it.
    pub fn for_each_batch(
        &mut self,
        monitor: &dyn Monitor,
        mut work: impl FnMut(usize, &[f64]) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut done, total) = (Vec::new(), 0, self.len);
        while done < total {
            let (first, count) = (done, next_batch_len(batch.len() / self.dim, self.dim));
            done = total.min(first + count);
            batch.resize((done - first) * self.dim, 0.0);
            self.fill(first, &mut batch)?;
            work(first, &batch)?;
            if 10 * done / total > 10 * first / total {
                monitor.report(&Progress::Sampling { done, total, acceptance_rate: None });
            }
            monitor.check()?;
        }
        Ok(())
    }

    /// The number of "chains" in the first `done` points, and how the points depend on each other.
    ///
    /// Unfinished replicates are taken as independent draws, which overstates their error.
    pub fn layout(&self, done: usize) -> (usize, Dependence) {
        match self.sobol {
            Some(_) if done == self.len => (done / self.replicate_len, Dependence::Replicates),
            _ => (1, Dependence::Independent),
        }
    }

    fn fill(&mut self, mut first: usize, mut batch: &mut [f64]) -> Result<()> {
        let Some(sobol) = &mut self.sobol else {
            fill_normal(&mut self.stream, batch);
            return Ok(());
        };
        while !batch.is_empty() {
            if first.is_multiple_of(self.replicate_len) {
                sobol.restart(&mut self.stream);
            }
            let left = self.replicate_len - first % self.replicate_len;
            let part;
            (part, batch) = batch.split_at_mut(batch.len().min(left * self.dim));
            sobol.fill_normal(part)?;
            first += part.len() / self.dim;
        }
        Ok(())
    }
}
