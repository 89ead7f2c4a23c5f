"""`workers=` and `executor=` on this machine."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
import remote
from remote import PRIOR, QUIET, Fatal, Logged, weigh

import pullback as pb
from pullback._workers import dispatch, task

own_processes = pytest.mark.skipif(os.name != "posix", reason="Windows has the standard pool")


class Inline(Executor):
    """Runs each task at once, as the next of `count` workers with a memory of their own."""

    def __init__(self, count=1):
        self.memories = [type(task._models)() for _ in range(count)]
        self.tasks = []

    def submit(self, run, work):
        own, task._models = task._models, self.memories[len(self.tasks) % len(self.memories)]
        self.tasks.append(work)
        future = Future()
        try:
            future.set_result(run(work))
        finally:
            task._models = own
        return future


def chains(kernel, **problem):
    problem = pb.InferenceProblem(problem.pop("model", remote.log_likelihood), PRIOR, **problem)

    def run(**where):
        sampler = pb.MultiChainMCMC(problem, kernel, 10, burn_in=10, **QUIET, **where)
        sampler.run()
        result = sampler.extend(10)
        return result.draws, result.qois, result.evaluations

    return run


def sampled(model, **options):
    def run(**where):
        result = pb.sample(model, PRIOR, ess=400, **options, **QUIET, **where)
        return result.draws, result.log_evidence, result.evaluations

    return run


def graph():
    nodes = {
        "forward": (pb.Piece(remote.forward, 2, 3), "x"),
        "shift": (pb.Piece.affine(np.eye(3), offset=[0, 0.1, 0]), "forward"),
        "noise": (pb.Piece.density(pb.Gaussian([0.5, 0.0, 0.6], 0.25)), "shift"),
    }
    return pb.Graph({"x": 2}, nodes, "noise")


RS = np.random.default_rng(1).normal(size=(20, 2))
RUNS = {
    "sample": sampled(remote.log_likelihood),
    "gradient": sampled(remote.log_likelihood, gradient=remote.gradient),
    "forward": sampled(pb.GaussianLikelihood(remote.forward, [0.5, 0.0, 0.6], 0.5)),
    "dirt": lambda **where: pb.DIRT(
        remote.potential, PRIOR, basis=pb.Lagrange1(8), rank=2, betas=[1], **QUIET, **where
    ).eval_irt(RS),
    "pullback": lambda **where: PRIOR.eval_irt_pullback(remote.potential, RS, **where),
    "pcn": lambda **where: pb.run_irt_pcn(remote.potential, PRIOR, 50, 0.5, **QUIET, **where).xs,
    "importance": lambda **where: weigh(**where).log_weights,
    "monte carlo": lambda **where: (
        pb.run_monte_carlo(remote.forward, PRIOR, 300, **QUIET, **where).qois
    ),
    "laplace": lambda **where: pb.LowRankLaplace(remote.paired, PRIOR, True, **where).mode,
    "nuts": chains(pb.NUTSKernel(), model=remote.paired, gradient=True, qoi=remote.forward),
    "graph": chains(pb.MHKernel(pb.MALAProposal()), model=graph()),
    "rare": lambda **where: pb.rare_event(lambda x: x[0], 3, PRIOR, **QUIET, **where).probability,
    "differences": chains(pb.MHKernel(pb.MALAProposal())),
    "tempering": chains(pb.ParallelTempering(pb.MHKernel(pb.MHProposal()), 3)),
}


@pytest.fixture(autouse=True)
def no_child_is_left():
    before = set(psutil.Process().children())
    yield
    left = set(psutil.Process().children()) - before
    assert not [child for child in left if "resource_tracker" not in " ".join(child.cmdline())]


@pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
@pytest.mark.parametrize("name", RUNS)
def test_every_kind_of_run_gives_the_same_bits_on_an_executor(name):
    executor = Inline(3)
    np.testing.assert_equal(RUNS[name](executor=executor), RUNS[name]())
    assert len(executor.tasks) > 3


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_processes_gives_the_same_bits(workers):
    np.testing.assert_equal(RUNS["gradient"](workers=workers), RUNS["gradient"]())


def test_a_model_that_depends_on_its_batch_gives_the_same_bits_on_any_workers():
    def potential(xs):
        return np.full(len(xs), len(xs) + xs[0, 0])

    def run(**where):
        return weigh(potential, 100, workers=pb.Workers(**where, batch_size=30))

    result = run(count=2)
    expected = np.repeat([30, 30, 30, 10] + result.xs[::30, 0], [30, 30, 30, 10])
    np.testing.assert_array_equal(result.potentials, expected)
    np.testing.assert_array_equal(run(executor=Inline(5)).potentials, expected)


def test_threads_share_the_model_and_overlap():
    # A barrier cannot be pickled, and is passed only by four calls at once.
    barrier = threading.Barrier(4)

    def potential(xs):
        barrier.wait(60)
        return remote.potential(xs)

    with ThreadPoolExecutor(4) as executor:
        result = weigh(potential, 16, executor=executor)
    np.testing.assert_array_equal(result.potentials, weigh(n=16).potentials)


def test_the_model_travels_once_for_each_worker_and_again_after_a_miss(tmp_path):
    model, executor = Logged(tmp_path / "log"), Inline(4)
    weigh(model, executor=executor)
    assert len(model.processes("load")) == 4
    assert len(model.processes("call")) == 200
    assert len({work.key for work in executor.tasks}) == 1
    # Once every worker has it, only the check before the run carries it.
    executor.tasks.clear()
    weigh(model, executor=executor)
    assert [len(work.points) for work in executor.tasks if work.pickled] == [0]
    executor.memories[2].clear()
    weigh(model, executor=executor)
    assert len(model.processes("load")) == 5


def test_an_executor_that_never_reuses_a_worker_finishes(tmp_path):
    result = weigh(Logged(tmp_path / "log"), 20, executor=Inline(1000))
    np.testing.assert_array_equal(result.potentials, weigh(n=20).potentials)


def test_a_model_that_cannot_be_sent_fails_before_any_evaluation():
    lock, calls = threading.Lock(), []

    def locked(x):
        with lock:
            calls.append(x)
        return 0.0

    with pytest.raises(TypeError, match=r"log_likelihood cannot be sent to workers.*lock"):
        pb.sample(locked, PRIOR, workers=2)
    problem, executor = pb.InferenceProblem(remote.log_likelihood, PRIOR, qoi=locked), Inline()
    with pytest.raises(TypeError, match="qoi cannot be sent"):
        pb.SingleChainMCMC(problem, pb.NUTSKernel(), 10, executor=executor).run()
    assert not calls
    assert not any(len(work.points) for work in executor.tasks)


def test_a_model_that_cannot_be_loaded_fails_before_any_evaluation():
    class Unloadable:
        def __reduce__(self):
            return __import__, ("a_module_of_this_process_alone",)

        def __call__(self, xs):
            raise AssertionError

    with pytest.raises(RuntimeError, match=r"could not load potential: ModuleNotFoundError"):
        weigh(Unloadable(), workers=1)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_exceptions_are_raised_or_rejected_as_without_workers(batch_size):
    class SolverError(Exception):
        pass

    def potential(xs):
        if (xs[:, 0] > 1).any():
            raise SolverError("diverged")
        return remote.potential(xs)

    workers = pb.Workers(executor=Inline(2), batch_size=batch_size)
    with pytest.raises(SolverError, match=r"(?s)diverged.*in potential.*The model was given"):
        weigh(potential, workers=workers)
    rejected = weigh(potential, workers=workers, on_error="reject")
    np.testing.assert_array_equal(
        rejected.potentials, weigh(potential, on_error="reject").potentials
    )
    assert f"failed at {(rejected.xs[:, 0] > 1).sum()} of 200" in rejected.warnings[0]


def test_a_wrong_shape_an_exit_and_an_odd_exception_are_explained():
    class OddError(Exception):
        def __init__(self, code, text):
            super().__init__(f"{text} {code}")

    def odd(xs):
        raise OddError(3, "mesh")

    with pytest.raises(ValueError, match=r"potential must return shape \(1,\)"):
        weigh(lambda xs: np.ones(5), executor=Inline(), on_error="reject")
    with pytest.raises(RuntimeError, match=r"sys.exit\(3\) at \["):
        weigh(lambda xs: sys.exit(3), executor=Inline(), on_error="reject")
    with pytest.raises(RuntimeError, match="OddError: mesh 3"):
        weigh(odd, executor=Inline())
    with pytest.raises(ValueError, match="qoi"):
        pb.run_monte_carlo(lambda x: x[: 1 + (x[0] > 0)], PRIOR, 50, executor=Inline(50))


@own_processes
def test_a_worker_that_ends_on_its_20th_call_gives_the_point_and_status_and_keeps_the_draws(
    tmp_path,
):
    calls, last = [], tmp_path / "last"

    def log_likelihood(x):
        calls.append(x)
        if len(calls) == 20:
            with open(last, "a") as file:
                print(x.tolist(), file=file)
            os._exit(7)
        return remote.log_likelihood(x)

    def sampler(model, **where):
        problem, kernel = pb.SamplingProblem(model, 2), pb.MHKernel(pb.MHProposal(0.1))
        return pb.SingleChainMCMC(problem, kernel, 100, **QUIET, **where)

    with pytest.raises(RuntimeError, match="a worker died with exit status 7 at") as caught:
        sampler(log_likelihood, workers=2).run([0, 0])
    assert last.read_text().strip() in str(caught.value)
    kept = caught.value.partial_result.xs
    assert len(kept) >= 18
    np.testing.assert_array_equal(kept, sampler(remote.log_likelihood).run([0, 0]).xs[: len(kept)])


@own_processes
def test_a_death_among_quick_points_is_traced_and_rejected_only_if_it_recurs(tmp_path):
    expected = weigh(n=700)
    point = expected.xs[650]
    with pytest.warns(pb.PullbackWarning, match="exit status 7.*trying again"):
        result = weigh(Fatal(point, tmp_path / "once"), 700, workers=1, on_error="reject")
    np.testing.assert_array_equal(result.potentials, expected.potentials)
    with pytest.warns(pb.PullbackWarning, match="trying again"):
        result = weigh(Fatal(point), 700, workers=1, on_error="reject")
    assert np.flatnonzero(result.potentials != expected.potentials).tolist() == [650]
    assert "failed at 1 of 700" in result.warnings[0]


@own_processes
def test_a_signal_is_named_even_if_a_child_holds_the_pipe():
    def potential(xs):
        if os.fork() == 0:
            signal.pause()
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(RuntimeError, match=r"exit status -9 \(signal 9, Killed.*\) at \["):
        weigh(potential, workers=1)


def test_a_broken_process_pool_is_an_error_and_never_zero_density():
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as executor,
        pytest.raises(RuntimeError, match=r"BrokenProcessPool.*unfinished, such as \["),
    ):
        weigh(Fatal(weigh().xs[50]), executor=executor, on_error="reject")


@own_processes
@pytest.mark.parametrize("stop", [signal.SIGINT, 9], ids=["ctrl-c", "kill -9"])
def test_nothing_outlives_the_run(stop, tmp_path):
    model = remote.Stuck(tmp_path / "log")
    program = (
        "import remote, sys\n"
        "try: remote.weigh(remote.Stuck(sys.argv[1]), workers=2, on_error='reject')\n"
        "except KeyboardInterrupt: sys.exit(42)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, model.log], env=remote.ENVIRONMENT
    ) as run:
        try:
            remote.wait_for(lambda: len(model.processes("stuck")) == 4)
        finally:
            run.send_signal(stop)
        assert run.wait(60) == (42 if stop == signal.SIGINT else -9)
    remote.wait_for(lambda: not any(map(remote.is_running, model.processes("stuck"))))


@own_processes
def test_a_kill_within_a_slow_batch_loses_only_the_points_in_flight(tmp_path):
    model, store = Logged(tmp_path / "log", seconds=0.02), tmp_path / "run"
    program = (
        "import remote, sys\n"
        "remote.weigh(remote.Logged(sys.argv[1], 0.02, 30), 60, workers=2, store=sys.argv[2])"
    )
    command = [sys.executable, "-c", program, model.log, store]
    expected, attempts = weigh(n=60).log_weights, itertools.count()

    def resumes_with_the_rest():
        # A copy of the store is what a kill at this moment would leave.
        copy = shutil.copytree(store, tmp_path / f"copy{next(attempts)}")
        later = Logged(copy.with_suffix(".log"))
        result = weigh(later, 60, executor=Inline(), store=pb.Store(copy, tolerance=np.inf))
        np.testing.assert_array_equal(result.log_weights, expected)
        return len(later.processes("call")) == 60 - (len(model.processes("call")) - 2)

    with subprocess.Popen(command, env=remote.ENVIRONMENT) as run:
        try:
            remote.wait_for(lambda: len(model.processes("stalled")) == 2)
            remote.wait_for(resumes_with_the_rest)
        finally:
            run.kill()


SCRIPT = """
import sys
{first}
import remote

