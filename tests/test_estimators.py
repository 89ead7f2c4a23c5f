"""Estimators and diagnostics on a user's own arrays, against NumPy and SciPy."""

import pickle

import numpy as np
import pytest
from scipy import stats

import pullback as pb

DRAWS = np.random.default_rng(1).gamma(3.0, size=(3, 1001, 4))
XS = DRAWS.reshape(-1, 4)
WEIGHTS = np.random.default_rng(2).exponential(size=len(XS))
ESS_METHODS = [None, "bulk", "tail", "mean", "batch", "multibatch", "wolff"]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.ndarray.tolist])
def test_estimates_agree_with_numpy_and_scipy(layout):
    estimator = pb.SampleEstimator(layout(DRAWS))
    close(estimator.mean(), XS.mean(axis=0))
    close(estimator.variance(), XS.var(axis=0, ddof=1))
    close(estimator.sd(), XS.std(axis=0, ddof=1))
    close(estimator.covariance(), np.cov(XS.T))
    close(estimator.central_moment(5), stats.moment(XS, 5))
    close(estimator.standardized_moment(3), stats.skew(XS))
    close(estimator.skewness(), stats.skew(XS))
    close(estimator.kurtosis(), stats.kurtosis(XS, fisher=False))
    for q in [0.3, [0, 0.5, 1], np.linspace(0, 1, 41)]:
        close(estimator.quantile(q), np.quantile(XS, q, axis=0))
    for method in ["mean", "batch", "wolff"]:
        close(estimator.standard_error(method), estimator.sd() / np.sqrt(pb.ess(DRAWS, method)))
    close(estimator.standard_error("multibatch"), estimator.standard_error("batch"))


def test_weighted_estimates_agree_with_numpy():
    for weights in [{"weights": WEIGHTS}, {"log_weights": np.log(WEIGHTS) - 800}]:
        estimator = pb.SampleEstimator(XS, **weights)
        close(estimator.mean(), np.average(XS, axis=0, weights=WEIGHTS))
        close(estimator.covariance(), np.cov(XS.T, aweights=WEIGHTS))
        close(estimator.running_covariance(1000)[0], np.cov(XS[:1000].T, aweights=WEIGHTS[:1000]))
        close(pb.ess(estimator), np.full(4, WEIGHTS.sum() ** 2 / (WEIGHTS**2).sum()))
        for diagnostic in [pb.rhat, pb.mpsrf, lambda draws: pb.ess(draws, "bulk")]:
            with pytest.raises(ValueError, match="is for Markov chains"):
                diagnostic(estimator)
    table = pb.SampleEstimator([0, 1], [0.9, 0.1]).summary().to_dict()
    assert (table["mean"], table["ess"]) == (pytest.approx(0.1), pytest.approx(1 / 0.82))
    assert "rhat" not in table


def test_functions_of_draws_keep_their_shape_and_skip_zero_weights():
    estimator = pb.SampleEstimator(DRAWS)
    close(estimator.expectation(lambda x: np.outer(x, x)), XS.T @ XS / len(XS))
    close(estimator.expectation(lambda xs: xs**2, vectorized=True), (XS**2).mean(axis=0))
    assert isinstance(estimator.expectation(lambda x: x[0] > 1), float)
    assert np.array_equal(estimator.transformed(np.log, vectorized=True).draws, np.log(DRAWS))
    holes = pb.SampleEstimator([-1, 4, -1, 9, -1], [0, 1, 0, 1, 0])
    assert holes.transformed(np.sqrt).xs.ravel().tolist() == [0, 2, 0, 3, 0]


def test_running_estimates_pool_the_chains():
    estimator, ends = pb.SampleEstimator(DRAWS), [400, 800, 1001]
    close(estimator.running_mean(), np.cumsum(DRAWS.mean(axis=0), 0) / np.arange(1, 1002)[:, None])
    close(estimator.running_variance(400), [DRAWS[:, :n].var(axis=(0, 1), ddof=1) for n in ends])


