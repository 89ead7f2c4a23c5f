"""`pb.sample`, as a user calls it."""

import _thread
import pickle
import runpy
import time
from pathlib import Path

import numpy as np
import pytest
from chains import Z_LIMIT
from scipy import stats

import pullback as pb

QUIET = {"seed": 1, "verbose": False}

PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Normal(0, 2)})
# a + b is observed to be 1.5, with noise 0.3.
SUM, NOISE = 1.5, 0.3


def observed_sum(x):
    """Takes a point or a batch, and does the same arithmetic on either."""
    misfit = (x[..., 0] + x[..., 1] - SUM) / NOISE
    return -0.5 * misfit * misfit


def posterior_of_the_sum(mean, covariance):
    """The mean, deviations and log evidence under a Gaussian prior."""
    mean, covariance = np.asarray(mean), np.asarray(covariance)
    link, variance = covariance.sum(axis=1), covariance.sum() + NOISE**2
    gap = SUM - mean.sum()
    log_evidence = 0.5 * (np.log(NOISE**2 / variance) - gap**2 / variance)
    sd = np.sqrt(covariance.diagonal() - link**2 / variance)
    return mean + link * gap / variance, sd, log_evidence


EXACT = posterior_of_the_sum([0, 0], np.diag([1, 4]))


class Recorded:
    """A model that keeps its batches, and calls `hook(self)` before it answers."""

    def __init__(self, function=observed_sum, hook=lambda model: None):
        self.function, self.hook, self.batches = function, hook, []

    def __call__(self, xs):
        self.batches.append(xs.copy())
        self.hook(self)
        return self.function(xs)

    @property
    def evaluations(self):
        return sum(map(len, self.batches))


def sample(log_likelihood=observed_sum, prior=PRIOR, **settings):
    return pb.sample(log_likelihood, prior, **{"vectorized": True, **QUIET, **settings})


def assert_moments(result, mean, sd):
    assert np.all(abs(result.mean() - mean) < Z_LIMIT * result.standard_error())
    squares = result.transformed(lambda xs: (xs - mean) ** 2, vectorized=True)
    assert np.all(abs(squares.mean() - np.square(sd)) < Z_LIMIT * squares.standard_error())


def assert_right(result, mean, sd, log_evidence):
    assert result.converged
    assert_moments(result, mean, sd)
    assert abs(result.log_evidence - log_evidence) < Z_LIMIT * result.log_evidence_error < 0.15


@pytest.fixture(scope="module")
def model():
    return Recorded()


@pytest.fixture(scope="module")
def result(model):
    return sample(model, ess=4000)


def test_draws_and_evidence_match_the_closed_form(result):
    assert_right(result, *EXACT)
    assert (result.stopped_by, result.warnings, result.seed) == ("ess", [], 1)
    assert result.ess.min() >= 4000


def test_every_draw_was_evaluated_and_every_evaluation_is_counted(result, model):
    assert result.evaluations == model.evaluations
    assert set(map(bytes, result.xs)) <= set(map(bytes, np.concatenate(model.batches)))
    potentials = PRIOR.eval_potential(result.xs) - observed_sum(result.xs)
    np.testing.assert_allclose(result.potentials, potentials)


def test_the_priors_names_reach_the_result_and_its_map(result):
    assert result.names == result.summary().names == result.map.names == ["a", "b"]


def test_pointwise_and_vectorized_functions_agree_bit_for_bit():
    model = Recorded()
    pointwise, vectorized = sample(model, vectorized=False), sample()
    assert {x.shape for x in model.batches} == {(2,)}
    assert np.array_equal(pointwise.draws, vectorized.draws)
    assert pointwise.log_evidence == vectorized.log_evidence
    assert pointwise.evaluations == vectorized.evaluations == len(model.batches)


def test_the_recorded_seed_repeats_the_run_on_any_threads():
    fresh = sample(seed=None, threads=1)
    assert np.array_equal(sample(seed=fresh.seed, threads=3).draws, fresh.draws)
    assert not np.array_equal(sample(seed=fresh.seed ^ 1).xs[:10], fresh.xs[:10])


def test_progress_goes_to_stderr_and_only_if_verbose(capsys):
    quiet = sample()
    assert capsys.readouterr() == ("", "")
    assert np.array_equal(sample(verbose=True).draws, quiet.draws)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "evaluations" in printed.err
    assert "1000 of 1000" in printed.err


