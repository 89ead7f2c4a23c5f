"""Estimators, diagnostics, summaries and views."""

import io
import pickle
from functools import partial

import arviz as az
import matplotlib
import numpy as np
from common import autoregressive, normals
from scipy import special, stats

import pullback as pb

from . import job

matplotlib.use("Agg")
LEVELS, MANY_LEVELS = [0.05, 0.5, 0.95], np.linspace(0.01, 0.99, 99)
LINEAR = {"d": (10, 1), "n": (2000, 1), "chains": (4, 1)}
SQUARE = LINEAR | {"d": (10, 2)}
SORTING = {"d": (5, 1), "n": (1000, 1.1), "chains": (4, 1.1)}


def chains_of(d, n, chains):
    return np.sinh(0.3 * autoregressive((chains, n, d), 0.9))


def pooled(ours, theirs, d, n, chains):
    draws = chains_of(d, n, chains)
    return partial(ours, pb.SampleEstimator(draws)), partial(theirs, draws.reshape(-1, d))


def running_mean(xs):
    return xs.cumsum(axis=0) / np.arange(1, len(xs) + 1)[:, None]


for name, sizes, ours, theirs in [
    ("`mean`", LINEAR, lambda e: e.mean(), partial(np.mean, axis=0)),
    ("`variance`", LINEAR, lambda e: e.variance(), partial(np.var, axis=0)),
    ("`kurtosis`", LINEAR, lambda e: e.kurtosis(), stats.kurtosis),
    ("`covariance`", SQUARE, lambda e: e.covariance(), partial(np.cov, rowvar=False)),
    (
        "`quantile` at 3 levels",
        LINEAR,
        lambda e: e.quantile(LEVELS),
        lambda xs: np.quantile(xs, LEVELS, 0),
    ),
    (
        "`quantile` at 99 levels",
        SORTING,
        lambda e: e.quantile(MANY_LEVELS),
        lambda xs: np.quantile(xs, MANY_LEVELS, 0),
    ),
    ("`running_mean`", LINEAR, lambda e: e.running_mean(), running_mean),
    (
        "`expectation`",
        LINEAR,
        lambda e: e.expectation(np.square, vectorized=True),
        lambda xs: np.square(xs).mean(axis=0),
    ),
]:
    job(name, "NumPy", **sizes)(partial(pooled, ours, theirs))


@job("`SampleEstimator`", "a checked copy", **LINEAR)
def _(d, n, chains):
    draws = chains_of(d, n, chains)
    return lambda: pb.SampleEstimator(draws), lambda: np.isfinite(draws.copy()).all()


@job("`SampleEstimator`, pickled and back", "its array", **LINEAR)
def _(d, n, chains):
    draws = chains_of(d, n, chains)
    values = pb.SampleEstimator(draws), draws
    return [lambda value=value: pickle.loads(pickle.dumps(value)) for value in values]


def weighted(ours, theirs, d, n):
    xs, weights = normals(n, d), np.exp(normals(n))
    return partial(ours, pb.SampleEstimator(xs, weights)), partial(theirs, xs, weights)


for name, ours, theirs in [
    ("mean", lambda e: e.mean(), lambda xs, weights: np.average(xs, 0, weights)),
    (
        "quantile",
        lambda e: e.quantile(LEVELS),
        lambda xs, weights: np.quantile(xs, LEVELS, 0, weights=weights, method="inverted_cdf"),
    ),
]:
    job(f"`{name}`, weighted", "NumPy", d=(10, 1), n=(8000, 1.1))(partial(weighted, ours, theirs))


def beside_arviz(ours, theirs, d, n, chains):
    draws = chains_of(d, n, chains)
    return lambda: ours(pb.SampleEstimator(draws)), partial(theirs, az.convert_to_dataset(draws))


for name, ours, theirs in [
    ("`ess`, bulk", lambda e: pb.ess(e, "bulk", threads=1), partial(az.ess, method="bulk")),
    ("`ess`, tail", lambda e: pb.ess(e, "tail", threads=1), partial(az.ess, method="tail")),
    ("`rhat`", partial(pb.rhat, threads=1), az.rhat),
    ("`standard_error`", lambda e: e.standard_error(), az.mcse),
    ("`summary`", lambda e: str(e.summary(threads=1)), lambda data: str(az.summary(data))),
]:
    job(name, "ArviZ", **SORTING)(partial(beside_arviz, ours, theirs))


def alone(work, d, n, chains):
    return partial(work, pb.SampleEstimator(chains_of(d, n, chains)))


for method, sizes in ("batch", LINEAR), ("wolff", LINEAR), ("multibatch", SQUARE):
    job(f"`ess`, {method}", **sizes)(partial(alone, partial(pb.ess, method=method, threads=1)))
job("`mpsrf`", **SQUARE)(partial(alone, pb.mpsrf))
job("`running_covariance`", **SQUARE)(partial(alone, lambda e: e.running_covariance(100)))


@job("`pareto_k`", "ArviZ", n=(20_000, 1))
def _(n):
    return partial(pb.pareto_k, normals(n)), partial(az.psislw, normals(n))


@job("`Divergences`", "NumPy, without errors", n=(20_000, 1))
def _(n):
    def by_hand(given):
        logs = given - special.logsumexp(given) + np.log(n)
        roots = np.exp(logs / 2)
        return roots.mean(), roots**2 @ logs / n, logs.mean(), np.abs(roots**2 - 1).mean()

    return partial(pb.Divergences, normals(n)), partial(by_hand, normals(n))


@job("`run_independence_sampler`", d=(10, 1), n=(5000, 1))
def _(d, n):
    return partial(pb.run_independence_sampler, normals(n, d), normals(n), np.zeros(n), seed=1)


@job("`to_arviz`", "`az.from_dict`", **LINEAR)
def _(d, n, chains):
    draws = chains_of(d, n, chains)
    return pb.SampleEstimator(draws).to_arviz, lambda: az.from_dict({"x": draws.copy()})


def drawn(plot):
    """Lays a figure out and draws it, as showing it would."""
    import matplotlib.pyplot as plt

    made = plot()
    figure = made if hasattr(made, "savefig") else np.ravel(made)[0].figure
    figure.savefig(io.BytesIO(), format="raw", dpi=50)
    plt.close(figure)


def plotted(kind, theirs, n):
    draws = chains_of(2, n, 4)
    ours = partial(pb.SampleEstimator(draws).plot, kind)
    return partial(drawn, ours), partial(drawn, partial(theirs, az.convert_to_dataset(draws)))


for kind, theirs in [
    ("corner", partial(az.plot_pair, kind="kde", marginals=True)),
    ("marginal", az.plot_posterior),
    ("trace", az.plot_trace),
    ("rank", az.plot_rank),
    ("autocorrelation", az.plot_autocorr),
]:
    job(f"`plot`, {kind}", "ArviZ", n=(2000, 1))(partial(plotted, kind, theirs))
