"""Arithmetic, comparisons, truth and indexing."""

import operator
from collections.abc import Callable

from typedgrad.infer.engine import attributes, calls, flow, iteration
from typedgrad.infer.engine.constants import host_call
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.flow import Action, unknown_truth
from typedgrad.infer.engine.forgetting import escape, is_forgotten
from typedgrad.infer.engine.models import LIST, PATH, fail, is_a
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Choice,
    Class,
    Instance,
    Marker,
    Object,
    Record,
    Tensor,
    Test,
    Unknown,
    Unreliable,
    Value,
    from_size,
    guess,
    is_constant,
    kind_of,
    undecorated,
)
from typedgrad.rules.sizes import Polynomial, Size, names_in

NOT_IMPLEMENTED = Marker("NotImplemented")
_ON_SIZES = {"add", "sub", "mul", "floordiv"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def binary(run: Execution, name: str, a: Value, b: Value, in_place: bool = False) -> Value:
    """`name` is that of the operator's method, without its underscores."""
    if type(a) is Choice or type(b) is Choice:
        return flow.retrying(
            run, lambda: binary(run, name, flow.certain(run, a), flow.certain(run, b), in_place)
        )
    if isinstance(a, int) and isinstance(b, int) and name in ("add", "sub"):
        return a + b if name == "add" else a - b
    if is_constant(a) and is_constant(b) and not isinstance(a, tuple) and not isinstance(b, tuple):
        return flow.retrying(run, lambda: host_call(run, getattr(operator, f"__{name}__"), [a, b]))
    tried = [(a, f"__i{name}__", b)] * in_place + [(a, f"__{name}__", b), (b, f"__r{name}__", a)]
    if (result := _first_to_answer(run, tried)) is not NOT_IMPLEMENTED:
        return result
    if a is None or b is None:
        return fail(run, TypeError)
    # It may hold on to what the operands hold, or change them.
    escape(run, *(x for x in (a, b) if type(x) is not Unknown or x.holds))
    return _unknown_arithmetic(run, name, a, b)


def _first_to_answer(run: Execution, tried: list[tuple[Value, str, Value]]) -> Value:
    for receiver, name, other in tried:
        if (method := attributes.special(run, receiver, name)) is not MISSING:
            result = calls.call(run, method, [other])
            if result is not NOT_IMPLEMENTED:
                return result
    return NOT_IMPLEMENTED


def size_of(value: Value) -> Size | None:
    """Its value as a size, if it may be a whole number."""
    if type(value) is Unknown:
        return value.size if value.kind in (None, int, bool) else None
    return value if isinstance(value, int) else None


def _unknown_arithmetic(run: Execution, name: str, a: Value, b: Value) -> Value:
    run.guesses += 1
    kinds = {kind_of(a), kind_of(b)}
    kind: type | None = None
    if kind_of(a) is str or (str in kinds and name == "add"):
        kind = str
    elif kinds <= {int, bool, float}:
        kind = float if float in kinds or name == "truediv" else int
        if name in ("and", "or", "xor") and kinds == {bool}:
            kind = bool
        elif name == "pow" and kind is int and not (isinstance(b, int) and b >= 0):
            kind = None
    left, right = size_of(a), size_of(b)
    if name == "pow" and isinstance(b, int) and b == 2:
        name, right = "mul", left
    if name in _ON_SIZES and left is not None and right is not None and right != 0:
        result = from_size(getattr(operator, name)(left, right), kind)
    else:
        result = Unknown(kind)
    if type(result) is Unknown:
        result.is_guess = any(type(x) is Unknown and x.is_guess for x in (a, b))
        result.why = getattr(a, "why", None) or getattr(b, "why", None)
        result.is_harmless = attributes.class_of(a) is PATH or getattr(a, "is_harmless", False)
    return result


def unary(run: Execution, name: str, value: Value) -> Value:
    if type(value) is Choice:
        return flow.split(run, value, lambda side: unary(run, name, side))
    if isinstance(value, int | float):
        return host_call(run, getattr(operator, name), [value])
    if (method := attributes.special(run, value, f"__{name}__")) is not MISSING:
        return calls.call(run, method, ())
    if name == "neg" and type(value) is Unknown:
        return _unknown_arithmetic(run, "sub", 0, value)
    return Unknown(int if kind_of(value) is bool else kind_of(value))


def negated(run: Execution, value: Value) -> Value:
    truth = truth_of(run, value)
    if type(truth) is Unknown:
        return unknown_truth(truth.test[0], not truth.test[1])
    return flow.split(run, truth, lambda x: not x if type(x) is bool else negated(run, x))


def truth_of(run: Execution, value: Value) -> Value:
    """A bool, an unknown one, or a Choice of those."""
    if type(value) is Unknown:
        test, when = value.test
        return run.assumed[test] is when if test in run.assumed else unknown_truth(test, when)
    if is_constant(value) or type(value) is tuple:
        return bool(value)
    if type(value) is Choice:
        return flow.split(run, value, lambda side: truth_of(run, side))
    for name in ("__bool__", "__len__"):
        if (method := attributes.special(run, value, name)) is not MISSING:
            return truth_of(run, calls.call(run, method, ()))
    cls = attributes.class_of(value)
    return guess() if type(value) is Instance and cls and cls.is_partial else True


def branch(run: Execution, value: Value, yes: Action, no: Action) -> Value:
    """`yes() if value else no()`."""
    truth = value if type(value) is bool else truth_of(run, value)
    if type(truth) is bool:
        return yes() if truth else no()
    if type(truth) is Choice:
        return flow.split(run, truth, lambda side: branch(run, side, yes, no))
    test, when = truth.test
    is_doubtful = _may_have_a_dead_side(test)
    with run.doubting(is_doubtful):
        return flow.fork(run, test, *((yes, no) if when else (no, yes)), not is_doubtful)


def _may_have_a_dead_side(test: Test) -> bool:
    if isinstance(test, tuple | frozenset):
        return any(map(_may_have_a_dead_side, test))
    if type(test) is Unknown:
        return test.is_guess
    return isinstance(test, Polynomial) and Unreliable in map(type, names_in(test))


def compare(run: Execution, name: str, a: Value, b: Value) -> Value:
    """`name` is "eq", "lt" and so on, or "is" or "in"."""
    if type(a) is Choice or type(b) is Choice:
        return flow.retrying(
            run, lambda: compare(run, name, flow.certain(run, a), flow.certain(run, b))
        )
    if name == "is":
        return _identical(a, b)
    if name == "in":
        return flow.retrying(run, lambda: _contains(run, b, a))
    if is_constant(a) and is_constant(b):
        return host_call(run, getattr(operator, name), [a, b], kind=bool)
    tried = [(a, f"__{name}__", b), (b, f"__{_MIRRORED[name]}__", a)]
    if (result := _first_to_answer(run, tried)) is not NOT_IMPLEMENTED:
        return result
    if name == "ne":
        return negated(run, compare(run, "eq", a, b))
    if Unknown in (type(a), type(b)):
        return _compare_unknowns(name, a, b)
    is_partial = any(type(x) is Instance and x.cls.is_partial for x in (a, b))
    return _identical(a, b) if name == "eq" and not is_partial else guess()


def _identical(a: Value, b: Value) -> Value:
    if type(b) is Unknown:
        a, b = b, a
    if type(a) is Unknown:
        if a.kind is not None and kind_of(b) is not a.kind and type(b) is not Unknown:
            return False
        if a.kind is bool and type(b) is bool:
            return unknown_truth(a.test[0], a.test[1] is b)
        return a is b or unknown_truth(("is", a, _token(b)))
    if isinstance(a, Object) and isinstance(b, Object) and a.twins and b in a.twins:
        return guess()
    if a is None or b is None or bool in (type(a), type(b)) or isinstance(a, Object):
        return a is b
    if type(a) is type(b) and type(a) in (Tensor, Bound, tuple, Record):
        return guess()
    return is_constant(a) and is_constant(b) and a == b or a is b  # noqa: RUF021


def _token(value: Value) -> Test:
    """Stands for `value` in the name of a test."""
    return value if not isinstance(value, slice | tuple) else repr(value)


def _compare_unknowns(name: str, a: Value, b: Value) -> Value:
    if name == "eq" and (a is None or b is None):
        return _identical(a, b)
    left, right = size_of(a), size_of(b)
    are_whole = {kind_of(a), kind_of(b)} == {int}
    if are_whole and left is not None and right is not None and isinstance(left - right, int):
        return getattr(operator, name)(left - right, 0)
    first, second = (left, right) if are_whole else (_token(a), _token(b))
    tests: dict[str, tuple[Test, bool]] = {
        "eq": (("eq", frozenset([first, second])), True),
        "lt": (("lt", first, second), True),
        "ge": (("lt", first, second), False),
        "gt": (("lt", second, first), True),
        "le": (("lt", second, first), False),
    }
    result = unknown_truth(*tests[name])
    if any(type(x) is Unknown and x.kind is None for x in (a, b)):
        result.kind = None  # Arrays compare element by element.
    return result


def _contains(run: Execution, container: Value, item: Value) -> Value:
    if isinstance(container, range) and isinstance(item, int):
        return int(item) in container
    if isinstance(container, str) and is_constant(item):
        return host_call(run, lambda: item in container, [], kind=bool)
    if (method := attributes.special(run, container, "__contains__")) is not MISSING:
        return truth_of(run, calls.call(run, method, [item]))
    if not isinstance(container, tuple) and not is_a(container, LIST):
        is_open = Unknown in (type(item), type(container))
        return unknown_truth(("in", _token(item), _token(container))) if is_open else guess()
    return is_among(run, item, container)


def is_among(run: Execution, item: Value, container: Value) -> Value:
    series = iteration.series_of(run, container)
    each = [x is item or truth_of(run, compare(run, "eq", item, x)) for x in series.items]
    if any(answer is True for answer in each):
        return True
    if not series.is_exact:
        return guess()
    undecided = [answer for answer in each if answer is not False]
    if len(undecided) < 2:
        return undecided[0] if undecided else False
    return unknown_truth(("in", _token(item), *map(_token, series.items)))


def all_of(run: Execution, answers: list[Value]) -> Value:
    undecided = [x for answer in answers if (x := truth_of(run, answer)) is not True]
    if any(answer is False for answer in undecided):
        return False
    return True if not undecided else undecided[0] if len(undecided) == 1 else guess()


def get_item(run: Execution, container: Value, key: Value) -> Value:
    if type(container) is Choice:
        return flow.split(run, container, lambda side: get_item(run, side, key))
    if type(container) is tuple and isinstance(key, int) and abs(key) < len(container):
        return container[key]
    if type(container) is Class:  # As in `Model[f32]`, or a member of an enum.
        method = attributes.inherited(run, container.mro, "__class_getitem__")
        if method is MISSING:
            return container
        return calls.call(run, undecorated(method), [container, key])
    if (method := attributes.special(run, container, "__getitem__")) is not MISSING:
        return calls.call(run, method, [key])
    if type(container) is Unknown:
        if container.kind is str:
            return Unknown(str)
        return attributes.part_of(run, container, key if isinstance(key, str | int) else object())
    if is_constant(container) and container is not None:
        return flow.retrying(run, lambda: _item_of_constant(run, container, key))
    return fail(run, TypeError) if container is None else run.unknown("this item is not followed")


def _item_of_constant(run: Execution, container: Value, key: Value) -> Value:
    picker: Callable[[Value], Value] = lambda index: container[index]  # noqa: E731
    return host_call(run, picker, [key], kind=str if isinstance(container, str) else None)


def set_item(run: Execution, container: Value, key: Value, value: Value) -> None:
    """`container[key] = value`, or `del container[key]` if `value` is MISSING."""
    if type(container) is Choice:
        flow.split(run, container, lambda side: set_item(run, side, key, value))
        return
    name = "__delitem__" if value is MISSING else "__setitem__"
    if (method := attributes.special(run, container, name)) is MISSING:
        escape(run, container, key, value)
    else:
        calls.call(run, method, [key] if value is MISSING else [key, value])


def is_instance(run: Execution, value: Value, kinds: Value) -> Value:
    """Only for use under `flow.retrying`."""
    value, kinds = flow.certain(run, value), flow.certain(run, kinds)
    if isinstance(kinds, tuple):
        each = [negated(run, is_instance(run, value, kind)) for kind in kinds]
        return negated(run, all_of(run, each))
    if kinds is None:
        return _identical(value, None)
    cls = attributes.class_of(value)
    if cls is None or type(kinds) is not Class:
        is_open = type(value) is Unknown and value.kind is None
        return unknown_truth(("isinstance", value, _token(kinds))) if is_open else guess()
    if type(value) is Tensor and value.kind == "ndarray" and value.loose.shape == ():
        return guess()  # It stands for a NumPy scalar too.
    if kinds in cls.mro:
        return True
    if (check := kinds.fields.get("__instancecheck__")) is not None:
        return calls.call(run, check, [value])
    has_unknown_bases = any(one.source and is_forgotten(run, one) for one in cls.mro)
    return guess() if has_unknown_bases and kinds.source is None else False
