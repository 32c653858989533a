"""From Python 3.14 an annotation may name, without quotes, what only a checker imports."""

import sys
from typing import TYPE_CHECKING

import pytest

import typedgrad as tg
from typedgrad import CPU, D1, Variable, f32, nn

if TYPE_CHECKING:
    from decimal import Decimal

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated")
Vector = Variable[f32, D1[3], CPU]


@pytest.mark.parametrize("wrap", [lambda f: f, tg.jit, tg.no_grad()])
def test_a_guard_checks_the_other_annotations(wrap):
    @tg.checked
    @wrap
    def scale(x: Vector, by: Decimal | None = None, rest: tuple[Decimal, ...] = ()) -> Vector:
        return x * 2

    assert scale(tg.ones((3,)), by=None).tolist() == [2, 2, 2]
    with pytest.raises(tg.ShapeError):
        scale(tg.ones((4,)))


def test_a_module():
    class Scale(nn.Module):
        factor: Decimal

        def __init__(self, factor: Decimal = 2) -> None:
            super().__init__()
            self.factor = factor

        def forward(self, x: Vector, by: Decimal = 1) -> Vector:
            return x * self.factor * by

    assert Scale()(tg.ones((3,)), by=2).tolist() == [4, 4, 4]
    assert "Scale" in repr(Scale()) and "Scale" in str(tg.summary(Scale(), tg.ones((3,))))
    with pytest.raises(tg.ShapeError):
        Scale()(tg.ones((4,)))


def test_a_function_called_by_keyword():
    class Scale(tg.Function):
        def forward(self, x: Vector, by: Decimal = 1) -> Vector:
            return x * by

        def backward(self, gy: Vector) -> Decimal:
            return gy * 2

    x = tg.ones((3,), requires_grad=True)
    Scale()(x=x, by=2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_an_elementwise_op():
    @tg.elementwise
    def double(x: Decimal) -> Decimal:
        return x + x

    assert double(tg.ones((2,))).tolist() == [2, 2]
