"""The command for a real GPU, on a machine that has few packages and another one named `tests`."""

import importlib.metadata
import os
import re
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.gpu.on_hardware import DEVICE_TESTS, NEEDED, ROOT, run_tests

pytestmark = pytest.mark.slow
SITE = """
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = classmethod(
    lambda _, name, *more, **options: None if name in {hidden} else find(name, *more, **options)
)
"""


def with_requirements(name):
    try:
        listed = map(Requirement, importlib.metadata.requires(name) or ())
    except importlib.metadata.PackageNotFoundError:
        return set()
    needed = [one.name for one in listed if not one.marker or one.marker.evaluate({"extra": ""})]
    return {canonicalize_name(name)}.union(*map(with_requirements, needed))


@pytest.fixture
def bare(tmp_path):
    """Runs Python with only what the command may need. PyOpenCL stands in for CuPy."""
    kept = {"typedgrad", "pocl-binary-distribution"}.union(
        *map(with_requirements, [*NEEDED, "pyopencl"])
    )
    hidden = {
        module
        for module, owners in importlib.metadata.packages_distributions().items()
        if not kept & {*map(canonicalize_name, owners)} and module not in ("tests", "benchmarks")
    }
    assert {"beartype", "mypy", "xdist"} <= hidden
    (tmp_path / "sitecustomize.py").write_text(SITE.format(hidden=hidden))
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/__init__.py").touch()
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*arguments, **more):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=variables | more,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
        return done.stdout

    return run


def test_a_part_runs(bare):
    longest = " ".join(f"--deselect={path}" for path in DEVICE_TESTS if "fused" not in path)
    command = ("-m", "tests.gpu.on_hardware", "opencl", "--part", "kernels", "--jobs", "2")
    output = bare(*command, PYTEST_ADDOPTS=longest)
    assert int(re.findall(r"(\d+) passed", output)[-1]) > 10 and "left out" not in output


def test_the_op_table_and_the_benchmarks_need_no_other_package(bare):
    bare("-m", "pytest", "--collect-only", "--targets=cuda", *DEVICE_TESTS)
    program = (
        "import sys, types; sys.modules['cupy'] = types.ModuleType('cupy')\n"
        "from benchmarks import __main__, registry; registry.load()\n"
        "from benchmarks.contenders import ours, ours_jitted, pytorch\n"
        "ours.training('mlp')(), ours_jitted.training('mlp')(), pytorch.training('mlp')()\n"
        "print(*registry.workloads)"
    )
    assert {"cuda/mlp", "cuda/convnet", "cuda/ptb", "cuda/gpt"} <= {*bare("-c", program).split()}


def test_failures_and_crashes_are_told_apart_from_missing_packages(tmp_path, capsys):
    (tmp_path / "test_numpy.py").write_text(
        "def test_good(): pass\ndef test_bad(): assert 1 == 2\ndef test_more(): import absent\n"
        "def test_crash(): import os, time; time.sleep(1); os._exit(9)"
    )
    counts = run_tests("numpy", ["-p", "tests.conftest", str(tmp_path)], jobs=1)
    outcomes = ["passed", "failed", "left out for want of absent", "failed by ending with status 9"]
    assert counts == dict.fromkeys(outcomes, 1)
    assert "assert 1 == 2" in capsys.readouterr().out
