"""Counts the model evaluations that each sampler needs for 10,000 effective draws.

Run it with `scripts/bench evaluations`. Construction is included. Own time is the process's
processor time, over all threads, less that spent in the model. An answer is right if every mean is
within 0.06 deviations of the truth, every deviation within 6%, and the log evidence within 0.05.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import compress
from typing import Any

import numpy as np
from common import Array, print_header, print_row
from posteriors import POSTERIORS, TRUTHS
from scipy.special import logsumexp, ndtri

import pullback as pb

ESS = 10_000
LARGE_BATCH = 128
FIRST_CHAIN, LONGEST_CHAIN = 20_000, 400_000
TOLERANCES = {"mean": 0.06, "sd": 0.06, "evidence": 0.05}


def half_decades(first: int) -> dict[str, Any]:
    return {"betas": np.logspace(first, 0, 1 - 2 * first).tolist()}


# Elements, rank and tempering: the best of four to ten settings. None tried is right on darcy.
DEEP_TENSOR_SETTINGS = {
    "banana": (30, 10, {"min_beta": 1e-2}),
    "sir": (30, 6, half_decades(-3)),
    "mixture": (30, 10, half_decades(-2)),
    "predator_prey": (30, 16, half_decades(-4)),
    "lorenz96": (20, 10, half_decades(-2)),
    "darcy": (20, 6, half_decades(-3)),
}


class OutOfTime(Exception):
    """Raised from the model, the one place that every sampler comes back to."""


class Meter:
    """A posterior's model, which adds up what it is asked for."""

    def __init__(self, name: str, seconds: float) -> None:
        self.name, self.posterior = name, POSTERIORS[name]
        self.prior = self.posterior.prior
        # The first call compiles the model.
        self.posterior.log_likelihood(self.prior.random(1, seed=1))
        self.evaluations, self.in_large_batches, self.model_seconds = 0, 0, 0.0
        self.restart_clock(seconds)

    def restart_clock(self, seconds: float) -> None:
        self.allowed, self.start = seconds, time.process_time()

    def elapsed(self) -> float:
        return time.process_time() - self.start

    def log_likelihood(self, xs: Array) -> Array:
        if self.elapsed() > self.allowed:
            raise OutOfTime
        start = time.process_time()
        values = self.posterior.log_likelihood(xs)
        self.evaluations += len(xs)
        self.in_large_batches += len(xs) * (len(xs) >= LARGE_BATCH)
        self.model_seconds += time.process_time() - start
        return values

    def potential(self, xs: Array) -> Array:
        start = time.process_time()
        prior_potentials = self.prior.eval_potential(xs)
        self.model_seconds += time.process_time() - start
        return prior_potentials - self.log_likelihood(xs)

    def cost(self) -> Array:
        """Evaluations, those of them in large batches, and own seconds."""
        own_seconds = self.elapsed() - self.model_seconds
        return np.array([self.evaluations, self.in_large_batches, own_seconds])


@dataclass
class Answer:
    xs: Array
    log_evidence: float
    ess: float
    weights: Array | None = None
    acceptance: float = np.nan

    def errors(self, name: str) -> dict[str, float]:
        truth = TRUTHS[name]
        mean = np.average(self.xs, axis=0, weights=self.weights)
        sd = np.sqrt(np.average((self.xs - mean) ** 2, axis=0, weights=self.weights))
        return {
            "mean": np.abs((mean - truth["mean"]) / truth["sd"]).max(),
            "sd": np.abs(sd / truth["sd"] - 1).max(),
            "evidence": abs(self.log_evidence - truth["log_evidence"]),
        }


@dataclass
class Run:
    cost: Array
    answer: Answer | None = None
    build: float = np.nan


def chain_ess(draws: Array) -> float:
    return min(pb.ess(draws, method).min() for method in ("bulk", "tail"))


def run_sample(meter: Meter, seed: int) -> Run:
    result = pb.sample(
        meter.log_likelihood, meter.prior, ess=ESS, vectorized=True, seed=seed, verbose=False
    )
    return Run(meter.cost(), Answer(result.xs, result.log_evidence, chain_ess(result.draws)))


