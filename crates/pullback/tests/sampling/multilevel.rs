//! Telescoping estimates against exact answers, and their errors against their scatter.

use std::sync::Arc;

use proptest::prelude::*;
use pullback::distribution::Gaussian;
use pullback::mcmc::{
    AMProposal, CrankNicolsonProposal, HeavyTailedProposal, InfMALAProposal, MALAProposal,
    MHKernel, MHProposal, MixtureProposal, Proposal,
};
use pullback::model::Problem;
use pullback::multilevel::{
    ForwardModel, Goal, Hierarchy, MultiIndexMCMC, MultilevelMCMC, MultilevelMonteCarlo,
    MultilevelOptions, MultilevelResult, Restrict,
};
use pullback::{InferenceProblem, SamplingProblem, Silent, with_threads};

use crate::Z_LIMIT;

fn options(levels: usize, seed: u64) -> MultilevelOptions {
    let costs = (0..levels).map(|level| 4f64.powi(level as i32)).collect();
    MultilevelOptions { costs: Some(costs), seed: Some(seed), ..Default::default() }
}

fn tuned_walk() -> MHKernel {
    MHKernel::new(MHProposal::tuned())
}

/// The estimate for normal levels with these means and variances.
fn normal_levels(
    laws: &[(f64, f64)],
    kernel: &MHKernel,
    goal: &Goal,
    options: MultilevelOptions,
) -> MultilevelResult {
    let model =
        |&(mean, variance): &(f64, f64)| move |x: &[f64]| -0.5 * (x[0] - mean).powi(2) / variance;
    let models: Vec<_> = laws.iter().map(model).collect();
    let problems = models.iter().map(|model| *SamplingProblem::new(model, 1).unwrap());
    let levels = Hierarchy::levels(problems.collect()).unwrap();
    let sampler = MultilevelMCMC::new(&levels, std::slice::from_ref(kernel), options).unwrap();
    sampler.run(None, goal, &Silent).unwrap()
}

#[track_caller]
fn assert_mean(result: &MultilevelResult, exact: &[f64]) {
    assert!(result.converged(), "{:?}", result.warnings());
    for ((mean, error), exact) in result.mean().into_iter().zip(result.standard_error()).zip(exact)
    {
        assert!(
            (mean - exact).abs() < Z_LIMIT * error,
            "{mean} ± {error}, not {exact}\n{}",
            result.table()
        );
    }
}

/// Of 200 runs, two standard errors cover 191 ± 3, and the mean error is within its own noise.
#[track_caller]
fn assert_honest(exact: f64, least: usize, run: impl Fn(u64) -> MultilevelResult) {
    let runs = (0..200).map(|seed| with_threads(Some(1), || run(seed)).unwrap());
    let errors: Vec<_> = runs.map(|run| (run.mean()[0] - exact, run.standard_error()[0])).collect();
    let covered = errors.iter().filter(|(error, claimed)| error.abs() < 2.0 * claimed).count();
    let sum = |power| errors.iter().map(|(error, _)| error.powi(power)).sum::<f64>();
    let claimed: f64 = errors.iter().map(|(_, claimed)| claimed * claimed).sum();
    println!(
        "covered {covered}, bias z {:.1}, rms/claimed {:.2}",
        sum(1) / sum(2).sqrt(),
        (sum(2) / claimed).sqrt()
    );
    assert!(covered >= least, "only {covered} of 200 were covered");
    assert!(sum(1).abs() < Z_LIMIT * sum(2).sqrt(), "the mean error is {}", sum(1) / 200.0);
}

/// A true rate of 95.4% gives fewer with probability 0.001.
const LEAST_COVERED: usize = 181;

#[test]
fn the_mean_and_variance_are_the_finest_level_s_at_any_subchain_length() {
    for laws in [[(0.0, 1.0), (1.0, 0.25)], [(0.0, 0.25), (1.0, 1.0)]] {
        for subchain in [None, Some(1), Some(10)] {
            let options = MultilevelOptions { subchain, ..options(2, 1) };
            let result = normal_levels(&laws, &tuned_walk(), &Goal::tolerance(0.02), options);
            assert!(result.standard_error()[0] <= 0.02);
            let moments =
                result.transformed(&|x: &[f64]| vec![x[0], (x[0] - 1.0).powi(2)]).unwrap();
            assert_mean(&moments, &[1.0, laws[1].1]);
        }
    }
}

