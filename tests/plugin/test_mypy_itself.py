"""The plugin says the same however mypy is run, and nothing about other people's code."""

import importlib.metadata
import re
import subprocess
import sys
import tomllib

import pytest

from tests.plugin import running
from tests.plugin.programs import PROGRAMS

pytestmark = [pytest.mark.slow, running.shares_the_cache]

LAYERS = """
from typing import Generic
import typedgrad as tg
from typedgrad import CPU, D2, Variable, f32, nn
from typedgrad.dims import B, Dev, Hidden

Rows = Variable[f32, D2[B, 8], Dev]

class Wide(nn.Module, Generic[Hidden, Dev]):
    def __init__(self, hidden: Hidden = 16, device: Dev = CPU()) -> None:
        self.fc = nn.Sequential(nn.Linear(8, 2 * hidden, device=device), nn.ReLU())
        self.state = tg.zeros((1, 1))

    def forward(self, x: Rows[B, Dev]) -> Variable[f32, D2[B, "2 * Hidden"], Dev]:
        self.state = x
        return self.fc(x)
"""
SCRIPT = """
import typedgrad as tg
from layers import Rows, Wide

model = Wide()
model(tg.zeros((4, 8))) @ tg.zeros((16, 3))  # shape: 32 16
model.fc(tg.zeros((4, 9)))  # shape: 8 9
model.state @ tg.zeros((8, 3))

def narrow(x: Rows[3, tg.CPU]) -> Rows[3, tg.CPU]:
    return x[:, 1:]  # shape: 7 8
"""
NEW_SYNTAX = """
import typedgrad as tg
from typedgrad import CPU, D2, DN, Device, Variable, f32, nn

type Rows[B: int] = Variable[f32, D2[B, 8]]

class Wide[Hidden: int, Dev: Device](nn.Module):
    def __init__(self, hidden: Hidden = 16, device: Dev = CPU()) -> None:
        self.fc = nn.Linear(8, 2 * hidden, device=device)

    def forward[*Lead](
        self, x: Variable[f32, DN[*Lead, 8], Dev]
    ) -> Variable[f32, DN[*Lead, "2 * Hidden"], Dev]:
        return self.fc(x)

def halve[B: int](x: Rows[B]) -> Variable[f32, D2["B // 2", 8]]:
    return x[::3]  # shape: B

halve(Wide(4)(tg.zeros((6, 8))))
halve(Wide()(tg.zeros((6, 8))))  # shape: 32 8
"""


def assert_as_expected(output, sources):
    report = running.Report(output)
    for name, source in sources.items():
        running.assert_errors(report.errors[name], running.expected_errors(source))
    return report.errors


def test_cold_cache_warm_cache_and_daemon_agree(tmp_path):
    sources = PROGRAMS | {"layers": LAYERS, "script": SCRIPT}
    running.write_project(tmp_path, sources)

    def touch_all_but_the_layers():
        for name in sources.keys() - {"layers"}:
            with (tmp_path / f"{name}.py").open("a") as file:
                file.write("pass\n")

    def dmypy(*arguments):
        return running.run_tool(tmp_path, "mypy.dmypy", *arguments)

    cold = assert_as_expected(running.run_tool(tmp_path, "mypy", "."), sources)
    touch_all_but_the_layers()
    assert assert_as_expected(running.run_tool(tmp_path, "mypy", "."), sources) == cold
    try:
        assert assert_as_expected(dmypy("run", "--timeout", 300, "."), sources) == cold
        touch_all_but_the_layers()
        assert assert_as_expected(dmypy("check", "."), sources) == cold
        # After any edit, dmypy checks each function that had an error again, without its file.
        (tmp_path / "other.py").write_text("")
        assert assert_as_expected(dmypy("check", "."), sources) == cold
        (tmp_path / "layers.py").write_text(LAYERS.replace("Linear(8", "Linear(9"))
        report = running.Report(dmypy("check", "."))
        assert [error.line for error in report.errors["script"]] == [6, 11]
        assert [error.code for error in report.errors["layers"]] == ["shape"]
        assert "Known[" not in report.output
    finally:
        dmypy("stop")


def test_type_parameters_of_python_3_12(tmp_path):
    running.write_project(tmp_path, {"program": NEW_SYNTAX}, settings="python_version = 3.12")
    assert_as_expected(running.run_tool(tmp_path, "mypy", "."), {"program": NEW_SYNTAX})


def test_the_oldest_mypy_says_the_same(tmp_path, report):
    project = tomllib.loads((running.ROOT / "pyproject.toml").read_text())["project"]
    oldest = re.fullmatch(r"mypy>=([\d.]+).*", project["optional-dependencies"]["mypy"][0])[1]
    site = tmp_path / ".oldest"
    install = ["pip", "install", "--quiet", "--target", site, f"mypy=={oldest}"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    running.write_project(tmp_path, {name: running.revealing(s) for name, s in PROGRAMS.items()})
    version = running.run_tool(tmp_path, "mypy", "--version", path=[site])
    assert oldest in version and importlib.metadata.version("mypy") not in version
    flag = "--enable-incomplete-feature=TypeForm"
    old = running.Report(running.run_tool(tmp_path, "mypy", flag, ".", path=[site]))
    for name in PROGRAMS:
        assert [e[:2] for e in old.errors[name]] == [e[:2] for e in report.errors[name]]
        ours = [e for e in report.errors[name] if e.code in ("shape", "dtype", "device")]
        assert all(error in old.errors[name] for error in ours)
        found = {line: running.described(text) for line, text in old.types[name].items()}
        assert found == {n: running.described(text) for n, text in report.types[name].items()}


def test_other_packages_get_the_same_messages(tmp_path):
    packages = [word for name in ("packaging", "pluggy", "pathspec") for word in ("-p", name)]
    outputs = []
    for plugin in (False, True):
        running.write_project(tmp_path, {}, plugin)
        # Messages about Any print types, so they show where one has changed.
        options = ["--no-silence-site-packages", "--follow-imports=silent", "--disallow-any-expr"]
        outputs.append(running.run_tool(tmp_path, "mypy", *options, *packages))
    assert outputs[0] == outputs[1]
    assert outputs[0].count("error:") > 20
