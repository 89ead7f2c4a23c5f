"""Parallel tempering weighs two separated modes, and gives the evidence."""

import numpy as np

import pullback as pb

NOISE = 0.05
prior = pb.Prior({"x": pb.Normal(0.25, 1)})


def log_likelihood(xs: np.ndarray) -> np.ndarray:
    """x² was measured as 4, so x is near 2 or -2."""
    return -0.5 * ((xs[:, 0] ** 2 - 4) / NOISE) ** 2


problem = pb.InferenceProblem(log_likelihood, prior, vectorized=True)
kernel = pb.ParallelTempering(pb.MHKernel(pb.MHProposal()), temperatures=10)
result = pb.MultiChainMCMC(problem, kernel, num_samples=10_000, seed=1).run(x0=[2.0])

assert result.ladder and result.log_evidence and result.log_evidence_error
print("Inverse temperatures:", result.ladder.betas.round(5))
print("Swap rates:", result.ladder.swap_rates.round(2))

grid, spacing = np.linspace(-3, 3, 6001, retstep=True)
masses = np.exp(log_likelihood(grid[:, None])) * prior.eval_pdf(grid) * spacing
positive = result.transformed(lambda xs: xs > 0, vectorized=True)
for name, found, error, exact in [
    (
        "P(x > 0)",
        positive.mean()[0],
        positive.standard_error()[0],
        masses @ (grid > 0) / sum(masses),
    ),
    ("Log evidence", result.log_evidence, result.log_evidence_error, np.log(sum(masses))),
]:
    print(f"{name}: {found:.3f} +- {error:.3f}; by quadrature {exact:.3f}")
    assert abs(found - exact) < 4 * error
