use std::sync::Arc;

use rand::RngExt;

use super::{Call, Elementwise, Family, Graph, Piece};
use crate::distribution::{Gaussian, Law, Prior};
use crate::model::Model;
use crate::run::{Purpose, Stream, stream};

fn numbers(random: &mut Stream, len: usize) -> Vec<f64> {
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// (a, b) ↦ (sin a₀ b₀, a₁ b₁), with the first derivative that `supplied` picks, or none.
fn bent(supplied: usize) -> Piece {
    let rows = |x: &[f64]| [x[0].cos() * x[2], 0.0, x[0].sin(), 0.0, 0.0, x[3], 0.0, x[1]];
    let piece = Piece::new(&[2, 2], &[2], |x| Ok(vec![x[0].sin() * x[2], x[1] * x[3]])).unwrap();
    match supplied {
        0 => piece.with_jacobian(move |x| Ok(rows(x).to_vec())),
        1 => {
            piece.with_gradient(move |x, s| Ok(super::derivatives::transposed_product(&rows(x), s)))
        }
        2 => piece.with_apply_jacobian(move |x, v| Ok(super::derivatives::product(&rows(x), v))),
        _ => piece.cached(),
    }
}

/// Every wire between its nodes has size 2. Sources are drawn with repeats, so paths fork and meet.
fn random_graph(random: &mut Stream, depth: usize) -> Piece {
    let mut graph = Graph::default().input("a", 2).input("b", 2);
    let mut names = vec!["a".to_string(), "b".to_string()];
    for at in 0..random.random_range(1..7) {
        let piece = match random.random_range(0..9 + depth) {
            0 => Piece::affine(&numbers(random, 4), &numbers(random, 2)).unwrap(),
            1 => Piece::elementwise(Elementwise::Tanh, 2).unwrap(),
            2 => Piece::sum(2, 3).unwrap(),
            3 => Piece::constant(&numbers(random, 2)).unwrap(),
            4 => Graph::default()
                .input("a", 2)
                .input("b", 2)
                .node("both", Piece::join(&[2, 2]).unwrap(), &["a", "b"])
                .node("cut", Piece::split(&[1, 2, 1]).unwrap(), &["both"])
                .build(&["cut[1]"])
                .unwrap(),
            5 | 6 => bent(random.random_range(0..4)),
            7 => Piece::product(2).unwrap(),
            8 => Piece::take(&[1, random.random_range(0..2)], 2).unwrap(),
            _ => random_graph(random, depth - 1),
        };
        let mut pick = || names[random.random_range(0..names.len())].clone();
        let sources: Vec<String> = piece.input_sizes().iter().map(|_| pick()).collect();
        names.extend((0..piece.output_sizes().len()).map(|output| format!("{at}[{output}]")));
        graph = graph.node(&at.to_string(), piece, &sources);
    }
    graph.build(&names[names.len() - 2..]).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * (1.0 + b.abs());
    assert!(found.iter().zip(expected).all(is_close), "{found:?} is not {expected:?}");
}

/// Compares with a piece that knows only the values. Rounding leaves about ε / h in a first
/// difference and ε / (h h') in a second, or 4e-11 and 4e-7 for each unit of the values.
#[track_caller]
fn assert_agrees_with_differences(piece: &Piece, x: &[f64], random: &mut Stream) {
    let copy = piece.clone();
    let plain = Piece::new(&[x.len()], piece.output_sizes(), move |x| copy.evaluate(x)).unwrap();
    let (v, s) = (numbers(random, x.len()), numbers(random, piece.output_dim()));
    let both = |tolerance, call: &dyn Fn(&Piece) -> crate::Result<Vec<f64>>| {
        assert_close(&call(piece).unwrap(), &call(&plain).unwrap(), tolerance);
    };
    both(1e-7, &|piece| piece.gradient(x, &s));
    both(1e-7, &|piece| piece.jacobian(x));
    both(1e-7, &|piece| piece.apply_jacobian(x, &v));
    both(1e-4, &|piece| piece.apply_hessian(x, &v, &s));
}

#[test]
fn derivatives_of_random_graphs_agree_with_differences() {
    for seed in 0..300 {
        let random = &mut stream(seed, Purpose::Draws, 0);
        let (graph, x) = (random_graph(random, 2), numbers(random, 4));
        assert_agrees_with_differences(&graph, &x, random);
    }
}

#[test]
fn derivatives_of_elementwise_functions_and_densities_agree_with_differences() {
    use Elementwise::{Exp, Log, Logistic, Sqrt, Square, Tanh};
    let gaussian = Gaussian::diagonal(&[1.0, 2.0, 0.0, -1.0, 0.5], &[0.7; 5]).unwrap();
    let heavy = Prior::new(vec![Law::student_t(3.0, 0.2, 1.5).unwrap(); 2]).unwrap();
    let densities = [
        Piece::normal_density(2),
        Piece::density(Arc::new(gaussian)),
        Piece::scaled_density(Arc::new(heavy)),
        Piece::family_density(Family::Normal, 2, &[1, 2]),
        Piece::family_density(Family::LogNormal, 2, &[2, 1]),
        Piece::family_density(Family::Gamma, 2, &[2, 1]),
        Piece::family_density(Family::InverseGamma, 2, &[1, 2]),
        Piece::family_density(Family::StudentT, 2, &[1, 1, 1]),
    ];
    let functions = [Exp, Log, Sqrt, Square, Tanh, Logistic].map(|f| Piece::elementwise(f, 5));
    let random = &mut stream(1, Purpose::Draws, 0);
    for piece in functions.into_iter().chain(densities) {
        assert_agrees_with_differences(&piece.unwrap(), &[0.4, 1.3, 2.0, 0.6, 0.8], random);
    }
}

#[test]
fn a_density_given_by_its_precision_has_that_curvature_and_the_inverse_as_covariance() {
    let gaussian = Gaussian::from_precision(&[0.0; 2], &[1.0, 1.0, 1.0, 2.0]).unwrap();
    assert_close(&gaussian.covariance().unwrap(), &[2.0, -1.0, -1.0, 1.0], 1e-12);
    let piece = Piece::density(Arc::new(gaussian)).unwrap();
    let column = piece.apply_hessian(&[0.3, 0.1], &[0.0, 1.0], &[1.0]).unwrap();
    assert_close(&column, &[-1.0, -2.0], 1e-8);
}

#[test]
fn a_sampler_gets_value_and_gradient_from_one_evaluation_of_each_node() {
    let forward = bent(1);
    let graph = Graph::default()
        .input("x", 2)
        .node("density", Piece::density(Arc::new(Gaussian::standard(2).unwrap())).unwrap(), &["f"])
        .node("f", forward.clone(), &["x", "x"])
        .build(&["density"])
        .unwrap();
    let (mut value, mut gradient) = ([0.0], [0.0; 2]);
    assert!(graph.has_gradient());
    graph.evaluate_with_gradient(&[0.0, 2.0], &mut value, &mut gradient).unwrap();
    assert_close(&value, &[-8.0 - std::f64::consts::TAU.ln()], 1e-12);
    assert_close(&gradient, &[0.0, -16.0], 1e-9);
    assert_eq!([Call::Evaluate, Call::Gradient].map(|call| forward.usage(call).calls), [1, 1]);

    let replaced = graph.with_gradient(|_, _| Ok(vec![1.0, 2.0]));
    replaced.evaluate_with_gradient(&[0.0, 2.0], &mut value, &mut gradient).unwrap();
    assert_eq!(gradient, [1.0, 2.0]);
}
