//! One-dimensional laws.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::CustomLaw;
use super::family::{Family, Frame, positive};
use super::shape::{SMALLEST_TAIL, Shape, nearer_tail, uniform_quantile};
use super::table::Table;
use crate::map::differences;
use crate::math::normal::{self, from_signed_tails, to_signed_tails};
use crate::run::check::finite;
use crate::run::{Error, Result};

/// The forward map keeps log densities below this size, so that their sums are finite too.
const MAX_LOG_DENSITY: f64 = 1e300;

/// A continuous law on the line, and its increasing map x = F⁻¹(Φ(r)) from N(0, 1).
///
/// The map is accurate to |r| = 37.5 on both sides, wherever f64 can hold x. Beyond, it goes on for
/// the normal, log-normal, exponential, gamma and Laplace families, and is flat for the rest.
///
/// ```
/// use pullback::distribution::Law;
///
/// let law = Law::gamma(2.0, 3.0)?;
/// assert!((law.inverse(law.forward(-30.0)?)? + 30.0).abs() < 1e-12);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Definition", into = "Definition")]
pub struct Law {
    definition: Definition,
    pub(super) shape: Shape,
    frame: Frame,
    inverse_scale: f64,
    log_constant: f64,
    /// The least and greatest points that the forward map returns.
    range: (f64, f64),
    table: Option<Arc<Table>>,
}

/// The law of shift + scale X, where X follows `family`.
#[derive(Clone, Serialize, Deserialize)]
struct Definition {
    family: Family,
    shift: f64,
    scale: f64,
}

impl Law {
    /// The normal law with the given mean and standard deviation.
    pub fn normal(mean: f64, sd: f64) -> Result<Self> {
        Self::of(Family::Normal { mean, sd })
    }

    /// N(mean, sd²) restricted to [lower, upper]. Either bound may be infinite.
    pub fn truncated_normal(mean: f64, sd: f64, lower: f64, upper: f64) -> Result<Self> {
        let lower = (lower != f64::NEG_INFINITY).then_some(lower);
        let upper = (upper != f64::INFINITY).then_some(upper);
        Self::of(Family::TruncatedNormal { mean, sd, lower, upper })
    }

    /// The law of |X| for X ~ N(0, scale²).
    pub fn half_normal(scale: f64) -> Result<Self> {
        Self::of(Family::HalfNormal { scale })
    }

    /// The uniform law on [lower, upper].
    pub fn uniform(lower: f64, upper: f64) -> Result<Self> {
        Self::of(Family::Uniform { lower, upper })
    }

    /// Density ∝ 1/x on [lower, upper]. The bounds are those of x, not of log x.
    pub fn log_uniform(lower: f64, upper: f64) -> Result<Self> {
        Self::of(Family::LogUniform { lower, upper })
    }

    /// The law of exp(X) for X ~ N(mu, sigma²).
    pub fn log_normal(mu: f64, sigma: f64) -> Result<Self> {
        Self::of(Family::LogNormal { mu, sigma })
    }

    /// Density ∝ x^(shape − 1) exp(−rate x) for x > 0.
    pub fn gamma(shape: f64, rate: f64) -> Result<Self> {
        Self::of(Family::Gamma { shape, rate })
    }

    /// Density ∝ x^(−shape − 1) exp(−scale / x) for x > 0.
    pub fn inverse_gamma(shape: f64, scale: f64) -> Result<Self> {
        Self::of(Family::InverseGamma { shape, scale })
    }

    /// Density ∝ x^(alpha − 1) (1 − x)^(beta − 1) on [0, 1].
    pub fn beta(alpha: f64, beta: f64) -> Result<Self> {
        Self::of(Family::Beta { alpha, beta })
    }

    /// Density ∝ exp(−rate x) for x ≥ 0.
    pub fn exponential(rate: f64) -> Result<Self> {
        Self::of(Family::Exponential { rate })
    }

    /// Density ∝ (1 + z² / df)^(−(df + 1) / 2), where z = (x − loc) / scale.
    pub fn student_t(df: f64, loc: f64, scale: f64) -> Result<Self> {
        Self::of(Family::StudentT { df, loc, scale })
    }

    /// Density ∝ 1 / (1 + z²), where z = (x − loc) / scale.
    pub fn cauchy(loc: f64, scale: f64) -> Result<Self> {
        Self::of(Family::Cauchy { loc, scale })
    }

    /// Density ∝ 1 / (1 + (x / scale)²) for x ≥ 0.
    pub fn half_cauchy(scale: f64) -> Result<Self> {
        Self::of(Family::HalfCauchy { scale })
    }

    /// Density ∝ exp(−|x − loc| / scale).
    pub fn laplace(loc: f64, scale: f64) -> Result<Self> {
        Self::of(Family::Laplace { loc, scale })
    }

