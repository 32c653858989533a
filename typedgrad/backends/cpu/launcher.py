"""The one way in which C kernels are called."""

import ctypes
import functools
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.cpu.library import Kernel, Library, address_of
from typedgrad.backends.cpu.reference import ReferenceBackend
from typedgrad.backends.devices import Device
from typedgrad.context import context, observed
from typedgrad.rules.dtypes import DTYPES, HALVES

_address = struct.Struct("q").pack
_NULL = _address(0)
_COUNTING = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
# The dtypes that are computed in f32, each with what makes a file of kernels store it (see base.h).
STORED_AS = {"f32": "", **{name: f"#define HALF {name}\n" for name in sorted(HALVES)}}


class Endable(bytes):
    """The numbers of a kernel whose block ends in an `Ending`: its dense result, and then None.

    `tg.jit` may put a formula there. The kernel finishes blocks of a matrix of so many `columns`.
    """

    columns: int


def endable(numbers: bytes, columns: int) -> Endable:
    marked = Endable(numbers)
    marked.columns = columns
    return marked


class Launcher(ReferenceBackend):
    """The base of each family of tuned kernels. What a family cannot do, it leaves to `super()`."""

    def __init__(self, device: Device, library: Library) -> None:
        super().__init__(device)
        self.library = library

    def launch(self, kernel: Kernel, numbers: bytes, *arrays: Array | None) -> None:
        """Call a kernel on one block: the packed numbers, and then the arrays' addresses.

        The block holds all that a kernel uses, so a launch can be recorded and replayed.
        """
        for observer in context.observers if observed else ():
            if observer.defers(self._prepare, (kernel, numbers, *arrays)):
                return
        for x in arrays:
            if x is None:
                numbers += _NULL
            elif x.offset:
                numbers += _address(x.storage.buffer + x.offset * DTYPES[x.layout.dtype].itemsize)
            else:
                numbers += _address(x.storage.buffer)
        kernel(numbers)

    def _prepare(self, launches: Sequence[Any]) -> Callable[[], object]:
        """One call of C that makes all these launches, and returns as `range_check` says."""
        blocks: list[bytes] = []
        script = [integers(len(launches))]
        for kernel, numbers, *arrays in launches:
            self.launch(blocks.append, numbers, *arrays)
            script += [integers(address_of(kernel), len(blocks[-1]) // 8), blocks[-1]]
        replay = _COUNTING(address_of(self.library.kernel("replay", "replay")))
        run = functools.partial(replay, b"".join(script))
        vars(run)["alive"] = launches  # The script has only the addresses of their arrays.
        return run

    def run(
        self, file: str, name: str, numbers: bytes, *arrays: Array | None, dtype: str = "f32"
    ) -> None:
        """Launch a function of kernels/`file`.c, as built for arrays of `dtype`."""
        self.launch(self.library.kernel(file, name, STORED_AS[dtype]), numbers, *arrays)

    def kept(self, pack: Callable[..., Array], weight: Array, *options: Hashable) -> Array | None:
        """`pack(weight, *options)`, if an observer keeps that from one call to the next."""
        observers = context.observers if observed else ()
        kept: Array | None = observers[0].packs(pack, weight, options) if observers else None
        return kept

    def packed(self, pack: Callable[..., Array], weight: Array, *options: Hashable) -> Array:
        """The same, for a kernel that cannot do without it."""
        return self.kept(pack, weight, *options) or pack(weight, *options)

    def plain(self, x: Array | None) -> Array | None:
        return x and self.contiguous(x)

    def laid_out(self, x: Array, order: tuple[int, ...]) -> Array:
        """`x`, or a copy of it, lying without gaps with its axes in this order."""
        if _has_order(x.layout, order):
            return x
        return self.initialise(self.empty(x.shape, x.dtype, order), x)

    def narrowed(self, sums: Array, dtype: str) -> Array:
        """A small result that was summed in f32, contiguous and in `dtype`."""
        if sums.layout.contiguous and sums.layout.dtype == dtype:
            return sums
        return self.initialise(self.empty(sums.shape, dtype), sums)

    def total(self, parts: Array) -> Array:
        """The sum over the first axis, which holds one result for each part of some work."""
        summed = parts if parts.shape[0] == 1 else self.reduce("sum", parts, (0,))
        return self.reshape(summed, parts.shape[1:])


_has_order = functools.lru_cache(maxsize=4096)(Layout.has_order)


def integers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def real(value: float) -> bytes:
    return struct.pack("d", value)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def takes(*arrays: Array | None) -> bool:
    """Whether these suit the kernels that compute in f32."""
    for x in arrays:
        if x is not None and (x.layout.dtype not in STORED_AS or not x.layout.size):
            return False
    return True
