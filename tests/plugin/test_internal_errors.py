from tests.plugin import running

pytestmark = running.shares_the_cache

# mypy, with the rules of two ops broken.
BREAKING = """
import sys
from mypy.main import main

def broken(x, *sizes):
    raise KeyError

import typedgrad.mypy.checks.ops as ops
real = ops.find_rule
ops.find_rule = lambda name: broken if name in ("reshape", "sum") else real(name)
main(args=sys.argv[1:])
"""
PROGRAM = """
import typedgrad as tg

x = tg.zeros((2, 3))
x.sum(1)  # type: ignore[misc, unused-ignore]
x.reshape(3, 2) @ x
x @ x
"""


def test_a_fault_in_the_plugin_gives_one_note_and_the_rest_is_checked(tmp_path, report):
    running.write_project(tmp_path, {"broken_program": PROGRAM, "breaking": BREAKING})
    settings = tmp_path / "mypy.ini"
    settings.write_text(settings.read_text().replace("show_traceback = True", ""))
    output = running.run_tool(
        tmp_path, "breaking", "--cache-dir", running.CACHE, "broken_program.py"
    )
    note, error, _ = output.splitlines()
    assert note.startswith("broken_program.py:5: note: typedgrad failed to check this")
    assert "KeyError" in note and error.startswith("broken_program.py:7: error: matmul")
