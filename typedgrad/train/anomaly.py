"""`tg.detect_anomaly()`: finds where a NaN first appears."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, cast

from typedgrad.backends import devices
from typedgrad.backends.array import Array, tick
from typedgrad.backends.contract import Backend
from typedgrad.backends.formula import Formula, not_equal
from typedgrad.backends.fused import Fused
from typedgrad.core.graph import propagate, saved_in
from typedgrad.core.modes import is_dry
from typedgrad.rules.spec import FLOAT

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]
_IS_NAN = Formula("isnan", lambda x: not_equal(x, x))
_UNWRITTEN = {"allocate", "empty", "reshape", "contiguous"}  # These compute no values.
_SITES_KEPT = 1_000_000


class AnomalyError(FloatingPointError):
    """A NaN has appeared."""


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """A context, or a decorator, that raises `AnomalyError` at this thread's first NaN.

    The message names the op and your line, in the backward pass too. Every kernel waits for its
    check, so use it only to debug.
    """
    serve = devices._routing.stand_in or devices.own_backend
    sites: dict[int, str] = {}
    watched = serve if is_dry() else lambda device: cast(Backend, _Watched(serve(device), sites))
    with devices.routed_to(watched):
        yield


class _Watched:
    """Passes each call on to a backend, and looks at what comes back."""

    def __init__(self, backend: Backend, sites: dict[int, str]) -> None:
        self._backend, self._sites = backend, sites

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._backend, name)
        if name in _UNWRITTEN or not callable(member):
            return member
        return self._watching(member, writes_first=name == "scatter_add")

    def _watching(self, kernel: Callable[..., Any], writes_first: bool = False) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            result = kernel(*args, **kwargs)
            written = args[0] if writes_first else result
            op, line, node = _caller(sys._getframe(1))
            if self._has_nan(written):
                kept = [x for x in saved_in(args) if all(x is not y for y in saved_in(written))]
                raise AnomalyError(self._report(op, line, node, self._has_nan(kept)))
            if node is None:
                if len(self._sites) >= _SITES_KEPT:
                    self._sites.clear()
                self._sites[tick() + 1] = f"{op}, called at {line}"  # The op's node is next.
            if isinstance(result, Fused):
                return result._replace(backward=self._watching(result.backward))
            return result

        return run

    def _has_nan(self, values: object) -> bool:
        backend = self._backend
        for x in saved_in(values):
            if isinstance(x, Array) and x.size and x.dtype in FLOAT.dtypes:
                (flags,) = backend.elementwise(_IS_NAN, (x,), x.dtype)
                if backend.download(backend.reduce("max", flags, tuple(range(len(x.shape))))).any():
                    return True
        return False

    def _report(self, op: str, line: str, node: Any, inherited: bool) -> str:
        cause = "; its input had one already, from outside detect_anomaly()" * inherited
        if node is None:
            return f"a NaN appeared in {op}, called at {line}{cause}"
        site = self._sites.get(node.order, f"{node.function}, in the backward pass at {line}")
        return f"a NaN appeared in the gradient of {site}{cause}"


def _caller(frame: FrameType | None) -> tuple[str, str, Any]:
    """The op or layer that the user called, that line, and the node under differentiation."""
    op, line, node = "an op", "", None
    while frame is not None:
        code = frame.f_code
        if code is propagate.__code__:
            node = node or frame.f_locals.get("node")
        if line or code.co_filename == contextlib.__file__:
            pass
        elif code.co_filename.startswith(_PACKAGE):
            op = _op_name(frame) or op
        else:
            line = f"{code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return op, line, node


def _op_name(frame: FrameType) -> str | None:
    code, owner = frame.f_code, frame.f_locals.get("self")
    if code.co_name in ("forward", "step"):
        return type(owner).__name__ + ".step" * (code.co_name == "step")
    if code.co_qualname.startswith("Pointwise."):
        return str(getattr(owner, "name", "")) or None
    is_entry = code.co_qualname.isidentifier() and not code.co_name.startswith("_")
    layer = frame.f_globals["__name__"].split(".")[1:2]
    return code.co_name if is_entry and layer in (["ops"], ["optim"], ["data"]) else None
