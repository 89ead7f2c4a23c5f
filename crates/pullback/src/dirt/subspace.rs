//! Confines a build to the directions that the likelihood informs.
//!
//! With H = E[∇ℓ ∇ℓᵀ] over the posterior, keeping the prior outside the leading eigenvectors of H
//! costs a Kullback-Leibler divergence of at most half the sum of the other eigenvalues. Zahm, Cui,
//! Law, Spantini and Marzouk (2022), "Certified dimension reduction in nonlinear Bayesian inverse
//! problems".

use faer::{MatRef, Side};
use rand::SeedableRng;

use super::DirtOptions;
use super::target::{Extra, Target};
use crate::approximate::{Mode, ModeSearch};
use crate::map::{Affine, Map, Subspace};
use crate::math::normal;
use crate::math::sums::dot;
use crate::run::{Error, Progress, Result, Stream, fill_normal, zeros};

/// The most directions that are learnt, unless a number is asked for.
const MOST_DIRECTIONS: usize = 64;
/// Gradients for each direction that may be kept: at draws from the prior, and about the modes.
const PRIOR_DRAWS: usize = 2;
const POSTERIOR_DRAWS: usize = 6;
/// The share of the prior's gradients, each of length 1, that the first subspace may leave out.
const FIRST_LOSS: f64 = 1e-10;
/// The search for modes is repeated while it missed a direction as informative as the prior.
const MISSED: f64 = 1.0;
const MOST_ROUNDS: usize = 3;
const MOST_MODES: usize = 8;
/// The Hellinger distance to aim for, unless one is given.
const TOLERANCE: f64 = 0.1;

/// The directions that a map acts on, in the first guess's reference coordinates. In all others it
/// stays the first guess.
#[derive(Debug, Clone, PartialEq)]
pub enum Reduction {
    /// Learnt from the potential's gradient: as many as the tolerance needs, up to 64.
    Learnt,
    /// This many, learnt from the potential's gradient.
    Leading(usize),
    /// The span of these independent vectors, which lie one after another.
    Given(Vec<f64>),
}

/// Reduces `target` to the subspace that `options` asks for, if any.
pub fn confine(target: &mut Target, options: &DirtOptions, stream: &mut Stream) -> Result<()> {
    let dim = target.dim();
    let subspace = match &options.subspace {
        None => return Ok(()),
        Some(Reduction::Given(vectors)) => Subspace::spanned_by("subspace", vectors, dim)?,
        Some(_) if target.extra() != Extra::Gradient => {
            return Err(Error::invalid("subspace", "can be learnt only with a gradient"));
        }
        Some(Reduction::Leading(count)) if !(1..=dim).contains(count) => {
            let reason = format!("must have from 1 to {dim} directions, not {count}");
            return Err(Error::invalid("subspace", reason));
        }
        Some(Reduction::Leading(count)) => learn(target, *count, None, stream)?,
        Some(Reduction::Learnt) => {
            let loss = Subspace::allowed_loss(options.tolerance.unwrap_or(TOLERANCE));
            learn(target, MOST_DIRECTIONS.min(dim), Some(loss), stream)?
        }
    };
    let evaluations = target.tally().evaluations;
    target.monitor.report(&Progress::Subspace { dim: subspace.dim(), evaluations });
    target.reduce_to(subspace, Stream::from_rng(stream));
    Ok(())
}

