"""Finds a module's assignments, to tell constants from names that other code may rebind."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mypy import nodes
from mypy.nodes import Expression, FuncDef, MemberExpr, NameExpr, Var
from mypy.types import CallableType, Instance, NoneType, get_proper_type

from typedgrad.mypy import paths
from typedgrad.mypy.internals import Checker, statements, subexpressions
from typedgrad.mypy.recent import Memory

_OPERATORS: dict[str, Callable[[int, int], int | None]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else None,
    "**": lambda a, b: a**b if 0 <= b <= 64 else None,
}
_ADDING = ("append", "appendleft", "insert", "extend", "update", "setdefault")
_HOOKING = ("register_forward_hook", "register_forward_pre_hook")
_GIVING_NONE = ("append", "extend", "print", "update", "__setitem__")
_DEEPEST = 8  # Names that are defined by one another may go round in a circle.


class _Binding(NamedTuple):
    target: NameExpr
    value: Expression | None  # Only that of a plain `name = value`.
    function: FuncDef | None
    is_outer: bool  # Whether it is under `global` or `nonlocal`.


class _Assignments:
    """All the assignments in one module. Locals are keyed by their outermost function, for
    dmypy."""

    def __init__(self, tree: nodes.MypyFile) -> None:
        self.bindings: dict[tuple[str, object], list[_Binding]] = collections.defaultdict(list)
        # Each with the method in which it is set through `self`, if it is.
        self.attributes: dict[str, list[tuple[FuncDef | None, Expression | None]]] = {}
        # Of each variable, and each attribute by its name, all that is assigned or added to it.
        self.sources: dict[object, list[Expression]] = collections.defaultdict(list)
        self.stores: list[MemberExpr] = []  # Each `a.b = ...` where `a` is not `self`.
        self.has_outer = False
        self._tree = tree
        self._visit(nodes.Block(tree.defs), None, None)

    @functools.cached_property
    def bound_inside_expressions(self) -> set[str]:
        found = subexpressions(self._tree)
        return {e.target.name for e in found if type(e) is nodes.AssignmentExpr}

    @functools.cached_property
    def forward_hooks(self) -> list[Expression]:
        calls = (e for e in subexpressions(self._tree) if type(e) is nodes.CallExpr and e.args)
        return [e.args[0] for e in calls if getattr(e.callee, "name", "") in _HOOKING]

    @functools.cached_property
    def all_sources(self) -> dict[object, list[Expression]]:
        """`sources`, and those of the variables that comprehensions and `:=` bind."""
        found = collections.defaultdict(
            list, {key: [*given] for key, given in self.sources.items()}
        )
        for e in subexpressions(self._tree):
            if isinstance(e, nodes.AssignmentExpr):
                found[symbol_of(e.target)].append(e.value)
            elif isinstance(e, nodes.GeneratorExpr | nodes.DictionaryComprehension):
                for index, sequence in zip(e.indices, e.sequences, strict=True):
                    for target, _ in _unpacked(index, None):
                        found[symbol_of(target)].append(sequence)
        return found

    def _visit(self, body: nodes.Block, function: FuncDef | None, top: FuncDef | None) -> None:
        outer: list[str] = []
        for s in statements(body):
            if isinstance(s, nodes.GlobalDecl | nodes.NonlocalDecl):
                outer += s.names
                self.has_outer = True
            for target, value in assignments(s):
                if isinstance(target, NameExpr):
                    key = target.name, None if target.kind == nodes.GDEF else top
                    binding = _Binding(target, value, function, target.name in outer)
                    self.bindings[key].append(binding)
                elif isinstance(target, MemberExpr):
                    method = function if getattr(target.expr, "name", "") == "self" else None
                    self.attributes.setdefault(target.name, []).append((method, value))
                    self.stores += [] if method else [target]
                self.sources[symbol_of(target)] += [value] if value else _inputs(s)
            if isinstance(s, nodes.ExpressionStmt) and isinstance(s.expr, nodes.CallExpr):
                receiver = getattr(s.expr.callee, "expr", None)
                if getattr(s.expr.callee, "name", "") in _ADDING:
                    self.sources[symbol_of(receiver)] += s.expr.args
            inner = s.func if isinstance(s, nodes.Decorator) else getattr(s, "impl", s)
            if isinstance(inner, FuncDef):
                self._visit(inner.body, inner, top or inner)
            elif isinstance(s, nodes.ClassDef):
                self._visit(s.defs, function, top)


_by_file: Memory[_Assignments] = Memory()


def _in_file(checker: Checker) -> _Assignments:
    return _by_file.get(checker.tree) or _by_file.keep(checker.tree, _Assignments(checker.tree))


def assignments(s: nodes.Statement) -> list[tuple[Expression, Expression | None]]:
    """What a statement binds, each with its value if that stands there and has no annotation."""
    targets: Iterable[Expression | None]
    value = None
    if isinstance(s, nodes.AssignmentStmt):
        targets, value = s.lvalues, None if s.unanalyzed_type else s.rvalue
    elif isinstance(s, nodes.OperatorAssignmentStmt):
        targets = [s.lvalue]
    elif isinstance(s, nodes.ForStmt):
        targets = [s.index]
    elif isinstance(s, nodes.WithStmt):
        targets = s.target
    else:
        return []
    return [pair for target in targets if target for pair in _unpacked(target, value)]


def _unpacked(
    target: Expression, value: Expression | None
) -> list[tuple[Expression, Expression | None]]:
    if isinstance(target, nodes.StarExpr):
        return _unpacked(target.expr, None)
    if not isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        return [(target, value)]
    given = value.items if isinstance(value, nodes.TupleExpr) else []
    has_star = any(isinstance(item, nodes.StarExpr) for item in [*target.items, *given])
    values = [None] * len(target.items) if has_star or len(given) != len(target.items) else given
    return [pair for both in zip(target.items, values, strict=True) for pair in _unpacked(*both)]


def _bindings(name: NameExpr, checker: Checker) -> list[_Binding]:
    key = name.name, None if name.kind == nodes.GDEF else checker.outermost_function()
    return [b for b in _in_file(checker).bindings.get(key, ()) if b.target.node is name.node]


def whole_number(expression: Expression | None, checker: Checker, depth: int = 0) -> int | None:
    """The value of arithmetic on numbers, `Final` names, and what this module binds once."""
    if isinstance(expression, nodes.IntExpr):
        return expression.value
    if isinstance(expression, nodes.OpExpr) and expression.op in _OPERATORS:
        left = whole_number(expression.left, checker, depth)
        right = None if left is None else whole_number(expression.right, checker, depth)
        return None if left is None or right is None else _OPERATORS[expression.op](left, right)
    if not isinstance(expression, nodes.RefExpr) or depth > _DEEPEST:
        return None
    if isinstance(expression.node, Var) and type(final := expression.node.final_value) is int:
        return final
    if isinstance(expression, MemberExpr):
        # An attribute that starts at 0 is usually a counter, which other files may change.
        return whole_number(_attribute_value(expression, checker), checker, depth + 1) or None
    found = _bindings(expression, checker) if isinstance(expression, NameExpr) else []
    if len(found) != 1 or not found[0].target.is_new_def:
        return None
    number = whole_number(found[0].value, checker, depth + 1)
    is_fixed = (
        number is None or found[0].target.name not in _in_file(checker).bound_inside_expressions
    )
    return number if is_fixed else None


def _attribute_value(attribute: MemberExpr, checker: Checker) -> Expression | None:
    """The 3 of `self.depth = 3` in a module's constructor, if nothing else sets it."""
    owner = get_proper_type(checker.type_of(attribute.expr))
    if not isinstance(owner, Instance) or not owner.type.has_base(paths.MODULE):
        return None
    found = [
        (method, value)
        for method, value in _in_file(checker).attributes.get(attribute.name, ())
        if not (method and method.info) or method.info in owner.type.mro
    ]
    method, value = found[0] if len(found) == 1 else (None, None)
    is_first = method and method.info is owner.type.get_containing_type_info(attribute.name)
    return value if method and is_first and method.name == "__init__" else None


