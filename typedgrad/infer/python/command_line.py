"""`argparse`. A run takes the defaults, and notes the flags and choices for further runs."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from typedgrad.infer.engine import attributes, calls, flow, iteration
from typedgrad.infer.engine.constants import NotConstant, from_host, new_list, to_host
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, is_forgotten
from typedgrad.infer.engine.models import FLOAT, INT, ITEMS, MODELS, STR, built_in, method, model
from typedgrad.infer.engine.values import (
    MISSING,
    Class,
    Instance,
    Marker,
    Series,
    Unknown,
    Value,
)
from typedgrad.infer.python.builtins import leave, nothing
from typedgrad.infer.python.lists import items_of
from typedgrad.infer.python.records import NAMESPACE

_PARSER = built_in("argparse.ArgumentParser", is_partial=True)
_OPTIONS = Marker("OPTIONS")  # A tuple of the calls of `add_argument`, each (flags, keywords).
_DEFAULTS = Marker("DEFAULTS")
_COMMANDS = Marker("COMMANDS")  # Each subcommand's name and parser.
_SUBPARSERS = built_in("subparsers", is_partial=True)
_TYPED = Unknown(str)  # Stands for any word of the real command line in `sys.argv`.
_MOST_CHOICES = 12
_FOR_THE_HOST = frozenset[str]({"action", "nargs", "dest"})
_SWITCHES = ("store_true", "store_false", "store_const")
_KINDS = {INT: int, FLOAT: float, STR: str, None: str}
MODELS["argparse.Namespace"] = built_in("argparse.Namespace", NAMESPACE)
MODELS["argparse.BooleanOptionalAction"] = "boolean"
MODELS["argparse.SUPPRESS"] = argparse.SUPPRESS


class _Refusal(Exception):
    pass


class _QuietParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Refusal


@model("sys.argv", is_variable=True)
def _argv(run: Execution) -> Value:
    if "sys.argv" not in run.libraries:
        run.libraries["sys.argv"] = new_list(run, Series((Unknown(str),), _TYPED))
    return run.libraries["sys.argv"]


@method(_PARSER, "__init__")
def _parser(run: Execution, parser: Instance, /, *args: Value, **options: Value) -> None:
    parser.fields.update({_OPTIONS: (), _DEFAULTS: (), _COMMANDS: ()})
    for parent in iteration.series_of(run, options.get("parents", ())).items:
        if type(parent) is not Instance or is_forgotten(run, parent):
            return escape(run, parser)
        for key in (_OPTIONS, _DEFAULTS):
            _add(run, parser, key, *flow.certain(run, run.heap.get(parent, key)))
    if {"argument_default", "prefix_chars", "conflict_handler"} & options.keys():
        escape(run, parser)


def _add(run: Execution, parser: Instance, key: Marker, *entries: Value) -> None:
    had = flow.certain(run, run.heap.get(parser, key))
    if type(had) is tuple:
        flow.store(run, parser, key, had + entries)
    else:
        escape(run, parser, *entries)


@method(_PARSER, "add_argument")
def _add_argument(run: Execution, parser: Instance, /, *flags: Value, **options: Value) -> Value:
    _add(run, parser, _OPTIONS, (flags, tuple(options.items())))
    earlier = run.heap.get(parser, _DEFAULTS)
    if "default" in options and type(earlier) is tuple:  # It outranks an earlier `set_defaults`.
        names = {options.get("dest"), *(str(x).lstrip("-").replace("-", "_") for x in flags)}
        flow.store(run, parser, _DEFAULTS, tuple(x for x in earlier if x[0] not in names))
    action = Unknown()
    action.holds = [parser]
    return action


@method(_PARSER, "set_defaults")
def _set_defaults(run: Execution, parser: Instance, /, **defaults: Value) -> None:
    _add(run, parser, _DEFAULTS, *defaults.items())


@method(_PARSER, "add_argument_group", "add_mutually_exclusive_group")
def _group(run: Execution, parser: Instance, /, *args: Value, **options: Value) -> Value:
    if options.get("required"):  # Then the defaults alone are refused.
        escape(run, parser)
    return parser


@method(_PARSER, "add_subparsers")
def _subparsers(run: Execution, parser: Instance, /, **options: Value) -> Value:
    made = run.new(_SUBPARSERS)
    made.fields.update(parser=parser, dest=options.get("dest"))
    return made


@method(_SUBPARSERS, "add_parser")
def _add_parser(run: Execution, owner: Instance, name: Value, **options: Value) -> Value:
    made = calls.call(run, _PARSER, (), options)
    if isinstance(owner.fields["dest"], str):
        _add(run, made, _DEFAULTS, (owner.fields["dest"], name))
    _add(run, owner.fields["parser"], _COMMANDS, (name, made))
    return made


method(_PARSER, "print_help", "print_usage")(nothing)
method(_PARSER, "error")(lambda run, parser, message: leave(run, 2))
method(_PARSER, "exit")(lambda run, parser, status=0, message=None: leave(run, status))


@method(_PARSER, "parse_known_args")
def _parse_known(run: Execution, parser: Instance, args: Value = None) -> Value:
    return _parse(run, parser, args), new_list(
        run, Series((), _TYPED if args is None else Unknown(str))
    )


@method(_PARSER, "parse_args")
def _parse(run: Execution, parser: Instance, args: Value = None) -> Value:
    made = run.new(MODELS["argparse.Namespace"])
    words = items_of(run, run.libraries.get("sys.argv") if args is None else args)
    is_typed = words.more is _TYPED and len(words.items) == (args is None)
    is_typed |= args is None and "sys.argv" not in run.libraries
    try:
        if args is None and "argv" in run.libraries.get("sys", made).fields:
            raise NotConstant
        given = run.arguments if is_typed else to_host(run, new_list(run, words))[args is None :]
        values = _parsed(run, parser, list(given), () if is_typed else None)
    except (NotConstant, _Refusal, argparse.ArgumentError, TypeError, ValueError):
        escape(run, made, parser)
        return made
    for name, value in values.items():
        flow.store(run, made, name, value)
    return made


def _parsed(
    run: Execution, parser: Value, words: list[str], route: tuple[str, ...] | None
) -> dict[str, Value]:
    """`route` has the subcommands so far, or is None if the program spells out its arguments."""
    parts = [flow.certain(run, run.heap.get(parser, x)) for x in (_OPTIONS, _DEFAULTS, _COMMANDS)]
    if is_forgotten(run, parser) or any(type(part) is not tuple for part in parts):
        raise NotConstant
    options, defaults, commands = parts
    listed = [(to_host(run, flags), dict(keywords)) for flags, keywords in options]
    values = _values(run, listed, dict(defaults), words, route)
    if commands:
        names = [to_host(run, name) for name, _ in commands]
        chosen = next((word for word in words if word in names), names[0])
        if route is not None:
            run.flags.update(dict.fromkeys((*route, name) for name in names[1:]))
        rest = [word for word in words if word != chosen]
        inner = None if route is None else (*route, chosen)
        values |= _parsed(run, dict(commands)[chosen], rest, inner)
    return values


def _values(
    run: Execution,
    listed: Sequence[tuple[tuple[str, ...], dict[str, Value]]],
    defaults: Mapping[str, Value],
    words: Sequence[str],
    route: tuple[str, ...] | None,
) -> dict[str, Value]:
    """The host's own parser tells which option each word is for."""
    host, actions = _QuietParser(add_help=False), []
    for flags, options in listed:
        kept = {x: to_host(run, y) for x, y in options.items() if x in _FOR_THE_HOST}
        if kept.get("action") in ("help", "version"):
            continue
        if kept.get("action") == "boolean":
            kept["action"] = argparse.BooleanOptionalAction
        if "const" in options:
            kept["const"] = _Held(options["const"])
        is_positional = not flags or not flags[0].startswith("-")
        if (
            is_positional and route is not None
        ):  # It is given by a name, as there is none to give it.
            flags, kept["dest"] = (f"--{flags[0]}",), flags[0]
        action = host.add_argument(*flags, default=argparse.SUPPRESS, **kept)
        is_needed = options.get("required") is True or (
            is_positional and kept.get("nargs") not in ("?", "*")
        )
        actions.append((action, options, is_needed))
        if route is not None and not words:
            run.flags.update(dict.fromkeys(route + x for x in _variations(run, action, options)))
    given, values = vars(host.parse_known_args(words)[0]), {}
    for action, options, is_needed in actions:
        if action.dest in given:
            values[action.dest] = _converted(run, given[action.dest], options)
        elif is_needed:
            values[action.dest] = _any_value(run, options)
        elif action.dest not in values:
            implied = {"store_true": False, "store_false": True}.get(options.get("action", ""))
            default = defaults.get(action.dest, options.get("default", implied))
            if default is not argparse.SUPPRESS:
                is_text = type(default) is str
                values[action.dest] = _converted(run, default, options) if is_text else default
    return {**defaults, **values}


