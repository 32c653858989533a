"""Checks that the `backward` of a Function mirrors its `forward`."""

from mypy.nodes import Context, FuncItem, TypeInfo
from mypy.types import (
    AnyType,
    CallableType,
    ProperType,
    TupleType,
    Type,
    UnpackType,
    get_proper_type,
)

from typedgrad.mypy.checks.contracts import Contract, is_any_shape, own_variables
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.rules.errors import MismatchError, ShapeError, Undecided
from typedgrad.rules.matching import argument
from typedgrad.rules.patterns import Pattern
from typedgrad.rules.rank_search import run_rule
from typedgrad.rules.sizes import named
from typedgrad.rules.values import need_mirror


def check(site: Site, cls: TypeInfo, backward: FuncItem, returned: Type) -> None:
    """A fault in the signature is reported there, and any other at the return."""
    symbol = cls.get("forward")
    forward, signature = get_proper_type(symbol.type if symbol else None), backward.type
    if not isinstance(forward, CallableType) or not isinstance(signature, CallableType):
        return
    parameters = [walk.alternatives(t) for t in forward.arg_types[1:]]
    if forward.is_var_arg or any(map(_is_uncertain, parameters)):
        return
    inputs = tuple(site.types.variable(t) for t, *_ in parameters if walk.is_variable(t))
    where: Context = backward
    try:
        contract = _given_the_outputs(site, forward, signature)
        _need_mirror(site, inputs, contract.instantiate(signature.ret_type))
        where = site.ctx.context
        if _names(signature) <= _names(forward):
            _need_mirror(site, inputs, returned)
    except MismatchError as error:
        site.report(error, f"{cls.name}.backward", where)
    except Undecided:
        pass


def _is_uncertain(options: list[ProperType]) -> bool:
    """Whether only a call tells if the argument is a Variable."""
    may_be = any(walk.is_variable(t) or isinstance(t, AnyType) for t in options)
    return may_be and not all(map(walk.is_variable, options))


def _names(signature: CallableType) -> set[str]:
    return {variable.name for variable in walk.type_variables(signature)}


def _given_the_outputs(site: Site, forward: CallableType, backward: CallableType) -> Contract:
    """Bind the names of `backward`. One that its gradients lack is the same name in `forward`."""
    contract = Contract(site.types, own_variables(backward))
    outputs, gradients = _items(forward.ret_type), backward.arg_types[1:]
    if outputs is not None and not backward.is_var_arg:
        if not backward.min_args - 1 <= len(outputs) <= len(gradients):
            raise ShapeError(
                f"must take one gradient for each of the {len(outputs)} outputs of forward, "
                f"but takes {len(gradients)}"
            )
        for name, declared, output in zip(backward.arg_names[1:], gradients, outputs, strict=False):
            contract.match(declared, output, argument(name or "a gradient"))
        contract.bindings.settle()
    met = {name for t in gradients for name in site.types.variable(t).names()}
    bound = contract.bindings.copy()
    for t in forward.arg_types[1:]:
        if walk.is_variable(t):
            contract.bindings.assume(site.types.variable(t))
    for table in ("sizes", "runs", "dtypes", "devices"):
        assumed = {k: v for k, v in getattr(contract.bindings, table).items() if k not in met}
        setattr(contract.bindings, table, assumed | getattr(bound, table))
    return contract


def _items(t: Type) -> list[Type] | None:
    """The Variables of a result, or None if their number is not known."""
    result = get_proper_type(t)
    if isinstance(result, TupleType):
        return None if any(isinstance(item, UnpackType) for item in result.items) else result.items
    options = walk.definite(t)
    return [t] if options and all(map(walk.is_variable, options)) else None


def _need_mirror(site: Site, inputs: tuple[Pattern, ...], result: Type) -> None:
    items = _items(result)
    if items is None:
        return
    gradients = tuple(site.types.variable(t) if walk.definite(t) else None for t in items)
    if len(gradients) != len(inputs):
        run_rule(need_mirror, ((Pattern(shape=()),) * len(inputs), (None,) * len(gradients)), {})
    for position, (x, gradient) in enumerate(zip(inputs, gradients, strict=True)):
        if gradient is not None and not gradient.shape and is_any_shape(x.shape):
            x = x._replace(shape=(named(str(x.shape[0])),))
        # One pair at a time, in its place, so that few ranks need trying.
        scalars, nones = (Pattern(shape=()),) * position, (None,) * position
        run_rule(need_mirror, ((*scalars, x), (*nones, gradient)), {})
