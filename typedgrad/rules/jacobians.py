"""Rules of `tg.jacobian` and `tg.hessian`, given what the function returns."""

from typedgrad.rules.errors import ShapeError
from typedgrad.rules.sizes import differ, product
from typedgrad.rules.spec import FLOAT, Spec, need_dtype
from typedgrad.rules.values import need_differentiable


def derivative(y: Spec, x: Spec) -> Spec:
    need_differentiable(x)
    need_dtype(y, FLOAT, "the function's result")
    return x.with_shape((*y.shape, *x.shape))


def second_derivative(y: Spec, x: Spec, other: Spec) -> Spec:
    derivative(y, x)
    if differ(product(y.shape), 1):
        raise ShapeError(
            f"needs a function that gives one number, but its result has the shape {y}; "
            "reduce it with .sum(), or use tg.jacobian twice"
        )
    return derivative(x, other)
