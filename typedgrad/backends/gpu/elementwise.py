"""Turns the plan of a formula into a launch."""

import math
from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.contract import ElementwiseKernel, Operand
from typedgrad.backends.gpu.driver import Driver
from typedgrad.backends.program import Plan, computed_as
from typedgrad.backends.render import render

# From this size a CPU gets a vectorised kernel for the strides at hand. Below it, one kernel
# serves all strides, and builds faster.
_SPECIALISED_FROM = 2048


def prepare(driver: Driver, plan: Plan) -> ElementwiseKernel:
    program = plan.program
    for dtype in (program.scalar_dtype, *program.operand_dtypes):
        driver.require(dtype)
    specialised = driver.on_cpu and math.prod(plan.sizes) >= _SPECIALISED_FROM
    steps = [
        own[-1] if specialised and own[-1] in (0, 1) else f"STRIDE({array}, 0)"
        for array, own in enumerate(plan.strides)
    ]
    places = (f"[w.at[{array}] + j * {step}]" for array, step in enumerate(steps))
    arrays, scalars, statements = [], [], []
    for i, dtype in enumerate(program.operand_dtypes):
        if dtype is None:
            scalars.append(f"SCALAR({program.scalar_dtype}) x{i}")
        else:
            arrays.append(f"IN({dtype}) in{i}")
            loaded = f"READ({dtype}, in{i}{next(places)})"
            statements.append(f"const {computed_as(dtype)} x{i} = {loaded};")
    statements.append(render(program))
    for i, dtype in enumerate(program.result_dtypes):
        arrays.append(f"OUT({dtype}) out{i}")
        statements.append(f"out{i}{next(places)} = WRITE({dtype}, y{i});")
    strided = any(isinstance(step, str) for step in steps)
    fill = {
        "parameters": ", ".join(arrays + scalars),
        "loop_hint": "ONE_BY_ONE" if strided else "INDEPENDENT",
        "statements": "\n".join(statements),
    }
    launch = driver.walk(
        "elementwise.elementwise",
        {},
        plan.sizes,
        plan.strides,
        work=len(arrays),
        fill=fill,
        buffered=False,
    )
    convert = bool if program.scalar_dtype == "bool_" else None

    def run(operands: Sequence[Operand], results: Sequence[Array]) -> None:
        numbers = [x for x in operands if not isinstance(x, Array)] if scalars else []
        given = [x for x in operands if isinstance(x, Array)]
        launch(*given, *results, scalars=[*map(convert, numbers)] if convert else numbers)

    return run
