//! The conjugate update of a Gaussian variance.

use std::fmt;
use std::sync::Arc;

use rand::RngExt;
use rand_distr::Gamma;

use super::{Features, Proposal};
use crate::model::{Problem, Quantity, Site};
use crate::run::{Error, Result, Stream, check};

/// Draws each variance v from IG(α + n / 2, β + ½ Σ r²), given the n residuals r in its group.
///
/// If v has the prior IG(α, β) and the residuals are independent N(0, v), this is its conditional
/// law, and every candidate is accepted. If not, the Metropolis–Hastings ratio keeps the chain
/// exact. Use it in the block of a [`GibbsKernel`](crate::mcmc::GibbsKernel) that holds the variances.
#[derive(Clone)]
pub struct InverseGammaProposal {
    shape: f64,
    scale: f64,
    residuals: Arc<dyn Quantity>,
    groups: Option<Vec<usize>>,
}

impl InverseGammaProposal {
    /// The update for the prior IG(`shape`, `scale`).
    ///
    /// `residuals` is called once a step, with the whole point. It must not depend on the
    /// variances, which it gets as NaN.
    pub fn new(shape: f64, scale: f64, residuals: Arc<dyn Quantity>) -> Result<Self> {
        let (shape, scale) = (check::positive("shape", shape)?, check::positive("scale", scale)?);
        Ok(Self { shape, scale, residuals, groups: None })
    }

    /// For a block of several variances: residual i has the variance numbered `groups[i]`.
    pub fn with_groups(self, groups: Vec<usize>) -> Self {
        Self { groups: Some(groups), ..self }
    }

    fn find_residuals(&self, site: Site) -> Result<Vec<f64>> {
        let (mut point, mut residuals) = (site.whole_position().to_vec(), Vec::new());
        (0..site.position().len()).for_each(|own| point[site.whole_coordinate(own)] = f64::NAN);
        (self.residuals.evaluate(&point, point.len(), &mut residuals))
            .map_err(|error| error.in_call(&point, 1))?;
        let reason = match &self.groups {
            Some(groups) if groups.len() != residuals.len() => {
                format!("returned {} numbers, but groups has {}", residuals.len(), groups.len())
            }
            _ if residuals.iter().all(|residual| residual.is_finite()) => return Ok(residuals),
            _ => format!("must be finite and not depend on the variances, but fails at {point:?}"),
        };
        Err(Error::invalid("residuals", reason))
    }
}

// The tuning numbers are the shape and the scale of each variance's law in the present step.
impl Proposal for InverseGammaProposal {
    fn prepare(&self, tuning: &mut [f64], from: Site, _: &mut Stream) -> Result<()> {
        let laws = tuning.as_chunks_mut::<2>().0;
        laws.fill([self.shape, self.scale]);
        for (index, residual) in self.find_residuals(from)?.into_iter().enumerate() {
            let [shape, scale] = &mut laws[self.groups.as_ref().map_or(0, |groups| groups[index])];
            (*shape, *scale) = (*shape + 0.5, *scale + 0.5 * residual * residual);
        }
        Ok(())
    }

    fn propose(
        &self,
        tuning: &[f64],
        _: &[f64],
        to: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        for (variance, &[shape, scale]) in to.iter_mut().zip(tuning.as_chunks().0) {
            let gamma = Gamma::new(shape, 1.0).map_err(|error| Error::Failed(error.to_string()))?;
            *variance = (scale / stream.sample(gamma)).min(f64::MAX);
        }
        Ok(())
    }

    fn log_density(&self, tuning: &[f64], _: &[f64], to: &[f64]) -> Result<f64> {
        let term = |(&v, &[shape, scale]): (&f64, &[f64; 2])| {
            if v > 0.0 { -(shape + 1.0) * v.ln() - scale / v } else { f64::NEG_INFINITY }
        };
        Ok(to.iter().zip(tuning.as_chunks().0).map(term).sum())
    }

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        if problem.map().is_some() {
            return Err(Error::invalid(
                "InverseGammaProposal",
                "is conjugate in the user's coordinates only, so it refuses a pullback; a CrankNicolsonProposal beside it needs a Gaussian of its own",
            ));
        }
        let reason = match &self.groups {
            None if dim > 1 => format!("must be given, since the block holds {dim} variances"),
            Some(groups) if groups.iter().any(|&group| group >= dim) => {
                format!("must be below {dim}, the number of variances in the block")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("groups", reason))
    }

    fn features(&self) -> Features {
        Features { has_density: true, ..Features::default() }
    }

    fn initial_tuning(&self, dim: usize) -> Vec<f64> {
        [self.shape, self.scale].repeat(dim)
    }

    fn needs_tuning(&self, _: usize) -> bool {
        false
    }
}

impl fmt::Debug for InverseGammaProposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InverseGammaProposal({}, {})", self.shape, self.scale)
    }
}
