"""The methods, operators and attributes of a Variable."""

import ast
import functools
from collections.abc import Sequence
from typing import Any

from typedgrad.infer.engine import flow, iteration
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.joins import join
from typedgrad.infer.engine.models import (
    CONSTRUCT,
    LIST,
    MODELS,
    TENSOR_CLASSES,
    TUPLE,
    VARIABLE,
    attribute,
    built_in,
    fail,
    is_a,
    method,
)
from typedgrad.infer.engine.operators import NOT_IMPLEMENTED
from typedgrad.infer.engine.sequences import Repeated
from typedgrad.infer.engine.values import (
    BARE,
    Class,
    Device,
    DType,
    Instance,
    Marker,
    Member,
    Native,
    Series,
    Tensor,
    Unknown,
    Unreliable,
    Value,
    from_size,
    guess,
    has_rank,
    symbol,
)
from typedgrad.infer.library.ops import op
from typedgrad.infer.library.rule_calls import Arguments, answered, apply
from typedgrad.infer.python import arrays
from typedgrad.infer.python.builtins import unchanged
from typedgrad.rules import indexing, values
from typedgrad.rules.errors import Undecided
from typedgrad.rules.patterns import Run, find_run
from typedgrad.rules.registry import BINARY_OPERATORS, OTHER_OPERATORS, find_rule
from typedgrad.rules.sizes import UNKNOWN, Symbolic, product
from typedgrad.rules.spec import FLOAT, INTEGER, Spec

_METHODS = """
    abs all any argmax argmin argsort assign astype broadcast_to clip cos cumprod cumsum detach diag
    diagonal exp flatten flip isfinite isnan log log10 log2 log_softmax logsumexp masked_fill
    masked_select max mean median min moveaxis nan_to_num nonzero norm permute pow prod relu reshape
    round rsqrt sigmoid sign sin softmax split sqrt square squeeze std sum swapaxes tanh to topk
    trace tril triu unique unsqueeze var
"""
_OPEN_SHAPE = built_in("shape", TUPLE)  # That of a Variable whose rank is not known.
_AT = built_in("at")
_OWNER, _KEY = Marker("OWNER"), Marker("KEY")


def _reflected(native: Native, run: Execution, x: Tensor, other: Value) -> Value:
    return native.function(run, other, x)


def _equality(native: Native, run: Execution, x: Tensor, other: Value) -> Value:
    is_comparable = isinstance(other, int | float | Tensor | Unknown)
    return native.function(run, x, other) if is_comparable else NOT_IMPLEMENTED


VARIABLE.fields.update({name: MODELS[f"typedgrad.{name}"] for name in _METHODS.split()})
VARIABLE.fields.update({name: Member("property", op(name)) for name in ("T", "mT")})
for _method, _name in (BINARY_OPERATORS | OTHER_OPERATORS).items():
    VARIABLE.fields[f"__{_method}__"] = op(_name)
for _method, _name in BINARY_OPERATORS.items():
    method(VARIABLE, f"__r{_method}__")(functools.partial(_reflected, op(_name)))
for _method, _name in (("__eq__", "equal"), ("__ne__", "not_equal")):
    method(VARIABLE, _method)(functools.partial(_equality, op(_name)))
method(VARIABLE, "__pos__")(unchanged)
attribute(VARIABLE, "requires_grad")(lambda run, x: guess())


def _owned(run: Execution, cls: Class, value: Value, requires_grad: Value = None) -> Value:
    if cls.source is not None:
        return Unknown()
    is_variable = type(value) is Tensor and value.kind != "ndarray"
    return Tensor(run.spec_of(value) if is_variable else BARE, cls.name)


for _name in ("Parameter", "Buffer"):
    method(TENSOR_CLASSES[_name], CONSTRUCT)(_owned)


@attribute(VARIABLE, "shape")
def shape(run: Execution, x: Tensor) -> Value:
    spec = run.spec_of(x)
    if has_rank(spec):
        return tuple(map(from_size, spec.shape))
    known = spec.shape[: find_run(spec.shape)]
    made = new_list(run, Series(tuple(map(from_size, known)), Unknown(int)), _OPEN_SHAPE)
    made.fields[_OWNER] = x
    return made