/// Up to `most` directions, or fewer if the eigenvalues of the rest sum to no more than `loss`.
///
/// Gradients at draws from the prior give a subspace in which to look for modes, and gradients at
/// draws about those modes give H. This takes at most half of the budget.
fn learn(
    target: &mut Target,
    most: usize,
    loss: Option<f64>,
    stream: &mut Stream,
) -> Result<Subspace> {
    let (dim, draws) = (target.dim(), most.max(MOST_DIRECTIONS));
    let mut us = zeros("subspace", &[PRIOR_DRAWS * draws, dim])?;
    fill_normal(stream, &mut us);
    let mut rows = target.outputs(&us)?.1;
    for row in rows.chunks_exact_mut(dim) {
        let length = (dot(row, row) * (PRIOR_DRAWS * draws) as f64).sqrt();
        scale(row, length.recip());
    }
    let mut subspace = Subspace::principal(&rows, dim, loss.map(|_| FIRST_LOSS), most)?;
    let outcome = target.holding_back(target.affordable() / 2, |target| {
        for _ in 0..MOST_ROUNDS {
            target.reduce_to(subspace.clone(), Stream::from_rng(stream));
            let mut search = ModeSearch::new(subspace.dim())?;
            search.explore_landscape(target, (&[], &[]), 1.0, stream)?;
            let modes = search.modes();
            if modes.is_empty() {
                break;
            }
            let rows = about_modes(target, &subspace, &modes, POSTERIOR_DRAWS * draws, stream)?;
            let inside = subspace.project(&rows);
            subspace = Subspace::principal(&rows, dim, loss, most)?;
            let now_inside = subspace.project(&rows);
            if dot(&now_inside, &now_inside) - dot(&inside, &inside) < MISSED {
                break;
            }
        }
        Ok(())
    });
    target.cap_behind(outcome)?;
    Ok(subspace)
}

/// Rows R with RᵀR about H, or above it. Each of the heaviest modes counts alike.
fn about_modes(
    target: &mut Target,
    subspace: &Subspace,
    modes: &[Mode],
    count: usize,
    stream: &mut Stream,
) -> Result<Vec<f64>> {
    let (dim, modes) = (subspace.dim(), &modes[..modes.len().min(MOST_MODES)]);
    let (each, mut all) = (count.div_ceil(modes.len()), Vec::new());
    for mode in modes {
        let (mut vs, mut log_fits) = (vec![0.0; each * dim], vec![0.0; each]);
        fill_normal(stream, &mut vs);
        let fit = Affine::from_precision(&mode.centre, &mode.precision)?;
        fit.forward(&mut vs, Some(&mut log_fits))?;
        let us = target.lift(&vs, true);
        let (log_likelihoods, mut rows) = target.outputs(&us)?;
        let (curvature, usual_misfit) = curvature_rows(mode, subspace)?;
        // Draws from a Gaussian stray from a curved ridge, and a gradient grows as the root of the
        // misfit. It is scaled back to the misfit of a draw from the posterior.
        for (at, row) in rows.chunks_exact_mut(subspace.full_dim).enumerate() {
            let log_target = log_likelihoods[at] + normal::log_density(&vs[at * dim..][..dim]);
            let excess = (log_fits[at] + mode.log_mass - log_target).max(0.0);
            scale(row, (usual_misfit / (usual_misfit + excess) / each as f64).sqrt());
        }
        all.extend(rows.into_iter().chain(curvature));
    }
    scale(&mut all, (modes.len() as f64).sqrt().recip());
    Ok(all)
}

/// Rows whose squares sum to H for the mode's Gaussian, and the mean fall of ℓ under that.
fn curvature_rows(mode: &Mode, subspace: &Subspace) -> Result<(Vec<f64>, f64)> {
    let dim = subspace.dim();
    let eigen = (MatRef::from_row_major_slice(&mode.precision, dim, dim))
        .self_adjoint_eigen(Side::Lower)
        .map_err(|_| Error::Failed("the eigenvalues did not converge".into()))?;
    let entry = |at: usize| {
        let value = eigen.S()[at / dim];
        eigen.U()[(at % dim, at / dim)] * (value - 1.0) / value.sqrt()
    };
    let mut rows = vec![0.0; dim * subspace.full_dim];
    subspace.add(&mut rows, 1.0, &(0..dim * dim).map(entry).collect::<Vec<_>>());
    let fall: f64 = (0..dim).map(|i| 0.5 * (1.0 - eigen.S()[i].recip()).max(0.0)).sum();
    Ok((rows, fall.max(0.5)))
}

/// Multiplies a gradient by `factor`. One that is then not finite says nothing, and becomes zero.
fn scale(row: &mut [f64], factor: f64) {
    row.iter_mut().for_each(|entry| *entry *= factor);
    if !dot(row, row).is_finite() {
        row.fill(0.0);
    }
}
