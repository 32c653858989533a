"""The core tests on the newest Python, and on the oldest packages that pyproject.toml allows."""

import re
import sys
import tempfile
from pathlib import Path

import pytest

from tests.platforms import environments, training
from tests.platforms.environments import PROJECT, ROOT, on_x86_linux, run

pytestmark = [pytest.mark.slow, on_x86_linux]
NEWEST = "3.14"
CORE = ["tests/core", "tests/guards", "tests/jit/test_jit.py", "tests/platforms/test_system.py"]


def assert_works(python, site):
    variables = {
        "PYTHONPATH": f"{ROOT}:{site}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        "PYTHONDONTWRITEBYTECODE": None,
    }
    training.assert_as_here(run(python, "-W", "error", "-m", training.__name__, **variables))
    options = ("--targets=c", "-p", "tests.missing_packages")
    output = run(python, *environments.pytest_arguments(CORE, *options), **variables)
    assert int(re.search(r"(\d+) passed", output)[1]) > 300


def test_the_newest_python():
    with tempfile.TemporaryDirectory() as folder:
        python, site = Path(folder, "python"), Path(folder, "site")
        environments.fetch_python(python, NEWEST, "linux-64")
        target = ("--target", site, f"--python-version={NEWEST}")
        environments.fetch_wheels([*PROJECT["dependencies"], "pytest"], *target)
        assert_works(python / "bin/python", site)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the oldest NumPy has no wheel for it")
def test_the_oldest_packages():
    oldest = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    assert all("==" in requirement for requirement in oldest)
    with tempfile.TemporaryDirectory() as site:
        environments.fetch_wheels(oldest, "--target", site)
        assert_works(sys.executable, site)
