//! Slices of any length, extreme numbers and extreme options: none of them reaches a panic.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use pullback::approximate::Surrogate;
use pullback::distribution::{Gaussian, Law, Prior};
use pullback::estimate::{self, Divergences, Draws, EssMethod, Running, Samples, pictures};
use pullback::field::{Eigenpairs, GaussianField, KarhunenLoeve, LowRankLaplace, Truncation};
use pullback::map::{Direction, apply, apply_given, jacobians};
use pullback::mcmc::*;
use pullback::model::graph::Piece;
use pullback::model::{GaussianLikelihood, eval_cirt_pullback, eval_irt_pullback};
use pullback::multilevel::{Goal, Hierarchy, MultilevelMCMC, MultilevelOptions};
use pullback::*;

/// `PROPTEST_CASES` asks for a longer run.
fn config() -> Config {
    let cases =
        if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 200 };
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn real() -> impl Strategy<Value = f64> {
    let odd = [0.0, -1.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e308, -1e308, 1e155, 5e-324];
    prop_oneof![6 => 0.1..1.0, 1 => select(odd.to_vec())]
}

fn reals() -> impl Strategy<Value = Vec<f64>> {
    prop::collection::vec(real(), 0..7)
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![5 => 0..5usize, 1 => select(vec![1 << 50, 1 << 63, usize::MAX])]
}

fn log_density(x: &[f64]) -> f64 {
    -0.5 * x.iter().map(|x| x * x).sum::<f64>()
}

fn potential(x: &[f64]) -> f64 {
    -log_density(x)
}

/// Interrupts a run that is merely long.
struct Impatient(Cell<usize>);

impl Monitor for Impatient {
    fn check(&self) -> Result<()> {
        let left = self.0.get().checked_sub(1).ok_or(Error::Interrupted("enough".into()))?;
        self.0.set(left);
        Ok(())
    }
}

fn briefly() -> Impatient {
    Impatient(Cell::new(6))
}

static MAPS: LazyLock<Vec<Arc<dyn Map>>> = LazyLock::new(|| one_of_each_kind().unwrap());

fn one_of_each_kind() -> Result<Vec<Arc<dyn Map>>> {
    let prior = Arc::new(Prior::new([Law::normal(0.0, 1.0)?, Law::gamma(2.0, 3.0)?])?);
    let (basis, betas) = (Basis::lagrange1(3).ok(), Some(vec![1.0]));
    let options = DirtOptions { basis, betas, rank: Some(2), seed: Some(1), ..Default::default() };
    let truncation = Truncation::default();
    Ok(vec![
        Arc::new(Gaussian::from_covariance(&[0.0, 0.0], &[2.0, 1.0, 1.0, 2.0])?),
        Arc::new(GaussianField::from_precision(&[0.0, 0.0], &[(0, 0, 1.0), (1, 1, 2.0)])?),
        Arc::new(Dirt::build(&potential, prior.clone(), &options, &Silent)?),
        Arc::new(LowRankLaplace::fit(&log_density, prior.clone(), None, truncation, &Silent)?),
        prior,
    ])
}

fn kernel(kind: usize, count: usize, step: f64) -> Result<Kernel> {
    let walk = || MHProposal::new(step);
    Ok(match kind {
        0 => MHKernel::new(AMProposal::new().with_scale(step)?.with_adapt_steps(count)?).into(),
        1 => MHKernel::new(CrankNicolsonProposal::from_dt(step)?).into(),
        2 => GMHKernel::new(Arc::new(walk()?), count, count)?.into(),
        3 => HMCKernel::new(count)?.with_step_size(step)?.into(),
        4 => NUTSKernel::new().with_max_depth(count)?.with_target_acceptance(step)?.into(),
        5 => ParallelTempering::new(Kernel::from(MHKernel::new(walk()?)), count)?.into(),
        _ => GibbsKernel::new(vec![(vec![0, count], Kernel::from(MHKernel::new(walk()?)))])?.into(),
    })
}

