"""`pullback run`, and the commands that show or serve what it made."""

import contextlib
import csv
import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import umbridge
from commands import ECHO, SCRIPT, Folder, shell
from remote import is_running, wait_for
from scipy.stats import multivariate_normal, norm

import pullback as pb

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the models are POSIX programs")
NAMES = ["=1+1", '<b>&"draw"']
MEANS, SDS = np.array([8 / 9, 37 / 17]), np.array([9, 4.25]) ** -0.5
SHORT_CHAINS = ["ess = 400", 'name = "pcn"\nnum_samples = 10\nburn_in = 5']


@pytest.fixture
def pullback(tmp_path):
    return Folder(tmp_path)


@pytest.fixture(scope="module")
def server():
    with pb.UMBridgeServer({"forward": pb.Piece.affine([[1, 0], [0, 1], [1, 0]])}, 0) as server:
        yield ECHO, f'url = "{server.url}"'


@pytest.fixture(scope="module")
def finished(tmp_path_factory, server):
    pullback = Folder(tmp_path_factory.mktemp("finished"))
    pullback.write(*server, "\na =", f"\n'{NAMES[0]}' =", "\nb =", f"\n'{NAMES[1]}' =")
    assert "finished and converged" in pullback("run", "--map", "map.safetensors")
    return pullback


def assert_posterior(summary):
    for row, mean, sd in zip(summary["parameters"], MEANS, SDS, strict=True):
        assert abs(row["mean"] - mean) < 4 * row["standard_error"]
        assert abs(row["sd"] / sd - 1) < 4 / np.sqrt(2 * row["ess"])


def test_the_summary_has_the_exact_posterior_and_evidence(finished):
    summary = finished.summary()
    assert_posterior(summary)
    assert [row["name"] for row in summary["parameters"]] == NAMES
    covariance = np.array([[1, 0, 1], [0, 4, 0], [1, 0, 1]]) + 0.25 * np.eye(3)
    exact = multivariate_normal([0, 1, 0], covariance).logpdf([0.5, 2.25, 1.5])
    assert abs(summary["log_evidence"] - exact) < 4 * summary["log_evidence_error"]
    assert finished("run", "--map", "map.safetensors") == finished("summary", "problem.zarr/")


def test_chains_find_it_too(pullback, server):
    pullback.write(*server, "ess = 400", 'name = "adaptive-metropolis"\ness = 400\nburn_in = 300')
    pullback("run")
    assert_posterior(pullback.summary())


def test_the_export_has_every_bit_and_no_formula(finished):
    finished("export")
    text = (finished.path / "problem-draws.csv").read_text()
    header, *rows = csv.reader(text.splitlines())
    assert header[:4] == ["chain", "draw", "'" + NAMES[0], NAMES[1]]
    draws, table = pb.load(finished.path / "problem.zarr").draws, np.array(rows, dtype=float)
    assert np.array_equal(table[:, 2:4].reshape(draws.shape), draws)
    assert np.array_equal(table[:, :2], list(np.ndindex(draws.shape[:2])))
    assert "exists; give --force" in finished("export", code=1)
    assert "not a plain file" in finished("export", "-o", "problem.zarr", "--force", code=1)
    assert finished("export", "-o", "-") == text


def test_plots_keep_names_as_text(finished):
    finished("plot")
    finished("plot", "-o", "one", "-p", NAMES[1])
    for stem, names in [("problem", NAMES), ("one", NAMES[1:])]:
        for kind in ["corner", "trace"]:
            page = ElementTree.parse(finished.path / f"{stem}-{kind}.svg").getroot()
            assert {element.text for element in page} & set(NAMES) == set(names)
            assert not re.search("NaN|inf", "".join(element.get("d", "") for element in page))
    assert "exists; give --force" in finished("plot", code=1)
    assert "is not in the run" in finished("plot", "-p", "c", code=1)


@contextlib.contextmanager
def serving(pullback, *arguments):
    with pullback.start("serve", "--port", "0", *arguments) as process:
        try:
            yield process.stdout.readline().removeprefix("serving at ").strip()
        finally:
            process.terminate()
        process.communicate()
    assert process.returncode == 0


