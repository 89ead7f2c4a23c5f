"""Times every feature at a usual size, and at ten times each of its sizes in turn.

Beside each growth stands, in brackets, the growth that the job needs; bold is over twice that.
Where a job has a baseline, the last two columns say how many times faster pullback is, at the usual
size and at the size where it does worst; bold is a loss. The last two tables sum up the
groups, and repeat the losses. The jobs are in benches/jobs.
"""

import argparse
import gc
import importlib
import sys
import warnings
from dataclasses import dataclass
from statistics import median

from common import best_time, bold, duration, print_header, print_row, print_table, times
from jobs import JOBS, Job, scratch

GROUPS = ["laws", "maps", "chains", "methods", "estimates", "files"]
DIGEST = "Group", "Jobs", "Worst growth over needed", "With a baseline", "Least, median, most"
HEADER = "Usual size", "Time", "Growth (needed)", "Baseline", "Usual", "Worst"
# Caches and memory make a job of ten times the size up to about this much dearer than its count.
SLACK = 2.0


def measure(job: Job, sizes: dict[str, int], budget: float) -> list[float]:
    """The seconds of pullback, and of the baseline if there is one."""
    with scratch():
        works = job.prepare(**sizes)
        # A collection in the middle of a plot would take longer than the plot.
        gc.disable()
        try:
            return [best_time(work, budget) for work in (works if job.baseline else [works])]
        finally:
            gc.enable()


@dataclass
class Row:
    cells: list[str]
    # Each growth over the needed one, and each time of the baseline over ours.
    excesses: list[float]
    ratios: list[float]

    def is_loss(self) -> bool:
        return max(self.excesses) > SLACK or min(self.ratios, default=1) < 1


def row_of(job: Job, factor: int, budget: float) -> Row:
    usual = {name: size for name, (size, _) in job.sizes.items()}
    # The first call imports and compiles.
    measure(job, usual, 0)
    first = measure(job, usual, budget)
    grown = [measure(job, usual | {name: factor * usual[name]}, budget) for name in usual]
    growths, excesses = [], []
    for (name, (_, power)), (seconds, *_) in zip(job.sizes.items(), grown, strict=True):
        growth, needed = seconds / first[0], factor**power
        excesses.append(growth / needed)
        growths.append(bold(f"{name} {growth:.0f} ({needed:.0f})", excesses[-1] > SLACK))
    ratios = [pair[1] / pair[0] for pair in [first, *grown] if job.baseline]
    sizes = ", ".join(f"{name} {size:,}" for name, size in usual.items())
    beside = [job.baseline, times(ratios[0]), times(min(ratios))] if ratios else [""] * 3
    return Row([job.name, sizes, duration(first[0]), ", ".join(growths), *beside], excesses, ratios)


def digest(group: str, rows: list[Row]) -> list[object]:
    usual = [row.ratios[0] for row in rows if row.ratios]
    spread = f"{times(min(usual))}, {times(median(usual))}, {times(max(usual))}" if usual else ""
    excess = max(max(row.excesses) for row in rows)
    return [
        group.capitalize(),
        len(rows),
        bold(f"{excess:.1f}", excess > SLACK),
        len(usual),
        spread,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the jobs to run")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--factor", type=int, default=10, help="by which a size grows")
    parser.add_argument("--seconds", type=float, default=0.05, help="spent on repeats of a time")
    options = parser.parse_args()
    # The runs are timed, not used, and many are too short to converge.
    warnings.simplefilter("ignore")
    failed, rows = [], {}
    for group in options.groups:
        JOBS.clear()
        importlib.import_module(f"jobs.{group}")
        chosen = [job for job in JOBS if any(part in job.name for part in options.names or [""])]
        if chosen:
            print_header(group.capitalize(), *HEADER)
        for job in chosen:
            try:
                row = row_of(job, options.factor, options.seconds)
            except Exception as error:
                failed.append(f"{job.name} failed: {error!r}")
                continue
            print_row(*row.cells)
            rows.setdefault(group, []).append(row)
    print_table(DIGEST, (digest(*group) for group in rows.items()))
    losses = (row.cells for group in rows.values() for row in group if row.is_loss())
    print_table(["Loss", *HEADER], losses)
    sys.exit("\n".join(failed) or 0)


if __name__ == "__main__":
    main()
