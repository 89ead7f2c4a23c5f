"""A stored run that is stopped in any way goes on to the draws of one that was not."""

import _thread
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from chains import KERNELS, normal_problem, run, sampler, standard_normal, walk
from killing import PRIOR, banana
from numpy.testing import assert_array_equal

import pullback as pb

pytestmark = pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
TESTS = Path(__file__).parent
QUIET = {"seed": 1, "verbose": False}
ROUGH = pb.Gaussian([0.0, 1.0], 1.0)


class Counted:
    """The banana, which counts its points and raises `error` after `allowed` of them."""

    def __init__(self, allowed=np.inf, error=KeyboardInterrupt):
        self.count, self.allowed, self.error = 0, allowed, error

    def __call__(self, x):
        if self.count >= self.allowed:
            raise self.error
        self.count += len(x) if x.ndim == 2 else 1
        return banana(x.T)

    def potential(self, xs):
        return 0.5 * (xs * xs).sum(axis=1) - self(xs)


METHODS = {
    "sample": lambda f, **more: pb.sample(f, PRIOR, ess=400, **more),
    "DIRT": lambda f, **more: pb.DIRT(f.potential, ROUGH, rank=3, betas=[0.3, 1], **more),
    "run_irt_pcn": lambda f, **more: pb.run_irt_pcn(f.potential, ROUGH, 900, chains=2, **more),
    "importance": lambda f, **more: pb.run_importance_sampling(f.potential, ROUGH, 2000, **more),
    "Monte Carlo": lambda f, **more: pb.run_monte_carlo(f, PRIOR, 512, quasi=True, **more),
    "rare event": lambda f, **more: pb.rare_event(f, -1e-3, PRIOR, relative_error=0.1, **more),
    "one chain": lambda f, **more: pb.SingleChainMCMC(
        pb.InferenceProblem(f, PRIOR), walk(), 200, burn_in=100, **more
    ).run(),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def numbers(result):
    result = getattr(result, "given_event", result)
    return result.random(50, seed=1) if isinstance(result, pb.Map) else result.draws


def unchecked(path):
    """A store that evaluates no point again to check the model, so that the counts are exact."""
    return pb.Store(path, tolerance=np.inf)


def in_python(program, *arguments):
    """Starts `program` in a new interpreter, with this module's names."""
    command = [sys.executable, "-c", f"from test_store_resume import *\n{program}", *arguments]
    return subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE, text=True)


