"""The library's modules depend on each other in the order that its front page states."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "crates/pullback/src"
STATED = re.search(r"listed before it:(.*?)\.\n", (SOURCE / "lib.rs").read_text("utf-8"), re.DOTALL)
ORDER = re.findall(r"\[`(\w+)`\]", STATED[1])


def reached_by(text, depth):
    """What a module `depth` below the root names of it, outside its comments and its tests."""
    code = re.sub(r"//.*", "", re.split(r"#\[cfg\(test\)\]\n[\w() ]*mod \w+ \{", text)[0])
    return set(re.findall(rf"(?:\bcrate::|(?:super::){{{depth}}})(\w+|\{{)", code))


def test_the_order_lists_every_module():
    assert sorted(ORDER) == sorted(path.name for path in SOURCE.iterdir() if path.is_dir())


def test_each_module_uses_only_earlier_ones():
    ahead = {}
    for place, module in enumerate(ORDER):
        for path in (SOURCE / module).rglob("*.rs"):
            depth = len(path.relative_to(SOURCE).parts) - (path.name == "mod.rs")
            reached = reached_by(path.read_text("utf-8"), depth) - set(ORDER[: place + 1])
            if reached and path.name != "tests.rs":
                ahead[str(path.relative_to(SOURCE))] = reached
    assert not ahead


def test_every_way_to_the_root_is_seen():
    text = """use crate::Map; // crate::docs
use crate::{dirt, mcmc};
fn f() { super::super::saved::load(); super::sibling(); }
#[cfg(test)]
mod tests { use crate::inference; }"""
    assert reached_by(text, 2) == {"Map", "{", "saved"}
