//! A run that is stopped again and again under a store gives the bits of one that never was.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pullback::distribution::Gaussian;
use pullback::mcmc::{ChainOptions, MultiChainMCMC, SMMALAKernel, Start};
use pullback::model::graph::{Call, Elementwise, Piece};
use pullback::model::{Extra, Finished, GaussianLikelihood, Workers};
use pullback::store::{Settings, Status};
use pullback::{
    Batched, Error, ImportanceOptions, InferenceProblem, MCMCResult, Map, Model, OnError, Result,
    SampleEstimator, SampleOptions, Silent, Stopped, Store, StoredRun, run_importance_sampling,
    run_importance_sampling_stored, sample, sample_stored, with_threads,
};
use tempfile::{TempDir, tempdir};

use crate::kernel_states::{kernels, log_likelihood, prior};
use crate::seeded;

/// It evaluates no point again to check the model, so that the counts are exact.
fn store_in(directory: &TempDir) -> Store {
    Store { tolerance: f64::INFINITY, ..Store::new(directory.path().join("run.zarr")) }
}

/// A model that counts its points, and stops the run once it has had its allowance.
struct Rationed<M> {
    model: M,
    given: AtomicU64,
    limit: AtomicU64,
}

impl<M: Model> Rationed<M> {
    fn new(model: M) -> Self {
        Self { model, given: AtomicU64::new(0), limit: AtomicU64::new(0) }
    }

    fn spend(&self, count: usize) -> Result<()> {
        let more = |given| (given < self.limit.load(Relaxed)).then_some(given + count as u64);
        let spent = self.given.fetch_update(Relaxed, Relaxed, more);
        spent.map(drop).map_err(|_| Error::Interrupted("no more".into()))
    }

    /// Calls `run` with `allowance` more evaluations, on 1, 2, 3, ... threads, until it ends. Returns
    /// the result, and the evaluations in all.
    fn until_done<T>(&self, allowance: u64, run: impl Fn() -> Result<T, Stopped<T>>) -> (T, u64) {
        for call in 0..1000 {
            self.limit.store(self.given.load(Relaxed) + allowance, Relaxed);
            match with_threads(Some(1 + call % 3), &run).unwrap() {
                Ok(result) if call > 0 => return (result, self.given.load(Relaxed)),
                Err(Stopped { error: Error::Interrupted(_), .. }) => {}
                outcome => panic!("call {call} ended with {:?}", outcome.err().map(Error::from)),
            }
        }
        panic!("it never ended")
    }
}

impl<M: Model> Model for Rationed<M> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.spend(values.len()).and_then(|()| self.model.evaluate(points, values))
    }

    fn has_gradient(&self) -> bool {
        self.model.has_gradient()
    }

    fn evaluate_with_gradient(
        &self,
        xs: &[f64],
        values: &mut [f64],
        out: &mut [f64],
    ) -> Result<()> {
        self.spend(values.len()).and_then(|()| self.model.evaluate_with_gradient(xs, values, out))
    }

    fn has_hessian_action(&self) -> bool {
        self.model.has_hessian_action()
    }

    fn hessian_action(&self, x: &[f64], direction: &[f64], action: &mut [f64]) -> Result<()> {
        self.spend(1).and_then(|()| self.model.hessian_action(x, direction, action))
    }

    fn residual_count(&self) -> usize {
        self.model.residual_count()
    }

    fn evaluate_with_residuals(
        &self,
        xs: &[f64],
        values: &mut [f64],
        out: &mut [f64],
    ) -> Result<()> {
        self.spend(values.len()).and_then(|()| self.model.evaluate_with_residuals(xs, values, out))
    }

    fn is_concurrent(&self) -> bool {
        self.model.is_concurrent()
    }
}

#[track_caller]
fn assert_same(found: &MCMCResult, expected: &MCMCResult) {
    // Every field but the diagnostics is saved, and NaN is then equal to itself.
    assert!(rmp_serde::to_vec(found).unwrap() == rmp_serde::to_vec(expected).unwrap(), "{found:?}");
}

