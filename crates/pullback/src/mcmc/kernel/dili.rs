//! Dimension-independent, likelihood-informed MCMC.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::leap::{self, Leap};
use super::proposer::{Attempts, accepts, feedback};
use super::{Plan, Step, TransitionKernel};
use crate::field::{Eigenpairs, Hessian, Truncation};
use crate::math::sums::dot;
use crate::mcmc::proposal::check_count;
use crate::mcmc::{InfMALAProposal, KernelInfo, KernelReport, Proposal, tuning};
use crate::model::{Problem, States, Target};
use crate::run::{Error, Purpose, Result, Stream, fill_normal, zeros};

/// When each chain measures a Hessian of its own on the way in, in 32nds of burn-in.
const EARLY: [usize; 5] = [0, 1, 2, 4, 8];
/// The most Hessians in the mean, which the chains take turns to measure in the middle half of
/// burn-in. The last quarter tunes the step size alone.
const POOLED: usize = 32;
/// The fewest steps between two of those.
const LEAST_GAP: usize = 8;
/// The mean keeps eigenvalues down to this share of the threshold, so that small terms can add up.
const FINER: f64 = 0.125;
/// When chains in negligible modes are moved, in 32nds of burn-in.
const RESCUES: [usize; 3] = [6, 12, 24];
/// A mode is negligible if its log mass is at least this far below another's.
const NEGLIGIBLE: f64 = 20.0;
/// A rejection reverses the momentum, so the best rate is higher than without one.
const RATE_WITH_MOMENTUM: f64 = 0.8;

/// DILI with an operator-weighted Langevin proposal (Cui, Law and Marzouk 2016, J. Comput. Phys.
/// 304): r′ = r + (1 − ρ) K ∇log π(r) + β K^½ ξ, where K = (I + H)⁻¹.
///
/// H is a low-rank Hessian of the negative log-likelihood in reference coordinates, and its range is
/// the likelihood-informed subspace. Outside it this is [`InfMALAProposal`], which defines ρ and β.
/// One Metropolis decision covers both parts, so the chain is exact for any H. A step costs one
/// gradient and O(d k) for k directions.
///
/// ξ is a momentum, which the chain carries on from an accepted step and reverses after a rejected
/// one (Horowitz 1991, Phys. Lett. B 268). Each step renews the share β of its variance. So short
/// steps keep their direction, and at h = 4 nothing is kept.
///
/// Its short, informed steps cannot leave a poor local mode. So while it learns H, burn-in moves a
/// chain whose mode cannot hold any mass to the place of the best one.
///
/// ```
/// use pullback::distribution::Gaussian;
/// use pullback::mcmc::{ChainOptions, DILIKernel, MultiChainMCMC, Start};
/// use pullback::{InferenceProblem, Silent, WithGradient};
///
/// let log_likelihood = WithGradient(|x: &[f64], gradient: &mut [f64]| {
///     let misfit = 3.0 - x.iter().sum::<f64>();
///     gradient.fill(misfit);
///     -0.5 * misfit * misfit
/// });
/// let (prior, kernel) = (Gaussian::standard(100)?, DILIKernel::new());
/// let problem = InferenceProblem::new(&log_likelihood, &prior);
/// let sampler = MultiChainMCMC::new(&problem, &kernel, 2, ChainOptions::new(100))?;
/// assert!(sampler.run(&Start::Drawn, &Silent)?.report().parts[0].acceptance_rate > 0.9);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct DILIKernel {
    proposal: InfMALAProposal,
    fixed: Option<Arc<Eigenpairs>>,
    truncation: Truncation,
    has_momentum: bool,
}

/// What a [`DILIKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DILIState {
    chains: Vec<Chain>,
    pools: Vec<Pool>,
    candidates: States,
    attempts: Attempts,
    burn_in: usize,
    /// The steps of burn-in so far.
    steps: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Chain {
    stream: Stream,
    tuning: Vec<f64>,
    /// How many of the early measurements have been made.
    measured: usize,
    informed: Arc<Eigenpairs>,
    /// N(0, I), and independent of the position. So other kernels may move the chain.
    momentum: Vec<f64>,
    /// Where a step takes the momentum.
    pushed: Vec<f64>,
    warning: Option<String>,
}

/// The mean Hessian of the chains that share a target. It keeps negative curvature, which may cancel
/// positive curvature to come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Pool {
    mean: Eigenpairs,
    count: usize,
}

impl Chain {
    fn adopt(&mut self, part: (Arc<Eigenpairs>, Option<String>)) {
        (self.informed, self.warning) = part;
        if !self.tuning.is_empty() {
            let step = tuning::step(&self.tuning);
            tuning::restart(&mut self.tuning, step, 1.0);
        }
    }
}

/// The positive part of `hessian` that passes the threshold, and any warning about its rank.
fn usable_part(mut hessian: Eigenpairs, kept: Truncation) -> (Arc<Eigenpairs>, Option<String>) {
    hessian.retain(usize::MAX, |value| value.abs() > kept.threshold);
    let warning = kept.warning(&hessian);
    hessian.retain(usize::MAX, |value| value > 0.0);
    (Arc::new(hessian), warning)
}

