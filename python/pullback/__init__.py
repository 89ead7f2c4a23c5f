"""Exact Bayesian inference for expensive black-box models, by transport maps and MCMC."""

from ._pullback import (
    Map,
    PullbackWarning,
    __version__,
)

__all__ = [
    "Map",
    "PullbackWarning",
    "__version__",
]
