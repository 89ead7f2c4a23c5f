//! Elementary functions of whole slices.
//!
//! Each is a branch-free formula in a plain loop, which the compiler vectorises for the instruction
//! set chosen at run time. Lanes never mix, so a value's bits do not depend on its neighbours.
//! The coefficients come from `scripts/fit_coefficients.py`.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::marker::PhantomData;

use pulp::{Arch, Simd, WithSimd};

use super::dispatch::arch;

/// (eʳ − 1 − r) / r² for |r| ≤ ln(2) / 2.
const EXP: [f64; 11] = [
    0.5,
    0.1666666666666667,
    0.04166666666666661,
    0.008333333333326169,
    0.0013888888888922628,
    0.00019841269874719438,
    2.480158723485835e-05,
    2.7557255513314294e-06,
    2.7557359970061235e-07,
    2.5105174866279307e-08,
    2.0885929617985397e-09,
];
/// (ln(1 + f) − f) / f² for 1 + f from √½ to √2.
const LN: [f64; 21] = [
    -0.5,
    0.3333333333333337,
    -0.24999999999999364,
    0.19999999999976212,
    -0.1666666666682917,
    0.14285714290135898,
    -0.12499999986029871,
    0.11111110734584033,
    -0.10000000416042415,
    0.09090926448144415,
    -0.0833333801911728,
    0.07691844350338849,
    -0.07142248437005162,
    0.06673840830678315,
    -0.06266143790837782,
    0.0582352438608431,
    -0.053528799711422166,
    0.054198071873951786,
    -0.062044326026121074,
    0.056136210720708804,
    -0.02405113280850639,
];

/// ln 2 in two parts. The first ends in zeros, so its product with any exponent is exact.
const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
const TWO_TO_52: f64 = (1u64 << 52) as f64;
/// Adding this rounds a number to an integer, which is left in the low bits of the sum.
const ROUNDER: f64 = 1.5 * TWO_TO_52;

/// Replaces each value by its exponential, to within 2 ulp.
pub fn exp(values: &mut [f64]) {
    map::<Exp>(arch(), values);
}

/// Replaces each value by its natural logarithm, to within 2 ulp.
pub fn ln(values: &mut [f64]) {
    map::<Ln>(arch(), values);
}

/// A function of one number. It must be `#[inline(always)]`, and so must all that it calls.
pub(super) trait Formula {
    fn at<S: Simd>(x: f64) -> f64;
}

pub(super) fn map<F: Formula>(arch: Arch, values: &mut [f64]) {
    struct Loop<'a, F>(&'a mut [f64], PhantomData<F>);
    impl<F: Formula> WithSimd for Loop<'_, F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) {
            // Beyond three values left over, padding them to a whole vector is the faster way.
            let left_over = self.0.len() % S::F64_LANES;
            let left_over = if left_over > 3 { left_over } else { 0 };
            let (body, rest) = self.0.split_at_mut(self.0.len() - left_over);
            let mut padded = [0.25; 8];
            padded.iter_mut().zip(&*rest).for_each(|(slot, value)| *slot = *value);
            for part in [body, &mut padded[..left_over.next_multiple_of(S::F64_LANES)]] {
                for value in part {
                    *value = F::at::<S>(*value);
                }
            }
            rest.iter_mut().zip(padded).for_each(|(value, result)| *value = result);
        }
    }
    arch.dispatch(Loop::<F>(values, PhantomData));
}

struct Exp;

impl Formula for Exp {
    #[inline(always)]
    fn at<S: Simd>(x: f64) -> f64 {
        scaled_exp::<S>(1.0, x.clamp(-800.0, 800.0), 0.0)
    }
}

pub(super) struct Ln;