#[test]
fn each_term_is_the_difference_of_its_levels() {
    let laws = [(1.0, 1.0), (1.5, 1.0), (1.75, 1.0)];
    let terms =
        normal_levels(&laws, &tuned_walk(), &Goal::tolerance(0.01), options(3, 1)).table().terms;
    for (term, exact) in terms.iter().zip([1.0, 0.5, 0.25]) {
        assert!((term.mean[0] - exact).abs() < Z_LIMIT * term.standard_error[0], "{term:?}");
    }
    // Uncoupled chains would give 2.
    assert!(terms[2].variance[0] < terms[1].variance[0] && terms[1].variance[0] < 1.0, "{terms:?}");
    assert!(terms[0].draws > terms[1].draws && terms[1].draws > terms[2].draws);
}

#[test]
fn a_grid_gives_its_last_level_and_a_triangle_its_combination() {
    let mean =
        |i: usize, j: usize| (2.0 - 0.5f64.powi(i as i32)) * (1.0 - 0.3f64.powi(j as i32 + 1));
    let indices: Vec<_> = (0..9).map(|at| (at / 3, at % 3)).collect();
    let model = |&(i, j): &(usize, usize)| move |x: &[f64]| -0.5 * (x[0] - mean(i, j)).powi(2);
    let models: Vec<_> = indices.iter().map(model).collect();
    let problems: Vec<Problem> =
        models.iter().map(|model| *SamplingProblem::new(model, 1).unwrap()).collect();
    let triangle = indices.iter().zip(&problems).filter(|((i, j), _)| i + j <= 2);
    let triangle = triangle.map(|(&(i, j), &problem)| (vec![i, j], problem)).collect();
    let combination = mean(2, 0) + mean(1, 1) + mean(0, 2) - mean(1, 0) - mean(0, 1);
    let cases = [
        (Hierarchy::grid(&[3, 3], problems), mean(2, 2)),
        (Hierarchy::indexed(triangle), combination),
    ];
    for (levels, exact) in cases {
        let levels = levels.unwrap();
        for subchain in [0, 3] {
            let options = MultilevelOptions {
                costs: Some(vec![1.0]),
                subchain: Some(subchain),
                ..options(1, 1)
            };
            let sampler = MultiIndexMCMC::new(&levels, &[tuned_walk()], options).unwrap();
            assert_mean(&sampler.run(None, &Goal::tolerance(0.025), &Silent).unwrap(), &[exact]);
        }
    }
}

/// The prior is N(0, I), and each coordinate is observed with unit noise.
#[test]
fn every_proposal_on_levels_of_growing_size_under_any_restriction() {
    let data: [&[f64]; 2] = [&[1.0, -0.5], &[1.4, -0.8, 1.0, 0.6]];
    let models = data.map(|data| {
        move |x: &[f64]| -0.5 * x.iter().zip(data).map(|(x, y)| (x - y).powi(2)).sum::<f64>()
    });
    let priors = [2, 4].map(|dim| Gaussian::standard(dim).unwrap());
    let qoi = |x: &[f64]| vec![x.iter().sum(), x[0] * x[0], x[1] * x[x.len() - 1]];
    let problem = |at: usize| InferenceProblem::new(&models[at], &priors[at]).with_qoi(&qoi);
    let mixed: Vec<Arc<dyn Proposal>> =
        vec![Arc::new(MALAProposal::tuned()), Arc::new(CrankNicolsonProposal::new(0.0).unwrap())];
    let kernels = [
        tuned_walk(),
        MHKernel::new(AMProposal::new()),
        MHKernel::new(MALAProposal::tuned()),
        MHKernel::new(CrankNicolsonProposal::from_beta(0.6).unwrap()),
        MHKernel::new(InfMALAProposal::tuned()),
        MHKernel::new(MixtureProposal::new(mixed, None).unwrap()),
        MHKernel::new(HeavyTailedProposal::new(Arc::new(priors[0].clone()), 0.1).unwrap()),
    ];
    let rules: [&Restrict; 2] =
        [&|x, _| Ok(x[..2].to_vec()), &|x, _| Ok(vec![0.5 * (x[0] + x[2]), x[1] + 0.3 * x[0]])];
    for (kernel, subchain) in kernels.iter().flat_map(|kernel| [(kernel, 0), (kernel, 2)]) {
        for rule in [None, Some(rules[0]), Some(rules[1])] {
            let levels = Hierarchy::levels(vec![problem(0), problem(1)]).unwrap();
            let levels = rule.into_iter().fold(levels, Hierarchy::with_restriction);
            let options = MultilevelOptions { subchain: Some(subchain), ..options(2, 1) };
            let sampler =
                MultilevelMCMC::new(&levels, std::slice::from_ref(kernel), options).unwrap();
            let result = sampler.run(None, &Goal::tolerance(0.025), &Silent).unwrap();
            assert_mean(&result, &[1.1, 0.99, -0.12]);
        }
    }
}

