"""`typedgrad shapes`."""

import dataclasses
import json
import subprocess
import sys

import pytest

from typedgrad.cli import main, shapes
from typedgrad.infer import analyse, runs

MODEL = """\
from typedgrad import nn


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(4, width)
        self.down = nn.Linear(width, 2)

    def forward(self, x):
        h = self.up(x)
        return self.down(h)
"""
SCRIPT = "import typedgrad as tg\nfrom model import Net\n\ny = Net(16)(tg.randn((8, 4)))\n"
FAULTY = "import typedgrad as tg\n\ny = tg.ones((2, 3)) @ tg.ones((4, 5))"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_bytes(text if type(text) is bytes else text.encode())
        return main(["shapes", *arguments]), *capsys.readouterr()

    return run


def test_lists_sizes_with_their_names(run):
    status, out, _ = run("model.py", "train.py", model=MODEL, train=SCRIPT)
    assert status == 0
    assert "11          h = self.up(x)       # h: f32 (8, width=16) CPU\n" in out
    assert "# return: f32 (8, 2) CPU" in out
    assert out.endswith("every size of 100%.\n")
    assert run(".")[1] == out


def test_several_calls_show_what_they_share(run):
    script = SCRIPT + "Net(32)(tg.randn((5, 4)))\n"
    assert "# h: f32 (?, width) CPU" in run(".", model=MODEL, train=script)[1]


def test_each_line_of_a_chain_has_its_shape(run):
    text = "import typedgrad as tg\ny = (\n  tg.ones(6)\n  .reshape(2, 3).mT\n  .sum(0)\n)\n"
    assert "# .reshape(2, 3).mT: f32 (3, 2) CPU" in run("a.py", a=text)[1]


def test_a_fault_in_an_imported_file_is_shown(run):
    status, out, _ = run("train.py", model=MODEL, train=SCRIPT.replace("8, 4", "8, 5"))
    assert status == 1
    assert "model.py:11: error: Linear takes 4 features" in out


@pytest.mark.parametrize(
    ("comment", "status"), [("", 0), ("[shape]", 0), ("[dtype, shape]", 0), ("[dtype]", 1)]
)
def test_type_ignore(run, comment, status):
    assert run("a.py", a=f"{FAULTY}  # type: ignore{comment}\n")[0] == status


def test_an_axis_fault_is_a_warning(run, monkeypatch):
    def with_axis_faults(*arguments):
        findings = analyse(*arguments)
        findings.faults = [dataclasses.replace(x, code="axis") for x in findings.faults]
        return findings

    monkeypatch.setattr(shapes, "analyse", with_axis_faults)
    status, out, _ = run("a.py", a=FAULTY)
    assert status == 0
    assert "a.py:3: warning: " in out


def test_says_where_it_lost_track(run):
    _, out, _ = run("a.py", a="import typedgrad as tg, other\ny = tg.relu(other.load())\n")
    assert "^ lost track: " in out
    assert out.endswith("every size of 0%.\n")


def test_json(run):
    status, out, _ = run("--json", ".", model=MODEL, train=SCRIPT, wrong=FAULTY)
    report = json.loads(out)
    (h,) = (x for x in report["files"][0]["shapes"] if x["name"] == "h")
    assert (h["line"], h["dtype"], h["shape"], h["device"]) == (11, "f32", [8, 16], "CPU")
    assert h["size_names"] == [None, "width"]
    assert [(x["path"], x["line"], x["code"]) for x in report["faults"]] == [
        ("wrong.py", 3, "shape")
    ]
    assert status == 1


@pytest.mark.parametrize(
    ("files", "words"),
    [({}, "no such file"), ({"a": "\nx = ("}, "a.py:2: error"), ({"a": b"\xff\xfe"}, "UTF-8")],
)
def test_a_bad_file_does_not_hide_the_others(run, files, words):
    status, out, err = run("a.py", "train.py", model=MODEL, train=SCRIPT, **files)
    assert status == 2
    assert words in err
    assert "y: f32 (8, 2) CPU" in out


def test_its_own_failure_is_shown(run, monkeypatch):
    monkeypatch.setattr(runs, "follow", lambda *_: 1 / 0)
    status, _, err = run("a.py", a=FAULTY)
    assert status == 2
    assert "ZeroDivisionError" in err


def test_odd_characters_keep_the_lines_in_step(run):
    text = "import typedgrad as tg\r\n# \x0c\x1b[2J\u2028\r\n'😀'; é = tg.ones(3)\r\n"
    _, out, _ = run("a.py", a=text)
    assert "3  '😀'; é = tg.ones(3)  # é: f32 (3,) CPU" in out
    assert "\x1b" not in out


def test_runs_nothing_and_needs_no_extra(tmp_path):
    (tmp_path / "a.py").write_text(f"open('ran', 'w')\n{FAULTY}")
    program = (
        "import sys; sys.modules.update(mypy=None, pygls=None, lsprotocol=None)\n"
        "from typedgrad.cli import main; sys.exit(main(['shapes', 'a.py']))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert not (tmp_path / "ran").exists()
