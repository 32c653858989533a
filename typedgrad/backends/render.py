"""Renders a program as statements that C, OpenCL C and CUDA all accept.

They read operand `i` from a variable `x{i}`, and leave result `j` in a new variable `y{j}`. The
backend writes the loads and stores around them, and puts `primitives()` after its own prelude.
"""

import math
from importlib import resources

from typedgrad.backends.program import Program, Step
from typedgrad.rules.dtypes import DTYPES

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}


def primitives() -> str:
    return resources.files(__package__).joinpath("primitives.h").read_text(encoding="utf-8")


def render(program: Program) -> str:
    lines = [
        f"const {step.dtype} t{position} = {_expression(step, program)};"
        for position, step in enumerate(program.steps)
    ]
    for position, result in enumerate(program.results):
        lines.append(f"const {program.steps[result].dtype} y{position} = t{result};")
    return "\n".join(lines)


def _expression(step: Step, program: Program) -> str:
    args = [f"t{arg}" for arg in step.args]
    if step.op in _INFIX:
        return f"{args[0]} {_INFIX[step.op]} {args[1]}"
    match step.op:
        case "operand":
            return f"x{int(step.value)}"
        case "constant":
            return _literal(step.value, step.dtype)
        case "convert":
            return _conversion(args[0], program.steps[step.args[0]].dtype, step.dtype)
        case "where" if step.dtype == "f32":
            return f"PICK({args[0]} != 0, {args[1]}, {args[2]})"
        case "where":
            return f"{args[0]} ? {args[1]} : {args[2]}"
        case "negative":
            return f"-{args[0]}"
        case "invert":
            return f"!{args[0]}" if step.dtype == "bool_" else f"~{args[0]}"
    return f"tg_{step.op}_{step.dtype}({', '.join(args)})"


def _literal(value: float, dtype: str) -> str:
    if not DTYPES[dtype].is_float:
        return str(int(value))
    if math.isnan(value):
        return "TG_NAN"
    if math.isinf(value):
        return "TG_INFINITY" if value > 0 else "-TG_INFINITY"
    return repr(float(value)) + ("f" if dtype == "f32" else "")


def _conversion(value: str, source: str, target: str) -> str:
    if target == "bool_":
        return f"{value} != 0"
    if DTYPES[source].is_float and not DTYPES[target].is_float:
        return f"({target})tg_truncate_{source}({value})"
    return f"({target}){value}"
