"""Finds a C compiler, and builds shared libraries with it for the processor at hand."""

import functools
import importlib.util
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KERNELS = Path(__file__).with_name("kernels")

# Never -ffast-math: it breaks NaN, and flushes denormals for the whole process. Arrays of one type
# are copied as another, and integers wrap as in NumPy.
_FLAGS = (
    *("-std=gnu11", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-strict-aliasing"),
    *("-fwrapv", "-fno-math-errno", "-fno-trapping-math"),
)


class CompileError(RuntimeError):
    """The C compiler is missing, or could not build a kernel."""


class Compiler(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...]  # They come last, so that they win.

    def identity(self) -> str:
        """Changes whenever the same source may give another library. It starts no process."""
        program = os.stat(self.command[0])
        return repr((self, _FLAGS, program.st_size, program.st_mtime_ns, _processor()))

    def build(self, source: str, options: tuple[str, ...], target: Path) -> None:
        text = target.with_suffix(".c")
        text.write_text(source, encoding="utf-8")
        files = ("-I", str(KERNELS), str(text), "-o", str(target), "-lm")
        command = (*self.command, *_FLAGS, *options, *self.flags, *files)
        # A sanitizer that was preloaded for the kernels has no business in the compiler.
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False
            )
        except OSError as error:
            raise CompileError(f"{self.command[0]} could not be run: {error}") from error
        if done.returncode or not target.exists():
            said = done.stderr.decode(errors="replace").strip()[:2000] or "it gave no message"
            raise CompileError(f"{self.command[0]} failed: {said}")


def compilers() -> Iterator[Compiler]:
    """Those to try, best first: $CC alone where it is set. $TYPEDGRAD_CFLAGS adds flags."""
    extra = _words("TYPEDGRAD_CFLAGS")
    for name, *arguments in _commands():
        if program := shutil.which(name):
            for tuning in _tunings(extra):
                yield Compiler((program, *arguments), (*tuning, *extra))


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise CompileError(f"${variable} cannot be read: {error}") from error


def _commands() -> Iterator[list[str]]:
    if chosen := _words("CC"):
        yield chosen
        return
    yield from (["cc"], ["gcc"], ["clang"])
    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin:
        yield [str(Path(zig.origin).with_name("zig")), "cc"]


def _tunings(extra: list[str]) -> list[tuple[str, ...]]:
    if any(flag.startswith(("-march=", "-mcpu=")) for flag in extra):
        return [()]
    if platform.machine().lower() in ("x86_64", "amd64"):
        return [("-march=native", "-mprefer-vector-width=512"), ("-march=native",), ()]
    return [("-mcpu=native",), ()]


@functools.cache
def _processor() -> str:
    """The model and its features, since machines may share a cache folder."""
    fields = ("model", "flags", "Features", "CPU part", "isa", "cpu\t")
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            first = itertools.takewhile(str.strip, lines)
            model = "".join(line for line in first if line.startswith(fields))
    except OSError:
        model = platform.node()
    return f"{sys.platform} {platform.machine()} {model}"
