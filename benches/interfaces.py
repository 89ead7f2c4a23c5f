"""Times the same jobs from Rust, from Python and from the command.

The model returns its four parameters as predictions, so nearly all the time is overhead. It is a
closure in Rust, a function of one point in Python, and a C program for the command. Every run goes
into a store. The times of Rust and of the command include starting the process.
"""

import argparse
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import SEEDED, best_time, duration, print_header, print_row
from jobs import new_paths, scratch
from jobs.command import command, write_problem

import pullback as pb

DIM, CHAINS = 4, 4
PRIOR = pb.Prior({f"p{at}": pb.Normal(0, 1) for at in range(DIM)})
LIKELIHOOD = pb.GaussianLikelihood(lambda x: x, np.sin(np.arange(DIM)), 1)


def chains(steps: int, path: str) -> None:
    problem = pb.InferenceProblem(LIKELIHOOD, PRIOR).pullback(PRIOR)
    kernel = pb.MHKernel(pb.CrankNicolsonProposal())
    pb.MultiChainMCMC(problem, kernel, steps, chains=CHAINS, store=path, **SEEDED).stream()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path, help="the Rust example `interfaces`, built")
    parser.add_argument("--steps", type=int, default=50_000, help="of each chain")
    parser.add_argument("--seconds", type=float, default=1.0, help="spent on repeats of a time")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.PullbackWarning)
    example, steps, paths = options.example.resolve(), options.steps, new_paths()

    def rust(*arguments: object) -> None:
        subprocess.run([example, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)

    def run_problem(method: str, path: str) -> None:
        command("run", "--quiet", "--store", path, method)

    def row(name: str, *works: object) -> None:
        print_row(name, *(duration(best_time(work, options.seconds)) for work in works))

    def for_each_evaluation(name: str, *runs: object) -> None:
        def seconds(run: object) -> float:
            run(first := next(paths))
            return best_time(lambda: run(next(paths)), options.seconds) / pb.load(first).evaluations

        print_row(name, *(duration(seconds(run)) for run in runs))

    with scratch():
        write_problem(DIM, DIM, name="sample.toml")
        # A program for each point is slow, so the command takes a hundredth of the steps.
        few = f'name = "pcn"\nburn_in = 0\nnum_samples = {max(steps // 100, 10)}\n'
        write_problem(DIM, DIM, few, "pcn.toml")
        print_header("Job", "Rust", "Python", "Command")
        importing = partial(subprocess.run, [sys.executable, "-c", "import pullback"], check=True)
        row("Starting", partial(rust, "start"), importing, partial(command, "--version"))
        for_each_evaluation(
            "`sample`, an evaluation",
            partial(rust, "sample"),
            lambda path: pb.sample(LIKELIHOOD, PRIOR, store=path, **SEEDED),
            partial(run_problem, "sample.toml"),
        )
        for_each_evaluation(
            "pCN, an evaluation",
            lambda path: rust("chains", path, steps),
            partial(chains, steps),
            partial(run_problem, "pcn.toml"),
        )
        rust("chains", "long.zarr", 5 * steps)
        row(
            f"The summary of {5 * steps * CHAINS:,} stored draws",
            partial(rust, "summary", "long.zarr"),
            lambda: str(pb.load("long.zarr").summary()),
            partial(command, "summary", "long.zarr"),
        )


if __name__ == "__main__":
    main()
