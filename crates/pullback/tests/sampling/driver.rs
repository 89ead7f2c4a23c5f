use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Mutex;

use pullback::distribution::{Gaussian, Law, Prior};
use pullback::mcmc::{
    ChainOptions, CrankNicolsonProposal, MHKernel, MHProposal, MultiChainMCMC, SingleChainMCMC,
    Start,
};
use pullback::model::Problem;
use pullback::{
    Batched, Error, InferenceProblem, MCMCResult, Monitor, OnError, SampleEstimator,
    SamplingProblem, Silent, Stopped, with_threads,
};

use crate::{assert_moments, refused, seeded, walk};

fn standard_normal(x: &[f64]) -> f64 {
    -0.5 * x.iter().map(|x| x * x).sum::<f64>()
}

fn at(point: &[f64]) -> Start {
    Start::At(vec![point.to_vec()])
}

fn run(
    problem: &Problem,
    kernel: &MHKernel,
    chains: usize,
    options: ChainOptions,
    start: Start,
) -> Result<MCMCResult, Stopped> {
    MultiChainMCMC::new(problem, kernel, chains, options)?.run(&start, &Silent)
}

#[test]
fn nan_outside_the_support_is_rejected_and_reported() {
    let log_density = |x: &[f64]| x[0].ln() + (1.0 - x[0]).ln();
    let problem = SamplingProblem::new(&log_density, 1).unwrap();
    let result = run(&problem, &walk(4.0), 1, seeded(50_000), at(&[0.5])).unwrap();
    assert!(result.xs().iter().all(|&x| 0.0 < x && x < 1.0));
    assert_moments(&result, 0, 0.5, 0.05);
    assert!(result.converged() && result.warnings()[0].contains("NaN"));
}

#[test]
fn a_flat_density_is_explored_and_a_default_start_outside_it_is_redrawn() {
    let log_density = |x: &[f64]| if (2.0..5.0).contains(&x[0]) { 0.0 } else { f64::NEG_INFINITY };
    let problem = SamplingProblem::new(&log_density, 1).unwrap();
    for start in [at(&[3.0]), Start::Drawn] {
        assert_moments(&run(&problem, &walk(1.0), 4, seeded(5000), start).unwrap(), 0, 3.5, 0.75);
    }
    assert_eq!(refused(run(&problem, &walk(1.0), 1, seeded(5), at(&[1.0]))), "x0");
}

#[test]
fn chains_begin_at_their_starts_in_the_users_coordinates() {
    let map = Gaussian::diagonal(&[7.0], &[3.0]).unwrap();
    let problem = SamplingProblem::new(&standard_normal, 1).unwrap();
    for problem in [*problem, problem.pullback(&map).unwrap()] {
        let start = Start::At(vec![vec![-50.0], vec![50.0]]);
        let result = run(&problem, &walk(1e-12), 2, seeded(1), start).unwrap();
        assert!((result.xs()[0] + 50.0).abs() < 1e-4 && (result.xs()[1] - 50.0).abs() < 1e-4);
    }
}

#[test]
fn pcn_moves_about_the_prior_and_its_mean() {
    let (prior, constant) = (Gaussian::diagonal(&[5.0], &[1.0]).unwrap(), |_: &[f64]| -3.0);
    let kernel = MHKernel::new(CrankNicolsonProposal::from_beta(0.5).unwrap());
    let problem = InferenceProblem::new(&constant, &prior);
    let result = run(&problem, &kernel, 1, seeded(20_000), at(&[5.0])).unwrap();
    assert_eq!((result.acceptance_rate(), result.log_evidence()), (1.0, None));
    assert_moments(&result, 0, 5.0, 1.0);
    for (x, potential) in result.draws().points().zip(result.potentials()) {
        assert!((potential - 3.0 + prior.log_density(x)).abs() < 1e-12);
    }
    let no_prior = SamplingProblem::new(&constant, 1).unwrap();
    assert_eq!(refused(SingleChainMCMC::new(&no_prior, &kernel, seeded(1))), "problem");
}

