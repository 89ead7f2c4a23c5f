//! Collects the draws of a run.

use serde::{Deserialize, Serialize};

use super::MCMCResult;
use crate::estimate::{Draws, SampleEstimator, numbered};
use crate::model::{Quantity, States, check_quantity_width};
use crate::run::{Error, Result, check_room, check_room_beside, numbers_in, zeros};

/// Room for the draws of a run, in their final order.
pub(super) struct Recorder<'a> {
    /// The argument to blame if memory runs out.
    name: &'static str,
    chains: usize,
    capacity: usize,
    kept: usize,
    /// It is full with this many draws, which is `capacity` unless they go on to a store.
    limit: usize,
    /// The draws before those that it holds, which are in a store.
    dropped: usize,
    /// Its width is 0 if only the quantity of interest is kept.
    points: Table,
    potentials: Table,
    qoi: Option<&'a dyn Quantity>,
    /// Its width is 0 until the quantity of interest has been evaluated.
    qois: Table,
    /// Where the chains were when the quantity of interest was last kept.
    last_points: Vec<f64>,
}

/// The last point of each chain, and its quantity of interest, which a chain that stays reuses.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tail {
    points: Vec<f64>,
    qois: Vec<f64>,
}

/// `capacity` rows for each chain.
struct Table {
    width: usize,
    values: Vec<f64>,
}

impl Table {
    #[inline]
    fn row(&mut self, slot: usize) -> &mut [f64] {
        &mut self.values[slot * self.width..][..self.width]
    }
}

impl<'a> Recorder<'a> {
    /// A recorder with room for `more` draws after those of `earlier`.
    pub fn new(
        name: &'static str,
        chains: &States,
        (qoi, keeps_points): (Option<&'a dyn Quantity>, bool),
        earlier: Option<&MCMCResult>,
        more: usize,
    ) -> Result<Self> {
        let table = |width| Table { width, values: Vec::new() };
        let (dim, chains) = (if keeps_points { chains.dim() } else { 0 }, chains.len());
        let (points, potentials, qois) = (table(dim), table(1), table(0));
        let mut recorder = Self {
            name,
            chains,
            capacity: 0,
            kept: 0,
            limit: 0,
            dropped: 0,
            points,
            potentials,
            qoi,
            qois,
            last_points: Vec::new(),
        };
        if let Some(earlier) = earlier.filter(|earlier| !earlier.xs().is_empty()) {
            let draws = earlier.draws();
            if draws.chains() != chains
                || if keeps_points { draws.dim() != dim } else { Some(draws) != earlier.qois() }
                || earlier.qois().is_some() != qoi.is_some()
            {
                return Err(Error::invalid("earlier", "belongs to another sampler"));
            }
            let (kept, capacity) = (draws.chain_len(), draws.chain_len().saturating_add(more));
            let width = dim + 1 + earlier.qois().map_or(0, Draws::dim);
            check_room(name, numbers_in(&[chains, capacity, width]))?;
            let copy = |values: &[f64], width| {
                spread(name, values, [chains, kept, width], capacity)
                    .map(|values| Table { width, values })
            };
            if keeps_points {
                recorder.points = copy(draws.values(), dim)?;
                let ends = draws.points().skip(kept - 1).step_by(kept);
                recorder.last_points = ends.flatten().copied().collect();
            }
            recorder.potentials = copy(earlier.potentials(), 1)?;
            if let Some(qois) = earlier.qois() {
                recorder.qois = copy(qois.values(), qois.dim())?;
            }
            (recorder.kept, recorder.capacity) = (kept, capacity);
        }
        recorder.reserve(more)?;
        Ok(recorder)
    }

    /// The draws kept from each chain.
    #[inline]
    pub fn kept(&self) -> usize {
        self.dropped + self.kept
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.kept == self.limit
    }

    /// Forgets all draws.
    pub fn clear(&mut self) {
        (self.kept, self.dropped) = (0, 0);
    }

    /// Makes room for `more` draws of each chain.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let capacity = self.kept.saturating_add(more);
        if capacity > self.capacity {
            check_room(
                self.name,
                numbers_in(&[self.chains, capacity, self.widths().iter().sum()]),
            )?;
            let [points, potentials, qois] =
                [&self.points, &self.potentials, &self.qois].map(|table| {
                    let shape = [self.chains, self.capacity, table.width];
                    spread(self.name, &table.values, shape, capacity)
                });
            (self.points.values, self.potentials.values, self.qois.values) =
                (points?, potentials?, qois?);
            self.capacity = capacity;
        }
        self.limit = self.capacity;
        Ok(())
    }

    /// The widths of the points, the potentials and the quantity of interest.
    pub fn widths(&self) -> [usize; 3] {
        [self.points.width, 1, self.qois.width]
    }

    /// Those three for one chain, from its draw numbered `first` on.
    pub fn since(&self, first: usize, chain: usize) -> [&[f64]; 3] {
        let (from, to) =
            (chain * self.capacity + first - self.dropped, chain * self.capacity + self.kept);
        [self.draws(), &self.potentials, &self.qois]
            .map(|table| &table.values[from * table.width..to * table.width])
    }

    /// The points, or the quantity of interest if only that is kept.
    fn draws(&self) -> &Table {
        if self.points.width > 0 { &self.points } else { &self.qois }
    }

    pub fn tail(&self) -> Tail {
        let mut tail = Tail::default();
        for chain in (0..self.chains).filter(|_| self.kept > 0) {
            let [point, _, qois] = self.since(self.kept() - 1, chain);
            tail.points.extend_from_slice(point);
            tail.qois.extend_from_slice(qois);
        }
        if self.points.width == 0 {
            tail.points.clone_from(&self.last_points);
        }
        tail
    }

