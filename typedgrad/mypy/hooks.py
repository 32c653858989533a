"""Decides from a name which hook runs. Names that have nothing to do with typedgrad get none."""

import collections
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from mypy import nodes
from mypy.nodes import Context, SymbolTableNode, TypeInfo
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    FunctionSigContext,
    MethodContext,
    MethodSigContext,
    Plugin,
)
from mypy.types import CallableType, Instance, Type, UnboundType, get_proper_type

from typedgrad.mypy import (
    annotations,
    calls,
    classes,
    internals,
    layers,
    numbers,
    ops,
    statements,
    walk,
)
from typedgrad.mypy.annotations import Annotation
from typedgrad.mypy.contracts import loosened, own_variables
from typedgrad.mypy.internals import Analysis, Checker
from typedgrad.mypy.sites import CallContext, Site

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")
SignatureContext = FunctionSigContext | MethodSigContext

_FOREIGN = sys.stdlib_module_names | {"numpy", "_typeshed", "typing_extensions", "mypy"}
_NO_OPS = ("typedgrad.rules.", "typedgrad.backends.", "typedgrad.mypy.")
_ANNOTATIONS: dict[str, Callable[[Annotation], Type]] = {
    **dict.fromkeys(walk.VARIABLE_CLASSES, Annotation.variable),
    **dict.fromkeys([*annotations.RANKS, annotations.ANY_RANK], Annotation.shape),
    **dict.fromkeys(["typing.Annotated", "typing_extensions.Annotated"], Annotation.annotated),
}
_FUNCTIONS: dict[str, Callable[[FunctionContext], Type]] = {
    internals.RETURN: statements.returned,
    internals.YIELD: statements.returned,
    internals.ASSIGNMENT: statements.assigned,
    internals.DEFAULT: statements.defaulted,
    "builtins.len": numbers.length,
}


class _Loosened(NamedTuple):
    where: Context
    declared: CallableType
    checked: CallableType


class TypedgradPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._passing = False  # Whether the next name in an annotation is left to mypy.
        # A call hook is not told the signature, so the signature hook leaves it here.
        self._loosened: collections.deque[_Loosened] = collections.deque(maxlen=1024)

    def _guarded(
        self, hook: Callable[[_Context], _Result], otherwise: Callable[[_Context], _Result]
    ) -> Callable[[_Context], _Result]:
        """A fault in the plugin costs one check, never the run. `--show-traceback` shows it."""

        def guarded(ctx: _Context) -> _Result:
            try:
                return hook(ctx)
            except Exception:
                if self.options.show_traceback or self.options.raise_exceptions:
                    raise
                return otherwise(ctx)

        return guarded

    def _lookup(self, fullname: str) -> SymbolTableNode | None:
        is_foreign = fullname.partition(".")[0] in _FOREIGN
        return None if is_foreign else self.lookup_fully_qualified(fullname)

    def _member(self, fullname: str) -> tuple[TypeInfo, SymbolTableNode] | None:
        owner, _, name = fullname.rpartition(".")
        symbol = self._lookup(owner)
        cls = symbol.node if symbol else None
        member = cls.get(name) if isinstance(cls, TypeInfo) else None
        return (cls, member) if member and isinstance(cls, TypeInfo) else None

    # Annotations and classes

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if self._passing:
            self._passing = False
            return None
        how = _ANNOTATIONS.get(fullname) or self._reader_for(fullname)
        if how is None:
            return None
        return self._guarded(
            lambda ctx: Annotation(ctx, self._plainly).read(how),
            lambda ctx: self._plainly(Analysis(ctx), ctx.type),
        )

    def _reader_for(self, fullname: str) -> Callable[[Annotation], Type] | None:
        if fullname.partition(".")[0] in _FOREIGN:
            return None
        symbol = self.lookup_fully_qualified(fullname)
        node = symbol.node if symbol else None
        if isinstance(node, nodes.TypeAlias):
            has_sizes = any(map(walk.is_size_variable, node.alias_tvars))
            return Annotation.alias if has_sizes or annotations.names_variable(node) else None
        if isinstance(node, TypeInfo):
            return Annotation.generic if _has_own_parameters(node) else None
        is_local = node is None  # As the parameters in Python 3.12's `def f[B: int]` are.
        return Annotation.type_variable if is_local or isinstance(node, nodes.TypeVarExpr) else None

    def _plainly(self, analysis: Analysis, annotation: UnboundType) -> Type:
        self._passing = True
        try:
            return analysis.analyze_plainly(annotation)
        finally:
            self._passing = False

    def get_customize_class_mro_hook(
        self, fullname: str
    ) -> Callable[[ClassDefContext], None] | None:
        if fullname in walk.VARIABLE_CLASSES:
            return lambda ctx: internals.make_covariant(ctx.cls)
        tree = next((m for m in map(self._module, _prefixes(fullname)) if m), None)
        if tree is None or not internals.imports_library(tree):
            return None
        return self._guarded(lambda ctx: classes.take_notes(ctx.cls), lambda ctx: None)

    def _module(self, name: str) -> nodes.MypyFile | None:
        return internals.loaded_modules(self).get(name)

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        hook: Callable[[AttributeContext], Type]
        if fullname in numbers.PROPERTIES:
            hook = lambda ctx: numbers.variable_property(ctx, fullname.rpartition(".")[2])  # noqa: E731
        else:
            symbol = self._lookup(fullname)
            variable = symbol.node if symbol else None
            if not isinstance(variable, nodes.Var) or variable.info.fullname == walk.METHODS:
                return None
            if variable.type is None or not classes.carries_sizes(variable.type):
                return None
            hook = lambda ctx: classes.attribute(ctx, variable)  # noqa: E731
        return self._guarded(hook, lambda ctx: ctx.default_attr_type)

    # Calls

    def _takes_function(self, fullname: str) -> bool:
        if "." not in fullname:
            return fullname.isidentifier()  # A local function, which cannot be looked up.
        symbol = self._lookup(fullname)
        if symbol and isinstance(cls := symbol.node, TypeInfo):
            constructor = cls.get("__init__") if not cls.is_named_tuple else cls.get("__new__")
            return _has_own_parameters(cls) or _is_relevant(constructor)
        return _is_relevant(symbol)

    def _takes_method(self, fullname: str) -> bool:
        found = self._member(fullname)
        if found is None:
            return False
        cls, member = found
        if fullname.endswith(".__call__") and member.node and walk.in_library(member.node.fullname):
            return True
        return cls.has_base(walk.VARIABLE) or _is_relevant(member)

    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], CallableType] | None:
        return self._loosening(fullname) if self._takes_function(fullname) else None

    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[MethodSigContext], CallableType] | None:
        return self._loosening(fullname) if self._takes_method(fullname) else None

    def _loosening(self, fullname: str) -> Callable[[SignatureContext], CallableType]:
        def loosen(ctx: SignatureContext) -> CallableType:
            signature = ctx.default_signature
            if not _is_ours(ctx, fullname):
                return signature

            own = own_variables(signature)
            if signature.is_type_obj():  # A layer's `Config`.
                own += [
                    v
                    for v in signature.variables
                    if walk.in_library(v.fullname) and v.name == "Config"
                ]
            checked = loosened(signature, own)
            self._loosened.append(_Loosened(ctx.context, signature, checked))
            return checked

        return self._guarded(loosen, lambda ctx: ctx.default_signature)

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname in _FUNCTIONS:
            return self._guarded(_FUNCTIONS[fullname], _unchecked_marker)
        return self._calling(fullname) if self._takes_function(fullname) else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        hook: Callable[[MethodContext], Type]
        if fullname in numbers.ARITHMETIC:
            hook = lambda ctx: numbers.arithmetic(ctx, fullname)  # noqa: E731
        elif fullname in classes.STORING:
            hook = lambda ctx: classes.store(ctx, fullname)  # noqa: E731
        elif fullname in ("builtins.float.__rpow__", "builtins.float.__pow__"):
            hook = numbers.root
        elif fullname == "builtins.tuple.__getitem__":
            hook = numbers.shape_item
        else:
            return self._calling(fullname) if self._takes_method(fullname) else None
        return self._guarded(hook, lambda ctx: ctx.default_return_type)

    def _calling(self, fullname: str) -> Callable[[CallContext], Type]:
        return self._guarded(
            lambda ctx: self._call(ctx, fullname),
            lambda ctx: calls.forgotten(Site(ctx), ctx.default_return_type),
        )

    def _recall(self, ctx: CallContext) -> _Loosened | None:
        """The signature that was loosened for this call; of overloads, the one being tried."""
        fitting = None
        for entry in reversed(self._loosened):
            if entry.where is ctx.context and entry.declared.arg_names == ctx.callee_arg_names:
                if entry.declared.ret_type is ctx.default_return_type:
                    return entry
                fitting = fitting or entry
            elif fitting and entry.where is not ctx.context:
                break
        return fitting

    def _call(self, ctx: CallContext, fullname: str) -> Type:
        result, entry = ctx.default_return_type, self._recall(ctx)
        if entry is None:
            return result
        signature, name = entry.declared, fullname.rpartition(".")[2]
        site = Site(ctx, entry.checked)
        if isinstance(ctx, MethodContext):
            return self._method_call(site, ctx, fullname, signature)
        made = get_proper_type(result)
        if signature.is_type_obj() and isinstance(made, Instance) and layers.is_layer(made):
            return layers.construct(site, signature, made)
        is_op = walk.in_library(fullname) and not fullname.startswith(_NO_OPS)
        if is_op and not signature.is_type_obj() and ops.rule_of(name, site.checker.modules):
            symbol = self.lookup_fully_qualified(fullname)
            return ops.op_call(site, name, symbol.type if symbol else None, result, None)
        return calls.checked_call(site, signature, result, name.partition("@")[0])

    def _method_call(
        self, site: Site, ctx: MethodContext, fullname: str, signature: CallableType
    ) -> Type:
        result, name, receiver = ctx.default_return_type, fullname.rpartition(".")[2], ctx.type
        found = self._member(fullname)
        assert found is not None
        cls, member = found
        if walk.is_variable(receiver) and member.node and walk.in_library(member.node.fullname):
            return ops.op_call(site, name, member.type, result, receiver)
        if site.whole(receiver) is not receiver:
            return calls.forgotten(site, result)  # One of several modules, each for its own input.
        if name not in ("__call__", "forward"):
            return calls.checked_call(site, signature, result, name)
        if isinstance(receiver, Instance) and layers.is_layer(receiver):
            return layers.call(site, receiver, signature, result)
        subject = f"{cls.name}.forward" if cls.has_base(walk.FUNCTION) else cls.name
        return calls.checked_call(site, signature, result, subject)


