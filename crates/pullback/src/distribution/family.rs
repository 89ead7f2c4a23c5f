//! The named families of laws, as users write them and as they are saved.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::CustomLaw;
use super::shape::Shape;
use super::truncated::Truncated;
use crate::run::check::finite;
use crate::run::{Error, Result};

const MAX_EXPONENT: f64 = 1e12;

/// A family and its parameters. A missing bound is infinite, which JSON could not hold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Family {
    Normal {
        mean: f64,
        sd: f64,
    },
    TruncatedNormal {
        mean: f64,
        sd: f64,
        lower: Option<f64>,
        upper: Option<f64>,
    },
    HalfNormal {
        scale: f64,
    },
    Uniform {
        lower: f64,
        upper: f64,
    },
    LogUniform {
        lower: f64,
        upper: f64,
    },
    LogNormal {
        mu: f64,
        sigma: f64,
    },
    Gamma {
        shape: f64,
        rate: f64,
    },
    InverseGamma {
        shape: f64,
        scale: f64,
    },
    Beta {
        alpha: f64,
        beta: f64,
    },
    Exponential {
        rate: f64,
    },
    StudentT {
        df: f64,
        loc: f64,
        scale: f64,
    },
    Cauchy {
        loc: f64,
        scale: f64,
    },
    HalfCauchy {
        scale: f64,
    },
    Laplace {
        loc: f64,
        scale: f64,
    },
    #[serde(skip)]
    Custom(Arc<dyn CustomLaw>),
}

/// Where a shape lies: x = loc + scale z, between `lower` and `upper`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub loc: f64,
    pub scale: f64,
    pub lower: f64,
    pub upper: f64,
}

impl Frame {
    fn line(loc: f64, scale: f64) -> Self {
        Self { loc, scale, lower: f64::NEG_INFINITY, upper: f64::INFINITY }
    }

    fn half_line(scale: f64) -> Self {
        Self { lower: 0.0, ..Self::line(0.0, scale) }
    }

    fn interval(lower: f64, upper: f64) -> Self {
        Self { loc: lower, scale: upper - lower, lower, upper }
    }

    /// The frame of shift + scale x.
    pub fn moved(self, shift: f64, scale: f64) -> Self {
        let [loc, lower, upper] = [self.loc, self.lower, self.upper].map(|x| shift + scale * x);
        Self { loc, scale: scale * self.scale, lower, upper }
    }

    /// The least and greatest finite numbers strictly inside the support, avoiding subnormals.
    pub fn interior(&self) -> (f64, f64) {
        (
            self.lower.next_up().max(self.lower + f64::MIN_POSITIVE),
            self.upper.next_down().min(self.upper - f64::MIN_POSITIVE),
        )
    }
}

