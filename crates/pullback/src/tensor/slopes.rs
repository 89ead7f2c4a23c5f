//! Gradients through the Rosenblatt transport of a squared train, in normal coordinates.
//!
//! With G = H₁ ⋯ Hₖ₋₁, the reference coordinate of uₖ has Φ(rₖ) = (G C(v) Gᵀ + τ v)/(‖G‖² + τ),
//! where v = Φ(uₖ). So J = ∂r/∂u is lower triangular, and the earlier coordinates reach rₖ through
//! G alone. A pass to the right notes ∂rₖ/∂uₖ, ∂rₖ/∂G and ∂(G Hₖ)/∂uₖ. A pass to the left then
//! carries one adjoint of G, and either multiplies by Jᵀ or solves with it, in r² work a core.
//!
//! Probabilities enter only as ratios, each measured from its nearer end, so the tails are exact.

// Indexing several arrays by one counter is what lets the compiler keep them in registers.
#![allow(clippy::needless_range_loop)]

use std::cell::RefCell;

use pulp::{Simd, WithSimd};

use super::basis::MAX_ORDER;
use super::conditional::Conditional;
use super::stages::MIN_FLOOR;
use super::{Flow, Rosenblatt};
use crate::math::lanes::{Aligned, Lanes};
use crate::math::normal::{to_signed_mills_ratios, to_signed_tails};

/// The most points that take each core together. Their chains of operations then overlap.
const MAX_BLOCK: usize = 16;
/// Fewer go together if their notes would exceed this many numbers.
const CACHED_NUMBERS: usize = 1 << 15;
/// A train is constant long before this coordinate, whose tail probability is still far from 0.
const FARTHEST: f64 = 26.0;
/// A note holds ∂r/∂u, the index of the element's first control, and the weight of each control.
const NOTE_LEN: usize = MAX_ORDER + 3;

impl Rosenblatt {
    /// Pulls gradients back through the transport in the direction `flow`, at points u whose
    /// reference points are r. Each point has the same number of gradients.
    ///
    /// With `adds_potential`, each also gains the gradient of −log(p(u)/ρ(u)).
    pub fn pull_back(
        &self,
        flow: Flow,
        [us, rs]: [&[f64]; 2],
        adds_potential: bool,
        gradients: &mut [f64],
    ) {
        thread_local! {
            static SCRATCH: RefCell<(Vec<f64>, Aligned)> = RefCell::default();
        }
        SCRATCH.with_borrow_mut(|(converted, scratch)| {
            converted.clear();
            converted.extend(us.iter().map(|u| u.clamp(-FARTHEST, FARTHEST)));
            converted.extend_from_slice(us);
            converted.extend_from_slice(rs);
            let (tails, mills) = converted.split_at_mut(us.len());
            to_signed_tails(tails);
            to_signed_mills_ratios(mills);
            let (mills_u, mills_r) = mills.split_at(us.len());
            let values = [tails, mills_u, mills_r];
            let pass = Pass { map: self, flow, values, adds_potential, gradients, scratch };
            match self.is_linear {
                true => self.arch.dispatch(Compiled::<true>(pass)),
                false => self.arch.dispatch(Compiled::<false>(pass)),
            }
        });
    }
}

struct Pass<'a> {
    map: &'a Rosenblatt,
    flow: Flow,
    /// The signed tails of u, and the signed Mills ratios of u and of r.
    values: [&'a [f64]; 3],
    adds_potential: bool,
    gradients: &'a mut [f64],
    scratch: &'a mut Aligned,
}

struct Compiled<'a, const LINEAR: bool>(Pass<'a>);

