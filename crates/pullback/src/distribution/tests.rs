use std::sync::Arc;

use rand::RngExt;

use super::{CustomLaw, Gaussian, Law, Prior};
use crate::map::{Map, Subset};
use crate::math::normal;
use crate::run::{Error, Purpose, Result, stream};

const INF: f64 = f64::INFINITY;

/// Laws for which f64 resolves x out to the given |r| below and above.
fn laws() -> Vec<(Law, f64, f64)> {
    [
        (Law::normal(1.0, 2.0), 100.0, 100.0),
        (Law::truncated_normal(1.0, 0.5, 0.0, INF), 37.0, 100.0),
        (Law::truncated_normal(-50.0, 1.0, 0.0, INF), 37.0, 100.0),
        (Law::truncated_normal(5e3, 1.0, -1.0, 0.0), 90.0, 37.0),
        (Law::truncated_normal(60.0, 1.0, 0.0, INF), 65.0, 100.0),
        (Law::truncated_normal(-3.0, 1.0, 0.0, 1e-9), 36.0, 4.0),
        (Law::truncated_normal(0.0, 1.0, -1.0, 2.0), 4.0, 4.0),
        (Law::truncated_normal(0.0, 1.0, -INF, INF), 100.0, 100.0),
        (Law::half_normal(3.0), 37.0, 100.0),
        (Law::uniform(0.0, 2.0), 37.0, 4.0),
        (Law::uniform(-2.0, 0.0), 4.0, 37.0),
        (Law::log_uniform(1e-200, 1e200), 4.0, 4.0),
        (Law::log_normal(-1.0, 2.0), 100.0, 100.0),
        (Law::gamma(0.3, 2.0), 20.0, 100.0),
        (Law::gamma(500.0, 2.0), 100.0, 100.0),
        (Law::gamma(0.001, 0.001), 0.0, 100.0),
        (Law::inverse_gamma(3.0, 2.0), 100.0, 60.0),
        (Law::beta(0.5, 0.5), 26.0, 3.0),
        (Law::beta(2.0, 1e6), 37.0, 37.0),
        (Law::beta(300.0, 200.0), 37.0, 37.0),
        (Law::beta(3.0, 2.0).and_then(|law| law.shifted_and_scaled(-2.0, 2.0)), 8.0, 37.0),
        (Law::exponential(3.0), 37.0, 100.0),
        (Law::student_t(3.0, 1.0, 2.0), 37.0, 37.0),
        (Law::student_t(1e5, 0.0, 1.0), 37.0, 37.0),
        (Law::cauchy(0.0, 2.0), 37.0, 37.0),
        (Law::half_cauchy(2.0), 37.0, 37.0),
        (Law::laplace(1.0, 2.0), 100.0, 100.0),
        (
            Law::custom(Arc::new(Logistic)).and_then(|law| law.shifted_and_scaled(1.0, 3.0)),
            37.0,
            37.0,
        ),
    ]
    .map(|(law, below, above)| (law.unwrap(), below, above))
    .into()
}

fn grid(below: f64, above: f64) -> impl Iterator<Item = f64> {
    (0..=400).map(move |k| -below + (below + above) * f64::from(k) / 400.0)
}

fn assert_close(got: &[f64], expected: &[f64]) {
    assert_eq!(got.len(), expected.len());
    let close = got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-12 * b.abs().max(1.0));
    assert!(close, "{got:?}, not {expected:?}");
}

#[derive(Debug)]
struct Logistic;

impl CustomLaw for Logistic {
    fn support(&self) -> (f64, f64) {
        (-INF, INF)
    }

    fn quantiles(&self, values: &mut [f64]) -> Result<()> {
        values.iter_mut().for_each(|t| *t = (t.abs() / (1.0 - t.abs())).ln().copysign(*t));
        Ok(())
    }

    fn signed_tails(&self, values: &mut [f64]) -> Result<()> {
        if values.contains(&13.0) {
            return Err(Error::Failed("unlucky".into()));
        }
        values.iter_mut().for_each(|x| *x = xsf::expit(-x.abs()).copysign(*x));
        Ok(())
    }

