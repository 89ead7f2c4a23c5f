"""A seeded part of each search for input that panics, aborts, hangs or is refused obscurely."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from good_calls import good_calls, same

import pullback as pb

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
# They need libraries that the suite may lack. test_adapters.py has their bad input.
ADAPTERS = {"JAXModel", "TorchModel"}


def search(script, *arguments):
    """What the script finds. Its last line counts its trials."""
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}
    command = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *found, count = done.stdout.splitlines()
    assert int(count.removesuffix(" trials")) > 0
    return found


def takes_arguments(function):
    try:
        return bool(set(inspect.signature(function).parameters) - {"self", "args", "kwargs"})
    except ValueError:
        return False


@pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
def test_everything_that_takes_an_argument_has_a_good_call(tmp_path, monkeypatch):
    wanted = set()
    for name in set(pb.__all__) - ADAPTERS:
        public = getattr(pb, name)
        is_made = not inspect.isclass(public) or {"__new__", "__init__"} & set(vars(public))
        if callable(public) and is_made and takes_arguments(public):
            wanted.add(public.__name__)
        for method in vars(public) if inspect.isclass(public) else ():
            own = getattr(public, method, None)
            if method == "__call__" or (
                not method.startswith("_") and inspect.isroutine(own) and takes_arguments(own)
            ):
                wanted.add(f"{public.__name__}.{method}")
    monkeypatch.chdir(tmp_path)
    with pb.UMBridgeServer({"forward": pb.Piece(same, 2, 2)}, port=0, host="127.0.0.1") as server:
        assert {name for name, *_ in good_calls(server.url)} == wanted


@on_linux
def test_bad_arguments_are_refused_by_name():
    assert search("bad_calls.py", 0.02, 1) == []


@on_linux
def test_damaged_files_are_refused_or_give_what_they_held():
    assert search("bad_files.py", 30, 1) == []


@on_linux
def test_large_jobs_are_refused_or_done_under_a_limit_on_address_space():
    jobs = "HMC, both|threads|diagonal Gaussian|load|weighted quantile"
    assert search("large_jobs.py", 4_000_000, f"^({jobs})$") == []
