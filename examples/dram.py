"""Delayed rejection adaptive Metropolis on a curved ridge, beside the plain random walk."""

import numpy as np

import pullback as pb


def banana(xs: np.ndarray) -> np.ndarray:
    """a ~ N(0, 10²), and b ~ N(a² / 100, 1/2²) given a. So the mean is (0, 1)."""
    a, b = xs.T
    return -0.5 * (a / 10) ** 2 - 2 * (b - a**2 / 100) ** 2


problem = pb.SamplingProblem(banana, dim=2, vectorized=True)
kernels = {
    "Random walk": pb.MHKernel(pb.MHProposal()),
    "DRAM": pb.DRKernel(pb.AMProposal(pooled=True), stages=2),
}
for name, kernel in kernels.items():
    chains = pb.MultiChainMCMC(problem, kernel, num_samples=10**6, ess=2000, seed=1, verbose=False)
    result = chains.run()
    print(f"{name}: {result.evaluations} evaluations for an effective sample size of 2000")
    print(*result.kernels, result.summary(), sep="\n", end="\n\n")
    assert np.all(abs(result.mean() - [0, 1]) < 4 * result.standard_error())
