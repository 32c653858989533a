"""Users' ops: `tg.elementwise`, and a Function with a `shape_rule`."""

import copy
import math
import pickle

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import D2, Variable, f32
from typedgrad import formula as f


@tg.elementwise
def snake(x, a):
    return x + f.sin(a * x) ** 2 / a


@tg.elementwise(gradient=lambda gy, y, x: f.where(abs(x) <= 1, gy, 0))
def step(x):
    return x > 0


def plain_snake(x, a):
    return x + tg.sin(a * x) ** 2 / a


def test_a_formula_gives_the_values_and_gradients_of_its_composition(device):
    x = tg.randn((4, 3), device=device, requires_grad=True)
    a = tg.uniform(1, 2, (3,), device=device, requires_grad=True)
    found = []
    for op in (snake, plain_snake):
        y = op(x, a) + op(x, 0.5)
        gx, ga = tg.grad(y.sum(), [x, a], create_graph=True)
        found.append([y, gx, ga, *tg.grad((gx * gx).sum(), [x, a])])
    for ours, composed in zip(*found, strict=True):
        np.testing.assert_allclose(ours.tolist(), composed.tolist(), rtol=2e-4, atol=2e-4)


def test_a_comparison_gives_floats_and_a_given_gradient_is_used(device):
    x = tg.variable([-2.0, -0.5, 0.5, 2.0], device=device, requires_grad=True)
    y = step(x)
    y.sum().backward()
    assert (y.dtype, y.tolist(), x.grad.tolist()) == (f32, [0, 0, 1, 1], [0, 1, 1, 0])


def test_a_formula_is_one_op_in_a_dry_run_and_under_jit(device):
    with tg.dry_run():
        assert snake(tg.ones((5, 3), device=device), tg.ones((3,), device=device)).shape == (5, 3)
    jitted = tg.jit(lambda x: snake(x, 2.0) + 1)
    for x in tg.randn((3, 4), device=device):
        np.testing.assert_allclose(jitted(x).tolist(), (snake(x, 2.0) + 1).tolist(), rtol=1e-6)


def test_a_number_that_the_formula_reads_is_the_same_in_its_gradient():
    scale = np.float32(3)
    op = tg.elementwise(lambda x: x * scale)
    scale = 5
    x = tg.ones((), requires_grad=True)
    op(x).backward()
    assert (op(x).item(), x.grad.item()) == (3, 3)


def test_it_is_copied_and_pickled_by_name():
    assert pickle.loads(pickle.dumps(snake)) is snake is copy.deepcopy(snake)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: snake(tg.ones((2, 3)), tg.ones((2,))), "snake cannot broadcast"),
        (lambda: snake(tg.ones((2,), tg.i64), 1), "snake takes"),
        (lambda: snake(tg.ones((2,))), "snake takes 2 operands, but got 1"),
    ],
)
def test_a_call_that_does_not_fit_names_the_op(call, words):
    with pytest.raises(tg.MismatchError, match=words):
        call()


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: tg.exp(x), "functions of tg.formula"),
        (lambda x: f.where(x == 0, 1, x), "formula.equal"),
        (lambda x, y: x if x == y else 0, "formula.equal"),
        (lambda x: x if x > 0 else 0, "cannot branch"),
        (lambda x: x + "1; abort()", "uses a str"),
        (lambda x: x * tg.ones(()), "pass that as an operand"),
        (lambda x, y: x & y, "only on comparisons"),
        (lambda x: f.maximum(x), "maximum 1 arguments"),
        (lambda x: (x, x), "one term"),
        (lambda x: None, "NoneType"),
        (lambda x, a=1: x * a, "no defaults"),
    ],
)
def test_a_formula_that_would_make_a_wrong_kernel_is_refused(formula, words):
    with pytest.raises(TypeError, match=words):
        tg.elementwise(formula)


def test_a_gradient_needs_a_term_for_each_operand():
    with pytest.raises(TypeError, match="each of its 2 operands"):
        tg.elementwise(lambda x, y: x * y, gradient=lambda gy, z, x, y: gy)


