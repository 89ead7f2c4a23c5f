"""MCMC in four parts: a problem, a proposal, a kernel and a chain."""

import numpy as np

import pullback as pb

mean = np.array([1.0, 2.0])
precision = np.linalg.inv([[1.0, 0.8], [0.8, 1.5]])


def log_density(x: np.ndarray) -> float:
    return float(-0.5 * (x - mean) @ precision @ (x - mean))


problem = pb.SamplingProblem(log_density, dim=2)
proposal = pb.MHProposal(variance=1.5)  # leave the variance out to have it tuned
kernel = pb.MHKernel(proposal)
chain = pb.SingleChainMCMC(problem, kernel, num_samples=20_000, burn_in=100, seed=1)

result = chain.run(x0=[0.0, 0.0])
print(result)
print("Covariance:", result.covariance(), sep="\n")
assert result.converged and np.all(abs(result.mean() - mean) < 4 * result.standard_error())
