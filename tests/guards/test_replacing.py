"""What a constructor bound holds until a layer is replaced, as in fine-tuning."""

import copy
import pickle
from typing import Generic

import pytest

import typedgrad as tg
from typedgrad import D2, Variable, f32, nn
from typedgrad.dims import B, In, Out


class Net(nn.Module, Generic[In, Out]):
    def __init__(self, n_in: In, n_out: Out) -> None:
        self.body = nn.Sequential(nn.Linear(n_in, 3), nn.BatchNorm1d(3))
        self.head = nn.Linear(3, n_out)
        self.after = [nn.Sequential(nn.Identity())]
        self.last = None

    def forward(self, x: Variable[f32, D2[B, In]]) -> Variable[f32, D2[B, Out]]:
        x = self.head(self.body(x))
        for layer in self.after:
            x = layer(x)
        return x if self.last is None else self.last(x)


class Extended(Net[In, Out]):
    def __init__(self, n_in: In, n_out: Out) -> None:
        super().__init__(n_in, n_out)
        self.unused = nn.Linear(2, 2)


@pytest.mark.parametrize(
    "copied", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize(
    ("change", "n_in", "n_out"),
    [
        ("model.head = nn.Linear(3, 5)", 4, 5),
        ("model.head = nn.Identity()", 4, 3),
        ("del model.head; model.head = nn.Linear(3, 5)", 4, 5),
        ("model.body[0] = nn.Linear(7, 3)", 7, 10),
        ("model.after[0] = nn.Linear(10, 5)", 4, 5),
        ("model.after[0][0] = nn.Linear(10, 5)", 4, 5),
        ("model.after.append(nn.Linear(10, 5))", 4, 5),
        ("model.last = nn.Linear(10, 5)", 4, 5),
    ],
)
def test_a_replaced_layer_frees_the_names(change, n_in, n_out, copied):
    model, other = copied(Net(4, 10)), Net(4, 10)
    model(tg.randn((2, 4)))
    exec(change)
    for _ in range(2):
        assert model(tg.randn((2, n_in))).shape == (2, n_out)
    with pytest.raises(tg.ShapeError, match=r"In = 4 \(from the constructor"):
        other(tg.randn((2, 7)))


@pytest.mark.parametrize("cls", [Net, Extended])
def test_training_and_a_like_layer_leave_the_names(cls):
    model = cls(4, 10)
    model(tg.randn((2, 4))).sum().backward()
    model.head = nn.Linear(3, 10)
    with pytest.raises(tg.ShapeError, match=r"In = 4 \(from the constructor"):
        pickle.loads(pickle.dumps(model.eval()))(tg.randn((2, 7)))


def test_the_other_names_still_agree():
    model = Net(4, 10)
    model.head = nn.Linear(3, 5)
    model.last = lambda x: x[:1]
    for _ in range(2):
        with pytest.raises(tg.ShapeError, match="B = 2"):
            model(tg.randn((2, 4)))


def test_a_dry_run_and_a_replay_take_the_new_head():
    model = Net(4, 10).eval()
    model.head = nn.Linear(3, 5)
    assert "(2, 5)" in str(tg.summary(model, tg.randn((2, 4))))
    jitted = tg.jit(lambda x: model(x).detach())
    assert [jitted(tg.randn((2, 4))).shape for _ in range(4)] == [(2, 5)] * 4
