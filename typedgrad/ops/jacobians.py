"""Whole matrices of first and second derivatives, from one backward pass for each row."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from typedgrad.context import Observer, context, observing, real_work
from typedgrad.core.autograd import Alias, grad
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import Node
from typedgrad.core.modes import recording
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import converted
from typedgrad.ops.creation import arange, leaf, ones_like, zeros, zeros_like
from typedgrad.ops.joining import stack
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.rules import jacobians as rules
from typedgrad.rules.errors import DTypeError
from typedgrad.rules.values import need_differentiable


@overload
def jacobian(
    f: Callable[[Variable[F, S, Dev]], Variable],
    x: Variable[F, S, Dev],
    *,
    create_graph: bool | None = None,
) -> Variable[F, Any, Dev]: ...
@overload
def jacobian(
    f: Callable[..., Sequence[Variable]],
    x: Variable[F, S, Dev],
    *,
    create_graph: bool | None = None,
) -> tuple[Variable[F, Any, Dev], ...]: ...
@overload
def jacobian(
    f: Callable[..., Variable], x: Sequence[Variable], *, create_graph: bool | None = None
) -> tuple[Variable, ...]: ...
@overload
def jacobian(
    f: Callable[..., Sequence[Variable]], x: Sequence[Variable], *, create_graph: bool | None = None
) -> tuple[tuple[Variable, ...], ...]: ...
def jacobian(
    f: Callable[..., Any], x: Variable | Sequence[Variable], *, create_graph: bool | None = None
) -> object:
    """The derivative of each element of `y = f(x)` by each of `x`, of `y.shape + x.shape`.

    For a tuple of inputs it calls `f(*x)`, and gives a tuple; for a tuple of outputs, one result
    for each. As with any op, the result can be differentiated if `x` or something that `f` reads
    requires a gradient. `create_graph=False` saves that cost. No `grad` attribute changes.
    """
    inputs, result, differentiable = _evaluated("jacobian", f, x, create_graph)
    outputs = _listed(result, "a function that returns", "jacobian")
    blocks = [_like(x, _rows(y, inputs, differentiable)) for y in outputs]
    return _like(result, blocks)


@overload
def hessian(
    f: Callable[[Variable[F, S, Dev]], Variable],
    x: Variable[F, S, Dev],
    *,
    create_graph: bool | None = None,
) -> Variable[F, Any, Dev]: ...
@overload
def hessian(
    f: Callable[..., Variable], x: Sequence[Variable], *, create_graph: bool | None = None
) -> tuple[tuple[Variable, ...], ...]: ...
def hessian(
    f: Callable[..., Variable],
    x: Variable | Sequence[Variable],
    *,
    create_graph: bool | None = None,
) -> object:
    """The second derivatives of a function that gives one number, of `x.shape + x.shape`.

    For a tuple of inputs, block `[i][j]` is that of `x[i]` and `x[j]`. The rest is as `jacobian`.
    """
    inputs, y, differentiable = _evaluated("hessian", f, x, create_graph)
    if not isinstance(y, Variable):
        raise DTypeError(f"takes a function that returns a Variable, not {_kind(y)}", "hessian")
    for one in inputs:
        check(rules.second_derivative, y, one, one, name="hessian")
    slopes: Sequence[Variable] = [*map(zeros_like, inputs)]
    if y.requires_grad:
        slopes = grad(y, inputs, ones_like(y), create_graph=True)
    return _like(x, [_like(x, _rows(slope, inputs, differentiable)) for slope in slopes])


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _listed(value: object, role: str, name: str) -> list[Variable]:
    items: list[Any] = [*value] if isinstance(value, tuple | list) and value else [value]
    for item in items:
        if not isinstance(item, Variable):
            raise DTypeError(f"takes {role} a Variable or a tuple of them, not {_kind(item)}", name)
    return items


def _like(given: object, items: Sequence[object]) -> object:
    return items[0] if isinstance(given, Variable) else tuple(items)


def _evaluated(
    name: str, f: Callable[..., Any], x: object, create_graph: bool | None
) -> tuple[list[Variable], Any, bool]:
    """Stand-ins for the inputs, `f` of those, and whether the derivatives need a graph."""
    if not callable(f):
        raise DTypeError(f"takes a function and then its input, but got {_kind(f)} first", name)
    given, may_record = _listed(x, "as its input", name), context.recording
    for one in given:
        check(need_differentiable, one, name=name)
    # While anything observes, a jitted function runs as plain Python, and so has a gradient.
    with recording(True), observing(*context.observers or [Observer()]):
        # Through a stand-in, `f` may also read an input as a constant, or get it twice.
        inputs = [Alias()(one) if one.requires_grad else leaf(one.raw, True) for one in given]
        result = f(*inputs)
    if create_graph is None:
        create_graph = may_record and _reaches_other_leaves(result, inputs)
    return inputs, result, create_graph


def _reaches_other_leaves(result: object, own: Sequence[Variable]) -> bool:
    outputs = result if isinstance(result, tuple | list) else [result]
    waiting = [y._node or y for y in outputs if isinstance(y, Variable) and y.requires_grad]
    seen = {*map(id, own)}
    while waiting:
        source = waiting.pop()
        if id(source) not in seen:
            if not isinstance(source, Node) or source.function is None:
                return True
            seen.add(id(source))
            waiting += [edge[0] for edge in source.edges if edge]
    return False


def _rows(y: Variable, inputs: list[Variable], create_graph: bool) -> list[Variable]:
    shapes = [sizes_of(check(rules.derivative, y, x, name="jacobian")) for x in inputs]
    if not (y.requires_grad and y.size):
        return [zeros(n, x.dtype, device=x.device) for n, x in zip(shapes, inputs, strict=True)]
    positions, rows = with_shape(arange(y.size, device=y.device), y.shape), []

    def add_rows(wanted: range) -> None:
        for position in wanted:
            seed = converted(positions == position, y.raw.dtype)
            rows.append(grad(y, inputs, seed, create_graph=create_graph, retain_graph=True))

    add_rows(range(1))
    real_work(add_rows)(range(1, y.size))  # The other passes have the same shapes.
    with recording(create_graph):
        return [
            with_shape(stretch(stack(own), (y.size, *own[0].shape)), shape)
            for own, shape in zip(zip(*rows, strict=True), shapes, strict=True)
        ]
