"""Calls that are checked from their signature: users' functions, modules and classes."""

from mypy import nodes
from mypy.plugin import FunctionContext, FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Instance, ProperType, Type, TypeVarType, get_proper_type

from typedgrad.mypy.checks import classes
from typedgrad.mypy.checks.contracts import Contract, own_variables
from typedgrad.mypy.internals import Checker
from typedgrad.mypy.source.call_site import Argument, Site
from typedgrad.mypy.translation import walk
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import INPUT, argument
from typedgrad.rules.patterns import Pattern


def checked_call(site: Site, signature: CallableType, result: Type, subject: str) -> Type:
    """`result`, the call's type as mypy sees it, with the sizes that the arguments give it."""
    try:
        return bound_result(site, signature, site.arguments(), result)
    except MismatchError as error:
        site.report(error, subject)
        return forgotten(site, result)


def bound_result(
    site: Site, signature: CallableType, arguments: list[Argument] | None, result: Type
) -> Type:
    own = own_variables(signature)
    contract = Contract(site.types, own)
    if arguments is None:
        return contract.instantiate(result)
    for given in arguments:
        declared = signature.arg_types[given.parameter]
        name = given.name or f"argument {given.parameter + 1}"
        place = INPUT if _is_only_input(signature, given.parameter) else argument(name)
        contract.match(declared, given.type, place)
    contract.bindings.settle()
    for wanted, callback in contract.callbacks:
        _check_callback(site, contract.passed_to(wanted), get_proper_type(callback))

    passed = {given.parameter for given in arguments} if own else set()
    met = {v.id for i in passed for v in walk.type_variables(signature.arg_types[i])}
    for variable in own:
        if isinstance(variable, TypeVarType) and variable.id not in met:
            contract.default_to(variable.name, _default(site, signature, variable))
    return contract.instantiate(result)


def _is_only_input(signature: CallableType, parameter: int) -> bool:
    types = signature.arg_types
    if signature.arg_kinds[parameter].is_star() or not walk.mentions_variable(types[parameter]):
        return False
    return not any(map(walk.mentions_variable, types[:parameter] + types[parameter + 1 :]))


def _check_callback(site: Site, passed: list[Type], callback: ProperType) -> None:
    """A function that is handed over must take the Variables that it will be called with."""
    if not isinstance(callback, CallableType) or not all(
        k.is_positional() for k in callback.arg_kinds
    ):
        return
    names = zip(callback.arg_names, passed, strict=False)
    arguments = [
        Argument(i, name, t, False) for i, (name, t) in enumerate(names) if walk.is_variable(t)
    ]
    try:
        bound_result(site, callback, arguments, walk.ANY_TYPE)
    except MismatchError as error:
        error.subject = error.subject or (callback.name or "the callback").partition(" of ")[0]
        raise


def _default(site: Site, signature: CallableType, variable: TypeVarType) -> Type:
    """What a type variable is when its parameter is left out."""
    made = get_proper_type(signature.ret_type)
    if signature.is_type_obj() and isinstance(made, Instance):
        for name, declared in zip(signature.arg_names, signature.arg_types, strict=True):
            default = classes.default_of(made.type, name) if declared == variable else None
            if isinstance(default, str):
                return site.types.write_device(default)
            if default is not None:
                return site.types.literal(default)
    return variable.default


def filled(site: Site, result: Type, answer: object) -> Type:
    """The type of a call whose rule gave an answer."""
    return site.types.fill(
        result if isinstance(answer, Pattern) else forgotten(site, result), answer
    )


def forgotten(site: Site, result: Type) -> Type:
    """The type of a faulty call: its sizes are unknown, so that no second message follows."""
    return classes.forget(site.types, result)


def taking_anything(ctx: FunctionSigContext | MethodSigContext) -> CallableType:
    """The signature of `tg.checkpoint`, for a call that `as_if_direct` will check."""
    if not _names_its_function(ctx.context):
        return ctx.default_signature
    return ctx.default_signature.copy_modified(
        arg_types=[walk.ANY_TYPE] * 3, ret_type=walk.ANY_TYPE, variables=[]
    )


def as_if_direct(ctx: FunctionContext) -> Type:
    """`tg.checkpoint(f, *args)` has the type and the faults of `f(*args)`."""
    call = ctx.context
    if not isinstance(call, nodes.CallExpr) or not _names_its_function(call):
        return ctx.default_return_type
    return Checker(ctx.api).call_first_argument(call)


def _names_its_function(call: nodes.Context) -> bool:
    return isinstance(call, nodes.CallExpr) and call.arg_kinds[:1] == [nodes.ARG_POS]
