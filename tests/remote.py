"""Models that workers can import, and ways to watch those workers."""

import math
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import psutil

import pullback as pb

PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Uniform(-2, 2)})
QUIET = {"seed": 1, "verbose": False}
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OPENBLAS_NUM_THREADS": "1"}


def log_likelihood(x):
    return -2.0 * (x[0] - 0.5) ** 2 - 3.0 * (x[1] - 0.3 * x[0]) ** 2


def gradient(x):
    gap = x[1] - 0.3 * x[0]
    return [-4.0 * (x[0] - 0.5) + 1.8 * gap, -6.0 * gap]


def paired(x):
    return log_likelihood(x), gradient(x)


def potential(xs):
    return [0.5 * x[0] ** 2 - log_likelihood(x) for x in xs]


def forward(x):
    return [x[0], x[1] - 0.3 * x[0], x[0] + x[1]]


def weigh(model=potential, n=200, **options):
    """Importance sampling from the prior: the shortest way to evaluate a batch."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!.*trying again)", pb.PullbackWarning)
        return pb.run_importance_sampling(model, PRIOR, n, **QUIET, **options)


class Logged:
    """`potential`, with 80 kB of data, which notes each load and call in `log`."""

    def __init__(self, log, seconds=0.0, stalls_after=None):
        self.log, self.seconds, self.stalls_after = log, seconds, stalls_after
        self.data = np.zeros(10_000)

    def __setstate__(self, state):
        self.__dict__ = state
        self.note("load")

    def __call__(self, xs):
        self.note("call")
        time.sleep(self.seconds)
        if self.stalls_after and len(self.processes("call")) > self.stalls_after:
            self.note("stalled")
            time.sleep(600)
        return potential(xs)

    def note(self, event, process=None):
        # On Windows, processes that add to one file overwrite each other.
        with open(f"{self.log}.{os.getpid()}", "a") as log:
            log.write(f"{event} {process or os.getpid()}\n")

    def processes(self, event):
        logs = Path(self.log).parent.glob(f"{Path(self.log).name}.*")
        lines = [line for log in logs for line in log.read_text().splitlines()]
        return [int(line.split()[1]) for line in lines if line.startswith(event)]


class Fatal:
    """`potential`, but it ends its process at `point`: always, or if `once` does not exist yet."""

    def __init__(self, point, once=None):
        self.point, self.once = point, once

    def __call__(self, xs):
        if (xs == self.point).all(axis=1).any() and not (self.once and self.once.exists()):
            if self.once:
                self.once.touch()
            os._exit(7)
        return potential(xs)


class Stuck(Logged):
    """Starts a program, and then computes without end and without letting go of the GIL."""

    def __call__(self, xs):
        child = subprocess.Popen(["sleep", "600"])
        self.note("stuck")
        self.note("stuck", child.pid)
        import ctypes

        ctypes.PyDLL(None).sleep(600)
        return np.full(len(xs), math.nan)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_script(directory, text, launcher=(), module=()):
    script = directory / "script.py"
    script.write_text(text)
    command = [*launcher, sys.executable, *module, script]
    return subprocess.run(
        command, cwd=directory, env=ENVIRONMENT, capture_output=True, text=True, timeout=300
    )
