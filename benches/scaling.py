"""Times every feature at a usual size, and at ten times each of its sizes in turn.

Beside each growth stands, in brackets, the growth that the job needs; bold is over twice that.
Where a job has a baseline, the last two columns say how many times faster pullback is, at the usual
size and at the size where it does worst; bold is a loss. The jobs are in benches/jobs.
"""

import argparse
import importlib
import sys
import warnings

from common import best_time, bold, duration, print_header, print_row, times
from jobs import JOBS, Job, scratch

GROUPS = ["laws", "maps", "chains", "methods", "estimates", "files"]
HEADER = "Job", "Usual size", "Time", "Growth (needed)", "Baseline", "Usual", "Worst"
# Caches and memory make a job of ten times the size up to about this much dearer than its count.
SLACK = 2.0


def measure(job: Job, sizes: dict[str, int], budget: float) -> list[float]:
    """The seconds of pullback, and of the baseline if there is one."""
    with scratch():
        works = job.prepare(**sizes)
        return [best_time(work, budget) for work in (works if job.baseline else [works])]


def report(job: Job, factor: int, budget: float) -> None:
    usual = {name: size for name, (size, _) in job.sizes.items()}
    # The first call imports and compiles.
    measure(job, usual, 0)
    first = measure(job, usual, budget)
    grown = {name: measure(job, usual | {name: factor * usual[name]}, budget) for name in usual}
    growths = []
    for name, (seconds, *_) in grown.items():
        growth, needed = seconds / first[0], factor ** job.sizes[name][1]
        growths.append(bold(f"{name} {growth:.3g} ({needed:.0f})", growth > SLACK * needed))
    ratios = [pair[1] / pair[0] for pair in [first, *grown.values()] if job.baseline]
    print_row(
        job.name,
        ", ".join(f"{name} {size:,}" for name, size in usual.items()),
        duration(first[0]),
        ", ".join(growths),
        *([job.baseline, times(ratios[0]), times(min(ratios))] if ratios else [""] * 3),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the jobs to run")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--factor", type=int, default=10, help="by which a size grows")
    parser.add_argument("--seconds", type=float, default=0.05, help="spent on repeats of a time")
    options = parser.parse_args()
    # The runs are timed, not used, and many are too short to converge.
    warnings.simplefilter("ignore")
    failed = []
    for group in options.groups:
        JOBS.clear()
        importlib.import_module(f"jobs.{group}")
        chosen = [job for job in JOBS if any(part in job.name for part in options.names or [""])]
        if chosen:
            print_header(group.capitalize(), *HEADER[1:])
        for job in chosen:
            try:
                report(job, options.factor, options.seconds)
            except Exception as error:
                failed.append(f"{job.name} failed: {error!r}")
    sys.exit("\n".join(failed) or 0)


if __name__ == "__main__":
    main()
