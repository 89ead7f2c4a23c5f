"""How often pb.sample misses one of three bumps that are placed and shaped at random.

Run it with `scripts/bench modes`. The bumps hold 0.6, 0.3 and 0.1 of the mass, and one that gets
under 2% of the draws is missed.
"""

import argparse
import warnings

import numpy as np
from common import QUIET, Array, print_header, print_row

import pullback as pb

PRIORS = {"uniform": pb.Uniform(-5, 5), "normal": pb.Normal(0, 2.5)}
CASES = [
    ("Gaussian", 4, "uniform"),
    ("Gaussian", 8, "uniform"),
    ("Gaussian", 12, "normal"),
    ("Gaussian", 30, "normal"),
    ("Student", 6, "normal"),
    ("Bent", 6, "uniform"),
]


def run(shape: str, dim: int, prior: str, seed: int) -> tuple[bool, int]:
    """Whether a run said that it had converged without a bump, and its evaluations."""
    random = np.random.default_rng([seed, dim])
    centres = random.uniform(-3, 3, (3, dim))
    widths = 0.15 * (0.7 / 0.15) ** random.random((3, dim)) * [[1], [1], [0.8]]
    whiten = np.linalg.qr(random.normal(size=(3, dim, dim)))[0] / widths[:, None]
    heights = np.log([0.6, 0.3, 0.1]) - np.log(widths).sum(axis=1)
    laws = pb.Prior([PRIORS[prior]] * dim)
    heights += laws.eval_potential(centres)

    def bumps(xs: Array) -> Array:
        zs = (xs - centres[:, None]) @ whiten
        if shape == "Bent":
            zs[..., 1::2] += 0.1 * zs[..., ::2] ** 2
        squares = (zs**2).sum(axis=2)
        falls = (10 + dim) * np.log1p(squares / 10) if shape == "Student" else squares
        return heights[:, None] - 0.5 * falls

    result = pb.sample(
        lambda xs: np.logaddexp.reduce(bumps(xs)),
        laws,
        ess=400,
        vectorized=True,
        seed=seed,
        **QUIET,
    )
    counts = np.bincount(bumps(result.xs).argmax(axis=0), minlength=3)
    return result.converged and counts.min() < 0.02 * counts.sum(), result.evaluations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds = parser.parse_args().seeds
    warnings.simplefilter("ignore", pb.PullbackWarning)
    print_header("Bumps", "d", "Prior", f"Missed in silence, of {seeds}", "Evaluations: median")
    for case in CASES:
        misses, evaluations = zip(*(run(*case, seed) for seed in range(seeds)), strict=True)
        print_row(*case, sum(misses), f"{np.median(evaluations):,.0f}")
