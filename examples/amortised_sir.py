"""One map answers 100 epidemics: the posterior of an SIR model's two rates, for any data."""

import time
import warnings

import numpy as np
from numpy.typing import NDArray

import pullback as pb

Array = NDArray[np.float64]

# The steps are short while the epidemic takes off. Every fourth of the last ends at an observation.
STEPS = np.diff([0, *np.geomspace(0.004, 1.25, 36), *np.linspace(1.25, 5, 13)[1:]])
DATA_SETS, DRAWS = 100, 2000


def infected(xs: Array) -> Array:
    """The infected at t = 1.25, 2.5, 3.75 and 5, from 99 susceptible and 1 infected.

    With c the integral of I, S = 99 exp(-beta c) and R = gamma c. So one equation is left, for RK4.
    """
    beta, gamma = xs.T

    def rate(c: Array) -> Array:
        return 100 - gamma * c - 99 * np.exp(-beta * c)

    path = [np.zeros(len(xs))]
    for h in STEPS:
        c = path[-1]
        k1 = rate(c)
        k2 = rate(c + h / 2 * k1)
        k3 = rate(c + h / 2 * k2)
        path.append(c + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(c + h * k3)))
    return rate(np.array(path[-13::4])).T


prior = pb.Prior({"beta": pb.Uniform(0, 2), "gamma": pb.Uniform(0, 2)})
joint = pb.JointMap(infected, prior, sd=1.0, tolerance=0.1, vectorized=True, seed=1, verbose=False)
print(joint)

truths = prior.random(DATA_SETS, seed=2)
ys = infected(truths) + np.random.default_rng(3).standard_normal((DATA_SETS, 4))

# A chain that needs more draws says so. Here those are counted instead.
warnings.simplefilter("ignore", pb.PullbackWarning)
start = time.process_time()
results = [
    joint.posterior(infected, y, DRAWS, vectorized=True, seed=seed, threads=1, verbose=False)
    for seed, y in enumerate(ys)
]
milliseconds = 1000 * (time.process_time() - start) / DATA_SETS
print(f"{DRAWS} exact draws for a data set: {milliseconds:.1f} ms")
print(f"median acceptance: {np.median([result.acceptance_rate for result in results]):.2f}")
print(f"converged: {sum(result.converged for result in results)} of {DATA_SETS}")

# The truths came from the prior, so an interval of any level should hold that share of them.
ranks = np.array([(result.xs < x).mean(axis=0) for result, x in zip(results, truths, strict=True)])
for level in (0.5, 0.8, 0.95):
    beta, gamma = (abs(ranks - 0.5) < level / 2).mean(axis=0)
    print(f"{level:.0%} intervals hold beta {beta:.0%} and gamma {gamma:.0%} of the time")
