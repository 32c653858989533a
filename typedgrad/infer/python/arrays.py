"""The dtype and shape of NumPy's usual arrays. Their own mismatches are NumPy's to report."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.infer.engine import flow, iteration, operators
from typedgrad.infer.engine.constants import host_call
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.joins import any_item
from typedgrad.infer.engine.models import (
    DTYPE,
    HARMLESS,
    LIST,
    MODELS,
    TENSOR_CLASSES,
    TUPLE,
    attribute,
    is_a,
    method,
    model,
)
from typedgrad.infer.engine.values import (
    BARE,
    MISSING,
    Class,
    DType,
    Tensor,
    Unknown,
    Value,
    alternatives,
    guess,
    has_rank,
    kind_of,
)
from typedgrad.infer.findings import join_specs
from typedgrad.infer.python import iterators
from typedgrad.infer.python.builtins import nothing, plain_number
from typedgrad.rules import creation, indexing, joining, products, reductions
from typedgrad.rules import shape as shape_rules
from typedgrad.rules.errors import MismatchError, Undecided
from typedgrad.rules.patterns import Run
from typedgrad.rules.sizes import UNKNOWN, UNKNOWN_FLOAT, Size
from typedgrad.rules.spec import FLOAT, Spec

NDARRAY = TENSOR_CLASSES["ndarray"]
_NAMES = {
    "float16": "f16", "float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64",
    "uint8": "u8", "bool": "bool_",
}  # fmt: skip
_PYTHON_TYPES = {"float": "f64", "int": "i64", "bool": "bool_"}
_WIDENING = ("bool_", "u8", "i32", "i64", "f16", "f32", "f64")
ANY_SHAPE = (Run(),)
_DEEPEST = 8

HARMLESS.add("numpy")
MODELS.update({f"numpy.{name}": DType(own) for name, own in _NAMES.items()})
MODELS["ml_dtypes.bfloat16"] = DType("bf16")
MODELS.update({"numpy.bool_": DType("bool_"), "numpy.newaxis": None})
MODELS.update({f"numpy.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan")})


def dtype_name(value: Value) -> str | None:
    """Of anything that NumPy takes for a dtype. None if it is not known."""
    if isinstance(value, str):
        return _NAMES.get(value)
    if type(value) is Class and value.source is None:
        return _PYTHON_TYPES.get(value.name)
    return value.name if type(value) is DType else None


def array(dtype: str | None, shape: Sequence[Size], constant: Value = None) -> Tensor:
    made = Tensor(Spec(dtype, tuple(shape), "CPU"), "ndarray")
    made.constant = constant if isinstance(constant, int | float) else None
    return made


def by_rule(dtype: str | None, rule: Callable[..., Spec], *args: Any) -> Tensor:
    """An array of the shape that one of typedgrad's rules gives."""
    specs = [
        x for arg in args for x in (arg if type(arg) is tuple else [arg]) if hasattr(x, "shape")
    ]
    try:
        if all(type(spec) is Spec and has_rank(spec) for spec in specs):
            return array(dtype, rule(*args).shape)
    except (MismatchError, Undecided, TypeError, ArithmeticError, LookupError):
        pass
    return array(dtype, ANY_SHAPE)


def described(run: Execution, data: Value, floats: str = "f64", depth: int = 0) -> Spec:
    """The array that numbers, arrays or nested lists of them make. `floats` is Python's float."""
    each = [_described(run, side, floats, depth) for side in alternatives(flow.decided(run, data))]
    return functools.reduce(join_specs, each)


def _described(run: Execution, data: Value, floats: str, depth: int) -> Spec:
    if type(data) is Tensor:
        return run.spec_of(data)._replace(device="CPU")
    if (kind := kind_of(data)) in (bool, int, float):
        return Spec({bool: "bool_", int: "i64"}.get(kind, floats), (), "CPU")
    is_sequence = isinstance(data, tuple | range) or is_a(data, LIST) or is_a(data, TUPLE)
    if not is_sequence or depth > _DEEPEST:
        return BARE._replace(device="CPU")
    series = iteration.series_of(run, data)
    items = series.items if isinstance(series.items, tuple) else [any_item(run, series.items)]
    distinct = {kind_of(x) or id(x): x for x in (*items, series.more) if x is not MISSING}
    parts = [described(run, item, floats, depth + 1) for item in distinct.values()]
    if not parts:
        return Spec(floats, (0,), "CPU")
    dtypes = {part.dtype for part in parts}
    mixed = floats if dtypes == {"i64", floats} and series.is_exact else None
    dtype = dtypes.pop() if len(dtypes) == 1 else mixed
    shape = functools.reduce(join_specs, parts).shape
    return Spec(dtype, (as_size(series.count), *shape), "CPU")


