"""Measures the multilevel methods on examples/darcy_levels.py, and beside tinyDA and MUQ.

All figures are for one thread, by processor time.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import QUIET, ROOT, duration, print_header, print_row, timed, times

import pullback as pb

sys.path.insert(0, str(ROOT / "examples"))
PCN = pb.MHKernel(pb.CrankNicolsonProposal())


def solve_seconds(darcy):
    """The least of several interleaved timings of one evaluation on each mesh."""

    def seconds(problem, cells):
        count = 4_000_000 // cells**3
        kernel = pb.MHKernel(pb.CrankNicolsonProposal(0.1))
        plain = pb.InferenceProblem(problem, darcy.prior)
        chain = pb.SingleChainMCMC(plain, kernel, count, burn_in=0, seed=1, **QUIET)
        return timed(chain.run)[1] / count

    rounds = [list(map(seconds, darcy.log_likelihoods, darcy.MESHES)) for _ in range(5)]
    return np.min(rounds, axis=0)


def report(name, runs, single=None):
    """Prints, for runs of (mean, error, seconds), the seconds that an error of 0.01 would take."""
    means, errors, seconds = np.transpose(runs)
    costs = seconds * (errors / 0.01) ** 2
    gain = times(single / costs.mean()) if single else ""
    found = f"{means.mean():.3f} ± {np.sqrt(np.sum(errors**2)) / len(runs):.3f}"
    print_row(name, found, f"{seconds.mean():.1f}", f"{costs.mean():.3g}", gain)
    return costs.mean()


def chain_run(darcy, kernel, steps, seed, problem=None, burn_in=1000):
    problem = problem or darcy.levels[-1]
    sampler = pb.MultiChainMCMC(problem, kernel, steps, burn_in=burn_in, seed=seed, **QUIET)
    result, seconds = timed(sampler.run)
    return result.qoi.mean()[0], result.qoi.standard_error()[0], seconds


def multilevel_run(darcy, make_kernel, costs, tolerance, seed, **options):
    def work():
        kernel = make_kernel(seed)
        sampler = pb.MultilevelMCMC(
            darcy.levels, kernel, costs=costs, seed=seed, **options, **QUIET
        )
        return sampler.run(tolerance=tolerance)

    result, seconds = timed(work)
    if seed == 1:
        print(result, file=sys.stderr)
    return result.mean()[0], result.standard_error()[0], seconds


def coarse_map(darcy, seed):
    return pb.sample(darcy.log_likelihoods[:2], darcy.prior, seed=seed, **QUIET).map


def gaussian_levels(darcy):
    def forward(cells, modes, x):
        return darcy.solve(x, modes, cells)[:-1]

    forwards = [partial(forward, cells, darcy.modes(cells)) for cells in darcy.MESHES]
    return forwards, [pb.GaussianLikelihood(one, darcy.DATA, darcy.NOISE) for one in forwards]


def on_darcy(arguments):
    import darcy_levels as darcy

    costs, seeds = solve_seconds(darcy), range(1, arguments.seeds + 1)
    print(f"Microseconds an evaluation: {np.round(1e6 * costs, 1)}")
    print_header("Method", "Mean outflow", "Seconds a run", "Seconds for an error of 0.01", "Gain")
    steps = arguments.steps or 7000
    burn_in = steps // 7
    mean, error, seconds = chain_run(darcy, PCN, steps, 1, burn_in=burn_in)
    # A run to the same error would be far longer, so it is not charged for its burn-in.
    single = report("pCN on the finest mesh", [(mean, error, seconds * steps / (steps + burn_in))])
    methods = [
        ("pCN", lambda _: PCN, arguments.tolerance),
        ("a coarse map", partial(coarse_map, darcy), arguments.tolerance),
    ]
    for name, kernel, tolerance in methods:
        runs = [multilevel_run(darcy, kernel, costs, tolerance, seed) for seed in seeds]
        report(f"`MultilevelMCMC` with {name}", runs, single)


def of_sample(arguments):
    import darcy_levels as darcy

    print_header("Meshes", "Evaluations on each, at each seed")
    for first in (len(darcy.MESHES) - 1, 0):
        counts = []
        for seed in range(1, arguments.seeds + 1):
            result = pb.sample(darcy.log_likelihoods[first:], darcy.prior, seed=seed, **QUIET)
            counts.append([*result.coarse_evaluations, result.evaluations])
        print_row(darcy.MESHES[first:], counts)


def of_errors(arguments):
    import numba

    def normal(mean, variance=1.0, end=np.inf):
        @numba.cfunc("float64(intc, CPointer(float64))")
        def log_density(dim, x):
            return -0.5 * (x[0] - mean) ** 2 / variance if x[0] < end else -np.inf

        return pb.SamplingProblem(log_density, 1)

    standard, walk = normal(0), pb.MHKernel(pb.MHProposal())
    cases = {
        "N(0, 1), N(1, 0.25)": ([standard, normal(1, 0.25)], 1),
        "N(1, 1), N(1.5, 1), N(1.75, 1)": ([normal(1), normal(1.5), normal(1.75)], 1.75),
        "N(0, 0.25), N(1, 1)": ([normal(0, 0.25), normal(1)], 1),
        "N(0, 1), and the same cut off at 2.5": ([standard, normal(0, end=2.5)], -0.0176378),
    }
    print_header("Levels", f"Covered of {arguments.runs}", "Mean error, in standard errors")
    for name, (levels, exact) in cases.items():
        scores, costs = [], 10.0 ** np.arange(len(levels))
        for seed in range(arguments.runs):
            sampler = pb.MultilevelMCMC(levels, walk, costs=costs, seed=seed, **QUIET)
            result = sampler.run(tolerance=0.03)
            scores.append((result.mean()[0] - exact) / result.standard_error()[0])
        bias = f"{np.mean(scores):.2f} ± {np.std(scores) / len(scores) ** 0.5:.2f}"
        print_row(name, np.sum(np.abs(scores) < 2), bias)


def beside_tinyda(arguments):
    import darcy_levels as darcy
    import scipy.stats
    import tinyDA

    forwards, likelihoods = gaussian_levels(darcy)
    dim, burn_in, steps, lengths = darcy.prior.dim, 200, arguments.steps or 1500, [100]
    used = [0, -1]
    noise = darcy.NOISE**2 * np.eye(len(darcy.DATA))
    prior = scipy.stats.multivariate_normal(np.zeros(dim), np.eye(dim))

    def theirs(seed):
        np.random.seed(seed)  # noqa: NPY002 (tinyDA draws from the global generator)
        kinds = [tinyDA.AdaptiveGaussianLogLike, tinyDA.GaussianLogLike]
        posteriors = [
            tinyDA.Posterior(prior, kind(darcy.DATA, noise), forwards[at])
            for kind, at in zip(kinds, used, strict=True)
        ]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            chains = tinyDA.sample(
                posteriors,
                tinyDA.CrankNicolson(adaptive=True),
                burn_in + steps,
                subchain_length=lengths[0],
                adaptive_error_model="state-independent",
                store_coarse_chain=False,
                force_sequential=True,
            )
        return np.array([link.parameters for link in chains["chain_fine_0"][-steps:]])

    def ours(seed):
        kernel = pb.DAKernel(PCN, [likelihoods[at] for at in used[:-1]], subchain=lengths)
        problem = pb.InferenceProblem(likelihoods[-1], darcy.prior)
        chain = pb.SingleChainMCMC(problem, kernel, steps, burn_in=burn_in, seed=seed, **QUIET)
        return chain.run().xs

    print_header("Library", "Seconds", "Mean ESS", "An effective draw")
    for seed in range(1, arguments.seeds + 1):
        for name, run in [("tinyDA", theirs), ("pullback", ours)]:
            xs, seconds = timed(partial(run, seed))
            ess = pb.ess(xs[None], "mean").mean()
            print_row(name, f"{seconds:.1f}", f"{ess:.0f}", duration(seconds / ess))


def beside_muq(arguments):
    import peer_muq

    print_header("d", "MUQ", "With its errors", "pullback, with its errors", "Ratios")
    with tempfile.TemporaryDirectory() as temporary:
        directory, steps = Path(temporary), arguments.steps or 40_000
        peer_muq.build(arguments.muq.resolve(), directory, "levels")
        target = peer_muq.compiled_target(directory, uses_gradient=False, is_field=False)
        for dim in (1, 2, 20):
            levels, kernel = (
                [pb.SamplingProblem(target, dim)] * 3,
                pb.MHKernel(pb.MHProposal(2.38**2 / dim)),
            )
            sampler = pb.MultilevelMCMC(
                levels, kernel, costs=1, chains=1, burn_in=0, subchain=0, **QUIET
            )
            rounds = []
            for _ in range(5):
                printed = subprocess.check_output([directory / "levels", str(dim), str(steps)])
                own = timed(partial(sampler.run, np.ones(dim), num_samples=steps))[1]
                rounds.append([*map(float, printed.split()[-2:]), own])
            ran, whole, own = np.min(rounds, axis=0) / (3 * steps)
            ratios = f"{times(ran / own, 10)}, {times(whole / own, 10)}"
            print_row(dim, *map(duration, (ran, whole, own)), ratios)


if __name__ == "__main__":
    parts = {"darcy": on_darcy, "sample": of_sample, "errors": of_errors}
    parts |= {"tinyda": beside_tinyda, "muq": beside_muq}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--muq", type=Path, help="the prefix of a conda environment with MUQ 0.4.2")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, help="of each chain of a fixed length")
    parser.add_argument("--runs", type=int, default=200, help="for the coverage of the errors")
    parser.add_argument("--tolerance", type=float, default=0.012)
    arguments = parser.parse_args()
    if "muq" in arguments.parts and not arguments.muq:
        parser.error("muq needs --muq")
    warnings.simplefilter("once")
    for name in arguments.parts:
        parts[name](arguments)
