"""The two hooks of a call: one loosens its signature for mypy, and one then checks it."""

import collections
from typing import NamedTuple

from mypy.nodes import Context, SymbolTableNode, TypeInfo
from mypy.plugin import FunctionSigContext, MethodContext, MethodSigContext
from mypy.types import (
    CallableType,
    Instance,
    LiteralType,
    Overloaded,
    TupleType,
    Type,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.checks import calls, changes, layers, ops, pytorch_hints
from typedgrad.mypy.checks.contracts import loosened, own_variables
from typedgrad.mypy.internals import Checker
from typedgrad.mypy.recent import Memory
from typedgrad.mypy.source import names
from typedgrad.mypy.source.call_site import CallContext, Site
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.writing import unwrapped
from typedgrad.rules.registry import find_rule

SignatureContext = FunctionSigContext | MethodSigContext


class Callee(NamedTuple):
    fullname: str
    symbol: SymbolTableNode | None  # None for a local function, which cannot be looked up.
    cls: TypeInfo | None = None  # That of the receiver, for a method.

    @property
    def name(self) -> str:
        return self.fullname.rpartition(".")[2].partition("@")[0]


class _Loosened(NamedTuple):
    where: Context
    declared: CallableType
    checked: CallableType


_signatures: Memory[tuple[CallableType, CallableType] | None] = Memory()
_results: Memory[Type] = Memory()


class Calls:
    def __init__(self) -> None:
        # A call hook is not told the signature, so the signature hook leaves it here.
        self._recent: collections.deque[_Loosened] = collections.deque(maxlen=1024)

    def loosen(self, ctx: SignatureContext, callee: Callee) -> CallableType:
        signature = ctx.default_signature
        symbol = callee.symbol
        if symbol and paths.in_library(symbol.fullname or ""):
            refused = pytorch_hints.without_keyword(ctx, callee.name, symbol.type)
            if refused is not None:
                return refused
        is_same_everywhere = callee.cls is None and paths.in_library(callee.fullname)
        key = None if is_same_everywhere else Checker(ctx.api).scope(), callee.fullname, signature
        if key not in _signatures:
            is_ours = _is_ours(ctx, callee)
            _signatures.keep(key, (signature, _for_mypy(ctx, callee)) if is_ours else None)
        if (both := _signatures[key]) is None:
            return signature
        self._recent.append(_Loosened(ctx.context, *both))
        return both[1]

    def check(self, ctx: CallContext, callee: Callee) -> Type:
        entry = self._recall(ctx)
        if entry is None:
            return ctx.default_return_type
        site, faults = Site(ctx, entry.checked), Site.faults
        key = callee.fullname, entry.declared, ctx.default_return_type, site.facts()
        if (result := _results.get(key)) is not None:
            return result
        result = site.run(lambda site: _call(site, ctx, callee, entry.declared))
        # mypy drops the messages of most visits, so a fault must be reported at each.
        return _results.keep(key, result) if Site.faults == faults else result

    def _recall(self, ctx: CallContext) -> _Loosened | None:
        """The signature that was loosened for this call; of overloads, the one being tried."""
        fitting = None
        for entry in reversed(self._recent):
            if entry.where is ctx.context and entry.declared.arg_names == ctx.callee_arg_names:
                if entry.declared.ret_type is ctx.default_return_type:
                    return entry
                fitting = fitting or entry
            elif fitting and entry.where is not ctx.context:
                break
        return fitting


def _for_mypy(ctx: SignatureContext, callee: Callee) -> CallableType:
    checked = ctx.default_signature
    if checked.variables:
        checked = loosened(checked, own_variables(checked))
    declared = get_proper_type(callee.symbol.type) if callee.symbol else None
    if isinstance(declared, Overloaded) and _is_op(callee):
        checked = _with_any_options(checked, declared.items[-1])
    return checked


def _is_ours(ctx: SignatureContext, callee: Callee) -> bool:
    signature = ctx.default_signature
    if signature.is_type_obj() and signature.type_object().fullname != callee.fullname:
        return False  # A class held in a variable: no call hook would follow under this name.
    if callee.cls and callee.cls.has_base(paths.VARIABLE):
        return True
    parts = walk.parts(signature)
    if any(walk.is_variable(part) or walk.derives(part, paths.MODULE) for part in parts):
        return True
    if not any(isinstance(part, Instance) and walk.has_sizes(part.type) for part in parts):
        return False
    is_plain = not any(paths.in_library(variable.fullname) for variable in signature.variables)
    return not is_plain or Checker(ctx.api).uses_library()


def _with_any_options(overload: CallableType, general: CallableType) -> CallableType:
    """An overload of an op that takes what the general one does in place of constants and tuples.

    When a rule fails them all, mypy repeats the first that looks alike, and must not refuse it.
    """
    wider = dict(zip(general.arg_names, general.arg_types, strict=True))
    types = list(overload.arg_types)
    for position, name in enumerate(overload.arg_names):
        parts = walk.parts(types[position], into_variables=False)
        is_narrow = any(isinstance(part, LiteralType | TupleType) for part in parts)
        if is_narrow and name and name in wider and not walk.type_variables(wider[name]):
            types[position] = wider[name]
    return overload.copy_modified(arg_types=types)


def _call(site: Site, ctx: CallContext, callee: Callee, signature: CallableType) -> Type:
    if site.reads_rebound_name():
        return calls.forgotten(site, unwrapped(ctx.default_return_type))
    if isinstance(ctx, MethodContext):
        return _method(site, ctx, callee, signature)
    return _function(site, callee, signature, ctx.default_return_type)


def _function(site: Site, callee: Callee, signature: CallableType, result: Type) -> Type:
    made = get_proper_type(result)
    if signature.is_type_obj():
        if isinstance(made, Instance) and layers.is_layer(made):
            return layers.construct(site, signature, made)
        return changes.as_built(site, calls.checked_call(site, signature, result, callee.name))
    if callee.symbol and _is_op(callee):
        return ops.op_call(site, callee.name, callee.symbol.type, result, None)
    return calls.checked_call(site, signature, result, callee.name)


def _is_op(callee: Callee) -> bool:
    if callee.cls:
        name = callee.symbol.fullname if callee.symbol else None
        return callee.cls.has_base(paths.VARIABLE) and paths.in_library(name or "")
    may_be = paths.in_library(callee.fullname) and not callee.fullname.startswith(paths.WITHOUT_OPS)
    return may_be and find_rule(callee.name) is not None


def _method(site: Site, ctx: MethodContext, callee: Callee, signature: CallableType) -> Type:
    result, receiver, name = ctx.default_return_type, ctx.type, callee.name
    assert callee.cls and callee.symbol
    if walk.is_variable(receiver) and _is_op(callee):
        return ops.op_call(site, name, callee.symbol.type, result, receiver)
    if callee.cls.has_base(paths.ELEMENTWISE_OP) and name == "__call__":
        return ops.formula_call(site, result)
    if site.whole(receiver) is not receiver:
        site.is_silent = True  # One of several modules, each of which may get an input of its own.
    if name == "_replace" and isinstance(receiver, TupleType):
        return calls.forgotten(site, result)
    if name not in ("__call__", "forward"):
        return calls.checked_call(site, signature, result, f"{callee.cls.name}.{name}")
    if callee.cls.has_base(paths.MODULE) and names.has_changing_hook(site.checker):
        return calls.forgotten(site, result)  # Only `infer/` can tell which module has it.
    if isinstance(receiver, Instance) and layers.is_layer(receiver):
        return layers.call(site, receiver, signature, result)
    return calls.checked_call(site, signature, result, callee.cls.name)
