//! Built maps as transports: inverses, Jacobians, far tails, supports, batches and threads.

use std::sync::{Arc, LazyLock};

use pullback::distribution::{Law, Prior};
use pullback::map::Affine;
use pullback::math::normal;
use pullback::run::{Purpose, fill_normal, stream};
use pullback::{Basis, Dirt, DirtOptions, Map, Silent, Subset, with_threads};
use rand::RngExt;

const DIM: usize = 3;

fn potential(x: &[f64]) -> f64 {
    let couplings = x.windows(2).map(|pair| 2.0 * (pair[1] - 0.5 * (2.0 * pair[0]).sin()).powi(2));
    x.iter().map(|x| 0.5 * (x - 0.3).powi(2)).chain(couplings).sum()
}

fn build(prior: impl Map + 'static, options: DirtOptions) -> Dirt {
    Dirt::build(&potential, Arc::new(prior), &DirtOptions { seed: Some(1), ..options }, &Silent)
        .unwrap()
}

fn fixed(betas: &[f64], order: usize, num_elems: usize, rank: usize) -> DirtOptions {
    let basis = Some(Basis::lagrange_p(order, num_elems).unwrap());
    DirtOptions {
        betas: Some(betas.to_vec()),
        basis,
        rank: Some(rank),
        max_sweeps: Some(2),
        ..Default::default()
    }
}

/// Maps with an unbounded prior: an adaptive one, one for each basis, and one of a single layer.
static MAPS: LazyLock<[Dirt; 4]> = LazyLock::new(|| {
    let options = [
        DirtOptions::default(),
        fixed(&[0.1, 0.3, 1.0], 1, 30, 10),
        fixed(&[0.3, 1.0], 4, 7, 6),
        DirtOptions { defensive: 1e-8, ..fixed(&[1.0], 1, 41, 8) },
    ];
    options.map(|options| build(Affine::diagonal(&[0.0; DIM], &[1.5; DIM]).unwrap(), options))
});

/// Normal draws in which one coordinate is moved anywhere within `reach`.
fn references(count: usize, reach: f64) -> Vec<f64> {
    let (mut random, mut rs) = (stream(1, Purpose::Draws, 0), vec![0.0; count * DIM]);
    fill_normal(&mut random, &mut rs);
    for r in rs.chunks_mut(DIM) {
        r[random.random_range(0..DIM)] = random.random_range(-reach..reach);
    }
    rs
}

fn largest_gap(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap()
}

#[test]
fn the_round_trip_holds_far_into_the_tails() {
    let mut random = stream(2, Purpose::Draws, 0);
    let cube: Vec<f64> = (0..5000 * DIM).map(|_| random.random_range(-8.0..8.0)).collect();
    for (index, map) in MAPS.iter().enumerate() {
        for rs in [&references(5000, 8.0), &cube, &references(2000, 100.0)] {
            let there = map.eval_irt(rs).unwrap();
            let back = map.eval_rt(&there.points).unwrap();
            let gaps =
                [largest_gap(&back.points, rs), largest_gap(&back.potentials, &there.potentials)];
            assert!(gaps[0] < 1e-9 && gaps[1] < 1e-8, "map {index}: {gaps:?}");
            assert_eq!(map.eval_potential(&there.points).unwrap(), back.potentials);
        }
    }
}

#[test]
fn each_coordinate_rises_with_its_reference_however_far_out() {
    let far = (2..150).map(|power| 3f64.powi(power) * 5.0);
    let positive: Vec<f64> =
        (1..=900).map(|step| f64::from(step) / 20.0).chain(far.skip(1)).collect();
    let line: Vec<f64> =
        positive.iter().rev().map(|r| -r).chain([0.0]).chain(positive.clone()).collect();
    for (map, k) in MAPS.iter().flat_map(|map| (0..DIM).map(move |k| (map, k))) {
        let point = |&r: &f64| (0..DIM).map(move |i| if i == k { r } else { 0.4 });
        let rs: Vec<f64> = line.iter().flat_map(point).collect();
        let there = map.eval_irt(&rs).unwrap();
        assert!(there.points.iter().chain(&there.potentials).all(|value| value.is_finite()));
        assert!(there.points.iter().skip(k).step_by(DIM).is_sorted_by(|a, b| a < b));
        let back = map.eval_rt(&there.points).unwrap().points;
        assert!(
            back.iter()
                .zip(&rs)
                .skip(k)
                .step_by(DIM)
                .all(|(a, b)| (a - b).abs() <= 1e-9 * b.abs().max(1.0))
        );
    }
    for map in &*MAPS {
        let extreme = [f64::MAX, -f64::MAX, f64::MAX, 0.0, -0.0, 5e-324];
        for result in [map.eval_irt(&extreme).unwrap(), map.eval_rt(&extreme).unwrap()] {
            assert!(!result.points.iter().chain(&result.potentials).any(|value| value.is_nan()));
        }
    }
}

