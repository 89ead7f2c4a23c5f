"""Damages maps, pickles, stores, problem files and tables, and prints what goes wrong.

    python tests/bad_files.py [COUNT [SEED]]

It makes COUNT trials of each kind. What is damaged must be refused, or else be what it was.
"""

import os
import pickle
import random
import re
import shutil
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from bad_values import INTEGERS, REALS
from commands import DATA, PROBLEM
from good_calls import first, log_density, potential, same
from isolation import faults

import pullback as pb
from pullback._pullback import _command

QUIET = {"seed": 1, "verbose": False}
WORDS = [*map(str, INTEGERS + REALS), '""', '"text"', "[]", "[[1], 2]", "{}", "true", "é" * 300]
METHODS = [
    "max_evaluations = 100",
    'name = "pcn"\nchains = 2\nnum_samples = 10\nburn_in = 1\nthin = 1',
]
OPTIONS = {
    "init": [None],
    "check": [None, "--at"],
    "run": [None, "--store", "--map"],
    "summary": [None],
    "plot": [None, "--parameter", "--output"],
    "export": [None, "--output"],
}


def damaged(whole, choice):
    at = choice.randrange(len(whole) + 1)
    head, tail = whole[:at], whole[at:]
    return choice.choice(
        [
            head,
            head + tail[1:],
            head + choice.randbytes(1) + tail,
            head + choice.randbytes(1) + tail[1:],
            head + bytes(byte ^ 1 << choice.randrange(8) for byte in tail[:1]) + tail[1:],
            head + b"\xff" * len(tail[:8]) + tail[8:],
            head + bytes(len(tail)),
            whole + tail,
        ]
    )


def compare(read, expected, names):
    try:
        found = read()
    except (ValueError, OSError) as error:
        return None if re.search(names, str(error)) else f"it does not name the file: {error}"
    return None if pickle.dumps(found) == pickle.dumps(expected) else "it gave something else"


def try_file(saved, choice):
    saved.save("saved")
    Path("saved").write_bytes(damaged(Path("saved").read_bytes(), choice))
    return compare(lambda: type(saved).load("saved"), saved, "saved")


def try_pickle(pickled, choice):
    """Damages the part that pullback wrote. The rest is for Python to read."""
    restore, (state, *rest) = pickled.__reduce__()
    return compare(lambda: restore(damaged(state, choice), *rest), pickled, "pickle|saved")


def try_store(run, original, expected, choice):
    shutil.rmtree("copy", ignore_errors=True)
    files = sorted(path for path in shutil.copytree(original, Path("copy")).rglob("*"))
    files = [path for path in files if path.is_file()]
    path = choice.choices(files, [1 if path.name[0] == "." else 10 for path in files])[0]
    path.write_bytes(damaged(path.read_bytes(), choice))
    if choice.random() < 0.2:
        path.unlink()
    read = compare(lambda: pb.load("copy").draws, expected, "copy")
    return read or compare(lambda: run("copy").draws, expected, "copy")


def try_command(choice):
    """Spoils the problem, the table or an argument. The model stays `echo`."""
    os.chdir(tempfile.mkdtemp(dir=os.environ["TRIALS"]))
    lines = f"{PROBLEM}{choice.choice(METHODS)}\nmax_seconds = 0.01".splitlines()
    lines.insert(lines.index("[model]") + 1, "timeout = 60\nretries = 0\nconcurrency = 1")
    lines = [line.encode() for line in "\n".join(lines).splitlines()]
    at = choice.choice([at for at, line in enumerate(lines[:-1]) if b"command" not in line])
    data, word, calls = DATA.encode(), choice.choice(WORDS), [["check"], ["run", "--quiet"]]

    def with_word(text):
        start, end = choice.choice([*re.finditer(rb"[\d.]+|\"\w+\"|$", text)]).span()
        return text[:start] + word.encode() + text[end:]

    spoil = choice.choice([with_word, with_word, partial(damaged, choice=choice)])
    if (share := choice.random()) < 0.5:
        lines[at] = spoil(lines[at])
    elif share < 0.8:
        data = spoil(data)
    else:
        name = choice.choice(sorted(OPTIONS))
        option = choice.choice(OPTIONS[name])
        value = choice.choice([word, f"a={word}", "", ".", "data.csv"])
        calls.append([name, f"{option}={value}"] if option else [name, "--", value])
    Path("problem.toml").write_bytes(b"\n".join(lines))
    Path("data.csv").write_bytes(data)
    for call in [*calls, ["summary", "--json"], ["plot"], ["export"]]:
        said = os.fstat(2).st_size
        code = _command(call)
        if code not in range(5) or (code in (1, 2) and os.fstat(2).st_size == said):
            return f"{call} ended with code {code}, for {lines[at]} and {data}"
    return None


def main(count=1000, seed=0):
    warnings.simplefilter("ignore")
    prior, batched = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Gamma(2, 1)}), {"vectorized": True}
    problem, kernel = (
        pb.InferenceProblem(log_density, prior, qoi=same),
        pb.MHKernel(pb.AMProposal()),
    )
    runs = {
        "sample": lambda store: pb.sample(log_density, prior, store=store, **batched, **QUIET),
        "chains": lambda store: pb.MultiChainMCMC(problem, kernel, 9, store=store, **QUIET).run(),
        "weights": lambda store: pb.run_importance_sampling(
            potential, prior, 20, store=store, **QUIET
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TRIALS"] = folder
        results = {name: run(name) for name, run in runs.items()}
        xs = prior.random(30, 1)
        saved = [
            pb.DIRT(potential, prior, basis=pb.Lagrange1(3), rank=2, betas=[1], **QUIET),
            pb.FTT(log_density, [[0, 1]] * 2, basis=pb.Legendre(2), **QUIET),
        ]
        pickled = [
            *saved,
            *results.values(),
            pb.SampleEstimator(xs, xs[:, 1]),
            pb.Surrogate(xs, log_density(xs)),
            pb.run_monte_carlo(same, prior, 10, **QUIET),
            pb.MultilevelMonteCarlo([same, np.sin], prior, **QUIET).run(num_samples=10),
            pb.rare_event(first, 1, prior, **batched, **QUIET),
        ]
        kinds = {
            "file": [partial(try_file, each) for each in saved],
            "pickle": [partial(try_pickle, each) for each in pickled],
            "store": [partial(try_store, runs[name], name, results[name].draws) for name in runs],
            "command": [try_command],
        }
        trials = [
            (label, partial(tries[number % len(tries)], random.Random(label)))
            for kind, tries in kinds.items()
            for number in range(int(count))
            for label in [f"{kind} {number} of seed {seed}"]
        ]
        for label, complaint in faults(trials, room=2 << 30, patience=10):
            print(label, ascii(complaint), flush=True)
    print(f"{len(trials)} trials")


if __name__ == "__main__":
    main(*sys.argv[1:])
