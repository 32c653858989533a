import shutil
import subprocess
import sys
import sysconfig
import types
from pathlib import Path

import numpy as np
import pytest

import typedgrad as tg
from tests.train import ranks
from tests.train.runs import outcome
from typedgrad.train import processes

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
slow = pytest.mark.slow


def launch(*arguments, count=2):
    if sys.platform == "win32" and not shutil.which(MPIEXEC):
        pytest.skip("install Microsoft MPI")
    command = [MPIEXEC, "-n", str(count), sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as job:
        try:
            output = job.communicate(timeout=150)[0]
        finally:
            job.terminate()  # Unlike a kill, this reaches the ranks.
    return job.returncode, output


def assert_as_one_process(folder, name, count):
    expected = tg.load(folder / "one" / f"{name}0")
    for rank in range(count):
        for key, x in tg.load(folder / f"{name}{rank}").items():
            np.testing.assert_allclose(x, expected[key], atol=1e-5, rtol=0, err_msg=key)
        assert (folder / f"{name}{rank}").read_bytes() == (folder / f"{name}0").read_bytes()


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=slow)])
def test_ranks_end_as_one_process_does(tmp_path, count):
    status, output = launch("-m", "tests.train.ranks", "everything", tmp_path, count=count)
    assert status == 0, output
    ranks.loop(tmp_path / "one")
    ranks.with_trainer(tmp_path / "one")
    ranks.sampled(tmp_path / "one")
    assert_as_one_process(tmp_path, "sampled", count)
    assert_as_one_process(tmp_path, "loop", count)
    assert_as_one_process(tmp_path, "trainer", count)
    assert (tmp_path / "buffers0").read_bytes() == (tmp_path / "buffers1").read_bytes()
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "alone")
    assert output.count("val_loss") == len(outcome(tmp_path / "alone")[1]) == 2


def test_a_single_task_of_slurm_needs_no_mpi(monkeypatch):
    monkeypatch.setenv("PMIX_RANK", "0")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")
    assert processes._join() is None


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_SIZE": "2"},
        {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"},
        {"PMIX_RANK": "1"},
    ],
)
def test_a_launcher_of_another_mpi_is_refused(monkeypatch, variables):
    alone = types.SimpleNamespace(COMM_WORLD=types.SimpleNamespace(size=1))
    monkeypatch.setattr(processes, "import_extra", lambda *names: alone)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match="belongs to another MPI"):
        _ = processes._Job().mpi


@slow
def test_on_opencl(tmp_path):
    status, output = launch("-m", "tests.train.ranks", "loop", tmp_path, "opencl")
    assert status == 0, output
    ranks.loop(tmp_path / "one")
    assert_as_one_process(tmp_path, "loop", 2)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", "ValueError: a fault on one rank"),
        ("runs out", "rank 1 is at the end of the script"),
        pytest.param("exits", "it gives up", marks=slow),
        pytest.param("differs", "needs the same model on every rank", marks=slow),
    ],
)
def test_a_failing_rank_ends_the_job(tmp_path, how, message):
    status, output = launch("-m", "tests.train.ranks", "failing", tmp_path, how)
    assert status != 0
    assert message in output


@slow
@pytest.mark.parametrize("fault", ["open('no such file')", "sys.exit('no such file')"])
def test_a_rank_that_fails_before_it_has_met_the_others(fault):
    script = f"import os, sys, typedgrad\nif os.environ['PMI_RANK'] == '1': {fault}\n"
    status, output = launch("-c", script + "typedgrad.train.Metrics().means()")
    assert status != 0
    assert "no such file" in output


@slow
def test_the_example():
    status, output = launch("examples/mnist.py", "--model", "conv", "--epochs", "2")
    assert status == 0, output
    assert output.count("test_accuracy") == 2
    assert float(output.split()[-1]) > 0.7