class _Held:
    """Takes a value of the program's through the host's parser."""

    def __init__(self, value: Value) -> None:
        self.value = value


def _converted(run: Execution, given: Any, options: Mapping[str, Value]) -> Value:
    if isinstance(given, list):
        is_added = options.get("action") in ("append", "extend") and options.get("default")
        return (
            Unknown() if is_added else new_list(run, [_converted(run, x, options) for x in given])
        )
    if isinstance(given, str) and options.get("type") is not None:
        return calls.call(run, options["type"], [given])
    return given.value if isinstance(given, _Held) else from_host(run, given)


def _choices(run: Execution, options: Mapping[str, Value]) -> list[str]:
    if options.get("choices") is None or options.get("nargs") or options.get("action"):
        return []
    choices = options["choices"]
    is_list = type(choices) is Instance and ITEMS in choices.fields
    series = items_of(run, choices) if is_list else iteration.series_of(run, choices)
    by = "value" if type(options.get("type")) is Class else "name"  # For the members of an enum.
    values = [
        attributes.get(run, x, by) if type(x) is Instance else x
        for x in series.items[:_MOST_CHOICES]
    ]
    return [format(value) for value in values if isinstance(value, str | int | float)]


def _variations(
    run: Execution, action: argparse.Action, options: Mapping[str, Value]
) -> list[tuple[str, ...]]:
    flag = max(action.option_strings, key=len)
    if options.get("action") == "boolean":
        flags = [flag for flag in action.option_strings if flag.startswith("--")]
        is_on = options.get("default")
        return [(x,) for x in flags if is_on is None or x.startswith("--no-") == (is_on is True)]
    if options.get("action") in _SWITCHES:
        return [(flag,)]
    default = options.get("default", MISSING)
    usual = format(default) if isinstance(default, str | int | float) else None
    return [(flag, choice) for choice in _choices(run, options) if choice != usual]


def _any_value(run: Execution, options: Mapping[str, Value]) -> Value:
    if choices := _choices(run, options):
        return _converted(run, choices[0], options)
    kind = None if options.get("nargs") or options.get("action") else options.get("type")
    is_plain = not options.get("nargs") and not options.get("action")
    value = run.unknown("this option has no default", _KINDS.get(kind) if is_plain else None)
    value.is_harmless = True
    return value
