//! One number for each of a few points, with arithmetic that acts on all of them.

use std::ops::{Add, AddAssign, Div, Mul, Sub};

use super::dispatch::arch;
use super::elementary;

/// A formula written with these serves one point and a block alike, and gives the same bits.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
pub struct Column<const N: usize>(pub [f64; N]);

impl<const N: usize> Column<N> {
    pub const ZERO: Self = Self([0.0; N]);
    pub const ONE: Self = Self([1.0; N]);

    #[inline(always)]
    pub fn from_fn(entry: impl Fn(usize) -> f64) -> Self {
        let mut column = Self::ZERO;
        for i in 0..N {
            column.0[i] = entry(i);
        }
        column
    }

    /// Coordinate `j` of up to N points, padded with zeros.
    #[inline(always)]
    pub fn gather(points: &[f64], dim: usize, j: usize) -> Self {
        let mut column = Self::ZERO;
        column.0.iter_mut().zip(points.chunks_exact(dim)).for_each(|(slot, x)| *slot = x[j]);
        column
    }

    #[inline(always)]
    pub fn scatter(&self, points: &mut [f64], dim: usize, j: usize) {
        points.chunks_exact_mut(dim).zip(&self.0).for_each(|(x, value)| x[j] = *value);
    }

    #[inline(always)]
    pub fn map(self, f: impl Fn(f64) -> f64) -> Self {
        Self::from_fn(
            #[inline(always)]
            |i| f(self.0[i]),
        )
    }

    #[inline(always)]
    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.map(
            #[inline(always)]
            |x| x.max(low).min(high),
        )
    }

    #[inline(always)]
    pub fn exp(mut self) -> Self {
        elementary::exp(&mut self.0);
        self
    }

    #[inline(always)]
    pub fn ln(mut self) -> Self {
        elementary::ln(&mut self.0);
        self
    }

    /// asinh x, and its cosh, which is √(1 + x²).
    #[inline(always)]
    pub fn asinh(self) -> (Self, Self) {
        let cosh = (self * self + 1.0).map(f64::sqrt);
        let size = (self.map(f64::abs) + cosh).ln();
        (Self::from_fn(|i| size.0[i].copysign(self.0[i])), cosh)
    }

    #[inline(always)]
    pub fn sinh_cosh(self) -> (Self, Self) {
        let up = self.exp() * 0.5;
        let down = up.map(|x| 0.25 / x);
        (up - down, up + down)
    }

    /// Eight running sums, so that it vectorises.
    #[inline(always)]
    pub fn sum(self) -> f64 {
        let mut sums = [0.0; 8];
        for group in self.0.chunks(8) {
            sums.iter_mut().zip(group).for_each(|(sum, value)| *sum += value);
        }
        sums.iter().sum()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $symbol:tt),*) => {$(
        impl<const N: usize> $name for Column<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(#[inline(always)] |i| self.0[i] $symbol other.0[i])
            }
        }

        impl<const N: usize> $name<f64> for Column<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                Self::from_fn(#[inline(always)] |i| self.0[i] $symbol other)
            }
        }
    )*};
}

operators!(Add add +, Sub sub -, Mul mul *, Div div /);

impl<const N: usize> AddAssign for Column<N> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Does `work` with the widest vectors that the processor has. It must be `#[inline(always)]`.
///
/// The bound matters: a closure that could be called twice is reached through a shim, which is not
/// inlined, and so is compiled without those vectors.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    arch().dispatch(work)
}