impl Family {
    /// Checks the parameters, and splits the law into a standard shape and its frame.
    pub fn standardise(&self) -> Result<(Shape, Frame)> {
        let line = |(loc_name, loc), (scale_name, scale)| -> Result<Frame> {
            Ok(Frame::line(finite(loc_name, loc)?, positive(scale_name, scale)?))
        };
        let half_line = |scale| positive("scale", scale).map(Frame::half_line);
        let with_rate = |rate| positive("rate", rate).map(|rate| Frame::half_line(rate.recip()));
        Ok(match *self {
            Self::Normal { mean, sd } => (Shape::Normal, line(("mean", mean), ("sd", sd))?),
            Self::TruncatedNormal { mean, sd, lower, upper } => {
                let whole = line(("mean", mean), ("sd", sd))?;
                let (lower, upper) = (lower.unwrap_or(whole.lower), upper.unwrap_or(whole.upper));
                check_order(lower, upper)?;
                let frame = Frame { loc: mean.clamp(lower, upper), scale: sd, lower, upper };
                (Shape::Truncated(Box::new(Truncated::new(mean, &frame)?)), frame)
            }
            Self::HalfNormal { scale } => {
                let frame = half_line(scale)?;
                (Shape::Truncated(Box::new(Truncated::new(0.0, &frame)?)), frame)
            }
            Self::Uniform { lower, upper } => {
                check_order(finite("lower", lower)?, finite("upper", upper)?)?;
                (Shape::Uniform, Frame::interval(lower, upper))
            }
            Self::LogUniform { lower, upper } => {
                check_order(positive("lower", lower)?, finite("upper", upper)?)?;
                (Shape::log_uniform(lower, upper), Frame { lower, upper, ..Frame::half_line(1.0) })
            }
            Self::LogNormal { mu, sigma } => {
                let (mu, sigma) = (finite("mu", mu)?, positive("sigma", sigma)?);
                (Shape::LogNormal { mu, sigma }, Frame::half_line(1.0))
            }
            Self::Gamma { shape, rate } => {
                (Shape::Gamma(exponent("shape", shape)?), with_rate(rate)?)
            }
            Self::InverseGamma { shape, scale } => {
                (Shape::InverseGamma(exponent("shape", shape)?), half_line(scale)?)
            }
            Self::Beta { alpha, beta } => {
                let shape = Shape::beta(exponent("alpha", alpha)?, exponent("beta", beta)?);
                (shape, Frame::interval(0.0, 1.0))
            }
            Self::Exponential { rate } => (Shape::Exponential, with_rate(rate)?),
            Self::StudentT { df, loc, scale } => {
                (Shape::Student(positive("df", df)?), line(("loc", loc), ("scale", scale))?)
            }
            Self::Cauchy { loc, scale } => {
                (Shape::Student(1.0), line(("loc", loc), ("scale", scale))?)
            }
            Self::HalfCauchy { scale } => (Shape::HalfCauchy, half_line(scale)?),
            Self::Laplace { loc, scale } => (Shape::Laplace, line(("loc", loc), ("scale", scale))?),
            Self::Custom(ref law) => {
                let (lower, upper) = law.support();
                check_order(lower, upper)?;
                let shape = Shape::Custom(super::custom::Custom::new(law.clone())?);
                (shape, Frame { lower, upper, ..Frame::line(0.0, 1.0) })
            }
        })
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Normal { mean, sd } => write!(f, "Normal(mean={mean:?}, sd={sd:?})"),
            Self::TruncatedNormal { mean, sd, lower, upper } => {
                write!(f, "TruncatedNormal(mean={mean:?}, sd={sd:?}")?;
                lower.map_or(Ok(()), |lower| write!(f, ", lower={lower:?}"))?;
                upper.map_or(Ok(()), |upper| write!(f, ", upper={upper:?}"))?;
                write!(f, ")")
            }
            Self::HalfNormal { scale } => write!(f, "HalfNormal(scale={scale:?})"),
            Self::Uniform { lower, upper } => {
                write!(f, "Uniform(lower={lower:?}, upper={upper:?})")
            }
            Self::LogUniform { lower, upper } => {
                write!(f, "LogUniform(lower={lower:?}, upper={upper:?})")
            }
            Self::LogNormal { mu, sigma } => write!(f, "LogNormal(mu={mu:?}, sigma={sigma:?})"),
            Self::Gamma { shape, rate } => write!(f, "Gamma(shape={shape:?}, rate={rate:?})"),
            Self::InverseGamma { shape, scale } => {
                write!(f, "InverseGamma(shape={shape:?}, scale={scale:?})")
            }
            Self::Beta { alpha, beta } => write!(f, "Beta(alpha={alpha:?}, beta={beta:?})"),
            Self::Exponential { rate } => write!(f, "Exponential(rate={rate:?})"),
            Self::StudentT { df, loc, scale } => {
                write!(f, "StudentT(df={df:?}, loc={loc:?}, scale={scale:?})")
            }
            Self::Cauchy { loc, scale } => write!(f, "Cauchy(loc={loc:?}, scale={scale:?})"),
            Self::HalfCauchy { scale } => write!(f, "HalfCauchy(scale={scale:?})"),
            Self::Laplace { loc, scale } => write!(f, "Laplace(loc={loc:?}, scale={scale:?})"),
            Self::Custom(law) => write!(f, "{law:?}"),
        }
    }
}

pub(super) fn positive(name: &str, value: f64) -> Result<f64> {
    if value > 0.0 && value.is_normal() {
        return Ok(value);
    }
    Err(Error::invalid(name, format!("must be positive and finite, not {value:?}")))
}

/// A shape parameter. Past the limit, rounding swamps the log density and the far quantiles.
fn exponent(name: &str, value: f64) -> Result<f64> {
    if positive(name, value)? <= MAX_EXPONENT {
        return Ok(value);
    }
    Err(Error::invalid(name, format!("must be at most {MAX_EXPONENT:e}, not {value:e}")))
}

fn check_order(lower: f64, upper: f64) -> Result<()> {
    if lower < upper {
        return Ok(());
    }
    Err(Error::invalid("lower", format!("must be below upper, but they are {lower} and {upper}")))
}
