//! The formulae of the standard shapes.
//!
//! Probabilities travel as [signed tails](crate::math::normal), or as their logarithms where the
//! law's own tail is light enough for f64 to hold points beyond |r| = 37.5.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2};

use super::custom::Custom;
use super::family::Frame;
use super::truncated::Truncated;
use crate::math::normal::LOG_SQRT_2PI;

/// The least probability that is carried as itself. It belongs to |r| = 37.5.
pub(super) const SMALLEST_TAIL: f64 = f64::MIN_POSITIVE;
/// Iterative quantiles stop moving here, before rounding in log Φ(r) spoils their slopes.
const FARTHEST: f64 = 1e4;
pub(super) const MAX_NEWTON_STEPS: usize = 50;

/// The law of z = (x − loc) / scale.
#[derive(Debug, Clone)]
pub(super) enum Shape {
    Normal,
    Uniform,
    Truncated(Box<Truncated>),
    LogUniform {
        lower: f64,
        upper: f64,
        log_ratio: f64,
    },
    LogNormal {
        mu: f64,
        sigma: f64,
    },
    Gamma(f64),
    InverseGamma(f64),
    /// `halves` holds the masses below and above z = 1/2.
    Beta {
        alpha: f64,
        beta: f64,
        halves: [f64; 2],
    },
    Exponential,
    Student(f64),
    HalfCauchy,
    Laplace,
    /// The methods below pass over it: it is evaluated afterwards, a column at a time.
    Custom(Custom),
}

impl Shape {
    pub fn log_uniform(lower: f64, upper: f64) -> Self {
        let excess = (upper - lower) / lower;
        let log_ratio = if excess.is_finite() { excess.ln_1p() } else { upper.ln() - lower.ln() };
        Self::LogUniform { lower, upper, log_ratio }
    }

    pub fn beta(alpha: f64, beta: f64) -> Self {
        let halves = [xsf::betainc(alpha, beta, 0.5), xsf::betainc(beta, alpha, 0.5)];
        Self::Beta { alpha, beta, halves }
    }

    /// Whether [`Self::quantile`] reads the signed tail.
    pub fn reads_tail(&self) -> bool {
        !matches!(self, Self::Normal | Self::LogNormal { .. })
    }

    /// Whether [`Self::quantile`] is slow enough to be worth tabulating.
    pub fn is_iterative(&self) -> bool {
        matches!(
            self,
            Self::Gamma(_) | Self::InverseGamma(_) | Self::Beta { .. } | Self::Student(_)
        )
    }

    /// Whether [`Self::position`] gives a signed tail, and not r itself.
    #[inline]
    pub fn gives_tail(&self) -> bool {
        use Shape::{Beta, HalfCauchy, LogUniform, Student, Uniform};
        matches!(self, Uniform | LogUniform { .. } | Beta { .. } | Student(_) | HalfCauchy)
    }

    /// The logarithm of the integral of [`Self::log_kernel`]'s exponential over z.
    pub fn log_mass(&self) -> f64 {
        match *self {
            Self::Normal => LOG_SQRT_2PI,
            Self::Uniform | Self::Exponential | Self::Custom(_) => 0.0,
            Self::Truncated(ref truncated) => truncated.log_mass(),
            Self::LogUniform { log_ratio, .. } => log_ratio.ln(),
            Self::LogNormal { sigma, .. } => LOG_SQRT_2PI + sigma.ln(),
            Self::Gamma(shape) | Self::InverseGamma(shape) => xsf::gammaln(shape),
            Self::Beta { alpha, beta, .. } => xsf::betaln(alpha, beta),
            Self::Student(df) => 0.5 * df.ln() + xsf::betaln(0.5 * df, 0.5),
            Self::HalfCauchy => FRAC_PI_2.ln(),
            Self::Laplace => LN_2,
        }
    }

