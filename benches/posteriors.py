"""The six benchmark posteriors: a product prior and a batched log-likelihood each.

posteriors.json holds their synthetic observations and their truths, each with the method that gave
it. The truths are good to about 0.01 deviations. The evidence is the prior mean of
exp(log_likelihood).
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from common import Array
from numba import njit
from scipy.special import logsumexp

import pullback as pb

_STORED = json.loads(Path(__file__).with_suffix(".json").read_text())
DATA = {name: np.array(values) for name, values in _STORED["observations"].items()}
TRUTHS = _STORED["truths"]


@dataclass(frozen=True)
class Posterior:
    """`a` and `b` are a normal prior's means and deviations, or a uniform one's bounds."""

    family: Literal["normal", "uniform"]
    a: Array
    b: Array
    log_likelihood: Callable[[Array], Array]

    @property
    def prior(self) -> pb.Prior:
        law = pb.Normal if self.family == "normal" else pb.Uniform
        return pb.Prior([law(a, b) for a, b in zip(self.a, self.b, strict=True)])


def misfit(forward: Callable[[Array], Array], observed: Array, noise: float, xs: Array) -> Array:
    return -0.5 * np.sum(((forward(np.ascontiguousarray(xs)) - observed) / noise) ** 2, axis=1)


def banana_forward(xs: Array) -> Array:
    """The logarithm of the Rosenbrock function, observed twice."""
    value = np.log((1 - xs[:, 0]) ** 2 + 100 * (xs[:, 1] - xs[:, 0] ** 2) ** 2)
    return np.stack([value, value], axis=1)


@njit
def _sir_rate(s: float, i: float, beta: float, gamma: float) -> tuple[float, float]:
    return -beta * s * i, beta * s * i - gamma * i


@njit
def sir_forward(xs: Array) -> Array:
    """Infected count at t = 1.25, 2.5, 3.75, 5 from S = 99, I = 1; RK4 with step 1/200."""
    out, h = np.empty((len(xs), 4)), 1 / 200
    for n in range(len(xs)):
        beta, gamma = xs[n]
        s, i = 99.0, 1.0
        for k in range(4):
            for _ in range(250):
                s1, i1 = _sir_rate(s, i, beta, gamma)
                s2, i2 = _sir_rate(s + h / 2 * s1, i + h / 2 * i1, beta, gamma)
                s3, i3 = _sir_rate(s + h / 2 * s2, i + h / 2 * i2, beta, gamma)
                s4, i4 = _sir_rate(s + h * s3, i + h * i3, beta, gamma)
                s += h / 6 * (s1 + 2 * s2 + 2 * s3 + s4)
                i += h / 6 * (i1 + 2 * i2 + 2 * i3 + i4)
            out[n, k] = i
    return out


@njit
def _predation_rate(
    p: float, q: float, r: float, capacity: float, a: float, s: float, u: float, v: float
) -> tuple[float, float]:
    eaten = p * q / (a + p)
    return r * p * (1 - p / capacity) - s * eaten, u * eaten - v * q


@njit
def predator_prey_forward(xs: Array) -> Array:
    """Prey and predator at 13 times, 25/6 apart; RK4, 10 steps between observations."""
    out, h = np.empty((len(xs), 26)), 25 / 60
    for n in range(len(xs)):
        p, q, r, capacity, a, s, u, v = xs[n]
        out[n, 0], out[n, 1] = p, q
        for k in range(1, 13):
            for _ in range(10):
                p1, q1 = _predation_rate(p, q, r, capacity, a, s, u, v)
                p2, q2 = _predation_rate(p + h / 2 * p1, q + h / 2 * q1, r, capacity, a, s, u, v)
                p3, q3 = _predation_rate(p + h / 2 * p2, q + h / 2 * q2, r, capacity, a, s, u, v)
                p4, q4 = _predation_rate(p + h * p3, q + h * q3, r, capacity, a, s, u, v)
                p += h / 6 * (p1 + 2 * p2 + 2 * p3 + p4)
                q += h / 6 * (q1 + 2 * q2 + 2 * q3 + q4)
            out[n, 2 * k], out[n, 2 * k + 1] = p, q
    return out


@njit
def _lorenz_rate(x: Array) -> Array:
    d = len(x)
    rate = np.empty(d)
    for i in range(d):
        rate[i] = (x[(i + 1) % d] - x[i - 2]) * x[i - 1] - x[i] + 8.0
    return rate


@njit
def lorenz96_forward(xs: Array) -> Array:
    """Every second coordinate at t = 0.1 from the initial state; RK4, 5 steps."""
    out, h = np.empty((len(xs), xs.shape[1] // 2)), 0.02
    for n in range(len(xs)):
        x = xs[n].copy()
        for _ in range(5):
            k1 = _lorenz_rate(x)
            k2 = _lorenz_rate(x + h / 2 * k1)
            k3 = _lorenz_rate(x + h / 2 * k2)
            k4 = _lorenz_rate(x + h * k3)
            x += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        out[n] = x[1::2]
    return out


def darcy_forward(xs: Array, cells: int = 256) -> Array:
    """Pressure at s = 1/8 .. 7/8 of -(k u')' = 1, u(0) = u(1) = 0, by the midpoint rule.

    log k(s) = sum_j x_j sqrt(2) cos(j pi s) / j, on a mesh of `cells`, a multiple of 8.
    """
    s = (np.arange(cells) + 0.5) / cells
    j = np.arange(1, xs.shape[1] + 1)[:, None]
    resistance = np.exp(-xs @ (np.sqrt(2) * np.cos(j * np.pi * s) / j))
    flux = (resistance @ s / resistance.sum(axis=1))[:, None] - s
    return np.cumsum(resistance * flux, axis=1)[:, cells // 8 - 1 : -1 : cells // 8] / cells


def mixture_log_likelihood(xs: Array) -> Array:
    """Three separated, correlated Gaussian bumps; normalised, with weights 0.6, 0.3, 0.1."""
    terms = []
    bumps = zip((0.6, 0.3, 0.1), DATA["mixture_centres"], DATA["mixture_cholesky"], strict=True)
    for weight, centre, factor in bumps:
        z = (xs - centre) @ np.linalg.inv(factor).T
        terms.append(np.log(weight / np.diag(factor).prod()) - 0.5 * (z**2).sum(axis=1))
    return logsumexp(terms, axis=0) - 3 * np.log(2 * np.pi)


PREY_LOWER = np.array([30, 3, 0.36, 60, 15, 0.72, 0.3, 0.18])
PREY_UPPER = np.array([80, 8, 0.96, 160, 40, 1.92, 0.8, 0.48])

POSTERIORS = {
    "banana": Posterior(
        "normal",
        np.zeros(2),
        np.ones(2),
        partial(misfit, banana_forward, np.array([3.0, 5.0]), 0.3),
    ),
    "sir": Posterior(
        "uniform", np.zeros(2), np.full(2, 2.0), partial(misfit, sir_forward, DATA["sir"], 1.0)
    ),
    "mixture": Posterior("uniform", np.full(6, -5.0), np.full(6, 5.0), mixture_log_likelihood),
    "predator_prey": Posterior(
        "uniform",
        PREY_LOWER,
        PREY_UPPER,
        partial(misfit, predator_prey_forward, DATA["predator_prey"], 2**0.5),
    ),
    "lorenz96": Posterior(
        "normal", np.ones(40), np.ones(40), partial(misfit, lorenz96_forward, DATA["lorenz96"], 0.1)
    ),
    "darcy": Posterior(
        "normal", np.zeros(64), np.ones(64), partial(misfit, darcy_forward, DATA["darcy"], 0.005)
    ),
}
