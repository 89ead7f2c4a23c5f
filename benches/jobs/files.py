"""Stores, and the command. Its times include starting Python and importing the package."""

import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import SEEDED, compile_c

import pullback as pb

from . import Sensors, job
from .chains import PLAIN, walk

SIZES = {"d": (10, 1), "n": (10_000, 1), "chains": (2, 1)}
SOURCE = Path(__file__).with_name("simulator.c")


def stored(d, n, chains):
    """Each call runs chains into a new store."""
    problem = pb.InferenceProblem(PLAIN, pb.Prior({f"p{at}": pb.Normal(0, 1) for at in range(d)}))
    sampler = partial(pb.MultiChainMCMC, problem, walk(), n, chains=chains, **SEEDED)
    paths = (f"{number}.zarr" for number in itertools.count())
    return lambda: sampler(store=next(paths)).stream().path


job("Chains into a store", **SIZES)(stored)


@job("`load`, and the draws", "`np.load`", **SIZES)
def _(d, n, chains):
    path = stored(d, n, chains)()
    np.save("draws.npy", pb.load(path).result().draws)
    return lambda: pb.load(path).result().draws, partial(np.load, "draws.npy")


@job("`load`, and the summary", "the summary in memory", **SIZES)
def _(d, n, chains):
    path = stored(d, n, chains)()
    draws = pb.load(path).result().draws
    return lambda: pb.load(path).summary(), lambda: pb.SampleEstimator(draws).summary()


@job("`sample`, replayed from its journal", d=(4, 3), ess=(1000, 1))
def _(d, ess):
    model, paths = Sensors(d), (f"{number}.zarr" for number in itertools.count())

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


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "pullback", *arguments], capture_output=True)
    # 3 is a run that has not converged.
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr.decode())


def write_problem(d, data, method=""):
    compile_c(SOURCE, Path("simulator"))
    Path("data.csv").write_text("value\n" + "".join(f"{np.sin(at):.5f}\n" for at in range(data)))
    parameters = "".join(f'p{at} = "Normal(0, 1)"\n' for at in range(d))
    Path("problem.toml").write_text(
        f'[parameters]\n{parameters}[model]\ncommand = ["./simulator", "{data}"]\n'
        '[observations]\nfile = "data.csv"\ncolumn = "value"\n[noise]\nsd = 1\n'
        f"[method]\nseed = 1\n{method}"
    )


@job("`pullback check`", d=(100, 1), data=(10_000, 1))
def _(d, data):
    write_problem(d, data)
    return partial(command, "check")


@job("`pullback run`", "`subprocess` for each point", d=(10, 1), n=(100, 1))
def _(d, n):
    write_problem(d, 20, f'name = "pcn"\nchains = 2\nburn_in = 0\nnum_samples = {n}\n')
    paths = (f"{number}.zarr" for number in itertools.count())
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


@job("`pullback export`", "`np.savetxt`", **SIZES)
def _(d, n, chains):
    path = stored(d, n, chains)()
    return partial(command, "export", "--force", path), lambda: np.savetxt(
        "draws.csv", pb.load(path).result().xs, delimiter=","
    )
