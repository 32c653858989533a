"""Lowers a formula to a flat, typed program, and plans its walk over strided arrays."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from typedgrad.backends.array import (
    Layout,
    broadcast_strides,
    layout_of,
    merge_axes,
    packed_strides,
)
from typedgrad.backends.formula import Formula, Term
from typedgrad.rules.dtypes import computed_as

if TYPE_CHECKING:
    from typedgrad.backends.devices import Device

COMPARISONS = {"less", "less_equal", "equal", "not_equal"}
LOGIC = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}


class Step(NamedTuple):
    """One value: an "operand", a "constant", a "convert", or a primitive on earlier steps."""

    op: str
    dtype: str  # Never f16, which is stored as half and computed in f32.
    args: tuple[int, ...] = ()
    value: float = 0


class Program(NamedTuple):
    name: str
    operand_dtypes: tuple[str | None, ...]  # None marks a scalar, passed as `scalar_dtype`.
    scalar_dtype: str
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    result_dtypes: tuple[str, ...]


class Plan(NamedTuple):
    """A program with its walk: the merged axes, outermost first, and each array's strides."""

    program: Program
    operands: tuple[Layout | None, ...]
    results: tuple[Layout, ...]
    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # Of the operands that are arrays, then of the results.


@functools.lru_cache(maxsize=4096)
def lower(formula: Formula, operand_dtypes: tuple[str | None, ...], dtype: str) -> Program:
    working = computed_as(dtype)
    steps: list[Step] = []
    known: dict[str, int] = {}

    def emit(step: Step) -> int:
        # Keyed by text, since 0.0 equals -0.0 and NaN equals nothing.
        position = known.setdefault(repr(step), len(steps))
        if position == len(steps):
            steps.append(step)
        return position

    def convert(position: int, target: str) -> int:
        same = steps[position].dtype == target
        return position if same else emit(Step("convert", target, (position,)))

    @functools.cache
    def visit(term: Term) -> int:
        if term.op == "operand":
            own = operand_dtypes[int(term.value)] or working
            return emit(Step("operand", computed_as(own), value=term.value))
        if term.op == "constant":
            return emit(Step("constant", working, value=term.value))
        args = [visit(arg) for arg in term.args]
        if term.op in LOGIC and all(steps[arg].dtype == "bool_" for arg in args):
            return emit(Step(term.op, "bool_", tuple(args)))
        condition = [convert(args.pop(0), "bool_")] if term.op == "where" else []
        converted = (*condition, *(convert(arg, working) for arg in args))
        return emit(Step(term.op, "bool_" if term.op in COMPARISONS else working, converted))

    results = tuple(
        convert(visit(term), working) if term.op == "operand" else visit(term)
        for term in formula.results
    )
    dtypes = tuple(dtype if steps[result].dtype == working else "bool_" for result in results)
    return Program(formula.name, operand_dtypes, working, tuple(steps), results, dtypes)


def plan_elementwise(
    device: "Device",
    formula: Formula,
    dtype: str,
    operands: Sequence[Layout | None],
    results: Sequence[Layout] = (),
) -> Plan:
    """New results take the memory order of a full-sized operand, so channels last stays so."""
    program = lower(formula, tuple(x and x.dtype for x in operands), dtype)
    arrays = [x for x in operands if x is not None]
    shape = results[0].shape if results else np.broadcast_shapes(*(x.shape for x in arrays))
    full = (x for x in (*results, *arrays) if x.shape == shape and all(x.strides))
    leader = next(full, None)
    order = range(len(shape)) if leader is None or leader.contiguous else leader.axis_order()
    if not results:
        strides = packed_strides(shape, order)
        results = [layout_of(device, own, shape, strides) for own in program.result_dtypes]
    dtypes = tuple(x.dtype for x in results)
    assert [*map(computed_as, dtypes)] == [*map(computed_as, program.result_dtypes)]
    program = program._replace(result_dtypes=dtypes)
    stretched = [broadcast_strides(x, shape) for x in (*arrays, *results)]
    sizes, steps = merge_axes(
        [shape[axis] for axis in order], [[own[axis] for axis in order] for own in stretched]
    )
    return Plan(program, tuple(operands), tuple(results), sizes, tuple(steps))
