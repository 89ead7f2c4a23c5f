"""Runs the `pullback` script that the package installs, on a small linear problem."""

import json
import subprocess
import sysconfig
from pathlib import Path

SCRIPT = Path(sysconfig.get_path("scripts")) / "pullback"

# Its outputs are its parameters, so the posterior is known, and echo is all the simulator it needs.
PROBLEM = """
[parameters]
a = "Normal(0, 1)"
b = "Normal(1, 2)"

[model]
command = ["echo", "{a}", "{b}", "{a}"]

[observations]
file = "data.csv"
column = "y"

[noise]
sd = 0.5

[method]
ess = 400
seed = 1
"""
ECHO = 'command = ["echo", "{a}", "{b}", "{a}"]'
DATA = "t,y,error\n1,0.5,0.1\n2,2.25,0.2\n3,1.5,0.4\n"


class Folder:
    def __init__(self, path):
        self.path = path
        self.write()

    def write(self, *changes, data=DATA):
        """The problem, with each pair of `changes` as an old and a new text."""
        text = PROBLEM
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (self.path / "problem.toml").write_bytes(text.encode())
        (self.path / "data.csv").write_bytes(data.encode())

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([SCRIPT, *arguments], cwd=self.path, **pipes)

    def __call__(self, *arguments, code=0):
        """What it printed: on stdout, or on stderr if it failed."""
        with self.start(*arguments) as process:
            try:
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
        assert process.returncode == code, out + err
        return out if code in (0, 3) else err

    def summary(self, *arguments, code=0):
        return json.loads(self("summary", "--json", *arguments, code=code))


def shell(script, *settings):
    """The change that makes the model a script, which finds the parameters in $a and $b."""
    return ECHO, "\n".join([f"command = ['sh', '-c', '''read a b; {script}''']", *settings])
