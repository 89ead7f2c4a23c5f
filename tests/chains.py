"""What the tests of MCMC by hand share."""

import numpy as np

import pullback as pb

# A standard normal deviate exceeds this in size with probability 7e-6.
Z_LIMIT = 4.5


def standard_normal(x):
    """The log density of N(0, I), at a point or at each of a batch."""
    return -0.5 * (x * x).sum(axis=-1)


def normal_problem(dim, **settings):
    return pb.SamplingProblem(standard_normal, dim, np.negative, **{"vectorized": True, **settings})


def walk(variance=None):
    return pb.MHKernel(pb.MHProposal(variance))


def sampler(problem, kernel, num_samples=2000, **settings):
    settings = {"chains": 8, "seed": 1, "verbose": False, **settings}
    return pb.MultiChainMCMC(problem, kernel, num_samples, **settings)


def run(problem, kernel, num_samples=2000, x0=None, **settings):
    return sampler(problem, kernel, num_samples, **settings).run(x0)


def assert_mean(estimator, exact, largest_error):
    """Checks a mean against its Monte Carlo error, which must be small enough to tell."""
    error = estimator.standard_error()
    assert np.all(error < largest_error), error
    assert np.all(np.abs(estimator.mean() - exact) < Z_LIMIT * error), (estimator.mean(), error)


def assert_moments(result, mean, variance, precision=0.05):
    """Checks the means and variances, each to a relative error below `precision`."""
    mean, variance = np.asarray(mean), np.asarray(variance)
    assert_mean(result, mean, precision * np.sqrt(variance))
    squares = result.transformed(lambda xs: (xs - mean) ** 2, vectorized=True)
    assert_mean(squares, variance, 2 * precision * variance)


def box(x, rng):
    return x + rng.uniform(-1, 1, len(x))


def barker(x, log_density, rng):
    y = box(x, rng)
    return y if rng.logistic() < log_density(y) - log_density(x) else x


# One of each kind, for a problem with a prior and two variables.
KERNELS = {
    "walk": walk(),
    "AM": pb.MHKernel(pb.AMProposal()),
    "AM for ever": pb.MHKernel(pb.AMProposal(adapt_steps=50, pooled=True)),
    "MALA": pb.MHKernel(pb.MALAProposal()),
    "pCN": pb.MHKernel(pb.CrankNicolsonProposal()),
    "independence": pb.MHKernel(pb.IndependenceProposal(pb.Gaussian([0.5, 0.5], 0.7))),
    "mixture": pb.MHKernel(pb.MixtureProposal([pb.MALAProposal(), pb.AMProposal()], [1, 2])),
    "custom proposal": pb.MHKernel(pb.CustomProposal(box)),
    "DRAM": pb.DRKernel(pb.AMProposal(), stages=3),
    "DR": pb.DRKernel([pb.MHProposal(4.0), pb.MALAProposal()]),
    "GMH": pb.GMHKernel(pb.MHProposal(), 4),
    "Gibbs": pb.GibbsKernel([([0], walk()), (range(1, 2), pb.MHKernel(pb.MALAProposal()))]),
    "HMC": pb.HMCKernel(3),
    "NUTS": pb.NUTSKernel(),
    "tempering": pb.ParallelTempering(walk(), 4),
    "custom kernel": pb.CustomKernel(barker),
}
