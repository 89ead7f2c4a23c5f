//! The tables from which one core's conditional distribution is read, and the kernels that read them.
//!
//! Given the row vector G = H₁ ⋯ Hₖ₋₁ of a point, coordinate k has density ‖G Hₖ(v)‖² + τ. The
//! mass of the first term up to an element's edge is G C Gᵀ with C = ∫ Hₖ Hₖᵀ, and C is stored for
//! every edge. Finding a quantile is then a binary search, r² log n work in place of n r².
//!
//! The kernels take `P` points at once, so that `P` chains of additions are in flight.

// Indexing several arrays by one counter is what lets the compiler keep them in registers.
#![allow(clippy::needless_range_loop)]

use pulp::Simd;

use super::Grid;
use super::train::Core;
use crate::math::lanes::{Aligned, Lanes};

#[derive(Debug)]
pub struct Conditional {
    pub left: usize,
    pub right: usize,
    /// Vectors in a row of length `left`, in one of length `right`, and in a point's products.
    left_vectors: usize,
    pub right_vectors: usize,
    pub product_vectors: usize,
    /// For each half and edge, C in the layout of [`Self::products`].
    cumulative: Aligned,
    /// For each half and each coefficient of the Bernstein form, a `left` × `right` matrix, as
    /// `right_vectors` columns of `left` vectors. Neighbouring elements share their end matrices.
    controls: Aligned,
}

impl Conditional {
    pub fn new(core: &Core, grid: &Grid, lanes: usize) -> Self {
        let (left, right, order) = (core.left, core.right, grid.basis.order());
        let (left_vectors, right_vectors) = (left.div_ceil(lanes), right.div_ceil(lanes));
        let product_vectors = (left / 2 + 1) * left_vectors;
        let (form_len, control_len) = (product_vectors * lanes, right_vectors * left * lanes);
        let (edges, controls_per_half) = (grid.edges.len(), grid.half_len() * order + 1);
        let mut cumulative = Aligned::zeros(2 * edges * form_len);
        // Columns are read in pairs, so one spare follows the last.
        let mut controls = Aligned::zeros(2 * controls_per_half * control_len + left * lanes);

        let mut nodal = vec![0.0; order + 1];
        // Column (b, q) holds H(·, b) at Gauss point q twice over, so that shifts need not wrap.
        let mut sampled = vec![0.0; right * (order + 1) * 2 * left];
        for (half, element) in
            (0..2).flat_map(|half| (0..grid.half_len()).map(move |element| (half, element)))
        {
            let nodes: Vec<usize> = (0..=order).map(|i| grid.node_of(half, element, i)).collect();
            let first_control = half * controls_per_half + element * order;
            for a in 0..left {
                for b in 0..right {
                    nodal
                        .iter_mut()
                        .zip(&nodes)
                        .for_each(|(value, &node)| *value = core.at(a, b, node));
                    let place = ((b / lanes) * left + a) * lanes + b % lanes;
                    for i in 0..=order {
                        controls[(first_control + i) * control_len + place] = nodal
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
            let width = grid.edges[element + 1] - grid.edges[element];
            let (before, after) =
                cumulative[(half * edges + element) * form_len..].split_at_mut(form_len);
            after[..form_len].copy_from_slice(before);
            for (shift, entries) in
                after[..form_len].chunks_exact_mut(left_vectors * lanes).enumerate()
            {
                // A shift of 0 or r/2 meets each entry of the symmetric C; the others meet half.
                let weight = if (2 * shift).is_multiple_of(left) { width } else { 2.0 * width };
                for column in sampled.chunks_exact(2 * left) {
                    for ((entry, x), y) in
                        entries[..left].iter_mut().zip(column).zip(&column[shift..])
                    {
                        *entry += weight * x * y;
                    }
                }
            }
        }
        Self { left, right, left_vectors, right_vectors, product_vectors, cumulative, controls }
    }

    /// Writes the products G\[a\] G\[(a + shift) mod r\] for shifts up to r/2: every distinct product,
    /// in whole vectors. Each row holds its G twice over.
    #[inline(always)]
    pub fn products<S: Simd, const P: usize>(
        &self,
        simd: S,
        rows: &[&[f64]; P],
        products: &mut [[S::f64s; P]],
    ) {
        let shifts = self.left / 2 + 1;
        for vector in 0..self.left_vectors {
            let at = vector * S::F64_LANES;
            let (mut windows, mut unshifted) = (*rows, [Lanes::splat(simd, 0.0); P]);
            for p in 0..P {
                windows[p] = &rows[p][at..][..shifts - 1 + S::F64_LANES];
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

    /// G C Gᵀ for each point, at its own edge. Edges are counted through the lower half, then the upper.
    #[inline(always)]
    pub fn masses<S: Simd, const P: usize>(
        &self,
        simd: S,
        products: &[[S::f64s; P]],
        edges: &[usize; P],
    ) -> [f64; P] {
        let (table, len) = (S::as_simd_f64s(&self.cumulative).0, products.len());
        let mut forms = [table; P];
        for p in 0..P {
            forms[p] = &table[edges[p] * len..][..len];
        }
        let mut sums = [Lanes::splat(simd, 0.0); P];
        for i in 0..len {
            for p in 0..P {
                sums[p] = Lanes::new(simd, products[i][p])
                    .mul_add(Lanes::new(simd, forms[p][i]), sums[p]);
            }
        }
        let mut masses = [0.0; P];
        for p in 0..P {
            masses[p] = sums[p].sum();
        }
        masses
    }

    /// Multiplies each G by the `count` control matrices from its `first`. A point's results are
    /// written one after another, and points are `stride` vectors apart.
    #[inline(always)]
    pub fn contract<S: Simd, const P: usize>(
        &self,
        simd: S,
        rows: &[&[f64]; P],
        (first, count): (&[usize; P], usize),
        (results, stride): (&mut [S::f64s], usize),
    ) {
        let (table, left) = (S::as_simd_f64s(&self.controls).0, self.left);
        let mut entries = *rows;
        for p in 0..P {
            entries[p] = &rows[p][..left];
        }
        for pair in 0..(count * self.right_vectors).div_ceil(2) {
            let (mut even, mut odd) = ([table; P], [table; P]);
            for p in 0..P {
                let columns = &table[(first[p] * self.right_vectors + 2 * pair) * left..];
                (even[p], odd[p]) = (&columns[..left], &columns[left..][..left]);
            }
            let mut sums = [[Lanes::splat(simd, 0.0); 2]; P];
            for a in 0..left {
                for p in 0..P {
                    let entry = Lanes::splat(simd, entries[p][a]);
                    sums[p][0] = entry.mul_add(Lanes::new(simd, even[p][a]), sums[p][0]);
                    sums[p][1] = entry.mul_add(Lanes::new(simd, odd[p][a]), sums[p][1]);
                }
            }
            for p in 0..P {
                results[p * stride + 2 * pair..][..2]
                    .copy_from_slice(&[sums[p][0].raw(), sums[p][1].raw()]);
            }
        }
    }
}
