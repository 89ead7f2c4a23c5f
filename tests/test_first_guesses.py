"""A DIRT in a subspace, and beneath other maps: the user's own, an earlier DIRT, a Laplace fit."""

import pickle

import numpy as np
import pytest
from chains import Z_LIMIT

import pullback as pb

QUIET = {"seed": 1, "verbose": False}


class Ridge:
    """Log-normal variables, and a banana in two directions of their logarithms.

    With (s, t) those directions, s is N(0, 1) and t given s is N(0.9 (s^2 - 1) / 2, 0.1).
    """

    def __init__(self, dim):
        self.directions = np.linalg.qr(np.random.default_rng(1).standard_normal((dim, 2)))[0].T
        self.prior = pb.Prior([pb.LogNormal(0, 1)] * dim)

    def __call__(self, xs):
        us = np.log(xs)
        s, t = self.directions @ us.T
        gap = (t - 0.45 * (s**2 - 1)) / 0.1**0.5
        slopes = np.column_stack([-0.9 * s * gap, gap]) / 0.1**0.5 - np.column_stack([0 * t, t])
        values = 0.5 * (gap**2 - t**2) + (0.5 * us**2 + us).sum(axis=1)
        return values, (slopes @ self.directions + us + 1) / xs

    def potential(self, xs):
        return self(xs)[0]

    def check(self, dirt, least_acceptance):
        result = pb.run_irt_pcn(self.potential, dirt, 4000, **QUIET)
        assert result.acceptance_rate > least_acceptance
        log_evidence = 0.5 * (np.log(0.1) + self.prior.dim * np.log(2 * np.pi))
        assert abs(result.log_evidence - log_evidence) < Z_LIMIT * result.log_evidence_error


def test_a_learnt_subspace_costs_no_more_in_many_variables():
    costs = []
    for ridge in (Ridge(10), Ridge(300)):
        dirt = pb.DIRT(ridge, ridge.prior, gradient=True, subspace=True, **QUIET)
        assert dirt.report.informed_dim == 2
        ridge.check(dirt, 0.9)
        costs.append(dirt.evaluations)
    assert costs[1] < 2 * costs[0]


@pytest.mark.parametrize("options", [{}, {"betas": [0.3, 1]}, {"regression": False}])
def test_a_given_subspace_needs_no_gradient(options):
    ridge = Ridge(30)
    skewed = [[2, 0], [1, 3]] @ ridge.directions
    dirt = pb.DIRT(ridge.potential, ridge.prior, subspace=skewed, **options, **QUIET)
    ridge.check(dirt, 0.8)
    copy, rs = pickle.loads(pickle.dumps(dirt)), np.random.default_rng(1).standard_normal((9, 30))
    assert copy.report.informed_dim == 2 and np.array_equal(copy.random(9, 1), dirt.random(9, 1))
    assert dirt.eval_rt(dirt.eval_irt(rs)[0])[0] == pytest.approx(rs, abs=1e-6)
    with pytest.raises(ValueError, match="no marginals or conditionals"):
        dirt.condition([1.0])


def test_a_subspace_that_is_too_small_shows_in_the_distance():
    ridge = Ridge(30)
    with pytest.warns(pb.PullbackWarning, match="far from the target"):
        dirt = pb.DIRT(ridge, ridge.prior, gradient=True, subspace=1, max_evaluations=5000, **QUIET)
    assert dirt.report.informed_dim == 1 and dirt.report.hellinger > 0.4
    assert dirt.evaluations <= 5000


def test_a_laplace_fit_serves_as_the_first_guess():
    ridge = Ridge(30)

    def log_likelihood(xs):
        return ridge.prior.eval_potential(xs) - ridge.potential(xs)

    laplace = pb.LowRankLaplace(log_likelihood, ridge.prior, vectorized=True)
    ridge.check(pb.DIRT(ridge, laplace, gradient=True, subspace=True, **QUIET), 0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subspace": True}, "only with a gradient"),
        ({"subspace": 4, "gradient": abs}, "from 1 to 3 directions"),
        ({"subspace": np.ones((3, 2))}, r"shape \(k, 3\)"),
        ({"subspace": np.ones((2, 3))}, "vector 1 is not"),
        ({"subspace": np.zeros((0, 3))}, "from 1 to 3 vectors"),
        ({"subspace": [0, np.nan, 1]}, "finite"),
    ],
)
def test_a_bad_subspace_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        pb.DIRT(lambda xs: xs[:, 0], pb.Gaussian([0, 0, 0]), **options, **QUIET)


