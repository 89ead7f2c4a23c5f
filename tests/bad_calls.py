"""Spoils one argument of a good call at a time, and prints what goes wrong.

    python tests/bad_calls.py [SHARE [SEED [PATTERN]]]

It makes that share of the trials whose label matches; by default, all.
"""

import inspect
import os
import pickle
import random
import re
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from bad_values import HARMLESS, spoiled
from good_calls import good_calls, gradient, log_density, same
from isolation import faults

import pullback as pb

REFUSALS = (ValueError, TypeError, RuntimeError, OSError, MemoryError)
# What messages call an argument, or its parts.
SYNONYMS = {
    "count": "workers",
    "covariance": "the Gaussian",
    "factor": "matmul",
    "forward": "the map",
    "inputs": "input",
    "inverse_factor": "the inverse of the factor|matmul",
    "kernel": "covariance",
    "levels": "level",
    "log_det": "the map",
    "map": "covariance",
    "nodes": "node",
    "path": "store",
    "potential": "the piece",
    "rs": "marginals",
    "size": "inputs",
    "subspace": "eigenvalues|eigenvectors",
    "x": "inputs",
    "xs": "marginals",
    "ys": "y",
}
# These would start processes or reach for other hosts and ports if they were taken at their word.
UNSAFE = {
    "url": lambda value: isinstance(value, str | bytes),
    "host": lambda value: isinstance(value, str | bytes | None),
    "port": lambda value: value is None or (isinstance(value, int) and 0 < value < 2**16),
    "workers": lambda value: isinstance(value, int) and 0 < value < 2**16,
}


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def uses(made):
    """What a user might do next with something that was accepted."""
    run = {"num_samples": 10, "burn_in": 20, "chains": 2, "seed": 1, "verbose": False}
    if isinstance(made, pb.UMBridgeServer):
        yield made.close
        return
    if isinstance(made, plt.Figure):
        yield partial(plt.close, made)
    if type(made).__name__ not in pb.__all__:
        return
    yield partial(repr, made)
    yield lambda: pickle.loads(pickle.dumps(made))
    for name in dir(made):
        if not name.startswith("_") and name not in ("plot", "to_arviz", "to_dirt"):
            yield partial(read_or_call, made, name)
    if isinstance(made, pb.Map):
        yield lambda: made.eval_rt(made.random(3, 1))
        yield lambda: made.eval_irt_jac(np.full((1, made.dim), 40.0))
    if isinstance(made, pb.Basis):
        yield lambda: pb.FTT(log_density, [[0, 1]], basis=made, vectorized=True, verbose=False)
    if isinstance(made, pb.Piece):
        yield lambda: made.check_derivatives(np.broadcast_to(0.5, made.dim))
        yield lambda: made.jacobian(np.broadcast_to(0.5, made.dim))
    if isinstance(made, pb.GaussianLikelihood | pb.Surrogate):
        yield lambda: made([0.1, 0.2])
    if isinstance(made, pb.Problem):
        yield lambda: pb.MultiChainMCMC(made, pb.MHKernel(pb.MALAProposal()), **run).run()
    if isinstance(made, pb.Proposal | pb.TransitionKernel):
        kernel = pb.MHKernel(made) if isinstance(made, pb.Proposal) else made
        problem = pb.InferenceProblem(log_density, pb.Gaussian([1, 1]), gradient)
        yield lambda: repr(pb.MultiChainMCMC(problem, kernel, **run).run())
    if isinstance(made, pb.MultilevelMCMC | pb.MultilevelMonteCarlo):
        yield lambda: repr(made.run(num_samples=20))


def read_or_call(made, name):
    """Reads a property, or calls a method that needs no argument."""
    value = getattr(made, name)
    repr(value() if inspect.isroutine(value) else value)


def trial(function, arguments, name, how, make):
    bad = make()
    if name in UNSAFE and UNSAFE[name](bad):
        return None
    try:
        made = function(**{**arguments, name: bad})
    except REFUSALS as error:
        message = "\n".join([str(error), *getattr(error, "__notes__", [])])
        if how.removeprefix("returns ").split(" after ")[0] in HARMLESS:
            return f"the same numbers were refused: {message[:200]}"
        # A function that is called with the wrong arguments raises its own exception.
        if bad is len or isinstance(bad, pb.Piece):
            return None
        # What does not match another argument may be refused under the name of that one.
        names = [*parameters(function), SYNONYMS.get(name, name), "The model was given"]
        is_named = re.search(rf"\b({'|'.join(names)})\b", message)
        # A run that fails, and the system, give the cause in their own words.
        if is_named or isinstance(error, RuntimeError | OSError | MemoryError):
            return None
        return f"the message names no argument: {type(error).__name__}: {message[:200]}"
    for use in uses(made):
        with suppress(*REFUSALS, AttributeError, pickle.PicklingError):
            use()
    return None


def main(share=1.0, seed=0, pattern=""):
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    server = pb.UMBridgeServer({"forward": pb.Piece(same, 2, 2)}, port=0, host="127.0.0.1")
    choice = random.Random(int(seed))
    with server, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        trials, seen = [], set()
        for title, function, arguments in good_calls(server.url):
            for name in parameters(function):
                if name in arguments or (title, name) not in seen:
                    seen.add((title, name))
                    for how, make in spoiled(arguments.get(name)):
                        label = f"{title}({name}: {how})"
                        if choice.random() < float(share) and re.search(pattern, label):
                            trials.append(
                                (label, partial(trial, function, arguments, name, how, make))
                            )
        for label, complaint in faults(trials, room=1 << 30):
            print(label, ascii(complaint), flush=True)
    print(f"{len(trials)} trials")


if __name__ == "__main__":
    main(*sys.argv[1:])
