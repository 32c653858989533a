"""What OpenCL and CUDA each provide, and the kernels and launches that are built on it."""

from __future__ import annotations

import math
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, merge_axes
from typedgrad.backends.contract import Properties
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.backends.gpu.source import Source, assemble
from typedgrad.context import context
from typedgrad.rules.errors import DeviceError

# Takes the number of work-groups, the buffers, and the bytes of the struct of arguments.
Enqueue: TypeAlias = Callable[[int, Sequence[Any], bytes], None]
Number: TypeAlias = int | Sequence[int]

_WORK_OF_A_GROUP = 1 << 15  # On a CPU, less than this is not worth waking a thread for.
_SPAN = 512
_FEWEST_LANES = 16  # On a GPU. The tiles of a product need so many.


class Traits(NamedTuple):
    """What the choice of kernels depends on."""

    lanes: int  # The largest work-group that is used: 1 on a CPU, and 64 or 256 on a GPU.
    units: int  # Cores, or a GPU's multiprocessors.
    vector_bytes: int = 0  # The width of a CPU's vector registers.
    interprets: bool = False  # Whether formulas on small arrays go without a build of their own.
    parameter_bytes: int = 4096  # The most that a kernel's parameters may take. This is CUDA's.
    launch_items: int = 2**31 - 1  # The most work-items in a launch. Drivers count them in 32 bits.


class ForkGuard:
    """A driver's threads and contexts do not survive a fork: a child that used them would hang."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.started = self.forked = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "forked", self.started))

    def check(self) -> None:
        if self.forked:
            raise DeviceError(
                f"{self.kind} cannot be used in a process that was forked after {self.kind} had "
                'started; start processes with multiprocessing.get_context("spawn")'
            )


class Driver(ABC):
    """One device's memory and queue. Work runs in the order in which it was given."""

    def __init__(
        self, device: Device, properties: Properties, traits: Traits, prelude: str, guard: ForkGuard
    ) -> None:
        self.device = device
        self.properties = properties
        self.traits = traits
        self.on_cpu = traits.lanes == 1
        self.guard = guard
        self.largest_buffer = properties.memory
        self._prelude = "#define TG_HAS_F64\n" * ("f64" in properties.features) + prelude
        self._kernels: dict[object, Kernel] = {}
        self._building = threading.Lock()

    @abstractmethod
    def allocate(self, nbytes: int) -> Any | None:
        """A buffer that returns to the pool when dropped, or None if there is no room."""

    @abstractmethod
    def free_pool(self) -> None:
        """Give the buffers that nothing uses back to the device."""

    @abstractmethod
    def write(self, buffer: Any, values: NDArray[Any]) -> None:
        """Copy contiguous host values, which the caller may change once this returns."""

    @abstractmethod
    def read(self, buffer: Any, start: int, values: NDArray[Any]) -> None:
        """Fill contiguous host values, from byte `start` on."""

    @abstractmethod
    def build(self, source: Source) -> Enqueue | None:
        """None if the device cannot run this kernel with as many lanes as it asks for."""

    @abstractmethod
    def synchronize(self) -> None: ...

    def require(self, dtype: object) -> None:
        if dtype == "f64" and "f64" not in self.properties.features:
            raise DeviceError(
                f"{self.device!r} ({self.properties.name}) has no f64; use f32, or another device"
            )

    def kernel(
        self, name: str, defines: Mapping[str, str | int], fill: Mapping[str, str] | None = None
    ) -> Kernel:
        """The kernel "file.name", built on first use."""
        key = (name, *defines.items(), *(fill or {}).values())
        if key not in self._kernels:
            self.guard.check()
            for value in defines.values():
                self.require(value)
            with self._building:
                if key not in self._kernels:
                    self._kernels[key] = self._widest(name, defines, fill or {})
        return self._kernels[key]

    def _widest(
        self, name: str, defines: Mapping[str, str | int], fill: Mapping[str, str]
    ) -> Kernel:
        """A kernel that needs many registers may allow fewer lanes than its device does."""
        lanes, room = self.traits.lanes, self.traits.parameter_bytes
        while True:
            source = assemble(name, self._prelude, {"LANES": lanes, **defines}, fill, room)
            if enqueue := self.build(source):
                return Kernel(self, source, enqueue)
            if lanes <= _FEWEST_LANES:
                raise DeviceError(
                    f"{self.device!r} ({self.properties.name}) cannot run the kernel {source.name} "
                    f"even in work-groups of {lanes}; use another device"
                )
            lanes //= 4  # Tiles are square.

    def walk(
        self,
        name: str,
        defines: Mapping[str, str | int],
        sizes: Sequence[int],
        strides: Sequence[Sequence[int]],
        *,
        work: int = 1,
        fill: Mapping[str, str] | None = None,
        numbers: Mapping[str, Number] | None = None,
        buffered: bool = True,
    ) -> Launch:
        """Bind a kernel that walks arrays with these strides, whose axes come outermost first.

        A `buffered` kernel keeps a run in a private array, which limits its length.
        """
        rank = round_up(len(sizes), 4)  # Each rank needs its own build, so ranks are rounded up.
        padding = rank - len(sizes)
        span = 1 if not self.on_cpu else _SPAN if buffered else 1 << 30
        shape = {"RANK": rank, "ARRAYS": len(strides), "SPAN": span}
        count = math.prod(sizes)
        return self.kernel(name, {**defines, **shape}, fill).bind_items(
            count,
            work,
            count=count,
            sizes=[*reversed(sizes), *[1] * padding],
            strides=[step for own in strides for step in (*reversed(own), *[0] * padding)],
            **(numbers or {}),
        )


