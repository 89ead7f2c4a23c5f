//! One harness for every kernel: chains that begin at exact draws must end at exact draws.

use pullback::distribution::{Gaussian, Law, Prior};
use pullback::mcmc::{
    ChainOptions, CrankNicolsonProposal, MHKernel, MultiChainMCMC, Proposal, Start,
    TransitionKernel,
};
use pullback::model::Problem;
use pullback::run::{Stream, fill_normal};
use pullback::{InferenceProblem, Map, Result, SamplingProblem, Silent};

use crate::{Z_LIMIT, seeded, walk};

const CHAINS: usize = 20_000;

/// The largest z-score among the first and second moments of the end points, once `exact` has
/// mapped them to N(0, I). In two dimensions a right kernel exceeds `Z_LIMIT` once in 30,000 runs.
fn worst_z(problem: &Problem, kernel: &impl TransitionKernel, exact: &dyn Map) -> f64 {
    let dim = exact.dim();
    let starts = exact.random(CHAINS, 7).unwrap();
    let start = Start::At(starts.chunks(dim).map(<[f64]>::to_vec).collect());
    let options = ChainOptions { burn_in: Some(0), thin: 8, ..seeded(1) };
    let sampler = MultiChainMCMC::new(problem, kernel, CHAINS, options).unwrap();
    let result = sampler.run(&start, &Silent).unwrap();
    let moved = result.xs().chunks(dim).zip(starts.chunks(dim)).filter(|(a, b)| a != b).count();
    assert!(moved > CHAINS / 2, "only {moved} chains moved");

    let ends = exact.eval_rt(result.xs()).unwrap().points;
    let z = |statistic: &dyn Fn(&[f64]) -> f64| {
        ends.chunks(dim).map(statistic).sum::<f64>().abs() / (CHAINS as f64).sqrt()
    };
    let mut scores = Vec::new();
    for i in 0..dim {
        scores.extend([z(&|r| r[i]), z(&|r| (r[i] * r[i] - 1.0) / 2f64.sqrt())]);
        scores.extend((0..i).map(|j| z(&|r| r[i] * r[j])));
    }
    scores.into_iter().max_by(f64::total_cmp).unwrap()
}

/// Tries the walk and pCN on the problem with posterior `exact`, in every way that it can be posed.
fn check_all_forms(exact: &dyn Map, prior: &dyn Map, rough: &dyn Map) {
    let log_density = |x: &[f64]| -exact.eval_potential(x).unwrap()[0];
    let log_likelihood = |x: &[f64]| {
        let prior_potential = prior.eval_potential(x).unwrap()[0];
        assert!(prior_potential.is_finite(), "the likelihood was given {x:?}");
        log_density(x) + prior_potential
    };
    let plain = SamplingProblem::new(&log_density, 2).unwrap();
    let inference = InferenceProblem::new(&log_likelihood, prior);
    assert!(worst_z(&plain, &walk(0.2), exact) < Z_LIMIT);
    let forms = [
        *inference,
        inference.pullback(prior).unwrap(),
        inference.pullback(rough).unwrap(),
        plain.pullback(rough).unwrap(),
    ];
    let pcn = |dt| MHKernel::new(CrankNicolsonProposal::from_dt(dt).unwrap());
    for (form, problem) in forms.iter().enumerate() {
        for kernel in [walk(0.2), pcn(0.3), pcn(2.0), pcn(4.0)] {
            let z = worst_z(problem, &kernel, exact);
            assert!(z < Z_LIMIT, "z = {z} for {kernel:?} on form {form}");
        }
    }
}

#[test]
fn kernels_keep_an_off_centre_correlated_target() {
    let exact = Gaussian::from_covariance(&[5.0, -3.0], &[1.0, 0.6, 0.6, 0.8]).unwrap();
    let prior = Gaussian::from_covariance(&[4.5, -2.5], &[2.0, 0.3, 0.3, 1.5]).unwrap();
    check_all_forms(&exact, &prior, &Gaussian::diagonal(&[5.3, -3.0], &[1.2, 0.9]).unwrap());
}

#[test]
fn kernels_keep_a_bounded_target() {
    let product = |laws: [Result<Law>; 2]| Prior::new(laws.map(Result::unwrap)).unwrap();
    let exact = product([Law::log_uniform(0.5, 2.0), Law::exponential(2.0)]);
    let prior = product([Law::uniform(0.5, 2.0), Law::exponential(1.0)]);
    check_all_forms(&exact, &prior, &Gaussian::diagonal(&[1.0, 0.5], &[0.6, 0.9]).unwrap());
}

/// x′ = `pull` x + 1 + ξ, with or without the density that makes it right.
#[derive(Debug)]
struct Drifting {
    pull: f64,
    corrected: bool,
}

impl Proposal for Drifting {
    fn propose(&self, _: &[f64], from: &[f64], to: &mut [f64], stream: &mut Stream) -> Result<()> {
        fill_normal(stream, to);
        to[0] += self.pull * from[0] + 1.0;
        Ok(())
    }

    fn log_density(&self, _: &[f64], from: &[f64], to: &[f64]) -> Result<f64> {
        Ok(if self.corrected { -0.5 * (to[0] - self.pull * from[0] - 1.0).powi(2) } else { 0.0 })
    }

    fn ignores_state(&self) -> bool {
        self.pull == 0.0
    }
}

#[test]
fn the_harness_catches_a_missing_hastings_correction() {
    let exact = Gaussian::diagonal(&[1.5], &[0.7]).unwrap();
    let log_density = |x: &[f64]| exact.log_density(x);
    let problem = SamplingProblem::new(&log_density, 1).unwrap();
    for pull in [0.0, 0.5] {
        let z = |corrected| worst_z(&problem, &MHKernel::new(Drifting { pull, corrected }), &exact);
        assert!(z(true) < Z_LIMIT);
        assert!(z(false) > Z_LIMIT);
    }
}
