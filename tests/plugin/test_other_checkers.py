"""Without the plugin, checkers still see dtype, rank and device."""

import json
import sys
from pathlib import Path

import pytest

from tests.plugin import running

SOURCE = (Path(__file__).parent / "plain" / "literal_spelling.py").read_text()
LINES = SOURCE.splitlines()

pytestmark = pytest.mark.slow


def assert_just_the_wrong_lines(numbers):
    wrong = {number for number, line in enumerate(LINES, 1) if line.endswith("# wrong")}
    assert [LINES[number - 1] for number in sorted(wrong ^ set(numbers))] == []


def test_mypy_alone(tmp_path):
    report = running.check(tmp_path, {"program": SOURCE}, plugin=False)
    assert_just_the_wrong_lines(error.line for error in report.errors["program"])


def test_pyright(tmp_path):
    (tmp_path / "program.py").write_text(SOURCE)
    output = running.run_tool(tmp_path, "pyright", "--pythonpath", sys.executable, "--outputjson")
    found = json.loads(output)["generalDiagnostics"]
    assert_just_the_wrong_lines(one["range"]["start"]["line"] + 1 for one in found)
