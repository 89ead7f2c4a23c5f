//! What a draw's log density says of the model's own value there.

use super::{Problem, Returns};
use crate::run::{Error, Result};

/// A chain may have had the prior's density from its forward map, which rounds otherwise.
const PRIOR_ROUNDING: f64 = 1e-6;

impl Problem<'_> {
    /// What the model returned at a draw with this log density, and how far that may be off. `None`
    /// if the prior has no density to ask for, or one that the last bit of the point would change.
    pub(crate) fn model_value(&self, x: &[f64], log_density: f64) -> Result<Option<(f64, f64)>> {
        let Some(prior) = self.prior else {
            let is_potential = self.returns == Returns::Potential;
            return Ok(Some((if is_potential { -log_density } else { log_density }, 0.0)));
        };
        let nudged = [f64::next_down, f64::next_up].map(|nudge| x.iter().copied().map(nudge));
        let points: Vec<f64> = x.iter().copied().chain(nudged.into_iter().flatten()).collect();
        let mut log_priors = [0.0; 3];
        match prior.log_densities(&points, &mut log_priors) {
            Err(Error::InvalidArgument { .. }) => return Ok(None),
            outcome => outcome?,
        }
        let doubt = PRIOR_ROUNDING * (1.0 + log_priors[0].abs());
        let is_steady = log_priors.iter().all(|near| (near - log_priors[0]).abs() < doubt / 4.0);
        Ok(is_steady.then_some((log_density - log_priors[0], doubt)))
    }
}
