//! The ready-made pieces that join a user's own, and densities as pieces.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::Piece;
use super::derivatives::{product, transposed_product};
use super::piece::check_sizes;
use crate::map::Map;
use crate::run::{Error, Result};

const MAX_TERMS: usize = 1 << 20;

/// A function that [`Piece::elementwise`] applies to each number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Elementwise {
    /// eˣ.
    Exp,
    /// ln x.
    Log,
    /// √x.
    Sqrt,
    /// x².
    Square,
    /// tanh x.
    Tanh,
    /// 1 / (1 + e⁻ˣ).
    Logistic,
}

impl Elementwise {
    /// The value and its first two derivatives.
    fn at(self, x: f64) -> [f64; 3] {
        match self {
            Self::Exp => [x.exp(); 3],
            Self::Log => [x.ln(), 1.0 / x, -1.0 / (x * x)],
            Self::Sqrt => [x.sqrt(), 0.5 / x.sqrt(), -0.25 / (x * x.sqrt())],
            Self::Square => [x * x, 2.0 * x, 2.0],
            Self::Tanh => {
                let (value, slope) = (x.tanh(), x.cosh().powi(-2));
                [value, slope, -2.0 * value * slope]
            }
            Self::Logistic => {
                let (up, down) = (1.0 / (1.0 + (-x).exp()), 1.0 / (1.0 + x.exp()));
                [up, up * down, up * down * (down - up)]
            }
        }
    }
}

impl Piece {
    /// No input, and `value` as its output. It binds another node's input.
    pub fn constant(value: &[f64]) -> Result<Self> {
        check_sizes("value", &[value.len()])?;
        let value = value.to_vec();
        Self::new(&[], &[value.len()], move |_| Ok(value.clone()))
    }

    /// Ax + b. `matrix` holds a row for each number of `offset`, row after row.
    pub fn affine(matrix: &[f64], offset: &[f64]) -> Result<Self> {
        let rows = offset.len();
        if matrix.is_empty() || !matrix.len().is_multiple_of(rows) {
            return Err(Error::invalid("matrix", "must have a row for each number of offset"));
        }
        let (matrix, offset): (Arc<[f64]>, _) = (matrix.into(), offset.to_vec());
        let [value, adjoint, tangent] = [(); 3].map(|()| matrix.clone());
        let function = move |x: &[f64]| Ok(zipped(&product(&value, x), &offset, |a, b| a + b));
        Ok(Self::new(&[matrix.len() / rows], &[rows], function)?
            .linear(move |v| product(&tangent, v), move |s| transposed_product(&adjoint, s)))
    }

    /// `function` of each of `size` numbers.
    pub fn elementwise(function: Elementwise, size: usize) -> Result<Self> {
        check_sizes("size", &[size])?;
        let scaled = move |x: &[f64], v: &[f64]| Ok(zipped(x, v, |x, v| function.at(x)[1] * v));
        let values = move |x: &[f64]| Ok(x.iter().map(|&x| function.at(x)[0]).collect());
        Ok(Self::new(&[size], &[size], values)?
            .with_gradient(scaled)
            .with_apply_jacobian(scaled)
            .with_apply_hessian(move |x, v, s| {
                Ok(zipped(x, &zipped(v, s, |v, s| v * s), |x, both| function.at(x)[2] * both))
            }))
    }

    /// One vector, cut into outputs of these sizes.
    pub fn split(sizes: &[usize]) -> Result<Self> {
        Self::identity(&[total(sizes)?], sizes)
    }

    /// Inputs of these sizes, end to end as one vector.
    pub fn join(sizes: &[usize]) -> Result<Self> {
        Self::identity(sizes, &[total(sizes)?])
    }

    /// The sum of `terms` vectors of one size. With size 1 it multiplies densities.
    pub fn sum(size: usize, terms: usize) -> Result<Self> {
        check_sizes("size", &[size])?;
        if !(1..=MAX_TERMS).contains(&terms) {
            return Err(Error::invalid("terms", format!("must be from 1 to {MAX_TERMS}")));
        }
        let add = move |x: &[f64]| -> Vec<f64> {
            (0..size).map(|i| x[i..].iter().step_by(size).sum()).collect()
        };
        Ok(Self::new(&vec![size; terms], &[size], move |x| Ok(add(x)))?
            .linear(add, move |s| s.repeat(terms)))
    }

    /// The log density of a prior, a Gaussian or any other map.
    pub fn density(map: Arc<dyn Map>) -> Result<Self> {
        let (dim, copy) = (map.dim(), map.clone());
        let log_density = move |x: &[f64]| {
            let mut value = vec![0.0];
            copy.log_densities(x, &mut value).map(|()| value)
        };
        let piece = Self::new(&[dim], &[1], log_density)?.with_gradient(move |x, s| {
            let mut gradient = vec![0.0; dim];
            map.add_log_density_gradients(x, &mut gradient)?;
            Ok(gradient.into_iter().map(|slope| slope * s[0]).collect())
        });
        Ok(piece.into_density())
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
        // Moving the mean is the opposite of moving x.
        let spread = |by_mean: Vec<f64>, by_variance: f64, weight: f64| {
            let all =
                by_mean.iter().map(|d| -d).chain(by_mean.iter().copied()).chain([by_variance]);
            Ok(all.map(|d| d * weight).collect::<Vec<f64>>())
        };
        let piece = Self::new(&[size, size, 1], &[1], log_density)?
            .with_gradient(move |x, s| {
                let (residuals, squares, variance) = parts(x);
                spread(residuals, 0.5 * (squares / variance - count), s[0] / variance)
            })
            .with_apply_hessian(move |x, v, s| {
                let ((residuals, squares, variance), (rates, _, rate)) = (parts(x), parts(v));
                let by_mean = zipped(&rates, &residuals, |dr, r| dr - r * rate / variance);
                let cross = product(&residuals, &rates)[0];
                let by_variance = (cross + rate * (0.5 * count - squares / variance)) / variance;
                spread(by_mean, by_variance, s[0] / variance)
            });
        Ok(piece.into_density())
    }

    fn into_density(mut self) -> Self {
        self.has_density = true;
        self
    }

    fn identity(inputs: &[usize], outputs: &[usize]) -> Result<Self> {
        Ok(Self::new(inputs, outputs, |x| Ok(x.to_vec()))?.linear(<[f64]>::to_vec, <[f64]>::to_vec))
    }

    fn linear(
        self,
        apply: impl Fn(&[f64]) -> Vec<f64> + Send + Sync + 'static,
        transpose: impl Fn(&[f64]) -> Vec<f64> + Send + Sync + 'static,
    ) -> Self {
        self.with_apply_jacobian(move |_, v| Ok(apply(v)))
            .with_gradient(move |_, s| Ok(transpose(s)))
            .with_apply_hessian(|x, _, _| Ok(vec![0.0; x.len()]))
    }
}

fn total(sizes: &[usize]) -> Result<usize> {
    if sizes.is_empty() {
        return Err(Error::invalid("sizes", "must not be empty"));
    }
    check_sizes("sizes", sizes).map(|()| sizes.iter().sum())
}

fn zipped(left: &[f64], right: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    left.iter().zip(right).map(|(&a, &b)| combine(a, b)).collect()
}
