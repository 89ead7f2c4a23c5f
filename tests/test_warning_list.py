"""Compares the manual's list of warnings with the sources, in both directions.

A warning is a sentence in a Rust function that speaks of warnings or doubts, or the text of a call
to Python's `warnings.warn`. One that is worded elsewhere and only passed on is not found.
"""

import re

from manual import ROOT

TOKEN = re.compile(r"""//[^\n]*|'(?:\\.|[^\\'])'|"((?:\\.|[^\\"])*)\"""", re.DOTALL)
# What follows one of these in a statement is an error's text, or the end of a warning.
OTHER_TEXT = re.compile(r"Error::|invalid\(|reason =|advice =|signature =|\.expect\(")
# Other sentences in those functions.
NOT_WARNINGS = (
    "another decimal mark",
    "could be {point} or {comma}",
    "(chain, draw, d)",
    "each end of the support",
    "parts of the prior's size",
    "a distance from 0 to 1",
    "was still finding new ones",
    "`pullback run` makes it",
    "The model was given",
    "to match potentials",
)


def rust_functions():
    """The code of each, without comments and with strings as indices; and those strings."""
    for path in ROOT.glob("crates/*/src/**/*.rs"):
        if path.stem != "tests":
            strings = []

            def mask(token, strings=strings):
                if token[1] is None:
                    return ""
                strings.append(re.sub(r"\\\n\s*", "", token[1]))
                return f'"{len(strings) - 1}"'

            code = TOKEN.sub(mask, path.read_text("utf-8").split("#[cfg(test)]\nmod tests {")[0])
            for function in re.split(r"(?=\bfn )", code):
                yield function, strings


def texts(code, strings):
    return [strings[int(index)] for index in re.findall(r'"(\d+)"', code)]


def python_warnings():
    for path in ROOT.glob("python/**/*.py"):
        yield from re.findall(r'warnings\.warn\(\s*f?"(.*?)"', path.read_text("utf-8"))


def warnings_in_the_sources():
    yield from python_warnings()
    for function, strings in rust_functions():
        yield from (text for text in texts(function, strings) if re.match("warning: [^{]", text))
        if re.search(r"warn|doubt|_note\(", function) and not function.startswith("fn fmt("):
            for statement in function.split(";"):
                for text in texts(OTHER_TEXT.split(statement)[0], strings):
                    if len(re.sub("{.*?}", "", text).split()) >= 5:
                        yield text


def listed():
    """A pattern for each phrase in the first column."""
    section = (ROOT / "docs/diagnostics.md").read_text("utf-8").split("\n## Warnings\n")[1]
    phrases = re.findall(r"\*(.*?)\*", "".join(re.findall(r"(?m)^\|(.*?)\|", section)))
    return [".*".join(map(re.escape, phrase.split("…"))) for phrase in phrases]


def test_every_warning_in_the_sources_is_listed():
    known = re.compile("|".join([*listed(), *map(re.escape, NOT_WARNINGS)]))
    assert [text for text in warnings_in_the_sources() if not known.search(text)] == []


def test_every_listed_warning_is_found_in_the_sources():
    # The text of the error `OutOfTime` also serves as a warning.
    out_of_time = (ROOT / "crates/pullback/src/store/ledger.rs").read_text("utf-8")
    found = "\n".join([*warnings_in_the_sources(), *re.findall(r"#\[error.*", out_of_time)])
    assert [pattern for pattern in listed() if not re.search(pattern, found)] == []
