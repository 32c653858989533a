"""Without the plugin, checkers accept correct programs, and still see dtype, rank and device."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

from tests.plugin import running
from tests.project.manual import blocks, programs

SOURCE = (Path(__file__).parent / "plain" / "literal_spelling.py").read_text()
LINES = SOURCE.splitlines()
WRONG = {number for number, line in enumerate(LINES, 1) if line.endswith("# wrong")}
EXAMPLES = {path.stem: path.read_text() for path in (running.ROOT / "examples").glob("*.py")}
# These have sizes as bare numbers or quoted arithmetic, and are checked with `Literal` around them.
WITH_BARE_SIZES = {"speech"}

pytestmark = pytest.mark.slow


def pyright(folder):
    output = running.run_tool(folder, "pyright", "--pythonpath", sys.executable, "--outputjson")
    return [
        (Path(one["file"]).stem, one["range"]["start"]["line"] + 1, one["message"])
        for one in json.loads(output)["generalDiagnostics"]
        if one["severity"] == "error"
    ]


def ty(folder):
    output = running.run_tool(
        folder, "ty", "check", "--python", sys.prefix, "--output-format", "concise"
    )
    found = re.findall(r"^(\w+)\.py:(\d+):\d+: (error.*)", output, re.MULTILINE)
    return [(name, int(line), message) for name, line, message in found]


def pyrefly(folder):
    (folder / "pyrefly.toml").write_text(f"python-interpreter-path = {json.dumps(sys.executable)}")
    output = running.run_tool(folder, "pyrefly", "check", "--output-format", "json")
    return [
        (Path(one["path"]).stem, one["line"], one["description"])
        for one in json.loads(output)["errors"]
        if one["severity"] == "error"
    ]


def with_literals(source):
    def standard(size):
        is_bare = isinstance(size, ast.Constant)
        return ast.parse(f"Literal[{size.value!r}]", mode="eval").body if is_bare else size

    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and re.fullmatch(r"D[1-6N]", ast.unparse(node.value)):
            sizes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            node.slice = ast.Tuple([standard(size) for size in sizes], ast.Load())
    return f"from typing import Literal\n{ast.unparse(tree)}\n"


def assert_just_the_wrong_lines(numbers):
    assert [LINES[number - 1] for number in sorted(WRONG ^ set(numbers))] == []


def test_mypy_alone(tmp_path):
    report = running.check(tmp_path, {"program": SOURCE}, plugin=False)
    assert_just_the_wrong_lines(error.line for error in report.errors["program"])


@pytest.mark.parametrize("checker", [pyright, pyrefly])
def test_just_the_wrong_lines_are_refused(checker, tmp_path):
    (tmp_path / "program.py").write_text(SOURCE)
    assert_just_the_wrong_lines(line for _, line, _ in checker(tmp_path))


def test_ty_refuses_most_wrong_lines_and_no_other(tmp_path):
    (tmp_path / "program.py").write_text(SOURCE)
    refused = {line for _, line, _ in ty(tmp_path)}
    assert refused <= WRONG
    assert len(WRONG - refused) <= 4  # It misses some dtypes and devices.


@pytest.mark.parametrize("checker", [pyright, ty, pyrefly])
def test_the_readme_the_manual_and_the_examples_pass(checker, tmp_path):
    sources = {name: with_literals(code) for name, code in programs().items()}
    for name, code in EXAMPLES.items():
        sources[name] = with_literals(code) if name in WITH_BARE_SIZES else code
    sources["readme"] = blocks("README.md", "python")[0]
    for name, code in sources.items():
        (tmp_path / f"{name}.py").write_text(code)
    assert checker(tmp_path) == []
