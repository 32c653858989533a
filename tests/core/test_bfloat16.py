"""What is particular to bf16. Its ops are in the op table."""

import copy
import pickle
import subprocess
import sys

import jaxtyping
import ml_dtypes
import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import D1, Variable, bf16, f16, f32, nn, optim
from typedgrad.dims import F


def values(x):
    return x.to(tg.CPU()).numpy().astype(np.float32)


def test_ml_dtypes_is_imported_only_when_bf16_is_asked_for():
    program = (
        "import sys, typedgrad as tg; from typedgrad.dims import F; tg.Variable[F, tg.D1]\n"
        "assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert bf16 is ml_dtypes.bfloat16 is tg.ones((1,), bf16).dtype


def test_conversions_are_exact_or_round_to_even(device):
    bits = np.arange(2**16, dtype=np.uint32) << 16
    every = tg.variable((bits >> 16).astype(np.uint16).view(bf16), device=device)
    np.testing.assert_array_equal(values(every.astype(f32)), bits.view(np.float32))
    between = np.concatenate([bits + low for low in (0x7FFF, 0x8000, 0x8001)]).view(np.float32)
    found = tg.variable(between, device=device).astype(bf16)
    np.testing.assert_array_equal(values(found), torch.tensor(between).bfloat16().float())


def test_sums_are_kept_wide_and_nan_sorts_last(device):
    assert tg.full((4096,), 3.0, bf16, device=device).sum().item() == 3 * 4096
    x = tg.variable([1, np.nan, -2, 1e30], bf16, device=device)
    assert tg.argsort(x).tolist() == [2, 0, 3, 1]


def test_the_two_halves_do_not_mix():
    with pytest.raises(tg.DTypeError, match=r"f16 and bf16; use \.astype\(bf16\)"):
        tg.ones((2,), f16) + tg.ones((2,), bf16)


def test_random_values_keep_their_range_and_mean():
    unit = values(tg.rand((50_000,), bf16))
    assert unit.min() == 0 and unit.max() == 255 / 256
    weights = values(nn.init.uniform_(tg.zeros((400_000,), bf16), -1, 1))
    assert abs(weights.mean()) < 6e-3 and -1 <= weights.min() < weights.max() < 1
    assert abs(values(tg.randn((50_000,), bf16)).std() - 1) < 0.02
    with pytest.raises(ValueError, match="only up to 256"):
        tg.randint(0, 1000, (1,), bf16)


@pytest.mark.parametrize("make", [optim.SGD, optim.AdamW])
def test_small_updates_add_up_in_master_weights(make, device):
    parameter = nn.Parameter(tg.ones((3,), bf16, device=device))
    parameter.grad = tg.ones_like(parameter)
    optimizer = make([parameter], lr=1e-3, weight_decay=0)
    for _ in range(50):
        optimizer.step()
    np.testing.assert_allclose(values(parameter), 0.95, atol=2**-8)


def test_printing_pickling_and_copying():
    x = tg.variable([0.5, -2], bf16)
    assert repr(x) == (
        "Variable[bf16, D1[2], CPU] 2 values from -2 to 0.5, mean -0.75, std 1.25\n[ 0.5 -2. ]"
    )
    assert "from 1 to 1, mean 1" in repr(tg.ones((999,), bf16))
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), tg.variable(x.numpy())):
        assert twin.dtype is bf16 and twin.tolist() == [0.5, -2]


def test_dlpack_shares_memory_with_pytorch_both_ways():
    theirs = torch.tensor([[1.5, 3e38], [-2, 0]], dtype=torch.bfloat16)
    ours = tg.from_dlpack(theirs.T)
    assert ours.dtype is bf16 and ours.tolist() == theirs.T.tolist()
    back = torch.from_dlpack(ours)
    assert back.dtype is torch.bfloat16 and back.data_ptr() == theirs.data_ptr()
    tg.testing.assert_close(tg.variable(theirs.T), back)
    unversioned = torch.utils.dlpack.from_dlpack(ours.__dlpack__())
    assert torch.equal(unversioned, theirs.T)
    assert tg.from_dlpack(ours).tolist() == tg.from_dlpack(ours.numpy()).tolist() == ours.tolist()
    with pytest.raises(tg.DTypeError, match="uint16 is not a dtype"):
        tg.from_dlpack(np.zeros(2, np.uint16))


def test_guards_take_it_as_a_float():
    @tg.checked
    def like(x: Variable[F, D1], dtype: type[F]) -> jaxtyping.BFloat16[Variable, " n"]:
        return x

    x = tg.ones((2,), bf16)
    assert like(x, bf16) is x
    assert isinstance(x, Variable[bf16]) and isinstance(x, jaxtyping.Float[Variable, " n"])
    assert not isinstance(x, Variable[f16]) and not isinstance(x.astype(f16), Variable[bf16])
    with pytest.raises(tg.DTypeError):
        like(x, f16)
    with pytest.raises(tg.DTypeError):
        like(x.astype(f32), f32)
