"""Sizes as Python's own numbers: `x.shape`, `len(x)`, and arithmetic on them."""

import operator
from collections.abc import Callable

from mypy import nodes
from mypy.plugin import (
    AttributeContext,
    FunctionContext,
    FunctionSigContext,
    MethodContext,
    MethodSigContext,
)
from mypy.types import AnyType, CallableType, Instance, Type, TypeType, get_proper_type

from typedgrad.mypy import paths
from typedgrad.mypy.checks import ops, pytorch_hints
from typedgrad.mypy.internals import Checker, default_power
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.rules.errors import MismatchError, Undecided
from typedgrad.rules.joins import BARE, OPAQUE, is_size
from typedgrad.rules.patterns import Run, find_run
from typedgrad.rules.rank_search import run_rule
from typedgrad.rules.registry import find_rule
from typedgrad.rules.sizes import UNKNOWN, Size, product

_OPERATORS: dict[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "pow": lambda base, exponent: product([base] * operator.index(exponent)),
}
# On a value whose type is a type variable, mypy knows a method only by its description.
_ARITHMETIC = {
    form.format(f"__{side}{method}__"): (function, bool(side))
    for method, function in _OPERATORS.items()
    for side in ("", "r")
    for form in ("builtins.int.{}", paths.SIZE + ".{}", "{} of int")
}
# Where the right operand is `size | Any`, mypy takes its method for a plain function.
ON_A_UNION = [name for name in _ARITHMETIC if name.endswith(" of int")]
WITH_A_VARIABLE = {
    f"builtins.{cls}.__{method[3:]}" for cls in ("int", "float") for method in ops.REFLECTED
}
_EXPONENTS = range(5)  # Areas and volumes.
_POWERS = ("builtins.float.__pow__", "builtins.float.__rpow__")
OPERATIONS = {*_ARITHMETIC, *WITH_A_VARIABLE, *_POWERS}
PROPERTIES = {f"{paths.VARIABLE}.{name}" for name in ("shape", "size", "dtype", "device")} | {
    f"{paths.METHODS}.{name}" for name in ("T", "mT")
}


def take_variable(ctx: FunctionSigContext | MethodSigContext) -> CallableType:
    """Lets `2 * x` be the number's own operation. Otherwise mypy words a fault in it, and badly."""
    signature = ctx.default_signature
    operand = Checker(ctx.api).type_of(ctx.args[0][0]) if ctx.args and ctx.args[0] else None
    if not walk.is_variable(operand):
        return signature
    return signature.copy_modified(arg_types=[walk.ANY_TYPE, *signature.arg_types[1:]])


def operation(ctx: MethodContext, name: str) -> Type:
    operand = ctx.arg_types[0][0] if ctx.arg_types and ctx.arg_types[0] else None
    if name in WITH_A_VARIABLE and walk.is_variable(operand):
        site = Site(ctx)
        return ops.op_call(site, name.rpartition(".")[2], None, site.types.write(BARE), ctx.type)
    if name in _ARITHMETIC:
        return arithmetic(ctx, name)
    return _root(ctx) if name in _POWERS else ctx.default_return_type


def arithmetic(ctx: FunctionContext | MethodContext, name: str) -> Type:
    result, where = ctx.default_return_type, ctx.context
    if name == "builtins.int.__pow__" and isinstance(ctx, MethodContext):
        result = default_power(ctx)
    if not Checker(ctx.api).uses_library() or not ctx.arg_types or not ctx.arg_types[0]:
        return result
    site = Site(ctx)
    function, is_reflected = _ARITHMETIC[name]
    syntax = [where.left, where.right] if isinstance(where, nodes.OpExpr) else [None, None]
    if isinstance(ctx, MethodContext):
        receiver = ctx.type
    elif operand := syntax[is_reflected]:
        receiver = site.checked(operand)
    else:
        return result
    types = [receiver, ctx.arg_types[0][0]][:: -1 if is_reflected else 1]
    left, right = map(site.types.value, map(site.exact, types, syntax))
    if not is_size(left) or not is_size(right) or (function is operator.floordiv and right == 0):
        return result
    is_power = function is _OPERATORS["pow"]
    if site.reads_rebound_name() or (is_power and right not in _EXPONENTS):
        return result
    size = function(left, right)
    if isinstance(size, int) and all(map(_is_plain_int, types[:1] if is_power else types)):
        return site.types.constant(size)
    return site.types.write_number(size)


def _root(ctx: MethodContext) -> Type:
    """`width ** -0.5`, which mypy takes for Any, since a negative base would make it complex."""
    site, where = Site(ctx), ctx.context
    if site.checker.uses_library() and isinstance(where, nodes.OpExpr) and ctx.arg_types[0]:
        base = site.checker.type_of(where.left)
        is_any = isinstance(get_proper_type(ctx.default_return_type), AnyType)
        if is_any and base and site.types.value(base) is not OPAQUE:
            return walk.or_any(site.types.instance("builtins.float"))
    return ctx.default_return_type


def _is_plain_int(t: Type) -> bool:
    t = get_proper_type(t)
    return isinstance(t, Instance) and t.type.fullname == "builtins.int"


def variable_property(ctx: AttributeContext, name: str) -> Type:
    site, default = Site(ctx), ctx.default_attr_type
    if name == "size" and pytorch_hints.refuses_call_of_size(ctx):
        return pytorch_hints.REFUSED
    x = BARE if site.reads_rebound_name() else site.types.variable(site.whole(ctx.type))
    if name == "device":
        return (
            site.types.write_device(x.device)
            if x.device
            else walk.or_any(site.types.instance(paths.DEVICE))
        )
    if name == "dtype":
        return TypeType.make_normalized(site.types.write_dtype(x.dtype))
    if name in ("shape", "size") and find_run(x.shape) is not None:
        return default
    if name == "shape":
        return site.types.tuple_type([site.types.write_number(size) for size in x.shape])
    if name == "size":
        return site.types.write_number(product(x.shape))
    rule = find_rule(name)
    assert rule is not None
    try:
        return site.types.write(run_rule(rule, (x,), {}))
    except MismatchError as error:
        site.report(error, name)
    except Undecided:
        pass
    return site.types.write(BARE)


def length(ctx: FunctionContext) -> Type:
    """`len(x)`."""
    if not ctx.arg_types or not ctx.arg_types[0] or not walk.is_variable(ctx.arg_types[0][0]):
        return ctx.default_return_type
    return _size_at(Site(ctx), ctx.arg_types[0][0], 0)


def shape_item(ctx: MethodContext) -> Type:
    """`x.shape[-1]` where the rank of `x` is unknown, so that `x.shape` is a plain tuple."""
    where = ctx.context
    if isinstance(where, nodes.IndexExpr) and isinstance(where.base, nodes.MemberExpr):
        site = Site(ctx)
        x = site.checker.type_of(where.base.expr) if where.base.name == "shape" else None
        if x and walk.mentions_variable(x):
            axis = site.types.value(ctx.arg_types[0][0])
            if type(axis) is int:
                return _size_at(site, x, axis)
    return ctx.default_return_type


def _size_at(site: Site, x: Type, axis: int) -> Type:
    shape = (BARE if site.reads_rebound_name() else site.types.variable(x)).shape
    on_the_way = shape[: axis + 1] if axis >= 0 else shape[axis:]
    is_sure = -len(shape) <= axis < len(shape) and not any(isinstance(n, Run) for n in on_the_way)
    return site.types.write_number(shape[axis] if is_sure else UNKNOWN)