impl Formula for Ln {
    #[inline(always)]
    fn at<S: Simd>(x: f64) -> f64 {
        let subnormal = x < f64::MIN_POSITIVE;
        let (normal, bias) = if subnormal { (x * TWO_TO_52, 1075.0) } else { (x, 1023.0) };
        // x = 2ᵏ (1 + f). The offset makes the exponent step at √2 instead of at 2.
        let bits = normal.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
        let k = f64::from_bits(TWO_TO_52.to_bits() | (bits >> 52)) - (TWO_TO_52 + bias);
        let f = f64::from_bits((bits & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;
        let small = fused::<S>(f * f, polynomial::<S, _>(&LN, f), k * LN_2_LOW);
        let log = fused::<S>(k, LN_2_HIGH, f + small);
        let log = if x < f64::INFINITY { log } else { x };
        let log = if x == 0.0 { f64::NEG_INFINITY } else { log };
        if x < 0.0 { f64::NAN } else { log }
    }
}

/// factor × exp(x + correction), for |x| ≤ 1400 and a correction far below 1.
#[inline(always)]
pub(super) fn scaled_exp<S: Simd>(factor: f64, x: f64, correction: f64) -> f64 {
    let rounded = fused::<S>(x, LOG2_E, ROUNDER);
    let k = rounded - ROUNDER;
    let r = fused::<S>(k, -LN_2_HIGH, x) + fused::<S>(k, -LN_2_LOW, correction);
    let growth = fused::<S>(r * r, polynomial::<S, _>(&EXP, r), r);
    // 2ᵏ comes in two halves, so that overflow and gradual underflow need no special case.
    let exponents = rounded.to_bits().wrapping_add(2 * 1023);
    let half = exponents >> 1;
    fused::<S>(factor, growth, factor)
        * f64::from_bits(half << 52)
        * f64::from_bits((exponents - half) << 52)
}

/// Horner's rule on the even and the odd powers apart, which halves the latency.
#[inline(always)]
pub(super) fn polynomial<S: Simd, const N: usize>(coefficients: &[f64; N], x: f64) -> f64 {
    let square = x * x;
    let (mut even, mut odd) = (coefficients[(N - 1) & !1], coefficients[(N - 2) | 1]);
    // Written out, because a loop that is left rolled would stop the caller's from vectorising.
    macro_rules! steps {
        ($($power:literal)*) => {$(
            if $power + 2 < N {
                let sum = if $power % 2 == 0 { &mut even } else { &mut odd };
                *sum = fused::<S>(*sum, square, coefficients[$power % N]);
            }
        )*};
    }
    const { assert!(N <= 21) };
    steps!(18 17 16 15 14 13 12 11 10 9 8 7 6 5 4 3 2 1 0);
    fused::<S>(odd, x, even)
}

/// a b + c, in one instruction where the instruction set `S` has it, and never by emulation.
#[inline(always)]
pub(crate) fn fused<S: Simd>(a: f64, b: f64, c: f64) -> f64 {
    if S::IS_SCALAR { a * b + c } else { a.mul_add(b, c) }
}

#[cfg(test)]
pub(super) mod tests {
    use rand::RngExt;

    use super::*;
    use crate::math::dispatch::instruction_sets;
    use crate::run::{Purpose, stream};

    pub fn uniform(lower: f64, upper: f64) -> impl Iterator<Item = f64> {
        let mut stream = stream(1, Purpose::Draws, 0);
        (0..20_000).map(move |_| stream.random_range(lower..upper))
    }

    /// On every instruction set, `F` is within `ulps` of `exact`, and alone gives the same bits.
    pub fn check<F: Formula>(xs: impl Iterator<Item = f64>, exact: fn(f64) -> f64, ulps: f64) {
        let xs: Vec<f64> = xs.collect();
        for arch in instruction_sets() {
            let mut ys = xs.clone();
            map::<F>(arch, &mut ys);
            for len in 2..40 {
                let mut short = xs[50..][..len].to_vec();
                map::<F>(arch, &mut short);
                assert_eq!(short, ys[50..][..len], "{arch:?} on {len} values");
            }
            for (&x, y) in xs.iter().zip(ys) {
                let (mut alone, exact) = ([x], exact(x));
                map::<F>(arch, &mut alone);
                if exact.is_nan() {
                    assert!(y.is_nan() && alone[0].is_nan(), "{arch:?} at {x:e}: {y:e}");
                    continue;
                }
                assert_eq!(y.to_bits(), alone[0].to_bits(), "{arch:?} at {x:e}");
                let ulp = f64::EPSILON * exact.abs().max(f64::MIN_POSITIVE);
                let close = y == exact || (y - exact).abs() / ulp <= ulps;
                assert!(close, "{arch:?} at {x:e}: {y:e}, not {exact:e}");
            }
        }
    }

    const SPECIAL: [f64; 9] =
        [0.0, 5e-324, 1e-310, 1.0, 709.78, 745.1, f64::MAX, f64::INFINITY, f64::NAN];

    fn special() -> impl Iterator<Item = f64> {
        SPECIAL.into_iter().flat_map(|x| [x, -x])
    }

    #[test]
    fn exp_agrees_with_the_standard_library() {
        check::<Exp>(special().chain(uniform(-760.0, 720.0)), f64::exp, 2.0);
        check::<Exp>(uniform(-1.0, 1.0), f64::exp, 2.0);
    }

    #[test]
    fn ln_agrees_with_the_standard_library() {
        check::<Ln>(special().chain(uniform(-745.0, 709.0).map(f64::exp)), f64::ln, 2.0);
        check::<Ln>(uniform(0.3, 3.0).chain(uniform(1.0 - 1e-9, 1.0 + 1e-9)), f64::ln, 2.0);
    }
}
