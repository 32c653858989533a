"""Each fault of the corpus is found where it is, and no twin raises an alarm."""

import re
import sys
import traceback
import types

import pytest

import typedgrad as tg
from tests import targets
from tests.corpus.programs import PROGRAMS, with_unrelated_statements
from tests.plugin import running


def each(*, but=None):
    chosen = [program for program in PROGRAMS if program.note != but]
    return pytest.mark.parametrize("program", chosen, ids=lambda program: program.name)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """mypy's errors in each file, from one run over all of them."""
    sources = {f"faulty_{program.name}": program.faulty for program in PROGRAMS}
    sources |= {f"mended_{program.name}": program.mended for program in PROGRAMS}
    sources |= {f"busy_{name}": with_unrelated_statements(s)[0] for name, s in sources.items()}
    return running.check(tmp_path_factory.mktemp("corpus"), sources).errors


def execute(source, monkeypatch):
    module = types.ModuleType("program")
    monkeypatch.setitem(sys.modules, "program", module)
    exec(compile(source, "program.py", "exec"), vars(module))


def test_the_figures_in_the_manual():
    assert len({program.name for program in PROGRAMS}) == len(PROGRAMS) == 160
    assert sorted(program.note for program in PROGRAMS) == [""] * 152 + ["runs"] * 8
    assert "160 of 160 | 152 of 160" in (running.ROOT / "docs/checking.md").read_text()


@running.shares_the_cache
@each()
def test_mypy_finds_the_fault(program, errors):
    found = errors[f"faulty_{program.name}"]
    running.assert_errors(found, [running.Error(program.line, program.code, program.words)])


@running.shares_the_cache
@each()
def test_mypy_passes_the_twin(program, errors):
    assert errors[f"mended_{program.name}"] == []


@running.shares_the_cache
@each()
def test_unrelated_statements_change_no_verdict(program, errors):
    for version in ("faulty", "mended"):
        name, old_line = (
            f"{version}_{program.name}",
            with_unrelated_statements(getattr(program, version))[1],
        )
        assert [e._replace(line=old_line(e.line)) for e in errors[f"busy_{name}"]] == errors[name]


@each(but="runs")
def test_a_dry_run_finds_the_fault(program, monkeypatch):
    with pytest.raises(tg.MismatchError) as caught, tg.dry_run():
        execute(program.faulty, monkeypatch)
    assert caught.value.code == program.code
    # At run time, sizes are numbers and not names.
    words = {word for word in program.words.split() if re.fullmatch(r"[fiu]?\d+|CPU|OpenCL", word)}
    assert words <= set(re.findall(r"\w+", str(caught.value))), caught.value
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
