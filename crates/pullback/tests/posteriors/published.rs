//! The benchmark posteriors.

use pullback_problems::Problem;

use super::*;

fn answer(problem: &Problem) -> Answer<'static> {
    Answer { mean: problem.mean, sd: problem.sd, log_evidence: problem.log_evidence, error: 0.01 }
}

/// `acceptance` is that of deep-tensor-py 1.2.0 when tuned by hand.
#[track_caller]
fn check(problem: Problem, acceptance: f64) {
    answer(&problem).check(&sampled(problem.log_likelihood, &problem.prior, 4000));
    let (_, chain) = transported(problem.log_likelihood, &problem.prior, DirtOptions::default());
    answer(&problem).check(&chain);
    assert!(chain.acceptance_rate() >= acceptance, "{}", chain.acceptance_rate());
}

#[test]
fn banana() {
    check(pullback_problems::banana(), 0.88);
}

#[test]
fn sir() {
    check(pullback_problems::sir(), 0.95);
}

#[test]
fn mixture() {
    check(pullback_problems::mixture(), 0.71);
}

#[test]
fn predator_prey() {
    let problem = pullback_problems::predator_prey();
    answer(&problem).check(&sampled(problem.log_likelihood, &problem.prior, 4000));
    let (_, chain) = transported(problem.log_likelihood, &problem.prior, DirtOptions::default());
    // This DIRT's Pareto k lies on either side of the limit, by seed and by rounding.
    assert!(chain.warnings().iter().all(|warning| warning.contains("heavy tail")));
    answer(&problem).check_estimates(&chain);
    assert!(chain.acceptance_rate() >= 0.59, "{}", chain.acceptance_rate());
}

#[test]
fn lorenz96() {
    // Its DIRT takes too long for a test; the benchmark of evaluations covers it.
    let problem = pullback_problems::lorenz96();
    answer(&problem).check(&sampled(problem.log_likelihood, &problem.prior, 2000));
}

#[test]
fn lynx_hare_and_its_map_as_one_dirt() {
    let problem = pullback_problems::lynx_hare();
    let result = sampled(problem.log_likelihood, &problem.prior, 4000);
    answer(&problem).check(&result);
    let dirt = result.map.to_dirt(&DirtOptions { seed: Some(1), ..Default::default() }, &Silent);
    let (dirt, options) = (dirt.unwrap(), PcnOptions { seed: Some(1), ..Default::default() });
    assert_eq!(dirt.report().evaluations, 0);
    let potential = |x: &[f64]| problem.potential(x);
    for map in [&dirt as &dyn pullback::Map, &result.map] {
        answer(&problem).check(&run_irt_pcn(&potential, map, 10_000, &options, &Silent).unwrap());
    }
}
