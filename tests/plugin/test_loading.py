"""mypy loads the plugin without the library, and the library still works in its process."""

import subprocess
import sys

from tests.plugin.running import ROOT

PROGRAM = """
import sys, mypy.build, typedgrad.mypy
from typedgrad.rules.registry import find_rule
assert find_rule("conv2d") and "numpy" not in sys.modules

from typedgrad.nn import Linear
assert (Linear(2, 3).weight + 1).shape == (3, 2)
import typedgrad as tg
assert all(hasattr(tg, name) for name in tg.__all__) and not hasattr(tg, "no_such_name")
assert callable(tg.jit)
"""


def test_the_library_is_imported_only_when_it_is_asked_for():
    run = subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
