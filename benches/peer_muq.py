"""Times a step of pullback's chains side by side with MUQ's, and measures their memory.

It needs Linux, and the prefix of a conda environment with MUQ 0.4.2.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from common import c_model, duration, print_header, print_row, times

import pullback as pb

SOURCES = Path(__file__).parent / "muq"
STEPS = {2: 200_000, 20: 100_000, 200: 20_000}
ADAPT_STEPS = 100
FIELD_STEPS = {64: 10_000, 256: 2500, 1024: 1000}
SEEN = 8
TITLES = {"compiled": "Compiled target", "Python": "Python target", "fields": "Field"}
# Fields keep one draw in ten, so that the steps are timed and not the filling of fresh memory.
FIELD = {"Field": 1, "ThinIncrement": 10}


@dataclass
class Case:
    """One algorithm, as each library spells it."""

    kernel: pb.TransitionKernel
    options: dict[str, object] = field(default_factory=dict)
    uses_gradient: bool = False
    # If so, the function is the likelihood for the prior N(0, I), and MUQ gets their product.
    has_prior: bool = False


def cases(dim: int) -> dict[str, Case]:
    variance, tau, beta = 2.38**2 / dim, 1.36 * dim ** (-1 / 3), min(0.9, 1.7 / dim**0.5)
    adaptive = pb.AMProposal(scale=variance, adapt_steps=ADAPT_STEPS)
    muq_adaptive = {
        "Step.Method": "AMProposal",
        "Step.AdaptSteps": ADAPT_STEPS,
        "Step.AdaptStart": 0,
        "Step.AdaptScale": variance,
        "Step.InitialVariance": 1,
    }
    about = pb.CrankNicolsonProposal(beta, gaussian=pb.Gaussian(np.zeros(dim)))
    return {
        "Random walk": Case(
            pb.MHKernel(pb.MHProposal(variance)),
            {"Step.Method": "MHProposal", "Step.ProposalVariance": variance},
        ),
        "AM": Case(pb.MHKernel(adaptive), muq_adaptive),
        "DRAM": Case(
            pb.DRKernel(adaptive, stages=2, shrink=0.5),
            {**muq_adaptive, "NumStages": 2, "Scale": 1},
        ),
        "MALA": Case(
            pb.MHKernel(pb.MALAProposal(tau)),
            {"Step.Method": "MALAProposal", "Step.StepSize": tau},
            uses_gradient=True,
        ),
        "pCN, prior": Case(
            pb.MHKernel(pb.CrankNicolsonProposal(beta)), {"Beta": beta}, has_prior=True
        ),
        "pCN, Gaussian": Case(pb.MHKernel(about), {"Beta": beta}),
    }


def field_cases(dim: int) -> dict[str, Case]:
    """The function-space samplers. Both libraries are given DILI's subspace."""
    two_parts = {
        "LIS Block": "LIS",
        "LIS.Method": "MHKernel",
        "LIS.Proposal": "Step",
        "LIS.Step.Method": "MALAProposal",
        "LIS.Step.StepSize": 0.5,
        "CS Block": "CS",
        "CS.Method": "MHKernel",
        "CS.Proposal": "Step",
        "CS.Step.Method": "CrankNicolsonProposal",
        "CS.Step.Beta": 0.8,
        "CS.Step.PriorNode": "Prior",
    }
    langevin = {"Step.Method": "InfMALAProposal", "Step.StepSize": 0.5}
    dili = pb.DILIKernel(1.0, subspace=(np.linspace(2, 0.25, SEEN), np.eye(SEEN, dim)))
    return {
        "pCN": Case(pb.MHKernel(pb.CrankNicolsonProposal(0.5)), {**FIELD, "Beta": 0.5}),
        "Infinite-dimensional MALA": Case(
            pb.MHKernel(pb.InfMALAProposal(0.5)), {**FIELD, **langevin}, True
        ),
        "DILI": Case(dili, {**FIELD, **two_parts}, True),
    }


def build(prefix: Path, directory: Path, driver: str = "chain") -> None:
    """Compiles the target into a library that both samplers call, and MUQ's driver."""
    tools = prefix / "bin" / "x86_64-conda-linux-gnu-"
    library = directory / "libtarget.so"
    flags = [
        "-O3",
        "-ffast-math",
        "-fPIC",
        "-c",
        SOURCES / "target.c",
        "-o",
        directory / "target.o",
    ]
    subprocess.run([f"{tools}gcc", *flags], check=True)
    subprocess.run([f"{tools}gcc", "-shared", directory / "target.o", "-o", library], check=True)
    includes = ["include", "include/eigen3", "muq_external/include"]
    command = [f"{tools}g++", "-std=c++17", "-O3", "-DNDEBUG", SOURCES / f"{driver}.cpp", library]
    command += [f"-isystem{prefix / include}" for include in includes]
    command += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-o", directory / driver]
    command += ["-lmuqSamplingAlgorithms", "-lmuqModeling", "-lmuqUtilities"]
    subprocess.run(command, check=True)


