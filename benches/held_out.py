"""Runs pb.sample on problems that it was not tuned on, and compares with their exact answers.

Run it with `scripts/bench held_out`. The gap is the largest over seeds and coordinates, in Monte
Carlo errors: of the draws asked for in moments and quantiles, and the reported one in the evidence.
It fails if a run says that it converged and is wrong.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from common import Array, print_header, print_row, timed
from exact import Grid, Truth, linear_gaussian, linear_given
from scipy import stats
from scipy.special import gammaln, log_expit

import pullback as pb

ESS = 10_000
# A standard normal deviate exceeds this in size with probability 6e-7; a run has up to 1000 gaps.
Z_LIMIT = 5.0
QUADRATURE_ERROR, LARGEST_EVIDENCE_GAP = 2e-4, 0.15


@dataclass
class Problem:
    """`derived` gives the quantities, such as a radius, that follow the parameters in `truth`."""

    laws: list[Any]
    log_likelihood: Callable[[Array], Array]
    truth: Truth
    derived: Callable[[Array], Array] = lambda xs: xs[:, :0]

    def gaps(self, xs: Array, ess: float) -> tuple[float, float]:
        return self.truth.gaps(np.column_stack([xs, self.derived(xs)]), ess)


def uniform(lower: float, upper: float) -> Any:
    return stats.uniform(lower, upper - lower)


def noise(count: int, sd: float) -> Array:
    return np.random.default_rng(count).normal(0, sd, count)


def log_normal(data: Any, predicted: Array, sd: Any) -> Array:
    terms = ((data - predicted) / sd) ** 2 + np.log(2 * np.pi * np.square(sd))
    return -0.5 * terms.sum(axis=-1)


# Rubin's eight schools: the effects of coaching, and their standard errors.
EFFECTS, ERRORS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
HYPERPRIORS = [stats.halfcauchy(scale=5), stats.norm(0, 5)]


def schools_truth(centred: bool) -> Truth:
    def fit(taus: Array) -> tuple[Array, Array, Array]:
        design = np.concatenate([np.ones((len(taus), 8, 1)), taus[:, None] * np.eye(8)], axis=2)
        log_evidence, mean, covariance = linear_gaussian(
            EFFECTS, design, ERRORS, np.array([5.0] + [1.0] * 8)
        )
        if not centred:
            return log_evidence, mean, covariance
        lift = np.concatenate([np.tile(np.eye(1, 9), (len(taus), 1, 1)), design], axis=1)
        return log_evidence - 8 * np.log(400), np.matvec(lift, mean), lift @ covariance @ lift.mT

    return linear_given(HYPERPRIORS[0], np.linspace(0, 200, 8001), fit)


def hierarchical() -> Problem:
    """The eight schools, with each effect as a standard score."""

    def log_likelihood(xs: Array) -> Array:
        return log_normal(EFFECTS, xs[:, [1]] + xs[:, [0]] * xs[:, 2:], ERRORS)

    return Problem([*HYPERPRIORS, *[stats.norm()] * 8], log_likelihood, schools_truth(False))


def funnel() -> Problem:
    """The same in the effects themselves, which close in on their mean as their spread falls."""

    def log_likelihood(xs: Array) -> Array:
        effects = xs[:, 2:]
        return log_normal(EFFECTS, effects, ERRORS) + log_normal(effects, xs[:, [1]], xs[:, [0]])

    return Problem([*HYPERPRIORS, *[uniform(-200, 200)] * 8], log_likelihood, schools_truth(True))


def heavy_tails() -> Problem:
    """Logistic regression, Cauchy priors. No treated animal dies, so that effect has no mean."""
    design = np.column_stack([np.ones(7), [-1.5, -0.5, 0.5, 1.5, -0.5, 0.5, 1.5], np.arange(7) > 3])
    deaths, animals = np.array([1, 4, 6, 10, 0, 0, 0]), np.array([12, 12, 12, 12, 4, 4, 4])
    laws = [stats.cauchy(0, 10), stats.cauchy(0, 2.5), stats.cauchy(0, 2.5)]

    def log_likelihood(xs: Array) -> Array:
        logits = xs @ design.T
        return log_expit(logits) @ animals - logits @ (animals - deaths)

    effects = np.sinh(np.linspace(-16, 3, 400))
    edges = [np.linspace(-2.4, 2, 71), np.linspace(-0.8, 3.8, 71), effects]
    truth = Grid(laws, log_likelihood, edges).truth()
    truth.mean[2] = truth.sd[2] = np.nan
    return Problem(laws, log_likelihood, truth)


def vague_priors() -> Problem:
    """Regression with unknown noise. The coefficients' priors are ten thousand times too wide."""
    design = np.column_stack([np.ones(30), noise(120, 1).reshape(30, 4)])
    data = design @ [12, -0.8, 2.5, 0, 0.3] + noise(30, 0.5)
    laws = [stats.loguniform(1e-3, 1e3), *[stats.norm(0, 1000)] * 5]

    def log_likelihood(xs: Array) -> Array:
        return log_normal(data, xs[:, 1:] @ design.T, xs[:, [0]])

    def fit(sigmas: Array) -> tuple[Array, Array, Array]:
        return linear_gaussian(data, design, sigmas * np.ones(30), np.full(5, 1000.0))

    return Problem(laws, log_likelihood, linear_given(laws[0], np.linspace(0.1, 2.5, 4001), fit))


