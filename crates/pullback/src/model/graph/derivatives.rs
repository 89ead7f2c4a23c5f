//! A piece's derivatives: supplied, got from other supplied ones, or differenced.

use super::{Call, Piece};
use crate::math::column::vectorised;
use crate::math::sums::{combine, dot};
use crate::run::{Error, Purpose, Result, check, check_room, fill_normal, stream, zeros};

/// Near ε^⅓, which balances rounding against truncation in a central difference.
const STEP: f64 = 6e-6;
/// Near ε^¼, since the gradient that is differenced may be a difference itself.
const SECOND_STEP: f64 = 1e-4;
/// A difference that leaves the function's domain is tried again with these shares of its step.
const STEP_SHARES: [f64; 3] = [1.0, 1e-2, 1e-4];
const CHECKED_DIRECTIONS: usize = 3;

impl Piece {
    /// Jᵀs: the gradient of sᵀf. By differences it costs two evaluations for each number of x.
    pub fn gradient(&self, x: &[f64], sensitivity: &[f64]) -> Result<Vec<f64>> {
        check::len("x", x, self.dim())?;
        check::len("sensitivity", sensitivity, self.output_dim())?;
        if let Some(gradient) = &self.gradient {
            return self.run(Call::Gradient, x.len(), || gradient(x, sensitivity));
        }
        if self.jacobian.is_some() {
            return Ok(transposed_product(&self.jacobian(x)?, sensitivity));
        }
        let column = |j| self.apply_jacobian(x, &unit(x.len(), j));
        (0..x.len()).map(|j| Ok(dot(&column(j)?, sensitivity))).collect()
    }

    /// J, with one row for each output number, row after row.
    pub fn jacobian(&self, x: &[f64]) -> Result<Vec<f64>> {
        check::len("x", x, self.dim())?;
        let (rows, columns) = (self.output_dim(), x.len());
        if let Some(jacobian) = &self.jacobian {
            return self.run_or_recall(Call::Jacobian, rows.saturating_mul(columns), x, jacobian);
        }
        let mut matrix = zeros("the Jacobian", &[rows, columns])?;
        if self.gradient.is_some() && (self.apply_jacobian.is_none() || rows <= columns) {
            for (i, row) in matrix.chunks_exact_mut(columns.max(1)).enumerate() {
                row.copy_from_slice(&self.gradient(x, &unit(rows, i))?);
            }
        } else {
            for j in 0..columns {
                let column = self.apply_jacobian(x, &unit(columns, j))?;
                matrix[j..].iter_mut().step_by(columns).zip(column).for_each(|(to, d)| *to = d);
            }
        }
        Ok(matrix)
    }

    /// Jv. By differences it costs two evaluations.
    pub fn apply_jacobian(&self, x: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        check::len("x", x, self.dim())?;
        check::len("direction", direction, self.dim())?;
        let len = self.output_dim();
        if is_zero(direction) {
            return zeros("outputs", &[len]);
        }
        if let Some(apply) = &self.apply_jacobian {
            return self.run(Call::ApplyJacobian, len, || apply(x, direction));
        }
        if self.jacobian.is_some() || (self.gradient.is_some() && len == 1) {
            return Ok(product(&self.jacobian(x)?, direction));
        }
        difference(x, direction, STEP, |x| self.evaluate(x))
    }

    /// ∇²(sᵀf) v. By differences it costs two gradients.
    pub fn apply_hessian(
        &self,
        x: &[f64],
        direction: &[f64],
        sensitivity: &[f64],
    ) -> Result<Vec<f64>> {
        self.check_second_order(x, direction, sensitivity)?;
        if is_zero(direction) || is_zero(sensitivity) {
            return Ok(vec![0.0; x.len()]);
        }
        match &self.apply_hessian {
            Some(apply) => {
                self.run(Call::ApplyHessian, x.len(), || apply(x, direction, sensitivity))
            }
            None => difference(x, direction, SECOND_STEP, |x| self.gradient(x, sensitivity)),
        }
    }

    /// The Hessian action with the second derivatives of the densities alone.
    ///
    /// For a Gaussian density with covariance Γ after a forward model, it is −JᵀΓ⁻¹Jv.
    pub fn apply_gauss_newton(
        &self,
        x: &[f64],
        direction: &[f64],
        sensitivity: &[f64],
    ) -> Result<Vec<f64>> {
        self.check_second_order(x, direction, sensitivity)?;
        match &self.wiring {
            _ if !self.has_density => {
                Err(Error::invalid("the piece", "holds no density, so has no Gauss-Newton Hessian"))
            }
            Some(wiring) => wiring.second_order(x, direction, sensitivity, true),
            None => self.apply_hessian(x, direction, sensitivity),
        }
    }

