//! Targets on which a sampler can be wrong without a sign of it.

use std::f64::consts::{PI, TAU};

use pullback::dirt::{LayerKind, Stop};

use super::*;

/// Checks `sample`, a default DIRT, and a DIRT of tempered trains alone.
#[track_caller]
fn check(log_likelihood: impl Likelihood + Copy, prior: &Arc<Prior>, answer: Answer) {
    answer.check(&sampled(log_likelihood, prior, 4000));
    for regression in [true, false] {
        let options = DirtOptions { regression, ..Default::default() };
        answer.check(&transported(log_likelihood, prior, options).1);
    }
}

fn log_normal(x: &[f64], mean: &[f64], sd: f64) -> f64 {
    x.iter().zip(mean).map(|(x, m)| -0.5 * ((x - m) / sd).powi(2) - (sd * TAU.sqrt()).ln()).sum()
}

/// The likelihood that turns the standard normal prior into N(mean, sd²).
fn towards(mean: [f64; 2], sd: f64) -> impl Likelihood + Copy {
    move |x: &[f64]| log_normal(x, &mean, sd) - log_normal(x, &[0.0; 2], 1.0)
}

#[test]
fn six_prior_deviations_away() {
    check(towards([6.0, 0.0], 0.3), &standard(2), Answer::exact(&[6.0, 0.0], &[0.3; 2], 0.0));
}

#[test]
fn far_away_with_heavier_tails_than_its_laplace_fit() {
    let likelihood = |x: &[f64]| {
        x.iter()
            .map(|x| -(x - 5.0).abs() / 0.05 - 0.1_f64.ln() - log_normal(&[*x], &[0.0], 1.0))
            .sum()
    };
    check(likelihood, &standard(2), Answer::exact(&[5.0; 2], &[0.05 * 2_f64.sqrt(); 2], 0.0));
}

#[test]
fn a_hundred_thousand_times_narrower_than_the_prior() {
    check(towards([0.5; 2], 1e-5), &standard(2), Answer::exact(&[0.5; 2], &[1e-5; 2], 0.0));
}

#[test]
fn a_constant_changes_only_the_evidence() {
    for shift in [1e6, -1e6] {
        let likelihood = |x: &[f64]| towards([1.0, -1.0], 0.1)(x) + shift;
        check(likelihood, &standard(2), Answer::exact(&[1.0, -1.0], &[0.1; 2], shift));
    }
}

#[test]
fn zero_density_or_nan_on_half_of_the_prior() {
    let (mean, sd) = ([(2.0 / PI).sqrt(), 0.0], [(1.0 - 2.0 / PI).sqrt(), 1.0]);
    for outside in [f64::NEG_INFINITY, f64::NAN] {
        let likelihood = |x: &[f64]| if x[0] > 0.0 { 0.0 } else { outside };
        let answer = Answer::exact(&mean, &sd, 0.5_f64.ln());
        answer.check(&sampled(likelihood, &standard(2), 4000));
        answer.check(&transported(likelihood, &standard(2), DirtOptions::default()).1);
        let warnings = sampled(likelihood, &standard(2), 400).warnings();
        assert_eq!(warnings.iter().any(|warning| warning.contains("NaN")), outside.is_nan());
    }
}

#[test]
fn separated_modes_of_unequal_weight_and_width() {
    let likelihood = |x: &[f64]| {
        let (narrow, wide) = (towards([2.0; 2], 0.02)(x), towards([-2.0; 2], 0.5)(x));
        let top = narrow.max(wide);
        top + (0.7 * (narrow - top).exp() + 0.3 * (wide - top).exp()).ln()
    };
    let sd = (4.0 + 0.7 * 0.02_f64.powi(2) + 0.3 * 0.25 - 0.64).sqrt();
    check(likelihood, &standard(2), Answer::exact(&[0.8; 2], &[sd; 2], 0.0));
}

#[test]
fn one_variable() {
    // Nine successes in thirty trials.
    let prior = Arc::new(Prior::new(vec![Law::uniform(0.0, 1.0).unwrap()]).unwrap());
    let likelihood = |x: &[f64]| 9.0 * x[0].ln() + 21.0 * (-x[0]).ln_1p();
    let log_beta = xsf::betaln(10.0, 22.0);
    let sd = (10.0_f64 * 22.0 / (32.0 * 32.0 * 33.0)).sqrt();
    check(likelihood, &prior, Answer::exact(&[10.0 / 32.0], &[sd], log_beta));
}

#[test]
fn the_prior_itself_needs_no_layer() {
    let prior = Arc::new(Prior::new(vec![Law::uniform(0.0, 1.0).unwrap(); 3]).unwrap());
    check(|_: &[f64]| 0.0, &prior, Answer::exact(&[0.5; 3], &[12_f64.sqrt().recip(); 3], 0.0));
    let (dirt, chain) = transported(|_: &[f64]| 0.0, &prior, DirtOptions::default());
    assert!(dirt.report().layers.is_empty() && chain.acceptance_rate() == 1.0);
}

#[test]
fn a_gaussian_needs_little_beyond_an_affine_layer() {
    let (dirt, chain) = transported(towards([0.5; 2], 0.01), &standard(2), DirtOptions::default());
    assert_eq!(dirt.report().layers[0].kind, LayerKind::Affine);
    assert!(dirt.report().layers.len() <= 2 && chain.acceptance_rate() > 0.95);
}

