"""Times pullback and deep-tensor-py side by side, and prints Markdown tables.

Both libraries get one thread, Lagrange1(30), the same fixed rank, three layers at the same
temperatures, one sweep a layer and the approximate ratio. Times are processor time, less that spent
inside the potential; only the gain from a second thread is taken by the wall clock. Each figure is
the best of as many repeats as fit in --seconds.
"""

import argparse
import math
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from typing import Any

import numpy as np
from common import SEEDED, best_time, bold, duration, own_time, peak_bytes, print_table, times

import pullback as pb

ELEMENTS = 30
BASIS = ("Lagrange1", ELEMENTS)
BETAS = [0.1, 0.3, 1.0]
# The peer is fastest per point near 1000, and its memory grows with the batch.
PEER_BATCHES = [300, 1000, 3000]
BATCH = 20_000
PEER_STEPS, STEPS = 100, 5000
# The row of each operation, and how many times faster than the peer it is meant to be.
TARGETS = {
    "construction": ("Building a map", 50),
    "eval_irt": ("`eval_irt`, a point", 50),
    "eval_rt": ("`eval_rt`, a point", 50),
    "pcn": ("A pCN step", 1000),
    "eval_cirt": ("`eval_cirt`, one y", 50),
    "eval_cirt_rows": ("`eval_cirt`, a y for each point", 50),
    "eval_potential_cond": ("`eval_potential_cond`, a y for each point", 50),
    "eval_cirt_pullback": ("`eval_cirt_pullback`, one y", 50),
    "cirt_pcn": ("A step of `run_cirt_pcn`", 50),
}
CONDITIONALS = {"eval_cirt", "eval_cirt_rows", "eval_potential_cond", "eval_cirt_pullback"}
THREAD_TARGET = 1.8
MEMORY_POINTS, MEMORY_TARGET_MB = 10_000_000, 100


def chained_sines(sin: Callable[[Any], Any]) -> Callable[..., Any]:
    """The potential, for NumPy or PyTorch. Its time is not counted."""

    def potential(x: Any, reciprocal: bool = False) -> Any:
        coupling = x[:, 1:] - 0.5 * sin(2 * x[:, :-1])
        values = 0.5 * (x**2).sum(1) + 2 * (coupling**2).sum(1)
        return 1 / (1 + values) if reciprocal else values

    return own_time.without(potential)


class Ours:
    """A pullback map, and the operations that are timed."""

    batches, steps = (BATCH,), STEPS

    def __init__(self, dim: int, rank: int, basis: tuple[str, int] = BASIS) -> None:
        self.dim, self.rank, self.extended = dim, rank, False
        self.basis, self.box = getattr(pb, basis[0])(basis[1]), np.tile([-1.0, 1.0], (dim, 1))
        self.potential = chained_sines(np.sin)

    def build(self) -> None:
        self.dirt = pb.DIRT(
            self.potential,
            pb.Prior([pb.Normal(0, 1)] * self.dim),
            basis=self.basis,
            extended=self.extended,
            rank=self.rank,
            betas=BETAS,
            max_sweeps=1,
            **SEEDED,
        )

    def layers(self) -> list[tuple[float, list[int]]]:
        return [(layer.beta, list(layer.ranks)) for layer in self.dirt.report.layers]

    def evaluations(self) -> int:
        return self.dirt.evaluations

    def array(self, points: Any) -> Any:
        return points

    def transport(self, method: str, *arguments: Any) -> Any:
        return getattr(self.dirt, method)(*arguments, threads=1)[0]

    def cirt_pcn(self, y: Any) -> None:
        pb.run_cirt_pcn(self.potential, self.dirt, y, STEPS, dt=1.0, **SEEDED)

    def pcn(self) -> None:
        pb.run_irt_pcn(self.potential, self.dirt, STEPS, dt=1.0, **SEEDED)


