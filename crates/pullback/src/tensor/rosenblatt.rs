//! The Rosenblatt transport of a squared tensor train, on signed tail probabilities.

// Indexing several arrays by one counter is what lets the compiler keep them in registers.
#![allow(clippy::needless_range_loop)]

use std::cell::RefCell;
use std::hint::select_unpredictable;
use std::sync::Arc;

use pulp::{Arch, Simd, WithSimd};

use super::basis::MAX_ORDER;
use super::conditional::Conditional;
use super::element::{ElementDensity, MAX_TERMS};
use super::{Grid, TensorTrain};
use crate::math::lanes::{Aligned, Lanes, lane_count};

/// Points whose searches are interleaved.
const GROUP: usize = 4;
/// Points that pass from the search to the root finder together, while they are in the L1 cache.
const CHUNK: usize = 32;
/// A conditional density never falls below this, which bounds what one layer does to a tail.
const MIN_FLOOR: f64 = 1e-40;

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

    #[inline(always)]
    fn multiply(&mut self, density: f64) {
        self.factor *= density;
        if !(1e-200..1e200).contains(&self.factor) {
            *self = Self { factor: 1.0, log: self.ln() };
        }
    }

    #[inline]
    pub fn ln(self) -> f64 {
        self.log + self.factor.ln()
    }
}

/// The triangular map between the uniform law and the density (1 − τ) g²/‖g‖² + τ on the unit
/// cube, where g is a tensor train and τ is the defensive weight.
///
/// Cui and Dolgov (2022), "Deep composition of tensor trains using squared inverse Rosenblatt
/// transports".
#[derive(Debug, Clone)]
pub struct Rosenblatt {
    grid: Arc<Grid>,
    conditionals: Vec<Arc<Conditional>>,
    defensive: f64,
    arch: Arch,
    /// Numbers in a point's row vector G, which is stored twice over.
    row_len: usize,
    /// The most vectors of scratch that one point needs in any core.
    product_vectors: usize,
    result_vectors: usize,
}

impl Rosenblatt {
    pub fn new(train: TensorTrain, defensive: f64) -> Self {
        Self::for_arch(train, defensive, Arch::new())
    }

    fn for_arch(mut train: TensorTrain, defensive: f64, arch: Arch) -> Self {
        train.orthonormalise();
        let TensorTrain { grid, cores } = train;
        let lanes = lane_count(arch);
        let conditionals: Vec<_> =
            cores.iter().map(|core| Arc::new(Conditional::new(core, &grid, lanes))).collect();
        let most = |of: fn(&Conditional) -> usize| {
            conditionals.iter().map(|core| of(core)).max().unwrap_or(1)
        };
        let right_vectors = most(|core| core.right_vectors);
        Self {
            row_len: 2 * right_vectors * lanes,
            product_vectors: most(|core| core.product_vectors),
            result_vectors: ((grid.basis.order() + 1) * right_vectors).next_multiple_of(2),
            grid,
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
        Self { conditionals: self.conditionals[..k].to_vec(), grid: self.grid.clone(), ..*self }
    }

    /// Transports points of signed tails in place, and multiplies each one's product by its density.
    ///
    /// Scratch memory grows with the number of points, so pass a few hundred at a time.
    pub fn transport(&self, flow: Flow, tails: &mut [f64], densities: &mut [LogProduct]) {
        thread_local! {
            static SCRATCH: RefCell<Scratch> = RefCell::default();
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let pass = Pass { map: self, tails, densities, scratch };
            match (flow, self.grid.basis.order()) {
                (Flow::Quantile, 1) => self.arch.dispatch(Specialised::<true, true>(pass)),
                (Flow::Quantile, _) => self.arch.dispatch(Specialised::<true, false>(pass)),
                (Flow::Cdf, 1) => self.arch.dispatch(Specialised::<false, true>(pass)),
                (Flow::Cdf, _) => self.arch.dispatch(Specialised::<false, false>(pass)),
            }
        });
    }
}

#[derive(Default)]
struct Scratch {
    /// Each point's G and τ, scaled so that ‖G‖² + τ = 1: every conditional then has mass 1.
    rows: Aligned,
    floors: Aligned,
    products: Aligned,
    results: Aligned,
    chunk: Box<Chunk>,
}

/// What is known of a chunk's points for the present coordinate, one array for each quantity.
#[derive(Default)]
#[repr(C, align(64))]
struct Chunk {
    /// The input, measured from the end of the point's half; later the output, as a signed tail.
    value: [f64; CHUNK],
    /// −1 in the lower half and +1 in the upper.
    sign: [f64; CHUNK],
    /// The element's ends, and the train's mass before it.
    start: [f64; CHUNK],
    end: [f64; CHUNK],
    mass_before: [f64; CHUNK],
    density: [f64; CHUNK],
    /// The coefficients of ‖G H‖² on the element.
    square: [[f64; CHUNK]; MAX_TERMS],
    /// The weights that combine a point's results into its next G.
    weights: [[f64; CHUNK]; MAX_ORDER + 1],
}

