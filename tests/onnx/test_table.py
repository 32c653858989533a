"""Each row of the op table gives the same numbers in ONNX Runtime, or is known to be refused."""

import numpy as np
import pytest

import typedgrad as tg
from tests.onnx.running import assert_agrees, session_for
from tests.test_op_table import ROWS, arrays_for, call
from typedgrad.io import ExportError, export_onnx

# ONNX has no op for these.
LACKING = {"cholesky", "eigh", "inv", "qr", "solve", "solve_triangular", "svd"}
# Some of their rows are in training, or have a loop as long as a value or the batch says.
REFUSED_FOR = {
    "dropout": "random draw", "dropout2d": "random draw", "dropout3d": "random draw",
    "batch_norm": "write in place", "ctc_loss": "a branch on a value",
    "unique": "depend on a free size",
}  # fmt: skip
# ONNX leaves open what a maximum pool does with a NaN.
WITHOUT_NAN = ("max_pool", "adaptive_max_pool")


def with_another_batch(row, arrays):
    """Which inputs have a first axis that the op lets change, and inputs in which it has."""
    if arrays and arrays[0].ndim and (batch := len(arrays[0])):
        picked = np.sort(np.arange(2 * batch + 7) * 7 % batch)
        only_first = [position == 0 for position in range(len(arrays))]
        for free in ([x.shape[:1] == (batch,) for x in arrays], only_first):
            others = [x[picked] if is_free else x for x, is_free in zip(arrays, free, strict=True)]
            try:
                call(row, [*map(tg.variable, others)])
            except (ValueError, IndexError, TypeError):
                continue
            return free, others
    return [False] * len(arrays), arrays


FIRST_OF_EACH = {row.name: row for row in reversed(ROWS.values())}


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=key, marks=[] if FIRST_OF_EACH[row.name] is row else pytest.mark.slow)
        for key, row in ROWS.items()
    ],
)
def test_a_row(row, tmp_path, monkeypatch):
    monkeypatch.setattr("typedgrad.io.onnx.checking._dry", lambda _: [])  # It forks.
    arrays, name = arrays_for(row, np.float32), row.name.rpartition(".")[2]
    if name.startswith(WITHOUT_NAN):
        arrays = [np.where(np.isnan(x), np.float32(0), x) for x in arrays]
    (free, others), path = with_another_batch(row, arrays), tmp_path / "row.onnx"

    def model(unused, *inputs):  # Some rows have no input.
        return call(row, inputs)

    example, others = ([tg.zeros(()), *map(tg.variable, one)] for one in (arrays, others))
    try:
        dynamic = [None, *({0: "batch"} if is_free else None for is_free in free)]
        export_onnx(model, path, *example, dynamic=dynamic)
    except ExportError as error:
        assert not path.exists()
        if name not in LACKING | REFUSED_FOR.keys() and "ONNX lacks" in str(error):
            pytest.skip(f"{name} has no translation yet; write one, or list it as lacking")
        assert REFUSED_FOR.get(name, "ONNX lacks") in str(error)
        return
    assert name not in LACKING or not all(x.size for x in arrays)
    session = session_for(path)
    for inputs in (example, others)[: 1 + any(free)]:
        assert_agrees(session, model, *inputs, tolerance=1e-4 * row.tolerance)