/// Moves the chains whose likelihood is negligible beside the mass of the best chain's mode.
///
/// No mode has more mass than its likelihood, as the prior's is 1. That of the best is about
/// L exp(−½ |Vᵀr|²) det(I + H)^(−½), for the eigenvectors V of its H.
fn rescue(state: &mut DILIState, chains: &mut States) {
    let log_likelihood = |chains: &States, at: usize| chains.densities()[at].log_likelihood;
    let log_mass = |at: usize| {
        let (informed, position) = (&state.chains[at].informed, chains.position(at));
        let pairs = informed.values().iter().zip(informed.vectors().chunks_exact(position.len()));
        let cost = pairs.map(|(value, vector)| value.ln_1p() + dot(vector, position).powi(2));
        (at, log_likelihood(chains, at) - 0.5 * cost.sum::<f64>())
    };
    let Some((best, most)) = (0..chains.len()).map(log_mass).max_by(|a, b| a.1.total_cmp(&b.1))
    else {
        return;
    };
    state.candidates.clone_from(chains);
    for at in 0..chains.len() {
        // A chain is about half a unit below its top for each informed direction.
        if log_likelihood(chains, at) + state.chains[at].informed.rank() as f64 + NEGLIGIBLE < most
        {
            chains.replace(at, &state.candidates, best);
            let Chain { tuning, informed, warning, .. } = state.chains[best].clone();
            let chain = &mut state.chains[at];
            (chain.tuning, chain.informed, chain.warning) = (tuning, informed, warning);
        }
    }
}

impl Pool {
    fn add(&mut self, local: &Eigenpairs, kept: Truncation, stream: &mut Stream) -> Result<()> {
        let finer =
            Truncation { threshold: (FINER * kept.threshold).max(f64::MIN_POSITIVE), ..kept };
        let weight = ((self.count + 1) as f64).recip();
        self.mean = Eigenpairs::leading(local.dim(), finer, stream, |v, image| {
            image.fill(0.0);
            self.mean.add_action(image, 1.0 - weight, v);
            local.add_action(image, weight, v);
            Ok(())
        })?;
        self.count += 1;
        Ok(())
    }
}

impl Default for DILIKernel {
    fn default() -> Self {
        Self::new()
    }
}

impl DILIKernel {
    /// The kernel whose chains learn H together during burn-in, as a mean over their states.
    pub fn new() -> Self {
        Self {
            proposal: InfMALAProposal::tuned(),
            fixed: None,
            truncation: Truncation::default(),
            has_momentum: true,
        }
    }

    /// The same, keeping the eigenpairs that `truncation` says.
    pub fn truncated(truncation: Truncation) -> Result<Self> {
        Ok(Self { truncation: truncation.check()?, ..Self::new() })
    }

    /// The kernel with a fixed H, such as that of a [`LowRankLaplace`](crate::field::LowRankLaplace).
    pub fn fixed(subspace: Eigenpairs) -> Result<Self> {
        if let Some(value) = subspace.values().iter().find(|&&value| value <= -1.0) {
            return Err(Error::invalid("eigenvalues", format!("must be above -1, not {value}")));
        }
        Ok(Self { fixed: Some(Arc::new(subspace)), ..Self::new() })
    }

    /// The same kernel with the fixed step size h, which burn-in would otherwise tune.
    pub fn with_step_size(self, step_size: f64) -> Result<Self> {
        Ok(Self { proposal: InfMALAProposal::new(step_size)?, ..self })
    }

    /// The same kernel with fresh noise at each step. It is slower to mix, but reversible.
    pub fn without_momentum(self) -> Self {
        Self { has_momentum: false, ..self }
    }

    /// Makes the measurements that are due.
    fn learn(&self, state: &mut DILIState, chains: &States, target: &mut Target) -> Result<()> {
        let (truncation, burn_in, steps) = (self.truncation, state.burn_in, state.steps);
        let mut measure = |index: usize, stream: &mut Stream| {
            Hessian::at(target, chains, index)?.eigenpairs(truncation, stream)
        };
        for (index, chain) in state.chains.iter_mut().enumerate() {
            if EARLY.get(chain.measured).is_some_and(|&at| burn_in.saturating_mul(at) / 32 <= steps)
            {
                let local = measure(index, &mut chain.stream)?;
                chain.adopt(usable_part(local, truncation));
                chain.measured += 1;
            }
        }
        let (total, targets) = (POOLED.min(burn_in / 2 / LEAST_GAP), state.pools.len());
        for (first, pool) in state.pools.iter_mut().enumerate() {
            if pool.count == total || steps < burn_in / 4 + (pool.count + 1) * (burn_in / 2 / total)
            {
                continue;
            }
            let index = (first + pool.count * targets) % chains.len();
            let stream = &mut state.chains[index].stream;
            pool.add(&measure(index, stream)?, truncation, stream)?;
            if 2 * pool.count >= total {
                let part = usable_part(pool.mean.clone(), truncation);
                for chain in state.chains.iter_mut().skip(first).step_by(targets) {
                    chain.adopt(part.clone());
                }
            }
        }
        Ok(())
    }
}

