"""Faults in which every size fits: what meanings find, and what `tg.testing` adds."""

import runpy
from pathlib import Path

import pytest

import typedgrad as tg
from tests import targets
from tests.infer.programs import ON_PURPOSE, SILENT, SILENT_TWINS, read
from tests.plugin import running
from tests.project.manual import ROOT
from typedgrad import infer

ONLY_VALUES_SHOW = {
    "causal_mask_wrong_polarity",
    "tcn_trims_wrong_end",
    "noise_level_broadcast_on_width",
}
MISSED = {"rotary_angles_along_heads", "c51_softmax_over_actions"}
MEAN = """\
import typedgrad as tg
from typedgrad import D2, Variable, f32, nn
from typedgrad.dims import B, C

class Centre(nn.Module):
    def forward(self, x: Variable[f32, D2[B, C]]) -> Variable:
        return x - x.mean(0)

class OnPurpose(nn.Module):
    def forward(self, x: Variable[f32, D2[B, C]]) -> Variable:
        return x - x.mean(0)  # type: ignore[axis]
"""


def each(programs):
    return pytest.mark.parametrize("program", programs, ids=lambda program: program.name)


def faults_in(folder):
    findings = infer.analyse([folder / "main.py"], with_shapes=False)
    assert not findings.failures
    return findings.faults


def leaks(folder):
    with targets.using("numpy"):
        tg.seed(0)
        names = runpy.run_path(str(Path(folder, "main.py")))
        model, inputs = names["example"]()
        try:
            tg.testing.assert_independent(model, *inputs)
            if names["CAUSAL"]:
                tg.testing.assert_causal(model, *inputs)
        except AssertionError:
            return True
    return False


def test_the_figures_in_the_manual():
    found, total = len(SILENT) - len(MISSED), len(SILENT)
    manual = (ROOT / "docs/axes.md").read_text()
    assert f"{found - len(ONLY_VALUES_SHOW)} of {total}" in manual
    assert f"{found} of {total}" in manual and f" {len(ON_PURPOSE)} " in manual


@each(SILENT)
def test_a_silent_fault_is_found(program, tmp_path):
    folder = program.write(tmp_path)
    assert bool(faults_in(folder)) == (program.name not in MISSED | ONLY_VALUES_SHOW)
    if program.name in MISSED | ONLY_VALUES_SHOW:
        assert leaks(folder) == (program.name in ONLY_VALUES_SHOW)


@each(SILENT_TWINS)
def test_its_twin_passes(program, tmp_path):
    folder = program.write(tmp_path)
    assert faults_in(folder) == [] and not leaks(folder)


@each(ON_PURPOSE)
def test_what_is_done_on_purpose_is_never_called_wrong(program, tmp_path):
    assert {fault.code for fault in faults_in(program.write(tmp_path))} <= {"axis"}


@each(read("meanings"))
def test_one_rule_at_a_time(program, tmp_path):
    assert len(faults_in(program.write(tmp_path))) == program.name.startswith("found_")


@pytest.mark.slow
def test_the_examples_get_no_warning():
    findings = infer.analyse(sorted(ROOT.glob("examples/*.py")), with_shapes=False)
    assert (findings.faults, findings.failures) == ([], {})


@running.shares_the_cache
@pytest.mark.slow
@pytest.mark.parametrize(("settings", "lines"), [("", []), ("enable_error_code = axis", [7])])
def test_mypy_warns_only_when_asked_to(settings, lines, tmp_path):
    running.write_project(tmp_path, {"centring": MEAN}, settings=settings)
    output = running.run_tool(tmp_path, "mypy", "--cache-dir", running.CACHE, "centring.py")
    assert [error[:2] for error in running.Report(output).errors["centring"]] == [
        (line, "axis") for line in lines
    ]
