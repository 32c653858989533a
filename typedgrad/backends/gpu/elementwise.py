"""Turns the plan of a formula into a launch."""

from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.contract import ElementwiseKernel, Operand
from typedgrad.backends.gpu import interpreter
from typedgrad.backends.gpu.driver import Driver, Launch
from typedgrad.backends.program import Plan
from typedgrad.backends.render import render
from typedgrad.rules.dtypes import computed_as


def prepare(driver: Driver, plan: Plan) -> ElementwiseKernel:
    program = plan.program
    for dtype in (program.scalar_dtype, *program.operand_dtypes):
        driver.require(dtype)
    launch = (driver.traits.interprets and interpreter.prepare(driver, plan)) or _build(
        driver, plan
    )
    has_scalars, is_logic = None in program.operand_dtypes, program.scalar_dtype == "bool_"

    def run(operands: Sequence[Operand], results: Sequence[Array]) -> None:
        numbers = [x for x in operands if not isinstance(x, Array)] if has_scalars else []
        given = [x for x in operands if isinstance(x, Array)]
        launch(*given, *results, scalars=[*map(bool, numbers)] if is_logic else numbers)

    return run


def _build(driver: Driver, plan: Plan) -> Launch:
    program = plan.program
    # A CPU's loop vectorises only where its steps are known. Other strides are arguments.
    steps = [
        own[-1] if driver.on_cpu and own[-1] in (0, 1) else f"STRIDE({array}, 0)"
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
    return driver.walk(
        "elementwise.elementwise",
        {},
        plan.sizes,
        plan.strides,
        work=len(arrays),
        fill=fill,
        buffered=False,
    )