def test_a_constant_in_the_log_likelihood_goes_to_the_evidence():
    mean, sd, log_evidence = EXACT
    assert_right(sample(lambda xs: observed_sum(xs) - 5000), mean, sd, log_evidence - 5000)


def test_a_gradient_is_taken_as_a_function_or_as_the_second_of_a_pair():
    def gradient(xs):
        return np.tile((SUM - xs.sum(axis=1, keepdims=True)) / NOISE**2, 2)

    assert_right(sample(gradient=gradient), *EXACT)
    assert_right(sample(lambda xs: (observed_sum(xs), gradient(xs)), gradient=True), *EXACT)


def test_a_correlated_gaussian_prior():
    mean, covariance = [1.0, -2.0], [[1.0, -0.9], [-0.9, 4.0]]
    result = sample(prior=pb.Gaussian(mean, covariance))
    assert_right(result, *posterior_of_the_sum(mean, covariance))


def test_scipy_priors_with_and_without_a_native_twin():
    # The power law with exponent 2 is Beta(2, 1), so both priors are conjugate to these counts.
    def log_likelihood(xs):
        rate, share = xs.T
        return 7 * np.log(rate) - 4 * rate + 5 * np.log(share) + 3 * np.log1p(-share)

    prior = pb.Prior({"rate": stats.gamma(3, scale=0.5), "share": stats.powerlaw(2)})
    laws = [stats.gamma(10, scale=1 / 6), stats.beta(7, 4)]
    # Bayes' rule gives the evidence at any one point.
    x = np.array([[1.0, 0.5]])
    log_posterior = laws[0].logpdf(1.0) + laws[1].logpdf(0.5)
    log_evidence = (log_likelihood(x) - prior.eval_potential(x) - log_posterior).item()
    mean, sd = [law.mean() for law in laws], [law.std() for law in laws]
    assert_right(sample(log_likelihood, prior), mean, sd, log_evidence)


def test_a_pickle_keeps_the_draws_the_evidence_and_the_verdict(result):
    again = pickle.loads(pickle.dumps(result))
    assert np.array_equal(again.draws, result.draws)
    assert repr(again) == repr(result)
    for name in ["log_evidence", "log_evidence_error", "converged", "stopped_by", "evaluations"]:
        assert getattr(again, name) == getattr(result, name)


# The map, on a posterior that is a known mixture of two Gaussians.

BOX = pb.Prior({"a": pb.Uniform(-8, 8), "b": pb.Uniform(-8, 8)})
SHARES, CENTRES, WIDTH = np.array([0.7, 0.3]), np.array([[-2.0, 1.0], [3.0, -1.0]]), 0.5
TWO_MODES = (
    SHARES @ CENTRES,
    np.sqrt(WIDTH**2 + SHARES @ CENTRES**2 - (SHARES @ CENTRES) ** 2),
    -np.log(16**2),
)


def two_modes(xs):
    logs = np.log(SHARES) + stats.norm.logpdf(xs[:, None], CENTRES, WIDTH).sum(axis=2)
    return np.logaddexp(*logs.T)


@pytest.fixture(scope="module")
def bimodal():
    model = Recorded(two_modes)
    return sample(model, BOX, ess=4000), model


def test_separated_modes_get_their_shares(bimodal):
    result, _ = bimodal
    assert_right(result, *TWO_MODES)
    assert isinstance(result.map, pb.MixtureMap)
    assert result.map.components >= 2


def test_the_map_draws_from_the_density_that_it_reports(bimodal):
    proposal = bimodal[0].map
    xs = proposal.random(20_000, seed=1)
    assert np.array_equal(xs, proposal.random(20_000, seed=1))
    weights = np.exp(two_modes(xs)) / proposal.eval_pdf(xs)
    assert abs(weights.mean() - 1) < Z_LIMIT * stats.sem(weights) < 0.05
    np.testing.assert_allclose(proposal.eval_pdf(xs), np.exp(-proposal.eval_potential(xs)))
    assert (proposal.eval_potential(np.asfortranarray(xs)) == proposal.eval_potential(xs)).all()
    assert proposal.eval_pdf([[7.9, 7.9]]) > 0 == proposal.eval_pdf([[9.0, 0.0]])


@pytest.mark.parametrize("dt", [1, 2])
def test_chains_through_the_map_are_exact(bimodal, dt):
    def potential(xs):
        return BOX.eval_potential(xs) - two_modes(xs)

    chain = pb.run_irt_pcn(potential, bimodal[0].map, 1000, dt=dt, chains=16, **QUIET)
    assert chain.acceptance_rate > 0.6
    assert_moments(chain, *TWO_MODES[:2])


