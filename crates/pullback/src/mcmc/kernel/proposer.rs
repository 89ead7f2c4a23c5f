//! A proposal at work in a kernel: its random streams, its tuning and its counts.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::Exp1;
use serde::{Deserialize, Serialize};

use super::{Plan, Step};
use crate::mcmc::{Features, Feedback, KernelInfo, Proposal};
use crate::model::{Densities, Site, States};
use crate::run::{Purpose, Result, Stream, zeros};

/// A proposal, with its properties looked up once.
#[derive(Debug, Clone)]
pub(crate) struct Proposer {
    pub proposal: Arc<dyn Proposal>,
    pub uses_reference: bool,
    pub features: Features,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProposerState {
    streams: Vec<Stream>,
    /// `width` numbers for each of `slots` chains. Chain i uses those of i mod `slots`.
    tunings: Vec<f64>,
    width: usize,
    slots: usize,
}

/// The attempts to move since burn-in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempts {
    all: u64,
    accepted: u64,
}

impl Attempts {
    #[inline]
    pub fn count(&mut self, step: Step, accepted: bool) {
        self.all += u64::from(!step.adapt);
        self.accepted += u64::from(!step.adapt & accepted);
    }

    pub fn rate(self) -> f64 {
        self.accepted as f64 / self.all as f64
    }
}

impl ProposerState {
    #[inline]
    fn range(&self, chain: usize) -> std::ops::Range<usize> {
        let slot = if chain < self.slots { chain } else { chain % self.slots };
        slot * self.width..(slot + 1) * self.width
    }

    #[inline]
    pub fn tuning(&self, chain: usize) -> &[f64] {
        &self.tunings[self.range(chain)]
    }

    /// Takes over what the same proposal has learnt in as many other chains.
    pub fn inherit(&mut self, other: &Self) {
        self.tunings.clone_from(&other.tunings);
    }
}

impl Proposer {
    pub fn new(proposal: Arc<dyn Proposal>) -> Self {
        Self { uses_reference: proposal.uses_reference(), features: proposal.features(), proposal }
    }

    /// The numbers of its tuning.
    pub fn footprint(&self, plan: &Plan) -> f64 {
        (self.slots(plan) + 1) as f64 * self.proposal.initial_tuning(plan.dim).len() as f64
    }

    fn slots(&self, plan: &Plan) -> usize {
        if self.features.pools_chains { plan.targets } else { plan.chains }
    }

    pub fn begin(&self, plan: &Plan) -> Result<ProposerState> {
        let first = self.proposal.initial_tuning(plan.dim);
        let slots = self.slots(plan);
        let mut tunings = zeros("chains", &[slots, first.len()])?;
        tunings.iter_mut().zip(first.iter().cycle()).for_each(|(slot, value)| *slot = *value);
        let (streams, width) = (plan.streams(Purpose::Proposal), first.len());
        Ok(ProposerState { streams, tunings, width, slots })
    }

    /// Begins a step of all chains.
    #[inline]
    pub fn prepare(&self, state: &mut ProposerState, chains: &States) -> Result<()> {
        if state.width > 0 {
            for (chain, stream) in state.streams[..state.slots].iter_mut().enumerate() {
                let tuning = &mut state.tunings[chain * state.width..][..state.width];
                self.proposal.prepare(tuning, chains.site(chain), stream)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn propose(
        &self,
        state: &mut ProposerState,
        chain: usize,
        from: Site,
        candidate: &mut [f64],
    ) -> Result<()> {
        let tuning = &state.tunings[state.range(chain)];
        self.proposal.propose_at(tuning, from, candidate, &mut state.streams[chain])
    }

    /// The target's log density with respect to the measure that the proposal's refers to.
    #[inline]
    pub fn log_target(&self, densities: &Densities) -> f64 {
        if self.uses_reference { densities.log_likelihood } else { densities.log_target() }
    }

    /// log π(to) q(from | to) − log π(from) q(to | from).
    #[inline]
    pub fn log_ratio(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        let rise = self.log_target(to.densities()) - self.log_target(from.densities());
        if self.features.is_random_walk || !rise.is_finite() {
            return Ok(rise);
        }
        Ok(rise + self.proposal.log_correction(tuning, from, to)?)
    }

    #[inline]
    pub fn adapts(&self, step: Step) -> bool {
        step.adapt | self.features.keeps_adapting
    }

    /// Call it once all chains have decided, since they may share their tuning.
    ///
    /// A chain at zero density, as on a coarse level, is rejected whatever its step, and teaches nothing.
    #[inline]
    pub fn adapt(
        &self,
        state: &mut ProposerState,
        step: Step,
        chain: usize,
        chains: &States,
        feedback: impl FnOnce() -> Feedback,
    ) {
        if !chains.densities()[chain].is_positive() {
            return;
        }
        let (range, to) = (state.range(chain), chains.position(chain));
        if step.adapt {
            self.proposal.adapt(&mut state.tunings[range], to, feedback());
        } else {
            self.proposal.keep_adapting(&mut state.tunings[range], to);
        }
    }

    pub fn info(&self, state: &ProposerState, name: String, attempts: Attempts) -> KernelInfo {
        let chains = 0..state.streams.len();
        KernelInfo {
            name,
            acceptance_rate: attempts.rate(),
            step_sizes: chains.filter_map(|at| self.proposal.step_size(state.tuning(at))).collect(),
            divergences: 0,
        }
    }
}

/// The Metropolis decision. A log ratio of zero is accepted, and NaN is not.
#[inline]
pub(crate) fn accepts(log_ratio: f64, stream: &mut Stream) -> bool {
    // −log U is exponential, and is drawn without a logarithm.
    log_ratio + stream.sample::<f64, _>(Exp1) >= 0.0
}

/// What a Metropolis decision says about its proposal.
pub(crate) fn feedback(log_ratio: f64) -> Feedback {
    Feedback::new(acceptance(log_ratio), log_ratio)
}

/// The probability that [`accepts`] does.
#[inline]
pub(super) fn acceptance(log_ratio: f64) -> f64 {
    if log_ratio.is_nan() { 0.0 } else { log_ratio.min(0.0).exp() }
}