def correlated() -> Problem:
    """Arrhenius's law over 15 K, where log factor and activation energy have correlation 0.9999."""
    coldness = 1 / (8.314e-3 * np.linspace(293, 308, 8))
    rates = np.exp(24 - 60 * coldness) + noise(8, 0.06)
    laws = [uniform(0, 60), uniform(10, 150)]

    def log_likelihood(xs: Array) -> Array:
        return log_normal(rates, np.exp(xs[:, [0]] - xs[:, [1]] * coldness), 0.06)

    def log_rate(xs: Array) -> Array:
        return xs @ [1, -coldness[5]]

    grid = Grid(laws, log_likelihood, [np.linspace(8, 44, 2501), np.linspace(20, 110, 2501)])
    return Problem(laws, log_likelihood, grid.truth(log_rate(grid.xs)), log_rate)


def constraint() -> Problem:
    """Five sources' shares, which sum to at most 1. The density is highest on that boundary."""
    counts = np.array([14, 9, 22, 3, 6])

    def log_likelihood(xs: Array) -> Array:
        return np.where(xs.sum(axis=1) <= 1, np.log(xs) @ counts, -np.inf)

    alphas = np.append(counts, 0) + 1
    law = stats.dirichlet(alphas)
    truth = Truth(gammaln(alphas).sum() - gammaln(alphas.sum()), law.mean(), np.sqrt(law.var()))
    return Problem([uniform(0, 1)] * 5, log_likelihood, truth, lambda xs: 1 - xs.sum(axis=1))


def overflow() -> Problem:
    """Counts in an outbreak. Nine tenths of the prior is below -1e30, and a quarter overflows."""
    days = np.arange(0.0, 61, 3)
    cases = np.random.default_rng(1).poisson(4 + np.exp(-1 + 0.11 * days))
    laws = [stats.expon(scale=20), stats.norm(0, 10), stats.halfnorm(scale=10)]

    @np.errstate(over="ignore")
    def log_likelihood(xs: Array) -> Array:
        log_rates = np.logaddexp(np.log(xs[:, [0]]), xs[:, [1]] + xs[:, [2]] * days)
        return log_rates @ cases - np.exp(log_rates).sum(axis=1)

    edges = [np.linspace(0, 10, 81), np.linspace(-3.2, 0.8, 201), np.linspace(0.08, 0.15, 201)]
    return Problem(laws, log_likelihood, Grid(laws, log_likelihood, edges).truth())