class Solve(tg.Function):
    """Gives x with `a @ x == scale * b`, and the sum of `b`."""

    def __init__(self, scale):
        self.scale, self.kept = scale, []

    def shape_rule(self, a, b):
        if a.shape[0] != a.shape[1]:
            raise tg.ShapeError("takes a square matrix")
        return tg.zeros_like(b), tg.zeros((), b.dtype)

    def forward(self, a: Variable[f32, D2], b):
        self.kept.append(a)
        self.x = np.linalg.solve(a.numpy(), (self.scale * b).numpy())
        return tg.variable(self.x), b.sum()

    def backward(self, gx, g_sum):
        g = np.linalg.solve(self.kept[0].numpy().T, gx.numpy())
        ga = tg.variable(-np.outer(g, self.x)) if self.needs_grad[0] else None
        return ga, tg.variable(g) * self.scale + g_sum


def system():
    return tg.randn((3, 3)) + 4 * tg.eye(3), tg.randn((3,))


def test_a_dry_run_takes_the_rules_answer_and_calls_no_numpy():
    with tg.dry_run():
        a, b = tg.randn((3, 3), requires_grad=True), tg.randn((3,), requires_grad=True)
        x, total = Solve(2.0)(a * 1, b)  # A placeholder of ones would be singular.
        ga, gb = tg.grad(x.sum() + total, [a, b], create_graph=True)
        assert (x.shape, total.shape, ga.shape, gb.shape) == ((3,), (), (3, 3), (3,))
        assert tg.grad(gb.sum(), a)[0].shape == (3, 3)
        with pytest.raises(tg.ShapeError, match="Solve takes a square matrix"):
            Solve(2.0)(a[:2], b)
        with pytest.raises(tg.DTypeError, match="Solve takes its input as f32"):
            Solve(2.0)(a.astype(tg.f64), b)


def test_each_replay_calls_forward_and_backward_on_that_calls_values():
    def gradients(a, b):
        a, b = a * 1, b * 1
        a.requires_grad = b.requires_grad = True
        x, total = Solve(b.max().detach())(a + 0, b)
        again, _ = Solve(3.0)(a, x * x)
        return again, *tg.grad((again * x).sum() + total, [a, b])

    jitted = tg.jit(gradients)
    for _ in range(4):
        a, b = system()
        for replayed, plain in zip(jitted(a, b), gradients(a, b), strict=True):
            np.testing.assert_allclose(replayed.numpy(), plain.numpy(), rtol=1e-5, atol=1e-6)


class CountsPositives(tg.Function):
    def shape_rule(self, x, count):
        return tg.zeros((2,))

    def forward(self, x, count):
        count.assign(count + 1)
        return tg.variable(x.numpy()[x.numpy() > 0])


def test_a_result_that_breaks_the_rule_raises_also_in_a_replay():
    count = tg.zeros(())
    jitted = tg.jit(lambda x: CountsPositives()(x, count))
    for _ in range(3):
        assert jitted(tg.variable([1.0, -1.0, 2.0])).tolist() == [1, 2]
    assert count.item() == 3
    for call in (jitted, lambda x: CountsPositives()(x, count)):
        with pytest.raises(tg.ShapeError, match=r"forward needs result 0, by its shape_rule"):
            call(tg.variable([1.0, -1.0, -2.0]))


def test_a_number_may_stand_left_of_any_operator():
    op = tg.elementwise(lambda x: 2**x + 7 % x + 7 // +x)
    x = tg.variable([2.0, 3.0], tg.f64, requires_grad=True)
    assert op(x).tolist() == [8, 11]
    assert tg.gradcheck(op, [x])


def test_a_formula_has_other_bases_and_angles():
    op = tg.elementwise(lambda x: f.arctan2(f.exp2(x), f.log2(x) + f.log10(x)))
    x = np.array([0.5, 3.0])
    wanted = np.arctan2(np.exp2(x), np.log2(x) + np.log10(x))
    np.testing.assert_allclose(op(tg.variable(x, tg.f64)).numpy(), wanted)
    assert tg.gradcheck(op, [tg.variable(x, tg.f64, requires_grad=True)])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: 1 if x == 0 else f.sin(x) / x, "cannot use == or !="),
        (lambda x: x if x != 0.5 else 0, "cannot use == or !="),
        (lambda x: np.exp(x), "functions of tg.formula"),
        (lambda x: math.exp(x), "functions of tg.formula"),
    ],
)
def test_python_that_a_formula_cannot_hold_is_refused(formula, words):
    with pytest.raises(TypeError, match=words):
        tg.elementwise(formula)
