"""Reads the corpus: faulty programs, each with a mended twin, in the .txt files beside this one.

=== name                  starts a program. After the name, "(runs)" says that only mypy can see
                          the fault.
-line                     is only in the faulty program, and
+line                     only in its twin. Before a space, the mark stands for a space.
line  # shape: 5408 B     is where the error is, with its code and words of its message.
"""

import ast
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

PRELUDE = """\
import json
import math
from dataclasses import dataclass
from typing import Any, Final, Generic, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Float32, Int

import typedgrad as tg
from typedgrad import CPU, D0, D1, D2, D3, D4, DN, OpenCL, Variable, bool_, f32, f64, i64
from typedgrad import nn, optim
from typedgrad.dims import B, C, D, Dev, F, H, Hidden, In, L, Lead, N, Out, S, T, V, W

"""
_CONSTANTS = """\
u_epochs, u_seed, u_patience, u_every, u_tries = 2, 1, 3, 5, 7
u_batch = 64
u_count = len(__name__)
assert u_count == len(__name__)
"""
_TESTS = """\
assert u_count != 0 and u_epochs == 2
if u_count == u_batch or u_count != len(__name__):
    raise ValueError
for u_step in range(u_count):
    if u_step == u_every:
        continue
"""
_EXPECTED = re.compile(r"  # (shape|dtype|device): (.*)")


class Program(NamedTuple):
    name: str
    note: str
    faulty: str
    mended: str
    line: int
    code: str
    words: str


def _version(body, kept, dropped):
    lines = [line for line in body.splitlines() if not line.startswith(dropped)]
    unmarked = (re.sub(rf"^\{kept}( ?)", r"\1\1", line) for line in lines)
    return PRELUDE + "\n".join(unmarked).strip() + "\n"


def _read(text):
    heading, _, body = text.partition("\n")
    name, _, note = heading.partition(" ")
    faulty, mended = _version(body, "-", "+"), _version(body, "+", "-")
    (found,) = _EXPECTED.finditer(faulty)
    line = faulty.count("\n", 0, found.start()) + 1
    faulty, mended = _EXPECTED.sub("", faulty), _EXPECTED.sub("", mended)
    return Program(name, note.strip("()"), faulty, mended, line, found[1], found[2])


def with_unrelated_statements(source):
    """The program with constants at its top, and tests that say nothing of its sizes in each
    function. Returns it with a function from its line numbers to the old ones."""
    inserted = {PRELUDE.count("\n") + 1: _CONSTANTS}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and node.body[0].lineno > node.lineno:
            first = node.body[0]
            line = min([first.lineno, *(d.lineno for d in getattr(first, "decorator_list", ()))])
            inserted[line] = textwrap.indent(_TESTS, " " * first.col_offset)
    lines, numbers = [], []
    for number, line in enumerate(source.splitlines(), 1):
        added = [*inserted.get(number, "").splitlines(), line]
        lines += added
        numbers += [number] * len(added)
    return "\n".join(lines) + "\n", lambda line: numbers[line - 1]


PROGRAMS = [
    _read(text)
    for path in sorted(Path(__file__).parent.glob("*.txt"))
    for text in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]
]