impl<const LINEAR: bool> WithSimd for Compiled<'_, LINEAR> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Pass { map, flow, values, adds_potential, gradients, scratch } = self.0;
        let ([tails, mills_u, mills_r], dim, width) = (values, map.dim(), map.row_len / 2);
        let (count, each) = (tails.len() / dim, gradients.len() / tails.len());
        let block = (CACHED_NUMBERS / (2 * dim * width)).clamp(1, MAX_BLOCK.min(count));
        let (work_len, steps) = (2 * (MAX_ORDER + 1) * width, dim * block);
        let numbers = scratch.scratch(work_len + 2 * (block + steps) * width + steps * NOTE_LEN);
        let (work, numbers) = numbers.split_at_mut(work_len);
        let (rows, numbers) = numbers.split_at_mut(block * width);
        let (adjoints, numbers) = numbers.split_at_mut(block * width);
        let (slopes, notes) = numbers.split_at_mut(2 * steps * width);
        let notes = notes.as_chunks_mut::<NOTE_LEN>().0;
        // The potential's gradient in the last G is −2 G. A solve takes it from the other side.
        let seed = match (adds_potential, flow) {
            (false, _) => 0.0,
            (true, Flow::Cdf) => -2.0,
            (true, Flow::Quantile) => 2.0,
        };

        for first in (0..count).step_by(block) {
            let points = block.min(count - first);
            let mut floors = [map.defensive; MAX_BLOCK];
            for p in 0..points {
                Lanes::splat(simd, (1.0 - map.defensive).sqrt()).store(rows, p * width);
            }
            for (k, core) in map.conditionals.iter().enumerate() {
                let step = Step::<S, LINEAR>::new(simd, core);
                for p in 0..points {
                    let (at, place) = ((first + p) * dim + k, k * block + p);
                    step.note(
                        [tails[at], mills_u[at], mills_r[at]],
                        (&mut rows[p * width..][..width], &mut floors[p]),
                        (&mut slopes[2 * place * width..][..2 * width], &mut notes[place]),
                        work,
                    );
                }
            }
            for gradient in 0..each {
                let start = |p: usize| ((first + p) * each + gradient) * dim;
                // The rows of a triangular Jacobian end in zeros, which stay.
                let mut reach = if adds_potential { dim } else { 0 };
                for p in 0..points {
                    let later = &gradients[start(p)..][reach..dim];
                    reach += later.iter().rposition(|&slope| slope != 0.0).map_or(0, |at| at + 1);
                }
                for (adjoint, row) in adjoints[..points * width].iter_mut().zip(&*rows) {
                    *adjoint = if adds_potential { seed * row } else { 0.0 };
                }
                for (k, core) in map.conditionals[..reach].iter().enumerate().rev() {
                    let step = Step::<S, LINEAR>::new(simd, core);
                    for p in 0..points {
                        let (place, adjoint) = (k * block + p, &mut adjoints[p * width..][..width]);
                        let (tangent, source) =
                            slopes[2 * place * width..][..2 * width].split_at(width);
                        let (entry, note) = (&mut gradients[start(p) + k], &notes[place]);
                        let later = dot(simd, adjoint, tangent, core.right_vectors);
                        let weight;
                        (weight, *entry) = match flow {
                            Flow::Cdf => (*entry, *entry * note[0] + later),
                            Flow::Quantile => [(*entry - later) / note[0]; 2].into(),
                        };
                        if k > 0 {
                            step.carry(adjoint, (weight, source), note, work);
                        }
                    }
                }
            }
        }
    }
}

/// One core's part in both passes.
struct Step<'a, S: Simd, const LINEAR: bool> {
    simd: S,
    core: &'a Conditional,
    controls: &'a [S::f64s],
    transposed: &'a [S::f64s],
    cumulative: &'a [S::f64s],
}

impl<'a, S: Simd, const LINEAR: bool> Step<'a, S, LINEAR> {
    #[inline(always)]
    fn new(simd: S, core: &'a Conditional) -> Self {
        let tables = core.transposes();
        Self {
            simd,
            core,
            controls: S::as_simd_f64s(&core.controls).0,
            transposed: S::as_simd_f64s(&tables.controls).0,
            cumulative: S::as_simd_f64s(&tables.cumulative).0,
        }
    }

    #[inline(always)]
    fn order(&self) -> usize {
        if LINEAR { 1 } else { self.core.grid.basis.order().min(MAX_ORDER) }
    }

    /// One vector of a control matrix times `column`.
    #[inline(always)]
    fn times_column(&self, control: usize, vector: usize, column: &[f64]) -> Lanes<S> {
        let (right, vectors) = (self.core.right, self.core.left_vectors);
        let entries = &self.transposed[(control * vectors + vector) * right..][..right];
        combine(self.simd, entries, &column[..right])
    }