def test_the_map_has_no_inverse_and_no_marginals_and_says_so(bimodal):
    result, _ = bimodal
    with pytest.raises(ValueError, match=r"^map .* no inverse.*to_dirt"):
        result.map.eval_rt(result.xs[:3])
    with pytest.raises(ValueError, match=r"^map .* no marginals"):
        result.map.marginal(1)


def test_to_dirt_gives_an_inverse_and_marginals_without_the_model(bimodal):
    result, model = bimodal
    dirt = result.map.to_dirt(seed=1)
    assert (model.evaluations, dirt.names) == (result.evaluations, ["a", "b"])
    xs = result.xs[::100]
    np.testing.assert_allclose(dirt.eval_irt(dirt.eval_rt(xs)[0])[0], xs, atol=1e-8)
    points, step = np.linspace(-8, 8, 4000, endpoint=False, retstep=True)
    points = points[:, None] + step / 2
    marginal = dirt.marginal(1).eval_pdf(points)
    assert marginal.sum() * step == pytest.approx(1, abs=1e-3)
    exact = stats.norm.pdf(points, CENTRES[:, 0], WIDTH) @ SHARES
    # The prior's own marginal is at a Hellinger distance of 0.7.
    assert np.sqrt(1 - np.sqrt(marginal * exact).sum() * step) < 0.15


# Limits and failures.


def stopped(cause, *arguments, **settings):
    with pytest.warns(pb.PullbackWarning) as caught:
        result = sample(*arguments, **settings)
    assert [str(warning.message) for warning in caught] == result.warnings
    assert caught[0].filename == __file__
    assert any(cause in warning for warning in result.warnings)
    return result


@pytest.mark.parametrize("limit", [64, 301, 6000])
def test_max_evaluations_is_never_passed(limit):
    model = Recorded()
    result = stopped("max_evaluations", model, ess=10_000, max_evaluations=limit)
    assert (result.stopped_by, result.converged) == ("max_evaluations", False)
    assert result.evaluations == model.evaluations <= limit
    assert not pickle.loads(pickle.dumps(result)).converged


@pytest.mark.parametrize("seconds", [1e-9, 0.1])
def test_max_seconds_ends_a_run_that_cannot_finish(seconds):
    # A million draws at 10 µs each would take ten seconds.
    slow = Recorded(hook=lambda model: time.sleep(1e-5 * len(model.batches[-1])))
    result = stopped("max_seconds", slow, ess=10**6, max_seconds=seconds)
    assert (result.stopped_by, result.converged) == ("max_seconds", False)
    assert len(result.xs) > 0


@pytest.mark.parametrize("seconds", [1e6, 1e30, np.inf])
def test_limits_that_are_not_reached_leave_the_answer_right(seconds):
    result = sample(max_seconds=seconds, max_evaluations=10**9)
    assert result.stopped_by == "ess"
    assert_right(result, *EXACT)


def test_an_exception_before_any_draws_arrives_with_the_point():
    def broken(x):
        raise ZeroDivisionError(x[0])

    with pytest.raises(ZeroDivisionError) as raised:
        sample(broken, vectorized=False)
    assert raised.value.partial_result is None
    assert str(raised.value.args[0]) in raised.value.__notes__[0]


def fail():
    raise ZeroDivisionError("mine")


@pytest.mark.parametrize(
    ("act", "kind", "on_error"),
    [
        (fail, ZeroDivisionError, "raise"),
        (_thread.interrupt_main, KeyboardInterrupt, "raise"),
        (_thread.interrupt_main, KeyboardInterrupt, "reject"),
    ],
)
def test_an_exception_or_ctrl_c_in_the_last_batch_keeps_the_draws(
    result, model, act, kind, on_error
):
    fragile = Recorded(hook=lambda this: this.evaluations == model.evaluations and act())
    with pytest.raises(kind) as raised:
        sample(fragile, ess=4000, on_error=on_error)
    partial = raised.value.partial_result
    assert (partial.stopped_by, partial.map.dim) == ("error", 2)
    assert 400 < partial.ess.min() < result.ess.min()
    assert_moments(partial, *EXACT[:2])