class Peer:
    """The same for deep-tensor-py."""

    batches, steps = PEER_BATCHES, PEER_STEPS

    def __init__(self, dim: int, rank: int, basis: tuple[str, int] = BASIS) -> None:
        # Imported here to keep PyTorch out of the process that measures memory.
        import deep_tensor
        import torch

        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float64)
        torch.manual_seed(1)
        self.package, self.array = deep_tensor, torch.from_numpy
        self.dim, self.rank, self.extended, self.basis = dim, rank, False, basis
        self.potential = chained_sines(torch.sin)

    def empty_train(self) -> Any:
        peer = self.package
        options = peer.TTOptions(
            tt_method="fixed_rank", max_als=1, init_rank=self.rank, max_rank=self.rank, verbose=0
        )
        bases = peer.ApproxBases(getattr(peer, self.basis[0])(self.basis[1]), self.dim)
        return (peer.EFTT if self.extended else peer.FTT)(bases, peer.TT(options))

    def build(self) -> None:
        peer = self.package
        self.dirt = peer.DIRT(
            self.potential,
            peer.IdentityMapping(self.dim),
            self.empty_train(),
            peer.Tempering(betas=BETAS),
            peer.DIRTOptions(ratio_type="aratio", verbose=0),
        )

    def layers(self) -> list[tuple[float, list[int]]]:
        return [
            (float(self.dirt.bridge.betas[k]), self.dirt.sirts[k].ftt.ranks.tolist())
            for k in range(self.dirt.num_layers)
        ]

    def evaluations(self) -> int:
        return int(self.dirt.num_eval)

    def transport(self, method: str, *arguments: Any) -> Any:
        return getattr(self.dirt, method)(*arguments)[0]

    def cirt_pcn(self, y: Any) -> None:
        self.package.run_cirt_pcn(self.potential, self.dirt, y, PEER_STEPS, dt=1.0, verbose=False)

    def pcn(self) -> None:
        self.package.run_irt_pcn(self.potential, self.dirt, PEER_STEPS, dt=1.0, verbose=False)


def reference_points(count: int, dim: int) -> Any:
    """Normal draws, kept inside the peer's reference, which ends at 4."""
    points = np.random.default_rng(1).standard_normal((count, dim))
    return points.clip(-3.9, 3.9, out=points)


