//! Delayed acceptance, for any number of levels.

mod descent;
mod learning;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::descent::{Descent, Rung};
use self::learning::{ErrorModel, Imitation};
use super::{Kernel, KernelState, MHKernel, Plan, Step, TransitionKernel};
use crate::mcmc::{CrankNicolsonProposal, KernelInfo, KernelReport, MHProposal};
use crate::model::{Model, Problem, States, Tally, Target};
use crate::run::{Error, Result};

const MAX_LEVELS: usize = 32;
const DEFAULT_LENGTH: usize = 10;
const DEFAULT_DIRECT_EVERY: usize = 10;
/// The error model's covariances then take 32 MB a level.
const MAX_RESIDUALS: usize = 2048;
/// The error model is first fitted after at least this many steps.
const FIRST_FIT: usize = 4;
/// Below this acceptance rate, a coarse level is of no use to the next.
const USELESS: f64 = 0.02;

/// A cheap stand-in for a problem's log density or log-likelihood.
#[derive(Clone)]
pub struct CoarseModel {
    /// The function. The problem's prior, if it has one, goes with it.
    pub model: Arc<dyn Model>,
    /// If given, it takes only this many leading parameters.
    pub dim: Option<usize>,
    /// If known, whether it is a log-likelihood. A problem of the other kind is refused.
    pub is_likelihood: Option<bool>,
}

impl CoarseModel {
    /// A function of all the parameters.
    pub fn new(model: impl Model + 'static) -> Self {
        Self { model: Arc::new(model), dim: None, is_likelihood: None }
    }
}

impl fmt::Debug for CoarseModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CoarseModel").field("dim", &self.dim).finish_non_exhaustive()
    }
}

/// Multilevel delayed acceptance (Christen and Fox 2005; Lykkegaard, Dodwell, Fox, Mingas and
/// Scheichl 2023). It is exact for the problem, whatever the coarse models and subchain lengths.
///
/// A reversible kernel runs a subchain from x to y on the coarsest level c. The next level f accepts
/// y with probability min(1, π_f(y) π_c(x) / (π_f(x) π_c(y))), and such steps make up its own
/// subchains in turn. A subchain that has not moved costs the next level nothing.
///
/// Every tenth step skips the coarse levels, so that a chain also reaches places where they have
/// little or no density. All learning ends with burn-in.
///
/// ```
/// use pullback::mcmc::{ChainOptions, CoarseModel, DAKernel, MHKernel, MHProposal, MultiChainMCMC, Start};
/// use pullback::{SampleEstimator, SamplingProblem, Silent};
///
/// let fine = |x: &[f64]| -0.5 * (x[0] - 1.0).powi(2);
/// let coarse = CoarseModel::new(|x: &[f64]| -0.4 * (x[0] - 0.8).powi(2));
/// let kernel = DAKernel::new(MHKernel::new(MHProposal::tuned()), vec![coarse])?;
/// let options = ChainOptions { seed: Some(1), ..ChainOptions::new(1000) };
/// let problem = SamplingProblem::new(&fine, 1)?;
/// let result = MultiChainMCMC::new(&problem, &kernel, 4, options)?.run(&Start::Drawn, &Silent)?;
/// assert!((result.mean()[0] - 1.0).abs() < 4.0 * result.standard_error()[0]);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct DAKernel {
    kernel: Kernel,
    /// Takes the steps that skip the coarse levels.
    direct: Kernel,
    /// Empty if the coarse level is a surrogate that burn-in fits.
    coarse: Vec<CoarseModel>,
    lengths: Vec<usize>,
    direct_every: Option<usize>,
    error_model: Option<bool>,
}

/// What a [`DAKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DAState {
    kernel: KernelState,
    direct: KernelState,
    rungs: Vec<Rung>,
    /// Whether the chains of the rungs were evaluated as the coarse levels now are.
    is_current: bool,
    tallies: Vec<Tally>,
    errors: ErrorModel,
    imitation: Imitation,
    steps: usize,
    burn_in: usize,
}

impl DAKernel {
    /// `kernel` runs on the first of the `coarse` models, which go from the cheapest up.
    pub fn new(kernel: impl Into<Kernel>, coarse: Vec<CoarseModel>) -> Result<Self> {
        if !(1..=MAX_LEVELS).contains(&coarse.len()) {
            let reason = format!("must hold from 1 to {MAX_LEVELS} levels, not {}", coarse.len());
            return Err(Error::invalid("coarse", reason));
        }
        let lengths = vec![DEFAULT_LENGTH; coarse.len()];
        Ok(Self { coarse, lengths, ..Self::with_surrogate(kernel)? })
    }