    /// Moves G and τ on to the next core, scaled to ‖G‖² + τ = 1 as the transport has them. `slopes`
    /// gets the new G's derivative in u, and then that of r in the old G.
    #[inline(always)]
    fn note(
        &self,
        [tail, mills_u, mills_r]: [f64; 3],
        (row, floor): (&mut [f64], &mut f64),
        (slopes, note): (&mut [f64], &mut [f64; NOTE_LEN]),
        work: &mut [f64],
    ) {
        let (simd, core, order, lanes) = (self.simd, self.core, self.order(), S::F64_LANES);
        let (grid, left, width) = (&*core.grid, core.left, row.len());
        let (tangent, source) = slopes.split_at_mut(width);

        let (from_upper, to_upper) = (tail > 0.0, mills_r > 0.0);
        let (tail, elements) = (tail.abs(), grid.elements());
        let own_end = usize::from(from_upper) * elements;
        let inner = &grid.spans[own_end + 1..own_end + elements.div_ceil(2)];
        let own = own_end + inner.partition_point(|span| span.start <= tail);
        let span = grid.spans[own];
        let per_width = span.width.recip();
        let s = (tail - span.start) * per_width;
        let ends = [s, 1.0 - s];
        let (rising, falling) = (ends[usize::from(from_upper)], ends[usize::from(!from_upper)]);
        let (weights, rates) = bernstein(order, rising, falling);

        // The mass is measured from the end that r is nearer to.
        let crosses = from_upper != to_upper;
        let facing = [own, 2 * elements - 1 - own][usize::from(crosses)];
        let (near, far) = (ends[usize::from(crosses)], ends[usize::from(!crosses)]);
        let integrals = partial_integrals(2 * order, near, far);
        let integral = |m: usize| integrals[if to_upper { 2 * order - m } else { m }] * span.width;

        let (first, mut square) = (span.element * order, Lanes::splat(simd, 0.0));
        let (next, parts) = work.split_at_mut(width);
        for vector in 0..core.right_vectors {
            let mut products = [Lanes::splat(simd, 0.0); MAX_ORDER + 1];
            let (mut value, mut rate) = (Lanes::splat(simd, 0.0), Lanes::splat(simd, 0.0));
            for i in 0..order + 1 {
                let start = ((first + i) * core.right_vectors + vector) * left;
                products[i] = combine(simd, &self.controls[start..][..left], &row[..left]);
                value = products[i].mul_add(Lanes::splat(simd, weights[i]), value);
                rate = products[i].mul_add(Lanes::splat(simd, rates[i]), rate);
            }
            for i in 0..order + 1 {
                let mut sum = Lanes::splat(simd, 0.0);
                for j in 0..order + 1 {
                    sum = products[j].mul_add(Lanes::splat(simd, integral(i + j)), sum);
                }
                sum.store(parts, i * width + vector * lanes);
            }
            value.store(next, vector * lanes);
            rate.store(tangent, vector * lanes);
            square = value.mul_add(value, square);
        }
        let mut mass = Lanes::splat(simd, 0.0);
        for vector in 0..core.left_vectors {
            let start = (facing * core.left_vectors + vector) * left;
            let mut sum = combine(simd, &self.cumulative[start..][..left], &row[..left]);
            for i in 0..order + 1 {
                sum = sum + self.times_column(first + i, vector, &parts[i * width..]);
            }
            sum.store(source, vector * lanes);
            mass = sum.mul_add(Lanes::load(simd, row, vector * lanes), mass);
        }

        let reached = grid.spans[facing].start + near * span.width;
        let per_mass = (total(simd, mass).max(0.0) + *floor * reached).recip();
        let density = total(simd, square) + *floor;
        let (reference, scale) = (tail / mills_u.abs(), density.sqrt().recip());
        // With M the signed Mills ratio of r and m its tail probability, dr = −M dm/m.
        for at in (0..core.left_vectors).map(|vector| vector * lanes) {
            let relative = Lanes::load(simd, source, at) * Lanes::splat(simd, per_mass);
            ((Lanes::load(simd, row, at) - relative) * Lanes::splat(simd, 2.0 * mills_r))
                .store(source, at);
        }
        for at in (0..core.right_vectors).map(|vector| vector * lanes) {
            (Lanes::load(simd, next, at) * Lanes::splat(simd, scale)).store(row, at);
            let stretch = Lanes::splat(simd, scale * reference * per_width);
            (Lanes::load(simd, tangent, at) * stretch).store(tangent, at);
        }
        *floor = (*floor * scale * scale).max(MIN_FLOOR);
        note[0] = density * reference * per_mass * mills_r.abs();
        note[1] = f64::from_bits(first as u64);
        for i in 0..order + 1 {
            note[2 + i] = weights[i] * scale;
        }
    }

