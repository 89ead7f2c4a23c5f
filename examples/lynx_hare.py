"""Fits the Lotka-Volterra equations to the Hudson's Bay Company's counts of hare and lynx pelts.

The model and the priors are those of Bob Carpenter's Stan case study.
"""

import numpy as np
from numpy.typing import NDArray

import pullback as pb

Array = NDArray[np.float64]

# Thousands of pelts in each year from 1900 to 1920.
# fmt: off
HARES = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
         40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNXES = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
          8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
STEPS_A_YEAR = 10


@np.errstate(all="ignore")
def log_likelihood(xs: Array) -> Array:
    """The counts are log-normal about the solution of the equations."""
    alpha, beta, gamma, delta = xs.T[:4]
    state, sigmas = xs.T[4:6], xs.T[6:]

    def rate(state: Array) -> Array:
        hares, lynxes = state
        return np.array([(alpha - beta * lynxes) * hares, (delta * hares - gamma) * lynxes])

    total, step = np.zeros(len(xs)), 1 / STEPS_A_YEAR
    for counts in np.transpose([HARES, LYNXES]):
        misfits = np.log(counts[:, None] / state) / sigmas
        total -= (0.5 * misfits**2 + np.log(sigmas)).sum(axis=0)
        for _ in range(STEPS_A_YEAR):
            a = rate(state)
            b = rate(state + step / 2 * a)
            c = rate(state + step / 2 * b)
            state = state + step / 6 * (a + 2 * (b + c) + rate(state + step * c))
    # Far out in the prior the solver overflows.
    return np.where(np.isnan(total), -np.inf, total)


growth, coupling = pb.TruncatedNormal(1, 0.5, lower=0), pb.TruncatedNormal(0.05, 0.05, lower=0)
start, noise = pb.LogNormal(np.log(10), 1), pb.LogNormal(-1, 1)
prior = pb.Prior(
    {
        "alpha": growth,
        "beta": coupling,
        "gamma": growth,
        "delta": coupling,
        "u0": start,
        "v0": start,
        "sigma_hare": noise,
        "sigma_lynx": noise,
    }
)

result = pb.sample(log_likelihood, prior, ess=10_000, vectorized=True, seed=1)
print(f"sample, in {result.evaluations} evaluations:\n{result.summary()}\n")


# The same by hand: one triangular map, and a chain through it.
def potential(xs: Array) -> Array:
    return prior.eval_potential(xs) - log_likelihood(xs)


dirt = result.map.to_dirt(seed=1)
chain = pb.run_irt_pcn(potential, dirt, 20_000, seed=1)
print(f"run_irt_pcn, with acceptance {chain.acceptance_rate:.2f}:\n{chain.summary()}")
