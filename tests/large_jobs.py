"""Gives large jobs more and more address space, and prints what goes wrong before each one fits.

    python tests/large_jobs.py [NUMBERS [PATTERN]]

A job that lacks room must be refused before it has evaluated the model, and must never abort.
"""

import os
import pickle
import re
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
import scipy.sparse
from isolation import outcome

import pullback as pb

QUIET = {"seed": 1, "verbose": False}
REFUSED = "refused"
# The evaluations that may be spent on learning the length of a quantity on each level.
PROBES = 3
# These learn their size from the model, or leave their draws safe in a store.
MAY_BE_LATE = "DILI|SMMALA|Laplace|sample, ess|stream|stored weights|journal"
calls = []


def log_density(xs):
    calls.append(len(xs))
    return -0.5 * np.einsum("...i,...i", xs, xs)


def potential(xs):
    return -log_density(xs)


def wavy(xs):
    return potential(xs) + np.sin(3 * np.sum(xs, axis=-1))


def spread(size):
    return lambda x: np.full(size, x[0])


def normal(dim):
    return pb.Gaussian(np.zeros(dim))


def noise(*shape):
    return np.random.default_rng(1).random(shape)


def problem(dim, qoi=None):
    return pb.InferenceProblem(log_density, normal(dim), np.negative, qoi, vectorized=True)


def chains(kernel, dim=2, count=1, draws=2, burn_in=0, **options):
    target = problem(dim)
    return lambda: pb.MultiChainMCMC(
        target, kernel, draws, chains=count, burn_in=burn_in, **QUIET, **options
    ).run()


def independent(n, dim=2, **options):
    return chains(pb.MHKernel(pb.IndependenceProposal(normal(dim))), dim, draws=n, **options)


def saved(map):
    map.save("map")
    return partial(pb.Map.load, "map")


def stored(n, read):
    independent(n, store="store")()
    return lambda: read(pb.load("store"))


def extended(n):
    kernel = pb.MHKernel(pb.IndependenceProposal(normal(2)))
    sampler = pb.MultiChainMCMC(problem(2), kernel, n, chains=1, burn_in=0, **QUIET)
    sampler.run()
    return partial(sampler.extend, n)


def replayed(n):
    job = partial(pb.run_importance_sampling, wavy, normal(1), n, store="store", **QUIET)
    job()
    return job


def train(rank, size, dim=3):
    return partial(
        pb.DIRT, wavy, normal(dim), basis=pb.Lagrange1(size), rank=rank, betas=[1], max_sweeps=1,
        **QUIET,
    )  # fmt: skip


