"""The `match` statement."""

import ast
import functools
from collections.abc import Sequence

from typedgrad.infer.engine import attributes, expressions, flow, iteration, operators, statements
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape
from typedgrad.infer.engine.models import DICT, LIST, TUPLE
from typedgrad.infer.engine.values import Class, Scope, Unknown, Value


def match_statement(run: Execution, scope: Scope, node: ast.Match) -> None:
    subject, matched = expressions.evaluate(run, scope, node.subject), object()

    def try_case(case: ast.match_case, failed: object) -> None:
        _Matcher(run, scope, failed).match(case.pattern, subject)
        if case.guard is not None:
            expressions.when(run, scope, case.guard, lambda: None, lambda: flow.jump(failed))
        statements.block(run, scope, case.body)
        flow.jump(matched)

    def try_each() -> None:
        for case in node.cases:
            failed = object()
            flow.landing(run, failed, functools.partial(try_case, case, failed))

    flow.landing(run, matched, try_each)


class _Matcher:
    """Binds the names of a pattern. Where the subject does not match, it jumps to `failed`."""

    def __init__(self, run: Execution, scope: Scope, failed: object) -> None:
        self.run, self.scope, self.failed = run, scope, failed

    def match(self, pattern: ast.pattern, subject: Value) -> None:
        flow.split(self.run, subject, functools.partial(self._match, pattern))

    def _need(self, condition: Value) -> None:
        operators.branch(self.run, condition, lambda: None, lambda: flow.jump(self.failed))

    def _need_instance(self, subject: Value, kinds: Value) -> None:
        self._need(flow.retrying(self.run, lambda: operators.is_instance(self.run, subject, kinds)))

    def _bind(self, name: str | None, value: Value) -> None:
        if name is not None:
            statements.bind_name(self.run, self.scope, name, value)

    def _match(self, pattern: ast.pattern, subject: Value) -> None:
        run = self.run
        if isinstance(pattern, ast.MatchValue):
            wanted = expressions.evaluate(run, self.scope, pattern.value)
            self._need(operators.compare(run, "eq", subject, wanted))
        elif isinstance(pattern, ast.MatchSingleton):
            self._need(operators.compare(run, "is", subject, pattern.value))
        elif isinstance(pattern, ast.MatchAs | ast.MatchStar):
            if (inner := getattr(pattern, "pattern", None)) is not None:
                self.match(inner, subject)
            self._bind(pattern.name, subject)
        elif isinstance(pattern, ast.MatchOr):
            self._any_of(pattern.patterns, subject)
        elif isinstance(pattern, ast.MatchSequence):
            self._need_instance(subject, (LIST, TUPLE))
            flow.retrying(run, lambda: self._sequence(pattern.patterns, subject))
        elif isinstance(pattern, ast.MatchMapping):
            self._mapping(pattern, subject)
        elif isinstance(pattern, ast.MatchClass):
            self._instance(pattern, subject)

    def _any_of(self, patterns: Sequence[ast.pattern], subject: Value) -> None:
        matched = object()

        def try_one(pattern: ast.pattern, failed: object) -> None:
            _Matcher(self.run, self.scope, failed).match(pattern, subject)
            flow.jump(matched)

        def try_each() -> None:
            for pattern in patterns:
                failed = object()
                flow.landing(self.run, failed, functools.partial(try_one, pattern, failed))
            flow.jump(self.failed)

        flow.landing(self.run, matched, try_each)

    def _sequence(self, patterns: Sequence[ast.pattern], subject: Value) -> None:
        run, count = self.run, iteration.series_of(self.run, subject).count
        star = next((i for i, one in enumerate(patterns) if isinstance(one, ast.MatchStar)), None)
        if star is None:
            self._need(operators.compare(run, "eq", count, len(patterns)))
            items = iteration.unpacked(run, subject, len(patterns))
        else:
            self._need(operators.compare(run, "ge", count, len(patterns) - 1))
            items = iteration.unpacked(run, subject, star, len(patterns) - star - 1)
        for pattern, item in zip(patterns, items, strict=True):
            self.match(pattern, item)

    def _mapping(self, pattern: ast.MatchMapping, subject: Value) -> None:
        self._need_instance(subject, DICT)
        for written, inner in zip(pattern.keys, pattern.patterns, strict=True):
            key = expressions.evaluate(self.run, self.scope, written)
            self._need(operators.compare(self.run, "in", key, subject))
            self.match(inner, operators.get_item(self.run, subject, key))
        if pattern.rest is not None:
            escape(self.run, subject)
            self._bind(pattern.rest, Unknown())

    def _instance(self, pattern: ast.MatchClass, subject: Value) -> None:
        run, cls = self.run, expressions.evaluate(self.run, self.scope, pattern.cls)
        self._need_instance(subject, cls)
        names = attributes.find(run, cls, "__match_args__")
        for position, inner in enumerate(pattern.patterns):
            if type(names) is tuple and position < len(names):
                self.match(inner, attributes.get(run, subject, names[position]))
            else:  # As in `int(n)`.
                is_built_in = type(cls) is Class and cls.source is None
                self.match(inner, subject if is_built_in else Unknown())
        for name, inner in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True):
            self.match(inner, attributes.get(run, subject, name))
