"""Cheap models that serve an expensive one: delayed acceptance, surrogates and `sample`."""

import pickle

import numpy as np
import pytest

import pullback as pb

WALK = pb.MHKernel(pb.MHProposal())
PRIOR = pb.Gaussian([0, 0])
MATRIX, DATA, SD = np.array([[1, 0.5], [0, 1], [1, -1]]), np.array([1.0, 0.4, 0.5]), 0.1
COVARIANCE = np.linalg.inv(np.eye(2) + MATRIX.T @ MATRIX / SD**2)
MEAN = COVARIANCE @ MATRIX.T @ DATA / SD**2


def likelihood(bias):
    """A linear model, off by some `bias` noise levels."""

    def forward(xs):
        return xs @ MATRIX.T + bias * SD * (1 + 0.1 * np.sin(xs[:, :1]))

    return pb.GaussianLikelihood(forward, DATA, SD, vectorized=True)


def assert_moments(result, mean, variance):
    def moments(xs):
        return np.c_[xs, (xs - mean) ** 2]

    found = result.transformed(moments, vectorized=True)
    assert np.all(np.abs(found.mean() - np.r_[mean, variance]) < 4.5 * found.standard_error())
    assert np.all(result.standard_error() < 0.1 * np.sqrt(variance))


def run(problem, kernel, num_samples=500, **options):
    options = {"chains": 8, "burn_in": 200, "seed": 1, "verbose": False, **options}
    return pb.MultiChainMCMC(problem, kernel, num_samples, **options).run()


def test_the_error_model_mends_biased_levels():
    problem, coarse = pb.InferenceProblem(likelihood(0), PRIOR), [likelihood(6), likelihood(3)]
    result = run(problem, pb.DAKernel(WALK, coarse, subchain=[4, 2]))
    assert_moments(result, MEAN, np.diag(COVARIANCE))
    names = [part.name for part in result.kernels]
    assert names == ["level 0: MH", "level 1: DA", "level 2: DA", "direct: MH"]
    assert min(part.acceptance_rate for part in result.kernels[1:3]) > 0.85
    assert result.coarse_evaluations[0] > result.coarse_evaluations[1] > result.evaluations
    with pytest.warns(pb.PullbackWarning) as caught:
        run(problem, pb.DAKernel(WALK, coarse, subchain=[4, 2], error_model=False), 100)
    assert any("too unlike" in str(warning.message) for warning in caught)


def test_direct_steps_reach_where_the_coarse_level_has_no_density():
    def half(xs):
        return np.where(xs[:, 0] > 0, -0.5 * xs[:, 0] ** 2, -np.inf)

    problem = pb.SamplingProblem(lambda xs: -0.5 * (xs**2).sum(axis=1), 2, vectorized=True)
    coarse = pb.SamplingProblem(half, 1, vectorized=True)
    result = run(problem, pb.DAKernel(WALK, coarse, subchain=1), 1500, chains=32)
    assert_moments(result, np.zeros(2), np.ones(2))


def banana(xs):
    return -0.5 * xs[:, 0] ** 2 - 2 * (xs[:, 1] - np.sin(xs[:, 0])) ** 2


def test_a_surrogate_from_burn_in_spares_evaluations():
    problem = pb.SamplingProblem(banana, 2, vectorized=True)
    result, plain = run(problem, pb.DAKernel(WALK, subchain=30)), run(problem, WALK)
    assert_moments(result, np.zeros(2), np.array([1, 0.25 + (1 - np.exp(-2)) / 2]))
    assert min(result.ess) / result.evaluations > 3 * min(plain.ess) / plain.evaluations
    with pytest.warns(pb.PullbackWarning, match="no surrogate"):
        run(problem, pb.DAKernel(WALK), 50, burn_in=0)