    /// The unnormalised log density at a point of the support. NaN stands for a limit of −∞.
    pub fn log_kernel(&self, frame: &Frame, x: f64) -> f64 {
        let z = (x - frame.loc) / frame.scale;
        match *self {
            Self::Normal => -0.5 * z * z,
            Self::Uniform | Self::Custom(_) => 0.0,
            Self::Truncated(ref truncated) => truncated.log_kernel(z),
            Self::LogUniform { .. } => -z.ln(),
            Self::LogNormal { mu, sigma } => {
                let log = z.ln();
                -log - 0.5 * ((log - mu) / sigma).powi(2)
            }
            Self::Gamma(shape) => xsf::xlogy(shape - 1.0, z) - z,
            Self::InverseGamma(shape) => -(shape + 1.0) * z.ln() - z.recip(),
            Self::Beta { alpha, beta, .. } => {
                let rest = (frame.upper - x) / frame.scale;
                let (near, a, b) = if z < rest { (z, alpha, beta) } else { (rest, beta, alpha) };
                xsf::xlogy(a - 1.0, near) + (b - 1.0) * (-near).ln_1p()
            }
            Self::Exponential | Self::Laplace => -z.abs(),
            Self::Student(df) => student_log_kernel(df, z),
            Self::HalfCauchy => student_log_kernel(1.0, z),
        }
    }

    /// The derivative of [`Self::log_kernel`] with respect to z, inside the support.
    pub fn log_slope(&self, frame: &Frame, x: f64) -> f64 {
        let z = (x - frame.loc) / frame.scale;
        match *self {
            Self::Normal => -z,
            Self::Uniform | Self::Custom(_) => 0.0,
            Self::Truncated(ref truncated) => truncated.log_slope(z),
            Self::LogUniform { .. } => -z.recip(),
            Self::LogNormal { mu, sigma } => -(1.0 + (z.ln() - mu) / (sigma * sigma)) / z,
            Self::Gamma(shape) => (shape - 1.0) / z - 1.0,
            Self::InverseGamma(shape) => (z.recip() - shape - 1.0) / z,
            Self::Beta { alpha, beta, .. } => {
                (alpha - 1.0) / z - (beta - 1.0) * frame.scale / (frame.upper - x)
            }
            Self::Exponential | Self::Laplace => -z.signum(),
            Self::Student(df) => -(df + 1.0) / (df / z + z),
            Self::HalfCauchy => -2.0 / (z.recip() + z),
        }
    }

    /// The point x whose probability is Φ(r), given also `tail` = Φ(−|r|). It may overflow.
    pub fn quantile(&self, frame: &Frame, r: f64, tail: f64) -> f64 {
        let (low, held) = (r < 0.0, tail.max(SMALLEST_TAIL));
        let z = match *self {
            Self::Normal => r,
            Self::Uniform => return uniform_quantile(frame, r, tail),
            Self::Truncated(ref truncated) => {
                return truncated.quantile(frame, r.clamp(-FARTHEST, FARTHEST), tail);
            }
            Self::LogUniform { lower, log_ratio, .. } if low => lower * (tail * log_ratio).exp(),
            Self::LogUniform { upper, log_ratio, .. } => upper * (-tail * log_ratio).exp(),
            Self::LogNormal { mu, sigma } => (mu + sigma * r).exp(),
            Self::Gamma(shape) => gamma_quantile(shape, r, tail),
            Self::InverseGamma(shape) => gamma_quantile(shape, -r, tail).recip(),
            Self::Beta { alpha, beta, halves } => {
                // Solve for the distance to the nearer end, which keeps its relative precision.
                let near_lower = if low { held <= halves[0] } else { held > halves[1] };
                let (a, b) = if near_lower { (alpha, beta) } else { (beta, alpha) };
                let invert = if low == near_lower { xsf::betaincinv } else { xsf::betainccinv };
                let distance = frame.scale * invert(a, b, held);
                return if near_lower { frame.lower + distance } else { frame.upper - distance };
            }
            Self::Exponential if low => -(-tail).ln_1p(),
            Self::Exponential => -log_tail(r, tail),
            Self::Student(df) => xsf::stdtri(df, held).copysign(r),
            Self::HalfCauchy if low => (FRAC_PI_2 * held).tan(),
            Self::HalfCauchy => (FRAC_PI_2 * held).tan().recip(),
            Self::Laplace => (log_tail(r, tail) + LN_2).copysign(r),
            Self::Custom(_) => tail.copysign(r),
        };
        frame.loc + frame.scale * z
    }

