"""The rules that keep the source readable."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "typedgrad"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path for path in sorted(PACKAGE.rglob("*.py"))}
# From the top down. A module imports from its own floor and those below.
FLOORS = [
    {"__init__", "_exports", "__main__", "cli", "lsp"},
    {"train", "testing"},
    {"data", "io"},
    {"nn", "optim", "distributions", "fft", "linalg"},
    {"ops", "jit", "formula"},
    {"core", "dims"},
    {"annotations"},
    {"backends"},
    {"context"},
    {"infer"},
    {"rules"},
]
FLOOR_OF = {name: height for height, names in enumerate(reversed(FLOORS)) for name in names}
# Variable's operators call ops.
SEAM = ("core/variable.py", "typedgrad.ops.methods")


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            whole = node.module == "typedgrad"
            yield from (f"typedgrad.{a.name}" if whole else node.module for a in node.names)


@pytest.mark.parametrize("name", SOURCES)
def test_imports_point_down(name):
    own = Path(name).parts[0].removesuffix(".py")
    for module in imported_by(SOURCES[name]):
        root, part, *_ = (*module.split("."), "__init__")
        assert root not in ("torch", "jax", "tinygrad")
        if root != "typedgrad" or part == own or (name, module) == SEAM:
            continue
        if own in ("mypy", "infer"):
            assert part in ("rules", "infer"), module
        else:
            assert FLOOR_OF[part] <= FLOOR_OF[own], module


def test_few_files_ask_whether_the_run_is_dry():
    """Others mark what a dry run must skip, with `@effect` or `@real_work`."""
    asking = [name for name, path in SOURCES.items() if b"is_dry()" in path.read_bytes()]
    assert len(asking) <= 8, asking


def test_importing_opens_no_driver_and_compiles_nothing(tmp_path):
    program = "import sys, typedgrad; typedgrad.OpenCL(); typedgrad.CUDA(); print(*sys.modules)"
    environment = os.environ | {"TYPEDGRAD_CACHE": str(tmp_path), "PYTHONPATH": str(PACKAGE.parent)}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    heavy = {"pyopencl", "cupy", "torch", "mypy", "beartype", "jaxtyping", "tqdm", "matplotlib"}
    assert not heavy & set(loaded.split())
    assert not list(tmp_path.iterdir())
