"""What the stand-in for CuPy cannot show. on_hardware.py runs it; pytest alone does not."""

import cupy
import pytest
import torch

import typedgrad as tg
from typedgrad import CPU, CUDA, DeviceError

with_torch = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA")


def listed(x):
    return x.to(CPU()).numpy().tolist()


def test_dlpack_shares_memory_with_cupy_on_its_own_stream():
    x = tg.arange(6, device=CUDA()).reshape(2, 3)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        back = tg.from_dlpack(cupy.from_dlpack(x.T))
        x.assign(x * 2)
        assert cupy.cuda.get_current_stream() == stream
    assert listed(back) == [[0, 6], [2, 8], [4, 10]]


def test_the_stream_that_the_user_chose_stays_current():
    theirs = cupy.cuda.Stream(non_blocking=True).use()
    try:
        x = tg.ones((2, 2), device=CUDA())
        assert listed(x @ x) == [[2, 2], [2, 2]]
        assert cupy.cuda.get_current_stream() == theirs
    finally:
        cupy.cuda.Stream.null.use()


@with_torch
def test_dlpack_shares_memory_with_pytorch():
    theirs = torch.arange(6.0, device="cuda")
    x = tg.from_dlpack(theirs)
    x.assign(x + 1)
    assert torch.from_dlpack(x).data_ptr() == theirs.data_ptr()
    assert theirs.tolist() == [1, 2, 3, 4, 5, 6]
    assert torch.from_dlpack(x[::-2]).tolist() == [6, 4, 2]


@pytest.mark.skipif(CUDA().memory < 12 << 30, reason="the device is too small")
def test_positions_beyond_32_bits():
    count = 2**32 + 5
    x = tg.zeros((count,), dtype=tg.u8, device=CUDA())
    x[-2:-1].assign(7)
    assert (x + 1).argmax().item() == count - 2
    assert listed(x[tg.variable([count - 2, 3], device=CUDA())]) == [7, 0]


def test_a_full_device_raises_and_stays_usable():
    kept, size = [], CUDA().memory // 8
    with pytest.raises(DeviceError, match="out of memory"):
        for _ in range(9):
            kept.append(tg.zeros((size,), dtype=tg.u8, device=CUDA()))
    kept.clear()
    x = tg.ones((8, 8), device=CUDA())
    assert (x @ x).sum().item() == 512


@pytest.mark.skipif(CUDA(1) not in tg.devices(), reason="there is one device")
def test_two_devices_work_side_by_side():
    first = tg.full((2, 2), 2.0, device=CUDA(0), requires_grad=True)
    second = first.to(CUDA(1))
    (second @ second).sum().backward()
    assert listed(first.grad) == [[8, 8], [8, 8]]
    assert cupy.cuda.runtime.getDevice() == 0
