"""`typedgrad check script.py [args]`: an unchanged script as a dry run."""

import contextlib
import linecache
import os
import re
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from typedgrad.cli.files import diverting_writes
from typedgrad.cli.loops import compile_shortened, is_users, shortening_imports
from typedgrad.core.dry_run import dry_run, has_run_dry, placeholders_so_far
from typedgrad.core.rehearsal import Rehearsal, rehearsing
from typedgrad.nn.calls import module_path
from typedgrad.rules.errors import MismatchError

# What an assertion mentions if a dry run can judge it.
_ABOUT_LAYOUT = re.compile(r"\b(shape|ndim|size|dtype|device|len|isinstance)\b")


class _OutOfTime(BaseException):
    """Not an Exception, so that the script's own handlers let it through."""


def check_script(command: Sequence[str], steps: int, seconds: int, every_frame: bool) -> int:
    """Run it, say how it went, and give the exit status."""
    script = command[0]
    try:
        source = Path(script).read_bytes()
    except OSError as error:
        return _report(f"typedgrad check: cannot read {script}: {error.strerror}", 1)
    placeholders = placeholders_so_far()
    try:
        with _as_main(command) as namespace, shortening_imports(), diverting_writes() as divert:
            rehearsal = Rehearsal(steps, divert)
            code = compile_shortened(source, namespace["__file__"])
            with rehearsing(rehearsal), dry_run(), _time_limit(seconds):
                exec(code, namespace)
    except _OutOfTime as error:
        stopped = f"{_place(error)}: note: stopped here after {seconds} s"
        if not has_run_dry():
            return _report(f"{stopped}, before any op ran; raise --seconds", 1)
        _report(f"{stopped}; the rest is unchecked (raise --seconds)", 0)
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code not in (None, 0):
            is_blind = placeholders_so_far() != placeholders
            if not (is_blind and _judges_values(error)):
                return _report(_failure(error, is_blind, every_frame), 1)
            _report(
                f"{_place(error)}: note: stopped at a test of values, which are placeholders in a "
                "dry run; the rest is unchecked",
                0,
            )
    count = f"{rehearsal.steps} optimizer step{'s' * (rehearsal.steps != 1)}"
    return _report(f"typedgrad check: no mismatch in {script} ({count})", 0)


def _report(text: str, status: int) -> int:
    sys.stdout.flush()
    print(text, file=sys.stderr if status else sys.stdout, flush=True)
    return status


@contextlib.contextmanager
def _as_main(command: Sequence[str]) -> Iterator[dict[str, str]]:
    """The module, arguments and import path that `python script.py` would give it."""
    main, modules = types.ModuleType("__main__"), sys.modules
    main.__file__ = os.path.abspath(command[0])
    path = [os.path.dirname(os.path.realpath(command[0])), *sys.path]
    ours, modules["__main__"] = modules["__main__"], main
    try:
        with mock.patch.multiple(sys, argv=list(command), path=path):
            yield vars(main)
    finally:
        modules["__main__"] = ours


@contextlib.contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    def expire(number: int, frame: object) -> None:
        raise _OutOfTime

    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # Again and again, in case it is swallowed.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    start = next((i for i, frame in enumerate(frames) if frame.name == "<module>"), len(frames))
    script = frames[start].filename if frames[start:] else ""
    return [x for x in frames[start:] if x.filename == script or is_users(x.filename)]


def _shown(filename: str) -> str:
    path = Path(filename)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _place(error: BaseException) -> str:
    """The user's innermost line, as "train.py:31"."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{_shown(error.filename)}:{error.lineno}"
    frames = _user_frames(error)
    return f"{_shown(frames[-1].filename)}:{frames[-1].lineno}" if frames else "typedgrad check"


def _judges_values(error: BaseException) -> bool:
    """Whether the script stopped itself over a value, as `assert accuracy > 0.9` does."""
    frames = _user_frames(error)
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    if not isinstance(error, AssertionError | SystemExit) or innermost not in frames[-1:]:
        return False
    line = innermost.lineno or 1
    first = line if isinstance(error, AssertionError) else line - 1  # An exit follows its `if`.
    lines = range(first, (innermost.end_lineno or line) + 1)
    text = "".join(linecache.getline(innermost.filename, number) for number in lines)
    compares = re.search(r"[<>]|==|close|finite|nan|\ball\(|\bany\(", text)
    return bool(compares) and not _ABOUT_LAYOUT.search(text)


def _failure(error: BaseException, is_blind: bool, every_frame: bool) -> str:
    if every_frame:
        lines = ["".join(traceback.format_exception(error)).rstrip()]
    else:
        frames = "".join(traceback.format_list(_user_frames(error))).rstrip()
        lines = [f"Traceback (most recent call last):\n{frames}"] if frames else []
    if isinstance(error, MismatchError):
        error.path = error.path or module_path(error)
        return "\n".join(
            [*lines, f"{_place(error)}: {type(error).__name__}: {error}  [{error.code}]"]
        )
    reason = error.msg if isinstance(error, SyntaxError) else error
    path = module_path(error)
    lines.append(f"{_place(error)}: {type(error).__name__}: {reason}{f' (in {path})' * bool(path)}")
    if is_blind:
        lines.append("note: computed values are placeholders in a dry run, which may be the cause")
    return "\n".join(lines)
