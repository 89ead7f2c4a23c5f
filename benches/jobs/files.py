"""Stores, and the command. Its times include starting Python and importing the package."""

import itertools
import subprocess
import sys
from functools import partial

import numpy as np
import zarr
from common import SEEDED

import pullback as pb

from . import Sensors, job, new_paths
from .chains import PLAIN, walk
from .command import command, write_problem

SIZES = {"d": (10, 1), "n": (10_000, 1), "chains": (2, 1)}


def stored(d, n, chains):
    """Each call runs chains into a new store."""
    problem = pb.InferenceProblem(PLAIN, pb.Prior({f"p{at}": pb.Normal(0, 1) for at in range(d)}))
    sampler = partial(pb.MultiChainMCMC, problem, walk(), n, chains=chains, **SEEDED)
    paths = new_paths()
    return lambda: sampler(store=next(paths)).stream().path


job("Chains into a store", **SIZES)(stored)


@job("`load`, and the draws", "zarr, with no checksums", **SIZES)
def _(d, n, chains):
    path = stored(d, n, chains)()

    def with_zarr():
        group = zarr.open_group(f"{path}/posterior", mode="r")
        return np.stack([group[f"p{at}"][:] for at in range(d)], axis=-1)

    return lambda: pb.load(path).result().draws, with_zarr


@job("`load`, and the summary", "the summary in memory", **SIZES)
def _(d, n, chains):
    path = stored(d, n, chains)()
    draws = pb.load(path).result().draws
    return lambda: pb.load(path).summary(), lambda: pb.SampleEstimator(draws).summary()


@job("`sample`, replayed from its journal", d=(4, 3), ess=(1000, 1))
def _(d, ess):
    model, paths = Sensors(d), new_paths()

    def stopped_and_resumed():
        calls, path = itertools.count(), next(paths)

        def failing_once(xs):
            if next(calls) == 30:
                raise InterruptedError
            return model.log_likelihood(xs)

        run = partial(pb.sample, failing_once, model.prior, ess=ess, vectorized=True, store=path)
        try:
            run(**SEEDED)
        except InterruptedError:
            run(**SEEDED)

    return stopped_and_resumed


@job("`pullback check`", d=(100, 1), data=(10_000, 1))
def _(d, data):
    write_problem(d, data)
    return partial(command, "check")


@job("`pullback run`", "`subprocess` for each point", d=(10, 1), n=(100, 1))
def _(d, n):
    write_problem(d, 20, f'name = "pcn"\nchains = 2\nburn_in = 0\nnum_samples = {n}\n')
    paths = new_paths()
    once = partial(subprocess.check_output, ["./simulator", "20"], input=b"0.1234567 " * d)
    return (
        lambda: command("run", "--quiet", "--store", next(paths)),
        lambda: [np.array(once().split(), float) for _ in range(2 * n)],
    )


@job("`pullback summary`", **SIZES)
def _(d, n, chains):
    return partial(command, "summary", stored(d, n, chains)())


@job("`pullback plot`", **SIZES)
def _(d, n, chains):
    return partial(command, "plot", "--force", stored(d, n, chains)())


@job("`pullback export`", "a script with `np.savetxt`", **SIZES)
def _(d, n, chains):
    path = stored(d, n, chains)()
    draws = f"pullback.load({str(path)!r}).result().xs"
    script = f"import numpy, pullback; numpy.savetxt('draws.csv', {draws}, delimiter=',')"
    by_hand = partial(subprocess.run, [sys.executable, "-c", script], check=True)
    return partial(command, "export", "--force", path), by_hand