def regression_potential(design, data):
    return lambda xs: 0.5 * ((xs**2).sum(axis=1) + ((xs @ design.T - data) ** 2).sum(axis=1))


def test_an_earlier_dirt_takes_in_new_data_and_keeps_its_conditionals():
    rng, prior = np.random.default_rng(1), pb.Gaussian([0, 0])
    design, data = 3 * rng.standard_normal((8, 2)), rng.standard_normal(8)
    fixed = {"basis": pb.Lagrange1(40), "rank": 8, **QUIET}
    first = pb.DIRT(regression_potential(design[:5], data[:5]), prior, betas=[0.1, 1], **fixed)
    second = pb.DIRT(regression_potential(design, data), first, betas=[1], **fixed)
    precision = np.eye(2) + design.T @ design
    exact = pb.Gaussian(np.linalg.solve(precision, design.T @ data), precision=precision)
    y, rs = exact.mean[:1], np.linspace(-2, 2, 9)
    gaps = second.eval_cirt(y, rs)[0] - exact.eval_cirt(y, rs)[0]
    assert second.report.hellinger < 0.03 and abs(gaps).max() < 0.1 / precision[1, 1] ** 0.5


def ordered(rs):
    return np.cumsum(np.exp(rs), axis=1)


def ordered_inverse(xs):
    steps = np.diff(xs, axis=1, prepend=0)
    return np.log(np.where(steps > 0, steps, np.nan))


def ordered_log_det(rs):
    return rs.sum(axis=1)


def test_a_custom_map_gives_the_support_the_names_and_the_conditionals(tmp_path):
    own = pb.CustomMap(
        2, ordered, ordered_log_det, ordered_inverse, triangular=True, names=["low", "high"]
    )

    def potential(xs):  # the order statistics of two exponential variables
        return xs.sum(axis=1)

    dirt = pb.DIRT(potential, own, **QUIET)
    result = pb.run_irt_pcn(potential, dirt, 10_000, **QUIET)
    assert result.names == ["low", "high"] and result.acceptance_rate > 0.9
    assert all(abs(result.mean() - [0.5, 1.5]) < Z_LIMIT * result.standard_error())
    assert dirt.eval_potential([[2, 1]]) == np.inf
    assert dirt.eval_potential_cond([0.5], [1.0, 2.0]) == pytest.approx([0.5, 1.5], abs=0.1)
    with pytest.raises(ValueError, match=r"cannot be saved.*CustomMap"):
        dirt.save(tmp_path / "map.safetensors")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_det": lambda rs: -rs.sum(axis=1)}, "log determinant"),
        ({"inverse": np.log}, "does not lead back"),
        ({"forward": lambda rs: ordered(rs)[:, ::-1], "triangular": True}, "not triangular"),
        ({"forward": lambda rs: rs[:, 0]}, r"forward must return shape \(1, 3\)"),
        ({"forward": lambda rs: rs * np.nan}, "not finite"),
        ({"names": ["a", "a", "b"]}, "3 different names"),
        ({"dim": 0}, "at least 1"),
    ],
)
def test_a_custom_map_at_odds_with_itself_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        pb.CustomMap(**{"dim": 3, "forward": ordered, "log_det": ordered_log_det, **changes})


def test_a_custom_map_says_what_it_lacks():
    own = pb.CustomMap(2, lambda rs: 2 * rs, lambda _: np.log(4))
    assert own.eval_irt([0, 0])[1] == pytest.approx(np.log(8 * np.pi))
    with pytest.raises(ValueError, match="no inverse"):
        own.eval_potential([0, 0])
    with pytest.raises(ValueError, match="triangular=True"):
        own.marginal(1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_log_det_that_is_wrong_on_one_side_of_a_kink_is_refused(sign):
    def forward(rs):
        return np.where(sign * rs > 0, 3 * rs, rs)

    pb.CustomMap(1, forward, lambda rs: np.where(sign * rs[:, 0] > 0, np.log(3), 0))
    with pytest.raises(ValueError, match="log determinant"):
        pb.CustomMap(1, forward, lambda rs: np.zeros(len(rs)))