def run_through_map(meter: Meter, chain: Callable[[int], tuple[Array, float, float]]) -> Run:
    """Charges for the map just built, and for the part of a chain that gives ESS effective draws.

    `chain(n)` returns draws, log evidence and acceptance. Chains that prove too short are free.
    If no affordable chain is long enough, the count is extrapolated from the longest.
    """
    build, length = meter.cost(), FIRST_CHAIN
    while True:
        before, begun = meter.cost(), meter.elapsed()
        xs, log_evidence, acceptance = chain(length)
        cost, ess = meter.cost() - before, chain_ess(xs[None])
        affordable = 0.8 * length * (meter.allowed - meter.elapsed()) / (meter.elapsed() - begun)
        longer = int(min(1.25 * length * ESS / ess, affordable, LONGEST_CHAIN))
        if ess >= ESS or longer <= length:
            answer = Answer(xs, log_evidence, ess, acceptance=acceptance)
            return Run(build + cost * ESS / ess, answer, build[0])
        length = longer


def run_dirt(meter: Meter, seed: int) -> Run:
    dirt = pb.DIRT(meter.potential, meter.prior, seed=seed, verbose=False)

    def chain(length: int) -> tuple[Array, float, float]:
        result = pb.run_irt_pcn(meter.potential, dirt, length, seed=seed, verbose=False)
        return result.xs, result.log_evidence, result.acceptance_rate

    return run_through_map(meter, chain)