#[test]
fn log_densities_agree_with_differenced_jacobians() {
    const STEP: f64 = 1e-6;
    for map in &*MAPS {
        for r in references(100, 8.0).chunks(DIM).chain(references(20, 45.0).chunks(DIM)) {
            let centre = map.eval_irt(r).unwrap();
            let (x, mut log_det) = (&centre.points, 0.0);
            // The inverse is differenced, since it is smooth where the density is small.
            for k in 0..DIM {
                let moved = |by: f64| {
                    let point: Vec<f64> =
                        (0..DIM).map(|i| x[i] + if i == k { by } else { 0.0 }).collect();
                    map.eval_rt(&point).unwrap().points
                };
                let (above, below) = (moved(STEP), moved(-STEP));
                assert_eq!(above[..k], below[..k], "the map must be lower triangular");
                log_det += ((above[k] - below[k]) / (2.0 * STEP)).ln();
            }
            let gap = centre.potentials[0] + normal::log_density(r) + log_det;
            assert!(gap.abs() < 1e-5, "{gap:e} at {r:?}");
        }
    }
}

#[test]
fn marginals_are_integrals_of_the_density() {
    // The trapezoidal rule meets a kink at each element's end, so its error is of order STEP².
    const STEP: f64 = 1e-3;
    let line = || (-12_000..=12_000).map(|step| f64::from(step) * STEP);
    let cases = MAPS.iter().map(|map| (map, Subset::First)).chain([(&MAPS[3], Subset::Last)]);
    for (map, subset) in cases {
        let kept = [0.5, 0.1];
        let point =
            |x| if subset == Subset::First { [kept[0], kept[1], x] } else { [x, kept[0], kept[1]] };
        let densities = map.eval_pdf(&line().flat_map(point).collect::<Vec<_>>()).unwrap();
        let marginal = map.marginal(subset, 2).unwrap().eval_pdf(&kept).unwrap()[0];
        assert!((densities.iter().sum::<f64>() * STEP / marginal - 1.0).abs() < 1e-5);
        let single =
            map.marginal(subset, 1).unwrap().eval_pdf(&line().collect::<Vec<_>>()).unwrap();
        assert!((single.iter().sum::<f64>() * STEP - 1.0).abs() < 1e-5);
    }
}

#[test]
fn a_bounded_prior_bounds_the_map() {
    let laws = [Law::uniform(-1.0, 2.0), Law::exponential(1.0), Law::uniform(0.0, 1.0)];
    let prior = Prior::new(laws.map(Result::unwrap)).unwrap();
    for options in [DirtOptions::default(), fixed(&[0.3, 1.0], 1, 12, 4)] {
        let map = build(prior.clone(), options);
        let outside =
            [[-1.001, 1.0, 0.5], [0.0, -1e-9, 0.5], [0.0, 1.0, 7.0], [9.0, -9.0, -9.0]].concat();
        assert_eq!(map.eval_pdf(&outside).unwrap(), [0.0; 4]);
        assert!(!map.eval_rt(&outside).unwrap().points.iter().any(|r| r.is_nan()));
        assert!(map.eval_pdf(&[-0.999_999, 30.0, 0.999_999]).unwrap()[0] > 0.0);
        let xs = map.eval_irt(&references(1000, 60.0)).unwrap().points;
        assert!(xs.chunks(DIM).all(|x| prior.log_density(x).is_finite()));
    }
}

#[test]
fn a_point_has_the_same_bits_for_any_batch_and_threads() {
    let mut points = references(5000, 5.0);
    // These make their blocks carry logarithms.
    (points[100], points[7000]) = (-50.0, 1e5);
    for map in &*MAPS {
        for eval in [Dirt::eval_irt, Dirt::eval_rt] {
            let [one, three] = [1, 3].map(|threads| {
                with_threads(Some(threads), || eval(map, &points)).unwrap().unwrap()
            });
            assert!(one == three);
            for len in [1, 7] {
                let parts = points.chunks(len * DIM).map(|part| eval(map, part).unwrap());
                let (images, potentials): (Vec<_>, Vec<_>) =
                    parts.map(|part| (part.points, part.potentials)).unzip();
                assert!(images.concat() == one.points && potentials.concat() == one.potentials);
            }
        }
    }
}

#[test]
fn a_build_is_the_same_for_any_threads() {
    let draws = |threads| {
        let work = || build(Affine::standard(DIM).unwrap(), fixed(&[0.3, 1.0], 1, 20, 6));
        with_threads(Some(threads), work).unwrap().random(100, 1).unwrap()
    };
    assert_eq!(draws(1), draws(3));
}
