"""`Module.to`."""

import pickle
from dataclasses import dataclass
from typing import Generic

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import CPU, D2, Variable, bf16, f16, f32, nn
from typedgrad.dims import Dev, F, Out


@dataclass(frozen=True)
class Config:
    dtype: type = f32


class Net(nn.Module, Generic[Out, F, Dev]):
    def __init__(self, classes: Out, dtype: type[F], device: Dev):
        self.config, self.device = Config(dtype), device
        self.first = nn.Linear(4, 4, device=device, dtype=dtype).requires_grad_(False)
        self.norm = nn.BatchNorm1d(4, device=device, dtype=dtype)
        self.second = nn.Linear(4, 4, device=device, dtype=dtype)
        self.second.weight = self.first.weight
        self.head = nn.Linear(4, classes, device=device, dtype=dtype)
        self.table = tg.linspace(0, 1, 4, dtype=dtype, device=device)

    def forward(self, x: Variable[F, D2, Dev]) -> Variable[F, D2[int, Out], Dev]:
        one = tg.ones((), self.config.dtype, device=self.device)
        return self.head(self.second(self.norm(self.first(x + self.table + one))))


def test_a_converted_copy_keeps_ties_flags_and_added_parts(device):
    model, x = Net(3, f32, CPU()).eval(), tg.randn((5, 4))
    model.adapter = {"down": nn.Parameter(tg.ones((2,)))}
    made = model.to(device, bf16)
    assert made.second.weight is made.first.weight and not made.first.weight.requires_grad
    assert made.adapter["down"].requires_grad and not made.training
    assert made.norm.num_batches_tracked.dtype is tg.i64
    assert {(p.dtype, p.device) for p in made.parameters()} == {(bf16, device)}
    assert {(p.dtype, p.device) for p in model.parameters()} == {(f32, CPU())}
    for twin in (made, pickle.loads(pickle.dumps(made))):
        y = twin(x.astype(bf16).to(device)).astype(f32).to(CPU())
        np.testing.assert_allclose(y.numpy(), model(x).numpy(), atol=0.03)
    with pytest.raises(tg.DTypeError, match="Net takes its input as bf16"):
        made(x.to(device))
    assert "dtype=bf16" in repr(made)


def test_a_copy_shares_nothing_even_if_nothing_changes():
    layer = nn.Linear(2, 2)
    twin = layer.to()
    twin.bias.assign(7)
    assert 7 not in layer.bias.tolist()


def test_layers_with_rules_of_their_own_follow():
    x = tg.ones((2, 3, 4), f16)
    for layer in (nn.TransformerEncoderLayer(4, 2, 8), nn.LSTM(4, 4), nn.Conv1d(3, 3, 1)):
        y = layer.to(dtype=f16)(x)
        assert (y[0] if isinstance(y, tuple) else y).dtype is f16
    loss = nn.CrossEntropyLoss(tg.ones((4,))).to(dtype=f16)
    assert loss(x[0], tg.zeros((3,), tg.i64)).dtype is f16


def test_a_head_is_replaced_before_or_after():
    x, before, after = tg.ones((2, 4), f16), Net(3, f32, CPU()), Net(3, f32, CPU()).to(dtype=f16)
    before.head, after.head = nn.Linear(4, 7), nn.Linear(4, 7, dtype=f16)
    assert before.to(dtype=f16)(x).shape == after(x).shape == (2, 7)


def test_an_annotation_that_names_the_old_dtype_is_pointed_out():
    class Fixed(nn.Linear):
        def forward(self, x: Variable[f32, D2, CPU]):
            return super().forward(x)

    with pytest.raises(tg.DTypeError, match=r"write F from typedgrad\.dims in place of f32"):
        Fixed(2, 2).to(dtype=bf16)(tg.ones((1, 2), bf16))
    with pytest.raises(tg.DTypeError) as caught:
        Fixed(2, 2)(tg.ones((1, 2), bf16))
    assert not hasattr(caught.value, "__notes__")


def test_slips_are_named():
    layer = nn.Linear(2, 2)
    with pytest.warns(RuntimeWarning, match=r"write model = model\.to"):
        layer.to(dtype=f16)
    with pytest.raises(tg.DeviceError, match=r"write \.to\(dtype=bf16\)"):
        layer = layer.to(bf16)
    with pytest.raises(tg.DeviceError, match="'cuda' is not a device"):
        layer = layer.to("cuda")
    with pytest.raises(tg.DTypeError, match="but got dtype=i32"):
        layer = layer.to(dtype=tg.i32)
    layer.bias.assign(1e6)
    with pytest.warns(RuntimeWarning, match="bias of Linear overflows f16"):
        layer = layer.to(dtype=f16)
