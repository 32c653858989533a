"""Code that looks right, and must either be right or say why it is not."""

import operator
import pickle
import re

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.ops.methods import Methods
from typedgrad.rules import pytorch_hints


def test_an_update_with_minus_equals_points_to_assign():
    p = nn.Parameter(tg.ones((2,)))
    with tg.no_grad(), pytest.raises(TypeError, match="assign"):
        p -= 1
    h = p
    h += 1
    assert (h.tolist(), p.tolist()) == ([2, 2], [1, 1])


def test_train_goes_through_overrides_and_around_cycles():
    class Frozen(nn.Module):
        def __init__(self):
            self.norm = nn.BatchNorm1d(2)

        def train(self, mode=True):
            super().train(mode)
            self.norm.eval()
            return self

    model = nn.Sequential(Frozen())
    model[0].owner = model
    model.eval().train()
    assert (model[0].training, model[0].norm.training) == (True, False)


def test_no_grad_covers_a_generator_but_not_its_caller():
    x = tg.ones((), requires_grad=True)

    @tg.no_grad()
    def stream():
        yield x * 2
        yield x * 3

    assert [(y.requires_grad, (x * 1).requires_grad) for y in stream()] == [(False, True)] * 2
    unfinished = stream()
    next(unfinished)
    unfinished.close()
    assert (x * 1).requires_grad


def test_tile_and_repeat_copy():
    x = tg.zeros((1, 2))
    copies = [tg.tile(x, (2, 1)), tg.repeat(x, 2, 0)]
    x.assign(1)
    assert [y.sum().item() for y in copies] == [0, 0]


class HalfSquare(tg.Function):
    def __init__(self, held=None):
        self.held = held

    def forward(self, x):
        self.x = x
        return (x * x).sum() / 2

    def backward(self, gy):
        return self.x.detach()


def test_a_gradient_never_shares_memory_with_a_saved_value():
    w = tg.full((1,), 3.0, requires_grad=True)
    HalfSquare()(w).backward()
    optim.clip_grad_value_([w], 1.0)
    assert (w.item(), w.grad.item()) == (3, 1)


def test_incomplete_optimizer_state_is_refused():
    w = tg.ones((2,), requires_grad=True)
    optimizer = optim.Adam([w])
    w.sum().backward()
    optimizer.step()
    state = optimizer.state_dict()
    del state["state.0.exp_avg_sq"]
    with pytest.raises(tg.ShapeError, match=r"missing: state\.0\.exp_avg_sq"):
        optimizer.load_state_dict(state)


def test_nan_scores_predict_nothing():
    assert tg.accuracy(tg.full((2, 3), np.nan), tg.variable([0, 0])).item() == 0


def test_options_of_eye_and_linspace():
    assert tg.eye(2, 3, k=1).tolist() == np.eye(2, 3, k=1).tolist()
    assert tg.linspace(0, 1, 4, endpoint=False).tolist() == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: tg.zeros(2, 3), "one tuple"),
        (lambda: nn.Linear(2, 3, device=tg.CPU), r"CPU\(\)"),
        (lambda: nn.Linear(2, 3, tg.OpenCL()), "device="),
        (lambda: nn.ReLU(tg.ones((2,))), "True or False"),
        (lambda: optim.SGD(nn.Linear(2, 3)), r"parameters\(\)"),
        (lambda: tg.ones((2,)).to(tg.f64), "astype"),
        (lambda: tg.max(tg.ones((2,)), tg.ones((2,))), "tg.maximum"),
        (lambda: tg.ones((2,)).sum(tg.variable(0)), "axis, but got a Variable"),
        (lambda: tg.ones((1, 3)).broadcast_to((4, -1)), r"write out those of \(1, 3\)"),
        (lambda: tg.binary_cross_entropy(tg.ones((1,)), tg.full((1,), 255.0)), "target.*255"),
        (lambda: HalfSquare(tg.ones((), requires_grad=True))(tg.ones(())), "constructor"),
    ],
)
def test_the_error_says_what_to_write(slip, advice):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=advice):
        slip()


@pytest.mark.parametrize(
    ("owner", "table"),
    [
        (lambda: tg, pytorch_hints.OF_THE_PACKAGE),
        (lambda: nn, pytorch_hints.OF_LAYERS),
        (lambda: nn.utils, pytorch_hints.OF_LAYER_UTILITIES),
        (lambda: nn.Linear(1, 1), pytorch_hints.OF_MODULES),
        (lambda: nn.Linear(1, 1).weight, pytorch_hints.OF_VARIABLES),
    ],
)
def test_names_from_pytorch_point_to_ones_that_exist(owner, table):
    owner, spaces = owner(), {"tg": tg, "nn": nn, "x": tg.ones((1, 1))}
    for names, advice in table.items():
        for name in names.split():
            with pytest.raises(AttributeError, match=f"has no {name}: {re.escape(advice)}"):
                getattr(owner, name)
            assert name not in dir(owner)
        for space, path in re.findall(r"\b(tg|nn|x)\.([\w.]+)", advice):
            operator.attrgetter(path)(spaces[space])


def test_advice_hides_no_method_and_takes_no_name_from_a_model():
    assert not {*" ".join(pytorch_hints.OF_VARIABLES).split()} & {*vars(Methods)}
    model = nn.Linear(1, 1)
    model.half = 0.5
    assert model.half == 0.5
    with pytest.raises(AttributeError, match="assign"):
        model.weight.data = tg.ones((1, 1))


def test_a_nested_key_of_a_checkpoint_points_to_section(tmp_path):
    tg.save({"model": {"weight": 1.0}}, tmp_path / "run")
    with pytest.raises(KeyError, match=r"tg\.io\.section\(state, 'model'\)"):
        tg.load(tmp_path / "run")["model"]


def test_calling_size_gets_advice_and_size_stays_an_int():
    x = tg.zeros((2, 3))
    for _ in range(100):  # Python specialises instructions that have run a while.
        for call in (lambda: x.size(0), lambda: x.size(), lambda: x.T.size(dim=-1)):
            with pytest.raises(TypeError, match=r"use x\.shape\[axis\]"):
                call()
        assert (type(x.size), x.size, x.size.bit_length(), max(x.size, 1)) == (int, 6, 3, 6)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: x.sum(dim=1), "sum has no dim=: use axis=$"),
        (lambda x: tg.mean(x, 1, keepdim=True), "mean has no keepdim=: use keepdims=$"),
        (lambda x: x.max(dim=1, keepdim=True), "use axis=; and no keepdim=: use keepdims="),
        (lambda x: tg.concat([x, x], dim=1), "use axis="),
        (lambda x: x.unsqueeze(dim=1), "use axis="),
        (lambda x: x.flip(dims=(1,)), "use axis="),
        (lambda x: x.flatten(start_dim=1), "use start_axis="),
        (lambda x: tg.nn.Softmax(dim=1), "Softmax has no dim=: use axis="),
        (lambda x: tg.nn.Flatten(start_dim=1), "use start_axis="),
        (lambda x: x.softmax(keepdim=True), "unexpected keyword"),
        (lambda x: x.astype(tg.i64).mean(axis=1), "float dtype"),
    ],
)
def test_pytorchs_keywords_get_advice(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(tg.zeros((2, 3)))


def test_functions_that_give_advice_still_pickle():
    assert pickle.loads(pickle.dumps(tg.softmax)) is tg.softmax is tg.Variable.softmax