def run_deep_tensor(meter: Meter, seed: int) -> Run:
    import deep_tensor as peer
    import torch

    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(seed)
    meter.restart_clock(meter.allowed)
    dim, (elements, rank, tempering) = meter.prior.dim, DEEP_TENSOR_SETTINGS[meter.name]
    a, b = torch.tensor(meter.posterior.a).double(), torch.tensor(meter.posterior.b).double()

    def potential(xs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(meter.potential(xs.numpy()))

    options = peer.TTOptions("fixed_rank", max_als=1, init_rank=rank, max_rank=rank, verbose=0)
    dirt = peer.DIRT(
        potential,
        peer.GaussianMapping(a, torch.diag(b**2), diag=True)
        if meter.posterior.family == "normal"
        else peer.UniformMapping(torch.stack([a, b], dim=1)),
        peer.FTT(peer.ApproxBases(peer.Lagrange1(elements), dim), peer.TT(options)),
        peer.Tempering(**tempering),
        peer.DIRTOptions(ratio_type="aratio", verbose=0),
    )

    def chain(length: int) -> tuple[Array, float, float]:
        # Its run_irt_pcn is the same chain, but maps one point at a time, which takes far longer.
        batches = dirt.reference.random(length, dim).split(1000)
        parts = [(xs, proposed, potential(xs)) for xs, proposed in map(dirt.eval_irt, batches)]
        xs, proposed, exact = map(torch.cat, zip(*parts, strict=True))
        result = peer.run_independence_sampler(xs, proposed, exact)
        log_evidence = logsumexp((proposed - exact).numpy()) - np.log(length)
        return result.xs.numpy(), log_evidence, float(result.acceptance_rate)

    return run_through_map(meter, chain)


def run_nautilus(meter: Meter, seed: int) -> Run:
    import nautilus

    meter.restart_clock(meter.allowed)
    a, b = meter.posterior.a, meter.posterior.b
    sampler = nautilus.Sampler(
        lambda us: a + b * ndtri(us) if meter.posterior.family == "normal" else a + (b - a) * us,
        meter.log_likelihood,
        n_dim=len(a),
        n_batch=LARGE_BATCH,
        vectorized=True,
        seed=seed,
    )
    sampler.run(n_eff=ESS)
    cost, (xs, log_weights, _) = meter.cost(), sampler.posterior()
    return Run(cost, Answer(xs, sampler.log_z, sampler.n_eff, np.exp(log_weights)))


# How to run each, and the package that it comes from.
METHODS = {
    "sample": (run_sample, "pullback"),
    "dirt": (run_dirt, "pullback"),
    "nautilus": (run_nautilus, "nautilus-sampler"),
    "deep-tensor": (run_deep_tensor, "deep-tensor-py"),
}
HEADER = [
    *("Problem", "Method", "Evaluations", "Worst seed", "Build", "Acceptance", "Own time"),
    *(f"In batches of {LARGE_BATCH}", "Verdict"),
]


def measure(name: str, method: str, seed: int, seconds: float) -> Run:
    meter = Meter(name, seconds)
    try:
        return METHODS[method][0](meter, seed)
    except OutOfTime:
        return Run(meter.cost())


def cells(name: str, runs: list[Run]) -> list[str]:
    """Medians of the costs, and the worst of the errors."""

    def median(values: Any, form: str) -> str:
        return "" if np.isnan(values).any() else format(np.median(values), form)

    evaluations, batched, seconds = np.transpose([run.cost for run in runs])
    answers = [run.answer for run in runs if run.answer]
    errors = [answer.errors(name) for answer in answers]
    worst = {key: np.max([each[key] for each in errors]) for key in TOLERANCES if errors}
    faults = [
        f"{key} off by {error:.2f}" for key, error in worst.items() if not error < TOLERANCES[key]
    ]
    if len(answers) < len(runs):
        faults.append(f"{len(runs) - len(answers)} of {len(runs)} out of time")
    if (ess := min((answer.ess for answer in answers), default=ESS)) < ESS:
        faults.append(f"extrapolated from {ess:,.0f} effective draws")
    return [
        median(evaluations, ",.0f"),
        f"{evaluations.max():,.0f}" if len(runs) > 1 else "",
        median([run.build for run in runs], ",.0f"),
        median([answer.acceptance for answer in answers] or [np.nan], ".2f"),
        median(seconds, ".1f") + " s",
        median(batched / evaluations, ".1%"),
        "; ".join(faults) or "right",
    ]


def compare(names: list[str], methods: list[str], seeds: range, seconds: float) -> None:
    packages = sorted({METHODS[method][1] for method in methods})
    print(", ".join(f"{package} {version(package)}" for package in packages))
    # A peer has one seed, and large batches only.
    has_ours = any(METHODS[method][1] == "pullback" for method in methods)
    shown = [has_ours or not title.startswith(("Worst", "In batches")) for title in HEADER]
    print_header(*compress(HEADER, shown))
    for name in names:
        for method in methods:
            chosen = seeds if METHODS[method][1] == "pullback" else seeds[:1]
            runs = [measure(name, method, seed, seconds) for seed in chosen]
            print_row(*compress([name, method, *cells(name, runs)], shown))


def check_evidence_error(names: list[str], seeds: range) -> None:
    """If the error is honest, 95% of runs are within two, and the gaps have a deviation of one."""
    print_header("Problem", "Seeds", "Median error", "Within two errors", "Sd of gaps", "Mean gap")
    for name in names:
        posterior = POSTERIORS[name]
        settings = {"ess": ESS, "vectorized": True, "verbose": False}
        results = (
            pb.sample(posterior.log_likelihood, posterior.prior, seed=seed, **settings)
            for seed in seeds
        )
        found, errors = np.transpose([(r.log_evidence, r.log_evidence_error) for r in results])
        gaps = (found - TRUTHS[name]["log_evidence"]) / errors
        figures = f"{np.median(errors):.4f}", f"{np.mean(np.abs(gaps) < 2):.0%}"
        print_row(name, len(seeds), *figures, f"{gaps.std():.2f}", f"{gaps.mean():+.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=POSTERIORS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, help="for pullback, 5 by default; a peer gets one")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=240, help="processor time for one run")
    parser.add_argument(
        "--evidence",
        action="store_true",
        help="check sample's evidence error instead, by default on 50 seeds of banana and mixture",
    )
    options = parser.parse_args()
    if options.seeds is not None and options.seeds < 1:
        sys.exit("--seeds must be at least 1")
    # The verdict here comes from the truths.
    warnings.simplefilter("ignore", pb.PullbackWarning)
    count = options.seeds or (50 if options.evidence else 5)
    seeds = range(options.first_seed, options.first_seed + count)
    if options.evidence:
        check_evidence_error(options.problems or ["banana", "mixture"], seeds)
    else:
        compare(options.problems or list(POSTERIORS), options.methods, seeds, options.seconds)


if __name__ == "__main__":
    main()