    /// Turns the adjoint of the new G into that of the old, and adds `weight` times `source`.
    #[inline(always)]
    fn carry(
        &self,
        adjoint: &mut [f64],
        (weight, source): (f64, &[f64]),
        note: &[f64; NOTE_LEN],
        work: &mut [f64],
    ) {
        let (simd, first, lanes) = (self.simd, note[1].to_bits() as usize, S::F64_LANES);
        for vector in 0..self.core.left_vectors {
            let mut sum = Lanes::load(simd, source, vector * lanes) * Lanes::splat(simd, weight);
            for i in 0..self.order() + 1 {
                let product = self.times_column(first + i, vector, adjoint);
                sum = product.mul_add(Lanes::splat(simd, note[2 + i]), sum);
            }
            if self.core.left_vectors == 1 {
                return sum.store(adjoint, 0);
            }
            sum.store(work, vector * lanes);
        }
        let len = self.core.left_vectors * lanes;
        adjoint[..len].copy_from_slice(&work[..len]);
    }
}

/// Σ factors\[i\] × columns\[i\], with two chains of additions in flight.
#[inline(always)]
fn combine<S: Simd>(simd: S, columns: &[S::f64s], factors: &[f64]) -> Lanes<S> {
    let (columns, (pairs, odd)) = (&columns[..factors.len()], factors.as_chunks::<2>());
    let mut sums = [Lanes::splat(simd, 0.0); 2];
    if let (&[factor], [.., column]) = (odd, columns) {
        sums[0] = Lanes::new(simd, *column) * Lanes::splat(simd, factor);
        if pairs.is_empty() {
            return sums[0];
        }
    }
    for (columns, factors) in columns.as_chunks::<2>().0.iter().zip(pairs) {
        for (i, sum) in sums.iter_mut().enumerate() {
            *sum = Lanes::new(simd, columns[i]).mul_add(Lanes::splat(simd, factors[i]), *sum);
        }
    }
    sums[0] + sums[1]
}

#[inline(always)]
fn total<S: Simd>(simd: S, terms: Lanes<S>) -> f64 {
    simd.reduce_sum_f64s(terms.raw())
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64], vectors: usize) -> f64 {
    let mut sum = Lanes::splat(simd, 0.0);
    for at in (0..vectors).map(|vector| vector * S::F64_LANES) {
        sum = Lanes::load(simd, a, at).mul_add(Lanes::load(simd, b, at), sum);
    }
    total(simd, sum)
}

/// sⁱ (1 − s)ᵖ⁻ⁱ for each i, and their derivatives.
#[inline(always)]
fn bernstein(order: usize, s: f64, rest: f64) -> ([f64; MAX_ORDER + 1], [f64; MAX_ORDER + 1]) {
    let (mut values, mut rates) = ([1.0; MAX_ORDER + 1], [0.0; MAX_ORDER + 1]);
    for degree in 0..order {
        rates[degree + 1] = rates[degree] * s + values[degree];
        values[degree + 1] = values[degree] * s;
        for i in 0..degree + 1 {
            (values[i], rates[i]) = (values[i] * rest, rates[i] * rest - values[i]);
        }
    }
    (values, rates)
}

/// The integrals of xᵐ (1 − x)ⁿ⁻ᵐ from 0 to s, by parts. Every term is positive.
#[inline(always)]
fn partial_integrals(degree: usize, s: f64, rest: f64) -> [f64; 2 * MAX_ORDER + 1] {
    let mut integrals = [s; 2 * MAX_ORDER + 1];
    for m in 0..degree {
        integrals[m + 1] = integrals[m] * s;
    }
    let (mut above, mut power) = (0.0, 1.0);
    for m in (0..degree + 1).rev() {
        above = (integrals[m] * power + (degree - m) as f64 * above) * ((m + 1) as f64).recip();
        (integrals[m], power) = (above, power * rest);
    }
    integrals
}
