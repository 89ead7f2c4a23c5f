"""Laws, priors, Gaussians and the priors of fields."""

from functools import partial

import numpy as np
from common import normals
from scipy import linalg, sparse, special, stats
from scipy.sparse.linalg import LinearOperator, splu

import pullback as pb

from . import dense_covariance, job

LAWS = [
    (pb.Normal(1, 2), stats.norm(1, 2)),
    (pb.HalfNormal(2), stats.halfnorm(scale=2)),
    (pb.Uniform(1, 3), stats.uniform(1, 2)),
    (pb.LogUniform(1, 30), stats.loguniform(1, 30)),
    (pb.LogNormal(0, 0.7), stats.lognorm(0.7)),
    (pb.Gamma(2.7, 2), stats.gamma(2.7, scale=0.5)),
    (pb.InverseGamma(3.2, 2), stats.invgamma(3.2, scale=2)),
    (pb.Beta(2.3, 5.1), stats.beta(2.3, 5.1)),
    (pb.Exponential(2), stats.expon(scale=0.5)),
    (pb.StudentT(4.5, 1, 2), stats.t(4.5, 1, 2)),
    (pb.Cauchy(1, 2), stats.cauchy(1, 2)),
    (pb.HalfCauchy(2), stats.halfcauchy(scale=2)),
    (pb.Laplace(1, 2), stats.laplace(1, 2)),
    (pb.TruncatedNormal(0, 1, -1, 3), stats.truncnorm(-1, 3)),
]


def there_and_back(ours, theirs, n):
    """From the reference and back, with the density each time."""
    rs = normals(n, 1)

    def with_scipy():
        xs = theirs.ppf(special.ndtr(rs))
        return theirs.logpdf(xs), special.ndtri(theirs.cdf(xs)), theirs.logpdf(xs)

    return lambda: ours.eval_rt(ours.eval_irt(rs, threads=1)[0], threads=1), with_scipy


for pair in LAWS:
    name = f"`{type(pair[0]).__name__}`, there and back"
    job(name, "SciPy", n=(5000, 1))(partial(there_and_back, *pair))


def mixed(d):
    ours, theirs = zip(*(LAWS[at % len(LAWS)] for at in range(d)), strict=True)
    return pb.Prior(list(ours)), theirs


@job("`Prior.random`, all laws", "SciPy's `rvs`", d=(14, 1), n=(2000, 1))
def _(d, n):
    (prior, laws), rng = mixed(d), np.random.default_rng(1)
    return (
        lambda: prior.random(n, 1, threads=1),
        lambda: np.column_stack([law.rvs(n, random_state=rng) for law in laws]),
    )


@job("`Prior.eval_potential`", "SciPy", d=(14, 1), n=(2000, 1))
def _(d, n):
    prior, laws = mixed(d)
    xs = prior.random(n, 1)
    return (
        lambda: prior.eval_potential(xs, threads=1),
        lambda: -sum(law.logpdf(column) for law, column in zip(laws, xs.T, strict=True)),
    )


@job("`Prior` of other SciPy laws", "SciPy", d=(3, 1), n=(2000, 1))
def _(d, n):
    law, rs = stats.gumbel_r(1, 2), normals(n, d)
    prior = pb.Prior([law] * d)
    return (
        lambda: prior.eval_irt(rs, threads=1),
        lambda: [law.logpdf(law.ppf(special.ndtr(column))) for column in rs.T],
    )


@job("`sobol`", "SciPy", d=(10, 1), n=(4096, 1))
def _(d, n):
    prior = pb.Gaussian(np.zeros(d))
    return (
        lambda: prior.sobol(n, 1, threads=1),
        lambda: special.ndtri(stats.qmc.Sobol(d, seed=1).random(n)),
    )


@job("`Gaussian`, dense", "LAPACK's Cholesky", d=(100, 3))
def _(d):
    covariance = dense_covariance(d)
    return lambda: pb.Gaussian(0, covariance), lambda: linalg.cholesky(covariance)


@job("`Gaussian`, dense precision", "LAPACK's Cholesky and inverse", d=(100, 3))
def _(d):
    precision = dense_covariance(d)
    return (
        lambda: pb.Gaussian(0, precision=precision),
        lambda: linalg.lapack.dtrtri(linalg.cholesky(precision)),
    )


@job("`Gaussian.random`, dense", "NumPy", d=(100, 2), n=(1000, 1))
def _(d, n):
    gaussian, rng = pb.Gaussian(1, dense_covariance(d)), np.random.default_rng(1)
    factor = linalg.cholesky(dense_covariance(d))
    return (
        lambda: gaussian.random(n, 1, threads=1),
        lambda: 1 + rng.standard_normal((n, d)) @ factor,
    )


@job("`Gaussian.eval_potential`, dense", "LAPACK", d=(100, 2), n=(1000, 1))
def _(d, n):
    gaussian, xs = pb.Gaussian(1, dense_covariance(d)), normals(n, d)
    factor = linalg.cholesky(dense_covariance(d), lower=True)
    return (
        lambda: gaussian.eval_potential(xs, threads=1),
        lambda: (linalg.solve_triangular(factor, (xs - 1).T, lower=True) ** 2).sum(axis=0),
    )


def grid_precision(d):
    side = round(d**0.5)
    line = sparse.diags_array([-1, 2.01, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csc")


@job("`Gaussian`, sparse on a grid", "SuperLU", d=(2500, 1.5))
def _(d):
    precision = grid_precision(d)
    return lambda: pb.Gaussian(0, precision=precision), lambda: splu(precision, "MMD_AT_PLUS_A")


@job("`Gaussian.random`, sparse", "half a SuperLU solve", d=(2500, 1.2), n=(20, 1))
def _(d, n):
    precision, rng = grid_precision(d), np.random.default_rng(1)
    gaussian, factors = pb.Gaussian(0, precision=precision), splu(precision, "MMD_AT_PLUS_A")
    return (
        lambda: gaussian.random(n, 1, threads=1),
        lambda: factors.solve(rng.standard_normal((n, gaussian.dim))[: n // 2].T),
    )


@job("`Gaussian.random`, matrix-free", "NumPy", d=(2500, 1), n=(20, 1))
def _(d, n):
    sums = LinearOperator((d, d), np.cumsum, lambda v: np.cumsum(v[::-1])[::-1], dtype=float)
    gaussian, rng = pb.Gaussian(0, factor=sums, log_det=0), np.random.default_rng(1)
    return (
        lambda: gaussian.random(n, 1, threads=1),
        lambda: np.array([sums @ row for row in rng.standard_normal((n, d))]),
    )


def kernel(s, t):
    return np.exp(-np.abs(s - t) / 0.5)


@job("`KarhunenLoeve`", "LAPACK's `eigh`", points=(150, 3))
def _(points):
    places = np.linspace(0, 1, points)
    return (
        lambda: pb.KarhunenLoeve(kernel, places),
        lambda: np.linalg.eigh(kernel(places[:, None], places)),
    )


@job("`KarhunenLoeve.field`", "NumPy", points=(100, 1), n=(1000, 1))
def _(points, n):
    prior = pb.KarhunenLoeve(kernel, np.linspace(0, 1, points))
    xs, scaled = normals(n, prior.dim), normals(prior.dim, points)
    return lambda: prior.field(xs), lambda: xs @ scaled
