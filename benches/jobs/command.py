"""Running the `pullback` command, as the Python package installs it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from common import compile_c


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "pullback", *arguments], capture_output=True)
    # 3 is a run that has not converged.
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr.decode())


def write_problem(d, data, method="", name="problem.toml"):
    compile_c(Path(__file__).with_name("simulator.c"), Path("simulator"))
    Path("data.csv").write_text("value\n" + "".join(f"{np.sin(at)}\n" for at in range(data)))
    parameters = "".join(f'p{at} = "Normal(0, 1)"\n' for at in range(d))
    Path(name).write_text(
        f'[parameters]\n{parameters}[model]\ncommand = ["./simulator", "{data}"]\n'
        '[observations]\nfile = "data.csv"\ncolumn = "value"\n[noise]\nsd = 1\n'
        f"[method]\nseed = 1\n{method}"
    )