impl TransitionKernel for DILIKernel {
    type State = DILIState;

    fn check(&self, _: &Problem, dim: usize) -> Result<()> {
        self.fixed.as_ref().map_or(Ok(()), |subspace| check_count("subspace", subspace.dim(), dim))
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        plan.points(3) + plan.chains as f64 * self.truncation.unchecked_numbers(plan.dim)
    }

    fn begin(&self, plan: &Plan) -> Result<DILIState> {
        let chain = |mut stream| {
            let mut momentum = zeros("chains", &[plan.dim])?;
            fill_normal(&mut stream, &mut momentum);
            Ok(Chain {
                stream,
                tuning: self.proposal.initial_tuning(plan.dim),
                measured: 0,
                informed: Arc::new(Eigenpairs::none(plan.dim)),
                pushed: momentum.clone(),
                momentum,
                warning: None,
            })
        };
        Ok(DILIState {
            chains: plan
                .streams(Purpose::Proposal)
                .into_iter()
                .map(chain)
                .collect::<Result<_>>()?,
            pools: vec![Pool { mean: Eigenpairs::none(plan.dim), count: 0 }; plan.targets],
            candidates: States::new(plan.dim),
            attempts: Attempts::default(),
            burn_in: plan.burn_in,
            steps: 0,
        })
    }

    fn step(
        &self,
        state: &mut DILIState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        if step.adapt && self.fixed.is_none() {
            let is_due = |at: &usize| state.burn_in.saturating_mul(*at) / 32 == state.steps;
            if state.steps > 0 && !target.is_nested() && RESCUES.iter().any(is_due) {
                rescue(state, chains);
            }
            self.learn(state, chains, target)?;
        }
        let room = state.candidates.reset(chains.len())?.chunks_exact_mut(chains.dim());
        for (index, (chain, candidate)) in state.chains.iter_mut().zip(room).enumerate() {
            let leap = Leap::new(self.proposal.root(&chain.tuning));
            let share = if self.has_momentum { leap.beta.min(1.0) } else { 1.0 };
            let (old, new) = ((1.0 - share).sqrt(), share.sqrt());
            fill_normal(&mut chain.stream, &mut chain.pushed);
            for (momentum, noise) in chain.momentum.iter_mut().zip(&mut chain.pushed) {
                *momentum = old * *momentum + new * *noise;
                *noise = *momentum;
            }
            let informed = self.fixed.as_ref().unwrap_or(&chain.informed);
            leap.begin(informed, chains.site(index), &mut chain.pushed, candidate);
        }
        target.evaluate(&mut state.candidates)?;
        for (index, (chain, accepted)) in state.chains.iter_mut().zip(accepted).enumerate() {
            let informed = self.fixed.as_ref().unwrap_or(&chain.informed);
            let (from, to) = (chains.site(index), state.candidates.site(index));
            Leap::new(self.proposal.root(&chain.tuning)).kick(informed, to, &mut chain.pushed);
            let log_ratio = leap::log_ratio(from, to, &chain.momentum, &chain.pushed);
            *accepted = accepts(log_ratio, &mut chain.stream);
            if *accepted {
                chains.replace(index, &state.candidates, index);
                std::mem::swap(&mut chain.momentum, &mut chain.pushed);
            } else {
                chain.momentum.iter_mut().for_each(|entry| *entry = -*entry);
            }
            state.attempts.count(step, *accepted);
            if step.adapt && self.has_momentum {
                self.proposal.tune(&mut chain.tuning, feedback(log_ratio), RATE_WITH_MOMENTUM);
            } else if step.adapt {
                self.proposal.adapt(&mut chain.tuning, chains.position(index), feedback(log_ratio));
            }
        }
        state.steps += usize::from(step.adapt);
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        true
    }

    fn uses_gradient(&self) -> bool {
        true
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        self.fixed.is_none() || self.proposal.needs_tuning(dim)
    }

    fn report(&self, state: &DILIState, report: &mut KernelReport) {
        let chains = || state.chains.iter();
        let ranks = chains().map(|chain| self.fixed.as_ref().unwrap_or(&chain.informed).rank());
        report.parts.push(KernelInfo {
            name: format!("DILI of rank {}", ranks.max().unwrap_or(0)),
            acceptance_rate: state.attempts.rate(),
            step_sizes: chains().filter_map(|own| self.proposal.step_size(&own.tuning)).collect(),
            divergences: 0,
        });
        if self.fixed.is_none() && state.burn_in == 0 {
            report.warnings.push("DILI learnt no subspace: give a burn_in or a subspace".into());
        }
        report.warnings.extend(chains().find_map(|chain| chain.warning.clone()));
    }
}
