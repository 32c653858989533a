"""The plain programs: faults are found where a run raises them, and no claim is wrong."""

import traceback

import pytest

import typedgrad as tg
from tests import targets
from tests.infer import oracle
from tests.infer.programs import FAULTY, TEMPTING, TWINS
from typedgrad import infer

# Each of these needs an option that is a number, and not a flag or one of several choices.
MISSED = {"mobilenet_width_multiplier_groups", "chebnet_identity_on_cpu"}


def each(programs):
    return pytest.mark.parametrize("program", programs, ids=lambda program: program.name)


@each(FAULTY)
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
    (fault,) = findings.faults
    assert fault.code == caught.value.code
    first = caught.value.__cause__ or caught.value
    frames = [
        x for x in traceback.extract_tb(first.__traceback__) if x.filename.startswith(str(folder))
    ]
    if ".backward" not in fault.message:  # That is called by the backward pass.
        assert (str(fault.span.path), fault.line) == (frames[-1].filename, frames[-1].lineno)


@each(TWINS + TEMPTING)
def test_a_correct_program_gets_no_alarm_and_bears_out_each_claim(program, tmp_path):
    arguments = [] if program.name in MISSED else program.arguments
    with targets.using("numpy"):
        findings, wrong, _ = oracle.compare(program.write(tmp_path), arguments)
    assert (findings.faults, wrong) == ([], [])
