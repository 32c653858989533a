"""The builtin functions and the basic classes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from typedgrad.infer.engine import attributes, calls, flow, imports, iteration, models, operators
from typedgrad.infer.engine.constants import as_text, host_call, new_dict
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, unseen_call
from typedgrad.infer.engine.models import CONSTRUCT, HARMLESS, MODELS, fail, method, model
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Class,
    Function,
    Instance,
    Member,
    Native,
    Object,
    Scope,
    Series,
    Super,
    Unknown,
    Value,
    guess,
    is_constant,
    kind_of,
)

HARMLESS.update(f"builtins.{name}" for name in ("bytes", "bytearray", "complex", "dir", "help"))
MODELS["builtins.NotImplemented"] = operators.NOT_IMPLEMENTED
MODELS["builtins.Ellipsis"] = ...


def pure(name: str, function: Callable[..., Any], kind: type | None = None) -> None:
    """Register a function that changes nothing, and whose result is of this kind."""

    @model(name)
    def work_out(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
        return host_call(run, function, [*map(plain_number, args)], kwargs, kind)


def plain_number(value: Value) -> Value:
    """The value of a NumPy scalar, if that is known."""
    constant = getattr(value, "constant", None)
    return value if constant is None else constant


def gives(kind: type | None, *names: str) -> None:
    """Register functions that change nothing, and whose results are never known."""

    @model(*names, takes_choices=True, takes_spread=True)
    def anything(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
        return run.unknown("this is only known at run time", kind)


gives(str, "builtins.input", "builtins.repr", "builtins.ascii")
gives(int, "builtins.id", "builtins.hash")
for _function, _kind in ((ord, int), (chr, str), (bin, str), (hex, str)):
    pure(f"builtins.{_function.__name__}", _function, _kind)
for _name, _member in vars(math).items():
    if _name[0] != "_" and callable(_member):
        _is_whole = _name in ("ceil", "floor", "trunc", "gcd", "lcm", "isqrt", "comb", "factorial")
        _kind = int if _is_whole else bool if _name.startswith("is") else float
        pure(f"math.{_name}", _member, None if _name in ("modf", "frexp") else _kind)
    elif _name[0] != "_":
        MODELS[f"math.{_name}"] = _member


@model("builtins.print", takes_choices=True, takes_spread=True)
@method(models.OBJECT, "__init__", "__init_subclass__", takes_choices=True, takes_spread=True)
def nothing(run: Execution, /, *args: Value, **kwargs: Value) -> None:
    return None


@method(models.OBJECT, "__new__")
def _new(run: Execution, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    return calls.allocated(run, cls) if type(cls) is Class else Unknown()


@method(models.OBJECT, "__getattribute__")
def _own_attribute(run: Execution, owner: Value, name: Value) -> Value:
    return unseen_call(run, None, owner)


@method(models.exception_class(BaseException), "__init__", takes_choices=True)
def _keep_arguments(run: Execution, error: Instance, /, *args: Value, **kwargs: Value) -> None:
    flow.store(run, error, "args", args)


@model("builtins.exit", "builtins.quit", "sys.exit")
def leave(run: Execution, code: Value = None) -> Value:
    error = run.new(models.exception_class(SystemExit))
    if code is None or (isinstance(code, int) and code == 0):
        raise flow.Jump(flow.RAISE, error)  # All is well, whatever was being handled.
    models.throw(run, error)


def _conversion(host: type, names: tuple[str, ...]) -> Callable[..., Value]:
    def convert(run: Execution, cls: Class, *args: Value) -> Value:
        if cls.source is not None:  # Subclasses of numbers are not followed.
            return unseen_call(run, cls, *args)
        if len(args) == 1 and not is_constant(args[0]):
            if type(args[0]) is Unknown and host is int and args[0].kind is int:
                return args[0]
            for name in names:
                if (converter := attributes.special(run, args[0], name)) is not MISSING:
                    return calls.call(run, converter, ())
        return host_call(run, host, args, kind=host)

    return convert


method(models.INT, CONSTRUCT)(_conversion(int, ("__int__", "__index__")))
method(models.FLOAT, CONSTRUCT)(_conversion(float, ("__float__",)))


@method(models.BOOL, CONSTRUCT)
def _bool(run: Execution, cls: Class, value: Value = False) -> Value:
    return operators.truth_of(run, value)


@method(models.STR, CONSTRUCT)
def _str(run: Execution, cls: Class, value: Value = "") -> Value:
    if cls.source is not None:
        return unseen_call(run, cls, value)
    return value if kind_of(value) is str else as_text(run, value, convert=str)


@model("builtins.format")
def _format(run: Execution, value: Value, spec: Value = "") -> Value:
    return as_text(run, value, spec)


@method(models.STR, "join")
def _join(run: Execution, separator: Value, parts: Value) -> Value:
    series = iteration.written_out(run, iteration.series_of(run, parts))
    if not series.is_exact or not all(isinstance(x, str) for x in (separator, *series.items)):
        return Unknown(str)
    return host_call(run, str.join, [separator, series.items], kind=str)


@method(models.RANGE, CONSTRUCT)
def _range(run: Execution, cls: Class, *bounds: Value) -> Value:
    bounds = tuple(map(plain_number, bounds))
    if all(isinstance(bound, int) for bound in bounds):
        return host_call(run, range, bounds)
    count = Unknown(int, operators.size_of(bounds[0])) if len(bounds) == 1 else None
    made = run.new(models.TUPLE)
    made.fields[models.ITEMS] = Series((), Unknown(int), count)
    return made


@method(models.SLICE, CONSTRUCT)
def _slice(run: Execution, cls: Class, first: Value, *rest: Value) -> Value:
    return slice(first, *rest[:2])


@method(models.TYPE, CONSTRUCT)
def _type(run: Execution, cls: Class, value: Value) -> Value:
    return attributes.class_of(value) or Unknown()


@model("builtins.len")
def length(run: Execution, value: Value) -> Value:
    if isinstance(value, str | bytes | tuple):
        return len(value)
    if isinstance(value, range):
        return iteration.series_of(run, value).count
    if type(value) is Class:
        return iteration.series_of(run, value).count
    if (counter := attributes.special(run, value, "__len__")) is not MISSING:
        count = calls.call(run, counter, ())
        return Unknown(int, count.size) if type(count) is Unknown else count
    if type(value) is Unknown:
        return Unknown(int, attributes.part_of(run, value, "len").size)
    return Unknown(int)


@model("builtins.abs")
def _abs(run: Execution, value: Value) -> Value:
    return operators.unary(run, "abs", value)


@model("builtins.round")
def _round(run: Execution, value: Value, ndigits: Value = None) -> Value:
    kind = int if ndigits is None else kind_of(value)
    return host_call(run, round, [plain_number(value), ndigits], kind=kind)


@model("builtins.divmod")
def _divmod(run: Execution, a: Value, b: Value) -> Value:
    return operators.binary(run, "floordiv", a, b), operators.binary(run, "mod", a, b)


def _operator(name: str, run: Execution, a: Value, b: Value) -> Value:
    return operators.binary(run, name, a, b)


model("builtins.pow")(functools.partial(_operator, "pow"))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and_", "or_"):
    model(f"operator.{_name}")(functools.partial(_operator, _name.rstrip("_")))
pure("operator.index", operator.index, int)
model("builtins.isinstance")(operators.is_instance)


@model("builtins.issubclass")
def _issubclass(run: Execution, cls: Value, kinds: Value) -> Value:
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    if any(type(one) is not Class for one in (cls, *listed)):
        return guess()
    return any(one in cls.mro for one in listed) or (cls.is_partial and guess())


@model("builtins.callable")
def _callable(run: Execution, value: Value) -> Value:
    if type(value) in (Function, Native, Bound, Class):
        return True
    if attributes.special(run, value, "__call__") is not MISSING:
        return True
    return guess() if type(value) in (Unknown, Instance) else False


@model("builtins.getattr")
def get_named(run: Execution, owner: Value, name: Value, default: Value = MISSING) -> Value:
    if not isinstance(name, str):
        return unseen_call(run, None, owner, default, why="the attribute's name is not known")
    if default is MISSING:
        return attributes.get(run, owner, name)
    found = attributes.find(run, owner, name)
    if type(found) is Unknown and found.kind is None:
        escape(run, default)
    return flow.split(run, found, lambda side: default if side is MISSING else side)


@model("builtins.hasattr")
def _hasattr(run: Execution, owner: Value, name: Value) -> Value:
    found = attributes.find(run, owner, name) if isinstance(name, str) else Unknown()

    def is_there(side: Value) -> Value:
        is_own = isinstance(owner, Object) and owner.fields.get(name) is side
        return guess() if type(side) is Unknown and not is_own else side is not MISSING

    return flow.split(run, found, is_there)


@model("builtins.setattr", "builtins.delattr", takes_choices=True)
def _setattr(run: Execution, owner: Value, name: Value, value: Value = MISSING) -> None:
    if isinstance(name := flow.certain(run, name), str):
        attributes.put(run, owner, str(name), value)
    else:
        escape(run, owner, value)


@model("builtins.vars", "builtins.locals")
def _vars(run: Execution, owner: Value = MISSING, scope: Scope | None = None) -> Value:
    if owner is MISSING and scope is not None:
        if scope is not scope.module:
            return new_dict(run, dict(run.heap.items(scope)))
        owner = scope
    if type(owner) in (Instance, Scope):
        return attributes.namespace_of(run, owner)
    return unseen_call(run, None, owner)


@model("builtins.globals")
def _globals(run: Execution, scope: Scope) -> Value:
    return attributes.namespace_of(run, scope.module)


@model("builtins.exec", "builtins.eval")
def _run_text(run: Execution, *args: Value, scope: Scope) -> Value:
    if len(args) == 1:
        for holder in {scope, scope.module}:
            imports.rebind_all(run, holder)
    return unseen_call(run, None, *args, why="text that is run is not followed")


@model("builtins.super")
def _super(run: Execution, cls: Value, receiver: Value, scope: Scope | None = None) -> Value:
    return Super(cls, receiver) if type(cls) is Class else unseen_call(run, None, receiver)


def _member_of_kind(kind: str, run: Execution, function: Value, setter: Value = None) -> Member:
    return Member(kind, function, setter)


for _name in ("builtins.property", "builtins.staticmethod", "builtins.classmethod"):
    model(_name)(functools.partial(_member_of_kind, _name.partition(".")[2]))
model("functools.cached_property")(functools.partial(_member_of_kind, "cached_property"))


@method(models.ITERATOR, "__iter__")
def unchanged(run: Execution, value: Value, /) -> Value:
    return value


@model("builtins.iter")
def _iter(run: Execution, value: Value) -> Value:
    if models.is_a(value, models.ITERATOR):
        return value
    return iteration.lazy(run, lambda: iteration.series_of(run, value), [value])


@model("builtins.next")
@method(models.ITERATOR, "__next__")
def _next(run: Execution, source: Value, default: Value = MISSING) -> Value:
    if models.is_a(source, models.ITERATOR):
        return iteration.next_item(run, source, default)
    if default is MISSING and (step := attributes.special(run, source, "__next__")) is not MISSING:
        return calls.call(run, step, ())
    return fail(run, TypeError) if source is None else unseen_call(run, None, source, default)
