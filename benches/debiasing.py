"""Quasi Monte Carlo through a map, and the time of the smaller methods beside deep-tensor-py's.

Times are taken as in peer_deep_tensor.py.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import deep_tensor
import numpy as np
import torch
from common import best_time, duration, print_table, times
from peer_deep_tensor import Ours, Peer, reference_points
from posteriors import POSTERIORS

import pullback as pb

POINTS = 2**14


def variance_rows(seeds: int) -> list[list[object]]:
    """The variance over seeds of the estimated posterior mean of `sir`."""
    prior, log_likelihood = POSTERIORS["sir"].prior, POSTERIORS["sir"].log_likelihood

    def potential(xs: np.ndarray) -> np.ndarray:
        return prior.eval_potential(xs) - log_likelihood(xs)

    dirt = pb.DIRT(potential, prior, seed=1, verbose=False)
    rows: list[list[object]] = []
    for name, quasi in ("plain", False), ("quasi=True", True):
        runs = [
            pb.run_importance_sampling(potential, dirt, POINTS, quasi=quasi, seed=s, verbose=False)
            for s in range(seeds)
        ]
        variance = np.var([run.mean() for run in runs], axis=0, ddof=1)
        reported = np.mean([run.standard_error() ** 2 for run in runs], axis=0)
        if not quasi:
            plain = variance
        columns = [(variance, ".2e"), (reported, ".2e"), (plain / variance, ".0f")]
        rows.append([name, *(", ".join(f"{x:{form}}" for x in xs) for xs, form in columns)])
    return rows


def time_rows(count: int, seconds: float) -> list[list[object]]:
    ours, peer = Ours(8, 8), Peer(8, 8)
    ours.build()
    peer.build()
    xs, own = ours.dirt.eval_irt(reference_points(count, 8))
    exact = ours.potential(xs)
    tensors = [torch.from_numpy(values) for values in (xs, own, exact)]
    methods: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "`sobol`": (lambda: ours.dirt.sobol(count, threads=1), lambda: peer.dirt.sobol(count)),
        "`run_independence_sampler`, with `ess`": (
            lambda: pb.run_independence_sampler(xs, own, exact, seed=1).ess,
            lambda: deep_tensor.run_independence_sampler(*tensors).ess,
        ),
        "`Divergences`": (
            lambda: pb.Divergences(own - exact),
            lambda: [
                deep_tensor.compute_f_divergence(-tensors[1], -tensors[2], name)
                for name in ("h2", "kl", "tv")
            ],
        ),
    }
    rows: list[list[object]] = []
    for name, pair in methods.items():
        mine, theirs = (best_time(work, seconds) for work in pair)
        rows.append([name, duration(mine), duration(theirs), times(theirs / mine, 50)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "map")
        for name, work in ("`save`", ours.dirt.save), ("`load`", pb.DIRT.load):
            spent = best_time(lambda work=work: work(path), seconds)
            rows.append([name, duration(spent), "", ""])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--points", type=int, default=4096, help="for the times")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each time")
    arguments = parser.parse_args()
    header = ["Points", "Variance", "Mean reported variance", "Gain"]
    print_table(header, variance_rows(arguments.seeds))
    header = ["Method", "pullback", "deep-tensor-py", "Ratio"]
    print_table(header, time_rows(arguments.points, arguments.seconds))


if __name__ == "__main__":
    main()
