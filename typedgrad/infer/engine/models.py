"""Where the models of builtins and libraries are registered, and Python's own basic classes."""

import builtins
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from typedgrad.infer.engine import flow, reports
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.values import Class, Instance, Marker, Member, Native, Value

_Model = TypeVar("_Model", bound=Callable[..., Value])

# By their dotted names, such as "builtins.len" and "typedgrad.nn.Linear".
MODELS: dict[str, Value] = {}
# What has no model, but is known to change nothing that it is given. It covers the names below it.
HARMLESS: set[str] = set()

CONSTRUCT = Marker("CONSTRUCT")  # The key of a built-in class's own way to make an instance.
ITEMS = Marker("ITEMS")  # The Series of a list, a set or an iterator.
ENTRIES = Marker("ENTRIES")  # The Object whose fields are the entries of a dict.


def model(*names: str, **options: bool) -> Callable[[_Model], _Model]:
    """Register the model of the functions with these dotted names."""

    def register(function: _Model) -> _Model:
        for name in names:
            MODELS[name] = Native(name.rpartition(".")[2], function, **options)
        return function

    return register


def method(cls: Class, *names: Any, **options: bool) -> Callable[[_Model], _Model]:
    """Register the model of methods. It takes the receiver after `run`."""

    def register(function: _Model) -> _Model:
        for name in names:
            cls.fields[name] = Native(cls.name if name is CONSTRUCT else name, function, **options)
        return function

    return register


def attribute(cls: Class, *names: str) -> Callable[[_Model], _Model]:
    """Register the model of properties."""

    def register(function: _Model) -> _Model:
        for name in names:
            cls.fields[name] = Member("property", Native(name, function))
        return function

    return register


def built_in(dotted: str, *bases: Class, is_partial: bool = False) -> Class:
    """A class that has a model. One whose name has no dot cannot be imported."""
    inherited = [ancestor for base in bases or [OBJECT] for ancestor in base.mro]
    cls = Class(dotted.rpartition(".")[2], [*reversed(dict.fromkeys(reversed(inherited)))])
    cls.is_partial |= is_partial
    if "." in dotted:
        MODELS[dotted] = cls
    return cls


OBJECT = MODELS["builtins.object"] = Class("object", ())
TYPE = built_in("builtins.type", is_partial=True)
INT = built_in("builtins.int", is_partial=True)
BOOL = built_in("builtins.bool", INT)
FLOAT = built_in("builtins.float", is_partial=True)
STR = built_in("builtins.str", is_partial=True)
RANGE = built_in("builtins.range", is_partial=True)
SLICE = built_in("builtins.slice", is_partial=True)
NONE = built_in("types.NoneType")
TUPLE = built_in("builtins.tuple")
LIST = built_in("builtins.list")
SET = built_in("builtins.set", is_partial=True)
DICT = built_in("builtins.dict")
ITERATOR = built_in("iterator", is_partial=True)
LIBRARY_MODULE = built_in("module")
FUNCTION = built_in("types.FunctionType", is_partial=True)
PATH = built_in("pathlib.Path", is_partial=True)
OTHER = built_in("other", is_partial=True)  # The class of a constant that has no model.

VARIABLE = built_in("typedgrad.Variable")
TENSOR_CLASSES = {
    "Variable": VARIABLE,
    "Parameter": built_in("typedgrad.nn.Parameter", VARIABLE),
    "Buffer": built_in("typedgrad.nn.Buffer", VARIABLE),
    "ndarray": built_in("numpy.ndarray", is_partial=True),
}
DTYPE = built_in("dtype", is_partial=True)
DEVICE = built_in("typedgrad.Device", is_partial=True)
DEVICES = {name: built_in(f"typedgrad.{name}", DEVICE) for name in ("CPU", "OpenCL", "CUDA")}

_EXCEPTIONS: dict[type, Class] = {}


def exception_class(host: type) -> Class:
    """The model of one of Python's exceptions, or of those that rules raise."""
    if host not in _EXCEPTIONS:
        bases = [exception_class(base) for base in host.__bases__ if base is not object]
        _EXCEPTIONS[host] = built_in(host.__name__, *bases, is_partial=True)
    return _EXCEPTIONS[host]


for _name, _host in vars(builtins).items():
    if isinstance(_host, type) and issubclass(_host, BaseException):
        MODELS[f"builtins.{_name}"] = exception_class(_host)


def is_a(value: Value, cls: Class) -> bool:
    return type(value) is Instance and cls in value.cls.mro


def throw(run: Execution, error: Value) -> NoReturn:
    """Raise `error`. A mismatch whose handler is sure to raise is still a fault."""
    for handled in reversed(run.handling):
        if (cause := reports.fault_of(handled.value)) and type(error) is Instance:
            is_sure = run.assumed.keys() <= handled.assumed.keys()
            error = run.new(error.cls) if error is handled.value else error
            error.fields[reports.FAULT] = cause if is_sure else None
            break
    raise flow.Jump(flow.RAISE, error)


def fail(run: Execution, host: type[BaseException]) -> Value:
    """What the program does here raises `host`, as far as the models can tell.

    Unless that would steer the program, it goes on with an unknown value, as a model may be wrong.
    """
    error = run.new(exception_class(host))
    if run.open_choices or any(reports.catches(kinds, error) for kinds in run.catchers):
        throw(run, error)
    return run.unknown(f"this seems to raise {host.__name__}")