def test_a_surrogate_of_stored_evaluations():
    xs = pb.Gaussian(MEAN, 4 * COVARIANCE).random(60, seed=1)
    values = likelihood(0)(xs)
    values[:2] = np.nan, -np.inf
    surrogate = pickle.loads(pickle.dumps(pb.Surrogate(xs, values)))
    assert surrogate.error < 1e-6
    assert surrogate(MEAN) == pytest.approx(likelihood(0)(MEAN))
    assert np.all(np.diff(surrogate(MEAN + np.outer([1, 10, 100], [1, 1]))) < 0)
    result = run(pb.InferenceProblem(likelihood(0), PRIOR), pb.DAKernel(WALK, surrogate))
    assert_moments(result, MEAN, np.diag(COVARIANCE))
    assert result.kernels[1].acceptance_rate > 0.99


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pb.DAKernel(pb.GibbsKernel([([0, 1], WALK)]), banana), "reversible"),
        (lambda: pb.DAKernel(WALK, []), "from 1 to"),
        (lambda: pb.DAKernel(WALK, banana, subchain=[2, 2]), "subchain"),
        (lambda: pb.DAKernel(WALK, banana, direct_every=1), "direct_every"),
        (lambda: pb.DAKernel(WALK, banana, error_model=True), "GaussianLikelihood"),
        (lambda: pb.DAKernel(WALK, pb.SamplingProblem(banana, 3)), r"\[3, 2\] parameters"),
        (lambda: pb.DAKernel(WALK, pb.InferenceProblem(banana, PRIOR)), "InferenceProblems"),
        (lambda: pb.GibbsKernel([([0, 1], pb.DAKernel(WALK))]), "inside another kernel"),
        (lambda: pb.Surrogate(np.zeros((3, 2)), [0, 1]), "one entry for each"),
        (lambda: pb.Surrogate(np.zeros((2, 2)), [0, np.nan]), "two finite"),
        (lambda: pb.sample([], PRIOR), "empty"),
    ],
)
def test_bad_input_is_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        run(pb.SamplingProblem(banana, 2, vectorized=True), make())


@pytest.mark.parametrize("bias", [0.1, 3])
def test_sample_is_exact_for_the_last_level(bias):
    levels = [likelihood(bias), likelihood(bias / 4), likelihood(0)]
    result = pb.sample(levels, PRIOR, seed=1, verbose=False)
    assert result.converged and len(result.coarse_evaluations) == 2
    assert_moments(result, MEAN, np.diag(COVARIANCE))
    evidence = pb.Gaussian(np.zeros(3), MATRIX @ MATRIX.T + SD**2 * np.eye(3)).eval_potential(DATA)
    assert abs(result.log_evidence + evidence[0]) < 4.5 * result.log_evidence_error
    alone = pb.sample(levels[-1:], PRIOR, seed=1, verbose=False)
    assert result.evaluations < alone.evaluations


def test_sample_keeps_its_levels_in_a_store(tmp_path):
    def run(**options):
        return pb.sample([likelihood(1), likelihood(0)], PRIOR, seed=1, verbose=False, **options)

    assert np.array_equal(run(store=tmp_path / "run").xs, run().xs)


def test_sample_gives_up_a_useless_coarse_level():
    def far(xs):
        return -1e6 * ((xs + 3) ** 2).sum(axis=1)

    with pytest.warns(pb.PullbackWarning, match="too unlike"):
        result = pb.sample([far, likelihood(0)], PRIOR, vectorized=True, seed=1, verbose=False)
    assert result.converged
    assert_moments(result, MEAN, np.diag(COVARIANCE))


def test_a_mode_that_the_coarse_model_makes_light_of_is_kept():
    def tilted(slope):
        def forward(xs):
            return np.c_[xs**2, slope * (xs - 1)]

        return pb.GaussianLikelihood(forward, [1, 0], 0.02, vectorized=True)

    with pytest.warns(pb.PullbackWarning, match="built on that alone"):
        result = pb.sample([tilted(0.05), tilted(0)], pb.Gaussian(0), seed=1, verbose=False)
    assert result.converged and abs(result.mean()[0]) < 4.5 * result.standard_error()[0]