def test_a_problem_and_a_saved_map_are_served(finished, pullback, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(pullback) as url:
        assert url.startswith("http://127.0.0.1:")
        assert umbridge.HTTPModel(url, "forward")([[0.1, 0.2]]) == [[0.1, 0.2, 0.1]]
        exact = norm.logpdf([0.5, 2.25, 1.5, 0, 1], [0.1, 0.2, 0.1, 0.1, 0.2], [0.5] * 3 + [1, 2])
        found = umbridge.HTTPModel(url, "log_posterior")([[0.1, 0.2]])
        assert found[0][0] == pytest.approx(exact.sum())
    with serving(finished, "map.safetensors") as url:
        (x,), _ = pb.Map.load(finished.path / "map.safetensors").eval_irt([0.5, -1.0])
        assert umbridge.HTTPModel(url, "map")([[0.5, -1.0]])[0] == x.tolist()


def test_exit_codes_tell_the_outcomes_apart_and_no_run_is_overwritten(pullback):
    assert "does not exist" in pullback("summary", code=1)
    pullback.write(*SHORT_CHAINS, "seed = 1", "seed = 1\nmax_seconds = 1e-9")
    assert "the same command goes on" in pullback("run", code=4)
    assert pullback.summary(code=3)["status"] == "stopped"
    pullback.write(*SHORT_CHAINS)
    assert "finished and NOT converged" in pullback("run", code=3)
    before = pullback.summary(code=3)
    pullback.write(*SHORT_CHAINS, "sd = 0.5", "sd = 0.6")
    assert "another model" in pullback("run", code=1)
    pullback.write(*SHORT_CHAINS, "Normal(1, 2)", "Normal(1, 3)")
    assert "other settings" in pullback("run", code=1)
    assert pullback.summary(code=3) == before


@pytest.mark.parametrize("edited", ["problem.toml", "data.csv"])
def test_results_from_before_an_edit_come_with_a_warning(pullback, edited):
    def remarks(*arguments):
        with pullback.start(*arguments) as process:
            return process.communicate()[1]

    pullback.write(*SHORT_CHAINS)
    pullback("run", code=3)
    assert remarks("summary") == "reading problem.zarr\n"
    file = pullback.path / edited
    file.write_text(file.read_text().replace("0.5", "0.6"))
    assert "another model" in pullback("run", code=1)
    for command in [["summary"], ["export", "-o", "-"], ["plot"]]:
        assert re.findall(r"(\S+) is newer than problem.zarr", remarks(*command)) == [edited]
    assert remarks("summary", "problem.zarr") == ""


def test_crashes_stop_the_run_or_are_rejected_and_counted(pullback):
    script = "case $a in -*) echo negative >&2; exit 9;; esac; echo $a $b $a"
    pullback.write(*SHORT_CHAINS, *shell(script))
    assert re.search(r"failed at a = -\S+, b = .*: 9\n  stderr: negative", pullback("run", code=1))
    pullback.write(*SHORT_CHAINS, *shell(script, 'on_error = "reject"', "concurrency = 4"))
    assert re.search(r"failed at \d+ of \d+ points", pullback("run", "--store", "other", code=3))
    assert pb.load(pullback.path / "other").draws[..., 0].min() > 0


def test_a_run_that_a_crash_stopped_goes_on_by_rejecting_and_not_the_other_way(pullback):
    script = "case $a in -1.*) exit 9;; esac; echo $a $b $a"
    limit = ["ess = 400", "max_evaluations = 200"]
    pullback.write(*limit, *shell(script))
    assert 'on_error = "reject"' in pullback("run", code=1)
    pullback.write(*limit, *shell(script, 'on_error = "reject"', "concurrency = 2"))
    assert pullback("run", code=3) == pullback("run", "--store", "at-once", code=3)
    pullback.write(*limit, *shell(script))
    assert "on_error was Reject" in pullback("run", code=1)


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly_and_the_run_resumes_to_the_same_draws(pullback, sign):
    # After 30 calls each hangs, in a child of its own, for as long as the file `hang` is there.
    script = "if test -e hang && test $(wc -l < calls) -gt 30; then sleep 99 & echo $! >> hung"
    script += "; wait; fi; echo >> calls; echo $a $b $a"
    pullback.write(*SHORT_CHAINS, *shell(script, "concurrency = 3", 'on_error = "reject"'))
    hang, calls, hung = (pullback.path / name for name in ["hang", "calls", "hung"])
    for file in hang, calls, hung:
        file.touch()
    with pullback.start("run") as process:
        try:
            wait_for(hung.read_text)
        finally:
            process.send_signal(sign)
        _, err = process.communicate()
    assert process.returncode == 128 + sign and "The work is kept" in err and "rejected" not in err
    wait_for(lambda: not any(is_running(int(pid)) for pid in hung.read_text().split()))
    hang.unlink()
    pullback("run", code=3)
    # Besides the check of the model, only calls that were in flight may be repeated.
    assert len(calls.read_text()) <= pullback.summary(code=3)["evaluations"] + 1 + 3
    pullback.write(*SHORT_CHAINS)
    pullback("run", "--store", "at-once", code=3)
    assert pullback("export", "at-once", "-o", "-") == pullback("export", "-o", "-")


def test_programs_run_together_whatever_the_cores(pullback):
    script = "echo >> begun; until test $(wc -l < begun) -ge 6; do sleep 0.02; done; echo $a $b $a"
    changes = ["ess = 400", 'name = "pcn"\nchains = 6\nnum_samples = 1\nburn_in = 0']
    pullback.write(*changes, *shell(script, "concurrency = 6", "timeout = 20"))
    pullback("run", code=3)


def test_a_terminal_gets_a_bar(pullback):
    pullback.write(*SHORT_CHAINS)
    (ours, theirs), shown = os.openpty(), b""
    options = {"cwd": pullback.path, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([SCRIPT, "run"], stdout=theirs, stderr=theirs, **options):
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while text := terminal.read(4096):
                shown += text
    assert re.search(rb"\d+ model calls +\[[=> ]{20}\]", shown)
