"""Every proposal and kernel, on a compiled target. peer_muq.py and peer_nuts have the peers."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import SEEDED, c_model, compile_c, normals

import pullback as pb

from . import job

with tempfile.TemporaryDirectory() as folder:
    source = Path(__file__).with_name("target.c")
    library = compile_c(source, Path(folder, "target.so"), "-shared", "-fPIC")
    PLAIN, WITH_GRADIENT = c_model(library, "plain"), c_model(library, "with_gradient", True)


def standard(d):
    return pb.Gaussian(np.zeros(d))


def walk():
    return pb.MHKernel(pb.MHProposal())


def metropolis(proposal):
    return lambda d: pb.MHKernel(proposal(d))


def halves(d):
    return pb.GibbsKernel([(range(d // 2), walk()), (range(d // 2, d), walk())])


def nudge(x, rng):
    return x + 0.1 * rng.standard_normal(len(x))


# The kernel for d variables, the power of d in a step, and whether it takes gradients.
KERNELS = {
    "`MHProposal`": (lambda d: walk(), 1, False),
    "`MHProposal`, dense": (
        metropolis(lambda d: pb.MHProposal(covariance=1 + np.eye(d))),
        2,
        False,
    ),
    "`AMProposal`": (metropolis(lambda d: pb.AMProposal()), 2, False),
    "`AMProposal`, pooled": (metropolis(lambda d: pb.AMProposal(pooled=True)), 2, False),
    "`MALAProposal`": (metropolis(lambda d: pb.MALAProposal()), 1, True),
    "`CrankNicolsonProposal`": (metropolis(lambda d: pb.CrankNicolsonProposal()), 1, False),
    "`InfMALAProposal`": (metropolis(lambda d: pb.InfMALAProposal()), 1, True),
    "`IndependenceProposal`": (
        metropolis(lambda d: pb.IndependenceProposal(standard(d))),
        1,
        False,
    ),
    "`HeavyTailedProposal`": (metropolis(lambda d: pb.HeavyTailedProposal(standard(d))), 1, False),
    "`MixtureProposal`": (
        metropolis(lambda d: pb.MixtureProposal([pb.MHProposal(), pb.CrankNicolsonProposal()])),
        1,
        False,
    ),
    "`CustomProposal`": (metropolis(lambda d: pb.CustomProposal(nudge)), 1, False),
    "`DRKernel`": (lambda d: pb.DRKernel(pb.MHProposal(), stages=3), 1, False),
    "`GMHKernel`": (lambda d: pb.GMHKernel(pb.MHProposal(), 4), 1, False),
    "`GibbsKernel`": (halves, 1, False),
    "`DAKernel`": (lambda d: pb.DAKernel(walk(), PLAIN, subchain=3), 1, False),
    "`HMCKernel`": (lambda d: pb.HMCKernel(5), 1, True),
    "`NUTSKernel`": (lambda d: pb.NUTSKernel(), 1.25, True),
    "`DILIKernel`": (lambda d: pb.DILIKernel(max_rank=5), 1, True),
    "`ParallelTempering`": (lambda d: pb.ParallelTempering(walk(), 4), 1, False),
    "`CustomKernel`": (lambda d: pb.CustomKernel(lambda x, log_density, rng: -x), 1, False),
}


def run(kernel, has_gradient, d, n, chains=2, **options):
    problem = pb.InferenceProblem(WITH_GRADIENT if has_gradient else PLAIN, standard(d))
    settings = {"chains": chains, "burn_in": n // 4, **options, **SEEDED}
    return pb.MultiChainMCMC(problem, kernel(d), n, **settings).run


for name, (kernel, power, has_gradient) in KERNELS.items():
    job(name, d=(20, power), n=(1000, 1), chains=(2, 1))(partial(run, kernel, has_gradient))

job("`SMMALAKernel`", d=(20, 1), n=(40, 1), chains=(2, 1))(
    partial(run, lambda d: pb.SMMALAKernel(max_rank=5), True)
)
job("`DAKernel`, learning a surrogate", d=(3, 2), n=(200, 1), chains=(2, 1))(
    partial(run, lambda d: pb.DAKernel(walk(), subchain=5), False)
)


@job("`ParallelTempering`, its ladder", temperatures=(4, 1))
def _(temperatures):
    return run(lambda d: pb.ParallelTempering(walk(), temperatures), False, 20, 1000)


@job("`GMHKernel`, its proposals", proposals=(8, 1))
def _(proposals):
    return run(lambda d: pb.GMHKernel(pb.MHProposal(), proposals, 1), False, 20, 300)


@job("`GibbsKernel`, a block for each variable", d=(10, 2))
def _(d):
    return run(lambda d: pb.GibbsKernel([([at], walk()) for at in range(d)]), False, d, 200)


@job("`InverseGammaProposal`", residuals=(100, 1), n=(200, 1))
def _(residuals, n):
    misfit = normals(residuals)
    squares, proposal = misfit @ misfit, pb.InverseGammaProposal(2, 1, lambda x: misfit)
    problem = pb.InferenceProblem(
        lambda x: -0.5 * (squares / x[0] + residuals * np.log(x[0])),
        pb.Prior([pb.InverseGamma(2, 1)]),
    )
    return pb.SingleChainMCMC(problem, pb.MHKernel(proposal), n, burn_in=0, **SEEDED).run


@job("A random walk until `ess`", ess=(400, 1))
def _(ess):
    return run(lambda d: walk(), False, 5, 10**7, ess=ess, burn_in=500)


@job("A random walk on a NumPy target", "a NumPy loop", d=(20, 1), n=(500, 1), chains=(8, 1))
def _(d, n, chains):
    def log_density(xs):
        return -0.5 * (xs**2).sum(axis=1)

    def by_hand():
        rng, draws, xs = np.random.default_rng(1), np.empty((n, chains, d)), np.zeros((chains, d))
        values = log_density(xs)
        for draw in draws:
            proposed = xs + d**-0.5 * rng.standard_normal(xs.shape)
            found = log_density(proposed)
            moves = found - values > -rng.standard_exponential(chains)
            draw[:] = xs = np.where(moves[:, None], proposed, xs)
            values = np.where(moves, found, values)

    problem = pb.SamplingProblem(log_density, d, vectorized=True)
    kernel = pb.MHKernel(pb.MHProposal(1 / d))
    return pb.MultiChainMCMC(problem, kernel, n, chains=chains, burn_in=0, **SEEDED).run, by_hand


@job("`MultilevelMCMC`", d=(10, 1), n=(2000, 1), chains=(2, 1), levels=(2, 1))
def _(d, n, chains, levels):
    problems = [pb.InferenceProblem(PLAIN, standard(d))] * (levels + 1)
    settings = {"costs": 1, "chains": chains, "burn_in": 100, "subchain": 0, **SEEDED}
    return partial(pb.MultilevelMCMC(problems, walk(), **settings).run, num_samples=n)


@job("`MultiIndexMCMC`", d=(10, 1), n=(1000, 1))
def _(d, n):
    problem = pb.InferenceProblem(PLAIN, standard(d))
    square = {(i, j): problem for i in range(2) for j in range(2)}
    sampler = pb.MultiIndexMCMC(square, walk(), costs=1, burn_in=100, subchain=0, **SEEDED)
    return partial(sampler.run, num_samples=n)
