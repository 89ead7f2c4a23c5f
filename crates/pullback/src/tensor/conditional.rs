//! The tables from which one core's conditional distribution is read, and the kernels that read them.
//!
//! Given the row vector G = H₁ ⋯ Hₖ₋₁ of a point, coordinate k has density ‖G Hₖ(v)‖² + τ. The
//! mass of the first term up to an element is G C Gᵀ with C = ∫ Hₖ Hₖᵀ, and C is stored for every
//! element. Finding a quantile is then a binary search, r² log n work in place of n r².
//!
//! In these kernels SIMD runs along the rank. They take `P` points at once, so that as many chains
//! of additions are in flight.

// Indexing several arrays by one counter is what lets the compiler keep them in registers.
#![allow(clippy::needless_range_loop)]

use std::sync::{Arc, OnceLock};

use pulp::Simd;

use super::Grid;
use super::train::Core;
use crate::math::lanes::{Aligned, Lanes};

/// Points that are contracted together. The addresses of more would not fit in registers.
const TOGETHER: usize = 4;

#[derive(Debug)]
pub struct Conditional {
    pub grid: Arc<Grid>,
    pub left: usize,
    pub right: usize,
    /// Vectors in a row of length `left`, in one of length `right`, and in a point's products.
    pub left_vectors: usize,
    pub right_vectors: usize,
    pub product_vectors: usize,
    /// For each span, the C before it, in the layout of [`Self::products`].
    cumulative: Aligned,
    /// The coefficient matrices of H's Bernstein form, each as `right_vectors` columns of `left`
    /// vectors. Neighbouring elements share their end matrices.
    pub controls: Aligned,
    lanes: usize,
    transposes: OnceLock<Transposes>,
}

/// What only derivatives need, so it is made when they are first asked for. Each matrix is held as
/// `left_vectors` columns of vectors.
#[derive(Debug)]
pub struct Transposes {
    /// The whole of each span's C.
    pub cumulative: Aligned,
    pub controls: Aligned,
}

impl Conditional {
    pub fn new(core: &Core, grid: &Arc<Grid>, lanes: usize) -> Self {
        let (left, right) = (core.left, core.right);
        let (left_vectors, right_vectors) = (left.div_ceil(lanes), right.div_ceil(lanes));
        // A shift of r/2 meets each pair twice, so half of it is enough.
        let half_shift = if left.is_multiple_of(2) { (left / 2).div_ceil(lanes) } else { 0 };
        let product_vectors = left.div_ceil(2) * left_vectors + half_shift;
        // Columns are read in pairs, so one spare follows the last.
        let control_count = grid.elements() * grid.basis.order() + 2;
        let mut tables = Self {
            grid: grid.clone(),
            lanes,
            transposes: OnceLock::new(),
            left,
            right,
            left_vectors,
            right_vectors,
            product_vectors,
            cumulative: Aligned::zeros(product_vectors * grid.spans.len() * lanes),
            controls: Aligned::zeros(right_vectors * left * control_count * lanes),
        };
        let masses = tables.fill_controls(core, grid, lanes);
        let form_len = product_vectors * lanes;
        for (at, span) in grid.spans.iter().enumerate() {
            if !(at + 1).is_multiple_of(grid.elements()) {
                let (before, after) = tables.cumulative[at * form_len..].split_at_mut(form_len);
                let mass = &masses[span.element * form_len..];
                for ((after, before), mass) in after.iter_mut().zip(before).zip(mass) {
                    *after = *before + mass;
                }
            }
        }
        tables
    }

    /// Fills in the controls, and returns each element's part of C.
    fn fill_controls(&mut self, core: &Core, grid: &Grid, lanes: usize) -> Vec<f64> {
        let (left, right, order) = (self.left, self.right, grid.basis.order());
        let mut masses = vec![0.0; grid.elements() * self.product_vectors * lanes];
        let mut nodal = vec![0.0; order + 1];
        // Column (b, q) holds H(·, b) at Gauss point q twice over, so that shifts need not wrap.
        let mut sampled = vec![0.0; right * (order + 1) * 2 * left];
        for (span, mass) in
            grid.spans.iter().zip(masses.chunks_exact_mut(self.product_vectors * lanes))
        {
            for b in 0..right {
                let (vector, lane) = (b / lanes, b % lanes);
                for a in 0..left {
                    let function = core.function(a, b);
                    for (i, value) in nodal.iter_mut().enumerate() {
                        *value = function[grid.node_of(span.element, i)];
                    }
                    for i in 0..order + 1 {
                        let column = (span.element * order + i) * self.right_vectors + vector;
                        self.controls[(column * left + a) * lanes + lane] = nodal
                            .iter()
                            .zip(&grid.lagrange)
                            .map(|(value, row)| value * row[i])
                            .sum();
                        let value = nodal
                            .iter()
                            .zip(&grid.quadrature[i])
                            .map(|(value, at)| value * at)
                            .sum();
                        let column = (b * (order + 1) + i) * 2 * left;
                        (sampled[column + a], sampled[column + left + a]) = (value, value);
                    }
                }
            }
            for (shift, entries) in mass.chunks_mut(self.left_vectors * lanes).enumerate() {
                // Off the diagonal, a product stands for two entries of the symmetric C.
                let weight = span.width * if shift == 0 { 1.0 } else { 2.0 };
                let distinct = if 2 * shift == left { shift } else { left };
                for column in sampled.chunks_exact(2 * left) {
                    for ((entry, x), y) in
                        entries[..distinct].iter_mut().zip(column).zip(&column[shift..])
                    {
                        *entry += weight * x * y;
                    }
                }
            }
        }
        masses
    }