def jobs(n):
    """For each job, a function that prepares it. Each handles some `n` numbers."""
    side, walk = int(n**0.5), pb.MHProposal(1.0)
    step = pb.MHKernel(walk)
    kernels = {
        "walk": step,
        "pCN": pb.MHKernel(pb.CrankNicolsonProposal()),
        "MALA": pb.MHKernel(pb.MALAProposal()),
        "independence": pb.MHKernel(pb.CrankNicolsonProposal(1.0)),
        "DR": pb.DRKernel(walk, stages=4),
        "GMH": pb.GMHKernel(walk, 4),
        "HMC": pb.HMCKernel(2),
        "NUTS": pb.NUTSKernel(max_depth=3),
        "DILI": pb.DILIKernel(max_rank=4),
        "SMMALA": pb.SMMALAKernel(max_rank=4),
        "tempering": pb.ParallelTempering(step, 4),
        "DA": pb.DAKernel(step, log_density, subchain=2),
    }
    for name, kernel in kernels.items():
        yield f"{name}, dim", lambda kernel=kernel: chains(kernel, dim=n // 4, burn_in=20)
        yield f"{name}, chains", lambda kernel=kernel: chains(kernel, count=n // 32)
        yield f"{name}, both", lambda kernel=kernel: chains(kernel, side // 2, side // 2)
    adaptive = pb.MHKernel(pb.AMProposal(adapt_steps=1))
    yield "AM, dim", lambda: chains(adaptive, dim=side // 2, count=4, draws=5)
    yield "AM, chains", lambda: chains(adaptive, dim=8, count=n // 64, draws=5)
    blocks = [(range(at, side, 8), step) for at in range(8)]
    yield "Gibbs", lambda: chains(pb.GibbsKernel(blocks), side, side // 4)
    yield "candidates", lambda: chains(pb.GMHKernel(walk, n // 16), dim=16)
    yield "temperatures", lambda: chains(pb.ParallelTempering(step, side), dim=side)
    yield "draws", lambda: independent(n)
    yield "threads", lambda: partial(normal(2).random, n, threads=64)
    yield "pcn", lambda: partial(pb.run_irt_pcn, potential, normal(1), n, **QUIET)
    yield "importance", lambda: partial(pb.run_importance_sampling, wavy, normal(1), n, **QUIET)
    batched = {"vectorized": True, **QUIET}
    yield "Monte Carlo", lambda: partial(pb.run_monte_carlo, potential, normal(1), n, **batched)
    yield "sample, ess", lambda: partial(pb.sample, log_density, normal(2), ess=n // 4, **batched)
    few = {"max_evaluations": 4000, **batched}
    yield "sample, dim", lambda: partial(pb.sample, log_density, normal(side), ess=10, **few)
    yield "rare event", lambda: partial(pb.rare_event, potential, side / 2, normal(side), **few)
    yield "joint map", lambda: partial(pb.JointMap, np.sin, normal(side // 4), 1.0, **few)
    yield "DIRT, rank", lambda: train(side // 16, 63)
    yield "DIRT, basis", lambda: train(side // 64, 1023)
    yield "DIRT, dim", lambda: train(2, 3, side // 4)
    box = {"bounds": [[0, 1]] * 3, "max_sweeps": 1, **batched}
    yield "FTT, rank", lambda: partial(pb.FTT, wavy, rank=side // 16, basis=pb.Legendre(255), **box)
    yield "FTT, errors", lambda: partial(pb.FTT, wavy, error_samples=n // 2, **box)
    yield "Laplace", lambda: partial(pb.LowRankLaplace, log_density, normal(n // 32), np.negative)
    levels = lambda: pb.MultilevelMonteCarlo([potential, wavy], normal(2), **batched)  # noqa: E731
    yield "multilevel", lambda: partial(levels().run, num_samples=n // 2)
    coupled = {"kernel": step, "burn_in": 0, "subchain": 1, **QUIET}
    for name, dim, count, draws in (("draws", 8, 8, n // 64), ("chains", side // 2, side // 2, 2)):
        yield f"multilevel chains, {name}", lambda dim=dim, count=count, draws=draws: partial(
            pb.MultilevelMCMC([problem(dim)] * 2, chains=count, **coupled).run, num_samples=draws
        )  # fmt: skip

    def dense():
        return np.eye(side) + 0.1

    def banded():
        return scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(n // 4, n // 4))

    yield "diagonal Gaussian", lambda: partial(pb.Gaussian, noise(n), 1.0)
    yield "covariance", lambda: partial(pb.Gaussian, 0, dense())
    yield "precision", lambda: partial(pb.Gaussian, 0, precision=dense())
    yield "sparse precision", lambda: partial(pb.Gaussian, 0, precision=banded())
    yield "dense covariance", lambda: partial(getattr, normal(side), "covariance")
    yield "marginal", lambda: partial(pb.Gaussian(0, dense()).marginal, side - 1, "last")
    yield "condition", lambda: partial(pb.Gaussian(0, dense()).condition, [0.0])
    yield "Jacobian", lambda: partial(normal(side).eval_irt_jac, np.zeros((1, side)))
    yield "prior", lambda: partial(pb.Prior, [pb.Normal(0, 1)] * (n // 16))
    yield (
        "long data",
        lambda: partial(
            pb.GaussianLikelihood(spread(n // 256), noise(n // 256), 1.0), noise(256, 1)
        ),
    )
    yield "wide qoi", lambda: partial(pb.run_monte_carlo, spread(side), normal(1), side, **QUIET)
    yield "likelihood", lambda: partial(pb.GaussianLikelihood, np.sin, noise(n), 1.0)
    yield "affine piece", lambda: partial(pb.Piece.affine, dense())
    yield "piece", lambda: partial(pb.Piece.elementwise("exp", n).gradient, noise(n), noise(n))
    yield (
        "piece's Jacobian",
        lambda: partial(pb.Piece.elementwise("exp", side).jacobian, noise(side)),
    )
    kernel = lambda s, t: np.exp(-np.abs(s - t))  # noqa: E731
    yield "expansion", lambda: partial(pb.KarhunenLoeve, kernel, noise(n // 64), energy=0.9)
    yield "surrogate", lambda: partial(pb.Surrogate, noise(n // 4, 4), noise(n // 4))
    yield "eval_irt", lambda: partial(normal(2).eval_irt, noise(n // 2, 2))
    yield "eval_potential", lambda: partial(normal(n // 64).eval_potential, noise(64, n // 64))
    yield "eval_cirt", lambda: partial(normal(2).eval_cirt, noise(n // 16, 1), noise(n // 16, 1))
    yield "pullback", lambda: partial(normal(2).eval_irt_pullback, potential, noise(n // 2, 2))
    yield "debias", lambda: partial(pb.run_independence_sampler, noise(n, 1), noise(n), noise(n))
    yield "save", lambda: partial(pb.Gaussian(0, dense()).save, "map")
    yield "load", lambda: saved(pb.Gaussian(0, dense()))
    yield "load a train", lambda: saved(train(side // 16, 63)())
    yield "save a train", lambda: partial(train(side // 16, 63)().save, "map")
    yield "train, last", lambda: partial(train(side // 16, 63)().marginal, 2, "last")
    yield "train, Jacobian", lambda: partial(train(side // 16, 63)().eval_irt_jac, noise(1, 3))
    ftt = partial(pb.FTT, wavy, rank=side // 32, basis=pb.Legendre(255), **box)
    yield "FTT, round", lambda: partial(ftt().round, 1e-12)
    yield "FTT, eval", lambda: partial(ftt().eval, noise(3, 3))
    yield "FTT, pickle", lambda: partial(pickle.loads, pickle.dumps(ftt()))
    long = {"forward": spread(n // 512), "sd": np.ones(n // 512)}
    yield "joint map, data", lambda: partial(pb.JointMap, prior=normal(2), **long, **QUIET)
    yield (
        "sample, data",
        lambda: partial(
            pb.sample,
            pb.GaussianLikelihood(data=noise(n // 512), **long),
            normal(2),
            ess=10,
            **QUIET,
        ),
    )
    yield "extend", lambda: extended(n // 2)
    yield "wide prior", lambda: partial(pb.Prior([pb.Gamma(2, 1)] * (n // 16)).random, 1)
    yield "save a prior", lambda: partial(pb.Prior([pb.Gamma(2, 1)] * (n // 64)).save, "map")
    yield "load a prior", lambda: saved(pb.Prior([pb.Gamma(2, 1)] * (n // 64)))
    yield "long summary", lambda: partial(repr, pb.SampleEstimator(noise(1, 2, n // 32)).summary())
    yield (
        "stored weights",
        lambda: partial(
            pb.run_importance_sampling,
            wavy,
            normal(1),
            n // 8,
            store=tempfile.mkdtemp(dir="."),
            **QUIET,
        ),
    )
    yield "journal", lambda: replayed(n // 8)
    yield "stream", lambda: independent(n, store=tempfile.mkdtemp(dir="."))
    yield "stored result", lambda: stored(n, pb.StoredRun.result)
    yield "stored summary", lambda: stored(n, pb.StoredRun.summary)
    yield "pickle", lambda: partial(pickle.dumps, independent(n)())
    yield "unpickle", lambda: partial(pickle.loads, pickle.dumps(independent(n)()))
    for function in (pb.ess, pb.rhat, pb.mpsrf, pb.SampleEstimator):
        yield function.__name__, lambda function=function: partial(function, noise(2, n // 2, 1))
    yield "mpsrf, dim", lambda: partial(pb.mpsrf, noise(2, side, side // 2))
    for function in (pb.pareto_k, pb.Divergences):
        yield function.__name__, lambda function=function: partial(function, noise(n))
    results = {
        "chain": lambda: independent(n // 2)(),
        "wide": lambda: pb.SampleEstimator(noise(1, 12, n // 12)),
        "weighted": lambda: pb.SampleEstimator(noise(n, 1), noise(n)),
        "levels": lambda: levels().run(num_samples=n // 2),
    }
    reads = {
        "repr": repr,
        "summary": lambda result: result.summary(),
        "ess": lambda result: result.ess,
        "error": lambda result: result.standard_error(),
        "quantile": lambda result: result.quantile([0.1, 0.5]),
        "transformed": lambda result: result.transformed(np.sin, vectorized=True),
    }
    for kind, make in results.items():
        for name, read in reads.items():
            yield f"{kind} {name}", lambda make=make, read=read: partial(read, make())


def attempt(job, may_be_late):
    calls.clear()
    try:
        job()
    except (ValueError, MemoryError, OSError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or "fit in memory" in str(error)):
            raise
        return (
            REFUSED if may_be_late or sum(calls) <= PROBES else "it was refused after evaluations"
        )
    return None


def sweep(name, prepare, size):
    """The first thing that goes wrong."""
    job, room = partial(attempt, prepare(), re.search(MAY_BE_LATE, name)), size // 4
    while (ending := outcome(job, room, patience=2)) == REFUSED:
        room = int(1.15 * room)
        if room > 100 * size:
            return "it never fits"
    return ending and f"with {room >> 20} MB: {ending}"


def main(n=8_000_000, pattern=""):
    warnings.simplefilter("ignore")
    chosen = [(name, prepare) for name, prepare in jobs(int(n)) if re.search(pattern, name)]
    for name, prepare in chosen:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            if complaint := outcome(partial(sweep, name, prepare, 8 * int(n)), None, None):
                print(name, ascii(complaint), flush=True)
    print(f"{len(chosen)} trials")


if __name__ == "__main__":
    main(*sys.argv[1:])
