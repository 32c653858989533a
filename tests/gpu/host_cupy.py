"""A stand-in for the part of CuPy that the CUDA backend uses, with two devices in host memory.

A C++ compiler builds the backend's own kernel text. Devices, streams, copies and DLPack behave as
in CuPy 14's source. Beyond that, the stand-in checks the arguments, device and stream of each
launch, a margin around every allocation, and that a product goes straight to cuBLAS.
"""

import contextlib
import ctypes
import functools
import itertools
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


class Stream:
    _pointers = itertools.count(16, 16)

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = (0, -1) if null else (next(self._pointers), current.device)
        self.is_non_blocking = non_blocking
        self.copies = []  # They happen as late as they may.

    def use(self):
        if self.device_id not in (-1, current.device):
            raise RuntimeError("The device that the stream is created on does not match")
        current.streams[current.device] = self
        return self

    def __enter__(self):
        current.entered[current.device].append(self.use())
        return self

    def __exit__(self, *error):
        """As in CuPy, this goes back to the enclosing `with`, and forgets `use()`."""
        entered = current.entered[current.device]
        entered.pop()
        entered[-1].use()

    def synchronize(self):
        while self.copies:
            ctypes.memmove(*self.copies.pop(0))


Stream.null = Stream(null=True)


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = [Stream.null] * DEVICES
        self.entered = [[Stream.null] for _ in range(DEVICES)]


current = _Current()


def get_current_stream():
    return current.streams[current.device]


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
        self.stream = get_current_stream()  # The pool will reuse it there, without any wait.
        self.bytes = np.full(size + 2 * len(MARGIN), 0xFF, np.uint8)  # As floats, these are NaN.
        self.bytes[: len(MARGIN)] = self.bytes[-len(MARGIN) :] = MARGIN[0]
        self.ptr = self.bytes.ctypes.data + len(MARGIN)
        pool.used += size

    def __del__(self):
        self.pool.used -= self.size
        self.pool.held += self.size

    def check(self, stream):
        assert self.device == current.device, "memory of another device"
        assert stream is self.stream is not Stream.null, "work on another stream"
        for margin in (self.bytes[: len(MARGIN)], self.bytes[-len(MARGIN) :]):
            assert margin.tobytes() == MARGIN, "a write outside an allocation"


class MemoryPointer:
    def __init__(self, mem, offset=0):
        self.mem, self.offset, self.ptr = mem, offset, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.offset + offset)

    def copy_from_host_async(self, address, size, stream):
        stream.copies.append((self._reaching(size, stream), address, size))

    def copy_to_host_async(self, address, size, stream):
        stream.copies.append((address, self._reaching(size, stream), size))

    def _reaching(self, size, stream):
        self.mem.check(stream)
        assert 0 <= self.offset <= self.mem.size - size
        return self.ptr


class ndarray:
    def __init__(self, shape, dtype, memptr, strides):
        start = len(MARGIN) + memptr.offset
        self.host = np.ndarray(shape, dtype, memptr.mem.bytes, start, strides)
        self.data, self.device = memptr, types.SimpleNamespace(id=memptr.mem.device)
        self.shape, self.strides = shape, strides
        self.dtype, self.size = self.host.dtype, self.host.size

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy:
            raise BufferError("CuPy makes no copy on the device")
        token = np.empty(1, self.dtype)  # Its capsule has this array's name, dtype and flags.
        token.flags.writeable = self.host.flags.writeable
        capsule = token.__dlpack__(max_version=max_version)
        _exported[id(capsule)] = self
        return capsule


_exported = {}


def from_dlpack(array):
    """As in CuPy, it takes a capsule too, and shares memory that is marked read-only."""
    if hasattr(array, "__dlpack_device__"):
        array = array.__dlpack__(stream=get_current_stream().ptr or 1, max_version=(1, 0))
    x = _exported.pop(id(array))
    return ndarray(x.shape, x.dtype, x.data, x.strides)


def matmul(a, b, out):
    for x in (a, b, out):
        x.data.mem.check(get_current_stream())
        flags = x.host.flags
        assert flags.c_contiguous or (flags.f_contiguous and len(x.shape) == 2), "CuPy would copy"
    assert out.shape != (1, 1), "CuPy would multiply and sum with kernels of its own"
    wide = np.promote_types(out.dtype, np.float32)
    if len(out.shape) > 2 and wide != out.dtype:  # CuPy makes f32 copies of all three.
        _copies = [pool.malloc(x.size * wide.itemsize) for x in (a, b, out)]
    with np.errstate(all="ignore"):
        out.host[...] = a.host.astype(wide) @ b.host.astype(wide)
    return out


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name = code, name

    @property
    def kernel(self):
        return Function(self.code, self.name)


class Function:
    def __init__(self, code, name):
        self.code, self.name, self.device = code, name, current.device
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

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert 0 < grid[0] * block[0] < 2**31 and 0 < block[0] <= 1024
        assert self.device == current.device, "a kernel of another device"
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
            pointer.mem.check(stream or get_current_stream())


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


cuda = types.SimpleNamespace(
    Stream=Stream,
    get_current_stream=get_current_stream,
    alloc=lambda size: pool.malloc(size),
    compiler=types.SimpleNamespace(CompileException=CompileException),
    runtime=types.SimpleNamespace(
        getDevice=lambda: current.device,
        setDevice=lambda index: setattr(current, "device", index),
        getDeviceCount=lambda: DEVICES,
        getDeviceProperties=_device_properties,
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