#[test]
fn every_kernel_resumes_from_checkpoints_and_journal_and_repeats_no_evaluation() {
    let (prior, qoi) = (prior(), |x: &[f64]| vec![x[0] * x[1], x[1]]);
    let options = ChainOptions { burn_in: Some(8), thin: 2, ..seeded(6) };
    for (at, kernel) in kernels().iter().enumerate() {
        let (directory, model) = (tempdir().unwrap(), Rationed::new(log_likelihood));
        let checkpoint_interval = (at % 2 == 0).then_some(Duration::from_micros(200));
        let store = Store { checkpoint_interval, ..store_in(&directory) };
        let [whole, cut] = [&log_likelihood as &dyn Model, &model].map(|model| {
            let problem = InferenceProblem::new(model, &prior).with_qoi(&qoi);
            MultiChainMCMC::new(&problem, kernel, 3, options).unwrap()
        });
        let expected = whole.run(&Start::Drawn, &Silent).unwrap();
        let resume = || cut.run_stored(&store, &Start::Drawn, &Silent);
        let (found, given) = model.until_done(expected.evaluations() / 3, resume);
        assert_same(&found, &expected);
        assert_eq!(given, expected.evaluations(), "{kernel:?}");
    }
}

#[test]
fn hessian_actions_and_a_lone_qoi_resume_too() {
    let observed = Arc::new(Gaussian::diagonal(&[1.0, 2.0], &[0.3; 2]).unwrap());
    let forward = Piece::elementwise(Elementwise::Exp, 2).unwrap();
    let likelihood = Piece::gaussian_likelihood(forward, observed).unwrap();
    let (prior, qoi, kernel) = (prior(), |x: &[f64]| vec![x[0] * x[1]; 3], SMMALAKernel::new());
    let (directory, model) = (tempdir().unwrap(), Rationed::new(likelihood.clone()));
    let store =
        Store { checkpoint_interval: Some(Duration::from_micros(200)), ..store_in(&directory) };
    let [whole, cut] = [&likelihood as &dyn Model, &model].map(|model| {
        let problem = InferenceProblem::new(model, &prior).with_qoi(&qoi);
        let options = ChainOptions { burn_in: Some(8), ..seeded(30) };
        let mut sampler = MultiChainMCMC::new(&problem, &kernel, 3, options).unwrap();
        sampler.keep_only_qoi().unwrap();
        sampler
    });
    let expected = whole.run(&Start::Drawn, &Silent).unwrap();
    assert!(expected.draws().dim() == 3 && likelihood.usage(Call::ApplyHessian).calls > 0);
    let resume = || cut.run_stored(&store, &Start::Drawn, &Silent);
    let (found, given) = model.until_done(expected.evaluations() / 3, resume);
    assert_same(&found, &expected);
    assert_eq!(given, expected.evaluations());
}

#[test]
fn limits_hold_across_calls_and_chunks_and_the_store_gives_the_same_verdict() {
    let (prior, kernel) = (prior(), crate::walk(1.0));
    let problem = InferenceProblem::new(&log_likelihood, &prior);
    let by_size = ChainOptions { ess: Some(2000), ..seeded(1 << 40) };
    for options in [by_size, ChainOptions { max_evaluations: Some(150_000), ..seeded(1 << 40) }] {
        let directory = tempdir().unwrap();
        let (store, sampler) = (store_in(&directory), |options| {
            MultiChainMCMC::new(&problem, &kernel, 8, options).unwrap()
        });
        let expected = sampler(options).run(&Start::Drawn, &Silent).unwrap();
        let pause = |snapshot: &pullback::mcmc::Snapshot| {
            Ok(if snapshot.step < 5000 {
                std::ops::ControlFlow::Break(())
            } else {
                std::ops::ControlFlow::Continue(())
            })
        };
        let mut paused = sampler(options);
        paused.set_callback(730, &pause).unwrap();
        let calls =
            std::iter::repeat_with(|| paused.stream(&store, &Start::Drawn, &Silent).unwrap());
        assert!(calls.take_while(|run| run.status() == Status::Stopped).count() > 3);
        assert_same(&paused.run_stored(&store, &Start::Drawn, &Silent).unwrap(), &expected);

        let run = StoredRun::load(&store.path).unwrap();
        let verdict = run.verdict(&Silent).unwrap();
        assert_eq!((verdict.converged, verdict.warnings), (true, expected.warnings()));
        assert_eq!(verdict.summary.to_string(), expected.summary().to_string());
        let (draws, len) = (run.draws().unwrap(), expected.draws().chain_len());
        assert_eq!(draws.columns(1..2).unwrap().values(), expected.draws().column(1));
        assert_eq!(draws.rows(7, 5..len).unwrap(), expected.xs()[2 * (7 * len + 5)..]);
        assert!(draws.rows(8, 0..1).is_err() && draws.columns(1..3).is_err());
    }
}

