"""Formulas on small arrays, without a build for each.

A build takes PoCL as long as ten thousand launches. So one kernel for each working dtype reads the
formula as instructions, which on a small array costs about as much as the launch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.backends.gpu.driver import Driver
from typedgrad.backends.program import Plan, Program
from typedgrad.rules.dtypes import DTYPES

# What interpret.cl has room for.
_ARRAYS, _SCALARS, _CONSTANTS, _INSTRUCTIONS = 8, 10, 12, 48
_MOST_WORK = 8192  # Instructions, over all elements.
_NAMES = (
    *(f"load_{dtype}" for dtype in DTYPES),
    *("store", "store_bool_", "store_f16", "store_bf16"),
    *("constant", "scalar", "copy", "is_zero", "is_not_zero"),
    *("add", "subtract", "multiply", "divide", "negative", "abs", "power", "remainder"),
    *("floor_divide", "less", "less_equal", "equal", "not_equal", "where", "maximum", "minimum"),
    *("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "erf"),
    *("floor", "ceil", "rint", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
    *("exp2", "log2", "log10", "arctan2", "left_shift", "right_shift"),
)
_LOGIC = {
    "bitwise_and": "multiply",
    "bitwise_or": "maximum",
    "bitwise_xor": "not_equal",
    "invert": "is_zero",
    "convert": "is_not_zero",
}


class _Code(NamedTuple):
    instructions: list[int]
    constants: list[int]  # The bits of each.


def prepare(driver: Driver, plan: Plan) -> Callable[..., None] | None:
    """What stands in for the plan's launch, or None if the plan deserves a build."""
    program, code = plan.program, _encode(plan.program)
    if (
        not code
        or len(plan.sizes) > 4
        or math.prod(plan.sizes) * len(code.instructions) > _MOST_WORK
    ):
        return None
    spare = _ARRAYS - len(plan.strides)
    dtype = program.scalar_dtype
    room = {"INSTRUCTIONS": _INSTRUCTIONS, "CONSTANTS": _CONSTANTS}
    launch = driver.walk(
        "interpret.interpret",
        {"X": dtype, "X_IS_BOOL": int(dtype == "bool_"), **room},
        plan.sizes,
        [*plan.strides, *[plan.strides[-1]] * spare],
        work=len(code.instructions),
        fill={"names": ", ".join(f"OP_{name}" for name in _NAMES)},
        numbers={
            "length": len(code.instructions),
            "code": _padded(code.instructions, _INSTRUCTIONS),
            "constants": _padded(code.constants, _CONSTANTS),
        },
    )
    dtypes = [*filter(None, program.operand_dtypes), *program.result_dtypes]
    launch.expect(dtypes + dtypes[-1:] * spare)
    zeros = [0] * (_SCALARS - program.operand_dtypes.count(None))

    def run(*arrays: Array, scalars: Sequence[float]) -> None:
        launch(*arrays, *[arrays[-1]] * spare, scalars=[*scalars, *zeros])

    return run


@functools.lru_cache(maxsize=4096)
def _encode(program: Program) -> _Code | None:
    dtypes, working = program.operand_dtypes, program.scalar_dtype
    inputs = len(dtypes) - dtypes.count(None)
    lines: list[tuple[str, Sequence[int]]] = []
    constants: list[int] = []
    for step in program.steps:
        op, args = step.op, step.args
        if op == "operand":
            position = int(step.value)
            scalars = dtypes[:position].count(None)
            own = dtypes[position]
            op, args = (f"load_{own}", (position - scalars,)) if own else ("scalar", (scalars,))
        elif op == "constant":
            args = (len(constants),)
            constants.append(_bits(step.value, working))
        elif op == "convert" and step.dtype == working:
            op = "copy"  # Loading has converted it,
        elif op == "convert" and program.steps[args[0]].dtype != working:
            return None  # which may have turned a true condition into 0.
        elif step.dtype == "bool_":
            op = _LOGIC.get(op, op)
        lines.append((op, args))
    for position, dtype in enumerate(program.result_dtypes):
        op = "store" if dtype == working else f"store_{dtype}"
        lines.append((op, (inputs + position, program.results[position])))
    fits = (
        inputs + len(program.results) <= _ARRAYS
        and dtypes.count(None) <= _SCALARS
        and len(constants) <= _CONSTANTS
        and len(lines) <= _INSTRUCTIONS
        and all(op in _NAMES for op, _ in lines)
    )
    if not fits:
        return None
    words = [int.from_bytes(bytes([_NAMES.index(op), *args]), "little") for op, args in lines]
    return _Code(words, constants)


@np.errstate(over="ignore")
def _bits(value: float, dtype: str) -> int:
    stored = np.asarray(value).astype(NUMPY_TYPES[dtype]).tobytes()
    return int(np.frombuffer(stored.ljust(8, b"\0"), np.int64)[0])


def _padded(numbers: list[int], length: int) -> list[int]:
    return numbers + [0] * (length - len(numbers))