    /// A law given by its own functions. It cannot be serialised.
    ///
    /// It is tried ever deeper in each tail, and the map is flat beyond the last depth that worked.
    pub fn custom(law: Arc<dyn CustomLaw>) -> Result<Self> {
        Self::of(Family::Custom(law))
    }

    /// The law of shift + scale X, where X follows this law and `scale` is positive.
    pub fn shifted_and_scaled(&self, shift: f64, scale: f64) -> Result<Self> {
        let (shift, scale) = (finite("shift", shift)?, positive("scale", scale)?);
        let old = self.definition.clone();
        Definition { shift: shift + scale * old.shift, scale: scale * old.scale, ..old }.try_into()
    }

    /// The ends of the support, which may be infinite.
    pub fn support(&self) -> (f64, f64) {
        (self.frame.lower, self.frame.upper)
    }

    /// The normalised log density; −∞ outside the support. Only a custom law can fail.
    pub fn log_density(&self, x: f64) -> Result<f64> {
        let mut value = [x];
        self.custom_log_densities(&mut value)?;
        Ok(self.native_log_density(x) + if self.is_custom() { value[0] } else { 0.0 })
    }

    /// x = F⁻¹(Φ(r)). It is finite, strictly inside the support, and has a finite log density.
    pub fn forward(&self, r: f64) -> Result<f64> {
        let mut tail = [r];
        to_signed_tails(&mut tail);
        let mut value = [self.start_forward(r, tail[0].abs())];
        self.finish_forward(&mut value)?;
        Ok(value[0])
    }

    /// r = Φ⁻¹(F(x)). It is infinite at the ends of the support and beyond them.
    pub fn inverse(&self, x: f64) -> Result<f64> {
        let mut value = [self.start_inverse(x)];
        if self.shape.gives_tail() {
            from_signed_tails(&mut value);
        }
        self.finish_inverse(&mut value)?;
        Ok(value[0])
    }

    /// The derivative of the log density at a point inside the support.
    #[inline]
    pub(super) fn log_density_slope(&self, x: f64) -> Result<f64> {
        let mut slope = [self.shape.log_slope(&self.frame, x) * self.inverse_scale];
        if self.is_custom() {
            differences::add_gradient(&[x], &mut slope, |xs, values| {
                values.copy_from_slice(xs);
                self.custom_log_densities(values)
            })?;
        }
        Ok(slope[0])
    }

    /// dx/dr, at x = `forward(r)`.
    #[inline]
    pub(super) fn forward_slope(&self, r: f64, x: f64) -> Result<f64> {
        match self.shape {
            Shape::Normal => Ok(self.frame.scale),
            _ => Ok((normal::log_density(&[r]) - self.log_density(x)?).exp()),
        }
    }

    fn of(family: Family) -> Result<Self> {
        Definition { family, shift: 0.0, scale: 1.0 }.try_into()
    }

    pub(super) fn is_custom(&self) -> bool {
        matches!(self.shape, Shape::Custom(_))
    }

    /// The log density; for a custom law, only the part that is due to its support and scale.
    #[inline(always)]
    pub(super) fn native_log_density(&self, x: f64) -> f64 {
        let kernel = match self.shape {
            Shape::Normal => -0.5 * ((x - self.frame.loc) * self.inverse_scale).powi(2),
            Shape::Uniform => 0.0,
            _ => self.shape.log_kernel(&self.frame, x),
        };
        let inside = x >= self.frame.lower && x <= self.frame.upper && !kernel.is_nan();
        if inside { kernel + self.log_constant } else { f64::NEG_INFINITY }
    }

    /// The point for r, given Φ(−|r|). A custom law leaves a signed tail to be finished.
    #[inline(always)]
    pub(super) fn start_forward(&self, r: f64, tail: f64) -> f64 {
        self.clamp(match self.shape {
            Shape::Normal => self.frame.loc + self.frame.scale * r,
            Shape::Uniform => uniform_quantile(&self.frame, r, tail),
            Shape::Custom(_) => return tail.copysign(r),
            _ => self.quantile(r, tail),
        })
    }

    fn quantile(&self, r: f64, tail: f64) -> f64 {
        let exact = |r: f64| self.shape.quantile(&self.frame, r, xsf::ndtr(-r.abs()));
        (self.table.as_ref().and_then(|table| table.at(r, exact)))
            .unwrap_or_else(|| self.shape.quantile(&self.frame, r, tail))
    }

    /// r, or its signed tail if the shape gives one. A custom law leaves x to be finished.
    #[inline(always)]
    pub(super) fn start_inverse(&self, x: f64) -> f64 {
        let Frame { loc, lower, upper, .. } = self.frame;
        match self.shape {
            Shape::Normal => (x - loc) * self.inverse_scale,
            Shape::Custom(_) => x,
            _ if !(x > lower && x < upper) => {
                let size: f64 = if self.shape.gives_tail() { 0.0 } else { f64::INFINITY };
                if x >= upper { size } else { -size }
            }
            Shape::Uniform => {
                nearer_tail((x - lower) * self.inverse_scale, (upper - x) * self.inverse_scale)
            }
            _ => self.shape.position(&self.frame, x),
        }
    }