def potential(xs):
    return remote.potential(xs)

if {guard}:
    print((remote.weigh({model}, workers=2).potentials == remote.weigh().potentials).all())
"""
WITHOUT_EXTRA = "sys.modules['cloudpickle'] = None"
GUARD = "__name__ == '__main__'"


def test_the_pool_for_windows_gives_the_same_bits_and_asks_for_a_guard(monkeypatch, tmp_path):
    monkeypatch.setattr(dispatch, "IS_POSIX", False)
    np.testing.assert_array_equal(weigh(n=20, workers=2).potentials, weigh(n=20).potentials)
    first = "import pullback._workers.dispatch as dispatch; dispatch.IS_POSIX = False"
    done = remote.run_script(tmp_path, SCRIPT.format(first=first, guard=True, model="potential"))
    assert "On Windows, put the run under" in done.stderr


@own_processes
@pytest.mark.parametrize(
    ("first", "guard", "model", "expected"),
    [
        ("print('once')", "True", "lambda xs: potential(xs)", "once\nTrue\n"),
        (WITHOUT_EXTRA, GUARD, "potential", "True\n"),
        (WITHOUT_EXTRA, "True", "potential", "put the run under `if __name__ == '__main__':`"),
        (WITHOUT_EXTRA, GUARD, "lambda xs: 0", "need cloudpickle"),
    ],
    ids=["no guard", "no extra", "neither", "lambda without extra"],
)
def test_scripts_work_or_say_what_they_need(first, guard, model, expected, tmp_path):
    done = remote.run_script(tmp_path, SCRIPT.format(first=first, guard=guard, model=model))
    if expected.endswith("True\n"):
        assert done.stdout == expected, done.stderr
    else:
        assert expected in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"workers": 0}, ValueError, "workers must be from 1 to 1024, not 0"),
        ({"workers": 10**30}, ValueError, "workers must be from 1"),
        ({"workers": 2.0}, TypeError, "workers must be an integer, not float"),
        ({"workers": True}, TypeError, "workers must be an integer, not bool"),
        ({"workers": Inline()}, TypeError, "pass an executor as executor="),
        ({"executor": 4}, TypeError, "executor must be a concurrent.futures.Executor"),
        ({"workers": 2, "executor": Inline()}, ValueError, "not both"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        weigh(**options)
