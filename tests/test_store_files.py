"""What a store holds, who can read it, and what it refuses."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from chains import normal_problem, run, sampler, standard_normal, walk
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb

pytestmark = pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
FIXTURES = Path(__file__).parent / "fixtures" / "store-1"
PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Normal(1, 2)})
QUIET = {"seed": 1, "verbose": False}


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def chains(path, model=standard_normal, prior=PRIOR, kernel=None, qoi=np.exp, **settings):
    problem = pb.InferenceProblem(model, prior, qoi=qoi, vectorized=True)
    settings = {"num_samples": 40, "burn_in": 10, "chains": 2, **settings}
    return run(problem, kernel or walk(1.0), store=path, **settings)


def halfway(now):
    return now.step == 30


@pytest.mark.parametrize("consolidated", [True, False])
def test_xarray_reads_the_bits_of_the_result(consolidated, tmp_path):
    problem = normal_problem(70, qoi=lambda xs: xs[:, :2])
    result = run(problem, walk(0.05), 1100, burn_in=0, store=tmp_path)
    tree = xr.open_datatree(tmp_path, engine="zarr", consolidated=consolidated)
    assert tree.posterior.x.dims == ("chain", "draw", "x_dim_0")
    assert_array_equal(tree.posterior.x, result.draws)
    assert_array_equal(tree.posterior.draw, range(1100))
    assert_array_equal(tree.posterior.chain, range(8))
    assert_array_equal(-tree.sample_stats.lp.values.ravel(), result.potentials)
    assert_array_equal(tree["qoi"]["qoi"].values.reshape(-1, 2), result.qois)
    assert (tree.attrs["seed"], tree.attrs["finished"]) == ("1", 1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_summarises_a_store_and_finds_no_posterior_in_weighted_draws(tmp_path):
    arviz = pytest.importorskip("arviz")
    result = pb.sample(standard_normal, PRIOR, store=tmp_path / "a", **QUIET)
    data = xr.open_datatree(tmp_path / "a", engine="zarr")
    data = arviz.from_datatree(data) if arviz.__version__.startswith("0.") else data
    table = arviz.summary(data, kind="stats", round_to="none")
    assert list(table.index) == ["a", "b"]
    assert_allclose(table["mean"], result.mean())

    potential = lambda xs: -standard_normal(xs)  # noqa: E731
    weighted = pb.run_importance_sampling(potential, PRIOR, 99, store=tmp_path / "b", **QUIET)
    tree = xr.open_datatree(tmp_path / "b", engine="zarr")
    assert set(tree.children) == {"weighted_draws", "sample_stats"}
    assert_array_equal(tree.sample_stats.log_weight[0], weighted.log_weights)
    assert str(pb.load(tmp_path / "b").summary()) == str(weighted.summary())


def test_any_names_stay_text_and_inside_the_store(tmp_path):
    names = ["../../out", "/etc/x", "..", ".zarray", "chain", "R", "r", "σ²", "a\0\n", "é" * 300]
    names += ["v[0]", "v[1]", "v_dim_0", "c:\\d", "=1+1", "%2E."]
    store = tmp_path / "deep" / "er" / "run.zarr"
    result = chains(store, prior=pb.Prior(dict.fromkeys(names, pb.Normal(0, 1))))
    assert all(store in file.parents for file in files(tmp_path))
    assert pb.load(store).names == result.names == pb.load(store).summary().names == names
    arrays = xr.open_datatree(store, engine="zarr").posterior.data_vars.values()
    found = {array.attrs["long_name"]: array.values for array in arrays}
    found["v[0]"], found["v[1]"] = np.moveaxis(found.pop("v"), -1, 0)
    assert_array_equal(np.stack([found[name] for name in names], axis=-1), result.draws)


def test_awkward_numbers_keep_their_bits_in_draws_checkpoints_and_the_journal(tmp_path):
    awkward = np.array([1e8 + 1e-6, 0.1 + 0.2, 5e-324, -0.0])
    outputs = np.append(awkward, -np.inf)

    def stay(store, **settings):
        problem = pb.SamplingProblem(lambda x: 0.0, 4, qoi=lambda x: outputs)
        kernel = pb.CustomKernel(lambda x, log_density, rng: x)
        return run(problem, kernel, 40, awkward, chains=1, store=store, **settings)

    stay(tmp_path / "a", callback=halfway)
    result = stay(tmp_path / "a")
    assert result.xs.tobytes() == np.tile(awkward, 40).tobytes()
    assert result.qois.tobytes() == np.tile(outputs, 40).tobytes()
    with pytest.raises(TimeoutError):
        brief = pb.Store(tmp_path / "b", max_seconds=1e-9)
        pb.run_monte_carlo(lambda x: outputs, PRIOR, 2, store=brief, **QUIET)
    replayed = pb.run_monte_carlo(lambda x: outputs, PRIOR, 2, store=tmp_path / "b", **QUIET)
    assert replayed.qois.tobytes() == np.tile(outputs, 2).tobytes()


def test_a_running_store_can_be_read_and_a_killed_one_is_mended_on_loading(tmp_path):
    store, copy, seen = tmp_path / "run", tmp_path / "copy", []

    def watch(now):
        if halfway(now):
            seen.extend([pb.load(store), xr.open_datatree(store, engine="zarr").posterior.a.values])
            shutil.copytree(store, copy, ignore=shutil.ignore_patterns("lock"))
            with pytest.raises(ValueError, match="being written by another run"):
                chains(store)

    result = chains(pb.Store(store, checkpoint_seconds=1e-9), callback=watch)
    (loaded, early), count = seen, seen[0].shape[1]
    assert (loaded.status, loaded.converged) == ("running", False) and 0 < count < 20
    assert_array_equal(loaded.draws, result.draws[:, :count])
    assert_array_equal(early, loaded.column("a"))
    assert pb.load(copy).status == "stopped"
    assert_array_equal(xr.open_zarr(copy, group="posterior", consolidated=False).a, early)
    assert_array_equal(chains(copy).draws, result.draws)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_400_megabytes_are_streamed_summarised_and_opened_in_far_less_memory(tmp_path):
    program = """
