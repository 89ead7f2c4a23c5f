//! Sums over the entries of several vectors.

/// Partial sums that are kept apart, so that they fill a vector register and hide its latency.
const PARTS: usize = 8;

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

/// log(eᵃ + eᵇ).
#[inline]
pub(crate) fn log_add(a: f64, b: f64) -> f64 {
    let (low, high) = (a.min(b), a.max(b));
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}
