use std::sync::Mutex;

use pullback::distribution::Gaussian;
use pullback::{
    Batched, Error, ImportanceOptions, MCMCResult, Map, Model, PcnOptions, Progress,
    SampleEstimator, Silent, Stopped, Subset, run_importance_sampling, run_irt_pcn,
};

use crate::{Z_LIMIT, assert_moments, refused};

const IMPORTANCE: ImportanceOptions = ImportanceOptions {
    points: pullback::Points::Random,
    seed: Some(1),
    on_error: pullback::OnError::Raise,
};

fn options() -> PcnOptions {
    PcnOptions { seed: Some(1), ..Default::default() }
}

fn pcn(
    potential: &dyn Model,
    map: &dyn Map,
    n: usize,
    options: PcnOptions,
) -> Result<MCMCResult, Stopped> {
    run_irt_pcn(potential, map, n, &options, &Silent)
}

fn standard_normal(x: &[f64]) -> f64 {
    0.5 * x.iter().map(|x| x * x).sum::<f64>()
}

fn correlated() -> Gaussian {
    Gaussian::from_covariance(&[1.0, -2.0], &[1.0, 0.9, 0.9, 4.0]).unwrap()
}

#[test]
fn an_exact_map_accepts_everything_and_has_the_proposals_autocorrelation() {
    let (map, n) = (correlated(), 100_000);
    let potential = |x: &[f64]| -map.log_density(x);
    for dt in [0.5, 2.0, 10.0] {
        let result = pcn(&potential, &map, n, PcnOptions { dt, ..options() }).unwrap();
        assert_eq!((result.acceptance_rate(), result.evaluations()), (1.0, n as u64 + 1 + 4096));
        assert_eq!((result.converged(), result.warnings()), (true, vec![]));
        assert_eq!(result.log_evidence().is_some(), dt == 2.0);
        let (xs, exact) = (result.draws().column(1), (2.0 - dt) / (2.0 + dt));
        let lag_one: f64 = xs.windows(2).map(|pair| (pair[0] + 2.0) * (pair[1] + 2.0)).sum();
        let lag_zero: f64 = xs.iter().map(|x| (x + 2.0).powi(2)).sum();
        let error = ((1.0 - exact * exact) / n as f64).sqrt();
        assert!((lag_one / lag_zero - exact).abs() < Z_LIMIT * error, "dt = {dt}");
    }
}

#[test]
fn a_rough_map_gives_exact_answers_and_a_shift_changes_only_the_evidence() {
    let (exact, map) = (correlated(), Gaussian::diagonal(&[0.5, -1.0], &[1.5, 3.0]).unwrap());
    let [base, up, down] = [0.0, 1e6, -1e6].map(|shift| {
        let potential = |x: &[f64]| shift - exact.log_density(x);
        let chains = pcn(&potential, &map, 10_000, PcnOptions { chains: 4, ..options() }).unwrap();
        let error = chains.log_evidence_error().unwrap();
        assert!(error < 0.01 && (chains.log_evidence().unwrap() + shift).abs() < Z_LIMIT * error);
        assert!(chains.converged());
        assert_moments(&chains, 1, -2.0, 4.0);

        let weighted =
            run_importance_sampling(&potential, &map, 40_000, &IMPORTANCE, &Silent).unwrap();
        assert!((weighted.log_evidence() + shift).abs() < Z_LIMIT * weighted.log_evidence_error());
        assert!((weighted.mean()[1] + 2.0).abs() < Z_LIMIT * weighted.standard_error()[1]);
        assert!(weighted.converged() && weighted.xs() == map.random(40_000, 1).unwrap());
        chains
    });
    assert!(base.xs() == up.xs() && base.xs() == down.xs());
}

