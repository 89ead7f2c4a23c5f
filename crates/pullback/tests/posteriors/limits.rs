//! Caps, counts, seeds and failures.

use std::sync::Mutex;
use std::time::Duration;

use pullback::mcmc::StoppedBy;
use pullback::{Batched, Error, Map, with_threads};

use super::*;

fn banana(x: &[f64]) -> f64 {
    -8.0 * (x[1] - 0.5 * x[0] * x[0]).powi(2)
}

fn seeded() -> SampleOptions {
    SampleOptions { seed: Some(1), ..Default::default() }
}

#[test]
fn every_draw_was_evaluated_and_every_evaluation_is_counted() {
    let seen = Mutex::new(Vec::new());
    let model = |x: &[f64]| {
        seen.lock().unwrap().push([x[0].to_bits(), x[1].to_bits()]);
        banana(x)
    };
    let (prior, result) = (standard(2), sampled(model, &standard(2), 1000));
    let mut seen = seen.into_inner().unwrap();
    assert_eq!(seen.len() as u64, result.evaluations());
    seen.sort_unstable();
    for (x, potential) in result.draws().points().zip(result.potentials()) {
        assert!(seen.binary_search(&[x[0].to_bits(), x[1].to_bits()]).is_ok());
        assert!((potential + prior.log_density(x) + banana(x)).abs() < 1e-9);
    }
    assert!(result.ess().iter().all(|&ess| ess >= 1000.0));
    assert_eq!(result.stopped_by(), StoppedBy::Ess);
}

#[test]
fn a_seed_gives_the_same_bits_on_any_number_of_threads() {
    let run =
        |threads| with_threads(Some(threads), || sampled(banana, &standard(2), 1000)).unwrap();
    assert_eq!(run(1).xs(), run(3).xs());
}

#[test]
fn fewer_draws_cost_far_less() {
    let cost = |ess| sampled(banana, &standard(2), ess).evaluations();
    assert!(3 * cost(400) < cost(10_000));
}

#[test]
fn no_budget_is_overrun_and_the_result_says_so() {
    for budget in [64, 65, 200, 777, 2000, 3001, 6000] {
        let options = SampleOptions { ess: 10_000, max_evaluations: Some(budget), ..seeded() };
        let result = sample(&banana, standard(2), &options, &Silent).unwrap();
        assert_eq!(
            (result.evaluations(), result.stopped_by()),
            (budget, StoppedBy::MaxEvaluations)
        );
        assert!(!result.converged() && result.warnings()[0].contains("max_evaluations"));

        let options =
            DirtOptions { max_evaluations: Some(budget), seed: Some(1), ..Default::default() };
        let potential = |x: &[f64]| 0.5 * (x[0] * x[0] + x[1] * x[1]) - 100.0 * banana(x);
        match Dirt::build(&potential, standard(2), &options, &Silent) {
            Ok(dirt) => assert!(dirt.report().evaluations <= budget),
            Err(error) => assert!(budget < 500 && error.to_string().contains("max_evaluations")),
        }
    }
}

#[test]
fn time_that_has_run_out_leaves_one_batch_of_draws() {
    let options = SampleOptions { max_time: Some(Duration::ZERO), ..seeded() };
    let result = sample(&banana, standard(2), &options, &Silent).unwrap();
    assert_eq!(result.stopped_by(), StoppedBy::MaxTime);
    assert!(result.evaluations() < 400 && !result.xs().is_empty());
    assert!(!result.converged() && result.warnings()[0].contains("max_seconds"));
}

#[test]
fn the_longest_time_is_no_limit() {
    let options = SampleOptions { max_time: Some(Duration::MAX), ..seeded() };
    assert!(sample(&banana, standard(2), &options, &Silent).unwrap().converged());
}

#[test]
fn a_failure_late_in_the_run_keeps_the_draws() {
    let limit = sampled(banana, &standard(2), 10_000).evaluations() - 2000;
    let calls = Mutex::new(0);
    let model = Batched(|xs: &[f64], values: &mut [f64]| {
        *calls.lock().unwrap() += values.len() as u64;
        xs.chunks(2).zip(values).for_each(|(x, value)| *value = banana(x));
        if *calls.lock().unwrap() > limit { Err("the solver crashed".into()) } else { Ok(()) }
    });
    let options = SampleOptions { ess: 10_000, ..seeded() };
    let stopped = sample(&model, standard(2), &options, &Silent).unwrap_err();
    assert!(matches!(stopped.error, Error::Model { .. }));
    assert!(stopped.partial.unwrap().ess()[0] > 1000.0);
}

#[test]
fn a_likelihood_that_is_zero_everywhere_is_an_error() {
    let error = sample(&|_: &[f64]| f64::NAN, standard(2), &seeded(), &Silent).unwrap_err();
    assert!(error.to_string().contains("the density is zero at all"), "{error}");
}

#[test]
fn the_map_draws_from_the_density_that_it_reports() {
    let problem = pullback_problems::banana();
    let map = sampled(problem.log_likelihood, &problem.prior, 1000).map;
    assert!(map.components() > 1);
    // Its density must integrate to 1, and give any region the share of draws that fall in it.
    let (count, step) = (400_000, 0.01);
    let axis = || (-500..500).map(|i| (f64::from(i) + 0.5) * step);
    let grid: Vec<f64> = axis().flat_map(|a| axis().flat_map(move |b| [a, b])).collect();
    let (densities, draws) = (map.eval_pdf(&grid).unwrap(), map.random(count, 1).unwrap());
    for corner in [[5.0, 5.0], [0.0, 5.0], [0.5, 0.0], [-1.5, 2.0], [1.0, -1.5]] {
        let inside = |x: &[f64]| f64::from(x[0] < corner[0] && x[1] < corner[1]);
        let mass: f64 =
            grid.chunks(2).zip(&densities).map(|(x, p)| inside(x) * p * step * step).sum();
        let share = draws.chunks(2).map(inside).sum::<f64>() / count as f64;
        let error = (share * (1.0 - share) / count as f64).sqrt();
        assert!((mass - share).abs() < Z_LIMIT * error + 2e-4, "{mass} against {share}");
    }
}

#[test]
fn batches_that_are_tried_again_stay_within_the_budget() {
    let model = Batched(|xs: &[f64], values: &mut [f64]| {
        xs.chunks(2).zip(values).for_each(|(x, value)| *value = banana(x));
        if xs.chunks(2).any(|x| x[0] > 2.0) { Err("the solver crashed".into()) } else { Ok(()) }
    });
    for budget in [64, 3000, 10_000] {
        let (max_evaluations, on_error) = (Some(budget), pullback::OnError::Reject);
        let options = SampleOptions { ess: 10_000, max_evaluations, on_error, ..seeded() };
        let spent = sample(&model, standard(2), &options, &Silent).unwrap().evaluations();
        assert!((budget - 2..=budget).contains(&spent), "{spent} of {budget}");
    }
}

#[test]
fn a_budget_too_small_to_find_the_support_is_named() {
    let speck = |x: &[f64]| if x.iter().all(|x| x.abs() < 0.04) { 0.0 } else { f64::NEG_INFINITY };
    for seed in 0..12 {
        let options = SampleOptions { max_evaluations: Some(2000), seed: Some(seed), ..seeded() };
        match sample(&speck, standard(2), &options, &Silent) {
            Ok(result) => assert!(!result.converged()),
            Err(error) => {
                let text = error.to_string();
                assert!(
                    text.contains("max_evaluations") || text.contains("density is zero"),
                    "{text}"
                );
            }
        }
    }
}
