//! Elementary functions of whole slices.

use pulp::Simd;

/// a b + c, in one instruction where the instruction set `S` has it, and never by emulation.
#[inline(always)]
pub(crate) fn fused<S: Simd>(a: f64, b: f64, c: f64) -> f64 {
    if S::IS_SCALAR { a * b + c } else { a.mul_add(b, c) }
}
