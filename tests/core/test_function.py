import gc
import weakref

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import Variable
from typedgrad.dims import Dev, F, S


class Softsign(tg.Function):
    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        self.x: Variable = x
        return x / (1 + abs(x))

    def backward(self, gy: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return gy / (1 + abs(self.x)) ** 2


class Exp(tg.Function):
    def forward(self, x):
        self.saved = [x.exp()]
        return self.saved[0]

    def backward(self, gy):
        return gy * self.saved[0]


class SumAndProduct(tg.Function):
    def forward(self, a, scale, b):
        self.a, self.b, self.scale = a, b, scale
        return (a + b) * scale, a * b

    def backward(self, g_sum, g_product):
        return g_sum * self.scale + g_product * self.b, g_sum * self.scale + g_product * self.a


def point(device=None):
    return tg.randn((3,), tg.f64, device=device or tg.CPU(), requires_grad=True)


def slope_of(function):
    return lambda x: tg.grad(function()(x).sum(), [x], create_graph=True)


@pytest.mark.parametrize("function", [Softsign, Exp])
def test_saved_inputs_and_outputs_give_first_and_second_derivatives(function, device):
    assert tg.gradcheck(lambda x: function()(x), [point(device)])
    assert tg.gradcheck(slope_of(function), [point(device)])


def test_several_inputs_outputs_and_options():
    assert tg.gradcheck(lambda a, b: SumAndProduct()(a, b=b, scale=3), [point(), point()])
    assert tg.gradcheck(lambda a: SumAndProduct()(a, 3, a)[1], [point()])


def test_a_saved_output_makes_no_cycle():
    gc.disable()
    try:
        function, x = Exp(), point()
        watched = weakref.ref(function)
        found = tg.grad(function(x).sum(), [x], create_graph=True)
        del function, found
        assert watched() is None
    finally:
        gc.enable()


class SavesIntermediate(tg.Function):
    def forward(self, x):
        self.slope = x.cos()
        return x.sin()

    def backward(self, gy):
        return gy * self.slope


class UsesNumPy(tg.Function):
    def forward(self, x):
        self.x = x.numpy()
        return tg.variable(np.sin(self.x))

    def backward(self, gy):
        return gy * tg.variable(np.cos(self.x))


@pytest.mark.parametrize("function", [SavesIntermediate, UsesNumPy])
def test_a_second_derivative_that_would_be_wrong_raises(function):
    x = point()
    (slope,) = slope_of(function)(x)
    np.testing.assert_allclose(slope.numpy(), np.cos(x.numpy()))
    with pytest.raises(RuntimeError, match=f"{function.__name__} has no second derivative"):
        slope.sum().backward()


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda gy: gy.sum(), tg.ShapeError),
        (lambda gy: (gy, gy), tg.ShapeError),
        (lambda gy: gy.astype(tg.f32), tg.DTypeError),
        (lambda gy: gy.to(tg.OpenCL()), tg.DeviceError),
        (lambda gy: gy.numpy(), TypeError),
    ],
)
def test_a_backward_that_does_not_mirror_its_forward_raises(wrong, error):
    class Faulty(tg.Function):
        def forward(self, x):
            return x

        def backward(self, gy):
            return wrong(gy)

    with pytest.raises(error, match=r"Faulty\.backward"):
        Faulty()(point()).sum().backward()


def test_saved_variables_are_version_checked():
    x = point()
    y = Softsign()(x)
    x.assign(0)
    with pytest.raises(RuntimeError, match="Softsign saved has changed"):
        y.sum().backward()


def test_misuse_is_named():
    function = Softsign()
    function(point())
    with pytest.raises(RuntimeError, match="one call"):
        function(point())
    with pytest.raises(TypeError, match="container"):
        Exp()([point()])


def test_gradcheck_finds_a_wrong_gradient():
    class Wrong(Softsign):
        def backward(self, gy):
            return gy / (1 + abs(self.x))

    with pytest.raises(AssertionError, match="finite differences"):
        tg.gradcheck(lambda x: Wrong()(x), [point()])
