//! Matrix-free eigenpairs, against operators whose spectrum is known.

use proptest::prelude::*;
use pullback::field::{Eigenpairs, Truncation};
use pullback::run::{Purpose, stream};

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