    /// The coarse level is a [`Surrogate`](crate::approximate::Surrogate), fitted to the
    /// evaluations of burn-in after a quarter, half and all of it.
    pub fn with_surrogate(kernel: impl Into<Kernel>) -> Result<Self> {
        let kernel: Kernel = kernel.into();
        if !kernel.is_reversible() {
            return Err(Error::invalid(
                "kernel",
                "must be reversible for delayed acceptance to be exact: take an MHKernel, DRKernel, HMCKernel or NUTSKernel that adapts during burn-in only",
            ));
        }
        // The point of the coarse levels is to spare the fine one, so it is asked for no gradient.
        let direct = match (kernel.uses_gradient(), kernel.uses_reference()) {
            (false, _) => kernel.clone(),
            (true, true) => MHKernel::new(CrankNicolsonProposal::tuned()).into(),
            (true, false) => MHKernel::new(MHProposal::tuned()).into(),
        };
        let (lengths, direct_every) = (vec![DEFAULT_LENGTH], Some(DEFAULT_DIRECT_EVERY));
        Ok(Self { kernel, direct, coarse: Vec::new(), lengths, direct_every, error_model: None })
    }

    /// The steps in a subchain, for all coarse levels or for each; 10 by default.
    pub fn with_subchains(mut self, lengths: &[usize]) -> Result<Self> {
        let levels = self.lengths.len();
        if lengths.contains(&0) || ![1, levels].contains(&lengths.len()) {
            let reason = format!(
                "must be at least 1, given once or for each of {levels} coarse levels, not {lengths:?}"
            );
            return Err(Error::invalid("subchain", reason));
        }
        self.lengths = lengths.iter().copied().cycle().take(levels).collect();
        Ok(self)
    }

    /// Makes one step in `every` skip the coarse levels. With `None`, no step does, and the coarse
    /// densities must be positive wherever the problem's is.
    pub fn with_direct_steps(self, every: Option<usize>) -> Result<Self> {
        if every.is_some_and(|every| every < 2) {
            return Err(Error::invalid("direct_every", "must be at least 2"));
        }
        Ok(Self { direct_every: every, ..self })
    }

    /// Whether burn-in learns the mean and covariance of each level's error. By default it does if
    /// all levels are [Gaussian likelihoods](crate::model::GaussianLikelihood) of as many data.
    pub fn with_error_model(self, wanted: bool) -> Self {
        Self { error_model: Some(wanted), ..self }
    }

    /// The number of residuals that the error model is of, if it is used.
    fn error_width(&self, problem: &Problem) -> Option<usize> {
        let width = problem.model().residual_count();
        let fits = (1..=MAX_RESIDUALS).contains(&width)
            && !self.coarse.is_empty()
            && self.coarse.iter().all(|level| level.model.residual_count() == width);
        (fits && self.error_model != Some(false)).then_some(width)
    }

    fn step_through_levels(
        &self,
        state: &mut DAState,
        (chains, target): (&mut States, &mut Target),
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        let (dim, rungs, errors) = (chains.dim(), &mut state.rungs, &mut state.errors);
        let is_learning = step.adapt && self.error_width(target.problem()).is_some();
        let laws = std::mem::take(&mut errors.laws);
        let given = self.coarse.iter().map(|level| (&*level.model, level.dim.unwrap_or(dim)));
        let fitted = state.imitation.surrogate.iter().map(|model| (model as &dyn Model, dim));
        let stand_in = |(level, model)| {
            target.with_stand_in(model, laws.get(level), level == 0 && self.kernel.uses_gradient())
        };
        let mut targets: Vec<Target> = given.chain(fitted).enumerate().map(stand_in).collect();

        let is_aligned = |rung: &Rung| rung.chains.positions() == chains.positions();
        let is_current = std::mem::take(&mut state.is_current) && rungs.iter().all(is_aligned);
        let mut stale = rungs.iter_mut().zip(&mut targets).filter(|_| !is_current);
        let outcome = stale.try_for_each(|(rung, coarse)| {
            rung.chains.reset(chains.len())?.copy_from_slice(chains.positions());
            coarse.evaluate(&mut rung.chains)
        });
        let outcome = outcome.and_then(|()| {
            let (kernel, lengths, errors) =
                (&self.kernel, &self.lengths, is_learning.then_some(errors));
            let mut descent = Descent { kernel, state: &mut state.kernel, lengths, step, errors };
            descent.step((chains, target), (rungs, &mut targets), accepted)
        });
        for (tally, coarse) in state.tallies.iter_mut().zip(targets) {
            tally.absorb(coarse.tally().clone());
        }
        (state.errors.laws, state.is_current) = (laws, outcome.is_ok());
        outcome
    }

    /// Refits after all, half, a quarter, ... of burn-in.
    fn learn(&self, state: &mut DAState, problem: &Problem) {
        let earliest = if self.coarse.is_empty() { state.burn_in / 4 } else { FIRST_FIT };
        if state.steps < earliest || !(0..usize::BITS).any(|k| state.burn_in >> k == state.steps) {
            return;
        }
        match self.error_width(problem) {
            Some(width) => state.errors.refit(width),
            None if self.coarse.is_empty() => {
                state.imitation.refit(problem.dim(), state.steps == state.burn_in);
            }
            None => return,
        }
        state.is_current = false;
    }
}

