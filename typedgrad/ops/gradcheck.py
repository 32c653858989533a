"""Compares gradients with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.context import real_work
from typedgrad.core.autograd import grad
from typedgrad.core.modes import recording
from typedgrad.core.variable import Variable, to_host
from typedgrad.ops.creation import variable
from typedgrad.rules.spec import FLOAT

# For each dtype of the inputs: the step, and the absolute and relative tolerances.
_SETTINGS = {
    "f64": (1e-6, 1e-5, 1e-3),
    "f32": (3e-3, 3e-3, 1e-2),
    "f16": (5e-2, 5e-2, 1e-1),
    "bf16": (1e-1, 1e-1, 2e-1),
}


def gradcheck(
    f: Callable[..., Variable | Sequence[Variable]],
    inputs: Variable | Sequence[object],
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
) -> bool:
    """Whether the gradients of `f(*inputs)` match central differences: True, or an AssertionError.

    It checks the inputs that require a gradient, or if none does, all the float ones. It calls `f`
    twice for each of their elements, and changes none of them. Use f64: the defaults for f32 are
    much looser.
    """
    given = [inputs] if isinstance(inputs, Variable) else list(inputs)
    floats = {i: x for i, x in enumerate(given) if isinstance(x, Variable) and _is_float(x)}
    checked = {i: x for i, x in floats.items() if x.requires_grad} or floats
    if not checked:
        raise ValueError("gradcheck needs a float Variable among its inputs")

    def call(replaced: dict[int, Variable]) -> list[Variable]:
        result = f(*[replaced.get(i, x) for i, x in enumerate(given)])
        return [y for y in ([result] if isinstance(result, Variable) else result) if _is_float(y)]

    leaves = {i: variable(x, device=x.device, requires_grad=True) for i, x in checked.items()}
    with recording(True):
        outputs = call(leaves)
    _compare(call, leaves, outputs, (eps, atol, rtol))
    return True


@real_work
def _compare(
    call: Callable[[dict[int, Variable]], list[Variable]],
    leaves: dict[int, Variable],
    outputs: list[Variable],
    settings: tuple[float | None, ...],
) -> None:
    computed = _jacobians(outputs, list(leaves.values()))
    for (i, x), have in zip(leaves.items(), computed, strict=True):
        step, absolute, relative = (
            default if chosen is None else chosen
            for chosen, default in zip(settings, _SETTINGS[x.raw.dtype], strict=True)
        )
        for column, position in enumerate(np.ndindex(x.shape)):
            ends = []
            for shift in (step, -step):
                moved = np.array(to_host(x))
                moved[position] = float(moved[position]) + shift
                nearby = variable(moved, device=x.device, requires_grad=True)
                ends.append((float(moved[position]), _flat(call({**leaves, i: nearby}))))
            (right, above), (left, below) = ends
            want = (above - below) / (right - left)
            wrong = np.flatnonzero(~np.isclose(have[:, column], want, relative, absolute))
            if wrong.size:
                row = wrong[0]
                raise AssertionError(
                    f"gradcheck failed: for element {row} of the output and element {position} of "
                    f"input {i}, backward gives {have[row, column]:.6g}, but finite differences "
                    f"give {want[row]:.6g}"
                )


def _is_float(x: Variable) -> bool:
    return x.raw.dtype in FLOAT.dtypes


def _flat(values: Sequence[Variable]) -> NDArray[np.float64]:
    return np.concatenate([np.empty(0), *(np.ravel(to_host(x)) for x in values)], dtype=np.float64)


def _jacobians(outputs: Sequence[Variable], leaves: Sequence[Variable]) -> list[NDArray[Any]]:
    """For each leaf, a row for each element of the outputs."""
    matrices = [np.zeros((sum(y.size for y in outputs), x.size)) for x in leaves]
    elements = ((y, position) for y in outputs for position in np.ndindex(y.shape))
    for row, (y, position) in enumerate(elements):
        if y.requires_grad:
            seed = np.zeros(y.shape, y.dtype)
            seed[position] = 1
            found = grad(y, leaves, variable(seed, device=y.device), retain_graph=True)
            for matrix, gradient in zip(matrices, found, strict=True):
                matrix[row] = _flat([gradient])
    return matrices