    pub(super) fn finish_forward(&self, values: &mut [f64]) -> Result<()> {
        let Shape::Custom(custom) = &self.shape else { return Ok(()) };
        custom.quantiles(values)?;
        values.iter_mut().for_each(|z| *z = self.clamp(self.frame.loc + self.frame.scale * *z));
        Ok(())
    }

    pub(super) fn finish_inverse(&self, values: &mut [f64]) -> Result<()> {
        let Shape::Custom(custom) = &self.shape else { return Ok(()) };
        let mut tails: Vec<f64> = values.iter().map(|&x| self.standardised(x)).collect();
        custom.call(<dyn CustomLaw>::signed_tails, &mut tails)?;
        for (value, tail) in values.iter_mut().zip(tails) {
            *value = match *value {
                x if x <= self.frame.lower => -0.0,
                x if x >= self.frame.upper => 0.0,
                _ => tail.abs().clamp(SMALLEST_TAIL, 0.5).copysign(tail),
            };
        }
        custom.refuse_nan("probability", values)?;
        from_signed_tails(values);
        Ok(())
    }

    /// For a custom law, replaces each x by the rest of its log density.
    pub(super) fn custom_log_densities(&self, values: &mut [f64]) -> Result<()> {
        let Shape::Custom(custom) = &self.shape else { return Ok(()) };
        values.iter_mut().for_each(|x| *x = self.standardised(*x));
        custom.call(<dyn CustomLaw>::log_densities, values)?;
        values.iter_mut().for_each(|log| *log = log.max(f64::NEG_INFINITY));
        Ok(())
    }

    /// z for the nearest point of the support, so that a custom law sees no other.
    fn standardised(&self, x: f64) -> f64 {
        (x.max(self.frame.lower).min(self.frame.upper) - self.frame.loc) / self.frame.scale
    }

    #[inline(always)]
    fn clamp(&self, x: f64) -> f64 {
        let x = if x < self.range.0 { self.range.0 } else { x };
        if x > self.range.1 { self.range.1 } else { x }
    }

    /// The widest interval strictly inside the support on which the log density is finite.
    fn find_range(&self) -> Option<(f64, f64)> {
        let Frame { loc, scale, lower, upper } = self.frame;
        let (least, greatest) = self.frame.interior();
        if !(least < greatest && loc.is_finite() && scale.is_normal()) {
            return None;
        }
        let inside = |z: f64| (loc + scale * z).clamp(least, greatest);
        if let Shape::Custom(custom) = &self.shape {
            return Some((inside(custom.reach[0].1), inside(custom.reach[1].1)));
        }
        let usable = |x: f64| {
            (x - lower).min(upper - x) / scale > 0.0
                && self.native_log_density(x).abs() < MAX_LOG_DENSITY
        };
        let centre = inside(0.5);
        usable(centre)
            .then(|| (farthest(centre, least, usable), farthest(centre, greatest, usable)))
    }
}

/// The float nearest to `end` for which `holds`, by bisection from a `start` where it does.
fn farthest(start: f64, end: f64, holds: impl Fn(f64) -> bool) -> f64 {
    // This involution turns the bits of floats into integers of the same order, and back.
    let order = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let float = |rank: i64| f64::from_bits(order(rank) as u64);
    let [mut good, mut bad] = [start, end].map(|x| order(x.to_bits() as i64));
    if holds(end) {
        return end;
    }
    while good.abs_diff(bad) > 1 {
        let middle = good.midpoint(bad);
        if holds(float(middle)) { good = middle } else { bad = middle }
    }
    float(good)
}

impl TryFrom<Definition> for Law {
    type Error = Error;

    fn try_from(definition: Definition) -> Result<Self> {
        let (shape, frame) = definition.family.standardise()?;
        let frame = frame.moved(definition.shift, positive("scale", definition.scale)?);
        let mut law = Self {
            inverse_scale: frame.scale.recip(),
            log_constant: -shape.log_mass() - frame.scale.ln(),
            range: frame.interior(),
            table: shape.is_iterative().then(|| Arc::new(Table::new())),
            definition,
            shape,
            frame,
        };
        law.range = law.find_range().ok_or_else(|| {
            Error::invalid(law.to_string(), "is too narrow or too wide for double precision")
        })?;
        Ok(law)
    }
}

impl From<Law> for Definition {
    fn from(law: Law) -> Self {
        law.definition
    }
}

impl fmt::Display for Law {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Definition { family, shift, scale } = &self.definition;
        if *shift != 0.0 {
            write!(f, "{shift:?} + ")?;
        }
        if *scale != 1.0 {
            write!(f, "{scale:?} * ")?;
        }
        write!(f, "{family}")
    }
}

impl fmt::Debug for Law {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
