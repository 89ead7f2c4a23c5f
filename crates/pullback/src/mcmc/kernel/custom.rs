//! A kernel from a function that moves one chain.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::proposer::Attempts;
use super::{Plan, Step, TransitionKernel};
use crate::mcmc::{KernelInfo, KernelReport};
use crate::model::{Problem, Site, States, Target};
use crate::run::{Error, Purpose, Result, Stream};

/// The target's log density at a position.
pub type LogDensity<'a> = dyn FnMut(&[f64]) -> Result<f64> + 'a;

type Transition = dyn Fn(Site, &mut LogDensity, &mut Stream) -> Result<Vec<f64>> + Send + Sync;

/// A kernel from a function that gets one chain's state, the target's log density and a random
/// stream, and returns the chain's next position. The function must leave the target invariant.
///
/// The density costs nothing at the present position, or at the one last asked for. To evaluate
/// many chains in one batch, or to adapt, implement [`TransitionKernel`].
///
/// ```
/// use pullback::mcmc::CustomKernel;
/// use rand::RngExt;
///
/// // Barker's rule.
/// let kernel = CustomKernel::new(|site, log_density, rng| {
///     let x = site.position();
///     let y: Vec<f64> = x.iter().map(|x| x + rng.random_range(-1.0..1.0)).collect();
///     let odds = (log_density(x)? - log_density(&y)?).exp();
///     Ok(if rng.random::<f64>() * (1.0 + odds) < 1.0 { y } else { x.to_vec() })
/// });
/// ```
#[derive(Clone)]
pub struct CustomKernel(Arc<Transition>);

/// What a [`CustomKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CustomState {
    streams: Vec<Stream>,
    attempts: Attempts,
    last: States,
}

impl CustomKernel {
    /// The kernel that applies `transition` to each chain in turn.
    pub fn new(
        transition: impl Fn(Site, &mut LogDensity, &mut Stream) -> Result<Vec<f64>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Arc::new(transition))
    }
}

impl TransitionKernel for CustomKernel {
    type State = CustomState;

    fn check(&self, problem: &Problem, _: usize) -> Result<()> {
        problem.refuse_implied_map("CustomKernel")
    }

    fn begin(&self, plan: &Plan) -> Result<CustomState> {
        let (streams, last) = (plan.streams(Purpose::Proposal), States::new(plan.dim));
        Ok(CustomState { streams, attempts: Attempts::default(), last })
    }

    fn step(
        &self,
        state: &mut CustomState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        for (chain, stream) in state.streams.iter_mut().enumerate() {
            let (here, last) = (chains.site(chain), &mut state.last);
            last.reset(0)?;
            let mut log_density = |position: &[f64]| {
                if position == here.position() {
                    return Ok(here.densities().log_target());
                }
                if last.is_empty() || position != last.position(0) {
                    check_position(position, last.dim())?;
                    last.reset_for(&[chain])?.copy_from_slice(position);
                    target.evaluate(last)?;
                    target.check_monitor()?;
                }
                Ok(last.densities()[0].log_target())
            };
            let next = (self.0)(here, &mut log_density, stream)?;
            if log_density(&next)? == f64::NEG_INFINITY {
                let reason = format!("moved to {next:?}, where the density is zero");
                return Err(Error::invalid("kernel", reason));
            }
            accepted[chain] = next != here.position();
            if accepted[chain] {
                chains.replace(chain, last, 0);
            }
            state.attempts.count(step, accepted[chain]);
        }
        Ok(())
    }

    fn report(&self, state: &CustomState, report: &mut KernelReport) {
        let (name, acceptance_rate) = ("custom".into(), state.attempts.rate());
        report.parts.push(KernelInfo { name, acceptance_rate, ..KernelInfo::default() });
    }
}

fn check_position(position: &[f64], dim: usize) -> Result<()> {
    if position.len() == dim && position.iter().all(|value| value.is_finite()) {
        return Ok(());
    }
    Err(Error::invalid("kernel", format!("must give {dim} finite coordinates, not {position:?}")))
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CustomKernel")
    }
}
