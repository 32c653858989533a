"""Sizes pass through all that is public."""

import ast
import collections
import inspect
import re
from pathlib import Path

import typedgrad as tg
from typedgrad import nn
from typedgrad.mypy import paths
from typedgrad.mypy.checks.numbers import PROPERTIES
from typedgrad.mypy.checks.ops import OPERATORS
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


def files_of(root, module):
    stem = root.joinpath(*module.split("."))
    return stem.with_suffix(".py"), stem / "__init__.py"


def definitions(node, path):
    """The dotted paths of a module and of what it defines, also for type checkers alone."""
    yield path
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield from definitions(child, f"{path}.{child.name}")
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield f"{path}.{child.id}"
        else:
            yield from definitions(child, path)


def test_every_path_that_the_plugin_knows_is_where_that_name_is_defined():
    constants = [value for name, value in vars(paths).items() if name.isupper()]
    listed = [x for value in constants for x in ([value] if isinstance(value, str) else value)]
    assert len(listed) > 25
    root = Path(paths.__file__).parents[2]
    for path in (x.rstrip(".") for x in listed):
        module = path
        while not (found := [x for x in files_of(root, module) if x.exists()]):
            module = module.rpartition(".")[0]
        assert path in definitions(ast.parse(found[0].read_text("utf-8")), module)


def test_the_plugin_keeps_no_path_outside_that_table():
    sources = set(Path(paths.__file__).parent.rglob("*.py")) - {Path(paths.__file__)}
    text = "".join(source.read_text("utf-8") for source in sources)
    assert set(re.findall(r'"(typedgrad\.\w.*?)"', text)) == {"typedgrad.json", "typedgrad.mypy"}
