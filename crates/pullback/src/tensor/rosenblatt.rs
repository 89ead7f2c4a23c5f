//! The Rosenblatt transport of a squared tensor train, on signed tail probabilities.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use pulp::{Arch, Simd, WithSimd};

use super::TensorTrain;
use super::conditional::Conditional;
use super::element::{LINEAR_TERMS, MAX_TERMS};
use super::roster::Roster;
use super::stages::{Group, Stages};
use crate::math::dispatch::arch;
use crate::math::lanes::{Aligned, Lanes, lane_count};

/// The most vectors of points that go through each stage together, which hides its latency.
const MAX_GROUPS: usize = 8;
/// Products of densities are kept within this, so that two can be multiplied.
const RANGE: Range<f64> = 1e-150..1e150;

/// Which way points go through the conditional distribution functions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// From uniform probabilities to draws.
    Quantile,
    /// From draws to uniform probabilities.
    Cdf,
}

/// A long product of densities, which takes a logarithm only when it nears the range's end.
#[derive(Debug, Clone, Copy)]
pub struct LogProduct {
    factor: f64,
    log: f64,
}

impl LogProduct {
    pub const ONE: Self = Self { factor: 1.0, log: 0.0 };

    #[inline]
    pub fn ln(self) -> f64 {
        self.log + self.factor.ln()
    }
}

#[inline(always)]
fn rescale(factor: &mut f64, log: &mut f64) {
    if *factor < RANGE.start || *factor > RANGE.end {
        (*factor, *log) = (1.0, *log + factor.ln());
    }
}

/// The triangular map between the uniform law and the density (1 − τ) g²/‖g‖² + τ on the unit
/// cube, where g is a tensor train and τ is the defensive weight.
///
/// Cui and Dolgov (2022), "Deep composition of tensor trains using squared inverse Rosenblatt
/// transports".
#[derive(Debug, Clone)]
pub struct Rosenblatt {
    pub(super) conditionals: Vec<Arc<Conditional>>,
    pub(super) defensive: f64,
    pub(super) arch: Arch,
    /// Whether every basis is of order 1.
    pub(super) is_linear: bool,
    /// Numbers in a point's row vector G, which is stored twice over.
    pub(super) row_len: usize,
    /// The most vectors of scratch that one point needs in any core.
    product_vectors: usize,
    result_vectors: usize,
}

impl Rosenblatt {
    pub fn new(train: TensorTrain, defensive: f64) -> Self {
        Self::for_arch(train, defensive, arch())
    }

    pub(super) fn for_arch(mut train: TensorTrain, defensive: f64, arch: Arch) -> Self {
        train.orthonormalise();
        let TensorTrain { grids, cores } = train;
        let lanes = lane_count(arch);
        let conditionals: Vec<_> = cores
            .iter()
            .zip(&grids)
            .map(|(core, grid)| Arc::new(Conditional::new(core, grid, lanes)))
            .collect();
        let most = |of: fn(&Conditional) -> usize| {
            conditionals.iter().map(|core| of(core)).max().unwrap_or(1)
        };
        let right_vectors = most(|core| core.right_vectors);
        let order = most(|core| core.grid.basis.order());
        Self {
            row_len: 2 * right_vectors * lanes,
            product_vectors: most(|core| core.product_vectors),
            result_vectors: ((order + 1) * right_vectors).next_multiple_of(2),
            is_linear: order == 1,
            conditionals,
            defensive,
            arch,
        }
    }

    pub fn dim(&self) -> usize {
        self.conditionals.len()
    }

    pub fn defensive(&self) -> f64 {
        self.defensive
    }

    /// The transport of the marginal of the first `k` coordinates.
    pub fn leading(&self, k: usize) -> Self {
        Self { conditionals: self.conditionals[..k].to_vec(), ..*self }
    }

    /// Transports points of signed tails in place, and multiplies each one's product by its density.
    ///
    /// Scratch memory grows with the number of points, so pass a few hundred at a time.
    pub fn transport(&self, flow: Flow, tails: &mut [f64], densities: &mut [LogProduct]) {
        thread_local! {
            static SCRATCH: RefCell<Scratch> = RefCell::default();
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let (linear, alone) = (self.is_linear, densities.len() == 1);
            let pass = Pass { map: self, flow, tails, densities, scratch };
            match (linear, alone) {
                (true, true) => self.arch.dispatch(Compiled::<LINEAR_TERMS, true>(pass)),
                (true, false) => self.arch.dispatch(Compiled::<LINEAR_TERMS, false>(pass)),
                (false, true) => self.arch.dispatch(Compiled::<MAX_TERMS, true>(pass)),
                (false, false) => self.arch.dispatch(Compiled::<MAX_TERMS, false>(pass)),
            }
        });
    }
}

#[derive(Default)]
struct Scratch {
    numbers: Aligned,
    roster: Roster,
}

