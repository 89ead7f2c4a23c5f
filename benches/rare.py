"""Runs pb.rare_event on events whose probability is known, beside subset simulation.

Run it with `scripts/bench rare`. Subset simulation gets as many evaluations as pb.rare_event took.
Errors are root mean squares over the seeds, relative to the truth. A gap is an error in units of
the reported standard error. It fails if a run says that it converged and is wrong.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from common import Array, print_header, print_row
from scipy import integrate, stats

import pullback as pb

# A standard normal deviate exceeds this in size with probability 7e-6.
LARGEST_GAP = 4.5
tail = stats.norm.sf


@dataclass
class Event:
    """The prior is N(0, I)."""

    dim: int
    response: Callable[[Array], Array]
    threshold: float
    probability: float
    log_likelihood: Callable[[Array], Array] | None = None


def along(xs: Array) -> Array:
    return xs.sum(axis=1) / np.sqrt(xs.shape[1])


def mean_of(function: Callable[[float], float], law: Any) -> float:
    ends = law.ppf(1e-30), law.isf(1e-30)
    return integrate.quad(lambda x: function(x) * law.pdf(x), *ends, epsabs=0, limit=500)[0]


def parabola(dim: int, curvature: float, threshold: float) -> Event:
    def response(xs: Array) -> Array:
        return xs[:, 0] + curvature * (xs[:, 1:] ** 2).sum(axis=1)

    probability = mean_of(lambda s: tail(threshold - curvature * s), stats.chi2(dim - 1))
    return Event(dim, response, threshold, probability)


def after_data(dim: int, threshold: float) -> Event:
    """The first half of the variables are each seen to be 1, with noise of deviation 0.2."""
    seen = dim // 2
    mean, variance = seen * 25 / 26 / np.sqrt(dim), (seen / 26 + dim - seen) / dim

    def log_likelihood(xs: Array) -> Array:
        return -12.5 * ((xs[:, :seen] - 1) ** 2).sum(axis=1)

    return Event(dim, along, threshold, tail(threshold, mean, np.sqrt(variance)), log_likelihood)


EVENTS = {
    **{
        f"sum, d = {dim}, z = {z}": Event(dim, along, z, tail(z))
        for dim in (2, 10, 100)
        for z in (3, 4, 5, 6, 7)
    },
    **{
        f"two sides, d = {dim}": Event(dim, lambda xs: np.abs(along(xs)), 5, 2 * tail(5))
        for dim in (2, 10, 100)
    },
    "unequal sides": Event(
        10, lambda xs: np.maximum(along(xs) - 5, -3 * (along(xs) + 5.3)), 0, tail(5) + tail(5.3)
    ),
    "any of 10": Event(10, lambda xs: xs.max(axis=1), 5, 1 - (1 - tail(5)) ** 10),
    "any of 3 in 200": Event(200, lambda xs: xs[:, :3].max(axis=1), 5, 1 - (1 - tail(5)) ** 3),
    "all of 5": Event(5, lambda xs: xs.min(axis=1), 2, tail(2) ** 5),
    "exponential": Event(10, lambda xs: np.exp(4 * along(xs)), np.exp(24), tail(6)),
    "saturating": Event(10, lambda xs: np.tanh(along(xs)), np.tanh(6), tail(6)),
    "count": Event(5, lambda xs: np.floor(2 * along(xs)), 9, tail(5)),
    "yes or no": Event(3, lambda xs: along(xs) > 3, 0.5, tail(3)),
    "likely": Event(10, along, -0.5, tail(-0.5)),
    "product": Event(2, lambda xs: xs.prod(axis=1), 15, 2 * mean_of(
        lambda x: 0.5 * tail(15 / max(abs(x), 1e-9)), stats.norm)),
    "convex, d = 10": parabola(10, -0.2, 4),
    "concave, d = 2": parabola(2, 0.25, 7),
    "concave, d = 30": parabola(30, 0.05, 7),
    "concave, d = 200": parabola(200, 0.01, 7),
    "outside a ball, d = 2": Event(2, lambda xs: (xs**2).sum(axis=1), 36, stats.chi2.sf(36, 2)),
    "outside a ball, d = 20": Event(20, lambda xs: (xs**2).sum(axis=1), 70, stats.chi2.sf(70, 20)),
    "decoy": Event(
        2, lambda xs: np.maximum(0.2 * (xs[:, 0] - 6), np.maximum(2 * (xs[:, 1] - 4.5), -3)), 0,
        tail(6) + tail(4.5)
    ),
    "cliff, d = 50": Event(
        50, lambda xs: np.where(along(xs[:, 1:]) > 4, np.inf, xs[:, 0]), 5, tail(4) + tail(5)
    ),
    "sum, d = 1000": Event(1000, along, 5, tail(5)),
    "posterior, d = 2": after_data(2, 4.5),
    "posterior, d = 20": after_data(20, 6),
}  # fmt: skip


def subset_simulation(event: Event, evaluations: int, rng: np.random.Generator) -> float:
    """Au and Beck's, with a tenth kept at each level and pCN steps tuned to accept 0.44. It is told
    the number of levels, so that it can spend the evaluations evenly."""
    levels = max(np.ceil(-np.log10(event.probability)) - 1, 0)
    chains = int(evaluations / (10 + 9 * levels))
    xs = rng.normal(size=(10 * chains, event.dim))
    values, probability, step = event.response(xs).astype(float), 1.0, 0.6
    for _ in range(100):
        order = np.argsort(-values)
        level = values[order[chains]]
        if level > event.threshold or not np.any(values > level):
            break
        probability *= np.mean(values > level)
        seeds = np.resize(order[: np.sum(values > level)], chains)
        states = [(xs[seeds], values[seeds])]
        for _ in range(9):
            x, value = states[-1]
            proposal = np.sqrt(1 - step**2) * x + step * rng.normal(size=x.shape)
            found = event.response(proposal)
            moves = found > level
            states.append((np.where(moves[:, None], proposal, x), np.where(moves, found, value)))
            step = min(1.0, step * np.exp(0.5 * (moves.mean() - 0.44)))
        xs, values = map(np.concatenate, zip(*states, strict=True))
    return probability * np.mean(values > event.threshold)


def root_mean_square(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the events to run")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
    header = "Event", "Probability", "Most evaluations", "Error", "Subset simulation's error"
    print_header(*header, "Converged", "Largest gap", "Seconds")
    wrong = 0
    for name, event in EVENTS.items():
        if arguments.names and not any(part in name for part in arguments.names):
            continue
        prior, start = pb.Gaussian(np.zeros(event.dim)), time.process_time()
        settings = {"log_likelihood": event.log_likelihood, "vectorized": True, "verbose": False}
        runs = [
            pb.rare_event(event.response, event.threshold, prior, seed=seed, threads=1, **settings)
            for seed in range(arguments.seeds)
        ]
        seconds = (time.process_time() - start) / len(runs)
        errors = np.array([run.probability / event.probability - 1 for run in runs])
        gaps = np.abs(errors) * event.probability / [run.standard_error for run in runs]
        converged = np.array([run.converged for run in runs])
        wrong += np.sum(converged & (gaps > LARGEST_GAP))
        other = ""
        if event.log_likelihood is None:
            rng = np.random.default_rng(1)
            found = np.array([subset_simulation(event, run.evaluations, rng) for run in runs])
            other = f"{root_mean_square(found / event.probability - 1):.0%}"
        print_row(
            *[name, f"{event.probability:.0e}", f"{max(run.evaluations for run in runs):,}"],
            *[f"{root_mean_square(errors):.1%}", other, f"{converged.sum()} of {len(runs)}"],
            *[f"{gaps.max():.1f}", f"{seconds:.2f}"],
        )
    sys.exit(f"{wrong} runs were converged but wrong" if wrong else 0)


if __name__ == "__main__":
    main()
