//! The standard normal law, accurate far into both tails.
//!
//! The *signed tail* of u is Φ(−|u|) with the sign of u. Unlike Φ(u), it keeps full relative
//! precision on both sides.

/// log √(2π).
pub const LOG_SQRT_2PI: f64 = 0.918_938_533_204_672_8;

/// The log density of N(0, I) at `point`.
#[inline]
pub fn log_density(point: &[f64]) -> f64 {
    -0.5 * point.iter().map(|u| u * u).sum::<f64>() - point.len() as f64 * LOG_SQRT_2PI
}

/// Replaces each value by its signed tail. It underflows beyond |u| = 37.5.
pub fn to_signed_tails(values: &mut [f64]) {
    for u in values {
        *u = xsf::ndtr(-u.abs()).copysign(*u);
    }
}

/// The inverse of [`to_signed_tails`], for magnitudes from 1e-300 to 1/2.
pub fn from_signed_tails(values: &mut [f64]) {
    for t in values {
        *t = xsf::ndtri(t.abs()).copysign(*t);
    }
}
