"""The command on every system, with a simulator that needs no POSIX program."""

import json
import sys

import numpy as np
from commands import ECHO, Folder

import pullback as pb

# It prints as programs on Windows may: a byte-order mark, and CRLF.
SIMULATOR = r"""
import sys
a, b = input().split()
sys.stdout.buffer.write(f"{a}\r\n{b}\r\n{sys.argv[1]}\r\n".encode("utf-8-sig"))
"""


def test_a_program_is_run_stored_and_exported_in_a_folder_of_any_name(tmp_path):
    (path := tmp_path / "Zürich 東京 (2)").mkdir()
    (path / "my model.py").write_text(SIMULATOR)
    command = [sys.executable, "-S", "{folder}/my model.py", "{a}"]
    chains = 'name = "pcn"\nchains = 2\nnum_samples = 4\nburn_in = 0'
    pullback = Folder(path)
    model = f"command = {json.dumps(command)}\nscratch = true\nconcurrency = 2"
    pullback.write(ECHO, model, "ess = 400", chains)
    assert pullback("run", code=3) == pullback("run", code=3)
    table = np.loadtxt(pullback("export", "-o", "-").splitlines(), delimiter=",", skiprows=1)
    assert np.array_equal(table[:, 2:4], pb.load(path / "problem.zarr").xs)


def test_a_program_that_outlasts_its_timeout_is_killed(tmp_path):
    command, pullback = [sys.executable, "-c", "import time; time.sleep(600)"], Folder(tmp_path)
    pullback.write(ECHO, f"command = {json.dumps(command)}\ntimeout = 0.2")
    assert "killed after the timeout" in pullback("check", code=1)
