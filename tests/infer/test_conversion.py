from typedgrad import infer

PROGRAM = """
import typedgrad as tg
def main():
    model = tg.nn.Linear(4, 2)
    model.to(tg.CUDA(0))
    moved = model.to(tg.CUDA(0))
    moved(tg.ones((3, 4)))
main()
"""


def test_a_copy_that_is_thrown_away_is_a_fault_and_one_that_is_kept_has_moved(tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    faults = infer.analyse([tmp_path / "main.py"], with_shapes=False).faults
    assert [(fault.line, fault.code) for fault in faults] == [(5, "device"), (7, "device")]
    assert "write model = model.to(...)" in faults[0].message