    fn log_densities(&self, values: &mut [f64]) -> Result<()> {
        values.iter_mut().for_each(|x| *x = xsf::log_expit(*x) + xsf::log_expit(-*x));
        Ok(())
    }
}

#[test]
fn round_trips_hold_far_into_both_tails() {
    for (law, below, above) in laws() {
        for r in grid(below, above).chain(grid(below.min(3.0), 3.0)) {
            let back = law.inverse(law.forward(r).unwrap()).unwrap();
            assert!((back - r).abs() < 1e-10, "{law} at {r}: {back}");
        }
    }
}

#[test]
fn densities_agree_with_differenced_jacobians() {
    let step = 1e-4;
    for (law, below, above) in laws() {
        for r in grid(below - 0.01, above) {
            // The derivative of the inverse is tame even where x spans many orders of magnitude.
            let [left, x, right] = [r - step, r, r + step].map(|r| law.forward(r).unwrap());
            let width = (right - left).min(1e-3 * (x - law.support().0));
            let [a, b] = [x - width / 2.0, x + width / 2.0];
            let slope = (law.inverse(b).unwrap() - law.inverse(a).unwrap()) / (b - a);
            let expected = normal::log_density(&[r]) + slope.ln();
            let got = law.log_density(x).unwrap();
            assert!((got - expected).abs() < 1e-4, "{law} at {r}: {got}, not {expected}");
        }
    }
}

#[test]
fn every_finite_r_lands_in_order_strictly_inside_with_a_finite_density() {
    let extreme = [
        Law::normal(0.0, 1e300),
        Law::half_normal(1e200),
        Law::inverse_gamma(1e-3, 1e-3),
        Law::beta(1e-3, 1e-3),
    ];
    let far = [1e3, 1e5, 1e20, 1e200, f64::MAX];
    for law in laws().into_iter().map(|case| case.0).chain(extreme.map(Result::unwrap)) {
        let (lower, upper) = law.support();
        let mut previous = lower;
        for r in far.iter().rev().map(|r| -r).chain(grid(45.0, 45.0)).chain(far) {
            let x = law.forward(r).unwrap();
            assert!(lower < x && x < upper && previous <= x, "{law} at {r}: {x} after {previous}");
            assert!(law.log_density(x).unwrap().is_finite(), "{law} at {r}");
            assert!(law.inverse(x).unwrap().is_finite(), "{law} at {r}");
            previous = x;
        }
    }
}

#[test]
fn laws_with_random_parameters_are_inverted_to_rounding() {
    let mut stream = stream(1, Purpose::Draws, 0);
    for _ in 0..60 {
        let [a, b, c] = [(); 3].map(|()| 10f64.powf(stream.random_range(-3.0..4.0)));
        let r: f64 = stream.random_range(-12.0..12.0);
        for law in [
            Law::truncated_normal(a, 1.0 + b, -c, 1.0 / c),
            Law::log_uniform(a, a + b),
            Law::gamma(a, b),
            Law::inverse_gamma(a, b),
            Law::beta(a, b),
            Law::student_t(a, b, c),
        ] {
            let law = law.unwrap();
            let x = law.forward(r).unwrap();
            // Where x is too coarse or too large to give r back, its surroundings must bracket r.
            let blur = 1e-13 * x.abs() + 1e-300;
            let [low, high] = [x - blur, x + blur].map(|x| law.inverse(x).unwrap());
            let bracketed = low - 1e-10 < r && r < high + 1e-10;
            assert!(bracketed || x.abs() > 1e300, "{law} at {r}: {x} covers {low} to {high}");
        }
    }
}

