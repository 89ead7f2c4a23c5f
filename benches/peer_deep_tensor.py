"""Times pullback and deep-tensor-py side by side, and prints Markdown tables.

Run it with scripts/bench. Both libraries get one thread, Lagrange1(30), the same fixed rank, three
layers at the same temperatures, one sweep a layer and the approximate ratio. Times are the calling
thread's processor time, less that spent inside the potential; only the gain from a second thread is
taken by the wall clock. Each figure is the best of as many repeats as fit in --seconds.
"""

import argparse
import math
import os
import platform
import resource
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import pullback as pb

ELEMENTS = 30
BASIS = ("Lagrange1", ELEMENTS)
BETAS = [0.1, 0.3, 1.0]
# The peer is fastest per point near 1000, and its memory grows with the batch.
PEER_BATCHES = [300, 1000, 3000]
BATCH = 20_000
PEER_STEPS, STEPS = 100, 5000
# Times faster than the peer, and the unit that the times are shown in.
TARGETS = {
    "construction": (50, "a map"),
    "eval_irt": (50, "a point"),
    "eval_rt": (50, "a point"),
    "pcn": (1000, "a step"),
    "eval_cirt": (50, "a point"),
    "eval_cirt_rows": (50, "a point with its own y"),
    "eval_potential_cond": (50, "a point with its own y"),
    "eval_cirt_pullback": (50, "a point"),
    "cirt_pcn": (50, "a step"),
}
CONDITIONALS = {"eval_cirt", "eval_cirt_rows", "eval_potential_cond", "eval_cirt_pullback"}
THREAD_TARGET = 1.8
MEMORY_POINTS, MEMORY_TARGET_MB = 10_000_000, 100


class Potential:
    """A chain of sine couplings, for NumPy or PyTorch. It adds up its own time."""

    def __init__(self, sin: Callable[[Any], Any]) -> None:
        self.sin = sin
        self.seconds = 0.0

    def __call__(self, x: Any, reciprocal: bool = False) -> Any:
        start = time.thread_time()
        coupling = x[:, 1:] - 0.5 * self.sin(2 * x[:, :-1])
        values = 0.5 * (x**2).sum(1) + 2 * (coupling**2).sum(1)
        values = 1 / (1 + values) if reciprocal else values
        self.seconds += time.thread_time() - start
        return values


