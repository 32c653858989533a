"""One place in a program where a hook runs: its arguments, and where its errors go."""

import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

from mypy import errorcodes, nodes
from mypy.errorcodes import ErrorCode
from mypy.literals import literal_hash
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

from typedgrad.mypy.internals import Checker
from typedgrad.mypy.source import names
from typedgrad.mypy.source.conditions import ConditionFinder, Conditions
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.writing import Translator
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.sizes import UNKNOWN, Polynomial, Size, named, names_in

CallContext = FunctionContext | MethodContext

CODES = {
    "shape": ErrorCode("shape", "Check the ranks and sizes of Variables", "typedgrad"),
    "dtype": ErrorCode("dtype", "Check the dtypes of Variables", "typedgrad"),
    "device": ErrorCode("device", "Check the devices of Variables", "typedgrad"),
    "axis": ErrorCode(
        "axis", "Warn where axes are used against their meaning", "typedgrad", default_enabled=False
    ),
    "arg-type": errorcodes.ARG_TYPE,
}


_RING: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_PLACEHOLDER = "?"


class Argument(NamedTuple):
    parameter: int
    name: str | None  # The parameter's, unless it is positional only.
    type: Type
    many: bool  # Whether it is `*items` of unknown length, and `type` that of an item.


class _MayBeEqual(Exception):
    """Named sizes clash on a line that may run only when they are equal."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions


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
        self.assigned: list[Expression] = []  # The value, where an attribute is being set.
        self._check: Callable[[Site], Type] | None = None  # Set if it may be run again.
        self._is_probe = False
        self._assumed: Conditions | None = None
        self._arguments: list[Argument] | None = None

    def run(self, check: "Callable[[Site], Type]") -> Type:
        """Run a check, and if it fails under conditions, again with what they make equal."""
        self._check = check
        try:
            return check(self)
        except _MayBeEqual as excuse:
            site = self._again(excuse.conditions)
            site._check = check
            return check(site)

    def _again(self, assumed: Conditions | None) -> "Site":
        site = Site(self.ctx, self._checked_against)
        site._assumed = assumed
        if assumed:
            site.types.equal, site.types.blurs_options = assumed.equal, assumed.on_options
            site.types.variables.update(self.types.variables)
        return site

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
            if self._assumed is None:
                found = ConditionFinder(self.checker, self._value).at(
                    self.ctx.context, self._inputs()
                )
                if found.may_not_run:
                    return
                if self._check and (found.equal or found.on_options):
                    raise _MayBeEqual(found)
            if self._check and self._may_be_its_value(self._check):
                return
        message = f"{error.subject or subject} {error.detail}"
        self.ctx.api.fail(message, where or self.ctx.context, code=CODES[error.code])

    def _may_be_its_value(self, check: "Callable[[Site], Type]") -> bool:
        """Whether the only clash is a named size against a constant, as B and `batch_size = 64`."""
        constants = names.plain_constants(self._inputs(), self.checker)
        if not constants:
            return False
        without_constants, without_names = self._again(self._assumed), self._again(self._assumed)
        without_constants.types.blurs_number = lambda n: any(
            n == given or (min(n, given) > 1 and not (n % given and given % n))
            for given in constants
        )
        without_names.types.blurs_names = True
        try:
            for probe in (without_constants, without_names):
                probe._is_probe = True
                check(probe)
        except _Persists:
            return False
        return True

    def _value(self, expression: Expression) -> Any:
        return self.types.value(self.checked(expression))

    def _inputs(self) -> list[Expression]:
        return [*_operands(self.ctx.context), *self.expressions(), *self.assigned]

    def reads_rebound_name(self) -> bool:
        """Whether an operand may have been given another value, of which its type says nothing."""
        if not names.may_be_any_rebound(self.checker):
            return False
        waiting = self._inputs()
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
        """The whole union type of an operand, when mypy is checking only its member `t`.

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
        """The call's arguments, in the order of its parameters. None if `*` or `**` hides them."""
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
        is_list = walk.derives(t, "builtins.list") and walk.mentions_variable(t)
        if is_list or walk.derives(t, "builtins.tuple") or type(get_proper_type(t)) is TupleType:
            expression = names.display(expression, self.checker) or expression
        if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            items = [part for item in expression.items for part in self._items(item)]
            if sum(isinstance(item, UnpackType) for item in items) <= 1:
                return self.types.tuple_type(items)
            return self.types.instance("builtins.tuple", walk.ANY_TYPE)
        if isinstance(expression, nodes.SliceExpr):
            bounds = (expression.begin_index, expression.end_index, expression.stride)
            types = [NoneType() if bound is None else self.checked(bound) for bound in bounds]
            if length := self._named_length(expression):
                types[:2] = NoneType(), length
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

    def _named_length(self, piece: nodes.SliceExpr) -> Type | None:
        """The T of `start:start + t`, where `start` is unknown."""
        if not piece.begin_index or not piece.end_index:
            return None
        start, stop = self._formula(piece.begin_index), self._formula(piece.end_index)
        length = stop - start
        if not isinstance(length, Polynomial) or not any(map(_is_placeholder, names_in(start))):
            return None
        is_negative = any(factor < 0 for term, factor in length.terms.items() if term)
        is_open = any(map(_is_placeholder, names_in(length)))
        return None if is_negative or is_open else self.types.write_number(length)

    def _formula(self, e: Expression) -> Size:
        """A whole number, with a placeholder for each unknown variable in it."""
        value = self._value(e)
        if type(value) is int or isinstance(value, Polynomial):
            return value
        if isinstance(e, nodes.OpExpr) and e.op in _RING:
            return _RING[e.op](self._formula(e.left), self._formula(e.right))
        key = literal_hash(e)  # The same for each spelling of one name, attribute or item.
        return UNKNOWN if key is None else named(f"{_PLACEHOLDER}{hash(key)}")

    def checked(self, expression: Expression) -> Type:
        return self.exact(self.checker.type_of(expression) or walk.ANY_TYPE, expression)

    def _items(self, expression: Expression) -> list[Type]:
        if not isinstance(expression, nodes.StarExpr):
            return [self.checked(expression)]
        t = get_proper_type(self.checked(expression.expr))
        if isinstance(t, TupleType):
            return t.items
        return [UnpackType(self.types.instance("builtins.tuple", _item_of(t)))]


def _is_placeholder(name: str) -> bool:
    return name.startswith(_PLACEHOLDER)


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