#[test]
fn ends_and_outside_points_never_give_nan() {
    for (law, ..) in laws() {
        let (lower, upper) = law.support();
        for (end, sign) in [(lower, -1.0), (upper, 1.0)] {
            let outside = end + sign * end.abs().max(1.0);
            assert_eq!(law.inverse(end).unwrap(), sign * INF, "{law}");
            assert_eq!(law.inverse(outside).unwrap(), sign * INF, "{law}");
            assert_eq!(law.log_density(outside).unwrap(), -INF, "{law}");
            assert!(!law.log_density(end).unwrap().is_nan(), "{law}");
            assert!(!law.inverse(sign * f64::MAX).unwrap().is_nan(), "{law}");
        }
    }
    let at_zero = |law: Result<Law>| law.unwrap().log_density(0.0).unwrap();
    let finite = [Law::uniform(0.0, 0.5), Law::gamma(1.0, 2.0), Law::beta(1.0, 2.0)].map(at_zero);
    assert_close(&finite, &[2f64.ln(); 3]);
    let pole = Prior::new([Law::gamma(0.5, 1.0).unwrap(), Law::exponential(1.0).unwrap()]).unwrap();
    assert_eq!([pole.log_density(&[0.0, 1.0]), pole.log_density(&[0.0, -1.0])], [INF, -INF]);
}

