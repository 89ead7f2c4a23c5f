"""UM-Bridge: the speed-up of `pb.sample` on a model that sleeps, and the client's time for a call.

The sleeping model runs in the umbridge package's own server, in another process.
"""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import umbridge

import pullback as pb

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from bridges import package_model, serve_with_the_package

TIMES, COUNTS, SD = np.array([1.0, 2.0, 4.0, 8.0]), np.array([7.3, 5.6, 2.9, 1.0]), 0.2
PRIOR = pb.Prior({"amount": pb.LogNormal(2, 1), "rate": pb.Uniform(0, 5)})


def serve_sleepers():
    sleeps = []

    def forward(x):
        sleeps.append(seconds := random.uniform(0.025, 0.075))
        time.sleep(seconds)
        return x[0][0] * np.exp(-x[0][1] * TIMES)

    def log_likelihood(x, _):
        return [[-0.5 * np.sum(((forward(x) - COUNTS) / SD) ** 2)]]

    models = [
        package_model("forward", [2], [4], evaluate=lambda x, _: [forward(x).tolist()]),
        package_model("log_likelihood", [2], [1], evaluate=log_likelihood),
        package_model("slept", [1], [1], evaluate=lambda x, _: [[sum(sleeps)]]),
    ]
    serve_with_the_package(models, workers=256)


def serve_echoes():
    echoes = {str(size): pb.Piece.join([size]) for size in (3, 1000)}
    with pb.UMBridgeServer(echoes, 0) as server:
        print(server.url, flush=True)
        server.wait()


@contextlib.contextmanager
def started(role):
    command = [sys.executable, __file__, "--serve", role]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def speed_up(concurrency, seeds):
    print("model           seed  evaluations  sleeps/s  wall/s  speed-up")
    with started("sleepers") as url:
        slept = pb.UMBridgeModel(url, "slept")
        for name in ["log_likelihood", "forward"]:
            for seed in range(1, seeds + 1):
                model = pb.UMBridgeModel(url, name, concurrency=concurrency)
                if name == "forward":
                    model = pb.GaussianLikelihood(model, COUNTS, sd=SD)
                before, start = slept([0]), time.perf_counter()
                result = pb.sample(model, PRIOR, seed=seed, verbose=False)
                wall, serial = time.perf_counter() - start, slept([0]) - before
                figures = (
                    f"{result.evaluations:11}  {serial:8.1f}  {wall:6.2f}  {serial / wall:8.1f}"
                )
                print(f"{name:14}  {seed:4}  {figures}", flush=True)


def time_for_a_call(rounds=15, calls=40):
    print("numbers  ours/us  umbridge/us  ratio")
    with started("echoes") as url:
        for size in (3, 1000):
            x = np.random.default_rng(1).normal(size=size)
            ours, theirs = pb.UMBridgeModel(url, str(size)), umbridge.HTTPModel(url, str(size))
            clients, times = [(ours, x), (theirs, [x.tolist()])], ([], [])
            assert ours(x).tolist() == theirs([x.tolist()])[0]
            for _ in range(rounds):
                for (client, argument), kept in zip(clients, times, strict=True):
                    start = time.perf_counter()
                    for _ in range(calls):
                        client(argument)
                    kept.append(1e6 * (time.perf_counter() - start) / calls)
            ours, theirs = map(statistics.median, times)
            print(f"{size:7}  {ours:7.0f}  {theirs:11.0f}  {theirs / ours:5.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3, help="0 leaves the sampling out")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    if arguments.serve:
        {"sleepers": serve_sleepers, "echoes": serve_echoes}[arguments.serve]()
    else:
        time_for_a_call()
        speed_up(arguments.concurrency, arguments.seeds)
