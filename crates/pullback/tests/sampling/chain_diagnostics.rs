use pullback::SampleEstimator;
use pullback::estimate::EssMethod::{self, Batch, Bulk, Mean, MultiBatch, Tail, Wolff};
use pullback::estimate::{Draws, RhatMethod, Summary, chain_doubts, diagnose, ess, mpsrf, rhat};
use pullback::run::{Purpose, fill_normal, stream};

use crate::estimators::series;
use crate::{Z_LIMIT, refused};

const ESS_METHODS: [EssMethod; 6] = [Mean, Batch, MultiBatch, Wolff, Bulk, Tail];
const RHAT_METHODS: [RhatMethod; 4] =
    [RhatMethod::Rank, RhatMethod::Bulk, RhatMethod::Folded, RhatMethod::Split];

/// Stationary AR(1) chains with unit variance in `dim` independent coordinates.
fn autoregressive(chains: usize, len: usize, dim: usize, coefficient: f64) -> Vec<f64> {
    let mut values = vec![0.0; chains * len * dim];
    fill_normal(&mut stream(1, Purpose::Draws, 0), &mut values);
    let noise = (1.0 - coefficient * coefficient).sqrt();
    for chain in values.chunks_exact_mut(len * dim) {
        (dim..chain.len())
            .for_each(|at| chain[at] = coefficient * chain[at - dim] + noise * chain[at]);
    }
    values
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
            let draws = Draws::new(values, chains, 1).unwrap();
            let column = diagnose(&draws)[0];
            let found = [column.ess_mean, column.ess_bulk, column.ess_tail, column.rhat];
            let singly = [Mean, Bulk, Tail].map(|method| ess(&draws, method).unwrap()[0]);
            assert_eq!((&singly[..], rhat(&draws, RhatMethod::Rank)[0]), (&found[..3], found[3]));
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
        for method in ESS_METHODS {
            assert_eq!(ess(&draws, method).unwrap(), [0.0]);
        }
        assert!(RHAT_METHODS.iter().all(|&method| rhat(&draws, method) == [f64::INFINITY]));
        assert_eq!(mpsrf(&draws).unwrap(), f64::INFINITY);
        assert!(!chain_doubts(&diagnostics, draws.names(), 1.0).is_empty());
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
fn every_size_for_the_mean_is_near_the_exact_one() {
    let (chains, len, dim) = (4, 10_007, 32);
    for coefficient in [-0.5, 0.0, 0.9, 0.98] {
        let draws = Draws::new(autoregressive(chains, len, dim, coefficient), chains, dim).unwrap();
        let count = draws.len() as f64;
        let time = (1.0 + coefficient) / (1.0 - coefficient);
        // Batches of b draws have a relative bias of 2 ρ / ((1 − ρ²) b) and variance 2 b / N. No
        // method here is noisier.
        let batch = (count * time * time).cbrt().max(100.0);
        let bias = (2.0 * coefficient / (1.0 - coefficient * coefficient) / batch).abs();
        let error = (2.0 * batch / (count * dim as f64)).sqrt();
        for method in [Mean, Batch, MultiBatch, Wolff] {
            let sizes = ess(&draws, method).unwrap();
            let found = sizes.iter().map(|size| count / size).sum::<f64>() / dim as f64;
            assert!(
                (found / time - 1.0).abs() < bias + Z_LIMIT * error,
                "{method:?}: {found} against {time}"
            );
        }
    }
}

#[test]
fn no_diagnostic_depends_on_the_units() {
    let values = autoregressive(1, 20_000, 60, 0.8);
    let [base, scaled] = [1.0, 1e-4].map(|scale| {
        let draws =
            Draws::new(values.iter().map(|x| scale * (x + 100.0)).collect(), 1, 60).unwrap();
        let sizes = [Batch, MultiBatch, Wolff].map(|method| ess(&draws, method).unwrap()[0]);
        [&sizes[..], &[rhat(&draws, RhatMethod::Split)[0], mpsrf(&draws).unwrap()]].concat()
    });
    assert!(
        base.iter().zip(&scaled).all(|(a, b)| (a / b - 1.0).abs() < 1e-9),
        "{base:?} {scaled:?}"
    );
}

#[test]
fn chains_in_different_modes_have_few_effective_draws_by_any_method() {
    let mut values = autoregressive(4, 50_000, 1, 0.0);
    values[100_000..].iter_mut().for_each(|x| *x += 10.0);
    let draws = Draws::new(values, 4, 1).unwrap();
    for method in ESS_METHODS {
        let size = ess(&draws, method).unwrap()[0];
        assert!(size < if method == Tail { 400.0 } else { 20.0 }, "{method:?}: {size}");
    }
}

#[test]
fn only_the_folded_rhat_sees_unequal_scales() {
    let mut values = autoregressive(4, 1000, 1, 0.0);
    values[..1000].iter_mut().for_each(|x| *x *= 3.0);
    let draws = Draws::new(values, 4, 1).unwrap();
    let [rank, bulk, folded, split] = RHAT_METHODS.map(|method| rhat(&draws, method)[0]);
    assert!(rank == folded && folded > 1.1 && bulk < 1.01 && split < 1.01);
}

#[test]
fn the_mpsrf_sees_a_narrow_direction_that_no_coordinate_shows() {
    let mut values = autoregressive(4, 1000, 2, 0.0);
    let healthy = mpsrf(&Draws::new(values.clone(), 4, 2).unwrap()).unwrap();
    for (row, point) in values.chunks_exact_mut(2).enumerate() {
        point[1] = point[0] + 1e-3 * (point[1] + if row < 2000 { 1.0 } else { -1.0 });
    }
    let draws = Draws::new(values, 4, 2).unwrap();
    assert!(healthy < 1.01 && rhat(&draws, RhatMethod::Rank).iter().all(|&rhat| rhat < 1.01));
    // Eight half chains with means ±1 and variance 1; a half chain's mean has error 0.045.
    let exact = f64::sqrt(1.0 + 9.0 / 8.0 * 8.0 / 7.0);
    assert!((mpsrf(&draws).unwrap() - exact).abs() < Z_LIMIT * 0.045 / 8f64.sqrt());

    let twice = draws.block(&[0, 0]).unwrap();
    assert_eq!(refused(mpsrf(twice.draws())), "draws");
    assert_eq!(refused(ess(twice.draws(), MultiBatch)), "draws");
}

#[test]
fn no_small_shape_reaches_a_panic_or_gives_nan() {
    for (chains, len, dim) in
        (1..4).flat_map(|m| (1..40).flat_map(move |n| [1, 3, 30].map(|d| (m, n, d))))
    {
        let draws = Draws::new(autoregressive(chains, len, dim, 0.3), chains, dim).unwrap();
        for method in ESS_METHODS {
            assert!(ess(&draws, method).unwrap().iter().all(|size| (0.0..f64::MAX).contains(size)));
        }
        assert!(RHAT_METHODS.iter().all(|&method| rhat(&draws, method)[0] > 0.8));
        assert!(mpsrf(&draws).unwrap() > 0.8 && draws.summary().rows.len() == dim);
    }
}
