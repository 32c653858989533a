"""What is converted on its way into a module or a batch arrives whole, or with a warning."""

import warnings

import numpy as np
import pytest
import torch

import typedgrad as tg


class Holder(tg.nn.Module):
    def __init__(self, dtype, device):
        super().__init__()
        self.first = tg.nn.Buffer(tg.zeros((1,), device=device))
        self.x = tg.nn.Buffer(tg.zeros((2,), dtype, device=device))


def sources(values, device):
    return [values, torch.tensor(values), tg.variable(values), tg.variable(values, device=device)]


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        (np.array([np.nan, 1e6], "f4"), tg.f16, "f16 in 1 of 2 values: 1000000.0 becomes inf"),
        (np.array([-1e300, -np.inf]), tg.f32, "f32 in 1 of 2 values: -1e.300 becomes -inf"),
        (np.array([1, 2**31]), tg.i32, "i32 in 1 of 2 values: 2147483648 becomes"),
        (np.array([-1, 256], "i4"), tg.u8, "u8 in 2 of 2 values: -1 becomes 255"),
        (np.array([1, 2], "u1"), tg.bool_, "bool_ in 1 of 2 values: 2 becomes True"),
    ],
)
def test_a_value_that_overflows_gets_a_warning(device, values, dtype, message):
    for source in sources(values, device):
        module, state = Holder(dtype, device), {"first": np.ones(1), "x": source}
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            module.load_state_dict(state)
        assert module.first.item() == 0
        with pytest.warns(RuntimeWarning, match=f"x of Holder overflows {message}") as said:
            module.load_state_dict(state)
        assert [one.filename for one in said] == [__file__]
        assert module.first.item() == 1


def test_rounding_and_infinities_get_none(device):
    for values, dtype in [([65519, 1e-30], "f2"), ([-np.inf, 0.1], "f2"), ([0, 255], "u1")]:
        for source in sources(np.array(values), device):
            module = Holder(np.dtype(dtype).type, device)
            module.load_state_dict({"x": source}, strict=False)
            assert module.x.tolist() == np.array(values).astype(dtype).tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_pytorch_tensors_of_dtypes_that_numpy_lacks(device, dtype, tmp_path):
    theirs = torch.nn.Linear(3, 2).to(dtype)
    ours = tg.nn.Linear(3, 2, device=device)
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight.tolist() == theirs.weight.float().tolist()
    tg.save(theirs.state_dict(), tmp_path / "a")
    assert tg.load(tmp_path / "a")["bias"].tolist() == theirs.bias.float().tolist()


def test_an_optimizer_takes_a_state_in_bfloat16():
    theirs = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    theirs.grad = torch.full_like(theirs, 3)
    (reference := torch.optim.SGD([theirs], lr=0.5, momentum=0.5)).step()
    optimizer = tg.optim.SGD([tg.nn.Parameter(tg.ones((2,)))], lr=0.5, momentum=0.5)
    optimizer.load_state_dict(reference.state_dict())
    assert optimizer.state_dict()["state.0.momentum_buffer"].tolist() == [3, 3]


@pytest.mark.parametrize("item", [1e39, [0.5, 1e39]])
def test_an_item_that_overflows_gets_a_warning(item):
    with pytest.warns(RuntimeWarning, match="an item of the data set overflows f32"):
        list(tg.data.loader([item], batch_size=1))
