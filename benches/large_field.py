"""A linear-Gaussian problem with a sparse precision, against its closed form, and its memory.

The field lives on a grid. The data are 9 noisy local averages, and 4 other averages are wanted.
"""

import argparse
import time

import numpy as np
from common import Array, peak_bytes
from scipy import sparse
from scipy.sparse.linalg import splu

import pullback as pb

NOISE = 0.01


def chain_of(count: int) -> sparse.sparray:
    steps = sparse.eye_array(count - 1, count, k=1) - sparse.eye_array(count - 1, count)
    return steps.T @ steps


def averages(centres: list[float], rows: int, columns: int) -> Array:
    """The weights of a local average about each point of a square of centres."""
    down, across = (
        np.exp(-(((np.linspace(0, 1, count) - np.c_[centres]) / 0.1) ** 2))
        for count in (rows, columns)
    )
    weights = np.kron(down, across)
    return weights / weights.sum(axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grid", type=int, nargs=2, default=[250, 400])
    parser.add_argument("--draws", type=int, default=1000, help="of each of 2 chains")
    options = parser.parse_args()
    rows, columns = options.grid
    dim = rows * columns
    precision = sparse.kronsum(chain_of(columns), chain_of(rows)) + 25 / dim * sparse.eye_array(dim)
    seen, wanted = averages([0.2, 0.5, 0.8], rows, columns), averages([0.25, 0.65], rows, columns)
    data = 1 + 0.3 * np.random.default_rng(1).normal(size=len(seen))

    def log_likelihood(xs: Array) -> tuple[Array, Array]:
        misfit = (data - xs @ seen.T) / NOISE
        return -0.5 * (misfit**2).sum(axis=1), misfit / NOISE @ seen

    began = time.process_time()
    prior = pb.Gaussian(1, precision=precision)
    factorised = time.process_time()
    problem = pb.InferenceProblem(
        log_likelihood, prior, True, lambda xs: xs @ wanted.T, vectorized=True
    )
    result = pb.MultiChainMCMC(
        problem, pb.DILIKernel(), options.draws, chains=2, burn_in=200, keep="qoi", seed=1
    ).run()
    print(f"{dim} unknowns; {result.kernels[0]}; {result.evaluations} evaluations")
    print(
        f"{factorised - began:.1f} s to factorise, {time.process_time() - factorised:.0f} s to run"
    )
    print(f"Peak memory: {peak_bytes() / 2**20:.0f} MiB")

    both, count = np.vstack([seen, wanted]), len(seen)
    covariance = both @ splu(sparse.csc_array(precision), "MMD_AT_PLUS_A").solve(both.T)
    across = covariance[:count, count:]
    gain = np.linalg.solve(covariance[:count, :count] + NOISE**2 * np.eye(count), across)
    mean, variance = 1 + (data - 1) @ gain, np.diag(covariance[count:, count:] - across.T @ gain)
    squares = result.transformed(lambda values: (values - mean) ** 2, vectorized=True)
    print("Prior variances:", np.diag(covariance)[count:])
    for name, exact, found in [("mean", mean, result), ("variance", variance, squares)]:
        for row in zip(exact, found.mean(), found.standard_error(), strict=True):
            print("{:8} exact {:.5f}, found {:.5f} ± {:.5f}".format(name, *row))
        assert np.all(abs(found.mean() - exact) < 4.5 * found.standard_error())


if __name__ == "__main__":
    main()
