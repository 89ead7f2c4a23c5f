use pullback::SampleEstimator;
use pullback::estimate::{Draws, Summary, WeightTally, chain_doubts, diagnose, tail_doubt};

use crate::refused;

/// The Lehmer generator, so that the same series can be given to other software.
fn lehmer() -> impl Iterator<Item = u64> {
    std::iter::successors(Some(48271), |state| Some(state * 48271 % 2_147_483_647))
}

fn uniform(state: u64) -> f64 {
    state as f64 / 2_147_483_647.0
}

/// AR(1) chains with uniform noise, which move at one step in `hold` and repeat otherwise.
fn series(chains: usize, len: usize, coefficient: f64, hold: u64) -> Vec<f64> {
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
    let mut tally = WeightTally::new(log_weights.len());
    log_weights.iter().for_each(|&log_weight| tally.add(log_weight));
    tally
}

struct Weighted(Draws, Vec<f64>);

impl SampleEstimator for Weighted {
    fn draws(&self) -> &Draws {
        &self.0
    }

    fn weights(&self) -> Option<&[f64]> {
        Some(&self.1)
    }
}

#[test]
fn diagnostics_agree_with_arviz_at_any_scale() {
    // ESS by the methods mean, bulk and tail, and R-hat, from ArviZ 0.23.4.
    let cases = [
        (4, 500, 0.5, 1, [705.6160667177, 690.5807737651, 1076.4804876316, 1.0030160341940]),
        (3, 1001, 0.95, 1, [102.6628679817, 103.6855512395, 205.3645799345, 1.0410501954299]),
        (2, 600, 0.3, 3, [192.2867195870, 191.9702545375, 216.2549827087, 1.0039314705316]),
        (4, 400, -0.4, 1, [3777.4942213607, 3950.9494303200, 1612.2299538093, 1.0012708826422]),
        (4, 100, 0.99, 1, [7.2840564045391, 7.3703308736640, 14.1737846061135, 1.6170444826288]),
    ];
    for (chains, len, coefficient, hold, expected) in cases {
        for scale in [1.0, 2f64.powi(-600), 2f64.powi(600)] {
            let values = series(chains, len, coefficient, hold).iter().map(|x| x * scale).collect();
            let column = diagnose(&Draws::new(values, chains, 1).unwrap())[0];
            let found = [column.ess_mean, column.ess_bulk, column.ess_tail, column.rhat];
            for (found, expected) in found.into_iter().zip(expected) {
                assert!((found - expected).abs() < 1e-8, "{found} against {expected}");
            }
        }
    }
}

#[test]
fn stuck_or_short_chains_never_reassure() {
    let mut one_stuck = series(64, 100, 0.0, 1);
    one_stuck[..100].fill(0.25);
    let each_stuck = (0..400).map(|at| f64::from(at / 100)).collect();
    let short = series(500, 8, 0.0, 1);
    for (values, chains) in [(vec![0.1; 400], 4), (each_stuck, 4), (one_stuck, 64), (short, 500)] {
        let draws = Draws::new(values, chains, 1).unwrap();
        let diagnostics = diagnose(&draws);
        assert_eq!((diagnostics[0].ess(), diagnostics[0].rhat), (0.0, f64::INFINITY));
        assert_eq!(draws.standard_error(), [f64::INFINITY]);
        assert!(!chain_doubts(&diagnostics, draws.names()).is_empty());
    }
}

#[test]
fn one_chain_is_split_and_a_long_stay_at_the_top_lowers_the_tail_ess() {
    let mut values = series(1, 4000, 0.0, 1);
    assert!(diagnose(&Draws::new(values.clone(), 1, 1).unwrap())[0].rhat < 1.01);
    values[..400].fill(0.5);
    let column = diagnose(&Draws::new(values, 1, 1).unwrap())[0];
    assert!(column.rhat > 1.01 && column.ess_tail < 50.0, "{column:?}");
}

#[test]
fn antithetic_chains_exceed_their_length_and_the_cap_is_reported() {
    let draws = Draws::new(series(1, 1000, -0.9, 1), 1, 1).unwrap();
    let diagnostics = diagnose(&draws);
    assert!((diagnostics[0].ess_bulk - 3000.0).abs() < 1e-9);
    assert!(Summary::of_chains(&draws, &diagnostics).to_string().contains("capped at 3000"));
}

#[test]
fn estimates_match_hand_calculation_with_and_without_equal_weights() {
    let plain = Draws::new(vec![1.0, 8.0, 2.0, 4.0, 6.0, 0.0], 1, 2).unwrap();
    let equal = Weighted(plain.clone(), vec![1.0 / 3.0; 3]);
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
    let weighted = Weighted(Draws::new(vec![0.0, 1.0, -5.0], 1, 1).unwrap(), vec![0.9, 0.1, 0.0]);
    assert!((weighted.mean()[0] - 0.1).abs() < 1e-15);
    assert!((weighted.expectation(|x| x[0].sqrt()) - 0.1).abs() < 1e-15);
    assert_eq!(weighted.quantile(0.0).unwrap(), [0.0]);
    let summary = tally(&[0.9f64.ln(), 0.1f64.ln()]).summary().unwrap();
    assert!((summary.ess - 1.0 / 0.82).abs() < 1e-14);
    assert!(tally(&[f64::NEG_INFINITY; 3]).summary().is_err());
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
