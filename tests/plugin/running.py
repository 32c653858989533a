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
_ERROR = re.compile(r"  # (shape|dtype|device|valid-type|arg-type): (.*)")
_DTYPES = {
    "floating[_16Bit]": "f16", "floating[_32Bit]": "f32", "signedinteger[_32Bit]": "i32",
    "signedinteger[_64Bit]": "i64", "unsignedinteger[_8Bit]": "u8", "bool[bool]": "bool_",
    "float16": "f16", "float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64",
    "uint8": "u8", "bool": "bool_", "floating[Any]": "float", "Any": "?",
}  # fmt: skip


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
    """A revealed type in the words of a comment. Of a union, the Variables that are possible."""
    text = re.sub(r"\b(?:\w+\.)+(?=\w)|`-?\d+", "", revealed).replace("?", "")
    members = _members(ast.parse(text, mode="eval").body)
    return " | ".join(dict.fromkeys(_variable(m) for m in members if "Never" not in ast.unparse(m)))


def _members(node):
    if isinstance(node, ast.BinOp):
        return _members(node.left) + _members(node.right)
    return [] if ast.unparse(node) == "Any" else [node]


def _arguments(node):
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _variable(node):
    if not ast.unparse(node).startswith(("Variable[", "Parameter[", "Buffer[")):
        return _size(node)
    dtype, shape, device = (getattr(slot, "slice", slot) for slot in _arguments(node))
    dtype, device = (_DTYPES.get(ast.unparse(slot), ast.unparse(slot)) for slot in (dtype, device))
    if not isinstance(shape, ast.Subscript):
        return f"{dtype} {_DTYPES.get(shape.id, shape.id)} {device}"
    sizes = [_size(size) for size in _arguments(shape)]
    return f"{dtype} ({', '.join(sizes)}{',' * (len(sizes) == 1)}) {device}"


def _size(node):
    members = _members(node)
    text = ast.unparse(members[0]) if len(members) == 1 else "int"
    if text.startswith("*tuple"):
        return "..." if text.startswith("*tuple[int") else f"*{_size(_arguments(node.value)[0])}"
    if text.startswith("Size["):
        return _size(_arguments(members[0])[0])
    return (
        str(members[0].slice.value) if text.startswith("Literal[") else {"int": "?"}.get(text, text)
    )