    /// For x strictly inside the support, r or its signed tail, as [`Self::gives_tail`] says.
    pub fn position(&self, frame: &Frame, x: f64) -> f64 {
        let z = (x - frame.loc) / frame.scale;
        match *self {
            Self::Normal => z,
            Self::Uniform => nearer_tail(z, (frame.upper - x) / frame.scale),
            Self::Truncated(ref truncated) => truncated.reference(frame, x),
            Self::LogUniform { lower, upper, log_ratio } => {
                nearer_tail((z / lower).ln() / log_ratio, (upper / z).ln() / log_ratio)
            }
            Self::LogNormal { mu, sigma } => (z.ln() - mu) / sigma,
            Self::Gamma(shape) => gamma_reference(shape, z),
            Self::InverseGamma(shape) => -gamma_reference(shape, z.recip()),
            Self::Beta { alpha, beta, .. } => {
                let rest = (frame.upper - x) / frame.scale;
                let (near, a, b) = if z < rest { (z, alpha, beta) } else { (rest, beta, alpha) };
                let inner = xsf::betainc(a, b, near);
                let outer = if inner < 0.5 { 1.0 - inner } else { xsf::betaincc(a, b, near) };
                if z < rest { nearer_tail(inner, outer) } else { nearer_tail(outer, inner) }
            }
            Self::Exponential if z < LN_2 => xsf::ndtri(-(-z).exp_m1()),
            Self::Exponential => -xsf::ndtri_exp(-z),
            Self::Student(df) => xsf::stdtr(df, -z.abs()).max(SMALLEST_TAIL).copysign(z),
            Self::HalfCauchy => nearer_tail(FRAC_2_PI * z.atan(), FRAC_2_PI * z.recip().atan()),
            Self::Laplace => xsf::ndtri_exp(-z.abs() - LN_2).copysign(z),
            Self::Custom(_) => z,
        }
    }
}

/// A point of a uniform law, measured from the nearer end.
#[inline(always)]
pub(super) fn uniform_quantile(frame: &Frame, r: f64, tail: f64) -> f64 {
    // The side is a coin toss, so a branch would be mispredicted half of the time.
    let end = [frame.upper, frame.lower][usize::from(r.is_sign_negative())];
    end - frame.scale * tail.copysign(r)
}

/// The signed tail of a point with the given masses on its two sides.
#[inline(always)]
pub(super) fn nearer_tail(below: f64, above: f64) -> f64 {
    below.min(above).clamp(SMALLEST_TAIL, 0.5).copysign(below - above)
}

/// log Φ(−|r|), given Φ(−|r|), which may have underflowed.
pub(super) fn log_tail(r: f64, tail: f64) -> f64 {
    if tail >= SMALLEST_TAIL { tail.ln() } else { xsf::log_ndtr(-r.abs()) }
}

fn student_log_kernel(df: f64, z: f64) -> f64 {
    let ratio = z * z / df;
    let log = if ratio.is_finite() { ratio.ln_1p() } else { 2.0 * z.abs().ln() - df.ln() };
    -0.5 * (df + 1.0) * log
}

fn gamma_quantile(shape: f64, r: f64, tail: f64) -> f64 {
    let invert = if r < 0.0 { xsf::gammaincinv } else { xsf::gammainccinv };
    let mut z = invert(shape, tail.max(SMALLEST_TAIL));
    if tail >= SMALLEST_TAIL {
        return z;
    }
    // Newton's method on the log tail, which is nearly linear in log z below and in z above.
    let (target, log_mass) = (xsf::log_ndtr(-r.abs().min(FARTHEST)), xsf::gammaln(shape));
    for _ in 0..MAX_NEWTON_STEPS {
        if z < f64::MIN_POSITIVE {
            break;
        }
        let log = if r < 0.0 { xsf::log_gammainc(shape, z) } else { xsf::log_gammaincc(shape, z) };
        let step = (log - target) * (log + log_mass + z - shape * z.ln()).exp();
        z *= if r < 0.0 { (-step).exp() } else { 1.0 + step };
        if step.abs() < 1e-13 {
            break;
        }
    }
    z
}

fn gamma_reference(shape: f64, z: f64) -> f64 {
    // Either logarithm is accurate near 0 too, so the split need not be at the median.
    if z < shape {
        xsf::ndtri_exp(xsf::log_gammainc(shape, z))
    } else {
        -xsf::ndtri_exp(xsf::log_gammaincc(shape, z))
    }
}
