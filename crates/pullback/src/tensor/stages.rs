//! One coordinate of the Rosenblatt transport, for a chunk of points.
//!
//! Each stage is a long chain of dependent operations, so it is done for every group of the chunk
//! before the next begins: the processor then overlaps the groups.

// Indexing several arrays by one counter is what lets the compiler keep them in registers.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use pulp::Simd;

use super::conditional::Conditional;
use super::element::{ElementDensity, LINEAR_TERMS, MAX_ITERATIONS, Root};
use super::{Flow, Grid};
use crate::math::lanes::Lanes;

/// No more groups search together than have their products in this much of the L1 cache.
const CACHED_BYTES: usize = 20 << 10;
/// A conditional density never falls below this, which bounds what one layer does to a tail.
pub const MIN_FLOOR: f64 = 1e-40;
/// Beyond this mass, 1 − mass has lost too many digits, and is summed from the other end instead.
const NEARLY_ALL: f64 = 0.999;

/// What is known of a vector of points, one in each lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Group<S: Simd, const TERMS: usize> {
    /// The coordinate as a signed tail: the input, and in the end the output.
    pub tail: Lanes<S>,
    /// τ, scaled with G so that ‖G‖² + τ = 1. Every conditional then has mass 1.
    pub floor: Lanes<S>,
    /// The conditional density at the point.
    pub density: Lanes<S>,
    /// +1 if positions are measured from the upper end, and −1 if from the lower.
    sign: Lanes<S>,
    /// The index of the span that holds the point, and the mass before it.
    span: Lanes<S>,
    before: Lanes<S>,
    start: Lanes<S>,
    width: Lanes<S>,
    /// The coefficients of ‖G H‖² on the element. Later, the weights that give the next G.
    terms: [Lanes<S>; TERMS],
    element: ElementDensity<S, TERMS>,
    root: Root<S>,
    /// The position within the span, from 0 to 1.
    s: Lanes<S>,
}

impl<S: Simd, const TERMS: usize> Group<S, TERMS> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let zero = Lanes::splat(simd, 0.0);
        Self {
            tail: zero,
            floor: zero,
            density: zero,
            sign: zero,
            span: zero,
            before: zero,
            start: zero,
            width: zero,
            terms: [zero; TERMS],
            element: ElementDensity::empty(zero),
            root: Root::new(zero),
            s: zero,
        }
    }

    #[inline(always)]
    fn spans<const P: usize>(&self) -> [usize; P] {
        let mut spans = [0; P];
        for p in 0..P {
            spans[p] = self.span.index_in_lane(p);
        }
        spans
    }

    /// Sets the output from the probabilities towards the input's end and towards the other.
    #[inline(always)]
    fn finish(&mut self, near: Lanes<S>, far: Lanes<S>) {
        let sign = near.if_above(far, near.constant(0.0) - self.sign, self.sign);
        self.tail = near.min(far).min(near.constant(0.5)) * sign;
    }
}

/// One field of each point's span.
macro_rules! gather {
    ($stages:ident, $spans:ident $(+ $stride:ident)?, $field:ident) => {{
        let (mut values, table) = ([0.0; P], &$stages.grid.spans[$($stride)?..]);
        for p in 0..P {
            values[p] = table[$spans[p]].$field;
        }
        Lanes::from_array($stages.simd, values)
    }};
}

/// A chunk of groups of `P` points, and its scratch memory.
pub struct Stages<'a, S: Simd, const TERMS: usize, const P: usize> {
    pub simd: S,
    pub grid: &'a Grid,
    pub core: &'a Conditional,
    pub groups: &'a mut [Group<S, TERMS>],
    /// Each point's G, twice over.
    pub rows: &'a mut [f64],
    pub row_len: usize,
    pub products: &'a mut [[S::f64s; P]],
    pub results: &'a mut [[S::f64s; P]],
}