def flat_directions() -> Problem:
    """A drug's data fix only a sum of rates and a ratio, and say nothing of two more parameters."""
    laws = [uniform(0, 1), uniform(0, 0.5), uniform(0.1, 1), uniform(5, 100)]
    unused = [stats.lognorm(0.5), uniform(0, 3)]

    def half_life(rates: Array) -> Array:
        return log_normal([1.71, 1.78, 1.69], np.log(2) / rates.sum(axis=1, keepdims=True), 0.05)

    def peak(xs: Array) -> Array:
        return log_normal([7.9, 8.3], 500 * xs[:, [0]] / xs[:, [1]], 0.3)

    def identified(xs: Array) -> Array:
        return np.column_stack([xs[:, 0] + xs[:, 1], xs[:, 2] / xs[:, 3]])

    first = Grid(laws[:2], half_life, [np.linspace(0, 0.5, 1001)] * 2)
    second = Grid(laws[2:], peak, [np.linspace(0.1, 1, 1501), np.linspace(5, 80, 1501)])
    rates, amounts = first.truth(first.xs.sum(axis=1)), second.truth(np.divide(*second.xs.T))
    order = [0, 1, 3, 4, 6, 7, 2, 5]
    truth = Truth(
        rates.log_evidence + amounts.log_evidence,
        np.concatenate([rates.mean, amounts.mean, [law.mean() for law in unused]])[order],
        np.concatenate([rates.sd, amounts.sd, [law.std() for law in unused]])[order],
        rates.cuts + [(k + 2, cut, share) for k, cut, share in amounts.cuts],
    )
    return Problem(
        laws + unused, lambda xs: half_life(xs[:, :2]) + peak(xs[:, 2:4]), truth, identified
    )


def steps() -> Problem:
    """Yearly counts whose rate changes twice. The likelihood is a staircase in the two dates."""
    counts = np.random.default_rng(1).poisson(np.repeat([3.0, 8.0, 4.0], [18, 25, 17]))
    running, shape, rate = np.append(0, counts.cumsum()), 2.0, 0.4
    laws = [uniform(0, 30), uniform(30, 60), *[stats.gamma(shape, scale=1 / rate)] * 3]

    def periods(xs: Array) -> tuple[Array, Array]:
        """The events in each of the three periods, and the years."""
        ends = np.column_stack([np.zeros(len(xs)), np.ceil(xs[:, :2]), np.full(len(xs), 60)])
        return np.diff(running[ends.astype(int)]), np.diff(ends)

    def log_likelihood(xs: Array) -> Array:
        events, years = periods(xs)
        return (events * np.log(xs[:, 2:]) - years * xs[:, 2:]).sum(axis=1)

    def rates_integrated_out(dates: Array) -> Array:
        events, years = periods(dates)
        terms = gammaln(shape + events) - (shape + events) * np.log(rate + years)
        return (terms - gammaln(shape) + shape * np.log(rate)).sum(axis=1)

    edges = np.linspace(0, 30, 901)
    grid = Grid(laws[:2], rates_integrated_out, [edges, edges + 30])
    events, years = periods(grid.xs)
    means = (shape + events) / (rate + years)
    return Problem(laws, log_likelihood, grid.truth(means, means / (rate + years)))


def twelve_modes() -> Problem:
    """A sinusoid seen about once a day. Its frequency has twelve aliases, of unequal weights."""
    times = np.arange(14) + noise(14, 0.002)
    laws = [uniform(0, 6), *[stats.norm(0, 3)] * 3]

    def design(frequencies: Array) -> Array:
        phases = 2 * np.pi * frequencies * times
        return np.stack([np.cos(phases), np.sin(phases), np.ones_like(phases)], axis=-1)

    data = design(np.array([2.27])) @ [1.6, 1.1, 0.5] + noise(28, 0.4)[14:]

    def log_likelihood(xs: Array) -> Array:
        return log_normal(data, np.matvec(design(xs[:, [0]]), xs[:, 1:]), 0.4)

    def fit(frequencies: Array) -> tuple[Array, Array, Array]:
        return linear_gaussian(data, design(frequencies), np.full(14, 0.4), np.full(3, 3.0))

    return Problem(laws, log_likelihood, linear_given(laws[0], np.linspace(0, 6, 30_001), fit))


def ring() -> Problem:
    """A position from an accurate range to one beacon, and a rough range to another."""
    beacons, laws = np.array([[2.0, -1.0], [-9.0, 6.0]]), [uniform(-10, 10)] * 2

    def ranges(xs: Array) -> Array:
        return np.linalg.norm(xs[:, None] - beacons, axis=2)

    def log_likelihood(xs: Array) -> Array:
        return log_normal([5.0, 11.0], ranges(xs), np.array([0.1, 5.0]))

    grid = Grid(laws, log_likelihood, [np.linspace(-4, 8, 1001), np.linspace(-7, 5, 1001)])
    return Problem(laws, log_likelihood, grid.truth(ranges(grid.xs)), ranges)


