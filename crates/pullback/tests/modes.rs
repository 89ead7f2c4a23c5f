//! The mode search, on posteriors whose modes are known.

use faer::{MatRef, Side};
use pullback::approximate::{LogDensity, Mode, ModeSearch, find_modes};
use pullback::math::normal;
use pullback::run::{Purpose, fill_normal, stream};
use pullback::{Error, Map, Result};
use pullback_problems::{self as problems, Problem};

/// Seeds for each case. `SEEDS=500 cargo test --test modes -- --nocapture` makes a survey.
fn seeds(default: u64) -> u64 {
    std::env::var("SEEDS").map_or(default, |count| count.parse().expect("SEEDS is a count"))
}

fn batched(f: impl Fn(&[f64]) -> f64) -> impl FnMut(&[f64], &mut [f64]) -> Result<()> {
    move |points, values| {
        assert!(!values.is_empty() && points.iter().all(|u| u.is_finite()));
        let points = points.chunks_exact(points.len() / values.len());
        values.iter_mut().zip(points).for_each(|(value, point)| *value = f(point));
        Ok(())
    }
}

/// Requires well-formed, `right` modes for every seed, and a median cost within `budget` beyond
/// the draws that every search begins with.
fn check(
    name: &str,
    dim: usize,
    budget: usize,
    f: impl Fn(&[f64]) -> f64,
    right: impl Fn(&[Mode]) -> bool,
) {
    let (mut costs, mut calls, mut empty, mut wrong) = (Vec::new(), 0, 0, Vec::new());
    for seed in 0..seeds(if dim > 8 { 1 } else { 3 }) {
        let mut stream = stream(seed, Purpose::Construction, 0);
        let mut points = vec![0.0; 1000 * dim];
        fill_normal(&mut stream, &mut points);
        let values: Vec<f64> = points.chunks_exact(dim).map(&f).collect();
        let mut cost = 0;
        let mut counted = |points: &[f64], values: &mut [f64]| {
            (cost, calls) = (cost + values.len(), calls + 1);
            batched(&f)(points, values)
        };
        let modes = find_modes(&mut counted, dim, (&points, &values), &mut stream).unwrap();
        assert!(modes.is_sorted_by(|a, b| a.log_mass >= b.log_mass) && modes.len() <= 128);
        for mode in &modes {
            let precision = MatRef::from_row_major_slice(&mode.precision, dim, dim);
            assert!(precision == precision.transpose() && precision.llt(Side::Lower).is_ok());
            assert!(mode.log_density == f(&mode.centre) && mode.log_mass.is_finite());
        }
        costs.push(cost);
        empty += usize::from(modes.is_empty());
        if !right(&modes) {
            let summary = |m: &Mode| (m.centre[0], m.precision[0], m.log_density, m.log_mass);
            wrong.push((seed, modes.iter().take(4).map(summary).collect::<Vec<_>>()));
        }
    }
    costs.sort_unstable();
    let (n, median, most) = (costs.len(), costs[costs.len() / 2], costs[costs.len() - 1]);
    println!(
        "{name:24} d={dim:<3} wrong {}/{n}, empty {empty}; evaluations {median} (most {most}) in {} batches",
        wrong.len(),
        calls / n
    );
    assert!(wrong.is_empty(), "{name}: {:.3?}", &wrong[..wrong.len().min(3)]);
    let scouts = if dim > 600 { 0 } else { (4800 / dim).clamp(256, 2400) };
    assert!(median <= budget + scouts, "{name} took {median} evaluations");
}

fn squared_distance(u: &[f64], centre: f64) -> f64 {
    u.iter().map(|u| (u - centre).powi(2)).sum()
}

/// The log density of N(centre (1, ..., 1), sd² I).
fn gaussian(u: &[f64], centre: f64, sd: f64) -> f64 {
    -0.5 * squared_distance(u, centre) / (sd * sd)
        - u.len() as f64 * (normal::LOG_SQRT_2PI + sd.ln())
}

fn log_add(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}

