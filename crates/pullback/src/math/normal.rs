//! The standard normal law, accurate far into both tails.
//!
//! The *signed tail* of u is Φ(−|u|) with the sign of u. Unlike Φ(u), it keeps full relative
//! precision on both sides.

use pulp::Simd;

use super::dispatch::arch;
use super::elementary::{Formula, Ln, map, polynomial, scaled_exp};
use super::sums::sum_over;

/// log √(2π).
pub const LOG_SQRT_2PI: f64 = 0.918_938_533_204_672_8;

/// Φ(−u) exp(u²/2) for u from 0 to 39, as a ratio. From `scripts/fit_coefficients.py`.
const TAIL_ABOVE: [f64; 10] = [
    0.5,
    0.7752201377467333,
    0.5945433095016223,
    0.2896845866126667,
    0.09785586446254514,
    0.02366974884087305,
    0.004099243771021966,
    0.0004918324187159562,
    3.73802870671844e-05,
    1.391170517439888e-06,
];
const TAIL_BELOW: [f64; 11] = [
    1.0,
    2.3483248362963223,
    2.562778749634307,
    1.7159698724277688,
    0.7830322656903488,
    0.2553761486465595,
    0.060557128863134926,
    0.010368978814731825,
    0.001236328194678525,
    9.369848447439381e-05,
    3.4871473538576223e-06,
];
/// u / L, where L = −ln(2 Φ(−u)), as a ratio in √(L + 1) − 1. From the same script.
const QUANTILE_ABOVE: [f64; 12] = [
    1.2533141373155001,
    9.157790529006702,
    26.97171406313398,
    41.549194512058946,
    36.59757343448159,
    19.10226179245297,
    5.950783546078571,
    1.0726324132285596,
    0.10452448718953987,
    0.0049679915247106245,
    9.785641819137365e-05,
    5.632662768161114e-07,
];
const QUANTILE_BELOW: [f64; 13] = [
    1.0,
    8.306859674161121,
    28.613309685665318,
    53.442432548272386,
    59.65098571183732,
    41.52148830764922,
    18.289093156948855,
    5.046187986149536,
    0.8375893299744062,
    0.07756124855290278,
    0.003583211090380546,
    6.959382716998512e-05,
    3.982886862933169e-07,
];

/// The log density of N(0, I) at `point`.
#[inline]
pub fn log_density(point: &[f64]) -> f64 {
    -0.5 * sum_over([point], |[u]| u * u) - point.len() as f64 * LOG_SQRT_2PI
}

/// Replaces each value by its signed tail, to about 1e-15. It underflows beyond |u| = 37.5.
pub fn to_signed_tails(values: &mut [f64]) {
    map::<Tail>(arch(), values);
}

/// The inverse of [`to_signed_tails`], to about 1e-15, for magnitudes up to 1/2. ±0 gives ±∞.
pub fn from_signed_tails(values: &mut [f64]) {
    map::<Quantile>(arch(), values);
}

/// Replaces each u by Φ(−|u|)/φ(u), with the sign of u. It neither underflows nor overflows.
pub(crate) fn to_signed_mills_ratios(values: &mut [f64]) {
    map::<Mills>(arch(), values);
}

struct Mills;

impl Formula for Mills {
    #[inline(always)]
    fn at<S: Simd>(u: f64) -> f64 {
        // The fitted ratio has the right limit, so it also serves beyond its range.
        let size = if u.abs() > 1e25 { 1e25 } else { u.abs() };
        let ratio = polynomial::<S, _>(&TAIL_ABOVE, size) / polynomial::<S, _>(&TAIL_BELOW, size);
        (ratio * std::f64::consts::TAU.sqrt()).copysign(u)
    }
}

struct Tail;

impl Formula for Tail {
    #[inline(always)]
    fn at<S: Simd>(u: f64) -> f64 {
        let size = if u.abs() > 39.0 { 39.0 } else { u.abs() };
        let ratio = polynomial::<S, _>(&TAIL_ABOVE, size) / polynomial::<S, _>(&TAIL_BELOW, size);
        // Rounding u² would cost up to 700 ulp. The square of its leading 26 bits is exact.
        let high = f64::from_bits(size.to_bits() & (u64::MAX << 27));
        let tail = scaled_exp::<S>(ratio, -0.5 * high * high, 0.5 * (high - size) * (high + size));
        (if tail > 0.5 { 0.5 } else { tail }).copysign(u)
    }
}

struct Quantile;

impl Formula for Quantile {
    #[inline(always)]
    fn at<S: Simd>(tail: f64) -> f64 {
        let depth = -Ln::at::<S>(2.0 * tail.abs());
        let v = (depth + 1.0).sqrt() - 1.0;
        let ratio = polynomial::<S, _>(&QUANTILE_ABOVE, v) / polynomial::<S, _>(&QUANTILE_BELOW, v);
        (if tail == 0.0 { f64::INFINITY } else { depth * ratio }).copysign(tail)
    }
}

#[cfg(test)]
mod tests {
    use super::super::elementary::tests::{check, uniform};
    use super::*;

    // The allowance, 2e-15, covers xsf's own error as well as ours.
    const ULPS: f64 = 9.0;

    #[test]
    fn tails_agree_with_xsf() {
        let special = [0.0, -0.0, 1e-300, 40.0, -1e300, f64::INFINITY, f64::NAN];
        let us = uniform(-39.0, 39.0).chain(uniform(-2.0, 2.0)).chain(special);
        check::<Tail>(us, |u| xsf::ndtr(-u.abs()).copysign(u), ULPS);
    }

    #[test]
    fn quantiles_agree_with_xsf() {
        let special = [0.0, -0.0, 0.5, -0.5, 0.5f64.next_down(), 5e-324, f64::NAN];
        let tails = uniform(-744.0, -1.0).map(f64::exp).chain(uniform(-0.5, 0.5)).chain(special);
        check::<Quantile>(tails, |tail| xsf::ndtri(tail.abs()).copysign(tail), ULPS);
    }
}
