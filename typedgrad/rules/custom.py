"""Rules of the ops that users add."""

from collections.abc import Sequence

from typedgrad.rules.elementwise import Operand, elementwise
from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.spec import FLOAT, Spec
from typedgrad.rules.values import need_alike


def formula(arity: int, *operands: Operand) -> Spec:
    """An op from `tg.elementwise`."""
    if len(operands) != arity:
        raise OptionError(f"takes {arity} operand{'s' * (arity > 1)}, but got {len(operands)}")
    return any_formula(*operands)


def any_formula(*operands: Operand) -> Spec:
    """The same, where only its type is known."""
    return elementwise(FLOAT, *operands)


def need_as_promised(promised: Sequence[Spec], outputs: Sequence[Spec]) -> None:
    """What a Function's `forward` returns is what its `shape_rule` said."""
    if len(promised) != len(outputs):
        raise ShapeError(
            f"returns {len(outputs)} Variables, but its shape_rule returns {len(promised)}"
        )
    for position, (wanted, y) in enumerate(zip(promised, outputs, strict=True)):
        need_alike(wanted, y, f"result {position}, by its shape_rule,")