/// Whether the mode is that Gaussian, with the given log mass.
fn fits(mode: &Mode, centre: f64, sd: f64, log_mass: f64) -> bool {
    let dim = mode.centre.len();
    let error = |i: usize| mode.precision[i] * sd * sd - f64::from(i.is_multiple_of(dim + 1));
    squared_distance(&mode.centre, centre).sqrt() < 0.05 * sd
        && (0..dim * dim).all(|i| error(i).abs() < 0.02)
        && (mode.log_mass - log_mass).abs() < 0.02
}

fn only(right: impl Fn(&Mode) -> bool) -> impl Fn(&[Mode]) -> bool {
    move |modes| matches!(modes, [mode] if right(mode))
}

fn check_problem(problem: &Problem, budget: usize, right: impl Fn(&[Mode]) -> bool) {
    let log_posterior = |u: &[f64]| {
        let mut x = u.to_vec();
        problem.prior.forward(&mut x, None).unwrap();
        (problem.log_likelihood)(&x) + normal::log_density(u)
    };
    check(problem.name, problem.dim(), budget, log_posterior, right);
}

#[test]
fn finds_the_modes_of_the_multimodal_problems() {
    let shares = |modes: &[Mode], problem: &Problem| -> Vec<f64> {
        modes.iter().map(|mode| (mode.log_mass - problem.log_evidence.unwrap()).exp()).collect()
    };
    // One mode on the upper ridge, and one on each arm of the lower.
    check_problem(&problems::banana(), 6000, |modes| modes.len() == 3);
    let sir = problems::sir();
    check_problem(&sir, 5000, |modes| {
        modes.len() == 2 && (shares(modes, &sir).iter().sum::<f64>() - 1.0).abs() < 0.2
    });
    let mixture = problems::mixture();
    check_problem(&mixture, 10_000, |modes| {
        let mut pairs = shares(modes, &mixture).into_iter().zip([0.6, 0.3, 0.1]);
        modes.len() == 3 && pairs.all(|(share, weight)| (share / weight - 1.0).abs() < 0.2)
    });
}

#[test]
fn finds_the_global_mode_of_the_other_problems() {
    let cases = [
        (problems::predator_prey(), 10_000),
        (problems::lynx_hare(), 10_000),
        (problems::lorenz96(), 20_000),
        (problems::darcy(), 30_000),
    ];
    for (problem, budget) in cases {
        check_problem(&problem, budget, |modes| {
            modes.first().is_some_and(|mode| {
                let x = problem.prior.eval_irt(&mode.centre).unwrap().points;
                (0..x.len()).all(|i| (x[i] - problem.mean[i]).abs() < 1.5 * problem.sd[i])
                    && problem.log_evidence.is_none_or(|log_z| (mode.log_mass - log_z).abs() < 1.0)
            })
        });
    }
}

fn narrow_and_wide(u: &[f64]) -> f64 {
    log_add(0.7_f64.ln() + gaussian(u, 2.0, 0.02), 0.3_f64.ln() + gaussian(u, -2.0, 0.5))
}

#[test]
fn finds_a_narrow_heavy_mode_beside_a_wide_light_one() {
    check(
        "narrow and wide",
        2,
        4000,
        narrow_and_wide,
        |modes| matches!(modes, [a, b] if fits(a, 2.0, 0.02, 0.7_f64.ln()) && fits(b, -2.0, 0.5, 0.3_f64.ln())),
    );
}

#[test]
fn fits_gaussians_at_any_place_width_and_height() {
    for (name, centre, sd, shift) in [
        ("the prior", 0.0, 1.0, 0.0),
        ("6 away", 6.0, 0.3, 0.0),
        ("50 away", 50.0, 0.3, 0.0),
        ("1000 away", -1000.0, 1.0, 0.0),
        ("1e-5 wide", 0.5, 1e-5, 0.0),
        ("1e-7 wide", 0.5, 1e-7, 0.0),
        ("1000 away, 1e-5 wide", 1000.0, 1e-5, 0.0),
        ("shifted up", 0.5, 0.01, 1e6),
        ("shifted down", 0.5, 1e-5, -1e6),
    ] {
        for dim in [1, 2, 8] {
            let f = |u: &[f64]| gaussian(u, centre, sd) + shift;
            check(name, dim, 3000 + 500 * dim, f, only(|mode| fits(mode, centre, sd, shift)));
        }
    }
}

