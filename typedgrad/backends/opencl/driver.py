"""One OpenCL device: its queue, and its pool of memory."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, cast

import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.tools import ImmediateAllocator, MemoryPool

from typedgrad.backends.contract import Properties
from typedgrad.backends.devices import Device
from typedgrad.backends.gpu.driver import Driver, Enqueue, Traits
from typedgrad.backends.gpu.source import Source, read
from typedgrad.backends.opencl.discovery import GUARD
from typedgrad.backends.opencl.programs import Builder
from typedgrad.rules.errors import DeviceError

_LEAD = 256  # The host runs at most twice this many commands ahead of the device.
_SMALL = 1 << 20  # Bytes: an upload below this does not wait, and the pool is not weighed for it.
_SPARE = 1 << 27
_LOCAL_BYTES = 24 << 10  # What the tiles of a product take with 256 lanes, rounded up.


def traits_of(hardware: cl.Device) -> Traits:
    units, room = hardware.max_compute_units, hardware.max_parameter_size
    most_lanes = min(hardware.max_work_group_size, hardware.max_work_item_sizes[0])
    is_cpu = hardware.type & cl.device_type.CPU and not hardware.type & cl.device_type.GPU
    if is_cpu or most_lanes < 64:
        vector_bytes = min(64, max(16, 4 * hardware.native_vector_width_float))
        return Traits(1, units, vector_bytes, interprets=bool(is_cpu), parameter_bytes=room)
    # A GPU without local memory of its own, as in phones, also has too few registers to give its
    # largest work-group to the larger kernels.
    roomy = hardware.local_mem_type == cl.device_local_mem_type.LOCAL
    wide = most_lanes >= 256 and roomy and hardware.local_mem_size >= _LOCAL_BYTES
    return Traits(256 if wide else 64, units, parameter_bytes=room)


def properties_of(hardware: cl.Device) -> Properties:
    features = {"f16", "f64"} if "cl_khr_fp64" in hardware.extensions.split() else {"f16"}
    return Properties(hardware.name.strip(), hardware.global_mem_size, frozenset(features))


class OpenCLDriver(Driver):
    def __init__(self, device: Device, hardware: cl.Device, traits: Traits | None = None) -> None:
        approximations = read("typedgrad.backends.cpu", "kernels/approximate.h")
        prelude = read(__package__, "prelude.cl")
        prelude = prelude.replace('#include "approximate.h"', approximations)
        super().__init__(
            device, properties_of(hardware), traits or traits_of(hardware), prelude, GUARD
        )
        with self._reporting("could not be opened"):
            context = cl.Context([hardware])
            self._queue = cl.CommandQueue(context)
        self.builder = Builder(context, hardware)
        self.pool = MemoryPool(ImmediateAllocator(self._queue))
        self.largest_buffer = hardware.max_mem_alloc_size
        # A kernel object holds its arguments, so one thread at a time may set them and enqueue.
        self._lock = threading.RLock()
        self._recent: list[cl.Event] = []  # An upload's event keeps its host memory alive.
        self._earlier: list[cl.Event] = []
        self._most_used = 0
        atexit.register(self._drain)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._drain)

    def allocate(self, nbytes: int) -> Any | None:
        pool = self.pool
        if nbytes >= _SMALL:
            # Drivers overcommit memory and fail later, when it is too late to free any.
            memory = self.properties.memory
            if nbytes > min(self.largest_buffer, memory - pool.active_bytes):
                return None
            # Shapes that keep changing would fill the pool with sizes that never come back.
            self._most_used = max(self._most_used, pool.active_bytes + nbytes)
            if pool.managed_bytes + nbytes > min(memory, 3 * self._most_used + _SPARE):
                self.free_pool()
        try:
            return pool.allocate(nbytes)
        except (cl.Error, MemoryError):
            return None

    def free_pool(self) -> None:
        self.synchronize()
        self.pool.free_held()

    def write(self, buffer: Any, values: NDArray[Any]) -> None:
        with self._reporting("failed"):
            if values.nbytes >= _SMALL:
                cl.enqueue_copy(self._queue, buffer, values)
                return
            with self._lock:
                self._track(cl.enqueue_copy(self._queue, buffer, values.copy(), is_blocking=False))

    def read(self, buffer: Any, start: int, values: NDArray[Any]) -> None:
        with self._reporting("failed"):
            cl.enqueue_copy(self._queue, values, buffer, src_offset=start)

    def synchronize(self) -> None:
        with self._reporting("failed"):
            self._queue.finish()

    def build(self, source: Source) -> Enqueue | None:
        with self._reporting(f"could not build the kernel {source.name}"):
            kernel = cl.Kernel(self.builder.build(source.text), source.name)
            if self.most_lanes(kernel) < source.lanes:
                return None
        queue, lanes, lock, track = self._queue, source.lanes, self._lock, self._track
        set_args, start = kernel.set_args, cl.enqueue_nd_range_kernel
        in_buffer = source.struct_in_buffer

        def enqueue(groups: int, buffers: Sequence[Any], arguments: bytes) -> None:
            try:
                struct = self._buffer_of(arguments) if in_buffer else arguments
                with lock:
                    set_args(*buffers, struct)
                    track(start(queue, kernel, (groups * lanes,), (lanes,)))
            except cl.Error as error:
                raise DeviceError(
                    f"{self.device!r} could not run {source.name}: {error}"
                ) from error

        return enqueue

    def most_lanes(self, kernel: cl.Kernel) -> int:
        wanted = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return cast("int", kernel.get_work_group_info(wanted, self.builder.hardware))

    def _buffer_of(self, contents: bytes) -> cl.Buffer:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.builder.context, flags, hostbuf=contents)

    def _track(self, event: cl.Event) -> None:
        """Without a limit, a loop that never reads a result would fill memory with commands."""
        self._recent.append(event)
        if len(self._recent) >= _LEAD:
            self._queue.flush()
            if self._earlier:
                self._earlier[-1].wait()
            self._earlier, self._recent = self._recent, []

    def _drain(self) -> None:
        """Unfinished work can crash a process as it ends, and hang a forked child as that ends."""
        if not self.guard.forked:
            with self._lock, contextlib.suppress(cl.Error):
                self._queue.finish()
                self._earlier, self._recent = [], []

    @contextlib.contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise DeviceError(f"{self.device!r} {what}: {error}") from error