#[test]
fn the_problems_own_prior_cancels_exactly() {
    // Near 1e16 draws are rounded to whole numbers, so subtracted densities would not cancel.
    let prior = Prior::new([Law::normal(1e16, 3.0).unwrap()]).unwrap();
    let constant = |_: &[f64]| 0.0;
    let problem = InferenceProblem::new(&constant, &prior).pullback(&prior).unwrap();
    let kernel = MHKernel::new(CrankNicolsonProposal::new(0.0).unwrap());
    let result = run(&problem, &kernel, 1, seeded(1000), Start::Drawn).unwrap();
    assert_eq!((result.acceptance_rate(), result.log_evidence()), (1.0, Some(0.0)));
}

#[test]
fn step_sizes_left_out_are_tuned_at_any_scale() {
    let prior = Gaussian::standard(2).unwrap();
    let walk = MHKernel::new(MHProposal::tuned());
    let pcn = MHKernel::new(CrankNicolsonProposal::tuned());
    for (kernel, sd) in [(&walk, 1e-8), (&walk, 1e8), (&pcn, 1e-4)] {
        let log_density = |x: &[f64]| standard_normal(x) / (sd * sd);
        let problem = match sd {
            1e-4 => *InferenceProblem::new(&log_density, &prior),
            _ => *SamplingProblem::new(&log_density, 2).unwrap(),
        };
        let result = run(&problem, kernel, 4, seeded(5000), Start::Drawn).unwrap();
        assert!((0.25..0.42).contains(&result.acceptance_rate()), "{result:?} at {sd}");
        assert_moments(&result, 1, 0.0, sd * sd);
    }
}

#[test]
fn burn_in_and_thinning_select_from_the_same_chain() {
    let problem = SamplingProblem::new(&standard_normal, 1).unwrap();
    let all = run(&problem, &walk(1.0), 1, seeded(40), at(&[0.0])).unwrap();
    let options = ChainOptions { burn_in: Some(10), thin: 3, ..seeded(10) };
    let some = run(&problem, &walk(1.0), 1, options, at(&[0.0])).unwrap();
    assert!(some.xs().iter().eq(all.xs()[12..].iter().step_by(3)));
    assert_eq!((all.evaluations(), some.evaluations()), (41, 41));
}

#[test]
fn a_seed_fixes_the_bits_whatever_the_threads_and_chains_and_no_two_chains_match() {
    let map = Gaussian::diagonal(&[0.1; 20], &[1.1; 20]).unwrap();
    let problem = SamplingProblem::new(&standard_normal, 20).unwrap().pullback(&map).unwrap();
    let independent = MHKernel::new(CrankNicolsonProposal::new(0.0).unwrap());
    for kernel in [MHKernel::new(MHProposal::tuned()), independent] {
        let go = |threads, chains, seed| {
            let options = ChainOptions { seed, ..seeded(1000) };
            let work = || run(&problem, &kernel, chains, options, Start::Drawn).unwrap();
            with_threads(Some(threads), work).unwrap()
        };
        let (first, fresh) = (go(1, 3, Some(1)), go(1, 3, None));
        for again in [go(2, 3, Some(1)), go(8, 3, Some(1))] {
            assert!(again.xs() == first.xs() && again.log_evidence() == first.log_evidence());
        }
        assert!(first.xs().starts_with(go(1, 1, Some(1)).xs()));
        assert!(go(1, 3, Some(fresh.seed())).xs() == fresh.xs());
        let all = [first.xs(), go(1, 3, Some(2)).xs(), fresh.xs()].concat();
        assert_eq!(
            all.chunks(20_000).map(|chain| chain[0].to_bits()).collect::<HashSet<_>>().len(),
            9
        );
    }
}

#[test]
fn chains_share_one_call_a_step_and_each_draw_was_given_to_the_model() {
    let batches = Mutex::new(Vec::new());
    let model = Batched(|points: &[f64], values: &mut [f64]| {
        batches.lock().unwrap().push(points.to_vec());
        values.iter_mut().zip(points).for_each(|(value, x)| *value = -x);
        Ok(())
    });
    let map = Prior::new([Law::log_normal(0.0, 1.3).unwrap()]).unwrap();
    let problem = SamplingProblem::new(&model, 1).unwrap().pullback(&map).unwrap();
    let result = run(&problem, &walk(9.0), 64, seeded(50), at(&[0.3])).unwrap();
    let batches = batches.lock().unwrap();
    assert!(batches.len() == 51 && batches.iter().all(|batch| batch.len() == 64));
    assert_eq!(batches[0], [0.3; 64]);
    let given: HashSet<u64> = batches.concat().into_iter().map(f64::to_bits).collect();
    assert!(result.xs().iter().all(|x| given.contains(&x.to_bits())));
    assert_eq!(result.potentials(), result.xs());
}