import re, sys, pullback as pb, xarray as xr, zarr
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
problem = pb.SamplingProblem(lambda xs: 0 * xs[:, 0], 1000, vectorized=True)
kernel = pb.MHKernel(pb.MHProposal(1.0))
settings = {"chains": 10, "burn_in": 0, "store": sys.argv[1], "verbose": False}
pb.MultiChainMCMC(problem, kernel, 5000, **settings).stream()
run = pb.load(sys.argv[1])
last = xr.open_datatree(sys.argv[1], engine="zarr").posterior.x[:, :, 999].mean()
assert abs(run.summary().to_dict()["mean"][999] - last) < 1e-9 and not run.converged
print(peak() - before)
"""
    command = [sys.executable, "-c", program, tmp_path]
    used = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert pb.load(tmp_path).shape == (10, 5000, 1000) and used < 100e6
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("callback", [None, halfway], ids=["finished", "stopped"])
@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("seed was 1, and is now 2", {"seed": 2}),
        ("num_samples was 40, and is now 41", {"num_samples": 41}),
        ("chains was 2, and is now 3; thin was 1", {"chains": 3, "thin": 2}),
        ("ess was None, and is now 9", {"ess": 9}),
        ("kernel was", {"kernel": walk(1.5)}),
        ("x0 was", {"x0": [0, 0]}),
        ("qoi was", {"qoi": None}),
        ("prior was", {"prior": pb.Prior({"a": pb.Normal(0, 1), "b": pb.Normal(1, 2.001)})}),
        ("prior was", {"prior": pb.Prior({"a": pb.Normal(0, 1), "c": pb.Normal(1, 2)})}),
        ("another model: at .* the model gave", {"model": lambda x: standard_normal(x) - 1000}),
        ("another model: .* now gives NaN", {"model": lambda x: np.nan * x[:, 0]}),
        ("another model: at .* qoi gave", {"qoi": np.sin}),
    ],
)
def test_another_run_is_refused_by_name_and_nothing_changes(message, change, callback, tmp_path):
    chains(tmp_path, callback=callback)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=message):
        chains(tmp_path, **change)
    assert files(tmp_path) == before


def test_sample_refuses_another_model_method_or_size_and_a_tolerance_admits_noise(tmp_path):
    def sample(shift=0.0, store=tmp_path, **more):
        return pb.sample(lambda x: standard_normal(x) + shift, PRIOR, store=store, **more, **QUIET)

    expected, before = sample(), files(tmp_path)
    with pytest.raises(ValueError, match=r"another model: at .* log_likelihood gave"):
        sample(1e-5)
    with pytest.raises(ValueError, match="ess was 1000, and is now 500"):
        sample(ess=500)
    with pytest.raises(ValueError, match="holds a run of sample, not of MCMC"):
        chains(tmp_path)
    assert_array_equal(sample(1e-5, pb.Store(tmp_path, tolerance=0.01)).xs, expected.xs)
    assert files(tmp_path) == before


def flip(data):
    return data[:40] + bytes([data[40] ^ 1]) + data[41:]


@pytest.mark.parametrize("harm", [lambda data: data[: len(data) // 2], flip, lambda _: b"", None])
@pytest.mark.parametrize("name", ["_pullback/manifest", "_pullback/journal", "posterior/b/0.0"])
def test_a_damaged_file_is_refused_and_left_alone(name, harm, tmp_path):
    chains(tmp_path, callback=halfway)
    with pytest.raises(ZeroDivisionError):
        chains(tmp_path, callback=lambda now: 1 / (now.step - 40))
    file = tmp_path / name
    file.write_bytes(harm(file.read_bytes())) if harm else file.unlink()
    before = files(tmp_path)
    with pytest.raises(ValueError, match="is damaged"):
        chains(tmp_path)
    if "journal" not in name:
        with pytest.raises(ValueError, match="is damaged"):
            pb.load(tmp_path).summary()
    assert files(tmp_path) == before


def test_what_is_not_a_store_of_this_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.tex").write_text("mine")
    chains(tmp_path / "newer")
    manifest = tmp_path / "newer" / "_pullback" / "manifest"
    manifest.write_bytes(manifest.read_bytes().replace(b"format 1\n", b"format 2\n", 1))
    before = files(tmp_path)
    for name, message in [
        ("notes", "is not a pullback store"),
        ("notes/thesis.tex", "is not a pullback store"),
        ("newer", "has format 2"),
    ]:
        for action in [chains, pb.load]:
            with pytest.raises(ValueError, match=message):
                action(tmp_path / name)
    with pytest.raises(ValueError, match="does not exist"):
        pb.load(tmp_path / "missing")
    assert files(tmp_path) == before and not (tmp_path / "missing").exists()


def test_a_call_that_fails_at_once_leaves_the_path_to_the_mended_call(tmp_path):
    positive = lambda xs: np.where(xs[:, 0] > 0, 0.0, -np.inf)  # noqa: E731
    with pytest.raises(ValueError, match="x0 must have positive density"):
        chains(tmp_path / "a", positive, x0=[-1, 0])
    assert chains(tmp_path / "a", positive, x0=[1, 0]).stopped_by == "num_samples"
    with pytest.raises(ValueError, match="rank must be"):
        pb.DIRT(positive, PRIOR, rank=0, store=tmp_path / "b")
    assert chains(tmp_path / "b").stopped_by == "num_samples"


def test_a_model_may_change_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = chains("run.zarr", lambda xs: monkeypatch.chdir(tmp_path.parent) or xs[:, 0])
    assert_array_equal(pb.load(tmp_path / "run.zarr").draws, result.draws)


@pytest.mark.parametrize(
    ("message", "action"),
    [
        ("store must be a path, not int", lambda path: chains(3)),
        ("store is no path", lambda path: chains("")),
        ("must be a directory on this machine", lambda path: chains("s3://bucket/run")),
        ("checkpoint_seconds must be", lambda path: pb.Store(path, checkpoint_seconds=-1)),
        ("tolerance must not be", lambda path: chains(pb.Store(path, tolerance=np.nan))),
        ("store must be given", lambda path: sampler(normal_problem(1), walk()).stream()),
        ("no run to extend", lambda path: sampler(normal_problem(1), walk(), store=path).extend(1)),
        ("coordinate must be one of", lambda path: chains(path) and pb.load(path).column("c")),
        ("coordinate must be one of", lambda path: chains(path) and pb.load(path).column(2)),
    ],
)
def test_bad_input_is_refused_by_name(message, action, tmp_path):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        action(tmp_path)


def test_a_store_is_a_path_and_pickles(tmp_path):
    store = pb.Store(tmp_path, max_seconds=1e-9)
    assert Path(store) == store.path == tmp_path
    with pytest.raises(TimeoutError):
        chains(pickle.loads(pickle.dumps(store)))
    assert pb.load(store).settings["num_samples"] == "40" and not hasattr(pb.load(store), "sumary")


def test_a_store_of_the_first_format_is_read_and_resumed(tmp_path):
    # `chains(path, callback=halfway)` made it, and a second call that failed at step 40.
    store = shutil.copytree(FIXTURES, tmp_path / "run.zarr")
    loaded, expected, points = pb.load(store), chains(None), []
    assert (loaded.status, loaded.shape, loaded.seed) == ("stopped", (2, 30, 2), 1)
    assert_allclose(loaded.draws, expected.draws[:, :30], rtol=1e-12)
    resumed = chains(store, lambda xs: points.extend(xs) or standard_normal(xs))
    assert_allclose(resumed.draws, expected.draws, rtol=1e-12)
    # Three points check the model. On a processor that rounds otherwise, the journal's 20
    # evaluations are made again.
    assert resumed.evaluations == expected.evaluations and len(points) in (23, 43)


def test_a_prior_that_moves_by_little_of_its_location_is_another(tmp_path):
    def dated(mean, sd):
        return chains(tmp_path, lambda xs: 0 * xs[:, 0], pb.Prior([pb.Normal(mean, sd)]), qoi=None)

    first = dated(2459000.5, 0.01)
    assert_array_equal(dated(2459000.5, 0.01).xs, first.xs)
    for changed in (2459000.502, 0.01), (2459000.5, 0.009):
        with pytest.raises(ValueError, match="prior in detail was"):
            dated(*changed)


@pytest.mark.parametrize("seed", range(6))
def test_a_penalty_does_not_hide_a_changed_model(seed, tmp_path):
    def ordered(data):
        return lambda xs: np.where(xs[:, 0] < xs[:, 1], -((xs - data) ** 2).sum(axis=1), -1e30)

    chains(tmp_path, ordered(0), seed=seed, chains=1)
    with pytest.raises(ValueError, match="another model"):
        chains(tmp_path, ordered(3), seed=seed, chains=1)


def test_a_wider_support_is_another_model(tmp_path):
    def cut_at(end):
        def model(xs):
            return np.where(xs[:, 0] < end, -(xs[:, 0] ** 2), -np.inf)

        return pb.sample(model, pb.Gaussian(0), ess=400, vectorized=True, store=tmp_path, **QUIET)

    cut_at(0)
    with pytest.raises(ValueError, match="another model"):
        cut_at(5)


def test_a_run_that_time_stopped_is_finished_before_it_is_extended(tmp_path):
    def script(path, **limit):
        chains = sampler(normal_problem(2), walk(1.0), 200, store=path, **limit)
        chains.run()
        chains.extend(20)
        return chains.extend(30)

    assert script(tmp_path / "cut", max_seconds=1e-9).stopped_by == "max_seconds"
    assert_array_equal(script(tmp_path / "cut").draws, script(tmp_path / "whole").draws)
