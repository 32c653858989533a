"""What differs between operating systems. It needs only pytest, and also runs under Wine."""

import os
import shutil
import subprocess
import sys
import threading

import pytest

import typedgrad as tg
from tests.platforms.environments import ROOT
from typedgrad import nn, optim
from typedgrad.backends import cache
from typedgrad.backends.cpu import compiler
from typedgrad.io import files

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks open files")
SCRIPT = """\
import multiprocessing, os, shutil, tempfile
from pathlib import Path
import typedgrad as tg
from typedgrad import nn

def fault():
    nn.Linear(4, 2)(tg.ones((8, 5)))  # 層

if __name__ == "__main__":
    model = nn.Linear(4, 2)
    model(tg.ones((8, 4))).sum().backward()
    for _ in range(2):
        tg.save(model.state_dict(), "run/model.safetensors")
    model.load_state_dict(tg.load("run/model.safetensors"))
    Path("kept.txt").write_text("changed")
    assert Path(os.path.abspath("kept.txt")).read_text() == "changed"
    shutil.copy2("kept.txt", "run/copy.txt")
    assert sorted(os.listdir("run")) == ["copy.txt", "model.safetensors"]
    shutil.rmtree("data")
    assert not os.path.exists("data")
    with open(os.devnull, "w") as nowhere, tempfile.NamedTemporaryFile("w") as temporary:
        print("x", file=nowhere), print("x", file=temporary)
"""
IN_A_CHILD = """\
    child = multiprocessing.get_context("spawn").Process(target=fault)
    child.start()
    child.join()
"""


def test_the_processor_describes_itself():
    assert tg.CPU().name and 2**28 < tg.CPU().memory < 2**50


def test_a_compiler_may_lie_in_a_folder_with_spaces(tmp_path, monkeypatch):
    (tmp_path / "Program Files").mkdir()
    program = str(shutil.copy(sys.executable, tmp_path / "Program Files" / "cc.exe"))
    for spelling, command in ((program, (program,)), (f'"{program}" -m64', (program, "-m64"))):
        monkeypatch.setenv("CC", spelling)
        assert next(compiler.compilers()).command == command


def test_the_cache_takes_a_file_whose_twin_is_in_use(tmp_path):
    (target := tmp_path / "kernel").write_bytes(b"same")
    with target.open("rb"), cache.publishing(target) as draft:
        draft.write_bytes(b"same")
    assert list(tmp_path.iterdir()) == [target]


def test_a_save_outlasts_a_reader_and_replaces_what_was_loaded(tmp_path):
    tg.save({"w": tg.ones((2000,))}, path := tmp_path / "model")
    loaded, reader = tg.load(path), path.open("rb")
    (closing := threading.Timer(0.05, reader.close)).start()
    tg.save({"w": loaded["w"] * 2}, path)
    closing.join()
    assert (loaded["w"].sum().item(), tg.load(path)["w"].sum().item()) == (2000, 4000)


@on_windows
def test_a_save_over_an_open_file_says_so_and_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", [0])
    tg.save({"w": tg.ones((2,))}, path := tmp_path / "model")
    with path.open("rb"), pytest.raises(PermissionError, match="open or read-only; close it"):
        tg.save({"w": tg.zeros((2,))}, path)
    assert list(tmp_path.iterdir()) == [path] and tg.load(path)["w"].tolist() == [1, 1]


def test_the_trainer_checks_saves_and_resumes(tmp_path):
    def run(epochs):
        tg.seed(0)
        model, batches = nn.Linear(4, 1), tg.data.batches(tg.randn((12, 4)), batch_size=4)
        optimizer = optim.Adam(model.parameters())
        trainer = tg.train.Trainer(
            model, optimizer, lambda x: model(x).abs().mean(), batches, folder=folder, quiet=True
        )
        trainer.run(epochs)
        return model.weight.tolist()

    folder = tmp_path / "straight"
    straight, folder = run(2), tmp_path / "résumé"
    assert run(1) != straight and run(2) == straight


@pytest.fixture
def command(tmp_path):
    """Runs `typedgrad` on SCRIPT, with an output that cannot hold all of it. It changes no file."""
    work, temporary = tmp_path / "a folder", tmp_path / "tmp"
    (work / "data").mkdir(parents=True)
    temporary.mkdir()
    for name in ("kept.txt", "data/kept.txt"):
        (work / name).write_text("kept")
    variables = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", str(ROOT))])
    variables["PYTHONIOENCODING"] = "cp1252"

    def run(name, ending=""):
        (work / "train.py").write_text(SCRIPT + ending, encoding="utf-8", newline="\r\n")
        before = {path: path.is_file() and path.read_bytes() for path in work.rglob("*")}
        patience = ["--seconds=900"] * (name == "check")  # For an emulator on a busy machine.
        arguments = [sys.executable, "-m", "typedgrad", name, *patience, "train.py"]
        done = subprocess.run(arguments, cwd=work, env=variables, capture_output=True)
        assert {path: path.is_file() and path.read_bytes() for path in work.rglob("*")} == before
        assert not list(temporary.iterdir())
        return done.returncode, (done.stdout + done.stderr).decode("cp1252")

    return run


@pytest.mark.slow
def test_check_passes_a_script_that_writes_files(command):
    status, output = command("check")
    assert status == 0 and "no mismatch in train.py" in output, output
    assert "train.py:7: note: never ran" in output


@pytest.mark.slow
def test_check_finds_a_fault_in_a_spawned_process(command):
    status, output = command("check", IN_A_CHILD)
    assert status == 1 and "train.py:7: " in output and "Linear takes 4" in output, output


@pytest.mark.slow
def test_shapes_finds_it_too(command):
    status, output = command("shapes", "    fault()\n")
    assert status == 1 and "train.py:7" in output and "Linear takes 4" in output, output
