import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pullback as pb

RS = np.linspace(-5, 5, 41)

NATIVE = [
    (pb.Normal(1, 2), stats.norm(1, 2)),
    (pb.TruncatedNormal(1, 0.5, lower=0), stats.truncnorm(-2, np.inf, 1, 0.5)),
    (pb.TruncatedNormal(0, 1, 50, 51), stats.truncnorm(a=50, b=51)),
    (pb.HalfNormal(3), stats.halfnorm(scale=3)),
    (pb.Uniform(-1, 3), stats.uniform(-1, 4)),
    (pb.LogUniform(0.01, 100), stats.loguniform(0.01, 100)),
    (pb.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (pb.Gamma(0.3, 4), stats.gamma(0.3, scale=0.25)),
    (pb.InverseGamma(3, 2), stats.invgamma(3, 0, 2)),
    (pb.Beta(0.5, 3), stats.beta(0.5, b=3)),
    (pb.Exponential(4), stats.expon(scale=0.25)),
    (pb.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (pb.Cauchy(1, 2), stats.cauchy(1, 2)),
    (pb.HalfCauchy(2), stats.halfcauchy(0, 2)),
    (pb.Laplace(1, 2), stats.laplace(loc=1, scale=2)),
]


def assert_is_law(prior, frozen):
    xs, potentials = prior.eval_irt(RS)
    tails = stats.norm.sf(abs(RS))
    xs = xs[:, 0]
    # Several of scipy's own functions form 1 - p, which at |r| = 5 costs seven digits.
    assert_allclose(xs, np.where(RS < 0, frozen.ppf(tails), frozen.isf(tails)), 1e-8, 1e-15)
    assert_allclose(potentials, -frozen.logpdf(xs), 1e-8, 1e-8)
    assert_array_equal(prior.eval_potential(xs), potentials)
    assert_allclose(prior.eval_rt(xs)[0][:, 0], RS, atol=1e-7)


@pytest.mark.parametrize(("law", "frozen"), NATIVE, ids=lambda case: type(case).__name__)
def test_laws_agree_with_scipy_and_its_families_become_native(law, frozen):
    assert_is_law(law, frozen)
    assert law.support == frozen.support()
    assert repr(pb.Prior([frozen])) == f"Prior([{law!r}])"
    for copy in (eval(repr(law), vars(pb).copy()), pickle.loads(pickle.dumps(law))):
        assert_array_equal(copy.random(5, seed=1), law.random(5, seed=1))


@pytest.mark.parametrize(
    "call",
    [
        "norm",
        "truncnorm -1 2",
        "halfnorm",
        "uniform",
        "loguniform 1 9",
        "lognorm 0.5",
        "gamma 2.5",
        "erlang 3",
        "chi2 5",
        "invgamma 3",
        "beta 2 3",
        "expon",
        "t 4",
        "t inf",
        "cauchy",
        "halfcauchy",
        "laplace",
        "weibull_min 1.5",
        "gumbel_r",
        "triang 0.3",
        "skewnorm 2",
    ],
)
def test_scipy_loc_and_scale_are_honoured(call):
    name, *shapes = call.split()
    frozen = getattr(stats, name)(*map(float, shapes), -2.0, scale=3.0)
    assert_is_law(pb.Prior([frozen]), frozen)


def test_scipy_distribution_objects_work():
    if not hasattr(stats, "Normal"):
        pytest.skip("this scipy has only frozen laws")
    assert_is_law(pb.Prior([stats.Normal(mu=1, sigma=2)]), stats.norm(1, 2))


class Lookalike(stats.rv_continuous):
    """An exponential law under a known name, whose upper tail scipy derives from 1 - p."""

    def _pdf(self, x):
        if np.any(x == 13):
            raise ZeroDivisionError("unlucky")
        return np.exp(-x)

    def _cdf(self, x):
        return -np.expm1(-x)

    def _ppf(self, p):
        return -np.log1p(-p)


def test_a_users_law_stays_finite_and_raises_its_own_exception():
    frozen = Lookalike(a=0, name="norm")()
    prior = pb.Prior([frozen])
    assert_is_law(prior, frozen)
    xs, potentials = prior.eval_irt([-1e9, -40, -9, 9, 40, 1e9])
    assert np.all(xs > 0) and np.all(np.diff(xs[:, 0]) >= 0) and np.all(np.isfinite(potentials))
    assert prior.eval_potential([-1.0]) == np.inf
    with pytest.raises(ZeroDivisionError, match="unlucky"):
        prior.eval_potential([1.0, 13.0])


def test_a_prior_is_a_product_for_any_number_of_threads():
    laws = {"a": stats.uniform(0, 2), "b": stats.weibull_min(2), "c": stats.norm(1, 3)}
    prior = pb.Prior(laws)
    assert (prior.dim, prior.names, prior.laws) == (3, ["a", "b", "c"], laws)
    assert repr(prior).startswith('Prior({"a": Uniform(lower=0.0, upper=2.0), "b": weibull_min(2')
    xs = prior.random(10_000, seed=1, threads=2)
    assert_array_equal(xs, pickle.loads(pickle.dumps(prior)).random(10_000, seed=1, threads=1))
    terms = -np.array([law.logpdf(x) for law, x in zip(laws.values(), xs.T, strict=True)])
    assert_allclose(prior.eval_potential(xs), terms.sum(0), 1e-13)
    assert_allclose(prior.eval_potential(xs[:, 1:], "last"), terms[1:].sum(0), 1e-13)
    assert prior.eval_potential([2.5, 1, 1]) == np.inf


def test_gaussians_agree_with_scipy():
    rng = np.random.default_rng(1)
    mean, root, rs = rng.normal(size=5), rng.normal(size=(5, 9)), rng.normal(size=(50, 5))
    dense, variances = root @ root.T, np.arange(1.0, 6.0)
    for gaussian, covariance in [
        (pb.Gaussian(mean, dense), dense),
        (pb.Gaussian(mean, precision=np.linalg.inv(dense)), dense),
        (pb.Gaussian(mean, variances), np.diag(variances)),
        (pb.Gaussian(mean, precision=variances), np.diag(1 / variances)),
        (pb.Gaussian(mean, precision=4), np.eye(5) / 4),
        (pb.Gaussian(mean), np.eye(5)),
    ]:
        xs, potentials = gaussian.eval_irt(rs)
        assert_allclose(xs, mean + rs @ np.linalg.cholesky(covariance).T, atol=1e-12)
        assert_allclose(potentials, -stats.multivariate_normal(mean, covariance).logpdf(xs), 1e-12)
        assert_allclose(gaussian.covariance, covariance, atol=1e-12)
        last = stats.multivariate_normal(mean[3:], covariance[3:, 3:])
        assert_allclose(gaussian.eval_pdf(xs[:, 3:], "last"), last.pdf(xs[:, 3:]), 1e-12)
        assert_array_equal(pickle.loads(pickle.dumps(gaussian)).eval_irt(rs)[0], xs)
    assert_array_equal(pb.Gaussian(2, variances).mean, np.full(5, 2.0))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: pb.Normal(0, -1), ValueError, "sd must be positive"),
        (lambda: pb.Normal("0", 1), TypeError, "mean must be a real number"),
        (lambda: pb.TruncatedNormal(0, 1, 2, 1), ValueError, "lower must be below upper"),
        (lambda: pb.Prior([]), ValueError, "laws must hold at least one"),
        (lambda: pb.Prior(pb.Normal(0, 1)), TypeError, "laws must be a dict or a list"),
        (lambda: pb.Prior({1: pb.Normal(0, 1)}), TypeError, "each key of laws"),
        (lambda: pb.Prior({"a": 3}), TypeError, r"laws\['a'\] must be a one-dimensional law"),
        (lambda: pb.Prior([stats.multivariate_normal([0, 0])]), TypeError, "one-dimensional"),
        (lambda: pb.Prior([stats.poisson(3)]), TypeError, r"laws\[0\] is discrete"),
        (lambda: pb.Prior([stats.norm]), TypeError, r"laws\[0\] is not frozen"),
        (lambda: pb.Prior([stats.norm([0, 1])]), TypeError, r"loc of laws\[0\]"),
        (lambda: pb.Prior([stats.gamma(-1)]), ValueError, r"laws\[0\] is gamma.*shape must be"),
        (lambda: pb.Prior([stats.expon(0, -1)]), ValueError, "scale must be positive"),
        (lambda: pb.Prior([stats.weibull_min(-1)]), ValueError, "scipy rejects"),
        (lambda: pb.Gaussian([]), ValueError, "mean must hold at least one"),
        (lambda: pb.Gaussian([0, 0], 1, precision=1), TypeError, "not both"),
        (lambda: pb.Gaussian([0, 0], np.eye(3)), ValueError, "covariance must have shape"),
        (lambda: pb.Gaussian([0, 0], precision=[1, 0]), ValueError, "precision must be positive"),
        (lambda: pb.Gaussian(0, [[1, 0], [0.5, 1]]), ValueError, "covariance must be symmetric"),
        (lambda: pb.Gaussian(0, np.ones((2, 2))), ValueError, "must be positive definite"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_scipy_is_not_imported():
    code = "import sys, pullback as pb; pb.Prior([pb.Beta(1, 2)]); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
