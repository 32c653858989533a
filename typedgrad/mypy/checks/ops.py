"""Calls of the library's functions, and of Variable's methods and operators: each runs its rule."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from mypy.nodes import IndexExpr, TupleExpr
from mypy.types import FunctionLike, Type, get_proper_type

from typedgrad.mypy.checks import calls
from typedgrad.mypy.source.call_site import Argument, Site
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.reading import as_option, parameters
from typedgrad.mypy.translation.writing import unwrapped
from typedgrad.rules import spec
from typedgrad.rules.custom import any_formula
from typedgrad.rules.errors import MismatchError, OptionError, Undecided
from typedgrad.rules.joins import OPAQUE, Many, dtypes_of, is_sequence, join_all
from typedgrad.rules.rank_search import run_rule
from typedgrad.rules.registry import BINARY_OPERATORS, OTHER_OPERATORS, find_rule

_OTHERS = {"eq": "equal", "ne": "not_equal", "getitem": "getitem", "iter": "iterate"}
_FORWARD = BINARY_OPERATORS | OTHER_OPERATORS | _OTHERS
REFLECTED = {f"__r{method}__": op for method, op in BINARY_OPERATORS.items()}
OPERATORS = {f"__{method}__": op for method, op in _FORWARD.items()} | REFLECTED
_SUBJECTS = {"getitem": "indexing"}

Rule = Callable[..., Any]


def apply_rule(site: Site, rule: Rule, arguments: Sequence[Argument]) -> Any:
    """Run a rule on the arguments that it has parameters for."""
    wanted = parameters(rule)
    rest = next((p for p in wanted.values() if p.kind is inspect.Parameter.VAR_POSITIONAL), None)
    leading = [p for p in wanted.values() if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    by_name: dict[str, Any] = {}
    extra = []
    for position, argument in enumerate(arguments):
        name, value = argument.name, site.types.value(argument.type)
        value = Many(value) if argument.many else value
        if name is None and position < len(leading):
            name = leading[position].name
        parameter = wanted.get(name or "")
        if parameter is None or parameter is rest:
            takes_all = rest is not None and len(wanted) == 1
            if rest is not None and (name is None or parameter is rest or takes_all):
                extra.append(value)
        elif isinstance(value, Many):
            raise Undecided
        elif parameter.name in ("dtype", "device") and not isinstance(value, str):
            if value is not None:  # None stands for the default.
                by_name[parameter.name] = None
        else:
            by_name[parameter.name] = as_option(parameter, value)[1]
    positional = []
    if rest is not None:
        positional = [by_name.pop(p.name) for p in leading if p.name in by_name]
        positional += _spread(rest, extra)
    try:
        return run_rule(rule, tuple(positional), by_name)
    except OptionError:
        if any(site.types.value(argument.type) is OPAQUE for argument in arguments):
            raise Undecided from None  # The unknown argument may be None, which would be valid.
        raise


def _spread(rest: inspect.Parameter, values: list[Any]) -> list[Any]:
    """The values for `*rest`. Only one that stands alone may be a sequence of them."""
    if len(values) == 1 and not isinstance(values[0], Many):
        return [as_option(rest, values[0])[1]]
    return list(as_option(rest, tuple(values))[1])


def op_call(
    site: Site, name: str, declared: Type | None, result: Type, receiver: Type | None
) -> Type:
    """The type of a call of an op. `declared` is its whole signature, with the receiver."""
    arguments = site.arguments()
    if receiver is not None and arguments is not None:
        if name in OPERATORS:
            arguments = [a._replace(name=None, type=site.whole(a.type)) for a in arguments]
        arguments = [a._replace(parameter=a.parameter + 1) for a in arguments]
        arguments.insert(0, Argument(0, None, site.whole(receiver), False))
    op = OPERATORS.get(name, name)
    try:
        answer = _answer(
            site, op, arguments[::-1] if arguments and name in REFLECTED else arguments
        )
        if op == "item" and receiver is not None:
            return _number_in(site, receiver)
        if answer is not None and answer is not OPAQUE:
            return calls.filled(site, result, answer)
        return _from_signature(site, declared, arguments, result, receiver is not None)
    except MismatchError as error:
        site.report(error, _SUBJECTS.get(op, op))
        return calls.forgotten(site, unwrapped(result))


def formula_call(site: Site, result: Type) -> Type:
    """The type of a call of an op from `tg.elementwise`."""
    try:
        if (arguments := site.arguments()) is not None:
            return calls.filled(site, result, apply_rule(site, any_formula, arguments))
    except MismatchError as error:
        site.report(error, getattr(getattr(site.ctx.context, "callee", None), "name", "the op"))
    except Undecided:
        pass
    return calls.forgotten(site, unwrapped(result))


def _number_in(site: Site, receiver: Type) -> Type:
    """The type of `x.item()`. mypy cannot pick the overload, as each was loosened to fit any x."""
    possible = dtypes_of(site.types.variable(site.whole(receiver)).dtype)
    for kind, name in ((spec.FLOAT, "float"), (spec.INTEGER, "int"), (spec.BOOL, "bool")):
        if possible <= kind.dtypes:
            return site.types.instance(f"builtins.{name}")
    # This fits a float, an int and a bool, and unlike Any it may be returned under --strict.
    return walk.or_any(site.types.instance("builtins.bool"))


def _answer(site: Site, op: str, arguments: list[Argument] | None) -> Any:
    """OPAQUE where there is no rule, or where it cannot decide."""
    rule = _iterate if op == "iterate" else find_rule(op)
    if rule is None or arguments is None:
        return OPAQUE
    try:
        if op != "getitem":
            return apply_rule(site, rule, arguments)
        x, key = site.types.variable(arguments[0].type), site.types.value(arguments[1].type)
        return run_rule(rule, (x, _index(site, key)), {})
    except Undecided:
        return OPAQUE


def _iterate(x: spec.Spec) -> tuple[spec.Spec]:
    spec.need_min_rank(x, 1)
    return (x.with_shape(x.shape[1:]),)


def _index(site: Site, key: Any) -> tuple[Any, ...]:
    """A key as the rule takes it. Lists are left to the run time."""
    where = site.ctx.context
    is_display = isinstance(where, IndexExpr) and isinstance(where.index, TupleExpr)
    items = key if is_sequence(key) and is_display else (key,)
    if any(item is OPAQUE or is_sequence(item) or isinstance(item, Many | bool) for item in items):
        raise Undecided
    return tuple(items)


def _from_signature(
    site: Site, declared: Type | None, arguments: list[Argument] | None, result: Type, bound: bool
) -> Type:
    """What the signatures that fit the call have in common."""
    function, ctx = get_proper_type(declared), site.ctx
    items = function.items if isinstance(function, FunctionLike) else []
    count = len(getattr(ctx, "callee_arg_names", ())) + bound
    items = [item for item in items if len(item.arg_types) == count]
    items.sort(key=lambda item: item.ret_type != result)  # The one that mypy chose comes first.
    results = []
    for item in items:
        if not item.variables:
            return unwrapped(result)  # It is in terms of Variable's own parameters.
        try:
            results.append(calls.bound_result(site, item, arguments, item.ret_type))
        except MismatchError:
            continue
    if len(results) > 1 and all(map(walk.is_variable, results)):
        # The arguments' dtypes pick an overload. The options that decide the rank are not known.
        each = [site.types.variable(t) for t in results]
        return site.types.write(each[0]._replace(shape=join_all(each).shape))
    return (
        results[0]
        if len(results) == 1 or (results and not bound)
        else calls.forgotten(site, unwrapped(result))
    )
