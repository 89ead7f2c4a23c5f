//! Log densities as pieces, with or without parameters among their inputs.

use std::f64::consts::TAU;
use std::sync::{Arc, LazyLock};

use xsf::{betaln, digamma, gammaln, xlog1py, xlogy};

use super::glue::zipped;
use super::piece::{check_sizes, spans};
use super::terms::Role;
use super::{Graph, Piece};
use crate::map::Map;
use crate::math::normal::LOG_SQRT_2PI;
use crate::math::sums::dot;
use crate::run::{Error, Result};

/// A family of one-dimensional laws for [`Piece::family_density`], with its parameters in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// mean, sd.
    Normal,
    /// mu, sigma.
    LogNormal,
    /// shape, rate.
    Gamma,
    /// shape, scale.
    InverseGamma,
    /// alpha, beta.
    Beta,
    /// df, loc, scale.
    StudentT,
    /// rate. The count x is data, so it has no derivative.
    Poisson,
    /// trials, probability. The count x and the trials are data, so they have no derivative.
    Binomial,
}

impl Family {
    fn parameter_count(self) -> usize {
        match self {
            Self::Poisson => 1,
            Self::StudentT => 3,
            _ => 2,
        }
    }

    fn is_inside(self, [x, a, b, c]: [f64; 4]) -> bool {
        let is_count = |n: f64| n >= 0.0 && n.fract() == 0.0;
        match self {
            Self::Normal => b > 0.0,
            Self::LogNormal => x > 0.0 && b > 0.0,
            Self::Gamma | Self::InverseGamma => x > 0.0 && a > 0.0 && b > 0.0,
            Self::Beta => x > 0.0 && x < 1.0 && a > 0.0 && b > 0.0,
            Self::StudentT => a > 0.0 && c > 0.0,
            Self::Poisson => is_count(x) && a >= 0.0,
            Self::Binomial => is_count(x) && is_count(a) && x <= a && (0.0..=1.0).contains(&b),
        }
    }

    fn log_density(self, at: [f64; 4]) -> f64 {
        let [x, a, b, c] = at;
        match self {
            _ if at.iter().any(|number| number.is_nan()) => f64::NAN,
            _ if at.iter().any(|number| number.is_infinite()) || !self.is_inside(at) => {
                f64::NEG_INFINITY
            }
            Self::Normal => -0.5 * ((x - a) / b).powi(2) - b.ln() - LOG_SQRT_2PI,
            Self::LogNormal => Self::Normal.log_density([x.ln(), a, b, c]) - x.ln(),
            Self::Gamma => a * b.ln() - gammaln(a) + (a - 1.0) * x.ln() - b * x,
            Self::InverseGamma => a * b.ln() - gammaln(a) - (a + 1.0) * x.ln() - b / x,
            Self::Beta => (a - 1.0) * x.ln() + (b - 1.0) * (-x).ln_1p() - betaln(a, b),
            Self::StudentT => {
                let spread = (((x - b) / c).powi(2) / a).ln_1p();
                -betaln(0.5 * a, 0.5) - 0.5 * a.ln() - c.ln() - 0.5 * (a + 1.0) * spread
            }
            Self::Poisson => xlogy(x, a) - a - log_factorial(x),
            Self::Binomial => {
                xlogy(x, b) + xlog1py(a - x, -b) - a.ln_1p() - betaln(x + 1.0, a - x + 1.0)
            }
        }
    }

    /// The derivatives of the log density in x and in each parameter.
    fn slopes(self, [x, a, b, c]: [f64; 4]) -> [f64; 4] {
        let ratio = |count: f64, share: f64| if count == 0.0 { 0.0 } else { count / share };
        match self {
            _ if !self.is_inside([x, a, b, c]) => [f64::NAN; 4],
            Self::Normal => {
                let z = (x - a) / b;
                [-z / b, z / b, (z * z - 1.0) / b, 0.0]
            }
            Self::LogNormal => {
                let [by_log, by_mu, by_sigma, _] = Self::Normal.slopes([x.ln(), a, b, c]);
                [(by_log - 1.0) / x, by_mu, by_sigma, 0.0]
            }
            Self::Gamma => [(a - 1.0) / x - b, (b * x).ln() - digamma(a), a / b - x, 0.0],
            Self::InverseGamma => {
                [(b / x - a - 1.0) / x, (b / x).ln() - digamma(a), a / b - 1.0 / x, 0.0]
            }
            Self::Beta => {
                let both = digamma(a + b);
                let by_x = (a - 1.0) / x - (b - 1.0) / (1.0 - x);
                [by_x, x.ln() + both - digamma(a), (-x).ln_1p() + both - digamma(b), 0.0]
            }
            Self::StudentT => {
                let z = (x - b) / c;
                let pull = (a + 1.0) * z / (a + z * z);
                let by_constant = digamma(0.5 * (a + 1.0)) - digamma(0.5 * a);
                let by_df = 0.5 * (by_constant + (pull * z - 1.0) / a - (z * z / a).ln_1p());
                [-pull / c, by_df, pull / c, (pull * z - 1.0) / c]
            }
            Self::Poisson => [0.0, ratio(x, a) - 1.0, 0.0, 0.0],
            Self::Binomial => [0.0, 0.0, ratio(x, b) - ratio(a - x, 1.0 - b), 0.0],
        }
    }
}

