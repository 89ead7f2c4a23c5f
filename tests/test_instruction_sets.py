"""The choice of SIMD instructions. `scripts/test` runs the Rust tests under each."""

import os
import subprocess
import sys

import numpy as np

import pullback as pb

PROGRAM = """
import sys, numpy as np, pullback as pb
print(pb.instruction_set, *pb.DIRT.load(sys.argv[1]).eval_irt(np.eye(3))[0].ravel())
"""


def run_with(name, *arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    environment = {**os.environ, "PULLBACK_SIMD": name}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_saved_map_is_the_same_without_simd(tmp_path):
    def potential(xs):
        return 0.5 * (xs**2).sum(axis=1) + (xs[:, 1] - xs[:, 0] * xs[:, 2]) ** 2

    dirt = pb.DIRT(potential, pb.Gaussian([0, 0, 0]), rank=5, betas=[1], seed=1, verbose=False)
    dirt.save(tmp_path / "map")
    name, *values = run_with("Scalar", tmp_path / "map").stdout.split()
    assert name == "scalar"
    expected = dirt.eval_irt(np.eye(3))[0].ravel()
    np.testing.assert_allclose(np.array(values, float), expected, atol=1e-10)


def test_an_unknown_instruction_set_is_refused():
    assert "PULLBACK_SIMD must be one of scalar" in run_with("mmx").stderr
