"""Measures joint maps and learnt subspaces against exact answers, and prints Markdown tables.

Run it with scripts/bench amortised. Times are processor times on one thread, the model's included.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import QUIET, Array, print_header, print_row

import pullback as pb


class Blur:
    """A random walk of 400 steps, seen through a Gaussian blur at 300 places with noise 0.05.

    With t the walk's scaled end, the data also hold `bend` sin(2t) times a ramp, and the blurred
    walk is multiplied by exp(`gain` t). Given t the model is linear, so quadrature over t is exact.
    """

    dim, size, sd = 400, 300, 0.05

    def __init__(self, bend: float, gain: float) -> None:
        gaps = np.linspace(0, 1, self.size)[:, None] - np.linspace(0, 1, self.dim)
        blur = np.exp(-0.5 * (gaps / 0.05) ** 2)
        self.matrix = blur / blur.sum(axis=1, keepdims=True) @ np.tri(self.dim) / self.dim**0.5
        self.end, self.gain = np.full(self.dim, self.dim**-0.5), gain
        self.ramp = bend * np.linspace(-1, 1, self.size)

    def forward(self, xs: Array) -> Array:
        t = (xs @ self.end)[:, None]
        return np.exp(self.gain * t) * (xs @ self.matrix.T) + np.sin(2 * t) * self.ramp

    def adjoint(self, xs: Array, ss: Array) -> Array:
        t = (xs @ self.end)[:, None]
        linear = np.exp(self.gain * t) * (ss @ self.matrix)
        by_t = self.gain * (linear * xs).sum(axis=1) + 2 * np.cos(2 * t[:, 0]) * (ss @ self.ramp)
        return linear + by_t[:, None] * self.end

    def moments(self, y: Array) -> tuple[Array, Array]:
        """The exact posterior's means and deviations."""
        along = self.matrix @ self.end
        left, values, right = np.linalg.svd(self.matrix - np.outer(along, self.end), False)
        t = np.linspace(-6, 6, 4001)[:, None]
        scale = np.exp(self.gain * t)
        misfit = (y - scale * t * along - np.sin(2 * t) * self.ramp) @ left
        spread = (scale * values) ** 2 + self.sd**2
        log_weights = -0.5 * (t[:, 0] ** 2 + (misfit**2 / spread + np.log(spread)).sum(axis=1))
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        means = t * self.end + (misfit * scale * values / spread) @ right
        variance = 1 - self.end**2 - weights @ (1 - self.sd**2 / spread) @ right**2
        mean = weights @ means
        return mean, np.sqrt(variance + weights @ (means - mean) ** 2)


def joint_maps(seed: int, data_sets: int, names: list[str]) -> None:
    print_header(
        *["Model", "Evaluations", "Build", "Directions: data, parameters", "Components"],
        *["Hellinger", "Acceptance: median (least)", "Error of means", "Error of deviations"],
    )
    models = {"linear": Blur(0, 0), "bend": Blur(0.3, 0), "gain": Blur(0, 0.1)}
    for name in names:
        model, start = models[name], time.process_time()
        prior, rng = pb.Gaussian(np.zeros(model.dim)), np.random.default_rng(seed)
        joint = pb.JointMap(
            model.forward,
            prior,
            model.sd,
            gradient=model.adjoint,
            vectorized=True,
            seed=seed,
            **QUIET,
        )
        seconds, rates, errors = time.process_time() - start, [], []
        for y in model.forward(prior.random(data_sets, seed)):
            y += model.sd * rng.standard_normal(model.size)
            result = joint.posterior(model.forward, y, 4000, vectorized=True, seed=seed, **QUIET)
            mean, sd = model.moments(y)
            rates.append(result.acceptance_rate)
            errors.append([(result.mean() - mean) / sd, np.sqrt(result.variance()) / sd - 1])
        of_means, of_deviations = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
        print_row(
            *[name, f"{joint.evaluations:,}", f"{seconds:.1f} s"],
            *[f"{joint.varied_dim}, {joint.informed_dim}", joint.components],
            *[f"{joint.hellinger:.2f}", f"{np.median(rates):.2f} ({min(rates):.2f})"],
            *[f"{of_means:.3f}", f"{of_deviations:.3f}"],
        )


def darcy(dim: int, cells: int) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """The potential of the darcy posterior of posteriors.py at any size, and its gradient."""
    stored = json.loads(Path(__file__).with_name("posteriors.json").read_text())
    observed, sd = np.array(stored["observations"]["darcy"]), 0.005
    s, j = (np.arange(cells) + 0.5) / cells, np.arange(1, dim + 1)[:, None]
    modes = np.sqrt(2) * np.cos(j * np.pi * s) / j
    sums = (s[:, None] < np.arange(1, 8) / 8) / cells

    def solve(xs: Array) -> tuple[Array, Array, Array]:
        resistance = np.exp(-xs @ modes)
        flux = (resistance @ s / resistance.sum(axis=1))[:, None] - s
        return resistance, flux, ((resistance * flux) @ sums - observed) / sd

    def potential(xs: Array) -> Array:
        return 0.5 * ((solve(xs)[2] ** 2).sum(axis=1) + (xs**2).sum(axis=1))

    def gradient(xs: Array) -> Array:
        resistance, flux, residuals = solve(xs)
        pull = residuals / sd @ sums.T
        pull -= (pull * resistance).sum(axis=1, keepdims=True) / resistance.sum(axis=1)[:, None]
        return xs - (resistance * flux * pull) @ modes.T

    return potential, gradient


def subspaces(seed: int, dims: list[int]) -> None:
    print_header("d", "Cells", "Evaluations", "Build", "Directions", "Hellinger", "Acceptance")
    for dim in dims:
        cells, start = max(256, 2 * dim), time.process_time()
        potential, gradient = darcy(dim, cells)
        prior = pb.Gaussian(np.zeros(dim))
        dirt = pb.DIRT(potential, prior, gradient=gradient, subspace=True, seed=seed, **QUIET)
        seconds, report = time.process_time() - start, dirt.report
        rate = pb.run_irt_pcn(potential, dirt, 5000, seed=seed, **QUIET).acceptance_rate
        print_row(
            *[dim, cells, f"{dirt.evaluations:,}", f"{seconds:.0f} s", report.informed_dim],
            *[f"{report.hellinger:.2f}", f"{rate:.2f}"],
        )


def main() -> None:
    models = ["linear", "bend", "gain"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=models, default=models)
    parser.add_argument("--data-sets", type=int, default=10)
    parser.add_argument("--darcy", type=int, nargs="*", default=[64, 1024], help="its sizes")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.models:
        joint_maps(options.seed, options.data_sets, options.models)
    if options.darcy:
        subspaces(options.seed, options.darcy)


if __name__ == "__main__":
    main()
