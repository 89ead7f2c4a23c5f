//! SIMD vectors with ordinary operators, and storage aligned for them.
//!
//! Everything here is `#[inline(always)]`: an instruction set is enabled only inside the function
//! that `pulp` dispatches to, so code that is not inlined there runs many times slower.

use std::ops::{Add, Deref, DerefMut, Div, Mul, Sub};

use pulp::Simd;

/// The most `f64` lanes of any instruction set.
pub const MAX_LANES: usize = 8;

/// One `f64` for each lane of the instruction set `S`.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd> {
    simd: S,
    raw: S::f64s,
}

macro_rules! operator {
    ($operator:ident, $name:ident, $method:ident) => {
        impl<S: Simd> $operator for Lanes<S> {
            type Output = Self;
            #[inline(always)]
            fn $name(self, other: Self) -> Self {
                self.with(self.simd.$method(self.raw, other.raw))
            }
        }
    };
}
operator!(Add, add, add_f64s);
operator!(Sub, sub, sub_f64s);
operator!(Mul, mul, mul_f64s);
operator!(Div, div, div_f64s);

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn new(simd: S, raw: S::f64s) -> Self {
        Self { simd, raw }
    }

    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self::new(simd, simd.splat_f64s(value))
    }

    /// Reads a vector that starts at `values[at]`.
    #[inline(always)]
    pub fn load(simd: S, values: &[f64], at: usize) -> Self {
        Self::new(simd, S::as_simd_f64s(&values[at..at + S::F64_LANES]).0[0])
    }

    /// Writes a vector that starts at `values[at]`.
    #[inline(always)]
    pub fn store(self, values: &mut [f64], at: usize) {
        S::as_mut_simd_f64s(&mut values[at..at + S::F64_LANES]).0[0] = self.raw;
    }

    #[inline(always)]
    pub fn raw(self) -> S::f64s {
        self.raw
    }

    #[inline(always)]
    fn with(self, raw: S::f64s) -> Self {
        Self::new(self.simd, raw)
    }

    /// `value` in every lane.
    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.simd, value)
    }

    /// self × factor + addend, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.with(self.simd.mul_add_e_f64s(self.raw, factor.raw, addend.raw))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        self.with(self.simd.min_f64s(self.raw, other.raw))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.with(self.simd.max_f64s(self.raw, other.raw))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.with(self.simd.abs_f64s(self.raw))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.with(self.simd.sqrt_f64s(self.raw))
    }

    #[inline(always)]
    pub fn sum(self) -> f64 {
        self.simd.reduce_sum_f64s(self.raw)
    }

    /// `then` in the lanes where self > other, `otherwise` in the rest.
    #[inline(always)]
    pub fn if_above(self, other: Self, then: Self, otherwise: Self) -> Self {
        let above = self.simd.greater_than_f64s(self.raw, other.raw);
        self.with(self.simd.select_f64s(above, then.raw, otherwise.raw))
    }

    #[inline(always)]
    pub fn any_above(self, other: Self) -> bool {
        self.simd.first_true_m64s(self.simd.greater_than_f64s(self.raw, other.raw)) < S::F64_LANES
    }
}

/// The number of `f64` lanes that `arch` dispatches to.
pub fn lane_count(arch: pulp::Arch) -> usize {
    struct Count;
    impl pulp::WithSimd for Count {
        type Output = usize;
        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) -> usize {
            S::F64_LANES
        }
    }
    arch.dispatch(Count)
}

/// Numbers that start on a cache line, so that no vector load straddles two.
#[derive(Debug, Default)]
pub struct Aligned {
    storage: Vec<f64>,
    start: usize,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        let mut storage = vec![0.0; len + MAX_LANES];
        let start = storage.as_ptr().align_offset(MAX_LANES * size_of::<f64>()).min(MAX_LANES);
        storage.truncate(start + len);
        Self { storage, start }
    }

    /// The first `len` numbers, with unspecified values. It grows if it must.
    #[inline(always)]
    pub fn scratch(&mut self, len: usize) -> &mut [f64] {
        if self.len() < len {
            *self = Self::zeros(len);
        }
        &mut self[..len]
    }
}

impl Deref for Aligned {
    type Target = [f64];
    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.start..]
    }
}
