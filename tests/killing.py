"""Kills stored runs at random moments, and resumes them: killing.py KILLS MODEL_SECONDS METHOD...

Each line of output is JSON. This is a program of its own because it forks, and so has no threads.
"""

import json
import mmap
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings

import numpy as np

import pullback as pb

PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.LogNormal(0, 1)})


def banana(x):
    return -2.0 * (x[1] - 1 - 0.5 * x[0] ** 2) ** 2


def sample(model, **settings):
    result = pb.sample(model, PRIOR, ess=400, **settings)
    return result, [result.draws, result.log_evidence, result.map.random(5, seed=1)]


def dirt(model, **settings):
    def potential(xs):
        return PRIOR.eval_potential(xs) - [model(x) for x in xs]

    built = pb.DIRT(potential, PRIOR, basis=pb.Lagrange1(8), rank=3, betas=[0.3, 1], **settings)
    return built, [built.random(100, seed=1)]


def chains(model, **settings):
    problem = pb.InferenceProblem(model, PRIOR, qoi=np.square).pullback(PRIOR)
    kernel = pb.DRKernel(pb.AMProposal(), stages=2)
    result = pb.MultiChainMCMC(problem, kernel, 200, chains=2, burn_in=100, **settings).run()
    return result, [result.draws, result.qois, result.acceptance_rate]


def checkpoints(model, store=None, **settings):
    """Chains that spend most of their time writing, so that kills fall inside writes."""
    return chains(model, store=store and pb.Store(store, checkpoint_seconds=1e-9), **settings)


class Lives:
    """Child processes that take up one run in turn, and count their evaluations together."""

    def __init__(self, method, seconds):
        self.method, self.seconds = method, seconds
        self.count = np.frombuffer(mmap.mmap(-1, 8), np.int64)

    def live(self, path, evaluations, delay):
        """Kills a child `delay` after its `evaluations`. Returns whether it was still running."""
        (heard, told), last = os.pipe(), self.count[0] + evaluations

        def model(x):
            self.count[0] += 1
            if self.count[0] == last:
                os.write(told, b"!")
            time.sleep(self.seconds)
            return banana(x)

        if not (child := os.fork()):
            try:
                self.method(model, store=path, threads=random.randint(1, 3), verbose=False)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        os.close(told)
        if evaluations == 0 or os.read(heard, 1):
            time.sleep(delay)
            os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.close(heard)
        assert status in (0, -signal.SIGKILL), status
        return status != 0


def measure(method, wanted, seconds):
    lives, chance = Lives(method, seconds), random.Random(1)
    quiet = {"threads": 1, "verbose": False}
    stride = 2 * method(banana, seed=1, **quiet)[0].evaluations // wanted
    runs = kills = same = needed = 0
    while kills < wanted:
        with tempfile.TemporaryDirectory() as path:
            # One kill in five comes while the store is opened or replayed.
            while kills < wanted and lives.live(
                path,
                0 if chance.random() < 0.2 else chance.randint(1, stride),
                chance.uniform(0, 0.005 + seconds),
            ):
                kills += 1
            lives.live(path, -1, 0)
            expected, numbers = method(banana, seed=pb.load(path).seed, **quiet)
            found, resumed = method(banana, store=path, **quiet)
        is_same = all(map(np.array_equal, numbers, resumed))
        same += is_same and found.evaluations == expected.evaluations
        runs, needed = runs + 1, needed + expected.evaluations
    repeated = int(lives.count[0]) - needed
    return {"kills": kills, "runs": runs, "same": same, "needed": needed, "repeated": repeated}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PullbackWarning)
    for name in sys.argv[3:]:
        counts = measure(globals()[name], int(sys.argv[1]), float(sys.argv[2]))
        print(json.dumps({"method": name, **counts}), flush=True)
