//! The directions of the parameters that any data could inform.
//!
//! They are the leading eigenvectors of H = E[∇gᵀ∇g] over the prior. Keeping the prior in the others
//! costs, on average over the data, a Kullback-Leibler divergence of at most half the sum of their
//! eigenvalues (Cui, Dolgov and Zahm 2023).

use faer::MatRef;

use super::{Derivative, JointOptions};
use crate::dirt::Target;
use crate::map::{Affine, Map, Subspace};
use crate::math::sums::dot;
use crate::model::OnError;
use crate::run::{Error, Result, Stream, fill_normal};

/// With this few parameters, all are kept.
const FEW_PARAMETERS: usize = 8;
/// The fewest draws from the prior, for whole Jacobians and for products with random vectors.
const JACOBIANS: usize = 16;
const PRODUCTS: usize = 256;
/// Fewer rows than this for each direction would understate what the others hold.
const ROWS_A_DIRECTION: usize = 4;

/// The informed directions, unless they are all. This takes at most half of the budget.
pub fn informed_directions(
    target: &mut Target,
    noise: &Affine,
    options: &JointOptions,
    stream: &mut Stream,
) -> Result<Option<Subspace>> {
    let dim = target.dim();
    if dim <= FEW_PARAMETERS {
        return Ok(None);
    }
    let (mut goal, price, rows_a_point) = match options.derivative {
        Derivative::Differences => (JACOBIANS, dim + 1, noise.dim()),
        Derivative::Jacobian(_) => (JACOBIANS, 1, noise.dim()),
        Derivative::Adjoint(_) => (PRODUCTS, 1, 1),
    };
    let affordable = (target.affordable() / 2 / price as u64) as usize;
    let (mut rows, mut tried, mut usable) = (Vec::new(), 0, 0);
    loop {
        while tried < goal.min(affordable) {
            let mut u = vec![0.0; dim];
            fill_normal(stream, &mut u);
            let fresh = rows_at(&u, target, noise, options, stream)?;
            tried += 1;
            if let Some(fresh) = fresh.filter(|fresh| dot(fresh, fresh).is_finite()) {
                usable += 1;
                rows.extend(fresh);
                compress(&mut rows, dim);
            }
            target.monitor.check()?;
        }
        if usable == 0 {
            return Ok(None);
        }
        let loss = Subspace::allowed_loss(options.tolerance) * usable as f64;
        let subspace = Subspace::principal(&rows, dim, Some(loss), dim)?;
        if usable * rows_a_point >= ROWS_A_DIRECTION * subspace.dim() || tried >= affordable {
            return Ok((subspace.dim() < dim).then_some(subspace));
        }
        goal *= 2;
    }
}

/// Bounds the memory of rows R, and keeps RᵀR.
fn compress(rows: &mut Vec<f64>, dim: usize) {
    if rows.len() > 4 * dim * dim {
        let factors = MatRef::from_row_major_slice(rows, rows.len() / dim, dim).qr();
        *rows = factors.thin_R().row_iter().flat_map(|row| row.iter()).copied().collect();
    }
}

/// Rows R whose RᵀR has the mean ∇gᵀ∇g at `u`, unless the derivative failed there.
fn rows_at(
    u: &[f64],
    target: &mut Target,
    noise: &Affine,
    options: &JointOptions,
    stream: &mut Stream,
) -> Result<Option<Vec<f64>>> {
    let (dim, size, prior) = (u.len(), noise.dim(), target.base.first_guess.clone());
    let x = prior.eval_irt(u)?.points;
    let (name, len, answer) = match options.derivative {
        Derivative::Differences => {
            let jacobian = target.differenced_jacobian(u)?;
            return Ok(Some(jacobian.row_iter().flat_map(|row| row.iter()).copied().collect()));
        }
        Derivative::Jacobian(jacobian) => ("jacobian", size * dim, jacobian(&x)),
        Derivative::Adjoint(adjoint) => {
            let mut sensitivity = vec![0.0; size];
            fill_normal(stream, &mut sensitivity);
            noise.factor().solve_transposed(&mut sensitivity);
            ("gradient", dim, adjoint(&x, &sensitivity))
        }
    };
    target.count_call();
    let mut rows = match answer {
        Err(Error::Model { .. }) if options.on_error == OnError::Reject => return Ok(None),
        answer => answer.map_err(|error| error.in_call(&x, 1))?,
    };
    if rows.len() != len {
        return Err(Error::invalid(name, format!("must return {len} numbers, not {}", rows.len())));
    }
    if let Derivative::Jacobian(_) = options.derivative {
        let mut columns = transposed(&rows, dim);
        noise.inverse(&mut columns, None)?;
        rows = transposed(&columns, size);
    }
    let count = rows.len() / dim;
    prior.pull_back_gradients(&u.repeat(count), &x.repeat(count), &mut rows)?;
    Ok(Some(rows))
}

fn transposed(rows: &[f64], width: usize) -> Vec<f64> {
    (0..width).flat_map(|j| rows[j..].iter().step_by(width)).copied().collect()
}
