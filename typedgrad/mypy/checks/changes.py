"""Attributes that are given new values, after which the type of their object must not lie."""

import contextlib
from typing import NamedTuple

from mypy import nodes
from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression, MemberExpr, Var
from mypy.plugin import AttributeContext, FunctionContext
from mypy.types import FunctionLike, Instance, TupleType, Type, TypeVarId, get_proper_type
from mypy.typevars import fill_typevars

from typedgrad.mypy import paths
from typedgrad.mypy.checks.classes import forget, is_inferred, notes_on, variable_of
from typedgrad.mypy.checks.contracts import Contract, as_spec, has_labels
from typedgrad.mypy.internals import statements
from typedgrad.mypy.source import names
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import argument
from typedgrad.rules.patterns import Pattern, Run
from typedgrad.rules.sizes import UNKNOWN, names_in

_ITS_VALUE = argument("its value")


class _Forgotten(NamedTuple):
    """The assignment at which an attribute lost its sizes, and its types before and after."""

    module: str
    line: int
    before: Type
    after: Type


# dmypy checks a function again without its class, and must then find the same faults.
_forgotten: dict[str, _Forgotten] = {}


def attribute(ctx: AttributeContext, variable: Var) -> Type:
    """The type of an attribute, without what held only for its first value or in one method."""
    site, t = Site(ctx), ctx.default_attr_type
    if ctx.is_lvalue and walk.derives(t, paths.BUFFER):
        # Any Variable may be assigned, since the module makes a Buffer of it.
        return site.types.instance(paths.VARIABLE, *[walk.ANY_TYPE] * 3)
    where = ctx.context
    is_outside = isinstance(where, MemberExpr) and getattr(where.expr, "name", "") != "self"
    is_users = not paths.in_library(variable.fullname)
    if ctx.is_lvalue and is_outside and is_users and _sets_sizes(variable):
        assert isinstance(where, MemberExpr)
        _forget_in_owner(site, where, _new_value(site, t)[1])
    is_module = is_inferred(variable) and walk.derives(variable.type, paths.MODULE)
    if is_outside and is_module and names.is_set_from_outside(variable.name, site.checker):
        # In a file with `model.fc = ...`, any module may be there.
        return site.types.instance(paths.MODULE if ctx.is_lvalue else paths.SOME_MODULE)
    owner = ctx.type.type if isinstance(ctx.type, Instance) else variable.info
    notes = notes_on(owner)
    if is_inferred(variable) and sum(n["assigned"].get(variable.name, 0) for n in notes) > 1:
        return forget(site.types, t)
    if ctx.is_lvalue and is_users and walk.mentions_variable(t):
        if not is_inferred(variable):
            return site.run(lambda site: _checked_as_declared(site, t, variable.name))
        if is_outside and walk.is_variable(t):
            return site.run(lambda site: _checked_as_first(site, t, variable))
    if notes and variable.type and not owner.has_base(paths.FUNCTION):
        of_a_method = any(v.id.raw_id < 0 for v in walk.type_variables(variable.type))
        is_callable = any(isinstance(part, FunctionLike) for part in walk.parts(t))
        if (of_a_method or has_labels(variable.type, site.types)) and not is_callable:
            return forget(site.types, t)
    return t


def _new_value(site: Site, declared: Type) -> tuple[list[Expression], Type]:
    """What is assigned to the attribute at hand: the expression, if any, and its type."""
    for s in statements(site.checker.body()):
        if not isinstance(s, nodes.AssignmentStmt) or s.type:
            continue
        for target, value in names.assignments(s):
            if target is site.ctx.context and value:
                return [value], site.exact(site.ctx.api.get_expression_type(value, declared), value)
        items = getattr(s.lvalues[0], "items", [])
        if site.ctx.context in items:
            given = get_proper_type(site.checker.type_of(s.rvalue))
            if isinstance(given, TupleType) and len(given.items) == len(items):
                return [s.rvalue], given.items[items.index(site.ctx.context)]
    return [], walk.ANY_TYPE


def _checked_as_declared(site: Site, declared: Type, name: str) -> Type:
    """`cache.k = value`, where `k` has an annotation."""
    of_a_method = [v for v in walk.type_variables(declared) if v.id.raw_id < 0]
    if isinstance(owner := getattr(site.ctx, "type", None), Instance):
        given = {v.id for v in walk.type_variables(owner)}
        of_a_method = [v for v in of_a_method if v.id not in given]
    site.assigned, actual = _new_value(site, declared)
    try:
        Contract(site.types, of_a_method).match(declared, actual, _ITS_VALUE)
    except MismatchError as error:
        site.report(error, name)
        return forget(site.types, declared)
    return declared