#[test]
fn reported_errors_match_the_spread_over_seeds() {
    let (map, runs) = (Gaussian::diagonal(&[0.5], &[1.5]).unwrap(), 400);
    let log_evidence = std::f64::consts::TAU.sqrt().ln();
    let mut squares = [0.0; 3];
    for seed in (0..runs).map(Some) {
        let settings = ImportanceOptions { seed, ..IMPORTANCE };
        let weighted =
            run_importance_sampling(&standard_normal, &map, 2000, &settings, &Silent).unwrap();
        let chain = pcn(&standard_normal, &map, 2000, PcnOptions { seed, ..options() }).unwrap();
        squares[0] +=
            ((weighted.log_evidence() - log_evidence) / weighted.log_evidence_error()).powi(2);
        squares[1] += (weighted.mean()[0] / weighted.standard_error()[0]).powi(2);
        squares[2] += (chain.mean()[0] / chain.standard_error()[0]).powi(2);
    }
    let runs = runs as f64;
    assert!(
        squares.iter().all(|sum| (sum - runs).abs() < Z_LIMIT * (2.0 * runs).sqrt()),
        "{squares:?}"
    );
}

#[test]
fn independent_proposals_go_in_large_batches_and_none_is_wasted() {
    let sizes = Mutex::new(Vec::new());
    let potential = Batched(|points: &[f64], values: &mut [f64]| {
        sizes.lock().unwrap().push(values.len());
        values.iter_mut().zip(points).for_each(|(value, x)| *value = 0.5 * x * x);
        Ok(())
    });
    let reports = Mutex::new(Vec::new());
    let monitor = |progress: &Progress| reports.lock().unwrap().push(progress.to_string());
    let map = Gaussian::standard(1).unwrap();
    run_irt_pcn(&potential, &map, 20_001, &options(), &monitor).unwrap();
    // The last batch is the check of the tails.
    assert_eq!(*sizes.lock().unwrap(), [1, 256, 512, 1024, 2048, 4096, 4096, 4096, 3873, 1000]);
    let reports = reports.lock().unwrap();
    assert_eq!((reports.len(), &*reports[9]), (10, "sampling: 20001 of 20001, acceptance 1.000"));
}

#[test]
fn the_default_start_is_the_reference_mean_unless_that_would_trap_the_chain() {
    let map = Gaussian::diagonal(&[0.0], &[1.2]).unwrap();
    let from_mean = PcnOptions { r0: Some(vec![vec![0.0]]), ..options() };
    let by_default = pcn(&standard_normal, &map, 100, options()).unwrap();
    assert_eq!(by_default.xs(), pcn(&standard_normal, &map, 100, from_mean.clone()).unwrap().xs());

    // A spike that is e³⁰ times as high as its surroundings, but holds no mass to speak of.
    let spiked = |x: &[f64]| if x[0].abs() < 1e-30 { -30.0 } else { standard_normal(x) };
    assert!(!pcn(&spiked, &map, 5000, from_mean).unwrap().converged());
    for dt in [1.0, 2.0] {
        let result = pcn(&spiked, &map, 5000, PcnOptions { dt, ..options() }).unwrap();
        assert_eq!((result.xs().len(), result.evaluations()), (5000, 5022 + 250));
        assert_moments(&result, 0, 0.0, 1.0);
    }
}

#[test]
fn zero_density_at_the_reference_mean_is_an_error_only_if_r0_asks_for_it() {
    let map = Gaussian::standard(1).unwrap();
    let half_normal = |x: &[f64]| if x[0] > 0.0 { standard_normal(x) } else { f64::INFINITY };
    let result = pcn(&half_normal, &map, 20_000, options()).unwrap();
    let mean = std::f64::consts::FRAC_2_PI.sqrt();
    assert_moments(&result, 0, mean, 1.0 - mean * mean);
    let from_mean = PcnOptions { r0: Some(vec![vec![0.0]]), ..options() };
    assert_eq!(refused(pcn(&half_normal, &map, 10, from_mean)), "r0");

    let nowhere = |_: &[f64]| f64::NAN;
    assert!(matches!(pcn(&nowhere, &map, 10, options()).unwrap_err().error, Error::Failed(_)));
    assert!(run_importance_sampling(&nowhere, &map, 10, &IMPORTANCE, &Silent).is_err());
}

