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

from common import ROOT, SEEDED, c_model, compile_c, print_header, print_row

import pullback as pb

KILLING = ROOT / "tests" / "killing.py"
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


def ten_microsecond_model(directory):
    """A C function, whose loop is as long as makes one call take 10 µs."""
    source = Path(directory, "model.c")
    source.write_text(SOURCE)
    library = compile_c(source, source.with_suffix(".so"), "-shared", "-fPIC")
    model, turns = c_model(library, "model"), ctypes.c_long.in_dll(ctypes.CDLL(library), "turns")
    turns.value, start = 10**8, time.process_time()
    model(0, None)
    turns.value = round(10e-6 * turns.value / (time.process_time() - start))
    return model


def own_clock():
    """Wall time, less what this thread has waited for a processor. Waits for the disk count."""
    queued = Path("/proc/thread-self/schedstat")
    waited = 1e-9 * int(queued.read_text().split()[1]) if queued.exists() else 0
    return time.perf_counter() - waited


def overhead(evaluations, repeats):
    def chains(count, store):
        problem, kernel = pb.InferenceProblem(model, PRIOR), pb.MHKernel(pb.MHProposal())
        steps = evaluations // count
        return pb.MultiChainMCMC(problem, kernel, steps, chains=count, store=store, **SEEDED).run()

    methods = {
        "1 chain": lambda store: chains(1, store),
        "4 chains": lambda store: chains(4, store),
        "`sample`": lambda store: pb.sample(
            model, PRIOR, ess=evaluations * 3 // 4, store=store, **SEEDED
        ),
    }
    print_header(
        "Run", "Evaluations", "µs each, no store", "Added processor time", "Added wall time"
    )
    with tempfile.TemporaryDirectory() as directory:
        model = ten_microsecond_model(directory)
        for at, (name, method) in enumerate(methods.items()):
            times = []
            for turn in range(2 * repeats):
                cpu, wall = time.process_time(), own_clock()
                count = method(f"{directory}/{at}-{turn}" if turn % 2 else None).evaluations
                times.append((time.process_time() - cpu, own_clock() - wall))
            pairs = list(zip(times[::2], times[1::2], strict=True))
            cpu, wall = (statistics.median(b[k] / a[k] - 1 for a, b in pairs) for k in (0, 1))
            each = 1e6 * statistics.median(plain[0] for plain, _ in pairs) / count
            print_row(name, f"{count:,}", f"{each:.1f}", f"{cpu:.1%}", f"{wall:.1%}")


def kills(count, is_quick):
    print_header("Run", "Model", "Evaluations", "Repeated for each kill", "Same draws")
    slow, quick = (0.011, ["sample", "dirt", "chains"]), (0.0002, ["sample", "checkpoints"])
    for seconds, methods in [quick] if is_quick else [slow, quick]:
        command = [sys.executable, KILLING, str(count), str(seconds), *methods]
        for line in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines():
            row = argparse.Namespace(**json.loads(line))
            same, repeated = f"{row.same} of {row.runs}", f"{row.repeated / row.kills:.1f}"
            print_row(row.method, f"{1000 * seconds:g} ms", f"{row.needed:,}", repeated, same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["overhead", "kills"])
    parser.add_argument("--evaluations", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--quick", action="store_true", help="kill only runs of the quick model")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
    if options.part == "overhead":
        overhead(options.evaluations, options.repeats)
    else:
        kills(options.kills, options.quick)
