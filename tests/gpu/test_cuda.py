"""What only the CUDA backend does, on the stand-in for CuPy."""

import sys

import numpy as np
import pytest

import typedgrad as tg
from tests.gpu import host_cupy, nvrtc
from tests.gpu.compare import agree, sample
from typedgrad import CPU, CUDA, DeviceError
from typedgrad.backends.devices import backend_of


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    for index in range(host_cupy.DEVICES):
        monkeypatch.setattr(CUDA(index), "_backend", None)
    monkeypatch.setattr(host_cupy, "pool", host_cupy.Pool())
    with host_cupy.installed():
        yield


def test_devices_are_listed_with_their_capability():
    assert tg.devices()[-2:] == [CUDA(0), CUDA(1)]
    assert (CUDA(1).name, CUDA(1).capability) == ("Host stand-in 1", (7, 5))
    with pytest.raises(DeviceError, match=r"there is no CUDA\(2\); the last is CUDA\(1\)"):
        CUDA(2).synchronize()


def test_a_missing_driver_gives_the_cause(monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(host_cupy.cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(DeviceError, match=r"no NVIDIA GPU.*cudaErrorInsufficientDriver"):
        CUDA().synchronize()


def test_two_devices_work_side_by_side():
    first = tg.full((2, 2), 2.0, device=CUDA(0), requires_grad=True)
    second = first.to(CUDA(1))
    (second @ second).sum().backward()
    assert first.grad.device is CUDA(0)
    assert first.grad.to(CPU()).numpy().tolist() == [[8, 8], [8, 8]]
    with pytest.raises(DeviceError):
        first + second
    assert host_cupy.current.device == 0


def test_dlpack_shares_memory():
    x = tg.variable(np.arange(6, dtype=np.float32).reshape(2, 3), device=CUDA(1))
    assert x.__dlpack_device__() == (2, 1)
    shared, backwards = tg.from_dlpack(x.T), tg.from_dlpack(x[::-1, 1:])
    x.assign(tg.zeros_like(x))
    assert shared.device is CUDA(1)
    assert shared.to(CPU()).numpy().tolist() == [[0, 0]] * 3
    assert backwards.to(CPU()).numpy().tolist() == [[4, 5], [1, 2]]


def test_running_out_of_memory_frees_the_pool_and_then_raises():
    backend, host_cupy.pool.limit = backend_of(CUDA()), 1 << 20
    backend.empty((600_000,), "u8")
    kept = backend.empty((700_000,), "u8")
    with pytest.raises(DeviceError, match=r"CUDA\(0\) is out of memory"):
        backend.empty((600_000,), "u8")
    del kept
    assert backend.download(backend.arange(2)).tolist() == [0, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed only on Linux")
def test_kernels_with_barriers_run_and_compile(tmp_path, monkeypatch):
    def run(on, a, b):
        return on.reduce("sum", on.matmul(a, b), (1,))

    monkeypatch.setenv("TYPEDGRAD_TEST_CUDA_SOURCES", str(tmp_path))
    agree(backend_of(CUDA()), run, sample((3, 20), "i32"), sample((20, 70), "i32"))
    sources = [path.read_text() for path in tmp_path.iterdir()]
    assert [nvrtc.errors(source, "75") for source in sources] == [None, None]
    assert "error" in nvrtc.errors("not CUDA", "75")
