use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use pullback::SampleEstimator;
use pullback::estimate::{Draws, Running, Samples, Summary, WeightTally, diagnose, tail_doubt};

use crate::refused;

/// The Lehmer generator, so that the same series can be given to other software.
fn lehmer() -> impl Iterator<Item = u64> {
    std::iter::successors(Some(48271), |state| Some(state * 48271 % 2_147_483_647))
}

fn uniform(state: u64) -> f64 {
    state as f64 / 2_147_483_647.0
}

/// AR(1) chains with uniform noise, which move at one step in `hold` and repeat otherwise.
pub fn series(chains: usize, len: usize, coefficient: f64, hold: u64) -> Vec<f64> {
    let mut x = 0.0;
    let next = |(at, state): (usize, u64)| {
        x = if at % len == 0 { 0.0 } else { x };
        if state % hold == 0 {
            x = coefficient * x + (uniform(state) - 0.5);
        }
        x
    };
    lehmer().take(chains * len).enumerate().map(next).collect()
}

fn tally(log_weights: &[f64]) -> WeightTally {
    WeightTally::of(log_weights).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-10 * b.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{found:?} against {expected:?}"
    );
}

#[test]
fn a_block_has_its_own_draws_and_running_estimates_are_centred() {
    let draws = Draws::new(vec![10.0, 1.0, 20.0, 2.0, 40.0, 3.0], 1, 2).unwrap();
    let block = draws.block(&[1]).unwrap();
    assert_eq!(
        (block.draws().values(), &*block.draws().names()[0]),
        (&[1.0, 2.0, 3.0][..], "x[1]")
    );
    assert_close(&block.central_moment(2).unwrap(), &[2.0 / 3.0]);
    assert_close(&block.running(Running::Mean, 1).unwrap(), &[1.0, 1.5, 2.0]);
    let covariances = block.running(Running::Covariance, 1).unwrap();
    assert!(covariances[0].is_nan());
    assert_close(&covariances[1..], &[0.5, 1.0]);
    assert_eq!(refused(draws.block(&[2])), "coordinates");
    assert_eq!(refused(draws.block(&[])), "coordinates");
    assert_eq!(refused(draws.running(Running::Mean, 0)), "stride");
}

#[test]
fn standardised_moments_are_free_of_units() {
    for (offset, scale) in [(0.0, 1.0), (0.0, 1e-200), (0.0, 1e200), (1e12, 1.0)] {
        let values = [0.0, 0.0, 0.0, 4.0].map(|x| offset + scale * x);
        let draws = Draws::new(values.to_vec(), 1, 1).unwrap();
        let found = [draws.skewness(), draws.kurtosis(), draws.standardized_moment(5).unwrap()];
        assert_close(&found.concat(), &[2.0 / 3f64.sqrt(), 7.0 / 3.0, 60.0 / 3f64.powf(2.5)]);
        assert_close(&[draws.sd()[0] / scale], &[2.0]);
    }
    let draws = Draws::new(vec![0.0, 0.0, 0.0, 4.0], 1, 1).unwrap();
    assert_close(&draws.central_moment(3).unwrap(), &[6.0]);
    assert_eq!(refused(draws.central_moment(usize::MAX)), "order");
}

#[test]
fn the_variance_includes_the_spread_between_chains() {
    let draws = Draws::new(vec![0.0, 0.0, 2.0, 2.0], 2, 1).unwrap();
    assert_close(&draws.variance(), &[4.0 / 3.0]);
    assert_close(&draws.running(Running::Variance, 1).unwrap(), &[2.0, 4.0 / 3.0]);
}

