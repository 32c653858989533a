"""One place in a program where a hook runs: its arguments, and where its errors go."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

from mypy import errorcodes, nodes
from mypy.errorcodes import ErrorCode
from mypy.nodes import Context, Expression
from mypy.plugin import AttributeContext, FunctionContext, MethodContext
from mypy.subtypes import is_subtype
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    NoneType,
    ProperType,
    TupleType,
    Type,
    UnpackType,
    get_proper_type,
)

from typedgrad.mypy import names, walk
from typedgrad.mypy.conditions import Condition, condition_at
from typedgrad.mypy.internals import Checker, statements, subexpressions
from typedgrad.mypy.writing import Translator
from typedgrad.rules.errors import MismatchError

CallContext = FunctionContext | MethodContext

CODES = {
    "shape": ErrorCode("shape", "Check the ranks and sizes of Variables", "typedgrad"),
    "dtype": ErrorCode("dtype", "Check the dtypes of Variables", "typedgrad"),
    "device": ErrorCode("device", "Check the devices of Variables", "typedgrad"),
    "arg-type": errorcodes.ARG_TYPE,
}


class Argument(NamedTuple):
    parameter: int
    name: str | None  # The parameter's, unless it is positional only.
    type: Type
    many: bool  # Whether it is `*items` of unknown length, and `type` that of an item.


class _MayBeEqual(Exception):
    """Named sizes clash on a line that may run only when they are equal."""


class _Persists(Exception):
    """A fault is still there when some sizes are left out."""


class Site:
    faults: ClassVar[int] = 0  # Counts those that were found, whether reported or excused.

    def __init__(
        self, ctx: CallContext | AttributeContext, checked: CallableType | None = None
    ) -> None:
        self.ctx = ctx
        self._checked_against = checked  # The signature that mypy held the arguments against.
        self.checker = Checker(ctx.api)
        self.types = Translator(self.checker.modules, self.checker.scope())
        self.is_silent = False
        self._check: Callable[[Site], Type] | None = None  # Set if it may be run again.
        self._is_probe = False
        self._arguments: list[Argument] | None = None

    def run(self, check: "Callable[[Site], Type]") -> Type:
        """Run a check, and if it must be excused, again without those names."""
        self._check = check
        try:
            return check(self)
        except _MayBeEqual as excuse:
            site = Site(self.ctx, self._checked_against)
            site.types.blurs_options = True
            site.types.blurs_names = excuse.args[0] is Condition.ON_EQUALITY
            return check(site)

    def facts(self) -> Hashable:
        """All that the check of a call reads about its receiver and its arguments."""
        where, arguments = self.ctx.context, self.arguments()
        displays = (e for e in self.expressions() if isinstance(e, nodes.DictExpr))
        inner = [*_operands(where), *(value for e in displays for _, value in e.items)]
        stored = (t for t in map(self.checker.type_of, inner) if not isinstance(t, FunctionLike))
        return where, getattr(self.ctx, "type", None), tuple(arguments or ()), *stored

    def report(self, error: MismatchError, subject: str, where: Context | None = None) -> None:
        Site.faults += 1
        if self._is_probe:
            raise _Persists
        if self.is_silent or self._mypy_objects() or self.reads_rebound_name():
            return
        if error.code == "shape" and where is None:
            condition = condition_at(self.ctx.context, self.checker.body(), self._is_known_number)
            if condition is Condition.ON_SHAPES:
                return
            if condition is not Condition.NONE and self._check:
                raise _MayBeEqual(condition)
            if self._check and self._may_be_its_value(self._check):
                return
        message = f"{error.subject or subject} {error.detail}"
        self.ctx.api.fail(message, where or self.ctx.context, code=CODES[error.code])

    def _may_be_its_value(self, check: "Callable[[Site], Type]") -> bool:
        """Whether only a size's name clashes with a plain constant, as B with `batch_size = 64`."""
        without_constants, without_names = (Site(self.ctx, self._checked_against) for _ in range(2))
        without_constants.types.blurs_number = lambda n: names.comes_from_a_name(n, self.checker)
        without_names.types.blurs_names = True
        try:
            for probe in (without_constants, without_names):
                probe._is_probe = True
                check(probe)
        except _Persists:
            return False
        return True

    def _is_known_number(self, expression: Expression) -> bool:
        return type(self.types.value(self.checked(expression))) is int

    def reads_rebound_name(self) -> bool:
        """Whether an operand may have been given another value, of which its type says nothing."""
        if not names.may_be_any_rebound(self.checker):
            return False
        waiting = [*_operands(self.ctx.context), *self.expressions()]
        for e in waiting:
            if isinstance(e, nodes.NameExpr):
                t = self.checker.type_of(e) if names.may_be_rebound(e, self.checker) else None
                if t and walk.carries_sizes(t):
                    return True
            elif isinstance(e, (nodes.ListExpr, nodes.TupleExpr)):
                waiting += e.items
            elif isinstance(e, (nodes.MemberExpr, nodes.StarExpr)):
                waiting.append(e.expr)
        return False

    def _mypy_objects(self) -> bool:
        """Whether mypy itself has refused an argument. One message is enough."""
        signature = self._checked_against
        if signature is None or signature.variables or isinstance(self.ctx, AttributeContext):
            return False
        formals = zip(signature.arg_types, self.ctx.arg_types, self.ctx.arg_kinds, strict=False)
        return any(
            not kind.is_star() and not is_subtype(t, declared)
            for declared, types, kinds in formals
            for t, kind in zip(types, kinds, strict=True)
        )

    def whole(self, t: Type) -> Type:
        """The union of which `t` is one member, where mypy goes through an operand's one by one.

        Each is the value on one path, and what holds on one path only is not a fault.
        """
        for operand in _operands(self.ctx.context):
            stored = self.checker.type_of(operand)
            options = walk.alternatives(stored) if stored else []
            if (
                stored
                and len(options) > 1
                and t in options
                and len(options) > 1 + (NoneType() in options)
            ):
                return stored
        return t

    def arguments(self) -> list[Argument] | None:
        """Those of the call, in the order of its parameters. None if `*` or `**` hides them."""
        self._arguments = self._arguments or self._read_arguments()
        return self._arguments

    def _read_arguments(self) -> list[Argument] | None:
        ctx = self.ctx
        assert not isinstance(ctx, AttributeContext)
        found = []
        spread: dict[Expression, Iterator[Type]] = {}
        for parameter, name in enumerate(ctx.callee_arg_names):
            given = (ctx.arg_types[parameter], ctx.args[parameter], ctx.arg_kinds[parameter])
            for t, expression, kind in zip(*given, strict=True):
                t = self.exact(t, expression)
                proper = get_proper_type(t)
                if kind == nodes.ARG_STAR2:
                    return None
                if kind != nodes.ARG_STAR:
                    found.append(Argument(parameter, name, t, False))
                elif isinstance(proper, TupleType) and not _is_variadic(proper):
                    item = next(spread.setdefault(expression, iter(proper.items)), walk.ANY_TYPE)
                    found.append(Argument(parameter, name, item, False))
                elif expression in spread:
                    return None
                else:
                    spread[expression] = iter(())
                    found.append(Argument(parameter, name, _item_of(proper), True))
        return found

    def expressions(self) -> list[Expression]:
        return [one for given in getattr(self.ctx, "args", ()) for one in given]

    def exact(self, t: Type, expression: Expression | None) -> Type:
        """The type of an argument with all that its syntax tells: constants, items and bounds."""
        if walk.derives(t, "builtins.list") and walk.mentions_variable(t):
            expression = self._untouched_list(expression) or expression
        if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            items = [part for item in expression.items for part in self._items(item)]
            if sum(isinstance(item, UnpackType) for item in items) <= 1:
                return self.types.tuple_type(items)
            return self.types.instance("builtins.tuple", walk.ANY_TYPE)
        if isinstance(expression, nodes.SliceExpr):
            bounds = (expression.begin_index, expression.end_index, expression.stride)
            types = [NoneType() if bound is None else self.checked(bound) for bound in bounds]
            return self.types.instance("builtins.slice", *types)
        constant = _constant(expression)
        if constant is None and isinstance(expression, (nodes.RefExpr, nodes.OpExpr)):
            is_int = walk.derives(t, "builtins.int") and self.checker.uses_library()
            constant = names.whole_number(expression, self.checker) if is_int else None
        if constant is not None:
            return self.types.literal(constant)
        return (
            t.last_known_value or t if type(t) is Instance else walk.rewrite(t, _last_known_value)
        )

    def _untouched_list(self, name: Expression | None) -> nodes.ListExpr | None:
        """The `[a, b]` that a variable was given, if this is the only other place that names it."""
        if not isinstance(name, nodes.NameExpr) or not isinstance(name.node, nodes.Var):
            return None
        body = self.checker.body()
        for s in statements(body):
            is_it = (
                isinstance(s, nodes.AssignmentStmt)
                and getattr(s.lvalues[0], "node", None) is name.node
            )
            if (
                is_it
                and isinstance(s, nodes.AssignmentStmt)
                and isinstance(s.rvalue, nodes.ListExpr)
            ):
                uses = sum(getattr(e, "node", None) is name.node for e in subexpressions(body))
                return s.rvalue if uses == 2 else None
        return None

    def checked(self, expression: Expression) -> Type:
        return self.exact(self.checker.type_of(expression) or walk.ANY_TYPE, expression)

    def _items(self, expression: Expression) -> list[Type]:
        if not isinstance(expression, nodes.StarExpr):
            return [self.checked(expression)]
        t = get_proper_type(self.checked(expression.expr))
        if isinstance(t, TupleType):
            return t.items
        return [UnpackType(self.types.instance("builtins.tuple", _item_of(t)))]


