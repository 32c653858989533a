import numpy as np
import pytest
import torch
from torch.autograd import functional

import typedgrad as tg
from typedgrad import f64, nn


def assert_same(ours, theirs):
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert not ours.requires_grad
        np.testing.assert_allclose(ours.to(tg.CPU()).numpy(), theirs, 1e-4, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("name", "f", "shapes"),
    [
        ("jacobian", lambda x: x.sin() @ x.mT, [(2, 3)]),
        ("jacobian", lambda x: x, [()]),
        ("jacobian", lambda x, y: (x * y[0], x.detach(), y.sum()), [(2,), (3,)]),
        ("hessian", lambda x: (x @ x.mT).sin().sum(), [(2, 3)]),
        ("hessian", lambda x: 2 * x.sum(), [(3,)]),
        ("hessian", lambda x, y: (x * x * y[0]).sum()[None], [(2,), (3,)]),
    ],
)
def test_they_match_pytorch(name, f, shapes, device):
    inputs = tuple(tg.randn(shape, device=device) for shape in shapes)
    twins = tuple(torch.tensor(x.to(tg.CPU()).numpy()) for x in inputs)
    inputs, twins = (one if len(shapes) > 1 else one[0] for one in (inputs, twins))
    want = getattr(functional, name)(f, twins)
    assert_same(getattr(tg, name)(f, inputs), want)
    with tg.no_grad():
        assert_same(getattr(tg, name)(f, inputs), want)


def test_the_result_can_be_differentiated_as_that_of_any_op():
    x, f = tg.randn((3,), f64), lambda x: (x.sin() * x[0]).sum()
    nested = tg.jacobian(lambda x: tg.jacobian(f, x), x)
    np.testing.assert_allclose(nested.numpy(), tg.hessian(f, x).numpy())
    assert tg.gradcheck(lambda x: tg.hessian(f, x), x)
    layer = nn.Linear(3, 2, dtype=f64)
    slopes = tg.jacobian(layer, x)
    assert layer.weight.grad is None and not x.requires_grad
    slopes.sum().backward()
    assert (layer.weight.grad.numpy() == 1).all()
    assert not tg.jacobian(layer, x, create_graph=False).requires_grad


def test_an_input_that_the_function_also_reads_is_a_constant_there():
    x = tg.full((), 3.0, requires_grad=True)
    assert tg.jacobian(lambda own: own * x, x).item() == 3


def test_sizes_of_0_a_dry_run_and_a_replay():
    assert tg.jacobian(lambda x: x[:0], tg.ones((3,))).shape == (0, 3)
    assert tg.hessian(lambda x: (x * x).sum(), tg.ones((0,))).shape == (0, 0)
    with tg.dry_run():
        assert tg.hessian(lambda x: (x**3).sum(), tg.ones((900, 40))).shape == (900, 40, 900, 40)
    jitted = tg.jit(lambda x: tg.jacobian(tg.square, x))
    for scale in (1.0, 2.0):
        np.testing.assert_array_equal(jitted(tg.full((2,), scale)).numpy(), 2 * scale * np.eye(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tg.hessian(tg.sin, x), "gives one number"),
        (lambda x: tg.jacobian(x, x), "a function and then its input"),
        (lambda x: tg.jacobian(lambda x: 1.0, x), "not a float"),
        (lambda x: tg.jacobian(tg.argmax, x), "result as a float dtype"),
        (lambda x: tg.jacobian(tg.sin, x.astype(tg.i64)), "^jacobian .* float dtype"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tg.MismatchError, match=message):
        call(tg.ones((3,)))
