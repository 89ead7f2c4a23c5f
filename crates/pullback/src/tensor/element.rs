//! A density on one element, for a vector of points: its values, integral and quantile.

use pulp::Simd;

use super::basis::MAX_ORDER;
use crate::math::lanes::Lanes;

/// The most coefficients of a squared polynomial.
pub const MAX_TERMS: usize = 2 * MAX_ORDER + 1;
/// After a Newton step of this relative size the error is below rounding.
const LAST_STEP: f64 = 1e-8;
/// Enough for bisection alone to reach rounding error.
const MAX_ITERATIONS: usize = 64;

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
pub struct ElementDensity<S: Simd> {
    degree: usize,
    floor: Lanes<S>,
    /// The coefficients of f, with τ folded in.
    density: [Lanes<S>; MAX_TERMS],
    /// The coefficients of ∫₀ˢ f, divided by s.
    integral: [Lanes<S>; MAX_TERMS],
}

impl<S: Simd> ElementDensity<S> {
    #[inline(always)]
    pub fn new(square: &[Lanes<S>], floor: Lanes<S>) -> Self {
        let degree = square.len() - 1;
        let mut element =
            Self { degree, floor, density: [floor; MAX_TERMS], integral: [floor; MAX_TERMS] };
        let mut running = floor.constant(0.0);
        for (m, &coefficient) in square.iter().enumerate() {
            element.density[m] = floor.mul_add(floor.constant(BINOMIAL[degree][m]), coefficient);
            running =
                element.density[m].mul_add(floor.constant(BINOMIAL[degree][m].recip()), running);
            element.integral[m] =
                running * floor.constant(BINOMIAL[degree + 1][m + 1] / (degree + 1) as f64);
        }
        element
    }

    /// f(s) and ∫₀ˢ f.
    #[inline(always)]
    pub fn at(&self, s: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let rest = s.constant(1.0) - s;
        let (mut density, mut integral, mut power) = (self.density[0], self.integral[0], s);
        for m in 1..self.degree + 1 {
            density = density.mul_add(rest, self.density[m] * power);
            integral = integral.mul_add(rest, self.integral[m] * power);
            power = power * s;
        }
        (density.max(self.floor), integral * s)
    }

    /// The s at which ∫₀ˢ f = `mass`, by Newton's method inside a shrinking bracket.
    ///
    /// A lane that has converged stands still, so its result does not depend on its neighbours.
    #[inline(always)]
    pub fn quantile(&self, mass: Lanes<S>) -> Lanes<S> {
        let (zero, half, one) = (mass.constant(0.0), mass.constant(0.5), mass.constant(1.0));
        let total = self.integral[self.degree].max(self.floor);
        let mass = mass.max(zero).min(total);

        // Start from the quantile of the straight line with the same ratio of end values.
        let (first, last) = (self.density[0], self.density[self.degree]);
        let (share, lean) = (mass / total, first / (first + last));
        let root = (one - lean - lean).mul_add(share, lean * lean).max(zero).sqrt();
        let mut s = (share / (lean + root)).min(one);

        let (mut low, mut high, mut active) = (zero, one, one);
        for _ in 0..MAX_ITERATIONS {
            let (density, integral) = self.at(s);
            let step = (integral - mass) / density;
            high = step.if_above(zero, s, high);
            low = step.if_above(zero, low, s);
            let newton = s - step;
            let middle = (low + high) * half;
            let guarded = (newton - low).min(high - newton).if_above(zero, newton, middle);
            let unsettled = step.abs().if_above(s * s.constant(LAST_STEP), active, zero);
            s = unsettled.if_above(
                zero,
                guarded,
                active.if_above(zero, newton.max(zero).min(one), s),
            );
            active = unsettled;
            if !active.any_above(zero) {
                break;
            }
        }
        s
    }
}
