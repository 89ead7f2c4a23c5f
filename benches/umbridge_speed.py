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

import numpy as np
import umbridge
from common import ROOT, duration, print_header, print_row, times

import pullback as pb

sys.path.insert(0, str(ROOT / "tests"))
from bridges import package_model, serve_with_the_package

TIMES, COUNTS, SD = np.array([1.0, 2.0, 4.0, 8.0]), np.array([7.3, 5.6, 2.9, 1.0]), 0.2
PRIOR = pb.Prior({"amount": pb.LogNormal(2, 1), "rate": pb.Uniform(0, 5)})


def serve_sleepers(mean):
    sleeps = []

    def forward(x):
        sleeps.append(seconds := mean * random.uniform(0.5, 1.5))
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
def started(role, *options):
    command = [sys.executable, __file__, "--serve", role, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def speed_up(concurrency, seeds, sleep):
    print_header("The server gives", "Evaluations", "Sleeps", "Wall time", "Speed-up")
    with started("sleepers", "--sleep", str(sleep)) as url:
        slept = pb.UMBridgeModel(url, "slept")
        for name in ["log_likelihood", "forward"]:
            for seed in range(1, seeds + 1):
                model = pb.UMBridgeModel(url, name, concurrency=concurrency)
                if name == "forward":
                    model = pb.GaussianLikelihood(model, COUNTS, sd=SD)
                before, start = slept([0]), time.perf_counter()
                result = pb.sample(model, PRIOR, seed=seed, verbose=False)
                wall, serial = time.perf_counter() - start, slept([0]) - before
                figures = duration(serial), duration(wall), f"{serial / wall:.1f}x"
                print_row(f"`{name}`", f"{result.evaluations:,}", *figures)


def time_for_a_call(rounds=15, calls=40):
    print_header("Numbers each way", "umbridge", "pullback", "Ratio")
    with started("echoes") as url:
        for size in (3, 1000):
            x = np.random.default_rng(1).normal(size=size)
            ours, theirs = pb.UMBridgeModel(url, str(size)), umbridge.HTTPModel(url, str(size))
            clients, seconds = [(ours, x), (theirs, [x.tolist()])], ([], [])
            assert ours(x).tolist() == theirs([x.tolist()])[0]
            for _ in range(rounds):
                for (client, argument), kept in zip(clients, seconds, strict=True):
                    start = time.perf_counter()
                    for _ in range(calls):
                        client(argument)
                    kept.append((time.perf_counter() - start) / calls)
            ours, theirs = map(statistics.median, seconds)
            print_row(f"{size:,}", duration(theirs), duration(ours), times(theirs / ours))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=2, help="0 leaves the sampling out")
    parser.add_argument("--sleep", type=float, default=0.05, help="the mean, in seconds")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    if arguments.serve == "sleepers":
        serve_sleepers(arguments.sleep)
    elif arguments.serve:
        serve_echoes()
    else:
        speed_up(arguments.concurrency, arguments.seeds, arguments.sleep)
        time_for_a_call()