def display(name: Expression | None, checker: Checker) -> Expression | None:
    """The `(a, b)` or `[a, b]` that a name was given once, if nothing can have changed it since."""
    found = _bindings(name, checker) if isinstance(name, NameExpr) else []
    if len(found) != 1 or found[0].target.name in _in_file(checker).bound_inside_expressions:
        return None
    target, value, function, _ = found[0]
    if not target.is_new_def or function is not checker.function():
        return None
    if isinstance(value, nodes.ListExpr):
        uses = (getattr(e, "node", None) is target.node for e in subexpressions(checker.body()))
        return value if sum(uses) == 2 else None
    return value if isinstance(value, nodes.TupleExpr) else None


def has_changing_hook(checker: Checker) -> bool:
    """Whether the file registers a forward hook that may replace a module's input or output."""
    return not all(map(_only_looks, _in_file(checker).forward_hooks))


def _only_looks(hook: Expression) -> bool:
    if isinstance(hook, nodes.LambdaExpr):
        body = hook.expr()
        return isinstance(body, nodes.CallExpr) and getattr(body.callee, "name", "") in _GIVING_NONE
    function = getattr(hook, "node", None)
    if not isinstance(function, FuncDef):
        return False
    if isinstance(function.type, CallableType) and not function.type.implicit:
        return isinstance(get_proper_type(function.type.ret_type), NoneType)
    steps = list(statements(function.body))  # Those of another file may not be loaded.
    return bool(steps) and not any(isinstance(s, nodes.ReturnStmt) and s.expr for s in steps)