#[test]
fn errors_cover_the_truth_when_chains_part_often() {
    let laws = [(0.0, 1.0), (1.0, 0.25)];
    assert_honest(1.0, LEAST_COVERED, |seed| {
        normal_levels(&laws, &tuned_walk(), &Goal::tolerance(0.05), options(2, seed))
    });
}

/// The fine level lacks the coarse one's tail beyond 3, so a pilot often sees no difference at all.
#[test]
fn errors_cover_the_truth_when_chains_seldom_part() {
    let models = [f64::INFINITY, 3.0].map(|end| {
        move |x: &[f64]| if x[0] < end { -0.5 * x[0] * x[0] } else { f64::NEG_INFINITY }
    });
    let levels = Hierarchy::levels(
        models.iter().map(|model| *SamplingProblem::new(model, 1).unwrap()).collect(),
    )
    .unwrap();
    let (exact, mut blind) = (-0.004_437_839, 0);
    for seed in 0..200 {
        let sampler = MultilevelMCMC::new(&levels, &[tuned_walk()], options(2, seed)).unwrap();
        let run = || sampler.run(None, &Goal::NumSamples(vec![10, 200]), &Silent).unwrap();
        let term = with_threads(Some(1), run).unwrap().table().terms.remove(1);
        if term.variance[0] == 0.0 {
            blind += 1;
            assert!(2.0 * term.standard_error[0] > -exact, "{term:?}");
        }
    }
    assert!(blind > 20, "only {blind} runs saw no difference");
}

/// Few draws fall between the two thresholds, and stopping must not favour the runs that saw none.
#[test]
fn errors_of_plain_monte_carlo_cover_a_rare_correction() {
    let (prior, qois) = (
        Gaussian::standard(1).unwrap(),
        [1.05, 1.0].map(|edge| move |x: &[f64]| vec![f64::from(x[0] > edge)]),
    );
    let levels =
        Hierarchy::levels(qois.iter().map(|qoi| ForwardModel { qoi, prior: &prior }).collect())
            .unwrap();
    assert_honest(0.158_655_254, LEAST_COVERED, |seed| {
        let options = MultilevelOptions { costs: Some(vec![1.0, 1000.0]), ..options(2, seed) };
        MultilevelMonteCarlo::new(&levels, options)
            .unwrap()
            .run(&Goal::tolerance(0.01), &Silent)
            .unwrap()
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn threads_change_no_bit(seed: u64, subchain in 0..4usize, chains in 1..6usize) {
        let options = MultilevelOptions { subchain: Some(subchain), chains: Some(chains), ..options(3, seed) };
        let laws = [(0.0, 1.0), (0.3, 0.8), (0.4, 0.7)];
        let run = || normal_levels(&laws, &tuned_walk(), &Goal::tolerance(0.05), options.clone());
        let [one, four] = [1, 4].map(|threads| with_threads(Some(threads), run).unwrap());
        prop_assert_eq!(one.table(), four.table());
        prop_assert_eq!(one.evaluations(), four.evaluations());
    }
}