impl TransitionKernel for DAKernel {
    type State = DAState;

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        let sizes = self.coarse.iter().map(|level| level.dim.unwrap_or(problem.dim()));
        let sizes: Vec<usize> = sizes.chain([problem.dim()]).collect();
        if !sizes.is_sorted() || sizes[0] == 0 {
            return Err(Error::invalid(
                "coarse",
                format!(
                    "must go from the coarsest level up, but with the problem they have {sizes:?} parameters"
                ),
            ));
        }
        if self.coarse.iter().any(|level| level.is_likelihood == Some(problem.prior().is_none())) {
            let reason =
                "must be InferenceProblems if the problem is one, and else SamplingProblems";
            return Err(Error::invalid("coarse", reason));
        }
        if self.error_model == Some(true) && self.error_width(problem).is_none() {
            return Err(Error::invalid(
                "error_model",
                format!(
                    "needs a GaussianLikelihood of the same data, at most {MAX_RESIDUALS}, on every level"
                ),
            ));
        }
        self.kernel.check(problem, dim)
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        plan.points(3 * self.lengths.len())
            + self.kernel.footprint(plan)
            + self.direct.footprint(plan)
    }

    fn begin(&self, plan: &Plan) -> Result<DAState> {
        let levels = self.lengths.len();
        let scaled =
            |steps: usize| self.lengths.iter().fold(steps, |all, &n| all.saturating_mul(n));
        // Those who add to these counts need room to do so.
        let [steps, burn_in] = [plan.steps, plan.burn_in].map(|steps| scaled(steps).min(1 << 30));
        Ok(DAState {
            kernel: self.kernel.begin(&Plan { steps, burn_in, ..plan.nested(0) })?,
            direct: self.direct.begin(&plan.nested(1))?,
            rungs: (0..levels).map(|level| Rung::new(level, &plan.nested(2 + level))).collect(),
            is_current: false,
            tallies: vec![Tally::default(); levels],
            errors: ErrorModel::new(levels),
            imitation: Imitation::default(),
            steps: 0,
            burn_in: plan.burn_in,
        })
    }

    fn step(
        &self,
        state: &mut DAState,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        if target.is_nested() {
            return Err(Error::invalid("DAKernel", "cannot be inside another kernel"));
        }
        let is_direct =
            self.direct_every.is_some_and(|every| (state.steps + 1).is_multiple_of(every))
                || self.coarse.is_empty() && state.imitation.surrogate.is_none();
        let mut work = |target: &mut Target| {
            if is_direct {
                let step = Step { remaining: 1, ..step };
                self.direct.step(&mut state.direct, chains, target, step, accepted)
            } else {
                self.step_through_levels(state, (chains, target), step, accepted)
            }
        };
        if step.adapt && self.coarse.is_empty() {
            let notes = target.noting(false, |target| work(target))?;
            state.imitation.observe(notes, chains.dim());
        } else {
            work(target)?;
        }
        state.steps += 1;
        if step.adapt {
            self.learn(state, target.problem());
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        self.kernel.uses_reference()
    }

    fn needs_tuning(&self, dim: usize) -> bool {
        let has_residuals = self.coarse.iter().all(|level| level.model.residual_count() > 0);
        let learns = self.coarse.is_empty() || has_residuals && self.error_model != Some(false);
        learns || self.kernel.needs_tuning(dim) || self.direct.needs_tuning(dim)
    }

    fn report(&self, state: &DAState, report: &mut KernelReport) {
        let parts = |kernel: &Kernel, state, prefix: &'static str| {
            let mut own = KernelReport::default();
            kernel.report(state, &mut own);
            let named = move |part: KernelInfo| KernelInfo {
                name: format!("{prefix}: {}", part.name),
                ..part
            };
            own.parts.into_iter().map(named)
        };
        report.parts.extend(parts(&self.kernel, &state.kernel, "level 0"));
        report.count_coarse(&state.tallies);
        for (level, rung) in state.rungs.iter().enumerate() {
            let (name, acceptance_rate) =
                (format!("level {}: DA", level + 1), rung.attempts.rate());
            report.parts.push(KernelInfo { name, acceptance_rate, ..Default::default() });
            if self.coarse.is_empty() && state.imitation.surrogate.is_none() {
                report.warnings.push("no surrogate was fitted: take a longer burn_in".into());
            } else if acceptance_rate < USELESS {
                report.warnings.push(format!(
                    "level {} accepted {:.1}% of the subchains of level {level}, which is too unlike it: take shorter subchains, or a better coarse model",
                    level + 1,
                    100.0 * acceptance_rate
                ));
            } else if acceptance_rate.is_nan() && state.steps > state.burn_in + DEFAULT_DIRECT_EVERY
            {
                report
                    .warnings
                    .push(format!("no subchain of level {level} ever moved: take smaller steps"));
            }
        }
        let direct = parts(&self.direct, &state.direct, "direct");
        report.parts.extend(direct.filter(|_| self.direct_every.is_some()));
    }
}
