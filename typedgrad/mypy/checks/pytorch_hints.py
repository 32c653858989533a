"""Gives the run time's advice on PyTorch's spellings, such as `x.view`, `x.size(0)` and `dim=`."""

import re

from mypy import errorcodes, nodes
from mypy.errors import ErrorInfo
from mypy.nodes import MypyFile, TypeInfo
from mypy.plugin import AttributeContext, FunctionSigContext, MethodSigContext
from mypy.types import AnyType, CallableType, Type, TypeOfAny, get_proper_type

from typedgrad.mypy import paths
from typedgrad.mypy.internals import Checker, subexpressions
from typedgrad.rules import pytorch_hints as hints

REFUSED = AnyType(TypeOfAny.from_error)
_MISSING = re.compile(r'(?:Item )?(?:"(\w+)|Module).* has no attribute "(\w+)"')
_OF_CLASSES = {paths.VARIABLE: hints.OF_VARIABLES, paths.MODULE: hints.OF_MODULES}
_OF_PACKAGES = {
    "typedgrad": hints.OF_THE_PACKAGE,
    paths.NN: hints.OF_LAYERS,
    paths.NN_UTILS: hints.OF_LAYER_UTILITIES,
}


def for_missing_attribute(
    error: ErrorInfo, tree: MypyFile, modules: dict[str, MypyFile]
) -> str | None:
    """The advice for one of mypy's messages, if it says that a PyTorch name does not exist."""
    missing = _MISSING.match(error.message)
    if missing is None:
        return None
    owner, name = missing.groups()
    if owner is None:
        return hints.find_advice(_OF_PACKAGES.get(_package(error, name, tree), {}), name)
    for base, table in _OF_CLASSES.items():
        if advice := hints.find_advice(table, name):
            # The message has only the short name of the class. The file's own comes first.
            scopes = [tree] if owner in tree.names else modules.values()
            found = (scope.names[owner].node for scope in scopes if owner in scope.names)
            if any(isinstance(cls, TypeInfo) and cls.has_base(base) for cls in found):
                return advice
    return None


def _package(error: ErrorInfo, name: str, tree: MypyFile) -> str:
    """The module that lacks the name. mypy names it only for an import."""
    if named := re.match(r'Module "([\w.]+)"', error.message):
        return named[1]
    for e in subexpressions(tree):
        is_here = (e.line, e.column) == (error.line, error.column)
        if is_here and isinstance(e, nodes.MemberExpr) and e.name == name:
            return getattr(e.expr, "fullname", "")
    return ""


def refuses_call_of_size(ctx: AttributeContext) -> bool:
    """Report `x.size(0)`, at its `x.size`."""
    calls = (e for e in subexpressions(Checker(ctx.api).body()) if isinstance(e, nodes.CallExpr))
    if is_called := any(call.callee is ctx.context for call in calls):
        ctx.api.fail(hints.FOR_CALLING_SIZE, ctx.context, code=errorcodes.OPERATOR)
    return is_called


def without_keyword(
    ctx: FunctionSigContext | MethodSigContext, name: str, declared: Type | None
) -> CallableType | None:
    """Report a keyword such as `dim=`, and give a signature from which no other message follows.

    `declared` is the whole function, of which `ctx` may have one overload.
    """
    for keyword in filter(None, getattr(ctx.context, "arg_names", ())):
        if advice := hints.find_advice(hints.OF_KEYWORDS, keyword):
            overloads = getattr(get_proper_type(declared), "items", [ctx.default_signature])
            taken = {parameter for overload in overloads for parameter in overload.arg_names}
            if keyword not in taken and any(f" {parameter}=" in advice for parameter in taken):
                message = f"{name} has no argument {keyword}=; {advice}"
                ctx.api.fail(message, ctx.context, code=errorcodes.CALL_ARG)
                stars = [nodes.ARG_STAR, nodes.ARG_STAR2]
                function = ctx.api.named_generic_type("builtins.function", [])
                return CallableType([REFUSED] * 2, stars, [None, None], REFUSED, function)
    return None