#[test]
fn sample_resumes_by_replay_with_residuals_on_any_threads() {
    let forward = |x: &[f64]| vec![x[0] * x[1], x[0] + x[1]];
    let likelihood =
        || GaussianLikelihood::new(forward, Gaussian::diagonal(&[0.5, 1.5], &[0.2; 2]).unwrap());
    let (directory, model, prior) =
        (tempdir().unwrap(), Rationed::new(likelihood()), Arc::new(prior()));
    let (store, options) = (store_in(&directory), SampleOptions { ess: 400, ..Default::default() });
    let resume = || sample_stored(&store, &model, prior.clone(), &options, &Silent);
    let (found, given) = model.until_done(450, resume);
    let options = SampleOptions { seed: Some(found.seed()), ..options };
    let expected = sample(&likelihood(), prior.clone(), &options, &Silent).unwrap();
    assert_same(&found, &expected);
    assert_eq!(given, expected.evaluations());

    model.limit.store(0, Relaxed);
    let again = resume().unwrap();
    assert_same(&again, &expected);
    assert_eq!(again.map.random(9, 1).unwrap(), expected.map.random(9, 1).unwrap());
}

#[test]
fn rejected_batches_and_values_that_depend_on_their_batch_are_replayed() {
    let model = || {
        Batched(|points: &[f64], values: &mut [f64]| {
            if points.iter().any(|&x| x > 3.0) {
                return Err("diverged".into());
            }
            let drift = 1e-6 * values.len() as f64;
            values.iter_mut().zip(points).for_each(|(value, x)| *value = x * x + drift);
            Ok(())
        })
    };
    let (directory, cut, map) =
        (tempdir().unwrap(), Rationed::new(model()), Gaussian::standard(1).unwrap());
    let options =
        ImportanceOptions { seed: Some(1), on_error: OnError::Reject, ..Default::default() };
    let expected = run_importance_sampling(&model(), &map, 2000, &options, &Silent).unwrap();
    assert!(expected.evaluations() > 2000);
    let store = Store::new(directory.path());
    let resume = || run_importance_sampling_stored(&store, &cut, &map, 2000, &options, &Silent);
    let (found, _) = cut.until_done(600, resume);
    assert_eq!(found.log_weights(), expected.log_weights());
    assert_eq!(found.warnings(), expected.warnings());
}

#[test]
fn threads_that_replay_refuse_a_change_in_the_tail_and_pass_the_same_model() {
    let (directory, map) = (tempdir().unwrap(), Gaussian::standard(1).unwrap());
    let options = ImportanceOptions { seed: Some(1), ..Default::default() };
    let run = |dent: f64, allowance| {
        let model = Rationed::new(move |x: &[f64]| x[0].powi(4) + dent * f64::from(x[0] > 2.5));
        model.limit.store(allowance, Relaxed);
        let store = Store::new(directory.path());
        let run = || run_importance_sampling_stored(&store, &model, &map, 3000, &options, &Silent);
        with_threads(Some(3), run).unwrap().map_err(Error::from)
    };
    run(0.0, 1500).unwrap_err();
    let error = run(0.1, u64::MAX).unwrap_err().to_string();
    assert!(error.contains("another model"), "{error}");
    let potential = |x: &[f64]| x[0].powi(4);
    let expected = run_importance_sampling(&potential, &map, 3000, &options, &Silent).unwrap();
    assert_eq!(run(0.0, u64::MAX).unwrap().log_weights(), expected.log_weights());
}

