"""Describes a formula that a kernel runs on each finished block of its result; see ending.h."""

from collections.abc import Sequence

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.formulas import loop_for, scalar_packer
from typedgrad.backends.cpu.launcher import integers
from typedgrad.backends.cpu.library import Library
from typedgrad.backends.cpu.storage import adopt
from typedgrad.backends.program import Plan
from typedgrad.rules.dtypes import DTYPES, HALVES

_SHORTEST_ROW = 32  # Below this, a call of the loop for each row costs more than a pass of its own.


def describe_ending(
    library: Library, plan: Plan, scalars: Sequence[float], columns: int
) -> Array | None:
    """ending.h's `Formula`, or None if the plan does not walk plain rows of so many columns."""
    layouts = [x for x in (*plan.operands, *plan.results) if x is not None]
    if any(x.dtype in HALVES for x in layouts) or any(own[-1] != 1 for own in plan.strides):
        return None
    is_flat = len(plan.sizes) == 1
    if not is_flat and (plan.sizes[1:] != (columns,) or columns < _SHORTEST_ROW):
        return None
    numbers = integers(loop_for(library, plan.program), columns, len(layouts), is_flat)
    for layout, own in zip(layouts, plan.strides, strict=True):
        width = DTYPES[layout.dtype].itemsize
        numbers += integers(width, width * (columns if is_flat else own[0]))
    numbers += scalar_packer(plan.program.scalar_dtype, len(scalars))(*scalars)
    return adopt(np.frombuffer(numbers, np.int64))
