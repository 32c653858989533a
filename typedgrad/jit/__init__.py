"""`tg.jit`: record a function's kernels once, fuse them, plan their memory, and replay them."""

import dis
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeVar, cast

from typedgrad.backends import tape
from typedgrad.backends.devices import is_routed
from typedgrad.core.modes import mode
from typedgrad.core.variable import Variable
from typedgrad.jit import trees
from typedgrad.jit.record import Record

_Function = TypeVar("_Function", bound=Callable[..., Any])

_RECORDS_KEPT = 8


class _Turns:
    """A record has one set of buffers, so threads take turns."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _all_turns.add(self)


def _free_locks() -> None:
    """The threads that held them do not exist in a forked child."""
    for turns in _all_turns:
        turns.lock = threading.Lock()


_all_turns: weakref.WeakSet[_Turns] = weakref.WeakSet()
os.register_at_fork(after_in_child=_free_locks)


def jit(step: _Function) -> _Function:
    """`step`, with its backward pass and optimizer update, replayed without its Python code.

    The first call with new shapes, dtypes, devices, plain arguments or training modes runs as usual
    and is recorded. Learning rates, schedules and random draws stay live in a replay, and all other
    Python in `step` is skipped. It must not read values, and must keep state with `assign`.
    """
    records: list[tuple[object, Record]] = []  # The latest used comes last.
    unsettled: list[object] = []
    turns = _Turns()
    name = getattr(step, "__name__", type(step).__name__)
    free_variables = _free_variables(step)

    @functools.wraps(step, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if is_routed():  # A dry run, a profile or an outer jit wants to see each op.
            return step(*args, **kwargs)
        given: list[Variable] = []
        form = trees.flatten((args, kwargs), given, _varies)
        try:
            digest = hash(form)
        except TypeError as error:
            raise TypeError(
                f"jit cannot tell calls of {name} apart by an argument of {error}; pass Variables, "
                "or values that can be hashed"
            ) from None
        with turns.lock:
            key = (digest, form, mode.recording, [read() for read in free_variables])
            for position in reversed(range(len(records))):
                if records[position][0] == key and records[position][1].holds():
                    records.append(records.pop(position))
                    return records[-1][1].replay(given)
            del records[: 1 - _RECORDS_KEPT]
            record = Record()
            try:
                result = record.take(step, given, form)
            finally:
                tape.current.tape = None  # Ctrl-C may strike between a `with` and its body.
            if not record.keeps_state:
                records.append((key, record))
                unsettled[:] = [other for other in unsettled if other != form]
            elif form not in unsettled:  # It may only have made its state on first use.
                unsettled[:] = [*unsettled[1 - _RECORDS_KEPT :], form]
            else:
                raise RuntimeError(
                    f"jit cannot replay {name}, which keeps something new on each call, as "
                    "`self.h = ...`, `losses.append(loss)` or setting a learning rate does; use "
                    "`self.h.assign(...)`, or return the Variable and keep it outside"
                )
            return result

    return cast(_Function, jitted)


def _varies(x: Variable) -> bool:
    """A parameter, a buffer or a leaf with a gradient is state, and counts by its identity."""
    return type(x) is Variable and (x._node is not None or not x._requires_grad)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of nested functions and comprehensions too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _free_variables(step: object) -> list[Callable[[], object]]:
    """For each outer name that `step` only reads: a function that gives its value, as a key."""
    function = inspect.unwrap(getattr(step, "__func__", cast(Any, step)))
    if not inspect.isfunction(function):
        return []
    code = function.__code__
    instructions = list(_instructions(code))
    stored = {i.argval for i in instructions if i.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    names = {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"} - stored
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)

    def contents(cell: Any) -> object:
        try:
            return trees.identify(cell.cell_contents)
        except ValueError:  # The name is not bound yet.
            return None

    return [
        *(functools.partial(contents, cell) for name, cell in cells if name not in stored),
        *(
            functools.partial(lambda n: trees.identify(function.__globals__.get(n)), n)
            for n in names
        ),
    ]
