"""The plain programs: faults are found where a run raises them, and no claim is wrong."""

import traceback

import pytest

import typedgrad as tg
from tests import targets
from tests.infer import oracle
from tests.infer.programs import FAULTY, SMALL_CORRECT, SMALL_FAULTY, TEMPTING, TWINS, UNSEEN
from tests.project.manual import ROOT
from typedgrad import infer

# Some of the programs leave their files open.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

# Each of these needs an option that is a number, and not a flag or one of several choices.
MISSED = {
    "mobilenet_width_multiplier_groups",
    "chebnet_identity_on_cpu",
    "guidance_timesteps_not_doubled",
}


def each(programs):
    return pytest.mark.parametrize("program", programs, ids=lambda program: program.name)


def test_the_figures_in_the_manual():
    caught = len(FAULTY + UNSEEN) - len(MISSED)
    assert (len(FAULTY), len(UNSEEN), caught) == (72, 36, 105)
    manual = (ROOT / "docs/checking.md").read_text()
    assert f"{caught} of {len(FAULTY + UNSEEN)}" in manual and f" {len(TEMPTING)} " in manual


@each(FAULTY + UNSEEN + SMALL_FAULTY)
def test_a_fault_is_reported_once_and_where_a_run_raises_it(program, tmp_path, monkeypatch):
    monkeypatch.setattr(tg.train.Trainer, "check", lambda self: None)  # For the real traceback.
    folder = program.write(tmp_path)
    findings = infer.analyse([folder / "main.py"], with_shapes=False)
    assert not findings.failures
    if program.name in MISSED:
        assert findings.faults == []
        return
    with targets.using("numpy"), pytest.raises(tg.MismatchError) as caught:
        oracle.run(folder, program.arguments)
    fault, *others = findings.faults
    assert all(x.notes[-1].startswith("with the arguments") for x in others)
    assert fault.code == caught.value.code
    frames = [x for x in traceback.extract_tb(caught.tb) if x.filename.startswith(str(folder))]
    frames = [x for x in frames if x.name != "shape_rule"]  # As for any rule, the call is blamed.
    if ".backward" not in fault.message:  # That is called by the backward pass.
        assert (str(fault.span.path), fault.line) == (frames[-1].filename, frames[-1].lineno)


@each(TWINS + TEMPTING + SMALL_CORRECT)
def test_a_correct_program_gets_no_alarm_and_bears_out_each_claim(program, tmp_path):
    arguments = [] if program.name in MISSED else program.arguments
    with targets.using("numpy"):
        findings, wrong, _ = oracle.compare(program.write(tmp_path), arguments)
    assert (findings.faults, wrong) == ([], [])