/// Finishes the points of a batch from the last to the first.
struct Backwards<'a>(&'a dyn Model);

impl Workers for Backwards<'_> {
    fn evaluate_each(
        &self,
        xs: &[f64],
        dim: usize,
        _: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        xs.chunks(dim).enumerate().rev().try_for_each(|(index, point)| {
            let mut value = [0.0];
            self.0.evaluate(point, &mut value)?;
            finished(index, Ok(&value))
        })
    }
}

impl Model for Backwards<'_> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.0.evaluate(points, values)
    }

    fn workers(&self) -> Option<&dyn Workers> {
        Some(self)
    }
}

#[test]
fn points_that_finish_out_of_order_are_kept_with_or_without_the_workers() {
    let (potential, map) = (|x: &[f64]| x[0].powi(4), Gaussian::standard(1).unwrap());
    let (directory, model, calls) =
        (tempdir().unwrap(), Rationed::new(potential), AtomicU64::new(0));
    let (store, options) =
        (store_in(&directory), ImportanceOptions { seed: Some(1), ..Default::default() });
    let (found, given) = model.until_done(100, || {
        let models: [&dyn Model; 2] = [&Backwards(&model), &model];
        let model = models[calls.fetch_add(1, Relaxed) as usize % 2];
        run_importance_sampling_stored(&store, model, &map, 1000, &options, &Silent)
    });
    let expected = run_importance_sampling(&potential, &map, 1000, &options, &Silent).unwrap();
    assert_eq!((found.log_weights(), given), (expected.log_weights(), 1000));
}

#[test]
fn workers_take_over_from_batches_that_failed_as_a_whole() {
    let fragile = Batched(|points: &[f64], values: &mut [f64]| {
        values.fill(1.0);
        if points.len() > 1 { Err("too many".into()) } else { Ok(()) }
    });
    let (directory, model) = (tempdir().unwrap(), Rationed::new(fragile));
    let (store, map) = (store_in(&directory), Gaussian::standard(1).unwrap());
    let options = ImportanceOptions { on_error: OnError::Reject, ..Default::default() };
    let run = |model| run_importance_sampling_stored(&store, model, &map, 900, &options, &Silent);
    let workers = Backwards(&model);
    model.limit.store(1200, Relaxed);
    run(&model).unwrap_err();
    model.limit.store(u64::MAX, Relaxed);
    assert_eq!(run(&workers).unwrap().potentials(), [1.0; 900]);
}

#[test]
fn a_replay_that_strays_is_refused_and_costs_the_store_nothing() {
    let (directory, model) = (tempdir().unwrap(), Rationed::new(|x: &[f64]| x[0].powi(4)));
    let (store, map) = (store_in(&directory), Gaussian::standard(1).unwrap());
    // The seed is a setting that this method hides from its store.
    let run = |seed, allowance| {
        model.limit.store(allowance, Relaxed);
        let session = store.open(Settings::new("careless"), None, &Silent)?;
        let potential = session.model("potential", &model, OnError::Raise)?;
        let options = ImportanceOptions { seed: Some(seed), ..Default::default() };
        Ok::<_, Error>(
            session.run(|| run_importance_sampling(&potential, &map, 2000, &options, &session))?,
        )
    };
    run(1, 1000).unwrap_err();
    let kept = StoredRun::load(&store.path).unwrap().draws().unwrap().read().unwrap();
    let error = run(2, u64::MAX).unwrap_err().to_string();
    assert!(error.contains("evaluations at other points"), "{error}");
    assert_eq!(StoredRun::load(&store.path).unwrap().draws().unwrap().read().unwrap(), kept);
    let before = model.given.load(Relaxed);
    run(1, u64::MAX).unwrap();
    assert_eq!(model.given.load(Relaxed) - before, 1000);
}
