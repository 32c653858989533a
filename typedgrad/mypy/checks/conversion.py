"""`model.to(device, dtype)`: the type of the converted copy, which must not be thrown away."""

import re

from mypy import errorcodes
from mypy.errors import ErrorInfo
from mypy.nodes import ExpressionStmt, TypeInfo, Var
from mypy.plugin import MethodContext
from mypy.types import (
    Instance,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.checks.layers import is_layer
from typedgrad.mypy.internals import statements
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.reading import parameters
from typedgrad.rules import conversion as rules
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.joins import dtypes_of
from typedgrad.rules.registry import find_layer
from typedgrad.rules.spec import FLOAT

_OVERRIDE_OF_TO = re.compile(rf'of "to" .*supertype "({re.escape(paths.MODULE)}|Module)"')


def to(ctx: MethodContext) -> Type:
    site = Site(ctx)
    given = {
        name: types[0]
        for name, types in zip(ctx.callee_arg_names, ctx.arg_types, strict=True)
        if name and types and not isinstance(get_proper_type(types[0]), NoneType)
    }
    body = statements(site.checker.body())
    if any(isinstance(s, ExpressionStmt) and s.expr is ctx.context for s in body):
        site.report(rules.thrown_away(moves="device" in given), "to")
    if site.arguments() is None:  # They came from `**options`.
        return ctx.default_return_type
    conversion = _Conversion(site, given)
    try:
        rules.need_float(conversion.dtype)
    except MismatchError as error:
        site.report(error, "to")
        return ctx.default_return_type
    made = conversion.of(ctx.type)
    return made if walk.derives(made, paths.MODULE) else ctx.default_return_type


def is_about_own_to(info: ErrorInfo) -> bool:
    """A model may have a `to` of its own with any signature, since typedgrad never calls it."""
    error = info.parent_error or info
    return error.code is errorcodes.OVERRIDE and bool(_OVERRIDE_OF_TO.search(error.message))


class _Conversion:
    def __init__(self, site: Site, given: dict[str, Type]) -> None:
        self._types, self._given = site.types, given
        values = {name: site.types.value(t) for name, t in given.items()}
        # None where it is not known, or may be None and so stay as it is.
        known = {
            name: value
            for name, value in values.items()
            if isinstance(value, str) and len(walk.alternatives(given[name])) == 1
        }
        self.device, self.dtype = known.get("device"), known.get("dtype")
        self._fixed: dict[TypeInfo, bool] = {}

    def of(self, t: Type, is_member: bool = False) -> Type:
        """In the type of a class's member, the class's own type variables stay."""
        return walk.rewrite(t, lambda part: self._part(part, is_member))

    def _part(self, t: ProperType, is_member: bool) -> Type | None:
        if isinstance(t, Instance) and t.type.has_base(paths.MODULE):
            if self._is_fixed(t.type):
                return self._types.instance(paths.SOME_MODULE)
            return self._layer(t, is_member) if is_layer(t) else None
        if isinstance(t, TypeVarType) and (is_member or not walk.is_slot_variable(t)):
            return t
        if not isinstance(t, Instance | TypeVarType):
            return None
        bound = t.upper_bound if isinstance(t, TypeVarType) else t
        if "device" in self._given and walk.derives(bound, paths.DEVICE):
            old = self._types.device(t)
            return t if old in (None, self.device) else self._types.write_device(self.device)
        if "dtype" in self._given and walk.derives(bound, "numpy.generic"):
            dtypes = dtypes_of(self._types.dtype(t))
            if dtypes == {self.dtype} or dtypes.isdisjoint(FLOAT.dtypes):
                return t
            return self._types.write_dtype(self.dtype if dtypes <= FLOAT.dtypes else None)
        return None

    def _layer(self, t: Instance, is_member: bool) -> Instance:
        """Its last type argument holds its constructor's arguments, in the order of its rule's."""
        args = [self.of(arg, is_member) for arg in t.args]
        rule, configs = find_layer(t.type.name), walk.definite(args[-1])
        if not is_member and rule and len(configs) == 1 and isinstance(configs[0], TupleType):
            named = zip(parameters(rule), configs[0].items, strict=True)
            items = [self._option(name, item) for name, item in named]
            args[-1] = walk.or_any(self._types.tuple_type(items))
        return t.copy_modified(args=args)

    def _option(self, name: str, old: Type) -> Type:
        if name not in self._given:
            return old
        return self._given[name] if getattr(self, name) else walk.ANY_TYPE

    def _is_fixed(self, cls: TypeInfo) -> bool:
        """Whether the class itself names what changes, as it does with `nn.Linear(4, 2)` in an
        annotated constructor. The copy's type cannot then be that class without lying."""
        if cls not in self._fixed:
            self._fixed[cls] = False  # It may hold modules of its own kind.
            own = [base for base in cls.mro if not paths.in_library(base.fullname)]
            members = [
                symbol
                for base in own
                for name, symbol in base.names.items()
                if name != "__init__" and base.fullname != "builtins.object"
            ]
            is_pending = any(isinstance(x.node, Var) and x.type is None for x in members)
            types = [x.type for x in members if x.type is not None]
            types += [base for one in own for base in one.bases]
            self._fixed[cls] = is_pending or any(
                self.of(t, is_member=True) != walk.rewrite(t, lambda part: None) for t in types
            )
        return self._fixed[cls]