    #[inline]
    pub fn transposes(&self) -> &Transposes {
        self.transposes.get_or_init(|| self.transpose())
    }

    #[cold]
    fn transpose(&self) -> Transposes {
        let Self { left, right, left_vectors, lanes, .. } = *self;
        // The place of entry (a, b) in a matrix with `columns` columns.
        let place = |a: usize, b: usize, columns| ((a / lanes) * columns + b) * lanes + a % lanes;
        let (square, oblong) = (left_vectors * lanes * left, left_vectors * lanes * right);
        let mut cumulative = Aligned::zeros(self.grid.spans.len() * square);
        let forms = self.cumulative.chunks_exact(self.product_vectors * lanes);
        for (form, matrix) in forms.zip(cumulative.chunks_exact_mut(square)) {
            for (shift, entries) in form.chunks(left_vectors * lanes).enumerate() {
                let distinct = if 2 * shift == left { shift } else { left };
                for (a, entry) in entries[..distinct].iter().enumerate() {
                    let (b, entry) =
                        ((a + shift) % left, if shift == 0 { *entry } else { 0.5 * entry });
                    (matrix[place(a, b, left)], matrix[place(b, a, left)]) = (entry, entry);
                }
            }
        }
        let given = self.controls.chunks_exact(self.right_vectors * lanes * left);
        let mut controls = Aligned::zeros(given.len() * oblong);
        for (given, matrix) in given.zip(controls.chunks_exact_mut(oblong)) {
            for (a, b) in (0..left).flat_map(|a| (0..right).map(move |b| (a, b))) {
                matrix[place(a, b, right)] = given[place(b, a, left)];
            }
        }
        Transposes { cumulative, controls }
    }

    /// Writes the products G\[a\] G\[(a + shift) mod r\] for shifts up to r/2: every distinct product,
    /// in whole vectors. Each row holds its G twice over.
    #[inline(always)]
    pub fn products<S: Simd, const P: usize>(
        &self,
        simd: S,
        (rows, row_len): (&[f64], usize),
        products: &mut [[S::f64s; P]],
    ) {
        for vector in 0..self.left_vectors {
            let shifts = if self.left / 2 * self.left_vectors + vector < products.len() {
                self.left / 2 + 1
            } else {
                self.left / 2
            };
            let (mut windows, mut unshifted) = ([rows; P], [Lanes::splat(simd, 0.0); P]);
            for p in 0..P {
                let start = p * row_len + vector * S::F64_LANES;
                windows[p] = &rows[start..start + shifts - 1 + S::F64_LANES];
                unshifted[p] = Lanes::load(simd, windows[p], 0);
            }
            for shift in 0..shifts {
                let out = &mut products[shift * self.left_vectors + vector];
                for p in 0..P {
                    out[p] = (unshifted[p] * Lanes::load(simd, windows[p], shift)).raw();
                }
            }
        }
    }

    /// G C Gᵀ for each point, with the C before the span that is `stride` past its own.
    #[inline(always)]
    pub fn masses<S: Simd, const P: usize>(
        &self,
        simd: S,
        products: &[[S::f64s; P]],
        (spans, stride): (&[usize; P], usize),
    ) -> Lanes<S> {
        let len = products.len();
        let table = &S::as_simd_f64s(&self.cumulative).0[stride * len..];
        let mut forms = [table; P];
        for p in 0..P {
            forms[p] = &table[spans[p] * len..][..len];
        }
        let mut sums = [Lanes::splat(simd, 0.0); P];
        for i in 0..len {
            for p in 0..P {
                let entries = Lanes::new(simd, forms[p][i]);
                sums[p] = Lanes::new(simd, products[i][p]).mul_add(entries, sums[p]);
            }
        }
        Lanes::sums(&sums)
    }

    /// Multiplies each G by the control matrices from its `first`, until `results` is full.
    #[inline(always)]
    pub fn contract<S: Simd, const P: usize>(
        &self,
        simd: S,
        (rows, row_len): (&[f64], usize),
        first: &[usize; P],
        results: &mut [[S::f64s; P]],
    ) {
        let (table, left) = (S::as_simd_f64s(&self.controls).0, self.left);
        let together = TOGETHER.min(P);
        for part in 0..P / together {
            let (lead, mut entries) = (part * together, [rows; TOGETHER]);
            for p in 0..together {
                entries[p] = &rows[(lead + p) * row_len..][..left];
            }
            for (pair, out) in results.as_chunks_mut::<2>().0.iter_mut().enumerate() {
                let mut columns = [[table; 2]; TOGETHER];
                for p in 0..together {
                    let both = &table[(first[lead + p] * self.right_vectors + 2 * pair) * left..];
                    columns[p] = [&both[..left], &both[left..][..left]];
                }
                let mut sums = [[Lanes::splat(simd, 0.0); 2]; TOGETHER];
                for a in 0..left {
                    for p in 0..together {
                        let entry = Lanes::splat(simd, entries[p][a]);
                        for i in 0..2 {
                            sums[p][i] =
                                entry.mul_add(Lanes::new(simd, columns[p][i][a]), sums[p][i]);
                        }
                    }
                }
                for p in 0..together {
                    (out[0][lead + p], out[1][lead + p]) = (sums[p][0].raw(), sums[p][1].raw());
                }
            }
        }
    }
}
