"""Mixing of the function-space samplers on a 1-D Darcy problem, as its dimension grows.

The coefficients are those of log k in -(k u')' = 1, as in `posteriors.darcy_forward`.
"""

import argparse

import numpy as np
from posteriors import DATA, Array, darcy_forward
from scipy.fft import dct

import pullback as pb

CELLS = 2048
NOISE = 0.005
MIDPOINTS = (np.arange(CELLS) + 0.5) / CELLS
# Row i sums the cells to the left of sensor i.
SUMS = (np.arange(1, 8)[:, None] / 8 > MIDPOINTS) / CELLS


@np.errstate(all="ignore")
def log_likelihood(xs: Array) -> tuple[Array, Array]:
    """The values by a fast cosine transform, and the gradients by its adjoint."""
    scales = 1 / (np.sqrt(2) * np.arange(1, xs.shape[1] + 1))
    resistance = np.exp(-dct(np.pad(xs * scales, ((0, 0), (1, 0))), 3, CELLS))
    total = resistance.sum(axis=1, keepdims=True)
    flux = (resistance @ MIDPOINTS)[:, None] / total - MIDPOINTS
    misfit = (DATA["darcy"] - (resistance * flux) @ SUMS.T) / NOISE
    pull = misfit @ SUMS / NOISE
    slopes = flux * (pull - (pull * resistance).sum(axis=1, keepdims=True) / total)
    gradients = -dct(resistance * slopes, 2)[:, 1 : xs.shape[1] + 1] * scales
    return -0.5 * (misfit**2).sum(axis=1), gradients


def check_model() -> None:
    x, v = np.random.default_rng(1).normal(size=(2, 1, 64))
    value, gradient = log_likelihood(x)
    assert np.allclose(
        value, -0.5 * (((DATA["darcy"] - darcy_forward(x, CELLS)) / NOISE) ** 2).sum()
    )
    rise = log_likelihood(x + 1e-6 * v)[0] - log_likelihood(x - 1e-6 * v)[0]
    assert np.allclose(rise / 2e-6, gradient @ v.T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--steps", type=int, default=40_000, help="of each of 4 chains")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    check_model()
    samplers = {
        "pCN": (pb.MHKernel(pb.CrankNicolsonProposal()), 20),
        "inf-MALA": (pb.MHKernel(pb.InfMALAProposal()), 20),
        "DILI": (pb.DILIKernel(), 2),
    }
    print("sampler dim  IACT of log L | ESS per 1000 evaluations: log L, worst of 8 coefficients")
    for name, (kernel, thin) in samplers.items():
        draws = options.steps // thin
        for dim in options.dims:
            prior = pb.Gaussian(np.zeros(dim))
            problem = pb.InferenceProblem(log_likelihood, prior, True, vectorized=True)
            settings = {"thin": thin, "burn_in": 1000, "seed": options.seed, "verbose": False}
            result = pb.MultiChainMCMC(problem, kernel, draws, **settings).run()
            values = prior.eval_potential(result.xs) - result.potentials
            series = np.column_stack([values, result.xs[:, :8]]).reshape(4, draws, -1)
            ess = pb.ess(series, method="mean")
            rates = 1000 * ess / result.evaluations
            print(
                f"{name:8} {dim:5} {thin * len(values) / ess[0]:7.1f} | {rates[0]:6.2f}",
                f"{rates[1:].min():6.2f}  {result.kernels[0]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
