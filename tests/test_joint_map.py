"""JointMap against closed forms and quadrature."""

import pickle
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from chains import Z_LIMIT

import pullback as pb

QUIET = {"seed": 1, "verbose": False}
PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Uniform(-2, 2)})


def curved(xs):
    """The sign of a is all but lost, so most posteriors have two modes."""
    a, b = xs.T
    return np.stack([a**2 + b, np.sin(b) + 0.05 * a, a**2 - b], axis=-1)


@pytest.fixture(scope="module")
def joint():
    return pb.JointMap(curved, PRIOR, 0.2, vectorized=True, **QUIET)


def test_posteriors_with_two_modes_match_quadrature(joint):
    assert joint.hellinger <= 0.15 and joint.components > 1
    grid = np.stack(np.meshgrid(np.linspace(-5, 5, 500), np.arange(-1.995, 2, 0.01)), axis=-1)
    grid, rng = grid.reshape(-1, 2), np.random.default_rng(1)
    for y in curved(PRIOR.random(5, seed=2)) + 0.2 * rng.standard_normal((5, 3)):
        log_likelihoods = pb.GaussianLikelihood(curved, y, 0.2, vectorized=True)(grid)
        masses = np.exp(log_likelihoods - PRIOR.eval_potential(grid)) * 0.01 * 10 / 499
        result = joint.posterior(curved, y, 8000, vectorized=True, **QUIET)
        assert result.acceptance_rate > 0.7 and result.names == ["a", "b"]
        assert all(
            abs(result.mean() - masses @ grid / masses.sum()) < Z_LIMIT * result.standard_error()
        )
        assert abs(result.log_evidence - np.log(masses.sum())) < Z_LIMIT * result.log_evidence_error


def test_the_sir_example_accepts_most_proposals_and_is_calibrated():
    found = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "amortised_sir.py"))
    assert np.median([result.acceptance_rate for result in found["results"]]) > 0.7
    # The truths' ranks are uniform, so they stray further than this with probability 5e-5.
    ranks = np.sort(found["ranks"], axis=0)
    assert abs(ranks - np.arange(0.005, 1, 0.01)[:, None]).max() < 0.23


def test_it_is_a_map_whose_blocks_are_the_data_and_the_conditionals(joint):
    rs = 1.5 * np.random.default_rng(1).standard_normal((50, 5))
    points, potentials = joint.eval_irt(rs)
    assert joint.eval_rt(points)[0] == pytest.approx(rs, abs=1e-6)
    ys, of_data = joint.marginal(3).eval_irt(rs[:, :3])
    xs, given = joint.eval_cirt(ys, rs[:, 3:])
    assert np.array_equal(np.hstack([ys, xs]), points)
    assert potentials == pytest.approx(of_data + given)
    assert joint.eval_potential_cond(ys, xs) == pytest.approx(given)
    assert joint.eval_potential_cond(ys[0], [[0, 3]]) == np.inf
    first = joint.condition(ys[0]).marginal(1)
    assert first.eval_irt(rs[:1, 3])[0][0, 0] == pytest.approx(xs[0, 0])


def test_its_distance_is_that_from_the_joint_density(joint):
    xs, noises = PRIOR.random(4000, seed=3), np.random.default_rng(3).standard_normal((4000, 3))
    exact = PRIOR.eval_potential(xs) + pb.Gaussian(0, [0.04] * 3).eval_potential(0.2 * noises)
    own = joint.eval_potential(np.hstack([curved(xs) + 0.2 * noises, xs]))
    losses = 1 - np.exp(0.5 * (exact - own))
    # The guards of the conditionals move up to a third of `hellinger` of the mass.
    margin = Z_LIMIT * losses.std() / np.sqrt(4000) + joint.hellinger / 6
    assert abs(losses.mean() - joint.hellinger**2) < margin


def test_it_saves_pickles_and_does_not_depend_on_threads(joint, tmp_path):
    joint.save(tmp_path / "joint.safetensors")
    again = pb.JointMap(curved, PRIOR, 0.2, vectorized=True, threads=3, **QUIET)
    loaded = pb.JointMap.load(tmp_path / "joint.safetensors")
    for copy in (again, loaded, pickle.loads(pickle.dumps(joint))):
        assert repr(copy) == repr(joint)
        assert np.array_equal(copy.random(20, 1), joint.random(20, 1))