def _prefixes(fullname: str) -> list[str]:
    return [fullname.rsplit(".", count)[0] for count in range(1, fullname.count(".") + 1)]


def _has_own_parameters(cls: TypeInfo) -> bool:
    variables = cls.defn.type_vars
    return any(
        walk.is_size_variable(v) or walk.is_slot_variable(v) or walk.in_library(v.fullname)
        for v in variables
    )


def _is_relevant(symbol: SymbolTableNode | None) -> bool:
    """Whether a Variable, or a class with sizes or a device, may pass through its signature."""
    t = symbol.type if symbol else None
    return t is not None and any(
        walk.is_variable(part)
        or (isinstance(part, Instance) and part.args and part.type.has_base(walk.MODULE))
        for part in walk.parts(t)
    )


def _is_ours(ctx: SignatureContext, fullname: str) -> bool:
    signature = ctx.default_signature
    if signature.is_type_obj() and signature.type_object().fullname != fullname:
        return False  # A class held in a variable: no call hook would follow under this name.
    if isinstance(ctx, MethodSigContext) and walk.is_variable(ctx.type):
        return True
    bases = (walk.VARIABLE, walk.MODULE)
    if any(walk.derives(part, base) for part in walk.parts(signature) for base in bases):
        return True
    own = own_variables(signature) if signature.is_type_obj() else []
    return any(walk.in_library(v.fullname) or Checker(ctx.api).uses_library() for v in own)


def _unchecked_marker(ctx: FunctionContext) -> Type:
    return ctx.default_return_type