/// log n!, for a whole number n.
fn log_factorial(n: f64) -> f64 {
    static SMALL: LazyLock<[f64; 256]> =
        LazyLock::new(|| std::array::from_fn(|n| gammaln(n as f64 + 1.0)));
    SMALL.get(n as usize).copied().unwrap_or_else(|| gammaln(n + 1.0))
}

impl Piece {
    /// The log density of a prior, a Gaussian or any other map.
    pub fn density(map: Arc<dyn Map>) -> Result<Self> {
        let [value, slope, bend] = [(); 3].map(|()| map.clone());
        let piece = Self::new(&[map.dim()], &[1], move |x| Ok(vec![log_density(&*value, x)?]))?
            .with_gradient(move |x, s| Ok(scaled(gradient(&*slope, x)?, s[0])));
        if !map.is_affine() {
            return Ok(piece.with_role(Role::Density));
        }
        // The gradient is affine too, so a long step is exact, and loses the least to rounding.
        let piece = piece.with_apply_hessian(move |x, v, s| {
            let step = ((1.0 + dot(x, x)) / dot(v, v)).sqrt();
            let there = gradient(&*bend, &zipped(x, v, |x, v| x + step * v))?;
            Ok(zipped(&there, &gradient(&*bend, x)?, |there, here| (there - here) * s[0] / step))
        });
        Ok(piece.with_role(Role::Gaussian(map)))
    }

    /// The log density of x = location + scale z, where z has the law of `map`. The inputs are x and
    /// the location, of the map's size each, and one scale.
    ///
    /// It is −∞ where the scale is not positive.
    pub fn scaled_density(map: Arc<dyn Map>) -> Result<Self> {
        let (size, copy) = (map.dim(), map.clone());
        let standardised =
            move |x: &[f64]| zipped(&x[..size], &x[size..], |own, at| (own - at) / x[2 * size]);
        let value = move |x: &[f64]| match x[2 * size] {
            ..=0.0 => Ok(vec![f64::NEG_INFINITY]),
            scale => Ok(vec![log_density(&*copy, &standardised(x))? - size as f64 * scale.ln()]),
        };
        let piece = Self::new(&[size, size, 1], &[1], value)?.with_gradient(move |x, s| {
            let z = standardised(x);
            let slopes = gradient(&*map, &z)?;
            let by_scale = -dot(&slopes, &z) - size as f64;
            Ok(spread(&scaled(slopes, -1.0), by_scale, s[0] / x[2 * size]))
        });
        Ok(piece.with_role(Role::Density))
    }

    /// Σ log p(xᵢ; parametersᵢ), of the inputs x, of `size`, and then each parameter of the family.
    /// A parameter has the size 1, to serve every xᵢ, or else `size`.
    ///
    /// It is −∞ where x or a parameter is outside its range.
    pub fn family_density(family: Family, size: usize, parameter_sizes: &[usize]) -> Result<Self> {
        check_sizes("size", &[size])?;
        let count = family.parameter_count();
        if parameter_sizes.len() != count || parameter_sizes.iter().any(|&n| n != 1 && n != size) {
            let reason = format!("must hold {count} sizes, each 1 or {size}");
            return Err(Error::invalid("parameter_sizes", reason));
        }
        let inputs = [&[size], parameter_sizes].concat();
        // Where each input begins, and its stride. Those that the family lacks repeat x.
        let mut strides = [(0, 1); 4];
        for (stride, span) in strides.iter_mut().zip(spans(0, &inputs)) {
            *stride = (span.start, usize::from(span.len() == size));
        }
        let places = move || (0..size).map(move |i| strides.map(|(at, stride)| at + i * stride));
        let value = move |x: &[f64]| {
            Ok(vec![places().map(|at| family.log_density(at.map(|at| x[at]))).sum()])
        };
        let piece = Self::new(&inputs, &[1], value)?.with_gradient(move |x, s| {
            let mut sums = vec![0.0; x.len()];
            for at in places() {
                let slopes = family.slopes(at.map(|at| x[at]));
                at.into_iter().zip(slopes).for_each(|(at, slope)| sums[at] += s[0] * slope);
            }
            Ok(sums)
        });
        Ok(piece.with_role(Role::Density))
    }