#[test]
fn a_failed_run_hands_back_the_beginning_of_each_chain() {
    let model = Batched(|points: &[f64], values: &mut [f64]| {
        values.iter_mut().zip(points).for_each(|(value, x)| *value = -0.5 * x * x);
        if points.iter().any(|&x| x > 4.0) { Err("diverged".into()) } else { Ok(()) }
    });
    let problem = SamplingProblem::new(&model, 1).unwrap();
    let stopped = run(&problem, &walk(1.0), 2, seeded(5000), at(&[0.0])).unwrap_err();
    assert!(matches!(stopped.error, Error::Model { .. }));
    let options = ChainOptions { on_error: OnError::Reject, ..seeded(5000) };
    let whole = run(&problem, &walk(1.0), 2, options, at(&[0.0])).unwrap();
    let partial = stopped.partial.unwrap();
    let len = partial.draws().chain_len();
    assert!(len > 0 && partial.xs() == [&whole.xs()[..len], &whole.xs()[5000..][..len]].concat());
    assert_eq!(partial.potentials()[len], whole.potentials()[5000]);
}

struct StopAfter(Cell<u32>);

impl Monitor for StopAfter {
    fn check(&self) -> pullback::Result<()> {
        let left = self.0.get().checked_sub(1).ok_or(Error::Interrupted("stop".into()))?;
        self.0.set(left);
        Ok(())
    }
}

#[test]
fn a_run_interrupted_in_burn_in_has_an_empty_result_that_can_be_read() {
    let (problem, kernel) = (SamplingProblem::new(&standard_normal, 2).unwrap(), walk(1.0));
    let sampler = SingleChainMCMC::new(&problem, &kernel, seeded(100)).unwrap();
    let stopped = sampler.run(&Start::Drawn, &StopAfter(Cell::new(3))).unwrap_err();
    assert!(matches!(stopped.error, Error::Interrupted(_)));
    let partial = stopped.partial.unwrap();
    assert!(partial.xs().is_empty() && !partial.converged() && partial.mean()[0].is_nan());
    assert!(partial.covariance().unwrap()[0].is_nan());
    assert!(partial.summary().to_string().contains("too short"));
}

#[test]
fn a_chain_that_never_moves_is_reported() {
    let problem = SamplingProblem::new(&standard_normal, 2).unwrap();
    let result = run(&problem, &walk(1e12), 1, seeded(1000), at(&[0.0, 0.0])).unwrap();
    assert!(!result.converged() && result.run_warnings()[0].contains("never moved"));
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let (problem, kernel) = (SamplingProblem::new(&standard_normal, 2).unwrap(), walk(1.0));
    let blamed = |chains, options, start| refused(run(&problem, &kernel, chains, options, start));
    for count in [0, usize::MAX] {
        assert_eq!(blamed(1, seeded(count), Start::Drawn), "num_samples");
        assert_eq!(blamed(count, seeded(5), Start::Drawn), "chains");
        assert_eq!(blamed(1, ChainOptions { thin: count, ..seeded(5) }, Start::Drawn), "thin");
    }
    let endless = ChainOptions { burn_in: Some(usize::MAX), ..seeded(5) };
    assert_eq!(blamed(1, endless, Start::Drawn), "burn_in");
    for start in [at(&[0.0]), at(&[0.0, f64::NAN]), Start::At(vec![vec![0.0; 2]; 2])] {
        assert_eq!(blamed(3, seeded(5), start), "x0");
    }
    assert_eq!(refused(SamplingProblem::new(&standard_normal, 0)), "dim");
    assert_eq!(refused(problem.pullback(&Gaussian::standard(3).unwrap())), "map");
    for bad in [-1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(refused(MHProposal::new(bad)), "variance");
        assert_eq!(refused(CrankNicolsonProposal::from_beta(bad)), "beta");
        assert_eq!(refused(CrankNicolsonProposal::new(bad)), "correlation");
    }
}
