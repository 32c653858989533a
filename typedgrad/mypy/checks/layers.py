"""Built-in layers. The last type argument of one holds the arguments of its constructor."""

from mypy.nodes import DictExpr, StrExpr
from mypy.plugin import MethodContext
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type

from typedgrad.mypy import paths
from typedgrad.mypy.checks import calls
from typedgrad.mypy.checks.ops import apply_rule
from typedgrad.mypy.source import names
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.reading import parameters
from typedgrad.rules.errors import MismatchError, Undecided
from typedgrad.rules.registry import find_layer

SEQUENTIAL = "Sequential"
_BOUNDS = {int, type(None)}


def is_layer(t: Instance) -> bool:
    variables = t.type.type_vars
    return paths.in_library(t.type.fullname) and bool(variables) and variables[-1] == "Config"


def construct(site: Site, signature: CallableType, result: Instance) -> Type:
    """Check the constructor's arguments, and keep them in the type."""
    name, arguments = result.type.name, site.arguments()
    made = get_proper_type(calls.checked_call(site, signature, result, name))
    assert isinstance(made, Instance)
    rule, config = find_layer(name), None
    if arguments is None or any(argument.many for argument in arguments):
        pass
    elif name == SEQUENTIAL:
        config, keys = [argument.type for argument in arguments], []
        if len(written := site.expressions()) == 1 and isinstance(written[0], DictExpr):
            config = [site.checked(value) for _, value in written[0].items]
            keys = [key.value for key, _ in written[0].items if isinstance(key, StrExpr)]
        is_altered = names.is_altered_later(site.ctx.context, site.checker) or any(
            names.is_set_from_outside(key, site.checker) for key in keys
        )
        if is_altered or not all(walk.derives(t, paths.MODULE) for t in config):
            config = None
    elif rule is not None:
        given = {argument.name: argument.type for argument in arguments}
        wanted = parameters(rule).values()
        config = [given.get(p.name) or site.types.literal(p.default) for p in wanted]
        try:
            apply_rule(site, rule, arguments)
        except MismatchError as error:
            site.report(error, name)
            return calls.forgotten(site, made)
        except Undecided:
            config = None
    kept = walk.ANY_TYPE if config is None else walk.or_any(site.types.tuple_type(config))
    return made.copy_modified(args=[*made.args[:-1], kept])


def member(ctx: MethodContext) -> Type:
    """`layers[0]` or `layers[:-1]`, of a Sequential whose modules are known."""
    site, whole = Site(ctx), ctx.type
    configs = walk.definite(whole.args[-1]) if isinstance(whole, Instance) else []
    if len(configs) == 1 and isinstance(configs[0], TupleType) and not site.reads_rebound_name():
        modules = configs[0].items
        key = site.types.value(site.exact(ctx.arg_types[0][0], ctx.args[0][0]))
        if type(key) is int and -len(modules) <= key < len(modules):
            return modules[key]
        is_slice = isinstance(key, slice) and key.step != 0
        if is_slice and {*map(type, (key.start, key.stop, key.step))} <= _BOUNDS:
            assert isinstance(whole, Instance)
            return whole.copy_modified(args=[walk.or_any(site.types.tuple_type(modules[key]))])
    return ctx.default_return_type


def call(site: Site, layer: Instance, signature: CallableType, result: Type) -> Type:
    """Run the layer's rule. Without its arguments, the signature of `forward` has to do."""
    name, arguments = layer.type.name, site.arguments()
    configs = walk.definite(layer.args[-1])
    if name == SEQUENTIAL and arguments and len(configs) == 1 and not site.is_silent:
        assert isinstance(configs[0], TupleType)
        x = arguments[0].type
        for module in configs[0].items:
            x = site.checker.call(module, x, site.ctx.context)
        return x if walk.mentions_variable(x) else result
    rule = site.types.layer(layer)
    if rule is not None and arguments is not None:
        try:
            answer = apply_rule(site, rule.forward, arguments)
            return calls.filled(site, result, answer)
        except MismatchError as error:
            site.report(error, name)
            return calls.forgotten(site, result)
        except Undecided:
            pass
    return calls.checked_call(site, signature, result, name)
