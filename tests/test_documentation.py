"""Runs the Python code of the README, the manual and the examples."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def program_of(page):
    """The page's Python blocks as one program, each on the lines that it has in the page."""
    program = ""
    for block in BLOCK.finditer(page):
        program += "\n" * (page.count("\n", 0, block.start(2)) - program.count("\n"))
        program += re.sub(f"(?m)^{block[1]}", "", block[2])
    return program


def run(script, directory):
    done = subprocess.run(
        [sys.executable, script], cwd=directory, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_blocks_keep_their_lines_and_other_languages_are_skipped():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  b = 2\n  ```\n"
    assert program_of(page) == "\n\na = 1\n" + "\n" * 6 + "b = 2\n"


PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=os.path.basename,
)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(program_of(page.read_text("utf-8")), "utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize(
    ("page", "library"), [("mcmc.md", "numba"), ("coming-from.md", "torch"), ("models.md", "jax")]
)
def test_blocks_marked_py_run_where_their_library_is_installed(page, library, tmp_path):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    text = (ROOT / "docs" / page).read_text("utf-8").replace("```py\n", "```python\n")
    (tmp_path / "page.py").write_text(program_of(text), "utf-8")
    run(tmp_path / "page.py", tmp_path)


# test_sample.py and test_joint_map.py run these, and check what they find.
CHECKED = {ROOT / "examples" / name for name in ("lynx_hare.py", "amortised_sir.py")}
EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - CHECKED)


@pytest.mark.parametrize("example", EXAMPLES, ids=os.path.basename)
def test_example_runs_and_prints(example):
    if "import numba" in example.read_text("utf-8") and not importlib.util.find_spec("numba"):
        pytest.skip("numba is not installed")
    assert run(example, ROOT).strip()