#[test]
fn bad_arguments_are_named() {
    let normal = || Law::normal(0.0, 1.0).unwrap();
    let zero = [0.0; 2];
    for (error, start) in [
        (Law::normal(f64::NAN, 1.0).err(), "mean"),
        (Law::normal(0.0, 0.0).err(), "sd"),
        (Law::truncated_normal(0.0, 1.0, f64::NAN, 1.0).err(), "lower"),
        (Law::truncated_normal(0.0, 1.0, 1e9, INF).err(), "mean"),
        (Law::uniform(1.0, 1.0).err(), "lower"),
        (Law::uniform(0.0, INF).err(), "upper"),
        (Law::uniform(1.0, 1f64.next_up()).err(), "Uniform"),
        (Law::uniform(f64::MIN, f64::MAX).err(), "Uniform"),
        (Law::log_uniform(0.0, 1.0).err(), "lower"),
        (Law::beta(1e20, 1.0).err(), "alpha"),
        (Law::gamma(1.0, -1.0).err(), "rate"),
        (Law::student_t(INF, 0.0, 1.0).err(), "df"),
        (normal().shifted_and_scaled(0.0, -1.0).err(), "scale"),
        (Prior::new([]).err(), "laws"),
        (Prior::named([("a", normal()), ("a", normal())]).err(), "laws"),
        (Gaussian::standard(0).err(), "dim"),
        (Gaussian::diagonal(&zero, &[1.0, 0.0]).err(), "sds"),
        (Gaussian::from_covariance(&zero, &[1.0; 3]).err(), "covariance must hold 4"),
        (Gaussian::from_covariance(&zero, &[0.1, 0.3, 0.3, 0.9]).err(), "covariance must be pos"),
        (Gaussian::from_precision(&zero, &[1.0, 2.0, 2.0, 1.0]).err(), "precision must be pos"),
        (
            Gaussian::from_precision(&zero, &[1e-40, 0.0, 1e-41, 1e-40]).err(),
            "precision must be sym",
        ),
    ] {
        let message = error.expect(start).to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

/// A batch gives the bits of its points taken one at a time, in both directions.
fn check_batch(map: &dyn Map) {
    let (dim, rs) = (map.dim(), Gaussian::standard(map.dim()).unwrap().random(70, 1).unwrap());
    let forward = map.eval_irt(&rs).unwrap();
    let back = map.eval_rt(&forward.points).unwrap();
    assert_eq!(map.eval_potential(&forward.points).unwrap(), back.potentials);
    assert_close(&back.potentials, &forward.potentials);
    for (i, (r, x)) in rs.chunks(dim).zip(forward.points.chunks(dim)).enumerate() {
        let (there, here) = (map.eval_irt(r).unwrap(), map.eval_rt(x).unwrap());
        assert_eq!((&there.points[..], there.potentials[0]), (x, forward.potentials[i]));
        assert_eq!(here.points, back.points[i * dim..][..dim]);
        assert_eq!(here.potentials[0], back.potentials[i]);
    }
}

#[test]
fn a_prior_is_the_product_of_its_laws() {
    let named = laws().into_iter().enumerate().map(|(i, case)| (format!("x{i}"), case.0));
    let prior = Prior::named(named).unwrap();
    check_batch(&prior);
    let r = Gaussian::standard(prior.dim()).unwrap().random(1, 2).unwrap();
    let x = prior.eval_irt(&r).unwrap().points;
    let each = |step: fn(&Law, f64) -> Result<f64>, at: &[f64]| -> Vec<f64> {
        prior.laws().iter().zip(at).map(|(law, &value)| step(law, value).unwrap()).collect()
    };
    assert_eq!(x, each(Law::forward, &r));
    assert_eq!(prior.eval_rt(&x).unwrap().points, each(Law::inverse, &x));
    assert_close(&[prior.log_density(&x)], &[each(Law::log_density, &x).iter().sum()]);

    let (last, from) = (prior.marginal(Subset::Last, 2).unwrap(), prior.dim() - 2);
    assert_eq!(last.names().unwrap(), &prior.names().unwrap()[from..]);
    assert_eq!(last.eval_irt(&r[from..]).unwrap().points, x[from..]);
    assert_eq!(last.eval_rt(&[0.0, 40.0]).unwrap_err().to_string(), "unlucky");
}

#[test]
fn saved_priors_and_gaussians_give_the_same_bits() {
    fn check<M: Map + serde::Serialize + serde::de::DeserializeOwned>(map: Result<M>) {
        let map = map.unwrap();
        let loaded: M = serde_json::from_str(&serde_json::to_string(&map).unwrap()).unwrap();
        assert_eq!(loaded.random(9, 1).unwrap(), map.random(9, 1).unwrap());
    }
    check(Prior::new(laws().into_iter().map(|case| case.0).filter(|law| !law.is_custom())));
    check(Gaussian::from_covariance(&[1.0, 2.0], &[2.0, 1.0, 1.0, 3.0]));
    check(Gaussian::diagonal(&[1.0, 2.0], &[2.0, 3.0]));
    assert!(serde_json::to_string(&Law::custom(Arc::new(Logistic)).unwrap()).is_err());
}

#[test]
fn a_precision_gives_its_inverse_as_the_covariance_at_any_scale() {
    for scale in [1.0, 1e-150, 1e150] {
        let precision = [1.0, scale, scale, 2.0 * scale * scale];
        let c = Gaussian::from_precision(&[0.0; 2], &precision).unwrap().covariance().unwrap();
        assert_close(&[c[0], c[1] * scale, c[3] * scale * scale], &[2.0, -1.0, 1.0]);
    }
}

#[test]
fn gaussians_match_an_autoregression_and_its_marginals() {
    let rho: f64 = 0.8;
    let covariance = |dim: usize| -> Vec<f64> {
        (0..dim * dim).map(|at| rho.powi((at / dim).abs_diff(at % dim) as i32)).collect()
    };
    for dim in [1, 2, 7, 40] {
        let mean: Vec<f64> = (0..dim).map(|i| i as f64).collect();
        let gaussian = Gaussian::from_covariance(&mean, &covariance(dim)).unwrap();
        check_batch(&gaussian);
        check_batch(&Gaussian::diagonal(&mean, &vec![0.3; dim]).unwrap());
        assert_eq!(gaussian.is_product(), dim == 1);

        let r = Gaussian::standard(dim).unwrap().random(1, 3).unwrap();
        let (noise, mut x) = ((1.0 - rho * rho).sqrt(), vec![r[0]]);
        (1..dim).for_each(|i| x.push(mean[i] + rho * (x[i - 1] - mean[i - 1]) + noise * r[i]));
        assert_close(&gaussian.eval_irt(&r).unwrap().points, &x);
        assert_close(&gaussian.eval_rt(&x).unwrap().points, &r);
        let expected = normal::log_density(&r) - (dim - 1) as f64 * noise.ln();
        assert_close(&[gaussian.log_density(&x)], &[expected]);

        let k = dim.div_ceil(2);
        let first = gaussian.marginal(Subset::First, k).unwrap();
        assert_close(&first.eval_irt(&r[..k]).unwrap().points, &x[..k]);
        let last = Gaussian::from_covariance(&mean[dim - k..], &covariance(k)).unwrap();
        let got = gaussian.marginal(Subset::Last, k).unwrap().random(3, 1).unwrap();
        assert_close(&got, &last.random(3, 1).unwrap());
    }
}