def compiled_target(directory: Path, uses_gradient: bool, is_field: bool) -> Callable[..., float]:
    names = ["observed", "observed_with_gradient"] if is_field else ["log_density", "with_gradient"]
    return c_model(directory / "libtarget.so", names[uses_gradient], uses_gradient)


def problem_for(case: Case, dim: int, compiled_in: Path | None) -> pb.Problem:
    is_field = "Field" in case.options
    if compiled_in:
        target, gradient = compiled_target(compiled_in, case.uses_gradient, is_field), None
    else:
        target, gradient = (lambda x: -0.5 * x.dot(x)), (lambda x: -x)
    if case.has_prior or is_field:
        return pb.InferenceProblem(target, pb.Gaussian(np.zeros(dim)), gradient)
    return pb.SamplingProblem(target, dim, gradient)


def run_ours(problem: pb.Problem, case: Case, steps: int) -> tuple[float, float, int]:
    """The processor time, the share of draws that moved, and the peak resident bytes.

    Like MUQ's, each run is in a new process, and so pays for the pages that its draws fill.
    """
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            thin = case.options.get("ThinIncrement", 1)
            settings = {"thin": thin, "burn_in": 0, "verbose": False}
            chain = pb.SingleChainMCMC(problem, case.kernel, steps // thin, **settings)
            began = time.process_time()
            result = chain.run(np.ones(problem.dim))
            seconds = time.process_time() - began
            # Differences of all the draws would add to the peak.
            moved = np.mean(np.diff(result.xs[:200_000, 0]) != 0)
            os.write(writer, f"{seconds} {moved}".encode())
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        seconds, moved = map(float, pipe.read().split())
    return seconds, moved, 1024 * os.wait4(child, 0)[2].ru_maxrss


def run_muq(program: list[Path], case: Case, dim: int, steps: int) -> tuple[float, float]:
    options = {"NumSamples": steps, "PrintLevel": 0, "Proposal": "Step", **case.options}
    command = [*program, str(dim), str(1 + case.has_prior)]
    command += [f"{key}={value}" for key, value in options.items()]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    seconds, moved = subprocess.check_output(command, env=environment).split()
    return float(seconds), float(moved)


def speed(prefix: Path, directory: Path, language: str, repeats: int, share: float) -> None:
    is_compiled = language != "Python"
    cases_at, lengths = (field_cases, FIELD_STEPS) if language == "fields" else (cases, STEPS)
    program = (
        [directory / "chain"] if is_compiled else [prefix / "bin/python", SOURCES / "chain.py"]
    )

    def cell(name: str, dim: int) -> str:
        case, steps = cases_at(dim)[name], round(share * lengths[dim])
        problem = problem_for(case, dim, directory if is_compiled else None)
        pairs = [
            (run_muq(program, case, dim, steps), run_ours(problem, case, steps))
            for _ in range(repeats)
        ]
        (theirs, their_moves), (ours, our_moves, _) = map(min, zip(*pairs, strict=True))
        moves = f"{their_moves:.2f} of MUQ's draws moved, and {our_moves:.2f} of ours"
        print(f"{name}, {language}, d = {dim}: {moves}", file=sys.stderr)
        return f"{duration(ours / steps)}, {times(theirs / ours)}"

    print_header(TITLES[language], *(f"d = {dim}" for dim in lengths))
    for name in cases_at(SEEN):
        print_row(name, *(cell(name, dim) for dim in lengths))


def memory(directory: Path, share: float) -> None:
    def bytes_a_draw(dim: int) -> str:
        steps, case = round(share * 50_000_000 / (dim + 1)), cases(dim)["Random walk"]
        problem = problem_for(case, dim, directory)
        growth = run_ours(problem, case, 2 * steps)[2] - run_ours(problem, case, steps)[2]
        return f"{growth / steps:,.1f}"

    print_header("Memory", *(f"d = {dim}" for dim in STEPS))
    print_row("Peak bytes a draw", *map(bytes_a_draw, STEPS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--only", choices=[*TITLES, "memory"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual steps")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        build(arguments.prefix.resolve(), Path(temporary))
        if arguments.only in (None, "memory"):
            memory(Path(temporary), arguments.share)
        for language in TITLES:
            if arguments.only in (None, language):
                speed(
                    arguments.prefix, Path(temporary), language, arguments.repeats, arguments.share
                )
