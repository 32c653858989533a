"""Other Pythons, for other systems too, with the package's dependencies beside them."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
MICROMAMBA = "micromamba, which fetches other builds of Python from conda-forge"

on_x86_linux = pytest.mark.skipif(
    sysconfig.get_platform() != "linux-x86_64", reason="its tools are those of x86-64 Linux"
)


def need(program, what):
    """The program's path. `.ci/run` sets $CI, where a missing one must not go unnoticed."""
    found = shutil.which(program)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"install {what}")
    return found


def run(*command, status=0, cwd=ROOT, timeout=1200, **variables):
    """The output of a command, with these variables set, or unset where they are None."""
    merged = {**os.environ, "TYPEDGRAD_CPU_KERNELS": None, **variables}
    done = subprocess.run(
        command,
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )
    assert done.returncode == status, done.stdout[-8000:]
    return done.stdout


def fetch(*command):
    try:
        run(*command, PYTHONPATH=None)
    except AssertionError:  # A download may have broken off.
        run(*command, PYTHONPATH=None)


def fetch_python(folder, version, system):
    options = ("--quiet", "--yes", "--override-channels", "--channel", "conda-forge")
    place = ("--prefix", folder, "--platform", system)
    fetch(need("micromamba", MICROMAMBA), "create", *options, *place, f"python={version}")


def fetch_wheels(requirements, *options):
    """`options` say where they go, and for which Python if it is not this one."""
    install = ("install", "--quiet", "--no-compile", "--ignore-installed", "--only-binary=:all:")
    fetch(sys.executable, "-m", "pip", *install, *options, *requirements)


def pytest_arguments(tests, *options):
    return ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *options, *tests)
