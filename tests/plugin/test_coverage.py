"""Sizes pass through all that is public."""

import collections
import inspect
import re

import typedgrad as tg
from typedgrad import nn
from typedgrad.mypy.numbers import PROPERTIES
from typedgrad.mypy.ops import OPERATORS
from typedgrad.ops.methods import Methods
from typedgrad.rules.registry import find_layer, find_rule

# Their results come from a file, from another library, or from the lengths of Python lists.
UNKNOWABLE = {"load", "from_dlpack", "read_idx", "read_image", "read_wav", "pad_sequences"}


def has_rule(name):
    return find_rule(name) is not None


def public(namespace, kind):
    return {name: one for name in namespace.__all__ if kind(one := getattr(namespace, name))}


def makes_variables(function):
    result = str(function.__annotations__.get("return"))
    return re.search(r"\bVariable\b", result) and not re.search(r"Callable", result)


def test_every_function_that_makes_a_variable_has_a_rule():
    functions = public(tg, inspect.isfunction) | public(tg.data, inspect.isfunction)
    making = {name for name, function in functions.items() if makes_variables(function)}
    assert len(making) > 140
    assert {name for name in making if not has_rule(name)} - UNKNOWABLE == set()


def test_every_method_and_operator_has_a_rule():
    members = {name: one for name, one in vars(Methods).items() if not name.startswith("_")}
    making = {n for n, one in members.items() if callable(one) and makes_variables(one)}
    operators = set(OPERATORS.values()) - {"iterate"}
    assert [name for name in sorted(making | operators) if not has_rule(name)] == []
    properties = {name for name, one in members.items() if isinstance(one, property)}
    assert properties <= {name.rpartition(".")[2] for name in PROPERTIES}


def test_every_layer_has_a_rule_and_room_for_its_arguments():
    layers = public(nn, lambda one: inspect.isclass(one) and issubclass(one, nn.Module))
    del layers["Module"]
    assert [name for name in layers if find_layer(name) is None] == ["Sequential"]
    assert [n for n, cls in layers.items() if cls.__parameters__[-1].__name__ != "Config"] == []


def test_rules_name_their_parameters_as_the_functions_do():
    functions = public(tg, inspect.isfunction) | public(tg.data, inspect.isfunction)
    offered = collections.defaultdict(set)  # Several functions may share a rule.
    for name, function in functions.items():
        offered[find_rule(name)] |= {*inspect.signature(function).parameters}
    del offered[None]
    missing = {rule: {*inspect.signature(rule).parameters} - offered[rule] for rule in offered}
    assert {rule.__name__: names for rule, names in missing.items() if names} == {}
