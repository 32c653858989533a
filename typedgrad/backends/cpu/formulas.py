"""Elementwise kernels: a loop is compiled for each formula, and one walk serves all strides."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.contract import ElementwiseKernel
from typedgrad.backends.cpu.launcher import STORED_AS, Launcher, ceil_div, integers
from typedgrad.backends.cpu.library import Kernel, Library
from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.backends.program import Plan, Program
from typedgrad.backends.render import primitives, render
from typedgrad.rules.dtypes import DTYPES, HALVES, computed_as

_TILE = 2048  # Items. Eight bytes of each fill a buffer in elementwise.c.
_FORMATS = {"f16": 1, "bf16": 2}  # As in elementwise.c.
_MOST_ARRAYS = 400  # Their buffers must fit a thread's scratch memory.
_SLOW_STEPS = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sqrt", "divide"}
_SCALAR_STEPS = {"sin", "cos", "tan", "power", "remainder", "floor_divide"}


class FormulaKernels(Launcher):
    def elementwise_kernel(self, plan: Plan) -> ElementwiseKernel:
        program = plan.program
        if len(plan.strides) > _MOST_ARRAYS:
            return super().elementwise_kernel(plan)
        has_halves = HALVES.intersection((*program.operand_dtypes, *program.result_dtypes))
        walk = self.library.kernel("elementwise", "walk", STORED_AS["f16" if has_halves else "f32"])
        loop = 0 if _is_copy(program) else loop_for(self.library, program)
        numbers = _describe_walk(plan, loop)
        return Walk(self, walk, numbers, plan)


class Walk:
    """The launch of a planned formula."""

    def __init__(self, launcher: Launcher, kernel: Kernel, numbers: bytes, plan: Plan) -> None:
        self.launcher, self.kernel, self.numbers = launcher, kernel, numbers
        self.arrays = [i for i, layout in enumerate(plan.operands) if layout is not None]
        self.scalars = [i for i, layout in enumerate(plan.operands) if layout is None]
        self.pack = scalar_packer(plan.program.scalar_dtype, len(self.scalars))

    def __call__(self, operands: Sequence[Any], results: Sequence[Array]) -> None:
        numbers = self.numbers
        if self.scalars:
            numbers += self.pack(*[operands[i] for i in self.scalars])
            operands = [operands[i] for i in self.arrays]
        self.launcher.launch(self.kernel, numbers, *operands, *results)


def loop_for(library: Library, program: Program) -> int:
    """The address of its compiled loop."""
    return library.loop(_source(program))


def _is_copy(program: Program) -> bool:
    only_moves = all(step.op in ("operand", "convert") for step in program.steps)
    one_to_one = len(program.results) == 1 and program.operand_dtypes == program.result_dtypes
    return only_moves and one_to_one


def scalar_packer(dtype: str, count: int) -> Callable[..., bytes]:
    if DTYPES[dtype].is_float:
        return struct.Struct(f"{count}d").pack
    # NumPy converts them, so that a number out of range fails as it does in the reference.
    return lambda *values: np.array(values, NUMPY_TYPES[dtype]).astype(np.int64).tobytes()


@functools.cache
def _source(program: Program) -> str:
    """The walk hands halves to the loop as f32."""
    field = "real" if DTYPES[program.scalar_dtype].is_float else "integer"
    setup, loads, stores = [], [], []
    arrays = scalars = 0
    for i, dtype in enumerate(program.operand_dtypes):
        if dtype is None:
            setup.append(f"const {program.scalar_dtype} x{i} = scalars[{scalars}].{field};")
            scalars += 1
        else:
            setup.append(f"const {computed_as(dtype)} *from{i} = arrays[{arrays}];")
            loads.append(f"const {computed_as(dtype)} x{i} = from{i}[i];")
            arrays += 1
    for i, dtype in enumerate(program.result_dtypes):
        setup.append(f"{computed_as(dtype)} *to{i} = arrays[{arrays + i}];")
        stores.append(f"to{i}[i] = y{i};")
    lines = (
        *('#include "formula.h"', primitives()),
        *("EXPORT void loop(i64 count, void *const *arrays, const Word *scalars) {", *setup),
        *(
            "INDEPENDENT for (i64 i = 0; i < count; i++) {",
            *loads,
            render(program),
            *stores,
            "}}\n",
        ),
    )
    return "\n".join(lines)


def _describe_walk(plan: Plan, loop: int) -> bytes:
    """The numbers of elementwise.c's `Walk`, up to the scalars."""
    sizes, strides = [1, *plan.sizes], [[0, *own] for own in plan.strides]
    # An array that lies across the walk is transposed in tiles, so its own inner axis goes next.
    across = next((own for own in strides if abs(own[-1]) > 1 and 1 in own), None)
    if across is not None:
        axis = across.index(1)
        for values in (sizes, *strides):
            values.insert(-1, values.pop(axis))
    rows, columns = sizes[-2:]
    if across is not None:
        tile_columns = min(columns, max(64, _TILE // rows))
    else:
        tile_columns = min(columns, _TILE)
    # Several rows share the cost of a tile, if that takes no more copying or the rows are short.
    are_plain = all(own[-2:] in ([0, 0], [0, 1], [columns, 1]) for own in strides)
    if across is not None or columns < 128:
        tile_rows = min(rows, _TILE // tile_columns)
    else:
        tile_rows = min(rows, max(_TILE // 2 // columns, 1)) if are_plain else 1
    if tile_rows > 16:
        tile_rows -= tile_rows % 16 * (tile_rows < rows)
    counts = [*sizes[:-2], ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)]

    inputs = [layout for layout in plan.operands if layout is not None]
    layouts: list[int] = []
    for layout, (*outer, row, column) in zip((*inputs, *plan.results), strides, strict=True):
        steps = (1, row, column, *outer, row * tile_rows, column * tile_columns)
        layouts.append(_FORMATS.get(layout.dtype, 0))
        layouts += [step * DTYPES[layout.dtype].itemsize for step in steps]
    ops = [step.op for step in plan.program.steps]
    effort = len(strides) / 3 + sum((op in _SLOW_STEPS) + 20 * (op in _SCALAR_STEPS) for op in ops)
    cost = int(tile_rows * tile_columns * effort) + 32
    return integers(
        *(loop, len(inputs), len(strides), len(plan.operands) - len(inputs), cost),
        *(math.prod(counts), len(counts), rows, columns, tile_rows, tile_columns),
        *counts,
        *layouts,
    )
