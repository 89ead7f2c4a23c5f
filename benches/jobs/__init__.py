"""The jobs of scaling.py, and the inputs that they share."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from common import Array, normals, own_time

import pullback as pb


@dataclass
class Job:
    """`prepare` takes the sizes, and returns the work; with a baseline, ours and the baseline's.

    Each of `sizes` is a usual value, and the power of it that the job's arithmetic grows with.
    """

    name: str
    prepare: Callable[..., Any]
    baseline: str
    sizes: dict[str, tuple[int, float]]


JOBS: list[Job] = []


def job(name: str, baseline: str = "", **sizes: tuple[int, float]) -> Callable[[Any], None]:
    return lambda prepare: JOBS.append(Job(name, prepare, baseline, sizes))


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    """A job's files go to the working directory."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def new_paths() -> Iterator[str]:
    return (f"{number}.zarr" for number in itertools.count())


def dense_covariance(dim: int) -> Array:
    places = np.linspace(0, 1, dim)
    return np.exp(-3 * np.abs(places[:, None] - places))


class Sensors:
    """Six saturating sensors read combinations of variables with the prior N(0, I).

    Every function takes a batch, and its time is not counted.
    """

    count, sd = 6, 0.3

    def __init__(self, dim: int) -> None:
        weights = normals(dim, self.count) / np.sqrt(dim)
        self.prior, self.data = pb.Gaussian(np.zeros(dim)), np.linspace(-0.6, 0.9, self.count)

        def forward(xs: Array) -> Array:
            return np.arcsinh(xs @ weights)

        def log_likelihood(xs: Array) -> Array:
            return -0.5 * (((forward(xs) - self.data) / self.sd) ** 2).sum(axis=1)

        def adjoint(xs: Array, pulls: Array) -> Array:
            return pulls / np.hypot(1, xs @ weights) @ weights.T

        self.forward, self.adjoint = own_time.without(forward), own_time.without(adjoint)
        self.log_likelihood = own_time.without(log_likelihood)
        self.potential = own_time.without(lambda xs: 0.5 * (xs**2).sum(axis=1) - log_likelihood(xs))
        self.gradient = own_time.without(
            lambda xs: adjoint(xs, (self.data - forward(xs)) / self.sd**2)
        )