    /// Holds only the `tail` of `stored` draws. It is full again at `goal` draws, if not before.
    pub fn continue_after(&mut self, stored: usize, tail: &Tail, goal: usize) -> Result<()> {
        self.kept = stored.min(1);
        self.dropped = stored - self.kept;
        self.limit = self.capacity.min(goal.saturating_sub(self.dropped));
        self.last_points.clone_from(&tail.points);
        let width = tail.qois.len() / self.chains;
        if width > self.qois.width {
            self.qois =
                Table { width, values: zeros(self.name, &[self.chains, self.capacity, width])? };
        }
        for (table, rows) in [(&mut self.points, &tail.points), (&mut self.qois, &tail.qois)] {
            let count = if table.width > 0 { self.chains } else { 0 };
            for (chain, row) in rows.chunks(table.width.max(1)).take(count).enumerate() {
                table.row(chain * self.capacity).copy_from_slice(row);
            }
        }
        Ok(())
    }

    /// Keeps the chains' states. There must be room.
    #[inline]
    pub fn keep(&mut self, states: &States) -> Result<()> {
        for (chain, densities) in states.densities().iter().enumerate() {
            let slot = chain * self.capacity + self.kept;
            let row = self.points.row(slot);
            row.copy_from_slice(&states.point(chain)[..row.len()]);
            self.potentials.values[slot] = densities.potential;
        }
        if let Some(qoi) = self.qoi {
            self.keep_qois(qoi, states)?;
        }
        self.kept += 1;
        Ok(())
    }

    /// Evaluates the quantity of interest for the chains that have moved since their last draw.
    #[inline(never)]
    fn keep_qois(&mut self, qoi: &dyn Quantity, states: &States) -> Result<()> {
        let (mut slots, mut points, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        let dim = states.dim();
        for chain in 0..self.chains {
            let last = self.last_points.get(chain * dim..(chain + 1) * dim);
            let (slot, width) = (chain * self.capacity + self.kept, self.qois.width);
            if self.kept > 0 && last == Some(states.point(chain)) {
                self.qois.values.copy_within((slot - 1) * width..slot * width, slot * width);
            } else {
                slots.push(slot);
                points.extend_from_slice(states.point(chain));
            }
        }
        if slots.is_empty() {
            return Ok(());
        }
        qoi.evaluate(&points, dim, &mut outputs)
            .map_err(|error| error.in_call(&points, slots.len()))?;
        let width = outputs.len() / slots.len();
        if self.qois.width == 0 {
            let rows = numbers_in(&[self.chains, self.capacity]);
            let unwritten = rows * (self.points.width + 1) as f64;
            check_room_beside(self.name, rows * width as f64, unwritten)?;
            let values = zeros(self.name, &[self.chains, self.capacity, width])?;
            self.qois = Table { width, values };
        }
        check_quantity_width(self.qois.width, width)?;
        for (&slot, values) in slots.iter().zip(outputs.chunks_exact(width)) {
            self.qois.row(slot).copy_from_slice(values);
        }
        states.points().clone_into(&mut self.last_points);
        Ok(())
    }

    /// A copy of the draws of a full recorder, if there is room to diagnose it.
    pub fn copy_draws(&self) -> Result<Draws> {
        self.copy(self.draws())
    }

    /// The same for the quantity of interest.
    pub fn copy_qois(&self) -> Result<Draws> {
        self.copy(&self.qois)
    }

    fn copy(&self, Table { width, values }: &Table) -> Result<Draws> {
        let diagnostics = Draws::diagnostics_room(self.chains, self.capacity, *width);
        check_room("ess", values.len() as f64 + diagnostics)?;
        Ok(Draws::from_run(values.clone(), self.chains, *width, None))
    }

    /// The draws kept so far, their potentials and their quantities of interest.
    pub fn finish(self, names: Option<&[String]>) -> (Draws, Vec<f64>, Option<Draws>) {
        let close_gaps = |Table { width, mut values }| {
            if self.kept < self.capacity {
                for chain in 1..self.chains {
                    let from = chain * self.capacity * width;
                    values.copy_within(from..from + self.kept * width, chain * self.kept * width);
                }
                values.truncate(self.chains * self.kept * width);
                values.shrink_to_fit();
            }
            values
        };
        let (dim, width) = (self.points.width, self.qois.width);
        let qois = (width > 0).then(|| {
            Draws::from_run(close_gaps(self.qois), self.chains, width, Some(&qoi_names(width)))
        });
        let draws = match &qois {
            Some(qois) if dim == 0 => qois.clone(),
            _ => Draws::from_run(close_gaps(self.points), self.chains, dim.max(1), names),
        };
        (draws, close_gaps(self.potentials), qois)
    }
}

pub(super) fn qoi_names(width: usize) -> Vec<String> {
    numbered("qoi", width)
}

/// Copies `values`, of the given shape (chains, rows, width), into `capacity` rows for each chain.
fn spread(name: &str, values: &[f64], shape: [usize; 3], capacity: usize) -> Result<Vec<f64>> {
    let [chains, rows, width] = shape;
    let mut spread = zeros(name, &[chains, capacity, width])?;
    for (chain, old) in values.chunks_exact((rows * width).max(1)).enumerate() {
        spread[chain * capacity * width..][..old.len()].copy_from_slice(old);
    }
    Ok(spread)
}