def conditional_arguments(side: Ours | Peer, method: str, count: int) -> list[Any]:
    """The first half of the variables is given: one y for all points, or one for each."""
    ys, rest = np.hsplit(0.5 * reference_points(count, side.dim), [side.dim // 2])
    has_rows = method in ("eval_cirt_rows", "eval_potential_cond")
    arrays = [side.array((ys if has_rows else ys[:1]).copy()), side.array(rest.copy())]
    return [side.potential, *arrays] if method == "eval_cirt_pullback" else arrays


def time_per_point(side: Ours | Peer, method: str, count: int, budget: float) -> float:
    points = side.array(reference_points(count, side.dim))
    if method.startswith("eval_rt"):
        points = side.transport("eval_irt", points)
    arguments = conditional_arguments(side, method, count) if method in CONDITIONALS else [points]
    method = method.removesuffix("_rows")
    return best_time(lambda: side.transport(method, *arguments), budget) / count


def measure(side: Ours | Peer, what: Iterable[str], budget: float) -> dict[str, float]:
    """Builds the map, and returns the seconds that each operation takes."""
    found = {"construction": best_time(side.build, budget)}
    for method in {"eval_irt", "eval_rt", *CONDITIONALS}.intersection(what):
        share = budget / len(side.batches)
        found[method] = min(time_per_point(side, method, count, share) for count in side.batches)
    if "pcn" in what:
        found["pcn"] = best_time(side.pcn, budget) / side.steps
    if "cirt_pcn" in what:
        y = side.array(np.full((1, side.dim // 2), 0.3))
        found["cirt_pcn"] = best_time(lambda: side.cirt_pcn(y), budget) / side.steps
    return found


def thread_speedup(ours: Ours, budget: float) -> float:
    """Two threads against one, in turns, on a batch that takes one about a tenth of a second."""
    rs = reference_points(int(0.1 / time_per_point(ours, "eval_irt", BATCH, 0)), ours.dim)
    best, deadline = {1: np.inf, 2: np.inf}, time.perf_counter() + 2 * budget
    while best[2] == np.inf or time.perf_counter() < deadline:
        for threads in best:
            start = time.perf_counter()
            ours.dirt.eval_irt(rs, threads=threads)
            best[threads] = min(best[threads], time.perf_counter() - start)
    return best[1] / best[2]


def useful_flops(dim: int, rank: int) -> int:
    """The arithmetic on a train's tables for one point of eval_irt; a multiply-add counts two.

    At each core: the distinct products of the row vector's entries, a quadratic form for each step
    of the search among the elements and two tails, and the row times an element's two matrices.
    Padding, root finding and the normal law's functions take time but are not counted.
    """
    steps, flops = math.ceil(math.log2(ELEMENTS + 2)), 0
    for left, right in pairwise([1, *[rank] * (dim - 1), 1]):
        products = left * (left + 1) // 2
        flops += products + 2 * steps * products + 4 * left * right
    return len(BETAS) * flops


def extra_megabytes(dim: int, rank: int) -> float:
    """The growth of peak memory during eval_irt, less its output. Needs a process of its own."""
    ours = Ours(dim, rank)
    ours.build()
    rs = reference_points(MEMORY_POINTS, dim)
    before = peak_bytes()
    xs, potentials = ours.dirt.eval_irt(rs)
    return (peak_bytes() - before - xs.nbytes - potentials.nbytes) / 1e6


def memory_cell(case: tuple[int, int]) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        extra = process.submit(extra_megabytes, *case).result()
    return bold(f"{extra:.1f} MB", extra >= MEMORY_TARGET_MB)


def main() -> None:
    usual = ["construction", "eval_irt", "eval_rt", "pcn", "threads", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--what", nargs="+", choices=[*TARGETS, "threads", "memory"], default=usual)
    parser.add_argument("--seconds", type=float, default=2.0, help="spent on repeats of a figure")
    options = parser.parse_args()
    # These maps are timed, not used: at a low rank their chains mix poorly.
    warnings.simplefilter("ignore", pb.PullbackWarning)
    cases = [(dim, rank) for dim in options.dims for rank in options.ranks]
    compared = [name for name in TARGETS if name in options.what]
    rows: dict[str, list[str]] = defaultdict(list)

    # First, because a child inherits its parent's peak, which PyTorch would raise.
    memory = list(map(memory_cell, cases)) if "memory" in options.what else []
    for side in (Ours, Peer) if compared else ():
        measure(side(2, 4), compared, 0)
    for case in cases:
        print(f"d = {case[0]}, rank {case[1]}", file=sys.stderr)
        ours = Ours(*case)
        our_times = measure(ours, compared, options.seconds)
        if compared:
            peer = Peer(*case)
            peer_times = measure(peer, compared, options.seconds)
            expected = [(beta, [ours.rank] * (ours.dim - 1)) for beta in BETAS]
            if not ours.layers() == peer.layers() == expected:
                sys.exit(f"the maps differ: pullback has {ours.layers()}, the peer {peer.layers()}")
        for name in compared:
            (label, target), own = TARGETS[name], our_times[name]
            rows[label].append(f"{duration(own)}, {times(peer_times[name] / own, target)}")
        if "construction" in compared:
            rows["Evaluations to build"].append(f"{ours.evaluations():,}")
            rows["The same for deep-tensor-py"].append(f"{peer.evaluations():,}")
        if "eval_irt" in compared:
            rate = useful_flops(*case) / our_times["eval_irt"] / 1e9
            rows["`eval_irt`, GFLOP/s"].append(f"{rate:.1f}")
        if "threads" in options.what:
            gain = thread_speedup(ours, options.seconds)
            rows["Its gain from a second thread"].append(bold(f"{gain:.2f}x", gain < THREAD_TARGET))
    rows["Its extra memory"] = memory
    header = ["d, rank", *(f"{dim}, {rank}" for dim, rank in cases)]
    print_table(header, ([label, *cells] for label, cells in rows.items() if cells))


if __name__ == "__main__":
    main()