class Linear:
    """200 parameters and 150 data with correlated noise, linked by a matrix of rank 6."""

    rng = np.random.default_rng(1)
    matrix = rng.standard_normal((150, 6)) @ rng.standard_normal((6, 200)) / 30
    noise = 0.1 * 0.6 ** abs(np.arange(150)[:, None] - np.arange(150))
    variances = np.linspace(0.5, 2, 200)
    prior = pb.Gaussian(1.0, variances)
    y = matrix @ prior.random(1, seed=5)[0] + pb.Gaussian(0, noise).random(1, seed=6)[0]
    precision = np.diag(1 / variances) + matrix.T @ np.linalg.solve(noise, matrix)
    pull = 1 / variances + matrix.T @ np.linalg.solve(noise, y)
    posterior = pb.Gaussian(np.linalg.solve(precision, pull), precision=precision)


@pytest.mark.parametrize("way", ["differences", "jacobian", "gradient", "piece"])
def test_hundreds_of_data_and_parameters_are_reduced_to_the_exact_posterior(way):
    calls = []

    def counted(value):
        calls.append(1)
        return value

    options = {
        "jacobian": {"jacobian": lambda _: counted(Linear.matrix)},
        "gradient": {"gradient": lambda _, s: counted(s @ Linear.matrix)},
    }.get(way, {})

    def forward(x):
        return counted(Linear.matrix @ x)

    if way == "piece":
        forward = pb.Piece(forward, [200], [150], gradient=lambda _, s: counted(s @ Linear.matrix))
    joint = pb.JointMap(forward, Linear.prior, covariance=Linear.noise, **options, **QUIET)
    assert (joint.varied_dim, joint.informed_dim, joint.components) == (6, 6, 1)
    assert joint.evaluations == len(calls) < (4500 if way == "differences" else 1100)
    xs = Linear.posterior.random(200, seed=1)
    errors = joint.eval_potential_cond(Linear.y, xs) - Linear.posterior.eval_potential(xs)
    assert abs(errors).max() < 1e-3 and joint.evaluations == len(calls)


def test_a_bend_among_many_linear_directions_is_found():
    scales, turn = 2 / np.arange(1, 13), np.linalg.qr(Linear.rng.standard_normal((40, 12)))[0]

    def forward(xs):
        ts = xs @ turn
        return np.column_stack([ts * scales, 2 * ts[:, 5] ** 2])

    prior = pb.Gaussian(np.zeros(40))
    joint = pb.JointMap(forward, prior, 1.0, vectorized=True, tolerance=0.2, **QUIET)
    assert joint.informed_dim <= 12 and joint.components > 1 and joint.hellinger <= 0.2
    y = forward(prior.random(1, seed=1))[0]
    assert joint.posterior(forward, y, 4000, vectorized=True, **QUIET).acceptance_rate > 0.6


def test_a_posterior_resumes_from_its_store(joint, tmp_path):
    def posterior(**more):
        return joint.posterior(curved, y, 4000, vectorized=True, **more, **QUIET)

    y = curved(PRIOR.random(1, seed=2))[0]
    with pytest.raises(TimeoutError):
        posterior(store=pb.Store(tmp_path, max_seconds=1e-9))
    assert np.array_equal(posterior(store=tmp_path).xs, posterior().xs)


def test_rare_data_keep_both_of_their_modes():
    def forward(xs):
        return np.column_stack([xs[:, 0] ** 2 + xs[:, 1], xs[:, 1]])

    joint = pb.JointMap(forward, pb.Gaussian([0, 0]), 0.1, vectorized=True, **QUIET)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "these data are unlike")
        result = joint.posterior(forward, [11, 0], 4000, vectorized=True, **QUIET)
    assert abs(result.mean()[0]) < 4 * result.standard_error()[0] and result.evaluations > 5000


def test_strange_data_and_a_poor_map_are_warned_of(joint):
    with pytest.warns(pb.PullbackWarning) as caught:
        result = joint.posterior(curved, [0, 9, 0], 1000, vectorized=True, **QUIET)
    assert any("unlike any" in str(one.message) for one in caught) and not result.converged
    with pytest.warns(pb.PullbackWarning, match="far from the joint density"):
        poor = pb.JointMap(curved, PRIOR, 1e-3, max_evaluations=300, **QUIET)
    assert poor.evaluations <= 300 and "max_evaluations" in poor.stop


