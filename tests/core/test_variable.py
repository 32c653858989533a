import copy
import pickle

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import nn


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, tg.f32),
        ([[1, 2]], tg.i64),
        ([1, 2.5], tg.f32),
        ([True], tg.bool_),
        ([], tg.f32),
        (np.zeros(2), tg.f64),
        (np.zeros(2, ">i4"), tg.i32),
        ([np.zeros(2, np.uint8)], tg.u8),
        (np.float16(1), tg.f16),
        (torch.zeros(2, dtype=torch.float64), tg.f64),
    ],
)
def test_default_dtypes(data, dtype, device):
    x = tg.variable(data, device=device)
    assert (x.dtype, x.device, x.shape) == (dtype, device, tuple(np.shape(data)))
    assert x.tolist() == np.asarray(data).tolist()


def test_variable_copies_and_numpy_is_read_only():
    source = np.zeros(2)
    x = tg.variable(source)
    source[0] = 1
    assert x.tolist() == [0, 0]
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 1


def test_making_matches_numpy(device):
    pairs = [
        (tg.arange(5, device=device), np.arange(5)),
        (tg.arange(7, -3, -4, tg.i32, device=device), np.arange(7, -3, -4, np.int32)),
        (tg.arange(3, 1, device=device), np.arange(3, 1)),
        (tg.arange(0, 1, 0.3, device=device), np.arange(0, 1, 0.3).astype(np.float32)),
        (tg.linspace(-1, 2, 7, tg.f64, device=device), np.linspace(-1, 2, 7)),
        (tg.linspace(3, 9, 1, device=device), np.float32([3])),
        (tg.eye(2, 3, device=device), np.eye(2, 3, dtype=np.float32)),
        (tg.full((2,), 7, device=device), np.full(2, 7)),
        (tg.ones((0, 2), tg.bool_, device=device), np.ones((0, 2), bool)),
        (tg.full_like(tg.zeros((2,), tg.u8, device=device), 9), np.uint8([9, 9])),
    ]
    for ours, theirs in pairs:
        assert ours.device is device
        np.testing.assert_allclose(ours.to(tg.CPU()).numpy() * 1.0, theirs * 1.0, 1e-6, strict=True)


def test_scalars_on_either_side(device):
    x = tg.variable([1.0, 2.0], device=device)
    results = [2 - x, 2 / x, 2**x, 3 // x, 3 % x, np.float64(2) * x, x + np.int8(1), x * True]
    assert [y.tolist() for y in results] == [
        [1, 0], [2, 1], [2, 4], [3, 1], [0, 1], [2, 4], [2, 3], [1, 2]
    ]  # fmt: skip
    assert {y.dtype for y in results} == {tg.f32}


def test_python_protocols():
    x = tg.arange(6).reshape(3, 2)
    assert (len(x), [row.tolist() for row in x][2]) == (3, [4, 5])
    assert ("abc"[x[0, 1]], float(x[1, 0]), f"{x[1, 1] * 1:03d}") == ("b", 2.0, "003")
    assert x != None  # noqa: E711
    assert {x: 1}[x] == 1
    with pytest.raises(tg.ShapeError, match=r"any\(\) or all\(\)"):
        bool(x)
    with pytest.raises(TypeError, match="not written in place"):
        x[0] = 1


def test_assign_reaches_views_and_survives_overlap(device):
    x = tg.arange(4, device=device)
    view = x[1:]
    x.assign(x[::-1])
    assert view.tolist() == [2, 1, 0]
    with pytest.raises(RuntimeError, match="broadcast view"):
        x.broadcast_to((2, 4)).assign(0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_their_class(clone, device):
    original = nn.Parameter(tg.randn((2, 3), device=device).T)
    first, second = clone([original, original])
    assert first is second
    assert (type(first), first.device, first.requires_grad) == (nn.Parameter, device, True)
    assert first.tolist() == original.tolist()
    first.assign(0)
    assert first.tolist() != original.tolist()


@pytest.mark.parametrize("library", [np, torch])
def test_dlpack_shares_memory_in_both_directions(library):
    x = tg.zeros((2, 3))
    theirs = library.from_dlpack(x.T)
    theirs[1, 0] = 5
    assert x.tolist() == [[0, 5, 0], [0, 0, 0]]
    tg.from_dlpack(theirs).assign(2)
    assert theirs.sum() == 12
    assert library.from_dlpack(tg.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert tg.from_dlpack(library.arange(6)[::2]).tolist() == [0, 2, 4]


def test_numpy_reads_variables_on_the_cpu_alone():
    assert np.asarray(tg.ones((2,)), np.float64).sum() == 2
    assert np.array(tg.ones((2,))).flags.writeable
    with pytest.raises(tg.DeviceError, match=r"\.to\(CPU\(\)\)"):
        np.asarray(tg.ones((2,), device=tg.OpenCL()))


def test_devices_by_name():
    assert tg.device("opencl:0") is tg.device("OpenCL") is tg.OpenCL()
    assert tg.device("cuda:1") is tg.CUDA(1) is not tg.CUDA()
    assert tg.devices()[0] is tg.CPU()
    for name in ("gpu", "cuda:x", "cpu:1", "cuda:-1"):
        with pytest.raises(tg.DeviceError):
            tg.device(name)
