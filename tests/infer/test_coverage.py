"""Each public name has a model, and the models of layers and ops agree with the real ones."""

import inspect

import pytest

import typedgrad as tg
import typedgrad.infer.runs
from tests.infer import oracle
from typedgrad import infer, nn
from typedgrad.infer.engine.imports import is_harmless
from typedgrad.infer.engine.models import MODELS
from typedgrad.infer.library.ops import ORDERS
from typedgrad.rules import pytorch_hints
from typedgrad.rules.registry import all_names, find_layer, find_rule


def public(module):
    for name in module.__all__:
        value, dotted = getattr(module, name), f"{module.__name__}.{name}"
        yield from public(value) if inspect.ismodule(value) else [(dotted, value)]


PUBLIC = dict(public(tg))


def test_each_public_name_has_a_model():
    assert [name for name in PUBLIC if name not in MODELS and not is_harmless(name)] == []


def is_only_advice(cls, member):
    """As PyTorch's `view` and `cuda` are, which raise an error that says what to write."""
    table = pytorch_hints.OF_MODULES if issubclass(cls, nn.Module) else pytorch_hints.OF_VARIABLES
    return pytorch_hints.find_advice(table, member) is not None


@pytest.mark.parametrize("name", [x for x, value in PUBLIC.items() if isinstance(value, type)])
def test_each_public_member_of_a_class_has_a_model(name):
    model = MODELS.get(name)
    if not hasattr(model, "mro") or model.is_partial:
        return  # What it lacks is unknown, and not missing.
    have = {member for cls in model.mro for member in cls.fields}
    wanted = {member for member in dir(PUBLIC[name]) if member[0] != "_"} - {"raw"}  # Internal.
    wanted -= {member for member in wanted if is_only_advice(PUBLIC[name], member)}
    assert wanted - have == set()


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD and x.name != "self"]


def test_arguments_by_position_reach_the_right_parameter_of_each_rule():
    pairs = [
        (name, value, find_rule(name))
        for dotted, value in PUBLIC.items()
        if (name := dotted.rpartition(".")[2]) in all_names()[0]
    ]
    for name in all_names()[1]:
        layer, rule = getattr(nn, name), find_layer(name)
        pairs += [(name, layer, rule), (name, layer.forward, rule.forward)]
    for name, function, rule in pairs:
        order, checked = ORDERS.get(name, "").split() or positional(rule), positional(rule)
        for real, assumed in zip(positional(function), order, strict=False):
            assert real == assumed or not {real, assumed} & set(checked), name
        assert not set(positional(function)[len(order) :]) & set(checked), name


LAYERS = """
Linear(3, 4); Linear(3, 4, False); Embedding(5, 4, -1); Conv1d(4, 6, 3, groups=2)
Conv2d(4, 6, (3, 5), 2, bias=False, dtype=tg.f64); ConvTranspose1d(4, 6, 3)
ConvTranspose2d(4, 6, 2); Conv3d(2, 4, 3); ConvTranspose3d(2, 4, 2, 2); BatchNorm3d(3)
InstanceNorm3d(3, affine=True); MaxPool3d(2); PixelShuffle(2); Unfold(3, stride=2)
BatchNorm1d(3); BatchNorm2d(3, affine=False); InstanceNorm2d(3, affine=True); GroupNorm(1, 3)
LayerNorm((2, 3)); LayerNorm(3, bias=False); RMSNorm(3); RNN(3, 4); GRU(3, 4, bias=False)
LSTM(3, 4, 2, bidirectional=True); RNNCell(3, 4); GRUCell(3, 4); LSTMCell(3, 4)
MultiheadAttention(8, 2); MultiheadAttention(8, 2, kdim=4, bias=False); MaxPool2d(2)
AvgPool1d(2, 1); PReLU(3)
TransformerEncoderLayer(8, 2, 16); TransformerDecoderLayer(8, 2, 16, bias=False); Dropout(0.25)
TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2, nn.LayerNorm(8))
Transformer(8, 2, 1, 2, 16)
CrossEntropyLoss(tg.ones((3,))); BCEWithLogitsLoss(pos_weight=tg.ones((2,))); Flatten(2)
"""


@pytest.mark.parametrize("call", [x for line in LAYERS.split("\n") for x in line.split("; ") if x])
def test_a_layer_has_the_real_weights_and_options(call, tmp_path):
    layer = eval(f"nn.{call}")
    lines = ["import typedgrad as tg", "from typedgrad import nn", f"layer = nn.{call}"]
    lines += [f"layer.state_dict()[{key!r}]" for key in layer.state_dict()]
    lines.append("tg.zeros(len(layer.state_dict())), tg.zeros(len(list(layer.modules())))")
    for name, value in vars(layer).items():
        sizes = value if isinstance(value, tuple) else (value,)
        if name[0] != "_" and all(type(size) is int and size >= 0 for size in sizes):
            lines.append(f"tg.zeros(layer.{name})")
    (tmp_path / "main.py").write_text("\n".join(lines))
    findings, wrong, known = oracle.compare(tmp_path)
    assert (findings.faults, wrong) == ([], [])
    assert [span.line for span, is_known in known.items() if not is_known] == []


def test_an_internal_error_is_kept_and_not_raised(tmp_path, monkeypatch):
    monkeypatch.setattr("typedgrad.infer.entries.run_script", lambda *_: {}["broken"])
    (tmp_path / "main.py").write_text("import typedgrad")
    (error,) = infer.analyse([tmp_path / "main.py"]).failures.values()
    assert isinstance(error, KeyError)