struct Pass<'a> {
    map: &'a Rosenblatt,
    tails: &'a mut [f64],
    densities: &'a mut [LogProduct],
    scratch: &'a mut Scratch,
}

/// A pass compiled for one direction, and for linear elements or any others.
struct Specialised<'a, const QUANTILE: bool, const LINEAR: bool>(Pass<'a>);

impl<const QUANTILE: bool, const LINEAR: bool> WithSimd for Specialised<'_, QUANTILE, LINEAR> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Pass { map, tails, densities, scratch } = self.0;
        let (count, dim, lanes) = (densities.len(), map.dim(), S::F64_LANES);
        let rows = scratch.rows.scratch(count * map.row_len);
        for row in rows.chunks_exact_mut(map.row_len) {
            Lanes::splat(simd, (1.0 - map.defensive).sqrt()).store(row, 0);
        }
        let floors = scratch.floors.scratch(count.next_multiple_of(lanes));
        floors.fill(map.defensive);
        let mut step = Step::<S, QUANTILE> {
            simd,
            map,
            core: &map.conditionals[0],
            order: if LINEAR { 1 } else { map.grid.basis.order() },
            products: S::as_mut_simd_f64s(
                scratch.products.scratch(GROUP * map.product_vectors * lanes),
            )
            .0,
            results: S::as_mut_simd_f64s(
                scratch.results.scratch(CHUNK * map.result_vectors * lanes),
            )
            .0,
            chunk: &mut scratch.chunk,
        };
        for (coordinate, core) in map.conditionals.iter().enumerate() {
            step.core = core;
            for first in (0..count).step_by(CHUNK) {
                let len = CHUNK.min(count - first);
                let (rows, floors) = (&mut rows[first * map.row_len..], &mut floors[first..]);
                let tails = &mut tails[first * dim + coordinate..];
                for i in 0..len {
                    step.chunk.value[i] = tails[i * dim];
                }
                let grouped = len - len % GROUP;
                for at in (0..grouped).step_by(GROUP) {
                    step.find_elements::<GROUP>(at, rows, floors);
                }
                for at in grouped..len {
                    step.find_elements::<1>(at, rows, floors);
                }
                step.solve(len, floors);
                for (i, density) in densities[first..first + len].iter_mut().enumerate() {
                    tails[i * dim] = step.chunk.value[i];
                    density.multiply(step.chunk.density[i]);
                }
                if coordinate + 1 < dim {
                    step.advance_rows(len, rows);
                }
            }
        }
    }
}

/// One coordinate's work on one chunk.
struct Step<'a, S: Simd, const QUANTILE: bool> {
    simd: S,
    map: &'a Rosenblatt,
    core: &'a Conditional,
    order: usize,
    products: &'a mut [S::f64s],
    results: &'a mut [S::f64s],
    chunk: &'a mut Chunk,
}

