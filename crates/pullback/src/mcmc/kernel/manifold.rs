//! Simplified manifold MALA.

use serde::{Deserialize, Serialize};

use super::leap::{self, Leap};
use super::proposer::{Attempts, accepts, feedback};
use super::{Plan, Step, TransitionKernel};
use crate::field::{Eigenpairs, Hessian, Truncation};
use crate::mcmc::{InfMALAProposal, KernelInfo, KernelReport, Proposal};
use crate::model::{Site, States, Target};
use crate::run::{Purpose, Result, Stream, fill_normal, stream, zeros};

/// Simplified manifold MALA (Girolami and Calderhead 2011, J. R. Stat. Soc. B 73), in the form that
/// is defined on function space (Beskos, Girolami, Lan, Farrell and Stuart 2017, J. Comput. Phys.
/// 335): r′ = r + (1 − ρ) K(r) ∇log π(r) + β K(r)^½ ξ, where K(r) = (I + H(r))⁻¹.
///
/// H(r) is the positive, low-rank part of the Hessian of the negative log-likelihood, measured at
/// every candidate. So the steps follow a posterior whose scale changes from place to place, for
/// k + 6 or so Hessian actions each. [`InfMALAProposal`] defines ρ and β.
///
/// ```
/// use pullback::distribution::Gaussian;
/// use pullback::mcmc::{ChainOptions, SMMALAKernel, SingleChainMCMC, Start};
/// use pullback::model::GaussianLikelihood;
/// use pullback::{InferenceProblem, Silent};
///
/// let forward = |x: &[f64]| vec![x[0] * x[1]];
/// let likelihood = GaussianLikelihood::new(forward, Gaussian::diagonal(&[1.0], &[0.1])?);
/// let (prior, kernel) = (Gaussian::standard(2)?, SMMALAKernel::new());
/// let problem = InferenceProblem::new(&likelihood, &prior);
/// SingleChainMCMC::new(&problem, &kernel, ChainOptions::new(100))?.run(&Start::Drawn, &Silent)?;
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct SMMALAKernel {
    proposal: InfMALAProposal,
    truncation: Truncation,
}

/// What an [`SMMALAKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SMMALAState {
    chains: Vec<Chain>,
    candidates: States,
    attempts: Attempts,
    warning: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Chain {
    stream: Stream,
    tuning: Vec<f64>,
    metric: Metric,
}

/// H, and the state that it was measured at. Other kernels may move the chain or heat it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Metric {
    hessian: Eigenpairs,
    whole_position: Vec<f64>,
    log_likelihood: f64,
}

impl Metric {
    fn is_for(&self, site: Site) -> bool {
        self.whole_position == site.whole_position()
            && self.log_likelihood == site.densities().log_likelihood
    }
}

impl Default for SMMALAKernel {
    fn default() -> Self {
        Self::new()
    }
}

impl SMMALAKernel {
    /// The kernel for which each chain tunes h during burn-in, up to 4.
    pub fn new() -> Self {
        Self { proposal: InfMALAProposal::tuned(), truncation: Truncation::default() }
    }

    /// The same, keeping the eigenpairs that `truncation` says.
    pub fn truncated(truncation: Truncation) -> Result<Self> {
        Ok(Self { truncation: truncation.check()?, ..Self::new() })
    }

    /// The same kernel with the fixed step size h.
    pub fn with_step_size(self, step_size: f64) -> Result<Self> {
        Ok(Self { proposal: InfMALAProposal::new(step_size)?, ..self })
    }

    fn measure(&self, target: &mut Target, states: &States, index: usize) -> Result<Metric> {
        // With the same probes every time, H is a function of the state, however inexact it is.
        let mut probes = stream(0, Purpose::Construction, 0);
        let mut hessian =
            Hessian::at(target, states, index)?.eigenpairs(self.truncation, &mut probes)?;
        hessian.retain(usize::MAX, |value| value > 0.0);
        let site = states.site(index);
        let whole_position = site.whole_position().to_vec();
        Ok(Metric { hessian, whole_position, log_likelihood: site.densities().log_likelihood })
    }
}

