"""Finds the conditions under which a line runs, since they may make two sizes equal."""

import enum
from collections.abc import Callable, Iterator

from mypy import nodes
from mypy.nodes import Context, Expression
from mypy.patterns import ValuePattern

from typedgrad.mypy.internals import statements, subexpressions


class Condition(enum.IntEnum):
    NONE = 0
    ON_OPTIONS = 1  # Such as `if self.residual:`, which may mean that In and Out are equal.
    ON_EQUALITY = 2  # After `assert q.shape[1] == k.shape[1]`, two names may be equal.
    ON_SHAPES = 3  # Such as `if h.shape == x.shape:`, after which any sizes may be.


def condition_at(
    where: Context, body: nodes.Block, is_known_number: Callable[[Expression], bool]
) -> Condition:
    tests = list(_tests(where, body))
    if any(is_known_number(name) for test in tests for name in _tested(test)):
        return Condition.ON_SHAPES  # After `channels = 1`, `if channels == 3:` is for another run.
    condition = max(map(_kind, tests), default=Condition.NONE)
    asserted = any(_demands_equality(s) for s in statements(body) if s.line < where.line)
    return max(condition, Condition.ON_EQUALITY) if asserted else condition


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


def _demands_equality(s: nodes.Statement) -> bool:
    """Whether it stops the function unless two values are equal."""
    if isinstance(s, nodes.AssertStmt):
        test = s.expr
    elif isinstance(s, nodes.IfStmt) and any(type(t) is nodes.RaiseStmt for t in s.body[0].body):
        test = s.expr[0]
    else:
        return False
    return _equates(test)


def _equates(test: Expression) -> bool:
    """Whether it may compare sizes. `n % 2 == 0`, `x.ndim == 3` and `mode == "same"` do not."""

    def may_be_size(side: Expression) -> bool:
        is_other = getattr(side, "op", "") == "%" or getattr(side, "name", "") == "ndim"
        return not is_other and not isinstance(side, nodes.StrExpr)

    comparisons = (part for part in subexpressions(test) if isinstance(part, nodes.ComparisonExpr))
    return any(
        part.operators[0] in ("==", "!=") and all(map(may_be_size, part.operands))
        for part in comparisons
    )


def _tests(where: Context, body: nodes.Block) -> Iterator[Expression]:
    for s in statements(body):
        if isinstance(s, nodes.IfStmt) and s.line <= where.line:
            branches = [*s.body, s.else_body] if s.else_body else s.body
            is_inside = _contains(s, where) and not any(_contains(test, where) for test in s.expr)
            if is_inside or (where.line > (s.end_line or s.line) and any(map(_leaves, branches))):
                yield from s.expr
        elif _contains(s, where):
            for part in subexpressions(s):
                is_choice = isinstance(part, nodes.ConditionalExpr) and _contains(part, where)
                if is_choice and isinstance(part, nodes.ConditionalExpr):
                    yield part.cond
        if isinstance(s, nodes.MatchStmt) and _contains(s, where) and where.line > s.line:
            yield nodes.ComparisonExpr(["=="], [s.subject, _compared_with(s)])


def _compared_with(s: nodes.MatchStmt) -> Expression:
    """A value of the kind that the cases name."""
    return next((p.expr for p in s.patterns if isinstance(p, ValuePattern)), s.subject)


def _leaves(block: nodes.Block) -> bool:
    return any(isinstance(s, nodes.ReturnStmt | nodes.ContinueStmt) for s in block.body)


def _contains(outer: Context, inner: Context) -> bool:
    end = (outer.end_line or outer.line, outer.end_column or 0)
    return (outer.line, outer.column) <= (inner.line, inner.column) < end


def _kind(test: Expression) -> Condition:
    members = {part.name for part in subexpressions(test) if isinstance(part, nodes.MemberExpr)}
    if members & {"shape", "ndim"}:
        return Condition.ON_SHAPES
    if _equates(test):
        return Condition.ON_EQUALITY
    # An argument that may be left out, such as a mask, says nothing about sizes.
    is_presence = isinstance(test, nodes.ComparisonExpr) and test.operators[0] in ("is", "is not")
    if members == {"training"} or (is_presence and not members):
        return Condition.NONE
    return Condition.ON_OPTIONS
