"""Runs that would be wrong in silence: each must be right, or say that it is not."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from chains import Z_LIMIT, assert_mean, run, standard_normal, walk
from scipy import special

import pullback as pb

pytestmark = pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
QUIET = {"verbose": False}
NORMAL = pb.Gaussian([0.0])


def says(result, phrase):
    return not result.converged and any(phrase in warning for warning in result.warnings)


def banana(xs):
    """Var x[1] is 0.75, and a twentieth of that lies beyond 4."""
    return 0.5 * xs[:, 0] ** 2 + 2 * (xs[:, 1] - 0.5 * xs[:, 0] ** 2) ** 2


@pytest.mark.parametrize("dt", [0.5, 2])
def test_a_tail_that_a_map_lacks_is_reported_and_a_default_map_has_it(dt, tmp_path):
    guess, settings = pb.Gaussian([0, 0]), {"seed": 1, **QUIET}
    poor = pb.DIRT(banana, guess, basis=pb.Lagrange1(20), rank=3, betas=[1], **settings)
    result = pb.run_irt_pcn(banana, poor, 20_000, dt=dt, **settings)
    assert says(result, "a tail in x[1]")
    stored = pb.run_irt_pcn(banana, poor, 20_000, dt=dt, store=tmp_path, **settings)
    assert (stored.warnings, stored.evaluations) == (result.warnings, result.evaluations)

    result = pb.run_irt_pcn(banana, pb.DIRT(banana, guess, **settings), 20_000, dt=dt, **settings)
    assert result.converged
    assert_mean(result.transformed(lambda x: (x[1] - 0.5) ** 2), 0.75, 0.1)


def test_importance_sampling_knows_a_proposal_that_is_too_narrow():
    def sample(sd, seed):
        def potential(xs):
            return 0.5 * (xs[:, 0] / sd) ** 2

        return pb.run_importance_sampling(potential, NORMAL, 10_000, seed=seed, **QUIET)

    assert all(says(sample(1.7, seed), "a tail in x[0]") for seed in range(10))
    assert all(sample(0.9, seed).converged for seed in range(10))


def test_a_model_that_fails_only_at_the_far_points_loses_nothing():
    def potential(xs):
        if (abs(xs) > 6).any():
            raise ArithmeticError("the solver diverged")
        return -standard_normal(xs)

    result = pb.run_irt_pcn(potential, NORMAL, 10_000, seed=1, **QUIET)
    assert result.converged and result.warnings == []


def test_one_huge_weight_near_the_end_is_a_doubt():
    log_weights = np.random.default_rng(1).normal(0, 0.3, 4000)
    log_weights[-1] = np.log(3000)
    xs = np.random.default_rng(2).normal(size=(4000, 1))
    chain = pb.run_independence_sampler(xs, log_weights, np.zeros(4000), seed=1)
    assert chain.pareto_k < 0.7 and says(chain, "one candidate weighs")


def test_a_slow_quantity_of_interest_is_a_doubt_and_delays_the_stop(tmp_path):
    def ridges(xs):
        return -0.5 * ((abs(xs[:, 0] - xs[:, 1]) - 0.1) / 0.01) ** 2

    def problem(qoi):
        return pb.InferenceProblem(ridges, pb.Gaussian([0, 0]), qoi=qoi, vectorized=True)

    kernel = pb.MHKernel(pb.MHProposal(covariance=[[2, 1.9999], [1.9999, 2]]))
    x0 = [[0.1, 0], [0, 0.1]] * 2
    blind = problem(lambda xs: np.stack([np.ones(len(xs)), xs[:, 0] > 0], axis=1))
    assert run(blind, kernel, 8000, x0, chains=4).converged
    gap = problem(lambda xs: xs[:, 0] - xs[:, 1])
    assert says(run(gap, kernel, 8000, x0, chains=4), "for qoi")
    for store in (None, tmp_path):
        result = run(gap, kernel, 8000, x0, chains=4, ess=400, store=store)
        assert result.stopped_by == "num_samples"
    assert says(pb.load(tmp_path), "for qoi")


def test_a_heavy_tailed_coordinate_gets_a_note():
    draws = np.random.default_rng(1).normal(size=(4, 2000, 2))
    assert "far beyond" not in str(pb.SampleEstimator(draws).summary())
    draws[..., 1] = np.exp(4 * draws[..., 1])
    assert "x[1] has a few values far beyond" in str(pb.SampleEstimator(draws).summary())


def test_quasi_monte_carlo_has_an_error_where_all_replicates_agree():
    for seed in range(200):
        result = pb.run_monte_carlo(
            lambda xs: xs > 2, NORMAL, 4096, vectorized=True, quasi=True, seed=seed, **QUIET
        )
        assert_mean(result, special.ndtr(-2), 1e-3)


def test_multilevel_monte_carlo_sees_a_rare_jump_on_its_first_level():
    levels = [lambda xs, a=a: a * xs + 100 * (xs > 2.3) for a in (0.9, 1)]
    for seed in range(20):
        settings = {"costs": [1, 10], "vectorized": True, "seed": seed, **QUIET}
        result = pb.MultilevelMonteCarlo(levels, NORMAL, **settings).run(tolerance=0.1)
        assert_mean(result, 100 * special.ndtr(-2.3), 0.11)


def test_an_unfinished_map_is_a_doubt_wherever_it_proposes():
    def narrow(xs):
        return 1e4 * (xs**2).sum(axis=1)

    dirt = pb.DIRT(narrow, pb.Gaussian([0, 0]), max_evaluations=3000, regression=False, seed=1)
    problem = pb.SamplingProblem(standard_normal, 2, vectorized=True)
    for proposal in (pb.HeavyTailedProposal(dirt), pb.IndependenceProposal(dirt)):
        assert says(run(problem, pb.MHKernel(proposal), 100), "stopped at beta")
    for levels, kernel in [([problem] * 2, dirt), ([problem.pullback(dirt)] * 2, walk(1.0))]:
        estimator = pb.MultilevelMCMC(levels, kernel, burn_in=10, seed=1, **QUIET)
        assert says(estimator.run(num_samples=100), "stopped at beta")


def test_a_proposal_for_a_positive_parameter_is_refused_beside_pcn():
    prior = pb.Prior([pb.Normal(0, 1), pb.Gamma(2, 2)])
    problem = pb.InferenceProblem(lambda x: 0.0, prior)

    def beside(proposal):
        first = pb.MHKernel(pb.CrankNicolsonProposal())
        return run(problem, pb.GibbsKernel([([0], first), ([1], pb.MHKernel(proposal))]))

    stretch = pb.CustomProposal(lambda x, rng: x * rng.lognormal(), lambda x, y: -np.log(y[0]))
    for proposal in (stretch, pb.IndependenceProposal(pb.Prior([pb.Gamma(2, 2)]))):
        with pytest.raises(ValueError, match="reference coordinates"):
            beside(proposal)
    assert_mean(beside(pb.IndependenceProposal(pb.Gaussian([0.0], 2.0))), [0, 1], 0.05)


def test_steps_are_not_tuned_where_a_coarse_level_has_no_density():
    def cut(xs):
        return np.where(xs[:, 0] > 0.5, -np.inf, standard_normal(xs))

    coarse, fine = (pb.SamplingProblem(f, 1, vectorized=True) for f in (cut, standard_normal))
    result = run(fine, pb.DAKernel(walk(), coarse), 100, chains=64)
    assert min(size for part in result.kernels for size in part.step_sizes) > 0.1
    settings = {"subchain": 10, "burn_in": 1000, "costs": 1, "seed": 1, **QUIET}
    assert_mean(pb.MultilevelMCMC([coarse, fine], walk(), **settings).run(num_samples=3000), 0, 0.1)


def test_a_prior_without_an_inverse_takes_large_batches():
    prior = pb.sample(standard_normal, NORMAL, vectorized=True, ess=400, seed=1, **QUIET).map
    problem = pb.InferenceProblem(standard_normal, prior, vectorized=True)
    result = run(problem, pb.MHKernel(pb.IndependenceProposal(NORMAL)))
    assert_mean(result, 0, 0.02)


def test_hamiltonian_chains_cross_a_wall_of_1000_as_often_in_each_direction():
    def walled(xs):
        return standard_normal(xs) - 1000 * ((xs[:, 0] > 1) & (xs[:, 0] < 1.3))

    problem = pb.SamplingProblem(walled, 1, np.negative, vectorized=True)
    result = run(problem, pb.HMCKernel(8, 0.2), 500, [0.0], chains=64, burn_in=100)
    beyond = special.ndtr(-1.3) / (special.ndtr(-1.3) + special.ndtr(1))
    assert_mean(result.transformed(lambda xs: xs > 1.3, vectorized=True), beyond, 0.01)


def test_dili_leaves_a_negligible_mode_in_burn_in_but_not_a_rival():
    def share_on_the_left(height):
        def both(xs):
            side = np.sign(xs[:, :1])
            gap = (xs[:, :1] - side) / 0.05
            gradient = np.hstack([-gap / 0.05, np.zeros_like(xs[:, 1:])])
            return (height * (side < 0) - 0.5 * gap**2)[:, 0], gradient

        problem = pb.InferenceProblem(both, pb.Gaussian([0, 0]), gradient=True, vectorized=True)
        result = run(problem, pb.DILIKernel(), 500, [[1, 0], [-1, 0]] * 2, chains=4)
        return (result.xs[:, 0] < 0).mean(), result.converged

    assert share_on_the_left(-100) == (0, True)
    assert share_on_the_left(-3) == (0.5, False)


def test_few_runs_miss_one_of_three_random_bumps(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benches")
    misses = pytest.importorskip("modes").run
    # At the benchmark's rate of 11%, 14 of 40 have a chance of 5e-5. First climbs alone miss 60%.
    assert sum(misses("Gaussian", 12, "normal", seed)[0] for seed in range(1000, 1040)) < 14


def bumps(xs):
    """Three of equal mass in eight variables."""
    centres = 3 * np.sin(np.arange(24).reshape(3, 1, 8) ** 2)
    sds = np.array([[0.5], [0.4], [0.3]])
    return special.logsumexp(-0.5 * ((xs - centres) ** 2).sum(axis=2) / sds**2 - 8 * np.log(sds), 0)


def test_a_run_that_version_0_1_began_goes_on_and_finds_the_mode_that_it_had_missed(tmp_path):
    # That version stopped this call while it built a map of two modes.
    store = shutil.copytree(Path(__file__).parent / "fixtures" / "store-1-replay", tmp_path / "run")
    assert pb.load(store).status == "stopped"
    prior = pb.Prior([pb.Uniform(-5, 5)] * 8)
    result = pb.sample(bumps, prior, ess=400, vectorized=True, seed=4, store=store, **QUIET)
    exact = np.log(3 * (2 * np.pi) ** 4 / 10**8)
    assert abs(result.log_evidence - exact) < Z_LIMIT * result.log_evidence_error