def test_ctrl_c_while_building_stops_the_calls():
    model = Recorded(hook=lambda this: len(this.batches) == 2 and _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        sample(model, on_error="reject")
    assert len(model.batches) == 2


def test_rejected_errors_are_zero_density_and_are_reported():
    def log_likelihood(x):
        if x[0] > 0.5:
            raise ArithmeticError("the solver diverged")
        return -0.5 * x[1] ** 2

    result = stopped("fail", log_likelihood, vectorized=False, on_error="reject")
    assert result.xs[:, 0].max() <= 0.5
    first = stats.truncnorm(-np.inf, 0.5)
    assert_moments(result, [first.mean(), 0], [first.std(), np.sqrt(4 / 5)])
    log_evidence = stats.norm.logcdf(0.5) - np.log(5) / 2
    assert abs(result.log_evidence - log_evidence) < Z_LIMIT * result.log_evidence_error


@pytest.mark.parametrize(("value", "cause"), [(-np.inf, "zero"), (np.nan, "NaN"), (np.inf, "inf")])
def test_a_model_that_is_nowhere_finite_is_an_error(value, cause):
    with pytest.raises(RuntimeError, match=cause):
        sample(lambda xs: np.full(len(xs), value), max_evaluations=1000)


@pytest.mark.parametrize("function", [lambda xs: xs, lambda x: x[0], lambda xs: xs.sum()])
def test_a_result_of_the_wrong_shape_is_refused_by_name(function):
    with pytest.raises(ValueError, match=r"^log_likelihood must return shape"):
        sample(function)


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("log_likelihood", 3, TypeError),
        *[("prior", prior, TypeError) for prior in [None, [pb.Normal(0, 1)], observed_sum]],
        ("prior", pb.Prior([pb.Normal(0, 1)] * 4097), ValueError),
        *[("ess", ess, ValueError) for ess in [0, -1, 2**60, 2**70]],
        *[("ess", ess, TypeError) for ess in [100.0, None, True]],
        ("gradient", 3, TypeError),
        *[("max_evaluations", limit, ValueError) for limit in [-1, 0, 63]],
        ("max_evaluations", 1e5, TypeError),
        *[("max_seconds", seconds, ValueError) for seconds in [0, -1, np.nan]],
        ("max_seconds", "1", TypeError),
        ("on_error", "ignore", ValueError),
        ("on_error", None, TypeError),
        ("seed", -1, ValueError),
        ("seed", 1.5, TypeError),
        ("threads", 0, ValueError),
    ],
)
def test_a_bad_argument_is_refused_by_name_before_any_evaluation(name, value, kind):
    model = Recorded()
    with pytest.raises(kind, match=f"^{name} "):
        sample(**{"log_likelihood": model, name: value})
    assert model.evaluations == 0


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [("rank", 0, ValueError), ("tolerance", -1, ValueError), ("basis", 30, TypeError)],
)
def test_to_dirt_refuses_a_bad_argument_by_name(result, name, value, kind):
    with pytest.raises(kind, match=f"^{name} "):
        result.map.to_dirt(**{name: value})


# The means and deviations of posteriordb's 10,000 reference draws, and their last digit's unit.
PUBLISHED_DRAWS = 10_000
PUBLISHED = {
    "alpha": (0.547, 0.063, 1e-3),
    "beta": (0.0277, 0.0042, 1e-4),
    "gamma": (0.800, 0.089, 1e-3),
    "delta": (0.0241, 0.0035, 1e-4),
    "u0": (34.04, 2.92, 1e-2),
    "v0": (5.94, 0.53, 1e-2),
    "sigma_hare": (0.248, 0.043, 1e-3),
    "sigma_lynx": (0.251, 0.044, 1e-3),
}


def test_the_lynx_and_hare_example_prints_the_published_posterior(capsys):
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "lynx_hare.py"))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = [line for line in lines if line and line[0] in PUBLISHED]
    assert [row[0] for row in rows] == 2 * list(PUBLISHED)
    standardized = (example["result"].xs - example["result"].mean()) / example["result"].sd()
    # One draw's share of a deviation's relative error, which the skewed coordinates make larger.
    spreads = dict(zip(PUBLISHED, (standardized**2).std(axis=0) / 2, strict=True))
    for name, *figures in rows:
        mean, sd, *_, ess, _ = map(float, figures)
        published_mean, published_sd, unit = PUBLISHED[name]
        assert ess > 5000
        error = published_sd * np.sqrt(1 / ess + 1 / PUBLISHED_DRAWS)
        assert abs(mean - published_mean) < Z_LIMIT * error + unit / 2, name
        assert abs(sd - published_sd) < Z_LIMIT * spreads[name] * error + unit / 2, name