#[test]
fn a_cap_on_layers_is_named_and_taints_the_chain() {
    let options = DirtOptions { max_layers: 3, regression: false, ..Default::default() };
    let (dirt, chain) = transported(towards([0.5; 2], 0.001), &standard(2), options);
    let report = dirt.report();
    assert_eq!((report.stop, report.finished, report.layers.len()), (Stop::MaxLayers, false, 3));
    assert!(!chain.converged() && chain.warnings()[0].contains("max_layers"));
}

/// A narrow mode at each corner of a cube.
fn corners(x: &[f64]) -> f64 {
    x.iter()
        .map(|x| log_normal(&[x.abs()], &[1.0], 0.02) - 2_f64.ln() - log_normal(&[*x], &[0.0], 1.0))
        .sum()
}

#[test]
fn many_modes_are_all_found_or_else_doubted() {
    let sd = [1.0004_f64.sqrt(); 5];
    Answer::exact(&[0.0; 5], &sd, 0.0).check(&sampled(corners, &standard(5), 1000));
    let options = SampleOptions {
        ess: 400,
        seed: Some(1),
        max_evaluations: Some(30_000),
        ..Default::default()
    };
    let result = sample(&corners, standard(9), &options, &Silent).unwrap();
    assert!(
        !result.converged() && result.warnings().iter().any(|warning| warning.contains("modes"))
    );
}

#[test]
fn a_plateau_beside_a_smooth_mode_keeps_its_half() {
    let (half_width, slope) = (0.06, 1000.0);
    for plateau_share in [0.5_f64, 0.9] {
        let likelihood = |x: &[f64]| {
            let skirt = |x: &f64| {
                -slope * ((x + 1.0).abs() - half_width).max(0.0)
                    - (2.0 * (half_width + 1.0 / slope)).ln()
            };
            let flat = plateau_share.ln() + x.iter().map(skirt).sum::<f64>();
            let smooth = (1.0 - plateau_share).ln() + log_normal(x, &[1.0; 5], 0.05);
            flat.max(smooth) - log_normal(x, &[0.0; 5], 1.0)
        };
        let mean = 1.0 - 2.0 * plateau_share;
        let spread = plateau_share * 0.061_f64.powi(2) / 3.0 + (1.0 - plateau_share) * 0.0025;
        let sd = [(1.0 - mean * mean + spread).sqrt(); 5];
        Answer::exact(&[mean; 5], &sd, 0.0).check(&sampled(likelihood, &standard(5), 1000));
    }
}

#[test]
fn aliases_among_many_poor_modes_are_all_found() {
    // A frequency in (0, 8) has an alias in each unit, between eleven side lobes.
    let comb = |f: f64| (1..=12).map(|k| 8.0 * (TAU * (f - 0.3) * f64::from(k)).cos()).sum::<f64>();
    let likelihood = |x: &[f64]| comb(x[0]) + log_normal(&x[1..], &[0.5; 2], 0.1);
    let laws = [Law::uniform(0.0, 8.0), Law::uniform(-5.0, 5.0), Law::uniform(-5.0, 5.0)];
    let prior = Arc::new(Prior::new(laws.map(Result::unwrap).to_vec()).unwrap());
    let period = (0..10_000).map(|i| comb(f64::from(i) / 1e4).exp()).sum::<f64>() / 1e4;
    let answer = Answer::exact(&[3.8, 0.5], &[2.29129, 0.1], (period / 100.0).ln());
    answer.check(&sampled(likelihood, &prior, 1000));
}

#[test]
fn a_funnel_whose_mode_is_far_from_its_mass() {
    // x₀ is N(0, 1), and sets the spread of the others.
    let likelihood = |x: &[f64]| {
        let spread = (1.5 * x[0] - 3.0).exp();
        log_normal(&x[1..], &[0.0; 4], spread) - log_normal(&x[1..], &[0.0; 4], 10.0)
    };
    let laws = [1.0, 10.0, 10.0, 10.0, 10.0].map(|sd| Law::normal(0.0, sd).unwrap());
    let prior = Arc::new(Prior::new(laws.to_vec()).unwrap());
    Answer::exact(&[0.0], &[1.0], 0.0).check(&sampled(likelihood, &prior, 1000));
}

#[test]
fn a_neck_without_end_is_a_doubt() {
    // Four effects about a mean, with a spread that may be as small as it likes.
    let likelihood =
        |x: &[f64]| log_normal(&x[2..], &[x[1]; 4], x[0]) + log_normal(&x[2..], &[0.0; 4], 2.0);
    let mut laws = vec![Law::uniform(-20.0, 20.0).unwrap(); 6];
    laws[0] = Law::uniform(0.0, 3.0).unwrap();
    let options = SampleOptions {
        ess: 400,
        seed: Some(1),
        max_evaluations: Some(40_000),
        ..Default::default()
    };
    let result =
        sample(&likelihood, Arc::new(Prior::new(laws).unwrap()), &options, &Silent).unwrap();
    assert!(
        !result.converged() && result.warnings().iter().any(|warning| warning.contains("funnel"))
    );
}