@every_method
@pytest.mark.parametrize("store", [str, unchecked])
def test_every_method_resumes_without_a_seed_and_then_returns_its_result(method, store, tmp_path):
    whole = method(Counted(), **QUIET).evaluations
    first, second, third = Counted(whole // 3), Counted(), Counted()
    with pytest.raises(KeyboardInterrupt):
        method(first, store=tmp_path, verbose=False)
    assert pb.load(tmp_path).status == "stopped"
    resumed = method(second, store=store(tmp_path), threads=3, verbose=False)
    loaded = pb.load(tmp_path)
    expected = method(Counted(), seed=loaded.seed, verbose=False)
    for found in [resumed, method(third, store=store(tmp_path), verbose=False), loaded.result()]:
        assert type(found) is type(expected) and found.evaluations == expected.evaluations
        assert_array_equal(numbers(found), numbers(expected))
    # Nothing is evaluated twice, but for the few points with which a later call checks the model.
    # Chains have two sets of them: among their draws, and among what they replay.
    for checks in first.count + second.count - resumed.evaluations, third.count:
        assert checks == 0 if store is unchecked else 1 <= checks <= 2 + 4 * np.log2(whole / 16)
    assert (loaded.status, loaded.evaluations) == ("finished", expected.evaluations)


@every_method
def test_a_time_limit_stops_each_call_and_every_call_gets_further(method, tmp_path):
    expected = method(Counted(), **QUIET)
    for _ in range(2):
        model = Counted()
        with pytest.raises(TimeoutError, match="same call again"):
            method(model, store=pb.Store(tmp_path, max_seconds=1e-9), **QUIET)
        assert 0 < model.count < expected.evaluations
    assert_array_equal(numbers(method(Counted(), store=tmp_path, **QUIET)), numbers(expected))


def test_max_seconds_pauses_sample_and_changes_no_draw(tmp_path):
    sample = METHODS["sample"]
    early = sample(Counted(), store=tmp_path, max_seconds=1e-9, **QUIET)
    assert (early.stopped_by, early.converged, early.xs.shape) == ("max_seconds", False, (0, 2))
    assert "same call again" in " ".join(early.warnings)
    found = sample(Counted(), store=tmp_path, max_seconds=1000, **QUIET)
    expected = sample(Counted(), **QUIET)
    assert_array_equal(found.draws, expected.draws)
    assert_array_equal(pb.load(tmp_path).map.random(5, seed=1), expected.map.random(5, seed=1))


def test_sample_shows_its_draws_while_it_runs(tmp_path):
    seen = []

    def watched(xs):
        seen.append(pb.load(tmp_path))
        if seen[-1].shape[1]:
            assert seen[-1].stopped_by == "unfinished" and not seen[-1].converged
        return banana(xs.T)

    store = pb.Store(tmp_path, checkpoint_seconds=1e-9)
    result = pb.sample(watched, PRIOR, ess=2000, vectorized=True, store=store, **QUIET)
    assert {loaded.status for loaded in seen} == {"running"}
    assert seen[0].shape[1] == 0 < seen[-1].shape[1] < result.draws.shape[1]
    with pytest.raises(ValueError, match="changed since it was loaded"):
        seen[-1].column("a")


def test_a_prior_that_cannot_be_saved_still_gives_the_finished_result_its_map(tmp_path):
    prior = pb.Prior([pb.Normal(0, 1), pytest.importorskip("scipy.stats").rice(1.0)])
    expected, model = pb.sample(banana, prior, ess=400, store=tmp_path, **QUIET), Counted()
    found = pb.sample(model, prior, ess=400, store=unchecked(tmp_path), **QUIET)
    assert model.count == 0 and pb.load(tmp_path).map is None
    assert_array_equal(found.map.random(5, seed=1), expected.map.random(5, seed=1))
    assert_array_equal(pb.load(tmp_path).draws, expected.draws)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_chains_cut_while_they_adapt_resume_with_the_same_draws_and_counters(kernel, tmp_path):
    problem = pb.InferenceProblem(standard_normal, PRIOR, np.negative, np.sin, vectorized=True)
    settings = {"num_samples": 100, "burn_in": 100, "chains": 2}
    expected = run(problem, kernel, **settings)
    cut = run(problem, kernel, store=tmp_path, callback=lambda now: now.step == 73, **settings)
    assert cut.stopped_by == "callback"
    steps = []
    found = run(problem, kernel, store=tmp_path, callback=steps.append, threads=4, **settings)
    assert [steps[0].step, len(steps)] == [74, 127]
    for name in ["draws", "potentials", "qois", "evaluations", "acceptance_rate", "warnings"]:
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert repr(found.kernels) == repr(expected.kernels)


def test_a_closure_resumes_in_a_new_interpreter_on_all_of_four_workers(tmp_path):
    program = """
import time
def model(x, scale=2):
    Path(sys.argv[1], f"{os.getpid()}.pid").touch()
    time.sleep(0.02 if len(list(Path(sys.argv[1]).glob("*.pid"))) < 4 else 0)
    return float(banana(scale * x))
run(pb.SamplingProblem(model, 2), walk(), 100, burn_in=100, store=sys.argv[1] + "/run", workers=4)
"""
    problem, store = pb.SamplingProblem(lambda x: banana(2 * x), 2), tmp_path / "run"
    run(problem, walk(), 100, burn_in=100, store=store, callback=lambda now: now.step == 73)
    with in_python(program, tmp_path) as child:
        assert child.wait() == 0
    assert len(list(tmp_path.glob("*.pid"))) == 4
    expected = run(problem, walk(), 100, burn_in=100)
    assert_array_equal(pb.load(store).draws, expected.draws)
    assert pb.load(store).evaluations == expected.evaluations


def test_a_script_that_extends_its_run_can_be_run_again(tmp_path):
    def script(model, **settings):
        chains = sampler(pb.SamplingProblem(model, 2), walk(1.0), 73, chains=2, **settings)
        return [chains.run([0, 1]), chains.extend(127), chains.extend(9999, max_evaluations=50)]

    expected = script(Counted())
    with pytest.raises(KeyboardInterrupt):
        script(Counted(300), store=tmp_path)
    for _ in range(2):
        for found, stage in zip(script(Counted(), store=tmp_path), expected, strict=True):
            assert_array_equal(found.draws, stage.draws)
            assert (found.evaluations, found.stopped_by) == (stage.evaluations, stage.stopped_by)
    chains = sampler(pb.SamplingProblem(banana, 2), walk(1.0), 73, chains=2, store=tmp_path)
    chains.stream([0, 1])
    with pytest.raises(ValueError, match="num_samples of extension 1 was 127, and is now 5"):
        chains.extend_stream(5)
    assert chains.extend_stream(127).shape == (2, 200, 2)


def test_a_chain_that_begins_again_drops_the_draws_that_it_stored(tmp_path):
    def spike(xs):
        return 0.5 * xs[:, 0] ** 2 - 50.0 * (xs[:, 0] == 0)

    settings = {"potential": spike, "dirt": pb.Gaussian([0.0]), "n": 50, "dt": 1.0, **QUIET}
    found = pb.run_irt_pcn(store=pb.Store(tmp_path, checkpoint_seconds=1e-9), **settings)
    assert found.xs.all()
    assert_array_equal(found.xs, pb.run_irt_pcn(**settings).xs)


def test_rejected_errors_are_not_met_again_but_a_raised_one_is_tried_again(tmp_path):
    def crashing(model):
        return lambda x: float(model(x)) / int(x[0] < 1)

    sample, models = METHODS["sample"], [Counted(700), Counted()]
    expected = sample(crashing(Counted()), on_error="reject", **QUIET)
    with pytest.raises(KeyboardInterrupt):
        sample(crashing(models[0]), on_error="reject", store=tmp_path / "a", **QUIET)
    found = sample(crashing(models[1]), on_error="reject", store=unchecked(tmp_path / "a"), **QUIET)
    assert found.warnings == expected.warnings and "failed at" in found.warnings[0]
    assert models[0].count + models[1].count == expected.evaluations

    with pytest.raises(MemoryError):
        sample(Counted(700, MemoryError), store=tmp_path / "b", **QUIET)
    assert sample(Counted(), store=tmp_path / "b", **QUIET).warnings == []


@pytest.mark.parametrize("burn_in", [10**12, 0])
def test_ctrl_c_keeps_the_work_in_burn_in_and_in_sampling(burn_in, tmp_path):
    def press(now):
        if now.step == 500:
            threading.Timer(0, _thread.interrupt_main).start()

    settings = {"num_samples": 10**7, "burn_in": burn_in, "on_error": "reject", "chains": 2}
    with pytest.raises(KeyboardInterrupt) as caught:
        run(normal_problem(2), walk(1.0), store=tmp_path, callback=press, **settings)
    partial, model = caught.value.partial_result, Counted()
    assert_array_equal(pb.load(tmp_path).draws, partial.draws)
    assert partial.draws.shape[1] >= (0 if burn_in else 500)
    assert not any("failed" in warning for warning in partial.warnings)
    problem = pb.SamplingProblem(
        lambda xs: 0 * model(xs) + standard_normal(xs), 2, np.negative, vectorized=True
    )
    stop = lambda now: now.step >= 500  # noqa: E731
    run(problem, walk(1.0), store=unchecked(tmp_path), callback=stop, **settings)
    assert model.count <= 2


@pytest.mark.skipif(os.name != "posix", reason="it needs signals and fork")
class TestProcesses:
    def test_kill_9_at_random_moments_repeats_only_what_was_not_yet_written(self):
        methods = ["sample", "dirt", "chains", "checkpoints"]
        command = [sys.executable, TESTS / "killing.py", "6", "0.0002", *methods]
        lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
        assert len(lines) == len(methods)
        for counts in map(json.loads, lines):
            assert counts["same"] == counts["runs"]
            # A kill costs 10 ms of evaluations, the call in flight and the check of the model.
            in_flight = 500 if counts["method"] == "dirt" else 1
            assert counts["repeated"] <= counts["kills"] * (50 + in_flight + 16), counts

    def test_sigterm_closes_the_store_and_the_lock_dies_with_its_process(self, tmp_path):
        program = """
import time
model = Counted()
def waiting(x):
    if model.count == 200:
        if not (orphan := os.fork()):
            time.sleep(60)
            os._exit(0)
        print(orphan, flush=True)
        time.sleep(60)
    return model(x)
METHODS["one chain"](waiting, store=sys.argv[1], on_error="reject", **QUIET)
"""
        chain, settings = METHODS["one chain"], {"on_error": "reject", **QUIET}
        expected = chain(banana, **settings)
        for number, status in [(signal.SIGTERM, 143), (signal.SIGKILL, -9)]:
            store, model = tmp_path / number.name, Counted()
            with in_python(program, store) as child:
                orphan = int(child.stdout.readline())
                try:
                    assert pb.load(store).status == "running"
                    with pytest.raises(ValueError, match="being written by another run"):
                        chain(banana, store=store, **settings)
                    child.send_signal(number)
                    assert child.wait() == status
                    resumed = chain(model, store=unchecked(store), **settings)
                    assert_array_equal(resumed.xs, expected.xs)
                finally:
                    child.kill()
                    os.kill(orphan, signal.SIGKILL)
            assert number == signal.SIGKILL or model.count == expected.evaluations - 200
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    @pytest.mark.parametrize("method", ["sample", "run_irt_pcn", "one chain"])
    def test_a_full_disk_at_any_size_loses_nothing_that_was_stored(self, method, tmp_path):
        import resource

        method, store = METHODS[method], pb.Store(tmp_path, checkpoint_seconds=0.002)
        limits, failures = resource.getrlimit(resource.RLIMIT_FSIZE), 0
        for size in [100, 700, 1500, 4000, 10_000, 30_000, limits[0]]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
            try:
                found = method(Counted(), store=store, **QUIET)
            except OSError as error:
                failures += error.filename == str(tmp_path)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert failures >= 3
        assert_array_equal(found.draws, method(Counted(), **QUIET).draws)
