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

    /// A number for every lane, or a single one for them all.
    #[inline(always)]
    pub fn from_array<const P: usize>(simd: S, values: [f64; P]) -> Self {
        if P == 1 { Self::splat(simd, values[0]) } else { Self::load(simd, &values, 0) }
    }

    /// The first `P` lanes.
    #[inline(always)]
    pub fn to_array<const P: usize>(self) -> [f64; P] {
        let mut values = [0.0; P];
        values.copy_from_slice(&bytemuck::cast_slice(&[self.raw])[..P]);
        values
    }

    #[inline(always)]
    pub fn lane(&self, index: usize) -> f64 {
        bytemuck::cast_slice(std::slice::from_ref(&self.raw))[index]
    }

    /// A whole number in every lane. Its bits may be selected and passed to the other `index` methods.
    #[inline(always)]
    pub fn index(simd: S, index: usize) -> Self {
        Self::splat(simd, f64::from_bits(index as u64))
    }

    #[inline(always)]
    pub fn add_index(self, step: usize) -> Self {
        let step = self.simd.splat_u64s(step as u64);
        self.with(bytemuck::cast(self.simd.add_u64s(bytemuck::cast(self.raw), step)))
    }

    #[inline(always)]
    pub fn index_in_lane(&self, lane: usize) -> usize {
        self.lane(lane).to_bits() as usize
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

    /// The sum of each term's lanes, one in each lane. There is a term for every lane, or a single
    /// term whose sum fills them all; either way a sum is rounded alike.
    #[inline(always)]
    pub fn sums<const P: usize>(terms: &[Self; P]) -> Self {
        let simd = terms[0].simd;
        #[cfg(target_arch = "x86_64")]
        if let Some(sums) = x86::sums(terms) {
            return sums;
        }
        let mut sums = [0.0; P];
        for (sum, term) in sums.iter_mut().zip(terms) {
            *sum = simd.reduce_sum_f64s(term.raw);
        }
        Self::from_array(simd, sums)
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

/// Sums of lanes by a transposing tree: three instructions a term, where one alone takes six.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::any::Any;

    use bytemuck::cast;
    use pulp::Simd;
    use pulp::x86::{V3, V4};

    use super::Lanes;

    #[inline(always)]
    pub fn sums<S: Simd, const P: usize>(terms: &[Lanes<S>; P]) -> Option<Lanes<S>> {
        // Adds two shuffles of a pair of vectors.
        macro_rules! fold {
            ($set:ident, $even:ident $(<$low:literal>)?, $odd:ident $(<$high:literal>)?, $a:expr, $b:expr) => {{
                let (a, b): (Lanes<S>, Lanes<S>) = ($a, $b);
                let (x, y) = (cast(a.raw), cast(b.raw));
                a.with(cast($set.$even$(::<$low>)?(x, y))) + a.with(cast($set.$odd$(::<$high>)?(x, y)))
            }};
        }
        let simd: &dyn Any = &terms[0].simd;
        if let Some(&V4 { avx512f: set, .. }) = simd.downcast_ref() {
            let mut sums = [terms[0]; 4];
            for (i, sum) in sums.iter_mut().enumerate() {
                let (a, b) = (terms[2 * i % P], terms[(2 * i + 1) % P]);
                *sum = fold!(set, _mm512_unpacklo_pd, _mm512_unpackhi_pd, a, b);
            }
            for (to, a, b) in [(0, 0, 1), (1, 2, 3), (0, 0, 1)] {
                let (a, b) = (sums[a], sums[b]);
                sums[to] = fold!(set, _mm512_shuffle_f64x2<0x88>, _mm512_shuffle_f64x2<0xdd>, a, b);
            }
            return Some(sums[0]);
        }
        let &V3 { avx: set, .. } = simd.downcast_ref()?;
        let a = fold!(set, _mm256_unpacklo_pd, _mm256_unpackhi_pd, terms[0], terms[1 % P]);
        let b = fold!(set, _mm256_unpacklo_pd, _mm256_unpackhi_pd, terms[2 % P], terms[3 % P]);
        Some(fold!(set, _mm256_permute2f128_pd<0x20>, _mm256_permute2f128_pd<0x31>, a, b))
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
