"""Tensor trains, maps and conditionals. peer_deep_tensor.py and peer_bases.py have the peer."""

import pickle
from functools import cache, partial

import numpy as np
from common import SEEDED, normals, own_time

import pullback as pb

from . import Sensors, job

# A cross solves for d n r² values at a cost of r each. A point costs r² in each core.
BUILD = {"d": (4, 2), "rank": (3, 3), "basis": (12, 1)}
USE = {"d": (4, 1), "rank": (3, 2), "n": (1000, 1)}
JACOBIAN = {"d": (4, 2), "rank": (3, 2), "n": (200, 1)}


def build(d, rank, basis=32, **options):
    model = Sensors(d)
    fixed = {"basis": pb.Lagrange1(basis), "rank": rank, "betas": [0.3, 1], "max_sweeps": 1}
    return lambda: pb.DIRT(model.potential, model.prior, **fixed, **options, **SEEDED)


@cache
def built(d, rank):
    return build(d, rank)()


job("`DIRT`, fixed rank", **BUILD)(build)
job("`DIRT`, extended", **BUILD)(partial(build, extended=True))


def at_points(method, d, rank, n):
    return partial(getattr(built(d, rank), method), normals(n, d), threads=1)


for method in ["eval_irt", "eval_rt", "eval_potential"]:
    job(f"`DIRT.{method}`", **USE)(partial(at_points, method))
for method in ["eval_irt_jac", "eval_rt_jac"]:
    job(f"`DIRT.{method}`", **JACOBIAN)(partial(at_points, method))


def given_half(method, d, rank, n):
    ys, rest = normals(n, d // 2), normals(n, d - d // 2)
    return partial(getattr(built(d, rank), method), ys, rest, threads=1)


for method in ["eval_cirt", "eval_potential_cond"]:
    job(f"`DIRT.{method}`", **USE)(partial(given_half, method))


@job("`DIRT.condition`, and draws", **USE)
def _(d, rank, n):
    dirt = built(d, rank)
    return lambda: dirt.condition(np.full(d // 2, 0.3)).random(n, 1, threads=1)


@job("`DIRT.marginal`, and draws", **USE)
def _(d, rank, n):
    dirt = built(d, rank)
    return lambda: dirt.marginal(d // 2).random(n, 1, threads=1)


@job("`DIRT.save` and `load`", d=(4, 1), rank=(3, 3))
def _(d, rank):
    dirt = built(d, rank)
    return lambda: (dirt.save("map"), pb.DIRT.load("map"))


@job("`DIRT`, pickled and back", d=(4, 1), rank=(3, 3))
def _(d, rank):
    dirt = built(d, rank)
    return lambda: pickle.loads(pickle.dumps(dirt))


@job("`CustomMap.eval_irt`", "its own functions", d=(10, 1), n=(1000, 1))
def _(d, n):
    def log_det(rs):
        return np.log(np.cosh(rs)).sum(axis=1)

    custom, rs = pb.CustomMap(d, np.sinh, log_det, np.arcsinh), normals(n, d)
    return (
        lambda: custom.eval_irt(rs, threads=1),
        lambda: (np.sinh(rs), log_det(rs) + 0.5 * (rs**2).sum(axis=1)),
    )


def train(d, rank, basis=32, family=pb.Lagrange1):
    function = own_time.without(lambda xs: 1 / (1 + (np.diff(xs) ** 2).sum(1) + xs.sum(1) ** 2))
    fixed = {"basis": family(basis), "rank": rank, "max_sweeps": 1, "vectorized": True}
    return lambda: pb.FTT(function, [[-1, 1]] * d, **fixed, **SEEDED)


job("`FTT`", **BUILD)(train)


def train_at_points(family, d, rank, n):
    return partial(train(d, rank, family=family)().eval, np.tanh(normals(n, d)), threads=1)


for family in pb.Lagrange1, pb.Legendre, pb.Fourier:
    job(f"`FTT.eval`, `{family.__name__}`", **USE)(partial(train_at_points, family))


@job("`FTT.round`, `integrate` and a pickle", d=(4, 1), rank=(3, 2))
def _(d, rank):
    whole = train(d, rank)()
    return lambda: (whole.round(1e-3), whole.integrate(), pickle.loads(pickle.dumps(whole)))
