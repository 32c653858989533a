"""Finds a C compiler, and builds shared libraries with it for the processor at hand."""

import importlib.util
import itertools
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from typedgrad.backends.cpu import machine

KERNELS = Path(__file__).with_name("kernels")
_ON_WINDOWS = sys.platform == "win32"
LIBRARY_SUFFIX = ".dll" if _ON_WINDOWS else ".so"

# Never -ffast-math: it breaks NaN, and flushes denormals for the whole process. Arrays of one type
# are copied as another, and integers wrap as in NumPy.
_FLAGS = (
    *("-std=gnu11", "-shared", "-pipe", "-fno-strict-aliasing", "-fwrapv"),
    *("-fno-math-errno", "-fno-trapping-math"),
    *(("-g0",) if _ON_WINDOWS else ("-fPIC", "-fvisibility=hidden", "-pthread")),
)
_LIBRARIES = () if _ON_WINDOWS else ("-lm",)


class CompileError(RuntimeError):
    """The C compiler is missing, or could not build a kernel."""


class Compiler(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...]  # They come last, so that they win.

    def identity(self) -> str:
        """Changes whenever the same source may give another library. It starts no process."""
        program = os.stat(self.command[0])
        return repr(
            (self, _FLAGS, program.st_size, program.st_mtime_ns, machine.processor_identity())
        )

    def build(self, source: str, options: tuple[str, ...], target: Path) -> None:
        text = target.with_suffix(".c")
        text.write_text(source, encoding="utf-8")
        files = ("-I", str(KERNELS), str(text), "-o", str(target), *_LIBRARIES)
        command = (*self.command, *_FLAGS, *options, *self.flags, *files)
        # A sanitizer that was preloaded for the kernels has no business in the compiler.
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment,
                check=False,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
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
            for tuning in _tunings(program, extra):
                yield Compiler((program, *arguments), (*tuning, *extra))


def _words(variable: str) -> list[str]:
    words = shlex.shlex(os.environ.get(variable, ""), posix=True)
    words.whitespace_split, words.commenters = True, ""
    if _ON_WINDOWS:
        words.escape = ""  # There, a backslash separates folders.
    try:
        return list(words)
    except ValueError as error:
        raise CompileError(f"${variable} cannot be read: {error}") from error


def _commands() -> Iterator[list[str]]:
    if shutil.which(whole := os.environ.get("CC", "")):  # A path, which may hold spaces.
        yield [whole]
    elif chosen := _words("CC"):
        yield chosen
    else:
        # On Windows, what is on the PATH may be for Cygwin, for 32 bits, or need Visual Studio.
        on_path = [["cc"], ["gcc"], ["clang"]]
        first, second = (_from_pip(), on_path) if _ON_WINDOWS else (on_path, _from_pip())
        yield from itertools.chain(first, second)


def _from_pip() -> Iterator[list[str]]:
    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin:
        yield [str(Path(zig.origin).with_name("zig.exe" if _ON_WINDOWS else "zig")), "cc"]


def _tunings(program: str, extra: list[str]) -> list[tuple[str, ...]]:
    if any(flag.startswith(("-march=", "-mcpu=")) for flag in extra):
        return [()]
    if machine.architecture() not in ("x86_64", "amd64"):
        return [("-mcpu=native",), ()]
    native: tuple[str, ...] = ("-march=native",)
    if _ON_WINDOWS and Path(program).stem.lower().endswith("cc"):
        # There, gcc keeps AVX vectors on the stack without aligning it (its bug 54412).
        native += ("-Wa,-muse-unaligned-vector-move",)
    return [(*native, "-mprefer-vector-width=512"), native, ()]