#[test]
fn fits_gaussians_that_are_narrow_in_some_oblique_directions() {
    for (name, sds) in [
        ("oblique 1e-5", vec![1e-5, 1.0]),
        ("oblique 1e-7", vec![1e-7, 1.0]),
        ("correlation 0.9999", vec![1e-5 * 1.9999_f64.sqrt(), 1e-7]),
        ("oblique 1e-7", vec![1e-7, 1.0, 1.0, 1.0, 1.0, 1.0]),
        ("oblique, every scale", (0..8).map(|k| 0.1_f64.powi(k)).collect()),
        ("oblique, every scale", (0..40).map(|k| 0.75_f64.powi(k)).collect()),
    ] {
        let dim = sds.len();
        // The axes are those of the discrete cosine transform.
        let f = |u: &[f64]| -> f64 {
            let along = |k: usize| -> f64 {
                let angle =
                    |i: usize| (i as f64 + 0.5) * k as f64 * std::f64::consts::PI / dim as f64;
                let scale = (if k == 0 { 1.0 } else { 2.0 } / dim as f64).sqrt();
                (0..dim).map(|i| scale * angle(i).cos() * (u[i] - 0.5)).sum()
            };
            (0..dim).map(|k| gaussian(&[along(k)], 0.0, sds[k])).sum()
        };
        let top = f(&vec![0.5; dim]);
        let right = only(|mode| mode.log_mass.abs() < 0.05 && top - mode.log_density < 0.01);
        check(name, dim, 2000 + 1000 * dim, f, right);
    }
}

#[test]
fn fits_narrow_peaks_that_are_not_quadratic() {
    type Shape = fn(f64) -> f64;
    let shapes: [(&str, Shape); 5] = [
        ("heavy tails", |z| -3.0 * (z * z / 5.0).ln_1p()),
        ("straight tails", |z| -z.hypot(1.0)),
        ("skewed", |z| z - z.exp()),
        ("flat top", |z| -z.powi(4)),
        ("cusp", |z| -z.abs()),
    ];
    for (name, shape) in shapes {
        let mass: f64 = (-5000..5000).map(|i| shape(0.01 * f64::from(i)).exp() * 0.01).sum();
        for (dim, width) in [(1, 1e-7), (3, 1e-5)] {
            let f =
                |u: &[f64]| u.iter().map(|u| shape((u - 0.5) / width) - (mass * width).ln()).sum();
            // Near the top, and with each width right to a factor of 4.
            let right = |mode: &Mode| {
                squared_distance(&mode.centre, 0.5).sqrt() < width
                    && mode.log_mass.abs() < dim as f64 * 4_f64.ln()
            };
            // A climb can stop on a crease that runs down from a cusp.
            check(name, dim, 6000 * dim, f, |modes| {
                modes.first().is_some_and(right) && (modes.len() == 1 || name == "cusp")
            });
        }
    }
}

#[test]
fn copes_with_a_bounded_support() {
    for outside in [f64::NEG_INFINITY, -1e30] {
        for (dim, sd) in [(1, 0.3), (2, 0.3), (5, 0.3), (5, 1e-4)] {
            let cut = |edge: f64| {
                move |u: &[f64]| {
                    let inside = u.iter().sum::<f64>() >= edge * dim as f64;
                    if inside { gaussian(u, 0.5, sd) } else { outside }
                }
            };
            let exact = || only(|mode| fits(mode, 0.5, sd, 0.0));
            check("near an edge", dim, 10_000, cut(0.4), exact());
            check("on an edge", dim, 10_000, cut(0.5), exact());
            // The highest point is on the edge, one deviation from the Gaussian's centre.
            let edge = 0.5 + sd / (dim as f64).sqrt();
            check("beyond an edge", dim, 10_000, cut(edge), |modes| {
                modes.iter().all(|mode| {
                    squared_distance(&mode.centre, edge).sqrt() < 2.0 * sd
                        && (0.5..2.0).contains(&(mode.precision[0] * sd * sd))
                })
            });
        }
        let island = |u: &[f64]| {
            if squared_distance(u, 1.5) < 0.1 { gaussian(u, 1.5, 0.05) } else { outside }
        };
        check("an island", 2, 4000, island, only(|mode| fits(mode, 1.5, 0.05, 0.0)));
    }
}

