//! The transport and the cross, against interpolation and quadrature done the slow way.

use std::collections::HashSet;
use std::sync::Arc;

use rand::RngExt;

use super::train::Core;
use super::{Basis, Flow, Grid, Growth, LogProduct, Rosenblatt, TensorTrain, TrainCross};
use crate::map::{Direction, Subset, TrainLayer};
use crate::math::dispatch::instruction_sets;
use crate::math::normal::{from_signed_tails, to_signed_tails};
use crate::run::{Purpose, Stream, fill_normal, stream};

fn grid(order: usize, num_elems: usize) -> Arc<Grid> {
    Arc::new(Grid::new(Basis::lagrange_p(order, num_elems).unwrap()))
}

/// A rough train with these inner ranks. Its entries change sign, so its square has zeros.
fn random_train(grid: Arc<Grid>, ranks: &[usize], random: &mut Stream) -> TensorTrain {
    let (ranks, size) = ([&[1], ranks, &[1]].concat(), grid.basis.size());
    let cores = ranks.windows(2).map(|ranks| {
        let mut core = Core::from_fn(ranks[0], ranks[1], size, |_, _, _| 0.0);
        fill_normal(random, &mut core.values);
        core
    });
    let cores: Vec<_> = cores.collect();
    TensorTrain { grids: vec![grid; cores.len()], cores }
}

/// g at probabilities v, by Lagrange's formula.
fn value(train: &TensorTrain, vs: &[f64]) -> f64 {
    let nodes: Vec<f64> = train.grids[0].nodes.iter().map(|&u| xsf::ndtr(u)).collect();
    let order = train.grids[0].basis.order();
    let mut row = vec![1.0];
    for (core, v) in train.cores.iter().zip(vs) {
        let v = v.clamp(nodes[0], nodes[nodes.len() - 1]);
        let first = (nodes.partition_point(|&node| node < v).max(1) - 1) / order * order;
        let mut next = vec![0.0; core.right];
        for i in first..=first + order {
            let others = (first..=first + order).filter(|&j| j != i);
            let weight: f64 = others.map(|j| (v - nodes[j]) / (nodes[i] - nodes[j])).product();
            for (b, next) in next.iter_mut().enumerate() {
                *next +=
                    weight * (0..core.left).map(|a| row[a] * core.function(a, b)[i]).sum::<f64>();
            }
        }
        row = next;
    }
    row[0]
}

/// ∫ f from 0 to `upper`, exact for the square of a function of the basis.
fn integral(grid: &Grid, upper: f64, f: &dyn Fn(f64) -> f64) -> f64 {
    let inner = grid.nodes.iter().step_by(grid.basis.order()).map(|&u| xsf::ndtr(u));
    let ends: Vec<f64> =
        [0.0].into_iter().chain(inner.filter(|&v| v < upper)).chain([upper]).collect();
    let (points, weights) = xsf::roots_legendre(grid.basis.order() + 1);
    let piece = |ends: &[f64]| -> f64 {
        let half = (ends[1] - ends[0]) / 2.0;
        points.iter().zip(&weights).map(|(x, w)| half * w * f(ends[0] + half * (x + 1.0))).sum()
    };
    ends.windows(2).map(piece).sum()
}

/// ∫ g² over every coordinate that is `None`.
fn marginal(train: &TensorTrain, vs: &[Option<f64>]) -> f64 {
    let Some(free) = vs.iter().position(Option::is_none) else {
        return value(train, &vs.iter().flatten().copied().collect::<Vec<_>>()).powi(2);
    };
    integral(&train.grids[0], 1.0, &|v| {
        marginal(train, &[&vs[..free], &[Some(v)], &vs[free + 1..]].concat())
    })
}

fn probability(tail: f64) -> f64 {
    if tail < 0.0 { -tail } else { 1.0 - tail }
}

/// Mostly uniform probabilities, with one in four far out.
fn random_tails(len: usize, random: &mut Stream) -> Vec<f64> {
    let mut tail = |_| {
        let scale = if random.random_bool(0.25) { random.random_range(-20.0..0.0) } else { 0.0 };
        random.random_range(-0.5..0.5) * f64::exp(scale)
    };
    (0..len).map(&mut tail).collect()
}

/// The images, and the log densities.
fn send(map: &Rosenblatt, flow: Flow, tails: &[f64]) -> (Vec<f64>, Vec<f64>) {
    let (mut images, mut densities) =
        (tails.to_vec(), vec![LogProduct::ONE; tails.len() / map.dim()]);
    map.transport(flow, &mut images, &mut densities);
    (images, densities.iter().map(|density| density.ln()).collect())
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= tolerance, "{found:e} is not {expected:e}");
    }
}

