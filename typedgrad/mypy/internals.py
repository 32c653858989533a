"""Every use of mypy beyond its plugin interface, other than those in `messages`.

mypy has no hook for a return, an annotated assignment or a default. While an annotation is
analysed, the expression that it governs is wrapped in a call to a marker, which has one.
"""

from collections.abc import Iterator
from typing import cast

from mypy import errorcodes, nodes
from mypy.checker import TypeChecker
from mypy.join import join_types
from mypy.nodes import (
    ARG_POS,
    AssignmentStmt,
    Block,
    CallExpr,
    ClassDef,
    Context,
    Expression,
    FuncDef,
    FuncItem,
    MypyFile,
    Statement,
    SymbolNode,
    TempNode,
)
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface, MethodContext, Plugin
from mypy.plugins.default import int_pow_callback
from mypy.semanal import SemanticAnalyzer
from mypy.server.subexpr import get_subexpressions
from mypy.traverser import all_yield_expressions, has_yield_from_expression
from mypy.typeanal import TypeAnalyser
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    Type,
    TypeVarLikeType,
    TypeVarType,
    UnboundType,
    UnionType,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.recent import Memory
from typedgrad.mypy.translation.walk import ANY_TYPE

RESULT = "typedgrad:result"
ASSIGNMENT = "typedgrad:assignment"
DEFAULT = "typedgrad:default"


_WITHOUT_BLOCKS = (AssignmentStmt, nodes.ExpressionStmt, nodes.ReturnStmt, FuncItem, ClassDef)
_importers: Memory[bool] = Memory()


def imports_library(tree: MypyFile) -> bool:
    if (known := _importers.get(tree)) is not None:
        return known
    if tree.fullname.startswith(paths.BACKENDS):
        # The backends use no Variables, and mypy may check them before it has read the dtypes.
        return False
    names: list[str] = []
    for s in tree.imports:
        names += [n for n, _ in s.ids] if isinstance(s, nodes.Import) else [getattr(s, "id", "")]
    return _importers.keep(tree, any(name.partition(".")[0] == "typedgrad" for name in names))


def statements(block: Block) -> Iterator[Statement]:
    """Those of a block and of the blocks in it, but not those of nested functions and classes."""
    for statement in block.body:
        yield statement
        if isinstance(statement, _WITHOUT_BLOCKS):
            continue
        for field in ("body", "bodies", "handlers", "else_body", "finally_body"):
            inner = getattr(statement, field, None)
            for one in inner if isinstance(inner, list) else [inner]:
                if isinstance(one, Block):
                    yield from statements(one)


def make_covariant(cls: ClassDef) -> None:
    """Lets mypy join Variables slot by slot, and narrow `x` exactly after `x = f(x)`."""
    for variable in cls.type_vars:
        if isinstance(variable, TypeVarType):
            variable.variance = nodes.COVARIANT


class Analysis:
    """The semantic analyzer, at one name in an annotation."""

    def __init__(self, ctx: AnalyzeTypeContext) -> None:
        self._annotation = ctx.type
        self._types = cast(TypeAnalyser, ctx.api)
        self._api = cast(SemanticAnalyzer, self._types.api)
        # An alias is first read as an expression, before its type variables are bound.
        self.is_early = self._types.allow_unbound_tvars
        # mypy tries a value for a TypeForm as a type, with a stand-in that only looks names up.
        self.is_value = not isinstance(self._types.api, SemanticAnalyzer)
        if not self.is_value:
            self.modules, self.statement = self._api.modules, self._api.statement

    def uses_library(self) -> bool:
        return imports_library(self._api.cur_mod_node)

    def symbol(self, name: str) -> SymbolNode | None:
        symbol = self._api.lookup_qualified(name, self._annotation, suppress_errors=True)
        return symbol.node if symbol else None

    def bound_variable(self, name: str) -> TypeVarLikeType | None:
        """The type variable of this name, if the function, class or alias at hand has it."""
        symbol = self._api.lookup_qualified(name, self._annotation, suppress_errors=True)
        return self._types.tvar_scope.get_binding(symbol) if symbol and symbol.fullname else None

    def analyze(self, t: Type) -> Type:
        """A type argument."""
        return self._types.anal_type(t, allow_unpack=True)

    def analyze_plainly(self, t: UnboundType) -> Type:
        # A variable is a type only as the member of an enum, inside Literal.
        in_literal = isinstance(self.symbol(t.name), nodes.Var)
        return self._types.visit_unbound_type_nonoptional(t, in_literal)

    def withdraw_error(self, argument: Type) -> None:
        """In an alias or a base class, mypy has refused a bare number before any hook saw it."""
        errors = self._api.errors
        where = (argument.line, argument.column, errorcodes.VALID_TYPE)
        if found := errors.error_info_map.get(errors.file):
            found[:] = [error for error in found if (error.line, error.column, error.code) != where]
            if not found:
                del errors.error_info_map[errors.file]

    def mark_values(self) -> None:
        """Mark what the annotation is for: the returns of a function, or an assigned value."""
        s = self.statement
        if isinstance(s, FuncDef) and isinstance(s.unanalyzed_type, CallableType):
            if not self._is_within(s.unanalyzed_type.ret_type):
                return
            returns = [one for one in statements(s.body) if isinstance(one, nodes.ReturnStmt)]
            yields = [expression for expression, _ in all_yield_expressions(s)]
            is_generator = yields or has_yield_from_expression(s)
            for result in yields if is_generator else returns:
                if result.expr:
                    result.expr = self._marked(result.expr, RESULT)
        elif isinstance(s, AssignmentStmt) and self._is_within(s.unanalyzed_type):
            s.rvalue = self._marked(s.rvalue, ASSIGNMENT)

    def mark_default(self) -> None:
        """Mark the default of the parameter or the field that has the annotation."""
        s = self.statement
        if isinstance(s, FuncDef) and isinstance(s.unanalyzed_type, CallableType):
            for argument, annotation in zip(s.arguments, s.unanalyzed_type.arg_types, strict=False):
                if argument.initializer and self._is_within(annotation):
                    argument.initializer = self._marked(argument.initializer, DEFAULT)
        is_field = isinstance(s, AssignmentStmt) and self._api.is_class_scope()
        if is_field and isinstance(s, AssignmentStmt) and s.unanalyzed_type is self._annotation:
            s.rvalue = self._marked(s.rvalue, DEFAULT)

    def _is_within(self, t: Type | None) -> bool:
        if t is self._annotation:
            return True
        t = get_proper_type(t)
        inner = (
            t.args if isinstance(t, UnboundType) else t.items if isinstance(t, UnionType) else ()
        )
        return any(map(self._is_within, inner))

    def _marked(self, value: Expression, marker: str) -> Expression:
        callee = value.callee if isinstance(value, CallExpr) else value
        name = getattr(callee, "name", "")
        # mypy itself looks for these, and a marked value has a TempNode too.
        special = name in ("None", "NotImplemented", "field", "Field")
        if special or isinstance(callee, TempNode | nodes.EllipsisExpr):
            return value
        anything, function = (self._api.named_type(f"builtins.{n}") for n in ("object", "function"))
        signature = CallableType([anything], [ARG_POS], [None], ANY_TYPE, function, name=marker)
        call = CallExpr(TempNode(signature, context=value), [value], [ARG_POS], [None])
        call.set_line(value)
        return call


