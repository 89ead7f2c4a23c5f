"""`executor=` on a real Dask cluster and under real MPI, both on this machine."""

import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import remote
from distributed import Client, LocalCluster
from remote import PRIOR, QUIET, Fatal, Logged, weigh

import pullback as pb

MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-hosts", "127.0.0.1", "-launcher", "fork"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"allowed_failures": 1, "dashboard": False},
        "local_directory": str(tmp_path_factory.mktemp("dask")),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("wrap", [lambda client: client, Client.get_executor])
def test_dask_gives_the_same_bits_and_each_worker_loads_the_model_once(client, wrap, tmp_path):
    model = Logged(tmp_path / "log", seconds=0.005)
    result = weigh(model, 100, executor=wrap(client))
    np.testing.assert_array_equal(result.log_weights, weigh(n=100).log_weights)
    assert sorted(model.processes("load")) == sorted(client.run(os.getpid).values())
    assert len(model.processes("call")) == 100


def test_a_dask_client_runs_chains_of_lambdas(client):
    problem = pb.InferenceProblem(lambda x: remote.paired(x), PRIOR, True, lambda x: x[0] * x[1])
    remotely, here = (
        pb.MultiChainMCMC(
            problem, pb.MHKernel(pb.MALAProposal(0.2)), 5, burn_in=2, **QUIET, **where
        ).run()
        for where in ({"executor": client}, {})
    )
    np.testing.assert_equal((remotely.draws, remotely.qois), (here.draws, here.qois))


def test_a_run_that_fails_leaves_no_task_on_dask(client, tmp_path):
    model, first = Logged(tmp_path / "log", seconds=0.05), weigh().xs[0, 0]
    with pytest.raises(ZeroDivisionError):
        weigh(lambda xs: model(xs) if xs[0, 0] != first else 1 / 0, executor=client)
    remote.wait_for(lambda: not any(client.processing().values()))
    assert len(model.processes("call")) < 150


def test_runs_that_fail_while_results_arrive_leave_the_client_usable(client):
    for _ in range(10):
        with pytest.raises(ZeroDivisionError):
            weigh(lambda xs: 1 / 0, 40, executor=client)
    assert client.submit(abs, -1).result(60) == 1


def test_a_dask_client_that_closes_ends_the_run(client, tmp_path):
    model = Logged(tmp_path / "log", seconds=0.05)
    with Client(client.scheduler.address, set_as_default=False) as own:
        closer = threading.Thread(
            target=lambda: remote.wait_for(lambda: model.processes("call")) or own.close()
        )
        closer.start()
        with pytest.raises(RuntimeError, match=r"executor failed|has closed"):
            weigh(model, executor=own, on_error="reject")
        closer.join()


def test_dask_retries_after_a_death_and_then_gives_up_with_the_point(client, tmp_path):
    expected = weigh(n=20)
    point = expected.xs[10]
    result = weigh(Fatal(point, tmp_path / "once"), 20, executor=client)
    assert (tmp_path / "once").exists()
    np.testing.assert_array_equal(result.potentials, expected.potentials)
    with pytest.raises(RuntimeError, match=r"KilledWorker.*unfinished, such as \["):
        weigh(Fatal(point), 20, executor=client, on_error="reject")


MPI_SCRIPT = """
import os
from mpi4py.futures import MPIPoolExecutor
import remote

if __name__ == "__main__":
    expected, model = remote.weigh(), remote.Logged("log", seconds=0.002)
    with MPIPoolExecutor() as executor:
        result = remote.weigh(model, executor=executor)
        print((result.log_weights == expected.log_weights).all(), flush=True)
        others = set(model.processes("call")) - {os.getpid()}
        print(len(others), len(model.processes("load")), flush=True)
        remote.weigh(remote.Fatal(expected.xs[10]), executor=executor)
        print("survived")
"""


@pytest.mark.skipif(os.name != "posix", reason="MPICH has no wheel for Windows")
def test_mpi_gives_the_same_bits_and_a_dead_rank_ends_the_job(tmp_path):
    done = remote.run_script(tmp_path, MPI_SCRIPT, [*MPIEXEC, "-n", "3"], ["-m", "mpi4py.futures"])
    assert done.stdout.splitlines()[:2] == ["True", "2 2"], done.stderr
    assert done.returncode != 0
    assert "survived" not in done.stdout
