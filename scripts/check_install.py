"""Installs pullback as a stranger would, outside the checkout, and runs the main job with it.

    python scripts/check_install.py                     # every way; it builds five times
    python scripts/check_install.py sdist crate
    python scripts/check_install.py --built dist        # the wheel in that folder

The ways that go through git take the last commit, not the working tree.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each interface solves the same problem: a N(0, 1) prior, and one observation of 1 with noise 0.5.
MEAN, SD, ESS = 0.8, math.sqrt(0.2), 1000

PYTHON_JOB = f"""
import pullback as pb
result = pb.sample(lambda x: -2 * (x[0] - 1) ** 2, pb.Prior([pb.Normal(0, 1)]), ess={ESS}, seed=1)
assert result.converged
print(result.mean()[0], result.variance()[0] ** 0.5)
"""

RUST_JOB = f"""
use pullback::distribution::{{Law, Prior}};
use pullback::{{SampleEstimator, SampleOptions, Silent, sample}};

fn main() -> Result<(), Box<dyn std::error::Error>> {{
    let prior = Prior::new(vec![Law::normal(0.0, 1.0)?])?;
    let options = SampleOptions {{ ess: {ESS}, seed: Some(1), ..Default::default() }};
    let log_likelihood = |x: &[f64]| -2.0 * (x[0] - 1.0).powi(2);
    let result = sample(&log_likelihood, std::sync::Arc::new(prior), &options, &Silent)?;
    assert!(result.converged());
    println!("{{}} {{}}", result.mean()[0], result.variance()[0].sqrt());
    Ok(())
}}
"""

PROBLEM = f"""
parameters.level = "Normal(0, 1)"
model = {{ command = ["echo", "{{level}}"], concurrency = 2 }}
observations = {{ file = "observations.csv", column = "value" }}
noise.sd = 0.5
method = {{ ess = {ESS}, seed = 1 }}
"""


def run(folder: Path, *command: str | Path) -> str:
    """What the command prints, in an environment that cannot lead it back to the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def check(interface: str, mean: float, sd: float) -> None:
    allowed = 4.5 * SD / math.sqrt(ESS)
    if not (abs(mean - MEAN) < allowed and abs(sd - SD) < allowed):
        sys.exit(f"{interface} found {mean} ± {sd}, not {MEAN} ± {SD}")


def check_command(folder: Path, programs: Path) -> None:
    command = shutil.which("pullback", path=programs) or sys.exit(f"no command in {programs}")
    (folder / "problem.toml").write_text(PROBLEM)
    (folder / "observations.csv").write_text("value\n1\n")
    for verb in ("run", "plot", "export"):
        run(folder, command, verb)
    found = json.loads(run(folder, command, "summary", "--json"))["parameters"][0]
    check("the command", found["mean"], found["sd"])


def environment(folder: Path, *requirements: str | Path) -> Path:
    """The Python of a new environment that has only these."""
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(folder, python, "-m", "pip", "install", *requirements)
    return python


def check_package(folder: Path, requirement: str | Path) -> None:
    python = environment(folder, requirement)
    check("Python", *map(float, run(folder, python, "-c", PYTHON_JOB).split()))
    example = (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    run(folder, python, "-c", example)
    check_command(folder, python.parent)


def built(folder: Path, *options: str) -> Path:
    python = environment(folder / "builder", "maturin")
    run(ROOT, python, "-m", "maturin", *options, "--out", folder / "dist")
    [file] = (folder / "dist").iterdir()
    return file


def cargo_install(folder: Path) -> None:
    run(folder, "cargo", "install", "--git", ROOT.as_uri(), "--root", folder, "pullback-cli")
    check_command(folder, folder / "bin")


def git_dependency(folder: Path) -> None:
    run(folder, "cargo", "init", "--name", "stranger")
    run(folder, "cargo", "add", "--git", ROOT.as_uri(), "pullback")
    (folder / "src" / "main.rs").write_text(RUST_JOB)
    check("Rust", *map(float, run(folder, "cargo", "run").split()))


WAYS: dict[str, Callable[[Path], None]] = {
    "wheel": lambda folder: check_package(folder, built(folder, "build", "--release")),
    "sdist": lambda folder: check_package(folder, built(folder, "sdist")),
    "git": lambda folder: check_package(folder, f"git+{ROOT.as_uri()}"),
    "cargo": cargo_install,
    "crate": git_dependency,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("ways", nargs="*", help=", ".join(WAYS))
    parser.add_argument("--built", type=Path, help="a folder that holds one wheel")
    options = parser.parse_args()
    if unknown := set(options.ways) - set(WAYS):
        parser.error(f"the ways are {', '.join(WAYS)}, not {', '.join(unknown)}")
    ways = {name: WAYS[name] for name in options.ways or WAYS}
    if options.built:
        wheels = list(options.built.resolve().glob("*.whl"))
        if len(wheels) != 1 or options.ways:
            parser.error(f"--built stands alone, and needs one wheel, not {len(wheels)}")
        ways = {wheels[0].name: lambda folder: check_package(folder, wheels[0])}
    for name, way in ways.items():
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as temporary:
            way(Path(temporary))
        print(f"{name}: right, in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