fn probabilities(tails: &[f64]) -> Vec<f64> {
    tails.iter().copied().map(probability).collect()
}

#[test]
fn distribution_functions_and_densities_agree_with_quadrature() {
    let mut random = stream(1, Purpose::Draws, 0);
    let cases: [(usize, usize, &[usize], f64); 8] = [
        (1, 1, &[], 0.3),
        (1, 30, &[4], 1e-4),
        (1, 47, &[17], 1e-4),
        (1, 5, &[3, 9], 1e-2),
        (1, 2, &[12, 7], 1e-8),
        (2, 3, &[5, 2], 1e-4),
        (3, 4, &[10], 0.5),
        (8, 2, &[3], 1e-4),
    ];
    for (order, num_elems, ranks, defensive) in cases {
        let train = random_train(grid(order, num_elems), ranks, &mut random);
        let dim = train.dim();
        let norm = marginal(&train, &vec![None; dim]);
        let leading = |vs: &[f64]| {
            let vs: Vec<_> = (0..dim).map(|k| vs.get(k).copied()).collect();
            (1.0 - defensive) * marginal(&train, &vs) / norm + defensive
        };
        let tails = random_tails(10 * dim, &mut random);
        let (mut cdfs, mut log_densities) = (Vec::new(), Vec::new());
        for vs in probabilities(&tails).chunks(dim) {
            for k in 0..dim {
                let mass =
                    integral(&train.grids[0], vs[k], &|v| leading(&[&vs[..k], &[v]].concat()));
                cdfs.push(mass / leading(&vs[..k]));
            }
            log_densities.push(leading(vs).ln());
        }
        for arch in instruction_sets() {
            let map = Rosenblatt::for_arch(train.clone(), defensive, arch);
            let (images, found) = send(&map, Flow::Cdf, &tails);
            // The slow way works in Φ(u), and so has only 12 digits near the upper end.
            assert_close(&probabilities(&images), &cdfs, 1e-10);
            assert_close(&found, &log_densities, 1e-9);
            let (back, found) = send(&map, Flow::Quantile, &images);
            assert_close(&probabilities(&back), &probabilities(&tails), 1e-10);
            // Near a zero of g the quantile is ill-conditioned, so take the density where it landed.
            let landed = probabilities(&back);
            let expected: Vec<f64> = landed.chunks(dim).map(|vs| leading(vs).ln()).collect();
            assert_close(&found, &expected, 1e-9);
        }
    }
}

#[test]
fn first_and_last_marginals_agree_with_quadrature_and_have_unit_mass() {
    let mut random = stream(2, Purpose::Draws, 0);
    for (order, num_elems) in [(1, 5), (2, 2)] {
        let train = random_train(grid(order, num_elems), &[3, 4], &mut random);
        let (whole, norm) = (TrainLayer::new(train.clone(), 0.01), marginal(&train, &[None; 3]));
        for (subset, k) in
            [Subset::First, Subset::Last].into_iter().flat_map(|end| [(end, 1), (end, 2)])
        {
            let layer = whole.marginal(subset, k).unwrap();
            let density = |vs: &[f64]| {
                let mut tails: Vec<f64> =
                    vs.iter().map(|&v| if v < 0.5 { -v } else { 1.0 - v }).collect();
                let mut ratio = [LogProduct::ONE];
                layer.transport(Direction::Inverse, &mut tails, &mut ratio);
                ratio[0].ln().exp()
            };
            for vs in probabilities(&random_tails(10 * k, &mut random)).chunks(k) {
                let mut all = [None; 3];
                let first = if subset == Subset::First { 0 } else { 3 - k };
                all[first..].iter_mut().zip(vs).for_each(|(slot, &v)| *slot = Some(v));
                assert_close(&[density(vs)], &[0.99 * marginal(&train, &all) / norm + 0.01], 1e-10);
            }
            let mass = integral(&train.grids[0], 1.0, &|v| match k {
                1 => density(&[v]),
                _ => integral(&train.grids[0], 1.0, &|w| density(&[v, w])),
            });
            assert_close(&[mass], &[1.0], 1e-12);
        }
    }
}

