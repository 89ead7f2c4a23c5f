//! Gradients, forward models, many variables, rotation, and the fall-back on local moves.

use std::f64::consts::TAU;

use pullback::distribution::Gaussian;
use pullback::model::GaussianLikelihood;
use pullback::{Map, Model, Subset, WithGradient};

use super::*;

/// Each of `count` orthonormal cosine sums of the variables is observed to be 1.
#[derive(Clone, Copy)]
struct Sums {
    dim: usize,
    count: usize,
    noise: f64,
}

impl Sums {
    fn entry(self, k: usize, j: usize) -> f64 {
        let angle = 0.5 * TAU * (k + 1) as f64 * (j as f64 + 0.5) / self.dim as f64;
        (2.0 / self.dim as f64).sqrt() * angle.cos()
    }

    fn forward(self) -> impl Fn(&[f64]) -> Vec<f64> + Send + Sync {
        let rows: Vec<Vec<f64>> =
            (0..self.count).map(|k| (0..self.dim).map(|j| self.entry(k, j)).collect()).collect();
        move |x| rows.iter().map(|row| row.iter().zip(x).map(|(a, b)| a * b).sum()).collect()
    }

    fn with_residuals(self) -> impl Model {
        let observed = Gaussian::diagonal(&vec![1.0; self.count], &vec![self.noise; self.count]);
        GaussianLikelihood::new(self.forward(), observed.unwrap())
    }

    fn plain(self) -> impl Likelihood {
        let forward = self.forward();
        move |x: &[f64]| {
            let term =
                |y: &f64| -0.5 * ((y - 1.0) / self.noise).powi(2) - (self.noise * TAU.sqrt()).ln();
            forward(x).iter().map(term).sum()
        }
    }

    fn with_gradient(self) -> impl Model {
        let (forward, plain) = (self.forward(), self.plain());
        WithGradient(move |x: &[f64], gradient: &mut [f64]| {
            let pulls: Vec<f64> =
                forward(x).iter().map(|y| (1.0 - y) / self.noise.powi(2)).collect();
            for (j, slope) in gradient.iter_mut().enumerate() {
                *slope = pulls.iter().enumerate().map(|(k, pull)| pull * self.entry(k, j)).sum();
            }
            plain(x)
        })
    }

    /// Samples, checks the first few variables and the evidence, and returns the result.
    #[track_caller]
    fn check(self, model: &dyn Model) -> SampleResult {
        let options = SampleOptions { ess: 400, seed: Some(1), ..Default::default() };
        let result = sample(model, standard(self.dim), &options, &Silent).unwrap();
        let spread = 1.0 + self.noise * self.noise;
        let total = |j: usize, power| {
            (0..self.count).map(|k| self.entry(k, j).powi(power) / spread).sum::<f64>()
        };
        let (mean, sd): (Vec<f64>, Vec<f64>) =
            (0..6).map(|j| (total(j, 1), (1.0 - total(j, 2)).sqrt())).unzip();
        let log_evidence = -0.5 * self.count as f64 * (spread.recip() + (TAU * spread).ln());
        Answer::exact(&mean, &sd, log_evidence).check(&result);
        result
    }
}

#[test]
fn a_gradient_or_a_forward_model_saves_evaluations() {
    let sums = Sums { dim: 30, count: 10, noise: 0.05 };
    let plain = sums.check(&sums.plain()).evaluations();
    for model in [&sums.with_gradient() as &dyn Model, &sums.with_residuals()] {
        let aided = sums.check(model).evaluations();
        assert!(3 * aided < 2 * plain, "{aided} against {plain}");
    }
}

#[test]
fn few_informed_directions_are_found_among_many_variables() {
    let sums = Sums { dim: 300, count: 3, noise: 0.02 };
    for model in [&sums.plain() as &dyn Model, &sums.with_gradient(), &sums.with_residuals()] {
        let result = sums.check(model);
        assert_eq!(result.map.informed_dim(), 3);
        assert!(result.evaluations() < 15_000, "{}", result.evaluations());
        let dirt = result
            .map
            .to_dirt(&DirtOptions { seed: Some(1), ..Default::default() }, &Silent)
            .unwrap();
        let xs = dirt.random(50, 1).unwrap();
        assert!(
            xs.chunks(300).flat_map(sums.forward()).all(|sum| (sum - 1.0).abs() < 0.02 * Z_LIMIT)
        );
        let back = dirt.eval_irt(&dirt.eval_rt(&xs).unwrap().points).unwrap().points;
        assert!(back.iter().zip(xs).all(|(a, b)| (a - b).abs() < 1e-9));
    }
}

#[test]
fn a_wrong_gradient_costs_evaluations_but_not_the_answer() {
    let sums = Sums { dim: 6, count: 2, noise: 0.1 };
    let plain = sums.plain();
    sums.check(&WithGradient(|x: &[f64], gradient: &mut [f64]| {
        gradient.iter_mut().zip(x).for_each(|(slope, x)| *slope = 3.0 * x.sin());
        plain(x)
    }));
}

#[test]
fn a_rotated_map_is_right_and_refuses_marginals() {
    // The first variable is a sharp function of the second.
    let likelihood = |x: &[f64]| 0.5 * x[0] * x[0] - 0.5 * ((x[0] - x[1] * x[1]) / 0.01).powi(2);
    let (dirt, chain) =
        transported(likelihood, &standard(2), DirtOptions { rotate: true, ..Default::default() });
    Answer::exact(&[1.0, 0.0], &[2.0001_f64.sqrt(), 1.0], 0.01_f64.ln()).check(&chain);
    assert!(dirt.marginal(Subset::First, 1).unwrap_err().to_string().contains("rotate"));
}

#[test]
fn local_moves_take_over_where_no_map_can_follow() {
    // Ripples in each of many variables, too fine for any map, leave the weights hopeless.
    const DEPTH: f64 = 0.7;
    let likelihood = |x: &[f64]| x.iter().map(|x| DEPTH * (12.0 * x).cos()).sum();
    let result = sampled(likelihood, &standard(26), 400);
    assert!(result.pareto_k().is_none(), "the candidates were independent");
    Answer::exact(&[0.0; 26], &[1.0; 26], 26.0 * xsf::bessel_i0(DEPTH).ln()).check(&result);
}
