"""Loads kernels, and compiles those that the cache does not hold yet."""

import contextlib
import ctypes
import functools
import hashlib
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from typedgrad.backends import cache
from typedgrad.backends.cpu import threads
from typedgrad.backends.cpu.compiler import (
    KERNELS,
    LIBRARY_SUFFIX,
    CompileError,
    Compiler,
    compilers,
)

# A C function that takes one block of packed arguments, and runs without the GIL.
Kernel: TypeAlias = Callable[[bytes], object]

# The functions that libraries call in one another, through pointers of the same name.
_PROVIDERS = {
    "tg_parallel": "pool",
    "tg_threads": "pool",
    "tg_panel": "gemm",
}
# Most files spell their vectors out. These leave it to the compiler, which takes longer.
_OPTIONS = {
    "pool": ("-O2",),
    "shortcut": ("-O2",),
    "reduce": ("-O3",),
    "index": ("-O3",),
    "random": ("-O3",),
    # Unfused, a formula rounds as NumPy does.
    "formula": ("-O3", "-ffp-contract=off"),
}
_USUAL_OPTIONS = ("-O2", "-ffp-contract=fast")
# Files that a program nearly always needs next. They are compiled meanwhile, on other processors.
_COMPANIONS = {
    "pool": ("elementwise", "shortcut"),
    "gemm": ("softmax", "random"),
    "conv": ("winograd", "channelwise", "batch_norm"),
}


class Widths(NamedTuple):
    """In floats, of a vector and of a register tile."""

    lanes: int
    panel: int


class Library:
    """All the C code, as one compiler builds it. Making one proves that the compiler works."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        headers = b"".join(path.read_bytes() for path in sorted(KERNELS.glob("*.h")))
        self._key = compiler.identity() + hashlib.sha256(headers).hexdigest()
        self._loaded: dict[tuple[str, str], ctypes.CDLL] = {}
        self._kernels: dict[tuple[str, str, str], Kernel] = {}
        set_threads = self.kernel("pool", "set_threads")
        self.kernel("elementwise", "walk")
        threads.follow(lambda count: set_threads(struct.pack("q", count)))

    def kernel(self, file: str, name: str, prelude: str = "") -> Kernel:
        """A function of kernels/`file`.c, compiled after the `prelude`."""
        kernel = self._kernels.get((file, name, prelude))
        if kernel is None:
            function = self._file(file, prelude)[name]
            function.restype = None
            kernel = self._kernels[file, name, prelude] = function
        return kernel

    @functools.cached_property
    def widths(self) -> Widths:
        return Widths(*(ctypes.c_int64 * 2).in_dll(self._file("gemm"), "widths"))

    def loop(self, source: str) -> int:
        """The address of the function `loop` in a formula's source."""
        return address_of(self._load("formula", source).loop)

    def _file(self, file: str, prelude: str = "") -> ctypes.CDLL:
        return self._load(file, prelude + _source_of(file))

    def _load(self, kind: str, source: str) -> ctypes.CDLL:
        # No lock, which a fork could inherit: threads that race build twice and keep one result.
        loaded = self._loaded.get((kind, source))
        if loaded is None:
            loaded = self._open(kind, source)
            for name, provider in _PROVIDERS.items():
                if provider != kind and hasattr(loaded, name):
                    pointer = ctypes.c_void_p.in_dll(loaded, name)
                    pointer.value = address_of(self._file(provider)[name])
            loaded = self._loaded.setdefault((kind, source), loaded)
        return loaded

    def _open(self, kind: str, source: str, alone: bool = False) -> ctypes.CDLL:
        options = _OPTIONS.get(kind, _USUAL_OPTIONS)
        path = cache.entry(kind, LIBRARY_SUFFIX, self._key, source, *options)
        with contextlib.suppress(OSError):
            if _is_whole(path):
                return ctypes.CDLL(str(path))
        count = threads.get_num_threads()
        if not alone and count > 1 and kind in _COMPANIONS:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(count) as builders:
                wanted = builders.submit(self._open, kind, source, alone=True)
                # An error here is raised later, when the kernel is needed.
                for file in _COMPANIONS[kind]:
                    builders.submit(self._open, file, _source_of(file), alone=True)
                return wanted.result()
        try:
            return self._build(source, options, path)
        except OSError:  # The folder has filled up, or its files may not be run.
            return self._build(source, options, cache.temporary_folder() / path.name)

    def _build(self, source: str, options: tuple[str, ...], path: Path) -> ctypes.CDLL:
        with cache.publishing(path) as draft:
            self.compiler.build(source, options, draft)
        with cache.publishing(path.with_suffix(".sum")) as draft:
            draft.write_bytes(_checksum(path))  # Another process's library may have stayed there.
        return ctypes.CDLL(str(path))


def open_library() -> Library:
    """The library of the first compiler that works."""
    failure: Exception | None = None
    for compiler in compilers():
        try:
            return Library(compiler)
        except (CompileError, OSError) as error:
            failure = failure or error
    chosen = os.environ.get("CC", "").strip()
    missing = f"$CC names {chosen!r}, which was not found" if chosen else "none was found"
    raise CompileError(str(failure or missing))


def _source_of(file: str) -> str:
    return (KERNELS / f"{file}.c").read_text(encoding="utf-8")


def address_of(kernel: Any) -> int:
    return ctypes.cast(kernel, ctypes.c_void_p).value or 0


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _is_whole(path: Path) -> bool:
    # Loading a library that was cut short, as by a power failure, would kill the process.
    return path.with_suffix(".sum").read_bytes() == _checksum(path)
