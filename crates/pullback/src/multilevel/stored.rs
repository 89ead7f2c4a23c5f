//! The multilevel estimators under a store.

use super::driver::Memory;
use super::{
    ForwardModel, Goal, MultilevelMCMC, MultilevelMonteCarlo, MultilevelOptions, MultilevelResult,
};
use crate::mcmc::Stopped;
use crate::run::{Monitor, Result};
use crate::store::{Contents, Settings, Storable, Store, StoredRun};

const KIND: &str = "MultilevelResult";

fn settings(
    method: &str,
    indices: &[Vec<usize>],
    options: &MultilevelOptions,
    goal: &Goal,
) -> Settings {
    Settings::new(method).with("levels", indices).with_fields(options).with("the goal", goal)
}

impl MultilevelMCMC<'_> {
    /// Like [`run`](Self::run), under a store. The same call again goes on from wherever this one
    /// stopped or was killed, with the costs that this one has timed.
    pub fn run_stored(
        &self,
        store: &Store,
        x0: Option<&[f64]>,
        goal: &Goal,
        monitor: &dyn Monitor,
    ) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        let Self { hierarchy, kernels, options } = self;
        let levels = || hierarchy.entries().iter().enumerate();
        goal.check(levels().len())?;
        let own = settings("MultilevelMCMC", hierarchy.indices(), options, goal);
        let own = own.with("kernel", kernels).with("x0", x0);
        let own = levels()
            .try_fold(own, |own, (at, level)| own.with_problem(level, &format!(" {at}")))?;
        let session = store.open(own, options.seed, monitor)?;
        let functions = levels().map(|(at, level)| {
            let model = session.model(&format!("model {at}"), level.model(), options.on_error)?;
            let qoi = level.qoi().map(|qoi| session.quantity(&format!("qoi {at}"), qoi));
            Ok((model, qoi.transpose()?))
        });
        let functions = functions.collect::<Result<Vec<_>>>()?;
        let problems = levels().zip(&functions).map(|((_, level), (model, qoi))| {
            let problem = level.with_model(model);
            qoi.as_ref().map_or(problem, |qoi| problem.with_qoi(qoi))
        });
        let hierarchy = hierarchy.with_entries(problems.collect());
        let options = MultilevelOptions { seed: Some(session.seed()), ..options.clone() };
        let sampler = MultilevelMCMC::new(&hierarchy, kernels, options)?;
        // The terms may run on threads of their own.
        session.allow_any_order();
        let memory: &Memory = &session.memory();
        session.run(|| sampler.run_with(x0, goal, Some(memory), &session))
    }
}

impl MultilevelMonteCarlo<'_> {
    /// Like [`run`](Self::run), under a store, from which the same call resumes.
    pub fn run_stored(
        &self,
        store: &Store,
        goal: &Goal,
        monitor: &dyn Monitor,
    ) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        let Self { hierarchy, options } = self;
        let levels = || hierarchy.entries().iter().enumerate();
        goal.check(levels().len())?;
        let own = settings("MultilevelMonteCarlo", hierarchy.indices(), options, goal);
        let own = levels()
            .try_fold(own, |own, (at, level)| own.with_map(&format!("prior {at}"), level.prior))?;
        let session = store.open(own, options.seed, monitor)?;
        let qois = levels().map(|(at, level)| session.quantity(&format!("qoi {at}"), level.qoi));
        let qois = qois.collect::<Result<Vec<_>>>()?;
        let models =
            levels().zip(&qois).map(|((_, level), qoi)| ForwardModel { qoi, prior: level.prior });
        let hierarchy = hierarchy.with_entries(models.collect());
        let options = MultilevelOptions { seed: Some(session.seed()), ..options.clone() };
        let sampler = MultilevelMonteCarlo::new(&hierarchy, options)?;
        // The terms may run on threads of their own.
        session.allow_any_order();
        let memory: &Memory = &session.memory();
        session.run(|| sampler.run_with(goal, Some(memory), &session))
    }
}

impl Storable for MultilevelResult {
    fn contents(&self) -> Result<Contents<'_>> {
        Contents::new(self.evaluations().iter().sum(), self.warnings())
            .with_verdict(Some(self.summary()), self.converged())
            .with_value(KIND, self)
    }

    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        run.value(KIND)
    }
}
