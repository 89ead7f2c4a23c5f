"""Exact answers by quadrature, and how far draws are from them. Nothing here uses pullback."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from common import Array
from scipy.special import logsumexp

LEVELS = np.linspace(0.02, 0.98, 25)
# The most mass that may lie in a grid's outer cells, where they are not at the prior's bound.
EDGE_MASS = 1e-6


@dataclass
class Truth:
    """A moment that does not exist is NaN. Each of `cuts` is (k, c, the probability of x_k < c)."""

    log_evidence: float
    mean: Array
    sd: Array
    cuts: list[tuple[int, float, float]] = field(default_factory=list)

    def gaps(self, xs: Array, ess: float) -> tuple[float, float]:
        """The largest gaps in moments and in quantiles, in standard errors of `ess` draws."""
        exists = np.isfinite(self.sd)
        scores = (xs[:, exists] - self.mean[exists]) / self.sd[exists]
        squares = scores**2
        moments = np.append(scores.mean(axis=0), (squares.mean(axis=0) - 1) / squares.std(axis=0))
        shares = [(np.mean(xs[:, k] < c) - p) / np.sqrt(p * (1 - p)) for k, c, p in self.cuts]
        return tuple(np.sqrt(ess) * np.abs(gaps).max(initial=0) for gaps in (moments, shares))


class Grid:
    """The posterior of a few parameters on a product grid, by the midpoint rule.

    `laws` are their scipy priors, and `edges` the cells' edges along each axis.
    """

    def __init__(
        self, laws: Sequence[Any], log_likelihood: Callable[[Array], Array], edges: list[Array]
    ) -> None:
        axes = np.meshgrid(*[(edge[1:] + edge[:-1]) / 2 for edge in edges], indexing="ij")
        self.xs = np.stack(axes, axis=-1).reshape(-1, len(edges))
        chunks = np.array_split(self.xs, 1 + len(self.xs) // 10_000)
        logs = np.concatenate([log_likelihood(chunk) for chunk in chunks]).reshape(axes[0].shape)
        masses = [np.diff(law.cdf(edge)) for law, edge in zip(laws, edges, strict=True)]
        logs = logs + sum(map(np.log, np.ix_(*masses)))
        self.log_evidence = float(logsumexp(logs))
        weights = np.exp(logs - self.log_evidence)
        self.weights, self.cuts = weights.ravel(), []
        for k, (law, edge) in enumerate(zip(laws, edges, strict=True)):
            marginal = np.moveaxis(weights, k, 0).reshape(len(edge) - 1, -1).sum(axis=1)
            if np.any((marginal[[0, -1]] > EDGE_MASS) & (edge[[0, -1]] != law.support())):
                raise ValueError(f"the grid cuts off the posterior along axis {k}")
            below = marginal.cumsum()
            cells = np.unique(np.searchsorted(below, LEVELS))
            self.cuts += [(k, edge[at + 1], below[at]) for at in cells if below[at] < 0.99]

    def truth(self, means: Array | None = None, variances: Array | float = 0.0) -> Truth:
        """Of the grid's parameters, then of quantities with these moments at each grid point."""
        means = self.xs if means is None else np.column_stack([self.xs, means])
        mean = self.weights @ means
        variance = self.weights @ (means - mean) ** 2
        if np.ndim(variances):
            variance[self.xs.shape[1] :] += self.weights @ variances
        return Truth(self.log_evidence, mean, np.sqrt(variance), self.cuts)


def linear_gaussian(
    data: Array, design: Array, noise: Array, prior_sd: Array
) -> tuple[Array, Array, Array]:
    """For data ~ N(design β, noise²) and β ~ N(0, prior_sd²): log evidence, mean and covariance.

    `design` (.., n, k) and `noise` (.., n) may have a leading axis, with an entry for each model.
    """
    scaled, targets = design * prior_sd / noise[..., None], data / noise
    precision = np.eye(len(prior_sd)) + scaled.mT @ scaled
    covariance = np.linalg.inv(precision)
    mean = np.matvec(covariance, np.vecmat(targets, scaled))
    squares = ((targets - np.matvec(scaled, mean)) ** 2).sum(axis=-1) + (mean**2).sum(axis=-1)
    log_determinant = np.linalg.slogdet(precision)[1] + np.log(2 * np.pi * noise**2).sum(axis=-1)
    return -(squares + log_determinant) / 2, mean * prior_sd, covariance * np.outer(*[prior_sd] * 2)


def linear_given(
    law: Any, edges: Array, fit: Callable[[Array], tuple[Array, Array, Array]]
) -> Truth:
    """One parameter on a grid, then those that `fit`, a `linear_gaussian`, integrates out."""
    grid = Grid([law], lambda xs: fit(xs)[0], [edges])
    _, means, covariances = fit(grid.xs)
    return grid.truth(means, covariances.diagonal(axis1=1, axis2=2))