#[test]
fn bad_weights_are_refused_and_tiny_or_huge_ones_are_not() {
    let draws = || Draws::new(vec![0.0, 1.0], 1, 1).unwrap();
    for weights in [vec![1.0], vec![0.0; 2], vec![1.0, -1.0], vec![1.0, f64::NAN], vec![]] {
        assert_eq!(refused(Samples::weighted(draws(), weights)), "weights");
    }
    for bad in [[0.0, f64::INFINITY], [0.0, f64::NAN], [f64::NEG_INFINITY; 2]] {
        assert_eq!(refused(Samples::log_weighted(draws(), &bad)), "log_weights");
    }
    for samples in [
        Samples::weighted(draws(), vec![1.71e308, 0.19e308]),
        Samples::log_weighted(draws(), &[9f64.ln() - 800.0, -800.0]),
    ] {
        let samples = samples.unwrap();
        assert_close(&[samples.mean(), samples.ess()].concat(), &[0.1, 1.0 / 0.82]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whole_weights_act_like_repeats(
        rows in prop::collection::vec((prop::array::uniform3(-9.0..9.0f64), 0..4usize), 2..60),
        stride in 1..9usize,
    ) {
        prop_assume!(rows.iter().filter(|row| row.1 > 0).count() > 1);
        let once = Draws::new(rows.iter().flat_map(|row| row.0).collect(), 1, 3).unwrap();
        let weighted = Samples::weighted(once, rows.iter().map(|row| row.1 as f64).collect()).unwrap();
        let repeated = rows.iter().flat_map(|row| row.0.repeat(row.1)).collect();
        let repeated = Draws::new(repeated, 1, 3).unwrap();
        let moments = |of: &dyn SampleEstimator| {
            let extremes = [of.quantile(0.0).unwrap(), of.quantile(1.0).unwrap()];
            assert!(extremes[0].iter().zip(&extremes[1]).all(|(low, high)| low <= high));
            for (what, last) in [(Running::Mean, of.mean()), (Running::Covariance, of.covariance().unwrap())] {
                let all = of.running(what, stride).unwrap();
                assert_close(&all[all.len() - last.len()..], &last);
            }
            [of.mean(), of.central_moment(2).unwrap(), of.skewness(), of.kurtosis()].concat()
        };
        assert_close(&moments(&weighted), &moments(&repeated));
    }

    #[test]
    fn quantiles_are_the_same_by_selection_by_sorting_and_with_equal_weights(
        values in prop::collection::vec(-5..5i32, 1..50),
        levels in prop::collection::vec(0.0..=1.0f64, 12),
    ) {
        let draws = Draws::new(values.iter().copied().map(f64::from).collect(), 1, 1).unwrap();
        let sorted = draws.quantiles(&levels).unwrap();
        let selected: Vec<f64> = levels.iter().map(|&q| draws.quantile(q).unwrap()[0]).collect();
        prop_assert_eq!(&selected, &sorted);
        let weighted = Samples::weighted(draws, vec![1.0; values.len()]).unwrap();
        assert_close(&weighted.quantiles(&levels).unwrap(), &sorted);
    }
}

#[test]
fn estimates_match_hand_calculation_with_and_without_equal_weights() {
    let plain = Draws::new(vec![1.0, 8.0, 2.0, 4.0, 6.0, 0.0], 1, 2).unwrap();
    let equal = Samples::weighted(plain.clone(), vec![1.0; 3]).unwrap();
    for estimator in [&plain as &dyn SampleEstimator, &equal] {
        let (covariance, quantiles) = (estimator.covariance(), estimator.quantiles(&[0.0, 0.75]));
        let found =
            [estimator.mean(), estimator.variance(), covariance.unwrap(), quantiles.unwrap()];
        let expected = [3.0, 4.0, 7.0, 16.0, 7.0, -10.0, -10.0, 16.0, 1.0, 0.0, 4.0, 6.0];
        assert!(
            found.concat().iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12),
            "{found:?}"
        );
    }
    assert!((plain.expectation(|x| x[0] * x[1]) - 16.0 / 3.0).abs() < 1e-12);
    assert_eq!(refused(plain.quantile(f64::NAN)), "q");
    assert_eq!(refused(Draws::new(vec![1.0, f64::NAN], 1, 1)), "draws");
    assert_eq!(refused(Draws::new(vec![1.0; 3], 2, 1)), "draws");
    assert_eq!(refused(Draws::new(vec![1.0; 3], 0, 1)), "draws");
}

#[test]
fn weights_count_and_draws_of_weight_zero_do_not() {
    let draws = Draws::new(vec![0.0, 1.0, -5.0], 1, 1).unwrap();
    let weighted = Samples::weighted(draws, vec![0.9, 0.1, 0.0]).unwrap();
    assert!((weighted.mean()[0] - 0.1).abs() < 1e-15);
    assert!((weighted.expectation(|x| x[0].sqrt()) - 0.1).abs() < 1e-15);
    assert_eq!(weighted.quantile(0.0).unwrap(), [0.0]);
    let summary = tally(&[0.9f64.ln(), 0.1f64.ln()]).summary().unwrap();
    assert!((summary.ess - 1.0 / 0.82).abs() < 1e-14);
    assert!(WeightTally::new(3).summary().is_err());
}

#[test]
fn pareto_k_agrees_with_arviz_and_a_shift_changes_only_the_evidence() {
    for (shape, expected) in [(0.3, 0.4386549080445351), (0.9, 1.0286875418176915)] {
        let [base, up, down] = [0.0, 1e6, -1e6].map(|shift| {
            let log_weights = lehmer().take(5000).map(|state| shift - shape * uniform(state).ln());
            tally(&log_weights.collect::<Vec<_>>()).summary().unwrap()
        });
        assert!((base.pareto_k - expected).abs() < 1e-8, "{base:?}");
        assert_eq!(tail_doubt(&base).is_some(), shape > 0.7);
        for (shifted, shift) in [(up, 1e6), (down, -1e6)] {
            assert!((shifted.log_evidence - shift - base.log_evidence).abs() < 1e-8);
            assert!((shifted.ess / base.ess - 1.0).abs() < 1e-8);
            assert!((shifted.pareto_k - base.pareto_k).abs() < 1e-6);
        }
    }
}

#[test]
fn equal_weights_are_no_heavy_tail_but_a_lone_weight_is() {
    let equal = tally(&[-3.0; 1000]).summary().unwrap();
    assert_eq!((equal.pareto_k, equal.log_evidence_error), (f64::NEG_INFINITY, 0.0));
    let mut lone = [f64::NEG_INFINITY; 1000];
    lone[500] = 0.0;
    assert!(tail_doubt(&tally(&lone).summary().unwrap()).is_some());
}

#[test]
fn the_table_resolves_each_mean_at_any_scale() {
    for (offset, scale) in [(0.0, 1.0), (0.5, 1e-7), (1e8, 1e-3), (3e-20, 1e-22), (0.0, 1e30)] {
        let values = series(2, 500, 0.0, 1).iter().map(|x| offset + scale * x).collect();
        let draws = Draws::new(values, 2, 1).unwrap();
        let summary = Summary::of_chains(&draws, &diagnose(&draws));
        let (table, row) = (summary.to_string(), &summary.rows[0]);
        let cells: Vec<&str> = table.lines().nth(1).unwrap().split_whitespace().collect();
        assert!(table.trim_start().starts_with("mean") && cells[0] == "x[0]", "{table}");
        let (mean, sd): (f64, f64) = (cells[1].parse().unwrap(), cells[2].parse().unwrap());
        assert!((mean - row.mean).abs() <= row.standard_error / 2.0, "{table}");
        assert!((sd / row.sd - 1.0).abs() < 1e-3, "{table}");
    }
}
