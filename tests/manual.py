"""The pages of the manual, and the blocks of code in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    language: str
    code: str
    lines_before: int

    @property
    def file(self):
        """The file that it is, if its first line is a comment with only that name."""
        named = re.match(r"# (\w+\.\w+)\n", self.code)
        return named and named[1]


def blocks_of(text):
    return [
        Block(
            found[2],
            re.sub(f"(?m)^{found[1]}", "", found[3]),
            text.count("\n", 0, found.start(3)),
        )
        for found in FENCE.finditer(text)
    ]


def program_of(blocks):
    """The Python blocks as one program, each on the lines that it has in its page."""
    program = ""
    for block in blocks:
        if block.language == "python" and not block.file:
            program += "\n" * (block.lines_before - program.count("\n")) + block.code
    return program
