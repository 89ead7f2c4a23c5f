"""Times bases, Jacobians and the functional tensor train beside deep-tensor-py.

The method is that of peer_deep_tensor.py. The train alone approximates 1 / (1 + potential) on
[-1, 1]^d in one sweep at a fixed rank, with 1000 points for its error.
"""

import argparse
import sys
import warnings
from functools import partial
from typing import Any

import numpy as np
from common import SEEDED, best_time, bold, duration, own_time, print_table
from peer_deep_tensor import BETAS, Ours, Peer, chained_sines, time_per_point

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
        **SEEDED,
    )


def peer_train(side: Peer) -> Any:
    train = side.empty_train()
    train.approximate(lambda xs: side.potential(xs, reciprocal=True))
    return train


def train_times(side: Ours | Peer, budget: float) -> dict[str, float]:
    def approximate() -> Any:
        return our_train(side) if isinstance(side, Ours) else peer_train(side)

    trains = []
    times = {"FTT": best_time(lambda: trains.append(approximate()), budget)}
    train, options = trains[-1], {"threads": 1} if isinstance(side, Ours) else {}

    def evaluate(count: int) -> float:
        xs = side.array(np.random.default_rng(1).uniform(-1, 1, (count, side.dim)))
        return best_time(lambda: train.eval(xs, **options), budget) / count

    times["FTT.eval"] = min(map(evaluate, side.batches))
    # The peer rounds in place, so its repeats start from lower ranks.
    times["FTT.round"] = best_time(lambda: train.round(ROUNDING), budget)
    side.extended = True
    times["FTT, extended"] = best_time(approximate, budget)
    side.extended = False
    return times


def map_times(side: Ours | Peer, budget: float) -> dict[str, float]:
    side.extended = True
    times = {"DIRT, extended": best_time(side.build, budget)}
    side.extended = False
    times["DIRT"] = best_time(side.build, budget)
    for method in MAP_METHODS:
        try:
            times[method] = min(time_per_point(side, method, n, budget) for n in side.batches)
        except RuntimeError as error:
            print(f"{type(side).__name__}.{method} failed: {str(error)[:80]}", file=sys.stderr)
    return times


def step_time(side: Ours, kernel: pb.MHKernel, chains: int, budget: float) -> float:
    """The time of one chain's step on the potential pulled back through the map."""

    @own_time.without
    def gradient(xs: Any) -> Any:
        pulls = 4 * (xs[:, 1:] - 0.5 * np.sin(2 * xs[:, :-1]))
        slopes = -xs
        slopes[:, 1:] -= pulls
        slopes[:, :-1] += pulls * np.cos(2 * xs[:, :-1])
        return slopes

    problem = pb.SamplingProblem(
        lambda xs: -side.potential(xs), side.dim, gradient, vectorized=True
    )
    steps = 2048 // chains
    sampler = pb.MultiChainMCMC(
        problem.pullback(side.dirt), kernel, steps, burn_in=0, chains=chains, **SEEDED
    )
    return best_time(sampler.run, budget) / (steps * chains)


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


def saving_rows(dims: list[int]) -> list[list[object]]:
    """Evaluations and errors without and with the extended format, at adaptive ranks."""
    rows: list[list[object]] = []
    potential, quiet = (
        chained_sines(np.sin),
        {"basis": pb.Legendre(30), "seed": 1, "verbose": False},
    )
    for dim in dims:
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
    parser.add_argument("--seconds", type=float, default=0.05, help="spent on repeats of a figure")
    parser.add_argument("--saving", type=int, nargs="*", default=[4, 16], help="d, for evaluations")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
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
            ratios = [peer[key] / ours[key] if key in peer else None for key in ours]
            cells = [bold(f"{ratio:.0f}", ratio < TARGET) if ratio else "fails" for ratio in ratios]
            # The first case only warms both libraries up.
            if header:
                rows.append([dim, rank, name, *cells])
            header = ["d", "Rank", "Basis", *ours]
    print_table(header, rows)
    header = ["d", "Rank", "Chains", "Random walk", "MALA", "Ratio"]
    print_table(header, gradient_rows(options.seconds))
    print_table(["d", "Rank", "Of", "Plain", "Extended"], saving_rows(options.saving))


if __name__ == "__main__":
    main()