def test_blocks_are_chosen_by_name_index_or_slice():
    estimator = pb.SampleEstimator(DRAWS, names=["a", "b", "cd", "e"])
    keys = [("cd", [2]), (-1, [3]), (slice(None, None, -2), [3, 1]), (["e", np.int8(0)], [3, 0])]
    for key, columns in keys:
        block = pickle.loads(pickle.dumps(estimator.block(key)))
        assert np.array_equal(block.draws, DRAWS[:, :, columns])
        assert block.names == [estimator.names[column] for column in columns]
        assert np.array_equal(pb.ess(block, "wolff"), pb.ess(DRAWS, "wolff")[columns])


@pytest.mark.parametrize("diagnostic", [pb.ess, pb.rhat])
def test_diagnostics_take_three_shapes_and_leave_the_array_alone(diagnostic):
    draws = DRAWS.copy()
    each = diagnostic(draws)
    assert np.array_equal(draws, DRAWS)
    assert np.array_equal(each, diagnostic(draws, threads=1))
    assert isinstance(diagnostic(draws[:, :, 2]), float)
    assert diagnostic(draws[:, :, 2]) == each[2]
    assert diagnostic(draws[0, :, 0]) == diagnostic(draws[:1])[0]
    with pytest.warns(pb.PullbackWarning, match="3003 chains of 4 draws"):
        diagnostic(XS)


def test_constant_draws_never_reassure_and_a_cap_is_reported():
    for draws in [np.ones(1000), np.full((4, 100), 0.1)]:
        assert [pb.ess(draws, method) for method in ESS_METHODS] == [0] * 7
        assert pb.rhat(draws) == pb.mpsrf(draws) == np.inf
    assert "warning: a chain is constant" in repr(pb.SampleEstimator(np.ones(1000)))
    alternating = (-1) ** np.arange(1000) + 0.1 * XS[:1000, 0]
    with pytest.warns(pb.PullbackWarning, match="capped at 3000"):
        assert pb.ess(alternating, "mean") == pytest.approx(3000)


def test_a_wide_repr_is_cut_short_but_the_summary_is_whole():
    estimator = pb.SampleEstimator(np.tile(XS, 25))
    assert repr(estimator).endswith("... and 80 more rows")
    assert len(estimator.summary().names) == len(estimator.summary().to_dict()["5%"]) == 100


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("draws", lambda _: pb.ess([])),
        ("draws", lambda _: pb.ess(1.0)),
        ("draws", lambda _: pb.rhat([1, np.nan])),
        ("draws", lambda _: pb.rhat(np.zeros((2, 5, 0)))),
        ("draws", lambda _: pb.SampleEstimator(np.zeros((1, 1, 1, 1)))),
        ("method", lambda _: pb.ess(DRAWS, "best")),
        ("method", lambda _: pb.rhat(DRAWS, 1)),
        ("method", lambda of: of.standard_error("bulk")),
        ("weights", lambda _: pb.SampleEstimator(DRAWS, WEIGHTS)),
        ("weights", lambda _: pb.SampleEstimator(XS, WEIGHTS, log_weights=WEIGHTS)),
        ("log_weights", lambda _: pb.pareto_k([])),
        ("names", lambda _: pb.SampleEstimator(XS, names=["a"])),
        ("names", lambda _: pb.SampleEstimator(XS, names="abcd")),
        ("q", lambda of: of.quantile(95)),
        ("order", lambda of: of.central_moment(0)),
        ("stride", lambda of: of.running_mean(0)),
        *[("coordinates", lambda of, key=key: of.block(key)) for key in ["z", 4, -5, [], 0.5]],
        ("coordinates", lambda of: of.block(np.array([True, False, True, False]))),
        ("function", lambda of: of.expectation(None)),
        ("function", lambda of: of.expectation(np.sum, vectorized=True)),
        ("function", lambda of: of.expectation(lambda x: x[: 1 + (x[0] > 3)])),
    ],
)
def test_bad_input_is_refused_by_name(name, call):
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        call(pb.SampleEstimator(DRAWS))
