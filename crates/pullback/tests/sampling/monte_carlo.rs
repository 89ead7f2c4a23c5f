use std::collections::HashSet;

use pullback::distribution::{Gaussian, Law, Prior};
use pullback::math::sobol::Sobol;
use pullback::model::Quantity;
use pullback::run::{Purpose, stream};
use pullback::{
    ImportanceOptions, Map, MonteCarloOptions, MonteCarloResult, Points, SampleEstimator, Silent,
    Stopped, run_importance_sampling, run_monte_carlo, with_threads,
};

use crate::{Z_LIMIT, refused};

const SOBOL: Points = Points::Sobol { replicates: None };

fn run(
    qoi: &dyn Quantity,
    n: usize,
    points: Points,
    seed: u64,
) -> Result<MonteCarloResult, Stopped<MonteCarloResult>> {
    let options = MonteCarloOptions { points, seed: Some(seed) };
    run_monte_carlo(qoi, &Gaussian::standard(2).unwrap(), n, &options, &Silent)
}

fn sobol(dim: usize, count: usize, seed: u64) -> Vec<f64> {
    let mut points = vec![0.0; count * dim];
    let mut sobol = Sobol::new(dim, &mut stream(seed, Purpose::Draws, 0)).unwrap();
    points.chunks_mut(7 * dim).for_each(|part| sobol.fill_uniform(part).unwrap());
    points
}

#[test]
fn scrambled_points_put_one_in_every_elementary_box() {
    for (dim, power) in [(2, 13), (1001, 6)] {
        let points = sobol(dim, 1 << power, 1);
        let cell = |u: f64, digits: u32| (u * f64::from(1 << digits)) as u32;
        let boxes = |label: &dyn Fn(&[f64]) -> (u32, u32)| {
            points.chunks(dim).map(label).collect::<HashSet<_>>().len()
        };
        assert!((0..dim).all(|at| boxes(&|u| (cell(u[at], power), 0)) == 1 << power));
        assert!(
            (0..=power).all(|k| boxes(&|u| (cell(u[0], k), cell(u[1], power - k))) == 1 << power)
        );
        assert!(points.iter().all(|&u| 0.0 < u && u < 1.0));
    }
    assert_eq!(refused(Sobol::new(21_202, &mut stream(1, Purpose::Draws, 0))), "dim");
}

#[test]
fn the_variance_over_scramblings_is_that_of_stratified_sampling() {
    // Nested scrambling leaves each of N points uniform in its own stratum, independently.
    let (count, runs) = (256.0f64, 2000);
    let z = |seed| {
        let mean = sobol(1, count as usize, seed).iter().sum::<f64>() / count;
        (mean - 0.5) * (12.0 * count.powi(3)).sqrt()
    };
    let scores: Vec<f64> = (0..runs).map(z).collect();
    // The moments of N(0, 1), and the variances of their estimates.
    for (order, exact, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (4, 3.0, 96.0)] {
        let found = scores.iter().map(|z| z.powi(order)).sum::<f64>() / runs as f64;
        assert!((found - exact).abs() < Z_LIMIT * f64::sqrt(variance / runs as f64), "{found}");
    }
}

