"""Finds what the tests before a line tell about sizes, since they may make two of them equal."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from mypy import nodes
from mypy.nodes import Context, Expression
from mypy.patterns import ValuePattern

from typedgrad.mypy.internals import Checker, statements, subexpressions
from typedgrad.mypy.source import names
from typedgrad.rules.joins import is_sequence, is_size
from typedgrad.rules.patterns import Pattern
from typedgrad.rules.sizes import UNKNOWN, Label, Polynomial, Size, named, names_in, substitute


@dataclasses.dataclass
class Conditions:
    """What may be assumed on one line."""

    # After `assert n == h * w`, N is H * W. A name is unknown if what it equals is.
    equal: dict[str, Size] = dataclasses.field(default_factory=dict)
    on_options: bool = False  # Under `if self.residual:`, the class's In and Out may be equal.
    may_not_run: bool = False  # As under `if h.shape == x.shape:`, where the two differ.


class ConditionFinder:
    """`value` tells what the plugin knows of an expression that has been checked."""

    def __init__(self, checker: Checker, value: Callable[[Expression], Any]) -> None:
        self._checker, self._value = checker, value
        self._found = Conditions()

    def at(self, where: Context, operands: list[Expression]) -> Conditions:
        body = self._checker.body()
        for s in statements(body):
            if isinstance(s, nodes.AssertStmt) and _precedes(s, where):
                self._assume(s.expr, True)
            elif isinstance(s, nodes.IfStmt) and _precedes(s, where):
                self._after(s, _leaves_before(where, s, body), operands)
            elif _contains(s, where):
                for test, outcome in _enclosing_tests(s, where):
                    self._assume(test, outcome)
                    self._found.may_not_run |= _reads_shape(test) or self._tests_number(test)
                    self._found.on_options |= _may_be_option(test)
        return self._found

    def _after(self, s: nodes.IfStmt, exits: tuple[type, ...], operands: list[Expression]) -> None:
        """Learn from an earlier `if` of which one branch returns or raises."""
        test = s.expr[0]
        for outcome, branch in ((True, s.body[0]), (False, s.else_body)):
            kinds = {type(one) for one in branch.body} if branch else set()
            if kinds & {nodes.RaiseStmt, *exits}:
                self._assume(test, not outcome)
            if kinds.intersection(exits):
                is_decided = _reads_shape(test) or self._tests_number(test)
                self._found.may_not_run |= is_decided and self._are_related([test], operands)
                self._found.on_options |= not is_decided and _may_be_option(test)

    def _are_related(self, *groups: list[Expression]) -> bool:
        a, b = ({*map(names.symbol_of, names.sources(group, self._checker))} for group in groups)
        return bool(a & b - {None, "shape", "ndim"})

    def _tests_number(self, test: Expression) -> bool:
        """Whether it tests a constant, as `if channels == 3:` does after `channels = 1`."""
        return any(type(self._value(name)) is int for name in _tested(test))

    def _assume(self, test: Expression, outcome: bool, is_sure: bool = True) -> None:
        """Note the equalities that hold, or if not `is_sure` may hold, where `test` came out so."""
        if isinstance(test, nodes.UnaryExpr) and test.op == "not":
            self._assume(test.expr, not outcome, is_sure)
        elif isinstance(test, nodes.OpExpr) and test.op in ("and", "or"):
            for side in (test.left, test.right):
                self._assume(side, outcome, is_sure and outcome == (test.op == "and"))
        elif isinstance(test, nodes.ComparisonExpr):
            is_sure = is_sure and (outcome or len(test.operators) == 1)
            for operator, left, right in test.pairwise():
                if operator == ("==" if outcome else "!="):
                    self._equate_expressions(left, right, is_sure)
        else:  # Such as all(a == b for ...), or a name that holds the outcome of a test.
            for part in names.sources([test], self._checker):
                if isinstance(part, nodes.ComparisonExpr) and {"==", "!="} & {*part.operators}:
                    for _, left, right in part.pairwise():
                        self._equate_expressions(left, right, False)

    def _equate_expressions(self, left: Expression, right: Expression, is_sure: bool) -> None:
        if not (_may_be_size(left) and _may_be_size(right)):
            return
        a, b = self._value(left), self._value(right)
        if isinstance(a, Pattern) or isinstance(b, Pattern):
            return  # This compares elements.
        is_aligned = is_sequence(a) and is_sequence(b) and len(a) == len(b)
        pairs = list(zip(a, b, strict=True)) if is_aligned else [(a, b)]
        if is_sure and all(is_size(n) and n is not UNKNOWN for pair in pairs for n in pair):
            for pair in pairs:
                self._equate(*pair)
        else:
            for name in self._names_behind(left) | self._names_behind(right):
                self._define(name, UNKNOWN)

    def _names_behind(self, side: Expression) -> set[str]:
        """The named sizes from which a value may have been computed."""
        value = self._value(side)
        if type(value) is int or isinstance(value, Polynomial):
            return names_in(value)
        found: set[str] = set()
        for part in [side] if _is_known_shape(value) else self._parts(side):
            found |= _names(self._value(part))
        return found

    def _parts(self, side: Expression) -> Iterator[Expression]:
        """Its sources, but a Variable only where its sizes may be read."""
        if isinstance(side, nodes.CallExpr):
            yield from side.args  # As in rows(x).
        for part in names.sources([side], self._checker):
            if isinstance(part, nodes.MemberExpr) and part.name in ("shape", "size"):
                yield from subexpressions(part.expr)
            elif not isinstance(self._value(part), Pattern):
                yield part

    def _equate(self, a: Size, b: Size) -> None:
        a, b = self._simplified(a), self._simplified(b)
        if a == b:
            return
        involved = names_in(a) | names_in(b)
        if not any(isinstance(name, Label) for name in involved):
            for one, other in ((a, b), (b, a)):
                if str(one) in names_in(one) - names_in(other):
                    return self._define(str(one), other)
        for name in involved:
            self._define(name, UNKNOWN)

    def _define(self, name: str, size: Size) -> None:
        equal = self._found.equal
        if name in equal:  # Then the size that it was equal to becomes unknown too.
            for other in names_in(equal[name]):
                self._define(other, size)
        equal[name] = size
        equal.update({key: self._simplified(value) for key, value in equal.items()})

    def _simplified(self, size: Size) -> Size:
        return substitute(size, {name: named(name) for name in names_in(size)} | self._found.equal)


def _is_known_shape(value: Any) -> bool:
    return is_sequence(value) and all(type(n) is int or isinstance(n, Polynomial) for n in value)


def _names(value: Any) -> set[str]:
    if isinstance(value, Pattern):
        return _names(value.shape)
    return (
        {name for item in value for name in _names(item)} if is_sequence(value) else names_in(value)
    )


def _may_be_size(side: Expression) -> bool:
    """Whether it may be a size. `n % 2`, `x.ndim`, `x.dtype` and `"same"` are not."""
    if isinstance(side, nodes.CallExpr) and getattr(side.callee, "name", "") == "len":
        return not any(getattr(argument, "name", "") == "shape" for argument in side.args)
    is_other = isinstance(side, nodes.MemberExpr) and side.name in ("ndim", "dtype", "device")
    return not (is_other or getattr(side, "op", "") == "%" or isinstance(side, nodes.StrExpr))


def _enclosing_tests(s: nodes.Statement, where: Context) -> Iterator[tuple[Expression, bool]]:
    """The tests of this statement that decide whether `where` runs, each with its outcome."""
    if isinstance(s, nodes.IfStmt) and not _contains(s.expr[0], where):
        yield s.expr[0], not _precedes(s.body[0].body[-1], where)
    elif isinstance(s, nodes.MatchStmt) and where.line > s.line:
        value = next((p.expr for p in s.patterns if isinstance(p, ValuePattern)), s.subject)
        equality = nodes.ComparisonExpr(["=="], [s.subject, value])
        yield nodes.OpExpr("or", equality, equality), True  # It is one of several cases.
    for part in subexpressions(s):
        if isinstance(part, nodes.ConditionalExpr):
            for outcome, choice in ((True, part.if_expr), (False, part.else_expr)):
                if _contains(choice, where):
                    yield part.cond, outcome


def _leaves_before(where: Context, s: nodes.IfStmt, body: nodes.Block) -> tuple[type, ...]:
    """The statements by which a branch of `s` would skip `where`."""
    loops = (one for one in statements(body) if isinstance(one, nodes.ForStmt | nodes.WhileStmt))
    around = [loop for loop in loops if _contains(loop, s)]
    in_same_loop = around and _contains(around[-1], where)
    return (nodes.ReturnStmt, *[nodes.ContinueStmt, nodes.BreakStmt] * bool(in_same_loop))


def _tested(test: Expression) -> Iterator[Expression]:
    """The names and attributes that it tests as they are, as `n` in `n > 1` but not in `i % n`."""
    if isinstance(test, nodes.RefExpr):
        yield test
    elif isinstance(test, nodes.UnaryExpr):
        yield from _tested(test.expr)
    elif isinstance(test, nodes.ComparisonExpr):
        yield from (name for side in test.operands for name in _tested(side))
    elif isinstance(test, nodes.OpExpr) and test.op in ("and", "or"):
        yield from (*_tested(test.left), *_tested(test.right))


def _members(test: Expression) -> set[str]:
    return {part.name for part in subexpressions(test) if isinstance(part, nodes.MemberExpr)}


def _reads_shape(test: Expression) -> bool:
    return bool(_members(test) & {"shape", "ndim"})


def _may_be_option(test: Expression) -> bool:
    """An argument that may be left out, such as a mask, says nothing about sizes."""
    is_presence = isinstance(test, nodes.ComparisonExpr) and test.operators[0] in ("is", "is not")
    return _members(test) != {"training"} and not (is_presence and not _members(test))


def _end(node: Context) -> tuple[int, int]:
    return node.end_line or node.line, node.end_column or 0


def _precedes(s: Context, where: Context) -> bool:
    return _end(s) <= (where.line, where.column)


def _contains(outer: Context, inner: Context) -> bool:
    return (outer.line, outer.column) <= (inner.line, inner.column) < _end(outer)
