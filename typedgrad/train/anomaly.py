"""`tg.detect_anomaly()`: finds where a NaN first appears."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.formula import Formula, not_equal
from typedgrad.context import Observer, Run, context, observing, real_work
from typedgrad.core.graph import Node, saved_in
from typedgrad.rules.spec import FLOAT

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]
_IS_NAN = Formula("isnan", lambda x: not_equal(x, x))
_UNWRITTEN = {"allocate", "contiguous"}  # These compute no values.
_SITES_KEPT = 1_000_000


class AnomalyError(FloatingPointError):
    """A NaN has appeared."""


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """A context, or a decorator, that raises `AnomalyError` at this thread's first NaN.

    The message names the op and your line, in the backward pass too. Every kernel waits for its
    check, so use it only to debug.
    """
    with observing(*context.observers, _NanCheck()):
        yield


class _NanCheck(Observer):
    def __init__(self) -> None:
        self.sites: dict[int, str] = {}  # The op and the line that made each node, by its order.
        self.node: Node | None = None  # The one whose gradient is being computed.
        self.in_kernel = False  # Its inner kernels may leave parts of their arrays unwritten.

    def gradient(self, run: Run, node: Node) -> Any:
        return self._with("node", node, run)

    def kernel(self, run: Run, backend: Backend, name: str, given: tuple[Any, ...]) -> Any:
        if self.in_kernel:
            return run()
        return self._with("in_kernel", True, lambda: self._checked(run, backend, name, given))

    def recorded(self, node: Node) -> None:
        if self.node is None:
            if len(self.sites) >= _SITES_KEPT:
                self.sites.clear()
            op, line = _caller()
            self.sites[node.order] = f"{op or node.function}, called at {line}"

    def _with(self, attribute: str, value: object, run: Run) -> Any:
        previous = getattr(self, attribute)
        setattr(self, attribute, previous or value)
        try:
            return run()
        finally:
            setattr(self, attribute, previous)

    def _checked(self, run: Run, backend: Backend, name: str, given: tuple[Any, ...]) -> Any:
        result = run()
        written = given[0] if name == "scatter_add" else result
        if name in _UNWRITTEN or not _has_nan(backend, written):
            return result
        kept = [x for x in saved_in(given) if all(x is not y for y in saved_in(written))]
        cause = "; its input had one already, from outside detect_anomaly()"
        (op, line), node = _caller(), self.node
        site = f"{op or 'an op'}, called at {line}"
        if node is not None:
            unknown = f"{node.function}, in the backward pass at {line}"
            site = f"the gradient of {self.sites.get(node.order, unknown)}"
        raise AnomalyError(f"a NaN appeared in {site}{cause if _has_nan(backend, kept) else ''}")


@real_work
def _has_nan(backend: Backend, values: object) -> bool | None:
    for x in saved_in(values):
        if isinstance(x, Array) and x.size and x.dtype in FLOAT.dtypes:
            (flags,) = backend.elementwise(_IS_NAN, (x,), x.dtype)
            if backend.download(backend.reduce("max", flags, tuple(range(len(x.shape))))).any():
                return True
    return False


def _caller() -> tuple[str | None, str]:
    """The function, layer or optimizer that the user called, and that line."""
    name = None
    for frame, number in traceback.walk_stack(None):
        file = frame.f_code.co_filename
        if file.startswith(_PACKAGE):
            name = _op_name(frame) or name
        elif file != contextlib.__file__:
            return name, f"{file}:{number}"
    return name, ""


def _op_name(frame: FrameType) -> str | None:
    code = frame.f_code
    if code.co_name in ("forward", "step") and not code.co_qualname.startswith("Observer."):
        return type(frame.f_locals.get("self")).__name__ + ".step" * (code.co_name == "step")
    is_entry = code.co_qualname.isidentifier() and not code.co_name.startswith("_")
    layer = frame.f_globals["__name__"].split(".")[1:2]
    return code.co_name if is_entry and layer in (["ops"], ["optim"], ["data"]) else None