def test_failures_are_raised_or_have_zero_density():
    def forward(x):
        if x[0] > 1:
            raise ZeroDivisionError
        return x

    with pytest.raises(ZeroDivisionError):
        pb.JointMap(forward, PRIOR, 0.1, **QUIET)
    with pytest.warns(pb.PullbackWarning, match="NaN or failed"):
        joint = pb.JointMap(forward, PRIOR, 0.1, on_error="reject", max_evaluations=5000, **QUIET)
    assert joint.condition([0, 0]).random(500, 1).std(axis=0) == pytest.approx(0.1, rel=0.5)
    with pytest.raises(RuntimeError, match="finite values at 0 of"):
        pb.JointMap(lambda x: x * np.nan, PRIOR, 0.1, **QUIET)


def test_workers_give_the_same_map_and_the_same_draws(joint):
    with ThreadPoolExecutor(2) as executor:
        shared = {"vectorized": True, "executor": executor, **QUIET}
        assert repr(pb.JointMap(curved, PRIOR, 0.2, **shared)) == repr(joint)
        result = joint.posterior(curved, [1, 0, 1], 4000, **shared)
    alone = joint.posterior(curved, [1, 0, 1], 4000, vectorized=True, **QUIET)
    assert np.array_equal(result.xs, alone.xs)


def test_a_stored_build_resumes_without_repeating_its_runs(joint, tmp_path):
    seen = []

    def forward(xs, limit):
        if sum(seen) > limit:
            raise KeyboardInterrupt
        seen.append(len(xs))
        return curved(xs)

    options = {"vectorized": True, "store": tmp_path / "run", **QUIET}
    with pytest.raises(KeyboardInterrupt):
        pb.JointMap(lambda xs: forward(xs, 1000), PRIOR, 0.2, **options)
    resumed = pb.JointMap(lambda xs: forward(xs, np.inf), PRIOR, 0.2, **options)
    # One run counts the data, and a few check the model against the store.
    assert sum(seen) <= joint.evaluations + 2 + 2 * np.log2(joint.evaluations / 16)
    for copy in (resumed, pb.load(tmp_path / "run").map):
        assert np.array_equal(copy.random(20, 1), joint.random(20, 1))


def test_data_that_say_nothing_give_the_prior():
    joint = pb.JointMap(lambda _: [1.0, 2.0], pb.Gaussian(np.zeros(10)), 1.0, **QUIET)
    assert joint.eval_cirt([3, -1], np.ones(10))[0] == pytest.approx(np.ones((1, 10)))


MANY = pb.Gaussian(np.zeros(9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: pb.JointMap(curved, PRIOR), "sd or covariance"),
        (lambda _: pb.JointMap(curved, PRIOR, -1), "sd must be positive"),
        (lambda _: pb.JointMap(curved, PRIOR, [1, 1]), r"forward must return shape \(2,\)"),
        (lambda _: pb.JointMap(lambda _: [], PRIOR, 1), "at least one number"),
        (lambda _: pb.JointMap(curved, PRIOR, 1, tolerance=0), "tolerance"),
        (lambda _: pb.JointMap(curved, PRIOR, 1, max_evaluations=10), "at least 200"),
        (lambda _: pb.JointMap(abs, MANY, 1, jacobian=abs, gradient=max), "not both"),
        (lambda _: pb.JointMap(abs, MANY, 1, jacobian=lambda _: np.eye(9, 4)), r"\(m, 9\)"),
        (lambda _: pb.JointMap(abs, MANY, 1, jacobian=lambda _: np.eye(4, 9)), "81 numbers"),
        (lambda joint: joint.condition([0, 0]), "3 data"),
        (lambda joint: joint.condition([0, 0, 0], "last"), "3 data"),
        (lambda joint: joint.marginal(4), "3 data"),
        (lambda joint: joint.posterior(curved, [0, 0, np.nan], 10), "y must be finite"),
    ],
)
def test_bad_arguments_are_named(joint, call, message):
    with pytest.raises(ValueError, match=message):
        call(joint)