#[test]
fn follows_a_thin_curved_ridge_to_its_top() {
    for width in [1e-2, 1e-3] {
        let f =
            |u: &[f64]| gaussian(&u[..1], 0.5, 0.5) + gaussian(&[u[1] - u[0] * u[0]], 0.25, width);
        check("a curved ridge", 2, 20_000, f, |modes| {
            !modes.is_empty() && modes.iter().all(|mode| squared_distance(&mode.centre, 0.5) < 0.01)
        });
    }
}

#[test]
fn finds_many_equal_modes() {
    for dim in [2, 3, 4] {
        let f = |u: &[f64]| u.iter().map(|u| gaussian(&[u.abs()], 1.0, 0.05)).sum();
        check("a mode in each orthant", dim, 3000 << dim, f, |modes| modes.len() == 1 << dim);
    }
}

#[test]
fn floors_the_precision_of_flat_directions() {
    check(
        "flat directions",
        3,
        4000,
        |u| gaussian(&u[..1], 1.0, 0.01),
        only(|mode| {
            (mode.precision[0] / 1e4 - 1.0).abs() < 1e-3 && (mode.precision[4] - 0.5).abs() < 1e-3
        }),
    );
}

#[test]
fn gives_up_cheaply_where_there_is_no_smooth_hill() {
    let noise = |u: &[f64]| (1e15 * (u[0] + 0.7 * u[1])).sin();
    check("nothing", 2, 2000, |_| f64::NEG_INFINITY, <[Mode]>::is_empty);
    check("a plateau", 2, 2000, |_| -1e30, <[Mode]>::is_empty);
    check("steps", 2, 4000, |u| (3.0 * gaussian(u, 1.0, 0.3)).floor(), <[Mode]>::is_empty);
    let stepped = |u: &[f64]| (3.0 * gaussian(u, 1.0, 0.3)).floor() + normal::log_density(u);
    check("steps on the prior", 2, 10_000, stepped, <[Mode]>::is_empty);
    check(
        "slight noise",
        2,
        4000,
        |u| gaussian(u, 1.0, 0.3) + 1e-6 * noise(u),
        only(|mode| fits(mode, 1.0, 0.3, 0.0)),
    );
    check(
        "single precision",
        2,
        4000,
        |u| f64::from((gaussian(u, 1.0, 0.3) - 100.0) as f32) + 100.0,
        only(|mode| fits(mode, 1.0, 0.3, 0.0)),
    );
    for size in [1.0, 0.1, 0.01, 1e-3] {
        check(
            "noise",
            2,
            6000,
            |u| gaussian(u, 1.0, 0.3) + size * noise(u),
            |modes| modes.iter().all(|mode| (0.25..4.0).contains(&(mode.precision[0] * 0.09))),
        );
    }
    check("too many dimensions", 601, 0, normal::log_density, <[Mode]>::is_empty);
}

#[test]
fn climbs_from_given_starts_and_skips_known_modes() {
    let mut search = ModeSearch::new(2).unwrap();
    let mut climb = |start: [f64; 2], f: &mut LogDensity| {
        search.climb_from(f, (&start, &[narrow_and_wide(&start)]))
    };
    let mut failing = |_: &[f64], _: &mut [f64]| Err(Error::Failed("called".into()));
    assert!(climb([0.0, 0.0], &mut batched(narrow_and_wide)).unwrap());
    assert!(!climb([-2.3, -1.5], &mut failing).unwrap());
    assert!(!climb([0.0, -7.0], &mut batched(narrow_and_wide)).unwrap());
    assert_eq!(climb([2.1, 2.0], &mut failing).unwrap_err().to_string(), "called");
    assert!(climb([2.1, 2.0], &mut batched(narrow_and_wide)).unwrap());
    assert_eq!(search.modes().len(), 2);
}

#[test]
fn refuses_bad_arguments_by_name() {
    let refusal = |dim, known| {
        let mut stream = stream(0, Purpose::Construction, 0);
        find_modes(&mut batched(|_| 0.0), dim, known, &mut stream).unwrap_err().to_string()
    };
    assert!(refusal(0, (&[], &[])).starts_with("dim "));
    assert!(refusal(2, (&[0.0; 3], &[0.0; 2])).starts_with("known "));
    assert!(refusal(1, (&[f64::NAN], &[0.0])).starts_with("known "));
}
