"""`assert_close`: compares values, wherever they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.context import real_work
from typedgrad.core.state_dicts import host_values
from typedgrad.core.variable import Variable, to_host
from typedgrad.jit.trees import parts_of
from typedgrad.rules.sizes import show_shape

# Relative and absolute, as in PyTorch. All other dtypes must be equal.
_TOLERANCES = {
    "float64": (1e-7, 1e-7),
    "float32": (1.3e-6, 1e-5),
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
}


def assert_close(
    actual: object,
    expected: object,
    /,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    It takes Variables on any devices, arrays, numbers, and tuples, lists, dicts and dataclasses of
    them. Shapes must be equal: nothing is broadcast. The tolerances default to those of the less
    precise dtype, and to zero for integers.
    """
    __tracebackhide__ = True
    if not all(tolerance is None or tolerance >= 0 for tolerance in (rtol, atol)):
        raise ValueError(f"rtol and atol must be 0 or more, not {rtol} and {atol}")

    def compare(a: object, b: object, where: str) -> str | None:
        left, right = parts_of(a), parts_of(b)
        if left is not None and right is not None:
            if left.keys() != right.keys():
                return (
                    f"actual{where} has {_outline(a, left)}, but expected has {_outline(b, right)}"
                )
            found = (compare(left[key], right[key], f"{where}[{key!r}]") for key in left)
            return next(filter(None, found), None)
        x, y = _numbers(a), _numbers(b)
        if x is not None and y is not None:
            fault = _difference(x, y, rtol, atol, equal_nan)
            return fault and f"actual{where} is not close to expected{where}: {fault}"
        if not (isinstance(a, str | None) and isinstance(b, str | None)):
            return f"actual{where} is {type(a).__name__}, but expected is {type(b).__name__}"
        return None if a == b else f"actual{where} is {a!r}, but expected is {b!r}"

    if message := compare(actual, expected, ""):
        raise AssertionError(message)


def _outline(value: object, parts: dict[Any, Any]) -> str:
    return f"{len(parts)} items" if isinstance(value, tuple | list) else f"the keys {list(parts)}"


def _numbers(value: object) -> NDArray[Any] | None:
    if isinstance(value, Variable):
        return to_host(value)
    if isinstance(value, list | tuple):
        items = [_numbers(item) for item in value]
        shapes = {None if item is None else item.shape for item in items}
        return None if None in shapes or len(shapes) > 1 else np.array(items)
    if isinstance(value, str | None) or parts_of(value) is not None:
        return None
    array = host_values(value)
    if array.dtype.kind not in "biu" and array.dtype.name not in _TOLERANCES:
        raise TypeError(
            f"assert_close compares Variables, arrays and real numbers, not {type(value).__name__}"
        )
    return array


def _difference(
    a: NDArray[Any], b: NDArray[Any], rtol: float | None, atol: float | None, equal_nan: bool
) -> str | None:
    if a.shape != b.shape:
        return f"its shape is {show_shape(a.shape)}, not {show_shape(b.shape)}"
    return _difference_of_values(a, b, rtol, atol, equal_nan)


@real_work
def _difference_of_values(
    a: NDArray[Any], b: NDArray[Any], rtol: float | None, atol: float | None, equal_nan: bool
) -> str | None:
    usual = max(_TOLERANCES.get(x.dtype.name, (0.0, 0.0)) for x in (a, b))
    rtol, atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    x, y = a.astype(np.float64), b.astype(np.float64)
    close = np.isclose(x, y, rtol, atol, equal_nan)
    if not rtol and not atol and not any(usual):  # Large integers have no exact float.
        close = np.asarray(a == b)
    if close.all():
        return None
    with np.errstate(all="ignore"):
        gaps = np.where(close, -1, np.abs(x - y))
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return (
        f"{np.count_nonzero(~close)} of {a.size} values differ by more than "
        f"{atol:g} + {rtol:g} * |expected|. The worst, at {worst}, is {a[worst]!s} "
        f"against {b[worst]!s}"
    )