    /// Σ log N(xᵢ; meanᵢ, variance), of the inputs x and mean, of `size` each, and one variance.
    ///
    /// It is −∞ where the variance is not positive.
    pub fn normal_density(size: usize) -> Result<Self> {
        check_sizes("size", &[size])?;
        let count = size as f64;
        let parts = move |x: &[f64]| {
            let residuals = zipped(&x[..size], &x[size..], |x, mean| x - mean);
            let squares: f64 = residuals.iter().map(|r| r * r).sum();
            (residuals, squares, x[2 * size])
        };
        let log_density = move |x: &[f64]| match parts(x) {
            (_, _, variance) if variance <= 0.0 => Ok(vec![f64::NEG_INFINITY]),
            (_, squares, variance) => {
                Ok(vec![-0.5 * (squares / variance + count * (TAU * variance).ln())])
            }
        };
        let piece = Self::new(&[size, size, 1], &[1], log_density)?
            .with_gradient(move |x, s| {
                let (residuals, squares, variance) = parts(x);
                Ok(spread(&residuals, 0.5 * (squares / variance - count), s[0] / variance))
            })
            .with_apply_hessian(move |x, v, s| {
                let ((residuals, squares, variance), (rates, _, rate)) = (parts(x), parts(v));
                let by_mean = zipped(&rates, &residuals, |dr, r| dr - r * rate / variance);
                let cross = dot(&residuals, &rates);
                let by_variance = (cross + rate * (0.5 * count - squares / variance)) / variance;
                Ok(spread(&by_mean, by_variance, s[0] / variance))
            });
        Ok(piece.with_role(Role::Normal))
    }

    /// log N(data; `forward`(x), Γ), where `observed` is a Gaussian with the data for its mean and
    /// the noise's covariance.
    ///
    /// It is a graph, so it has the gradient and the Gauss–Newton Hessian that `forward` allows.
    pub fn gaussian_likelihood(forward: Piece, observed: Arc<dyn Map>) -> Result<Self> {
        if forward.output_dim() != observed.dim() {
            let (size, found) = (observed.dim(), forward.output_dim());
            let reason = format!("must return {size} numbers, as data has, not {found}");
            return Err(Error::invalid("forward", reason));
        }
        let named = |name: &str, sizes: &[usize]| -> Vec<String> {
            (0..sizes.len()).map(|at| format!("{name}[{at}]")).collect()
        };
        let inputs = named("x", forward.input_sizes());
        let sizes = inputs.iter().zip(forward.input_sizes());
        (sizes.fold(Graph::default(), |graph, (name, &size)| graph.input(name, size)))
            .node(
                "outputs",
                Self::join(forward.output_sizes())?,
                &named("forward", forward.output_sizes()),
            )
            .node("forward", forward, &inputs)
            .node("noise", Self::density(observed)?, &["outputs"])
            .build(&["noise"])
    }
}

/// A map gives NaN zero density, which would hide the failure of the node that made it.
fn log_density(map: &dyn Map, x: &[f64]) -> Result<f64> {
    let mut value = [f64::NAN];
    if !x.iter().any(|x| x.is_nan()) {
        map.log_densities(x, &mut value)?;
    }
    Ok(value[0])
}

fn gradient(map: &dyn Map, x: &[f64]) -> Result<Vec<f64>> {
    let mut slopes = vec![0.0; x.len()];
    map.add_log_density_gradients(x, &mut slopes).map(|()| slopes)
}

fn scaled(mut values: Vec<f64>, weight: f64) -> Vec<f64> {
    values.iter_mut().for_each(|value| *value *= weight);
    values
}

/// The gradient in x, a centre and a width. Moving the centre is the opposite of moving x.
fn spread(by_centre: &[f64], by_width: f64, weight: f64) -> Vec<f64> {
    let all = by_centre.iter().map(|d| -d).chain(by_centre.iter().copied()).chain([by_width]);
    all.map(|d| d * weight).collect()
}