def is_set_from_outside(attribute: str, checker: Checker) -> bool:
    return any(target.name == attribute for target in _in_file(checker).stores)


def is_altered_later(built: nodes.Context, checker: Checker) -> bool:
    """Whether an attribute is set on the name that this call's result is assigned to."""
    assigned = _in_file(checker)
    return any(
        built in assigned.sources.get(symbol_of(target.expr), ()) for target in assigned.stores
    )


def set_through_other_names(checker: Checker) -> set[str]:
    """Attributes that are set from outside, other than on the name that their object was built as.

    The assignment then cannot tell which variables hold that object.
    """
    assigned = _in_file(checker)

    def is_built(owner: Expression) -> bool:
        values = assigned.sources.get(symbol_of(owner)) if isinstance(owner, NameExpr) else None
        return bool(values) and all(isinstance(value, nodes.CallExpr) for value in values or ())

    return {target.name for target in assigned.stores if not is_built(target.expr)}


def symbol_of(e: Expression | None) -> object:
    """The variable that an expression names or indexes. Attributes of one name count as one."""
    if isinstance(e, nodes.IndexExpr):
        return symbol_of(e.base)
    if isinstance(e, MemberExpr):
        return e.name
    is_variable = isinstance(e, NameExpr) and isinstance(e.node, Var) and not e.node.is_self
    # Not the Var itself, which dmypy makes anew.
    return (e.name, e.node.line) if is_variable and isinstance(e, NameExpr) and e.node else None


def _inputs(s: nodes.Statement) -> list[Expression]:
    """What an assignment, a `for` or a `with` takes its values from."""
    given = getattr(s, "rvalue", None) or getattr(s, "expr", [])
    return given if isinstance(given, list) else [given]


def sources(expressions: Iterable[Expression], checker: Checker) -> list[Expression]:
    """The expressions, and all in this module from which their values may have been computed."""
    given = _in_file(checker).all_sources
    found = [part for e in expressions for part in subexpressions(e)]
    seen: set[object] = {None}
    for e in found:
        if (symbol := symbol_of(e)) not in seen:
            seen.add(symbol)
            found += (part for value in given.get(symbol, ()) for part in subexpressions(value))
    return found


def plain_constants(expressions: Iterable[Expression], checker: Checker) -> set[int]:
    """The numbers under plain names, such as `batch_size = 64`, that went into the expressions."""
    symbols = {
        symbol_of(e)
        for e in sources(expressions, checker)
        if not getattr(getattr(e, "node", None), "is_final", False)
    }
    values = (v for symbol in symbols - {None} for v in _in_file(checker).sources.get(symbol, ()))
    items = (item for v in values for item in (v.items if type(v) is nodes.TupleExpr else [v]))
    return {item.value for item in items if isinstance(item, nodes.IntExpr)}


def may_be_any_rebound(checker: Checker) -> bool:
    return checker.function() is not checker.outermost_function() or _in_file(checker).has_outer


def may_be_rebound(name: NameExpr, checker: Checker) -> bool:
    """Whether an assignment that mypy has not seen at this point may have changed the name."""
    copied = [b.value for b in _bindings(name, checker) if isinstance(b.value, NameExpr)]
    return any(_is_rebound(one, checker) for one in (name, *copied))


def _is_rebound(name: NameExpr, checker: Checker) -> bool:
    if not isinstance(name.node, Var):
        return False
    reader = checker.function()
    for target, _, function, is_outer in _bindings(name, checker):
        # mypy checks a closure where it stands, and a module's functions after all its lines.
        is_ahead = reader and reader is not function and target.line >= reader.line
        is_heard_of = function is None and isinstance(reader, FuncDef)
        if is_outer or (is_ahead and not is_heard_of and not target.is_new_def):
            return True
    return False
