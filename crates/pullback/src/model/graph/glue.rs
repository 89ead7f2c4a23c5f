//! The ready-made pieces that join a user's own.

use std::sync::Arc;

use super::Piece;
use super::derivatives::{product, transposed_product};
use super::piece::check_sizes;
use super::terms::Role;
use crate::run::{Error, Result, check, check_room};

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
    fn value(self, x: f64) -> f64 {
        match self {
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sqrt => x.sqrt(),
            Self::Square => x * x,
            Self::Tanh => x.tanh(),
            Self::Logistic => 1.0 / (1.0 + (-x).exp()),
        }
    }

    fn slope(self, x: f64) -> f64 {
        match self {
            Self::Exp => x.exp(),
            Self::Log => 1.0 / x,
            Self::Sqrt => 0.5 / x.sqrt(),
            Self::Square => 2.0 * x,
            Self::Tanh => x.cosh().powi(-2),
            Self::Logistic => self.value(x) * self.value(-x),
        }
    }

    fn second_derivative(self, x: f64) -> f64 {
        match self {
            Self::Exp => x.exp(),
            Self::Log => -1.0 / (x * x),
            Self::Sqrt => -0.25 / (x * x.sqrt()),
            Self::Square => 2.0,
            Self::Tanh => -2.0 * x.tanh() * self.slope(x),
            Self::Logistic => self.slope(x) * (self.value(-x) - self.value(x)),
        }
    }
}

impl Piece {
    /// No input, and `value` as its output. It binds another node's input.
    pub fn constant(value: &[f64]) -> Result<Self> {
        check_sizes("value", &[value.len()])?;
        check_room("value", value.len() as f64)?;
        let value = value.to_vec();
        Self::new(&[], &[value.len()], move |_| Ok(value.clone()))
    }

    /// Ax + b. `matrix` holds a row for each number of `offset`, row after row.
    pub fn affine(matrix: &[f64], offset: &[f64]) -> Result<Self> {
        let rows = offset.len();
        if matrix.is_empty() || !matrix.len().is_multiple_of(rows) {
            return Err(Error::invalid("matrix", "must have a row for each number of offset"));
        }
        check_room("matrix", (matrix.len() + rows) as f64)?;
        let (matrix, offset): (Arc<[f64]>, _) = (matrix.into(), offset.to_vec());
        let [value, adjoint, tangent] = [(); 3].map(|()| matrix.clone());
        let function = move |x: &[f64]| Ok(zipped(&product(&value, x), &offset, |a, b| a + b));
        Ok(Self::new(&[matrix.len() / rows], &[rows], function)?
            .linear(move |v| product(&tangent, v), move |s| transposed_product(&adjoint, s)))
    }

    /// `function` of each of `size` numbers.
    pub fn elementwise(function: Elementwise, size: usize) -> Result<Self> {
        check_sizes("size", &[size])?;
        let scaled = move |x: &[f64], v: &[f64]| Ok(zipped(x, v, |x, v| function.slope(x) * v));
        let values = move |x: &[f64]| Ok(x.iter().map(|&x| function.value(x)).collect());
        Ok(Self::new(&[size], &[size], values)?
            .with_gradient(scaled)
            .with_apply_jacobian(scaled)
            .with_apply_hessian(move |x, v, s| {
                Ok(zipped(x, &zipped(v, s, |v, s| v * s), |x, both| {
                    function.second_derivative(x) * both
                }))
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
        check::within("terms", terms, 1..=MAX_TERMS)?;
        let add = move |x: &[f64]| -> Vec<f64> {
            (0..size).map(|i| x[i..].iter().step_by(size).sum()).collect()
        };
        Ok(Self::new(&vec![size; terms], &[size], move |x| Ok(add(x)))?
            .linear(add, move |s| s.repeat(terms))
            .with_role(Role::Sum))
    }

    /// The products aᵢ bᵢ of two vectors of one size.
    pub fn product(size: usize) -> Result<Self> {
        check_sizes("size", &[size])?;
        let times = |a: &[f64], b: &[f64]| zipped(a, b, |a, b| a * b);
        let swapped = move |x: &[f64], s: &[f64]| [times(&x[size..], s), times(x, s)].concat();
        Ok(Self::new(&[size, size], &[size], move |x| Ok(times(x, &x[size..])))?
            .with_gradient(move |x, s| Ok(swapped(x, s)))
            .with_apply_jacobian(move |x, v| {
                Ok(zipped(&times(&x[size..], v), &times(x, &v[size..]), |a, b| a + b))
            })
            .with_apply_hessian(move |_, v, s| Ok(swapped(v, s))))
    }

    /// The numbers at `indices` of a vector of `size`. An index may repeat, as for a group's effect.
    pub fn take(indices: &[usize], size: usize) -> Result<Self> {
        check_sizes("size", &[size])?;
        if indices.is_empty() || indices.iter().any(|&at| at >= size) {
            return Err(Error::invalid(
                "indices",
                format!("must be one or more numbers below {size}"),
            ));
        }
        check_room("indices", 3.0 * indices.len() as f64)?;
        let (places, copy) = (indices.to_vec(), indices.to_vec());
        let pick = move |x: &[f64]| -> Vec<f64> { places.iter().map(|&at| x[at]).collect() };
        let value = pick.clone();
        Ok(Self::new(&[size], &[indices.len()], move |x| Ok(value(x)))?.linear(pick, move |s| {
            let mut sums = vec![0.0; size];
            copy.iter().zip(s).for_each(|(&at, s)| sums[at] += s);
            sums
        }))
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

pub(super) fn zipped(left: &[f64], right: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    left.iter().zip(right).map(|(&a, &b)| combine(a, b)).collect()
}
