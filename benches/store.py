"""What a store costs, and what a kill loses."""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pullback as pb

KILLING = Path(__file__).parent.parent / "tests" / "killing.py"
SOURCE = """
long turns;
double model(int dim, double *x) {
    volatile double spent = 0;
    for (long i = 0; i < turns; i++) spent = spent * 0.5 + 1;
    double sum = 0;
    for (int i = 0; i < dim; i++) sum += x[i] * x[i];
    return -0.5 * sum;
}
"""
DIM = 10
PRIOR = pb.Prior({f"p{at}": pb.Normal(0.5, 2) for at in range(DIM)})
QUIET = {"seed": 1, "threads": 1, "verbose": False}


def ten_microsecond_model(directory):
    """A C function, whose loop is as long as makes one call take 10 µs."""
    command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", f"{directory}/model.so"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(f"{directory}/model.so")
    library.model.restype = ctypes.c_double
    library.model.argtypes = [ctypes.c_int, ctypes.POINTER(ctypes.c_double)]
    turns = ctypes.c_long.in_dll(library, "turns")
    turns.value, start = 10**8, time.process_time()
    library.model(0, None)
    turns.value = round(10e-6 * turns.value / (time.process_time() - start))
    return library.model


def own_clock():
    """Wall time, less what this thread has waited for a processor. Waits for the disk count."""
    queued = Path("/proc/thread-self/schedstat")
    waited = 1e-9 * int(queued.read_text().split()[1]) if queued.exists() else 0
    return time.perf_counter() - waited


def overhead(evaluations, repeats):
    def chains(count, store):
        problem, kernel = pb.InferenceProblem(model, PRIOR), pb.MHKernel(pb.MHProposal())
        steps = evaluations // count
        return pb.MultiChainMCMC(problem, kernel, steps, chains=count, store=store, **QUIET).run()

    methods = {
        "1 chain": lambda store: chains(1, store),
        "4 chains": lambda store: chains(4, store),
        "sample": lambda store: pb.sample(
            model, PRIOR, ess=evaluations * 3 // 4, store=store, **QUIET
        ),
    }
    print("| Run | Evaluations | µs each, no store | Added processor time | Added wall time |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as directory:
        model = ten_microsecond_model(directory)
        for name, method in methods.items():
            times = []
            for turn in range(2 * repeats):
                cpu, wall = time.process_time(), own_clock()
                count = method(f"{directory}/{name}{turn}" if turn % 2 else None).evaluations
                times.append((time.process_time() - cpu, own_clock() - wall))
            pairs = list(zip(times[::2], times[1::2], strict=True))
            cpu, wall = (statistics.median(b[at] / a[at] - 1 for a, b in pairs) for at in (0, 1))
            each = 1e6 * statistics.median(plain[0] for plain, _ in pairs) / count
            print(f"| {name} | {count:,} | {each:.1f} | {cpu:.1%} | {wall:.1%} |", flush=True)


def kills(count):
    print("| Run | Model | Kills | Runs with the same draws | Evaluations | Repeated, a kill |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    slow, quick = ["sample", "dirt", "chains"], ["sample", "checkpoints"]
    for seconds, methods in [(0.011, slow), (0.0002, quick)]:
        command = [sys.executable, KILLING, str(count), str(seconds), *methods]
        for line in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines():
            row = argparse.Namespace(**json.loads(line))
            print(
                f"| {row.method} | {1000 * seconds:g} ms | {row.kills} | {row.same} of {row.runs} "
                f"| {row.needed:,} | {row.repeated / row.kills:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["overhead", "kills"])
    parser.add_argument("--evaluations", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
    if options.only != "kills":
        overhead(options.evaluations, options.repeats)
    if options.only != "overhead":
        kills(options.kills)
