"""Installs the project in new environments outside the checkout, as a user would."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.footprint import installed_megabytes
from tests.examples.scripts import values
from tests.project.manual import ROOT, blocks


def run(*command, cwd, status=0):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MYPYPATH")}
    done = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def python_with(requirement, folder):
    python = folder / "env/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", requirement, cwd=folder)
    (folder / "first.py").write_text(blocks("README.md", "python")[0])
    return python


def assert_trains(python, folder):
    output = run(python, "-W", "error", "first.py", cwd=folder)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert len(losses) == 3
    assert min(losses) < 1.2  # Chance is 2.3.


@pytest.mark.slow
def test_the_wheel_checks_and_trains_the_first_example(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 3_000_000
    python = python_with(f"{wheel}[mypy]", tmp_path)
    (tmp_path / "pyproject.toml").write_text(blocks("README.md", "toml")[0])
    assert "Success" in run(python, "-m", "mypy", "--strict", "first.py", cwd=tmp_path)
    assert_trains(python, tmp_path)

    wrong = (tmp_path / "first.py").read_text().replace("13 * 13", "14 * 14")
    (tmp_path / "wrong.py").write_text(wrong)
    assert "6272" in run(python, "-m", "mypy", "--strict", "wrong.py", cwd=tmp_path, status=1)
    (tmp_path / "wrong.py").write_text((ROOT / "examples/mistakes/quickstart.py").read_text())
    report = run(python, "-m", "mypy", "wrong.py", cwd=tmp_path, status=1)
    assert re.findall(r"(?:error|note): .*", report) == blocks("README.md", "text")[0].splitlines()


def test_the_core_install_is_under_a_quarter_of_pytorchs():
    assert 10 < installed_megabytes("typedgrad") < installed_megabytes("torch") / 4


@pytest.mark.slow
def test_pip_installs_from_git(tmp_path):
    assert_trains(python_with(f"git+{ROOT.as_uri()}", tmp_path), tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_mnist_trains_within_512_mb(data_folder):
    script = "import mnist; mnist.main(); print(open('/proc/self/status').read())"
    options = ("--data", data_folder / "mnist", "--model", "conv", "--epochs", "1")
    output = run(sys.executable, "-c", script, *options, cwd=ROOT / "examples")
    assert values(output, "test_accuracy")[0] > 0.97
    assert int(re.search(r"VmHWM:\s*(\d+) kB", output)[1]) < 512_000
