"""Runs the code of the manual and the examples, and follows the manual's links."""

import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from manual import FENCE, PAGES, ROOT, blocks_of, program_of

import pullback as pb

# A block that imports one of these is left out where that is not installed.
OPTIONAL = ("jax", "numba", "torch")
# These install, build for minutes, measure, or would run this test again.
COMMANDS_NOT_RUN = ("pip install", "cargo ", "scripts/bench", "scripts/test")
PAGES_NOT_RUN = ("benchmarks.md",)
# Files that a page speaks of, and does not show.
STAND_INS = {
    "command.md": {"simulator": "#!/bin/sh\necho 1 2\n", "observations.csv": "value\n1\n2\n"},
    "workers.md": {
        "simulator.py": "from pullback import *\nprior, log_likelihood = Gaussian([0]), sum\n",
        "hosts": "127.0.0.1\n",
    },
}
ENVIRONMENT = os.environ | {
    "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
    # MPI stays on this machine, whatever its name resolves to.
    "HYDRA_HOST_FILE": "hosts",
    "HYDRA_LAUNCHER": "fork",
}


def blocks(page):
    return blocks_of(page.read_text("utf-8"))


def pages_with(*languages):
    pages = [page for page in PAGES if any(block.language in languages for block in blocks(page))]
    return pytest.mark.parametrize("page", pages, ids=os.path.basename)


def missing_libraries(code):
    imported = [name for name in OPTIONAL if f"import {name}" in code]
    return [name for name in imported if not importlib.util.find_spec(name)]


def run(directory, *command):
    done = subprocess.run(
        command, cwd=directory, env=ENVIRONMENT, capture_output=True, encoding="utf-8", timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder(page, tmp_path):
    """One with the page's files."""
    for name, text in STAND_INS.get(page.name, {}).items():
        (tmp_path / name).write_text(text, "utf-8")
        (tmp_path / name).chmod(0o700)
    for block in blocks(page):
        if block.file:
            (tmp_path / block.file).write_text(block.code, "utf-8")
    return tmp_path


def test_blocks_keep_their_lines_and_other_languages_are_skipped():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  b = 2\n  ```\n"
    assert program_of(blocks_of(page)) == "\n\na = 1\n" + "\n" * 6 + "b = 2\n"


def test_every_block_is_in_a_language_that_is_run_or_is_no_program():
    known = ("python", "sh", "toml", "rust", "text", "c")  # C is only declarations.
    for page in PAGES:
        assert all(block.language in known or block.file for block in blocks(page)), page


@pages_with("python")
def test_python_blocks_run(page, folder):
    script = folder / f"{page.stem}_md.py"
    usable = [block for block in blocks(page) if not missing_libraries(block.code)]
    script.write_text(program_of(usable), "utf-8")
    run(folder, sys.executable, script)
    if missing := missing_libraries(program_of(blocks(page))):
        pytest.skip(f"all ran but what needs {missing}")


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pages_with("sh", "toml")
def test_shell_blocks_run_and_problem_files_pass_their_check(page, folder):
    made = shutil.ignore_patterns("*.zarr", "problem-*")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=made)
    for block in blocks(page):
        if block.language == "toml":
            (folder / "problem.toml").write_text(block.code, "utf-8")
            run(folder, "sh", "-c", "pullback check")
        elif block.language == "sh":
            for path in re.findall(r"(?<!\S)(?:scripts|benches|crates)/[\w./-]+", block.code):
                assert (ROOT / path).exists(), path
            if page.name not in PAGES_NOT_RUN and "#SBATCH" not in block.code:
                lines = block.code.splitlines()
                lines = [line for line in lines if not line.startswith(COMMANDS_NOT_RUN)]
                run(folder, "sh", "-ec", "\n".join(lines))
    if page.name == "command.md":
        check_the_cooling_cup(folder / "examples" / "cooling")


def check_the_cooling_cup(folder):
    """That page's run recovers the values that its observations were made with."""
    rows = json.loads(run(folder, "sh", "-c", "pullback summary --json"))["parameters"]
    for row, truth, prior_sd in zip(rows, [0.02, 21], [0.05, 3], strict=True):
        assert abs(row["mean"] - truth) < 3 * row["sd"] < prior_sd / 2


@pages_with("rust")
def test_rust_blocks_are_doc_tests(page):
    source = (ROOT / "crates/pullback-manual/src/lib.rs").read_text("utf-8")
    assert f'include_str!("../../../{page.relative_to(ROOT).as_posix()}")' in source


# test_sample.py and test_joint_map.py run these, and check what they find.
CHECKED = {ROOT / "examples" / name for name in ("lynx_hare.py", "amortised_sir.py")}
EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - CHECKED)


@pytest.mark.parametrize("example", EXAMPLES, ids=os.path.basename)
def test_example_runs_and_prints(example):
    if missing := missing_libraries(example.read_text("utf-8")):
        pytest.skip(f"it needs {missing}")
    assert run(ROOT, sys.executable, example).strip()


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """Those of its headings, by GitHub's rule."""
    found = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.append(anchor)
        yield anchor if found.count(anchor) == 1 else f"{anchor}-{found.count(anchor) - 1}"


def links(page):
    """The file and the anchor of each that is relative."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_no_link_is_dead():
    dead = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not dead


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in PAGES} - linked == {(ROOT / "README.md").resolve()}


def test_the_citation_has_the_packages_version():
    assert f"\nversion: {pb.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def public_items():
    for name in pb.__all__:
        item = getattr(pb, name)
        if callable(item):
            yield name, item
        for member in vars(item) if inspect.isclass(item) else []:
            found = getattr(item, member)
            if member[0] != "_" and (callable(found) or inspect.isdatadescriptor(found)):
                yield f"{name}.{member}", found


def test_every_public_item_has_a_docstring():
    assert [name for name, item in public_items() if not (item.__doc__ or "").strip()] == []


def test_help_shows_every_signature_with_its_defaults():
    for name, item in public_items():
        if callable(item) and item is not pb.PullbackWarning:
            parameters = inspect.signature(item).parameters.values()
            assert all(parameter.default is not ... for parameter in parameters), name