def one_dimension() -> Problem:
    """The centre of five readings with Cauchy errors, which fall in two groups."""
    readings, laws = np.array([-2.9, -2.2, 1.4, 2.3, 9.0]), [uniform(-50, 50)]

    def log_likelihood(xs: Array) -> Array:
        return -np.log1p(((readings - xs) / 0.5) ** 2).sum(axis=1)

    grid = Grid(laws, log_likelihood, [np.linspace(-50, 50, 100_001)])
    return Problem(laws, log_likelihood, grid.truth())


def five_hundred() -> Problem:
    """A log-normal field of 500 cosines, seen at three places with additive noise."""
    orders, places = np.arange(1, 501), np.array([[0.2], [0.45], [0.8]])
    sensors = np.sqrt(2) * np.cos(np.pi * orders * places) / (2 + orders) * 1.5

    def misfit(log_fields: Array) -> Array:
        return log_normal([2.4, 0.7, 1.3], np.exp(log_fields), 0.12)

    # The sensors see only three orthonormal combinations, whose prior is again standard normal.
    basis, factor = np.linalg.qr(sensors.T)
    centre = np.linalg.solve(factor.T, np.log([2.4, 0.6, 1.3]))
    edges = [centre[k] + np.linspace(-span, span, 161) for k, span in enumerate([0.5, 2.5, 1.5])]
    grid = Grid([stats.norm()] * 3, lambda vs: misfit(vs @ factor), edges)
    seen, covariance = grid.truth(), np.cov(grid.xs.T, aweights=grid.weights, ddof=0)
    variances = 1 + np.vecdot(basis @ (covariance - np.eye(3)), basis)
    truth = Truth(
        seen.log_evidence,
        np.append(basis @ seen.mean, seen.mean),
        np.append(np.sqrt(variances), seen.sd),
        [(k + 500, cut, share) for k, cut, share in seen.cuts],
    )
    return Problem(
        [stats.norm()] * 500, lambda xs: misfit(xs @ sensors.T), truth, lambda xs: xs @ basis
    )


PROBLEMS = {
    make.__name__: make
    for make in (
        *(hierarchical, funnel, heavy_tails, vague_priors, correlated, constraint, overflow),
        *(flat_directions, steps, twelve_modes, ring, one_dimension, five_hundred),
    )
}


def judge(problem: Problem, seed: int, limit: int) -> tuple[int, float, bool, bool, float]:
    """Evaluations, seconds, whether it converged, whether it is right, and the largest gap."""
    prior = pb.Prior(problem.laws)
    settings = {"ess": ESS, "max_evaluations": limit, "vectorized": True, "verbose": False}
    result, seconds = timed(lambda: pb.sample(problem.log_likelihood, prior, seed=seed, **settings))
    if result.log_evidence is None:
        return result.evaluations, seconds, result.converged, False, np.inf
    miss = abs(result.log_evidence - problem.truth.log_evidence)
    error = np.hypot(result.log_evidence_error, QUADRATURE_ERROR)
    gaps = [*problem.gaps(result.xs, ESS), miss / error]
    right = np.max(gaps) < Z_LIMIT and miss < LARGEST_EVIDENCE_GAP
    return result.evaluations, seconds, result.converged, right, np.max(gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--max-evaluations", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.seeds < 1:
        sys.exit("--seeds must be at least 1")
    warnings.simplefilter("ignore", pb.PullbackWarning)
    seeds, misled = range(options.first_seed, options.first_seed + options.seeds), []
    print_header(
        "Problem", "d", "Evaluations: median (worst)", "Seconds", "Converged", "Right", "Gap"
    )
    for name in options.problems:
        problem = PROBLEMS[name]()
        try:
            runs = [judge(problem, seed, options.max_evaluations) for seed in seeds]
        except RuntimeError as error:
            print_row(name, len(problem.laws), f"failed: {error}", *[""] * 4)
            continue
        evaluations, seconds, converged, right, gaps = map(np.array, zip(*runs, strict=True))
        counts = f"{np.median(evaluations):,.0f} ({evaluations.max():,})"
        shares = (f"{flags.sum()} of {len(seeds)}" for flags in (converged, right))
        print_row(
            name, len(problem.laws), counts, f"{seconds.max():.1f}", *shares, f"{gaps.max():.1f}"
        )
        misled += [f"{name} (seed {seeds[at]})" for at in np.flatnonzero(converged & ~right)]
    if misled:
        sys.exit(f"converged, but wrong: {', '.join(misled)}")


if __name__ == "__main__":
    main()