@method(_OPEN_SHAPE, "__getitem__")
def _size(run: Execution, sizes: Instance, key: Value) -> Value:
    owner = sizes.fields[_OWNER]
    if type(now := shape(run, owner)) is tuple:
        return TUPLE.fields["__getitem__"].function(run, now, key)
    spec = run.spec_of(owner).shape
    last = tuple(map(from_size, spec[(find_run(spec) or 0) + 1 :]))
    first = key.start if isinstance(key, slice) and key.step is None else key
    if isinstance(first, int) and -len(last) <= first < 0:
        return TUPLE.fields["__getitem__"].function(run, last, key)
    return TUPLE.fields["__getitem__"].function(run, sizes, key)


@method(_OPEN_SHAPE, "__unpack__")
def _show_rank(run: Execution, sizes: Instance, count: int) -> Value:
    """After `b, t, c = x.shape`, the rank is known."""
    owner = sizes.fields[_OWNER]
    spec = run.spec_of(owner)
    if (at := find_run(spec.shape)) is not None and count >= len(spec.shape) - 1:
        filled = (UNKNOWN,) * (count - len(spec.shape) + 1)
        better = spec.with_shape((*spec.shape[:at], *filled, *spec.shape[at + 1 :]))
        run.heap.set(run.ranks, owner, Tensor(better))
    return shape(run, owner)


@attribute(VARIABLE, "ndim")
def _ndim(run: Execution, x: Tensor) -> Value:
    spec = run.spec_of(x)
    return spec.rank if has_rank(spec) else guess(int)


@attribute(VARIABLE, "size")
def _elements(run: Execution, x: Tensor) -> Value:
    spec = run.spec_of(x)
    return from_size(product(spec.shape)) if has_rank(spec) else Unknown(int)


@method(VARIABLE, "__len__")
def _length(run: Execution, x: Tensor) -> Value:
    sizes = run.spec_of(x).shape
    return from_size(sizes[0]) if sizes else fail(run, TypeError)


@attribute(VARIABLE, "dtype")
def _dtype(run: Execution, x: Tensor) -> Value:
    return guess(None) if x.loose.dtype is None else DType(x.loose.dtype)


@attribute(VARIABLE, "device")
def _device(run: Execution, x: Tensor) -> Value:
    return guess(None) if x.loose.device is None else Device(x.loose.device)


@attribute(VARIABLE, "grad")
def _grad(run: Execution, x: Tensor) -> Value:
    return join(run, None, Tensor(run.spec_of(x)))


@method(VARIABLE, "backward")
def _backward(run: Execution, x: Tensor, gradient: Value = None, **options: Value) -> None:
    run.backward_passes += 1
    apply(run, "backward", values.backward, [x, gradient])


def _number(x: Tensor) -> Unknown:
    dtype = x.loose.dtype
    kind = float if dtype in FLOAT.dtypes else int if dtype in INTEGER.dtypes else bool
    return Unknown(None if dtype is None else kind, symbol(kind=Unreliable))


@method(VARIABLE, "item")
def _item(run: Execution, x: Tensor) -> Value:
    apply(run, "item", values.item, [x])
    return _number(x)


def _converted(kind: type, run: Execution, x: Tensor) -> Value:
    _item(run, x)
    # A comparison of floats, such as of two losses, can go either way.
    is_open = kind is float or (x.made_at is not None and isinstance(x.made_at.node, ast.Compare))
    return Unknown(kind) if is_open else guess(kind)


for _name, _kind in (
    ("__int__", int),
    ("__index__", int),
    ("__float__", float),
    ("__bool__", bool),
):
    method(VARIABLE, _name)(functools.partial(_converted, _kind))


@method(VARIABLE, "tolist")
def _as_list(run: Execution, x: Tensor) -> Value:
    spec = run.spec_of(x)
    if spec.rank != 1 or not has_rank(spec):
        return Unknown() if spec.shape else _number(x)
    return new_list(run, Series((), _number(x), from_size(spec.shape[0])))


@method(VARIABLE, "numpy")
def _numpy(run: Execution, x: Tensor) -> Value:
    apply(run, "numpy", values.numpy, [x])
    return arrays.array(x.loose.dtype, run.spec_of(x).shape)


@method(VARIABLE, "__iter__")
def _rows(run: Execution, x: Tensor) -> Value:
    spec = run.spec_of(x)
    if not spec.shape:
        return fail(run, TypeError)
    count, *rest = spec.shape
    row = Tensor(
        spec.with_shape([Run()] if isinstance(count, Run) else rest),
        x.kind if x.kind == "ndarray" else "Variable",
    )
    if isinstance(count, int):
        return iteration.iterator(run, Series(Repeated(row, row, count)))
    return iteration.iterator(run, Series((), row, from_size(count)))


