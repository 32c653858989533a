"""Tells `Reads` of each function of the program that starts or returns while a call is recorded."""

import enum
import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from typedgrad.context import Observer, context
from typedgrad.core.modes import is_dry
from typedgrad.jit.reads import Reads


class _Follow(enum.Enum):
    """How much of what a module's code reads is the program's state, and not a cache of its own."""

    EVERYTHING = enum.auto()
    ARGUMENTS = enum.auto()
    OLD_ARGUMENTS = enum.auto()  # Only where it is called on the program's own objects.
    CALLEES = enum.auto()  # Only what it calls may be the program's.
    NOTHING = enum.auto()


# The parts of Python's library that hold a program's values for it.
_HOLDERS = (
    "argparse", "collections", "configparser", "copy", "dataclasses", "functools", "queue",
    "threading", "weakref",
)  # fmt: skip
_WRAPPERS = ("beartype", "einops", "jaxtyping", "numpy", "typeguard", "typing_extensions")
_SERVICES = ("importlib", "_frozen_importlib", "logging", "warnings", "_py_warnings", "pdb", "bdb")


@functools.cache
def _to_follow(module: str | None) -> _Follow:
    package, part, *_ = f"{module}.".split(".")
    if package in _SERVICES or (package, part) == ("typedgrad", "backends"):
        return _Follow.NOTHING
    if package.startswith("namedtuple_"):  # The code that Python writes for their constructors.
        return _Follow.CALLEES
    if package == "typedgrad":
        is_engine = part in ("annotations", "context", "core", "jit", "ops", "rules")
        return _Follow.CALLEES if is_engine else _Follow.ARGUMENTS
    is_standard = package in sys.stdlib_module_names and package != "os"  # It has `environ`.
    if is_standard or package in _WRAPPERS:
        return _Follow.OLD_ARGUMENTS if package in _HOLDERS else _Follow.CALLEES
    return _Follow.EVERYTHING


class Tracer:
    """Python has one trace function, so a debugger's or a coverage tool's is called in turn."""

    def __init__(self, reads: Reads, recorder: Observer) -> None:
        self._reads, self._recorder = reads, recorder
        self._outer: Any = sys.gettrace()
        passed_over: set[str | None] = set()

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            """Most calls are inside ops, and leave by the first line that they can."""
            module = frame.f_globals.get("__name__")
            if module in passed_over:
                return None
            local = None
            if self._outer is not None:
                local = self._outer(frame, event, argument)
                sys.settrace(trace)  # A tracer in C puts itself back when it is called.
            follow = _to_follow(module)
            if follow is not _Follow.CALLEES and follow is not _Follow.NOTHING:
                return self._enter(frame, follow, local)
            if self._outer is None:
                passed_over.add(module)
            return local

        self._trace: Any = trace

    def start(self) -> None:
        sys.settrace(self._trace)

    def untraced(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a kernel or a live step, in which there is nothing to follow, at its usual speed."""
        if sys.gettrace() is not self._trace or self._outer is not None:
            return function(*arguments)
        sys.settrace(None)
        try:
            return function(*arguments)
        finally:
            sys.settrace(self._trace)

    def stop(self) -> bool:
        """Whether it saw the whole call. A `breakpoint()` in it takes the trace function over."""
        current = sys.gettrace()
        saw_all = current is self._trace
        if saw_all or current is None:
            sys.settrace(self._outer)
        return saw_all

    def _enter(self, frame: FrameType, follow: _Follow, local: Any) -> Any:
        if self._recorder not in context.observers and not is_dry():  # In a step that stays live.
            return local
        caller = frame.f_back
        if follow is _Follow.OLD_ARGUMENTS and not (
            caller is not None
            and isinstance(caller.f_trace, _Returning)
            and any(map(self._reads.is_old, frame.f_locals.values()))
        ):
            return local
        while caller is not None and not isinstance(caller.f_trace, _Returning):
            module = caller.f_globals.get("__name__")
            if module == "typedgrad.jit.record":
                caller = None
            elif _to_follow(module) is _Follow.NOTHING:
                return local
            else:
                caller = caller.f_back
        # A generator starts again for each item, but its arguments need following only once.
        if not (isinstance(frame.f_trace, _Returning) and frame.f_trace.reads is self._reads):
            self._reads.entered(frame, with_globals=follow is _Follow.EVERYTHING)
        frame.f_trace_lines = local is not None
        return _Returning(self._reads, None if caller is None else caller.f_code, local)


class _Returning:
    """The trace function of one frame. It hands the result on to the code that called."""

    def __init__(self, reads: Reads, caller: CodeType | None, outer: Any) -> None:
        self.reads, self._caller, self._outer = reads, caller, outer

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._outer is not None:
            self._outer = self._outer(frame, event, argument)
        if event == "return" and self._caller is not None:
            self.reads.returned(argument, self._caller)
        return self