#[test]
fn fewer_columns_in_r0_sample_a_marginal() {
    let map = Gaussian::diagonal(&[1.0, -20.0], &[1.5, 3.0]).unwrap();
    for (subset, mean) in [(Subset::First, 1.5), (Subset::Last, -21.0)] {
        let potential = |x: &[f64]| standard_normal(&[x[0] - mean]);
        let settings = PcnOptions { r0: Some(vec![vec![0.0]]), subset, ..options() };
        let result = pcn(&potential, &map, 10_000, settings).unwrap();
        assert_eq!(result.draws().dim(), 1);
        assert_moments(&result, 0, mean, 1.0);
    }
}

#[test]
fn a_map_with_too_light_tails_is_reported() {
    let map = Gaussian::diagonal(&[0.0; 3], &[0.3; 3]).unwrap();
    let chain = pcn(&standard_normal, &map, 20_000, options()).unwrap();
    let weighted =
        run_importance_sampling(&standard_normal, &map, 20_000, &IMPORTANCE, &Silent).unwrap();
    assert!(!chain.converged() && !weighted.converged());
    for summary in [chain.summary(), weighted.summary()] {
        assert!(summary.to_string().contains("heavy tail"), "{summary}");
    }
}

/// N(0, I) in two variables, with a warning and no marginals.
#[derive(Debug)]
struct Unfinished(Vec<String>);

impl Map for Unfinished {
    fn dim(&self) -> usize {
        2
    }

    fn forward(&self, points: &mut [f64], logs: Option<&mut [f64]>) -> pullback::Result<()> {
        Gaussian::standard(2)?.forward(points, logs)
    }

    fn warnings(&self) -> &[String] {
        &self.0
    }
}

#[test]
fn a_maps_warning_makes_the_result_unconverged() {
    let map = Unfinished(vec!["the bridge was not finished".into()]);
    let chain = pcn(&standard_normal, &map, 5000, options()).unwrap();
    assert_eq!((chain.converged(), chain.warnings()), (false, map.0.clone()));
    let weighted =
        run_importance_sampling(&standard_normal, &map, 5000, &IMPORTANCE, &Silent).unwrap();
    assert_eq!((weighted.converged(), weighted.warnings()), (false, map.0));
}

#[test]
fn failed_importance_sampling_hands_back_its_finished_batches() {
    let potential = Batched(|_: &[f64], values: &mut [f64]| {
        values.fill(1.0);
        if values.len() > 1000 { Err("out of memory".into()) } else { Ok(()) }
    });
    let stopped =
        run_importance_sampling(&potential, &correlated(), 5000, &IMPORTANCE, &Silent).unwrap_err();
    let partial = stopped.partial.unwrap();
    assert_eq!((partial.draws().len(), partial.log_weights().len()), (768, 768));
    assert!((partial.weights().unwrap().iter().sum::<f64>() - 1.0).abs() < 1e-12);
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let map = Unfinished(Vec::new());
    let blamed = |n, options| refused(pcn(&standard_normal, &map, n, options));
    for dt in [0.0, -1.0, f64::INFINITY, f64::NAN] {
        assert_eq!(blamed(10, PcnOptions { dt, ..options() }), "dt");
    }
    for n in [0, usize::MAX, 1 << 55] {
        assert_eq!(blamed(n, options()), "n");
        let weighted = run_importance_sampling(&standard_normal, &map, n, &IMPORTANCE, &Silent);
        assert_eq!(refused(weighted), "n");
    }
    let (wide, tall) = (vec![vec![0.0; 3]], vec![vec![0.0; 2]; 2]);
    for r0 in [vec![], vec![vec![]], wide, tall, vec![vec![0.0, f64::NAN]]] {
        assert_eq!(blamed(10, PcnOptions { r0: Some(r0), ..options() }), "r0");
    }
    let last = PcnOptions { r0: Some(vec![vec![0.0]]), subset: Subset::Last, ..options() };
    assert_eq!(blamed(10, last), "map");
}
