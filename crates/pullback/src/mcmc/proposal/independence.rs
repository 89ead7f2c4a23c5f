//! Candidates from a fixed law.

use std::sync::Arc;

use super::{Features, Proposal, check_count};
use crate::map::Map;
use crate::model::Problem;
use crate::run::{Result, Stream, fill_normal};

/// No chain goes this far out in reference coordinates.
const FAR: f64 = 30.0;

/// x′ is drawn from a fixed law, whatever x is (Tierney 1994).
///
/// The law must cover the target. It is over the coordinates that the kernel moves, which on a
/// pullback are the reference's.
#[derive(Debug, Clone)]
pub struct IndependenceProposal(Arc<dyn Map>);

impl IndependenceProposal {
    /// Candidates from `law`, such as a prior, a Gaussian or a built map.
    pub fn new(law: Arc<dyn Map>) -> Self {
        Self(law)
    }
}

impl Proposal for IndependenceProposal {
    fn propose(&self, _: &[f64], _: &[f64], to: &mut [f64], stream: &mut Stream) -> Result<()> {
        fill_normal(stream, to);
        self.0.forward(to, None)
    }

    fn log_density(&self, _: &[f64], _: &[f64], to: &[f64]) -> Result<f64> {
        let mut log_density = [0.0];
        self.0.log_densities(to, &mut log_density)?;
        Ok(log_density[0])
    }

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        check_count("law", self.0.dim(), dim)?;
        let Err(refusal) = problem.refuse_implied_map("IndependenceProposal") else {
            return Ok(());
        };
        // A law without bounds covers the target in any coordinates.
        let mut log_densities = [0.0; 2];
        self.0.log_densities(&[vec![-FAR; dim], vec![FAR; dim]].concat(), &mut log_densities)?;
        if log_densities.iter().all(|log| log.is_finite()) { Ok(()) } else { Err(refusal) }
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn ignores_state(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { has_density: true, ..Features::default() }
    }
}
