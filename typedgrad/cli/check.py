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
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

from typedgrad.cli.files import diverting_writes
from typedgrad.cli.loops import compile_shortened, is_users, shortening_imports
from typedgrad.core.dry_run import dry_run, flops_so_far, placeholders_so_far
from typedgrad.core.rehearsal import Rehearsal, rehearsing
from typedgrad.nn.calls import module_path
from typedgrad.rules.errors import MismatchError

_PATIENCE = 8  # How many times the limit a script may take to reach its first layer.
_MORE_TIME = " (raise --seconds)"
# What an assertion mentions if a dry run can judge it.
_ABOUT_LAYOUT = re.compile(r"\b(shape|ndim|dtype|device|isinstance)\b")
_COMPARISON = re.compile(r"[<>]|==|close|finite|nan|\b(all|any)\(")
# As from `losses[epoch]`, or from plotting four losses against a hundred epochs.
_OF_MISSING_TURNS = (LookupError, ValueError, ArithmeticError, FileNotFoundError, StopIteration)


class _OutOfTime(BaseException):
    """Not an Exception, so that the script's own handlers let it through."""


def check_script(command: Sequence[str], steps: int, seconds: int, every_frame: bool) -> int:
    """Run it, say how it went, and give the exit status."""
    script = command[0]
    try:
        source = Path(script).read_bytes()
    except OSError as error:
        return _report(f"typedgrad check: cannot read {script}: {error.strerror}", 1)
    with _as_main(command) as namespace, shortening_imports(), diverting_writes() as divert:
        rehearsal = Rehearsal(steps, divert)
        placeholders, flops = placeholders_so_far(), flops_so_far()

        def is_under_way() -> bool:
            return rehearsal.passes > 0 or flops_so_far() != flops

        try:
            code = compile_shortened(source, namespace["__file__"])
            with rehearsing(rehearsal), dry_run(), _time_limit(seconds, is_under_way):
                exec(code, namespace)
        except _OutOfTime as error:
            if not is_under_way():
                return _report(f"{_place(error)}: out of time before any layer ran{_MORE_TIME}", 1)
            _report(f"{_place(error)}: note: out of time; the rest is unchecked{_MORE_TIME}", 0)
        except (Exception, SystemExit) as error:
            if not isinstance(error, SystemExit) or error.code not in (None, 0):
                cause, is_blind = _cause_of(error), placeholders_so_far() != placeholders
                excuse = _excuse(cause, is_blind, rehearsal.has_skipped)
                if not excuse:
                    return _report(_failure(cause, is_blind, every_frame), 1)
                _report(f"{_place(cause)}: note: stopped {excuse}; the rest is unchecked", 0)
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
def _time_limit(seconds: int, is_under_way: Callable[[], bool]) -> Iterator[None]:
    """Raise `_OutOfTime` after `seconds` of running a model. Preparing data may take longer."""
    left = float(seconds)

    def tick(number: int, frame: object) -> None:
        nonlocal left
        left -= 1 if is_under_way() else 1 / _PATIENCE
        if left <= 0:
            raise _OutOfTime  # At each tick from now on, in case it is swallowed.

    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and hasattr(signal, "setitimer")):
        yield
        return
    previous = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    # The script itself may lie anywhere.
    script = next((frame.filename for frame in frames if frame.name == "<module>"), None)
    return [frame for frame in frames if frame.filename == script or is_users(frame.filename)]


def _shown(filename: str) -> str:
    return filename.removeprefix(os.getcwd() + os.sep)


def _place(error: BaseException) -> str:
    """The user's innermost line, as "train.py:31"."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{_shown(error.filename)}:{error.lineno}"
    frames = _user_frames(error)
    return f"{_shown(frames[-1].filename)}:{frames[-1].lineno}" if frames else "typedgrad check"


def _cause_of(error: BaseException) -> BaseException:
    """The mismatch that the script's own handler has turned into `error`, or else `error`."""
    behind: BaseException | None = error
    while behind is not None and not isinstance(behind, MismatchError):
        behind = behind.__context__
    return behind or error


def _excuse(error: BaseException, is_blind: bool, has_skipped: bool) -> str:
    """Why a real run need not fail like this. Empty if it would."""
    frames = _user_frames(error)
    if isinstance(error, MismatchError) or not frames:
        return ""
    if isinstance(error, AssertionError | SystemExit):
        place = frames[-1]
        line = place.lineno or 1
        first = line if isinstance(error, AssertionError) else line - 1  # An exit follows its `if`.
        lines = range(first, (place.end_lineno or line) + 1)
        text = "".join(linecache.getline(place.filename, number) for number in lines)
        is_about_values = has_skipped or (is_blind and _COMPARISON.search(text))
        if is_about_values and not _ABOUT_LAYOUT.search(text):
            return "at a test of values, which a dry run does not compute"
    elif has_skipped and isinstance(error, _OF_MISSING_TURNS):
        return f"at {error!r}, which may come from the turns of a loop that were skipped"
    return ""


def _failure(error: BaseException, is_blind: bool, every_frame: bool) -> str:
    if every_frame:
        lines = ["".join(traceback.format_exception(error)).rstrip()]
    else:
        frames = "".join(traceback.format_list(_user_frames(error))).rstrip()
        lines = [f"Traceback (most recent call last):\n{frames}"] if frames else []
    notes, start = [*getattr(error, "__notes__", ())], f"{_place(error)}: {type(error).__name__}"
    if isinstance(error, MismatchError):
        error.path = error.path or module_path(error)
        return "\n".join([*lines, f"{start}: {error}  [{error.code}]", *map(_shown, notes)])
    if path := module_path(error):
        notes.append(f"note: it was raised in module {path}")
    if is_blind:
        notes.append("note: computed values are placeholders in a dry run, which may be the cause")
    reason = error.msg if isinstance(error, SyntaxError) else error
    return "\n".join([*lines, f"{start}: {reason}", *notes])