/// Trains of every awkward size, each with a batch whose points often begin alike.
fn random_cases(seed: u64) -> impl Iterator<Item = (TensorTrain, Vec<f64>)> {
    (0..40).map(move |case| {
        let mut random = stream(seed, Purpose::Draws, case);
        let order = if random.random_bool(0.6) { 1 } else { random.random_range(2..=8) };
        let grid = grid(order, random.random_range(1..=40 / order));
        let (dim, most) = (random.random_range(1..6), random.random_range(1..26));
        let ranks: Vec<usize> = (1..dim).map(|_| random.random_range(1..=most)).collect();
        let mut tails = random_tails(dim * random.random_range(2..150), &mut random);
        for start in (dim..tails.len()).step_by(dim) {
            let shared = random.random_range(0..=dim);
            tails.copy_within(start - dim..start - dim + shared, start);
        }
        (random_train(grid, &ranks, &mut random), tails)
    })
}

#[test]
fn every_instruction_set_inverts_the_others() {
    for (train, tails) in random_cases(3) {
        let maps = instruction_sets()
            .into_iter()
            .map(|arch| Rosenblatt::for_arch(train.clone(), 1e-2, arch));
        let maps: Vec<_> = maps.collect();
        for (there, back) in
            maps.iter().flat_map(|there| maps.iter().map(move |back| (there, back)))
        {
            let (images, log_densities) = send(there, Flow::Quantile, &tails);
            let (returned, again) = send(back, Flow::Cdf, &images);
            let ratios: Vec<f64> = returned.iter().zip(&tails).map(|(a, b)| a / b).collect();
            assert_close(&ratios, &vec![1.0; tails.len()], 1e-9);
            assert_close(&again, &log_densities, 1e-9);
        }
    }
}

#[test]
fn a_point_has_the_same_bits_in_any_batch() {
    for (train, tails) in random_cases(4) {
        for arch in instruction_sets() {
            let map = Rosenblatt::for_arch(train.clone(), 1e-6, arch);
            for flow in [Flow::Quantile, Flow::Cdf] {
                let together = send(&map, flow, &tails);
                // Nor may an earlier call leave anything behind.
                send(&map, flow, &vec![f64::NAN; tails.len()]);
                for len in [1, 3, 11] {
                    let parts = tails.chunks(len * map.dim()).map(|part| send(&map, flow, part));
                    let (images, logs): (Vec<_>, Vec<_>) = parts.unzip();
                    assert!(
                        (images.concat(), logs.concat()) == together,
                        "{arch:?} {flow:?} {len}"
                    );
                }
            }
        }
    }
}

/// All the mass lies near u = −2.5, and the density there is so high that τ counts for nothing.
/// Positions above 0 then have upper tails far below rounding error.
#[test]
fn tails_keep_their_digits_across_the_centre_and_densities_do_not_overflow() {
    let (grid, dim) = (grid(1, 30), 300);
    let bump = |_, _, node: usize| (-4.0 * (grid.nodes[node] + 2.5).powi(2)).exp();
    let cores = vec![Core::from_fn(1, 1, grid.basis.size(), bump); dim];
    let single = Rosenblatt::new(
        TensorTrain { grids: vec![grid.clone()], cores: cores[..1].to_vec() },
        1e-30,
    );
    let map = Rosenblatt::new(TensorTrain { grids: vec![grid; dim], cores }, 1e-4);
    for exponent in 1..40 {
        let mut tails = vec![0.3; dim];
        tails[dim - 1] = 0.1f64.powi(exponent);
        let (images, log_density) = send(&map, Flow::Quantile, &tails);
        let (back, again) = send(&map, Flow::Cdf, &images);
        assert_close(&[back[dim - 1] / tails[dim - 1], again[0]], &[1.0, log_density[0]], 1e-10);
        if exponent < 20 {
            let expected =
                send(&single, Flow::Cdf, &images).1.iter().sum::<f64>() + (-1e-4f64).ln_1p();
            assert!(expected > f64::MAX.ln());
            assert_close(&log_density, &[expected], 1e-8);
        }
    }
}

