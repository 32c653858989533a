"""Each fault of the corpus is found where it is, and no twin raises an alarm."""

import collections
import os
import re
import subprocess
import sys
import traceback
import types
from pathlib import Path

import pytest

import typedgrad as tg
from tests import targets
from tests.corpus.programs import PROGRAMS

SETTINGS = "[mypy]\nstrict = True\nplugins = typedgrad.mypy\nallow_redefinition = True\n"


def each(*, but=None):
    chosen = [program for program in PROGRAMS if program.note != but]
    return pytest.mark.parametrize("program", chosen, ids=lambda program: program.name)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """mypy's errors in each file, as (line, code, message), from one run over all of them."""
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "mypy.ini").write_text(SETTINGS)
    for program in PROGRAMS:
        (folder / f"faulty_{program.name}.py").write_text(program.faulty)
        (folder / f"mended_{program.name}.py").write_text(program.mended)
    # On the import path, as if installed, so that mypy reports on the programs alone.
    environment = os.environ | {"PYTHONPATH": str(Path(tg.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "."]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr
    found = collections.defaultdict(list)
    for name, line, message, code in re.findall(
        r"(\w+)\.py:(\d+): error: (.*)  \[(.*)\]", run.stdout
    ):
        found[name].append((int(line), code, message))
    return found


def execute(source, monkeypatch):
    module = types.ModuleType("program")
    monkeypatch.setitem(sys.modules, "program", module)
    exec(compile(source, "program.py", "exec"), vars(module))


def test_mypy_is_held_to_nine_in_ten():
    assert len({program.name for program in PROGRAMS}) == len(PROGRAMS) >= 80
    assert {program.note for program in PROGRAMS} == {"", "runs", "beyond mypy"}
    assert sum(program.note == "beyond mypy" for program in PROGRAMS) <= len(PROGRAMS) / 10


@pytest.mark.xdist_group("corpus")
@each(but="beyond mypy")
def test_mypy_finds_the_fault(program, errors):
    found = errors[f"faulty_{program.name}"]
    assert [error[:2] for error in found] == [(program.line, program.code)], found
    assert not program.missing_from(found[0][2]), found


@pytest.mark.xdist_group("corpus")
@each()
def test_mypy_passes_the_twin(program, errors):
    assert errors[f"mended_{program.name}"] == []


@each(but="runs")
def test_a_dry_run_finds_the_fault(program, monkeypatch):
    with pytest.raises(tg.MismatchError) as caught, tg.dry_run():
        execute(program.faulty, monkeypatch)
    assert caught.value.code == program.code
    # At run time, sizes are numbers and not names.
    words = [word for word in program.words if re.fullmatch(r"[fiu]?\d+|CPU|OpenCL", word)]
    assert not words or not program.missing_from(str(caught.value), words)
    if hasattr(caught.value, "__notes__"):
        assert caught.value.__notes__ == [f"program.py:{program.line}: note: it returned here"]
    elif ".backward" not in str(caught.value):  # That is called by the backward pass.
        frames = traceback.extract_tb(caught.tb)
        assert [x.lineno for x in frames if x.filename == "program.py"][-1] == program.line


@each()
def test_the_twin_runs(program, monkeypatch):
    with tg.dry_run():
        execute(program.mended, monkeypatch)
    with targets.using("numpy"):
        execute(program.mended, monkeypatch)
