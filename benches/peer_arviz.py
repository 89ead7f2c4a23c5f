"""Checks pullback's diagnostics against ArviZ, and times the two side by side.

It fails if any diagnostic of healthy chains differs by more than 1e-8, relative to its size.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator

import arviz as az
import numpy as np
from common import Array, autoregressive, duration, print_header, print_row, timed, times

import pullback as pb

TOLERANCE = 1e-8
RHAT_NAMES = {"rank": "rank", "bulk": "z_scale", "folded": "folded", "split": "split"}
# The shape of the draws, and their lag-1 correlation.
TIMED = [
    ((4, 100_000, 20), 0.5),
    ((4, 100_000, 20), 0.99),
    ((4, 1000, 200), 0.9),
    ((2, 1_000_003, 2), 0.9),
]


def healthy_chains() -> Iterator[Array]:
    """Normal, skewed, heavy-tailed, discrete and sticky chains, of even and odd lengths."""
    for seed, shape in enumerate([(2, 101), (4, 1000), (3, 5003), (16, 400), (4, 20_009)]):
        for coefficient in [-0.5, 0, 0.5, 0.9, 0.97]:
            draws = autoregressive(shape, coefficient, seed)
            draws /= draws.std()
            moves = np.random.default_rng(seed).random(shape) < 0.3
            last_move = np.maximum.accumulate(moves * np.arange(shape[1]), axis=1)
            sticky = np.take_along_axis(draws, last_move, axis=1)
            yield from [draws, 1e3 + np.exp(draws), np.sinh(2 * draws), np.round(4 * draws), sticky]


def pairs() -> Iterator[tuple[str, float, float]]:
    """Each diagnostic's name, our value and ArviZ's."""
    for draws in healthy_chains():
        for method in ["bulk", "tail", "mean"]:
            yield f"ESS, {method}", pb.ess(draws, method), az.ess(draws, method=method)
        for ours, theirs in RHAT_NAMES.items():
            yield f"R-hat, {ours}", pb.rhat(draws, ours), az.rhat(draws, method=theirs)
        error = pb.SampleEstimator(draws[:, :, None]).standard_error()[0]
        yield "standard error", error, az.mcse(draws, method="mean").item()
    for seed, count in enumerate([100, 1000, 4001, 100_000]):
        for spread in [0.1, 0.5, 1, 2, 3]:
            log_weights = spread * np.random.default_rng(seed).standard_normal(count)
            yield "Pareto k", pb.pareto_k(log_weights), az.psislw(log_weights)[1]


def agreement() -> bool:
    differences: dict[str, list[float]] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the draws are antithetic")
        for name, ours, theirs in pairs():
            differences.setdefault(name, []).append(abs(ours / float(theirs) - 1))
    print_header("Diagnostic", "Cases", "Largest relative difference")
    for name, found in differences.items():
        print_row(name, len(found), f"{np.max(found):.0e}")
    return all(np.max(found) <= TOLERANCE for found in differences.values())


def time_summary(shape: tuple[int, int, int], coefficient: float, repeats: int) -> None:
    draws = autoregressive(shape, coefficient)
    dataset = az.convert_to_dataset(draws)
    works = [lambda: pb.SampleEstimator(draws).summary(threads=1), lambda: az.summary(dataset)]
    ours, theirs = np.min([[timed(work)[1] for work in works] for _ in range(repeats)], axis=0)
    size = " × ".join(f"{side:,}" for side in shape)
    print_row(size, coefficient, duration(theirs), duration(ours), times(theirs / ours))


def speed(repeats: int, share: float) -> None:
    az.summary(az.convert_to_dataset(autoregressive((2, 100, 2), 0)))
    print_header("Chains × draws × d", "Lag-1 correlation", "ArviZ", "pullback", "Ratio")
    for (chains, draws, dim), coefficient in TIMED:
        time_summary((chains, round(share * draws), dim), coefficient, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["agreement", "speed"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--share", type=float, default=1.0, help="of the draws that are timed")
    arguments = parser.parse_args()
    print(f"ArviZ {az.__version__}, pullback {pb.__version__}")
    if arguments.only != "speed" and not agreement():
        sys.exit(f"A diagnostic differs from ArviZ's by more than {TOLERANCE}.")
    if arguments.only != "agreement":
        speed(arguments.repeats, arguments.share)