class Ours:
    """A pullback map, and the operations that are timed."""

    batches, steps = (BATCH,), STEPS

    def __init__(self, dim: int, rank: int, basis: tuple[str, int] = BASIS) -> None:
        self.dim, self.rank, self.extended = dim, rank, False
        self.basis, self.box = getattr(pb, basis[0])(basis[1]), np.tile([-1.0, 1.0], (dim, 1))
        self.potential = Potential(np.sin)

    def build(self) -> None:
        self.dirt = pb.DIRT(
            self.potential,
            pb.Prior([pb.Normal(0, 1)] * self.dim),
            basis=self.basis,
            extended=self.extended,
            rank=self.rank,
            betas=BETAS,
            max_sweeps=1,
            seed=1,
            threads=1,
            verbose=False,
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
        pb.run_cirt_pcn(
            self.potential, self.dirt, y, STEPS, dt=1.0, seed=1, threads=1, verbose=False
        )

    def pcn(self) -> None:
        pb.run_irt_pcn(self.potential, self.dirt, STEPS, dt=1.0, seed=1, threads=1, verbose=False)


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
        self.potential = Potential(torch.sin)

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


def best_time(work: Callable[[], object], potential: Potential, budget: float) -> float:
    """The shortest time of `work` outside the potential, repeated until `budget` seconds pass."""
    best, deadline = np.inf, time.perf_counter() + budget
    while best == np.inf or time.perf_counter() < deadline:
        potential.seconds = 0.0
        start = time.thread_time()
        work()
        best = min(best, time.thread_time() - start - potential.seconds)
    return best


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
    return best_time(lambda: side.transport(method, *arguments), side.potential, budget) / count


def measure(side: Ours | Peer, what: Iterable[str], budget: float) -> dict[str, float]:
    """Builds the map, and returns the seconds that each operation takes."""
    times = {"construction": best_time(side.build, side.potential, budget)}
    for method in {"eval_irt", "eval_rt", *CONDITIONALS}.intersection(what):
        share = budget / len(side.batches)
        times[method] = min(time_per_point(side, method, count, share) for count in side.batches)
    if "pcn" in what:
        times["pcn"] = best_time(side.pcn, side.potential, budget) / side.steps
    if "cirt_pcn" in what:
        y = side.array(np.full((1, side.dim // 2), 0.3))
        times["cirt_pcn"] = best_time(lambda: side.cirt_pcn(y), side.potential, budget) / side.steps
    return times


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

    def peak() -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    ours = Ours(dim, rank)
    ours.build()
    rs = reference_points(MEMORY_POINTS, dim)
    before = peak()
    xs, potentials = ours.dirt.eval_irt(rs)
    return (peak() - before - xs.nbytes - potentials.nbytes) / 1e6


def memory_rows(cases: list[tuple[int, int]]) -> list[list[object]]:
    rows = []
    for case in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            extra = process.submit(extra_megabytes, *case).result()
        rows.append([*case, f"{extra:.1f} MB", verdict(extra < MEMORY_TARGET_MB)])
    return rows


def duration(seconds: float) -> str:
    units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
    scale, unit = next((pair for pair in units if seconds >= 0.9995 * pair[0]), units[-1])
    return f"{seconds / scale:.3g} {unit}"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def print_table(title: str, header: list[str], rows: list[list[object]]) -> None:
    if rows:
        print(f"\n### {title}\n")
        for row in [["d", "rank", *header], ["---:"] * (2 + len(header)), *rows]:
            print("| " + " | ".join(map(str, row)) + " |")


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def main() -> None:
    everything = [*TARGETS, "threads", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--what", nargs="+", choices=everything, default=everything)
    parser.add_argument("--seconds", type=float, default=2.0, help="spent on repeats of a figure")
    options = parser.parse_args()
    # These maps are timed, not used: at a low rank their chains mix poorly.
    warnings.simplefilter("ignore", pb.PullbackWarning)
    cases = [(dim, rank) for dim in options.dims for rank in options.ranks]
    compared = [name for name in TARGETS if name in options.what]
    rows: dict[str, list[list[object]]] = defaultdict(list)

    # First, because a child inherits its parent's peak, which PyTorch would raise.
    if "memory" in options.what:
        rows["memory"] = memory_rows(cases)
    for side in (Ours, Peer) if compared else ():
        measure(side(2, 4), compared, 0)
    for case in cases:
        print(f"d = {case[0]}, rank {case[1]}", file=sys.stderr)
        ours = Ours(*case)
        our_times = measure(ours, compared, options.seconds)
        if "eval_irt" in options.what:
            rate = useful_flops(*case) / our_times["eval_irt"] / 1e9
            rows["flops"].append([*case, f"{rate:.1f}"])
        if "threads" in options.what:
            speedup = thread_speedup(ours, options.seconds)
            rows["threads"].append([*case, f"{speedup:.2f}x", verdict(speedup >= THREAD_TARGET)])
        if not compared:
            continue
        peer = Peer(*case)
        peer_times = measure(peer, compared, options.seconds)
        expected = [(beta, [ours.rank] * (ours.dim - 1)) for beta in BETAS]
        if not ours.layers() == peer.layers() == expected:
            sys.exit(f"the maps differ: pullback has {ours.layers()}, the peer {peer.layers()}")
        rows["evaluations"].append([*case, peer.evaluations(), ours.evaluations()])
        for name in compared:
            ratio = peer_times[name] / our_times[name]
            times = map(duration, (peer_times[name], our_times[name]))
            rows[name].append([*case, *times, f"{ratio:.0f}x", verdict(ratio >= TARGETS[name][0])])

    packages = ["pullback", "numpy", *(["deep-tensor-py", "torch"] if compared else [])]
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    print(f"{processor()}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}.")
    for name, (target, unit) in TARGETS.items():
        header = ["deep-tensor-py", "pullback", "ratio", f"at least {target}x"]
        print_table(f"{name}: time for {unit}", header, rows[name])
    print_table("Evaluations to build a map", ["deep-tensor-py", "pullback"], rows["evaluations"])
    print_table("eval_irt: rate of useful arithmetic", ["GFLOP/s"], rows["flops"])
    print_table(
        "eval_irt on two threads", ["speed-up", f"at least {THREAD_TARGET}x"], rows["threads"]
    )
    print_table(
        f"eval_irt on {MEMORY_POINTS:,} points: peak memory beyond input and output",
        ["pullback", f"under {MEMORY_TARGET_MB} MB"],
        rows["memory"],
    )


if __name__ == "__main__":
    main()
