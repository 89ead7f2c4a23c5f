//! A density on one element, for a vector of points: its values, integral and quantile.

use pulp::Simd;

use super::basis::MAX_ORDER;
use crate::math::lanes::Lanes;

/// The most coefficients of a squared polynomial.
pub const MAX_TERMS: usize = 2 * MAX_ORDER + 1;
/// Those of a squared straight line, for which the loops are unrolled.
pub const LINEAR_TERMS: usize = 3;
/// After a step of Halley's method of this relative size, the error is below rounding.
const LAST_STEP: f64 = 2e-6;
/// Enough for bisection alone to reach rounding error.
pub const MAX_ITERATIONS: usize = 64;

const BINOMIAL: [[f64; MAX_TERMS + 1]; MAX_TERMS + 1] = {
    let mut table = [[1.0; MAX_TERMS + 1]; MAX_TERMS + 1];
    let mut n = 2;
    while n <= MAX_TERMS {
        let mut k = 1;
        while k < n {
            table[n][k] = table[n - 1][k - 1] + table[n - 1][k];
            k += 1;
        }
        n += 1;
    }
    table
};

/// f(s) = τ + Σ cₘ sᵐ (1 − s)ⁿ⁻ᵐ on 0 ≤ s ≤ 1, where the sum is a square and τ > 0.
///
/// This (Bernstein) form keeps relative precision near both ends.
#[derive(Clone, Copy)]
pub struct ElementDensity<S: Simd, const TERMS: usize> {
    degree: usize,
    floor: Lanes<S>,
    /// The coefficients of f, with τ folded in.
    density: [Lanes<S>; TERMS],
    /// The coefficients of ∫₀ˢ f, divided by s.
    integral: [Lanes<S>; TERMS],
}

/// The search for the s at which ∫₀ˢ f = `mass`, by Halley's method inside a shrinking bracket.
#[derive(Clone, Copy)]
pub struct Root<S: Simd> {
    mass: Lanes<S>,
    low: Lanes<S>,
    high: Lanes<S>,
    /// 1 in the lanes that have not converged, and 0 in the rest.
    pub active: Lanes<S>,
}

impl<S: Simd> Root<S> {
    #[inline(always)]
    pub fn new(mass: Lanes<S>) -> Self {
        Self { mass, low: mass.constant(0.0), high: mass.constant(1.0), active: mass.constant(1.0) }
    }
}

impl<S: Simd, const TERMS: usize> ElementDensity<S, TERMS> {
    #[inline(always)]
    pub fn empty(zero: Lanes<S>) -> Self {
        Self { degree: 0, floor: zero, density: [zero; TERMS], integral: [zero; TERMS] }
    }

    #[inline(always)]
    fn degree(&self) -> usize {
        if TERMS == LINEAR_TERMS { TERMS - 1 } else { self.degree.min(TERMS - 1) }
    }

    /// Takes the coefficients c, and τ. Where `sign` is positive, s runs from the upper end.
    #[inline(always)]
    pub fn assign(&mut self, square: &[Lanes<S>], floor: Lanes<S>, sign: Lanes<S>) {
        (self.degree, self.floor) = (square.len() - 1, floor);
        let (degree, zero) = (self.degree(), floor.constant(0.0));
        let mut running = zero;
        for m in 0..degree + 1 {
            let coefficient = sign.if_above(zero, square[degree - m], square[m]);
            self.density[m] = floor.mul_add(floor.constant(BINOMIAL[degree][m]), coefficient);
            running = self.density[m].mul_add(floor.constant(BINOMIAL[degree][m].recip()), running);
            self.integral[m] =
                running * floor.constant(BINOMIAL[degree + 1][m + 1] / (degree + 1) as f64);
        }
    }

    /// ∫₀ˢ f, f(s) and f′(s).
    #[inline(always)]
    pub fn at(&self, s: Lanes<S>) -> [Lanes<S>; 3] {
        let (rest, mut power, mut slope) = (s.constant(1.0) - s, s.constant(1.0), s.constant(0.0));
        let (mut density, mut integral) = (self.density[0], self.integral[0]);
        for m in 1..self.degree() + 1 {
            let term = self.density[m] * power;
            power = power * s;
            slope = slope.mul_add(rest, term * s.constant(m as f64) - density);
            density = density.mul_add(rest, self.density[m] * power);
            integral = integral.mul_add(rest, self.integral[m] * power);
        }
        [integral * s, density.max(self.floor), slope]
    }

    /// The search for `mass`, and its start: the quantile of the straight line with the same ratio
    /// of end values.
    #[inline(always)]
    pub fn begin(&self, mass: Lanes<S>) -> (Root<S>, Lanes<S>) {
        let total = self.integral[self.degree()].max(self.floor);
        let mass = mass.max(mass.constant(0.0)).min(total);
        let (first, last) = (self.density[0], self.density[self.degree()]);
        let (near, far) = (first * (total - mass), last * mass);
        let root = (total * near.mul_add(first, far * last)).sqrt();
        let s = mass * (first + last) / first.mul_add(total, root);
        (Root::new(mass), s.min(mass.constant(1.0)))
    }

    /// The next s. A lane that has converged stands still, so its neighbours cannot affect it.
    #[inline(always)]
    pub fn improve(&self, root: &mut Root<S>, s: Lanes<S>) -> Lanes<S> {
        let (zero, half) = (s.constant(0.0), s.constant(0.5));
        let [integral, density, slope] = self.at(s);
        let excess = integral - root.mass;
        root.high = excess.if_above(zero, s, root.high);
        root.low = excess.if_above(zero, root.low, s);
        // Far from the root the correction is held back, or it could shrink the step to nothing.
        let (square, bend) = (density * density, excess * half * slope);
        let next = s - excess * density / (square - bend).max(square * half).min(square + square);

        let margin = (next - root.low).min(root.high - next);
        let guarded = margin.if_above(zero, next, (root.low + root.high) * half);
        let settled = root.active.if_above(zero, next.max(zero).min(s.constant(1.0)), s);
        let allowed = s * s.constant(LAST_STEP) * density;
        root.active = excess.abs().if_above(allowed, root.active, zero);
        root.active.if_above(zero, guarded, settled)
    }
}
