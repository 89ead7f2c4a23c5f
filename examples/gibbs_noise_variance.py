"""Fits a line whose noise variance is unknown: Metropolis for the line, Gibbs for the variance."""

import numpy as np

import pullback as pb

times = np.linspace(0, 1, 50)
data = 1 + 2 * times + np.random.default_rng(1).normal(0, 0.3, len(times))

SHAPE, SCALE = 2.0, 0.1
prior = pb.Prior(
    {
        "intercept": pb.Normal(0, 10),
        "slope": pb.Normal(0, 10),
        "variance": pb.InverseGamma(SHAPE, SCALE),
    }
)


def residuals(x: np.ndarray) -> np.ndarray:
    return data - (x[0] + x[1] * times)


def log_likelihood(x: np.ndarray) -> float:
    return float(-0.5 * (np.sum(residuals(x) ** 2) / x[2] + len(data) * np.log(x[2])))


sweep = pb.GibbsKernel(
    [
        ([0, 1], pb.MHKernel(pb.AMProposal())),
        ([2], pb.MHKernel(pb.InverseGammaProposal(SHAPE, SCALE, residuals))),
    ]
)
problem = pb.InferenceProblem(log_likelihood, prior)
result = pb.MultiChainMCMC(problem, sweep, num_samples=3000, seed=1).run()

print(result, *result.kernels, sep="\n")
assert result.converged and result.kernels[1].acceptance_rate == 1