    /// The relative error at `x` of each supplied derivative, against central differences along
    /// three fixed random directions.
    ///
    /// A right one gives about 1e-6 or less, unless `x` is a stationary point.
    pub fn check_derivatives(&self, x: &[f64]) -> Result<Vec<(Call, f64)>> {
        check::len("x", x, self.dim())?;
        let supplied = [
            (Call::Gradient, self.gradient.is_some()),
            (Call::Jacobian, self.jacobian.is_some()),
            (Call::ApplyJacobian, self.apply_jacobian.is_some()),
            (Call::ApplyHessian, self.apply_hessian.is_some()),
        ];
        let supplied = supplied.into_iter().filter(|&(_, given)| given && !x.is_empty());
        supplied.map(|(call, _)| Ok((call, self.relative_error(call, x)?))).collect()
    }

    fn relative_error(&self, call: Call, x: &[f64]) -> Result<f64> {
        check_room("the piece", 16.0 * self.numbers)?;
        let mut random = stream(0, Purpose::Draws, 0);
        let (mut v, mut s) = (vec![0.0; x.len()], zeros("outputs", &[self.output_dim()])?);
        let (mut found, mut expected, mut floor) = (Vec::new(), Vec::new(), f64::MIN_POSITIVE);
        for _ in 0..CHECKED_DIRECTIONS {
            fill_normal(&mut random, &mut v);
            fill_normal(&mut random, &mut s);
            if call == Call::ApplyHessian {
                found.extend(self.apply_hessian(x, &v, &s)?);
                expected.extend(difference(x, &v, SECOND_STEP, |x| self.gradient(x, &s))?);
                // A linear piece's zero Hessian must not be measured against rounding noise.
                let reach = x.iter().fold(1.0, |reach: f64, x| reach.max(x.abs()));
                floor = floor.max(0.1 * norm(&self.gradient(x, &s)?) / reach);
                continue;
            }
            let slope = difference(x, &v, STEP, |x| self.evaluate(x))?;
            found.extend(match call {
                Call::Gradient => vec![dot(&self.gradient(x, &s)?, &v)],
                Call::Jacobian => product(&self.jacobian(x)?, &v),
                _ => self.apply_jacobian(x, &v)?,
            });
            expected.extend(if call == Call::Gradient { vec![dot(&slope, &s)] } else { slope });
        }
        let errors: Vec<f64> = found.iter().zip(&expected).map(|(a, b)| a - b).collect();
        Ok(norm(&errors) / norm(&found).max(norm(&expected)).max(floor))
    }

    fn check_second_order(&self, x: &[f64], direction: &[f64], sensitivity: &[f64]) -> Result<()> {
        check::len("x", x, self.dim())?;
        check::len("direction", direction, self.dim())?;
        check::len("sensitivity", sensitivity, self.output_dim())
    }
}

/// (g(x + hv) − g(x − hv)) / 2h, where no xᵢ moves by more than `step` × max(|xᵢ|, 1).
fn difference(
    x: &[f64],
    direction: &[f64],
    step: f64,
    function: impl Fn(&[f64]) -> Result<Vec<f64>>,
) -> Result<Vec<f64>> {
    let pairs = || x.iter().zip(direction);
    let speed = pairs().map(|(x, v)| v.abs() / x.abs().max(1.0)).fold(0.0, f64::max);
    let at = |h: f64| function(&pairs().map(|(x, v)| x + h * (v / speed)).collect::<Vec<_>>());
    let mut slopes = Vec::new();
    for h in STEP_SHARES.map(|share| share * step) {
        slopes =
            at(h)?.iter().zip(at(-h)?).map(|(up, down)| (up - down) / (2.0 * h) * speed).collect();
        if slopes.iter().all(|slope: &f64| slope.is_finite()) {
            break;
        }
    }
    Ok(slopes)
}

fn unit(len: usize, at: usize) -> Vec<f64> {
    (0..len).map(|i| f64::from(i == at)).collect()
}

fn norm(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |norm, value| value.hypot(norm))
}

pub(super) fn is_zero(values: &[f64]) -> bool {
    values.iter().all(|&value| value == 0.0)
}

/// Av, for A stored row after row. `vector` is not empty.
pub(super) fn product(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.len() / vector.len()];
    vectorised(
        #[inline(always)]
        || {
            for (sum, row) in sums.iter_mut().zip(matrix.chunks_exact(vector.len())) {
                *sum = dot(row, vector);
            }
        },
    );
    sums
}

/// Aᵀs, for A stored row after row. `vector` is not empty.
pub(super) fn transposed_product(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.len() / vector.len()];
    combine(vector, matrix, sums.len().max(1), &mut sums);
    sums
}
