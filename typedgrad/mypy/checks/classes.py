"""Notes on classes, and containers, whose types mypy infers from their first items."""

import collections
from typing import Any

from mypy import nodes
from mypy.nodes import ClassDef, Expression, TypeInfo, Var
from mypy.plugin import MethodContext
from mypy.types import FunctionLike, Instance, ProperType, Type, TypeVarLikeType, get_proper_type

from typedgrad.mypy import paths
from typedgrad.mypy.checks.contracts import Contract
from typedgrad.mypy.internals import statements, unmarked
from typedgrad.mypy.source import names
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.writing import Translator
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import argument
from typedgrad.rules.patterns import DEVICE_KINDS

_KEY = "typedgrad"  # Under which a class's notes are cached with it.
_ONE_ITEM = (
    "list.append",
    "list.insert",
    "list.__setitem__",
    "dict.__setitem__",
    "dict.setdefault",
)
_ITEMS = ("list.extend", "list.__iadd__", "dict.update")
STORING = {f"builtins.{name}" for name in _ONE_ITEM + _ITEMS} | {
    f"collections.{name}"
    for name in ("deque.append", "deque.appendleft", "OrderedDict.__setitem__")
}
STORING.add(paths.SEQUENTIAL_SET)


def take_notes(cls: ClassDef) -> None:
    """Note how attributes are assigned, and the constructor's constant defaults."""
    assigned: collections.Counter[str] = collections.Counter()
    annotated: list[str] = []
    reassigned: list[str] = []
    defaults: dict[str, Expression | None] = {}
    for member in cls.defs.body:
        method = member.func if isinstance(member, nodes.Decorator) else member
        if isinstance(method, nodes.FuncDef):
            for s in statements(method.body):
                assigned.update(_assigned(s))
                reassigned += [] if method.name == "__init__" else _assigned(s)
                if isinstance(s, nodes.AssignmentStmt) and s.unanalyzed_type:
                    annotated += _assigned(s)
            if method.name == "__init__":
                defaults |= {a.variable.name: a.initializer for a in method.arguments}
        elif isinstance(member, nodes.AssignmentStmt):
            defaults[getattr(member.lvalues[0], "name", "")] = member.rvalue
    constants = {name: _constant(value) for name, value in defaults.items() if value}
    known = {name: value for name, value in constants.items() if value is not None}
    cls.info.metadata[_KEY] = {
        "assigned": dict(assigned),
        "annotated": annotated,
        "reassigned": reassigned,
        "defaults": known,
    }


def _assigned(statement: nodes.Statement) -> list[str]:
    return [
        target.name
        for target, _ in names.assignments(statement)
        if isinstance(target, nodes.MemberExpr) and isinstance(target.expr, nodes.NameExpr)
    ]


def _constant(value: Expression) -> int | str | None:
    value = unmarked(value)
    if isinstance(value, nodes.CallExpr):
        name = getattr(value.callee, "name", None)
        return name if name in DEVICE_KINDS else None
    return value.value if isinstance(value, nodes.IntExpr) else None


def default_of(cls: TypeInfo, parameter: str | None) -> int | str | None:
    owner = cls.get_containing_type_info("__init__") or cls
    default: int | str | None = owner.metadata.get(_KEY, {}).get("defaults", {}).get(parameter)
    return default


def is_inferred(variable: Var) -> bool:
    """mypy's own flag stays set for `self.x: T = ...`."""
    notes = variable.info.metadata.get(_KEY, {}) if variable.info else {}
    return variable.is_inferred and variable.name not in notes.get("annotated", ())


def notes_on(cls: TypeInfo) -> list[dict[str, Any]]:
    """Those of the class and of its bases."""
    return [one.metadata[_KEY] for one in cls.mro if _KEY in one.metadata]


def is_followed(variable: Var) -> bool:
    """Whether an attribute holds values with sizes, as opposed to a function of them."""
    t = get_proper_type(variable.type)
    return t is not None and not isinstance(t, FunctionLike) and walk.carries_sizes(t)


def forget(types: Translator, t: Type) -> Type:
    """`t` with nothing known about sizes, dtypes or devices."""

    def change(part: ProperType) -> Type | None:
        if walk.is_number(part):
            return walk.or_any(types.instance("builtins.int"))
        if isinstance(part, TypeVarLikeType):
            return walk.erased(part)
        bases = (paths.VARIABLE, paths.MODULE)
        if isinstance(part, Instance) and any(map(part.type.has_base, bases)):
            is_plain = not part.type.has_type_var_tuple_type
            return part.copy_modified(args=[walk.ANY_TYPE] * len(part.args)) if is_plain else None
        return None

    return walk.rewrite(t, change)


def store(ctx: MethodContext, method: str) -> Type:
    """`items.append(x)` and the like: check `x` against a declared item type, or widen that."""
    container, result = ctx.type, ctx.default_return_type
    if not isinstance(container, Instance) or not container.args or not any(ctx.arg_types):
        return result
    if not walk.carries_sizes(container.args[-1]):
        return result
    site = Site(ctx)
    item = get_proper_type([types for types in ctx.arg_types if types][-1][0])
    if method == paths.SEQUENTIAL_SET:
        item = walk.ANY_TYPE  # Its layers are no longer those that it was built with.
    elif method.removeprefix("builtins.") in _ITEMS:
        item = get_proper_type(
            item.args[-1] if isinstance(item, Instance) and item.args else walk.ANY_TYPE
        )
    target = _container_in(ctx.context)
    variable = variable_of(site, target)
    if variable is None or not isinstance(target, nodes.RefExpr):
        return result
    if is_inferred(variable):
        site.checker.widen(target, variable, container, item)
    elif walk.is_variable(container.args[-1]):
        try:
            Contract(site.types, ()).match(container.args[-1], item, argument("its items"))
        except MismatchError as error:
            site.report(error, variable.name)
    return result


def _container_in(where: nodes.Context) -> Expression | None:
    if isinstance(where, nodes.CallExpr) and isinstance(where.callee, nodes.MemberExpr):
        return where.callee.expr
    if isinstance(where, nodes.OperatorAssignmentStmt):
        return where.lvalue
    return where.base if isinstance(where, nodes.IndexExpr) else None


def variable_of(site: Site, target: Expression | None) -> Var | None:
    node = target.node if isinstance(target, nodes.RefExpr) else None
    if node is None and isinstance(target, nodes.MemberExpr):
        owner = get_proper_type(site.checker.type_of(target.expr))
        symbol = owner.type.get(target.name) if isinstance(owner, Instance) else None
        node = symbol.node if symbol else None
    return node if isinstance(node, Var) else None