def as_size(value: Value) -> Size:
    size = operators.size_of(plain_number(value))
    return UNKNOWN if size is None else size


def _option(run: Execution, value: Value) -> Any:
    """Sizes or axes as a rule takes them, or else what makes it give up."""
    value = plain_number(flow.certain(run, value))
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, tuple) or is_a(value, LIST):
        series = iteration.series_of(run, value)
        if series.is_exact:
            return tuple(as_size(flow.certain(run, item)) for item in series.items)
    kind = kind_of(value)
    return as_size(value) if kind is int else UNKNOWN_FLOAT if kind is float else BARE


def filled(run: Execution, dtype: str | None, shape: Value) -> Tensor:
    return by_rule(dtype, creation.made, _option(run, shape))


def dtype_or(dtype: Value, otherwise: str | None) -> str | None:
    return otherwise if dtype is None else dtype_name(dtype)


@model("numpy.zeros", "numpy.ones", "numpy.empty", traces=True)
def _zeros(run: Execution, shape: Value, dtype: Value = None) -> Value:
    return filled(run, dtype_or(dtype, "f64"), shape)


@model("numpy.full", traces=True)
def _full(run: Execution, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    return filled(run, dtype_or(dtype, described(run, fill_value).dtype), shape)


@model(*(f"numpy.{x}" for x in ("array", "asarray", "ascontiguousarray", "copy")), traces=True)
@method(NDARRAY, "astype", "copy")
def _array(run: Execution, data: Value, dtype: Value = None, copy: Value = None) -> Value:
    spec = described(run, data)
    return array(
        dtype_or(dtype, spec.dtype), spec.shape, plain_number(data) if dtype is None else None
    )


@model("numpy.zeros_like", "numpy.ones_like", "numpy.empty_like")
def _like(run: Execution, data: Value, dtype: Value = None) -> Value:
    return array(*_array(run, data, dtype).loose[:2])


model("numpy.full_like")(lambda run, data, fill_value, dtype=None: _like(run, data, dtype))
method(DTYPE, "__call__")(lambda run, dtype, data=0: _array(run, data, dtype))


@method(DTYPE, "__eq__")
def _same_dtype(run: Execution, dtype: DType, other: Value) -> Value:
    return guess()


@model("numpy.arange", traces=True)
def _arange(run: Execution, *bounds: Value, dtype: Value = None) -> Value:
    kinds = {kind_of(plain_number(bound)) for bound in bounds}
    own = None if None in kinds else "f64" if float in kinds else "i64"
    made = by_rule(dtype_or(dtype, own), creation.arange, *(_option(run, x) for x in bounds[:3]))
    return made if has_rank(made.loose) else array(made.loose.dtype, [UNKNOWN])


@model("numpy.linspace", traces=True)
def _linspace(
    run: Execution,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    *,
    dtype: Value = None,
) -> Value:
    ends = [described(run, end) for end in (start, stop)]
    if any(end.shape or end.dtype in ("f16", "bf16", "f32") for end in ends):
        return array(None, ANY_SHAPE)
    return array(dtype_or(dtype, "f64"), [as_size(num)])


@model("numpy.eye", "numpy.identity", traces=True)
def _eye(run: Execution, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Value:
    return array(dtype_or(dtype, "f64"), [as_size(N), as_size(N if M is None else M)])


def _joined(rule: Callable[..., Spec], run: Execution, parts: Value, axis: Value = 0) -> Value:
    series = iteration.written_out(run, iteration.series_of(run, parts))
    if not series.is_exact or not series.items:
        whole = described(run, parts)
        is_stacked = rule is joining.stack and isinstance(axis, int) and axis == 0
        return array(whole.dtype, whole.shape if is_stacked else ANY_SHAPE)
    specs = [described(run, item) for item in series.items]
    dtype = functools.reduce(_promoted, (spec.dtype for spec in specs))
    return by_rule(dtype, rule, tuple(x.with_dtype(None) for x in specs), _option(run, axis))


model("numpy.stack")(functools.partial(_joined, joining.stack))


@model("numpy.vstack")
def _vstack(run: Execution, parts: Value) -> Value:
    whole = described(run, parts)
    if not has_rank(whole) or whole.rank < 2:
        return array(whole.dtype, ANY_SHAPE)
    return _joined(joining.stack if whole.rank == 2 else joining.concat, run, parts)


@model("numpy.hstack")
def _hstack(run: Execution, parts: Value) -> Value:
    whole = described(run, parts)
    return _joined(
        joining.concat, run, parts, int(whole.rank > 2) if has_rank(whole) else Unknown()
    )


@model("numpy.loadtxt")
def _from_text(run: Execution, fname: Value, dtype: Value = None, **options: Value) -> Value:
    return array(dtype_or(dtype, "f64"), ANY_SHAPE)


model("numpy.concatenate", "numpy.concat")(functools.partial(_joined, joining.concat))


def _rearranged(
    rule: Callable[..., Spec], run: Execution, data: Value, *args: Value, **named: Value
) -> Value:
    spec = described(run, data)
    if named.keys() - {"axis", "shape", "axes", "reps"}:
        return array(spec.dtype, ANY_SHAPE)
    return by_rule(spec.dtype, rule, spec, *(_option(run, x) for x in (*args, *named.values())))


def _transposed(x: Spec, *axes: Any) -> Spec:
    return shape_rules.permute(x, *axes) if axes else x.with_shape(x.shape[::-1])


for _name, _rule in {
    "reshape": shape_rules.reshape, "transpose": _transposed, "swapaxes": shape_rules.swapaxes,
    "squeeze": shape_rules.squeeze, "expand_dims": shape_rules.unsqueeze, "tile": shape_rules.tile,
    "ravel": shape_rules.flatten, "flatten": shape_rules.flatten, "repeat": shape_rules.repeat,
    "tril": shape_rules.triangle, "triu": shape_rules.triangle, "roll": shape_rules.roll,
    "pad": joining.pad,
}.items():  # fmt: skip
    model(f"numpy.{_name}", traces=True)(functools.partial(_rearranged, _rule))
    method(NDARRAY, _name, traces=True)(functools.partial(_rearranged, _rule))
attribute(NDARRAY, "T")(functools.partial(_rearranged, _transposed))
method(NDARRAY, "resize")(lambda run, data, *args, **options: data.forget())
method(NDARRAY, "__setitem__", "fill", "sort", takes_choices=True)(nothing)
method(NDARRAY, "__bool__")(lambda run, data: guess())


def _as_number(host: type, run: Execution, data: Tensor) -> Value:
    return host_call(run, host, [plain_number(data)], kind=host)


method(NDARRAY, "__int__", "__index__")(functools.partial(_as_number, int))
method(NDARRAY, "__float__")(functools.partial(_as_number, float))


def _floating(dtype: str | None) -> str | None:
    return dtype if dtype in FLOAT.dtypes else "f64" if dtype in ("i32", "i64") else None


def _reduction(
    name: str, run: Execution, data: Value, axis: Value = None, *, keepdims: Value = False
) -> Value:
    spec = described(run, data)
    if name in ("sum", "prod") and axis is None and spec.rank == 1 and type(data) is not Tensor:
        total = iterators.folded(
            run, iteration.series_of(run, data), int(name == "prod"),
            functools.partial(operators.binary, run, "mul" if name == "prod" else "add"),
        )  # fmt: skip
        return array(spec.dtype if spec.dtype != "bool_" else "i64", (), plain_number(total))
    dtype = spec.dtype
    if name in ("mean", "std", "var"):
        dtype = dtype if dtype is None or dtype in FLOAT.dtypes else "f64"
    elif name in ("argmax", "argmin"):
        dtype = "i64"
    elif name in ("sum", "prod") and dtype not in FLOAT.dtypes:
        dtype = "i64" if dtype in ("bool_", "i32", "i64") else None
    if not isinstance(keepdims, bool):
        return array(dtype, ANY_SHAPE)
    return by_rule(dtype, reductions.reduced, spec, _option(run, axis), keepdims)


for _name in ("sum", "prod", "mean", "std", "var", "max", "min", "argmax", "argmin"):
    model(f"numpy.{_name}")(functools.partial(_reduction, _name))
    method(NDARRAY, _name)(functools.partial(_reduction, _name))


def _on_floats(host: Callable[[float], float], run: Execution, data: Value) -> Value:
    spec, number = described(run, data), plain_number(data)
    try:
        value = float(host(number)) if isinstance(number, int | float) else None
    except (ValueError, ArithmeticError):
        value = None
    keeps_integers = host in (math.floor, math.ceil) and spec.dtype not in FLOAT.dtypes
    return array(None if keeps_integers else _floating(spec.dtype), spec.shape, value)


for _name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh", "floor", "ceil"):
    model(f"numpy.{_name}")(functools.partial(_on_floats, getattr(math, _name)))
model("numpy.abs")(lambda run, data: array(*described(run, data)[:2]))
method(NDARRAY, "__neg__", "__abs__", "__invert__")(lambda run, x: array(*run.spec_of(x)[:2]))


def _promoted(a: str | None, b: str | None) -> str | None:
    if a not in _WIDENING or b not in _WIDENING:  # How bf16 mixes depends on ml_dtypes' version.
        return a if a == b else None
    narrow, wide = sorted((a, b), key=_WIDENING.index)
    return "f64" if narrow in ("i32", "i64") and wide in FLOAT.dtypes else wide


def _arithmetic(name: str, is_reflected: bool, run: Execution, data: Tensor, other: Value) -> Value:
    if type(other) is Tensor and other.kind != "ndarray":
        return operators.NOT_IMPLEMENTED
    a, b = described(run, data), described(run, other)
    dtype = _promoted(a.dtype, b.dtype)
    if kind_of(other) is not None and a.dtype is not None:  # A Python number adapts.
        fits = a.dtype in FLOAT.dtypes or (kind_of(other) is not float and a.dtype != "bool_")
        dtype = None if a.dtype == "bf16" else a.dtype if fits else b.dtype
    if name == "truediv":
        dtype = dtype if dtype is None or dtype in FLOAT.dtypes else "f64"
    elif name in ("eq", "ne", "lt", "le", "gt", "ge"):
        dtype = "bool_"
    elif dtype == "bool_" and name not in ("add", "mul", "and", "or", "xor"):
        dtype = None
    specs, numbers = [x.with_dtype(None) for x in (a, b)], [*map(plain_number, (data, other))]
    if is_reflected:
        specs, numbers = specs[::-1], numbers[::-1]
    if all(isinstance(number, int | float) for number in numbers) and name != "matmul":
        return array(dtype, (), host_call(run, getattr(operator, f"__{name}__"), numbers))
    return by_rule(dtype, products.matmul if name == "matmul" else _broadcast, *specs)


def _of_two(name: str, run: Execution, a: Value, b: Value) -> Value:
    first, second = (a, b) if type(a) is Tensor else (b, a)
    if type(first) is not Tensor or (name == "matmul" and first is not a):
        return Unknown()
    result = _arithmetic(name, False, run, first, second)
    return array(*result.loose[:2]) if type(result) is Tensor else Unknown()


# These promote and broadcast as a sum does.
model("numpy.maximum", "numpy.minimum", "numpy.add", "numpy.multiply")(
    functools.partial(_of_two, "add")
)
model("numpy.matmul")(functools.partial(_of_two, "matmul"))


@model("numpy.clip")
@method(NDARRAY, "clip")
def _clip(run: Execution, data: Value, low: Value = None, high: Value = None) -> Value:
    for bound in (low, high):
        data = data if bound is None else _of_two("add", run, data, bound)
    return data if type(data) is Tensor else Unknown()


@model("numpy.diag")
def _diagonal(run: Execution, data: Value) -> Value:
    spec = described(run, data)
    return array(spec.dtype, spec.shape * 2 if spec.rank == 1 and has_rank(spec) else ANY_SHAPE)


def _broadcast(a: Spec, b: Spec) -> Spec:
    return a.with_shape(indexing.broadcast_freely([a.shape, b.shape], ""))


def _in_place(name: str, run: Execution, data: Tensor, other: Value) -> Value:
    """An array keeps its dtype and shape, but a scalar is replaced."""
    if data.loose.shape and has_rank(data.loose):
        return data
    return _arithmetic(name, False, run, data, other) if not data.loose.shape else Unknown()


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    method(NDARRAY, f"__{_name}__")(functools.partial(_arithmetic, _name, False))
    method(NDARRAY, f"__r{_name}__")(functools.partial(_arithmetic, _name, True))
    method(NDARRAY, f"__i{_name}__")(functools.partial(_in_place, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    method(NDARRAY, f"__{_name}__")(functools.partial(_arithmetic, _name, False))