def _key(run: Execution, arguments: Arguments, x: Tensor, key: Value) -> tuple[Any, ...]:
    """A key as the rule takes it."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        part = flow.certain(run, part)
        is_array = type(part) is Tensor and part.kind == "ndarray" and part.loose.shape
        if is_array or isinstance(part, tuple | range) or is_a(part, LIST):
            part = Tensor(arrays.described(run, part)._replace(device=x.loose.device))
        elif isinstance(part, bool | Instance) or (type(part) is Unknown and part.kind is not int):
            raise Undecided
        parts.append(arguments.plain(part))
    return _without_guesses(run.spec_of(x), parts)


def _without_guesses(spec: Spec, parts: Sequence[Any]) -> tuple[Any, ...]:
    """The rule takes a slice to fit its axis. One that may not gets a size of its own."""
    sizes: list[Any] = [UNKNOWN] * len(parts)
    for step in (1, -1):
        axes = iter(spec.shape[::step])
        for position in range(len(parts))[::step]:
            if parts[position] is None:
                continue
            size = next(axes, UNKNOWN)
            is_mask = getattr(parts[position], "dtype", "i64") in (None, "bool_")
            if parts[position] is Ellipsis or isinstance(size, Run) or is_mask:
                break
            if step == 1 or Ellipsis in map(_if_plain, parts):
                sizes[position] = size
    return tuple(
        slice(None, symbol()) if isinstance(part, slice) and _may_overhang(part, size) else part
        for part, size in zip(parts, sizes, strict=True)
    )


def _if_plain(part: Any) -> Any:
    return part if part is Ellipsis else None


def _may_overhang(piece: slice, size: Any) -> bool:
    is_certain = not any(isinstance(n, Symbolic) for n in (size, piece.start, piece.stop))
    if is_certain or piece.step is not None:
        return False
    count = indexing.slice_size(size if size is not UNKNOWN else symbol(), piece)
    return isinstance(count, int) and count > 1


def _indexed(
    run: Execution, subject: str, rule: Any, x: Tensor, key: Value, *value: Value
) -> Value:
    arguments = Arguments(run)
    try:
        given = [arguments.plain(x), _key(run, arguments, x, key)]
        given += [arguments.plain(one, takes_variable=True) for one in value]
    except Undecided:
        run.note_lost(key)
        return Tensor(x.loose.with_shape(x.loose.shape if value else [Run()]))
    return answered(run, subject, rule, arguments, given, {}, (x, key, *value))


@method(VARIABLE, "__getitem__")
def get_item(run: Execution, x: Tensor, key: Value) -> Value:
    return _indexed(run, "indexing", indexing.getitem, x, key)


@method(VARIABLE, "__setitem__")
def _set_item(run: Execution, x: Tensor, key: Value, value: Value) -> Value:
    return fail(run, TypeError)


@attribute(VARIABLE, "at")
@method(_AT, "__getitem__")
def _at(run: Execution, x: Value, key: Value = None) -> Value:
    made = run.new(_AT)
    made.fields.update({_OWNER: x if type(x) is Tensor else x.fields[_OWNER], _KEY: key})
    return made


def _write_at(name: str, run: Execution, at: Instance, value: Value) -> Value:
    rule = find_rule(f"at_{name}")
    return _indexed(run, f"at[...].{name}", rule, at.fields[_OWNER], at.fields[_KEY], value)


for _name in ("set", "add", "max", "min", "assign"):
    method(_AT, _name)(functools.partial(_write_at, _name))

# What NumPy's arrays have in common with Variables.
for _name in ("shape", "ndim", "size", "dtype", "__len__", "__iter__", "tolist"):
    arrays.NDARRAY.fields[_name] = VARIABLE.fields[_name]


@method(arrays.NDARRAY, "__getitem__")
def _item_of_array(run: Execution, array: Tensor, key: Value) -> Value:
    x, arguments = Tensor(run.spec_of(array)), Arguments(run)
    try:
        given = (arguments.plain(x), _key(run, arguments, x, key))
    except Undecided:
        return arrays.array(array.loose.dtype, [Run()])
    return arrays.by_rule(array.loose.dtype, indexing.getitem, *given)
