"""Runs pb.rare_event on events whose probability is known, beside subset simulation.

Run it with `scripts/bench rare`. Subset simulation gets as many evaluations as pb.rare_event took.
Errors are root mean squares over the seeds, relative to the truth. A gap is an error in units of
the reported standard error. It fails if a run says that it converged and is wrong.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from common import QUIET, Array, print_header, print_row, timed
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
        f"sum, d = {dim}; z = {z}": Event(dim, along, z, tail(z))
        for dim in (2, 10, 100)
        for z in (3, 4, 5, 6, 7)
    },
    **{
        f"two sides; d = {dim}": Event(dim, lambda xs: np.abs(along(xs)), 5, 2 * tail(5))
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
    "under a posterior; d = 2": after_data(2, 4.5),
    "under a posterior; d = 20": after_data(20, 6),
}  # fmt: skip
# The most seeds of events that take many seconds a run.
SLOW = {"outside a ball, d = 20": 1}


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


@dataclass
class Runs:
    """One event at several seeds."""

    evaluations: list[int]
    errors: Array
    gaps: Array
    converged: Array
    seconds: list[float]
    subset_errors: Array | None


def measure(event: Event, seeds: int) -> Runs:
    prior, rng = pb.Gaussian(np.zeros(event.dim)), np.random.default_rng(1)
    settings = {"log_likelihood": event.log_likelihood, "vectorized": True, **QUIET}
    estimate = partial(pb.rare_event, event.response, event.threshold, prior, **settings)
    runs, seconds = zip(
        *(timed(partial(estimate, seed=seed)) for seed in range(seeds)), strict=True
    )
    evaluations = [run.evaluations for run in runs]
    errors = np.array([run.probability / event.probability - 1 for run in runs])
    gaps = np.abs(errors) * event.probability / [run.standard_error for run in runs]
    others = None
    if event.log_likelihood is None:
        estimates = [subset_simulation(event, count, rng) for count in evaluations]
        others = np.array(estimates) / event.probability - 1
    return Runs(
        evaluations, errors, gaps, np.array([run.converged for run in runs]), seconds, others
    )


def span(values: Any, form: str) -> str:
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (min, max)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the events to run")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
    header = "Event", "Probability", "Most evaluations", "Error", "Subset simulation's error"
    print_header(*header, "Converged", "Most seconds")
    wrong = 0
    chosen = [name for name in EVENTS if any(part in name for part in arguments.names or [""])]
    # Events whose names differ only after a semicolon share a row.
    for title, names in groupby(chosen, lambda name: name.partition(";")[0]):
        events = [EVENTS[name] for name in names]
        found = [measure(event, min(arguments.seeds, SLOW.get(title, np.inf))) for event in events]
        gaps = np.concatenate([runs.gaps for runs in found])
        converged = np.concatenate([runs.converged for runs in found])
        wrong += np.sum(converged & (gaps > LARGEST_GAP))
        others = [runs.subset_errors for runs in found if runs.subset_errors is not None]
        print_row(
            title.capitalize(),
            span([event.probability for event in events], ".0e"),
            f"{max(max(runs.evaluations) for runs in found):,}",
            span([root_mean_square(runs.errors) for runs in found], ".1%"),
            span(list(map(root_mean_square, others)), ".0%") if others else "",
            f"{converged.sum()} of {len(converged)}",
            f"{np.ceil(max(max(runs.seconds) for runs in found)):.0f}",
        )
    sys.exit(f"{wrong} runs were converged but wrong" if wrong else 0)


if __name__ == "__main__":
    main()
