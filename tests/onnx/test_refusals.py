"""What a file cannot hold is refused at the user's line, and no file is harmed."""

import importlib.util

import numpy as np
import pytest

import typedgrad as tg
from tests.onnx.running import assert_agrees, session_for
from typedgrad import nn
from typedgrad.core.op import Op
from typedgrad.io import ExportError, export_onnx

STATE = tg.zeros((4,))
DROPOUT = nn.Dropout(0.5)


class Unheard(Op):
    def kernel(self, x):
        return x.backend.copy(x)


class InNumPy(tg.Function):
    def forward(self, x):
        return tg.variable(np.sinh(x.numpy()))


def branches(x):
    return x if x.sum() > 0 else -x


def reads(x):
    return x * x.max().item()


def slices_by_a_value(x):
    return x[:, : x[0].argmax() + 1]


def lacks_an_op(x):
    return Unheard()(x) + 1


def calls_a_kernel(x):
    return tg.Variable(x.raw.backend.scan(x.raw, 0))


def makes_a_view(x):
    return tg.Variable(x.raw.swapaxes(0, 1)) + 1


def writes(x):
    return STATE.assign(x[0] + 1) or x


def writes_by_index(x):
    return STATE.at[[0, 2]].assign(1.0) or x


def drops(x):
    return tg.dropout(x, 0.5)


def calls_a_training_layer(x):
    return DROPOUT(x)


def draws_integers(x):
    return x[tg.randperm(len(x))]


def draws_with_numpy(x):
    return x + tg.variable(np.random.default_rng().random(4, "f4"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (branches, "a branch on a value"),
        (reads, "a branch on a value"),
        (slices_by_a_value, "a branch on a value"),
        (InNumPy.forward, "any other read"),
        (lacks_an_op, "Unheard, since ONNX lacks"),
        (calls_a_kernel, "this op, which ONNX lacks"),
        (makes_a_view, "this op, which ONNX lacks"),
        (writes, "a write in place"),
        (writes_by_index, "a write in place"),
        (drops, "training=self.training"),
        (calls_a_training_layer, r"Dropout in training mode; call model.eval\(\)"),
        (draws_integers, "random draw"),
        (draws_with_numpy, "a constant that is another"),
    ],
)
@pytest.mark.parametrize("dynamic", [True, False])
def test_a_refusal_names_the_line_and_leaves_the_old_file(model, message, dynamic, tmp_path):
    path, line = tmp_path / "m.onnx", model.__code__.co_firstlineno + 1
    path.write_bytes(b"old")
    model = (lambda x: InNumPy()(x)) if model is InNumPy.forward else model
    with pytest.raises(ExportError, match=message) as caught:
        export_onnx(model, path, tg.randn((3, 4)), dynamic=dynamic)
    assert f"{__file__}, line {line}: return" in str(caught.value)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]
    assert not STATE.numpy().any()


def test_a_model_in_training_mode_is_refused_before_it_runs(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(4))
    for part in (model, model[0]):
        part.train()
        with pytest.raises(ExportError, match=r"in training mode.*\n.*: export_onnx\(model"):
            export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)))
        model.eval()
    assert not model[0].running_mean.numpy().any()
    assert not list(tmp_path.iterdir())


def test_what_a_call_keeps_of_its_input_is_refused(tmp_path):
    kept = {}
    with pytest.raises(ExportError, match=r"state that one call leaves.*\n.*kept.setdefault"):
        export_onnx(lambda x: x - kept.setdefault(0, x[0]), tmp_path / "m.onnx", tg.randn((3, 4)))


def test_a_refusal_that_the_model_catches_still_counts(tmp_path):
    def model(x):
        try:
            return x * x.max().item()
        except RuntimeError:
            return x

    with pytest.raises(ExportError, match="a branch on a value"):
        export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)))


def test_what_does_no_harm_is_not_refused(tmp_path):
    scale, weight = tg.variable(2.0), tg.randn((4, 4)) + 3 * tg.eye(4)

    def model(x):
        Unheard()(x)
        x = x @ tg.linalg.inv(weight) + tg.linalg.slogdet(weight)[1]
        return nn.ReLU()(x) * scale.item() if scale > 1 else x

    export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)))
    assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((6, 4)))


def test_bad_arguments(tmp_path):
    path, x = tmp_path / "m.onnx", tg.randn((3, 4))
    with pytest.raises(TypeError, match="a module or a function first"):
        export_onnx(path, tg.relu, x)
    with pytest.raises(TypeError, match="takes the path second"):
        export_onnx(tg.relu, x, path)
    with pytest.raises(TypeError, match="needs an example input"):
        export_onnx(tg.relu, path)
    with pytest.raises(TypeError, match=r"tg.variable\(array\)"):
        export_onnx(tg.relu, path, x.numpy())
    with pytest.raises(ExportError, match="returns no Variable"):
        export_onnx(lambda x: None, path, x)
    with pytest.raises(ExportError, match="the int that the model returns"):
        export_onnx(lambda x: (x, len(x)), path, x)
    assert not list(tmp_path.iterdir())


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"typedgrad\[onnx\]"):
        export_onnx(tg.relu, tmp_path / "m.onnx", tg.randn((3, 4)))


def test_a_dry_run_checks_the_call_and_writes_nothing(tmp_path):
    model = nn.Linear(4, 2).eval()
    with tg.dry_run():
        export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)))
        with pytest.raises(tg.ShapeError):
            export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 5)))
    assert not list(tmp_path.iterdir())