def _constant(expression: Expression | None) -> Any:
    if isinstance(expression, nodes.FloatExpr):
        return expression.value
    if isinstance(expression, nodes.RefExpr) and isinstance(expression.node, nodes.Var):
        return expression.node.final_value if expression.node.is_final else None
    return None


def _last_known_value(t: ProperType) -> Type | None:
    """Keeps `3` from becoming `int` in a layer's type. A list may change, so it is left alone."""
    return (
        (t.last_known_value or t)
        if isinstance(t, Instance)
        else None
        if isinstance(t, TupleType)
        else t
    )


def _is_variadic(t: TupleType) -> bool:
    return any(isinstance(item, UnpackType) for item in t.items)


def _item_of(t: ProperType) -> Type:
    is_plain = isinstance(t, Instance) and t.type.fullname in ("builtins.list", "builtins.tuple")
    return t.args[0] if is_plain and isinstance(t, Instance) else walk.ANY_TYPE


def _operands(where: Context) -> list[Expression]:
    if isinstance(where, nodes.CallExpr):
        callee = where.callee
        return [callee.expr, callee] if isinstance(callee, nodes.MemberExpr) else [callee]
    if isinstance(where, nodes.OpExpr):
        return [where.left, where.right]
    if isinstance(where, nodes.OperatorAssignmentStmt):
        return [where.lvalue, where.rvalue]
    if isinstance(where, nodes.ComparisonExpr):
        return where.operands
    if isinstance(where, nodes.IndexExpr):
        return [where.base]
    return [where.expr] if isinstance(where, nodes.MemberExpr | nodes.UnaryExpr) else []
