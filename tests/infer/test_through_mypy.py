"""What `infer/` finds comes out of plain mypy, in the right file, and its cache stays right."""

import re

import pytest

from tests.infer.programs import FAULTY, TEMPTING, TWINS, UNSEEN
from tests.infer.test_programs import MISSED
from tests.plugin import running
from tests.project.manual import blocks

pytestmark = running.shares_the_cache

MODEL = """\
from typedgrad import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(4, width)
        self.second = nn.Linear(8, 2)

    def forward(self, x):
        return self.second(self.first(x))
"""
SCRIPT = """\
import json
import typedgrad as tg
from plain_model import Net

Net(json.load(open("sizes.json"))["width"])(tg.randn((3, 4)))
"""
FAULT = "plain_model.py:10: error: Linear takes 8 features, but the input (3, 6) has 6  [shape]"
ANNOTATED = """\
import typedgrad as tg
from typedgrad import D2, Variable, f32, nn
from typedgrad.dims import B

def head(x: Variable[f32, D2[B, 4]]) -> Variable[f32, D2[B, 2]]:
    return nn.Linear(4, 2)(x)

head(tg.zeros((3, 5)))
"""


def mypy(folder, *arguments):
    return running.run_tool(folder, "mypy", "--cache-dir", running.CACHE, *arguments)


def errors_in(output):
    return [line for line in output.splitlines() if ": error: " in line]


def project(folder, width=6, settings="warn_unused_ignores = True"):
    running.write_project(folder, {"plain_model": MODEL, "plain_script": SCRIPT}, True, settings)
    (folder / "sizes.json").write_text(f'{{"width": {width}}}')


def test_the_manual_shows_the_real_message(tmp_path):
    (program,), (message, *_) = blocks("docs/checking.md", "py"), blocks("docs/checking.md", "text")
    running.write_project(tmp_path, {"model": program}, settings="")
    assert mypy(tmp_path, "model.py").startswith(message)


def test_the_cache_follows_bodies_callers_and_configs(tmp_path):
    project(tmp_path, width=8)
    model = tmp_path / "plain_model.py"
    assert errors_in(mypy(tmp_path, "plain_script.py")) == []
    project(tmp_path, width=6)
    for _ in ("changed", "cached"):
        output = mypy(tmp_path, "plain_script.py")
        assert errors_in(output) == [FAULT]
        assert "called from line 5 of plain_script.py" in output
    model.write_text(MODEL.replace("Linear(8, 2)", "Linear(6, 2)"))
    assert errors_in(mypy(tmp_path, "plain_script.py")) == []
    model.write_text(MODEL.replace("first(x))", "first(x))  # type: ignore[shape]"))
    assert errors_in(mypy(tmp_path, "plain_script.py", "plain_model.py")) == []
    model.write_text(MODEL)
    assert errors_in(mypy(tmp_path, "-m", "plain_script")) == [FAULT]
    assert errors_in(mypy(tmp_path, "--disable-error-code", "shape", "plain_script.py")) == []


def test_what_the_annotations_find_too_is_reported_once(tmp_path):
    running.write_project(tmp_path, {"both_find_it": ANNOTATED})
    (error,) = errors_in(mypy(tmp_path, "both_find_it.py"))
    assert error.startswith("both_find_it.py:8: error: head takes")


def test_an_internal_error_gives_one_note(tmp_path):
    project(tmp_path, settings="")
    breaking = "import mypy.main, typedgrad.infer.runs as r\nr.follow = None\nmypy.main.main()"
    (tmp_path / "breaking.py").write_text(breaking)
    settings = tmp_path / "mypy.ini"
    settings.write_text(settings.read_text().replace("show_traceback = True", ""))
    output = running.run_tool(tmp_path, "breaking", "--cache-dir", running.CACHE, "plain_model.py")
    assert re.fullmatch(r"plain_model.py:1: note: typedgrad failed .*\nSuccess.*\n", output)


@pytest.mark.slow
def test_the_daemon_follows_the_body_of_an_imported_model(tmp_path):
    project(tmp_path, width=8, settings="")
    check = [tmp_path, "mypy.dmypy", "run", "--", "plain_script.py"]
    try:
        assert errors_in(running.run_tool(*check)) == []
        (tmp_path / "plain_model.py").write_text(MODEL.replace("4, width", "4, width - 2"))
        assert errors_in(running.run_tool(*check)) == [FAULT]
        (tmp_path / "plain_model.py").write_text(MODEL + "\n")
        assert errors_in(running.run_tool(*check)) == []
    finally:
        running.run_tool(tmp_path, "mypy.dmypy", "stop")


@pytest.mark.slow
def test_the_plain_programs_of_one_file_get_the_same_verdicts(tmp_path):
    faulty = {f"faulty_{x.name}": x for x in FAULTY + UNSEEN if x.name not in MISSED}
    programs = faulty | {f"correct_{x.name}": x for x in TWINS + TEMPTING}
    sources = {name: x.files["main.py"] for name, x in programs.items() if len(x.files) == 1}
    running.write_project(tmp_path, sources, settings="")
    errors = running.Report(mypy(tmp_path, ".")).errors
    ours = {
        x for x, found in errors.items() if {"shape", "dtype", "device"} & {y.code for y in found}
    }
    # The check of annotations refuses these, as their sizes stand in the call itself.
    refused = {"pytest_raises", "exit_stack_suppress", "sys_modules_patch"}
    assert ours == sources.keys() & faulty.keys() | {f"correct_{name}" for name in refused}