#[test]
fn reported_errors_match_the_spread_over_seeds_and_sobol_points_lower_them() {
    let (qoi, runs) = (|x: &[f64]| vec![(x[0] + x[1]).cos()], 300);
    let potential = |x: &[f64]| 0.5 * (x[0] * x[0] + x[1] * x[1]);
    let map = Gaussian::diagonal(&[0.5, 0.0], &[1.5, 1.3]).unwrap();
    let [random, quasi] = [Points::Random, SOBOL].map(|points| {
        let (mut squares, mut variances) = ([0.0; 3], [0.0; 3]);
        for seed in 0..runs {
            let plain = run(&qoi, 4096, points, seed).unwrap();
            let options = ImportanceOptions { points, seed: Some(seed), ..Default::default() };
            let weighted =
                run_importance_sampling(&potential, &map, 4096, &options, &Silent).unwrap();
            let pairs = [
                (plain.mean()[0] - f64::exp(-1.0), plain.standard_error()[0]),
                (weighted.mean()[0], weighted.standard_error()[0]),
                (
                    weighted.log_evidence() - std::f64::consts::TAU.ln(),
                    weighted.log_evidence_error(),
                ),
            ];
            for (at, (actual, reported)) in pairs.into_iter().enumerate() {
                squares[at] += actual * actual;
                variances[at] += reported * reported;
            }
        }
        // The ratio has variance 2 / runs from the errors, and a fifteenth more from 16 replicates.
        let tolerance = Z_LIMIT * (2.0 * 16.0 / 15.0 / runs as f64).sqrt();
        let matches = squares.iter().zip(variances).all(|(a, b)| (a / b - 1.0).abs() < tolerance);
        assert!(matches, "{points:?}: {squares:?} against {variances:?}");
        squares
    });
    assert!(
        random.iter().zip(quasi).all(|(random, quasi)| quasi < random / 10.0),
        "{random:?} {quasi:?}"
    );
}

#[test]
fn values_belong_to_their_points_on_any_threads() {
    let prior = Prior::new([Law::uniform(2.0, 5.0).unwrap()]).unwrap();
    let qoi = |x: &[f64]| vec![x[0], x[0] * x[0]];
    let options = MonteCarloOptions { seed: Some(1), ..Default::default() };
    let go = || run_monte_carlo(&qoi, &prior, 10_001, &options, &Silent).unwrap();
    let [one, many] = [1, 3].map(|threads| with_threads(Some(threads), go).unwrap());
    assert!(one.draws() == many.draws() && one.draws().column(0) == one.xs().values());
    assert!(one.xs().values() == prior.random(10_001, 1).unwrap());
    assert!((one.mean()[1] - 13.0).abs() < Z_LIMIT * one.standard_error()[1]);
    assert_eq!((one.evaluations(), one.warnings()), (10_001, vec![]));
}

#[test]
fn sobol_runs_round_down_to_equal_replicates() {
    let qoi = |x: &[f64]| x.to_vec();
    let fixed = |count| Points::Sobol { replicates: Some(count) };
    for (n, points, shape) in
        [(1, SOBOL, (1, 1)), (1000, SOBOL, (31, 32)), (1000, fixed(3), (3, 333))]
    {
        let result = run(&qoi, n, points, 1).unwrap();
        assert_eq!((result.draws().chains(), result.draws().chain_len()), shape);
        assert_eq!(result.standard_error()[0].is_finite(), n > 1);
    }
    for count in [0, 1, 11] {
        assert_eq!(refused(run(&qoi, 10, fixed(count), 1)), "replicates");
    }
    for (n, points) in [(0, SOBOL), (usize::MAX, SOBOL), (usize::MAX, Points::Random)] {
        assert_eq!(refused(run(&qoi, n, points, 1)), "n");
    }
    assert_eq!(refused(run(&|_: &[f64]| Vec::new(), 10, SOBOL, 1)), "qoi");
    assert_eq!(
        refused(run(&|x: &[f64]| vec![0.0; 1 + usize::from(x[0] > 0.0)], 99, SOBOL, 1)),
        "qoi"
    );
}

#[test]
fn an_error_that_cannot_be_trusted_comes_with_a_warning() {
    let warnings = |qoi: fn(&[f64]) -> f64| {
        run(&|x: &[f64]| vec![qoi(x)], 20_000, Points::Random, 1).unwrap().warnings().concat()
    };
    assert!(warnings(|x| x[0].ln()).contains("NaN or infinite"));
    assert!(warnings(|x| f64::from(x[0] > 6.0)).contains("same value"));
    assert!(warnings(|x| x[0] / x[1]).contains("Pareto k"));
    assert_eq!(warnings(|x| f64::from(x[0] > 3.0)), "");
    assert_eq!(warnings(|x| x[0].exp()), "");
}
