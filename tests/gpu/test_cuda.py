"""What only the CUDA backend does, on the stand-in for CuPy."""

import sys
import types

import numpy as np
import pytest
import torch

import typedgrad as tg
from tests.gpu import host_cupy, nvrtc
from tests.gpu.compare import agree, sample
from typedgrad import CPU, CUDA, DeviceError
from typedgrad.backends.devices import backend_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in needs ucontext")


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


def test_dlpack_carries_bf16_under_its_own_name():
    x = tg.variable([1.5, -3e38, 2], tg.bf16, device=CUDA())
    assert torch.from_dlpack(x.__dlpack__()).dtype is torch.bfloat16
    spaced = tg.from_dlpack(x[1::-1])
    assert spaced.dtype is tg.bf16 and spaced.tolist() == x.tolist()[1::-1]


def test_dlpack_copies_on_request():
    x = tg.ones((2,), device=CUDA())
    exported = x.__dlpack__(copy=True)
    x.assign(0.0)
    assert host_cupy.from_dlpack(exported).host.tolist() == [1, 1]


def test_dlpack_copies_what_is_read_only():
    x = tg.ones((2,), device=CUDA())
    theirs = host_cupy.from_dlpack(x)
    theirs.host.flags.writeable = False
    ours = tg.from_dlpack(theirs)
    ours.assign(ours + 1)
    assert (theirs.host.tolist(), ours.tolist()) == ([1, 1], [2, 2])


def test_dlpack_names_our_stream_even_to_a_library_without_versions():
    x, asked = tg.ones((2,), device=CUDA()), []
    old = types.SimpleNamespace(
        __dlpack_device__=x.__dlpack_device__,
        __dlpack__=lambda stream: asked.append(stream) or x.__dlpack__(),
    )
    tg.from_dlpack(old).assign(3.0)
    assert x.tolist() == [3, 3]
    assert asked == [backend_of(CUDA()).driver.stream.ptr]


@pytest.mark.parametrize("index", [0, 1])
def test_the_stream_that_the_user_chose_stays_current(index):
    theirs = host_cupy.Stream().use()
    try:
        x = tg.from_dlpack(tg.ones((2, 2), device=CUDA(index)))
        assert (x @ x).tolist() == [[2, 2], [2, 2]]
        assert host_cupy.current.streams == [theirs, host_cupy.Stream.null]
    finally:
        host_cupy.Stream.null.use()
    ours = backend_of(CUDA(index)).driver.stream
    assert ours is not theirs and not ours.is_non_blocking


def test_dlpack_takes_pinned_and_managed_memory():
    def reporting(kind, array):
        return types.SimpleNamespace(
            __dlpack_device__=lambda: (kind, 0), __dlpack__=array.__dlpack__
        )

    assert tg.from_dlpack(reporting(3, np.ones(2))).device is CPU()
    assert tg.from_dlpack(reporting(13, tg.variable([1.0], device=CUDA()))).device is CUDA()


def test_products_go_straight_to_cublas():
    """The stand-in refuses what CuPy would first pass through kernels of its own."""

    def run(on, x):
        row = on.reshape(x, (1, x.size))
        return on.matmul(row, row.swapaxes(0, 1)), on.matmul(x, x.swapaxes(1, 2))

    agree(backend_of(CUDA()), run, sample((2, 3, 4)))


def test_cublas_gets_the_memory_that_the_pool_holds(monkeypatch):
    def matmul(a, b, out, real=host_cupy.matmul):
        if host_cupy.pool.held:
            raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")
        return real(a, b, out)

    monkeypatch.setattr(host_cupy, "matmul", matmul)
    backend_of(CUDA()).empty((1000,), "u8")
    agree(backend_of(CUDA()), lambda on, x: on.matmul(x, x), sample((2, 2)))


def test_a_batch_of_halves_needs_no_room_for_f32_copies():
    backend = backend_of(CUDA())
    x = backend.upload(np.ones((3, 8, 8), np.float16))
    host_cupy.pool.limit = 2 * x.layout.nbytes
    assert (backend.download(backend.matmul(x, x)) == 8).all()


@pytest.mark.parametrize(
    "error", [host_cupy.OutOfMemoryError("full"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_a_product_without_room_raises_our_own_error(monkeypatch, error):
    def fail(a, b, out):
        raise error

    monkeypatch.setattr(host_cupy, "matmul", fail)
    x = tg.variable(np.eye(2), device=CUDA())
    with pytest.raises(DeviceError, match=r"CUDA\(0\) is out of memory.*\(2, 2\)") as raised:
        x @ x
    assert isinstance(raised.value, MemoryError)


def test_a_missing_cublas_says_what_to_install(monkeypatch):
    def fail(a, b, out):
        raise ImportError('Failure finding "libcublasLt.so"')

    monkeypatch.setattr(host_cupy, "matmul", fail)
    x = tg.variable(np.eye(2), device=CUDA())
    with pytest.raises(DeviceError, match=r"libcublasLt.*pip install 'typedgrad\[cuda13\]'"):
        x @ x


def test_running_out_of_memory_frees_the_pool_and_then_raises():
    backend, host_cupy.pool.limit = backend_of(CUDA()), 1 << 20
    backend.empty((600_000,), "u8")
    kept = backend.empty((700_000,), "u8")
    with pytest.raises(DeviceError, match=r"CUDA\(0\) is out of memory"):
        backend.empty((600_000,), "u8")
    del kept
    assert backend.download(backend.arange(2)).tolist() == [0, 1]


@pytest.mark.slow
def test_kernels_with_barriers_run_and_compile(tmp_path, monkeypatch):
    def run(on, a, b):
        return on.reduce("sum", on.matmul(a, b), (1,))

    monkeypatch.setenv("TYPEDGRAD_TEST_CUDA_SOURCES", str(tmp_path))
    agree(backend_of(CUDA()), run, sample((3, 20), "i32"), sample((20, 70), "i32"))
    sources = [path.read_text() for path in tmp_path.iterdir()]
    assert [nvrtc.errors(source, "75") for source in sources] == [None, None]
    assert "error" in nvrtc.errors("not CUDA", "75")
