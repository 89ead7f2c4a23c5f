"""The speed-up of pb.sample on 16 workers, for a model that sleeps 50 ms (+-50%).

The serial time is the sum of the sleeps. The wall time includes starting the local processes, but
not the Dask cluster. The bound is what workers without any overhead would reach on the same
batches, each point going to the first free one.
"""

import argparse
import contextlib
import heapq
import math
import random
import time

import numpy as np
from common import print_header, print_row

import pullback as pb


def banana(x):
    return -0.5 * ((x[0] - 1) / 0.5) ** 2 - 0.5 * ((x[1] - x[0] ** 2) / 0.3) ** 2


def gaussian(x):
    return -2.0 * math.fsum((x[1:] - 0.7 * x[:-1] - 0.3) ** 2) - x[0] ** 2


PROBLEMS = {"banana": (banana, 2), "gaussian": (gaussian, 6)}


def nap(x, mean):
    return mean * random.Random(x.tobytes()).uniform(0.5, 1.5)


def run(model, dim, seed, **options):
    prior = pb.Prior([pb.Normal(0, 2)] * dim)
    return pb.sample(model, prior, seed=seed, verbose=False, **options)


def span(naps, workers):
    free = [0.0] * workers
    for seconds in naps:
        heapq.heapreplace(free, free[0] + seconds)
    return max(free)


def measure(name, options, engine):
    """The evaluations, the bound, and the speed-up on `engine`."""
    (log_likelihood, dim), batches = PROBLEMS[name], []
    seed, workers, sleep = options.seed, options.workers, options.sleep

    def recorded(xs):
        batches.append([nap(x, sleep) for x in xs])
        return [log_likelihood(x) for x in xs]

    def sleeper(x):
        time.sleep(nap(x, sleep))
        return log_likelihood(x)

    expected = run(recorded, dim, seed, vectorized=True)
    serial = sum(map(sum, batches))
    bound = serial / sum(span(batch, workers) for batch in batches)
    with started(engine, workers) as where:
        start = time.perf_counter()
        result = run(sleeper, dim, seed, **where)
        seconds = time.perf_counter() - start
    assert np.array_equal(result.draws, expected.draws)
    return f"{expected.evaluations:,}", f"{bound:.1f}x", f"{serial / seconds:.1f}x"


@contextlib.contextmanager
def started(engine, workers):
    if engine != "dask":
        yield {"workers": workers}
        return
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=workers, threads_per_worker=1, **options) as client:
        yield {"executor": client}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument(
        "--engines", nargs="+", choices=["processes", "dask"], default=["processes", "dask"]
    )
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sleep", type=float, default=0.05, help="the mean, in seconds")
    options = parser.parse_args()
    print_header("Problem", "d", "Evaluations", "Bound", *map(str.capitalize, options.engines))
    for name in options.problems:
        runs = [measure(name, options, engine) for engine in options.engines]
        print_row(name, PROBLEMS[name][1], *runs[0][:2], *(run[2] for run in runs))


if __name__ == "__main__":
    main()
