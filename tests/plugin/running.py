"""Runs mypy on programs, and reads what their comments expect of it.

line  # is: f32 (B, 10) CPU    the type of the first name that the line assigns; ? is unknown
line  # shape: 5408 B          an error here, with its code and words of its message
"""

import ast
import collections
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]

# Tests that run mypy share a cache, since filling one takes most of their time.
CACHE = ROOT / ".mypy_cache" / "tests"
shares_the_cache = pytest.mark.xdist_group("mypy")

_MESSAGE = re.compile(r"(\w+)\.py:(\d+): (error|note): (.*?)(?:  \[([\w-]+)\])?$", re.MULTILINE)
_ERROR = re.compile(
    r"  # (shape|dtype|device|valid-type|arg-type|attr-defined|call-arg|operator): (.*)"
)
_VARIABLE = re.compile(r"(?:Variable|Parameter|Buffer)\[(.*?), (\(.*\)|\w+), (\w+)\]")


class Error(NamedTuple):
    line: int
    code: str
    message: str


class Report:
    """mypy's output, by module."""

    def __init__(self, output):
        self.output = output
        self.errors = collections.defaultdict(list)
        self.types = collections.defaultdict(dict)
        for module, line, severity, message, code in _MESSAGE.findall(output):
            if severity == "error":
                self.errors[module].append(Error(int(line), code, message))
            elif message.startswith("Revealed type is"):
                self.types[module][int(line)] = message.split('"')[1]


def write_project(folder, sources, plugin=True, settings="strict = True"):
    lines = ["[mypy]", settings, "allow_redefinition = True", "show_traceback = True"]
    (folder / "mypy.ini").write_text("\n".join(lines + ["plugins = typedgrad.mypy"] * plugin))
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)


def run_tool(folder, *arguments, path=()):
    # On the import path, as if installed, so that mypy reports on the programs alone.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    command = [sys.executable, "-m", *map(str, arguments)]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stdout + run.stderr
    return run.stdout


def check(folder, sources, plugin=True):
    """What `mypy --strict` says about some modules, given by name."""
    write_project(folder, sources, plugin)
    cache = CACHE if plugin else CACHE.with_name("tests-plain")
    return Report(run_tool(folder, "mypy", "--cache-dir", cache, "."))


def revealing(source):
    """The program with `reveal_type` on each line that expects a type. Lines keep their numbers."""
    ends = {
        node.end_lineno: node for node in ast.walk(ast.parse(source)) if type(node) is ast.Assign
    }
    lines = source.splitlines()
    for number, line in enumerate(lines, 1):
        if "  # is: " in line:
            name = next(n for n in ast.walk(ends[number].targets[0]) if type(n) is ast.Name).id
            lines[number - 1] = line.replace("  # is: ", f"; reveal_type({name})  # is: ")
    return "\n".join(lines) + "\n"


def expected_types(source):
    lines = enumerate(source.splitlines(), 1)
    return {number: line.partition("  # is: ")[2] for number, line in lines if "  # is: " in line}


def expected_errors(source):
    found = ((n, _ERROR.search(line)) for n, line in enumerate(source.splitlines(), 1))
    return [Error(number, *match.groups()) for number, match in found if match]


def assert_errors(found, expected):
    assert [error[:2] for error in found] == [error[:2] for error in expected], found
    for error, wanted in zip(found, expected, strict=True):
        for word in wanted.message.split():
            assert re.search(rf"(?<!\w){re.escape(word)}(?!\w)", error.message), (word, error)


def described(revealed):
    """A revealed type in the words of a comment."""
    members = [one for one in revealed.split(" | ") if one != "Any"]
    text = " | ".join(dict.fromkeys(_VARIABLE.sub(r"\1 \2 \3", one) for one in members))
    return re.sub(r"\b(Any|int)\b", "?", text.replace("floating[Any]", "float"))
