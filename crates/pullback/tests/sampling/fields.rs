//! Matrix-free eigenpairs and fields, against closed forms.

use std::f64::consts::{PI, SQRT_2};

use proptest::prelude::*;
use pullback::Map;
use pullback::field::{Eigenpairs, Truncation};
use pullback::run::{Purpose, stream};
use pullback_problems::Darcy;

use crate::refused;

/// The eigenpairs of a diagonal matrix that is padded with zeros, and the actions that they took.
fn leading(diagonal: &[f64], dim: usize, max_rank: usize, seed: u64) -> (Eigenpairs, usize) {
    let (mut actions, mut stream) = (0, stream(seed, Purpose::Construction, 0));
    let truncation = Truncation { max_rank, ..Truncation::default() };
    let pairs = Eigenpairs::leading(dim, truncation, &mut stream, |v, image| {
        actions += 1;
        image.fill(0.0);
        diagonal.iter().enumerate().for_each(|(at, value)| image[at] = value * v[at]);
        Ok(())
    });
    (pairs.unwrap(), actions)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn repeated_and_negative_eigenvalues_are_found(
        powers in prop::collection::vec((0..6i32, any::<bool>()), 0..12),
        padding in 1..300usize,
        seed: u64,
    ) {
        let value = |&(power, is_up): &(i32, bool)| 10f64.powi(power) * if is_up { 1.0 } else { -1.0 };
        let mut diagonal: Vec<f64> = powers.iter().map(value).collect();
        diagonal.sort_by(|a, b| b.total_cmp(a));
        let dim = diagonal.len() + padding;
        let (pairs, actions) = leading(&diagonal, dim, 100, seed);
        prop_assert_eq!(pairs.rank(), diagonal.len());
        prop_assert!(actions <= 3 * diagonal.len() + 3);
        // An eigenvalue's error is at most the residual, which is under half the threshold.
        for (found, exact) in pairs.values().iter().zip(&diagonal) {
            prop_assert!((found - exact).abs() < 0.05, "{:?}", pairs.values());
        }
        prop_assert!(Eigenpairs::new(dim, pairs.values(), pairs.vectors()).is_ok());
    }
}

#[test]
fn the_largest_in_size_are_kept_and_bad_pairs_are_refused() {
    let (pairs, _) = leading(&[9.0, 2.0, 1.0, -5.0], 50, 2, 1);
    assert_eq!(pairs.values().iter().map(|value| value.round()).collect::<Vec<_>>(), [9.0, -5.0]);
    assert!(pairs.vectors()[0].abs() > 0.999 && pairs.vectors()[53].abs() > 0.999);
    for vectors in [&[1.0, 0.0, 1.0, 0.0][..], &[1.0, 0.0, 0.0, 0.0], &[1.0, 0.0, 0.0, 2.0], &[1.0]]
    {
        assert_eq!(refused(Eigenpairs::new(2, &[1.0, 1.0], vectors)), "eigenvectors");
    }
}

#[test]
fn darcy_agrees_with_its_sums_and_differences_on_any_mesh() {
    for (dim, cells) in [(1, 8), (64, 256), (23, 24), (70, 16)] {
        let darcy = Darcy::new(dim, cells).unwrap();
        let [x, v] = [1, 2].map(|seed| darcy.prior().random(1, seed).unwrap());
        let (mut total, mut moment, mut sums) = (0.0, 0.0, Vec::new());
        for s in (0..cells).map(|cell| (cell as f64 + 0.5) / cells as f64) {
            let waves = (1..).map(f64::from).map(|j| SQRT_2 * (j * PI * s).cos() / j);
            let log_k: f64 = x.iter().zip(waves).map(|(x, wave)| x * wave).sum();
            total += (-log_k).exp() / cells as f64;
            moment += s * (-log_k).exp() / cells as f64;
            sums.push((total, moment));
        }
        for (sensor, found) in darcy.pressures(&x).into_iter().enumerate() {
            let (left, left_moment) = sums[(sensor + 1) * cells / 8 - 1];
            assert!((found - (moment / total * left - left_moment)).abs() < 1e-13);
        }
        let mut gradient = vec![0.0; dim];
        assert_eq!(darcy.with_gradient(&x, &mut gradient), darcy.log_likelihood(&x));
        let at = |h: f64| {
            darcy.log_likelihood(&x.iter().zip(&v).map(|(x, v)| x + h * v).collect::<Vec<_>>())
        };
        let slope: f64 = gradient.iter().zip(&v).map(|(g, v)| g * v).sum();
        assert!(((at(1e-5) - at(-1e-5)) / 2e-5 / slope - 1.0).abs() < 1e-6);
    }
    let (fixed, x) = (pullback_problems::darcy().log_likelihood, [0.3; 64]);
    assert!((Darcy::new(64, 256).unwrap().log_likelihood(&x) / fixed(&x) - 1.0).abs() < 1e-12);
}
