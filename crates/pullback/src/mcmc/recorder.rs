//! Collects the draws and the acceptance counts of a run.

use crate::estimate::Draws;
use crate::model::States;
use crate::run::{Result, zeros};

/// Room for all draws of a run, in their final order.
pub(super) struct Recorder {
    dim: usize,
    capacity: usize,
    values: Vec<f64>,
    potentials: Vec<f64>,
    kept: usize,
    /// For each chain, how many of the last `steps` steps were accepted.
    pub moves: Vec<u64>,
    steps: u64,
}

impl Recorder {
    /// Blames `name` if `capacity` draws for each chain do not fit in memory.
    pub fn new(name: &str, chains: usize, capacity: usize, dim: usize) -> Result<Self> {
        Ok(Self {
            dim,
            capacity,
            values: zeros(name, &[chains, capacity, dim])?,
            potentials: zeros(name, &[chains, capacity])?,
            kept: 0,
            moves: vec![0; chains],
            steps: 0,
        })
    }

    /// Forgets everything so far.
    pub fn clear(&mut self) {
        (self.kept, self.steps) = (0, 0);
        self.moves.fill(0);
    }

    #[inline]
    pub fn count(&mut self, accepted: &[bool]) {
        self.steps += 1;
        self.moves.iter_mut().zip(accepted).for_each(|(sum, &moved)| *sum += u64::from(moved));
    }

    #[inline]
    pub fn keep(&mut self, states: &States) {
        for (chain, densities) in states.densities().iter().enumerate() {
            let slot = chain * self.capacity + self.kept;
            self.values[slot * self.dim..][..self.dim].copy_from_slice(states.point(chain));
            self.potentials[slot] = densities.potential;
        }
        self.kept += 1;
    }

    pub fn acceptance_rate(&self) -> f64 {
        self.moves.iter().sum::<u64>() as f64 / (self.steps as f64 * self.moves.len() as f64)
    }

    /// The draws kept so far and their potentials.
    pub fn finish(self, names: Option<&[String]>) -> (Draws, Vec<f64>) {
        let chains = self.moves.len();
        let close_gaps = |mut values: Vec<f64>, width: usize| {
            if self.kept < self.capacity {
                for chain in 1..chains {
                    let from = chain * self.capacity * width;
                    values.copy_within(from..from + self.kept * width, chain * self.kept * width);
                }
                values.truncate(chains * self.kept * width);
                values.shrink_to_fit();
            }
            values
        };
        let draws = Draws::from_run(close_gaps(self.values, self.dim), chains, self.dim, names);
        (draws, close_gaps(self.potentials, 1))
    }
}