impl<S: Simd, const QUANTILE: bool> Step<'_, S, QUANTILE> {
    /// Finds the elements of `P` points and the polynomials there. SIMD runs along the rank.
    #[inline(always)]
    fn find_elements<const P: usize>(&mut self, at: usize, all_rows: &[f64], floors: &[f64]) {
        let Self { simd, map, core, order, .. } = *self;
        let (edges, half_len, chunk) = (&map.grid.edges[..], map.grid.half_len(), &mut *self.chunk);
        let (mut rows, mut value, mut floor, mut upper) =
            ([all_rows; P], [0.0; P], [0.0; P], [false; P]);
        for p in 0..P {
            rows[p] = &all_rows[(at + p) * map.row_len..][..map.row_len];
            (value[p], upper[p]) =
                (chunk.value[at + p].abs(), chunk.value[at + p].is_sign_positive());
            floor[p] = floors[at + p];
        }
        let products = self.products[..P * core.product_vectors].as_chunks_mut::<P>().0;
        core.products(simd, &rows, products);

        if QUANTILE {
            let lower_half = core.masses(simd, products, &[half_len; P]);
            for p in 0..P {
                let lower_mass = lower_half[p] + floor[p] * edges[half_len];
                let crosses =
                    value[p] > select_unpredictable(upper[p], 1.0 - lower_mass, lower_mass);
                value[p] = select_unpredictable(crosses, 1.0 - value[p], value[p]);
                upper[p] ^= crosses;
            }
        }
        let (mut element, mut mass_before, mut probes) = ([0; P], [0.0; P], [0; P]);
        let mut remaining = half_len;
        while remaining > 1 {
            let stride = remaining / 2;
            remaining -= stride;
            for p in 0..P {
                probes[p] = usize::from(upper[p]) * edges.len() + element[p] + stride;
            }
            let masses = if QUANTILE { core.masses(simd, products, &probes) } else { [0.0; P] };
            for p in 0..P {
                let edge = edges[element[p] + stride];
                let beyond = value[p] >= if QUANTILE { masses[p] + floor[p] * edge } else { edge };
                element[p] = select_unpredictable(beyond, element[p] + stride, element[p]);
                mass_before[p] = select_unpredictable(beyond, masses[p], mass_before[p]);
            }
        }
        if !QUANTILE {
            for p in 0..P {
                probes[p] = usize::from(upper[p]) * edges.len() + element[p];
            }
            mass_before = core.masses(simd, products, &probes);
        }

        let mut controls = [0; P];
        for p in 0..P {
            chunk.value[at + p] = value[p];
            chunk.sign[at + p] = f64::from(2 * i8::from(upper[p]) - 1);
            (chunk.start[at + p], chunk.end[at + p]) = (edges[element[p]], edges[element[p] + 1]);
            chunk.mass_before[at + p] = mass_before[p];
            controls[p] = usize::from(upper[p]) * (half_len * order + 1) + element[p] * order;
        }
        let results = &mut self.results[at * map.result_vectors..];
        core.contract(simd, &rows, (&controls, order + 1), (results, map.result_vectors));

        let vectors = core.right_vectors;
        for p in 0..P {
            let results = &results[p * map.result_vectors..][..(order + 1) * vectors];
            let mut square = [Lanes::splat(simd, 0.0); MAX_TERMS];
            for vector in 0..vectors {
                for i in 0..order + 1 {
                    let y = Lanes::new(simd, results[i * vectors + vector]);
                    square[2 * i] = y.mul_add(y, square[2 * i]);
                    for j in 0..i {
                        square[i + j] = (y + y).mul_add(
                            Lanes::new(simd, results[j * vectors + vector]),
                            square[i + j],
                        );
                    }
                }
            }
            for m in 0..2 * order + 1 {
                chunk.square[m][at + p] = square[m].sum();
            }
        }
    }

    /// Integrates or inverts within each point's element. SIMD runs across the points.
    #[inline(always)]
    fn solve(&mut self, len: usize, floors: &mut [f64]) {
        let Self { simd, order, .. } = *self;
        let chunk = &mut *self.chunk;
        let (zero, half, one) =
            (Lanes::splat(simd, 0.0), Lanes::splat(simd, 0.5), Lanes::splat(simd, 1.0));
        // Spare lanes get an empty task, which the root finder finishes at once.
        for spare in len..len.next_multiple_of(S::F64_LANES) {
            (chunk.value[spare], chunk.start[spare], chunk.end[spare]) = (0.0, 0.0, 1.0);
            chunk.mass_before[spare] = 0.0;
        }
        for at in (0..len).step_by(S::F64_LANES) {
            let floor = Lanes::load(simd, floors, at);
            let mut square = [zero; MAX_TERMS];
            for m in 0..2 * order + 1 {
                square[m] = Lanes::load(simd, &chunk.square[m], at);
            }
            let element = ElementDensity::new(&square[..2 * order + 1], floor);
            let (value, start) =
                (Lanes::load(simd, &chunk.value, at), Lanes::load(simd, &chunk.start, at));
            let width = Lanes::load(simd, &chunk.end, at) - start;
            let before = floor.mul_add(start, Lanes::load(simd, &chunk.mass_before, at));

            let s = if QUANTILE {
                element.quantile((value - before) / width)
            } else {
                (value - start) / width
            };
            let (density, integral) = element.at(s);
            let (near, far) = if QUANTILE {
                let position = s.mul_add(width, start);
                (position, one - position)
            } else {
                // Rounding must not take either side below the defensive term's own mass.
                let mass = integral.mul_add(width, before);
                (mass.max(floor * value), (one - mass).max(floor * half))
            };
            let sign = Lanes::load(simd, &chunk.sign, at);
            (near.if_above(half, zero - far, near) * sign).store(&mut chunk.value, at);
            density.store(&mut chunk.density, at);

            let reciprocal = one / density;
            (floor * reciprocal).max(one.constant(MIN_FLOOR)).store(floors, at);
            let mut power = reciprocal.sqrt();
            for i in 0..order + 1 {
                let mut weight = power;
                for _ in i..order {
                    weight = weight * (one - s);
                }
                weight.store(&mut chunk.weights[i], at);
                power = power * s;
            }
        }
    }

    /// Replaces each G by G H(v), rescaled.
    #[inline(always)]
    fn advance_rows(&mut self, len: usize, rows: &mut [f64]) {
        let Self { simd, map, core, order, .. } = *self;
        let vectors = core.right_vectors;
        for point in 0..len {
            let results = &self.results[point * map.result_vectors..][..(order + 1) * vectors];
            let row = &mut rows[point * map.row_len..][..map.row_len];
            // Backwards, so that the second copy overwrites the first one's padding.
            for vector in (0..vectors).rev() {
                let mut sum = Lanes::splat(simd, 0.0);
                for i in 0..order + 1 {
                    let weight = Lanes::splat(simd, self.chunk.weights[i][point]);
                    sum = weight.mul_add(Lanes::new(simd, results[i * vectors + vector]), sum);
                }
                sum.store(row, vector * S::F64_LANES);
                sum.store(row, vector * S::F64_LANES + core.right);
            }
        }
    }
}
