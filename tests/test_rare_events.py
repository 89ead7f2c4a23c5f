import pickle

import numpy as np
import pytest
from scipy.stats import chi2, norm

import pullback as pb

# A standard normal deviate exceeds this in size with probability 6e-5.
Z = 4.0


def along(xs):
    return xs.sum(axis=-1) / np.sqrt(xs.shape[-1])


def estimate(response, threshold, dim, **settings):
    settings = {"vectorized": True, "seed": 1, "verbose": False} | settings
    return pb.rare_event(response, threshold, pb.Gaussian(np.zeros(dim)), **settings)


def assert_right(result, probability):
    assert result.converged and result.relative_error <= 0.02 and result.evaluations < 200_000
    assert abs(result.probability - probability) < Z * result.standard_error


@pytest.mark.parametrize("dim", [2, 10, 100])
@pytest.mark.parametrize("z", [3, 5, 7])
def test_a_sum_of_normals(dim, z):
    assert_right(estimate(along, z, dim), norm.sf(z))


@pytest.mark.parametrize(
    ("response", "threshold", "dim", "probability"),
    [
        (lambda xs: np.abs(along(xs)), 5, 10, 2 * norm.sf(5)),
        (lambda xs: xs[:, :3].max(axis=1), 5, 200, 1 - norm.cdf(5) ** 3),
        (lambda xs: np.exp(4 * along(xs)), np.exp(24), 3, norm.sf(6)),
        (lambda xs: 1e-12 * np.tanh(along(xs)), 1e-12 * np.tanh(6), 3, norm.sf(6)),
        (lambda xs: np.floor(2 * along(xs)), 9, 3, norm.sf(5)),
        (lambda xs: along(xs) > 3, 0, 2, norm.sf(3)),
        (lambda xs: np.where(xs[:, 0] > 4, np.inf, xs[:, 0]), 5, 2, norm.sf(4)),
        (lambda xs: (xs**2).sum(axis=1), 36, 2, chi2.sf(36, 2)),
        (along, -0.5, 4, norm.sf(-0.5)),
        (along, -50, 4, 1.0),
    ],
    ids=[
        "two-sided",
        "branches",
        "steep",
        "saturating",
        "count",
        "yes-or-no",
        "blow-up",
        "ring",
        "likely",
        "sure",
    ],
)
def test_other_shapes_of_event_and_response(response, threshold, dim, probability):
    assert_right(estimate(response, threshold, dim), probability)


@pytest.mark.parametrize("dim", [20, 100])
@pytest.mark.parametrize("slope", [30, np.inf])
def test_a_likelier_region_behind_a_steep_branch_or_a_cliff(slope, dim):
    def response(xs):
        return np.maximum(xs[:, 0] - 5, slope * (along(xs[:, 1:]) - 4))

    assert_right(estimate(response, 0, dim), 1 - norm.cdf(5) * norm.cdf(4))


def test_the_standard_error_is_honest():
    runs = [estimate(along, 4, 2, seed=seed, relative_error=0.05) for seed in range(60)]
    gaps = np.array([(run.probability - norm.sf(4)) / run.standard_error for run in runs])
    assert abs(gaps.mean()) < Z / np.sqrt(len(gaps))
    assert abs(gaps.std() - 1) < Z / np.sqrt(2 * len(gaps))


def test_under_a_posterior_at_any_offset_and_with_both_models_counted():
    calls = []

    def log_likelihood(xs):
        calls.append(len(xs))
        return -2000 - 12.5 * (xs[:, 0] - 1) ** 2

    def response(xs):
        calls.append(len(xs))
        return xs.sum(axis=1)

    result = estimate(response, 6, 2, log_likelihood=log_likelihood)
    assert_right(result, norm.sf(6, 25 / 26, np.sqrt(27 / 26)))
    assert result.evaluations == sum(calls)


def test_named_laws_single_points_and_the_draws_given_the_event():
    prior = pb.Prior({"load": pb.Exponential(1), "other": pb.Uniform(0, 1)})
    result = pb.rare_event(lambda x: x[0], 20, prior, seed=1, verbose=False)
    assert_right(result, np.exp(-20))
    given = result.given_event
    assert given.names == ["load", "other"] and given.xs[:, 0].min() > 20
    assert np.all(np.abs(given.mean() - [21, 0.5]) < Z * given.standard_error())
    again = pickle.loads(pickle.dumps(result))
    assert repr(again) == repr(result)
    assert np.array_equal(again.map.random(5, seed=1), result.map.random(5, seed=1))


def test_a_gradient_saves_evaluations_and_threads_change_nothing():
    def gradient(xs):
        return np.full_like(xs, 400**-0.5)

    plain, aided = (estimate(along, 5, 400, gradient=g) for g in (None, gradient))
    assert_right(aided, norm.sf(5))
    assert aided.evaluations < plain.evaluations
    assert estimate(along, 5, 400, threads=1).probability == plain.probability


def test_a_response_that_fails_where_it_matters_is_doubted():
    def response(xs):
        return np.where(xs[:, 0] > 4.3, np.nan, xs[:, 0])

    with pytest.warns(pb.PullbackWarning) as caught:
        result = estimate(response, 4, 2)
    assert not result.converged
    assert "taken to lie outside the event" in str(caught[0].message)
    assert any("return inf there" in warning for warning in result.warnings)


def test_an_exception_names_its_point_or_is_rejected():
    def response(x):
        if x[1] > 2.5:
            raise ArithmeticError("diverged")
        return x[0]

    with pytest.raises(ArithmeticError) as caught:
        estimate(response, 4, 2, vectorized=False)
    assert eval(caught.value.__notes__[0].split("the point ")[1][:-1])[1] > 2.5
    with pytest.warns(pb.PullbackWarning):
        result = estimate(response, 4, 2, vectorized=False, on_error="reject")
    assert result.warnings[0].startswith("the response gave NaN or failed")
    assert abs(result.probability - norm.sf(4) * norm.cdf(2.5)) < Z * result.standard_error


@pytest.mark.parametrize("budget", [4000, 6000, 9000])
def test_a_budget_is_kept_and_named(budget):
    with pytest.warns(pb.PullbackWarning) as caught:
        result = estimate(along, 4, 10, max_evaluations=budget, relative_error=0.002)
    assert result.evaluations <= budget and not result.converged
    assert any("raise max_evaluations" in str(warning.message) for warning in caught)


def test_an_event_that_cannot_happen_and_bad_arguments_are_named():
    for response in lambda xs: np.tanh(xs[:, 0]), lambda xs: 0 * xs[:, 0]:
        with pytest.raises(RuntimeError, match=r"no response above 2\.0 .* check the threshold"):
            estimate(response, 2, 2)
    with pytest.raises(ValueError, match="threshold must be finite"):
        estimate(along, np.nan, 2)
    with pytest.raises(ValueError, match="gradient has no use"):
        estimate(along, 3, 2, gradient=np.ones_like, log_likelihood=along)
    for name, value in [("relative_error", 0), ("relative_error", 2), ("max_evaluations", 10)]:
        with pytest.raises(ValueError, match=name):
            estimate(along, 3, 2, **{name: value})
