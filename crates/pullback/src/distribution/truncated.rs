//! The truncated normal law.
//!
//! Differences of Φ lose everything on a narrow or distant interval. Here lengths are measured
//! from the mode or from a bound, and masses relative to the density at the mode, so none cancels.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};

use super::family::Frame;
use super::shape::{MAX_NEWTON_STEPS, SMALLEST_TAIL, log_tail};
use crate::math::normal::LOG_SQRT_2PI;
use crate::run::{Error, Result};

/// Beyond this many deviations the closed form is too coarse even to start Newton's method.
const MAX_DISTANCE: f64 = 1e5;

/// The shape of a truncated normal, in a frame whose `loc` is the mode and `scale` the deviation.
#[derive(Debug, Clone)]
pub(super) struct Truncated {
    /// The mode, in deviations from the untruncated mean.
    mode: f64,
    ends: [End; 2],
    /// The logarithm of the integral of the kernel.
    log_mass: f64,
    /// The untruncated law's mass on the interval, and its logarithm.
    kept: (f64, f64),
}

/// One end, mirrored if need be so that it is the lower one.
#[derive(Debug, Clone)]
struct End {
    /// The bound, in deviations from the untruncated mean.
    bound: f64,
    /// Φ(−|bound|).
    tail: f64,
    /// The integral of the kernel from the bound to the mode.
    mass: f64,
    /// The logarithm of the kernel at the bound.
    log_kernel: f64,
}

impl Truncated {
    pub fn new(mean: f64, frame: &Frame) -> Result<Self> {
        let mode = (frame.loc - mean) / frame.scale;
        if mode.abs() > MAX_DISTANCE {
            let reason = format!("must be within {MAX_DISTANCE} sd of the interval, not {mode:e}");
            return Err(Error::invalid("mean", reason));
        }
        let end = |length: f64, mode: f64| End {
            bound: mode - length,
            tail: xsf::ndtr(-(mode - length).abs()),
            mass: outward_mass(mode.abs(), length),
            log_kernel: -length * (mode.abs() + 0.5 * length),
        };
        let ends = [
            end((frame.loc - frame.lower) / frame.scale, mode),
            end((frame.upper - frame.loc) / frame.scale, -mode),
        ];
        let log_mass = (ends[0].mass + ends[1].mass).ln();
        let log_kept = log_mass - 0.5 * mode * mode - LOG_SQRT_2PI;
        Ok(Self { mode, ends, log_mass, kept: (log_kept.exp(), log_kept) })
    }

    pub fn log_mass(&self) -> f64 {
        self.log_mass
    }

    /// The log density at z deviations from the mode, less that at the mode.
    pub fn log_kernel(&self, z: f64) -> f64 {
        -z * (self.mode + 0.5 * z)
    }

    pub fn log_slope(&self, z: f64) -> f64 {
        -(self.mode + z)
    }

    /// The log probability of lying beyond x: below it for side 0, above it for side 1.
    fn log_probability(&self, frame: &Frame, side: usize, x: f64) -> f64 {
        let z = (x - frame.loc) / frame.scale;
        let (outward, gap) = [(-z, x - frame.lower), (z, frame.upper - x)][side];
        let log = if outward >= 0.0 {
            self.log_kernel(z) + outward_mass(self.mode.abs() + outward, gap / frame.scale).ln()
        } else {
            (self.ends[side].mass + outward_mass(self.mode.abs(), -outward)).ln()
        };
        log - self.log_mass
    }

    pub fn reference(&self, frame: &Frame, x: f64) -> f64 {
        let below = self.log_probability(frame, 0, x);
        if below < -std::f64::consts::LN_2 {
            xsf::ndtri_exp(below)
        } else {
            -xsf::ndtri_exp(self.log_probability(frame, 1, x))
        }
    }

    pub fn quantile(&self, frame: &Frame, r: f64, tail: f64) -> f64 {
        let side = usize::from(r >= 0.0);
        let (inward, bound) = [(1.0, frame.lower), (-1.0, frame.upper)][side];
        let end = &self.ends[side];
        let u = self.closed_form(end, r, tail);
        let mut x = frame.loc + frame.scale * (inward * u - self.mode);
        if (u - end.bound).min(-self.ends[1 - side].bound - u) > 0.01 * u.abs().max(1.0) {
            return x;
        }

        // Near a bound u has lost digits of the distance. The log probability is concave in x.
        let target = log_tail(r, tail);
        let distance_if_flat = (target + self.log_mass - end.log_kernel).exp();
        if distance_if_flat * end.bound.abs().max(1.0) < 1e-4 {
            x = bound + inward * frame.scale * distance_if_flat;
        }
        let (least, greatest) = frame.interior();
        x = x.max(least).min(greatest);
        for _ in 0..MAX_NEWTON_STEPS {
            let log = self.log_probability(frame, side, x);
            let log_density = self.log_kernel((x - frame.loc) / frame.scale) - self.log_mass;
            let step = frame.scale * (target - log) * (log - log_density).exp();
            let previous = x;
            x = (x + inward * step).max(least).min(greatest);
            // Convergence is quadratic, so the step just taken leaves only rounding.
            if x == previous || (target - log).abs() < 1e-8 {
                break;
            }
        }
        x
    }

    /// Φ⁻¹(Φ(bound) + tail × kept), in deviations from the untruncated mean.
    fn closed_form(&self, end: &End, r: f64, tail: f64) -> f64 {
        let sign = if end.bound < 0.0 { 1.0 } else { -1.0 };
        let probability = end.tail + sign * tail * self.kept.0;
        if probability > SMALLEST_TAIL / f64::EPSILON {
            return sign * xsf::ndtri(probability);
        }
        let (beyond, within) = (xsf::log_ndtr(-end.bound.abs()), log_tail(r, tail) + self.kept.1);
        let log = beyond.max(within) + (sign * (-(beyond - within).abs()).exp()).ln_1p();
        sign * xsf::ndtri_exp(log)
    }
}

/// ∫ exp(−u s − s²/2) ds from 0 to `length`, for u ≥ 0.
fn outward_mass(u: f64, length: f64) -> f64 {
    let drop = length * (u + 0.5 * length);
    if drop > 0.125 {
        let mills_ratio = |u: f64| FRAC_PI_2.sqrt() * xsf::erfcx(u * FRAC_1_SQRT_2);
        return mills_ratio(u) - (-drop).exp() * mills_ratio(u + length);
    }
    // The Taylor terms of the integrand follow Hermite's recurrence.
    let (mut previous, mut term, mut sum) = (0.0, 1.0, 1.0);
    for k in (1..24).map(f64::from) {
        (previous, term) = (term, -length * (u * term + length * previous) / k);
        sum += term / (k + 1.0);
        if term.abs() + previous.abs() < f64::EPSILON {
            break;
        }
    }
    length * sum
}
