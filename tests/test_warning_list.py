"""Compares the manual's list of warnings with the sources, in both directions.

A warning is a sentence in a Rust function that speaks of warnings or doubts, or the text of a call
to Python's `warnings.warn`. One that is worded elsewhere and only passed on is not found.
"""

import re

from manual import ROOT

TOKEN = re.compile(r"""//[^\n]*|'(?:\\.|[^\\'])'|"((?:\\.|[^\\"])*)\"""", re.DOTALL)
ERROR = re.compile(r"Error::|invalid\(|Err\(.*\)$|reason =|\.expect\(|Progress|progress\(")
# Other sentences in those functions, and clauses of warnings that are listed.
NOT_WARNINGS = ()


def rust_functions():
    """For each: its code with `"0"`, `"1"`, ... for strings and without comments; and those strings."""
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
        if re.search("warn|doubt(?!ful)", function):
            for statement in function.split(";"):
                for text in texts(ERROR.split(statement)[0], strings):
                    if len(re.sub("{.*?}", "", text).split()) >= 4:
                        yield text


def listed():
    """A pattern for each phrase in the first column."""
    section = (ROOT / "docs/diagnostics.md").read_text("utf-8").split("\n## Warnings\n")[1]
    phrases = re.findall(r"\*(.*?)\*", "".join(re.findall(r"(?m)^\|(.*?)\|", section)))
    return [".*".join(map(re.escape, phrase.split("…"))) for phrase in phrases]


def test_every_warning_in_the_sources_is_listed():
    known = re.compile("|".join([*listed(), *map(re.escape, NOT_WARNINGS)]))
    assert [text for text in warnings_in_the_sources() if not known.search(text)] == []


def test_every_listed_warning_is_in_the_sources():
    every_text = [text for function in rust_functions() for text in texts(*function)]
    source = "\n".join([*every_text, *python_warnings()])
    assert [pattern for pattern in listed() if not re.search(pattern, source)] == []