impl<S: Simd, const TERMS: usize, const P: usize> Stages<'_, S, TERMS, P> {
    #[inline(always)]
    fn order(&self) -> usize {
        if TERMS == LINEAR_TERMS { 1 } else { self.grid.basis.order() }
    }

    /// The vectors of G times an element's control matrices, which come in pairs.
    #[inline(always)]
    fn result_vectors(&self) -> usize {
        ((self.order() + 1) * self.core.right_vectors).next_multiple_of(2)
    }

    /// Replaces each group's tail, and finds its density.
    #[inline(always)]
    pub fn transport(&mut self, flow: Flow) {
        self.choose_ends();
        let (count, len) = (self.groups.len(), self.core.product_vectors);
        match flow {
            Flow::Quantile => {
                let fitting = (CACHED_BYTES / (len * size_of::<[S::f64s; P]>())).clamp(1, count);
                for first in (0..count).step_by(fitting) {
                    let part = first..count.min(first + fitting);
                    for at in part.clone() {
                        self.find_products(at, at - first);
                    }
                    self.find_spans(flow, part);
                }
            }
            Flow::Cdf => self.find_spans(flow, 0..count),
        }
        self.find_polynomials();
        match flow {
            Flow::Quantile => self.invert(),
            Flow::Cdf => self.integrate(),
        }
    }

    /// Starts each point at the end of the line that its input is measured from.
    #[inline(always)]
    fn choose_ends(&mut self) {
        let (zero, elements) = (Lanes::splat(self.simd, 0.0), self.grid.elements());
        let (lower, upper) = (Lanes::index(self.simd, 0), Lanes::index(self.simd, elements));
        for group in &mut *self.groups {
            group.sign = group.tail.if_above(zero, zero.constant(1.0), zero.constant(-1.0));
            group.span = group.tail.if_above(zero, upper, lower);
            (group.tail, group.before) = (group.tail.abs(), zero);
        }
    }

    /// Puts the products of group `at` in the scratch memory's `place`.
    #[inline(always)]
    fn find_products(&mut self, at: usize, place: usize) {
        let len = self.core.product_vectors;
        let rows = (&self.rows[at * P * self.row_len..], self.row_len);
        self.core.products(self.simd, rows, &mut self.products[place * len..][..len]);
    }

    /// The mass before each point's span, from the products in `place`.
    #[inline(always)]
    fn mass_before(&self, at: usize, place: usize, spans: &[usize; P], stride: usize) -> Lanes<S> {
        let len = self.core.product_vectors;
        let products = &self.products[place * len..][..len];
        let train = self.core.masses(self.simd, products, (spans, stride));
        self.groups[at].floor.mul_add(gather!(self, spans + stride, start), train)
    }

    /// A binary search from the input's own end, by mass or by position.
    #[inline(always)]
    fn find_spans(&mut self, flow: Flow, part: Range<usize>) {
        let elements = self.grid.elements();
        let mut remaining = if flow == Flow::Quantile { elements } else { elements.div_ceil(2) };
        while remaining > 1 {
            let stride = remaining / 2;
            remaining -= stride;
            for at in part.clone() {
                let spans = &self.groups[at].spans::<P>();
                let reached = match flow {
                    Flow::Quantile => self.mass_before(at, at - part.start, spans, stride),
                    Flow::Cdf => gather!(self, spans + stride, start),
                };
                let group = &mut self.groups[at];
                group.span = reached.if_above(group.tail, group.span, group.span.add_index(stride));
                group.before = reached.if_above(group.tail, group.before, reached);
            }
        }
    }

    /// The conditional density on each point's element.
    #[inline(always)]
    fn find_polynomials(&mut self) {
        let (simd, order) = (self.simd, self.order());
        let (len, vectors) = (self.result_vectors(), self.core.right_vectors);
        for at in 0..self.groups.len() {
            let spans = self.groups[at].spans::<P>();
            self.groups[at].start = gather!(self, spans, start);
            self.groups[at].width = gather!(self, spans, width);
            let mut controls = [0; P];
            for p in 0..P {
                controls[p] = self.grid.spans[spans[p]].element * order;
            }
            let rows = (&self.rows[at * P * self.row_len..], self.row_len);
            self.core.contract(simd, rows, &controls, &mut self.results[at * len..][..len]);
        }
        for (at, group) in self.groups.iter_mut().enumerate() {
            let results = &self.results[at * len..][..len];
            for m in 0..2 * order + 1 {
                let mut sums = [Lanes::splat(simd, 0.0); P];
                for i in m.saturating_sub(order)..m / 2 + 1 {
                    let count = Lanes::splat(simd, if 2 * i == m { 1.0 } else { 2.0 });
                    for vector in 0..vectors {
                        let (ys, zs) =
                            (&results[i * vectors + vector], &results[(m - i) * vectors + vector]);
                        for p in 0..P {
                            let y = Lanes::new(simd, ys[p]) * count;
                            sums[p] = y.mul_add(Lanes::new(simd, zs[p]), sums[p]);
                        }
                    }
                }
                group.terms[m] = Lanes::sums(&sums);
            }
            group.element.assign(&group.terms[..2 * order + 1], group.floor, group.sign);
        }
    }

    /// The quantile within each element.
    #[inline(always)]
    fn invert(&mut self) {
        let (zero, one) = (Lanes::splat(self.simd, 0.0), Lanes::splat(self.simd, 1.0));
        for group in &mut *self.groups {
            (group.root, group.s) = group.element.begin((group.tail - group.before) / group.width);
        }
        for iteration in 0..MAX_ITERATIONS {
            let mut active = zero;
            for group in &mut *self.groups {
                group.s = group.element.improve(&mut group.root, group.s);
                active = active + group.root.active;
            }
            // One step is seldom enough, so asking then would only mislead the branch predictor.
            if iteration > 0 && !active.any_above(zero) {
                break;
            }
        }
        for at in 0..self.groups.len() {
            let spans = self.groups[at].spans::<P>();
            let (rest, group) = (gather!(self, spans, rest), &mut self.groups[at]);
            let (s, width) = (group.s, group.width);
            group.density = group.element.at(s)[1];
            group.finish(s.mul_add(width, group.start), (one - s).mul_add(width, rest));
        }
    }

    /// The distribution function within each element.
    #[inline(always)]
    fn integrate(&mut self) {
        let (zero, one) = (Lanes::splat(self.simd, 0.0), Lanes::splat(self.simd, 1.0));
        let (nearly_all, order) = (one.constant(NEARLY_ALL), self.order());
        for at in 0..self.groups.len() {
            self.find_products(at, 0);
            let mut spans = self.groups[at].spans::<P>();
            let (before, group) = (self.mass_before(at, 0, &spans, 0), &mut self.groups[at]);
            let (floor, width) = (group.floor, group.width);
            group.s = (group.tail - group.start) / width;
            let [integral, density, _] = group.element.at(group.s);
            group.density = density;
            // Rounding must not take either side below the defensive term's own mass.
            let near = integral.mul_add(width, before).max(floor * group.tail);
            let mut far = one - near;
            if near.any_above(nearly_all) {
                group.element.assign(&group.terms[..2 * order + 1], floor, zero - group.sign);
                let integral = group.element.at(one - group.s)[0];
                for span in &mut spans {
                    *span = self.grid.spans.len() - 1 - *span;
                }
                let exact = integral.mul_add(width, self.mass_before(at, 0, &spans, 0));
                far = near.if_above(nearly_all, exact.max(floor * one.constant(0.5)), far);
            }
            self.groups[at].finish(near, far);
        }
    }

    /// Replaces each G by G H(v), and rescales it and τ.
    #[inline(always)]
    pub fn advance(&mut self) {
        let (simd, order) = (self.simd, self.order());
        let (zero, one) = (Lanes::splat(simd, 0.0), Lanes::splat(simd, 1.0));
        for group in &mut *self.groups {
            let reciprocal = one / group.density;
            group.floor = (group.floor * reciprocal).max(one.constant(MIN_FLOOR));
            let rising = group.sign.if_above(zero, one - group.s, group.s);
            let falling = group.sign.if_above(zero, group.s, one - group.s);
            group.terms[0] = reciprocal.sqrt();
            for i in 0..order {
                group.terms[i + 1] = group.terms[i] * rising;
                for weight in &mut group.terms[..i + 1] {
                    *weight = *weight * falling;
                }
            }
        }
        let (len, vectors) = (self.result_vectors(), self.core.right_vectors);
        for (at, group) in self.groups.iter().enumerate() {
            // Backwards, so that the second copy overwrites the first one's padding.
            for vector in (0..vectors).rev() {
                let mut sums = [zero; P];
                for i in 0..order + 1 {
                    let results = &self.results[at * len + i * vectors + vector];
                    for p in 0..P {
                        let weight = Lanes::splat(simd, group.terms[i].lane(p));
                        sums[p] = weight.mul_add(Lanes::new(simd, results[p]), sums[p]);
                    }
                }
                for p in 0..P {
                    let place = (at * P + p) * self.row_len + vector * S::F64_LANES;
                    let copies = &mut self.rows[place..][..self.core.right + S::F64_LANES];
                    sums[p].store(copies, 0);
                    sums[p].store(copies, self.core.right);
                }
            }
        }
    }
}
