"""Times bases, Jacobians and the functional tensor train beside deep-tensor-py.

Run it with scripts/bench bases. The method is that of peer_deep_tensor.py. The train alone
approximates 1 / (1 + potential) on [-1, 1]^d in one sweep at a fixed rank, with 1000 points for its
error.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from peer_deep_tensor import (
    BETAS,
    Ours,
    Peer,
    Potential,
    best_time,
    duration,
    print_table,
    time_per_point,
)

import pullback as pb

# All have 30 or 31 functions.
BASES = {"Lagrange1": 30, "Legendre": 30, "Chebyshev1st": 30, "Chebyshev2nd": 30, "Fourier": 14}
MAP_METHODS = ["eval_irt", "eval_rt", "eval_irt_jac", "eval_rt_jac"]
ROUNDING = 1e-4
TARGET = 50


def our_train(side: Ours) -> pb.FTT:
    return pb.FTT(
        lambda xs: side.potential(xs, reciprocal=True),
        side.box,
        basis=side.basis,
        rank=side.rank,
        extended=side.extended,
        max_sweeps=1,
        vectorized=True,
        seed=1,
        threads=1,
        verbose=False,
    )


def peer_train(side: Peer) -> Any:
    train = side.empty_train()
    train.approximate(lambda xs: side.potential(xs, reciprocal=True))
    return train


def train_times(side: Ours | Peer, budget: float) -> dict[str, float]:
    def timed(work: Callable[[], object]) -> float:
        return best_time(work, side.potential, budget)

    def approximate() -> Any:
        return our_train(side) if isinstance(side, Ours) else peer_train(side)

    trains = []
    times = {"FTT": timed(lambda: trains.append(approximate()))}
    train, options = trains[-1], {"threads": 1} if isinstance(side, Ours) else {}

    def evaluate(count: int) -> float:
        xs = side.array(np.random.default_rng(1).uniform(-1, 1, (count, side.dim)))
        return timed(lambda: train.eval(xs, **options)) / count

    times["FTT.eval"] = min(map(evaluate, side.batches))
    # The peer rounds in place, so its repeats start from lower ranks.
    times["FTT.round"] = timed(lambda: train.round(ROUNDING))
    side.extended = True
    times["FTT, extended"] = timed(approximate)
    side.extended = False
    return times


def map_times(side: Ours | Peer, budget: float) -> dict[str, float]:
    side.extended = True
    times = {"DIRT, extended": best_time(side.build, side.potential, budget)}
    side.extended = False
    times["DIRT"] = best_time(side.build, side.potential, budget)
    for method in MAP_METHODS:
        try:
            times[method] = min(time_per_point(side, method, n, budget) for n in side.batches)
        except RuntimeError as error:
            print(f"{type(side).__name__}.{method} failed: {str(error)[:80]}", file=sys.stderr)
    return times


def step_time(side: Ours, kernel: pb.MHKernel, chains: int, budget: float) -> float:
    """The time of one chain's step on the potential pulled back through the map."""

    def gradient(xs: Any) -> Any:
        start = time.thread_time()
        pulls = 4 * (xs[:, 1:] - 0.5 * np.sin(2 * xs[:, :-1]))
        slopes = -xs
        slopes[:, 1:] -= pulls
        slopes[:, :-1] += pulls * np.cos(2 * xs[:, :-1])
        side.potential.seconds += time.thread_time() - start
        return slopes

    problem = pb.SamplingProblem(
        lambda xs: -side.potential(xs), side.dim, gradient, vectorized=True
    )
    steps, quiet = 2048 // chains, {"seed": 1, "threads": 1, "verbose": False}
    sampler = pb.MultiChainMCMC(
        problem.pullback(side.dirt), kernel, steps, burn_in=0, chains=chains, **quiet
    )
    return best_time(sampler.run, side.potential, budget) / (steps * chains)


def gradient_rows(budget: float) -> list[list[object]]:
    rows: list[list[object]] = []
    kernels = [pb.MHKernel(pb.MHProposal(0.1)), pb.MHKernel(pb.MALAProposal(0.1))]
    for case in [(8, 4), (8, 16), (32, 4)]:
        side = Ours(*case)
        side.build()
        for chains in (1, 64):
            walk, mala = (step_time(side, kernel, chains, budget) for kernel in kernels)
            rows.append([*case, chains, duration(walk), duration(mala), f"{mala / walk:.1f}"])
    return rows


def saving_rows() -> list[list[object]]:
    """Evaluations and errors without and with the extended format, at adaptive ranks."""
    rows: list[list[object]] = []
    potential, quiet = Potential(np.sin), {"basis": pb.Legendre(30), "seed": 1, "verbose": False}
    for dim in (4, 16):
        box, prior = [[-1, 1]] * dim, pb.Gaussian(np.zeros(dim))
        reciprocal = partial(potential, reciprocal=True)
        trains = [
            pb.FTT(reciprocal, box, tolerance=1e-4, extended=flag, vectorized=True, **quiet)
            for flag in (False, True)
        ]
        cells = [f"{train.evaluations:,} ({train.error:.0e})" for train in trains]
        rows.append([dim, max(trains[0].ranks), "FTT", *cells])
        maps = [
            pb.DIRT(potential, prior, betas=BETAS, extended=flag, **quiet) for flag in (False, True)
        ]
        cells = [f"{dirt.evaluations:,} ({dirt.report.hellinger:.3f})" for dirt in maps]
        rows.append([dim, max(maps[0].report.layers[-1].ranks), "DIRT", *cells])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["2,4", "4,16"], help="each d,rank")
    parser.add_argument("--bases", nargs="+", choices=BASES, default=list(BASES))
    parser.add_argument("--seconds", type=float, default=0.1, help="spent on repeats of a figure")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
    header = ["chains", "random walk", "MALA", "ratio"]
    print_table("A step through a map", header, gradient_rows(options.seconds))
    print_table("Evaluations (error)", ["of", "plain", "extended"], saving_rows())
    Peer.batches = [1000]
    rows: list[list[object]] = []
    header = []
    for dim, rank in [(2, 4), *(map(int, case.split(",")) for case in options.cases)]:
        for name in options.bases if header else options.bases[:1]:
            sides = [kind(dim, rank, (name, BASES[name])) for kind in (Ours, Peer)]
            ours, peer = (
                map_times(side, options.seconds) | train_times(side, options.seconds)
                for side in sides
            )
            for key in peer:
                times = f"{duration(peer[key])} against {duration(ours[key])}"
                print(f"d = {dim}, rank {rank}, {name}, {key}: {times}", file=sys.stderr)
            ratios = [peer[key] / ours[key] if key in peer else np.nan for key in ours]
            cells = [f"{ratio:.0f}" if ratio >= TARGET else f"**{ratio:.0f}**" for ratio in ratios]
            # The first case only warms both libraries up.
            if header:
                rows.append(
                    [dim, rank, name, *(cell.replace("**nan**", "fails") for cell in cells)]
                )
            header = ["basis", *ours]
    print_table(f"Times faster than deep-tensor-py; bold is under {TARGET}", header, rows)


if __name__ == "__main__":
    main()