impl TransitionKernel for SMMALAKernel {
    type State = SMMALAState;

    fn footprint(&self, plan: &Plan) -> f64 {
        plan.points(3) + (2 * plan.chains) as f64 * self.truncation.unchecked_numbers(plan.dim)
    }

    fn begin(&self, plan: &Plan) -> Result<SMMALAState> {
        let hessian = Eigenpairs::none(plan.dim);
        let metric = Metric { hessian, whole_position: Vec::new(), log_likelihood: 0.0 };
        let tuning = self.proposal.initial_tuning(plan.dim);
        let chain = |stream| Chain { stream, tuning: tuning.clone(), metric: metric.clone() };
        Ok(SMMALAState {
            chains: plan.streams(Purpose::Proposal).into_iter().map(chain).collect(),
            candidates: States::new(plan.dim),
            attempts: Attempts::default(),
            warning: None,
        })
    }

    fn step(
        &self,
        state: &mut SMMALAState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        let dim = chains.dim();
        let mut momenta = zeros("chains", &[chains.len(), 2, dim])?;
        let room = state.candidates.reset(chains.len())?.chunks_exact_mut(dim);
        let rows = state.chains.iter_mut().zip(room).zip(momenta.chunks_exact_mut(2 * dim));
        for (index, ((chain, candidate), momenta)) in rows.enumerate() {
            if !chain.metric.is_for(chains.site(index)) {
                chain.metric = self.measure(target, chains, index)?;
            }
            let (noise, momentum) = momenta.split_at_mut(dim);
            fill_normal(&mut chain.stream, noise);
            momentum.copy_from_slice(noise);
            let leap = Leap::new(self.proposal.root(&chain.tuning));
            leap.begin(&chain.metric.hessian, chains.site(index), momentum, candidate);
        }
        target.evaluate(&mut state.candidates)?;
        let rows = state.chains.iter_mut().zip(accepted).zip(momenta.chunks_exact_mut(2 * dim));
        for (index, ((chain, accepted), momenta)) in rows.enumerate() {
            let (to, mut log_ratio) = (state.candidates.site(index), f64::NEG_INFINITY);
            *accepted = false;
            if to.densities().is_positive() {
                let metric = self.measure(target, &state.candidates, index)?;
                let (here, there) = (&chain.metric.hessian, &metric.hessian);
                // The noise that would lead back is that of the same displacement in the new metric.
                let (noise, momentum) = momenta.split_at_mut(dim);
                here.shrink(momentum);
                there.stretch(momentum);
                Leap::new(self.proposal.root(&chain.tuning)).kick(there, to, momentum);
                log_ratio = leap::log_ratio(chains.site(index), to, noise, momentum)
                    + (there.half_log_det() - here.half_log_det());
                *accepted = accepts(log_ratio, &mut chain.stream);
                if *accepted {
                    state.warning = state.warning.take().or(self.truncation.warning(there));
                    chains.replace(index, &state.candidates, index);
                    chain.metric = metric;
                }
            }
            state.attempts.count(step, *accepted);
            if step.adapt {
                self.proposal.adapt(&mut chain.tuning, chains.position(index), feedback(log_ratio));
            }
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        true
    }

    fn uses_gradient(&self) -> bool {
        true
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        self.proposal.needs_tuning(dim)
    }

    fn report(&self, state: &SMMALAState, report: &mut KernelReport) {
        let steps = state.chains.iter().filter_map(|own| self.proposal.step_size(&own.tuning));
        report.parts.push(KernelInfo {
            name: "SMMALA".into(),
            acceptance_rate: state.attempts.rate(),
            step_sizes: steps.collect(),
            divergences: 0,
        });
        report.warnings.extend(state.warning.clone());
    }
}