class Kernel(NamedTuple):
    driver: Driver
    source: Source
    enqueue: Enqueue

    def bind(self, groups: int, /, **numbers: Number) -> Launch:
        """Fix the sizes and strides, which must be those that the kernel's signature names."""
        given = {name: None if isinstance(n, int) else len(n) for name, n in numbers.items()}
        if given != self.source.numbers:
            raise TypeError(f"kernel {self.source.name} takes {self.source.numbers}, not {given}")
        flat: list[int] = []
        for name in self.source.numbers:
            value = numbers[name]
            flat += [value] if isinstance(value, int) else value
        return Launch(self, groups, struct.pack(f"={len(flat)}q", *flat))

    def bind_items(self, items: int, work: int = 1, /, **numbers: Number) -> Launch:
        """`bind` for FOR_ITEMS or a walk, where an item touches `work` elements."""
        if not self.driver.on_cpu:
            return self.bind(ceil_divide(items, self.source.lanes), **numbers)
        worthwhile = ceil_divide(items * work, _WORK_OF_A_GROUP)
        return self.bind(min(items, worthwhile, 4 * self.driver.traits.units), **numbers)

    def bind_rows(self, rows: int, length: int, work: int = 1, /, **numbers: Number) -> Launch:
        """`bind` for FOR_ROWS. A short row gets few lanes, and shares its work-group."""
        row_lanes = min(self.source.lanes, 1 << (length - 1).bit_length())
        return self.bind_items(rows * row_lanes, length * work, row_lanes=row_lanes, **numbers)


class Launch:
    """A kernel with its sizes and strides, ready for any arrays that have them."""

    __slots__ = ("_enqueue", "_guard", "_pack", "_pieces", "_source")

    def __init__(self, kernel: Kernel, groups: int, bound: bytes) -> None:
        self._source, self._enqueue = kernel.source, kernel.enqueue
        self._guard = kernel.driver.guard
        # Too many work-items are launched in pieces, each of which is told its first group.
        most = kernel.driver.traits.launch_items // kernel.source.lanes
        self._pieces = [
            (min(most, groups - first), bound + struct.pack("=q", first))
            for first in range(0, groups, most)
        ]
        self._pack = struct.Struct(kernel.source.launch_format).pack

    def expect(self, dtypes: list[str]) -> None:
        """Name the dtypes of arrays that the kernel takes as `raw`."""
        self._source = self._source._replace(array_dtypes=dtypes)

    def __call__(self, *arrays: Array, scalars: Sequence[float] = ()) -> None:
        # No driver checks what a buffer holds, and CuPy does not even count the arguments.
        source, dtypes = self._source, [x.layout.dtype for x in arrays]
        if dtypes != source.array_dtypes or len(scalars) != len(source.scalar_dtypes):
            raise TypeError(
                f"kernel {source.name} takes arrays of {source.array_dtypes} and "
                f"{len(source.scalar_dtypes)} scalars, not {dtypes} and {len(scalars)}"
            )
        if self._guard.forked:
            self._guard.check()
        if self._pieces:
            for observer in context.observers:
                if observer.defers(_prepare, (self, arrays, scalars)):
                    return
            buffers, packed = self._arguments(arrays, scalars)
            for groups, bound in self._pieces:
                self._enqueue(groups, buffers, packed + bound)

    def _arguments(
        self, arrays: Sequence[Array], scalars: Sequence[float]
    ) -> tuple[list[Any], bytes]:
        offsets = [x.offset for x in arrays]
        try:
            packed = self._pack(*offsets, *scalars)
        except (struct.error, OverflowError):  # A float for an integer, or one too large for f32.
            packed = self._pack(*offsets, *map(_converted, scalars, self._source.scalar_dtypes))
        return [x.storage.buffer for x in arrays], packed


def _prepare(
    launches: Sequence[tuple[Launch, Sequence[Array], Sequence[float]]],
) -> Callable[[], None]:
    """A function that enqueues these launches, with their arguments packed beforehand."""
    ready = []
    for launch, arrays, scalars in launches:
        buffers, packed = launch._arguments(arrays, scalars)
        ready += [(launch._enqueue, (n, buffers, packed + bound)) for n, bound in launch._pieces]

    def run() -> None:
        launches[0][0]._guard.check()
        for enqueue, arguments in ready:
            enqueue(*arguments)

    return run


@np.errstate(over="ignore")
def _converted(scalar: float, dtype: str) -> Any:
    return np.asarray(scalar, NUMPY_TYPES[dtype]).item()


def merged(
    shape: Sequence[int], strides: Sequence[Sequence[int]], order: Sequence[int]
) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """The fewest axes that walk the axes in `order`, and each array's strides on them."""
    return merge_axes(
        [shape[axis] for axis in order], [[s[axis] for axis in order] for s in strides]
    )


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_divide(a, multiple) * multiple
