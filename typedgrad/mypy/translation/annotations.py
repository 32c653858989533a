"""Reads annotations: `Variable[...]`, shapes, bare numbers, quoted arithmetic and jaxtyping."""

import functools
from collections.abc import Callable, Iterator, Sequence

from mypy import errorcodes, nodes
from mypy.nodes import TypeAlias, TypeInfo, Var
from mypy.plugin import AnalyzeTypeContext
from mypy.types import (
    AnyType,
    EllipsisType,
    Instance,
    LiteralType,
    PlaceholderType,
    RawExpressionType,
    TupleType,
    Type,
    TypeOfAny,
    TypeVarType,
    UnboundType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.internals import Analysis
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.reading import text_of
from typedgrad.mypy.translation.walk import ANY_TYPE
from typedgrad.mypy.translation.writing import Translator
from typedgrad.rules.patterns import JAXTYPING_DTYPES, Pattern, parse_axes
from typedgrad.rules.sizes import UNKNOWN, Size, named, names_in, parse_size, substitute

_ORDER = "write Variable[dtype, shape, device], as in Variable[f32, D2[B, 784], CPU]"
_SIZES = 'write a whole number, a name such as B, Any, or arithmetic in quotes, as in "H // 2"'


class Malformed(Exception):
    """An annotation cannot be read. The message says how to write it."""


class Annotation:
    """One name in an annotation, with its arguments. Each public method is a hook."""

    def __init__(self, ctx: AnalyzeTypeContext, plainly: Callable[[Analysis, UnboundType], Type]):
        self._ctx = ctx
        self._written = ctx.type
        self._analysis = Analysis(ctx)
        self._types = Translator(self._analysis.modules)
        self._plainly = functools.partial(plainly, self._analysis)

    def read(self, how: Callable[["Annotation"], Type]) -> Type:
        try:
            return how(self)
        except Malformed as error:
            self._ctx.api.fail(str(error), self._written, code=errorcodes.VALID_TYPE)
            return AnyType(TypeOfAny.from_error)

    def variable(self) -> Type:
        """`Variable[...]`, `Parameter[...]` or `Buffer[...]`."""
        self._analysis.mark_values()
        args = self._written.args
        if not args:
            bare = self._plainly(self._written)
            dropped = self._jaxtyping_in_alias()
            return self._with_axes(bare, *dropped) if dropped else bare
        if len(args) > 3:
            raise Malformed(f"Variable takes 3 arguments, but got {len(args)}; {_ORDER}")
        readers = (self._dtype, self._shape, self._device)
        slots = [self._slot(read(arg)) for read, arg in zip(readers, args, strict=False)]
        return self._plainly(self._written.copy_modified(args=slots))

    def shape(self) -> Type:
        """`D2[...]` and the like."""
        node, args = self._analysis.symbol(self._written.name), self._written.args
        rank = paths.RANKS.get(node.fullname) if node else None
        if not args:
            return ANY_TYPE if rank is None else self._unknown_sizes(rank)
        axes = [self._axis(arg) for arg in args]
        runs = sum(isinstance(axis, UnpackType) for axis in axes)
        if rank is None and runs > 1:
            raise Malformed("DN takes one run of axes, as in DN[*Lead, 512]")
        if rank is not None and (runs or len(axes) != rank):
            fix = "use DN for any leading axes" if runs else "write Any for one that is unknown"
            raise Malformed(f"D{rank} takes {rank} sizes, but got {len(axes)}; {fix}")
        return self._types.tuple_type(axes)

    def annotated(self) -> Type:
        """`Annotated`, which is what jaxtyping's dtypes are to mypy."""
        dtype, args = self._written.name.rpartition(".")[2], self._written.args
        first = get_proper_type(args[0]) if args else None
        node = self._analysis.symbol(first.name) if isinstance(first, UnboundType) else None
        is_ours = node is not None and (
            node.fullname in paths.VARIABLE_CLASSES or names_variable(node)
        )
        if dtype not in JAXTYPING_DTYPES or not is_ours:
            return self._plainly(self._written)
        text = _quoted(args[1]) if len(args) == 2 else None
        if text is None:
            raise Malformed(
                f'{dtype} takes its axes in quotes, as in {dtype}[Variable, "batch 784"]'
            )
        return self._with_axes(self._analysis.analyze(args[0]), dtype, text)

    def alias(self) -> Type:
        """An alias of a type that holds a Variable or a shape."""
        self._analysis.mark_values()
        node = self._analysis.symbol(self._written.name)
        assert isinstance(node, TypeAlias)
        if node.no_args and walk.is_variable(node.target):
            # mypy takes `Float32[Variable, "..."]` for another name of the bare class.
            as_class = self.variable()
            return as_class if self._written.args else node.target
        return self._with_sizes(node.alias_tvars, lambda size: size)

    def generic(self) -> Type:
        """A class with sizes or a device among its parameters, such as `nn.Linear[784, 10]`."""
        node = self._analysis.symbol(self._written.name)
        assert isinstance(node, TypeInfo)
        if not (node.has_base(paths.MODULE) or self._analysis.uses_library()):
            return self._plainly(self._written)
        if self._written.args:
            self._analysis.mark_values()
        return self._with_sizes(node.defn.type_vars, walk.or_any)

    def type_variable(self) -> Type:
        """Lets a parameter such as `hidden: Hidden` have a default."""
        node = self._analysis.symbol(self._written.name)
        if isinstance(node, nodes.TypeVarExpr) and self._analysis.uses_library():
            self._analysis.mark_default()
        return self._plainly(self._written)

    def _with_sizes(self, parameters: Sequence[Type], wrap: Callable[[Type], Type]) -> Type:
        args = list(self._written.args)
        for position, (parameter, arg) in enumerate(zip(parameters, args, strict=False)):
            if not isinstance(parameter, TypeVarType):
                break
            if walk.is_size_variable(parameter):
                args[position] = wrap(self._size(arg))
            elif walk.stands_for(parameter, paths.DEVICE):
                args[position] = self._device(arg)
        return self._plainly(self._written.copy_modified(args=args) if args else self._written)

    def _slot(self, t: Type) -> Type:
        is_own = isinstance(t, TypeVarType) and t.id.namespace in paths.VARIABLE_CLASSES
        return t if is_own or isinstance(get_proper_type(t), AnyType) else self._types.known(t)

    def _class_in(self, arg: Type) -> Type | None:
        """The type, unless it is a number, or a string such as "cpu" that names nothing."""
        t = get_proper_type(arg)
        is_text = (
            isinstance(t, UnboundType) and t.original_str_expr and not self._analysis.symbol(t.name)
        )
        return None if is_text or _is_raw(arg) else self._analysis.analyze(arg)

    def _dtype(self, arg: Type) -> Type:
        t = self._class_in(arg)
        if t is None or not _may_be(t, "numpy.generic"):
            raise Malformed(f"{_shown(arg)} is not a dtype such as f32 or i64; {_ORDER}")
        return t

    def _device(self, arg: Type) -> Type:
        t = self._class_in(arg)
        if t is None or not _may_be(t, paths.DEVICE):
            raise Malformed(f"{_shown(arg)} is not a device such as CPU or Dev; {_ORDER}")
        proper = get_proper_type(t)
        return (
            ANY_TYPE if isinstance(proper, Instance) and proper.type.fullname == paths.DEVICE else t
        )

    def _shape(self, arg: Type) -> Type:
        t = self._number_or_type(arg)
        rank = _constant(t)
        if type(rank) is int and 0 <= rank < len(paths.RANKS):
            return self._unknown_sizes(rank)
        options = walk.alternatives(t)
        is_tuple = (isinstance(o, TupleType) or _may_be(o, "builtins.tuple") for o in options)
        if _is_raw(arg) or not all(is_tuple) or walk.is_size_variable(t):
            raise Malformed(f"{_shown(arg)} is not a shape such as D2 or D2[B, 784]; {_ORDER}")
        return t

    def _number_or_type(self, arg: Type) -> Type:
        if not _is_raw(arg):
            return self._analysis.analyze(arg)
        self._analysis.withdraw_error(arg)
        return arg

    def _unknown_sizes(self, rank: int) -> Type:
        return self._types.tuple_type([self._types.instance("builtins.int")] * rank)

    def _axis(self, arg: Type) -> Type:
        if isinstance(arg, EllipsisType):
            raise Malformed("a shape does not take ...; write DN[*Lead, 512] for any leading axes")
        size = self._size(arg)
        return self._types.instance("builtins.int") if size is ANY_TYPE else size

    def _size(self, arg: Type) -> Type:
        written = get_proper_type(arg)
        if isinstance(written, UnboundType) and not written.args:
            node = self._analysis.symbol(written.name)
            if isinstance(node, Var) and node.fullname not in _ANY_NAMES:
                self._analysis.withdraw_error(written)
                return self._types.write_size(self._named_size(written.name))
            if node is None and written.original_str_expr:
                return self._arithmetic(written.original_str_expr)
        t = self._number_or_type(arg)
        constant = _constant(t)
        if isinstance(constant, str):
            return self._arithmetic(constant)
        if type(constant) is int and constant >= 0:
            return self._types.write_size(constant)
        if isinstance(get_proper_type(t), AnyType):
            return ANY_TYPE
        if constant is not None or not (isinstance(t, UnpackType) or _may_be(t, "builtins.int")):
            raise Malformed(f"{_shown(arg)} is not a size; {_SIZES}")
        return t

    def _arithmetic(self, text: str) -> Type:
        try:
            size = parse_size(text)
        except ValueError as error:
            raise Malformed(str(error)) from None
        values = {name: self._named_size(name) for name in sorted(names_in(size))}
        return self._types.write_size(substitute(size, values))

    def _named_size(self, name: str) -> Size:
        node = self._analysis.symbol(name)
        if isinstance(node, Var) and type(node.final_value) is int:
            return node.final_value
        if isinstance(node, Var):
            raise Malformed(f"{name} is a variable; to use it as a size, write {name}: Final = ...")
        variable = self._analysis.bound_variable(name)
        if variable is None and isinstance(node, nodes.TypeVarExpr) and self._analysis.is_early:
            return UNKNOWN
        if not isinstance(variable, TypeVarType):
            raise Malformed(
                f"the size {name} is not bound here; a quoted name must be a TypeVar that also "
                f'appears unquoted, as in D2[{name}, "{name} // 2"]'
            )
        return named(self._types.name(variable))

    def _with_axes(self, base: Type, dtype: str, text: str) -> Type:
        try:
            pattern = Pattern(JAXTYPING_DTYPES[dtype], parse_axes(text))
        except ValueError as error:
            raise Malformed(str(error)) from None
        for name in pattern.names():
            if variable := self._analysis.bound_variable(name):
                self._types.name(variable)
        base = get_proper_type(base)
        if not isinstance(base, Instance) or base.type.fullname not in paths.VARIABLE_CLASSES:
            return base
        written = self._types.write(pattern, base.type)
        return written.copy_modified(args=[*written.args[:2], *(base.args[2:] or [ANY_TYPE])])

    def _jaxtyping_in_alias(self) -> tuple[str, str] | None:
        """The dtype and the axes around this `Variable`, which mypy drops from an alias."""
        statement = self._analysis.statement
        if not isinstance(statement, nodes.AssignmentStmt):
            return None
        here = (self._written.line, self._written.column)
        for index in _subscripts(statement.rvalue):
            dtype = getattr(index.base, "name", "")
            args = index.index.items if isinstance(index.index, nodes.TupleExpr) else []
            is_around = len(args) == 2 and (args[0].line, args[0].column) == here
            if is_around and dtype in JAXTYPING_DTYPES and isinstance(args[1], nodes.StrExpr):
                return dtype, args[1].value
        return None


_ANY_NAMES = ("typing.Any", "typing_extensions.Any")


def names_variable(node: object) -> bool:
    """Whether a symbol is an alias that holds a Variable."""
    return isinstance(node, TypeAlias) and walk.mentions_variable(node.target)


def _subscripts(value: nodes.Expression) -> Iterator[nodes.IndexExpr]:
    inner: Sequence[nodes.Expression] = ()
    if isinstance(value, nodes.IndexExpr):
        yield value
        inner = [value.index]
    elif isinstance(value, nodes.TupleExpr | nodes.ListExpr):
        inner = value.items
    elif isinstance(value, nodes.OpExpr):
        inner = [value.left, value.right]
    for part in inner:
        yield from _subscripts(part)


def _is_raw(t: Type) -> bool:
    """Whether mypy would refuse it as a type: a number, a string, or other syntax."""
    t = get_proper_type(t)
    return not isinstance(t, UnboundType | UnpackType | UnionType)


def _constant(t: Type) -> object:
    t = get_proper_type(t)
    if isinstance(t, RawExpressionType):
        return t.literal_value
    return t.value if isinstance(t, LiteralType) else None


def _quoted(t: Type) -> str | None:
    constant = _constant(t)
    return constant if isinstance(constant, str) else getattr(t, "original_str_expr", text_of(t))


def _may_be(t: Type, base: str) -> bool:
    """False if the type surely does not derive from `base`."""
    return all(
        isinstance(option, AnyType | PlaceholderType | TypeVarType | UnboundType)
        or walk.derives(option.fallback if isinstance(option, LiteralType) else option, base)
        for option in walk.alternatives(t)
    )


def _shown(t: Type) -> str:
    t = get_proper_type(t)
    if isinstance(t, UnboundType):
        return t.name
    return "this expression" if _constant(t) is None else repr(_constant(t))