def _checked_as_first(site: Site, first: Type, variable: Var) -> Type:
    """`cache.k = value` from outside, where the class gives `k` one value and no annotation.

    It may grow from itself, or take another batch or length. But it must keep the class's own
    sizes, and in an object that is no module also its width.
    """
    here, declared = (site.checker.tree.fullname, site.ctx.context.line), variable.type
    owner, lost = getattr(site.ctx, "type", None), _forgotten.get(variable.fullname)
    comes_before = lost is not None and here[0] == lost.module and here[1] <= lost.line
    if lost and comes_before and lost.after is declared and isinstance(owner, Instance):
        declared = lost.before
        first = expand_type_by_instance(declared, map_instance_to_supertype(owner, variable.info))
    site.assigned, actual = _new_value(site, first)
    old, new = site.types.variable(first), site.types.variable(actual)
    if new == old:
        return first
    sources = names.sources(site.assigned, site.checker)
    if declared and variable.name not in map(names.symbol_of, sources):
        own = {v.name for v in variable.info.defn.type_vars}
        generic = site.types.variable(declared).shape
        kept = [bool(names_in(size)) and names_in(size) <= own for size in generic]
        if len(kept) > 1 and not variable.info.has_base(paths.MODULE):
            kept[-1] |= isinstance(generic[-1], int) and generic[-1] > 1
        if any(kept) and not any(isinstance(size, Run) for size in generic):
            wanted = Pattern(
                shape=tuple(n if k else UNKNOWN for n, k in zip(old.shape, kept, strict=True))
            )
            contract = Contract(site.types, ())
            contract.bindings.assume(wanted)
            try:
                contract.bindings.match(wanted, as_spec(new, wanted), _ITS_VALUE)
                contract.bindings.settle()
            except MismatchError as error:
                site.report(error, variable.name)
                return forget(site.types, first)
    variable.type = forget(site.types, first)
    if declared and (lost is None or lost.after is not declared):
        _forgotten[variable.fullname] = _Forgotten(*here, declared, variable.type)
    return variable.type


def replace(ctx: FunctionContext) -> Type:
    """`dataclasses.replace(config, width=32)`, which mypy gives the type of `config`."""
    site, old = Site(ctx), get_proper_type(ctx.default_return_type)
    if not isinstance(old, Instance) or not walk.has_sizes(old.type):
        return ctx.default_return_type
    arguments = site.arguments()
    if arguments is None:
        return _with_changes(site, old, dict.fromkeys(_attributes(old), walk.ANY_TYPE))
    return _with_changes(site, old, {a.name: a.type for a in arguments if a.name}, is_copy=True)


def as_built(site: Site, made: Type) -> Type:
    """The type of a new object, without the sizes that a later assignment may change."""
    built = get_proper_type(made)
    if not isinstance(built, Instance) or not built.args or not (notes := notes_on(built.type)):
        return made
    changed = names.set_through_other_names(site.checker).union(*(n["reassigned"] for n in notes))
    found = (getattr(built.type.get(name), "node", None) for name in changed)
    changes: dict[str, Type] = {
        one.name: walk.ANY_TYPE for one in found if isinstance(one, Var) and _sets_sizes(one)
    }
    return _with_changes(site, built, changes) if changes else made


def _sets_sizes(variable: Var) -> bool:
    """Whether a new value may give its object other sizes, as a layer or a number may."""
    is_module = is_inferred(variable) and walk.derives(variable.type, paths.MODULE)
    return is_module or (variable.type is not None and walk.is_number(variable.type))


def _forget_in_owner(site: Site, target: MemberExpr, value: Type) -> None:
    """After `model.head = value`, `model` loses each size that `head` no longer has."""
    holder = target.expr
    old = get_proper_type(site.checker.type_of(holder))
    variable = variable_of(site, holder)
    if not isinstance(old, Instance) or not old.args or not variable or not variable.type:
        return
    new = _with_changes(site, old, {target.name: value})
    if new == old or variable.is_self:
        return
    if isinstance(holder, MemberExpr):
        _forget_in_owner(site, holder, new)
    declared = walk.rewrite(
        variable.type,
        lambda t: _masked(t, new) if isinstance(t, Instance) and t.type is old.type else None,
    )
    site.checker.retype(holder, variable, declared, new)


def _masked(t: Instance, like: Instance) -> Instance:
    pairs = zip(t.args, like.args, strict=True)
    return t.copy_modified(args=[b if b is walk.ANY_TYPE else a for a, b in pairs])


def _attributes(owner: Instance) -> dict[str, Type]:
    """The types of its attributes, in terms of the type variables of its class."""
    generic, found = fill_typevars(owner.type), {}
    assert isinstance(generic, Instance)
    for cls in reversed(owner.type.mro):
        base = map_instance_to_supertype(generic, cls)
        for name, symbol in cls.names.items() if cls.type_vars else ():
            if isinstance(symbol.node, Var) and symbol.node.type and not name.startswith("__"):
                found[name] = expand_type_by_instance(symbol.node.type, base)
    return found


def _with_changes(
    site: Site, owner: Instance, changes: dict[str, Type], is_copy: bool = False
) -> Instance:
    """The type of an object with new values in some attributes.

    A size that changes becomes unknown. Only a copy gets the new one, if nothing keeps the old.
    """
    variables = owner.type.defn.type_vars
    if len(variables) != len(owner.args):
        return owner
    contract = Contract(site.types, variables)
    changed: set[TypeVarId] = set()
    kept: set[TypeVarId] = set()
    for name, declared in _attributes(owner).items():
        (changed if name in changes else kept).update(v.id for v in walk.type_variables(declared))
        if name in changes:
            with contextlib.suppress(MismatchError):
                contract.match(declared, changes[name], _ITS_VALUE)
    args = list(owner.args)
    for position, variable in enumerate(variables):
        if variable.id in changed and (
            walk.is_size_variable(variable) or walk.is_slot_variable(variable)
        ):
            new = contract.instantiate(variable)
            if walk.definite(new) != walk.definite(args[position]):
                args[position] = new if is_copy and variable.id not in kept else walk.ANY_TYPE
    return owner.copy_modified(args=args)