#[test]
fn the_cross_recovers_a_function_of_low_rank_at_any_scale() {
    // A sum of three products.
    let g = |us: &[f64]| -> f64 {
        let product = |shift: f64| {
            (1..)
                .zip(us)
                .map(|(k, u)| (-(u - shift).powi(2) / f64::from(8 * k)).exp())
                .product::<f64>()
        };
        product(-2.0) + 0.5 * product(0.0) + 2.0 * product(2.5)
    };
    let growth =
        Growth { kick: 2, min_columns: 1, max_rank: 10, tolerance: 1e-11, fibre_tolerance: None };
    for (grid, dim, offset) in [(grid(1, 12), 5, 0.0), (grid(3, 3), 4, 1e3), (grid(1, 7), 1, -1e3)]
    {
        let mut random = stream(5, Purpose::Draws, 0);
        let (mut cross, mut seen, mut train) =
            (TrainCross::new(&vec![grid.basis; dim]), HashSet::new(), None);
        for sweep in 0..4 {
            let (mut probes, budget) = (vec![0.0; 32 * dim], seen.len() + cross.cross.cost(growth));
            fill_normal(&mut random, &mut probes);
            let mut log_g = |points: &[f64], values: &mut [f64]| {
                for (point, value) in points.chunks(dim).zip(values) {
                    assert!(seen.insert(format!("{point:?}")), "{point:?} is evaluated twice");
                    *value = g(point).ln() + offset;
                }
                Ok(())
            };
            train = cross.sweep(&mut log_g, &probes, growth).unwrap();
            assert!(seen.len() <= budget);
            // Sweeps in both directions are checked.
            if let Some(train) = train.as_ref().filter(|_| sweep >= 2) {
                assert_eq!(train.ranks(), vec![3; dim - 1]);
                let mut ratio = || {
                    let us: Vec<f64> = (0..dim)
                        .map(|_| grid.nodes[random.random_range(0..grid.nodes.len())])
                        .collect();
                    value(train, &us.iter().map(|&u| xsf::ndtr(u)).collect::<Vec<_>>()) / g(&us)
                };
                let scale = ratio();
                assert_close(
                    &(0..100).map(|_| ratio() / scale).collect::<Vec<_>>(),
                    &[1.0; 100],
                    1e-7,
                );
            }
        }
        assert!(train.is_some());
    }
}

#[test]
fn the_cross_says_when_it_finds_only_zeros() {
    let growth =
        Growth { kick: 2, min_columns: 2, max_rank: 4, tolerance: 0.0, fibre_tolerance: None };
    let mut zero = |_: &[f64], values: &mut [f64]| {
        values.fill(f64::NEG_INFINITY);
        Ok(())
    };
    let train =
        TrainCross::new(&[grid(1, 6).basis; 2]).sweep(&mut zero, &[0.0, 1.0, -1.0, 2.0], growth);
    assert!(train.unwrap().is_none());
}

/// The potential of a layer, plus a weighted sum of its images.
fn weighted_images(
    map: &Rosenblatt,
    flow: Flow,
    point: &[f64],
    weights: &[f64],
) -> (f64, Vec<f64>) {
    let mut tails = point.to_vec();
    to_signed_tails(&mut tails);
    let (mut images, log_ratio) = send(map, flow, &tails);
    from_signed_tails(&mut images);
    (
        images.iter().zip(weights).map(|(image, weight)| image * weight).sum::<f64>()
            - log_ratio[0],
        images,
    )
}

#[test]
fn gradients_agree_with_differences_for_every_instruction_set() {
    // Elements of order 8 keep only 11 digits, so the step is long and the difference of high order.
    const STEP: f64 = 1e-5;
    for (case, (train, _)) in (0..).zip(random_cases(6)) {
        let (dim, mut random) = (train.dim(), stream(7, Purpose::Draws, case));
        let mut numbers = vec![0.0; 2 * dim];
        fill_normal(&mut random, &mut numbers);
        let (point, weights) = numbers.split_at_mut(dim);
        point.iter_mut().for_each(|u| *u *= [1.0, 2.0, 7.0][case as usize % 3]);
        for (arch, flow) in instruction_sets()
            .into_iter()
            .flat_map(|arch| [(arch, Flow::Quantile), (arch, Flow::Cdf)])
        {
            let map = Rosenblatt::for_arch(train.clone(), 1e-2, arch);
            let (images, mut gradient) =
                (weighted_images(&map, flow, point, weights).1, weights.to_vec());
            let sides = if flow == Flow::Cdf { [&*point, &images] } else { [&images, &*point] };
            map.pull_back(flow, sides, true, &mut gradient);
            let difference = |k: usize| {
                let at = |step: f64| {
                    let mut moved = point.to_vec();
                    moved[k] += step;
                    weighted_images(&map, flow, &moved, weights).0
                };
                (8.0 * (at(STEP) - at(-STEP)) - at(2.0 * STEP) + at(-2.0 * STEP)) / (12.0 * STEP)
            };
            let size = gradient.iter().fold(1.0, |size: f64, slope| size.max(slope.abs()));
            assert_close(&gradient, &(0..dim).map(difference).collect::<Vec<_>>(), 1e-5 * size);
        }
    }
}
