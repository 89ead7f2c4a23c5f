"""Checks pullback's diagnostics against ArviZ, and times the two side by side.

Run it with a release build of pullback and ArviZ 0.23 installed. It fails if any diagnostic of
healthy chains differs by more than 1e-8, relative to its size.
"""

import argparse
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator

# One thread each.
for variable in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"]:
    os.environ[variable] = "1"
warnings.filterwarnings("ignore", category=FutureWarning)

import arviz as az  # noqa: E402
import numpy as np  # noqa: E402
from numpy.typing import NDArray  # noqa: E402
from scipy.signal import lfilter  # noqa: E402

import pullback as pb  # noqa: E402

Array = NDArray[np.float64]
TOLERANCE = 1e-8
RHAT_NAMES = {"rank": "rank", "bulk": "z_scale", "folded": "folded", "split": "split"}


def autoregressive(shape: tuple[int, ...], coefficient: float, seed: int = 1) -> Array:
    noise = np.random.default_rng(seed).standard_normal(shape)
    noise[:, 0] /= np.sqrt(1 - coefficient**2)
    return np.ascontiguousarray(lfilter([1], [1, -coefficient], noise, axis=1))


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
    print("| Diagnostic | Cases | Largest relative difference |\n|---|---|---|")
    for name, found in differences.items():
        print(f"| {name} | {len(found)} | {np.max(found):.0e} |")
    return all(np.max(found) <= TOLERANCE for found in differences.values())


def processor_time(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def time_summary(shape: tuple[int, int, int], coefficient: float, repeats: int) -> None:
    draws = autoregressive(shape, coefficient)
    dataset = az.convert_to_dataset(draws)
    works = [lambda: pb.SampleEstimator(draws).summary(threads=1), lambda: az.summary(dataset)]
    ours, theirs = np.min([list(map(processor_time, works)) for _ in range(repeats)], axis=0)
    print(
        f"| {' × '.join(map(str, shape))} | {coefficient} | {theirs:.3g} s | {ours:.3g} s "
        f"| {theirs / ours:.1f}× |",
        flush=True,
    )


def speed(repeats: int) -> None:
    az.summary(az.convert_to_dataset(autoregressive((2, 100, 2), 0)))
    print("| Draws | Lag-1 correlation | ArviZ | pullback | Ratio |")
    print("|---|---|---|---|---|")
    time_summary((4, 100_000, 20), 0.5, repeats)
    time_summary((4, 100_000, 20), 0.99, repeats)
    time_summary((4, 1000, 200), 0.9, repeats)
    time_summary((2, 1_000_003, 2), 0.9, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["agreement", "speed"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"ArviZ {az.__version__}, pullback {pb.__version__}\n")
    if arguments.only != "speed" and not agreement():
        sys.exit(f"A diagnostic differs from ArviZ's by more than {TOLERANCE}.")
    if arguments.only != "agreement":
        print()
        speed(arguments.repeats)