def unmarked(value: Expression) -> Expression:
    is_marked = isinstance(value, CallExpr) and isinstance(value.callee, TempNode)
    return value.args[0] if is_marked and isinstance(value, CallExpr) else value


class Checker:
    """The type checker, at one call."""

    def __init__(self, api: CheckerPluginInterface) -> None:
        self._api = cast(TypeChecker, api)
        self.modules = self._api.modules
        self.tree = self._api.tree

    def uses_library(self) -> bool:
        return imports_library(self.tree)

    def type_of(self, expression: Expression) -> Type | None:
        """The type of an expression that has been checked."""
        return self._api.lookup_type_or_none(expression)

    def function(self) -> FuncItem | None:
        return self._api.scope.current_function()

    def outermost_function(self) -> FuncItem | None:
        for scope in self._api.scope.stack:
            if isinstance(scope, FuncDef):
                return scope
        return None

    def scope(self) -> nodes.Node:
        """A key for the current scope, inside which equal type variables have equal names."""
        return self._api.scope.stack[-1]

    def body(self) -> Block:
        """The statements of the function at hand, or else of the module."""
        function = self._api.scope.top_level_function()
        inner = self.function()
        is_lambda = isinstance(inner, nodes.LambdaExpr)
        function = function if is_lambda or inner is None else inner
        return function.body if function else Block(self._api.tree.defs)

    def declared_result(self) -> Type:
        """What the function at hand must return, or yield if it is a generator."""
        function, declared = self.function(), self._api.return_types[-1]
        if function and function.is_generator:
            return self._api.get_generator_yield_type(declared, function.is_coroutine)
        if function and function.is_coroutine:
            return self._api.get_coroutine_return_type(declared)
        return declared

    def call(self, callee: Type, argument: Type, where: Context) -> Type:
        """Check `callee(argument)` as if it were written at `where`."""
        context = TempNode(ANY_TYPE, context=where)
        value = TempNode(argument, context=where)
        return self._api.expr_checker.check_call(callee, [value], [ARG_POS], context)[0]

    def call_first_argument(self, call: CallExpr) -> Type:
        """Check `g(f, *args)` as `f(*args)`. It stays the same node, with its place in the tree."""
        written = call.callee, call.args, call.arg_kinds, call.arg_names
        call.callee, *call.args = call.args
        call.arg_kinds, call.arg_names = call.arg_kinds[1:], call.arg_names[1:]
        try:
            return self._api.expr_checker.visit_call_expr_inner(call, allow_none_return=True)
        finally:
            call.callee, call.args, call.arg_kinds, call.arg_names = written

    def widen(
        self, target: nodes.RefExpr, variable: nodes.Var, container: Instance, item: Type
    ) -> None:
        """Let a container whose type was inferred hold `item` too."""
        is_unknown = isinstance(get_proper_type(item), AnyType)
        wider = [*container.args[:-1], item if is_unknown else join_types(container.args[-1], item)]
        if wider[-1] != container.args[-1]:
            variable.type = container.copy_modified(args=wider)
            self._api.binder.cleanse(target)

    def retype(self, target: Expression, variable: nodes.Var, declared: Type, here: Type) -> None:
        """Give a variable another type, both as it is declared and as it is narrowed here."""
        variable.type = declared
        self._api.binder.cleanse(target)
        self._api.binder.put(target, here)


def is_defined_with_library(plugin: Plugin, fullname: str) -> bool:
    """Whether the module in which a class stands imports typedgrad."""
    modules = plugin._modules or {}
    while fullname := fullname.rpartition(".")[0]:
        if fullname in modules:
            return imports_library(modules[fullname])
    return False


def default_power(ctx: MethodContext) -> Type:
    """`int ** int` as mypy has it, by a hook of its own that ours displaces."""
    return int_pow_callback(ctx)


def subexpressions(node: nodes.Node) -> list[Expression]:
    return get_subexpressions(node)
