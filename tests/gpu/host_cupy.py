"""A stand-in for the part of CuPy that the CUDA backend uses, with two devices in host memory.

A C++ compiler builds the backend's own kernel text. The stand-in is stricter than CuPy: it checks
the arguments of each launch, the current device and stream, a margin around every allocation, and
that a product goes straight to cuBLAS.
"""

import contextlib
import ctypes
import functools
import os
import re
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np

from typedgrad.backends import cache

DEVICES = 2
MEMORY = 1 << 31
MARGIN = b"\xa5" * 256
HERE = Path(__file__).parent
_one_grid_at_a_time = threading.Lock()


class CompileException(Exception):
    pass


class OutOfMemoryError(MemoryError):
    pass


class _Current(threading.local):
    device = 0
    stream_depth = 0  # Outside `with Stream.null`, the stream is whichever the user has chosen.


current = _Current()


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        self.previous, current.device = current.device, self.id

    def __exit__(self, *error):
        current.device = self.previous


class Stream:
    def __enter__(self):
        current.stream_depth += 1

    def __exit__(self, *error):
        current.stream_depth -= 1

    def synchronize(self):
        pass


class Pool:
    """What is freed counts against the limit until `free_all_blocks`."""

    def __init__(self):
        self.limit, self.used, self.held = MEMORY, 0, 0

    def malloc(self, size):
        if self.used + self.held + size > self.limit:
            raise OutOfMemoryError(f"Out of memory allocating {size} bytes")
        return MemoryPointer(Memory(size))

    def free_all_blocks(self):
        self.held = 0


pool = Pool()


class Memory:
    def __init__(self, size):
        self.size, self.device, self.pool = size, current.device, pool
        self.bytes = np.full(size + 2 * len(MARGIN), 0xFF, np.uint8)  # As floats, these are NaN.
        self.bytes[: len(MARGIN)] = self.bytes[-len(MARGIN) :] = MARGIN[0]
        self.ptr = self.bytes.ctypes.data + len(MARGIN)
        pool.used += size

    def __del__(self):
        self.pool.used -= self.size
        self.pool.held += self.size

    def check(self):
        assert self.device == current.device, "memory of another device"
        assert current.stream_depth, "work on the user's stream"
        for margin in (self.bytes[: len(MARGIN)], self.bytes[-len(MARGIN) :]):
            assert margin.tobytes() == MARGIN, "a write outside an allocation"


class MemoryPointer:
    def __init__(self, mem, offset=0):
        self.mem, self.offset, self.ptr = mem, offset, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.offset + offset)

    def copy_from_host(self, address, size):
        ctypes.memmove(self._reaching(size), address, size)

    def copy_to_host(self, address, size):
        ctypes.memmove(address, self._reaching(size), size)

    def _reaching(self, size):
        self.mem.check()
        assert 0 <= self.offset <= self.mem.size - size
        return self.ptr


class ndarray:
    def __init__(self, shape, dtype, memptr, strides):
        start = len(MARGIN) + memptr.offset
        self.host = np.ndarray(shape, dtype, memptr.mem.bytes, start, strides)
        self.data, self.device = memptr, Device(memptr.mem.device)
        self.shape, self.strides = shape, strides
        self.dtype, self.size = self.host.dtype, self.host.size

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy:
            raise BufferError("CuPy makes no copy on the device")
        return self


def from_dlpack(array):
    return array.__dlpack__(stream=1)


def matmul(a, b, out):
    for x in (a, b, out):
        x.data.mem.check()
        flags = x.host.flags
        assert flags.c_contiguous or (flags.f_contiguous and len(x.shape) == 2), "CuPy would copy"
    assert out.shape != (1, 1), "CuPy would multiply and sum with kernels of its own"
    wide = np.promote_types(out.dtype, np.float32)
    with np.errstate(all="ignore"):
        out.host[...] = a.host.astype(wide) @ b.host.astype(wide)
    return out


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name = code, name

    def compile(self):
        parameters = re.search(rf"^ENTRY {self.name}\((.*)\)", self.code, re.MULTILINE)[1]
        kinds = [re.sub(r"\w+$", "", parameter) for parameter in parameters.split(",")]
        values = ", ".join(f"*({kind} *)given[{i}]" for i, kind in enumerate(kinds))
        text = f"""{(HERE / "host_cuda.h").read_text()}\n{self.code}
            extern "C" void call(void **given) {{ {self.name}({values}); }}
            extern "C" {{ int sizes[] = {{ {", ".join(f"sizeof({kind})" for kind in kinds)} }}; }}
        """
        _runtime()
        self.library = ctypes.CDLL(_built(text, "c++"))
        self.sizes = list((ctypes.c_int * len(kinds)).in_dll(self.library, "sizes"))
        if "TYPEDGRAD_TEST_CUDA_SOURCES" in os.environ:  # For NVRTC to compile afterwards.
            name = cache.entry(self.name, ".cu", self.code).name
            Path(os.environ["TYPEDGRAD_TEST_CUDA_SOURCES"], name).write_text(self.code)

    def __call__(self, grid, block, args):
        assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
        pointers = [x for x in args if isinstance(x, MemoryPointer)]
        values = [np.array([x.ptr], np.uintp) if x in pointers else x for x in args[:-1]]
        values.append(args[-1])
        assert [(x.size, x.nbytes) for x in values] == [(1, size) for size in self.sizes]
        assert sum(self.sizes) <= 4096
        given = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))
        with _one_grid_at_a_time:
            diverged = _runtime().run_grid(self.library.call, given, grid[0], block[0])
        assert not diverged, "not every thread reached a barrier"
        for pointer in pointers:
            pointer.mem.check()


@functools.cache
def _runtime():
    return ctypes.CDLL(_built((HERE / "host_cuda.c").read_text(), "c"), ctypes.RTLD_GLOBAL)


def _built(text, language):
    flags = ["-x", language, "-O0", "-w", "-U_FORTIFY_SOURCE", "-fwrapv", "-shared", "-fPIC"]
    path = cache.entry("host-cuda", ".so", text, *flags)
    if not path.exists():
        with cache.publishing(path) as draft:
            command = ["cc", *flags, "-fno-exceptions", "-", "-o", draft, "-lm"]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            if done.returncode:
                raise CompileException(done.stderr)
    return str(path)


def _device_properties(index):
    name = f"Host stand-in {index}".encode()
    return {
        "name": name,
        "major": 7,
        "minor": 5,
        "totalGlobalMem": MEMORY,
        "multiProcessorCount": 4,
    }


def get_default_memory_pool():
    return pool


Stream.null = Stream()
cuda = types.SimpleNamespace(
    Device=Device,
    Stream=Stream,
    alloc=lambda size: pool.malloc(size),
    compiler=types.SimpleNamespace(CompileException=CompileException),
    runtime=types.SimpleNamespace(
        getDeviceCount=lambda: DEVICES, getDeviceProperties=_device_properties
    ),
)


@contextlib.contextmanager
def installed():
    """Backends that are opened meanwhile keep the stand-in; later ones get the real CuPy."""
    names = ("cupy", "typedgrad.backends.cuda.driver", "typedgrad.backends.cuda.backend")
    real = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.modules["cupy"] = sys.modules[__name__]
    try:
        yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(real)