struct Pass<'a> {
    map: &'a Rosenblatt,
    flow: Flow,
    tails: &'a mut [f64],
    densities: &'a mut [LogProduct],
    scratch: &'a mut Scratch,
}

/// A pass compiled for linear elements or any others, and for a chain's one point or a batch.
struct Compiled<'a, const TERMS: usize, const ALONE: bool>(Pass<'a>);

impl<const TERMS: usize, const ALONE: bool> WithSimd for Compiled<'_, TERMS, ALONE> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match const { if ALONE { 0 } else { S::F64_LANES } } {
            2 => self.0.run::<S, TERMS, 2, MAX_GROUPS>(simd),
            4 => self.0.run::<S, TERMS, 4, MAX_GROUPS>(simd),
            8 => self.0.run::<S, TERMS, 8, MAX_GROUPS>(simd),
            _ => self.0.run::<S, TERMS, 1, 1>(simd),
        }
    }
}

impl Pass<'_> {
    /// Takes one coordinate at a time, in chunks of up to `GROUPS` groups of `P` points.
    #[inline(always)]
    fn run<S: Simd, const TERMS: usize, const P: usize, const GROUPS: usize>(self, simd: S) {
        let Self { map, flow, tails, densities, scratch } = self;
        let Scratch { numbers, roster } = scratch;
        let (dim, row_len, lanes) = (map.dim(), map.row_len, S::F64_LANES);
        let slots = densities.len().next_multiple_of(P);
        let work_len = GROUPS * P * (map.product_vectors + map.result_vectors) * lanes;
        let (work, numbers) =
            numbers.scratch(work_len + slots * (row_len + 3)).split_at_mut(work_len);
        let work = S::as_mut_simd_f64s(work).0.as_chunks_mut::<P>().0;
        let (products, results) = work.split_at_mut(GROUPS * map.product_vectors);
        // Each slot has its G, its τ, and this layer's part of its density as a `LogProduct`.
        let (rows, numbers) = numbers.split_at_mut(slots * row_len);
        let (floors, numbers) = numbers.split_at_mut(slots);
        let (factors, logs) = numbers.split_at_mut(slots);
        let first_row = Lanes::splat(simd, (1.0 - map.defensive).sqrt());
        for row in rows.chunks_exact_mut(row_len) {
            first_row.store(row, 0);
        }
        floors.fill(map.defensive);
        factors.fill(1.0);
        logs.fill(0.0);
        roster.reset(tails, densities.len(), dim);

        let mut groups = [Group::<S, TERMS>::new(simd); GROUPS];
        for (coordinate, core) in map.conditionals.iter().enumerate() {
            roster.admit(coordinate, P, |[old, new], [leader, point]| {
                rows.copy_within(old * row_len..(old + 1) * row_len, new * row_len);
                (floors[new], factors[new], logs[new]) = (floors[old], factors[old], logs[old]);
                tails.copy_within(leader * dim..leader * dim + coordinate, point * dim);
            });
            let (points, tails) = (roster.points.as_chunks::<P>().0, &mut tails[coordinate..]);
            let (floors, factors) = (floors.as_chunks_mut::<P>().0, factors.as_chunks_mut::<P>().0);
            let mut first = 0;
            while first < points.len() {
                let groups = &mut groups[..GROUPS.min(points.len() - first)];
                for (at, group) in (first..).zip(&mut *groups) {
                    let mut values = [0.0; P];
                    for (value, point) in values.iter_mut().zip(&points[at]) {
                        *value = tails[point * dim];
                    }
                    group.tail = Lanes::from_array(simd, values);
                    group.floor = Lanes::from_array(simd, floors[at]);
                }
                let (grid, rows) = (&*core.grid, &mut rows[first * P * row_len..]);
                let mut stages =
                    Stages { simd, grid, core, groups, rows, row_len, products, results };
                stages.transport(flow);
                if coordinate + 1 < dim {
                    stages.advance();
                }
                for (at, group) in (first..).zip(&*groups) {
                    for (p, point) in points[at].iter().enumerate() {
                        tails[point * dim] = group.tail.lane(p);
                    }
                    let factor = Lanes::from_array(simd, factors[at]) * group.density;
                    (floors[at], factors[at]) = (group.floor.to_array(), factor.to_array());
                    let (least, most) = (factor.constant(RANGE.start), factor.constant(RANGE.end));
                    if (factor - most).max(least - factor).any_above(factor.constant(0.0)) {
                        for (factor, log) in factors[at].iter_mut().zip(&mut logs[at * P..]) {
                            rescale(factor, log);
                        }
                    }
                }
                first += groups.len();
            }
        }
        for (point, density) in densities.iter_mut().enumerate() {
            density.factor *= factors[roster.slot(point)];
            density.log += logs[roster.slot(point)];
            rescale(&mut density.factor, &mut density.log);
        }
    }
}
