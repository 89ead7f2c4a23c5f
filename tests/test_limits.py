"""Holds docs/limits.md to the code."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import pullback as pb

PAGE = (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8")
STATED = {
    what: int(most.replace(",", ""))
    for what, most in re.findall(r"^\| (.+) \| ([\d,]+) \|$", PAGE, re.MULTILINE)
}
QUIET = {"seed": 1, "verbose": False}


class Evaluated(Exception):
    """The call got as far as the model."""


def model(*_):
    raise Evaluated


def normal(dim=1):
    return pb.Gaussian(np.zeros(dim))


def problem(dim=1):
    return pb.InferenceProblem(model, normal(dim))


def nested(wrap, innermost, times):
    for _ in range(times):
        innermost = wrap(innermost)
    return innermost


def dirt(**options):
    return pb.DIRT(model, normal(), **options, **QUIET)


def ftt(dim=1, **options):
    return pb.FTT(model, [[0, 1]] * dim, basis=pb.Legendre(1), **options, **QUIET)


def chains(kernel, dim=1, draws=1, **options):
    return pb.MultiChainMCMC(problem(dim), kernel, draws, **options, **QUIET)


WALK = pb.MHProposal(1.0)
STEP = pb.MHKernel(WALK)
CALLS = {
    "`sample`, `DIRT`, `JointMap`, `rare_event`": [
        lambda n: pb.sample(model, normal(n), **QUIET),
        lambda n: pb.DIRT(model, normal(n), **QUIET),
        lambda n: pb.JointMap(model, normal(n), 1.0, **QUIET),
        lambda n: pb.rare_event(model, 0, normal(n), **QUIET),
    ],
    "`FTT`": [lambda n: ftt(n, error_samples=16)],
    "`AMProposal`": [lambda n: chains(pb.MHKernel(pb.AMProposal()), n)],
    "Sobol points, and `quasi=True`": [
        lambda n: normal(n).sobol(1),
        lambda n: pb.run_monte_carlo(model, normal(n), 2, quasi=True, **QUIET),
    ],
    "`SamplingProblem`": [lambda n: pb.SamplingProblem(model, n)],
    "The inputs of a `Piece`, or its outputs": [
        lambda n: pb.Piece(model, [n - 1, 1], 1),
        lambda n: pb.Piece(model, 1, n),
    ],
    "`rank`, `max_rank`": [
        lambda n: dirt(rank=n),
        lambda n: dirt(max_rank=n),
        lambda n: ftt(rank=n),
        lambda n: ftt(max_rank=n),
    ],
    "`max_layers`, and the number of `betas`": [
        lambda n: dirt(max_layers=n),
        lambda n: dirt(betas=np.ones(n)),
    ],
    "`max_sweeps`": [lambda n: dirt(max_sweeps=n), lambda n: ftt(max_sweeps=n)],
    "`order` × `num_elems` of a piecewise basis": [pb.Lagrange1],
    "`order` of a piecewise basis": [lambda n: pb.LagrangeP(n, 1)],
    "`order` of a polynomial or Fourier basis": [pb.Legendre, pb.Chebyshev1st, pb.Fourier],
    "`error_samples`": [lambda n: ftt(error_samples=n)],
    "`chains`": [lambda n: chains(STEP, chains=n)],
    "`chains` of `MultilevelMCMC`": [lambda n: pb.MultilevelMCMC([problem()], STEP, chains=n)],
    "`num_proposals`, `num_accepted`": [
        lambda n: pb.GMHKernel(WALK, n),
        lambda n: pb.GMHKernel(WALK, 1, n),
    ],
    "`temperatures`": [lambda n: pb.ParallelTempering(STEP, n)],
    "`stages` of delayed rejection": [lambda n: pb.DRKernel([WALK] * n)],
    "Coarse levels of delayed acceptance": [lambda n: pb.DAKernel(STEP, [model] * n)],
    "`max_depth` of NUTS": [lambda n: pb.NUTSKernel(max_depth=n)],
    "Kernels and proposals within each other, in Python": [
        lambda n: nested(lambda inner: pb.MixtureProposal([inner]), WALK, n - 1),
        lambda n: nested(lambda inner: pb.GibbsKernel([([0], inner)]), STEP, n - 2),
    ],
    "Graphs within each other": [
        lambda n: nested(
            lambda inner: pb.Graph({"x": 1}, {"y": (inner, "x")}, "y"), pb.Piece(model, 1, 1), n
        )([0.0])
    ],
    "Levels of a multilevel estimator in lists, in Python": [
        lambda n: pb.MultilevelMonteCarlo([model] * n, normal())
    ],
    "Axes of a multi-index estimator": [
        lambda n: pb.MultilevelMonteCarlo({(0,) * n: model}, normal())
    ],
    "`order` of a moment": [lambda n: pb.SampleEstimator([1, 2]).central_moment(n)],
    "`threads`": [lambda n: normal().random(1, threads=n)],
    "`workers`": [pb.Workers],
}
TEXT_FILES = "Bytes of a problem file or a table of observations"
HEADER = "Bytes of a saved map's header, which holds all but its arrays"


def test_every_stated_limit_has_a_test():
    assert set(STATED) == {*CALLS, TEXT_FILES, HEADER}


@pytest.mark.parametrize("what", CALLS)
def test_a_limit_is_accepted_and_one_more_is_refused_by_name(what):
    most = STATED[what]
    for call in CALLS[what]:
        with suppress(Evaluated):
            call(most)
        with pytest.raises(ValueError, match=rf"\b{most}\b"):
            call(most + 1)


def test_a_text_file_past_the_limit_is_refused(tmp_path):
    with open(path := tmp_path / "problem.toml", "wb") as file:
        file.truncate(STATED[TEXT_FILES] + 1)
    # In this process, the command would take over Ctrl-C from the tests that follow.
    command = [sys.executable, "-m", "pullback", "check", path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and f"{STATED[TEXT_FILES] >> 20} MiB" in done.stderr


def test_a_header_past_the_limit_is_refused(tmp_path):
    for size, cause in [(STATED[HEADER], "cut short"), (STATED[HEADER] + 1, "not a saved map")]:
        (path := tmp_path / "map").write_bytes(size.to_bytes(8, "little") + b"{")
        with pytest.raises(ValueError, match=cause):
            pb.Map.load(path)


def test_the_draws_of_multilevel_chains_are_refused_before_burn_in():
    with pytest.raises(ValueError, match="over 2 GB"):
        pb.MultilevelMCMC([problem()], STEP, chains=1, **QUIET).run(num_samples=2**28 + 1)


# Each array alone would fit, so the allocator promises them all.
TOO_LARGE = {
    "draws": lambda n, path: chains(STEP, draws=n // 2, chains=1).run(),
    "stored draws": lambda n, path: chains(STEP, draws=n // 2, chains=1, store=path).run(),
    "diagnostics": lambda n, path: pb.run_irt_pcn(model, normal(), n // 8, **QUIET),
    "weights": lambda n, path: pb.run_importance_sampling(model, normal(), n // 4, **QUIET),
    "ess": lambda n, path: pb.sample(model, normal(), ess=n // 30, **QUIET),
    "states": lambda n, path: chains(pb.NUTSKernel(), n // 2**24, chains=2**20).run(),
    "candidates": lambda n, path: chains(pb.GMHKernel(WALK, 2**20), n // 2**22).run(),
    "temperatures": lambda n, path: chains(
        pb.ParallelTempering(STEP, 4096), n // 2**24, chains=1024
    ).run(),
    "layers": lambda n, path: pb.DIRT(
        model, normal(n // 2**27 + 3), rank=64, betas=np.ones(1000), **QUIET
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts what the process holds")
@pytest.mark.parametrize("what", TOO_LARGE)
def test_more_than_the_machine_has_is_refused_before_the_model_is_called(what, tmp_path):
    numbers = (psutil.virtual_memory().total + psutil.swap_memory().total) // 7
    with pytest.raises(ValueError, match="does not fit in memory"):
        TOO_LARGE[what](numbers, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_likelihood_of_long_data_takes_its_points_a_few_at_a_time():
    sizes = []

    def forward(xs):
        sizes.append(len(xs))
        return np.broadcast_to(xs, (len(xs), 2**16))

    xs = np.linspace(0, 1, 130)[:, None]
    values = pb.GaussianLikelihood(forward, np.zeros(2**16), 1.0, vectorized=True)(xs)
    assert sizes == [128, 2]
    assert np.allclose(values, -(2**15) * (xs[:, 0] ** 2 + np.log(2 * np.pi)))
