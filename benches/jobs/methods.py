"""The methods that drive a model, and models from pieces. The model's own time is left out."""

from functools import cache, partial

import numpy as np
from common import SEEDED, normals, own_time
from scipy import stats

import pullback as pb

from . import Sensors, job

BATCHED = {"vectorized": True, **SEEDED}


# A fit's evaluations grow with d, and each costs d² in a dense Gaussian.
@job("`sample`", d=(6, 3), ess=(1000, 1))
def _(d, ess):
    model = Sensors(d)
    return lambda: pb.sample(model.log_likelihood, model.prior, ess=ess, **BATCHED)


@job("`sample`, with a gradient", d=(30, 2))
def _(d):
    model = Sensors(d)
    return lambda: pb.sample(model.log_likelihood, model.prior, gradient=model.gradient, **BATCHED)


@job("`sample`, from a forward model", d=(30, 2))
def _(d):
    model = Sensors(d)
    likelihood = pb.GaussianLikelihood(model.forward, model.data, model.sd, vectorized=True)
    return lambda: pb.sample(likelihood, model.prior, **SEEDED)


@job("`DIRT`, with its defaults", d=(2, 3))
def _(d):
    model = Sensors(d)
    return lambda: pb.DIRT(model.potential, model.prior, **SEEDED)


@cache
def fitted(d):
    model = Sensors(d)
    return model, pb.sample(model.log_likelihood, model.prior, **BATCHED).map


@job("`MixtureMap.random`", d=(6, 2), n=(2000, 1))
def _(d, n):
    return partial(fitted(d)[1].random, n, 1, threads=1)


@job("`MixtureMap.to_dirt`", d=(2, 3))
def _(d):
    return partial(fitted(d)[1].to_dirt, seed=1, threads=1)


@job("`run_irt_pcn`, independent", d=(6, 2), n=(2000, 1), chains=(1, 1))
def _(d, n, chains):
    model, map = fitted(d)
    return lambda: pb.run_irt_pcn(model.potential, map, n, chains=chains, **SEEDED)


@job("`run_irt_pcn`, `dt=1`", d=(6, 2), n=(200, 1), chains=(1, 1))
def _(d, n, chains):
    model, map = fitted(d)
    return lambda: pb.run_irt_pcn(model.potential, map, n, 1.0, chains=chains, **SEEDED)


@job("`run_importance_sampling`", d=(6, 2), n=(2048, 1))
def _(d, n):
    model, map = fitted(d)
    return lambda: pb.run_importance_sampling(model.potential, map, n, quasi=True, **SEEDED)


@job("`run_monte_carlo`", "NumPy", d=(10, 1), n=(10_000, 1))
def _(d, n):
    model, rng = Sensors(d), np.random.default_rng(1)

    def by_hand():
        values = model.forward(rng.standard_normal((n, d)))
        return values.mean(axis=0), values.std(axis=0)

    def ours():
        result = pb.run_monte_carlo(model.forward, model.prior, n, **BATCHED)
        return result.mean(), result.standard_error()

    return ours, by_hand


@job("`MultilevelMonteCarlo`", d=(10, 1), n=(5000, 1), levels=(3, 1))
def _(d, n, levels):
    model = Sensors(d)
    sampler = pb.MultilevelMonteCarlo([model.forward] * levels, model.prior, costs=1, **BATCHED)
    return partial(sampler.run, num_samples=n)


@job("`rare_event`", d=(8, 2), draws=(2500, 1))
def _(d, draws):
    prior = pb.Gaussian(np.zeros(d))
    response = own_time.without(lambda xs: xs.sum(axis=1) / d**0.5 + 0.2 * np.sin(xs[:, 0]))
    return lambda: pb.rare_event(response, 4.5, prior, relative_error=draws**-0.5, **BATCHED)


def joint_map(d):
    model = Sensors(d)
    options = {"gradient": model.adjoint, "max_evaluations": 3000, **BATCHED}
    return lambda: pb.JointMap(model.forward, model.prior, model.sd, **options)


job("`JointMap`", d=(20, 2))(joint_map)


@job("`JointMap.posterior`", d=(20, 1), n=(1000, 1))
def _(d, n):
    model, joint = Sensors(d), joint_map(d)()
    return lambda: joint.posterior(model.forward, model.data, n, **BATCHED)


@job("`LowRankLaplace`", d=(500, 1))
def _(d):
    model = Sensors(d)
    return lambda: pb.LowRankLaplace(
        model.log_likelihood, model.prior, model.gradient, vectorized=True
    )


@job("`Surrogate`, fitted and used", d=(3, 2), n=(300, 1))
def _(d, n):
    xs = normals(n, d)
    values = Sensors(d).log_likelihood(xs)
    return lambda: pb.Surrogate(xs, values)(xs)


@job("`GaussianLikelihood`", "NumPy", data=(100, 1), n=(1000, 1))
def _(data, n):
    predicted, observed = normals(n, data), normals(data)
    likelihood = pb.GaussianLikelihood(
        lambda xs: predicted[: len(xs)], observed, 2, vectorized=True
    )
    return (
        partial(likelihood, normals(n, 2)),
        lambda: -0.5 * (((predicted - observed) / 2) ** 2).sum(axis=1),
    )


def network(width, nodes):
    """Layers of tanh(A x), and then a normal density."""
    matrix = normals(width, width) / width**0.5
    linear, bend = pb.Piece.affine(matrix), pb.Piece.elementwise("tanh", width)
    wiring = {f"n{at + 1}": ((linear, bend)[at % 2], f"n{at}") for at in range(nodes)}
    wiring["density"] = (pb.Piece.density(pb.Gaussian(np.zeros(width))), f"n{nodes}")
    return matrix, partial(pb.Graph, {"n0": width}, wiring, "density")


@job("`Graph`", nodes=(100, 1))
def _(nodes):
    return network(4, nodes)[1]


def through_network(width, nodes, n=1):
    (matrix, graph), xs = network(width, nodes), normals(n, width)

    def by_hand(values=xs):
        for _ in range(nodes // 2):
            values = np.tanh(values @ matrix.T)
        return -0.5 * (values**2).sum(axis=1)

    return partial(graph(), xs), by_hand


job("`Graph`, a point", "NumPy", width=(20, 2), nodes=(6, 1))(through_network)
job("`Graph`, a batch", "NumPy", width=(20, 2), nodes=(6, 1), n=(200, 1))(through_network)


@job("`Graph.gradient` and `apply_hessian`", width=(20, 2), nodes=(6, 1))
def _(width, nodes):
    graph, x = network(width, nodes)[1](), normals(width)
    return lambda: (graph.gradient(x), graph.apply_hessian(x, x))


@job("`Graph.jacobian`", width=(20, 2), nodes=(6, 1))
def _(width, nodes):
    return partial(network(width, nodes)[1]().jacobian, normals(width))


@job("`Piece.family_density`, Poisson", "SciPy", data=(100, 1), n=(100, 1))
def _(data, n):
    counts, rates = np.floor(np.exp(1 + normals(data))), np.exp(normals(n, data))
    nodes = {"counts": pb.Piece.constant(counts)}
    nodes["density"] = (pb.Piece.family_density("poisson", data, [data]), "counts", "rates")
    graph = pb.Graph({"rates": data}, nodes, "density")
    return partial(graph, rates), lambda: stats.poisson.logpmf(counts, rates).sum(axis=1)
