//! Sums over the entries of several vectors.

use super::column::{Column, vectorised};

/// Partial sums that are kept apart, so that they fill a vector register and hide its latency.
const PARTS: usize = 8;
/// The sums of [`combine`] that stay in registers: so many rows of so many entries.
const TILE_ROWS: usize = 4;
const TILE_WIDTH: usize = 16;

/// Σᵢ `term`([a[i], b[i], ...]) for rows of one length. The bits are the same on any processor.
#[inline(always)]
pub(crate) fn sum_over<const N: usize>(rows: [&[f64]; N], term: impl Fn([f64; N]) -> f64) -> f64 {
    let len = rows[0].len();
    let rows = rows.map(|row| row[..len].as_chunks::<PARTS>());
    let mut sum = 0.0;
    if len >= PARTS {
        let mut parts = [0.0; PARTS];
        for at in 0..len / PARTS {
            let chunks = rows.map(|(chunks, _)| &chunks[at]);
            for (lane, part) in parts.iter_mut().enumerate() {
                *part += term(chunks.map(|chunk| chunk[lane]));
            }
        }
        let [a, b, c, d, e, f, g, h] = parts;
        sum = ((a + e) + (c + g)) + ((b + f) + (d + h));
    }
    (0..len % PARTS).fold(sum, |sum, at| sum + term(rows.map(|(_, rest)| rest[at])))
}

/// Σᵢ aᵢ bᵢ.
#[inline]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_over([a, b], |[a, b]| a * b)
}

/// Writes a row Σₖ wₖ termₖ of `sums` for each set of `weights`. Terms and rows have `len` entries.
///
/// Unlike a library's matrix product, it gives a row the same bits in any batch.
pub(crate) fn combine(weights: &[f64], terms: &[f64], len: usize, sums: &mut [f64]) {
    let count = terms.len() / len;
    if count == 0 {
        return sums.fill(0.0);
    }
    vectorised(
        #[inline(always)]
        || {
            let tiles = weights.chunks(TILE_ROWS * count).zip(sums.chunks_mut(TILE_ROWS * len));
            for (weights, sums) in tiles {
                if len >= TILE_WIDTH && sums.len() == TILE_ROWS * len {
                    combine_tile(weights, terms, len, sums);
                    continue;
                }
                sums.fill(0.0);
                for (weights, row) in weights.chunks_exact(count).zip(sums.chunks_exact_mut(len)) {
                    for (weight, term) in weights.iter().zip(terms.chunks_exact(len)) {
                        row.iter_mut().zip(term).for_each(|(sum, x)| *sum += weight * x);
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn combine_tile(weights: &[f64], terms: &[f64], len: usize, sums: &mut [f64]) {
    let count = weights.len() / TILE_ROWS;
    // The last tile overlaps the one before it, and so needs no loop of its own.
    for start in (0..len).step_by(TILE_WIDTH).map(|start| start.min(len - TILE_WIDTH)) {
        let mut tile = [Column::<TILE_WIDTH>::ZERO; TILE_ROWS];
        for k in 0..count {
            let term = &terms[k * len + start..][..TILE_WIDTH];
            let term = Column::from_fn(|at| term[at]);
            for (row, sums) in tile.iter_mut().enumerate() {
                *sums += term * weights[row * count + k];
            }
        }
        for (row, found) in tile.iter().enumerate() {
            sums[row * len + start..][..TILE_WIDTH].copy_from_slice(&found.0);
        }
    }
}

/// The first value that is infinite or NaN.
pub(crate) fn first_not_finite(values: &[f64]) -> Option<f64> {
    // The fold has no early exit, so the usual case vectorises.
    let are_finite = vectorised(
        #[inline(always)]
        || values.iter().fold(true, |finite, value| finite & value.is_finite()),
    );
    if are_finite { None } else { values.iter().copied().find(|value| !value.is_finite()) }
}

/// log(eᵃ + eᵇ).
#[inline]
pub(crate) fn log_add(a: f64, b: f64) -> f64 {
    let (low, high) = (a.min(b), a.max(b));
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// Adds `weight` times `term` to `sum`.
#[inline(always)]
pub(crate) fn add_scaled(sum: &mut [f64], weight: f64, term: &[f64]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += weight * term);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn combinations_have_the_bits_of_plain_sums_in_any_batch() {
        for (rows, count, len) in [(1, 1, 1), (9, 3, 15), (4, 7, 16), (11, 5, 37), (5, 0, 20)] {
            let mut numbers = vec![0.0; count * (rows + len)];
            fill_normal(&mut stream(1, Purpose::Draws, 0), &mut numbers);
            let ((weights, terms), mut sums) =
                (numbers.split_at(rows * count), vec![1.0; rows * len]);
            combine(weights, terms, len, &mut sums);
            for (at, found) in sums.into_iter().enumerate() {
                let term = |k: usize| weights[at / len * count + k] * terms[k * len + at % len];
                assert_eq!(found, (0..count).fold(0.0, |sum, k| sum + term(k)));
            }
        }
    }
}
