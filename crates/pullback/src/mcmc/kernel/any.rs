//! One type for all the library's kernels.

use serde::{Deserialize, Serialize};

use super::{
    CustomKernel, DAKernel, DILIKernel, DRKernel, GMHKernel, GibbsKernel, HMCKernel, MHKernel,
    NUTSKernel, ParallelTempering, Plan, SMMALAKernel, Step, TransitionKernel,
};
use crate::estimate::WeightSummary;
use crate::mcmc::KernelReport;
use crate::model::{Problem, States, Target};
use crate::run::{Error, Result};

macro_rules! kernels {
    ($($variant:ident: $kernel:ty,)*) => {
        /// Any of the library's kernels, for a choice made at run time or a sweep of mixed kinds.
        #[derive(Debug, Clone)]
        pub struct Kernel(Variant);

        #[derive(Debug, Clone)]
        enum Variant {
            $($variant(Box<$kernel>),)*
        }

        /// What a [`Kernel`] carries from one step to the next.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub struct KernelState(State);

        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        enum State {
            $($variant(Box<<$kernel as TransitionKernel>::State>),)*
        }

        $(impl From<$kernel> for Kernel {
            fn from(kernel: $kernel) -> Self {
                Self(Variant::$variant(Box::new(kernel)))
            }
        })*

        impl TransitionKernel for Kernel {
            type State = KernelState;

            fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
                match &self.0 { $(Variant::$variant(kernel) => kernel.check(problem, dim),)* }
            }

            fn footprint(&self, plan: &Plan) -> f64 {
                match &self.0 { $(Variant::$variant(kernel) => kernel.footprint(plan),)* }
            }

            fn begin(&self, plan: &Plan) -> Result<KernelState> {
                Ok(KernelState(match &self.0 {
                    $(Variant::$variant(kernel) => State::$variant(Box::new(kernel.begin(plan)?)),)*
                }))
            }

            #[inline]
            fn step(
                &self,
                state: &mut KernelState,
                chains: &mut States,
                target: &mut Target,
                step: Step,
                accepted: &mut [bool],
            ) -> Result<()> {
                match (&self.0, &mut state.0) {
                    $((Variant::$variant(kernel), State::$variant(state)) => {
                        kernel.step(state, chains, target, step, accepted)
                    })*
                    _ => Err(Error::invalid("state", "belongs to another kernel")),
                }
            }

            fn uses_reference(&self) -> bool {
                match &self.0 { $(Variant::$variant(kernel) => kernel.uses_reference(),)* }
            }

            fn uses_gradient(&self) -> bool {
                match &self.0 { $(Variant::$variant(kernel) => kernel.uses_gradient(),)* }
            }

            fn is_reversible(&self) -> bool {
                match &self.0 { $(Variant::$variant(kernel) => kernel.is_reversible(),)* }
            }

            fn needs_tuning(&self, dim: usize) -> bool {
                match &self.0 { $(Variant::$variant(kernel) => kernel.needs_tuning(dim),)* }
            }

            fn is_ahead(&self, state: &KernelState) -> bool {
                match (&self.0, &state.0) {
                    $((Variant::$variant(kernel), State::$variant(state)) => kernel.is_ahead(state),)*
                    _ => false,
                }
            }

            fn report(&self, state: &KernelState, report: &mut KernelReport) {
                match (&self.0, &state.0) {
                    $((Variant::$variant(kernel), State::$variant(state)) => {
                        kernel.report(state, report)
                    })*
                    _ => {}
                }
            }

            fn candidate_weights(&self, state: &KernelState) -> Option<WeightSummary> {
                match (&self.0, &state.0) {
                    $((Variant::$variant(kernel), State::$variant(state)) => {
                        kernel.candidate_weights(state)
                    })*
                    _ => None,
                }
            }
        }
    };
}

impl Kernel {
    /// The kernel, if it is an [`MHKernel`].
    pub fn as_metropolis(&self) -> Option<&MHKernel> {
        if let Variant::Metropolis(kernel) = &self.0 { Some(kernel) } else { None }
    }
}

kernels! {
    Metropolis: MHKernel,
    DelayedRejection: DRKernel,
    Generalised: GMHKernel,
    Hamiltonian: HMCKernel,
    NoUTurn: NUTSKernel,
    Gibbs: GibbsKernel<Kernel>,
    Tempering: ParallelTempering<Kernel>,
    Custom: CustomKernel,
    LikelihoodInformed: DILIKernel,
    Manifold: SMMALAKernel,
    DelayedAcceptance: DAKernel,
}
