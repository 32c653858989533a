"""Returns, annotated assignments and defaults, which `internals` has wrapped in markers."""

from mypy.nodes import FuncItem
from mypy.plugin import FunctionContext
from mypy.subtypes import is_subtype
from mypy.types import AnyType, CallableType, Type, TypeVarType, get_proper_type

from typedgrad.mypy import paths
from typedgrad.mypy.checks import functions
from typedgrad.mypy.checks.contracts import Contract
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import RESULT, Place

_VALUE = Place("needs", "its value")


def returned(ctx: FunctionContext) -> Type:
    return Site(ctx).run(lambda site: _returned(site, ctx))


def _returned(site: Site, ctx: FunctionContext) -> Type:
    function, declared = site.checker.function(), site.checker.declared_result()
    assert function is not None
    actual = _value(ctx, declared)
    cls = function.info or None
    subject = function.name
    if cls:
        subject = cls.name if subject in ("forward", "__call__") else f"{cls.name}.{subject}"
    holds = _holds(site, function, declared, actual, RESULT, subject)
    if holds and cls and cls.has_base(paths.FUNCTION) and function.name == "backward":
        functions.check(site, cls, function, actual)
    # Unknown fits everything, so a Variable that came out of untyped code is no fault either.
    is_unknown = isinstance(get_proper_type(actual), AnyType)
    return declared if not holds or (is_unknown and walk.mentions_variable(declared)) else actual


def assigned(ctx: FunctionContext) -> Type:
    declared = ctx.api.type_context[-1]
    if declared is None:
        return walk.ANY_TYPE  # mypy's second try, which must not replace the first.
    actual = _value(ctx, declared)

    def check(site: Site) -> Type:
        holds = _holds(site, site.checker.function(), declared, actual, _VALUE, "the annotation")
        return actual if holds else declared

    return Site(ctx).run(check)


def defaulted(ctx: FunctionContext) -> Type:
    """`hidden: Hidden = 128` is the value of the type variable when the argument is left out."""
    declared = ctx.api.type_context[-1]
    if declared is None:
        return walk.ANY_TYPE
    actual = _value(ctx, declared)
    parts = [part for part in walk.parts(declared) if isinstance(part, TypeVarType)]
    bounded = walk.rewrite(
        declared, lambda t: t.upper_bound if isinstance(t, TypeVarType) else None
    )
    is_ours = all(walk.is_size_variable(part) or walk.is_slot_variable(part) for part in parts)
    return declared if is_ours and is_subtype(actual, bounded) else actual


def _value(ctx: FunctionContext, declared: Type) -> Type:
    """The marked expression's type. The marker hid the context, which a Variable never needs."""
    actual = ctx.arg_types[0][0]
    return (
        actual
        if walk.is_variable(actual)
        else ctx.api.get_expression_type(ctx.args[0][0], declared)
    )


def _holds(
    site: Site, function: FuncItem | None, declared: Type, actual: Type, place: Place, subject: str
) -> bool:
    signature = function.type if function and isinstance(function.type, CallableType) else None
    parameters = signature.arg_types if signature else []
    bound = {variable.id for t in parameters for variable in walk.type_variables(t)}
    contract = Contract(
        site.types, [v for v in signature.variables if v.id not in bound] if signature else []
    )
    for t in parameters:
        contract.assume(t)
    assert isinstance(site.ctx, FunctionContext)
    try:
        contract.match(declared, site.exact(actual, site.ctx.args[0][0]), place)
        contract.bindings.settle()
    except MismatchError as error:
        site.report(error, subject)
        return False
    return True