/// A refusal names what it refuses, and says why.
#[track_caller]
fn tried<T>(outcome: Result<T, impl Into<Error>>) -> Option<T> {
    let outcome = outcome.map_err(Into::into);
    if let Err(Error::InvalidArgument { name, reason }) = &outcome {
        assert!(!name.is_empty() && !reason.is_empty());
    }
    outcome.ok()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn maps_take_any_slices(a in reals(), b in reals(), k in size(), is_last: bool) {
        let subset = if is_last { Subset::Last } else { Subset::First };
        for map in MAPS.iter().map(|map| &**map) {
            let is_whole = a.len() % 2 == 0 && a.iter().all(|x| x.is_finite());
            prop_assert_eq!(tried(map.eval_irt(&a)).is_some(), is_whole);
            tried(map.eval_rt(&a));
            tried(map.eval_pdf(&a));
            tried(map.eval_irt_jac(&a));
            tried(map.eval_rt_jac(&a));
            tried(map.sobol(k, 1));
            tried(map.marginal(subset, k).and_then(|marginal| marginal.random(k, 1)));
            tried(map.condition(&b, subset).and_then(|rest| rest.eval_irt(&a)));
            let given = Given { subset, ..Given::rows(&b, k) };
            tried(map.eval_cirt(given, &a));
            tried(map.eval_potential_cond(given, &a));
            tried(eval_irt_pullback(&potential, map, &a, &Silent));
            tried(eval_cirt_pullback(&potential, map, given, &a, &Silent));
            let (forward, mut points, mut out) = (Direction::Forward, a.clone(), b.clone());
            tried(apply(map, forward, None, Some(&mut points), Some(&mut out), &Silent));
            tried(apply_given(map, given, forward, &mut points, &mut out, &Silent));
            tried(jacobians(map, forward, &a, &mut out, &Silent));
        }
    }

    #[test]
    fn constructors_take_any_numbers(
        a in reals(), b in reals(), [x, y, z] in [real(), real(), real()], [i, j] in [size(), size()],
    ) {
        let laws = [Law::gamma(x, y), Law::beta(x, y), Law::student_t(x, y, z), Law::truncated_normal(x, 1.0, y, z)];
        for law in laws.into_iter().filter_map(tried) {
            tried(law.shifted_and_scaled(y, z).and_then(|law| law.inverse(x)));
            tried(law.forward(z));
        }
        let dense = [Gaussian::diagonal, Gaussian::from_factor, Gaussian::from_covariance, Gaussian::from_precision];
        for build in dense {
            tried(build(&a, &b).and_then(|gaussian| gaussian.trailing(i)?.covariance()));
        }
        tried(Gaussian::standard(i));
        tried(GaussianField::from_covariance(&a, &[(0, 0, x), (i, j, y), (1, 1, z)]));
        tried(Eigenpairs::new(i, &a, &b));
        let kernel = |s: &f64, t: &f64| (-(s - t).abs()).exp();
        let weights = (i > 2).then_some(&b[..]);
        tried(KarhunenLoeve::new(kernel, &a, weights, x).and_then(|modes| modes.field(&b)));
        tried(Basis::lagrange_p(i, j));
        tried(Hierarchy::grid(&[i, j], a.clone()));
        tried(Hierarchy::indexed(vec![(vec![0], x), (vec![i], y), (vec![j], z)]));
    }

    #[test]
    fn models_take_any_slices(a in reals(), b in reals(), c in reals(), [i, j] in [size(), size()]) {
        let pieces = [
            Piece::affine(&a, &b), Piece::constant(&a), Piece::split(&[i, j]), Piece::sum(i, j),
            Piece::take(&[i], j), Piece::normal_density(i), Piece::product(i),
        ];
        let mut models: Vec<Box<dyn Model>> = Vec::new();
        for piece in pieces.into_iter().filter_map(tried) {
            prop_assert_eq!(tried(piece.evaluate(&c)).is_some(), c.len() == piece.dim());
            tried(piece.gradient(&c, &b));
            tried(piece.jacobian(&c));
            tried(piece.apply_hessian(&c, &a, &b));
            tried(piece.check_derivatives(&c));
            models.push(Box::new(piece));
        }
        models.extend(tried(Surrogate::fit(&a, i, &b)).map(|fit| Box::new(fit) as _));
        models.push(Box::new(GaussianLikelihood::new(<[f64]>::to_vec, Gaussian::standard(2)?)));
        models.push(Box::new(log_density));
        for model in models {
            tried(model.evaluate(&c, &mut b.clone()));
        }
    }

    #[test]
    fn estimators_take_any_draws(
        a in reals(), b in reals(), repeats in select(vec![1, 12]), [i, j, k] in [size(), size(), size()],
    ) {
        tried(Divergences::of(&a));
        tried(run_independence_sampler(&a, &b, &b, Some(1)));
        let Some(draws) = tried(Draws::new(a.repeat(repeats), i, j)) else { return Ok(()) };
        tried(estimate::mpsrf(&draws));
        let weighted = [
            Samples::weighted(draws.clone(), b.repeat(repeats)),
            Samples::log_weighted(draws.clone(), &b),
            Ok(Samples::chains(draws)),
        ];
        for samples in weighted.into_iter().filter_map(tried) {
            prop_assert_eq!(samples.summary().rows.len(), j);
            tried(samples.quantiles(&b));
            tried(samples.central_moment(k));
            tried(samples.block(&[k]));
            tried(samples.running(Running::Covariance, k));
            for method in [EssMethod::Batch, EssMethod::MultiBatch, EssMethod::Wolff] {
                tried(samples.standard_error_by(method));
            }
            tried(pictures::histograms(&samples, k));
            tried(pictures::rank_histograms(&samples, k));
            tried(pictures::autocorrelations(&samples, k));
        }
    }

    #[test]
    fn chains_take_any_options(
        kind in 0..7usize, step in real(), x0 in reals(), is_limited: bool,
        [count, chains, num_samples, burn_in, thin] in [size(), size(), size(), size(), size()],
    ) {
        let problem = InferenceProblem::new(&log_density, &*MAPS[0]);
        let options = ChainOptions {
            burn_in: Some(burn_in), thin: thin.max(1), ess: is_limited.then_some(count), seed: Some(1),
            ..ChainOptions::new(num_samples)
        };
        let start = if x0.len() > 3 { Start::Drawn } else { Start::At(vec![x0.clone()]) };
        tried(kernel(kind, count, step).and_then(|kernel| {
            let sampler = MultiChainMCMC::new(&problem, &kernel, chains, options)?;
            Ok(sampler.run(&start, &briefly())?.summary())
        }));
        let options = MultilevelOptions {
            chains: Some(chains), burn_in: Some(vec![burn_in]), subchain: Some(thin),
            costs: Some(vec![step]), seed: Some(1), ..Default::default()
        };
        let goal = if is_limited { Goal::NumSamples(vec![num_samples]) } else { Goal::tolerance(step) };
        let (levels, walk) = (Hierarchy::grid(&[2], vec![*problem; 2])?, MHKernel::new(MHProposal::tuned()));
        tried(MultilevelMCMC::new(&levels, &[walk], options).and_then(|sampler| {
            Ok(sampler.run((x0.len() <= 3).then_some(&x0), &goal, &briefly())?.summary())
        }));
    }

    #[test]
    fn methods_take_any_options(a in reals(), [x, y] in [real(), real()], [i, j] in [size(), size()]) {
        let (map, seed, budget) = (&MAPS[0], Some(1), Some(j as u64));
        let points = Points::Sobol { replicates: Some(j) };
        let options = ImportanceOptions { points, seed, ..Default::default() };
        tried(run_importance_sampling(&potential, &**map, i, &options, &briefly()));
        tried(run_monte_carlo(&<[f64]>::to_vec, &**map, i, &MonteCarloOptions { points, seed }, &briefly()));
        let options = PcnOptions { dt: x, r0: Some(vec![a.clone()]), chains: j, seed, ..Default::default() };
        tried(run_irt_pcn(&potential, &**map, i, &options, &briefly()));
        let options = SampleOptions { ess: i, max_evaluations: budget, seed, ..Default::default() };
        tried(sample(&log_density, map.clone(), &options, &briefly()));
        let options = RareEventOptions { relative_error: x, max_evaluations: budget, seed, ..Default::default() };
        tried(rare_event(&potential, y, map.clone(), None, &options, &briefly()));
        let options = DirtOptions {
            rank: Some(i), max_sweeps: Some(j), defensive: x, betas: Some(vec![y, 1.0]), seed,
            ..Default::default()
        };
        tried(Dirt::build(&potential, map.clone(), &options, &briefly()));
        let options = FttOptions { max_rank: i, max_sweeps: j, tolerance: x, error_samples: 16, seed, ..Default::default() };
        let built = Ftt::approximate(&log_density, &[[0.0, y], [0.0, 1.0]], &options, &briefly());
        tried(built.and_then(|ftt| ftt.round(y, Some(j))?.eval(&a)));
        let truncation = Truncation { threshold: x, max_rank: i };
        tried(LowRankLaplace::fit(&log_density, map.clone(), Some(&a), truncation, &briefly()));
    }
}
