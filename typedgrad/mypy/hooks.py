"""Decides from a name which hook runs. Names that have nothing to do with typedgrad get none."""

import functools
import sys
from collections.abc import Callable
from typing import TypeVar

from mypy import nodes
from mypy.nodes import SymbolTableNode, TypeInfo
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    MethodContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import CallableType, Instance, Type, UnboundType

from typedgrad.mypy import internals, paths
from typedgrad.mypy.checks import (
    calls,
    changes,
    classes,
    conversion,
    einops,
    layers,
    numbers,
    statements,
)
from typedgrad.mypy.dispatch import Callee, Calls, SignatureContext
from typedgrad.mypy.following import Follower
from typedgrad.mypy.internals import Analysis
from typedgrad.mypy.messages import Editor, note_internal_error
from typedgrad.mypy.recent import Memory
from typedgrad.mypy.source.call_site import CallContext, Site
from typedgrad.mypy.translation import annotations, walk
from typedgrad.mypy.translation.annotations import Annotation

_AnyContext = (
    AnalyzeTypeContext | ClassDefContext | AttributeContext | SignatureContext | CallContext
)
_Context = TypeVar("_Context", bound=_AnyContext)
_Result = TypeVar("_Result")
Hook = Callable[[_Context], _Result] | None

_FOREIGN = sys.stdlib_module_names | {"numpy", "_typeshed", "typing_extensions", "mypy"}
_ANNOTATIONS: dict[str, Callable[[Annotation], Type]] = {
    **dict.fromkeys(paths.VARIABLE_CLASSES, Annotation.variable),
    **dict.fromkeys([*paths.RANKS, paths.ANY_RANK], Annotation.shape),
    **dict.fromkeys(["typing.Annotated", "typing_extensions.Annotated"], Annotation.annotated),
}
_FUNCTIONS: dict[str, Callable[[FunctionContext], Type]] = {
    internals.RESULT: statements.returned,
    internals.ASSIGNMENT: statements.assigned,
    internals.DEFAULT: statements.defaulted,
    paths.CHECKPOINT: calls.as_if_direct,
    "builtins.len": numbers.length,
    **dict.fromkeys(["dataclasses.replace", "copy.replace"], changes.replace),
    **{name: functools.partial(numbers.arithmetic, name=name) for name in numbers.ON_A_UNION},
    **{path: functools.partial(einops.call, name=name) for path, name in einops.CHECKED.items()},
    **dict.fromkeys(einops.UNCHECKED, einops.without_sizes),
}
_METHODS: dict[str, Callable[[MethodContext], Type]] = {
    **{name: functools.partial(numbers.operation, name=name) for name in numbers.OPERATIONS},
    **{name: functools.partial(classes.store, method=name) for name in classes.STORING},
    "builtins.tuple.__getitem__": numbers.shape_item,
    paths.SEQUENTIAL_GET: layers.member,
}
# Only callees that were found are remembered, since a name's type may not be inferred yet.
_callees: Memory[Callee] = Memory()


class TypedgradPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._passing = False  # Whether the next name in an annotation is left to mypy.
        self._calls = Calls()
        self._follower = Follower(options)
        self._editor = Editor(options, self._follower.give_way)
        Memory.clear_all()

    def set_modules(self, modules: dict[str, nodes.MypyFile]) -> None:
        super().set_modules(modules)
        self._editor.watch(modules)

    def get_additional_deps(self, file: nodes.MypyFile) -> list[tuple[int, str, int]]:
        Memory.clear_all()  # This is the one hook that tells of a file that was read anew.
        self._editor.watch(self._modules or {})
        self._follower.update()
        return []

    def report_config_data(self, ctx: ReportConfigContext) -> list[str] | None:
        return self._follower.digest(ctx.path)

    def _guarded(
        self, hook: Callable[[_Context], _Result], otherwise: Callable[[_Context], _Result]
    ) -> Callable[[_Context], _Result]:
        """A fault in the plugin costs one check, never the run."""

        def guarded(ctx: _Context) -> _Result:
            try:
                return hook(ctx)
            except Exception as error:
                note_internal_error(ctx.api, error, _line_of(ctx))
                return otherwise(ctx)

        return guarded

    def _lookup(self, fullname: str) -> SymbolTableNode | None:
        is_foreign = fullname.partition(".")[0] in _FOREIGN
        return None if is_foreign else self.lookup_fully_qualified(fullname)

    def get_type_analyze_hook(self, fullname: str) -> Hook[AnalyzeTypeContext, Type]:
        if self._passing:
            self._passing = False
            return None
        how = _ANNOTATIONS.get(fullname) or self._reader_for(fullname)
        if how is None:
            return None

        def plainly(ctx: AnalyzeTypeContext) -> Type:
            return self._plainly(Analysis(ctx), ctx.type)

        def read(ctx: AnalyzeTypeContext) -> Type:
            return (
                plainly(ctx) if Analysis(ctx).is_value else Annotation(ctx, self._plainly).read(how)
            )

        return self._guarded(read, plainly)

    def _reader_for(self, fullname: str) -> Callable[[Annotation], Type] | None:
        if fullname.partition(".")[0] in _FOREIGN:
            return None
        symbol = self.lookup_fully_qualified(fullname)
        node = symbol.node if symbol else None
        if isinstance(node, nodes.TypeAlias):
            has_sizes = any(map(walk.is_size_variable, node.alias_tvars))
            return Annotation.alias if has_sizes or annotations.names_variable(node) else None
        if isinstance(node, TypeInfo):
            return Annotation.generic if walk.has_sizes(node) else None
        is_local = node is None  # Such as the B of Python 3.12's `def f[B: int]`.
        return Annotation.type_variable if is_local or isinstance(node, nodes.TypeVarExpr) else None

    def _plainly(self, analysis: Analysis, annotation: UnboundType) -> Type:
        self._passing = True
        try:
            return analysis.analyze_plainly(annotation)
        finally:
            self._passing = False

    def get_customize_class_mro_hook(self, fullname: str) -> Hook[ClassDefContext, None]:
        if fullname in paths.VARIABLE_CLASSES:
            return lambda ctx: internals.make_covariant(ctx.cls)
        if not internals.is_defined_with_library(self, fullname):
            return None
        return self._guarded(lambda ctx: classes.take_notes(ctx.cls), lambda ctx: None)

    def get_attribute_hook(self, fullname: str) -> Hook[AttributeContext, Type]:
        hook: Callable[[AttributeContext], Type]
        if fullname in numbers.PROPERTIES:
            hook = functools.partial(numbers.variable_property, name=fullname.rpartition(".")[2])
        elif variable := self._followed(fullname):
            hook = functools.partial(changes.attribute, variable=variable)
        else:
            return None
        return self._guarded(hook, lambda ctx: ctx.default_attr_type)

    def _followed(self, fullname: str) -> nodes.Var | None:
        symbol = self._lookup(fullname)
        node = symbol.node if symbol else None
        return node if isinstance(node, nodes.Var) and classes.is_followed(node) else None

    def get_function_signature_hook(self, fullname: str) -> Hook[SignatureContext, CallableType]:
        if fullname == paths.CHECKPOINT:
            return self._guarded(calls.taking_anything, _unchanged_signature)
        return self._loosening(self._function(fullname))

    def get_method_signature_hook(self, fullname: str) -> Hook[SignatureContext, CallableType]:
        if fullname in numbers.WITH_A_VARIABLE:
            return self._guarded(numbers.take_variable, _unchanged_signature)
        return self._loosening(self._method(fullname))

    def get_function_hook(self, fullname: str) -> Hook[FunctionContext, Type]:
        if fullname in _FUNCTIONS:
            return self._guarded(_FUNCTIONS[fullname], lambda ctx: ctx.default_return_type)
        return self._checking(self._function(fullname))

    def get_method_hook(self, fullname: str) -> Hook[MethodContext, Type]:
        if fullname in _METHODS:
            return self._guarded(_METHODS[fullname], lambda ctx: ctx.default_return_type)
        if self._is_module_to(fullname):
            return self._guarded(conversion.to, lambda ctx: ctx.default_return_type)
        return self._checking(self._method(fullname))

    def _is_module_to(self, fullname: str) -> bool:
        """A method hook is asked for under the receiver's class."""
        owner, _, name = fullname.rpartition(".")
        cls = getattr(self._lookup(owner), "node", None) if name == "to" else None
        member = cls.get(name) if isinstance(cls, TypeInfo) else None
        return member is not None and member.fullname == paths.MODULE_TO

    def _function(self, fullname: str) -> Callee | None:
        if "." not in fullname:
            return Callee(fullname, None) if fullname.isidentifier() else None
        if known := _callees.get((fullname, "function")):
            return known
        symbol = self._lookup(fullname)
        if symbol and isinstance(cls := symbol.node, TypeInfo):
            constructor = cls.get("__new__" if cls.is_named_tuple else "__init__")
            is_ours = walk.has_sizes(cls) or _is_relevant(constructor)
        else:
            is_ours = _is_relevant(symbol)
        return _callees.keep((fullname, "function"), Callee(fullname, symbol)) if is_ours else None

    def _method(self, fullname: str) -> Callee | None:
        if known := _callees.get((fullname, "method")):
            return known
        owner, _, name = fullname.rpartition(".")
        symbol = self._lookup(owner)
        if not symbol or not isinstance(cls := symbol.node, TypeInfo):
            return None
        member = cls.get(name)
        if member is None:
            return None
        is_call = name == "__call__" and paths.in_library(member.fullname or "")
        is_ours = is_call or cls.has_base(paths.VARIABLE) or _is_relevant(member)
        return (
            _callees.keep((fullname, "method"), Callee(fullname, member, cls)) if is_ours else None
        )

    def _loosening(self, callee: Callee | None) -> Hook[SignatureContext, CallableType]:
        if callee is None:
            return None
        loosen = functools.partial(self._calls.loosen, callee=callee)
        return self._guarded(loosen, _unchanged_signature)

    def _checking(self, callee: Callee | None) -> Hook[CallContext, Type]:
        if callee is None:
            return None
        return self._guarded(functools.partial(self._calls.check, callee=callee), _unknown_result)


def _line_of(ctx: _AnyContext) -> int:
    if isinstance(ctx, AnalyzeTypeContext):
        return ctx.type.line
    return ctx.cls.line if isinstance(ctx, ClassDefContext) else ctx.context.line


def _unchanged_signature(ctx: SignatureContext) -> CallableType:
    return ctx.default_signature


def _unknown_result(ctx: CallContext) -> Type:
    return calls.forgotten(Site(ctx), ctx.default_return_type)


def _is_relevant(symbol: SymbolTableNode | None) -> bool:
    """Whether a Variable, or a class with sizes or a device, may pass through its signature."""
    t = symbol.type if symbol else None
    return t is not None and any(
        type(part) is Instance and (part.type.has_base(paths.VARIABLE) or walk.has_sizes(part.type))
        for part in walk.parts(t, into_variables=False)
    )
